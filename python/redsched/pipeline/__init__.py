"""Running passes: the pass manager, pipeline text, printing, and the care that passes from elsewhere need."""
