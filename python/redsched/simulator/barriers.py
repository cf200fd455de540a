"""mbarriers. Asynchronous data lands only when a thread waits for it, which is as late as a GPU could make it."""

from __future__ import annotations

import numpy as np

from redsched.simulator.memory import Array, Fault, SharedMemory


class MBarrier:
    def __init__(self, agent: int, count: int, agents: int, creator: int, created: tuple[int, int]) -> None:
        self.agent, self.count = agent, count
        self.creator, self.created = creator, created  # its thread, and the block and cluster barriers before it
        self.phase, self.pending, self.expected = 0, count, 0
        self.in_flight: list[tuple[Array, Array]] = []
        self._released = np.zeros(agents, np.int64)
        self.clock = np.zeros(agents, np.int64)  # what a thread that has seen the last phase end knows

    def release(self, clock: Array) -> None:
        np.maximum(self._released, clock, out=self._released)

    def arrive(self, expected: int) -> None:
        if not self.pending:
            raise Fault(f"more than {self.count} arrivals on an mbarrier before anything waited on it")
        self.pending -= 1
        self.expected += expected

    @property
    def sent(self) -> int:
        return sum(data.size for _, data in self.in_flight)

    def has_completed(self, parity: int, memory: SharedMemory) -> bool:
        """Whether the phase of that parity is over. Ends the current one if it can."""
        if self.phase % 2 != parity:
            return True
        if self.pending or self.sent < self.expected:
            return False
        if self.sent > self.expected:
            raise Fault(f"wrong byte count: an mbarrier expects {self.expected} bytes, but {self.sent} are sent to it")
        for starts, data in self.in_flight:
            memory.fill(starts, data)
        self.phase, self.pending, self.expected, self.in_flight = self.phase + 1, self.count, 0, []
        self.clock = self._released.copy()
        self.clock[self.agent] = self.phase
        return True

    def __str__(self) -> str:
        return (
            f"an mbarrier in phase {self.phase}, which lacks {self.pending} of {self.count} arrivals "
            f"and has been sent {self.sent} of {self.expected} expected bytes"
        )
