"""Turning a phase's graph into values: once for a row, and once for each tile."""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Self

from redsched.passes.emit import levels, maths, nvvm, random, ranges, scatters
from redsched.passes.emit.control import Condition, all_of, guarded, loop, when
from redsched.passes.emit.floats import convert, typed_constant, widen
from redsched.passes.emit.frame import Frame
from redsched.passes.emit.memory import Window, from_stored, load_run, store_lanes, store_run, stored_element, to_stored
from redsched.passes.emit.tiles import Tile

from redsched.dialect.lowered.values import Val, constant, elements, emit_effect, exp, lane_numbers, vector_of
from redsched.dialect.ops import philox
from redsched.dialect.ops.elementwise import FAILED_CHECK, INT_PREDICATES
from redsched.dialect.ops.loops import CLUSTER_INDICES
from redsched.dialect.reductions import BISECT
from redsched.dialect.reductions.combiners import Portion
from redsched.dialect.reductions.groups import SET
from redsched.dialect.shapes.extents import ONE, product
from redsched.dtypes import bool_
from redsched.kernels.access import WIDEST_ACCESS, Access
from redsched.kernels.alignment import Nearby
from redsched.kernels.body import Store
from redsched.kernels.digits import Digit, Linear
from redsched.kernels.graph import InnerAxis, Node, divides_row, reachable

_MIRRORED = {"eq": "eq", "ne": "ne", "slt": "sgt", "sgt": "slt", "sle": "sge", "sge": "sle"}


class Scope(ABC):
    """The values of nodes, each built once, at the insertion point of its first use.

    A value is a vector if it differs along the axis that the vector is bound to, and otherwise a scalar.
    """

    def __init__(self, frame: Frame) -> None:
        self.frame, self.vector = frame, frame.domain.vector
        self.known: dict[Node, Val] = {}
        self.firsts: dict[Node, Val] = {}  # the row and the column of a vector's first lane
        self.walked: frozenset[InnerAxis] = frozenset()  # the inner axes whose loops this scope lies in

    def value(self, node: Node) -> Val:
        self.build(node)
        return self.known[node]

    def build(self, node: Node) -> None:
        """Builds a node and what it needs, except what varies along the axis of a loop that has not begun."""
        for each in reachable([node], stop=lambda each: each in self.known):
            if each not in self.known and each.inner <= self.walked:
                with each.location:
                    self.known[each] = self._build(each)

    def _build(self, node: Node) -> Val:
        if node.op == "constant":
            return typed_constant(node.detail, node.dtype)
        if node.op == "linear":
            return self.linear(node.detail)
        if node.op == "loop":
            return loop_together([self], node)[0]
        if node.op == "range":
            return self._walk(node)
        operands = [self.known[operand] for operand in node.operands]
        if exponent := maths.exponent_beside_one(node):
            return exp(self.value(exponent), flush=True) + 1.0
        if node.op == "terms":
            return levels.fold_terms(self.frame, node, operands)
        if node.op == "random":
            return self._random(node.detail, operands[0], operands[1])
        if node.op == "assertion":
            return self._assert(operands[0])
        return maths.compute(node, operands, self.frame.target, self.frame.divisions)

    def within(self, axis: InnerAxis, known: dict[Node, Val]) -> Self:
        """Returns the scope of one iteration of a loop along `axis`, in which these nodes are known too."""
        inside = copy.copy(self)
        inside.walked = self.walked | {axis}
        inside.known = {node: value for node, value in self.known.items() if axis not in node.inner} | known
        return inside

    def lanes_of(self, node: Node) -> int:
        """Returns the lanes of a value that a loop carries."""
        is_vector = node.by_column if self.frame.alignment.along == "columns" else node.by_row or node.level
        return self.vector if is_vector else 0

    def _walk(self, node: Node) -> Val:
        """Builds the loop of a fold over a range, which gives its other results too."""
        (counter, *terms), (kind, result), alignment = node.operands, node.detail, self.frame.alignment
        start, stop, extent = (self.known[each] for each in counter.operands)
        if is_uniform := alignment.is_uniform(counter) and not (alignment.along == "rows" and counter.level):
            start, stop = (elements(each)[0] if each.lanes else each for each in (start, stop))
        lanes = 0 if is_uniform and alignment.is_uniform(node) and not node.level else self.lanes_of(node)
        if not is_uniform or kind is BISECT:
            start, stop = start.splat(lanes), stop.splat(lanes)

        def terms_at(position: Val) -> tuple[Val, ...]:
            values = map(self.within(counter.detail, {counter: position}).value, terms)
            return tuple(elements(each)[0] if each.lanes > lanes else each.splat(lanes) for each in values)

        if kind is BISECT:
            return ranges.bisect(start.max(0), stop.min(extent), terms_at)[0]
        combiner = kind.combiner([node.dtype.mlir] * len(terms), lanes)
        usual = counter.detail.extent  # One iteration takes a somewhat longer range too, if it may.
        at_once = min(self.frame.domain.terms or 1, usual + usual // 2) if usual > 2 else 1
        index = "i32" if counter.operands[2].op == "constant" and counter.operands[2].detail < 2**30 else "i64"
        totals = ranges.fold(combiner, start.max(0), stop.min(extent), terms_at, at_once, index)
        for other in self.frame.phase.ranges:
            if (other.operands, other.detail[0]) == (node.operands, kind):
                self.known[other] = totals[other.detail[1]]
        return totals[result]

    def _scatter(self, store: Store, live: Condition, count: int) -> None:
        """Stores each of so many lanes by itself."""
        is_inside, value = (self.value(node) for node in store.value.operands)
        parts = (
            self.linear(store.access.offset),
            to_stored(value),
            is_inside & live if isinstance(live, Val) else is_inside,
        )
        for offset, element, is_wanted in list(zip(*(elements(each.splat(self.vector)) for each in parts)))[:count]:
            with when(is_wanted):
                scatters.put(self.frame, store, offset, element)

    def _is_placed_whole(self, store: Store) -> Val | None:
        """Returns whether a scatter's indices are in range, if all lanes have the same and are stored together."""
        is_inside = store.value.operands[0]
        if store.scatter != SET or self.frame.alignment.pattern(store.access) not in ("window", "run"):
            return None
        return elements(flags)[0] if (flags := self.value(is_inside)).lanes else flags

    @abstractmethod
    def _is_real(self) -> Condition:
        """Which lanes hold an element. The others hold anything."""

    def _assert(self, holds: Val) -> Val:
        fails = ~holds & is_real if isinstance(is_real := self._is_real(), Val) else ~holds
        message = f"redsched: {FAILED_CHECK} in {self.frame.phase.function.name}"
        emit_effect("cf.assert", [~(reduce(Val.__or__, elements(fails)) if fails.lanes else fails)], {"msg": message})
        return holds

    def _random(self, access: Access, seed: Val, offset: Val) -> Val:
        alignment = self.frame.alignment
        pattern = alignment.pattern(access)
        if self.vector % philox.WORDS or seed.lanes or offset.lanes or pattern not in ("window", "run"):
            return random.at_positions(seed, offset, self.linear(access.offset))
        if pattern == "run":
            return random.consecutive(seed, offset, self.linear(access.offset, first=True), self.vector, True)
        assert isinstance(self, TileScope)
        start = self.linear(access.row_part) + self.tile.first.resize("i64")
        is_aligned = alignment.is_aligned(access) and not alignment.follows_address
        return random.consecutive(seed, offset, start, self.vector, is_aligned)

    def linear(self, terms: Linear, first: bool = False) -> Val:
        """With `first`, only the first lane's value."""
        total = None
        for digit, weight in terms:
            source = (self.firsts.get(digit.source) if first else None) or self.value(digit.source)
            source = elements(source)[0] if first and source.lanes else source
            value = self._digit(source, digit) * self.frame.extent(weight)
            total = total + value if total else value
        return total or constant(0, "i64")

    def _digit(self, source: Val, digit: Digit) -> Val:
        """Divides in 32 bits where the source is known to fit, which takes a few times fewer instructions."""
        if digit.step == ONE and digit.is_leading:
            return source
        is_column = digit.source.op == "column"
        most = self.frame.phase.width if is_column else digit.total.static
        if digit.source.op == "row" and self.frame.domain.tiles:
            most = self.frame.domain.tiles.max_rows
        element = "i32" if most and most < 2**31 else "i64"
        step, extent = (self.frame.extent(each) for each in (digit.step, digit.extent))
        step, extent = (each.resize(element) if isinstance(each, Val) else each for each in (step, extent))
        value = source.resize(element) // step
        value = value if digit.is_leading else value % extent
        return value if element == "i64" else value.cast("arith.extui", "i64")

    def pointer(self, access: Access, terms: Linear) -> Val:
        offset = self.linear(terms, first=True) * access.buffer.dtype.itemsize
        return self.frame.buffers[access.buffer].offset(offset)

    def pointers(self, access: Access, terms: Linear | None = None) -> list[Val]:
        """One for each lane. `terms` stand in for the access's offset."""
        offsets = (self.linear(access.offset if terms is None else terms) * access.buffer.dtype.itemsize).splat(
            self.vector
        )
        return [self.frame.buffers[access.buffer].offset(offset) for offset in elements(offsets)]

    def _load(self, access: Access) -> Val:
        """Any access but a window's. A masked tile loads the row's last vector: a branch would keep loads apart."""
        pattern, element = self.frame.alignment.pattern(access), stored_element(access.buffer.dtype)
        read_only = self.frame.is_read_only(access.buffer)
        if nearby := self.frame.alignment.nearby(access):
            values = self.load_nearby(access, nearby, self.pointer(access, nearby.base))
            return values[0] if pattern == "same" else vector_of(values)
        if pattern == "scattered":
            return vector_of([pointer.load(element, 0, read_only) for pointer in self.pointers(access)])
        pointer = self.pointer(access, access.offset)
        if pattern == "same":
            return pointer.load(element, 0, read_only)
        return load_run(pointer, element, self.vector, read_only)

    def load_nearby(self, access: Access, nearby: Nearby, base: Val) -> list[Val]:
        """Returns the elements at its offsets from `base`, by loads of whole granules."""
        element, size, slide = stored_element(access.buffer.dtype), access.buffer.dtype.itemsize, nearby.slide
        load = partial(
            Val.load, element=element, lanes=nearby.granule, read_only=self.frame.is_read_only(access.buffer)
        )
        lanes: dict[int, Val] = {}
        for start in nearby.starts:
            if not slide:
                lanes |= enumerate(elements(load(base.offset(start * size))), start)
                continue
            first = self.linear(((slide.digit, ONE),), first=True) & -len(nearby.offsets)  # in a masked tile too
            kept = place = first * slide.scale // slide.step + start
            kept = kept.max(int(slide.least)) if start < slide.least else kept
            kept = kept.min(int(slide.most) + 1 - nearby.granule) if math.isfinite(slide.most) else kept
            loaded = values = elements(load(base.offset(kept * size)))
            if start < slide.least:
                values = [place.lt(kept).select(loaded[0], each) for each in values]
            if math.isfinite(slide.most):
                values = [kept.lt(place).select(loaded[-1], each) for each in values]
            lanes |= enumerate(values, start)
        return [lanes[offset] for offset in nearby.offsets]

    def _store(self, access: Access, value: Val, condition: Condition, tile: Tile | None = None) -> None:
        pattern = self.frame.alignment.pattern(access)
        nearby = self.frame.alignment.nearby(access) if pattern == "scattered" else None
        if nearby and len(set(nearby.offsets)) == len(nearby.starts) * nearby.granule:  # it fills those granules
            base, lanes = self.pointer(access, nearby.base), elements(value.splat(self.vector))
            with when(condition):
                for start in nearby.starts:
                    granule = [lanes[nearby.offsets.index(start + at)] for at in range(nearby.granule)]
                    base.offset(start * access.buffer.dtype.itemsize).store(vector_of(granule))
            return
        pointers = self.pointers(access) if pattern == "scattered" else [self.pointer(access, access.offset)]
        with when(condition):
            if pattern == "scattered":
                store_lanes(pointers, value.splat(self.vector), tile)
            elif pattern == "run":
                store_run(pointers[0], value.splat(self.vector))
            else:
                pointers[0].store(elements(value)[0] if value.lanes else value)


def loop_together(scopes: Sequence[Scope], node: Node) -> list[Val]:
    """Builds one loop for an inner fold of several tiles, which then share what they both load. Returns each total."""
    (start, carried, following), axis, first = node.operands, node.detail, scopes[0]
    lanes = first.lanes_of(node)
    for scope in scopes:
        scope.value(start)
        scope.build(following)  # only what does not change from one iteration to the next

    def iteration(index: Val, values: list[Val]) -> list[Val]:
        results = []
        for scope, value in zip(scopes, values):
            inside = scope.within(axis, {carried.operands[0]: index.resize("i64"), carried: value})
            results.append(inside.value(following).splat(lanes))
        return results

    starts = [scope.known[start].splat(lanes) for scope in scopes]
    return loop(constant(0, "i32"), constant(axis.extent, "i32"), 1, starts, iteration)


class RowScope(Scope):
    """The values that are the same all along one row, or along each row of a vector of rows."""

    def __init__(self, frame: Frame, row: Val) -> None:
        super().__init__(frame)
        # Threads without a row must still join every shuffle and barrier. They redo the last row, and store nothing.
        rows, lanes = frame.wide(frame.phase.rows), self.vector if frame.alignment.along == "rows" else 0
        self.number, self.live = row, row.lt(rows)
        first = self.firsts[frame.phase.graph.row] = row.min(rows - max(1, lanes))
        self.known[frame.phase.graph.row] = lane_numbers("i64", lanes) + first if lanes else first
        self.shift = self._shift()
        self.windows: dict[Access, Window] = {}
        self.held: dict[tuple[Access, int], Val] = {}  # tiles in registers, by their offset
        self.shortcuts: dict[Node, Callable[[TileScope], Val]] = {}

    def _is_real(self) -> Condition:
        return self.live

    def _shift(self) -> Val | int:
        leader = self.frame.alignment.leader
        if leader is None:
            return 0
        start = self.linear(leader.row_part)
        if self.frame.alignment.follows_address:
            start = self.pointer(leader, leader.row_part).cast("llvm.ptrtoint", "i64") // leader.buffer.dtype.itemsize
        return start.resize(self.frame.index) & (self.vector - 1)

    def window(self, access: Access) -> Window:
        """The row of a contiguous access in global memory."""
        frame, buffer, itemsize = self.frame, access.buffer, access.buffer.dtype.itemsize
        pointer = self.pointer(access, access.row_part)
        before: Val | int = 0
        after: Val | int = 0
        if buffer.dense and access.row_part:
            start, enough = self.linear(access.row_part), self.vector + WIDEST_ACCESS
            rest = frame.wide(product(buffer.shape)) - start - frame.extent(access.width)
            before, after = (room.min(enough).resize(frame.index) for room in (start, rest))
        limits = (0 - before) * itemsize, (frame.width + after) * itemsize
        skew = None
        if not frame.alignment.starts_on_boundary(access):
            skew = (pointer.cast("llvm.ptrtoint", frame.index) - self.shift * itemsize) & (WIDEST_ACCESS - 1)
        # A load through the non-coherent cache may sink past a barrier, which would undo loading it early.
        is_early = access not in frame.phase.row_loads and frame.domain.memory_of(access) == "registers"
        read_only = frame.is_read_only(buffer) and not is_early
        return Window(access, frame.alignment, pointer, frame.width, limits, skew, read_only)

    def open_windows(self, accesses: list[Access]) -> None:
        for access in accesses:
            if self.frame.alignment.has_window(access) and access not in self.windows:
                self.windows[access] = self.window(access)

    def prepare(self, nodes: list[Node]) -> None:
        """Builds, ahead of a sweep's loops, everything that its tiles share."""
        nodes = [node for node in nodes if not node.inner]
        for node in nodes:
            if not node.by_column:
                self.value(node)
        for node in nodes:
            if node.by_column and node not in self.shortcuts and (shortcut := self._shortcut(node)):
                self.shortcuts[node] = shortcut

    def _shortcut(self, node: Node) -> Callable[[TileScope], Val] | None:
        if divides_row(node):
            divide = self.frame.divisions.by(node, self.known[node.operands[1]])
            return lambda scope: divide(scope.value(node.operands[0]))
        if found := maths.scaled_exponential(node):
            return lambda scope: found[1](scope.value(found[0]))
        if node.op == "arith.cmpi" and self.frame.alignment.along == "columns":
            return self._column_comparison(node)
        return None

    def _column_comparison(self, node: Node) -> Callable[[TileScope], Val] | None:
        """Compares the column with an index by one 32-bit comparison a lane, not by a 64-bit sum and comparison."""
        (column, index), predicate = node.operands, INT_PREDICATES[node.detail]
        if predicate not in _MIRRORED:
            return None
        if index.by_column:
            column, index, predicate = index, column, _MIRRORED[predicate]
        if index.by_column:
            return None
        bound = self.known[index]
        if column.op == "arith.subi" and index.op == "constant" and abs(index.detail) < 2**31:  # as in a causal mask
            column, row = column.operands
            if row.by_column or row.op not in ("row", "linear"):
                return None
            bound += self.known[row]
        if column.op != "column":
            return None
        wanted = bound.max(-1).min(self.frame.phase.width).resize(self.frame.index)
        lanes = lane_numbers(self.frame.index, self.vector)
        return lambda scope: lanes.compare(predicate, wanted - scope.tile.first)

    def _build(self, node: Node) -> Val:
        match node.op:
            case "scalar":
                return from_stored(self.frame.buffers[node.detail], node.dtype)
            case "cluster":
                return (nvvm.read("ctaid.x") // self.frame.domain.cluster[0]).resize("i64")
            case "extent":
                return self.frame.wide(node.detail)
            case "register" if not self.frame.target.is_hopper_or_later:
                return constant(0, "i32")
            case "register" if node.detail in CLUSTER_INDICES:  # of the hardware's cluster, which may be the preferred
                return nvvm.index_in_cluster(node.detail[-1], nvvm.read(f"cluster.nctaid.{node.detail[-1]}"))
            case "register":
                return nvvm.read(node.detail)
            case "load":
                return from_stored(self._load(node.detail), node.dtype)
        return super()._build(node)

    def set_totals(self, reduction: Node, totals: tuple[Val, ...]) -> None:
        for node in self.frame.phase.nodes:
            if node.op == "total" and node.operands[0] is reduction:
                self.known[node] = convert(totals[node.detail], node.dtype.compute, node.dtype, self.frame.target)

    def store(self, store: Store) -> None:
        if store.scatter:
            self._scatter(store, True, self.vector // self.frame.alignment.columns)
        else:
            self._store(store.access, to_stored(self.value(store.value)), True)


class TileScope(Scope):
    """The values of one tile."""

    def __init__(self, row: RowScope, tile: Tile) -> None:
        super().__init__(row.frame)
        self.row, self.tile = row, tile
        self.known, self.firsts = dict(row.known), dict(row.firsts)
        self.loaded: dict[Access, Val] = {}
        phase = self.frame.phase
        accesses = phase.accesses + [node.detail for node in phase.nodes if node.op == "random"]
        if any(not self.frame.alignment.has_window(access) for access in accesses if access.column_part):
            self.firsts[self.frame.phase.graph.column] = self._inside(tile.first) & -self.frame.alignment.columns

    def _is_real(self) -> Condition:
        return all_of(self.row.live, self.tile.valid, self.tile.lanes or True)

    def _inside(self, columns: Val) -> Val:
        """Masked lanes take a column of the row, so that whatever they index exists."""
        masked = self.tile.lanes or isinstance(self.tile.valid, Val)
        return (columns.max(0).min(self.tile.width - 1) if masked else columns).resize("i64")

    def _build(self, node: Node) -> Val:
        if node.op == "column":
            return self._inside(self.tile.columns)
        if node.op == "load":
            return from_stored(self.load(node.detail), node.dtype)
        if node.op == "group":
            total = levels.reduce_group(self.frame, node, self.term(node.operands[0]))
            return convert(total, node.dtype.compute, node.dtype, self.frame.target)
        shortcut = self.row.shortcuts.get(node)
        return shortcut(self) if shortcut else super()._build(node)

    def load(self, access: Access) -> Val:
        """Returns this tile of an access, as memory holds it."""
        if access.is_looped:  # it is another in each iteration
            return self._load(access)
        if access not in self.loaded:
            self.loaded[access] = self.row.held.get((access, self.tile.reach.offset)) or self._load_if_wanted(access)
        return self.loaded[access]

    def _load_if_wanted(self, access: Access) -> Val:
        phase = self.frame.phase
        if access in phase.fallbacks and phase.predicate and self.frame.alignment.has_window(access):
            unused = constant(0, stored_element(access.buffer.dtype), self.vector)
            return guarded(~self.row.value(phase.predicate), lambda: self.row.windows[access].load(self.tile), unused)
        if access in phase.masks and self.frame.domain.skips_masked(access):
            return self._load_if_needed(access)
        return self._load_tile(access)

    def _load_tile(self, access: Access) -> Val:
        return self.row.windows[access].load(self.tile) if access in self.row.windows else self._load(access)

    def _load_if_needed(self, access: Access) -> Val:
        """Gives zeros, and leaves memory alone, if the access's mask rules out every lane."""
        condition, wanted = self.frame.phase.masks[access]
        flags = self.value(condition) if wanted else ~self.value(condition)
        if self.frame.alignment.is_uniform(condition) and flags.lanes:
            flags = elements(flags)[0]
        is_needed = reduce(Val.__or__, elements(flags)) if flags.lanes else flags
        for digit, _ in access.offset:  # outside the branch, since other nodes may use them
            if digit.source not in self.firsts or self.frame.alignment.pattern(access) == "scattered":
                self.value(digit.source)
        lanes = 0 if self.frame.alignment.pattern(access) == "same" else self.vector
        return guarded(
            is_needed, lambda: self._load_tile(access), constant(0, stored_element(access.buffer.dtype), lanes)
        )

    def store(self, store: Store) -> None:
        if not store.scatter:
            self.write(store, self.value(store.value), self.row.live)
        elif is_inside := self._is_placed_whole(store):
            self.write(store, self.value(store.value), self.row.live & is_inside)
        else:
            self._scatter(store, self._is_real(), self.vector)

    def write(self, store: Store, value: Val, live: Val) -> None:
        value, tile = to_stored(value), self.tile
        if self.frame.alignment.has_window(store.access):
            self.row.windows[store.access].store(tile, value.splat(self.vector), live, self.frame.neighbours)
        else:
            leads = (tile.first % store.every).eq(0) if store.every > self.frame.alignment.columns else True
            self._store(store.access, value, all_of(live, tile.valid, leads), tile)

    def portion(self, reduction: Node) -> Portion:
        """What this tile brings to a reduction."""
        return self.terms(reduction.operands) if reduction.detail.definition else self.term(*reduction.operands)

    def terms(self, nodes: Sequence[Node]) -> Portion:
        """What this tile brings to a reduction or a scan of a tuple."""
        first, *others = (self.value(node).splat(self.vector) for node in nodes)
        return Portion(self.tile, first, others=tuple(others))

    def term(self, node: Node, parameter: Node | None = None) -> Portion:
        """What this tile brings to a reduction of `node`."""
        value = widen(self.value(node), node.dtype).splat(self.vector)
        if parameter:
            return Portion(self.tile, value, parameter=widen(self.value(parameter), parameter.dtype))
        if node.dtype is bool_:
            return Portion(self.tile, value.cast("arith.extui", "i32"))
        if node.by_column and node.op == "arith.mulf" and not node.dtype.is_narrow:
            left, right = (self.value(operand) for operand in node.operands)
            return Portion(self.tile, value, factors=(left, right))
        if node.by_column and node.op == "arith.extf" and node.operands[0].dtype.itemsize == 2:
            return Portion(self.tile, value, packed=self.value(node.operands[0]).splat(self.vector))
        return Portion(self.tile, value)


def runs_of(scopes: Sequence[TileScope]) -> list[Sequence[TileScope]]:
    """Groups the tiles of one iteration into those of consecutive columns."""
    run = scopes[0].frame.domain.consecutive_columns
    return [scopes[first : first + run] for first in range(0, len(scopes), run)]
