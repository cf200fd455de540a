"""Tracing a Python function into the maths level of the IR."""
