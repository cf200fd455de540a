"""What a load or a store costs: its instructions, the cache lines that a warp touches, and its runs in memory."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from redsched.dialect.shapes.extents import ONE, product
from redsched.kernels.access import Access
from redsched.kernels.alignment import WIDEST_ACCESS, Alignment
from redsched.kernels.digits import Linear
from redsched.kernels.graph import Node, iterations
from redsched.kernels.phase import Phase
from redsched.schedule.estimate.geometry import Geometry, typical, typical_rows
from redsched.target import WARP

LINE_BYTES, SECTOR_BYTES = 128, 32
_ARBITRARY = 977  # computed indices are taken to jump by this much


@dataclass(frozen=True)
class TileCost:
    """The cost of one access for one tile."""

    instructions: float  # of a thread
    lines: float  # that a warp's instructions touch, each counted once for each instruction
    words: float  # the registers that hold it
    addresses: float = 0  # that are computed for it alone
    splits_sectors: bool = False  # whether each instruction of a warp leaves the rest of its sectors to another


def tile_cost(alignment: Alignment, access: Access, abreast: int, run: int) -> TileCost:
    """Returns the cost of an access in a warp that has `abreast` threads side by side along the vector's axis."""
    cost = _cost_once(alignment, access, abreast, run)
    times = iterations(frozenset().union(*(digit.source.inner for digit, _ in access.offset)))
    return replace(cost, instructions=cost.instructions * times, lines=cost.lines * times)


def _cost_once(alignment: Alignment, access: Access, abreast: int, run: int) -> TileCost:
    phase, vector, size = alignment.phase, alignment.vector, access.buffer.dtype.itemsize
    threads = np.arange(WARP)[:, None]
    near, far = threads % abreast * vector + np.arange(vector), threads // abreast * run
    rows, columns = (near, far) if alignment.along == "rows" else (far, near)
    offsets = _offsets(phase, access.offset, rows, columns) * size
    lines = np.broadcast_to(offsets // LINE_BYTES, near.shape)
    digits = [digit for digit, _ in access.offset if digit.source.by_column or not access.column_part]
    address = 1 + sum(1 if digit.step == ONE and digit.is_leading else 4 for digit in digits)
    pattern = alignment.pattern(access)
    if alignment.is_transposed(access, run):
        count, is_split = math.ceil(run * size / WIDEST_ACCESS), WARP // abreast * run * size < SECTOR_BYTES
        touched, turning = vector * count * len(np.unique(lines[:, 0])) / run, vector / 2 if size < 4 else 0
        return TileCost(
            vector * (count + address) / run + turning, touched, vector * size / 4, vector / run, is_split or count > 1
        )
    if pattern == "scattered" and (nearby := alignment.nearby(access)):
        share = len(set(nearby.offsets)) / (len(nearby.starts) * nearby.granule)  # other accesses may take the rest
        touched = len(nearby.starts) * len(np.unique(lines[:, 0]))
        return TileCost((len(nearby.starts) + address) * share + vector / 2, touched * share, vector * size / 4, share)
    if pattern == "scattered":
        sectors = np.broadcast_to(offsets // SECTOR_BYTES, near.shape)
        touched, is_split = sum(len(np.unique(lane)) for lane in lines.T), len(np.unique(sectors[:, 0])) > 2 + 2 * size
        return TileCost(vector * (1 + address), touched, vector * max(1, size / 4), vector, is_split)
    lanes = 1 if pattern == "same" else vector
    count = math.ceil(lanes * size / WIDEST_ACCESS)
    is_split = alignment.along == "rows" and pattern == "run" and abreast * vector * size < SECTOR_BYTES
    is_split = is_split or count > 1
    is_skewed = pattern == "window" and not alignment.is_aligned(access)
    touched = max(count * len(np.unique(lines)), lanes * size / 4)  # a line's worth of bytes is returned in a cycle
    has_address = pattern != "window"
    count += has_address * address + is_skewed * 6
    return TileCost(count, touched, max(1, lanes * size / 4), has_address, is_split)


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
    return share * min(elements, typical(phase, reached)) * access.buffer.dtype.itemsize


def run_bytes(phase: Phase, access: Access, geometry: Geometry) -> float:
    """Returns how many consecutive bytes a block touches at about the same time."""
    spans = {
        "row": geometry.rows_per_block * geometry.tile_rows,
        "column": geometry.threads * geometry.tile_columns * geometry.unroll,
    }
    size, run = access.buffer.dtype.itemsize, 1.0
    terms = [(typical(phase, weight), digit) for digit, weight in access.offset if digit.source.op in spans]
    for stride, digit in sorted(terms, key=lambda term: abs(term[0])):
        if abs(stride) > max(run, SECTOR_BYTES / size):
            break
        run = abs(stride) * max(
            1, min(typical(phase, digit.extent), spans[digit.source.op] / typical(phase, digit.step))
        )
    return max(1, run) * size
