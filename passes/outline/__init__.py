"""Finding the kernels of a function: where it is cut, what each kernel stores, and over which axes."""
