"""Inputs for a kernel that is run from the command line: read from .npy files, or drawn at random."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from redsched.dtypes import as_dtype
from redsched.errors import ArgumentError
from redsched.plan import Plan, Slot, evaluate, show

_INDEX_SPAN = 16  # random integers where no width suggests a range


def load(path: str, slot: Slot) -> Any:
    """An .npy file as the argument `slot`. NumPy saves bf16 and fp8 as void types, which are taken by their size."""
    try:
        with open(path, "rb") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
    except (ValueError, EOFError, SyntaxError) as error:
        raise ArgumentError(f"{path} is not a whole .npy file of numbers ({error}); write it with numpy.save") from None
    dtype = as_dtype(slot.dtype)
    opaque = array.dtype.kind == "V" and not array.dtype.names and array.dtype.itemsize == dtype.itemsize
    if opaque and dtype.is_narrow and dtype.name != "float16":
        array = array.view(dtype.numpy)
    if slot.shape is None and array.size == 1 and array.dtype.kind in "fiub":
        return array.item()
    if array.dtype.newbyteorder("=") != dtype.numpy:
        raise ArgumentError(f"{path} holds {array.dtype}, but {slot.name} is {dtype}; save it in that type")
    return np.array(array, dtype.numpy, order="C")


def draw(plan: Plan, shapes: Sequence[tuple[int, ...]], elements: int, seed: int) -> list[Any]:
    """Random arguments. `shapes` are those of the first tensors; other run-time extents make about `elements`."""
    tensors = [slot for slot in plan.arguments if slot.shape is not None]
    symbols = _choose_extents(tensors, shapes, elements)
    widest = max(
        (evaluate(slot.shape[-1], symbols) for slot in tensors if slot.shape and len(slot.shape) > 1), default=0
    )
    random = np.random.default_rng(seed)
    arguments = []
    values: Any
    for slot in plan.arguments:
        dtype, shape = as_dtype(slot.dtype), tuple(evaluate(extent, symbols) for extent in slot.shape or ())
        if dtype.is_float:
            values = random.standard_normal(shape, np.float32) if slot.shape is not None else random.uniform(0.5, 1)
        else:  # integers are most often indices of columns
            values = random.integers(0, 2 if dtype.kind == "b" else widest or _INDEX_SPAN, shape)
        arguments.append(dtype.round(values) if slot.shape is not None else dtype.round(values).item())
    return arguments


def _choose_extents(tensors: list[Slot], shapes: Sequence[tuple[int, ...]], elements: int) -> dict[str, int]:
    if len(shapes) > len(tensors):
        raise ArgumentError(f"--shape is given {len(shapes)} times, but there are {len(tensors)} tensor arguments")
    symbols: dict[str, int] = {}
    for slot, shape in zip(tensors, shapes):
        pattern = slot.shape or ()
        unknown = [extent for extent in pattern if not isinstance(extent, int)]
        pairs = list(zip(pattern if len(shape) == len(pattern) else unknown, shape))
        for extent, size in pairs:
            if isinstance(extent, str):
                symbols.setdefault(extent, size)
        clash = any(isinstance(extent, int | str) and evaluate(extent, symbols) != size for extent, size in pairs)
        if clash or len(shape) not in (len(pattern), len(unknown)):
            raise ArgumentError(f"--shape {shape} does not fit {slot.name}, which is [{', '.join(map(show, pattern))}]")
    free = list(
        dict.fromkeys(e for slot in tensors for e in slot.shape or () if isinstance(e, str) and e not in symbols)
    )
    symbols |= dict.fromkeys(free, 2)
    if free:
        largest = max(math.prod(evaluate(extent, symbols) for extent in slot.shape or ()) for slot in tensors)
        symbols[free[0]] = max(2, 2 * elements // max(largest, 1))
    return symbols
