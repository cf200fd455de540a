"""Selection, written with reductions, scans and gathers."""
