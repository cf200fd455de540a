"""Which nodes of a graph can run as one call, as far as its paths and its side effects go.

Nodes compare by their place in the graph. Nothing here looks further than the stretch that a region spans, so the work
for a region does not grow with the graph.
"""

from __future__ import annotations

import bisect
from collections.abc import Hashable

import torch
from torch import fx

from redsched.torch.backend.nodes import advances_generator, closure, placement


class Stretches:
    """The parts of a graph that a region stays within: between two nodes that must keep their order, on one stream."""

    def __init__(self, graph: fx.Graph) -> None:
        self._borders = list(filter(_keeps_its_place, graph.nodes))

    def of(self, node: fx.Node) -> Hashable:
        return bisect.bisect_left(self._borders, node), placement(node)


def _keeps_its_place(node: fx.Node) -> bool:
    """Whether it has a side effect, synchronises streams or processes, or draws from PyTorch's generator."""
    if node.op != "call_function":
        return False
    if isinstance(node.target, torch._ops.HigherOrderOperator) and node.target.name() == "control_deps":
        return True
    namespace = getattr(node.target, "namespace", "")
    is_drawn = advances_generator(node) and namespace != "prims"  # Inductor's seeds are drawn at once
    return is_drawn or namespace == "streams" or "c10d" in namespace or node.is_impure(impure_random=False)


class Convex:
    """A growing set of nodes, such that no path leaves it and returns."""

    def __init__(self, first: fx.Node) -> None:
        self.members: dict[fx.Node, None] = {}
        self._above, self._below = _Connected(is_downwards=False), _Connected(is_downwards=True)
        self.add(first)

    def admits(self, node: fx.Node) -> bool:
        sources = (each for each in node.all_input_nodes if each not in self.members)
        users = (each for each in node.users if each not in self.members and each.users)
        return not (any(map(self._below.has, sources)) or any(map(self._above.has, users)))

    def add(self, node: fx.Node) -> None:
        self.members[node] = None
        self._above.add(node)
        self._below.add(node)


class _Connected:
    """All that some nodes lead to, or come from. It is explored only as far along the graph as it is asked about."""

    def __init__(self, is_downwards: bool) -> None:
        self._is_downwards, self._found = is_downwards, set[fx.Node]()
        self._unexplored: list[fx.Node] = []  # in the graph's order

    def add(self, node: fx.Node) -> None:
        if node not in self._found:
            self._found.add(node)
            bisect.insort(self._unexplored, node)

    def has(self, node: fx.Node) -> bool:
        nearest = 0 if self._is_downwards else -1
        while node not in self._found and self._unexplored and (self._unexplored[nearest] < node) == self._is_downwards:
            explored = self._unexplored.pop(nearest)
            for each in explored.users if self._is_downwards else explored.all_input_nodes:
                self.add(each)
        return node in self._found


def move_users_after(results: list[fx.Node]) -> None:
    """Puts the graph in order again, once these new nodes have been given users that came before them."""
    last = max(results)
    early = closure(
        (user for each in results for user in each.users), lambda node: node < last, lambda node: node.users
    )
    for node in sorted(early, reverse=True):
        last.append(node)
