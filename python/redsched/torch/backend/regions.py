"""Choosing the nodes of an ATen graph that become one fusion."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_symbols

from redsched.dtypes import BY_NAME
from redsched.torch import library
from redsched.torch.backend.rules import GENERATORS, REDUCTIONS, VIEWS, rule_name
from redsched.torch.backend.sizes import always_equal, hint

MAX_NODES = 200  # which bounds the time to compile a region, and its registers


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


def is_reduction(node: fx.Node) -> bool:
    return name_of(node) in REDUCTIONS


def regroups(node: fx.Node) -> bool:
    """Whether the node is a reshape that merges or splits axes, and does not just add or drop axes of 1."""
    if name_of(node) not in VIEWS or name_of(node) == "expand":
        return False
    before, after = ([n for n in value_of(each).shape if not always_equal(n, 1)] for each in (node.args[0], node))
    return len(before) != len(after) or not all(map(always_equal, before, after))


def obstacle(node: fx.Node) -> str | None:
    """Why a node cannot be in a fusion, if it cannot."""
    name, value = name_of(node), value_of(node)
    if name is None or not is_tensor(node) or (name == "getitem" and not is_reduction(node.args[0])):
        return "there is no rule for it"
    if not library.runs_on(value.device):
        return f"it runs on {value.device}, and redsched needs an NVIDIA GPU of sm_80 or later"
    for each in (value_of(other) for other in (node, *node.all_input_nodes)):
        if isinstance(each, int | float | torch.SymInt):
            continue
        # A CUDA graph is recorded again for each new integer, so a float may depend on integers alone.
        if isinstance(each, torch.SymFloat) and all(symbol.is_integer for symbol in free_symbols(each)):
            continue
        if not isinstance(each, torch.Tensor):
            return "it takes a symbolic boolean, or a float that is read from a tensor"
        if str(each.dtype).removeprefix("torch.") not in BY_NAME or each.layout != torch.strided:
            return f"{each.dtype} with {each.layout} is not supported"
        # PyTorch's casts to fp8 overflow to NaN, where a fusion's saturate.
        if each is value and each.is_floating_point() and each.itemsize == 1 and name not in VIEWS:
            return "it rounds to fp8"
        if each.device != value.device and (each.dim() or not each.is_cpu):
            return "its operands are on two devices"
        if any(always_equal(size, 0) for size in each.shape):
            return "it is empty"
        if any(isinstance(size, torch.SymInt) and size.node.hint is None for size in each.shape):
            return "its size depends on data"
    if name == "select" and not always_equal(value_of(node.args[0]).shape[node.args[1]], 1):
        return "it drops elements"
    if name == "pow" and not value.is_floating_point() and not (type(node.args[1]) is int and node.args[1] >= 0):
        return "it raises integers to a power that varies or is negative"
    return _index_obstacle(node) if name.startswith(("gather", "scatter")) else None


def _index_obstacle(node: fx.Node) -> str | None:
    x, dim, index, *source = (value_of(each) if isinstance(each, fx.Node) else each for each in node.args)

    def agree(other: Any) -> bool:
        return all(always_equal(a, b) for at, (a, b) in enumerate(zip(index.shape, other.shape)) if at != dim % x.dim())

    tensors = [each for each in (x, *source) if isinstance(each, torch.Tensor)]
    if not all(each.dim() for each in (index, *tensors)) or (source and not always_equal(index.shape[dim], 1)):
        return "it does not put one element in each line"
    is_whole = all(map(agree, tensors)) and all(always_equal(each.shape[dim], 1) for each in tensors[1:])
    return None if is_whole else "its index covers only a part of its operands"


class Paths:
    """Which nodes lead to which, as bit sets. It is stale once the graph changes."""

    def __init__(self, graph: fx.Graph) -> None:
        self.order = {node: number for number, node in enumerate(graph.nodes)}
        self.above: dict[fx.Node, int] = {}
        self.below: dict[fx.Node, int] = {}
        self.writes: dict[fx.Node, int] = {}  # how many nodes before it have side effects
        count = 0
        for node in self.order:
            self.above[node], self.writes[node] = self._union(node.all_input_nodes, self.above), count
            count += node.op == "call_function" and node.is_impure(impure_random=False)
        for node in reversed(self.order):
            self.below[node] = self._union(node.users, self.below)

    def _union(self, nodes: Iterable[fx.Node], reach: dict[fx.Node, int]) -> int:
        bits = 0
        for node in nodes:
            bits |= reach[node] | 1 << self.order[node]
        return bits


def grow(seed: fx.Node, paths: Paths, refused: set[fx.Node]) -> list[fx.Node]:
    """A reduction with all that can run beside it, in the graph's order. No path leaves the region and returns."""
    size, device = elements(seed.args[0]), value_of(seed).device
    members, inside, above, below = {seed: None}, 1 << paths.order[seed], paths.above[seed], paths.below[seed]

    def fits(node: fx.Node) -> bool:
        if node in refused or paths.writes[node] != paths.writes[seed] or obstacle(node):
            return False
        return elements(node.args[0] if is_reduction(node) else node) <= size and value_of(node).device == device

    count = 0
    while count < len(members) < MAX_NODES:
        count = len(members)
        sources = [source for member in members for source in member.all_input_nodes]
        # Other readers of a full-size input are tried too: a gradient's row sums and column sums meet only there.
        readers = [user for node in (*members, *(s for s in sources if elements(s) == size)) for user in node.users]
        for node in dict.fromkeys(sources + readers):
            if node not in members and fits(node):
                wider = inside | 1 << paths.order[node], above | paths.above[node], below | paths.below[node]
                if not wider[1] & wider[2] & ~wider[0]:
                    members[node], (inside, above, below) = None, wider
    return sorted(_trim(set(members)), key=paths.order.__getitem__)


def _closure(start: Iterable[fx.Node], members: set[fx.Node], step: Callable[[fx.Node], Any]) -> set[fx.Node]:
    found, pending = set[fx.Node](), list(start)
    while pending:
        if (node := pending.pop()) in members and node not in found:
            found.add(node)
            pending += step(node)
    return found


def _trim(members: set[fx.Node]) -> set[fx.Node]:
    """Drops what has nothing to do with a reduction, and views of inputs, which kernels read through their strides."""
    after = _closure(filter(is_reduction, members), members, lambda node: node.users)
    members = _closure(after, members, lambda node: node.all_input_nodes)
    members |= {user for node in members if isinstance(node.meta["val"], tuple | list) for user in node.users}
    while views := {node for node in members if name_of(node) in VIEWS and node.args[0] not in members}:
        members -= views
    return members


def outputs(members: list[fx.Node]) -> list[fx.Node]:
    """The members that the fusion must store. Others that the graph still uses are cheaper to leave in it too."""
    inside, left, stored = set(members), set[fx.Node](), []
    is_free: dict[fx.Node, bool] = {}  # made from nothing, or by widening an input
    for node in members:
        sources = [source for source in node.all_input_nodes if is_tensor(source)]
        name = name_of(node)
        widens = name == "convert_element_type" and value_of(node).itemsize > value_of(sources[0]).itemsize
        if widens or name in VIEWS or name in GENERATORS:
            is_free[node] = all(is_free.get(source, source not in inside) for source in sources)
        else:
            is_free[node] = not is_reduction(node) and all(is_free.get(s, False) and _is_made(s) for s in sources)
    for node in reversed(members):
        if any(user not in inside or user in left for user in node.users):
            if is_free[node] or name_of(node) in VIEWS:
                left.add(node)
            else:
                stored.append(node)
    return stored[::-1]


def _is_made(node: fx.Node) -> bool:
    """Whether it comes from constants and counters alone."""
    return name_of(node) is not None and all(_is_made(source) for source in node.all_input_nodes if is_tensor(source))
