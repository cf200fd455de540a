"""Shuffles, and the barriers of a block and of a cluster."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from redsched.simulator.block import Block, Waiting, take
from redsched.simulator.decode import Instruction
from redsched.simulator.memory import Array, Fault
from redsched.target import WARP


def _shuffle(
    block: Block, instruction: Instruction, active: Array, members: Array, value: Array, distance: Array, clamp: Array
) -> Array:
    kind, distance = instruction.attributes["kind"], take(distance, active) % WARP
    if not ("bfly" in kind or "down" in kind or "idx" in kind) or (clamp != WARP - 1).any():
        raise Fault("the simulator knows only butterfly, downward and indexed shuffles over a whole warp")
    partners = active ^ distance if "bfly" in kind else active + distance * (active % WARP + distance < WARP)
    partners = active // WARP * WARP + distance if "idx" in kind else partners
    present = np.zeros(block.warps * WARP, bool)
    present[active] = True
    arrived = np.packbits(present, bitorder="little").view(np.int32)[active // WARP]
    named = take(members, active)
    if (named & ~arrived).any():
        raise Fault("deadlock: a shuffle names lanes that do not reach it")
    if not ((named >> partners % WARP) & (named >> active % WARP) & 1).all():
        raise Fault("a shuffle reads a lane that it does not name")
    block.join_lanes(active)
    return value if len(value) == 1 else block.scatter(active, value[partners], value)


def _all_threads(block: Block, active: Array, what: str) -> None:
    if len(active) < block.size:
        raise Fault(f"deadlock: only {len(active)} of {block.size} threads reach this {what}")


def _barrier(block: Block, instruction: Instruction, active: Array) -> None:
    _all_threads(block, active, "barrier")
    block.known[:] = block.publish(np.arange(block.warps))
    block.syncs += 1
    # One thread waits at a grid barrier. The rest of its block has crossed only once it has met them again.
    block.moment, block.crossing, block.stored_since_sync = block.moment + block.crossing, False, False
    block.trim_log()


def _cluster_arrive(block: Block, instruction: Instruction, active: Array) -> None:
    _all_threads(block, active, "cluster barrier")
    if block.cluster_arrivals > block.cluster_waits:
        raise Fault("a second arrival at the cluster barrier, with no wait between")
    relaxed = instruction.name.endswith("relaxed")
    block.cluster.release(block.cluster_arrivals, 0 if relaxed else block.publish(np.arange(block.warps)))
    block.cluster_arrivals += 1


def _cluster_wait(block: Block, instruction: Instruction, active: Array) -> Waiting:
    _all_threads(block, active, "cluster barrier")
    while any(other.cluster_arrivals <= block.cluster_waits and not other.exited for other in block.cluster.blocks):
        yield f"{instruction.place}: {block} waits at the cluster barrier"
    np.maximum(block.known, block.cluster.released[block.cluster_waits], out=block.known)
    block.cluster_waits += 1
    block.cluster.progress += 1


EFFECTS: dict[str, Callable[..., Any]] = {
    "nvvm.shfl.sync": _shuffle,
    "nvvm.barrier0": _barrier,
    "nvvm.cluster.arrive": _cluster_arrive,
    "nvvm.cluster.arrive.relaxed": _cluster_arrive,
    "nvvm.cluster.wait": _cluster_wait,
}
