"""The record of a fusion's operations, and of which extents they turned out to need."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from redsched.dialect.extents import Equalities, Extent
from redsched.dialect.function import MAX_FUSION_OPS
from redsched.dtypes import DType
from redsched.errors import TraceError, at_user, user_place

Shape = tuple[Extent, ...]

_current: ContextVar[Trace | None] = ContextVar("trace", default=None)


@dataclass(frozen=True, eq=False)
class Record:
    """One op of the IR to be. Its extents are final only when the trace has ended."""

    name: str
    operands: tuple[Record, ...]
    attributes: dict[str, Any]
    shape: Shape | None  # None for a scalar
    element: DType
    place: tuple[str, int]


class Trace:
    """Every extent of a call's arrays starts as a symbol, and is pinned to its value only if something needs that."""

    def __init__(self, pins_widths: bool) -> None:
        self.pins_widths = pins_widths
        self.records: list[Record] = []
        self._equalities = Equalities()
        self._examples: dict[int, int] = {}

    @contextmanager
    def recording(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def record(
        self, name: str, operands: Sequence[Record], shape: Shape | None, element: DType, **marks: Any
    ) -> Record:
        if len(self.records) >= 2 * MAX_FUSION_OPS:  # some may yet turn out to be unused
            raise error(f"a fusion has at most {MAX_FUSION_OPS} operations; a Python loop adds its own on every turn")
        self.records.append(Record(name, tuple(operands), marks, shape, element, user_place()))
        return self.records[-1]

    def symbol(self, example: int | None) -> Extent:
        extent = self._equalities.fresh()
        if example is not None:
            self._examples[extent.symbols[0]] = example
        return extent

    def resolve(self, extent: Extent) -> Extent:
        return self._equalities.resolve(extent)

    def example(self, extent: Extent) -> int | None:
        """Its value in the call being traced, or None if that call was given a Spec with None."""
        extent = self.resolve(extent)
        return extent.evaluate(self._examples) if all(s in self._examples for s in extent.symbols) else None

    def pin(self, extent: Extent, use: str) -> int:
        """Compiles the extent in."""
        value = self.example(extent)
        if value is None:
            raise error(f"{use} needs an extent that is known at compile time; give it in the Spec in place of None")
        for symbol in self.resolve(extent).symbols:
            self._equalities.unify(Extent(1, (symbol,)), Extent(self._examples[symbol]))
        return value

    def equate(self, a: Extent, b: Extent) -> bool:
        """Whether two extents are equal in this call. If so, they must be in every call of the kernel."""
        examples = self.example(a), self.example(b)
        if None not in examples and examples[0] != examples[1]:
            return False
        if self._equalities.unify(a, b):
            return True
        return None not in examples and self.pin(a, "this") == self.pin(b, "this")

    def reduced_symbols(self) -> set[int]:
        reductions = [record for record in self.records if record.name == "red.reduce"]
        extents = [(each.operands[0].shape or ())[dim] for each in reductions for dim in each.attributes["axes"]]
        return {symbol for extent in extents for symbol in self.resolve(extent).symbols}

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
