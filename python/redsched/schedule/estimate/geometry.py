"""How many threads and blocks a schedule gives a phase, and how much of a row each thread takes."""

from __future__ import annotations

import math

from redsched.dialect.shapes.extents import Extent
from redsched.kernels.layout import ThreadLayout
from redsched.kernels.phase import Phase
from redsched.schedule.classes import ROW_CLASSES
from redsched.schedule.heuristics.chooser import expected_rows
from redsched.schedule.options import Schedule, triple
from redsched.target import WARP

# Where the kernel serves any large number of rows, it is judged at this many elements, or else this many rows.
_TYPICAL_ELEMENTS, _TYPICAL_ROWS = 2**26, 2048
_TYPICAL_EXTENT = 64


def typical_rows(phase: Phase) -> int:
    """Returns the number of rows for which a phase's time is estimated."""
    rows = expected_rows(phase)
    if phase.rows.symbols and rows >= ROW_CLASSES[-1]:
        return max(phase.rows.factor * _TYPICAL_EXTENT // 2, _TYPICAL_ROWS, _TYPICAL_ELEMENTS // phase.width)
    return rows


def typical(phase: Phase, extent: Extent) -> int:
    """Returns the value that an extent or a stride is taken to have."""
    value = 1
    for known, size in ((phase.rows, typical_rows(phase)), (phase.columns, phase.width)):
        if known.symbols and (rest := extent.over(known)):
            value, extent = value * size, rest
    return int(value * extent.factor * _TYPICAL_EXTENT ** len(extent.symbols))


class Geometry:
    """The counts that follow from a complete schedule. `unroll` may be left open where the row is unrolled whole."""

    def __init__(self, phase: Phase, schedule: Schedule) -> None:
        self.along, self.memory = schedule.along or "columns", schedule.memory or "streamed"
        self.vector, self.stages = schedule.vector or 1, schedule.stages or 1
        self.threads, self.rows_per_block = math.prod(triple(schedule.threads or 1)), schedule.rows_per_block or 1
        self.cluster, self.spread = triple(schedule.cluster or 1)[0], schedule.spread or 1
        self.block, self.sharing = self.threads * self.rows_per_block, self.cluster * self.spread
        self.warps = math.ceil(self.block / WARP)
        self.is_cooperative = self.spread > 1 and bool(phase.reductions)

        # A tile is one vector of one thread.
        self.tile_rows, self.tile_columns = (self.vector, 1) if self.along == "rows" else (1, self.vector)
        self.rows = typical_rows(phase)
        self.row_blocks = math.ceil(self.rows / (self.rows_per_block * self.tile_rows))
        self.blocks = self.row_blocks * self.sharing
        self.run = schedule.run or 1
        self.tiles = self.run * math.ceil(phase.width / (self.tile_columns * self.threads * self.sharing * self.run))
        is_whole = self.memory == "registers" or phase.partials
        self.unroll = self.tiles if is_whole else min(self.tiles, schedule.unroll or 1)
        self.iterations = math.ceil(self.tiles / self.unroll)
        self.cached = min(1, self.stages / self.iterations) if self.memory == "cached" else 0  # the share of the row
        self.layout = ThreadLayout(
            self.threads, self.rows_per_block, self.rows_per_block if self.along == "rows" else 1
        )
        # The threads of a warp that lie side by side along the vector's axis.
        self.abreast = min(WARP, self.rows_per_block if self.along == "rows" else self.threads)
