"""red-lower-collectives"""

from __future__ import annotations

import math
from collections.abc import Sequence

from mlir import ir
from redsched.passes.base import module_pass
from redsched.passes.emit import levels, nvvm
from redsched.passes.emit.control import expand, loop, when
from redsched.passes.emit.teams import Team

from redsched.dialect.diagnostics import refuse
from redsched.dialect.lowered.values import (
    Val,
    bit_width,
    constant,
    make_struct,
    struct_fields,
    wrap,
)
from redsched.dialect.reductions import custom, listed_kind
from redsched.dialect.reductions.combiners import AcrossLanes, Combine, Combiner, State
from redsched.dialect.syntax import attribute
from redsched.kernels.layout import ThreadLayout, slot_words
from redsched.loops.storage import BARRIER_BYTES

DIRECT_WORDS = 8  # up to here, every thread reads all slots, which is cheaper than shuffling
MERGED_WORDS = 64  # more than these would not fit in registers at once


@module_pass("red-lower-collectives")
def lower_collectives(module: ir.Operation) -> None:
    """Expands `red.all_reduce` into shuffles, a block barrier, or an exchange through distributed shared memory.

    Each warp merges its lanes by shuffles and publishes one slot. In a block, one barrier follows. In a cluster, the
    warp pushes its slot to every block with `st.async`, and each block waits on its own mbarrier for all the bytes.
    Then every warp merges the slots. Data is only pushed, and a block waits for all that is sent to it, so no block
    can exit too early and no barrier is needed at the end.

    `red.grid_gather` does the same through global memory and a grid barrier. Slots are always merged in a fixed order,
    never by floating-point atomics, so a kernel gives the same bits on every run.
    """
    expand(
        module,
        {
            "red.all_reduce": lambda op, block: _as_struct(_AllReduce(op, block).emit()),
            "red.grid_gather": lambda op, block: _as_struct(_GridGather(op, block).emit()),
            "red.grid_barrier": lambda op, block: nvvm.grid_barrier(wrap(op.operands[0]), nvvm.read("nctaid.x"), block),
            "red.cluster_open": _open_cluster,
            "red.cluster_ready": lambda op, block: nvvm.cluster_wait(),
        },
    )


def _open_cluster(op: ir.Operation, block: Sequence[int]) -> None:
    nvvm.init_barriers(wrap(op.operands[0]), attribute(op, "count"), 1, block)
    nvvm.cluster_arrive()


class _Collective:
    """A struct of accumulators, and the team of threads that merges them."""

    def __init__(self, op: ir.Operation, block: Sequence[int]) -> None:
        self.op, self.block, self.blocks = op, block, attribute(op, "blocks")
        self.partials, self.slots, self.barriers, self.iteration = map(wrap, op.operands)
        layout = self.layout = ThreadLayout(attribute(op, "threads"), attribute(op, "rows"), attribute(op, "stride", 1))
        if layout.size != math.prod(block) or layout.stride not in (1, layout.rows):
            raise refuse(op, f"{layout.rows} rows of {layout.threads} threads are not the block's {math.prod(block)}")

        self.combiners: list[Combiner] = []
        self.states: list[State] = []
        fields = struct_fields(self.partials)
        for name in (listed := iter(attribute(op, "kinds"))):
            kind = listed_kind(name) if isinstance(name, str) else custom(op, name, next(listed, None))
            count = len(kind.accumulators) if kind else len(fields) + 1
            state, fields = tuple(fields[:count]), fields[count:]
            is_of_other_type = kind and kind.element and any(value.element != kind.element for value in state)
            if not kind or len(state) < count or is_of_other_type or any(bit_width(v.element) < 32 for v in state):
                raise refuse(op, f"the partials hold no 32- or 64-bit accumulators for a '{name}' reduction")
            self.combiners.append(kind.combiner([value.element for value in state], state[0].lanes))
            self.states.append(state)
        if fields or not self.states:
            raise refuse(op, "the partials must be a struct of exactly the accumulators of 'kinds'")
        self.words = slot_words(sum(bit_width(v.element) // 8 * max(1, v.lanes) for each in self.states for v in each))
        self.team = Team(layout, block, self.words)

    def _flat(self, states: Sequence[State | None]) -> list[Val]:
        return levels.flatten(self.combiners, states)

    def _read(self, first: Val, senders: int, lanes: int) -> list[list[State]]:
        """This thread's share of the slots, where `lanes` threads divide them. Many are merged as they are read."""
        own, count = self.team.member % lanes, math.ceil(senders / lanes)
        at_once = max(1, MERGED_WORDS // 3 // self.words)
        if count == 1 or count * self.words <= MERGED_WORDS:
            return [
                self._read_slot(first, own + done, senders, done + lanes <= senders)
                for done in range(0, senders, lanes)
            ]

        def step(done: Val, carried: list[Val]) -> list[Val]:
            more = [self._read_slot(first, own + done + lanes * each, senders, False) for each in range(at_once)]
            merged = self._merge([levels.regroup(self.combiners, carried), *more], lambda value, combine: value)
            return self._flat(merged)

        nothing = self._flat([None] * len(self.combiners))
        merged = loop(constant(0, "i32"), constant(senders, "i32"), lanes * at_once, nothing, step)
        return [levels.regroup(self.combiners, merged)]

    def _read_slot(self, first: Val, sender: Val, senders: int, exists: bool) -> list[State]:
        """A missing slot is the identity."""
        identity, slot = self._flat([None] * len(self.combiners)), self.team.slot(first, sender)
        return levels.regroup(self.combiners, self.team.read(slot, identity, exists or sender.lt(senders)))

    def _merge(self, candidates: list[list[State]], across_lanes: AcrossLanes) -> list[State]:
        return [combiner.merge(states, across_lanes) for combiner, states in zip(self.combiners, zip(*candidates))]


class _AllReduce(_Collective):
    def emit(self) -> list[State]:
        merged = "merged" in self.op.attributes
        team, groups = self.team, 1 if merged else self.layout.groups
        states = self.states if merged else self._merge([self.states], self._shuffles(self.layout.lanes))
        senders = groups * self.blocks
        if senders == 1:
            return states
        # Iterations alternate between two sets of slots; see SharedLayout.
        slots = self.slots.offset((self.iteration & 1) * (senders * self.layout.rows * 4 * self.words))
        if self.blocks == 1:
            with when((team.member % self.layout.lanes).eq(0)):
                team.write(team.slot(slots, team.member // self.layout.lanes), self._flat(states))
            nvvm.block_barrier()
        else:
            self._exchange(slots, groups, states)
        # Every thread merges all slots, in the same order.
        lanes = 1 if senders * self.words <= DIRECT_WORDS else min(self.layout.lanes, 1 << (senders - 1).bit_length())
        return self._merge(self._read(slots, senders, lanes), self._shuffles(lanes))

    def _shuffles(self, lanes: int) -> AcrossLanes:
        members = self.team.shuffle_mask()

        def across_lanes(value: Val, combine: Combine) -> Val:
            for bit in range(lanes.bit_length() - 1):
                value = combine(value, nvvm.butterfly(value, self.layout.stride << bit, members))
            return value

        return across_lanes

    def _exchange(self, slots: Val, groups: int, states: list[State]) -> None:
        barrier = self.barriers.offset((self.iteration & 1) * BARRIER_BYTES)
        with when(self.team.thread.eq(0)):
            nvvm.arrive_and_expect(barrier, constant(groups * self.blocks * self.layout.rows * 4 * self.words, "i32"))
        rank, senders = (
            nvvm.index_in_cluster("x", self.blocks),
            self.layout.threads if groups == 1 else self.layout.lanes,
        )
        mine = self.team.slot(slots, rank * groups + self.team.member // senders)
        first_peer = nvvm.read("cluster.ctarank") - rank  # other rows of a 2-D cluster come before this one
        for done in range(0, self.blocks, senders):
            peer = self.team.member % senders + done
            with when(peer.lt(self.blocks)):
                for offset, words in self.team.pieces(self._flat(states)):
                    nvvm.push(words, mine.offset(offset), barrier, first_peer + peer)
        nvvm.wait(barrier, (self.iteration >> 1) & 1, on_other_blocks=True)


class _GridGather(_Collective):
    def emit(self) -> list[State]:
        with when(self.team.member.eq(0)):
            self.team.write(self.team.slot(self.slots, nvvm.read("ctaid.y")), self._flat(self.states))
        nvvm.grid_barrier(self.barriers, (self.iteration + 1) * self.blocks, self.block)
        return self._merge(self._read(self.slots, self.blocks, self.layout.threads), lambda value, combine: value)


def _as_struct(states: list[State]) -> list[Val]:
    return [make_struct([value for state in states for value in state])]
