"""Scheduled IR: reading the loops of a phase, and the launch, memory and legality that follow from them."""
