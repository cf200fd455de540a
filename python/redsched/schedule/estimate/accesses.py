"""What a load or a store costs: its instructions, the cache lines that a warp touches, and its runs in memory."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from redsched.dialect.shapes.extents import ONE, product
from redsched.kernels.access import WIDEST_ACCESS, Access
from redsched.kernels.alignment import Alignment
from redsched.kernels.digits import Linear
from redsched.kernels.graph import Node
from redsched.kernels.phase import Phase
from redsched.schedule.estimate.geometry import Geometry, typical, typical_rows
from redsched.target import WARP

LINE_BYTES, SECTOR_BYTES = 128, 32
_SOME_WARP = 3  # the first would find even odd rows aligned
_ARBITRARY = 977  # computed indices are taken to jump by this much


@dataclass(frozen=True)
class TileCost:
    """The cost of one access for one tile."""

    instructions: float  # of a thread
    lines: float  # that a warp's instructions touch, each counted once for each instruction
    words: float  # the registers that hold it
    addresses: float = 0  # that are computed for it alone
    waste: float = 0  # the bytes of its sectors that a warp's instruction leaves to others, for each that it moves
    is_halved: bool = False  # whether the same thread's next instruction takes those


def tile_cost(alignment: Alignment, access: Access, abreast: int, run: int) -> TileCost:
    """Returns the cost of an access in a warp that has `abreast` threads side by side along the vector's axis."""
    cost = _cost_once(alignment, access, abreast, run)
    return replace(cost, instructions=cost.instructions * access.repeats, lines=cost.lines * access.repeats)


def _cost_once(alignment: Alignment, access: Access, abreast: int, run: int) -> TileCost:
    phase, vector, size = alignment.phase, alignment.vector, access.buffer.dtype.itemsize
    threads = np.arange(WARP)[:, None]
    near, far = (
        threads % abreast * vector + np.arange(vector),
        (threads // abreast + WARP // abreast * _SOME_WARP) * run,
    )
    if alignment.along == "columns" and alignment.is_ragged and not access.is_contiguous:
        near = near + far % vector  # each row's vectors have a shift of their own
    rows, columns = (near, far) if alignment.along == "rows" else (far, near)
    offsets = np.broadcast_to(_offsets(phase, access.offset, rows, columns) * size, near.shape)
    digits = [digit for digit, _ in access.offset if digit.source.by_column or not access.column_part]
    address = 1 + sum(1 if digit.step == ONE and digit.is_leading else 4 for digit in digits)
    pattern, words = alignment.pattern(access), max(1, vector * size / 4)
    turning = vector / 2 if size < 4 and pattern != "same" else 0  # to pack lanes into words
    if alignment.is_transposed(access, run):
        count = vector * math.ceil(run * size / WIDEST_ACCESS) / run
        lines, waste = _footprint(offsets[:, 0], run * size)
        return TileCost(
            count + vector * address / run + turning,
            count * lines,
            words,
            vector / run,
            waste,
            run * size > WIDEST_ACCESS,
        )
    if nearby := alignment.nearby(access):
        words = 1 if pattern == "same" else words
        count = len(set(nearby.offsets)) / nearby.granule  # other accesses may take the rest of its granules
        lines, waste = _footprint(offsets[:, 0], nearby.granule * size)
        return TileCost(count * (1 + address / len(nearby.starts)) + turning, count * lines, words, 0, waste)
    if pattern == "scattered":
        lines, waste = _footprint(offsets[:, 0], size)
        return TileCost(vector * (1 + address), vector * lines, vector * max(1, size / 4), vector, waste)
    lanes = 1 if pattern == "same" else vector
    count = math.ceil(lanes * size / WIDEST_ACCESS)
    lines, waste = _footprint(offsets[:, 0] // alignment.granule(access) * alignment.granule(access), lanes * size)
    lines = max(count * lines, lanes * size / 4)  # a line's worth of bytes is returned in a cycle
    if pattern != "window":
        return TileCost(count + address, lines, max(1, lanes * size / 4), 1, waste, count > 1)
    waste = 0 if alignment.is_ragged and count == 1 else waste  # short odd rows are stored as one span
    return TileCost(count if alignment.is_aligned(access) else count + 6, lines, words, 0, waste, count > 1)


def _footprint(starts: np.ndarray, size: int) -> tuple[float, float]:
    """Returns the lines that one instruction of a warp touches, and its waste, where each thread moves `size` bytes."""
    places = set(starts.tolist())
    sectors, lines = ({place // unit for place in places} for unit in (SECTOR_BYTES, LINE_BYTES))
    return len(lines), max(0, len(sectors) * SECTOR_BYTES / (len(places) * min(size, WIDEST_ACCESS)) - 1)


def _offsets(phase: Phase, terms: Linear, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    def index(node: Node) -> np.ndarray:
        if node.op in ("row", "column"):
            return rows if node.op == "row" else columns
        if node.op == "linear":
            return _offsets(phase, node.detail, rows, columns)
        if node.op == "load":
            return _offsets(phase, node.detail.offset, rows, columns) * _ARBITRARY
        return sum(map(index, [each for each in node.operands if each.by_row or each.by_column][-1:]), 0 * rows)

    total = 0 * rows
    for digit, weight in terms:
        step, extent = (max(1, typical(phase, each)) for each in (digit.step, digit.extent))
        total = total + index(digit.source) // step % extent * min(typical(phase, weight), 2**40)
    return total


def distinct_bytes(phase: Phase, access: Access) -> float:
    """Returns how many bytes the whole phase touches through an access."""
    elements = (typical_rows(phase) if access.by_row else 1) * (phase.width if access.column_part else 1)
    reached = product(digit.extent for digit, _ in access.offset if digit.source.op != "constant")
    mask = phase.masks.get(access)
    share = 0.5 if mask and mask.condition.by_row else 1
    return share * min(elements * access.repeats, typical(phase, reached)) * access.buffer.dtype.itemsize


class Stride(NamedTuple):
    """How far an access moves with one digit of the row or the column, at typical sizes."""

    elements: int
    source: str  # "row" or "column"
    extent: int
    step: int


def strides_of(phase: Phase, access: Access) -> list[Stride]:
    """Returns them from the shortest to the longest."""
    strides = (
        Stride(abs(typical(phase, weight)), digit.source.op, typical(phase, digit.extent), typical(phase, digit.step))
        for digit, weight in access.offset
        if digit.source.op in ("row", "column")
    )
    return sorted(strides, key=lambda stride: stride.elements)


def run_bytes(access: Access, strides: list[Stride], geometry: Geometry) -> float:
    """Returns how many consecutive bytes a block touches at about the same time."""
    spans = {
        "row": geometry.rows_per_block * geometry.tile_rows,
        "column": geometry.threads * geometry.tile_columns * geometry.unroll,
    }
    size, run = access.buffer.dtype.itemsize, 1.0
    for stride in strides:
        if stride.elements > max(run, SECTOR_BYTES / size):
            break
        run = stride.elements * max(1, min(stride.extent, spans[stride.source] / stride.step))
    return max(1, run) * size
