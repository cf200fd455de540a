"""Shapes whose extents may be known only at run time, and how they follow from the ops."""
