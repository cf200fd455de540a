"""`wgmma`, `mma.sync` and `ldmatrix`, with their fragments. A `wgmma` ends as late as it can: when it is waited for."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from redsched.dialect.lowered import tensor_ptx
from redsched.dtypes import BY_MLIR
from redsched.errors import SimulationError
from redsched.simulator.accesses import touch_of
from redsched.simulator.block import Block, take
from redsched.simulator.decode import Instruction
from redsched.simulator.memory import Array, Fault, swizzled
from redsched.target import WARP

_WARPGROUP = 4 * WARP


class Pending:
    """A register that a `wgmma` will write. Only another `wgmma` or a wait may take it."""

    def __init__(self, value: Array, group: int, place: str) -> None:
        self.value, self.group, self.place = value, group, place

    def _too_early(self, *arguments: Any, **options: Any) -> NoReturn:
        raise SimulationError(f"{self.place}: a result of this wgmma is used before it has ended; a wait is missing")

    __array__ = __array_ufunc__ = __len__ = __getitem__ = __getattr__ = _too_early


def _whole(active: Array, size: int, what: str) -> None:
    if len(active) % size or (active.reshape(-1, size) % size != np.arange(size)).any():
        raise Fault(f"{what} needs all {size} threads of a {'warp' if size == WARP else 'warpgroup'}")


def _numbers(words: Array, element: str) -> Array:
    """Returns the elements that some 32-bit words hold, along their last axis. A tf32 loses its last 13 bits."""
    words = np.ascontiguousarray(words, np.int32)
    return ((words & -(1 << 13)).view(np.float32) if element == "tf32" else words.view(BY_MLIR[element].numpy)).astype(
        float
    )


def _matrix(words: Sequence[Array], lines: int, element: str) -> Array:
    """Returns each warp's factor of 8 or 16 lines and 32 bytes. Words are in blocks of 8 x 4, which go down."""
    blocks = np.stack(words).reshape(2, lines // 8, -1, 8, 4)
    return _numbers(blocks.transpose(2, 1, 3, 0, 4).reshape(-1, lines, 8), element)


def _totals(registers: Sequence[Array]) -> Array:
    """Returns the 16 rows of each warp, from its fragments."""
    parts = np.stack(registers).reshape(-1, 2, 2, len(registers[0]) // WARP, 8, 4)
    return parts.transpose(3, 1, 4, 0, 5, 2).reshape(parts.shape[3], 16, -1).astype(float)


def _fragments(totals: Array) -> list[Array]:
    """The inverse of `_totals`."""
    parts = totals.astype(np.float32).reshape(len(totals), 2, 8, -1, 4, 2).transpose(3, 1, 5, 0, 2, 4)
    return list(parts.reshape(-1, len(totals) * WARP))


def _product(a: Array, b: Array) -> Array:
    """Returns a @ b.T, with the terms of each sum in one order, wherever it lies in its tile."""
    return sum(a[..., :, None, k] * b[..., None, :, k] for k in range(a.shape[-1]))


def _struct(values: Sequence[Any]) -> dict[tuple[int], Any]:
    return {(number,): value for number, value in enumerate(values)}


def _mma(element: str, block: Block, instruction: Instruction, active: Array, *operands: Array) -> Any:
    _whole(active, WARP, "mma.sync")
    own = [take(each, active) for each in operands]
    totals = _totals(own[6:]) + _product(_matrix(own[:4], 16, element), _matrix(own[4:6], 8, element))
    return _struct([block.scatter(active, each, 0) for each in _fragments(totals)])


def _load_matrices(
    count: str, trans: str, block: Block, instruction: Instruction, active: Array, address: Array
) -> Any:
    _whole(active, WARP, "ldmatrix")
    giving = active[active % WARP < 8 * int(count)]
    touch = touch_of(block, instruction, giving, take(address, giving).astype(np.int64), 16, "load")
    blocks = block.shared.load(touch, block.known, giving // WARP).view(np.int16).reshape(-1, int(count), 8, 8)
    words = np.ascontiguousarray(blocks.swapaxes(2, 3) if trans else blocks).view(np.int32)
    return _struct([block.scatter(active, each.reshape(-1), 0) for each in words.swapaxes(0, 1)])


def _read(
    block: Block, instruction: Instruction, threads: Array, descriptors: Array, lines: int, element: str, turned: bool
) -> Array:
    """Returns the matrix of so many rows or columns that a warpgroup's descriptor names."""
    descriptor, size = int(descriptors[0]), 4 if element == "tf32" else 2
    if (descriptors != descriptor).any() or descriptor >> 46 != tensor_ptx.DESCRIPTOR_SWIZZLE_128 >> 46:
        raise Fault(
            "the simulator needs one descriptor for a warpgroup, with a swizzle of 128 bytes and no base offset"
        )
    start, leading, stride = (16 * (descriptor >> shift & 0x3FFF) for shift in (0, 16, 32))
    line, down = np.arange(lines)[:, None], np.arange(32 // size)
    if turned:
        offsets = line // 64 * leading + line % 64 * size + down // 8 * stride + down % 8 * 128
    else:
        offsets = line // 8 * stride + line % 8 * 128 + down * size
    if start // 128 % 8 or start % 128 + (min(lines, 64) * size if turned else 32) > 128:
        raise Fault(f"misaligned matrix at {start}: it begins inside a pattern of the swizzle, or leaves its line")
    addresses, leaders = swizzled(start + offsets), threads[::WARP]
    first, end = int(addresses.min()), int(addresses.max()) + size
    touch = partial(touch_of, block, instruction, leaders, np.full(len(leaders), first), end - first, "read of a wgmma")
    block.products_reading[-1].append(touch)
    data = block.shared.read_for_product(touch(), addresses[..., None] + np.arange(size), block.known, leaders // WARP)
    return _numbers(data.reshape(lines, 32).view(np.int32), element)


def _wgmma(
    columns: str, element: str, flags: str, block: Block, instruction: Instruction, active: Array, *operands: Any
) -> Any:
    _whole(active, _WARPGROUP, "wgmma")
    count = int(columns) // 2
    before, (*first, second, adds) = operands[:count], (take(each, active) for each in operands[count:])
    if not block.is_fenced_for_products and (len(first) > 1 or not isinstance(before[0], Pending)):
        raise Fault("race: no wgmma.fence orders this wgmma after the writes to its registers")
    turned = [False, False, *(each == "1" for each in flags.split(", ")[2:])][-2:]
    totals = _totals([each.value if isinstance(each, Pending) else take(each, active) for each in before])
    totals = np.where(adds[::WARP, None, None] != 0, totals, 0)
    for start in range(0, len(active), _WARPGROUP):
        own = slice(start, start + _WARPGROUP)
        read = partial(_read, block, instruction, active[own])
        if len(first) > 1:
            a = _matrix([each[own] for each in first], 16, element)
        else:
            a = read(first[0][own], 64, element, turned[0]).reshape(4, 16, -1)
        totals[start // WARP : start // WARP + 4] += _product(a, read(second[own], 2 * count, element, turned[1]))
    group = block.products_ended + len(block.products_reading)
    return _struct([Pending(each, group, instruction.place) for each in _fragments(totals)])


def _fence(block: Block, instruction: Instruction, active: Array) -> None:
    block.is_fenced_for_products = True


def _commit(block: Block, instruction: Instruction, active: Array) -> None:
    block.products_reading.append([])
    block.is_fenced_for_products = False


def _wait(pending: str, block: Block, instruction: Instruction, active: Array, *operands: Any) -> Any:
    """The groups that end here have read shared memory until now. The last of the list is not yet closed."""
    while len(block.products_reading) > int(pending) + 1:
        block.products_ended += 1
        for touch in block.products_reading.pop(0):
            block.shared.end_read(now := touch(), block.known, now.agents - block.first_agent)
    ended = [isinstance(each, Pending) and each.group <= block.products_ended for each in operands]
    return _struct(
        [block.scatter(active, each.value, 0) if is_over else each for each, is_over in zip(operands, ended)]
    )


def _set_registers(block: Block, instruction: Instruction, active: Array) -> None:
    _whole(active, _WARPGROUP, "setmaxnreg")


# Each takes the groups of its pattern first.
INSTRUCTIONS: dict[str, Callable[..., Any]] = {
    r".*wgmma\.mma_async\S*m64n(\d+)k\d+\.f32\.(\w+).*adds, ([01, ]+); }": _wgmma,
    re.escape(tensor_ptx.FENCE): _fence,
    re.escape(tensor_ptx.COMMIT): _commit,
    r"wgmma\.wait_group\S* (\d+);": _wait,
    r"mma\.sync\S*\.f32\.(\w+)\.\w+\.f32 .*": _mma,
    r"ldmatrix\S*\.x(\d)(\.trans)?\.shared.*": _load_matrices,
    r"setmaxnreg.*": _set_registers,
}
