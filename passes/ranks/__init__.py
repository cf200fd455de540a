"""What `red-split-ranks` is made of: how tensors are cut, each rank's maths, and how the ranks' totals are merged."""
