"""Reductions over groups and scatters, as ranges, bisections, sorts and stores that repeat no index."""
