"""Turning a phase's graph into values: once for a row, and once for each tile."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from redsched.passes.emit import maths, nvvm
from redsched.passes.emit.combiners import Term
from redsched.passes.emit.control import when
from redsched.passes.emit.floats import convert, typed_constant, widen
from redsched.passes.emit.memory import Window, from_stored, store_lanes, stored_element, to_stored
from redsched.passes.emit.tiles import Tile
from redsched.passes.emit.values import Val, constant, elements, lane_numbers, vector_of

from redsched.dialect.elementwise import INT_PREDICATES
from redsched.dialect.extents import Extent, product
from redsched.dialect.function import Buffer
from redsched.dtypes import bool_, float32
from redsched.schedule.alignment import WIDEST_ACCESS
from redsched.schedule.digits import Linear
from redsched.schedule.domain import Domain
from redsched.schedule.graph import Access, Node, reachable
from redsched.schedule.phases import Store
from redsched.schedule.storage import index_type
from redsched.schedule.target import Target

_EQUALITY = (INT_PREDICATES.index("eq"), INT_PREDICATES.index("ne"))


@dataclass(frozen=True)
class Parameters:
    """What a kernel is given."""

    domain: Domain
    target: Target
    buffers: dict[Buffer, Val]
    symbols: list[Val]

    def extent(self, extent: Extent) -> Val | int:
        value: Val | int = extent.factor
        for symbol in extent.symbols:
            value = self.symbols[symbol] * value
        return value

    def wide(self, extent: Extent) -> Val:
        return constant(0, "i64").like(self.extent(extent))

    def is_read_only(self, buffer: Buffer) -> bool:
        """Whether no result can share its memory, so that it may be read through the non-coherent cache."""
        outputs = self.domain.phase.function.outputs
        return all((buffer.shape, buffer.dtype.itemsize) != (out.shape, out.dtype.itemsize) for out in outputs)


class Scope:
    """The values of nodes, each built once, at the insertion point of its first use."""

    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        self.known: dict[Node, Val] = {}

    def value(self, node: Node) -> Val:
        for each in reachable([node], stop=lambda each: each in self.known):
            if each not in self.known:
                with each.location:
                    self.known[each] = self._build(each)
        return self.known[node]

    def _build(self, node: Node) -> Val:
        if node.op == "linear":
            return self.linear(node.detail)
        return maths.compute(node, [self.known[operand] for operand in node.operands], self.parameters.target)

    def linear(self, terms: Linear) -> Val:
        total = None
        for digit, weight in terms:
            value = self.value(digit.source) // self.parameters.extent(digit.step)
            value = value if digit.is_leading else value % self.parameters.extent(digit.extent)
            value *= self.parameters.extent(weight)
            total = total + value if total else value
        return total or constant(0, "i64")

    def pointer(self, access: Access, terms: Linear) -> Val:
        return self.parameters.buffers[access.buffer].offset(self.linear(terms) * access.buffer.dtype.itemsize)


class RowScope(Scope):
    """The values that are the same all along one row."""

    def __init__(self, parameters: Parameters, row: Val) -> None:
        super().__init__(parameters)
        self.domain, self.alignment = parameters.domain, parameters.domain.alignment
        self.index = index_type(self.domain.phase.width).mlir
        # Threads without a row must still join every shuffle and barrier. They redo the last row, and store nothing.
        rows = parameters.wide(self.domain.phase.rows)
        self.live = row.lt(rows)
        self.known[self.domain.phase.graph.row] = row.min(rows - 1)
        self.shift = self._shift()
        self.windows: dict[Access, Window] = {}
        self.held: dict[tuple[Access, int], Val] = {}  # tiles in registers, by their offset
        self.shortcuts: dict[Node, Callable[[TileScope], Val]] = {}

    def _shift(self) -> Val | int:
        leader = self.alignment.leader
        if leader is None:
            return 0
        start = self.linear(leader.row_part)
        if self.alignment.follows_address:
            start = self.pointer(leader, leader.row_part).cast("llvm.ptrtoint", "i64") // leader.buffer.dtype.itemsize
        return start.resize(self.index) & (self.domain.vector - 1)

    def window(self, access: Access) -> Window:
        """The row of a contiguous access in global memory."""
        buffer, itemsize = access.buffer, access.buffer.dtype.itemsize
        pointer = self.pointer(access, access.row_part)
        before: Val | int = 0
        after: Val | int = 0
        if buffer.dense and access.row_part:
            start, enough = self.linear(access.row_part), self.domain.vector + WIDEST_ACCESS
            rest = self.parameters.wide(product(buffer.shape)) - start - access.width
            before, after = (room.min(enough).resize(self.index) for room in (start, rest))
        limits = (0 - before) * itemsize, (after + access.width) * itemsize
        skew = None
        if not self.alignment.starts_on_boundary(access):
            skew = (pointer.cast("llvm.ptrtoint", self.index) - self.shift * itemsize) & (WIDEST_ACCESS - 1)
        return Window(access, self.alignment, pointer, limits, skew, self.parameters.is_read_only(buffer))

    def prepare(self, nodes: list[Node]) -> None:
        """Builds, ahead of a sweep's loops, everything that its tiles share."""
        for node in nodes:
            if not node.by_column:
                self.value(node)
        for node in nodes:
            if node.by_column and node not in self.shortcuts and (shortcut := self._shortcut(node)):
                self.shortcuts[node] = shortcut

    def _shortcut(self, node: Node) -> Callable[[TileScope], Val] | None:
        if node.op == "arith.divf" and node.dtype is float32 and not node.operands[1].by_column:
            divide = maths.divider(node.operands[1], self.known[node.operands[1]])
            return lambda scope: divide(scope.value(node.operands[0]))
        if node.op == "arith.cmpi" and node.detail in _EQUALITY:
            # column == index, with one 32-bit comparison a lane in place of a 64-bit sum and comparison
            column, index = sorted(node.operands, key=lambda operand: not operand.by_column)
            if column.op == "column" and not index.by_column:
                wanted = self.known[index].max(-1).min(self.domain.phase.width).resize(self.index)
                lanes, predicate = lane_numbers(self.index, self.domain.vector), INT_PREDICATES[node.detail]
                return lambda scope: lanes.compare(predicate, wanted - scope.tile.first)
        return None

    def _build(self, node: Node) -> Val:
        match node.op:
            case "constant":
                return typed_constant(node.detail, node.dtype)
            case "scalar":
                return from_stored(self.parameters.buffers[node.detail], node.dtype)
            case "extent":
                return self.parameters.wide(node.detail)
            case "register" if not self.parameters.target.is_hopper_or_later:
                return constant(0, "i32")
            case "register":
                return nvvm.read(node.detail.replace("clusterCtaIdx", "cluster.ctaid"))
            case "load":
                pointer = self.pointer(node.detail, node.detail.offset)
                return from_stored(pointer.load(stored_element(node.dtype)), node.dtype)
        return super()._build(node)

    def set_totals(self, reduction: Node, totals: tuple[Val, ...]) -> None:
        for node in self.domain.phase.nodes:
            if node.op == "total" and node.operands[0] is reduction:
                self.known[node] = convert(totals[node.detail], node.dtype.compute, node.dtype, self.parameters.target)

    def store(self, store: Store) -> None:
        self.pointer(store.access, store.access.offset).store(to_stored(self.value(store.value)))


class TileScope(Scope):
    """The values of one tile, as vectors."""

    def __init__(self, row: RowScope, tile: Tile) -> None:
        super().__init__(row.parameters)
        self.row, self.tile = row, tile
        self.known = dict(row.known)

    def _build(self, node: Node) -> Val:
        if node.op == "column":
            # Masked lanes take a column of the row, so that whatever they index exists.
            masked = self.tile.lanes or isinstance(self.tile.valid, Val)
            columns = self.tile.columns
            return (columns.max(0).min(self.tile.width - 1) if masked else columns).resize("i64")
        if node.op == "load":
            held = self.row.held.get((node.detail, self.tile.reach.offset))
            return from_stored(held or self.load(node.detail), node.dtype)
        shortcut = self.row.shortcuts.get(node)
        return shortcut(self) if shortcut else super()._build(node)

    def _pointers(self, access: Access) -> list[Val]:
        offsets = (self.linear(access.offset) * access.buffer.dtype.itemsize).splat(self.tile.vector)
        return [self.parameters.buffers[access.buffer].offset(offset) for offset in elements(offsets)]

    def load(self, access: Access) -> Val:
        if access.is_contiguous:
            return self.row.windows[access].load(self.tile)
        return vector_of([pointer.load(stored_element(access.buffer.dtype)) for pointer in self._pointers(access)])

    def store(self, store: Store) -> None:
        value = to_stored(self.value(store.value)).splat(self.tile.vector)
        if store.access.is_contiguous:
            self.row.windows[store.access].store(self.tile, value, self.row.live)
        else:
            pointers = self._pointers(store.access)
            with when(self.row.live):
                store_lanes(pointers, value, self.tile)

    def term(self, node: Node) -> Term:
        """What this tile brings to a reduction of `node`."""
        value = widen(self.value(node), node.dtype).splat(self.tile.vector)
        if node.dtype is bool_:
            return Term(self.tile, value.cast("arith.extui", "i32"))
        if node.by_column and node.op == "arith.mulf" and not node.dtype.is_narrow:
            left, right = (self.value(operand) for operand in node.operands)
            return Term(self.tile, value, factors=(left, right))
        if node.by_column and node.op == "arith.extf" and node.operands[0].dtype.itemsize == 2:
            return Term(self.tile, value, packed=self.value(node.operands[0]))
        return Term(self.tile, value)
