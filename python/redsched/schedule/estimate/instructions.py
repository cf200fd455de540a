"""The instructions and the live values of a phase's maths."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from redsched.dialect.methods import APPROXIMATE, FROM_ONE, METHODS, RECIPROCAL, ROUGH
from redsched.dialect.ops.elementwise import ELEMENTWISE_OPS
from redsched.dialect.reductions import M2
from redsched.kernels.alignment import Alignment
from redsched.kernels.graph import ROW, Node, iterations, reachable
from redsched.kernels.phase import Phase, Sweep

# For one f32 or i32 element: all instructions, and those of them that go to the special function units.
_COSTS: dict[str, tuple[float, float]] = {
    **{name: (op.cost.instructions, op.cost.special) for name, op in ELEMENTWISE_OPS.items()},
    **dict.fromkeys(("constant", "scalar", "extent", "total", "row", "load", "reduce", "inner", "carried"), (0, 0)),
    **dict.fromkeys(("red.bitcast", "red.check", "red.only", "placed"), (0, 0)),
    "column": (0.5, 0),  # one instruction for the whole vector
    "random": (14, 0),
    "linear": (3, 0),
    "scan": (2, 0),
}
_COSTS_BY_METHOD: dict[tuple[str, str | None], tuple[float, float]] = {
    ("arith.divf", APPROXIMATE): (6, 1),
    ("arith.divf", FROM_ONE): (3, 1),
    ("math.exp", ROUGH): (3, 1),
    ("math.erf", APPROXIMATE): (11, 1),
    ("math.tanh", APPROXIMATE): (6, 2),
    ("math.tanh", ROUGH): (1, 1),
}


def cost_of(node: Node) -> tuple[float, float]:
    """Returns the instructions of one element of a node, and those of them that are special functions."""
    if node.op == "arith.divf" and node.by_column and not node.operands[1].by_column:
        return (1, 0) if node.detail.method in (RECIPROCAL, ROUGH) else (6, 0)
    method = getattr(node.detail, "method", node.detail) if node.op in METHODS else None
    count, special = _COSTS_BY_METHOD.get((node.op, method)) or _COSTS.get(node.op, (1, 0))
    if node.op == "terms":
        count, special = 4 * node.detail[1], node.detail[1] if node.detail[0].has_special_functions else 0
    words = _words(node) if node.dtype.is_float else 1  # indices are mostly narrowed to 32 bits
    return count * words * iterations(node.inner), special * iterations(node.inner)


def _words(node: Node) -> int:
    return max(1, node.dtype.itemsize // 4)


def _fused_products(nodes: Sequence[Node], sweep: Sweep) -> set[Node]:
    """Returns the products that go into a sum, and so share its instruction."""
    sums = [node for node in nodes if node.op in ("arith.addf", "arith.subf")] + list(sweep.reductions)
    products = {node for node in nodes if node.op == "arith.mulf"}
    return {first for node in sums if (first := next((each for each in node.operands if each in products), None))}


@dataclass(frozen=True)
class SweepWork:
    """What one thread does in one sweep, apart from loads and stores."""

    per_tile: float  # instructions
    special_per_tile: float
    per_iteration: float  # those that bring running reductions up to date
    state_words: int  # of the accumulators
    row_words: int  # of the values that are the same all along the row
    live_words: int  # the most that one tile's intermediate values take at once
    term_words: int  # of one tile's terms that wait for the others of its iteration, as those of a variance do
    scan_words: int  # of the running totals of its scans


class Maths:
    """A phase's work for one choice of vector."""

    def __init__(self, phase: Phase, vector: int, along: str) -> None:
        self._phase, self._vector = phase, vector
        self.alignment = Alignment(phase, vector, along)
        self._row_lanes = vector if along == "rows" else 1
        self._lanes: dict[Node, int] = {}
        for node in phase.nodes:
            self._lanes[node] = self._count_lanes(node)
        self.sweeps = [self._sweep(sweep, set()) for sweep in phase.sweeps]
        # Where the row stays in registers, so does what earlier sweeps have computed from it.
        known = itertools.accumulate((set(sweep.nodes) for sweep in phase.sweeps), set.union, initial=set[Node]())
        self.unrolled_sweeps = list(map(self._sweep, phase.sweeps, known))
        self.per_row = sum(cost_of(node)[0] * self._lanes[node] for node in phase.nodes if not node.by_column)

    def _count_lanes(self, node: Node) -> int:
        """Returns how many values a node has in one vector."""
        if self.alignment.along == "rows":
            return self._vector if node.by_row or node.op == "reduce" or node.level else 1
        if node.op == "group" or not node.by_column:
            return 1
        if node.op in ("load", "linear") and self.alignment.is_uniform(node):
            return 1
        return (
            self._vector
            if node.op in ("column", "load", "linear", "scan")
            else max(map(self._lanes.__getitem__, node.operands))
        )

    def _sweep(self, sweep: Sweep, known: set[Node]) -> SweepWork:
        nodes = [node for node in sweep.nodes if node.by_column and node not in known]
        addresses = {each for node in nodes if node.op in ("load", "random") for each in node.operands}
        computed = {each for node in nodes if node.op not in ("load", "random") for each in node.operands}
        nodes = [node for node in nodes if node.op != "column" or node in computed or node not in addresses]
        count, special = (sum(cost_of(node)[at] * self._lanes[node] for node in nodes) for at in (0, 1))
        count -= sum(self._lanes[node] for node in _fused_products(nodes, sweep))
        count += sum(self._vector + 2 * math.log2(max(1, n.detail[1] / self._vector)) for n in nodes if n.op == "group")
        count += self._vector * sum(store.fold is not None for store in sweep.stores)
        kinds = [node.detail for node in sweep.reductions]
        running = [kind for kind in kinds if kind.accumulators and not kind.is_fold]
        scans = [node for node in nodes if node.op == "scan"]
        scanned = sum(_words(node) for node in scans) + sum(
            _words(node) * len(node.operands) for node in sweep.prefixes
        )
        variances = [kind for kind in running if kind is M2]
        if self.alignment.along == "rows" and self._phase.has_narrow_rows:  # their centres lag behind
            count += 2 * self._vector * len(variances)
            running, variances = [kind for kind in running if kind is not M2], []
        state_bytes = sum(each.itemsize for each in self._phase.accumulator_types(sweep))
        shared = {node for node in sweep.nodes if node.axes <= {ROW} and node.op not in ("constant", "row")}
        shared |= self._waiting(sweep)
        return SweepWork(
            count + self._vector * (len(kinds) + 3.5 * len(running)),
            special + self._vector * sum(kind.has_special_functions for kind in kinds),
            self._row_lanes * sum(5 * len(kind.accumulators) for kind in running),
            self._row_lanes * state_bytes // 4,
            sum(self._lanes[node] * _words(node) for node in shared),
            self._most_live(nodes),
            self._vector * (len(variances) + sum(map(_words, scans))),
            self._row_lanes * scanned,
        )

    def _waiting(self, sweep: Sweep) -> set[Node]:
        """Returns the loaded values and the totals of the row that are there during a sweep, but are used after it."""
        phase = self._phase
        level = next(number for number, each in enumerate(phase.sweeps) if each is sweep)
        later = [node for each in phase.sweeps[level + 1 :] for node in each.nodes if not node.by_column]
        later += [store.value for store in phase.stores if not store.by_column]
        needed = reachable(later, stop=lambda node: node.op in ("load", "total"))
        return {node for node in needed if node.op in ("load", "total") and node.level <= level}

    def _most_live(self, nodes: Sequence[Node]) -> int:
        last_use = {operand: node for node in nodes for operand in node.operands}
        live: dict[Node, int] = {}
        most = 0
        for node in nodes:
            for operand in (each for each in node.operands if last_use[each] is node):
                live.pop(operand, None)
            if node.op != "load" and node in last_use:
                live[node] = self._lanes[node] * _words(node)
            most = max(most, sum(live.values()))
        return most
