"""Rewrites that change no result, and leave a graph in a form that makes better kernels."""

from __future__ import annotations

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import guard_or_false

from redsched.torch import library
from redsched.torch.backend.regions import name_of, obstacle, value_of
from redsched.torch.backend.sizes import hint

aten = torch.ops.aten


def prepare_joint_graph(graph: fx.Graph) -> None:
    """The steps that come before Inductor's patterns, on the joint forward and backward graph."""
    guard_on_whole_indices(graph)
    keep_running_maxima(graph)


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
    there, and needs the plain form to find the maximum and the sum of exponentials in one sweep.
    """
    for node in graph.find_nodes(op="call_function", target=aten.sub.Tensor):
        x, peak = node.args[:2]
        is_peak = isinstance(peak, fx.Node) and peak.target is aten.amax.default and peak.args[0] is x
        if is_peak and x.target in (aten.mul.Tensor, aten.div.Tensor) and not (node.kwargs or obstacle(peak)):
            node.target, node.kwargs = aten.add.Tensor, {"alpha": -1}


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
