"""What may not be computed a second time, because the second answer could differ from the first.

PyTorch splits the joint graph into a forward and a backward one, and computes again whatever is cheaper than saving it.
Inductor alone goes wrong in these cases too, so they are settled whether or not a region is taken.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable

import torch
from torch import fx

from redsched.torch import library
from redsched.torch.backend import lineage, overwritten_inputs, rounding
from redsched.torch.backend.joint_graph import JointGraph, is_checkpointed, recompute
from redsched.torch.backend.nodes import (
    advances_generator,
    closure,
    is_tensor,
    is_view,
    name_of,
    placement,
    value_of,
    works_in_memory,
)

aten = torch.ops.aten
_SEARCHES = (aten.amax.default, aten.amin.default, aten.max.default, aten.min.default)


def settle_values(graph: fx.Graph) -> None:
    """Gives one answer to each value whose last bit matters, each random number, and each input that is overwritten."""
    _merge_compared_repeats(graph)
    overwritten_inputs.read_before_writing(graph)
    joint = JointGraph(graph)
    overwritten_inputs.save_old_contents(joint)
    for node in [each for each in graph.nodes if is_tensor(each) and library.runs_on(value_of(each).device)]:
        if advances_generator(node):
            if node in joint.needed and not is_checkpointed(node):  # a checkpoint restores the generator instead
                joint.save_under_any_budget(node)
        elif sources := lineage.compared_with_itself(node):
            _find_again(joint, node, sources)
        if lineage.is_comparison(node) or lineage.is_step(node):
            _decide_once(joint, node)


def _find_again(joint: JointGraph, comparison: fx.Node, sources: set[fx.Node]) -> None:
    """Lets a comparison of values with copies of themselves find them equal.

    The gradient of `amax` looks for the elements that equal the result. If it computed them again and compared them
    with the forward pass's result, it might find none, and be 0 / 0.
    """
    rounding.round_sources([*comparison.all_input_nodes, *sources])
    if comparison in joint.forward and not is_checkpointed(comparison):
        return
    # If a checkpoint makes all the copies again too, they come from one computation.
    copies = lineage.lineage(comparison.all_input_nodes, past_casts=True) & joint.forward
    if all(is_checkpointed(each) for each in copies if lineage.is_exact(each)):
        return
    inexact = [source for source in sources & joint.forward if not lineage.is_rounded_once(source)]
    if inexact and all(map(_is_elementwise, inexact)) and joint.may_choose and (search := _search_before(comparison)):
        for node in search:  # finding the extreme again is cheaper than storing what it is the extreme of
            recompute(node)
    else:
        for source in inexact:
            joint.save(source)


def _is_elementwise(node: fx.Node) -> bool:
    return torch.Tag.pointwise in getattr(node.target, "tags", ()) and not works_in_memory(node)


def _search_before(comparison: fx.Node) -> list[fx.Node]:
    """If it compares a tensor with that tensor's own maximum or minimum, returns that reduction and its views."""
    for found, searched in itertools.permutations(comparison.all_input_nodes, 2):
        steps = [found]
        while is_view(steps[-1]):
            steps.append(steps[-1].args[0])
        if steps[-1].target in _SEARCHES and steps[-1].args[0] is searched:
            return steps
    return []


def _decide_once(joint: JointGraph, node: fx.Node) -> None:
    """Saves a mask or a whole number that the backward pass reads, if it comes from inexact arithmetic."""
    if node not in joint.needed:
        return
    sources = filter(lineage.is_computed, lineage.lineage(node.all_input_nodes))
    if all(map(works_in_memory, sources)):
        return
    if lineage.is_comparison(node):
        masks = closure([node], lambda each: each in joint.needed and not lineage.is_float(each), lambda n: n.users)
        if all(user in joint.forward or user.op == "output" for mask in masks for user in mask.users):
            return
    if is_checkpointed(node) or joint.budget == 0:  # memory comes first, so 16-bit values at least are rounded
        rounding.round_sources(node.all_input_nodes)
    else:
        joint.save(node)


def _merge_compared_repeats(graph: fx.Graph) -> None:
    """Makes one node of a value that is written twice and then compared, as in `x * y == (x * y).amax()`."""
    pairs = [pair for node in graph.nodes if (pair := lineage.compared_pair(node))]
    if not pairs:
        return
    firsts: dict[Hashable, fx.Node] = {}
    first_of: dict[fx.Node, fx.Node] = {}
    for node in graph.nodes:
        if node.op == "call_function" and node.is_impure(impure_random=False):
            firsts.clear()  # it may have written to an input
        is_pure = name_of(node) is not None or torch.Tag.pointwise in getattr(node.target, "tags", ())
        spelling = repr(fx.map_arg((node.args, node.kwargs), first_of.__getitem__)) if is_pure else node
        first_of[node] = firsts.setdefault((node.target, spelling, placement(node), is_checkpointed(node)), node)
    repeats = set[fx.Node]()
    for left, right in pairs:
        shared = {first_of[node] for node in left} & {first_of[node] for node in right}
        repeats |= {node for node in left | right if first_of[node] in shared - {node} and lineage.is_computed(node)}
    for node in repeats:
        if library.runs_on(value_of(node).device):
            node.replace_all_uses_with(first_of[node], lambda user: not _is_returned(user))
    if repeats:
        graph.eliminate_dead_code()


def _is_returned(node: fx.Node) -> bool:
    """Whether it is the output, or a view that is returned. Two results must not come to share their memory."""
    return node.op == "output" or (is_view(node) and any(map(_is_returned, node.users)))
