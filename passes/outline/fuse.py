"""Fusion: asking for one element of a tensor, and following the question back to the buffers that answer it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Generator
from typing import Any, NamedTuple

from mlir import ir

from redsched.dialect.diagnostics import refuse
from redsched.dialect.exactness import origin
from redsched.dialect.function import Function
from redsched.dialect.reductions import BISECT, SEARCH, SUM, reduction_of
from redsched.dialect.reductions.ops import is_inner_fold
from redsched.dialect.shapes.extents import ONE, ZERO, Extent, product
from redsched.dialect.shapes.numbering import Shape
from redsched.dialect.syntax import attribute, dtype_of, is_tensor, producer, splat_value
from redsched.dtypes import int32, int64
from redsched.kernels.body import MOST_INNER_POINTS, BodyBuilder, is_group
from redsched.kernels.digits import Index, extent_of, join, start_of, whole
from redsched.kernels.graph import COLUMN, FIRST_PRODUCT, InnerAxis, Node, iterations, reachable
from redsched.kernels.lines import range_of
from redsched.kernels.products import MOST_KEPT_WORDS, has_own_rows
from redsched.target import WARP

Element = tuple[ir.Value, tuple[Index, ...]]
# Rules yield the elements that they need and are sent their nodes, so a long fusion needs no deep recursion.
Rule = Generator[Element, Node, Node]
_LONGEST_VECTOR = 8
_LEAST_SPARSITY = 16  # scores of a product for each that a kernel takes


class Misfit(NamedTuple):
    """A reduction that cannot be computed in the kernel that uses it."""

    value: ir.Value
    reason: str


class NeedsCut(Exception):
    """A `Misfit`, and `later` the others of the same element.

    Keep those, and never this exception: its traceback would hold the arrays of the call until a garbage collection.
    """

    def __init__(self, value: ir.Value, reason: str, *later: Misfit) -> None:
        self.value, self.reason, self.later = value, reason, later


def split_inner(op: ir.Operation, indices: tuple[Index, ...]) -> tuple[tuple[Index, ...], Index]:
    """Returns the indices of a reduction's total without that of its `inner` dimension, and then that one."""
    if "inner" not in op.attributes:
        return indices, ()
    (dim,) = attribute(op, "inner")
    place = dim - sum(axis < dim for axis in attribute(op, "axes"))
    return indices[:place] + indices[place + 1 :], indices[place]


def _is_border(*lengths: Extent) -> bool:
    """Whether one part of a concat is shorter than a vector. Whole indices then show best how the other is shifted."""
    short, long = sorted(each.static or 0 for each in lengths)
    return 0 < short < _LONGEST_VECTOR <= long


def _follows_columns(index: Index) -> bool:
    return any(digit.source.by_column for digit in index)


def _needs_a_loop(number: Node) -> bool:
    """Whether an index changes in a loop or comes from one. The threads that load a product's factors run none."""
    return any(node.inner or node.depths for node in reachable([number], stop=lambda node: node.op == "total"))


def _check_placed(function: Function, op: ir.Operation) -> None:
    """Refuses a product that has no tiles."""
    (*_, rows, depth), columns = function.shape(op.operands[0]), function.shape(op.operands[1])[-2]
    is_swept = "swept" in op.attributes
    words = (columns.static or math.inf) * dtype_of(op.result).itemsize / 4 if is_swept else 0
    if {ZERO, ONE} & {depth, columns, depth if is_swept else rows} or words > MOST_KEPT_WORDS:
        raise refuse(op, "this product has no tiles of that shape; run red-place-products on it first")


class Fuser(BodyBuilder):
    """Builds the body of a kernel from the maths of a function."""

    function: Function

    def __init__(self, function: Function, row_axes: Shape, column_axes: Shape, location: ir.Location) -> None:
        super().__init__(function, row_axes, column_axes, location)
        self._known: dict[Element, Node] = {}
        self.totals: set[ir.Value] = set()  # the results of reductions and scans that the kernel computes
        self.values: dict[Node, ir.Value] = {}  # what the node of each of those, and of each product, stands for
        self._groups: set[int] = set()
        self._directions: set[bool] = set()  # whether each scan is reversed

    def element(self, value: ir.Value, indices: tuple[Index, ...]) -> Node:
        stack = [((value, indices), self._rule(value, indices))]
        answer: Any = None
        needs: list[Misfit] = []
        while stack:
            asked, rule = stack[-1]
            self.location = asked[0].location
            try:
                needed = rule.send(answer)
            except StopIteration as done:
                answer = self._known[asked] = done.value
                if answer.op in ("total", "group", "scan", FIRST_PRODUCT):
                    self.values.setdefault(answer, asked[0])
                stack.pop()
                continue
            except NeedsCut as need:  # any node stands in for it, so that one walk finds them all
                needs.append(Misfit(need.value, need.reason))
                answer = self._known[asked] = self.add("scalar", dtype_of(asked[0]))
                stack.pop()
                continue
            answer = self._known.get(needed)
            if answer is None:
                stack.append((needed, self._rule(*needed)))
        if needs:  # a product may fit once the others are cut
            needs.sort(key=lambda each: bool(producer(each.value, "red.product")))
            raise NeedsCut(*needs[0], *needs[1:])
        return answer

    def _unsliced(self, index: Index, extent: Extent) -> Index:
        """The same index as a mixed-radix number, which may be joined with others."""
        own = tuple(digit for digit in index if not digit.is_offset)
        starts, length = [start_of(digit) for digit in index if digit.is_offset], extent_of(own)
        part, parts = starts[0].over(length) if len(starts) == 1 else None, extent.over(length)
        if part and parts and part.static is not None:  # one of some equal parts, which is a constant leading digit
            return whole(self.constant(part.factor), parts) + own
        return whole(self.number(index), extent) if starts else index

    def _rule(self, value: ir.Value, indices: tuple[Index, ...]) -> Rule:
        dtype = dtype_of(value)
        if buffer := self.function.readable.get(value):
            return self.load(buffer, indices) if is_tensor(value) else self.add("scalar", dtype, detail=buffer)

        op = producer(value)
        assert op is not None
        operands = list(op.operands)
        source = self.function.shape(operands[0]) if operands else ()
        match op.name:
            case "arith.constant":
                return self.constant(splat_value(op), dtype)
            case "tensor.dim":
                return self.extent(source[self.function.shapes.integer(operands[1]) or 0])
            case "red.read":
                return self.add("register", dtype, detail=attribute(op, "register"))
            case "red.iota":
                number = self.number(indices[attribute(op, "axis")])
                return number if dtype is int64 else self.add("arith.trunci", dtype, number)
            case "red.broadcast":
                dims = attribute(op, "dims")
                return (yield operands[0], tuple(() if size == ONE else indices[d] for size, d in zip(source, dims)))
            case "red.slice":
                axis = attribute(op, "axis")
                shifted = self.shift(indices[axis], self.function.shapes.slice_starts[value])
                return (yield operands[0], (*indices[:axis], shifted, *indices[axis + 1 :]))
            case "red.reshape":
                position = join(map(self._unsliced, indices, self.function.shape(value)))
                return (yield operands[0], self.delinearize(position, source))
            case "red.concat":
                return (yield from self._concat(op, indices))
            case "red.random":
                seed, offset, rows = (yield operands[0], indices), (yield operands[1], indices), attribute(op, "rows")
                return self.draw(seed, offset, source[rows:], indices[rows:])
            case "red.gather":
                return (yield from self._gather(op, indices))
            case "red.reduce" if self.function.reduced_width(op) == ZERO:
                if (empty := reduction_of(op).empty) is None:
                    raise refuse(op, f"'{reduction_of(op)}' over an empty axis has no value")
                return self.constant(empty, dtype)
            case "red.reduce" if is_inner_fold(op):
                over = self.new_inner(self.function.reduced_width(op), indices)
                return (yield from self._fold_over(op, value, indices, over))
            case "red.reduce":
                self.totals.add(value)
                return (yield from self._reduce(op, value, indices))
            case "red.search":
                return (yield from self._reduce(op, value, indices))
            case "red.scan":
                if self.function.reduced_width(op) == ONE:
                    return (yield operands[value.result_number], indices)
                self.totals.add(value)
                return (yield from self._scan(op, value, indices))
            case "red.range" | "red.bisect":
                return (yield from self._range(op, value, indices))
            case "red.product":
                return (yield from self._product(op, indices))
            case "red.group" | "red.owners" | "red.scatter" | "red.cutoff" | "red.topk":
                return self._unexpanded(op, value)
        nodes = []
        for operand in operands:
            nodes.append((yield operand, indices if self.function.shape(operand) else ()))
        return self.apply(op, nodes, origin(operands[1]) if op.name == "arith.divf" else None)

    def _unexpanded(self, op: ir.Operation, value: ir.Value) -> Node:
        is_selection = op.name in ("red.cutoff", "red.topk")
        passes = "red-expand-selection" if is_selection else "red-expand-groups and red-place-scatters"
        raise refuse(op, f"'{op.name}' is still there; run {passes} first")

    def _product(self, op: ir.Operation, indices: tuple[Index, ...]) -> Rule:
        """Gives a first product, if one of its sides follows the columns and the other does not."""
        if "swept" in op.attributes:
            raise NeedsCut(op.result, "the kernel that sweeps its depth only stores it")
        _check_placed(self.function, op)
        *batch, first, second = indices
        depth, sides = self.function.shape(op.operands[0])[-1], list(zip(op.operands, (first, second)))
        (own, row), (other, column) = sides[::-1] if _follows_columns(first) else sides
        plain = [digit for digit in column if digit.source.op == COLUMN]
        fits = (
            _follows_columns(column)
            and not any(map(_follows_columns, (*batch, row)))
            and not any(_needs_a_loop(digit.source) for index in indices for digit in index)
            and (not plain or extent_of(plain) == self.width)
            and has_own_rows([*batch, column], self.rows)
        )
        if not fits and not self._may_add_alone(op, indices, depth):
            raise NeedsCut(op.result, "the kernel that uses it does not take its scores in rows and columns")
        over = self.depth(depth) if fits else self.new_inner(depth, indices)
        a, b = (yield own, (*batch, row, over)), (yield other, (*batch, column, over))
        if fits:
            return self.first_product(a, b, over, "tf32" in op.attributes)
        wide = a.dtype.compute
        a, b = (each if each.dtype is wide else self.add("arith.extf", wide, each) for each in (a, b))
        return self.fold(SUM, [self.add("arith.mulf", wide, a, b)], over, 0)

    def _may_add_alone(self, op: ir.Operation, indices: tuple[Index, ...], depth: Extent) -> bool:
        """Whether the kernel takes so few of a product's scores that a thread had better compute each by itself."""
        inner = iterations({axis for index in indices for digit in index for axis in digit.source.inner})
        columns = self.width if any(map(_follows_columns, indices)) else ONE
        taken = self.rows * columns * Extent(inner * _LEAST_SPARSITY)
        is_sparse = taken.magnitude <= product(self.function.shape(op.result)).magnitude
        return "loose" in op.attributes and is_sparse and inner * (depth.static or math.inf) <= MOST_INNER_POINTS

    def swept_product(self, op: ir.Operation, row: Index) -> tuple[Node, tuple[Index, ...]]:
        """Returns the totals of a swept product for a row of the kernel, and their indices."""
        _check_placed(self.function, op)
        *rows, kept = self.function.shape(op.result)
        (*batch, own), depth = self.delinearize(row, tuple(rows)), self.depth(kept)
        value = self.element(op.operands[0], (*batch, own, self.column))
        factor = self.element(op.operands[1], (*batch, depth, self.column))
        self.location = op.location
        return self.second_product(value, factor, depth), (*batch, own, depth)

    def _concat(self, op: ir.Operation, indices: tuple[Index, ...]) -> Rule:
        """Computes both parts, each at some index within it, and chooses. Only the index's leading digits decide."""
        axis, add = attribute(op, "axis"), self.add
        total, *lengths = (self.function.shape(value)[axis] for value in (op.result, *op.operands))
        if ZERO in lengths:
            return (yield op.operands[lengths[0] == ZERO], indices)
        unit = Extent(math.gcd(total.factor, *(length.factor for length in lengths)))
        unit = lengths[0] if lengths[0] == lengths[1] and total.over(lengths[0]) else unit
        unit = ONE if _is_border(*lengths) else unit
        leading, within = self.delinearize(self._unsliced(indices[axis], total), (total.over(unit) or total, unit))
        counts = [length.over(unit) or length for length in lengths]
        number, boundary = self.number(leading), self.extent(counts[0])

        def part(side: int, place: Node) -> Element:
            return op.operands[side], (*indices[:axis], whole(place, counts[side]) + within, *indices[axis + 1 :])

        if number.op == "constant" and counts[0].static is not None:
            side = int(number.detail >= counts[0].factor)
            return (yield part(side, self.constant(number.detail - side * counts[0].factor)))
        is_first = self.compare("slt", number, boundary)
        first = yield part(0, add("arith.minsi", int64, number, add("arith.subi", int64, boundary, self.constant(1))))
        second = yield part(1, add("arith.subi", int64, add("arith.maxsi", int64, number, boundary), boundary))
        return add("arith.select", dtype_of(op.result), is_first, first, second)

    def _gather(self, op: ir.Operation, indices: tuple[Index, ...]) -> Rule:
        source, axis, add = op.operands[0], attribute(op, "axis"), self.add
        dtype, extent = dtype_of(source), self.function.shape(source)[axis]
        missing = self.constant(math.nan if dtype.is_float else 0, dtype)
        if extent == ZERO:
            return missing
        index = yield op.operands[1], indices
        least, most = range_of(index, self.totals_of_axes)
        if least >= 0 and most < (extent.static or 0):
            return (yield source, (*indices[:axis], whole(index, extent), *indices[axis + 1 :]))
        if index.dtype is int32 and (extent.static or math.inf) < 2**31:
            zero, size = self.constant(0, int32), self.constant(extent.factor, int32)
        else:
            index = index if index.dtype is int64 else add("arith.extsi", int64, index)
            zero, size = self.constant(0), self.extent(extent)
        if "ids" not in op.attributes:
            negative = self.compare("slt", index, zero)
            index = add("arith.select", zero.dtype, negative, add("arith.addi", zero.dtype, index, size), index)
        inside = self.compare("ult", index, size)
        index = add("arith.select", zero.dtype, inside, index, zero)
        index = index if index.dtype is int64 else add("arith.extui", int64, index)
        picked = yield source, (*indices[:axis], whole(index, extent), *indices[axis + 1 :])
        return add("arith.select", dtype, inside, picked, missing)

    def _range(self, op: ir.Operation, value: ir.Value, indices: tuple[Index, ...]) -> Rule:
        axis, is_bisection = attribute(op, "axis"), op.name == "red.bisect"
        sources = [op.operands[0]] if is_bisection else list(op.operands)[2:]
        extent, bounds = self.function.shape(sources[0])[axis], []
        if extent.static in (0, 1):
            raise refuse(op, f"'{op.name}' needs an axis of at least two elements")
        for bound in list(op.operands)[2:] if is_bisection else list(op.operands)[:2]:
            number = yield bound, indices
            bounds.append(number if number.dtype is int64 else self.add("arith.extsi", int64, number))
        for index in filter(None, indices if is_bisection else ()):  # its steps differ wherever its result does
            nothing = self.add("arith.muli", int64, self.number(index), self.constant(0))
            bounds[0] = self.add("arith.addi", int64, bounds[0], nothing)
        depth = len(
            {each for node in (*bounds, *(d.source for index in indices for d in index)) for each in node.inner}
        )
        over = self.between(
            bounds[0],
            bounds[1],
            extent,
            InnerAxis(min(MOST_INNER_POINTS, max(2, attribute(op, "expected"))), -1 - depth),
        )
        terms = []
        for source in sources:
            terms.append((yield source, (*indices[:axis], over, *indices[axis + is_bisection :])))
        if is_bisection:
            return self.fold(BISECT, [self.compare("sge", terms[0], (yield op.operands[1], indices))], over, 0)
        return self.fold(reduction_of(op), terms, over, value.result_number)

    def new_inner(self, extent: Extent, beside: tuple[Index, ...]) -> Index:
        """Returns an inner axis that these indices do not use. Folds that are not nested get the same one."""
        used = {axis for index in beside for digit in index for axis in digit.source.inner}
        axes = (InnerAxis(extent.factor, number) for number in itertools.count())
        return self.inner(next(axis for axis in axes if axis not in used))

    def _reduce(self, op: ir.Operation, value: ir.Value, indices: tuple[Index, ...]) -> Rule:
        return (yield from self._fold_over(op, value, indices, self._folded_index(op, value, indices)))

    def _fold_over(self, op: ir.Operation, value: ir.Value, indices: tuple[Index, ...], over: Index) -> Rule:
        axes, shape = attribute(op, "axes"), self.function.shape(op.operands[0])
        kept, reduced = iter(indices), iter(self.delinearize(over, tuple(shape[dim] for dim in axes)))
        inside = tuple(next(reduced if dim in axes else kept) for dim in range(len(shape)))
        operands = []
        for operand in op.operands:
            operands.append((yield operand, inside if len(self.function.shape(operand)) == len(shape) else indices))
        return self.fold(SEARCH if op.name == "red.search" else reduction_of(op), operands, over, value.result_number)

    def _folded_index(self, op: ir.Operation, value: ir.Value, indices: tuple[Index, ...]) -> Index:
        """Returns what of the kernel's axes a reduction runs over: all columns, or their last digit."""
        width = self.function.reduced_width(op)
        rows, inner = split_inner(op, indices)
        others = tuple(digit for digit in join(rows) if digit.source.op != "row")
        if any(digit.source.by_column for digit in inner):
            raise NeedsCut(value, "each row of the kernel that uses it needs more than its own total")
        if width == self.width and not others:
            return self.column
        is_plain = len(op.operands) == 1 and "combine" not in op.attributes
        blocks = self.width.over(width) if is_group(width) and is_plain else None
        block, within = self.delinearize(self.column, (blocks, width)) if blocks else ((), ())
        if not block or others != block:
            if width != self.width:
                raise NeedsCut(value, f"it reduces {width} elements, and the kernel that uses it {self.width}")
            raise NeedsCut(value, "each row of the kernel that uses it needs more than its own total")
        self._groups.add(width.factor)
        if max(self._groups) > WARP * min(self._groups):  # a vector fits in one, and the other in a warp
            raise NeedsCut(
                value, f"no vector suits blocks both of {min(self._groups)} and of {max(self._groups)} columns"
            )
        return within

    def _scan(self, op: ir.Operation, value: ir.Value, indices: tuple[Index, ...]) -> Rule:
        (axis,), is_reversed = attribute(op, "axes"), "reverse" in op.attributes
        others = join(index for dim, index in enumerate(indices) if dim != axis)
        is_in_place = self.function.reduced_width(op) == self.width and join([indices[axis]]) == self.column
        if not is_in_place or any(digit.source.op != "row" for digit in others):
            raise NeedsCut(value, "the kernel that uses it does not take its elements in the order of the scan")
        if self._directions - {is_reversed}:
            raise NeedsCut(value, "the kernel that uses it scans in the other direction")
        self._directions.add(is_reversed)
        operands = []
        for operand in op.operands:
            operands.append((yield operand, indices))
        return self.scan(reduction_of(op), operands, is_reversed, value.result_number)


class Probe(Fuser):
    """Finds the reductions and the products that an element uses directly, and which of their totals."""

    def __init__(self, function: Function, elements: Extent = ONE) -> None:
        """Its `row` counts so many elements."""
        super().__init__(function, (elements,), (), function.op.location)
        self.found: list[Element] = []
        self.products: list[Element] = []
        self.unexpanded: list[ir.Value] = []  # the results of ops that a later pass will expand

    def _product(self, op: ir.Operation, indices: tuple[Index, ...]) -> Rule:
        yield from ()
        self.products.append((op.result, indices))
        return self.add("total", dtype_of(op.result), self.graph.row, detail=-len(self.products))

    def _unexpanded(self, op: ir.Operation, value: ir.Value) -> Node:
        self.unexpanded.append(value)
        return self.add("register", dtype_of(value), detail=f"unexpanded {len(self.unexpanded)}")

    def _reduce(self, op: ir.Operation, value: ir.Value, indices: tuple[Index, ...]) -> Rule:
        yield from ()
        self.found.append((value, indices))
        return self.add("total", dtype_of(value), self.graph.row, detail=len(self.found))

    def _scan(self, op: ir.Operation, value: ir.Value, indices: tuple[Index, ...]) -> Rule:
        kept = tuple(each for dim, each in enumerate(indices) if dim not in attribute(op, "axes"))
        return self._reduce(op, value, kept)
