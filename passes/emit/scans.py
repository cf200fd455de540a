"""Scans: running totals within a vector, a warp and a block, which start from the totals of the blocks before it.

A row is taken in its order: block by block, then iteration, tile, thread and lane. Where vectors lie across
rows, a thread's run of consecutive columns stands for the lanes. A reverse scan takes each of those from its other
end. Combining need not be commutative, so what comes first is always the first operand.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import reduce

from redsched.passes.emit import levels, nvvm
from redsched.passes.emit.control import Condition, loop, when
from redsched.passes.emit.frame import Frame
from redsched.passes.emit.scopes import TileScope, runs_of
from redsched.passes.emit.teams import Team

from redsched.dialect.lowered.values import Val, constant, elements, vector_of
from redsched.dialect.reductions.combiners import State
from redsched.dialect.reductions.programs import masked
from redsched.kernels.graph import Node

_READ_AT_ONCE = 8  # totals of other blocks


def _choose(condition: Val, a: State, b: State) -> State:
    return tuple(map(condition.select, a, b))


class Scanner:
    """Builds the scan that belongs to `prefix`, which is the node of the total that a block starts from."""

    def __init__(self, frame: Frame, prefix: Node) -> None:
        self._frame, self._prefix, self._slots = frame, prefix, frame.memory.scans[prefix]
        self._is_reversed, self._is_across = prefix.detail.is_reversed, frame.alignment.along == "rows"
        combiner, domain = levels.combiner_for(frame, prefix.detail.of, prefix.operands[0]), frame.domain
        self._pair, self.identity = combiner.pair, combiner.identity()
        self._scalar_identity = tuple(elements(each)[0] if each.lanes else each for each in self.identity)
        self._team = Team(domain.layout, domain.block, self._slots.size // 4)
        self._member, self._lanes, self._groups = self._team.member, domain.layout.lanes, domain.layout.groups

    def _in_order(self, items: Sequence[object]) -> list:  # type: ignore[type-arg]
        return list(reversed(items) if self._is_reversed else items)

    def _running(self, run: Sequence[TileScope]) -> list[State]:
        """Returns the running totals of a thread's consecutive columns, in the order of the scan."""
        values = [masked(scope.terms(self._prefix.operands), self._scalar_identity) for scope in run]
        if not self._is_across:
            values = [lane for tile in values for lane in zip(*map(elements, tile))]
        return list(itertools.accumulate(self._in_order(values), self._pair))

    def _runs(self, scopes: list[TileScope]) -> list[Sequence[TileScope]]:
        return self._in_order(runs_of(scopes) if self._is_across else [[scope] for scope in scopes])

    def scan(self, scopes: list[TileScope], carried: State) -> State:
        """Gives each of one iteration's tiles its results. Returns the total of all that the block has taken so far."""
        runs = self._runs(scopes)
        running = list(map(self._running, runs))
        starts, carried = self._across_threads([totals[-1] for totals in running], carried)
        results = [node for node in self._frame.phase.scans if node.operands[0].operands[0] is self._prefix]
        for run, totals, start in zip(runs, running, starts):
            columns = self._in_order([self._pair(start, each) for each in totals])
            for node in results:
                values = [state[node.detail] for state in columns]
                for scope, value in zip(run, values if self._is_across else [vector_of(values)]):
                    scope.known[node] = value
        return carried

    def absorb(self, scopes: list[TileScope], carried: State) -> State:
        """One iteration of the sweep that finds the block's total. If order does not matter, threads meet later."""
        totals = [self._running(run)[-1] for run in self._runs(scopes)]
        if self._prefix.detail.of.is_fold:
            return reduce(self._pair, totals, carried)
        return self._across_threads(totals, carried)[1]

    def start_of_block(self, carried: State, iteration: Val) -> State:
        """Returns the total of the blocks before this one, from what `absorb` has left."""
        frame, domain = self._frame, self._frame.domain
        total = self._across_threads([carried], self.identity)[1] if self._prefix.detail.of.is_fold else carried
        count = domain.blocks * domain.spread
        if domain.spread > 1:
            (slots, counter, crossed), rank = levels.grid_operands(frame, self._prefix, iteration), nvvm.read("ctaid.y")
            with when(self._member.eq(0)):
                self._team.write(self._team.slot(slots, rank), total)
            nvvm.grid_barrier(counter, (crossed + 1) * count, domain.block)
        else:
            rank, slots = nvvm.index_in_cluster("x", count), self._push(total, iteration)
        before = count - 1 - rank if self._is_reversed else rank

        def step(done: Val, state: list[Val]) -> State:
            for number in (done + each for each in range(min(count - 1, _READ_AT_ONCE))):
                sender = count - 1 - number if self._is_reversed else number
                state = list(self._pair(tuple(state), self._read(slots, sender, number.lt(before))))
            return tuple(state)

        return tuple(loop(constant(0, "i32"), before, _READ_AT_ONCE, self.identity, step))

    def _push(self, total: State, iteration: Val) -> Val:
        """Sends the block's total to every block of its cluster, and returns the slots once they have all arrived."""
        frame, domain, slots = self._frame, self._frame.domain, self._slots
        size = domain.blocks * domain.rows_per_block * slots.size
        first, rank = (
            frame.shared.offset((iteration & 1) * size + slots.of_blocks),
            nvvm.index_in_cluster("x", domain.blocks),
        )
        with nvvm.cluster_exchange(frame.shared.offset(slots.barriers), iteration, size, domain.block) as barrier:
            for done in range(0, domain.blocks, domain.threads):
                with when((peer := self._member + done).lt(domain.blocks)):
                    for offset, words in self._team.pieces(total):
                        there = nvvm.read("cluster.ctarank") - rank + peer
                        nvvm.push(words, self._team.slot(first, rank).offset(offset), barrier, there)
        return first

    def _across_threads(self, totals: list[State], carried: State) -> tuple[list[State], State]:
        """Takes the totals of a thread's runs. Returns what comes before each, and the total after them all."""
        within, of_groups = zip(*map(self._within_warp, totals))
        group, slots = self._member // self._lanes, self._frame.shared.offset(self._slots.of_warps)
        if self._groups > 1:
            with when((self._member % self._lanes).eq(0)):
                for number, total in enumerate(of_groups):
                    self._team.write(self._team.slot(slots, group + number * self._groups), total)
            nvvm.block_barrier()
        starts = []
        for number, own in enumerate(within):
            start = carried
            for count, other in enumerate(self._in_order(range(self._groups))):
                start = _choose(group.eq(other), carried, start) if count else start
                total = self._read(slots, number * self._groups + other) if self._groups > 1 else of_groups[number]
                carried = self._pair(carried, total)
            starts.append(self._pair(start, own) if own else start)
        if self._groups > 1:
            nvvm.block_barrier()  # before any thread fills the slots again
        return starts, carried

    def _within_warp(self, total: State) -> tuple[State | None, State]:
        """Returns the total of the earlier lanes of this thread's group, if it has others, and that of them all."""
        members, before = self._team.shuffle_mask(), None
        for bit in range(self._lanes.bit_length() - 1):
            other = tuple(nvvm.butterfly(each, self._team.layout.stride << bit, members) for each in total)
            is_later = (self._member & (1 << bit)).compare("eq" if self._is_reversed else "ne", 0)
            before = _choose(is_later, self._pair(other, before) if before else other, before or self.identity)
            if self._prefix.detail.of.is_fold:
                total = self._pair(total, other)
            else:
                total = self._pair(_choose(is_later, other, total), _choose(is_later, total, other))
        return before, total

    def _read(self, first: Val, sender: Val | int, exists: Condition = True) -> State:
        return tuple(self._team.read(self._team.slot(first, sender), self.identity, exists))
