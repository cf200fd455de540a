"""The `red` dialect: its definition, its verifier, and the reading of functions written in it."""
