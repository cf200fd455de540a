"""Keeping the old contents of an input that a graph overwrites, for another input or for the backward pass."""

from __future__ import annotations

import torch
from torch import fx

from redsched.torch import library
from redsched.torch.backend.joint_graph import JointGraph
from redsched.torch.backend.layouts import reads_strides
from redsched.torch.backend.nodes import add_call, closure, is_view, reads_no_element, source_past_views, value_of

aten = torch.ops.aten


def read_before_writing(graph: fx.Graph) -> None:
    """Copies the old contents of an input that go into another one, if they would be overwritten first."""
    earlier: dict[fx.Node, fx.Node] = {}
    for write in _writes(graph):
        target, value = write.args[:2]
        if (first := earlier.get(source_past_views(value))) and value < first:
            with graph.inserting_before(first), value_of(value).fake_mode:
                # It reverses no axis. Inductor would drop a `clone`, as it has dropped the user's.
                write.update_arg(1, add_call(graph, torch.ops.prims.rev.default, value, [], like=write))
        earlier[target] = write


def save_old_contents(joint: JointGraph) -> None:
    """Keeps the old contents of each input that the forward pass overwrites, if the backward pass depends on them.

    PyTorch would save the input itself. Its readers get a copy instead, which Inductor drops unless it is saved.
    """
    for write in _writes(joint.graph):
        if write not in joint.forward or write.meta.get("partitioner_tag") == "must_be_in_backward":
            continue
        views = closure(write.args[0].users, lambda node: is_view(node) and _needs_the_memory(node), lambda n: n.users)
        for source in (write.args[0], *sorted(views)):
            users = [user for user in source.users if user is not write and not reads_no_element(user)]
            reaching = [user for user in users if user in joint.needed or user not in joint.forward]
            for user in (user for user in reaching if reads_strides(user) and not is_view(user)):
                joint.save_under_any_budget(user)
            if not all(map(_needs_the_memory, reaching)):
                _save_a_copy(joint, source, [user for user in users if not _needs_the_memory(user)], write)


def _writes(graph: fx.Graph) -> list[fx.Node]:
    writes = graph.find_nodes(op="call_function", target=aten.copy_.default)
    return [write for write in writes if library.runs_on(value_of(write).device)]


def _needs_the_memory(user: fx.Node) -> bool:
    """Whether a copy of its operand would not serve it: it writes there, reads by strides, or returns a view."""
    is_direct = user.op == "output" or user.target is aten.copy_.default or reads_strides(user)
    return is_direct or (is_view(user) and any(map(_needs_the_memory, user.users)))


def _save_a_copy(joint: JointGraph, source: fx.Node, readers: list[fx.Node], write: fx.Node) -> None:
    graph, first = joint.graph, min(*readers, write)
    with graph.inserting_before(first), value_of(source).fake_mode:
        copy = add_call(graph, aten.clone.default, source, like=first)
    for reader in readers:
        reader.replace_input_with(source, copy)
    if joint.forward.isdisjoint(readers) and source is write.args[0]:  # only what that pass uses can be saved
        with graph.inserting_before(write), value_of(source).fake_mode:
            write.update_arg(1, add_call(graph, aten.copy.default, copy, write.args[1], like=write))
    joint.save_under_any_budget(copy)
