"""Results with short, misaligned rows. A block's rows are one span of memory, which it gathers and stores whole.

Stored row by row, most sectors would be written in several pieces, and L2 takes each piece as a write of its own.
"""

from __future__ import annotations

import math
from dataclasses import replace

from redsched.passes.emit import nvvm
from redsched.passes.emit.control import when
from redsched.passes.emit.memory import stored_element
from redsched.passes.emit.scopes import RowScope

from redsched.dialect.lowered.values import Val
from redsched.kernels.access import WIDEST_ACCESS, Access


class Span:
    """From its creation on, the row's stores to `access` go to shared memory."""

    def __init__(self, row: RowScope, access: Access, turn: Val) -> None:
        frame = self._frame = row.frame
        self._dtype, region = access.buffer.dtype, frame.memory.spans[access]
        first, row_bytes = row.number - frame.thread_row, frame.width.resize("i32") * self._dtype.itemsize
        rows = (frame.wide(frame.phase.rows) - first).max(0).min(frame.domain.rows_per_block)
        self._bytes, self._most = rows.resize("i32") * row_bytes, region.pitch - WIDEST_ACCESS
        self._target = frame.buffers[access.buffer].offset(first * row_bytes.resize("i64"))
        # The copy lies as far past a boundary as the original, so what is aligned in one is aligned in the other.
        self._skew = self._target.cast("llvm.ptrtoint", "i32") & (WIDEST_ACCESS - 1)
        self._source = frame.shared.offset(turn % frame.memory.sets * region.pitch + region.offset + self._skew)
        own = self._source.offset(frame.thread_row.resize("i32") * row_bytes)
        row.windows[access] = replace(row.window(access), pointer=own)

    def store(self) -> None:
        """After a barrier. The elements before the first boundary and after the last take a thread each."""
        thread, threads = nvvm.thread_number(self._frame.block), math.prod(self._frame.block)
        size, lanes = self._dtype.itemsize, WIDEST_ACCESS // self._dtype.itemsize
        head = ((0 - self._skew) & (WIDEST_ACCESS - 1)).min(self._bytes)
        tail = head + ((self._bytes - head) & -WIDEST_ACCESS)
        for done in range(0, self._most, threads * WIDEST_ACCESS):
            position = head + thread * WIDEST_ACCESS + done
            self._move(position, tail, lanes)
        is_head = thread.lt(lanes)
        self._move(is_head.select(thread * size, tail + (thread - lanes) * size), is_head.select(head, self._bytes), 0)

    def _move(self, position: Val, end: Val, lanes: int) -> None:
        with when(position.lt(end)):
            self._target.offset(position).store(self._source.offset(position).load(stored_element(self._dtype), lanes))
