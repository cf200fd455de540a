"""The estimate of a kernel's time, from its bytes, its instructions, its live values and its occupancy.

`Counter` counts what a schedule asks of the GPU. Each of the GPU's limits then gives a time of its own: memory, the
caches, instruction issue, and the waiting that too few resident blocks leave uncovered. The estimate is a smooth
maximum of those, plus a launch.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from redsched.dialect.shapes.extents import round_up
from redsched.machine import Machine
from redsched.schedule.estimate.demand import Counter, Crowd, Demand
from redsched.schedule.heuristics.chooser import COOPERATIVE_BLOCKS_PER_SM, THREADS_PER_SM_ALONG_ROWS
from redsched.target import REGISTERS_PER_SM, WARP, Target

__all__ = ["Counter", "Estimate", "estimate"]

_MOST_REGISTERS, _MOST_BLOCKS = 255, 32
_LEAST_L1_BYTES = 28 * 1024
_CLUSTER_SMS = 16  # a cluster lies within a group of about so many SMs


class Registers(NamedTuple):
    """The registers that ptxas gives a thread: some in any case, and more for each 32-bit word that it keeps."""

    base: float
    per_partial_word: float
    per_word: Crowd


REGISTERS = Registers(
    19.58, 1.97, Crowd(row=1.51, state=1.97, live=0.27, held=0.95, terms=0.55, loading=0.72, addresses=1.53)
)


@dataclass(frozen=True)
class Estimate:
    """`microseconds` is infinite for a kernel that does not fit on the GPU."""

    microseconds: float
    limit: str  # the one that gives the longest time
    registers: int  # that a thread would like
    register_limit: int  # that it can have

    @property
    def spills(self) -> bool:
        """Whether registers are expected to overflow into memory."""
        return self.registers > self.register_limit

    def __str__(self) -> str:
        spills = ", more than it can have" if self.spills else ""
        return f"{self.microseconds:.1f} us, limited by {self.limit}, with about {self.registers} registers{spills}"


def estimate(demand: Demand, target: Target, machine: Machine | None = None) -> Estimate:
    """Returns the time of one kernel on a GPU whose caches are cold. `machine` replaces the target's own figures."""
    machine, shape, wanted = machine or target.machine, demand.geometry, registers(demand)
    allowed = _register_limit(demand, target)
    per_sm = _blocks_per_sm(demand, min(wanted, allowed), target)
    resident = _resident_blocks(demand, per_sm, target)
    if not resident:
        return Estimate(math.inf, "shared memory", wanted, allowed)

    sms = min(_usable_sms(shape.cluster, target), resident)
    busiest = math.ceil(shape.blocks / sms)  # the blocks, or turns of a block, that one SM gets
    waves, together = math.ceil(shape.blocks / resident), min(busiest, per_sm)
    in_use = demand.reread_bytes * min(1, resident / shape.blocks)
    missed = demand.reread_bytes * demand.rereads * max(0, 1 - machine.l2_bytes / max(1, in_use))
    runs = demand.read_runs * machine.read_run + demand.write_runs * machine.write_run
    memory = (demand.bytes + runs) * (1 + missed / max(1, demand.bytes))
    moved = (demand.bytes + demand.reread_bytes * demand.rereads) / shape.blocks  # by one block
    split = demand.split_reads * machine.split_read + demand.split_writes * machine.split_write
    split = (split + demand.halved_writes * machine.halved_write) / shape.blocks
    # Loads in flight take lines of the L1 cache, which has what shared memory leaves. Bulk copies take none.
    l1_bytes = target.shared_per_block + _LEAST_L1_BYTES - together * demand.shared_bytes
    in_flight = 0 if shape.memory in ("shared", "ring") else machine.line_lifetime / l1_bytes
    rates = {
        "memory": memory / machine.bandwidth,
        "the L2 cache": busiest * (moved + split) / machine.l2_rate,
        "instructions": busiest * shape.warps * demand.instructions / machine.issue_rate,
        "special functions": busiest * shape.warps * demand.special / machine.special_rate,
        "the L1 cache": busiest * (shape.warps * demand.lines / machine.line_rate + moved * in_flight),
        "starting blocks": 0 if demand.is_persistent else busiest * machine.block_start,
    }
    exchanges = (
        machine.cluster_exchange * demand.cluster_exchanges * shape.cluster**machine.cluster_growth
        + machine.grid_exchange * demand.grid_exchanges
        + demand.exchanged_bytes / (machine.grid_rate if shape.is_cooperative else machine.cluster_rate)
    )
    waiting = (
        (0 if demand.is_persistent else moved / machine.block_rate)
        + machine.memory_latency * demand.memory_waits
        + machine.barrier * demand.barriers
        + demand.instructions * max(machine.instruction_latency, shape.warps / machine.issue_rate)
    )
    latency = waves * waiting + (waves - 1) * exchanges
    # A block that sweeps several times loads and stores at different times, and only its neighbours fill the gaps.
    gaps = machine.lone_block / together if demand.sweeps > 1 and not demand.is_persistent else 0
    total = _norm([_norm(rates.values(), machine.overlap), latency], machine.latency_overlap) * (1 + gaps)
    total += exchanges  # the blocks of the first wave reach theirs together, so nothing hides them
    total *= 1 + machine.spill_cost * max(0, wanted - machine.safe_registers * allowed)
    total += machine.launch * (1 + shape.is_cooperative)  # the counters of a grid barrier are cleared first
    times = rates | {"latency": latency}
    return Estimate(total, max(times, key=times.__getitem__), wanted, allowed)


def _norm(times: Iterable[float], power: float) -> float:
    return float(sum(time**power for time in times) ** (1 / power))


def registers(demand: Demand) -> int:
    """Returns the registers that a thread needs, in its most crowded sweep."""
    crowded = max((sum(map(operator.mul, REGISTERS.per_word, crowd)) for crowd in demand.crowds), default=0)
    return round(REGISTERS.base + crowded + REGISTERS.per_partial_word * demand.partial_words)


def _register_limit(demand: Demand, target: Target) -> int:
    """Returns what the kernel's launch bounds leave each thread."""
    shape, blocks = demand.geometry, 1
    if shape.is_cooperative:
        blocks = math.ceil(_cooperative_blocks(demand, target) / target.sms)
    elif shape.along == "rows":
        blocks = max(1, THREADS_PER_SM_ALONG_ROWS // max(WARP, shape.block))
    return min(_MOST_REGISTERS, max(8, REGISTERS_PER_SM // (WARP * round_up(shape.warps * blocks, 4)) // 8 * 8))


def _cooperative_blocks(demand: Demand, target: Target) -> int:
    shape = demand.geometry
    return shape.spread * min(shape.row_blocks, max(1, COOPERATIVE_BLOCKS_PER_SM * target.sms // shape.spread))


def _blocks_per_sm(demand: Demand, registers: int, target: Target) -> int:
    warps = demand.geometry.warps
    by_registers = REGISTERS_PER_SM // (4 * WARP * round_up(registers, 8)) * 4 // warps  # each quarter has its own
    by_shared = target.shared_per_block // (demand.shared_bytes + 1024)
    return min(_MOST_BLOCKS, by_registers, by_shared, target.threads_per_sm // (warps * WARP))


def _resident_blocks(demand: Demand, per_sm: int, target: Target) -> int:
    shape = demand.geometry
    if shape.is_cooperative:
        blocks = _cooperative_blocks(demand, target)
        return blocks if blocks <= per_sm * target.sms else 0
    if shape.cluster <= 2 or target.sms <= _CLUSTER_SMS:
        return per_sm * target.sms
    whole, rest = divmod(_usable_sms(shape.cluster, target), _CLUSTER_SMS)
    return (whole * (_CLUSTER_SMS * per_sm // shape.cluster) + rest * per_sm // shape.cluster) * shape.cluster


def _usable_sms(cluster: int, target: Target) -> int:
    """Clusters of more than two blocks leave about an eleventh of the SMs unused."""
    return target.sms if cluster <= 2 or target.sms <= _CLUSTER_SMS else target.sms * 10 // 11
