"""What may not be computed or read a second time, because the second answer could differ from the first.

PyTorch splits the joint graph into a forward and a backward one, and computes again whatever is cheaper than saving it.
Inductor alone goes wrong in these cases too, so they are settled whether or not a region is taken.
"""

from __future__ import annotations

from collections.abc import Hashable

import torch
from torch import fx
from torch._functorch import config
from torch.utils.checkpoint import CheckpointPolicy

from redsched.torch import library
from redsched.torch.backend import lineage, rounding
from redsched.torch.backend.layouts import reads_strides
from redsched.torch.backend.nodes import (
    add_call,
    advances_generator,
    closure,
    forward_nodes,
    is_tensor,
    is_view,
    name_of,
    operator_name,
    placement,
    source_past_views,
    value_of,
    works_in_memory,
)
from redsched.torch.backend.rules import PRODUCTS

aten = torch.ops.aten
_CHECKPOINTED = (CheckpointPolicy.MUST_RECOMPUTE, CheckpointPolicy.PREFER_RECOMPUTE)
# Where a node can say what share of the activations may be saved. The second is among its "custom" annotations.
_BUDGET, _REGION_BUDGET = "memory_budget", "_region_activation_memory_budget"
_LEAST_BUDGET = 1e-9


def settle_values(graph: fx.Graph) -> None:
    """Gives one answer to each value whose last bit matters, each random number, and each input that is overwritten."""
    _merge_compared_repeats(graph)
    writes = graph.find_nodes(op="call_function", target=aten.copy_.default)
    writes = [write for write in writes if library.runs_on(value_of(write).device)]
    _read_before_writing(writes)
    joint = _Joint(graph)
    for write in writes:
        joint.read_before(write)
    for node in [each for each in graph.nodes if is_tensor(each) and library.runs_on(value_of(each).device)]:
        if advances_generator(node):
            joint.draw_once(node)
        elif sources := lineage.compared_with_itself(node):
            joint.find_again(node, sources)
        if lineage.is_comparison(node) or lineage.is_step(node):
            joint.decide_once(node)


def _is_checkpointed(node: fx.Node) -> bool:
    return node.meta.get("recompute") in _CHECKPOINTED


def _read_before_writing(writes: list[fx.Node]) -> None:
    """Copies the old contents of an input that go into another one, if they would be overwritten first."""
    earlier: dict[fx.Node, fx.Node] = {}
    for write in writes:
        target, value = write.args[:2]
        if (first := earlier.get(source_past_views(value))) and value < first:
            with write.graph.inserting_before(first), value_of(value).fake_mode:
                # It reverses no axis. Inductor would drop a `clone`, as it has dropped the user's.
                write.update_arg(1, add_call(write.graph, torch.ops.prims.rev.default, value, [], like=write))
        earlier[target] = write


def _is_a_size(node: fx.Node) -> bool:
    return str(operator_name(node)).startswith("sym_")


def _needs_the_memory(user: fx.Node) -> bool:
    """Whether a copy of its operand would not serve it: it writes there, reads by strides, or returns a view."""
    is_direct = user.op == "output" or user.target is aten.copy_.default or reads_strides(user)
    return is_direct or (is_view(user) and any(map(_needs_the_memory, user.users)))


class _Joint:
    def __init__(self, graph: fx.Graph) -> None:
        self._graph, self._forward = graph, forward_nodes(graph)
        backward = [node for node in graph.nodes if node not in self._forward and node.op != "output"]
        self._needed = self._forward & closure(backward, lambda node: True, lambda node: node.all_input_nodes)
        budgets = [node.meta.get("custom", {}).get(_REGION_BUDGET) for node in graph.nodes]
        budgets += [*(node.meta.get(_BUDGET) for node in graph.nodes), config.activation_memory_budget]
        self._budget = next(each for each in budgets if each is not None)
        products = (node for node in self._needed if operator_name(node) in (*PRODUCTS, "convolution"))
        self._has_product = any("recompute" not in node.meta for node in products)

    def draw_once(self, node: fx.Node) -> None:
        """Saves what was drawn from PyTorch's generator. A checkpoint restores the generator instead."""
        if node not in self._needed or _is_checkpointed(node):
            return
        self._save_under_any_budget(node)

    def read_before(self, write: fx.Node) -> None:
        """Keeps the old contents of an input that the forward pass overwrites, if the backward pass depends on them.

        PyTorch would save the input itself. Its readers get a copy instead, which Inductor drops unless it is saved.
        """
        if write not in self._forward or write.meta.get("partitioner_tag") == "must_be_in_backward":
            return
        views = closure(write.args[0].users, lambda node: is_view(node) and _needs_the_memory(node), lambda n: n.users)
        for source in (write.args[0], *sorted(views)):
            users = [user for user in source.users if user is not write and not _is_a_size(user)]
            reaching = [user for user in users if user in self._needed or user not in self._forward]
            for user in (user for user in reaching if reads_strides(user) and not is_view(user)):
                self._save_under_any_budget(user)
            if not all(map(_needs_the_memory, reaching)):
                self._copy(source, [user for user in users if not _needs_the_memory(user)], write)

    def _copy(self, source: fx.Node, readers: list[fx.Node], write: fx.Node) -> None:
        first = min(*readers, write)
        with self._graph.inserting_before(first), value_of(source).fake_mode:
            copy = add_call(self._graph, aten.clone.default, source, like=first)
        for reader in readers:
            reader.replace_input_with(source, copy)
        if self._forward.isdisjoint(readers) and source is write.args[0]:  # only what that pass uses can be saved
            with self._graph.inserting_before(write), value_of(source).fake_mode:
                write.update_arg(1, add_call(self._graph, aten.copy.default, copy, write.args[1], like=write))
        self._save_under_any_budget(copy)

    def find_again(self, comparison: fx.Node, sources: set[fx.Node]) -> None:
        """Lets a comparison of values with copies of themselves find them equal.

        The gradient of `amax` looks for the elements that equal the result. If it computed them again, it might find
        none, and be 0 / 0.
        """
        rounding.round_sources([*comparison.all_input_nodes, *sources])
        if comparison in self._forward and not _is_checkpointed(comparison):
            return
        # If a checkpoint makes all the copies again too, they come from one computation.
        copies = lineage.lineage(comparison.all_input_nodes, past_casts=True) & self._forward
        if any(lineage.is_exact(each) and not _is_checkpointed(each) for each in copies):
            for source in sources & self._forward:
                if not lineage.is_rounded_once(source):
                    self._save(source)

    def decide_once(self, node: fx.Node) -> None:
        """Saves a mask or a whole number that the backward pass reads, if it comes from inexact arithmetic."""
        if node not in self._needed:
            return
        sources = filter(lineage.is_computed, lineage.lineage(node.all_input_nodes))
        if all(map(works_in_memory, sources)):
            return
        if lineage.is_comparison(node):
            masks = closure(
                [node], lambda each: each in self._needed and not lineage.is_float(each), lambda each: each.users
            )
            if all(user in self._forward or user.op == "output" for mask in masks for user in mask.users):
                return
        if _is_checkpointed(node) or self._budget == 0:  # memory comes first, so 16-bit values at least are rounded
            rounding.round_sources(node.all_input_nodes)
        else:
            self._save(node)

    def _save_under_any_budget(self, node: fx.Node) -> None:
        if self._budget == 0:  # PyTorch would then save nothing but the inputs, whatever it is told
            self._set_budget(_LEAST_BUDGET)
        self._save(node)

    def _save(self, node: fx.Node) -> None:
        # Under a budget, PyTorch fails to save an operation's several results unless it has something else to weigh.
        if isinstance(node.meta["val"], tuple | list) and 0 < self._budget < 1 and not self._has_product:
            self._set_budget(1.0)
        node.meta["recompute"] = CheckpointPolicy.MUST_SAVE

    def _set_budget(self, share: float) -> None:
        self._budget = share
        is_annotated = any(_REGION_BUDGET in node.meta.get("custom", {}) for node in self._forward)
        for node in self._graph.nodes:
            node.meta[_BUDGET] = share
            if is_annotated:
                node.meta["custom"] = node.meta.get("custom", {}) | {_REGION_BUDGET: share}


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
        first_of[node] = firsts.setdefault((node.target, spelling, placement(node), _is_checkpointed(node)), node)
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
