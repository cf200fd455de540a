"""Runs lowered kernels on the CPU, with NumPy across each block's threads, and reports what a GPU leaves undefined."""
