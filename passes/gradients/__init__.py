"""Reverse-mode differentiation, on the graph of canonical terms."""
