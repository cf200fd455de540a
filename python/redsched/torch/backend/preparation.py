"""Rewrites that change no result, and leave a graph in a form that makes better kernels.

Each is taken back where no region has made use of it, so that Inductor finds what its own patterns look for.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import guard_or_false

from redsched.torch import library
from redsched.torch.backend import program
from redsched.torch.backend.indexed_rules import SCATTERS
from redsched.torch.backend.layouts import promised_layouts
from redsched.torch.backend.nodes import (
    Undo,
    add_call,
    arguments,
    is_reduction,
    is_tensor,
    name_of,
    users_past_views,
    value_of,
)
from redsched.torch.backend.obstacles import obstacle
from redsched.torch.backend.sizes import constant_value, hint

aten = torch.ops.aten


def guard_on_whole_indices(graph: fx.Graph) -> None:
    """Guards the graph on each gather's index covering its whole operand, where it does so in this call.

    ATen also allows a smaller index, but a region does not. This is the last moment at which a guard can be added for
    the backward graph.
    """
    if not any(map(is_reduction, graph.nodes)):
        return
    for node in graph.nodes:
        if name_of(node) in ("gather", *SCATTERS) and library.runs_on(value_of(node).device):
            x, dim, index = value_of(node.args[0]), node.args[1], value_of(node.args[2])
            for at, (a, b) in enumerate(zip(x.shape, index.shape)):
                if at != dim % x.dim() and hint(a) == hint(b):
                    guard_or_false(a == b)


def slice_splits(graph: fx.Graph) -> Iterator[Undo]:
    """Writes each part of a split along a constant extent as a slice, so that a region can take it alone."""
    for node in list(graph.nodes):
        if node.target not in (aten.split.Tensor, aten.split_with_sizes.default) or not is_tensor(node):
            continue
        if len(node.all_input_nodes) > 1:  # its sizes are symbolic
            continue
        dim, parts = arguments(node)["dim"], node.meta["val"]
        lengths = [constant_value(part.shape[dim]) for part in parts]
        if None in lengths or not library.runs_on(parts[0].device) or any(name_of(u) != "getitem" for u in node.users):
            continue
        bounds = list(itertools.pairwise(itertools.accumulate((hint(part.shape[dim]) for part in parts), initial=0)))
        slices = {user: user.args[1] for user in node.users}
        for user, number in slices.items():
            user.target, user.args = aten.slice.Tensor, (node.args[0], dim, *bounds[number])
        yield functools.partial(_split_again, node, node.args[1:], node.kwargs, slices)
        graph.erase_node(node)


def _split_again(split: fx.Node, args: tuple[Any, ...], kwargs: Any, slices: dict[fx.Node, int]) -> None:
    if not slices or any(node._erased or node.target is not aten.slice.Tensor for node in slices):
        return
    if len({node.args[0] for node in slices}) > 1 or any(_feeds_region(node) for node in slices):
        return
    first = min(slices)
    with first.graph.inserting_before(first):
        again = first.graph.call_function(split.target, (first.args[0], *args), kwargs)
    again.name, again.meta = split.name, split.meta
    for node, number in slices.items():
        node.target, node.args = operator.getitem, (again, number)


def _feeds_region(node: fx.Node) -> bool:
    return any(user.target is program.fused for user in users_past_views(node))


def separate_biases(graph: fx.Graph) -> Iterator[Undo]:
    """Adds a convolution's bias in a node of its own. Inductor would do so later, when no region could take it."""
    for node in graph.find_nodes(op="call_function", target=aten.convolution.default):
        bias, value = node.args[2], value_of(node)
        if bias is None or not all(map(is_tensor, (node, *node.all_input_nodes))):
            continue
        if not library.runs_on(value.device) or value.dim() != value_of(node.args[1]).dim():
            continue
        users, added = list(node.users), list[fx.Node]()
        node.update_arg(2, None)
        with graph.inserting_before(node.next), value.fake_mode:
            for _ in range(value.dim() - 2):
                added.append(bias := add_call(graph, aten.unsqueeze.default, bias, -1, like=node))
            added.append(total := graph.call_function(aten.add.Tensor, (node, bias)))
            total.meta = node.meta | {"val": torch.empty_like(value)}
        for user in users:
            user.replace_input_with(node, total)
        yield functools.partial(_join_bias, node, added)


def _join_bias(convolution: fx.Node, added: list[fx.Node]) -> None:
    if any(node._erased or len(node.users) > 1 for node in (convolution, *added[:-1])) or added[-1]._erased:
        return
    convolution.update_arg(2, added[0].args[0])
    added[-1].replace_all_uses_with(convolution)
    for node in reversed(added):
        node.graph.erase_node(node)


def narrow_before_widening(graph: fx.Graph) -> Iterator[Undo]:
    """Moves a slice or a permutation ahead of the cast before it, so that a kernel can read the narrow tensor."""
    promised = promised_layouts(graph)
    for view in list(graph.nodes):
        if view.target not in (aten.slice.Tensor, aten.select.int, aten.permute.default) or view in promised:
            continue
        cast = view.args[0]
        if name_of(cast) != "convert_element_type" or len(cast.users) > 1 or obstacle(cast):
            continue
        if value_of(cast).itemsize <= value_of(cast.args[0]).itemsize or any(u.op == "output" for u in view.users):
            continue
        yield functools.partial(_widen_first, view, cast, cast.prev, value_of(view), value_of(cast))
        _swap(cast, view)
        with value_of(view).fake_mode:
            for node in (view, cast):
                node.meta["val"] = node.target(*fx.map_arg(node.args, value_of), **node.kwargs)


def _widen_first(view: fx.Node, cast: fx.Node, place: fx.Node, view_value: Any, cast_value: Any) -> None:
    if not (view._erased or cast._erased) and list(view.users) == [cast] and not _feeds_region(cast):
        _swap(view, cast)
        view.meta["val"], cast.meta["val"] = view_value, cast_value
        if not place._erased:
            place.append(cast)


def _swap(first: fx.Node, second: fx.Node) -> None:
    """Exchanges two steps, of which the second is the only user of the first."""
    second.update_arg(0, first.args[0])
    second.replace_all_uses_with(first)
    first.update_arg(0, second)
    second.append(first)
