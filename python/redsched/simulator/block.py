"""One block, whose threads run in lockstep under a mask. Ordering between them is tracked by vector clocks."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from redsched.errors import SimulationError
from redsched.kernels.tiling import WARPGROUP
from redsched.simulator.barriers import MBarrier
from redsched.simulator.cluster import Cluster
from redsched.simulator.decode import CLUSTER_WINDOW, Instruction, Instructions
from redsched.simulator.memory import Array, Fault, SharedMemory, Touch
from redsched.target import WARP

Waiting = Iterator[str]  # yields what it waits for, each time that it cannot go on

_LONG_LOG = 128
_SREG = "nvvm.read.ptx.sreg."


class _Exit(Exception):
    pass


class Block:
    def __init__(self, cluster: Cluster, rank: int, registers: dict[str, Array], values: list[Array]) -> None:
        self.cluster, self.rank, self.special = cluster, rank, registers
        self.size = math.prod(cluster.launch.block)
        self.env: list[Any] = [None] * cluster.code.registers
        for register, value in zip(cluster.code.region.arguments, values):
            self.env[register] = value
        self.shared = SharedMemory(cluster.launch.shared_bytes, cluster.code.barriers > 0)
        self.barriers: dict[int, MBarrier] = {}
        self.exited = False
        self.first_thread = (cluster.number * math.prod(cluster.shape) + rank) * self.size
        self.moment = 0  # the grid barriers that it has crossed
        self.crossing = False
        self.stored_since_sync = False
        self.tensor_maps: dict[int, dict[tuple[Any, ...], int]] = {}  # the fields of each, by its address
        self.products_reading: list[list[Callable[[], Touch]]] = [[]]  # the reads of each group of `wgmma` in flight
        self.products_ended, self.is_fenced_for_products = 0, False
        self.syncs = self.cluster_arrivals = self.cluster_waits = 0

        # An agent is a warp or an mbarrier. known[w, a] is the last moment of agent a that warp w is ordered after.
        # A warp's own entry lags its epoch until its lanes synchronise, so lanes can race with each other too.
        self.warps = -(-self.size // WARP)
        self.first_agent = rank * (self.warps + cluster.code.barriers)
        self.known = np.zeros((self.warps, cluster.agents), np.int64)
        self.epoch = np.ones(self.warps, np.int64)

    def __str__(self) -> str:
        return "block (" + ", ".join(str(self.special[f"ctaid.{dim}"][0]) for dim in "xyz") + ")"

    def run(self) -> Waiting:
        with suppress(_Exit):
            yield from self.execute(self.cluster.code.region, np.arange(self.size))
        self.exited = True
        for barrier in self.barriers.values():
            if barrier.in_flight:
                raise SimulationError(
                    f"{self.cluster.name}: {self} has exited while {barrier.sent} bytes are sent to it"
                )

    def execute(self, region: Instructions, active: Array) -> Waiting:
        """Runs a region for the threads whose numbers are in `active`."""
        env = self.env
        for instruction in region.body:
            operands = [env[register] for register in instruction.operands]
            if pure := instruction.pure:
                result = pure(*operands)
            elif instruction.name.startswith(_SREG) and instruction.name[len(_SREG) :] in self.special:
                result = self.special[instruction.name[len(_SREG) :]]
            else:
                try:
                    if instruction.name not in self.cluster.effects:
                        raise Fault(f"the simulator does not know '{instruction.name}'")
                    result = self.cluster.effects[instruction.name](self, instruction, active, *operands)
                    if isinstance(result, Iterator):
                        yield from result
                        continue
                except Fault as fault:
                    raise SimulationError(f"{instruction.place}: {fault} ({self} of {self.cluster.name})") from None
            if len(instruction.results) == 1:
                env[instruction.results[0]] = result
            elif instruction.results:
                for register, value in zip(instruction.results, result):
                    env[register] = value

    def owner(self, addresses: Array) -> tuple[Block, Array]:
        """The block whose shared memory these addresses are in, and the addresses there."""
        window = (int(addresses[0]) + CLUSTER_WINDOW // 2) // CLUSTER_WINDOW
        if not 0 <= window <= len(self.cluster.blocks):
            raise Fault(f"out-of-bounds access: block {window - 1} of a cluster of {len(self.cluster.blocks)}")
        owner = self.cluster.blocks[window - 1] if window else self
        if owner.exited:
            raise Fault(f"access to the shared memory of {owner}, which has exited")
        return owner, addresses.astype(np.int64) - window * CLUSTER_WINDOW

    def publish(self, warps: Array) -> Array:
        """Returns a vector clock of all that these warps have done and seen so far, and starts their next epoch."""
        clock = self.known[warps].max(axis=0)
        clock[self.first_agent + warps] = self.epoch[warps]
        self.epoch[warps] += 1
        return clock

    def join_lanes(self, active: Array) -> None:
        """Orders all that the lanes of these threads' warps have done before what they do next."""
        warps = np.unique(active // WARP) if len(active) < self.size else np.arange(self.warps)
        self.known[warps, self.first_agent + warps] = self.epoch[warps]
        self.epoch[warps] += 1

    def trim_log(self) -> None:
        if self.shared.logged > _LONG_LOG:
            self.shared.forget(np.min([block.known.min(axis=0) for block in self.cluster.blocks], axis=0))

    def merge(self, active: Array, new: Array, old: Array) -> Array:
        """`new` for the active threads, and `old` for the others."""
        is_whole = len(active) == self.size or not isinstance(new, np.ndarray)
        return new if is_whole else self.scatter(active, take(new, active), old)

    def scatter(self, active: Array, values: Array, old: Array) -> Array:
        """Does what `merge` does, where `values` has entries for the active threads only."""
        if len(active) == self.size:
            return values
        merged = np.empty((self.size, *values.shape[1:]), values.dtype)
        merged[...] = old
        merged[active] = values
        return merged

    def _if(self, instruction: Instruction, active: Array, condition: Array) -> Waiting:
        holds, results = take(condition, active), None
        taken = [each for each in zip(instruction.regions, (active[holds], active[~holds])) if len(each[1])]
        running = [each for region, threads in taken if region.body for each in self._start(region, threads)]
        while running:  # one branch goes on while the other waits, perhaps for it
            waits = [next(each, None) for each in running]
            if running := [each for each, wait in zip(running, waits) if wait is not None]:
                yield "\n".join(filter(None, waits))
        for region, threads in taken:
            values = [self.env[register] for register in region.yields]
            results = [self.merge(threads, *pair) for pair in zip(values, results)] if results else values
        for register, value in zip(instruction.results, results or ()):
            self.env[register] = value

    def _start(self, region: Instructions, active: Array) -> Iterator[Waiting]:
        """Starts a branch. Warpgroups that multiply go at their own pace, each with its own registers and products."""
        groups = np.unique(active // WARPGROUP)
        if len(groups) == 1 or region.yields or not region.has_products:
            yield self.execute(region, active)
            return
        for group in groups:
            alone = copy.copy(self)
            alone.env, alone.products_reading = copy.copy(self.env), [[]]
            yield alone.execute(region, active[active // WARPGROUP == group])

    def _for(
        self, instruction: Instruction, active: Array, index: Array, stop: Array, step: Array, *state: Array
    ) -> Waiting:
        (region,), carried = instruction.regions, list(state)
        if (step <= 0).any():
            raise Fault("a loop's step must be positive")
        while len(active := active[take(index < stop, active)]):
            for register, value in zip(region.arguments, [index, *carried]):
                self.env[register] = value
            yield from self.execute(region, active)
            carried = [self.merge(active, self.env[register], old) for register, old in zip(region.yields, carried)]
            index = index + step
        for register, value in zip(instruction.results, carried):
            self.env[register] = value

    def _assert(self, instruction: Instruction, active: Array, holds: Array) -> None:
        if not take(holds, active).all():
            raise Fault(instruction.attributes["msg"].removeprefix("redsched: "))

    def _exit(self, instruction: Instruction, active: Array) -> None:
        if len(active) < self.size:
            raise Fault("the simulator lets only a whole block exit early")
        raise _Exit


def take(values: Array, active: Array) -> Array:
    """The values of the active threads."""
    if len(values) == len(active):
        return values
    return values[active] if len(values) > 1 else np.repeat(values, len(active), axis=0)


def as_bytes(values: Array) -> Array:
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8).reshape(len(values), -1)


CONTROL: dict[str, Callable[..., Any]] = {
    "scf.if": Block._if,
    "scf.for": Block._for,
    "nvvm.exit": Block._exit,
    "cf.assert": Block._assert,
}
