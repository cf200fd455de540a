"""How a fusion is laid over the hardware: its phases, their loop domains, and the heuristics that choose them."""
