"""Index arithmetic. An index is a mixed-radix number whose digits are cut from a kernel's row and column counters.

With rows of shape (B, T) and 4096 columns, x[b, t, c] is indexed by `row / T`, `row % T` and `column`. Reshaping it
to (B * T, 32, 128) joins the first two into `row` and cuts the last into `column / 128` and `column % 128`.
Multiplying by dense strides joins them all again, which is how a contiguous access is recognised.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from redsched.dialect.shapes.extents import ONE, ZERO, Extent, product
from redsched.kernels.graph import Node


@dataclass(frozen=True)
class Digit:
    """`source / step % extent`, where `source` is an integer node below `total`."""

    source: Node
    total: Extent
    step: Extent
    extent: Extent

    @property
    def is_leading(self) -> bool:
        """Whether the remainder can be left out."""
        return self.step * self.extent == self.total

    @property
    def is_offset(self) -> bool:
        """Whether it is the start of a slice: a constant that is added to the digits before it."""
        return self.total == ONE

    def precedes(self, other: Digit) -> bool:
        is_same = self.source is other.source and self.total == other.total and not self.is_offset
        return is_same and self.step == other.step * other.extent


Index = tuple[Digit, ...]  # the most significant first; () is 0
Linear = tuple[tuple[Digit, Extent], ...]  # a sum of digits times weights


def whole(source: Node, total: Extent) -> Index:
    return () if total == ONE else (Digit(source, total, ONE, total),)


def extent_of(digits: Iterable[Digit]) -> Extent:
    """How many values an index takes."""
    return product(digit.extent for digit in digits)


def start_of(offset: Digit) -> Extent:
    """The number that an offset digit adds."""
    start = offset.source.detail
    return start if isinstance(start, Extent) else Extent(start)


def join(indices: Iterable[Index]) -> Index:
    """The row-major position that these indices, one for each dimension, stand for."""
    joined: list[Digit] = []
    for digit in (digit for index in indices for digit in index):
        if joined and joined[-1].precedes(digit):
            digit = replace(digit, extent=joined.pop().extent * digit.extent)
        joined.append(digit)
    return tuple(joined)


def merged(digits: Iterable[Digit], source: Node) -> Index:
    """Those of the digits that are cut from `source`, in their own order and with neighbours joined."""
    own = [digit for digit in digits if digit.source is source]
    return join([tuple(sorted(own, key=lambda digit: digit.step.magnitude, reverse=True))])


def cut(position: Index, shape: Sequence[Extent]) -> tuple[Index, ...] | None:
    """The inverse of `join`. None if a dimension's boundary falls inside a digit without dividing it."""
    left = list(position)
    indices = []
    for needed in reversed(shape):
        taken: list[Digit] = []
        while needed != ONE:
            digit = left.pop()
            if (rest := needed.over(digit.extent)) is not None:
                needed = rest
            elif (high := digit.extent.over(needed)) is not None:
                left.append(replace(digit, step=digit.step * needed, extent=high))
                digit, needed = replace(digit, extent=needed), ONE
            else:
                return None
            taken.append(digit)
        indices.append(tuple(reversed(taken)))
    return tuple(reversed(indices))


def weigh(indices: Sequence[Index], strides: Sequence[Extent]) -> Linear:
    """The sum of each index times its stride, in as few terms as possible."""
    terms = []
    for index, stride in zip(indices, strides):
        for digit in reversed(index) if stride != ZERO else ():
            terms.append((digit, stride))
            stride *= digit.extent
    terms.sort(key=lambda term: (term[0].source.number, term[0].step.magnitude), reverse=True)
    merged: list[tuple[Digit, Extent]] = []
    for digit, weight in terms:
        if merged and merged[-1][0].precedes(digit) and merged[-1][1] == weight * digit.extent:
            digit = replace(digit, extent=merged.pop()[0].extent * digit.extent)
        merged.append((digit, weight))
    return tuple(merged)
