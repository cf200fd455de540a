"""The layout of a kernel's shared memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from redsched.dtypes import DType, int32, int64
from redsched.schedule.alignment import WIDEST_ACCESS
from redsched.schedule.domain import Domain
from redsched.schedule.graph import Access

WARP = 32
BARRIER_BYTES = 8


def state_types(kind: str, dtype: DType, width: int) -> tuple[DType, ...]:
    """The accumulators of a reduction."""
    if kind in ("argmax", "argmin"):
        return dtype.compute, index_type(width)
    if kind in ("any", "all"):
        return (int32,)
    return (dtype.compute,) * (2 if kind == "max_sum_exp" else 1)


def index_type(width: int) -> DType:
    """A type that holds the byte offset of any column, with room for overshooting loops."""
    return int32 if width < 2**26 else int64


def slot_words(state_bytes: int) -> int:
    """The 32-bit words of a slot, which is moved in whole accesses of 1, 2 or 4 words."""
    words = state_bytes // 4
    return words if words <= 2 else round_up(words, 4)


def shuffle_lanes(threads: int) -> int:
    """The largest group of lanes that lies within one warp and one row, wherever the row begins."""
    return math.gcd(threads, WARP)


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


@dataclass(frozen=True)
class Region:
    offset: int
    pitch: int  # the bytes of one row of a slab, or of one set of slots


class SharedLayout:
    """Slabs of [stage][row], then each sweep's exchange slots, then the barriers.

    When blocks loop over rows, consecutive exchanges alternate between two sets of slots. A thread can run at most one
    exchange ahead of the others, so it never overwrites a slot that is still being read.
    """

    def __init__(self, domain: Domain) -> None:
        phase, self.bytes = domain.phase, 0
        held = domain.held_in("shared")
        self.stages = max((domain.placements[access.buffer].stages for access in held), default=0)
        self.sets = 2 if domain.row_loop else 1

        self.slabs: dict[Access, Region] = {}
        for access in held:
            spare = 0 if domain.alignment.starts_on_boundary(access) else WIDEST_ACCESS
            pitch = round_up(domain.slab * access.buffer.dtype.itemsize, WIDEST_ACCESS) + spare
            self.slabs[access] = Region(self._take(pitch * domain.rows_per_block * self.stages, 128), pitch)

        self.slots: dict[int, Region] = {}
        senders = domain.threads // shuffle_lanes(domain.threads) * domain.blocks
        for level, sweep in enumerate(phase.sweeps):
            if sweep.reductions and senders > 1:
                types = [state_types(node.detail, node.dtype, phase.width) for node in sweep.reductions]
                pitch = 4 * slot_words(_total_bytes(types)) * senders * domain.rows_per_block
                self.slots[level] = Region(self._take(pitch * self.sets, WIDEST_ACCESS), pitch)

        self.exchanges = len(self.slots) * self.sets if domain.blocks > 1 else 0
        self.exchange_barriers = self._take(self.exchanges * BARRIER_BYTES, BARRIER_BYTES)
        self.copy_barriers = self._take(self.stages * BARRIER_BYTES, BARRIER_BYTES)

    def _take(self, size: int, align: int) -> int:
        if size:
            self.bytes = round_up(self.bytes, align) + size
        return self.bytes - size


def _total_bytes(types: Sequence[Sequence[DType]]) -> int:
    return sum(dtype.itemsize for group in types for dtype in group)
