"""What a node of an ATen graph is: its value, its size, and its kind."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import fx
from torch._inductor import lowering

from redsched.torch.backend.rules import REDUCTIONS, RESHAPES, VIEWS, rule_name
from redsched.torch.backend.sizes import always_equal, hint


def value_of(node: fx.Node) -> Any:
    """Its fake tensor or symbolic number. Of several results, the first."""
    value = node.meta.get("val")
    return value[0] if isinstance(value, tuple | list) and value else value


def is_tensor(node: fx.Node) -> bool:
    return isinstance(value_of(node), torch.Tensor)


def elements(node: fx.Node) -> int:
    return math.prod(max(1, hint(size)) for size in value_of(node).shape) if is_tensor(node) else 0


def name_of(node: fx.Node) -> str | None:
    return rule_name(node.target) if node.op == "call_function" else None


def arguments(node: fx.Node) -> dict[str, Any]:
    """A call's arguments by name, with the defaults."""
    schema = node.target._schema.arguments
    given = dict(zip((each.name for each in schema), node.args)) | dict(node.kwargs)
    return {each.name: each.default_value for each in schema} | given


def add_call(graph: fx.Graph, target: Any, *args: Any, **kwargs: Any) -> fx.Node:
    """Adds a node, with its fake value. Needs the graph's fake mode."""
    node = graph.call_function(target, args, kwargs)
    node.meta["val"] = target(*fx.map_arg(args, lambda source: source.meta["val"]), **kwargs)
    return node


def is_reduction(node: fx.Node) -> bool:
    return name_of(node) in REDUCTIONS


def regroups(node: fx.Node) -> bool:
    """Whether the node is a reshape that merges or splits axes, and does not just add or drop axes of 1."""
    if name_of(node) not in RESHAPES:
        return False
    before, after = ([n for n in value_of(each).shape if not always_equal(n, 1)] for each in (node.args[0], node))
    return len(before) != len(after) or not all(map(always_equal, before, after))


def is_random(node: fx.Node) -> bool:
    """Whether it draws uniform random numbers. Other distributions have no rule."""
    return name_of(node) == "inductor_random" and node.args[2] == "rand"


def is_view(node: fx.Node) -> bool:
    return name_of(node) in VIEWS or getattr(node.target, "is_view", False)


def is_made(node: fx.Node) -> bool:
    """Whether it comes from constants and counters alone."""
    seen, pending = set[fx.Node](), [node]
    while pending:
        if (each := pending.pop()) not in seen and is_tensor(each):
            if name_of(each) is None or is_reduction(each):
                return False
            seen.add(each)
            pending += each.all_input_nodes
    return True


def stored_bytes(node: fx.Node) -> int:
    """The bytes of a tensor, if it is in memory. Those that a broadcast repeats count once."""
    value = value_of(node)
    return int(value.itemsize * math.prod(hint(n) for n, step in zip(value.shape, value.stride()) if hint(step)))


def users_past_views(node: fx.Node) -> list[fx.Node]:
    """The nodes that read it, directly or through views."""
    return [each for user in node.users for each in (users_past_views(user) if is_view(user) else [user])]


def source_past_views(node: fx.Node) -> fx.Node:
    """The node whose memory it is, or would be."""
    while is_view(node) or (name_of(node) == "getitem" and not is_reduction(node.args[0])):
        node = node.args[0]
    return node


def works_in_memory(node: fx.Node) -> bool:
    """Whether Inductor fuses it with nothing, as with a matrix product or the graph's own inputs and outputs."""
    target = node.target
    if node.op != "call_function" or target in lowering.needs_realized_inputs or target in lowering.fallbacks:
        return True
    is_ours = getattr(target, "namespace", None) == "redsched"
    return is_ours or (name_of(node) is None and target not in lowering.lowerings)
