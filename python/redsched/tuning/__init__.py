"""An optional search for a faster schedule than the heuristics choose."""
