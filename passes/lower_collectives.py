"""red-lower-collectives"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from mlir import ir
from redsched.passes.base import module_pass
from redsched.passes.emit import nvvm
from redsched.passes.emit.combiners import Combiner, State, make_combiner
from redsched.passes.emit.control import expand, guarded, when
from redsched.passes.emit.values import Val, bit_width, constant, elements, make_struct, struct_fields, vector_of, wrap

from redsched.dialect.definition import REDUCTIONS
from redsched.dialect.diagnostics import refuse
from redsched.dialect.syntax import attribute
from redsched.schedule.storage import BARRIER_BYTES, WARP, shuffle_lanes, slot_words

DIRECT_WORDS = 8  # up to here, every thread reads all slots, which is cheaper than shuffling


@module_pass("red-lower-collectives")
def lower_collectives(module: ir.Operation) -> None:
    """Expands `red.all_reduce` into shuffles, a block barrier, or an exchange through distributed shared memory.

    Each warp merges its lanes by shuffles and publishes one slot. In a block, one barrier follows. In a cluster, the
    warp pushes its slot to every block with `st.async`, and each block waits on its own mbarrier for all the bytes.
    Then every warp merges the slots. Data is only pushed, and a block waits for all that is sent to it, so no block
    can exit too early and no barrier is needed at the end.
    """
    expand(module, "red.all_reduce", lambda op, block: [_AllReduce(op, block).emit()])
    expand(module, "red.cluster_open", _open_cluster)
    expand(module, "red.cluster_ready", lambda op, block: nvvm.cluster_wait())


def _open_cluster(op: ir.Operation, block: Sequence[int]) -> None:
    nvvm.init_barriers(wrap(op.operands[0]), attribute(op, "count"), 1, block)
    nvvm.cluster_arrive()


class _AllReduce:
    def __init__(self, op: ir.Operation, block: Sequence[int]) -> None:
        self.partials, self.slots, self.barriers, self.turn = map(wrap, op.operands)
        self.threads, self.rows, self.blocks = (attribute(op, name) for name in ("threads", "rows", "blocks"))
        if self.threads * self.rows != math.prod(block):
            raise refuse(op, f"{self.rows} rows of {self.threads} threads are not the block's {math.prod(block)}")
        self.lanes = shuffle_lanes(self.threads)
        self.groups = self.threads // self.lanes
        self.senders = self.groups * self.blocks
        self.thread = nvvm.thread_number(block)
        self.lane = self.thread % self.lanes
        # A last warp that is not full has lanes that never arrive, so there each group names only itself.
        group_start = self.thread % WARP - self.lane
        whole = math.prod(block) % WARP == 0
        self.members = constant(-1, "i32") if whole else constant((1 << self.lanes) - 1, "i32") << group_start

        self.combiners: list[Combiner] = []
        self.states: list[State] = []
        fields = struct_fields(self.partials) if self.partials.element.startswith("!llvm.struct") else []
        for kind in attribute(op, "kinds"):
            size = 2 if kind in ("argmax", "argmin", "max_sum_exp") else 1
            state, fields = tuple(fields[:size]), fields[size:]
            if kind not in REDUCTIONS or len(state) < size or any(bit_width(v.element) < 32 for v in state):
                raise refuse(op, f"the partials hold no 32- or 64-bit accumulators for a '{kind}' reduction")
            self.combiners.append(make_combiner(kind, [value.element for value in state]))
            self.states.append(state)
        if fields or not self.states:
            raise refuse(op, "the partials must be a struct of exactly the accumulators of 'kinds'")

    def emit(self) -> Val:
        states = self._merge([self.states], self.lanes)
        if self.senders > 1:
            words = self._pack(states)
            size = 4 * len(words)
            # Turns alternate between two sets of slots; see SharedLayout.
            first = ((self.turn & 1) * self.rows + self.thread // self.threads) * self.senders
            slots = self.slots.offset(first * size)
            group = self.thread % self.threads // self.lanes
            if self.blocks == 1:
                with when(self.lane.eq(0)):
                    for start in range(0, len(words), 4):
                        slots.offset(group * size + 4 * start).store(vector_of(words[start : start + 4]))
                nvvm.block_barrier()
            else:
                self._exchange(slots, group, words)
            states = self._gather(slots, len(words))
        return make_struct([value for state in states for value in state])

    def _merge(self, candidates: list[list[State]], lanes: int) -> list[State]:
        def spread(value: Val, combine: Callable[[Val, Val], Val]) -> Val:
            for bit in range(lanes.bit_length() - 1):
                value = combine(value, nvvm.butterfly(value, 1 << bit, self.members))
            return value

        return [combiner.merge(states, spread) for combiner, states in zip(self.combiners, zip(*candidates))]

    def _exchange(self, slots: Val, group: Val, words: list[Val]) -> None:
        size = 4 * len(words)
        barrier = self.barriers.offset((self.turn & 1) * BARRIER_BYTES)
        with when(self.thread.eq(0)):
            nvvm.arrive_and_expect(barrier, constant(self.rows * self.senders * size, "i32"))
        rank = nvvm.read("cluster.ctaid.x")
        mine = slots.offset((rank * self.groups + group) * size)
        first_peer = nvvm.read("cluster.ctarank") - rank  # other rows of a 2-D cluster come before this one
        for done in range(0, self.blocks, self.lanes):
            peer = self.lane + done
            with when(peer.lt(self.blocks)):
                for start in range(0, len(words), 4):
                    nvvm.push(words[start : start + 4], mine.offset(4 * start), barrier, first_peer + peer)
        nvvm.wait(barrier, (self.turn >> 1) & 1)

    def _gather(self, slots: Val, words: int) -> list[State]:
        """Merges all slots, in the same order in every thread."""
        lanes = 1 if self.senders * words <= DIRECT_WORDS else min(self.lanes, 1 << (self.senders - 1).bit_length())
        identity = self._pack([combiner.identity() for combiner in self.combiners])
        candidates = []
        for done in range(0, self.senders, lanes):
            sender = self.lane % lanes + done
            inside = done + lanes <= self.senders or sender.lt(self.senders)
            loaded = []
            for start in range(0, words, 4):
                address, default = slots.offset((sender * words + start) * 4), vector_of(identity[start : start + 4])
                loaded += elements(guarded(inside, lambda: address.load("i32", default.lanes), default))  # noqa: B023
            candidates.append(self._unpack(loaded))
        return self._merge(candidates, lanes)

    def _pack(self, states: list[State]) -> list[Val]:
        words = [word for state in states for value in state for word in nvvm.to_words(value)]
        return words + [constant(0, "i32")] * (slot_words(4 * len(words)) - len(words))

    def _unpack(self, words: list[Val]) -> list[State]:
        left = iter(words)
        return [tuple(nvvm.from_words(left, value.element) for value in state) for state in self.states]
