"""The body of a kernel: scalar operations over its axes, as IR and as a graph, and what follows from it."""
