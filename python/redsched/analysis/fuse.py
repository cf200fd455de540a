"""Fusion: asking for one element of a tensor, and following the question back to the buffers that answer it."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Generator
from dataclasses import replace
from typing import Any

from mlir import ir

from redsched.analysis.access import Access
from redsched.analysis.digits import Digit, Index, cut, join, weigh, whole
from redsched.analysis.exactness import origin
from redsched.analysis.graph import Division, Graph, Node
from redsched.dialect.diagnostics import refuse
from redsched.dialect.function import DEFAULT_ALIGN, Buffer, Function
from redsched.dialect.methods import METHODS, method_of
from redsched.dialect.ops.elementwise import COMPARISONS, INT_PREDICATES
from redsched.dialect.reductions import SEARCH, prefix_of, reduction_of
from redsched.dialect.shapes.extents import ONE, ZERO, Extent, product
from redsched.dialect.shapes.numbering import Shape
from redsched.dialect.syntax import attribute, dtype_of, is_tensor, producer, splat_value
from redsched.dtypes import DType, bool_, int64
from redsched.target import WARP

Element = tuple[ir.Value, tuple[Index, ...]]
# Rules yield the elements that they need and are sent their nodes, so a long fusion needs no deep recursion.
Rule = Generator[Element, Node, Node]


class NeedsCut(Exception):
    """A reduction cannot be computed in the kernel that uses it."""

    def __init__(self, value: ir.Value, reason: str) -> None:
        self.value, self.reason = value, reason
        self.later: list[NeedsCut] = []  # the other reductions of which the same holds for that element


class Fuser:
    """Builds the graph of a kernel whose rows have `width` columns."""

    def __init__(self, function: Function, width: Extent) -> None:
        self.function, self.width = function, width
        self.graph = Graph(function.op.location)
        self._known: dict[Element, Node] = {}
        self._positions: dict[ir.Value, Buffer] = {}
        self.totals: set[ir.Value] = set()  # the results of reductions and scans that the kernel computes
        self._groups: set[int] = set()
        self._directions: set[bool] = set()  # whether each scan is reversed

    def element(self, value: ir.Value, indices: tuple[Index, ...]) -> Node:
        stack = [((value, indices), self._rule(value, indices))]
        answer: Any = None
        needs: list[NeedsCut] = []
        while stack:
            asked, rule = stack[-1]
            try:
                needed = rule.send(answer)
            except StopIteration as done:
                answer = self._known[asked] = done.value
                stack.pop()
                continue
            except NeedsCut as need:  # any node stands in for it, so that one walk finds them all
                needs.append(need)
                answer = self._known[asked] = self.graph.add("scalar", dtype_of(asked[0]), (), None, asked[0].location)
                stack.pop()
                continue
            answer = self._known.get(needed)
            if answer is None:
                stack.append((needed, self._rule(*needed)))
        if needs:
            needs[0].later = needs[1:]
            raise needs[0]
        return answer

    def access(self, buffer: Buffer, indices: tuple[Index, ...]) -> Access:
        terms = []
        for digit, weight in weigh(indices, buffer.strides):
            if not digit.is_offset:
                terms.append((digit, weight))
            elif (start := _start_of(digit)) != ZERO:  # as a weight, where it shows what alignment it keeps
                one = self._constant(1, int64, digit.source.location)
                terms.append((replace(digit, source=one), weight * start))
        return Access(buffer, tuple(terms), self.width)

    def _shift(self, index: Index, start: Extent, location: ir.Location) -> Index:
        """Adds the start of a slice to an index. Starts are summed, so that equal positions are equal indices."""
        totals = Counter({start.symbols: start.factor})
        for earlier in (_start_of(digit) for digit in index if digit.is_offset):
            totals[earlier.symbols] += earlier.factor
        sources = [
            self.graph.add("extent", int64, (), Extent(factor, symbols), location)
            if symbols
            else self._constant(factor, int64, location)
            for symbols, factor in sorted(totals.items())
        ]
        return *(digit for digit in index if not digit.is_offset), *(Digit(each, ONE, ONE, ONE) for each in sources)

    def _unsliced(self, index: Index, extent: Extent, location: ir.Location) -> Index:
        """The same index as a mixed-radix number, which may be joined with others."""
        own = tuple(digit for digit in index if not digit.is_offset)
        starts, length = [_start_of(digit) for digit in index if digit.is_offset], product(each.extent for each in own)
        part, parts = starts[0].over(length) if len(starts) == 1 else None, extent.over(length)
        if part and parts and part.static is not None:  # one of some equal parts, which is a constant leading digit
            return whole(self._constant(part.factor, int64, location), parts) + own
        return whole(self._number(index, location), extent) if starts else index

    def delinearize(self, position: Index, shape: Shape, location: ir.Location) -> tuple[Index, ...]:
        """The indices of a row-major position."""
        indices = cut(position, shape) or cut(whole(self._number(position, location), product(shape)), shape)
        return indices or ()

    def _number(self, index: Index, location: ir.Location) -> Node:
        terms = weigh([index], [ONE])
        if (
            len(terms) == 1
            and (digit := terms[0][0]).source.op == "constant"
            and not digit.is_offset
            and digit.total.static
        ):
            return self._constant(digit.source.detail // digit.step.factor % digit.extent.factor, int64, location)
        if len(terms) == 1 and terms[0][0].extent == terms[0][0].total:
            return terms[0][0].source
        return self.graph.add("linear", int64, (digit.source for digit, _ in terms), terms, location)

    def _constant(self, value: float, dtype: DType, location: ir.Location) -> Node:
        return self.graph.add("constant", dtype, (), float(value) if dtype.is_float else int(value), location)

    def _rule(self, value: ir.Value, indices: tuple[Index, ...]) -> Rule:
        add, dtype, location = self.graph.add, dtype_of(value), value.location
        if buffer := self.function.readable.get(value):
            if not is_tensor(value):
                return add("scalar", dtype, (), buffer, location)
            access = self.access(buffer, indices)
            return add("load", dtype, (digit.source for digit, _ in access.offset), access, location)

        op = producer(value)
        assert op is not None
        operands = list(op.operands)
        source = self.function.shape(operands[0]) if operands else ()
        match op.name:
            case "arith.constant":
                return self._constant(splat_value(op), dtype, location)
            case "tensor.dim":
                return add("extent", int64, (), source[self.function.shapes.integer(operands[1]) or 0], location)
            case "red.read":
                return add("register", dtype, (), attribute(op, "register"), location)
            case "red.iota":
                number = self._number(indices[attribute(op, "axis")], location)
                return number if dtype is int64 else add("arith.trunci", dtype, [number], None, location)
            case "red.broadcast":
                dims = attribute(op, "dims")
                return (yield operands[0], tuple(() if size == ONE else indices[d] for size, d in zip(source, dims)))
            case "red.slice":
                axis = attribute(op, "axis")
                shifted = self._shift(indices[axis], self.function.shapes.slice_starts[value], location)
                return (yield operands[0], (*indices[:axis], shifted, *indices[axis + 1 :]))
            case "red.reshape":
                indices = tuple(self._unsliced(*pair, location) for pair in zip(indices, self.function.shape(value)))
                return (yield operands[0], self.delinearize(join(indices), source, location))
            case "red.concat":
                return (yield from self._concat(op, indices))
            case "red.random":
                keys = [(yield operands[0], indices), (yield operands[1], indices)]
                positions = self._positions.setdefault(value, _positions(value, source, attribute(op, "rows")))
                access = self.access(positions, indices)
                return add("random", dtype, [*keys, *(digit.source for digit, _ in access.offset)], access, location)
            case "red.gather":
                return (yield from self._gather(op, indices))
            case "red.reduce":
                if product(source[dim] for dim in attribute(op, "axes")) == ZERO:
                    if (empty := reduction_of(op).empty) is None:
                        raise refuse(op, f"'{reduction_of(op)}' over an empty axis has no value")
                    return self._constant(empty, dtype, location)
                self.totals.add(value)
                return (yield from self._reduce(op, value, indices))
            case "red.search":
                return (yield from self._reduce(op, value, indices))
            case "red.scan":
                if reduced_width(self.function, op) == ONE:
                    return (yield operands[value.result_number], indices)
                self.totals.add(value)
                return (yield from self._scan(op, value, indices))
            case "red.cutoff" | "red.topk":
                raise refuse(op, f"'{op.name}' is still there; run red-expand-selection first")
        nodes = []
        for operand in operands:
            nodes.append((yield operand, indices if self.function.shape(operand) else ()))
        if op.name == "red.check":  # a condition of the whole row is then tested once for it
            nodes[0] = add("assertion", bool_, nodes[:1], None, location)
        return add(op.name, dtype, nodes, _detail(op), location)

    def _concat(self, op: ir.Operation, indices: tuple[Index, ...]) -> Rule:
        """Computes both parts, each at some index within it, and chooses. Only the index's leading digits decide."""
        axis, location = attribute(op, "axis"), op.location
        total, *lengths = (self.function.shape(value)[axis] for value in (op.result, *op.operands))
        if ZERO in lengths:
            return (yield op.operands[lengths[0] == ZERO], indices)
        unit = Extent(math.gcd(total.factor, *(length.factor for length in lengths)))
        unit = lengths[0] if lengths[0] == lengths[1] and total.over(lengths[0]) else unit
        position = self._unsliced(indices[axis], total, location)
        leading, within = self.delinearize(position, (total.over(unit) or total, unit), location)
        counts = [length.over(unit) or length for length in lengths]
        number, boundary = self._number(leading, location), self.graph.add("extent", int64, (), counts[0], location)
        known = number.detail if number.op == "constant" and counts[0].static is not None else None

        def part(side: int) -> Element:
            if known is not None:
                place = self._constant(known - side * counts[0].factor, int64, location)
            elif side:
                place = self.graph.add("arith.maxsi", int64, [number, boundary], None, location)
                place = self.graph.add("arith.subi", int64, [place, boundary], None, location)
            else:
                last = self.graph.add(
                    "arith.subi", int64, [boundary, self._constant(1, int64, location)], None, location
                )
                place = self.graph.add("arith.minsi", int64, [number, last], None, location)
            return op.operands[side], (*indices[:axis], whole(place, counts[side]) + within, *indices[axis + 1 :])

        if known is not None:
            return (yield part(int(known >= counts[0].factor)))
        is_first = self.graph.add("arith.cmpi", bool_, [number, boundary], INT_PREDICATES.index("slt"), location)
        return self.graph.add(
            "arith.select", dtype_of(op.result), [is_first, (yield part(0)), (yield part(1))], None, location
        )

    def _gather(self, op: ir.Operation, indices: tuple[Index, ...]) -> Rule:
        source, axis, location = op.operands[0], attribute(op, "axis"), op.location
        dtype, extent = dtype_of(source), self.function.shape(source)[axis]
        missing = self._constant(math.nan if dtype.is_float else 0, dtype, location)
        if extent == ZERO:
            return missing

        def make(name: str, dtype: DType, *operands: Node, predicate: str | None = None) -> Node:
            return self.graph.add(name, dtype, operands, predicate and INT_PREDICATES.index(predicate), location)

        index = yield op.operands[1], indices
        index = index if index.dtype is int64 else make("arith.extsi", int64, index)
        zero, size = self._constant(0, int64, location), self.graph.add("extent", int64, (), extent, location)
        negative = make("arith.cmpi", bool_, index, zero, predicate="slt")
        index = make("arith.select", int64, negative, make("arith.addi", int64, index, size), index)
        inside = make("arith.cmpi", bool_, index, size, predicate="ult")
        index = make("arith.select", int64, inside, index, zero)
        picked = yield source, (*indices[:axis], whole(index, extent), *indices[axis + 1 :])
        return make("arith.select", dtype, inside, picked, missing)

    def _reduce(self, op: ir.Operation, value: ir.Value, indices: tuple[Index, ...]) -> Rule:
        source, axes, kind = (
            op.operands[0],
            attribute(op, "axes"),
            SEARCH if op.name == "red.search" else reduction_of(op),
        )
        shape, width = self.function.shape(source), reduced_width(self.function, op)
        (columns,) = whole(self.graph.column, self.width) or (None,)
        others = tuple(digit for digit in join(indices) if digit.source.op != "row")
        groups = self.width.over(width)
        grouped = columns and groups and is_group(width) and others == (replace(columns, step=width, extent=groups),)
        grouped = grouped and len(op.operands) == 1 and not kind.definition
        if width != self.width and not grouped:
            raise NeedsCut(value, f"it reduces {width} elements, and the kernel that uses it {self.width}")
        if others and not grouped:
            raise NeedsCut(value, "each row of the kernel that uses it needs more than its own total")
        if grouped:
            self._groups.add(width.factor)
            if max(self._groups) > WARP * min(self._groups):  # a vector fits in one, and the other in a warp
                sizes = f"{min(self._groups)} and of {max(self._groups)}"
                raise NeedsCut(value, f"no vector suits blocks both of {sizes} columns")
        kept = iter(indices)
        position = (replace(columns, extent=width),) if columns else ()
        reduced = iter(self.delinearize(position, tuple(shape[dim] for dim in axes), op.location))
        inside = tuple(next(reduced if dim in axes else kept) for dim in range(len(shape)))
        operand = yield source, inside
        if grouped:
            detail = kind, width.factor, value.result_number
            return self.graph.add("group", dtype_of(value), [operand], detail, op.location)
        operands = [operand]
        for other in list(op.operands)[1:]:
            operands.append((yield other, inside if len(self.function.shape(other)) == len(shape) else indices))
        totals = self.graph.add("reduce", operand.dtype, operands, kind, op.location)
        return self.graph.add("total", dtype_of(value), [totals], value.result_number, op.location)

    def _scan(self, op: ir.Operation, value: ir.Value, indices: tuple[Index, ...]) -> Rule:
        (axis,), is_reversed, add = attribute(op, "axes"), "reverse" in op.attributes, self.graph.add
        others = join(index for dim, index in enumerate(indices) if dim != axis)
        is_in_place = join([indices[axis]]) == whole(self.graph.column, self.width)
        if (
            reduced_width(self.function, op) != self.width
            or not is_in_place
            or any(d.source.op != "row" for d in others)
        ):
            raise NeedsCut(value, "the kernel that uses it does not take its elements in the order of the scan")
        if self._directions - {is_reversed}:
            raise NeedsCut(value, "the kernel that uses it scans in the other direction")
        self._directions.add(is_reversed)
        operands, dtype = [], dtype_of(value)
        for operand in op.operands:
            operands.append((yield operand, indices))
        prefix = add("reduce", dtype, operands, prefix_of(reduction_of(op), is_reversed), op.location)
        starts = [add("total", dtype, [prefix], number, op.location) for number in range(len(operands))]
        return add("scan", dtype, [*starts, *operands], value.result_number, op.location)


class Probe(Fuser):
    """Finds the reductions that an element uses directly, and which of their totals."""

    def __init__(self, function: Function) -> None:
        super().__init__(function, ONE)
        self.found: list[Element] = []

    def _reduce(self, op: ir.Operation, value: ir.Value, indices: tuple[Index, ...]) -> Rule:
        yield from ()
        self.found.append((value, indices))
        return self.graph.add("total", dtype_of(value), [self.graph.row], len(self.found), op.location)

    def _scan(self, op: ir.Operation, value: ir.Value, indices: tuple[Index, ...]) -> Rule:
        return self._reduce(
            op, value, tuple(each for dim, each in enumerate(indices) if dim not in attribute(op, "axes"))
        )


def _detail(op: ir.Operation) -> Any:
    """Returns what the node of an elementwise op needs to know besides its operands."""
    if op.name == "arith.divf":
        return Division(method_of(op), origin(op.operands[1]))
    if op.name in METHODS:
        return method_of(op)
    return attribute(op, "predicate") if op.name in COMPARISONS else None


def _positions(value: ir.Value, shape: Shape, rows: int) -> Buffer:
    """Returns a buffer without memory, whose offsets are the positions of the elements of a `red.random`."""
    strides = tuple(product(shape[dim + 1 :]) if dim >= rows else ZERO for dim in range(len(shape)))
    return Buffer(-1, "random numbers", value, dtype_of(value), shape, strides, DEFAULT_ALIGN, rows == 0)


def _start_of(offset: Digit) -> Extent:
    start = offset.source.detail
    return start if isinstance(start, Extent) else Extent(start)


def reduced_width(function: Function, op: ir.Operation) -> Extent:
    return product(function.shape(op.operands[0])[dim] for dim in attribute(op, "axes"))


def is_group(width: Extent) -> bool:
    """Whether blocks of a row of this width can be reduced within a warp, as part of a sweep."""
    return width.static in (2, 4, 8, 16, 32, 64, 128, 256)
