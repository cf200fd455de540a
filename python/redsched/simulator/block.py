"""One block, whose threads run in lockstep under a mask. Ordering between them is tracked by vector clocks."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from redsched.dialect import ptx
from redsched.errors import SimulationError
from redsched.simulator.barriers import MBarrier
from redsched.simulator.decode import CLUSTER_WINDOW, Instruction, Region
from redsched.simulator.memory import Fault, SharedMemory, Touch, buffer_at

if TYPE_CHECKING:
    from redsched.simulator.launch import Cluster

Array = Any
Waiting = Iterator[str]  # yields what it waits for, each time that it cannot go on

WARP = 32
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
        self.shared = SharedMemory(cluster.launch.shared_bytes)
        self.barriers: dict[int, MBarrier] = {}
        self.exited = False
        self._first_thread = (cluster.number * math.prod(cluster.shape) + rank) * self.size
        self.moment = 0  # the grid barriers that it has crossed
        self._crossing = False
        self._stored_since_sync = False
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
            yield from self._region(self.cluster.code.region, np.arange(self.size))
        self.exited = True
        for barrier in self.barriers.values():
            if barrier.in_flight:
                raise SimulationError(
                    f"{self.cluster.name}: {self} has exited while {barrier.sent} bytes are sent to it"
                )

    def _region(self, region: Region, active: Array) -> Waiting:
        env = self.env
        for instruction in region.body:
            operands = [env[register] for register in instruction.operands]
            if pure := instruction.pure:
                result = pure(*operands)
            elif instruction.name.startswith(_SREG) and instruction.name[len(_SREG) :] in self.special:
                result = self.special[instruction.name[len(_SREG) :]]
            else:
                try:
                    if instruction.name not in _EFFECTS:
                        raise Fault(f"the simulator does not know '{instruction.name}'")
                    result = _EFFECTS[instruction.name](self, instruction, active, *operands)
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

    # Control flow

    def _merge(self, active: Array, new: Array, old: Array) -> Array:
        """`new` for the active threads, and `old` for the others."""
        return new if len(active) == self.size else self._scatter(active, _take(new, active), old)

    def _scatter(self, active: Array, values: Array, old: Array) -> Array:
        """As `_merge`, from the values of the active threads alone."""
        if len(active) == self.size:
            return values
        merged = np.empty((self.size, *values.shape[1:]), values.dtype)
        merged[...] = old
        merged[active] = values
        return merged

    def _if(self, instruction: Instruction, active: Array, condition: Array) -> Waiting:
        holds, results = _take(condition, active), None
        for region, threads in zip(instruction.regions, (active[holds], active[~holds])):
            if len(threads):
                yield from self._region(region, threads)
                values = [self.env[register] for register in region.yields]
                results = [self._merge(threads, *pair) for pair in zip(values, results)] if results else values
        for register, value in zip(instruction.results, results or ()):
            self.env[register] = value

    def _for(
        self, instruction: Instruction, active: Array, index: Array, stop: Array, step: Array, *state: Array
    ) -> Waiting:
        (region,), carried = instruction.regions, list(state)
        if (step <= 0).any():
            raise Fault("a loop's step must be positive")
        while len(active := active[_take(index < stop, active)]):
            for register, value in zip(region.arguments, [index, *carried]):
                self.env[register] = value
            yield from self._region(region, active)
            carried = [self._merge(active, self.env[register], old) for register, old in zip(region.yields, carried)]
            index = index + step
        for register, value in zip(instruction.results, carried):
            self.env[register] = value

    def _exit(self, instruction: Instruction, active: Array) -> None:
        if len(active) < self.size:
            raise Fault("the simulator lets only a whole block exit early")
        raise _Exit

    # Memory

    def _touch(self, instruction: Instruction, active: Array, starts: Array, size: int, what: str) -> Touch:
        warps = active // WARP
        threads = self.rank * self.size + active
        return Touch(starts, size, threads, self.first_agent + warps, self.epoch[warps], what, instruction.place)

    def _load(self, instruction: Instruction, active: Array, pointer: Array) -> Array:
        shape, addresses = instruction.result_types[0], _take(pointer, active)
        size = shape.dtype.itemsize * max(shape.lanes, 1)
        if instruction.operand_types[0].space == 1:
            cells = buffer_at(self.cluster.buffers, int(addresses[0])).load(
                addresses, size, self._first_thread + active, self.moment
            )
        else:
            owner, addresses = self._owner(addresses)
            cells = owner.shared.load(
                self._touch(instruction, active, addresses, size, "load"), self.known, active // WARP
            )
        values = cells.view(shape.dtype).reshape((-1, shape.lanes) if shape.lanes else -1)
        return self._scatter(active, values, 0)

    def _store(self, instruction: Instruction, active: Array, value: Array, pointer: Array) -> None:
        addresses, data = _take(pointer, active), _as_bytes(_take(value, active))
        if instruction.operand_types[1].space == 1:
            self._stored_since_sync = True
            buffer = buffer_at(self.cluster.buffers, int(addresses[0]))
            buffer.store(addresses, data.view(f"V{data.shape[1]}")[:, 0], self._first_thread + active, self.moment)
            return
        owner, addresses = self._owner(addresses)
        touch = self._touch(instruction, active, addresses, data.shape[1], "store")
        owner.shared.claim(touch, touch.threads, self.known, active // WARP)
        owner.shared.fill(addresses, data)

    def _owner(self, addresses: Array) -> tuple[Block, Array]:
        """The block whose shared memory these addresses are in, and the addresses there."""
        window = (int(addresses[0]) + CLUSTER_WINDOW // 2) // CLUSTER_WINDOW
        if not 0 <= window <= len(self.cluster.blocks):
            raise Fault(f"out-of-bounds access: block {window - 1} of a cluster of {len(self.cluster.blocks)}")
        owner = self.cluster.blocks[window - 1] if window else self
        if owner.exited:
            raise Fault(f"access to the shared memory of {owner}, which has exited")
        return owner, addresses.astype(np.int64) - window * CLUSTER_WINDOW

    # Warps and blocks

    def _publish(self, warps: Array) -> Array:
        """The clock that stands for all that these warps have done and seen. What they do next is not part of it."""
        clock = self.known[warps].max(axis=0)
        clock[self.first_agent + warps] = self.epoch[warps]
        self.epoch[warps] += 1
        return clock

    def _shuffle(
        self, instruction: Instruction, active: Array, members: Array, value: Array, distance: Array, clamp: Array
    ) -> Array:
        kind, distance = instruction.attributes["kind"], _take(distance, active) % WARP
        if not ("bfly" in kind or "down" in kind) or (clamp != WARP - 1).any():
            raise Fault("the simulator knows only butterfly and downward shuffles over a whole warp")
        partners = active ^ distance if "bfly" in kind else active + distance * (active % WARP + distance < WARP)
        present = np.zeros(self.warps * WARP, bool)
        present[active] = True
        arrived = np.packbits(present, bitorder="little").view(np.int32)[active // WARP]
        named = _take(members, active)
        if (named & ~arrived).any():
            raise Fault("deadlock: a shuffle names lanes that do not reach it")
        if not ((named >> partners % WARP) & (named >> active % WARP) & 1).all():
            raise Fault("a shuffle reads a lane that it does not name")
        warps = np.unique(active // WARP) if len(active) < self.size else np.arange(self.warps)
        self.known[warps, self.first_agent + warps] = self.epoch[warps]
        self.epoch[warps] += 1
        return value if len(value) == 1 else self._scatter(active, value[partners], value)

    def _all_threads(self, active: Array, what: str) -> None:
        if len(active) < self.size:
            raise Fault(f"deadlock: only {len(active)} of {self.size} threads reach this {what}")

    def _barrier(self, instruction: Instruction, active: Array) -> None:
        self._all_threads(active, "barrier")
        self.known[:] = self._publish(np.arange(self.warps))
        self.syncs += 1
        # One thread waits at a grid barrier. The rest of its block has crossed only once it has met them again.
        self.moment, self._crossing, self._stored_since_sync = self.moment + self._crossing, False, False
        self._trim_log()

    def _trim_log(self) -> None:
        if self.shared.logged > _LONG_LOG:
            self.shared.forget(np.min([block.known.min(axis=0) for block in self.cluster.blocks], axis=0))

    def _cluster_arrive(self, instruction: Instruction, active: Array) -> None:
        self._all_threads(active, "cluster barrier")
        if self.cluster_arrivals > self.cluster_waits:
            raise Fault("a second arrival at the cluster barrier, with no wait between")
        relaxed = instruction.name.endswith("relaxed")
        self.cluster.release(self.cluster_arrivals, 0 if relaxed else self._publish(np.arange(self.warps)))
        self.cluster_arrivals += 1

    def _cluster_wait(self, instruction: Instruction, active: Array) -> Waiting:
        self._all_threads(active, "cluster barrier")
        while any(block.cluster_arrivals <= self.cluster_waits and not block.exited for block in self.cluster.blocks):
            yield f"{instruction.place}: {self} waits at the cluster barrier"
        np.maximum(self.known, self.cluster.released[self.cluster_waits], out=self.known)
        self.cluster_waits += 1
        self.cluster.progress += 1

    # mbarriers and asynchronous writes

    def _init(self, instruction: Instruction, active: Array, pointer: Array, count: Array) -> None:
        for thread, address, arrivals in zip(active, _take(pointer, active), _take(count, active)):
            self.shared.check(np.array([address]), 8, "mbarrier", 8)
            if address in self.barriers or len(self.barriers) == self.cluster.code.barriers:
                raise Fault("race: an mbarrier is initialised more than once, or one op initialises several")
            agent, created = self.first_agent + self.warps + len(self.barriers), (self.syncs, self.cluster_arrivals)
            self.barriers[int(address)] = MBarrier(agent, int(arrivals), self.cluster.agents, int(thread), created)

    def _mbarrier(self, active: Array, addresses: Array) -> tuple[Block, MBarrier]:
        owner, addresses = self._owner(addresses)
        if (addresses != addresses[0]).any():
            raise Fault("the simulator needs the threads of one op to use the same mbarrier of a block")
        barrier = owner.barriers.get(int(addresses[0]))
        if barrier is None:
            raise Fault(f"{owner} has initialised no mbarrier at {addresses[0]}; a barrier may be missing")
        in_block = owner is self and (self.syncs > barrier.created[0] or (active == barrier.creator).all())
        if not in_block and self.cluster_waits <= barrier.created[1]:
            raise Fault("race: no barrier orders this use of an mbarrier after its initialisation")
        return owner, barrier

    def _arrive(self, instruction: Instruction, active: Array, pointer: Array, expected: Array | None = None) -> Array:
        _, barrier = self._mbarrier(active, _take(pointer, active))
        barrier.release(self._publish(np.unique(active // WARP)))
        for size in _take(np.zeros(1, int) if expected is None else expected, active):
            barrier.arrive(int(size))
        self.cluster.progress += 1
        return np.zeros(1, np.int64)

    def _wait(self, instruction: Instruction, active: Array, pointer: Array, parity: Array, ticks: Array) -> Waiting:
        _, barrier = self._mbarrier(active, _take(pointer, active))
        wanted = int(_take(parity, active)[0])
        while not barrier.has_completed(wanted, self.shared):
            yield f"{instruction.place}: {self} waits for parity {wanted} of {barrier}"
        warps = np.unique(active // WARP)
        self.known[warps] = np.maximum(self.known[warps], barrier.clock)
        self._trim_log()

    def _send(
        self, instruction: Instruction, active: Array, targets: Array, barriers: Array, data: Array, what: str
    ) -> MBarrier:
        """An asynchronous write. It happens, for all others, when the barrier's current phase ends."""
        owner, starts = self._owner(targets)
        holder, barrier = self._mbarrier(active, barriers)
        if holder is not owner:
            raise Fault(f"this {what} and its mbarrier are in different blocks")
        each = np.ones(len(starts), np.int64)
        touch = Touch(
            starts, data.shape[1], -each, each * barrier.agent, each * (barrier.phase + 1), what, instruction.place
        )
        owner.shared.claim(touch, self.rank * self.size + active, self.known, active // WARP)
        barrier.in_flight.append((starts, data))
        self.cluster.progress += 1
        return barrier

    def _bulk_copy(self, instruction: Instruction, active: Array, *operands: Array) -> None:
        for thread, *values in zip(active, *(_take(operand, active) for operand in operands)):
            target, source, barrier, size = (np.array([value]) for value in values)
            if size[0] <= 0 or size[0] % 16:
                raise Fault(f"misaligned bulk copy: its {size[0]} bytes are not a positive multiple of 16")
            buffer = buffer_at(self.cluster.buffers, int(source[0]))
            start = int(buffer.check(source, int(size[0]), "bulk copy", 16)[0])
            data = buffer.data[None, start : start + int(size[0])].copy()
            self._send(instruction, np.array([thread]), target, barrier, data, "bulk copy")

    def _inline(self, instruction: Instruction, active: Array, *operands: Array) -> Array:
        text = instruction.attributes["asm_string"]
        if text == ptx.READ_EXPLICIT_CLUSTER:
            return self.special["is_explicit_cluster"]
        if text in (ptx.ARRIVE_AT_GRID, ptx.WAIT_FOR_GRID):
            return self._grid_barrier(instruction, active, *operands)
        if text not in ptx.PUSH.values():
            raise Fault(f"the simulator does not know the inline PTX '{text}'")
        targets, barriers, *words = (_take(operand, active) for operand in operands)
        data, peers = _as_bytes(np.stack(words, axis=1)), (targets + CLUSTER_WINDOW // 2) // CLUSTER_WINDOW
        sent = []
        for peer in np.unique(peers):
            chosen = peers == peer
            barrier = self._send(
                instruction, active[chosen], targets[chosen], barriers[chosen], data[chosen], "remote store"
            )
            sent.append(barrier)
        clock = self._publish(np.unique(active // WARP))
        for barrier in sent:
            barrier.release(clock)
        return None

    def _grid_barrier(self, instruction: Instruction, active: Array, address: Array, goal: Array = None) -> Waiting:
        if not self.cluster.launch.cooperative:
            raise Fault("deadlock: a grid barrier in a launch that is not cooperative")
        address = _take(address, active)
        counter = buffer_at(self.cluster.buffers, int(address[0])).counter(address)
        if goal is None:
            if self._stored_since_sync:
                raise Fault("race: no block barrier orders this block's stores before its arrival at the grid barrier")
            counter += len(active)
            self.cluster.progress += 1
            return
        while counter[0] < (wanted := _take(goal, active)[0]):
            yield f"{instruction.place}: {self} waits at a grid barrier, which has {counter[0]} of {wanted} arrivals"
        self._crossing = True

    def _fence(self, instruction: Instruction, active: Array) -> None:
        """Proxies are not modelled."""


def _take(values: Array, active: Array) -> Array:
    """The values of the active threads."""
    if len(values) == len(active):
        return values
    return values[active] if len(values) > 1 else np.repeat(values, len(active), axis=0)


def _as_bytes(values: Array) -> Array:
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8).reshape(len(values), -1)


_EFFECTS: dict[str, Callable[..., Any]] = {
    "scf.if": Block._if,
    "scf.for": Block._for,
    "nvvm.exit": Block._exit,
    "llvm.load": Block._load,
    "llvm.store": Block._store,
    "llvm.inline_asm": Block._inline,
    "nvvm.shfl.sync": Block._shuffle,
    "nvvm.barrier0": Block._barrier,
    "nvvm.cluster.arrive": Block._cluster_arrive,
    "nvvm.cluster.arrive.relaxed": Block._cluster_arrive,
    "nvvm.cluster.wait": Block._cluster_wait,
    "nvvm.mbarrier.init": Block._init,
    "nvvm.mbarrier.arrive": Block._arrive,
    "nvvm.mbarrier.arrive.expect_tx": Block._arrive,
    "nvvm.mbarrier.try_wait.parity": Block._wait,
    "nvvm.cp.async.bulk.shared.cluster.global": Block._bulk_copy,
    "nvvm.fence.mbarrier.init": Block._fence,
    "nvvm.fence.proxy": Block._fence,
}
