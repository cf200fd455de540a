"""Which 16-bit values are rounded to their type, where a fusion would otherwise keep them in float32.

Extra precision is harmless until two computations of one value must agree, or a comparison turns a small difference
into a large one. Inductor has a mark for values that must be rounded. It is used here too, so both compilers obey it.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

import torch
from torch import fx
from torch._inductor import config
from torch.utils.checkpoint import CheckpointPolicy

from redsched.torch.backend.nodes import is_random, is_tensor, is_view, name_of, value_of
from redsched.torch.backend.rules import COMPARISONS, SELECTIONS, STRUCTURAL

aten = torch.ops.aten

_MARK = "low_precision_pointwise_barrier"
# The gradients of these compare their operand with their result.
_EXTREMES = (aten.amax, aten.amin, aten.max, aten.min, aten.median, aten.nanmedian, aten.scatter_reduce)
# Each element of their results is an element of an operand, perhaps with another sign.
_SELECTIONS = ("abs", "neg", "clone", "where", "maximum", "minimum", "relu", "gather", "getitem", *STRUCTURAL)
_RECOMPUTED = (CheckpointPolicy.MUST_RECOMPUTE, CheckpointPolicy.PREFER_RECOMPUTE)


def _is_float(node: fx.Node) -> bool:
    return is_tensor(node) and value_of(node).is_floating_point()


def _is_narrow(node: fx.Node) -> bool:
    return _is_float(node) and value_of(node).itemsize == 2


def _is_extreme(node: fx.Node) -> bool:
    return getattr(node.target, "overloadpacket", None) in _EXTREMES


def _is_exact(node: fx.Node) -> bool:
    """Whether the node passes elements of its floating operands on without rounding them."""
    if name_of(node) == "convert_element_type":
        return _is_float(node.args[0]) and value_of(node).itemsize > value_of(node.args[0]).itemsize
    return name_of(node) in _SELECTIONS or is_view(node) or _is_extreme(node)


def _lineage(nodes: Iterable[fx.Node]) -> set[fx.Node]:
    """The floating nodes among these, and all whose elements reach them through exact operations."""
    found, pending = set[fx.Node](), list(nodes)
    while pending:
        if (node := pending.pop()) not in found and _is_float(node):
            found.add(node)
            pending += node.all_input_nodes if _is_exact(node) else []
    return found


def _is_discontinuous(node: fx.Node) -> bool:
    name = name_of(node)
    if name in COMPARISONS:
        return not any(isinstance(operand, float) and math.isinf(operand) for operand in node.args)
    is_to_integer = name == "convert_element_type" and not _is_float(node)
    return is_to_integer or name in ("floor", "ceil", "round", "isinf", "cummax", "cummin", *SELECTIONS)


def settle_compared_values(graph: fx.Graph) -> None:
    """Makes comparisons in a joint forward and backward graph see the values that they see in eager PyTorch.

    A 16-bit value that is compared, ranked or turned into an integer is rounded first. A value that is compared with
    its own maximum, as in the gradient of `amax`, is not computed again in the backward pass: a result that differed in
    its last bit would equal the maximum nowhere, and the gradient would be 0 / 0.
    """
    _compare_wide_random_numbers(graph)
    for node in filter(_is_discontinuous, graph.nodes):
        for source in filter(_is_narrow, _lineage(node.all_input_nodes)):
            if not _is_exact(source):
                source.meta[_MARK] = True
        if name_of(node) in COMPARISONS and sum(map(_is_float, node.all_input_nodes)) == 2:
            _forbid_recomputing(node)


def _compare_wide_random_numbers(graph: fx.Graph) -> None:
    """Dropout narrows its random numbers to the input's type. Rounded so, they would keep the wrong share of it."""
    for node in (node for node in graph.nodes if name_of(node) in COMPARISONS and isinstance(node.args[1], float)):
        cast = node.args[0]
        if name_of(cast) == "convert_element_type" and is_random(cast.args[0]) and len(cast.users) == 1:
            node.replace_input_with(cast, cast.args[0])
            graph.erase_node(cast)


def _forbid_recomputing(comparison: fx.Node) -> None:
    compared = _lineage(comparison.all_input_nodes)
    # The maximum of a 16-bit norm is taken in float32 and then narrowed, which loses nothing.
    compared |= _lineage(node.args[0] for node in compared if name_of(node) == "convert_element_type")
    # If checkpointing recomputes the maximum too, both come from one computation.
    extremes = [n for n in compared if _is_extreme(n) and n.meta.get("recompute") not in _RECOMPUTED]
    for source in _lineage(extremes):
        if source.op == "call_function" and not _is_exact(source):
            source.meta["recompute"] = CheckpointPolicy.MUST_SAVE


def is_rounded(node: fx.Node) -> bool:
    """Whether a region must round this member to its type before it uses it."""
    if not _is_narrow(node) or is_view(node):
        return False
    return bool(config.emulate_precision_casts or node.meta.get(_MARK) or _is_saved(node))


def is_passing_cast(node: fx.Node) -> bool:
    """Whether it narrows float32 to bfloat16 only for a product or a quotient. Those neither cancel nor overflow more
    for it, so it is an intermediate like any other, and need not be rounded.
    """
    if name_of(node) != "convert_element_type" or not _is_narrow(node) or is_rounded(node):
        return False
    source, dtype = value_of(node.args[0]), value_of(node).dtype
    is_used_so = all(name_of(user) in ("mul", "div") and value_of(user).dtype is dtype for user in node.users)
    return is_used_so and source.dtype is torch.float32 and dtype is torch.bfloat16


def _is_saved(node: fx.Node) -> bool:
    """Whether the backward pass will read the node as it is stored. The forward pass must then use the same value."""
    for user in node.users:
        if user.op == "output":
            visible = user.meta.get("user_visible_output_idxs", ())
            if any(each is node and number not in visible for number, each in enumerate(user.args[0])):
                return True
        elif is_view(user) and _is_saved(user):
            return True
    return False
