"""The rates and latencies of a GPU, from which the time of a kernel is estimated. `Target.machine` gives them.

The defaults are an H100's, fitted together to timings of many schedules; docs/schedules.md gives the method. Other
cards have not been fitted, and differ only in their memory's speed.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Machine:
    """Times are in microseconds, and rates are for one microsecond."""

    name: str  # of the card
    gigabytes_per_second: int  # of its memory, by the datasheet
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
    barrier: float = 0.03  # of a block
    cluster_exchange: float = 0.621
    grid_exchange: float = 0.37
    cluster_rate: float = 4580  # the bytes of totals that a block receives from its cluster
    grid_rate: float = 28200  # and from the grid
    # The time is this norm of the times that each limit alone would give. 1 would be no overlap, and infinity all.
    overlap: float = 3.45
    spill_cost: float = 0.00625  # the share by which each spilled register slows a kernel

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
