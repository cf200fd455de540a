"""One loop of a phase."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir


@dataclass(frozen=True, eq=False)
class Loop:
    """A bound axis. A row or a column is the sum of its loops' indices times their strides."""

    op: ir.Operation  # its red.bind
    role: str
    to: str
    extent: int | None  # None for the outermost loop over rows, which runs until they end
    stride: int
