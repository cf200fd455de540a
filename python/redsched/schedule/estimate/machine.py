"""The rates and latencies from which time is estimated.

They are an H100's, fitted together to timings of many schedules; docs/schedules.md gives the method. Other chips
differ only in their memory's speed and in their number of SMs.
"""

from __future__ import annotations

from dataclasses import dataclass

from redsched.schedule.estimate.demand import Crowd
from redsched.target import Target


@dataclass(frozen=True)
class Machine:
    """Times are in microseconds, and rates are for one microsecond."""

    # Throughput
    share_of_peak: float = 0.937  # of the datasheet's bandwidth, that long runs reach
    read_run: float = 9.38  # the bytes that each contiguous run of a block's loads costs beyond its own
    write_run: float = 37.1
    split_read: float = 2.62  # what L2 does in addition for each byte that is moved in parts of a sector
    split_write: float = 45.8
    l2_bytes: float = 1.79e7  # how much of what was just read is still in L2
    l2_rate: float = 136000  # bytes, for each SM
    issue_rate: float = 7140  # instructions of a warp, on one SM
    special_rate: float = 1010  # likewise, in the special function units
    line_rate: float = 2450  # lines of the L1 cache or of shared memory
    # Latency
    launch: float = 2.0
    block_rate: float = 275000  # the bytes that a block moves while it does nothing else
    memory_latency: float = 0.359
    instruction_latency: float = 0.00166  # from one instruction of a warp to its next
    cluster_exchange: float = 0.621
    grid_exchange: float = 0.37
    cluster_rate: float = 4580  # the bytes of totals that a block receives from its cluster
    grid_rate: float = 28200  # and from the grid
    # The time is this norm of the times that each limit alone would give. 1 would be no overlap, and infinity all.
    overlap: float = 3.45
    spill_cost: float = 0.00625  # the share by which each spilled register slows a kernel
    # Registers, for each 32-bit word that a thread keeps
    base_registers: float = 18
    per_word: Crowd = Crowd(row=1.16, state=1.37, live=0.64, held=1.17, terms=1.12, loading=0.58, addresses=1.64)
    per_partial_word: float = 1.55

    def bandwidth(self, target: Target) -> float:
        """Returns the bytes that memory moves in a microsecond."""
        return self.share_of_peak * target.card.gigabytes_per_second * 1e3


H100 = Machine()
