"""The record of a fusion's operations, and of which extents they turned out to need."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

from redsched.dialect.function import MAX_FUSION_OPS
from redsched.dialect.shapes.equalities import Equalities
from redsched.dialect.shapes.extents import ONE, ZERO, Extent, cancelled, product
from redsched.dialect.shapes.inference import Shape
from redsched.dtypes import DType
from redsched.errors import TraceError, at_user, user_place
from redsched.plan import evaluate, symbols_in

# The functions behind the operators and methods of traced values, by name. `methods` fills it.
OPERATIONS: dict[str, Callable[..., Any]] = {}

_current: ContextVar[Trace | None] = ContextVar("trace", default=None)

_MANY_ROWS, _SHORT_ROW = 2**14, 2048


@dataclass(frozen=True, eq=False)
class Record:
    """One traced op, which emit.py turns into IR. Its extents are final only when the trace has ended."""

    name: str
    operands: tuple[Record, ...]
    attributes: dict[str, Any]
    shape: Shape | None  # None for a scalar
    element: DType
    place: tuple[str, int]


class Pin(NamedTuple):
    """A line of the function that has needed the value of an extent, which is therefore compiled in."""

    place: tuple[str, int]
    use: str
    value: int


class Trace:
    """The ops of one call. Each extent starts as a symbol, and is pinned (compiled in) only if its value is needed."""

    def __init__(self, pins_widths: bool) -> None:
        self.pins_widths = pins_widths  # whether the extents that reductions run over are compiled in
        self.is_differentiated = False  # whether a gradient may be taken of what is being recorded
        self.no_outsiders = "this value was traced in another call; a traced value cannot be kept outside its fusion"
        self.largest_argument = 0  # in elements
        self.records: list[Record] = []
        self.assumptions: list[Extent] = []  # each must be 0 or more in every call of the kernel
        self.pins: list[Pin] = []
        self.equalities = Equalities()
        self._examples: dict[str, int] = {}  # the values of the free symbols in the call being traced
        self._varying: list[Extent] = []

    @contextmanager
    def recording(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def record(
        self, name: str, operands: Sequence[Record], shape: Shape | None, element: DType, **attrs: Any
    ) -> Record:
        if len(self.records) >= 2 * MAX_FUSION_OPS:  # some may yet turn out to be unused
            cause = "a Python loop adds its own on every iteration"
            raise error(f"a fusion has at most {MAX_FUSION_OPS} operations; {cause}")
        self.records.append(Record(name, tuple(operands), attrs, shape, element, user_place()))
        return self.records[-1]

    def symbol(self, example: int | None, varies: bool = False) -> Extent:
        """Returns a new symbol. One that `varies` is not pinned merely because a reduction runs over it."""
        extent = self.equalities.fresh()
        if example is not None:
            self._examples[str(extent)] = example
        if varies:
            self._varying.append(extent)
        return extent

    def resolve(self, extent: Extent) -> Extent:
        return self.equalities.resolve(extent)

    def sources(self, extent: Extent) -> set[int]:
        """Returns the free symbols that an extent depends on."""
        return self.equalities.sources(self.resolve(extent))

    def add(self, a: Extent, b: Extent) -> Extent:
        return self.equalities.add(a, b)

    def subtract(self, a: Extent, b: Extent) -> Extent:
        return self.equalities.subtract(a, b)

    def floor_divide(self, a: Extent, b: Extent) -> Extent | None:
        """Returns a // b, or None unless a is 0 or more and b is positive. That then becomes a guard."""
        if any((self.example(each) or 0) < 0 for each in (a, self.subtract(b, ONE))):
            return None
        self.assume(a)
        self.assume(self.subtract(b, ONE))
        return self.equalities.floor_divide(a, b)

    def example(self, extent: Extent) -> int | None:
        """Returns its value in the call being traced, or None if that call was given a Spec with None."""
        formula = self.equalities.formula(extent)
        return evaluate(formula, self._examples) if self._examples.keys() >= set(symbols_in(formula)) else None

    def pin(self, extent: Extent, use: str) -> int:
        """Compiles the extent in, and returns its value. `use` says what needs that, for the error if it cannot be."""
        value = self.example(extent)
        if value is None:
            raise error(f"{use} needs an extent that is known at compile time; give it in the Spec in place of None")
        if self.sources(extent):
            self.pins.append(Pin(user_place(), use, value))
        for symbol in self.sources(extent):
            self._pin_symbol(symbol)
        return value

    def _pin_symbol(self, symbol: int) -> None:
        self.equalities.unify(Extent(1, (symbol,)), Extent(self._examples[f"s{symbol}"]))

    def pin_width(self, width: Extent, elements: Extent) -> None:
        """Compiles in the width of a reduction, if its `elements` cost at least half as much as the largest array.

        A kernel for any width gives each row a whole block, so very many short rows cost as much as longer ones.
        """
        length, cost = (self.example(each) or 0 for each in (width, elements))
        if length and cost // length >= _MANY_ROWS:
            cost = max(cost, cost // length * _SHORT_ROW)
        if not self.pins_widths or 2 * cost < self.largest_argument:
            return
        for symbol in self.sources(width).difference(*map(self.sources, self._varying)):
            if f"s{symbol}" in self._examples:
                self._pin_symbol(symbol)

    def assume(self, extent: Extent) -> bool:
        """Makes it a guard that `extent` is 0 or more. Returns False, and does nothing, if it is not in this call."""
        if (self.example(extent) or 0) < 0:
            return False
        self._make_sources_positive(extent)
        self.assumptions.append(extent)
        return True

    def is_at_least_zero(self, extent: Extent) -> bool:
        """Whether `extent` is 0 or more in this call. The answer becomes a guard."""
        if self.example(extent) is None:
            self.pin(extent, "comparing a size in Python")
        return self.assume(extent) or not self.assume(self.subtract(Extent(-1), extent))

    def as_extent(self, extent: Extent) -> Extent:
        """Rewrites a size that is 0 or more so that none of its factors is negative. A size of 0 is compiled in."""
        self._make_sources_positive(extent)
        extent = self.resolve(extent if extent.factor > 0 else self.equalities.add(extent))
        if self.example(extent) == 0:
            self.equate(extent, ZERO)
        if any((self.example(Extent(1, (symbol,))) or 0) < 0 for symbol in self.resolve(extent).symbols):
            self.pin(extent, "this")
        return self.resolve(extent)

    def equate(self, a: Extent, b: Extent) -> bool:
        """Whether two extents are equal in this call. If so, they must be in every call of the kernel."""
        examples = self.example(a), self.example(b)
        if None not in examples and examples[0] != examples[1]:
            return False
        self._make_sources_positive(a * b)
        if examples[0] != 0 and self.equalities.unify(a, b):  # which cancels common factors, so they must not be 0
            return True
        for dividend, divisor in self.equalities.quotients(self.resolve(a if b == ZERO else a * b)):  # n = n // 2 * 2
            self.divide_exactly(dividend, divisor)
        if (examples[0] != 0 or ZERO in (a, b)) and self.equalities.unify(a, b):
            return True
        if None in examples:
            return False
        if examples[0] != 0:  # as in n * h * w = m * 64, where n and m can stay open
            self._make_multiple(*self._cancelled(a, b))
            self._make_multiple(*self._cancelled(b, a))
            if self.equalities.unify(a, b):
                return True
            a, b = self._cancelled(a, b)
        return self.pin(a, "this") == self.pin(b, "this")

    def divide_exactly(self, dividend: Extent, divisor: Extent) -> Extent | None:
        """Returns the quotient, if the division is exact in this call and can be made a guard of all others."""
        dividend, divisor = self.resolve(dividend), self.resolve(divisor)
        if (quotient := dividend.over(divisor)) is not None:
            return quotient
        whole, part = self.example(dividend), self.example(divisor)
        if part == 0 or (whole is not None and part is not None and whole % part):
            return None
        if (quotient := self._bind_quotient(dividend, divisor)) is not None or whole == 0 or part is None:
            return quotient
        for inner in self.equalities.quotients(divisor):  # as in n * w / (n // 2)
            self.divide_exactly(*inner)
        self._make_multiple(*self._cancelled(dividend, divisor))
        if (quotient := self.resolve(dividend).over(self.resolve(divisor))) is not None:
            return quotient
        self.pin(self._cancelled(dividend, divisor)[1], "this")  # what the two share can stay open
        self._make_multiple(*self._cancelled(dividend, divisor))
        return self.resolve(dividend).over(self.resolve(divisor))

    def _bind_quotient(self, dividend: Extent, divisor: Extent) -> Extent | None:
        """Returns a new symbol for the quotient, if one of the known symbols can be written in terms of it."""
        whole, part = self.example(dividend), self.example(divisor)
        quotient = self.symbol(None if whole is None or part is None else whole // part)
        # The new symbol must stay free, so that it is one of the arguments' extents that is written in terms of it.
        return quotient if self.equalities.unify(dividend, divisor * quotient, keep=quotient) else None

    def _cancelled(self, a: Extent, b: Extent) -> tuple[Extent, Extent]:
        """Returns two extents without the factors that they share. Neither may be 0."""
        return cancelled(self.resolve(a), self.resolve(b))

    def _make_multiple(self, extent: Extent, other: Extent) -> None:
        """Makes `extent` a multiple of the constant factor of `other`, as far as it is one in this call.

        Each symbol takes its share, the last first: those are inner axes, and the first is most often the batch. If
        just one has no value yet, it takes what is left.
        """
        missing = abs(other.factor)
        symbols = [Extent(1, (number,)) for number in reversed(extent.symbols)]
        unknown = [symbol for symbol in symbols if self.example(symbol) is None]
        takers = [symbol for symbol in symbols if symbol not in unknown]
        if len(unknown) == 1:
            takers += unknown
        for symbol in takers:
            share = math.gcd(missing, self.example(symbol) or 0)
            if share > 1 and self._bind_quotient(self.resolve(symbol), Extent(share)) is not None:
                missing //= share

    def _make_sources_positive(self, extent: Extent) -> None:
        """Free symbols are taken to be 0 or more, so a negative int argument is written as minus a symbol."""
        for symbol in self.sources(extent):
            if (example := self._examples.get(f"s{symbol}", 0)) < 0:
                magnitude = self.symbol(-example, varies=True)
                self.equalities.unify(Extent(1, (symbol,)), magnitude * Extent(-1), keep=magnitude)

    def reduced_symbols(self) -> set[int]:
        """Returns the free symbols of the axes that the function's main reductions run over."""
        shapes = [(each.operands[0].shape or (), each) for each in self.records if "axes" in each.attributes]
        # A last mean over the rows' losses does not make the rows a width.
        largest = max((self.resolve(product(shape)).magnitude for shape, _ in shapes), default=None)
        shapes = [pair for pair in shapes if self.resolve(product(pair[0])).magnitude == largest]
        return set().union(*(self.sources(shape[dim]) for shape, each in shapes for dim in each.attributes["axes"]))

    def show(self, shape: Shape) -> str:
        return str(tuple(self.example(extent) for extent in shape))


def active() -> Trace | None:
    return _current.get()


def current() -> Trace:
    trace = _current.get()
    if trace is None:
        raise error("redsched's operations and traced values work only inside a function decorated with @rs.fusion")
    return trace


def error(message: str) -> TraceError:
    return TraceError(at_user(message))
