"""Ordinary loads and stores."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from redsched.simulator.block import Block, as_bytes, take
from redsched.simulator.decode import Instruction
from redsched.simulator.memory import Array, Touch, buffer_at
from redsched.target import WARP


def touch_of(block: Block, instruction: Instruction, active: Array, starts: Array, size: int, what: str) -> Touch:
    warps = active // WARP
    threads = block.rank * block.size + active
    return Touch(starts, size, threads, block.first_agent + warps, block.epoch[warps], what, instruction.place)


def _load(block: Block, instruction: Instruction, active: Array, pointer: Array) -> Array:
    shape, addresses = instruction.result_types[0], take(pointer, active)
    size = shape.dtype.itemsize * max(shape.lanes, 1)
    if instruction.operand_types[0].space == 1:
        cells = buffer_at(block.cluster.buffers, int(addresses[0])).load(
            addresses, size, block.first_thread + active, block.moment
        )
    else:
        owner, addresses = block.owner(addresses)
        cells = owner.shared.load(
            touch_of(block, instruction, active, addresses, size, "load"), block.known, active // WARP
        )
    values = cells.view(shape.dtype).reshape((-1, shape.lanes) if shape.lanes else -1)
    return block.scatter(active, values, 0)


def _store(block: Block, instruction: Instruction, active: Array, value: Array, pointer: Array) -> None:
    addresses, data = take(pointer, active), as_bytes(take(value, active))
    if instruction.operand_types[1].space == 1:
        block.stored_since_sync = True
        buffer = buffer_at(block.cluster.buffers, int(addresses[0]))
        buffer.store(addresses, data.view(f"V{data.shape[1]}")[:, 0], block.first_thread + active, block.moment)
        return
    owner, addresses = block.owner(addresses)
    touch = touch_of(block, instruction, active, addresses, data.shape[1], "store")
    owner.shared.claim(touch, touch.threads, block.known, active // WARP)
    owner.shared.fill(addresses, data)


def add_in_shared(block: Block, instruction: Instruction, active: Array, *operands: Array) -> None:
    addresses, amounts = (take(operand, active) for operand in operands)
    touch = touch_of(block, instruction, active, addresses.astype("i8"), 4, "atomic addition")
    block.shared.add(touch, amounts, block.known, active // WARP)


EFFECTS: dict[str, Callable[..., Any]] = {
    "llvm.load": _load,
    "llvm.store": _store,
}
