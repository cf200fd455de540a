"""The estimate of a kernel with products, for one tiling."""

from __future__ import annotations

import math

from redsched.dialect.reductions import TOP
from redsched.dialect.shapes.extents import Extent
from redsched.dialect.syntax import attribute
from redsched.kernels.graph import reachable
from redsched.kernels.phase import Phase
from redsched.kernels.products import depth_of
from redsched.kernels.tiling import (
    FMA,
    LINE_BYTES,
    MMA,
    WARP_ROWS,
    WARPGROUP,
    WGMMA,
    Tiling,
)
from redsched.schedule.classes import FEW_ROWS, ROW_CLASSES
from redsched.schedule.estimate import Estimate
from redsched.schedule.estimate.instructions import cost_of
from redsched.target import WARP

_TYPICAL_EXTENT = 16384  # of a run-time size of which nothing is known
_WAVES = 4  # of pieces, into which few rows are cut so that all SMs end at about the same time
# For each unit, the multiply-adds of an SM in the time in which it issues 4 instructions. They are for 16-bit factors.
_RATES = {WGMMA: 2048, MMA: 1024, FMA: 192}
_L2_BYTES = 44  # that an SM receives in that time
_PIECE_MICROSECONDS, _TILE_INSTRUCTIONS = 0.4, 100
_SHARED_PORTS = 0.6  # the share of the tensor cores' time in which their accumulators keep other instructions waiting


def most_waves(phase: Phase) -> int:
    """Returns how many waves of pieces rows may be cut into. Each piece of a top-k must find candidates by itself."""
    has_few_rows = phase.rows.symbols and _expected(phase, phase.rows, False) <= FEW_ROWS
    return 1 if has_few_rows or has_top(phase) else _WAVES


def has_top(phase: Phase) -> bool:
    """Whether one of its reductions is a top-k."""
    return any(node.detail.name == TOP for node in phase.reductions)


def _expected(phase: Phase, extent: Extent, is_invariant: bool) -> int:
    """Returns the value that an extent of the rows, or a depth, is taken to have."""
    batch = attribute(phase.function.op, "red.batch", ROW_CLASSES[-1])
    if is_invariant or (extent.symbols and batch > FEW_ROWS):
        return max(1 if is_invariant else extent.factor, _TYPICAL_EXTENT)
    return extent.static or extent.factor * batch


def expected_width(phase: Phase) -> int:
    """Run-time columns that are not reduced may be what the call counts as its rows."""
    assert phase.products is not None
    are_rows = phase.products.columns.symbols and not (phase.rows.symbols or phase.reductions or phase.products.second)
    return min(phase.width, _expected(phase, phase.products.columns, False)) if are_rows else phase.width


def row_tiles(phase: Phase, tiling: Tiling, is_invariant: bool) -> int:
    """Returns how many tiles the rows are expected to fill."""
    batches, rows = tiling.products.batches, _expected(phase, tiling.products.batch_rows, is_invariant)
    count = batches.static or _expected(phase, batches, False)
    if batches.symbols and tiling.products.batch_rows.symbols:  # the class of the call speaks of both together
        count, rows = math.isqrt(count), max(tiling.products.batch_rows.factor, rows // 16)
    return (1 if is_invariant else count) * -(-rows // tiling.rows)


def estimate_tiling(phase: Phase, tiling: Tiling, spread: int, is_invariant: bool) -> Estimate:
    """Each of an SM's limits gives a time for one tile. They overlap the better, the more warpgroups there are."""
    products, target, machine = tiling.products, tiling.target, tiling.target.machine
    width, scores = expected_width(phase), tiling.rows * tiling.columns
    tiles, across = row_tiles(phase, tiling, is_invariant), -(-width // tiling.columns)
    spread = min(spread, across)
    if phase.rows.symbols:
        spread = max(1, min(spread, most_waves(phase) * target.sms // tiles))
    cycles = dict.fromkeys(("tensor cores", "instructions", "special functions", "shared memory", "the L2 cache"), 0.0)
    loaded = 0.0
    for node in products.all:
        unit, size, step = tiling.unit(node), node.operands[0].dtype.itemsize, tiling.depth_of_tile(node)
        steps = -(-(depth_of(node).static or _TYPICAL_EXTENT // 4) // step)
        cycles["instructions" if unit == FMA else "tensor cores"] += scores * step * steps * size / 2 / _RATES[unit]
        cycles["instructions"] += (
            0 if tiling.is_shallow else steps * _TILE_INSTRUCTIONS / 2 * tiling.workers / WARPGROUP
        )
        loaded += tiling.load(node).size * steps / (len(products.all) if tiling.is_shallow else 1)
        reading = tiling.workers / (WARPGROUP if unit == WGMMA else WARP)  # so many read the columns' factor
        of_rows = tiling.rows * tiling.groups * (node in products.first)
        cycles["shared memory"] += (reading * tiling.columns + of_rows) * step * steps * size / LINE_BYTES
    count, special, words = _work(phase, tiling)
    cycles["instructions"] += (
        scores * count + tiling.workers * _TILE_INSTRUCTIONS * (1 + tiling.groups) / 2
    ) / WARPGROUP
    cycles["instructions"] += _SHARED_PORTS * cycles["tensor cores"]
    cycles["special functions"] = scores * special / 16
    cycles["the L2 cache"] = loaded / (_L2_BYTES if tiling.loaders == 1 else _L2_BYTES / 4)
    cycles["shared memory"] += loaded / LINE_BYTES
    overlap = min(4.0, 0.75 * tiling.workers / WARPGROUP + 0.25 * tiling.groups + 0.25)
    per_tile = (
        sum(each ** max(1, overlap) for each in cycles.values()) ** (1 / max(1, overlap)) * 4 / machine.issue_rate
    )
    per_tile *= 1.25 if tiling.turns and tiling.groups > 1 else 1  # which pass the turn on too often
    per_tile *= 1 + 0.5 / tiling.stages**2 + 0.2 * machine.memory_latency / (per_tile * tiling.stages)
    wait = machine.memory_latency * 6 * (tiling.row_stages == 1) + tiling.row_load.size / _L2_BYTES / machine.issue_rate
    per_piece = (
        -(-across // spread) * per_tile
        + wait
        + _PIECE_MICROSECONDS * (0.25 + 4 * (spread > 1) + bool(phase.rows.symbols))
    )
    on_chip = math.ceil(tiles * spread / target.sms) * per_piece
    rows = tiles * tiling.rows
    moved = sum(
        (rows if factor in products.of_rows.values() else width * (products.batches.static or 1))
        * (factor.depth.static or _TYPICAL_EXTENT // 4)
        * factor.dtype.itemsize
        for factor in {*products.of_rows.values(), *products.of_columns.values()}
    )
    moved += sum(rows * width * store.value.dtype.itemsize for store in phase.stores if store.by_column)
    in_memory = moved / machine.bandwidth
    limit = "memory" if in_memory > on_chip else max(cycles, key=cycles.__getitem__)
    wanted = _registers(phase, tiling, words)
    return Estimate(2 * machine.launch + (on_chip**4 + in_memory**4) ** 0.25, limit, wanted, tiling.registers[1])


def _work(phase: Phase, tiling: Tiling) -> tuple[float, float, int]:
    """Returns the instructions and the special functions for each score, and the words of a row's accumulators."""
    loaders = {*reachable(tiling.vectors), *tiling.products.all}
    nodes = [node for node in phase.nodes if node.by_column and not node.depths and node not in loaders]
    costs = [(cost_of(node), 1 if node.by_row else 0.5) for node in nodes]
    count = sum(cost[0] * share for cost, share in costs) + len(tiling.vectors) / 4
    count += sum(0.5 + node.by_row for node in nodes if node.op == "load")
    special, words = sum(cost[1] * share for cost, share in costs), 0
    for node in phase.reductions:
        types = node.detail.accumulator_types(node.dtype, phase.index_type)
        count += min(12, 1.5 * len(types) ** 2)
        special += node.detail.has_special_functions
        words += sum(each.itemsize // 4 for each in types)
    return count + len(tiling.products.second) + 3 * sum(store.by_column for store in phase.stores), special, words


def _registers(phase: Phase, tiling: Tiling, words: int) -> int:
    """Beside its accumulators, a thread keeps the values of its two rows, and a second product's first factor."""
    products, elements = tiling.products, tiling.columns * 2 // 4
    own = [node for node in phase.nodes if node.by_row and not (node.by_column or node.depths or node.level)]
    factors = sum(elements * node.operands[0].dtype.itemsize // 8 for node in products.second)
    computed = 0 if products.first else elements
    fragments = WARP_ROWS if tiling.units != {WGMMA} else 0
    words += min(4, len(own)) + 2 * len(tiling.vectors)
    return 24 + tiling.accumulators + 2 * words + factors + computed + fragments
