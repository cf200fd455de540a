"""Rewrites that change no result, and leave a graph in a form that makes better kernels."""

from __future__ import annotations

import itertools

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import guard_or_false

from redsched.torch import library
from redsched.torch.backend.nodes import add_call, arguments, name_of, source_past_views, value_of
from redsched.torch.backend.obstacles import obstacle
from redsched.torch.backend.sizes import constant_value, hint

aten = torch.ops.aten


def prepare_joint_graph(graph: fx.Graph) -> None:
    """The steps that come before Inductor's patterns, on the joint forward and backward graph."""
    guard_on_whole_indices(graph)
    keep_running_maxima(graph)


def prepare_partitioned_graph(graph: fx.Graph) -> None:
    """The steps that come before regions are chosen, on a forward or a backward graph."""
    slice_splits(graph)
    separate_biases(graph)
    narrow_before_widening(graph)


def guard_on_whole_indices(graph: fx.Graph) -> None:
    """Guards the graph on each gather's index covering its whole operand, where it does so in this call.

    ATen also allows a smaller index, but a region does not. This is the last moment at which a guard can be added for
    the backward graph.
    """
    for node in graph.nodes:
        if name_of(node) in ("gather", "scatter", "scatter_add") and library.runs_on(value_of(node).device):
            x, dim, index = value_of(node.args[0]), node.args[1], value_of(node.args[2])
            for at, (a, b) in enumerate(zip(x.shape, index.shape)):
                if at != dim % x.dim() and hint(a) == hint(b):
                    guard_or_false(a == b)


def keep_running_maxima(graph: fx.Graph) -> None:
    """Writes x - max(x) as an addition with alpha=-1, ahead of Inductor's patterns.

    Where x is a product they would take further maxima, to be safe from FMA contraction. redsched contracts nothing
    there, and needs the plain form to find the maximum and the sum of exponentials in one sweep. The scores of
    attention are left alone, since Inductor has a better pattern for those.
    """
    for node in graph.find_nodes(op="call_function", target=aten.sub.Tensor):
        x, peak = node.args[:2]
        is_peak = isinstance(peak, fx.Node) and peak.target is aten.amax.default and peak.args[0] is x
        is_scaled = is_peak and x.target in (aten.mul.Tensor, aten.div.Tensor)
        if is_scaled and not (node.kwargs or obstacle(peak) or any(map(_is_batched_product, x.all_input_nodes))):
            node.target, node.kwargs = aten.add.Tensor, {"alpha": -1}


def _is_batched_product(node: fx.Node) -> bool:
    return source_past_views(node).target is aten.bmm.default


def slice_splits(graph: fx.Graph) -> None:
    """Writes each part of a split along a constant extent as a slice, so that a region can take it alone."""
    for node in list(graph.nodes):
        if node.target not in (aten.split.Tensor, aten.split_with_sizes.default):
            continue
        dim, parts = arguments(node)["dim"], node.meta["val"]
        lengths = [constant_value(part.shape[dim]) for part in parts]
        if None in lengths or not library.runs_on(parts[0].device) or any(name_of(u) != "getitem" for u in node.users):
            continue
        bounds = list(itertools.pairwise(itertools.accumulate((hint(part.shape[dim]) for part in parts), initial=0)))
        for user in list(node.users):
            user.target, user.args = aten.slice.Tensor, (node.args[0], dim, *bounds[user.args[1]])
        graph.erase_node(node)


def separate_biases(graph: fx.Graph) -> None:
    """Adds a convolution's bias in a node of its own. Inductor would do so later, when no region could take it."""
    for node in graph.find_nodes(op="call_function", target=aten.convolution.default):
        bias, value = node.args[2], value_of(node)
        if bias is None or not library.runs_on(value.device) or value.dim() != value_of(node.args[1]).dim():
            continue
        users = list(node.users)
        node.update_arg(2, None)
        with graph.inserting_before(node.next), value.fake_mode:
            for _ in range(value.dim() - 2):
                bias = add_call(graph, aten.unsqueeze.default, bias, -1)
            total = graph.call_function(aten.add.Tensor, (node, bias))
            total.meta = node.meta | {"val": torch.empty_like(value)}
        for user in users:
            user.replace_input_with(node, total)


def narrow_before_widening(graph: fx.Graph) -> None:
    """Moves a slice or a permutation ahead of the cast before it, so that a kernel can read the narrow tensor."""
    cast = torch.ops.prims.convert_element_type.default
    for node in list(graph.nodes):
        if node.target not in (aten.slice.Tensor, aten.select.int, aten.permute.default):
            continue
        widened = node.args[0]
        if widened.target is not cast or len(widened.users) > 1 or any(user.op == "output" for user in node.users):
            continue
        source, dtype = widened.args
        if obstacle(widened) or dtype.itemsize <= value_of(source).itemsize:
            continue
        with graph.inserting_before(node), value_of(node).fake_mode:
            view = graph.call_function(node.target, (source, *node.args[1:]), node.kwargs)
            view.meta = node.meta | {"val": node.target(*fx.map_arg(view.args, value_of), **node.kwargs)}
            moved = graph.call_function(cast, (view, dtype))
            moved.meta = node.meta | {"val": cast(view.meta["val"], dtype)}
        node.replace_all_uses_with(moved)
        graph.erase_node(node)
        graph.erase_node(widened)
