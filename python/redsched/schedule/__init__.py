"""Choosing how a fusion is laid over the hardware: the options that a user may fix, and the heuristics."""
