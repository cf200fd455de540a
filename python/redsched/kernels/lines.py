"""What can be known of a computed index that reads no memory: its range, and how it follows an axis of the kernel."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from redsched.dialect.shapes.extents import ONE, Extent
from redsched.dtypes import int64
from redsched.kernels.digits import Digit, start_of
from redsched.kernels.graph import Node

Totals = Mapping[str, Extent]  # of the "row" and the "column"
_DEEPEST = 12  # ops, through which an index is followed
_ANY = -math.inf, math.inf
_LARGEST = 2**52  # below which nothing wraps around, and floats are exact


def known_integer(node: Node) -> int | None:
    """Returns the value of an i64 that is a constant."""
    if node.op == "extent":
        return node.detail.static  # type: ignore[no-any-return]
    return node.detail if node.op == "constant" and node.dtype is int64 else None


def range_of(node: Node, totals: Totals, depth: int = _DEEPEST) -> tuple[float, float]:
    """Returns the least and the greatest value that an i64 can have, as far as that is known."""
    if (number := known_integer(node)) is not None:
        return number, number
    if node.op in totals or node.op == "inner":
        return 0, ((totals[node.op].static if node.op in totals else node.detail.extent) or math.inf) - 1
    if node.op == "linear":
        starts = [(start_of(digit) * weight).static for digit, weight in node.detail if digit.is_offset]
        sizes = [(digit.extent.static, weight.static) for digit, weight in node.detail if not digit.is_offset]
        if None in starts or not all(extent and weight and weight > 0 for extent, weight in sizes):
            return _ANY
        least = sum(filter(None, starts))
        return least, least + sum((extent - 1) * weight for extent, weight in sizes)
    if not depth or node.dtype is not int64 or node.op[6:] not in ("addi", "subi", "muli", "minsi", "maxsi"):
        return _ANY
    (a, b), (c, d) = (range_of(each, totals, depth - 1) for each in node.operands)
    if node.op in ("arith.minsi", "arith.maxsi"):
        pick = min if node.op == "arith.minsi" else max
        return pick(a, c), pick(b, d)
    if max(map(abs, (a, b, c, d))) > _LARGEST:
        return _ANY
    corners = {"addi": (a + c, b + d), "subi": (a - d, b - c), "muli": (a * c, a * d, b * c, b * d)}[node.op[6:]]
    return (min(corners), max(corners)) if max(map(abs, corners)) <= _LARGEST else _ANY


class Line(NamedTuple):
    """`digit * scale + shift`, kept between `least` and `most`. The digit is one of the row or of the column."""

    digit: Digit
    scale: int = 1
    shift: int = 0
    least: float = -math.inf
    most: float = math.inf

    def changed(self, op: str, number: int) -> Line | None:
        """Returns this after an op with a constant."""
        _, scale, shift, least, most = self
        if op == "arith.addi":
            return Line(self.digit, scale, shift + number, least + number, most + number)
        if op == "arith.muli" and number > 0:
            return Line(self.digit, scale * number, shift * number, least * number, most * number)
        if op == "arith.minsi" and number >= least:
            return self if number >= self.highest else self._replace(most=number)
        if op == "arith.maxsi" and number <= most:
            return self if number <= max(shift, least) else self._replace(least=number)
        return None

    @property
    def highest(self) -> float:
        """The greatest value that it takes."""
        return min(self.most, ((self.digit.extent.static or math.inf) - 1) * self.scale + self.shift)


def line_of(node: Node, totals: Totals, depth: int = _DEEPEST) -> Line | None:
    """Returns an index as a line, if it is one. The places of a padded window are."""
    if node.op in totals:
        return Line(Digit(node, totals[node.op], ONE, totals[node.op]))
    if not depth or node.dtype is not int64:
        return None
    if node.op == "linear":
        starts = [(start_of(digit) * weight).static for digit, weight in node.detail if digit.is_offset]
        terms = [term for term in node.detail if not term[0].is_offset]
        if len(terms) != 1 or None in starts or terms[0][1] != ONE:
            return None
        digit = terms[0][0]
        if digit.source.op in totals:
            line: Line | None = Line(digit)
        else:
            line = line_of(digit.source, totals, depth - 1) if digit.extent == digit.total else None
        return line and line.changed("arith.addi", sum(filter(None, starts)))
    if len(node.operands) != 2 or not node.op.startswith("arith."):
        return None
    operand, constant = node.operands
    if known_integer(constant) is None and node.op != "arith.subi":
        operand, constant = constant, operand
    if (number := known_integer(constant)) is None or abs(number) >= 2**31:
        return None
    line = line_of(operand, totals, depth - 1)
    return line and (line.changed("arith.addi", -number) if node.op == "arith.subi" else line.changed(node.op, number))
