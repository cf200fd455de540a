"""Two of Inductor's patterns on the joint graph, which are held off where a region is expected, and only there.

One rewrites `x * s - max(x * s)` with further maxima, to be safe from FMA contraction. redsched contracts nothing, and
needs the plain form to find the maximum and the sum of exponentials in one sweep. The other merges two casts, and so
skips a rounding that the user asked for.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

import torch
from torch import fx

from redsched.plan import SAFE_DIVISORS
from redsched.torch.backend import lineage, rounding
from redsched.torch.backend.nodes import (
    add_call,
    closure,
    forward_nodes,
    is_reduction,
    is_window,
    source_past_views,
    value_of,
)
from redsched.torch.backend.obstacles import obstacle
from redsched.torch.backend.regions import MAX_NODES

aten = torch.ops.aten
_CAST = torch.ops.prims.convert_element_type.default
_HIDDEN = "redsched_hidden_from_patterns"  # a key of a node's `meta`

Foresee = Callable[[fx.Graph, Iterable[fx.Node]], set[fx.Node]]


def hold_off(graph: fx.Graph, foresee: Foresee) -> None:
    """Spells those operations so that the patterns miss them. `foresee` gives the regions around some reductions."""
    shifts = list(filter(_is_scaled_shift, graph.find_nodes(op="call_function", target=aten.sub.Tensor)))
    casts = list(filter(_is_rounding_between_casts, graph.find_nodes(op="call_function", target=_CAST)))
    if not shifts and not casts:
        return
    forward = forward_nodes(graph)
    is_trained = any("tangents" in str(node.target) for node in graph.find_nodes(op="placeholder"))
    shifts = [node for node in shifts if node in forward and (not is_trained or _can_be_a_product(node.args[0]))]
    casts = [node for node in casts if node in forward]
    seeds = {node.args[1] for node in shifts}.union(*(_reductions_near(node, forward) for node in casts))
    expected = expected_in_forward(graph, forward, seeds, foresee)
    shifts, casts = ([node for node in each if node in expected] for each in (shifts, casts))
    for node in shifts:
        node.target, node.kwargs = aten.add.Tensor, {"alpha": -1}
        node.meta[_HIDDEN] = True
        if is_trained and (scaled := node.args[0]).target is aten.div.Tensor:
            scaled.target, scaled.args = aten.mul.Tensor, (scaled.args[0], 1 / scaled.args[1])
    for node in casts:
        rounding.round_sources([node])  # in case Inductor gets it after all
        node.target, node.args, node.kwargs = aten._to_copy.default, node.args[:1], {"dtype": node.args[1]}
        node.meta[_HIDDEN] = True


def show_casts(graph: fx.Graph) -> None:
    """Spells the casts as before, once the patterns have run."""
    for node in graph.find_nodes(op="call_function", target=aten._to_copy.default):
        if node.meta.pop(_HIDDEN, False):
            node.target, node.args, node.kwargs = _CAST, (node.args[0], node.kwargs["dtype"]), {}


def guard_scaled_maxima(graph: fx.Graph) -> None:
    """Makes `x * s - max` safe where it has missed the pattern, and no region has taken it, as in a backward pass.

    An FMA leaves the product's rounding error in place of 0. For a row that is masked with -1e30, that is about 1e22.
    """
    for node in graph.find_nodes(op="call_function", target=aten.add.Tensor):
        if node.meta.get(_HIDDEN) and node.args[0].target in (aten.mul.Tensor, aten.div.Tensor):
            scaled, peak = node.args
            with graph.inserting_before(node), value_of(node).fake_mode:
                is_peak = add_call(graph, aten.eq.Tensor, scaled, peak, like=node)
                node.args = add_call(graph, aten.where.self, is_peak, peak, scaled, like=node), peak


def _is_scaled_shift(node: fx.Node) -> bool:
    """Whether it is `x * s - max(x * s)`. The scores of attention do not count: Inductor has a better pattern."""
    x, peak = node.args[:2]
    is_peak = isinstance(peak, fx.Node) and peak.target is aten.amax.default and peak.args[0] is x
    if not is_peak or x.target not in (aten.mul.Tensor, aten.div.Tensor) or node.kwargs or obstacle(peak):
        return False
    is_attention = any(source_past_views(each).target is aten.bmm.default for each in x.all_input_nodes)
    return lineage.is_float(x) and not rounding.is_narrow(x) and not is_attention


def _can_be_a_product(scaled: fx.Node) -> bool:
    """Whether it is, or can become, a product. Both compilers round that alike, if a backward pass repeats it."""
    if scaled.target is aten.mul.Tensor:
        return True
    divisor = scaled.args[1]
    return (
        isinstance(divisor, int | float)
        and SAFE_DIVISORS[0] < abs(divisor) < SAFE_DIVISORS[1]
        and len(scaled.users) == 2
    )


def _is_rounding_between_casts(node: fx.Node) -> bool:
    """Whether it is the user's own narrowing cast, whose result is only cast again."""
    if str(node.meta.get("original_aten")) != "aten._to_copy.default" or len(node.users) != 1 or obstacle(node):
        return False
    (user,) = node.users
    is_between_floats = all(map(lineage.is_float, (node.args[0], node, user)))
    return is_between_floats and lineage.is_cast(user) and not lineage.is_exact(node)


def _reductions_near(node: fx.Node, forward: set[fx.Node]) -> set[fx.Node]:
    near = closure(
        [node],
        lambda each: each in forward and not obstacle(each),
        lambda each: () if is_reduction(each) else (*each.users, *each.all_input_nodes),
        limit=MAX_NODES,
    )
    return {each for each in near if is_reduction(each) and not is_window(each)}


def expected_in_forward(
    graph: fx.Graph, forward: set[fx.Node], seeds: Iterable[fx.Node], foresee: Foresee
) -> set[fx.Node]:
    """The nodes of a joint graph that regions around the seeds would take, if its forward pass were a graph alone."""
    alone, copies = fx.Graph(), dict[fx.Node, fx.Node]()
    for node in graph.nodes:
        if node in forward or node.op == "placeholder":
            copies[node] = alone.node_copy(node, copies.__getitem__)
    results = [copies[node] for node in graph.output_node().all_input_nodes if node in forward]
    alone.output(results).meta["user_visible_output_idxs"] = range(len(results))
    expected = foresee(alone, [copies[node] for node in sorted(seeds)])
    return {node for node, copy in copies.items() if copy in expected}
