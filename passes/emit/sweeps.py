"""The work on one row: its sweeps, and the copies and exchanges between them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial

from redsched.passes.emit import caching, levels, nvvm, transposition
from redsched.passes.emit.control import all_of, loop, when
from redsched.passes.emit.frame import Frame
from redsched.passes.emit.memory import to_stored
from redsched.passes.emit.partials import Partials
from redsched.passes.emit.scans import Scanner
from redsched.passes.emit.scopes import RowScope, TileScope, loop_together
from redsched.passes.emit.searches import Searcher
from redsched.passes.emit.spans import Span
from redsched.passes.emit.staging import Ring, Stages
from redsched.passes.emit.tiles import Stretch, Tile, stretches

from redsched.dialect.lowered.values import Val, bit_width, elements, emit_effect
from redsched.dialect.reductions.combiners import State
from redsched.kernels.access import Access
from redsched.kernels.body import Store
from redsched.kernels.graph import reachable
from redsched.schedule.heuristics.chooser import WIDENED_VALUES

Step = Callable[[], None]


def _fills_words(tile: Val) -> bool:
    return tile.lanes * bit_width(tile.element) >= 32


class Sweeper:
    def __init__(self, frame: Frame) -> None:
        self.frame, self.domain, self.phase, self.memory = frame, frame.domain, frame.phase, frame.memory
        domain, memory = self.domain, self.memory
        self.stretches = list(stretches(domain))
        self.partials = Partials(frame, self.stretches[0].reaches) if self.phase.partials else None
        self.slabs = Stages(frame, list(memory.slabs), memory.copy_barriers) if domain.held_in("shared") else None
        ringed = {level for access in domain.held_in("ring") for level in self.phase.sweeps_reading(access)}
        self.rings = {level: Ring(frame, level) for level in sorted(ringed)}
        self.scanners = {prefix: Scanner(frame, prefix) for prefix in memory.scans}
        self.searcher = Searcher(frame) if self.phase.searches else None
        loads = [node for node in self.phase.nodes if node.op == "load" and not node.inner]
        self.scalar_loads = [node for node in loads if not node.by_column and node.level == 0]

    def take_row(self, row: RowScope, iteration: Val, stage: Val, parity: Val, once_read: Step | None = None) -> None:
        """`iteration` counts the block's earlier rows. `stage` and `parity` say where a slab will land.

        `once_read` is built after the loads of the last sweep, which must have no loop along the row.
        """
        frame = self.frame
        first = frame.block_column + frame.thread_column - row.shift
        self.load_registers(row, first, [a for a in self.domain.held_in("registers") if a.by_row or not self.partials])
        # Loads of single elements go out now, behind the row's own, and before anything is overwritten.
        for node in self.scalar_loads:
            row.value(node)
        if self.slabs:
            self.slabs.open(row, stage, 0)
            self.slabs.wait(stage, self._after_picks(row, parity))  # here, waiting for them costs nothing
        spans = [Span(row, access, iteration) for access in self.memory.spans]
        for level in range(len(self.phase.sweeps)):
            self._sweep(row, first, level, iteration, once_read if level == len(self.phase.sweeps) - 1 else None)
        if spans:
            nvvm.block_barrier()
        for span in spans:
            span.store()
        if narrow := [store for store in self.phase.stores if not store.by_column]:
            with when(all_of(row.live, (frame.block_column + frame.thread_column).eq(0))):
                for store in narrow:
                    row.store(store)

    def tiles(self, row: RowScope, column: Val, stretch: Stretch) -> list[TileScope]:
        return [
            TileScope(row, Tile(self.frame.alignment, self.frame.width, column, reach)) for reach in stretch.reaches
        ]

    def load_registers(self, row: RowScope, first: Val, held: list[Access]) -> None:
        row.open_windows(held)
        conditions = [self.phase.masks[access].condition for access in held if access in self.phase.masks]
        row.prepare(reachable(conditions, stop=lambda node: not node.by_column))
        scopes = self.tiles(row, first, self.stretches[0]) if held else []
        for access in filter(self._is_transposed, held):
            transposition.load(scopes, access)
        for scope in scopes:
            for access in held:
                row.held[access, scope.tile.reach.offset] = scope.load(access)

    def _is_transposed(self, access: Access) -> bool:
        return self.frame.alignment.is_transposed(access, self.domain.consecutive_columns)

    def _forget_widened(self, row: RowScope, level: int) -> None:
        """Left alone, the compilers keep every fp32 value of the last sweep for this one, at twice the registers."""
        accesses = [each for each in self.domain.held_in("registers") if each.buffer.dtype.is_narrow]
        narrow = [key for key, tile in row.held.items() if key[0] in accesses and _fills_words(tile)]
        if self.partials or sum(row.held[key].lanes for key in narrow) <= WIDENED_VALUES:
            return
        zero = self.frame.hidden_zero(narrow[0][0].buffer) * level
        for key in narrow:
            row.held[key] = row.held[key].bits_as("i32").apply("arith.xori", zero).bits_as(row.held[key].element)

    def _after_picks(self, row: RowScope, value: Val) -> Val:
        """The same value, once the elements have arrived that were picked from a row which the stores may overwrite.

        A remote store orders no earlier load. Unless the exchange waits for one, another block's store can overtake it.
        """
        word = f"i{bit_width(value.element)}"
        for node in self.scalar_loads:
            buffer = node.detail.buffer
            if self.frame.is_read_only(buffer) or all(source.op == "row" for source in node.operands):
                continue
            for picked in elements(picks) if (picks := to_stored(row.value(node))).lanes else [picks]:
                zero = picked.bits_as(f"i{bit_width(picked.element)}", 0).resize("i32") & self.frame.hidden_zero(buffer)
                value = (value.bits_as(word, value.lanes) | zero.resize(word)).bits_as(value.element, value.lanes)
        return value

    def _store(self, scopes: list[TileScope], stores: Sequence[Store]) -> None:
        turned = [store for store in stores if self._is_transposed(store.access)]
        folded = [store for store in stores if store.fold and self.partials]
        for store in turned:
            transposition.store(scopes, store)
        for scope in scopes:
            for store in stores:
                if store not in turned and store not in folded:
                    scope.store(store)
            if self.partials and folded:
                self.partials.add(folded, scope)

    def _sweep(self, row: RowScope, first: Val, level: int, iteration: Val, once_read: Step | None) -> None:
        sweep, ring = self.phase.sweeps[level], self.rings.get(level)
        if not self.domain.sharing:  # no block comes before this one, so its scans need no sweep of their own
            for prefix in sweep.prefixes:
                row.set_totals(prefix, self.scanners[prefix].identity)
            sweep = sweep.without_prefixes
            if self.phase.sweeps[level].only_finds_prefixes:
                return
        if ring:
            ring.prime(row)
        if level:
            self._forget_widened(row, level)
        row.prepare(sweep.nodes)
        row.open_windows(sweep.loads + [store.access for store in sweep.stores if not store.fold])
        combiners = [levels.combiner_for(self.frame, node.detail, node.operands[0]) for node in sweep.merged]
        # A scan carries its block's running total, which begins at its prefix. Finding a prefix begins at nothing.
        scans = {node.operands[0].operands[0]: node for node in sweep.nodes if node.op == "scan"}
        starts = {
            prefix: tuple(map(row.value, node.operands[: len(prefix.operands)])) for prefix, node in scans.items()
        }
        starts = dict(sorted(starts.items(), key=lambda item: item[0].number))
        starts |= {prefix: self.scanners[prefix].identity for prefix in sweep.prefixes}

        def take(stretch: Stretch, start: Val, states: Sequence[State | None]) -> list[State]:
            """One iteration of the loop along the row. The states of the scans follow those of the combiners."""
            if ring:
                ring.enter(row, start, iteration)
            scopes = self.tiles(row, first + start, stretch)
            cached = [access for access in self.memory.caches if access in sweep.loads and stretch.is_cached]
            fetched = [access for access in cached if self.domain.sweeps_reading(access)[0] < level]
            for access in fetched:
                caching.fetch(scopes, access, start)
            for access in filter(self._is_transposed, sweep.loads):
                if self.domain.memory_of(access) != "registers" and access not in fetched:
                    transposition.load(scopes, access)
            # A store might alias a later load, so the compiler could not move the loads up by itself.
            for scope in scopes:
                for node in sweep.nodes:
                    if node.op == "load" and not node.inner and node not in sweep.after_scans:
                        scope.value(node)
            for access in (each for each in cached if each not in fetched):
                caching.keep(scopes, access, start)
            if ring:
                ring.leave(row, start)
            if once_read:
                once_read()
            for node in sweep.nodes:
                if node.op == "loop" and node.by_column and not node.inner and not scans:
                    for scope, total in zip(scopes, loop_together(scopes, node)):
                        scope.known[node] = total
            running = [
                (self.scanners[prefix].scan if prefix in scans else self.scanners[prefix].absorb)(scopes, state or ())
                for prefix, state in zip(starts, states[len(combiners) :])
            ]
            self._store(scopes, sweep.stores)
            for node, scope in itertools.product(sweep.searches, scopes):
                assert self.searcher is not None
                self.searcher.count(node, scope)
            return [
                combiner.absorb(state, [scope.portion(node) for scope in scopes])
                for node, combiner, state in zip(sweep.merged, combiners, states)
            ] + running

        def flatten(states: Sequence[State | None]) -> list[Val]:
            return levels.flatten(combiners, states) + [v for each in states[len(combiners) :] for v in each or ()]

        def regroup(values: Sequence[Val]) -> list[State]:
            left, sizes = iter(values), [*(each.identity() for each in combiners), *starts.values()]
            return [tuple(itertools.islice(left, len(each))) for each in sizes]

        backwards = self.domain.goes_backwards(level)

        def step(stretch: Stretch, start: Val, carried: list[Val]) -> list[Val]:
            start = 2 * stretch.start + (stretch.count - 1) * stretch.step - start if backwards else start
            return flatten(take(stretch, start, regroup(carried)))

        states: Sequence[State | None] = [*[None] * len(combiners), *starts.values()]
        for stretch in reversed(self.stretches) if backwards else self.stretches:
            start, stop = first.like(stretch.start), first.like(stretch.start + stretch.count * stretch.step)
            if stretch.count == 1:
                states = take(stretch, start, states)
            else:
                states = regroup(loop(start, stop, stretch.step, flatten(states), partial(step, stretch)))
        if not sweep.reductions:
            return

        is_first = not any(each.reductions for each in self.phase.sweeps[:level])
        if self.memory.exchanges and not self.domain.row_loop and is_first:
            emit_effect("red.cluster_ready")  # as late as possible, so that it overlaps the first loads
        if combiners:
            partials = levels.flatten(combiners, states)
            if level == self.phase.store_level - 1 and not self.slabs:
                partials[0] = self._after_picks(row, partials[0])
            totals = levels.reduce_across_threads(self.frame, level, partials, iteration)
            for node, combiner, state in zip(sweep.merged, combiners, levels.regroup(combiners, totals)):
                row.set_totals(node, combiner.finish(state))
        for prefix, total in zip(starts, states[len(combiners) :]):
            if prefix not in scans:
                row.set_totals(prefix, self.scanners[prefix].start_of_block(total or (), iteration))
        for node in sweep.searches:
            assert self.searcher is not None
            row.set_totals(node, self.searcher.finish(node, row, iteration))
