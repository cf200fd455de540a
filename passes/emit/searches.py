"""`red.search`: a histogram in shared memory, added up across the cluster, and the bin at which it reaches an amount.

The weights are integers, so the order of the atomic additions changes nothing. Each bin has a counter for every four
lanes. A row of equal values thus takes little longer than any other.
"""

from __future__ import annotations

import copy
import itertools
import operator
from collections.abc import Iterator
from functools import reduce

from redsched.passes.emit import nvvm
from redsched.passes.emit.control import Condition, all_of, when
from redsched.passes.emit.frame import Frame
from redsched.passes.emit.scopes import RowScope, TileScope

from redsched.dialect.lowered.values import Val, constant, elements, vector_of
from redsched.dialect.ops.elementwise import FLOAT_PREDICATES
from redsched.dialect.ops.selection import BINS, COUNTERS_OF_A_BIN, HISTOGRAM_BYTES, TOTALS_BYTES
from redsched.kernels.graph import Node, reachable
from redsched.target import WARP

_PIECE = 16  # bytes, or four counters
_BIN_BYTES = 4 * COUNTERS_OF_A_BIN


def _holds_in_any_lane(condition: Node, scope: TileScope) -> Val:
    """LLVM packs a vector of booleans into bits before it tests them, so an upper bound asks only the least lane."""
    is_bound = condition.op == "arith.cmpf" and FLOAT_PREDICATES[condition.detail] == "ule"
    if is_bound and not condition.operands[1].by_column and not condition.operands[0].dtype.is_narrow:
        values, bound = (elements(scope.value(each).splat(scope.vector)) for each in condition.operands)
        return reduce(Val.min, values).compare("ule", bound[0])
    return reduce(Val.__or__, elements(scope.value(condition).splat(scope.vector)))


class Searcher:
    """Builds all searches of a phase. The block's threads are whole warps, and share one row."""

    def __init__(self, frame: Frame) -> None:
        self._frame, self._memory = frame, frame.memory.searches
        self._thread, self._threads = nvvm.thread_number(frame.domain.block), frame.domain.threads
        for piece in self._dealt(self._memory.histograms * HISTOGRAM_BYTES // _PIECE):
            frame.shared.offset(piece * _PIECE + self._memory.counters).store(constant(0, "i32", 4))
        nvvm.block_barrier()

    def _dealt(self, count: int) -> Iterator[Val]:
        """Yields this thread's share of the numbers below `count`. What is built with each runs only if it exists."""
        for done in range(0, count, self._threads):
            number = self._thread + done
            with when(done + self._threads <= count or number.lt(count)):
                yield number

    def _counters(self, node: Node) -> Val:
        number = self._frame.phase.sweeps[node.level - 1].searches.index(node)
        return self._frame.shared.offset(self._memory.counters + number * HISTOGRAM_BYTES)

    def count(self, node: Node, scope: TileScope) -> None:
        """Adds a tile's weights to their bins. If a condition chooses the bins, tiles that fail it are skipped."""
        bins, _, weight = node.operands
        is_wanted: Condition = True
        if bins.op == "arith.select" and (bins.operands[2].op, bins.operands[2].detail) == ("constant", -1):
            is_wanted = _holds_in_any_lane(bins.operands[0], scope)
        for each in reachable([bins, weight], stop=lambda each: each in scope.known):
            if each.op == "group":  # its shuffles need the whole warp
                scope.value(each)
        first = self._counters(node).cast("llvm.ptrtoint", "i32") + self._thread % COUNTERS_OF_A_BIN * 4
        # ptxas makes a branch of a conditional atomic. So a weight of no bin goes to a spare counter of its own lane.
        spare = (self._thread % WARP // COUNTERS_OF_A_BIN) + BINS
        with when(all_of(is_wanted, scope.tile.valid)):
            branch = copy.copy(scope)
            branch.known = dict(scope.known)
            places, amounts = (branch.value(each).splat(scope.vector) for each in (bins, weight))
            places = scope.tile.lanes.select(places, -1) if scope.tile.lanes else places
            for place, amount in zip(elements(places), elements(amounts)):
                nvvm.add_in_shared(place.apply("arith.minui", spare) * _BIN_BYTES + first, amount)

    def finish(self, node: Node, row: RowScope, iteration: Val) -> tuple[Val, Val]:
        """Returns the search's results. It leaves the counters at 0 for the next."""
        totals, counters = self._frame.shared.offset(self._memory.totals), self._counters(node)
        nvvm.block_barrier()
        for place in self._dealt(BINS):
            # Neighbouring threads begin at different pieces of their bins, which lie in different banks.
            turns = [
                (place * _BIN_BYTES // (4 * WARP) + turn) % (_BIN_BYTES // _PIECE)
                for turn in range(_BIN_BYTES // _PIECE)
            ]
            pieces = [counters.offset(place * _BIN_BYTES + turn * _PIECE) for turn in turns]
            total = reduce(operator.add, [piece.load("i32", 4) for piece in pieces])
            for piece in pieces:
                piece.store(constant(0, "i32", 4))
            totals.offset(place * 4).store(reduce(operator.add, elements(total)))
        nvvm.block_barrier()
        results = totals.offset(2 * TOTALS_BYTES)
        if self._frame.domain.blocks > 1:
            totals = self._add_across_cluster(node, totals, iteration)
        amount = row.value(node.operands[1])
        with when(self._thread.lt(WARP)):  # for all warps to do this would cost as much as a sweep
            found = vector_of(self._find(totals, amount))
            with when(self._thread.eq(0)):
                results.store(found)
        nvvm.block_barrier()
        place, above = elements(results.load("i32", 2))
        return place, above

    def _add_across_cluster(self, node: Node, totals: Val, iteration: Val) -> Val:
        """Every block sends its totals to every block. Consecutive searches alternate between two sets of slots."""
        frame, memory, blocks = self._frame, self._memory, self._frame.domain.blocks
        order, size, pieces = list(memory.barriers), blocks * TOTALS_BYTES, TOTALS_BYTES // _PIECE
        slots = frame.shared.offset(((iteration * len(order) + order.index(node)) & 1) * size + memory.slots)
        rank, barriers = nvvm.index_in_cluster("x", blocks), frame.shared.offset(memory.barriers[node])
        with nvvm.cluster_exchange(barriers, iteration, size, frame.domain.block) as barrier:
            for number in self._dealt(blocks * pieces):
                offset, peer = number % pieces * _PIECE, nvvm.read("cluster.ctarank") - rank + number // pieces
                words = elements(totals.offset(offset).load("i32", 4))
                nvvm.push(words, slots.offset(rank * TOTALS_BYTES + offset), barrier, peer)
        summed = totals.offset(TOTALS_BYTES)
        for place in self._dealt(BINS):
            parts = [slots.offset(place * 4 + sender * TOTALS_BYTES).load("i32") for sender in range(blocks)]
            summed.offset(place * 4).store(reduce(operator.add, parts))
        nvvm.block_barrier()
        return summed

    def _find(self, totals: Val, amount: Val) -> tuple[Val, Val]:
        """One warp does this, and each lane takes a run of bins."""
        lane, run, everyone = self._thread % WARP, BINS // WARP, constant(-1, "i32")
        own = [
            each
            for at in range(0, 4 * run, _PIECE)
            for each in elements(totals.offset(lane * 4 * run + at).load("i32", 4))
        ]
        from_here_up = list(itertools.accumulate(reversed(own), operator.add))
        total, higher = from_here_up[-1], constant(0, "i32")
        for bit in range(WARP.bit_length() - 1):
            other = nvvm.butterfly(total, 1 << bit, everyone)
            total, higher = total + other, higher + (lane & (1 << bit)).eq(0).select(other, 0)
        # These sums rise as the bins fall. So the bins that reach the amount are the lowest, and the rest lie above.
        sums, amount = [higher + each for each in from_here_up], amount.min(total).max(1)
        reaching = reduce(operator.add, [each.compare("sge", amount).cast("arith.extui", "i32") for each in sums])
        above = reduce(Val.max, [each.lt(amount).select(each, 0) for each in sums])
        for bit in range(WARP.bit_length() - 1):
            reaching = reaching + nvvm.butterfly(reaching, 1 << bit, everyone)
            above = above.max(nvvm.butterfly(above, 1 << bit, everyone))
        return reaching - 1, above
