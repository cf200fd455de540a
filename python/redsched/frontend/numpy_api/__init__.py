"""NumPy's functions on traced values. Each file adds those of one topic to `table`, and `dispatch` calls them."""
