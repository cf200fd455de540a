"""IR after `red-lower-to-gpu`: values to build it with, and what it says in PTX."""
