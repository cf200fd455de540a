"""What one kernel computes, as a graph of scalar expressions, each of which varies along a set of axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from mlir import ir

from redsched.dialect.shapes.extents import Extent
from redsched.dtypes import DType, float32, int64

ROW, COLUMN = "row", "column"
FIRST_PRODUCT, SECOND_PRODUCT = "first product", "second product"


class InnerAxis(NamedTuple):
    """A short axis that each thread walks by itself. `number` tells apart those of one extent.

    It is negative for an axis whose bounds are data, and `extent` is then only the usual one.
    """

    extent: int
    number: int


class Depth(NamedTuple):
    """The axis that a first product sums over, or that a second one keeps. Those of one extent are the same."""

    extent: Extent


Axis = str | InnerAxis | Depth  # a string is ROW or COLUMN


class Division(NamedTuple):
    """How a quotient is computed, and by what it divides. The same division has the same one in every kernel."""

    method: str
    divisor: Hashable


@dataclass(frozen=True, eq=False)
class Node:
    """One scalar for each point of its `axes`. Equal nodes of a graph are the same object.

    | op | detail |
    |---|---|
    | row, column, cluster | |
    | inner | an InnerAxis |
    | depth | a Depth |
    | first product | whether it is of tf32; its operands are the row's factor, the column's, and the depth |
    | second product | none; its operands are a value of the kernel, the column's factor, and the depth |
    | constant | its value |
    | scalar | the argument's Buffer |
    | extent | an Extent |
    | register | its name |
    | linear | a Linear, whose sources are the operands |
    | load | an Access, whose sources are the operands |
    | random | an Access that gives its position; its operands are the seed, the offset and that access's sources |
    | reduce | the Reduction; its value is a tuple |
    | group | the Reduction, the size and the result of a reduction over aligned groups of columns |
    | inner fold | the Reduction, an InnerAxis and the result of a reduction over it |
    | terms | the Reduction, the count and the result of an unrolled inner fold, whose terms are the operands |
    | loop | an InnerAxis; its operands are a start, a carried value, and the next value that is made from that |
    | carried | a number that tells it from others; its operand is the loop's axis |
    | between | its InnerAxis, with the usual number of steps; its operands are the start, the stop and a bound |
    | range | the Reduction and the result of a fold over its first operand, which is a `between` |
    | placed | none; its operands are whether a scatter's indices are in range, and its value |
    | scan | which entry of the tuple; its operands are the totals of a `Prefix`, and then that prefix's operands |
    | total | which of its operand's values |
    | assertion | none; it is its operand, and an error where that is false |
    | red.when, red.check, red.only | |
    | arith.divf | a Division |
    | math.exp, arith.truncf | its method |
    | another upstream op's name | a comparison's predicate |
    """

    number: int  # operands have lower numbers
    op: str
    dtype: DType
    operands: tuple[Node, ...]
    detail: Any
    location: ir.Location
    axes: frozenset[Axis]
    level: int  # how many sweeps along the row must end before it is known

    @cached_property
    def by_row(self) -> bool:
        return ROW in self.axes

    @cached_property
    def by_column(self) -> bool:
        return COLUMN in self.axes

    @cached_property
    def depths(self) -> frozenset[Depth]:
        return frozenset(axis for axis in self.axes if isinstance(axis, Depth))

    @cached_property
    def inner(self) -> frozenset[InnerAxis]:
        return frozenset(axis for axis in self.axes if isinstance(axis, InnerAxis))


class Graph:
    def __init__(self, location: ir.Location) -> None:
        self._nodes: dict[Hashable, Node] = {}
        self.row = self.add("row", int64, (), None, location)
        self.cluster = self.add("cluster", int64, (), None, location)
        self.column = self.add("column", int64, (), None, location)

    def add(self, op: str, dtype: DType, operands: Iterable[Node], detail: Any, location: ir.Location) -> Node:
        operands = tuple(operands)
        key = op, dtype, operands, repr(detail) if op == "constant" else detail  # 0.0 == -0.0, and NaN != NaN
        if key not in self._nodes:
            level = max((node.level for node in operands), default=0) + (op == "reduce")
            axes = _axes_of(op, operands, detail)
            self._nodes[key] = Node(len(self._nodes), op, dtype, operands, detail, location, axes, level)
        return self._nodes[key]


def _axes_of(op: str, operands: tuple[Node, ...], detail: Any) -> frozenset[Axis]:
    of_operands = frozenset[Axis]().union(*(node.axes for node in operands))
    match op:
        case "row" | "register":
            return frozenset([ROW])
        case "column" | "group" | "scan":
            return of_operands | {COLUMN}
        case "inner" | "depth":
            return frozenset([detail])
        case "first product":
            return of_operands - operands[2].axes | {ROW, COLUMN}
        case "second product":
            return of_operands - {COLUMN} | {ROW}
        case "reduce":
            return of_operands - {COLUMN}
        case "inner fold":
            return of_operands - {detail[1]}
        case "between":
            return of_operands | {detail}
        case "range":
            return of_operands - {operands[0].detail}
        case "loop":
            return of_operands - {detail}
    return of_operands


def reachable(roots: Iterable[Node], stop: Callable[[Node], bool] = lambda node: False) -> list[Node]:
    """The roots and what they are computed from, operands first. Nodes that `stop` accepts are not looked into."""
    seen: set[Node] = set()
    pending = list(roots)
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            pending += () if stop(node) else node.operands
    return sorted(seen, key=lambda node: node.number)


def iterations(axes: Iterable[InnerAxis]) -> int:
    """Returns how many points some inner axes have together."""
    return math.prod(axis.extent for axis in axes)


def divides_row(node: Node) -> bool:
    """Whether a node divides the f32 elements of a row by one value."""
    return node.op == "arith.divf" and node.dtype is float32 and node.by_column and not node.operands[1].by_column
