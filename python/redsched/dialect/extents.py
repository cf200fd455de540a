"""Extents that may be known only at run time: an integer times a product of symbols."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Extent:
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


class Equalities:
    """What is known about symbols: each is free, or stands for an extent of other symbols."""

    def __init__(self) -> None:
        self.count = 0
        self._bound: dict[int, Extent] = {}

    def fresh(self) -> Extent:
        self.count += 1
        return Extent(1, (self.count - 1,))

    def resolve(self, extent: Extent) -> Extent:
        while any(symbol in self._bound for symbol in extent.symbols):
            extent = product([Extent(extent.factor), *(self._bound.get(s, Extent(1, (s,))) for s in extent.symbols)])
        return extent

    def unify(self, a: Extent, b: Extent) -> bool:
        """Records that a = b, in terms of the earliest symbols. False if that is wrong or cannot be expressed."""
        a, b = self.resolve(a), self.resolve(b)
        if a == b:
            return True
        shared = tuple(sorted((Counter(a.symbols) & Counter(b.symbols)).elements()))
        common = Extent(math.gcd(a.factor, b.factor), shared)
        a, b = a.over(common) or a, b.over(common) or b
        choices = [(x.lone_symbol, y) for x, y in ((a, b), (b, a)) if x.lone_symbol is not None]
        if not choices:
            return False
        symbol, value = max(choices, key=lambda choice: choice[0])
        self._bound[symbol] = value
        return True
