"""The parts of `red-canonicalize`: a graph of a fusion's maths, the rules that build it, and its way back to IR."""
