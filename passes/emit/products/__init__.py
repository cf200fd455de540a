"""Lowering a phase with products."""
