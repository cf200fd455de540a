"""Changes to a joint graph after which its forward pass saves less for the gradients of poolings and convolutions."""

from __future__ import annotations

import math

import torch
from torch import fx
from torch._prims_common import suggest_memory_format

from redsched.torch import library
from redsched.torch.backend import lineage, windows
from redsched.torch.backend.joint_graph import recompute
from redsched.torch.backend.nodes import (
    add_call,
    closure,
    forward_nodes,
    is_reduction,
    is_window,
    name_of,
    operator_name,
    value_of,
)
from redsched.torch.backend.obstacles import obstacle
from redsched.torch.backend.patterns import Foresee, expected_in_forward
from redsched.torch.backend.rules import RESHAPES
from redsched.torch.backend.sizes import always_equal
from redsched.torch.backend.window_rules import OF_OFFSETS, POOL_GRADIENTS

aten = torch.ops.aten
_MAX_POOLS = ("_low_memory_max_pool_with_offsets", "max_pool2d_with_indices", "max_pool3d_with_indices")
_MOST_RECOMPUTED_PLACES = 8  # of a convolution's window: so few products cost less than a store and a load


def mask_before_unpooling(graph: fx.Graph) -> None:
    """Applies the mask of a ReLU to the gradient of the maximum pooling after it, and not to that of its operand.

    Only a window's maximum gets a gradient, and its value is the pooled one. So the smaller mask says the same.
    """
    for masked in graph.find_nodes(op="call_function", target=aten.where.self):
        mask, zero, gradient = masked.args
        if mask.target is not aten.le.Scalar or name_of(zero) != "full" or zero.args[1] != 0 or value_of(zero).dim():
            continue
        if not (found := _unpooled(gradient)) or not library.runs_on(value_of(masked).device):
            continue
        pool, reader, upstream = found
        pooled = next((each for each in pool.users if each.args[1] == 0), None)
        if pooled is None or pool.args[0] is not mask.args[0] or "recompute" in pool.meta:
            continue
        if not (_is_like(upstream, pooled) and _is_like(gradient, mask.args[0])):
            continue
        with graph.inserting_before(reader), value_of(masked).fake_mode:
            smaller = add_call(graph, aten.le.Scalar, pooled, mask.args[1], like=masked)
            nothing = graph.node_copy(zero)
            reader.replace_input_with(
                upstream, add_call(graph, aten.where.self, smaller, nothing, upstream, like=masked)
            )
        masked.replace_all_uses_with(gradient)
        graph.erase_node(masked)
        if not mask.users:
            graph.erase_node(mask)
        _pass_only_a_shape(_copies(gradient)[-1])


def _pass_only_a_shape(spread: fx.Node) -> None:
    """Gives a pooling's gradient zeros in place of the pooling's operand, of which it reads only the shape."""
    if name_of(spread) not in POOL_GRADIENTS:
        return
    x, graph = value_of(spread.args[1]), spread.graph
    if all(isinstance(size, int) for size in x.shape):
        with graph.inserting_before(spread), x.fake_mode:
            zeros = add_call(graph, aten.full.default, list(x.shape), 0, dtype=x.dtype, device=x.device, like=spread)
            order = suggest_memory_format(x)
            spread.update_arg(1, add_call(graph, aten.clone.default, zeros, memory_format=order, like=spread))


def _is_like(one: fx.Node, other: fx.Node) -> bool:
    a, b = value_of(one), value_of(other)
    return bool(a.dtype == b.dtype and a.dim() == b.dim() and all(map(always_equal, a.shape, b.shape)))


def _copies(node: fx.Node) -> list[fx.Node]:
    """The node, and those before it that hold the same elements in the same order, down to the one that makes them."""
    chain = [node]
    while name_of(chain[-1]) in (*RESHAPES, "clone", "convert_element_type"):
        chain.append(chain[-1].args[0])
    return chain


def _adds_by_image(scatter: fx.Node, pool: fx.Node) -> bool:
    """Whether each row of a `scatter_add` is one image of a pooling, and each row of its values a pooled one."""
    rank = 3 if "3d" in str(name_of(pool)) else 2 if "2d" in str(name_of(pool)) else len(pool.args[1])
    rows = [value_of(each).shape for each in (scatter, *scatter.args[2:])]
    images = [math.prod(value_of(each).shape[-rank:]) for each in (pool.args[0], pool, pool)]
    return scatter.args[1] == 1 and all(len(row) == 2 and always_equal(row[1], n) for row, n in zip(rows, images))


def _unpooled(gradient: fx.Node) -> tuple[fx.Node, fx.Node, fx.Node] | None:
    """Returns a maximum pooling, the node that reads its upstream gradient, and that gradient.

    It is None unless `gradient` is that of the pooling's operand, and nothing else reads a step on the way.
    """
    *_, spread = after = _copies(gradient)
    if name_of(spread) in POOL_GRADIENTS:
        upstream, indices = spread.args[0], spread.args[-1]
    elif spread.target is aten.scatter_add.default and name_of(spread.args[0]) == "full" and not spread.args[0].args[1]:
        indices, upstream = spread.args[2:]  # the spelling of PyTorch 2.13
    else:
        return None
    *_, chosen = ways = _copies(indices)
    chosen = chosen.args[0] if name_of(chosen) in OF_OFFSETS else chosen
    if operator_name(chosen) != "getitem" or name_of(pool := chosen.args[0]) not in _MAX_POOLS:
        return None
    if any(map(lineage.is_cast, ways)) or not (name_of(spread) in POOL_GRADIENTS or _adds_by_image(spread, pool)):
        return None
    reader = spread
    while name_of(upstream) == "clone" or (not _is_like(upstream, pool) and len(_copies(upstream)) > 1):
        after.append(upstream)
        reader, upstream = upstream, upstream.args[0]
    return (pool, reader, upstream) if all(len(each.users) == 1 for each in after) else None


def recompute_convolutions(graph: fx.Graph, foresee: Foresee) -> None:
    """Lets the backward pass repeat a short depthwise convolution that a region takes. It has the operands anyway."""
    convolutions = graph.find_nodes(op="call_function", target=aten.convolution.default)
    short = [
        node
        for node in convolutions
        if is_window(node) and not obstacle(node) and not windows.is_cudnns(node) and "recompute" not in node.meta
        if math.prod(value_of(node.args[1]).shape[2:]) <= _MOST_RECOMPUTED_PLACES
    ]
    forward = forward_nodes(graph) if short else set()

    def is_smooth_in_backward(convolution: fx.Node) -> bool:
        """Whether the backward pass reads it, and no step or comparison could fall otherwise the second time."""
        near = closure(
            convolution.users, lambda node: not obstacle(node), lambda node: () if is_reduction(node) else node.users
        )
        return not near <= forward and not any(map(lineage.is_discontinuous, near))

    if short := [node for node in short if node in forward and is_smooth_in_backward(node)]:
        for node in expected_in_forward(graph, forward, short, foresee).intersection(short):
            recompute(node)
