"""The loops of a phase, read from its axis, split and bind ops."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from mlir import ir

from redsched.dialect.diagnostics import refuse
from redsched.dialect.function import Buffer, is_scheduled
from redsched.dialect.ops.loops import BLOCK_INDICES, CLUSTER_INDICES, THREAD_INDICES
from redsched.dialect.syntax import attribute, attributes, children, create, producer, users
from redsched.kernels.access import Access
from redsched.kernels.alignment import Alignment
from redsched.kernels.host import Host, hosts
from redsched.kernels.layout import ThreadLayout
from redsched.kernels.phase import Phase
from redsched.loops.loop import Loop
from redsched.loops.tiles import Tiles
from redsched.plan import Triple

IN_THREAD = ("serial", "unroll")


@dataclass(frozen=True)
class Iteration:
    """One iteration of the serial loops along a row: its first column, and the offsets of its unrolled vectors."""

    start: int
    offsets: tuple[int, ...]


@dataclass(frozen=True)
class Placement:
    op: ir.Operation
    memory: str
    stages: int


class Domain:
    """A `red.phase` with its loops. Reading checks the structure; `legality` checks that it can be lowered."""

    def __init__(self, function: Host, op: ir.Operation) -> None:
        self.function, self.op = function, op
        *others, self.launch = users(op.result, "red.launch") or [None]
        if others:
            raise refuse(self.launch, "a phase has one launch, but this one has several")
        binds = [_defined_by(value, op, "red.bind") for value in op.operands]
        # A split that overshoots its part of an axis, as the loops under it and the offset that they must stay below.
        self._limits: list[tuple[list[Loop], int]] = []
        self.axes = self._find_axes(binds)
        self.terms, binds = self._read_inner(binds)
        self.phase = Phase(function, function.kernels[op.attributes["kernel"].value], self.terms)
        vector, along = self._read_vector(binds)
        self.period = function.divisor(self.phase.resident) if self.phase.resident else 1
        self.alignment = Alignment.choose(self.phase, vector, along, "batch_invariant" in op.attributes, self.period)
        if self.phase.products:  # a thread holds pairs of columns, which no shift can move
            self.alignment = Alignment(self.phase, 2, "columns")
        self.rows = self._walk(self.axes["rows"].result, "rows", None, 1, True)
        self.columns = self._walk(self.axes["columns"].result, "columns", self.alignment.padded_width, 1, True)
        depth = self._walk(self.axes["depth"].result, "depth", None, 1, True) if "depth" in self.axes else []
        self.tiles = Tiles(op, self.phase, self.rows + self.columns + depth) if self.phase.products else None
        found = {loop.op: loop for loop in self.rows + self.columns + depth}
        is_for_products = depth or users(op.result, "red.ring") or attributes(op).keys() & {"pieces", "tensor_copies"}
        if not self.tiles and (is_for_products or any(loop.to in ("fragment", "piece") for loop in found.values())):
            raise refuse(op, "only a phase with products has a depth, fragments, pieces, rings and tensor copies")
        if len(binds) != len(found) or set(binds) != set(found):
            raise refuse(op, "a phase must list each bound axis of its rows and columns exactly once")
        self.loops = [found[bind] for bind in binds]
        self.ending: Domain | None = None  # the phase that joins this one's kernel
        self.joined: Domain | None = None  # the phase whose kernel this one joins
        self.placements = self._read_placements(function)

    @property
    def vector(self) -> int:
        return self.alignment.vector

    @property
    def reservations(self) -> list[ir.Operation]:
        """Its `red.reserve` ops."""
        return users(self.op.result, "red.reserve")

    @property
    def declares_cluster(self) -> bool:
        return "cluster" in self.op.attributes

    def bound_to(self, *names: str, role: str | None = None) -> list[Loop]:
        return [loop for loop in self.loops if loop.to in names and role in (None, loop.role)]

    def size(self, *names: str, role: str | None = None) -> int:
        return math.prod(loop.extent or 1 for loop in self.bound_to(*names, role=role))

    @property
    def block(self) -> Triple:
        x, y, z = (self.size(name) for name in THREAD_INDICES)
        return (self.tiles.tiling.threads, 1, 1) if self.tiles else (x, y, z)

    @property
    def cluster(self) -> Triple:
        x, y, z = (self.size(name) for name in CLUSTER_INDICES)
        return x, y, z

    @property
    def threads(self) -> int:
        """The threads of a block that share a row."""
        return self.size(*THREAD_INDICES, role="columns")

    @property
    def rows_per_block(self) -> int:
        return self.size(*THREAD_INDICES, role="rows")

    @property
    def blocks(self) -> int:
        """The blocks of a cluster that share a row."""
        return self.size(*CLUSTER_INDICES, role="columns")

    @property
    def spread(self) -> int:
        """The blocks of the grid that share a row."""
        return self.size(*BLOCK_INDICES, role="columns")

    @property
    def joins(self) -> bool:
        """Whether it runs in the kernel of the phase before it."""
        return "joins" in self.op.attributes

    @property
    def overlaps(self) -> bool:
        """Whether it is a programmatic dependent launch, which may begin before the kernel before it ends."""
        return "overlaps" in self.op.attributes

    @property
    def is_cooperative(self) -> bool:
        return self.spread > 1 and bool(self.phase.reductions)

    @property
    def has_scratch(self) -> bool:
        """Whether its kernel takes a workspace of its own."""
        return self.is_cooperative or self.ending is not None or bool(self.tiles and self.tiles.scratch_bytes)

    @property
    def known_rows(self) -> int | None:
        """The row count, or the most that it is assumed to be."""
        return self.phase.rows.static or attribute(self.axes["rows"], "bound")

    @property
    def row_blocks(self) -> int | None:
        """The most blocks that can lie along x, or None if that grows with a run-time row count."""
        for loop in self.bound_to("blockIdx.x", role="rows"):
            rows = self.known_rows
            return loop.extent or (rows and -(-rows // loop.stride))
        return 1

    @cached_property
    def layout(self) -> ThreadLayout:
        first = next((loop for name in THREAD_INDICES for loop in self.bound_to(name) if loop.extent != 1), None)
        is_across = first and first.role == "rows" and self.threads > 1
        return ThreadLayout(self.threads, self.rows_per_block, self.rows_per_block if is_across else 1)

    @property
    def sharing(self) -> list[Loop]:
        """The loops that deal a row's columns to blocks."""
        return [loop for loop in self.bound_to(*CLUSTER_INDICES, *BLOCK_INDICES, role="columns") if loop.extent != 1]

    @property
    def row_loop(self) -> Loop | None:
        """The loop in which a block takes one row after another."""
        return next(iter(self.bound_to("serial", role="rows")), None)

    @property
    def slab(self) -> int:
        """The columns between a block's first and its last."""
        return self.sharing[0].stride if self.sharing else self.alignment.padded_width

    @property
    def chunk(self) -> int:
        """The columns of one iteration of the serial loop, which is what one stage of a ring holds."""
        return min([self.slab, *(loop.stride for loop in self.bound_to("serial", role="columns"))])

    @cached_property
    def consecutive_columns(self) -> int:
        """How many consecutive columns a thread takes in consecutive tiles, where its vectors lie across rows."""
        last, run = self.columns[-1], self.columns[-1].extent or 1
        if self.bound_to("unroll", role="columns")[-1:] != [last] or run not in (2, 4, 8, 16):
            return 1
        is_even = all(loop.stride % run == 0 for loop in self.columns[:-1])
        return run if is_even and all(len(iteration.offsets) % run == 0 for iteration in self.iterations) else 1

    @property
    def max_rows(self) -> int | None:
        """The most rows that the loops reach, or None if they run until the rows end."""
        outermost = self.rows[0]
        if self.tiles:
            return self.tiles.max_rows
        if self.joins:  # the launch's min_grid guards these
            return None
        if outermost.extent is not None:
            return outermost.extent * outermost.stride
        return None if outermost.to == "serial" else attribute(self.axes["rows"], "bound")

    @cached_property
    def iterations(self) -> list[Iteration]:
        serial, unrolled = (self.bound_to(name, role="columns") for name in IN_THREAD)
        iterations = []
        for outer in _points(serial):
            inner = [point for point in _points(unrolled) if self._is_inside(outer | point)]
            iterations.append(Iteration(sum(outer.values()), tuple(sum(point.values()) for point in inner)))
        return iterations

    def memory_of(self, access: Access) -> str:
        placement = self.placements.get(access.buffer)
        if placement is None or not access.column_part:
            return "streamed"
        movable = self.alignment.has_window(access) or placement.memory not in ("shared", "ring")
        return placement.memory if movable and not access.is_gathered else "streamed"

    def sweeps_reading(self, access: Access) -> list[int]:
        return self.phase.sweeps_reading(access, is_shared=bool(self.sharing))

    @cached_property
    def cached_iterations(self) -> int:
        """How many iterations along the row, from its first on, keep the rows that are placed as 'cached'."""
        stages = [each.stages for each in self.placements.values() if each.memory == "cached"]
        return min([len(self.iterations), *stages]) if stages else 0

    def skips_masked(self, access: Access) -> bool:
        """Whether vectors of this load that its mask rules out are not read. Bulk copies read everything."""
        is_transposed = self.alignment.is_transposed(access, self.consecutive_columns)
        return access in self.phase.masks and self.memory_of(access) not in ("shared", "ring") and not is_transposed

    def goes_backwards(self, level: int) -> bool:
        """Whether a sweep starts at the row's end, which the sweep before it has just left in the L2 cache.

        One with a reduction does not, since that would change the order of its terms. Scans have their own direction.
        """
        sweep = self.phase.sweeps[level]
        if sweep.prefixes or any(node.op == "scan" for node in sweep.nodes):
            return self.phase.scans_backwards
        is_streamed = not (self.held_in("ring") or self.held_in("shared")) and len(self.iterations) > 1
        return level > 0 and is_streamed and not self.phase.sweeps[level].reductions

    def held_in(self, memory: str) -> list[Access]:
        return [access for access in self.phase.loads if self.memory_of(access) == memory and access.column_part]

    def _is_inside(self, point: dict[Loop, int]) -> bool:
        return all(sum(point[loop] for loop in loops) < limit for loops, limit in self._limits)

    def _find_axes(self, binds: list[ir.Operation]) -> dict[str, ir.Operation]:
        axes: dict[str, ir.Operation] = {}
        for op in binds:
            while op.name != "red.axis":
                op = _defined_by(op.operands[0], op, "red.split", "red.axis")
            if axes.setdefault(attribute(op, "role"), op) != op:
                raise refuse(op, f"this phase already has an axis of {attribute(op, 'role')}")
        for role in (role for role in ("rows", "columns") if role not in axes):
            raise refuse(self.op, f"this phase has no loop over its {role}")
        return axes

    def _read_inner(self, binds: list[ir.Operation]) -> tuple[int | None, list[ir.Operation]]:
        """Returns the terms in each iteration of an inner fold's loop, if it has one, and the other axes' binds."""
        if "inner" not in self.axes:
            return None, binds
        loops = self._walk(self.axes["inner"].result, "inner", None, 1, True)
        if [loop.to for loop in loops] not in (["unroll"], ["serial"], ["serial", "unroll"]):
            raise refuse(self.axes["inner"], "inner folds are bound to serial, to unroll, or to both in that order")
        own = [loop.op for loop in loops]
        return loops[0].stride if loops[0].to == "serial" else None, [bind for bind in binds if bind not in own]

    def _read_vector(self, binds: list[ir.Operation]) -> tuple[int, str]:
        """Its width, and the role of its axis."""
        found = 1, "columns"
        for count, bind in enumerate(bind for bind in binds if attribute(bind, "to") == "vector"):
            split = producer(bind.operands[0], "red.split")
            axis = split and producer(split.operands[0], "red.axis")
            if count or not (split and axis and "factor" in split.attributes) or bind.operands[0] != split.results[1]:
                raise refuse(bind, "a phase has one vector: the inner part of an axis's first split, by a 'factor'")
            found = factor, _ = attribute(split, "factor"), attribute(axis, "role")
            if factor & (factor - 1) or factor > 32:
                raise refuse(split, f"a vector of {factor} elements is not possible; use a power of two up to 32")
        return found

    def _walk(self, axis: ir.Value, role: str, extent: int | None, stride: int, outermost: bool) -> list[Loop]:
        """The loops under `axis`, by falling stride."""
        users = [use.owner.operation for use in axis.uses]
        if len(users) != 1:
            raise refuse(axis, f"an axis must be split or bound exactly once, but this one is used {len(users)} times")
        (op,) = users
        if op.name == "red.bind":
            return [Loop(op, role, attribute(op, "to"), extent, stride)]
        if op.name != "red.split":
            raise refuse(op, f"'{op.name}' cannot take an axis")
        outer, inner = attribute(op, "parts"), attribute(op, "factor")
        if extent is None and inner is None:
            raise refuse(op, f"the {role} axis has no fixed extent, so split it by a 'factor', not into 'parts'")
        if extent is not None:
            outer, inner = outer or -(-extent // inner), inner or -(-extent // outer)
        loops = self._walk(op.results[0], role, outer, stride * inner, outermost)
        loops = [*loops, *self._walk(op.results[1], role, inner, stride, False)]  # a limit may hold the first list
        if extent is not None and outer * inner != extent and not outermost:
            if role == "rows" or any(loop.to not in IN_THREAD for loop in loops):
                raise refuse(op, f"{outer} x {inner} overshoots an inner axis of extent {extent}; use a divisor")
            self._limits.append((loops, extent * stride))
        return loops

    def _read_placements(self, function: Host) -> dict[Buffer, Placement]:
        placements: dict[Buffer, Placement] = {}
        for op in users(self.op.result, "red.place"):
            buffer = function.readable.get(op.operands[1])
            if buffer is None or buffer in placements:
                raise refuse(op, "only an argument or a cut can be placed, and only once in a phase")
            placements[buffer] = Placement(op, attribute(op, "memory"), attribute(op, "stages", 1))
        return placements


def read_domains(function: Host) -> list[Domain]:
    """The domain of each phase, in the order in which they run."""
    phases = children(function.op, "red.phase")
    if [op.attributes["kernel"].value for op in phases] != list(function.kernels):
        hint = (
            f"give a 'red.phase' to {', '.join(function.kernels)}, in order"
            if phases
            else "run red-split-domains first"
        )
        raise refuse(function.op, f"each kernel needs its loops; {hint}")
    domains = [Domain(function, op) for op in phases]
    for op in children(function.op, "red.bind"):
        if not list(op.result.uses):
            raise refuse(op, "this loop belongs to no phase; list it in a 'red.phase', or remove its axis")
    for earlier, domain in zip([None, *domains], domains):
        if domain.joins:
            if earlier is None or not earlier.phase.partials:
                raise refuse(domain.op, "only the phase after one that keeps column partials can join its kernel")
            earlier.ending, domain.joined = domain, earlier
    return domains


def scheduled_domains(module: ir.Operation) -> list[Domain]:
    """The domains of all functions of a module that have their loops."""
    return [domain for function in hosts(module) if is_scheduled(function.op) for domain in read_domains(function)]


def replace_loops(phase: ir.Operation, loops: list[ir.Value]) -> ir.Operation:
    """Replaces a `red.phase` by one with these loops."""
    with ir.InsertionPoint(phase), phase.location:
        changed = create("red.phase", loops, [phase.result.type], attributes(phase))
    phase.result.replace_all_uses_with(changed.result)
    phase.erase()
    return changed


def _defined_by(value: ir.Value, user: ir.Operation, *names: str) -> ir.Operation:
    op = producer(value)
    if op is None or op.name not in names:
        raise refuse(user, f"an operand of '{user.name}' must come from {' or '.join(names)}")
    return op


def _points(loops: list[Loop]) -> Iterator[dict[Loop, int]]:
    """Every combination of the loops' indices, each times its stride."""
    ranges = [range(0, (loop.extent or 1) * loop.stride, loop.stride) for loop in loops]
    return (dict(zip(loops, point)) for point in itertools.product(*ranges))
