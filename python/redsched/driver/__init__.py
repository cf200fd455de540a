"""The compile driver: from IR to PTX and a plan, with the disk cache, and the `Kernel` that runs the result."""
