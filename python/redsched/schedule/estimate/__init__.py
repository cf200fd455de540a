"""The estimate of a kernel's time, from its bytes, its instructions, its live values and its occupancy.

`Counter` counts what a schedule asks of the GPU. Each of the GPU's limits then gives a time of its own: memory, the
caches, instruction issue, and the waiting that too few resident blocks leave uncovered. The estimate is a smooth
maximum of those, plus a launch.
"""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass
from typing import NamedTuple

from redsched.dialect.shapes.extents import round_up
from redsched.machine import Machine
from redsched.schedule.estimate.demand import Counter, Crowd, Demand
from redsched.schedule.heuristics.chooser import COOPERATIVE_BLOCKS_PER_SM, THREADS_PER_SM_ALONG_ROWS
from redsched.target import REGISTERS_PER_SM, WARP, Target

__all__ = ["Counter", "Estimate", "estimate"]

_MOST_REGISTERS, _MOST_BLOCKS = 255, 32
_CLUSTER_SMS = 16  # a cluster lies within a group of about so many SMs


class Registers(NamedTuple):
    """The registers that ptxas gives a thread: some in any case, and more for each 32-bit word that it keeps."""

    base: float
    per_partial_word: float
    per_word: Crowd


REGISTERS = Registers(
    18, 1.55, Crowd(row=1.16, state=1.37, live=0.64, held=1.17, terms=1.12, loading=0.58, addresses=1.64)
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

    busiest = math.ceil(shape.blocks / min(target.sms, resident))  # the blocks, or turns of a block, that one SM gets
    waves = math.ceil(shape.blocks / resident)
    in_use = demand.reread_bytes * min(1, resident / shape.blocks)
    missed = demand.reread_bytes * demand.rereads * max(0, 1 - machine.l2_bytes / max(1, in_use))
    runs = demand.read_runs * machine.read_run + demand.write_runs * machine.write_run
    memory = (demand.bytes + runs) * (1 + missed / max(1, demand.bytes))
    cached = demand.bytes + demand.reread_bytes * demand.rereads
    cached += demand.split_reads * machine.split_read + demand.split_writes * machine.split_write
    exchanges = (
        machine.cluster_exchange * demand.cluster_exchanges
        + machine.grid_exchange * demand.grid_exchanges
        + demand.exchanged_bytes / (machine.grid_rate if shape.is_cooperative else machine.cluster_rate)
    )
    waiting = (
        cached / shape.blocks / machine.block_rate * (not demand.is_persistent)
        + machine.memory_latency * demand.memory_waits
        + machine.barrier * demand.barriers
        + demand.instructions * max(machine.instruction_latency, shape.warps / machine.issue_rate)
    )
    times = {
        "memory": memory / machine.bandwidth,
        "the L2 cache": busiest * cached / shape.blocks / machine.l2_rate,
        "instructions": busiest * shape.warps * demand.instructions / machine.issue_rate,
        "special functions": busiest * shape.warps * demand.special / machine.special_rate,
        "the L1 cache": busiest * shape.warps * demand.lines / machine.line_rate,
        "latency": waves * waiting + (waves - 1) * exchanges,
    }
    total = sum(time**machine.overlap for time in times.values()) ** (1 / machine.overlap)
    total += exchanges  # the blocks of the first wave reach theirs together, so nothing hides them
    total *= 1 + machine.spill_cost * max(0, wanted - allowed)
    total += machine.launch * (1 + shape.is_cooperative)  # the counters of a grid barrier are cleared first
    return Estimate(total, max(times, key=times.__getitem__), wanted, allowed)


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
    if shape.cluster <= 2:
        return per_sm * target.sms
    clusters = _CLUSTER_SMS * per_sm // shape.cluster * max(1, target.sms // _CLUSTER_SMS)
    return clusters * shape.cluster
