"""Reasoning about run-time extents: which are equal, and which are sums or quotients of others.

An `Extent` is only ever a product. Any other expression gets a symbol of its own, a *derived* one. So the rows of
`x[:, :-1]` are `s0*s2` with `s2 = s1 - 1`, and index arithmetic can still divide them by `s0`. Sums are expanded and
their common factors taken out, so `s0*s1 - s0` is the same extent.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

from redsched.dialect.shapes.extents import ZERO, Extent, cancelled, common_factor, product
from redsched.plan import Formula

MINUS_ONE = Extent(-1)


class _Definition(NamedTuple):
    """What a derived symbol stands for."""

    operator: str  # "+" or "floordiv"
    operands: tuple[Extent, ...]


class Equalities:
    """What is known about symbols. Each is free, derived from others, or bound: known to equal some extent."""

    def __init__(self) -> None:
        self.count = 0
        self._bound: dict[int, Extent] = {}
        self._definitions: dict[int, _Definition] = {}
        self._derived: dict[_Definition, Extent] = {}
        self._resolved: dict[int, Extent] = {}  # a memo, which each new equality clears

    def fresh(self) -> Extent:
        """Returns a new free symbol."""
        self.count += 1
        return Extent(1, (self.count - 1,))

    def is_derived(self, symbol: int) -> bool:
        return symbol in self._definitions

    def resolve(self, extent: Extent) -> Extent:
        """Returns the canonical form of `extent`, which has no bound symbols."""
        if not extent.symbols:
            return extent
        if extent.lone_symbol is not None:
            return self._resolve_symbol(extent.symbols[0])
        return product([Extent(extent.factor), *map(self._resolve_symbol, extent.symbols)])

    def add(self, *extents: Extent) -> Extent:
        """Returns the sum of the extents."""
        terms = self._expand(extents)
        if len(terms) < 2:
            return terms[0] if terms else ZERO
        common = common_factor(terms)
        reduced = self._expand(term.over(common) or term for term in terms)
        return common * self._derive(_Definition("+", tuple(reduced)))

    def subtract(self, a: Extent, b: Extent) -> Extent:
        return self.add(a, b * MINUS_ONE)

    def floor_divide(self, dividend: Extent, divisor: Extent) -> Extent:
        """Returns the quotient, rounded down. The divisor must not be the constant 0."""
        dividend, divisor = self.resolve(dividend), self.resolve(divisor)
        if not (dividend.symbols or divisor.symbols):
            return Extent(dividend.factor // divisor.factor)
        return dividend.over(divisor) or self._derive(_Definition("floordiv", (dividend, divisor)))

    def unify(self, a: Extent, b: Extent, keep: Extent | None = None) -> bool:
        """Records that a = b, by binding the latest symbol that can be, other than `keep`.

        Returns False if they cannot be equal, or if no symbol can be bound to say so.
        """
        a, b = self.resolve(a), self.resolve(b)
        if a == b:
            return True
        first, second = a.lone_symbol, b.lone_symbol
        if first is not None and second is not None and self._is_open(first, keep) and self._is_open(second, keep):
            return self._bind(max(first, second), a if first < second else b)  # by far the commonest case
        a, b = cancelled(a, b)
        choices = [(x.lone_symbol, y) for x, y in ((a, b), (b, a)) if x.lone_symbol is not None]
        terms = self._expand([a, b * MINUS_ONE])
        if terms:  # as in s1 - 1 = s3 - 1, which is solved for s3
            choices = [choice for choice in choices if self._is_open(choice[0], keep)] or [
                (term.symbols[0], self.add(*(other * Extent(-term.factor) for other in terms if other != term)))
                for term in terms
                if abs(term.factor) == 1 == len(term.symbols) and self._is_open(term.symbols[0], keep)
            ]
        choices = [(symbol, value) for symbol, value in choices if symbol not in self.sources(value)]
        if not choices:
            return False
        return self._bind(*max(choices, key=lambda choice: choice[0]))

    def _bind(self, symbol: int, value: Extent) -> bool:
        self._bound[symbol] = value
        self._resolved.clear()
        return True

    def sources(self, extent: Extent) -> set[int]:
        """Returns the free symbols that a resolved extent depends on."""
        found: set[int] = set()
        for symbol in extent.symbols:
            definition = self._definitions.get(symbol)
            found = found.union(*map(self.sources, definition.operands)) if definition else found | {symbol}
        return found

    def quotients(self, extent: Extent) -> list[tuple[Extent, ...]]:
        """Returns the dividend and the divisor of each division within a resolved extent, innermost first."""
        definitions = [self._definitions[symbol] for symbol in extent.symbols if self.is_derived(symbol)]
        inner = [pair for each in definitions for operand in each.operands for pair in self.quotients(operand)]
        return inner + [each.operands for each in definitions if each.operator == "floordiv"]

    def formula(self, extent: Extent, numbers: dict[int, int] | None = None) -> Formula:
        """Returns an extent in terms of free symbols alone. `numbers` gives those symbols new numbers."""

        def of_symbol(symbol: int) -> Formula:
            if not self.is_derived(symbol):
                return f"s{symbol if numbers is None else numbers[symbol]}"
            operator, operands = self._definitions[symbol]
            return _fold(operator, [self.formula(operand, numbers) for operand in operands])

        extent = self.resolve(extent)
        factor: list[Formula] = [extent.factor] if extent.factor != 1 or not extent.symbols else []
        return _fold("*", [*map(of_symbol, extent.symbols), *factor])

    def from_formula(self, formula: Formula, symbols: dict[str, Extent]) -> Extent:
        """The inverse of `formula`. A name that is not yet in `symbols` is added there as a new free symbol."""
        if isinstance(formula, int):
            return Extent(formula)
        if isinstance(formula, str):
            return symbols.get(formula) or symbols.setdefault(formula, self.fresh())
        operator, left, right = formula
        a, b = self.from_formula(left, symbols), self.from_formula(right, symbols)
        if operator in "+*":
            return self.add(a, b) if operator == "+" else a * b
        if self.resolve(b) == ZERO:
            raise ZeroDivisionError
        if operator == "ceildiv":
            return self.floor_divide(self.add(a, b, MINUS_ONE), b)
        return self.floor_divide(a, b) if operator == "floordiv" else self.subtract(a, self.floor_divide(a, b) * b)

    def is_never_negative(self, extent: Extent) -> bool:
        """Whether `extent` is 0 or more whenever all free symbols are. False if that is not plain to see."""
        terms = self._expand([extent])
        operands = [operand for term in terms for pair in self.quotients(term) for operand in pair]
        return all(term.factor > 0 for term in terms) and all(map(self.is_never_negative, operands))

    def _is_open(self, symbol: int, keep: Extent | None) -> bool:
        return not self.is_derived(symbol) and Extent(1, (symbol,)) != keep

    def _resolve_symbol(self, symbol: int) -> Extent:
        if symbol not in self._resolved:
            if symbol in self._bound:
                value = self.resolve(self._bound[symbol])
            elif (definition := self._definitions.get(symbol)) is None or self._is_canonical(definition):
                value = Extent(1, (symbol,))
            elif definition.operator == "+":
                value = self.resolve(self.add(*definition.operands))
            else:
                dividend, divisor = map(self.resolve, definition.operands)
                value = ZERO if divisor == ZERO else self.resolve(self.floor_divide(dividend, divisor))
            self._resolved[symbol] = value
        return self._resolved[symbol]

    def _is_canonical(self, definition: _Definition) -> bool:
        return all(self.resolve(operand) == operand for operand in definition.operands)

    def _derive(self, definition: _Definition) -> Extent:
        if definition not in self._derived:
            self._derived[definition] = symbol = self.fresh()
            self._definitions[symbol.symbols[0]] = definition
        return self.resolve(self._derived[definition])

    def _expand(self, extents: Iterable[Extent]) -> list[Extent]:
        """Returns the sum of the extents as distinct, non-zero terms with no sums in them, highest degree first."""
        factors: Counter[tuple[int, ...]] = Counter()
        for extent in map(self.resolve, extents):
            terms = [Extent(extent.factor)]
            for symbol in extent.symbols:
                definition = self._definitions.get(symbol)
                parts = definition.operands if definition and definition.operator == "+" else [Extent(1, (symbol,))]
                terms = [term * part for term in terms for part in parts]
            for term in terms:
                factors[term.symbols] += term.factor
        ordered = sorted(factors, key=lambda symbols: (-len(symbols), symbols))
        return [Extent(factors[symbols], symbols) for symbols in ordered if factors[symbols]]


def _fold(operator: str, formulas: list[Formula]) -> Formula:
    return reduce(lambda left, right: (operator, left, right), formulas)
