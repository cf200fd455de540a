"""mbarriers, the writes that complete on them, and the grid barrier."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from redsched.dialect.lowered import ptx, tensor_ptx
from redsched.dialect.reductions import REDUCTIONS
from redsched.simulator.accesses import add_in_shared
from redsched.simulator.barriers import MBarrier
from redsched.simulator.block import Block, Waiting, as_bytes, take
from redsched.simulator.decode import CLUSTER_WINDOW, Instruction
from redsched.simulator.memory import Array, Fault, Touch, buffer_at
from redsched.target import WARP

_ATOMICS: dict[str, Any] = {text: REDUCTIONS[kind].ufunc for (kind, _), text in ptx.COMBINE_IN_MEMORY.items()}


def _init(block: Block, instruction: Instruction, active: Array, pointer: Array, count: Array) -> None:
    for thread, address, arrivals in zip(active, take(pointer, active), take(count, active)):
        block.shared.check(np.array([address]), 8, "mbarrier", 8)
        if address in block.barriers or len(block.barriers) == block.cluster.code.barriers:
            raise Fault("race: an mbarrier is initialised more than once, or one op initialises several")
        agent, created = block.first_agent + block.warps + len(block.barriers), (block.syncs, block.cluster_arrivals)
        block.barriers[int(address)] = MBarrier(agent, int(arrivals), block.cluster.agents, int(thread), created)


def _mbarrier(block: Block, active: Array, addresses: Array) -> tuple[Block, MBarrier]:
    owner, addresses = block.owner(addresses)
    if (addresses != addresses[0]).any():
        raise Fault("the simulator needs the threads of one op to use the same mbarrier of a block")
    barrier = owner.barriers.get(int(addresses[0]))
    if barrier is None:
        raise Fault(f"{owner} has initialised no mbarrier at {addresses[0]}; a barrier may be missing")
    in_block = owner is block and (block.syncs > barrier.created[0] or (active == barrier.creator).all())
    if not in_block and block.cluster_waits <= barrier.created[1]:
        raise Fault("race: no barrier orders this use of an mbarrier after its initialisation")
    return owner, barrier


def _arrive(
    block: Block, instruction: Instruction, active: Array, pointer: Array, expected: Array | None = None
) -> Array:
    _, barrier = _mbarrier(block, active, take(pointer, active))
    barrier.release(block.publish(np.unique(active // WARP)))
    for size in take(np.zeros(1, int) if expected is None else expected, active):
        barrier.arrive(int(size))
    block.cluster.progress += 1
    return np.zeros(1, np.int64)


def _wait(
    block: Block, instruction: Instruction, active: Array, pointer: Array, parity: Array, ticks: Array = None
) -> Waiting:
    _, barrier = _mbarrier(block, active, take(pointer, active))
    wanted = int(take(parity, active)[0])
    while not barrier.has_completed(wanted, block.shared):
        yield f"{instruction.place}: {block} waits for parity {wanted} of {barrier}"
    warps = np.unique(active // WARP)
    block.known[warps] = np.maximum(block.known[warps], barrier.clock)
    block.trim_log()


def send(
    block: Block, instruction: Instruction, active: Array, targets: Array, barriers: Array, data: Array, what: str
) -> MBarrier:
    """Starts an asynchronous write, which threads can see once the current phase of its mbarrier has ended."""
    owner, starts = block.owner(targets)
    holder, barrier = _mbarrier(block, active, barriers)
    if holder is not owner:
        raise Fault(f"this {what} and its mbarrier are in different blocks")
    each = np.ones(len(starts), np.int64)
    touch = Touch(
        starts, data.shape[1], -each, each * barrier.agent, each * (barrier.phase + 1), what, instruction.place
    )
    owner.shared.claim(touch, block.rank * block.size + active, block.known, active // WARP)
    barrier.in_flight.append((starts, data))
    block.cluster.progress += 1
    return barrier


def _bulk_copy(block: Block, instruction: Instruction, active: Array, *operands: Array) -> None:
    for thread, *values in zip(active, *(take(operand, active) for operand in operands)):
        target, source, barrier, size = (np.array([value]) for value in values)
        if size[0] <= 0 or size[0] % 16:
            raise Fault(f"misaligned bulk copy: its {size[0]} bytes are not a positive multiple of 16")
        buffer = buffer_at(block.cluster.buffers, int(source[0]))
        start = int(buffer.check(source, int(size[0]), "bulk copy", 16)[0])
        data = buffer.data[None, start : start + int(size[0])].copy()
        send(block, instruction, np.array([thread]), target, barrier, data, "bulk copy")
        owner, starts = block.owner(target)
        owner.shared.check_fenced(int(starts[0]), int(size[0]))


def inline(block: Block, instruction: Instruction, active: Array, *operands: Array) -> Array:
    text = instruction.attributes["asm_string"]
    if text == ptx.READ_EXPLICIT_CLUSTER:
        return block.special["is_explicit_cluster"]
    if text in (ptx.ARRIVE_AT_GRID, ptx.WAIT_FOR_GRID):
        return _grid_barrier(block, instruction, active, *operands)
    if text == tensor_ptx.POLL:
        return _wait(block, instruction, active, *operands)
    if text == tensor_ptx.WARP_BARRIER:
        return block.join_lanes(active)
    if text == tensor_ptx.COUNT_ARRIVAL:
        addresses, threads = take(operands[0], active), block.first_thread + active
        return block.scatter(active, buffer_at(block.cluster.buffers, int(addresses[0])).count(addresses, threads), 0)
    if text == ptx.ADD_IN_SHARED:
        return add_in_shared(block, instruction, active, *operands)
    if text in _ATOMICS:
        addresses, values = (take(operand, active) for operand in operands)
        return buffer_at(block.cluster.buffers, int(addresses[0])).combine(addresses, values, _ATOMICS[text])
    if text in (ptx.NOTHING, ptx.WAIT_FOR_EARLIER_KERNELS):  # simulated kernels run one after another
        return None
    if text == ptx.PREFETCH:
        addresses = take(operands[0], active)
        buffer_at(block.cluster.buffers, int(addresses[0])).check(addresses, 1, "prefetch")
        return None
    if text not in ptx.PUSH.values():
        raise Fault(f"the simulator does not know the inline PTX '{text}'")
    targets, barriers, *words = (take(operand, active) for operand in operands)
    data, peers = as_bytes(np.stack(words, axis=1)), (targets + CLUSTER_WINDOW // 2) // CLUSTER_WINDOW
    sent = []
    for peer in np.unique(peers):
        chosen = peers == peer
        barrier = send(
            block, instruction, active[chosen], targets[chosen], barriers[chosen], data[chosen], "remote store"
        )
        sent.append(barrier)
    clock = block.publish(np.unique(active // WARP))
    for barrier in sent:
        barrier.release(clock)
    return None


def _grid_barrier(block: Block, instruction: Instruction, active: Array, address: Array, goal: Array = None) -> Waiting:
    if not block.cluster.launch.cooperative:
        raise Fault("deadlock: a grid barrier in a launch that is not cooperative")
    address = take(address, active)
    counter = buffer_at(block.cluster.buffers, int(address[0])).counter(address)
    if goal is None:
        if block.stored_since_sync:
            raise Fault("race: no block barrier orders this block's stores before its arrival at the grid barrier")
        counter += len(active)
        block.cluster.progress += 1
        return
    while counter[0] < (wanted := take(goal, active)[0]):
        yield f"{instruction.place}: {block} waits at a grid barrier, which has {counter[0]} of {wanted} arrivals"
    block.crossing = True


def _proxy_fence(block: Block, instruction: Instruction, active: Array) -> None:
    block.shared.fence(block.rank * block.size + active, block.known[np.unique(active // WARP)].max(axis=0))


def _init_fence(block: Block, instruction: Instruction, active: Array) -> None:
    """Does nothing: `_mbarrier` checks instead that a barrier follows the initialisation."""


EFFECTS: dict[str, Callable[..., object]] = {
    "nvvm.mbarrier.init": _init,
    "nvvm.mbarrier.arrive": _arrive,
    "nvvm.mbarrier.arrive.expect_tx": _arrive,
    "nvvm.mbarrier.try_wait.parity": _wait,
    "nvvm.cp.async.bulk.shared.cluster.global": _bulk_copy,
    "nvvm.fence.mbarrier.init": _init_fence,
    "nvvm.fence.proxy": _proxy_fence,
}
