"""Extents that may be known only at run time: an integer times a product of symbols."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TypeVar

_Size = TypeVar("_Size")


@dataclass(frozen=True)
class Extent:
    """`factor` times the product of `symbols`, where symbol 0 is written s0."""

    factor: int
    symbols: tuple[int, ...] = ()  # sorted, with repeats

    @classmethod
    def parse(cls, text: str) -> Extent:
        """The inverse of `str`."""
        return product(Extent(1, (int(part[1:]),)) if part[0] == "s" else Extent(int(part)) for part in text.split("*"))

    @property
    def static(self) -> int | None:
        return None if self.symbols else self.factor

    @property
    def lone_symbol(self) -> int | None:
        return self.symbols[0] if self.factor == 1 and len(self.symbols) == 1 else None

    @property
    def magnitude(self) -> tuple[int, int]:
        """A sort key under which a divisor comes before its multiples."""
        return len(self.symbols), self.factor

    def __mul__(self, other: Extent) -> Extent:
        factor = self.factor * other.factor
        return Extent(factor, tuple(sorted(self.symbols + other.symbols)) if factor else ())

    def over(self, other: Extent) -> Extent | None:
        """The quotient, if it is exact for all values of the symbols."""
        if other.factor == 0 or self.factor % other.factor:
            return None
        rest = list(self.symbols)
        for symbol in other.symbols:
            if symbol not in rest:
                return None
            rest.remove(symbol)
        return Extent(self.factor // other.factor, tuple(rest))

    def evaluate(self, values: Sequence[int] | Mapping[int, int]) -> int:
        return self.factor * math.prod(values[symbol] for symbol in self.symbols)

    def __str__(self) -> str:
        factor = [str(self.factor)] if self.factor != 1 or not self.symbols else []
        return "*".join([*(f"s{symbol}" for symbol in self.symbols), *factor])


ZERO, ONE = Extent(0), Extent(1)


def product(extents: Iterable[Extent]) -> Extent:
    total = ONE
    for extent in extents:
        total *= extent
    return total


def cancelled(a: Extent, b: Extent) -> tuple[Extent, Extent]:
    """Returns two extents without the factors that they share."""
    shared = common_factor([a, b])
    return a.over(shared) or a, b.over(shared) or b


def common_factor(extents: Sequence[Extent]) -> Extent:
    symbols = reduce(Counter.__and__, (Counter(extent.symbols) for extent in extents))
    return Extent(math.gcd(*(extent.factor for extent in extents)), tuple(sorted(symbols.elements())))


def is_ambiguous(shape: Sequence[Extent]) -> bool:
    """Whether the number of elements is not enough to give the run-time extents of a shape."""
    return ZERO in shape or sum(bool(extent.symbols) for extent in shape) > 1


def replaced(shape: Sequence[_Size], axis: int, size: _Size) -> tuple[_Size, ...]:
    """Returns a shape with another size along one axis."""
    return *shape[:axis], size, *shape[axis + 1 :]


def without(shape: Sequence[_Size], axes: Collection[int]) -> tuple[_Size, ...]:
    """Returns a shape without these axes."""
    return tuple(size for dim, size in enumerate(shape) if dim not in axes)


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
