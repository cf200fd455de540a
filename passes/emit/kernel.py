"""The `gpu.func` of one phase: its rows, their sweeps, and the copies and exchanges between them."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir
from redsched.passes.emit import nvvm
from redsched.passes.emit.combiners import Combiner, State, make_combiner
from redsched.passes.emit.control import all_of, loop, when
from redsched.passes.emit.memory import stored_element
from redsched.passes.emit.scopes import Parameters, RowScope, TileScope
from redsched.passes.emit.tiles import Run, Tile, runs
from redsched.passes.emit.values import (
    GLOBAL,
    SHARED,
    Val,
    constant,
    constants_in,
    emit,
    emit_effect,
    make_struct,
    mlir_type,
    parsed,
    struct_fields,
    wrap,
)

from redsched.dialect.definition import BLOCK_INDICES, CLUSTER_INDICES, THREAD_INDICES
from redsched.dialect.function import Buffer
from redsched.dialect.syntax import FLAG, create, is_tensor
from redsched.schedule.domain import Domain, Loop
from redsched.schedule.graph import Access
from redsched.schedule.phases import Phase, Sweep
from redsched.schedule.storage import BARRIER_BYTES, SharedLayout, index_type, state_types
from redsched.schedule.target import Target


def parameters(phase: Phase) -> list[Buffer]:
    """The buffers and scalars that a phase's kernel takes. The run-time extents follow them."""
    used = {access.buffer for access in phase.loads + [store.access for store in phase.stores]}
    used |= {node.detail for node in phase.nodes if node.op == "scalar"}
    return sorted(used, key=lambda buffer: buffer.number)


def emit_kernel(name: str, domain: Domain, target: Target) -> None:
    buffers = parameters(domain.phase)
    kinds = [GLOBAL if is_tensor(buffer.value) else stored_element(buffer.dtype) for buffer in buffers]
    types = [mlir_type(kind) for kind in kinds + ["i64"] * domain.phase.function.symbols]
    memory = {
        "sym_name": f"{name}_shared",
        "global_type": parsed("!llvm.array<0 x i8>"),
        "linkage": parsed("#llvm.linkage<external>"),
        "addr_space": parsed("3 : i32"),
        "alignment": 128,
    }
    create("llvm.mlir.global", attrs=memory, regions=1)
    marks = {
        "sym_name": name,
        "function_type": ir.TypeAttr.get(ir.FunctionType.get(types, [])),
        "gpu.kernel": FLAG,
        "known_block_size": ir.DenseI32ArrayAttr.get(list(domain.block)),
    }
    entry = create("gpu.func", attrs=marks, regions=1).regions[0].blocks.append(*types)
    with ir.InsertionPoint(entry), constants_in(entry):
        arguments = [wrap(argument) for argument in entry.arguments]
        shared = emit("llvm.mlir.addressof", [], SHARED, 0, {"global_name": parsed(f"@{name}_shared")})
        _Kernel(Parameters(domain, target, dict(zip(buffers, arguments)), arguments[len(buffers) :]), shared).emit()
        emit_effect("gpu.return")


class _Kernel:
    def __init__(self, given: Parameters, shared: Val) -> None:
        self.given, self.shared = given, shared
        self.domain = domain = given.domain
        self.phase, self.layout = domain.phase, SharedLayout(domain)
        self.runs = list(runs(domain))
        index = index_type(self.phase.width).mlir
        self.block_row = self._position("rows", (*BLOCK_INDICES, *CLUSTER_INDICES), "i64")
        self.thread_row = self._position("rows", THREAD_INDICES, "i64")
        self.block_column = self._position("columns", CLUSTER_INDICES, index)
        self.thread_column = self._position("columns", THREAD_INDICES, index)
        self.row_in_block = nvvm.thread_number(domain.block) // domain.threads if domain.rows_per_block > 1 else 0

    def _position(self, role: str, names: Sequence[str], element: str) -> Val:
        """The part of the row or the column that comes from the loops bound to these indices."""
        loops = [each for each in self.domain.bound_to(*names, role=role) if each.extent != 1]
        terms = [self._index(each).resize(element) * each.stride for each in loops]
        return sum(terms[1:], terms[0]) if terms else constant(0, element)

    def _index(self, bound: Loop) -> Val:
        dim = bound.to[-1]
        size = self.domain.cluster["xyz".index(dim)]
        if bound.to in THREAD_INDICES:
            return nvvm.read(f"tid.{dim}")
        if bound.to in BLOCK_INDICES:
            return nvvm.read(f"ctaid.{dim}") // size
        if "preferred_cluster" in self.domain.op.attributes:  # the hardware's cluster may be the larger one
            return nvvm.read(f"ctaid.{dim}") % size
        return nvvm.read(f"cluster.ctaid.{dim}")

    def emit(self) -> None:
        layout = self.layout
        if layout.exchanges:
            emit_effect("red.cluster_open", [self.shared.offset(layout.exchange_barriers)], {"count": layout.exchanges})
        if layout.stages:
            marks = {"count": layout.stages, "copies": len(layout.slabs) * self.domain.rows_per_block}
            emit_effect("red.copy_open", [self.shared.offset(layout.copy_barriers)], marks)
        if self.domain.row_loop:
            self._walk_rows(self.domain.row_loop)
        else:
            row, zero = self.block_row + self.thread_row, constant(0, "i32")
            self._start_copies(row, zero)
            self._row(row, zero, zero, zero)

    def _walk_rows(self, rows: Loop) -> None:
        """The loop over rows. Its count is the same in every block that shares a row."""
        stages = self.layout.stages
        left = (self.given.wide(self.phase.rows) - self.block_row).max(0)
        count = (left + (rows.stride - 1)) // rows.stride
        count = count.min(rows.extent) if rows.extent else count
        first = self.block_row + self.thread_row
        for stage in range(stages):
            with when(count.gt(stage)):
                self._start_copies(first + stage * rows.stride, constant(stage, "i32"))
        if self.layout.exchanges:
            emit_effect("red.cluster_ready")

        def body(turn: Val, ring: list[Val]) -> list[Val]:
            stage, parity = ring or [constant(0, "i32")] * 2
            self._row(first + turn * rows.stride, turn.resize("i32"), stage, parity)
            if not stages:
                return []
            nvvm.block_barrier()  # every thread is done with this stage before it is refilled
            with when((turn + stages).lt(count)):
                self._start_copies(first + (turn + stages) * rows.stride, stage)
            wraps = stage.eq(stages - 1)
            return [(~wraps).select(stage + 1, 0), wraps.select(1 - parity, parity)]

        loop(constant(0, "i64"), count, 1, [constant(0, "i32")] * (2 if stages else 0), body)

    def _slab(self, access: Access, stage: Val) -> Val:
        region = self.layout.slabs[access]
        return self.shared.offset(
            (stage * self.domain.rows_per_block + self.row_in_block) * region.pitch + region.offset
        )

    def _copy_barrier(self, stage: Val) -> Val:
        return self.shared.offset(stage * BARRIER_BYTES + self.layout.copy_barriers)

    def _start_copies(self, number: Val, stage: Val) -> None:
        if not self.layout.slabs:
            return
        with when(self.thread_column.eq(0)):
            row = RowScope(self.given, number)
            for access in self.layout.slabs:
                slab, barrier = self._slab(access, stage), self._copy_barrier(stage)
                row.window(access).start_copy(self.block_column - row.shift, self.domain.slab, slab, barrier)

    def _row(self, number: Val, turn: Val, stage: Val, parity: Val) -> None:
        row = RowScope(self.given, number)
        first = self.block_column + self.thread_column - row.shift
        for access in self.layout.slabs:
            row.windows[access] = row.window(access).in_shared(self.block_column - row.shift, self._slab(access, stage))
        self._load_registers(row, first)
        # Loads of single elements go out now, behind the row's own, and before anything is overwritten.
        for node in self.phase.nodes:
            if node.op == "load" and not node.by_column and node.level == 0:
                row.value(node)
        if self.layout.slabs:
            emit_effect("red.copy_wait", [self._copy_barrier(stage), parity])
        for level, sweep in enumerate(self.phase.sweeps):
            self._sweep(row, first, level, sweep, turn)
        if narrow := [store for store in self.phase.stores if not store.by_column]:
            with when(all_of(row.live, (self.block_column + self.thread_column).eq(0))):
                for store in narrow:
                    row.store(store)

    def _open_windows(self, row: RowScope, accesses: list[Access]) -> None:
        for access in accesses:
            if access.is_contiguous and access not in row.windows:
                row.windows[access] = row.window(access)

    def _load_registers(self, row: RowScope, first: Val) -> None:
        held = self.domain.held_in("registers")
        self._open_windows(row, held)
        for reach in self.runs[0].reaches if held else ():
            scope = TileScope(row, Tile(self.domain, first, reach))
            for access in held:
                row.held[access, reach.offset] = scope.load(access)

    def _sweep(self, row: RowScope, first: Val, level: int, sweep: Sweep, turn: Val) -> None:
        row.prepare(sweep.nodes)
        self._open_windows(row, sweep.loads + [store.access for store in sweep.stores])
        combiners = [
            make_combiner(node.detail, [each.mlir for each in state_types(node.detail, node.dtype, self.phase.width)])
            for node in sweep.reductions
        ]
        states: Sequence[State | None] = [None] * len(combiners)
        for run in self.runs:
            states = self._run(row, first, sweep, run, combiners, states)
        if not combiners:
            return

        if self.layout.exchanges and not self.domain.row_loop and level == min(self.layout.slots):
            emit_effect("red.cluster_ready")  # as late as possible, so that it overlaps the first loads
        partials = _flatten(combiners, states)
        slots = self.layout.slots[level].offset if level in self.layout.slots else 0
        barriers = self.layout.exchange_barriers + sum(each < level for each in self.layout.slots) * (
            self.layout.sets * BARRIER_BYTES
        )
        marks = {
            "kinds": [node.detail for node in sweep.reductions],
            "threads": self.domain.threads,
            "rows": self.domain.rows_per_block,
            "blocks": self.domain.blocks,
        }
        with sweep.reductions[0].location:
            struct = make_struct(partials)
            operands = [struct, self.shared.offset(slots), self.shared.offset(barriers), turn]
            totals = struct_fields(emit("red.all_reduce", operands, struct.element, 0, marks))
        for node, combiner, state in zip(sweep.reductions, combiners, _regroup(combiners, totals)):
            row.set_totals(node, combiner.finish(state))

    def _run(
        self,
        row: RowScope,
        first: Val,
        sweep: Sweep,
        run: Run,
        combiners: list[Combiner],
        states: Sequence[State | None],
    ) -> list[State]:
        def turn(start: Val | int, states: Sequence[State | None]) -> list[State]:
            column = first + start
            scopes = [TileScope(row, Tile(self.domain, column, reach)) for reach in run.reaches]
            # A store might alias a later load, so the compiler could not move the loads up by itself.
            for scope in scopes:
                for node in sweep.nodes:
                    if node.op == "load":
                        scope.value(node)
            for scope in scopes:
                for store in sweep.stores:
                    scope.store(store)
            return [
                combiner.absorb(state, [scope.term(node.operands[0]) for scope in scopes])
                for node, combiner, state in zip(sweep.reductions, combiners, states)
            ]

        if run.count == 1:
            return turn(run.start, states)
        totals = loop(
            first.like(run.start),
            first.like(run.start + run.count * run.step),
            run.step,
            _flatten(combiners, states),
            lambda start, carried: _flatten(combiners, turn(start, _regroup(combiners, carried))),
        )
        return _regroup(combiners, totals)


def _flatten(combiners: list[Combiner], states: Sequence[State | None]) -> list[Val]:
    return [value for combiner, state in zip(combiners, states) for value in state or combiner.identity()]


def _regroup(combiners: list[Combiner], values: list[Val]) -> list[State]:
    left = iter(values)
    return [tuple(next(left) for _ in combiner.identity()) for combiner in combiners]
