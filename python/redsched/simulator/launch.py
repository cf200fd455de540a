"""Simulating a launch. Clusters run one by one, or together if it is cooperative, and blocks take seeded turns."""

from __future__ import annotations

import itertools
import math
import random
import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from redsched.dtypes import DType, int32
from redsched.errors import SimulationError
from redsched.plan import Launch, Step
from redsched.runtime.arrays import ArrayView
from redsched.runtime.binding import Call
from redsched.runtime.executors import Executor, host_bytes
from redsched.simulator import accesses, asynchronous, synchronisation, tensor_copies, tensor_cores
from redsched.simulator.block import CONTROL, Block
from redsched.simulator.cluster import Cluster
from redsched.simulator.decode import Instruction
from redsched.simulator.memory import Array, GlobalBuffer


@lru_cache(maxsize=1024)
def _effect_of(text: str) -> Callable[..., Any]:
    """Returns what simulates some inline PTX."""
    for pattern, effect in (tensor_cores.INSTRUCTIONS | tensor_copies.INSTRUCTIONS).items():
        if found := re.fullmatch(pattern, text):
            return partial(effect, *found.groups())
    return asynchronous.inline


def _inline(block: Block, instruction: Instruction, *operands: Array) -> Any:
    return _effect_of(instruction.attributes["asm_string"])(block, instruction, *operands)


_EFFECTS = CONTROL | accesses.EFFECTS | synchronisation.EFFECTS | asynchronous.EFFECTS | {"llvm.inline_asm": _inline}


def _add_blocks(cluster: Cluster, origin: tuple[int, ...], common: dict[str, Array], values: list[Array]) -> None:
    for rank, (z, y, x) in enumerate(itertools.product(*map(range, reversed(cluster.shape)))):
        registers = {"cluster.ctarank": rank}
        for dim, start, index, size in zip("xyz", origin, (x, y, z), cluster.shape):
            registers |= {f"ctaid.{dim}": start * size + index, f"cluster.ctaid.{dim}": index}
            registers[f"cluster.nctaid.{dim}"] = size
        cluster.blocks.append(Block(cluster, rank, common | _uniform(registers), values))


def _run_together(clusters: list[Cluster], order: random.Random) -> None:
    running = [block.run() for cluster in clusters for block in cluster.blocks]
    while running:
        order.shuffle(running)
        before = sum(cluster.progress for cluster in clusters)
        waits = [next(block, None) for block in running]
        if None not in waits and sum(cluster.progress for cluster in clusters) == before:
            raise SimulationError(f"deadlock in {clusters[0].name}:\n" + "\n".join(sorted(map(str, waits))[:16]))
        running = [block for block, wait in zip(running, waits) if wait is not None]
    for cluster in clusters:
        cluster.blocks.clear()  # they refer back to it, and their memory should go now


class SimulatedExecutor(Executor):
    """Host arrays, in place, on the simulator."""

    def __init__(self, bound: Call, views: list[ArrayView], seed: int) -> None:
        super().__init__(bound, views)
        self._kernels, self._order = bound.program.simulated, random.Random(seed)

    def _empty(self, shape: tuple[int, ...], dtype: DType) -> tuple[Any, int]:
        array, address = super()._empty(shape, dtype)
        host_bytes(address, math.prod(shape) * dtype.itemsize)[:] = 0xFF  # NaN or -1 wherever a kernel stores nothing
        return array, address

    def _launch(self, values: list[int]) -> None:
        for slot, address in zip(self.call.plan.slots, values):
            if slot.zeroed:
                host_bytes(address, 4 * slot.zeroed)[:] = 0
        with np.errstate(all="ignore"):
            for step, launch in self.call.launches:
                if not step.copies or len({values[slot] for slot in step.copies}) > 1:
                    self._run(step, launch, values)

    def _run(self, step: Step, launch: Launch, values: list[int]) -> None:
        if launch.kernel not in self._kernels:
            raise SimulationError(f"{launch.kernel} is not a gpu.func; simulate IR from before red-lower-to-nvvm")
        code, plan = self._kernels[launch.kernel], self.call.plan
        slots, shape = plan.slots, launch.cluster or (1, 1, 1)
        if any(size % step for size, step in zip(launch.grid, shape)):
            raise SimulationError(f"{launch.kernel}: the grid {launch.grid} is not a multiple of the cluster {shape}")
        buffers, words = {table.number: table for table in code.tables}, []
        for slot in step.buffers:
            word, layout = values[slot], self.call.layouts[slot]
            if layout is not None:
                (low, high), writable = layout.span, slot >= len(plan.arguments)
                data, itemsize = host_bytes(word + low, high - low), layout.dtype.itemsize
                buffers[slot + 1] = GlobalBuffer(slot + 1, slots[slot].name, data, word + low, itemsize, writable)
                word = buffers[slot + 1].start - low
            words.append(word)
        words += self.call.symbols
        if len(words) != len(code.parameters):
            raise SimulationError(f"{launch.kernel} takes {len(code.parameters)} parameters, not {len(words)}")
        parameters = [np.array([word]).view(kind.dtype)[:1] for word, kind in zip(words, code.parameters)]

        sizes = {"is_explicit_cluster": int(launch.cluster is not None)}
        for dim, threads, blocks in zip("xyz", launch.block, launch.grid):
            sizes |= {f"ntid.{dim}": threads, f"nctaid.{dim}": blocks}
        z, y, x = np.indices(launch.block[::-1], int32.numpy).reshape(3, -1)
        common = _uniform(sizes) | {"tid.x": x, "tid.y": y, "tid.z": z}
        origins = list(itertools.product(*(range(size // step) for size, step in zip(launch.grid, shape))))
        self._order.shuffle(origins)
        at_once = len(origins) if launch.cooperative else 1
        for first in range(0, len(origins), at_once):
            clusters = [Cluster(code, launch, buffers, number, _EFFECTS) for number in range(first, first + at_once)]
            for cluster in clusters:
                _add_blocks(cluster, origins[cluster.number], common, parameters)
            _run_together(clusters, self._order)


def _uniform(registers: dict[str, int]) -> dict[str, Array]:
    return {name: np.array([value], np.int32) for name, value in registers.items()}
