"""Tensor maps that a kernel makes for itself, and the tensor copies that use them."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from redsched.dialect.lowered import tensor_ptx
from redsched.simulator.asynchronous import send
from redsched.simulator.block import Block, take
from redsched.simulator.decode import Instruction
from redsched.simulator.memory import Array, Fault, buffer_at, swizzled

_SIZES = {code: size for size, code in tensor_ptx.UNSIGNED_TYPES.items()}


def _one(active: Array, *operands: Array) -> list[int]:
    values = [take(each, active) for each in operands]
    if any((each != each[0]).any() for each in values):
        raise Fault("the simulator needs the threads of this op to have the same operands")
    return [int(each[0]) for each in values]


def _replace(name: str, values: str, block: Block, instruction: Instruction, active: Array, *operands: Array) -> None:
    given = _one(active, *operands)
    block.shared.check(np.array(given[:1]), 128, "tensor map", 128)
    *dim, value = (given[int(each[1:])] if each.startswith("$") else int(each) for each in values.split(", "))
    block.tensor_maps.setdefault(given[0], {})[name, *dim] = value


def _publish(block: Block, instruction: Instruction, active: Array, *operands: Array) -> None:
    address, draft = _one(active, *operands)
    buffer_at(block.cluster.buffers, address).check(np.array([address]), 128, "tensor map")
    block.tensor_maps[address] = dict(block.tensor_maps.get(draft, {}))


def _copy(block: Block, instruction: Instruction, active: Array, *operands: Array) -> None:
    target, address, barrier, *corner = _one(active, *operands)
    if len(active) > 1 or address not in block.tensor_maps:
        raise Fault("one thread starts a tensor copy, with a tensor map that its block has published")
    fields, dims = block.tensor_maps[address], range(len(corner))
    try:
        start, size = fields["global_address",], _SIZES[fields["elemtype",]]
        extents, box = ([fields[name, dim] for dim in dims] for name in ("global_dim", "box_dim"))
        strides = [size, *(fields["global_stride", dim] for dim in dims[:-1])]
        is_plain = [fields["element_stride", dim] for dim in dims] == [1] * len(corner) and fields["rank",] == dims[-1]
        is_plain = is_plain and fields["swizzle_mode",] == tensor_ptx.SWIZZLE_128 and box[0] * size == 128
    except KeyError as missing:
        raise Fault(f"this tensor map lacks {missing}") from None
    if not is_plain or not all(0 < each <= 256 for each in box) or min(extents) < 1 or not 0 <= min(strides) < 2**40:
        raise Fault(f"this tensor map is not valid, or not one of lines of 128 swizzled bytes: {fields}")
    if target % 1024 or any(each % 16 for each in (start, corner[0] * size, *strides[1:])):
        raise Fault("misaligned tensor copy: its target takes 1024 bytes, and its source, strides and corner take 16")
    places = [each + first for each, first in zip(np.indices(box[::-1]).reshape(len(box), -1)[::-1], corner)]
    is_inside = np.all([(each >= 0) & (each < extent) for each, extent in zip(places, extents)], axis=0)
    data, buffer = np.zeros((len(is_inside), size), np.uint8), buffer_at(block.cluster.buffers, start)
    if is_inside.any():
        sources = start + sum(each[is_inside] * stride for each, stride in zip(places, strides))
        data[is_inside] = buffer.data[buffer.check(sources, size, "tensor copy")[:, None] + np.arange(size)]
    data = data.reshape(-1)[swizzled(np.arange(data.size))]
    send(block, instruction, active, np.array([target]), np.array([barrier]), data[None], "tensor copy")
    block.shared.check_fenced(target, data.size)


# Each takes the groups of its pattern first.
INSTRUCTIONS: dict[str, Callable[..., Any]] = {
    r"tensormap\.replace\.tile\.(\w+)\S* \[\$0\], (.*);": _replace,
    re.escape(tensor_ptx.PUBLISH_MAP): _publish,
    re.escape(tensor_ptx.GENERIC_ADDRESS): lambda block, instruction, active, address: address,
    r"cp\.async\.bulk\.tensor.*": _copy,
}
