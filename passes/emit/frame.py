"""What every part of one kernel shares: its parameters, its shared memory, and where this thread stands."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from redsched.passes.emit import nvvm
from redsched.passes.emit.divisions import Divisions

from redsched.dialect.function import Buffer
from redsched.dialect.lowered.values import Val, constant
from redsched.dialect.ops.loops import BLOCK_INDICES, CLUSTER_INDICES, THREAD_INDICES
from redsched.dialect.shapes.extents import ONE, Extent
from redsched.loops.domain import Domain
from redsched.loops.loop import Loop
from redsched.loops.storage import shared_layout
from redsched.plan import Triple
from redsched.target import WARP, Target


@dataclass(frozen=True)
class Parameters:
    buffers: dict[Buffer, Val]
    scratch: Val | None  # for a reduction over the grid
    symbols: list[Val]
    shared: Val
    block: Triple  # the kernel's, which a phase that joins it does not share
    divisions: Divisions


class Frame:
    def __init__(self, domain: Domain, target: Target, parameters: Parameters) -> None:
        self.domain, self.phase, self.alignment, self.target = domain, domain.phase, domain.alignment, target
        self.buffers, self.scratch, self.shared = parameters.buffers, parameters.scratch, parameters.shared
        self._symbols = parameters.symbols
        self.memory = shared_layout(domain)
        self.block = parameters.block
        self.index = self.phase.index_type.mlir
        self.divisions = parameters.divisions
        self.width = self.wide(self.phase.columns).resize(self.index)
        blocks = (*BLOCK_INDICES, *CLUSTER_INDICES)
        self.block_row = self._position("rows", blocks, "i64")
        self.thread_row = self._position("rows", THREAD_INDICES, "i64")
        self.block_column = self._position("columns", blocks, self.index)
        self.thread_column = self._position("columns", THREAD_INDICES, self.index)

        self.neighbours = self._neighbours()

    def _neighbours(self) -> tuple[Val, Val] | None:
        """Whether the lanes before and after this one take the vectors before and after its own, where any do."""
        domain, stores = self.domain, [store.access for store in self.phase.stores]
        along = [each for each in domain.bound_to("threadIdx.x", role="columns") if each.stride == domain.vector]
        is_needed = any(self.alignment.has_window(each) and not self.alignment.is_aligned(each) for each in stores)
        if not (along and is_needed) or domain.joins or math.prod(self.block) % WARP:
            return None
        x, lane = nvvm.read("tid.x"), nvvm.thread_number(self.block) % WARP
        return x.ne(0) & lane.ne(0), x.ne(self.block[0] - 1) & lane.ne(WARP - 1)

    def extent(self, extent: Extent) -> Val | int:
        value: Val | int = extent.factor
        for symbol in extent.symbols:
            value = self._symbols[symbol] * value
        return value

    def wide(self, extent: Extent) -> Val:
        return constant(0, "i64").like(self.extent(extent))

    def hidden_zero(self, buffer: Buffer) -> Val:
        """An i32 of 0 that no compiler can see through: the top bit of an address."""
        return (self.buffers[buffer].cast("llvm.ptrtoint", "i64") >> 63).resize("i32")

    def is_read_only(self, buffer: Buffer) -> bool:
        """Whether no result can share its memory, so that it may be read through the non-coherent cache."""
        outputs = self.phase.function.outputs
        if self.domain.overlaps:  # such a load could be moved above the wait for the kernel that writes it
            return False
        if self.domain.joins and buffer in self.phase.function.cuts:  # this very kernel wrote it
            return False
        return all((buffer.shape, buffer.dtype.itemsize) != (out.shape, out.dtype.itemsize) for out in outputs)

    def _position(self, role: str, names: Sequence[str], element: str) -> Val:
        """The part of the row or the column that comes from the loops bound to these indices."""
        loops = [each for each in self.domain.bound_to(*names, role=role) if each.extent != 1 or self._grows(each)]
        terms = [self._index(each).resize(element) * each.stride for each in loops]
        return sum(terms[1:], terms[0]) if terms else constant(0, element)

    def _grows(self, bound: Loop) -> bool:
        """Whether it has more blocks than its extent: all of a kernel that it joins, or so many for each group."""
        return (self.domain.joins or self.phase.row_groups != ONE) and bound.to == "blockIdx.x"

    def row_step(self, rows: Loop) -> Val:
        """How many rows all blocks take in one iteration of the loop over rows."""
        if not (self.phase.resident or self.domain.joins):
            return constant(rows.stride, "i64")
        resident = self.phase.resident and self.phase.resident * self.phase.row_groups
        count = self.wide(resident) if resident else nvvm.read("nctaid.x").resize("i64")
        return count * self.domain.bound_to("blockIdx.x")[0].stride

    def _index(self, bound: Loop) -> Val:
        dim = bound.to[-1]
        size = self.domain.cluster["xyz".index(dim)]
        if bound.to in THREAD_INDICES and self.domain.joins:
            before = math.prod(self.domain.block[: "xyz".index(dim)])
            return nvvm.thread_number(self.block) // before % (bound.extent or 1)
        if bound.to in THREAD_INDICES:
            return nvvm.read(f"tid.{dim}")
        if bound.to in BLOCK_INDICES:
            return nvvm.read(f"ctaid.{dim}") // size
        return nvvm.index_in_cluster(dim, size)
