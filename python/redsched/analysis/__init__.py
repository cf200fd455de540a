"""Analysis of the maths: which kernels a function needs, and what each computes for one row and column."""
