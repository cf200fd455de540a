"""What the blocks of one cluster share."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from redsched.plan import Launch
from redsched.simulator.decode import KernelCode
from redsched.simulator.memory import Array, GlobalBuffer
from redsched.target import WARP


@dataclass(eq=False)
class Cluster:
    """The blocks that can reach each other's shared memory. In an ordinary launch, that is one block."""

    code: KernelCode
    launch: Launch
    buffers: dict[int, GlobalBuffer]
    number: int
    effects: Mapping[str, Callable[..., Any]]  # the function that simulates each op that is more than arithmetic

    def __post_init__(self) -> None:
        self.name, self.shape = self.launch.kernel, self.launch.cluster or (1, 1, 1)
        self.agents = math.prod(self.shape) * (-(-math.prod(self.launch.block) // WARP) + self.code.barriers)
        self.blocks: list[Any] = []  # each a Block
        self.released: list[Array] = []  # the clock of each generation of the cluster barrier
        self.progress = 0

    def release(self, generation: int, clock: Array) -> None:
        if generation == len(self.released):
            self.released.append(np.zeros(self.agents, np.int64))
        self.released[generation] = np.maximum(self.released[generation], clock)
        self.progress += 1
