"""Rows that the first sweep leaves in shared memory for the later ones.

Each thread keeps its own tiles, whatever their layout in global memory, and so needs no barrier.
"""

from __future__ import annotations

from collections.abc import Sequence

from redsched.passes.emit import nvvm
from redsched.passes.emit.memory import load_run, store_run, stored_element
from redsched.passes.emit.scopes import TileScope

from redsched.dialect.lowered.values import Val
from redsched.kernels.access import Access


def keep(scopes: Sequence[TileScope], access: Access, start: Val) -> None:
    """Stores the tiles of the iteration that begins at column `start`, once they are loaded."""
    for scope, slot in zip(scopes, _slots(scopes, access, start)):
        store_run(slot, scope.loaded[access])


def fetch(scopes: Sequence[TileScope], access: Access, start: Val) -> None:
    """Gives each tile of that iteration what `keep` has stored."""
    for scope, slot in zip(scopes, _slots(scopes, access, start)):
        scope.loaded[access] = load_run(slot, stored_element(access.buffer.dtype), scope.vector, False)


def _slots(scopes: Sequence[TileScope], access: Access, start: Val) -> list[Val]:
    """Slots lie as [iteration][tile][thread]."""
    frame = scopes[0].frame
    region, size = frame.memory.caches[access], frame.domain.vector * access.buffer.dtype.itemsize
    iteration = (start // frame.domain.chunk).resize("i32")
    first = frame.shared.offset(iteration * region.pitch + nvvm.thread_number(frame.block) * size + region.offset)
    return [first.offset(number * frame.domain.layout.size * size) for number in range(len(scopes))]
