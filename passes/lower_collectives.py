"""red-lower-collectives"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial

from mlir import ir
from redsched.passes.base import module_pass
from redsched.passes.emit import levels, nvvm
from redsched.passes.emit.control import expand, guarded, loop, when

from redsched.dialect.diagnostics import refuse
from redsched.dialect.lowered.values import (
    Val,
    bit_width,
    constant,
    elements,
    make_struct,
    struct_fields,
    vector_of,
    wrap,
)
from redsched.dialect.reductions import REDUCTIONS, custom
from redsched.dialect.reductions.combiners import AcrossLanes, Combine, Combiner, State
from redsched.dialect.syntax import attribute
from redsched.loops.storage import BARRIER_BYTES, shuffle_lanes, slot_words
from redsched.target import WARP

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
    """A struct of accumulators, and this thread's place among those that share its row."""

    def __init__(self, op: ir.Operation, block: Sequence[int]) -> None:
        self.op, self.block = op, block
        self.partials, self.slots, self.barriers, self.iteration = map(wrap, op.operands)
        self.threads, self.rows, self.blocks = (attribute(op, name) for name in ("threads", "rows", "blocks"))
        self.stride = attribute(op, "stride", 1)
        if self.threads * self.rows != math.prod(block) or self.stride not in (1, self.rows):
            raise refuse(op, f"{self.rows} rows of {self.threads} threads are not the block's {math.prod(block)}")
        self.thread = nvvm.thread_number(block)
        self.member = self.thread // self.stride % self.threads
        self.row = self.thread // self.threads if self.stride == 1 else self.thread % self.stride

        self.combiners: list[Combiner] = []
        self.states: list[State] = []
        fields = struct_fields(self.partials)
        for name in (listed := iter(attribute(op, "kinds"))):
            kind = REDUCTIONS.get(name) if isinstance(name, str) else custom(op, name, next(listed, None))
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

    def _slot(self, first: Val, sender: Val | int) -> Val:
        """Slots lie as [sender][row], so that threads of neighbouring rows use neighbouring banks."""
        return first.offset((self.row + sender * self.rows) * (4 * self.words))

    def _pieces(self, states: list[State]) -> Iterator[tuple[int, list[Val]]]:
        """The words of a slot, by the byte offset of each access."""
        words = [word for state in states for value in state for word in nvvm.to_words(value)]
        words += [constant(0, "i32")] * (self.words - len(words))
        return ((4 * start, words[start : start + 4]) for start in range(0, self.words, 4))

    def _write(self, slot: Val, states: list[State]) -> None:
        for offset, words in self._pieces(states):
            slot.offset(offset).store(vector_of(words))

    def _read(self, first: Val, senders: int, lanes: int) -> list[list[State]]:
        """This thread's share of the slots, where `lanes` threads divide them. Many are merged as they are read."""
        own, count = self.member % lanes, math.ceil(senders / lanes)
        at_once = max(1, MERGED_WORDS // 3 // self.words)
        if count == 1 or count * self.words <= MERGED_WORDS:
            return [
                self._read_slot(first, own + done, senders, done + lanes <= senders)
                for done in range(0, senders, lanes)
            ]

        def step(done: Val, carried: list[Val]) -> list[Val]:
            more = [self._read_slot(first, own + done + lanes * each, senders, False) for each in range(at_once)]
            merged = self._merge([levels.regroup(self.combiners, carried), *more], lambda value, combine: value)
            return levels.flatten(self.combiners, merged)

        nothing = levels.flatten(self.combiners, [None] * len(self.combiners))
        merged = loop(constant(0, "i32"), constant(senders, "i32"), lanes * at_once, nothing, step)
        return [levels.regroup(self.combiners, merged)]

    def _read_slot(self, first: Val, sender: Val, senders: int, exists: bool) -> list[State]:
        """A missing slot is the identity."""
        identity = [(at, vector_of(words)) for at, words in self._pieces([each.identity() for each in self.combiners])]
        slot, inside = self._slot(first, sender), exists or sender.lt(senders)
        pieces = [guarded(inside, partial(slot.offset(at).load, "i32", it.lanes), it) for at, it in identity]
        words = (word for piece in pieces for word in elements(piece))
        return [tuple(nvvm.from_words(words, value) for value in state) for state in self.states]

    def _merge(self, candidates: list[list[State]], across_lanes: AcrossLanes) -> list[State]:
        return [combiner.merge(states, across_lanes) for combiner, states in zip(self.combiners, zip(*candidates))]


class _AllReduce(_Collective):
    def emit(self) -> list[State]:
        merged = "merged" in self.op.attributes
        self.lanes = shuffle_lanes(self.threads, self.stride)
        groups = 1 if merged else self.threads // self.lanes
        states = self.states if merged else self._merge([self.states], self._shuffles(self.lanes))
        senders = groups * self.blocks
        if senders == 1:
            return states
        # Iterations alternate between two sets of slots; see SharedLayout.
        slots = self.slots.offset((self.iteration & 1) * (senders * self.rows * 4 * self.words))
        if self.blocks == 1:
            with when((self.member % self.lanes).eq(0)):
                self._write(self._slot(slots, self.member // self.lanes), states)
            nvvm.block_barrier()
        else:
            self._exchange(slots, groups, states)
        # Every thread merges all slots, in the same order.
        lanes = 1 if senders * self.words <= DIRECT_WORDS else min(self.lanes, 1 << (senders - 1).bit_length())
        return self._merge(self._read(slots, senders, lanes), self._shuffles(lanes))

    def _shuffles(self, lanes: int) -> AcrossLanes:
        members = constant(-1, "i32")
        if math.prod(self.block) % WARP:  # the last warp has lanes that never arrive, so each group names only itself
            members = constant((1 << self.lanes) - 1, "i32") << (self.thread % WARP - self.member % self.lanes)

        def across_lanes(value: Val, combine: Combine) -> Val:
            for bit in range(lanes.bit_length() - 1):
                value = combine(value, nvvm.butterfly(value, self.stride << bit, members))
            return value

        return across_lanes

    def _exchange(self, slots: Val, groups: int, states: list[State]) -> None:
        barrier = self.barriers.offset((self.iteration & 1) * BARRIER_BYTES)
        with when(self.thread.eq(0)):
            nvvm.arrive_and_expect(barrier, constant(groups * self.blocks * self.rows * 4 * self.words, "i32"))
        rank, senders = nvvm.index_in_cluster("x", self.blocks), self.threads if groups == 1 else self.lanes
        mine = self._slot(slots, rank * groups + self.member // senders)
        first_peer = nvvm.read("cluster.ctarank") - rank  # other rows of a 2-D cluster come before this one
        for done in range(0, self.blocks, senders):
            peer = self.member % senders + done
            with when(peer.lt(self.blocks)):
                for offset, words in self._pieces(states):
                    nvvm.push(words, mine.offset(offset), barrier, first_peer + peer)
        nvvm.wait(barrier, (self.iteration >> 1) & 1, on_other_blocks=True)


class _GridGather(_Collective):
    def emit(self) -> list[State]:
        with when(self.member.eq(0)):
            self._write(self._slot(self.slots, nvvm.read("ctaid.y")), self.states)
        nvvm.grid_barrier(self.barriers, (self.iteration + 1) * self.blocks, self.block)
        return self._merge(self._read(self.slots, self.blocks, self.threads), lambda value, combine: value)


def _as_struct(states: list[State]) -> list[Val]:
    return [make_struct([value for state in states for value in state])]
