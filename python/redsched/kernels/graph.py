"""What one kernel computes, as a graph of scalar expressions of its row and column."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from mlir import ir

from redsched.dtypes import DType, float32, int64


class Division(NamedTuple):
    """How a quotient is computed, and by what it divides. The same division has the same one in every kernel."""

    method: str
    divisor: Hashable


@dataclass(frozen=True, eq=False)
class Node:
    """One scalar for each row and column. Equal nodes of a graph are the same object.

    | op | detail |
    |---|---|
    | row, column, cluster | |
    | constant | its value |
    | scalar | the argument's Buffer |
    | extent | an Extent |
    | register | its name |
    | linear | a Linear, whose sources are the operands |
    | load | an Access, whose sources are the operands |
    | random | an Access that gives its position; its operands are the seed, the offset and that access's sources |
    | reduce | the Reduction; its value is a tuple |
    | group | the Reduction, the size and the result of a reduction over aligned groups of columns |
    | scan | which entry of the tuple; its operands are the totals of a `Prefix`, and then that prefix's operands |
    | total | which of its operand's values |
    | assertion | none; it is its operand, and an error where that is false |
    | red.when, red.check | |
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
    by_row: bool
    by_column: bool
    level: int  # how many sweeps along the row must end before it is known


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
            self._nodes[key] = Node(
                len(self._nodes),
                op,
                dtype,
                operands,
                detail,
                location,
                by_row=op in ("row", "register") or any(node.by_row for node in operands),
                by_column=op in ("column", "group", "scan")
                or (op != "reduce" and any(node.by_column for node in operands)),
                level=max((node.level for node in operands), default=0) + (op == "reduce"),
            )
        return self._nodes[key]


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


def divides_row(node: Node) -> bool:
    """Whether a node divides the f32 elements of a row by one value."""
    return node.op == "arith.divf" and node.dtype is float32 and node.by_column and not node.operands[1].by_column
