"""Rows that are contiguous in memory, in a kernel whose vectors lie across rows.

A thread's tiles of consecutive columns form a square. Each of its rows is moved by one access, and the square is turned
in registers. A result may then go through shared memory, so that each warp stores one long run of one row.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from redsched.passes.emit import nvvm
from redsched.passes.emit.control import all_of, guarded, when
from redsched.passes.emit.memory import load_run, store_run, stored_element, to_stored
from redsched.passes.emit.scopes import RowScope, TileScope, runs_of
from redsched.passes.emit.tiles import Tile

from redsched.dialect.lowered.values import Val, constant, elements, vector_of
from redsched.dialect.ops.loops import THREAD_INDICES
from redsched.kernels.access import Access
from redsched.kernels.alignment import Alignment
from redsched.kernels.body import Store
from redsched.loops.storage import Region


def _turned(vectors: Sequence[Val]) -> list[Val]:
    return [vector_of(line) for line in zip(*map(elements, vectors))]


def load(scopes: Sequence[TileScope], access: Access) -> None:
    """Gives each tile its vector."""
    element, read_only = stored_element(access.buffer.dtype), scopes[0].frame.is_read_only(access.buffer)
    for square in runs_of(scopes):
        valid, nothing = square[0].tile.valid, constant(0, element, len(square))
        if access.is_gathered:
            nearby = Alignment(square[0].frame.phase, len(square), "columns").nearby(access)
            assert nearby is not None
            bases = square[0].pointers(access, nearby.base)
            lines = [vector_of(square[0].load_nearby(access, nearby, base)) for base in bases]
        else:
            loads = (partial(load_run, each, element, len(square), read_only) for each in square[0].pointers(access))
            lines = [guarded(valid, each, nothing) for each in loads]
        for scope, vector in zip(square, _turned(lines)):
            scope.loaded[access] = vector


def store(scopes: Sequence[TileScope], stored: Store) -> None:
    for square in runs_of(scopes):
        lines = _turned([to_stored(scope.value(stored.value)).splat(scope.vector) for scope in square])
        corner = square[0]
        if region := corner.frame.memory.turned.get(stored.access):
            corner, lines = _swapped(corner, lines, region)
        pointers = corner.pointers(stored.access)
        with when(all_of(corner.row.live, corner.tile.valid)):
            for pointer, line in zip(pointers, lines):
                store_run(pointer, line)


def _swapped(corner: TileScope, lines: list[Val], region: Region) -> tuple[TileScope, list[Val]]:
    """Returns the first tile and the lines of another thread's square, such that neighbours follow the columns."""
    frame, domain = corner.frame, corner.frame.domain
    thread, piece = nvvm.thread_number(frame.block), region.pitch // (domain.threads + 1)
    own = thread % domain.rows_per_block, thread // domain.rows_per_block
    other = thread // domain.threads, thread % domain.threads

    def slots(row: Val, column: Val) -> list[Val]:
        first = frame.shared.offset(row * region.pitch + column * piece + region.offset)
        return [first.offset(lane * domain.rows_per_block * region.pitch) for lane in range(len(lines))]

    nvvm.block_barrier()  # the square before this one has been read
    for slot, line in zip(slots(*own), lines):
        slot.store(line)
    nvvm.block_barrier()
    lines = [slot.load(line.element, line.lanes) for slot, line in zip(slots(*other), lines)]
    down, along = (domain.bound_to(*THREAD_INDICES, role=role)[0].stride for role in ("rows", "columns"))
    row = RowScope(frame, corner.row.number - frame.thread_row + other[0].resize("i64") * down)
    first = corner.tile.first - corner.tile.reach.offset - frame.thread_column + other[1].resize(frame.index) * along
    return TileScope(row, Tile(frame.alignment, frame.width, first, corner.tile.reach)), lines
