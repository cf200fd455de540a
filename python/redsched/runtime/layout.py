"""How an array lies in memory, and whether that is what a plan assumed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from redsched.dtypes import DType, as_dtype
from redsched.errors import ArgumentError, at_user
from redsched.plan import Plan, Slot, dense_strides, evaluate, show

ALIGN = 16


class Requirement(NamedTuple):
    """What a kernel is compiled for: strides (None if dense, and None for each run-time one), and an alignment."""

    strides: tuple[int | None, ...] | None
    align: int


class Layout(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    misalignment: int  # the address modulo 16

    @classmethod
    def dense(cls, dtype: DType, shape: tuple[int, ...]) -> Layout:
        return cls(dtype, shape, dense_strides(shape), 0)

    @property
    def is_dense(self) -> bool:
        pairs = zip(self.shape, self.strides, dense_strides(self.shape))
        return 0 in self.shape or all(size == 1 or stride == dense for size, stride, dense in pairs)

    @property
    def span(self) -> tuple[int, int]:
        """The offsets of its first byte and of the one after its last."""
        if 0 in self.shape:
            return 0, 0
        reaches = [(size - 1) * stride * self.dtype.itemsize for size, stride in zip(self.shape, self.strides)]
        return sum(min(0, reach) for reach in reaches), sum(max(0, reach) for reach in reaches) + self.dtype.itemsize

    def requirement(self) -> Requirement:
        """The least that a kernel must assume to be fast. Strides other than 0 and 1 stay run-time values."""
        align = math.gcd(ALIGN, self.misalignment)
        if self.is_dense:
            return Requirement(None, align)
        strides = [0 if size == 1 else stride for size, stride in zip(self.shape, self.strides)]
        align = math.gcd(align, *(stride * self.dtype.itemsize for stride in strides if stride != 1))
        return Requirement(tuple(stride if stride in (0, 1) else None for stride in strides), align)


def solve_extents(plan: Plan, layouts: Sequence[Layout | None], place: str) -> dict[str, int]:
    """The run-time extents of a call. Raises if an argument's type or shape is not the plan's."""
    symbols = {f"s{index}": 0 for index in range(plan.symbols)}
    pairs = [(slot, layout) for slot, layout in zip(plan.arguments, layouts) if layout is not None]
    for slot, layout in reversed(pairs):
        symbols |= {extent: size for extent, size in zip(slot.shape or (), layout.shape) if isinstance(extent, str)}
    for slot, layout in pairs:
        check_shape(slot, layout, symbols, f"{plan.name} ({place})")
    return symbols


def shape_of(slot: Slot, symbols: dict[str, int]) -> tuple[int, ...]:
    return tuple(evaluate(extent, symbols) for extent in slot.shape or ())


def check_shape(slot: Slot, layout: Layout, symbols: dict[str, int], kernel: str) -> None:
    if layout.dtype is not as_dtype(slot.dtype) or layout.shape != shape_of(slot, symbols):
        extents = ", ".join(show(extent) for extent in slot.shape or ())
        known = "".join(f", {name} = {size}" for name, size in symbols.items() if name in extents)
        raise ArgumentError(
            at_user(
                f"{kernel} was compiled for {slot.name} of {slot.dtype}[{extents}]{known}, but got "
                f"{layout.dtype}{list(layout.shape)}; pass such an array, or compile for this one"
            )
        )


def fits(slot: Slot, layout: Layout, symbols: dict[str, int]) -> bool:
    """Whether the strides and the alignment are as assumed. Adds run-time strides to `symbols`."""
    if 0 in layout.shape:
        return True
    if layout.misalignment % slot.align:
        return False
    if slot.strides is None:
        return layout.is_dense
    for expected, size, stride in zip(slot.strides, layout.shape, layout.strides):
        if isinstance(expected, str):
            symbols[expected] = stride if size > 1 else 0
            if symbols[expected] * layout.dtype.itemsize % slot.align:
                return False
        elif size > 1 and evaluate(expected, symbols) != stride:
            return False
    return True
