"""Rows that are contiguous in memory, in a kernel whose vectors lie across rows.

A thread's tiles of consecutive columns form a square. Each of its rows is moved by one access, and the square is turned
in registers.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from redsched.passes.emit.control import all_of, guarded, when
from redsched.passes.emit.memory import load_run, store_run, stored_element, to_stored
from redsched.passes.emit.scopes import TileScope, runs_of

from redsched.dialect.lowered.values import Val, constant, elements, vector_of
from redsched.kernels.access import Access
from redsched.kernels.alignment import Alignment
from redsched.kernels.body import Store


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
        pointers = square[0].pointers(stored.access)
        with when(all_of(square[0].row.live, square[0].tile.valid)):
            for pointer, line in zip(pointers, lines):
                store_run(pointer, line)
