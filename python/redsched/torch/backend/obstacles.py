"""Which nodes of an ATen graph cannot be in a fusion, and why."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_symbols

from redsched.dtypes import BY_NAME
from redsched.torch import library
from redsched.torch.backend import windows
from redsched.torch.backend.indexed_rules import BAGS, GROUPINGS, PUTS, SCATTERS, SEGMENTED
from redsched.torch.backend.nodes import (
    arguments,
    grouped,
    is_grouping,
    is_random,
    is_reduction,
    is_tensor,
    name_of,
    value_of,
)
from redsched.torch.backend.rules import NORM_ORDERS, OF_LISTS, SCANS, SELECTIONS, STRUCTURAL, VIEWS
from redsched.torch.backend.sizes import always_equal, constant_value
from redsched.torch.backend.window_rules import OF_OFFSETS, WINDOWS

_LONGEST_LIST = 200  # which bounds the time to compile a region
_TYPES = BY_NAME.keys() - {"uint16", "uint64"}  # for which eager PyTorch has few operators to compare with


def obstacle(node: fx.Node) -> str | None:
    """Returns why a node cannot be in a fusion, or None if it can."""
    name, value = name_of(node), value_of(node)
    if name is None or not is_tensor(node) or (name == "getitem" and not is_reduction(node.args[0])):
        return "there is no rule for it"
    if "should_fallback" in node.meta or node.meta.get("custom", {}).get("fallback_to_eager"):
        return "it is marked to run in eager PyTorch"
    if not library.runs_on(value.device):
        return f"it runs on {value.device}, and redsched needs an NVIDIA GPU of sm_80 or later"
    for each in (value_of(other) for other in (node, *node.all_input_nodes)):
        if isinstance(each, int | float | torch.SymInt):
            continue
        # A CUDA graph is recorded again for each new integer, so a float may depend on integers alone.
        if isinstance(each, torch.SymFloat) and all(symbol.is_integer for symbol in free_symbols(each)):
            continue
        if not isinstance(each, torch.Tensor):
            return "it takes a symbolic boolean, or a float that is read from a tensor"
        if str(each.dtype).removeprefix("torch.") not in _TYPES or each.layout != torch.strided:
            return f"{each.dtype} with {each.layout} is not supported"
        if each.device != value.device and (each.dim() or not each.is_cpu):
            return "its operands are on two devices"
        if any(always_equal(size, 0) for size in each.shape):
            return "it is empty"
        if any(isinstance(size, torch.SymInt) and size.node.hint is None for size in each.shape):
            return "its size depends on data"
    if value.is_floating_point() and value.itemsize == 1 and name not in (*VIEWS, "clone", "convert_element_type"):
        return "it computes in fp8"
    if value.dtype is torch.float8_e8m0fnu and name == "convert_element_type":
        return "it rounds to a power of two"
    if name == "inductor_random" and not is_random(node):
        return "its random numbers are not uniform, or must be those of eager PyTorch"
    if name in STRUCTURAL and not _has_fixed_places(node):
        return "it cuts, flips, repeats or joins an axis at places that vary, or by steps"
    if name == "pow" and not value.is_floating_point() and not (type(node.args[1]) is int and node.args[1] >= 0):
        return "it raises integers to a power that varies or is negative"
    if name in SCANS | SELECTIONS and not value_of(node.args[0]).dim():
        return "it has no axis to work along"
    if name in OF_LISTS and not _are_plain_norms(node):
        return "its order is not 1, 2 or infinity, or its tensors are of several types, or too many"
    if name in SELECTIONS and not _has_fixed_rank(node):
        return "its k or its width varies, or k is out of range"
    if name in GROUPINGS and is_grouping(node) and (value.dtype is torch.bool or not value.dim()):
        return "it combines booleans, or has no axis"
    if name in WINDOWS | OF_OFFSETS:
        return windows.obstacle(node)
    if name in ("gather", *SCATTERS):
        return _index_obstacle(node)
    return _grouping_obstacle(node, name) if name in ("index", *GROUPINGS) else None


def _are_plain_norms(node: fx.Node) -> bool:
    types, order = {value_of(each).dtype for each in node.args[0]}, arguments(node)["ord"]
    return order in NORM_ORDERS and len(types) == 1 and len(node.args[0]) <= _LONGEST_LIST


def _has_fixed_rank(node: fx.Node) -> bool:
    options = arguments(node)
    width = constant_value(value_of(node.args[0]).shape[options["dim"]])
    return isinstance(options["k"], int) and 1 <= options["k"] <= (width or 0)


def _has_fixed_places(node: fx.Node) -> bool:
    """Whether a slice, flip, repeat, join or padding has constant bounds, and constant extents along its axis."""
    name, options = name_of(node), arguments(node)
    tensors = [value_of(each) for each in (node, *node.all_input_nodes) if is_tensor(each)]
    if name == "permute":
        return True
    if name in ("flip", "rev"):
        return bool(tensors[0].dim()) and all(constant_value(tensors[0].shape[dim]) for dim in options["dims"])
    if name == "repeat":
        return all(map(constant_value, tensors[0].shape)) and len(node.all_input_nodes) == 1
    if name == "unfold":
        source = value_of(node.args[0])
        return len(node.all_input_nodes) == 1 and bool(
            source.dim() and constant_value(source.shape[options["dimension"]])
        )
    if len(tensors) <= len(node.all_input_nodes) or options.get("step", 1) != 1:
        return False
    if name == "constant_pad_nd":
        dims = [-1 - place // 2 for place, size in enumerate(options["pad"]) if size]
        return min(options["pad"], default=0) >= 0 and all(constant_value(tensors[0].shape[dim]) for dim in dims)
    rank = max(each.dim() for each in tensors)
    return all(constant_value(each.shape[options["dim"]]) for each in tensors if each.dim() == rank)


def _index_obstacle(node: fx.Node) -> str | None:
    x, dim, index, *source = (value_of(each) if isinstance(each, fx.Node) else each for each in node.args)

    def agree(other: Any) -> bool:
        return all(always_equal(a, b) for at, (a, b) in enumerate(zip(index.shape, other.shape)) if at != dim % x.dim())

    tensors = [each for each in (x, *source) if isinstance(each, torch.Tensor)]
    if not all(each.dim() for each in (index, *tensors)):
        return "it has no axis to work along"
    is_whole = all(map(agree, tensors)) and all(always_equal(each.shape[dim], index.shape[dim]) for each in tensors[1:])
    return None if is_whole else "its index covers only a part of its operands"


def _grouping_obstacle(node: fx.Node, name: str) -> str | None:
    options = arguments(node)
    if name in ("index", *PUTS):
        axes = [axis for axis, each in enumerate(options["indices"]) if each is not None]
        if any(value_of(options["indices"][axis]).dtype not in (torch.int32, torch.int64) for axis in axes):
            return "it takes a mask"
        return "its indices are not adjacent" if name in PUTS and axes[-1] - axes[0] >= len(axes) else None
    if name in SEGMENTED:
        has_one_line = not options["axis"] and all(value_of(each).dim() == 1 for each in grouped(node)[1])
        is_known = options["reduce"] in ("sum", "mean") or name == "segment_reduce"
        is_plain = options.get("indices") is None and (options["initial"] is None or options["reduce"] != "mean")
        return None if has_one_line and is_known and is_plain else "its axis, its kind or its initial value has no rule"
    if name in BAGS:
        is_plain = options["padding_idx"] < 0 and all(user.args[1] == 0 for user in node.users)
        return None if is_plain else "it has a padding index, or ATen's gradient needs its other results"
    if name == "histc":
        is_wide = value_of(node).dtype in (torch.float32, torch.float64)
        is_fixed = all(isinstance(options[key], int | float) for key in ("bins", "min", "max"))
        is_plain = is_wide and is_fixed and -math.inf < options["min"] < options["max"] < math.inf
        return None if is_plain else "its range follows the data, or that is not of wide floats"
    return None
