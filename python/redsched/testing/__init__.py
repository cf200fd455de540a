"""Checking a kernel: the reference evaluator, error bounds, and random or saved inputs."""
