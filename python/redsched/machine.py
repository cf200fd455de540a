"""The rates and latencies of a GPU, from which the time of a kernel is estimated. `Target.machine` gives them.

The defaults are those of Hopper's SMs, from `test/calibrate.py fit` on timings of an H200. Other cards have not been
fitted, and differ only in their memory's speed.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Machine:
    """Times are in microseconds, and rates are for one microsecond."""

    name: str  # of the card
    gigabytes_per_second: int  # of its memory, by the datasheet
    # Throughput
    share_of_peak: float = 0.937  # of the datasheet's bandwidth, that long runs reach
    read_run: float = 7.84  # the bytes that each contiguous run of a block's loads costs beyond its own
    write_run: float = 43.4
    split_read: float = 0.138  # what L2 does in addition for each byte that is moved in parts of a sector
    split_write: float = 2.8
    halved_write: float = 6.46  # and for each that a thread stores as two halves of a sector
    l2_bytes: float = 1.78e7  # how much of what was just read is still in L2
    l2_rate: float = 136000  # bytes, for each SM
    issue_rate: float = 8810  # instructions of a warp, on one SM
    special_rate: float = 1060  # likewise, in the special function units
    line_rate: float = 1960  # lines of the L1 cache or of shared memory
    line_lifetime: float = 0.682  # for which a load holds a line of L1
    block_start: float = 0.123  # from one block of an SM to the next
    # Latency
    launch: float = 2.0
    block_rate: float = 780000  # the bytes that a block moves while it does nothing else
    memory_latency: float = 0.182
    instruction_latency: float = 0.00128  # from one instruction of a warp to its next
    barrier: float = 0.00935  # of a block
    cluster_exchange: float = 0.419
    cluster_growth: float = 0.429  # the power of a cluster's size with which that grows
    grid_exchange: float = 0.126
    cluster_rate: float = 6300  # the bytes of totals that a block receives from its cluster
    grid_rate: float = 31200  # and from the grid
    # The time is this norm of the times that each limit alone would give. 1 would be no overlap, and infinity all.
    overlap: float = 3.59
    latency_overlap: float = 1.86  # likewise, of that and the time that blocks wait
    lone_block: float = 0.074  # the share by which a kernel of several sweeps is slower with one block on an SM
    spill_cost: float = 0.00874  # the share by which each register above the safe ones slows a kernel
    safe_registers: float = 1.06  # the share of those that a thread can have, up to which it does not spill

    @property
    def bandwidth(self) -> float:
        """The bytes that memory moves in a microsecond."""
        return self.share_of_peak * self.gigabytes_per_second * 1e3

    def time_to_move(self, size: float) -> float:
        """Returns the time of a kernel that only reads or writes so many bytes."""
        return self.launch + size / self.bandwidth


# The best-known card of each compute capability.
MACHINES = {
    80: Machine("an A100 80GB", 2039),
    86: Machine("an RTX A6000", 768),
    89: Machine("an RTX 4090", 1008),
    90: Machine("an H100 SXM", 3350),
    100: Machine("a B200", 8000),
    120: Machine("an RTX 5090", 1792),
}
