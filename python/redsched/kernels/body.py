"""A kernel's body as a graph, and the one way to build it: for fusion, for reading IR, and for unrolling."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any

from mlir import ir

from redsched.dialect.function import DEFAULT_ALIGN, Buffer, Signature
from redsched.dialect.methods import METHODS, method_of
from redsched.dialect.ops.elementwise import INT_PREDICATES
from redsched.dialect.reductions import Reduction, prefix_of
from redsched.dialect.shapes.extents import ONE, ZERO, Extent, product
from redsched.dialect.shapes.numbering import Shape
from redsched.dialect.syntax import attribute, dtype_of
from redsched.dtypes import DType, bool_, float32, int64
from redsched.kernels.access import Access
from redsched.kernels.digits import Digit, Index, cut, extent_of, merged, start_of, weigh, whole
from redsched.kernels.graph import FIRST_PRODUCT, SECOND_PRODUCT, Depth, Division, Graph, InnerAxis, Node, reachable


@dataclass(frozen=True)
class Store:
    """`value` goes to the element of a buffer at `indices`."""

    access: Access
    value: Node
    indices: tuple[Index, ...]
    fold: Reduction | None = None  # how a block's rows are combined, if it is stored once after all of them
    scatter: str | None = None  # its kind, if its indices are data. Its value is then a `placed`

    @cached_property
    def every(self) -> int:
        """The columns that share one of its elements; 0 if a whole row does."""
        if self.scatter:
            return int(self.value.by_column or bool(self.access.column_part))
        steps = [digit.step.magnitude for digit in axis_digits(self.indices) if digit.source.op == "column"]
        return min(steps)[1] if steps else int(self.fold is not None)

    @property
    def by_column(self) -> bool:
        return self.every > 0

    @property
    def given(self) -> Node:
        """The value as it was given to `BodyBuilder.store`."""
        return self.value.operands[1] if self.scatter else self.value


@dataclass(frozen=True)
class Body:
    """What one kernel computes. `row_axes` and `column_axes` are the extents of the axes that make up each."""

    graph: Graph
    row_axes: Shape
    column_axes: Shape
    stores: tuple[Store, ...]
    location: ir.Location

    @cached_property
    def nodes(self) -> list[Node]:
        return reachable(store.value for store in self.stores)

    @cached_property
    def accesses(self) -> list[Access]:
        return [node.detail for node in self.nodes if node.op == "load"] + [store.access for store in self.stores]

    @cached_property
    def stored(self) -> list[Buffer]:
        return list(dict.fromkeys(store.access.buffer for store in self.stores))

    @cached_property
    def loaded(self) -> set[Buffer]:
        return {node.detail.buffer for node in self.nodes if node.op == "load"}


def axis_digits(indices: Sequence[Index]) -> list[Digit]:
    """Returns the digits that some indices are made of. A number that was joined from others, and of which they have
    all digits, is replaced by those others.
    """
    own = [digit for index in indices for digit in index if not digit.is_offset]
    found = []
    for source in dict.fromkeys(digit.source for digit in own):
        digits = merged(own, source)
        if source.op == "linear" and digits == whole(source, digits[0].total):
            found += axis_digits([tuple(each for each, _ in source.detail)])
        else:
            found += digits
    return found


MOST_INNER_POINTS = 4096  # of the inner axes that one value varies along


def is_group(width: Extent) -> bool:
    """Whether blocks of a row of this width can be reduced within a warp, as part of a sweep."""
    return width.static in (2, 4, 8, 16, 32, 64, 128, 256)


class BodyBuilder:
    """Makes the nodes and the indices of one kernel of `function`. New nodes get the present `location`."""

    def __init__(self, function: Signature, row_axes: Shape, column_axes: Shape, location: ir.Location) -> None:
        self.function, self.location, self.graph = function, location, Graph(location)
        self._body = Body(self.graph, row_axes, column_axes, (), location)
        self.rows, self.width = product(row_axes), product(column_axes)
        self.row, self.column = whole(self.graph.row, self.rows), whole(self.graph.column, self.width)
        self.totals_of_axes = {"row": self.rows, "column": self.width}
        self._positions: dict[Shape, Buffer] = {}

    def finish(self, stores: Sequence[Store]) -> Body:
        return replace(self._body, stores=tuple(stores))

    def add(self, op: str, dtype: DType, *operands: Node, detail: Any = None) -> Node:
        return self.graph.add(op, dtype, operands, detail, self.location)

    def constant(self, value: float, dtype: DType = int64) -> Node:
        return self.add("constant", dtype, detail=float(value) if dtype.is_float else int(value))

    def extent(self, extent: Extent) -> Node:
        return self.add("extent", int64, detail=extent)

    def inner(self, axis: InnerAxis) -> Index:
        return whole(self.add("inner", int64, detail=axis), Extent(axis.extent))

    def depth(self, extent: Extent) -> Index:
        return whole(self.add("depth", int64, detail=Depth(extent)), extent)

    def first_product(self, of_row: Node, of_column: Node, depth: Index, is_tf32: bool) -> Node:
        return self.add(FIRST_PRODUCT, of_row.dtype.compute, of_row, of_column, depth[0].source, detail=is_tf32)

    def second_product(self, value: Node, of_column: Node, depth: Index) -> Node:
        return self.add(SECOND_PRODUCT, value.dtype.compute, value, of_column, depth[0].source)

    def between(self, start: Node, stop: Node, extent: Extent, axis: InnerAxis) -> Index:
        """Returns an index that runs from `start` up to `stop`, within `extent`."""
        counter = self.add("between", int64, start, stop, self.extent(extent), detail=axis)
        return whole(counter, extent)

    def compare(self, predicate: str, a: Node, b: Node) -> Node:
        return self.add("arith.cmpi", bool_, a, b, detail=INT_PREDICATES.index(predicate))

    def number(self, index: Index) -> Node:
        """Returns the value of an index."""
        terms = weigh([index], [ONE])
        if len(terms) == 1:
            digit = terms[0][0]
            if digit.source.op == "constant" and not digit.is_offset and digit.total.static:
                return self.constant(digit.source.detail // digit.step.factor % digit.extent.factor)
            if digit.extent == digit.total:
                return digit.source
        return self.add("linear", int64, *(digit.source for digit, _ in terms), detail=terms)

    def shift(self, index: Index, start: Extent) -> Index:
        """Adds the start of a slice to an index. Starts are summed, so that equal positions are equal indices."""
        totals = Counter({start.symbols: start.factor})
        for earlier in (start_of(digit) for digit in index if digit.is_offset):
            totals[earlier.symbols] += earlier.factor
        sources = [
            self.extent(Extent(factor, symbols)) if symbols else self.constant(factor)
            for symbols, factor in sorted(totals.items())
        ]
        return *(digit for digit in index if not digit.is_offset), *(Digit(each, ONE, ONE, ONE) for each in sources)

    def delinearize(self, position: Index, shape: Shape) -> tuple[Index, ...]:
        """Returns the indices of a row-major position."""
        return cut(position, shape) or cut(whole(self.number(position), product(shape)), shape) or ()

    def access(self, buffer: Buffer, indices: tuple[Index, ...]) -> Access:
        terms = []
        for digit, weight in weigh(indices, buffer.strides):
            if not digit.is_offset:
                terms.append((digit, weight))
            elif (start := start_of(digit)) != ZERO:  # as a weight, where it shows what alignment it keeps
                terms.append((replace(digit, source=self.constant(1)), weight * start))
        # Elements that share an address stay apart, because the same body may be compiled for other strides.
        dense = [product(buffer.shape[dim + 1 :]) for dim in range(len(indices))]
        element = weigh(indices, dense) if not buffer.dense else None
        return Access(buffer, tuple(terms), self.width, element, indices)

    def load(self, buffer: Buffer, indices: tuple[Index, ...]) -> Node:
        access = self.access(buffer, indices)
        return self.add("load", buffer.dtype, *(digit.source for digit, _ in access.offset), detail=access)

    def draw(self, seed: Node, offset: Node, shape: Shape, indices: tuple[Index, ...]) -> Node:
        """Returns a random number. Its position is the offset into a dense buffer of that shape, without memory."""
        strides = tuple(product(shape[dim + 1 :]) for dim in range(len(shape)))
        positions = Buffer(-1, "random numbers", None, float32, shape, strides, DEFAULT_ALIGN, True)
        access = self.access(self._positions.setdefault(shape, positions), indices)
        return self.add("random", float32, seed, offset, *(digit.source for digit, _ in access.offset), detail=access)

    def apply(self, op: ir.Operation, operands: Sequence[Node], divisor: object = None) -> Node:
        """Returns what an elementwise op makes of these operands. `divisor` is that of a `Division`."""
        name, dtype = op.name, dtype_of(op.result)
        if name == "arith.index_cast":  # an index is an i64 here
            if operands[0].dtype is dtype:
                return operands[0]
            name = "arith.extsi" if dtype is int64 else "arith.trunci"
        if name == "red.check":  # a condition of the whole row is then tested once for it
            operands = [self.add("assertion", bool_, operands[0]), operands[1]]
        detail = method_of(op) if name in METHODS else attribute(op, "predicate")
        return self.add(name, dtype, *operands, detail=Division(detail, divisor) if name == "arith.divf" else detail)

    def fold(self, kind: Reduction, operands: Sequence[Node], over: Index, result: int) -> Node:
        """Returns one result of a reduction over all columns, their last digit, an inner axis or a range."""
        dtype = kind.result_type(operands[0].dtype)
        if over and over[0].source.op == "inner":
            return self.add("inner fold", dtype, *operands, detail=(kind, over[0].source.detail, result))
        if over and over[0].source.op == "between":
            return self.add("range", dtype, over[0].source, *operands, detail=(kind, result))
        if over != self.column:
            return self.add("group", dtype, *operands, detail=(kind, extent_of(over).factor, result))
        return self.add("total", dtype, self.add("reduce", operands[0].dtype, *operands, detail=kind), detail=result)

    def scan(self, kind: Reduction, operands: Sequence[Node], is_reversed: bool, result: int) -> Node:
        """Returns one result of a scan along the columns."""
        dtype = operands[0].dtype
        prefix = self.add("reduce", dtype, *operands, detail=prefix_of(kind, is_reversed))
        starts = [self.add("total", dtype, prefix, detail=number) for number in range(len(operands))]
        return self.add("scan", dtype, *starts, *operands, detail=result)

    def store(self, buffer: Buffer, indices: tuple[Index, ...], value: Node, fold: Reduction | None = None) -> Store:
        """With `fold`, the indices leave out the first dimension, and what they take of the row is its last digit."""
        if not fold:
            return Store(self.access(buffer, indices), value, indices)
        # Resident clusters take rows in turns, so the last digit of a cluster's number is that of all its rows.
        parts = product(buffer.shape).over(self.width) or ONE
        part = self.delinearize(whole(self.graph.cluster, parts) + self.column, buffer.shape)
        return Store(self.access(buffer, part), value, indices, fold)

    def scatter(self, kind: str, buffer: Buffer, indices: tuple[Index, ...], value: Node) -> Store:
        """Returns a store that is skipped where a computed index is not below its extent."""
        computed = [each for index in indices for each in index if each.source.operands and each.source.op != "linear"]
        tests = [self.compare("ult", digit.source, self.extent(digit.total)) for digit in computed]
        is_inside = reduce(partial(self.add, "arith.andi", bool_), tests) if tests else self.constant(1, bool_)
        return Store(
            self.access(buffer, indices), self.add("placed", value.dtype, is_inside, value), indices, None, kind
        )
