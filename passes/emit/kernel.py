"""The `gpu.func` of one phase: its parameters, its predicate, and the way that it takes its rows."""

from __future__ import annotations

import math
from functools import partial

import numpy as np
from mlir import ir
from redsched.passes.emit import nvvm, staging
from redsched.passes.emit.control import Condition, guarded, loop, when
from redsched.passes.emit.divisions import Divisions
from redsched.passes.emit.floats import element_of
from redsched.passes.emit.frame import Frame, Parameters
from redsched.passes.emit.memory import stored_element
from redsched.passes.emit.products.kernel import emit_products
from redsched.passes.emit.scatters import counting_in_block
from redsched.passes.emit.scopes import RowScope
from redsched.passes.emit.sweeps import Sweeper

from redsched.dialect.function import Buffer
from redsched.dialect.lowered.values import (
    GLOBAL,
    SHARED,
    Val,
    constant,
    constants_in,
    emit,
    emit_effect,
    mlir_type,
    parsed,
)
from redsched.dialect.syntax import FLAG, create, is_tensor, table_value
from redsched.kernels.tiling import PANEL_ALIGN
from redsched.loops.domain import Domain
from redsched.loops.loop import Loop
from redsched.loops.storage import shared_bytes
from redsched.schedule.heuristics.chooser import THREADS_PER_SM_ALONG_ROWS, expected_rows
from redsched.target import MAX_THREADS, WARP, Target


def _used_buffers(domain: Domain) -> list[Buffer]:
    phases = [each.phase for each in (domain, domain.ending) if each]
    used = {access.buffer for phase in phases for access in phase.accesses}
    used |= {node.detail for phase in phases for node in phase.nodes if node.op == "scalar"}
    return sorted(used, key=lambda buffer: buffer.number)


def parameters(domain: Domain) -> list[Buffer]:
    """The buffers and scalars that a phase's kernel takes. Any scratch for the grid, and the extents, follow them."""
    return [buffer for buffer in _used_buffers(domain) if buffer not in domain.phase.function.tables]


def _define_table(name: str, table: Buffer) -> str:
    """Puts a table's bytes into global memory, under that name, and returns the name."""
    data = table_value(table.value.owner.operation).reshape(-1).view(np.int8)
    attrs = {
        "sym_name": name,
        "global_type": parsed(f"!llvm.array<{data.size} x i8>"),
        "value": ir.DenseElementsAttr.get(data),
        "constant": FLAG,
        "linkage": parsed("#llvm.linkage<internal>"),
        "addr_space": parsed("1 : i32"),
        "alignment": table.align,
    }
    create("llvm.mlir.global", attrs=attrs, regions=1)
    return name


def emit_kernel(name: str, domain: Domain, target: Target, divisions: Divisions) -> None:
    buffers, has_scratch = parameters(domain), domain.has_scratch
    kinds = [GLOBAL if is_tensor(buffer.value) else stored_element(buffer.dtype) for buffer in buffers]
    kinds += [GLOBAL] * has_scratch + ["i64"] * domain.phase.function.symbols
    types = list(map(mlir_type, kinds))
    memory = {
        "sym_name": f"{name}_shared",
        "global_type": parsed("!llvm.array<0 x i8>"),
        "linkage": parsed("#llvm.linkage<external>"),
        "addr_space": parsed("3 : i32"),
        "alignment": PANEL_ALIGN if domain.tiles else 128,
    }
    create("llvm.mlir.global", attrs=memory, regions=1)
    tables = {each: _define_table(f"{name}_{each.name}", each) for each in _used_buffers(domain) if each not in buffers}
    attrs = {
        "sym_name": name,
        "function_type": ir.TypeAttr.get(ir.FunctionType.get(types, [])),
        "gpu.kernel": FLAG,
        "known_block_size": ir.DenseI32ArrayAttr.get(list(domain.block)),
    }
    if blocks := _blocks_per_sm(domain, target):
        attrs["nvvm.minctasm"] = parsed(f"{min(blocks, 32)} : i32")
    entry = create("gpu.func", attrs=attrs, regions=1).regions[0].blocks.append(*types)
    with ir.InsertionPoint(entry), constants_in(entry):
        arguments = [Val(argument, kind) for argument, kind in zip(entry.arguments, kinds)]
        shared = emit("llvm.mlir.addressof", [], SHARED, 0, {"global_name": parsed(f"@{name}_shared")})
        scratch = arguments.pop(len(buffers)) if has_scratch else None
        pointers = dict(zip(buffers, arguments))
        for table, symbol in tables.items():
            pointers[table] = emit("llvm.mlir.addressof", [], GLOBAL, 0, {"global_name": parsed(f"@{symbol}")})
        given = Parameters(pointers, scratch, arguments[len(buffers) :], shared, domain.block, divisions)
        frame = Frame(domain, target, given)
        if domain.overlaps:
            nvvm.wait_for_earlier_kernels()
        if domain.tiles:
            emit_products(frame)
        else:
            with when(_has_work(frame)), counting_in_block(frame):
                _Kernel(frame).emit()
        if domain.ending and scratch:
            emit_effect("red.grid_barrier", [scratch])
            _Kernel(Frame(domain.ending, target, given)).emit()
        emit_effect("gpu.return")


def _blocks_per_sm(domain: Domain, target: Target) -> int | None:
    """The occupancy that ptxas should aim at. Left alone it aims at 32 registers, and delays loads to get there."""
    threads = math.prod(domain.block)
    if domain.tiles:
        return 1
    if domain.is_cooperative:  # the whole grid must be resident
        return min(math.ceil((domain.row_blocks or 1) * domain.spread / target.sms), target.threads_per_sm // threads)
    if domain.alignment.along == "rows":
        return max(1, THREADS_PER_SM_ALONG_ROWS // max(WARP, threads))
    if domain.phase.searches:  # one block should work while another waits for its cluster
        return 2 if threads <= MAX_THREADS // 2 and 2 * shared_bytes(domain) < target.shared_per_block else 1
    blocks = math.ceil(expected_rows(domain.phase) / domain.rows_per_block) * domain.blocks * domain.spread
    return 1 if blocks <= target.sms and not domain.phase.partials else None


def _has_work(frame: Frame) -> Condition:
    """False, in every block alike, if no store matters, or each would keep the argument whose memory it has."""
    if frame.phase.predicate is None:
        return True
    work = RowScope(frame, constant(0, "i64")).value(frame.phase.predicate)
    for store in frame.phase.keeping:
        buffers = store.access.buffer, store.value.operands[2].detail.buffer
        new, old = (frame.buffers[buffer].cast("llvm.ptrtoint", "i64") for buffer in buffers)
        work |= new.ne(old)
    return work


class _Kernel:
    def __init__(self, frame: Frame) -> None:
        self.frame, self.domain, self.phase, self.memory = frame, frame.domain, frame.phase, frame.memory
        memory = self.memory
        if memory.exchanges:
            attrs = {"count": memory.exchanges}
            emit_effect("red.cluster_open", [frame.shared.offset(memory.exchange_barriers)], attrs)
        self.sweeper = Sweeper(frame)
        self.slabs, self.partials = self.sweeper.slabs, self.sweeper.partials

    def emit(self) -> None:
        if self.domain.row_loop:
            self._walk_rows(self.domain.row_loop)
        else:
            row, zero = self.frame.block_row + self.frame.thread_row, constant(0, "i32")
            self._start_slabs(row, zero)
            self.sweeper.take_row(RowScope(self.frame, row), zero, zero, zero)

    def _walk_rows(self, rows: Loop) -> None:
        """The loop over rows. Its count is the same in every block that shares a row."""
        frame, stages, step = self.frame, self.slabs.count if self.slabs else 0, self.frame.row_step(rows)
        left = (frame.wide(self.phase.rows) - frame.block_row).max(0)
        count = (left + step - 1) // step
        count = count.min(rows.extent) if rows.extent else count
        first = frame.block_row + frame.thread_row
        # A row's own scalars are loaded one iteration early, or every iteration would begin by waiting for memory.
        early = [node for node in self.sweeper.scalar_loads if all(source.op == "row" for source in node.operands)]
        early = early if frame.alignment.along == "columns" else []
        # Short rows take no longer than a load does. Their stages are refilled before the stores, for which a release
        # would wait, and their scalars are asked into L2 earlier still. For long rows that only costs registers.
        is_hurried = bool(stages and self.partials and self.domain.rows_per_block > 1)

        def start(number: Val, stage: Val) -> None:
            self._start_slabs(number, stage)
            if is_hurried:
                staging.prefetch_scalars(RowScope(frame, number + step), early)

        for stage in range(stages):
            with when(count.gt(stage)):
                start(first + step * stage, constant(stage, "i32"))
        before = RowScope(frame, first)
        column = frame.block_column + frame.thread_column - before.shift  # with partials, the same for every row
        if self.partials:
            self.sweeper.load_registers(before, column, [a for a in self.domain.held_in("registers") if not a.by_row])
        if self.memory.exchanges:
            emit_effect("red.cluster_ready")

        zeros = [constant(0, element_of(node.dtype)) for node in early]
        fetched = [
            guarded(count.gt(0), partial(RowScope(frame, first).value, node), zero) for node, zero in zip(early, zeros)
        ]
        totals = self.partials.values if self.partials else {}

        def body(iteration: Val, carried: list[Val]) -> list[Val]:
            stage, parity, *rest = carried
            row, following = RowScope(frame, first + iteration * step), RowScope(frame, first + (iteration + 1) * step)
            row.known |= zip(early, rest)
            row.held |= before.held
            totals.update(zip(totals, rest[len(early) :]))

            def load_scalars() -> list[Val]:
                """The first call builds the loads."""
                return [following.value(node) for node in early]

            def refill() -> None:
                staging.release()
                with when((iteration + stages).lt(count)):
                    start(first + (iteration + stages) * step, stage)
                load_scalars()

            if not is_hurried:
                load_scalars()
            staging.prefetch(following)
            self.sweeper.take_row(row, iteration.resize("i32"), stage, parity, refill if is_hurried else None)
            if stages and not is_hurried:
                refill()
            if stages:
                wraps = stage.eq(stages - 1)
                stage, parity = (~wraps).select(stage + 1, 0), wraps.select(1 - parity, parity)
            return [stage, parity, *load_scalars(), *totals.values()]

        ended = loop(constant(0, "i64"), count, 1, [constant(0, "i32")] * 2 + fetched + list(totals.values()), body)
        if self.partials:
            totals.update(zip(totals, ended[2 + len(early) :]))
            after = RowScope(frame, first)
            after.open_windows([store.access for store in self.phase.partials])
            self.partials.store(self.sweeper.tiles(after, column, self.sweeper.stretches[0]))

    def _start_slabs(self, number: Val, stage: Val) -> None:
        if self.slabs:
            with when(self.frame.thread_column.eq(0)):
                self.slabs.start(RowScope(self.frame, number), stage, 0, self.domain.slab)
