"""Helpers with which the lowering passes build kernel-level IR."""
