"""The parts of the passes that prepare matrix products for kernels."""
