"""An access: which elements of a buffer a kernel loads or stores for each row and column."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

from redsched.dialect.function import Buffer
from redsched.dialect.shapes.extents import ONE, Extent
from redsched.kernels.digits import Index, Linear
from redsched.kernels.graph import iterations, reachable

WIDEST_ACCESS = 16  # bytes


@dataclass(frozen=True)
class Access:
    """The elements of `buffer` at `offset`, in a kernel whose rows have `width` columns."""

    buffer: Buffer
    offset: Linear
    width: Extent
    element: Linear | None = None  # for a buffer that is not dense, the offset that it would have if it were
    indices: tuple[Index, ...] = field(default=(), compare=False)  # one for each dimension

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.buffer, self.offset, self.width, self.element))

    @cached_property
    def row_part(self) -> Linear:
        """The terms of the offset that are the same all along a row."""
        return tuple(term for term in self.offset if not term[0].source.by_column)

    @cached_property
    def column_part(self) -> Linear:
        """The terms of the offset that change along a row."""
        return tuple(term for term in self.offset if term[0].source.by_column)

    @cached_property
    def moving_part(self) -> Linear:
        """The terms of the offset that are not constants."""
        return tuple(term for term in self.offset if term[0].source.op != "constant")

    @cached_property
    def start(self) -> int:
        """The sum of the other terms, as far as they are known."""
        constants = [(digit, weight) for digit, weight in self.offset if digit.source.op == "constant"]
        return sum(digit.source.detail * (weight.static or 0) for digit, weight in constants if digit.step == ONE)

    @cached_property
    def is_contiguous(self) -> bool:
        """Whether it is one row of memory, in which consecutive columns are consecutive."""
        if len(self.column_part) != 1 or self.is_looped:
            return False
        digit, weight = self.column_part[0]
        return digit.source.op == "column" and digit.extent == self.width and weight == ONE

    @cached_property
    def by_row(self) -> bool:
        """Whether different rows use different elements."""
        return any(digit.source.by_row for digit, _ in self.offset)

    @cached_property
    def repeats(self) -> int:
        """How many iterations the loops of the inner folds have that it moves with."""
        return iterations(frozenset().union(*(digit.source.inner for digit, _ in self.offset)))

    @property
    def is_looped(self) -> bool:
        """Whether it moves with such a loop, so that it cannot be loaded ahead of it."""
        return self.repeats > 1

    @cached_property
    def is_gathered(self) -> bool:
        """Whether its address comes from computed indices. Such an access is always streamed."""
        return any(digit.source.op not in ("row", "column", "constant") for digit, _ in self.offset)

    @cached_property
    def slides(self) -> bool:
        """Whether a step of an inner fold can be a step to another row or column, as in windows that overlap."""
        nodes = reachable(digit.source for digit, _ in self.offset)
        within = {weight for digit, weight in self.offset if digit.source.inner}
        beside = {weight for digit, weight in self.offset if digit.source.by_row or digit.source.by_column}
        return bool(within & beside) and not any(node.op in ("load", "between") for node in nodes)
