"""Values that depend only on constants and extents, such as the count that a mean divides by."""

from __future__ import annotations

import math
from collections import Counter
from typing import NamedTuple

from mlir import ir

from redsched.dialect.function import Function
from redsched.dialect.shapes.extents import Extent
from redsched.dialect.syntax import dtype_of, producer, splat_value
from redsched.dtypes import DType, finfo

_KEEP_THE_VALUE = ("red.broadcast", "arith.index_cast", "arith.sitofp", "arith.extf", "arith.truncf")
_MAX_DEPTH = 10  # nobody writes a count with a longer chain of ops, and the search must stay cheap


class Ratio(NamedTuple):
    """A number, times the run-time extents `above`, divided by those `below`. Extents are given as symbols."""

    number: float
    above: tuple[int, ...] = ()
    below: tuple[int, ...] = ()

    def times(self, other: Ratio) -> Ratio:
        """Returns the product."""
        return Ratio(self.number * other.number, self.above + other.above, self.below + other.below)

    def inverse(self) -> Ratio:
        """Returns the reciprocal, whose number is NaN if this is 0."""
        return Ratio(1 / self.number if self.number else math.nan, self.below, self.above)

    def is_one_over(self, count: Extent, dtype: DType) -> bool:
        """Whether this is 1 / `count`, to within a rounding in `dtype`."""
        is_close = abs(self.number * count.factor - 1) <= float(finfo(dtype.compute).eps)
        return is_close and Counter(self.above + count.symbols) == Counter(self.below)


def ratio_of(function: Function, value: ir.Value, depth: int = _MAX_DEPTH) -> Ratio | None:
    """Returns what every element of `value` is, or None if that is not a ratio of constants and extents."""
    if extent := function.shapes.extent(value):
        return Ratio(extent.factor, extent.symbols)
    op = producer(value)
    if op is None or not depth:
        return None
    if op.name == "arith.constant":
        return Ratio(splat_value(op))
    if op.name in _KEEP_THE_VALUE:
        is_rounded = op.name != "red.broadcast" and dtype_of(value).is_narrow
        return None if is_rounded else ratio_of(function, op.operands[0], depth - 1)
    if op.name in ("arith.mulf", "arith.muli", "arith.divf") and not dtype_of(value).is_narrow:
        right = ratio_of(function, op.operands[1], depth - 1)
        if right and (left := ratio_of(function, op.operands[0], depth - 1)):
            return left.times(right.inverse() if op.name == "arith.divf" else right)
    return None
