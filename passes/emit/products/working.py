"""The warps that multiply tiles, and do all else that the kernel does with their scores."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from redsched.passes.emit import levels, nvvm
from redsched.passes.emit.control import all_of, loop, when
from redsched.passes.emit.floats import element_of
from redsched.passes.emit.products import totals, units
from redsched.passes.emit.products.fragments import (
    OCTET,
    PAIR,
    ElementScope,
    Fragment,
    PairScope,
    pairs_of_row,
    pairs_of_vector,
)
from redsched.passes.emit.products.pieces import Piece, Pieces
from redsched.passes.emit.products.rings import Cursor, Ring
from redsched.passes.emit.products.turns import Turns
from redsched.passes.emit.products.units import Matrix
from redsched.passes.emit.scopes import RowScope
from redsched.passes.emit.tiles import Reach, Tile

from redsched.dialect.lowered.values import Val, constant, emit
from redsched.dialect.reductions.combiners import State
from redsched.dialect.shapes.extents import round_up
from redsched.kernels.body import Store
from redsched.kernels.graph import SECOND_PRODUCT, Node, reachable
from redsched.kernels.products import depth_of
from redsched.kernels.tiling import FMA, LINE_BYTES, MMA, QUAD, WARP_ROWS, WARPGROUP, WGMMA

_UNITS: dict[str, Callable[[Val, Val], units.Unit]] = {WGMMA: units.Wgmma, MMA: units.Mma, FMA: units.Fma}


@dataclass
class Totals:
    """What a thread has found so far: the accumulators of each reduction for both its rows, and the second products."""

    states: list[list[State]]
    kept: dict[Node, Fragment]

    def flat(self) -> list[Val]:
        return [each for part in (*itertools.chain(*self.states), *self.kept.values()) for each in part]

    def like(self, values: Sequence[Val]) -> Totals:
        """The inverse of `flat`."""
        left = iter(values)
        states = [[tuple(itertools.islice(left, len(each))) for each in row] for row in self.states]
        return Totals(states, {node: list(itertools.islice(left, len(each))) for node, each in self.kept.items()})


class Worker:
    def __init__(self, pieces: Pieces, rings: dict[str, Ring]) -> None:
        self._pieces, self._frame, self._tiling, self._phase = pieces, pieces.frame, pieces.tiling, pieces.frame.phase
        self._ring, self._row_ring, self._vector_ring = rings["columns"], rings.get("rows"), rings.get("vectors")
        self._products = pieces.tiling.products
        self._thread = nvvm.read("tid.x") - WARPGROUP
        memory = self._frame.memory.rings.get("turns")
        self._turns = Turns(self._frame, memory, self._thread) if memory else None
        self._warp, self._lane = units.worker_place(self._thread)
        self._units = {node: _UNITS[self._tiling.unit(node)](self._warp, self._lane) for node in self._products.all}
        phase = self._phase
        self._combiners = [levels.combiner_for(self._frame, node.detail, node.operands[0]) for node in phase.reductions]
        self._wide = [store for store in phase.stores if store.by_column]
        roots = [each for node in phase.reductions for each in node.operands] + [store.value for store in self._wide]
        roots += [node.operands[0] for node in self._products.second]
        vectors, first = self._tiling.vectors, self._products.first
        nodes = reachable(
            roots, stop=lambda node: node in first or node in vectors or not (node.by_column or node.inner)
        )
        self._nodes = [node for node in nodes if node not in vectors]
        self._started = 0  # the groups of `wgmma` so far
        kept = {
            node: [constant(0, element_of(node.dtype))] * (2 * round_up(depth_of(node).factor, OCTET) // QUAD)
            for node in self._products.second
        }
        self._nothing = Totals([[each.identity() for each in self._combiners] for _ in range(2)], kept)

    def emit(self) -> None:
        """A thread carries its cursors of the columns and the vectors, the parity of its turn, and that of the rows."""
        parity = self._turns.parity if self._turns else constant(0, "i32")
        self._pieces.for_each([*Cursor.first(), *Cursor.first(), parity, *Cursor.first()], self._take_piece)

    def _take_piece(self, piece: Piece, carried: list[Val]) -> list[Val]:
        columns, row_ring, of_rows = self._tiling.columns, self._row_ring, Cursor(*carried[5:])
        first = piece.first_row + self._warp * WARP_ROWS + self._lane // QUAD
        rows = [self._row(piece, first + each) for each in (0, OCTET)]
        resident = row_ring.wait_until_full(of_rows) if row_ring else None
        # Only the last tile of a row can lie across its end, so only that needs masks.
        _, most, divisor = self._phase.widths
        whole = (self._pieces.width // columns).min(piece.stop)
        values = [*carried[:5], *self._nothing.flat()]
        if most >= columns:
            values = loop(piece.start, whole, 1, values, partial(self._take_tile, rows, resident, False))
        if divisor % columns:
            values = loop(whole.max(piece.start), piece.stop, 1, values, partial(self._take_tile, rows, resident, True))
        if row_ring:
            row_ring.free(of_rows.stage)
            of_rows = row_ring.after(of_rows)
        found = self._nothing.like(values[5:])
        found.states = [
            [c.merge([each], totals.across_quad) for c, each in zip(self._combiners, row)] for row in found.states
        ]
        identity, finish = self._nothing.flat(), partial(self._finish, piece, rows)
        totals.merge_pieces(self._pieces, piece, self._thread, found.flat(), identity, self._merge, finish)
        return [*values[:5], *of_rows]

    def _row(self, piece: Piece, within: Val) -> RowScope:
        """Returns the scope of a row, with all that its tiles share."""
        exists, beyond = within.lt(self._pieces.batch_rows), self._frame.wide(self._phase.rows)
        row = RowScope(self._frame, exists.select(self._pieces.row(piece, within), beyond))
        row.prepare(self._nodes)
        loads = [node.detail for node in self._nodes if node.op == "load" and node.by_column]
        row.open_windows(loads + [store.access for store in self._wide])
        return row

    def _take_tile(
        self, rows: list[RowScope], resident: Val | None, is_edge: bool, number: Val, carried: list[Val]
    ) -> list[Val]:
        cursor, of_vectors, found = Cursor(*carried[:2]), Cursor(*carried[2:4]), self._nothing.like(carried[5:])
        if self._turns:
            self._turns.parity = carried[4]
        column = (number * self._tiling.columns + self._lane % QUAD * PAIR).resize(self._frame.index)
        take, ring = self._take_shallow if self._tiling.is_shallow else self._take_deep, self._vector_ring
        vectors = ring.wait_until_full(of_vectors) if ring else None
        cursor = take(cursor, resident, found, partial(self._use_scores, rows, column, vectors, is_edge, found))
        if ring:
            ring.free(of_vectors.stage)
            of_vectors = ring.after(of_vectors)
        return [*cursor, *of_vectors, self._turns.parity if self._turns else carried[4], *found.flat()]

    def _take_shallow(self, cursor: Cursor, resident: Val | None, found: Totals, use: UseScores) -> Cursor:
        """Starts the products of all groups, so that each is computed while the scores before it are used."""
        tiling, products, stage = self._tiling, self._products, self._ring.wait_until_full(cursor)
        size, never = tiling.columns // tiling.groups, constant(0, "i1")
        groups = []
        for first in range(0, tiling.columns, size):
            scores = {
                node: self._units[node].first(
                    _undefined(node, size),
                    never,
                    self._of_rows(node, stage, resident),
                    self._of_columns(node, stage, first),
                )
                for node in products.first
            }
            groups.append((first, scores, self._commit(scores)))
        for first, scores, ticket in groups:
            scores = self._wait(scores, ticket)
            if first + size == tiling.columns and not products.second:
                self._ring.free(cursor.stage)
            for node, pairs in use(scores, first, size).items():
                found.kept[node] = self._units[node].second(
                    found.kept[node], pairs, self._of_columns(node, stage, first)
                )
            last = self._commit(found.kept)
        if products.second:
            found.kept = self._wait(found.kept, last)
            self._ring.free(cursor.stage)
        return self._ring.after(cursor)

    def _take_deep(self, cursor: Cursor, resident: Val | None, found: Totals, use: UseScores) -> Cursor:
        """Takes a stage for each step of each product."""
        ring, columns, scores = self._ring, self._tiling.columns, dict[Node, Fragment]()
        for node in self._products.first:
            step = partial(self._take_step, node, resident)
            values = loop(constant(0, "i32"), self._pieces.steps(node), 1, [*cursor, *_undefined(node, columns)], step)
            cursor = Cursor(*values[:2])
            scores |= self._wait({node: values[2:]}, self._started)
            ring.free(ring.before(cursor))
        for node, pairs in use(scores, 0, columns).items():
            kept = {
                node: self._units[node].second(
                    found.kept[node], pairs, self._of_columns(node, ring.wait_until_full(cursor))
                )
            }
            found.kept |= self._wait(kept, self._commit(kept))
            ring.free(cursor.stage)
            cursor = ring.after(cursor)
        return cursor

    def _take_step(self, node: Node, resident: Val | None, step: Val, carried: list[Val]) -> list[Val]:
        """Frees the stage before this one, whose product has ended once this one's has begun."""
        cursor = Cursor(*carried[:2])
        stage = self._ring.wait_until_full(cursor)
        of_rows = self._of_rows(node, stage, resident)
        if resident:
            tile, depth = of_rows.tile, self._tiling.depth_of_tile(node)
            size = depth * LINE_BYTES if tile.factor.is_turned else depth * tile.factor.dtype.itemsize * tile.lines
            of_rows = of_rows._replace(start=of_rows.start.offset(step * size))
        scores = self._units[node].first(carried[2:], step.ne(0), of_rows, self._of_columns(node, stage))
        if self._tiling.unit(node) == WGMMA:
            self._commit({node: scores})
            nvvm.wait_for_products(1, [])
        with when(step.ne(0)):
            self._ring.free(self._ring.before(cursor))
        return [*self._ring.after(cursor), *scores]

    def _of_rows(self, node: Node, stage: Val, resident: Val | None) -> Matrix:
        tile, load = self._tiling.of_rows(node), self._tiling.row_load if resident else self._tiling.load(node)
        return Matrix(tile, (resident or stage).offset(load.tiles[tile]))

    def _of_columns(self, node: Node, stage: Val, first: int = 0) -> Matrix:
        tile = self._tiling.of_columns(node)
        return Matrix(tile, stage.offset(self._tiling.load(node).tiles[tile]), first)

    def _commit(self, fragments: dict[Node, Fragment]) -> int:
        """Closes a group of the `wgmma` that have been started, if these products have any. Returns its number."""
        if any(self._tiling.unit(node) == WGMMA for node in fragments):
            nvvm.commit_products()
            self._started += 1
        return self._started

    def _wait(self, fragments: dict[Node, Fragment], group: int) -> dict[Node, Fragment]:
        """Returns the same fragments, once that group has ended. Later groups may go on."""
        return {
            node: nvvm.wait_for_products(self._started - group, each) if self._tiling.unit(node) == WGMMA else each
            for node, each in fragments.items()
        }

    def _use_scores(
        self,
        rows: list[RowScope],
        column: Val,
        vectors: Val | None,
        is_edge: bool,
        found: Totals,
        scores: dict[Node, Fragment],
        first: int,
        size: int,
    ) -> dict[Node, list[list[Val]]]:
        """Stores and reduces `size` columns from `first` on. Returns both rows of second products' left factors."""
        frame, factors = self._frame, {node: list[list[Val]]() for node in self._products.second}
        reaches = [Reach(offset, False, is_edge, is_edge) for offset in range(first, first + size, OCTET)]
        tiles = [Tile(frame.alignment, frame.width, column, reach) for reach in reaches]
        of_columns: list[dict[Node, Val]] = [{} for _ in tiles]  # what both rows have in common
        loaded = {
            node: pairs_of_vector(vectors.offset(start), node.dtype, self._lane, first, size)
            for node, start in self._tiling.vectors.items()
            if vectors
        }
        terms = []
        for half, row in enumerate(rows):
            scopes = [PairScope(row, tile) for tile in tiles]
            for place, scope in enumerate(scopes):
                scope.known |= {node: pairs[place] for node, pairs in loaded.items()}
            for node, fragment in scores.items():
                for scope, pair in zip(scopes, pairs_of_row(fragment, half)):
                    scope.known[node] = pair
            for scope, common in zip(scopes, of_columns):
                scope.known |= common
                for node in (node for node in self._nodes if not node.inner):
                    scope.value(node)
                common |= {node: value for node, value in scope.known.items() if not node.by_row}
                for store in self._wide:
                    scope.store(store)
            terms.append([[scope.portion(node) for scope in scopes] for node in self._phase.reductions])
            for node, pairs in factors.items():
                pairs.append([_inside(scope, scope.value(node.operands[0]).splat(PAIR)) for scope in scopes])
        parts = zip(self._combiners, zip(*found.states), zip(*terms))
        states = [totals.absorb(*each, self._turns) for each in parts]
        found.states = [[both[half] for both in states] for half in range(len(rows))]
        return factors

    def _merge(self, earlier: list[Val], later: list[Val]) -> list[Val]:
        a, b = map(self._nothing.like, (earlier, later))
        states = [[c.pair(x, y) for c, x, y in zip(self._combiners, *pair)] for pair in zip(a.states, b.states)]
        return Totals(states, {node: [x + y for x, y in zip(a.kept[node], b.kept[node])] for node in a.kept}).flat()

    def _finish(self, piece: Piece, rows: list[RowScope], values: list[Val]) -> None:
        """Stores what follows from the totals of both rows."""
        found, narrow = self._nothing.like(values), [store for store in self._phase.stores if not store.by_column]
        is_first = True if self._pieces.tiles.merges else piece.start.eq(0)
        for half, row in enumerate(rows):
            for node, combiner, state in zip(self._phase.reductions, self._combiners, found.states[half]):
                row.set_totals(node, combiner.finish(state))
            with when(row.live):
                for store in (each for each in narrow if each.value.op == SECOND_PRODUCT):
                    self._store_kept(store, row, _of_row(found.kept[store.value], half))
            with when(all_of(row.live, is_first, (self._lane % QUAD).eq(0))):
                for store in (each for each in narrow if each.value.op != SECOND_PRODUCT):
                    row.store(store)

    def _store_kept(self, store: Store, row: RowScope, values: Iterator[Val]) -> None:
        kept, own = depth_of(store.value).factor, self._lane % QUAD * PAIR
        for number, value in enumerate(values):
            first = number // PAIR * OCTET
            place = own + (first + number % PAIR)
            with when(place.lt(kept) if first + OCTET > kept else True):
                scope = ElementScope(self._frame, row.number, own, {store.value.operands[2]: place})
                scope.pointer(store.access, store.access.offset).store(value)


UseScores = Callable[[dict[Node, Fragment], int, int], dict[Node, list[list[Val]]]]


def _undefined(node: Node, columns: int) -> Fragment:
    return [emit("llvm.mlir.undef", [], element_of(node.dtype))] * (2 * columns // QUAD)


def _of_row(fragment: Fragment, row: int) -> Iterator[Val]:
    return (value for number, value in enumerate(fragment) if number // PAIR % 2 == row)


def _inside(scope: PairScope, pair: Val) -> Val:
    """Returns 0 for the columns beyond the row's end. Their other factor is 0, but they might hold an infinity."""
    inside = scope.tile.lanes or scope.tile.valid
    return inside.select(pair, 0.0) if isinstance(inside, Val) else pair
