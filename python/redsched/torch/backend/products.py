"""Matrix products whose scores are only reduced, so that a region need never store them.

A product has no rule unless it is marked here. So a plain one stays cuBLAS's, and no ordinary region grows through it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import fx

from redsched.torch.backend import lineage
from redsched.torch.backend.joint_graph import recompute
from redsched.torch.backend.nodes import (
    PRODUCT_ROLE,
    SCORES,
    TOTALS,
    closure,
    depth_of,
    elements,
    factors_of,
    forward_nodes,
    is_grouping,
    is_random,
    is_reduction,
    is_window,
    name_of,
    operator_name,
    reads_no_element,
    source_past_views,
    stored_bytes,
    value_of,
)
from redsched.torch.backend.obstacles import obstacle
from redsched.torch.backend.rules import PRODUCTS, SCANS

_LEAST_GROWTH = 4  # from the factors to the scores, and from the totals to the scores
_LEAST_SCORES = 2**22  # fewer stay in the L2 cache
_HUGE_SHARE = 8  # scores are huge if they take one part in so many of the GPU's memory
# A backward pass computes the scores twice more. That beats reading them up to this depth, for so many of them.
_MOST_RECOMPUTED_DEPTH, _LEAST_RECOMPUTED = 128, 2**26
_RECOMPUTED = "redsched_scores_are_recomputed"  # a key of a node's `meta`


class Scores(NamedTuple):
    """All that has one element for each score of some products, and the operations that reduce it."""

    first: set[fx.Node]  # the products that give scores
    values: set[fx.Node]  # those, and what is computed from them
    ends: set[fx.Node]  # reductions, gathers, and second products

    @property
    def second(self) -> set[fx.Node]:
        return {node for node in self.ends if operator_name(node) in PRODUCTS}

    @property
    def are_huge(self) -> bool:
        device = value_of(min(self.first)).device
        room = torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else float("inf")
        return bool(max(map(stored_bytes, self.first)) * _HUGE_SHARE >= room)

    @property
    def must_stay_on_chip(self) -> bool:
        """Whether they are huge, or the other pass of training has the same ones, unrounded as only a region's are."""
        return self.are_huge or any(_RECOMPUTED in node.meta for node in self.first)

    @contextlib.contextmanager
    def marked(self) -> Iterator[None]:
        """Lets regions take its products meanwhile."""
        roles = dict.fromkeys(self.first, SCORES) | dict.fromkeys(self.second, TOTALS)
        for node, role in roles.items():
            node.meta[PRODUCT_ROLE] = role
        try:
            yield
        finally:
            for node in roles:
                del node.meta[PRODUCT_ROLE]


def reduced_scores(graph: fx.Graph, of_any_size: bool) -> list[Scores]:
    """Returns the scores of a graph that nothing needs in memory."""
    found, seen = [], set[fx.Node]()
    for node in filter(_gives_scores, graph.nodes):
        if node not in seen and (of_any_size or elements(node) >= _LEAST_SCORES):
            scores = _follow(node)
            seen |= scores.first
            found += [scores] if _can_stay_on_chip(scores) else []
    return found


def recompute_scores(graph: fx.Graph, of_any_size: bool) -> None:
    """Tells a joint graph's backward pass to compute scores again, where that is faster or they would be huge."""
    if not (found := reduced_scores(graph, of_any_size)):
        return
    forward = forward_nodes(graph)
    for scores in found:
        # A step could fall otherwise the second time, and a checkpoint is the user's own choice.
        if any(lineage.is_discontinuous(node) or "recompute" in node.meta for node in scores.values):
            continue
        is_trained = not forward.isdisjoint(scores.first) and not forward.issuperset(scores.values | scores.ends)
        if is_trained and (of_any_size or scores.are_huge or all(map(_is_cheap, scores.first))):
            for node in scores.values & forward:
                recompute(node)
                node.meta[_RECOMPUTED] = True


def _is_cheap(product: fx.Node) -> bool:
    is_shallow = depth_of(product) <= _MOST_RECOMPUTED_DEPTH
    return bool(is_shallow and value_of(product).itemsize == 2 and elements(product) >= _LEAST_RECOMPUTED)


def _is_product(node: fx.Node) -> bool:
    is_plain = operator_name(node) in PRODUCTS and str(node.target).endswith(".default")
    return is_plain and lineage.is_float(node) and value_of(node).itemsize > 1


def _gives_scores(node: fx.Node) -> bool:
    return _is_product(node) and elements(node) >= _LEAST_GROWTH * sum(map(elements, factors_of(node)))


def _follow(product: fx.Node) -> Scores:
    """Collects what is computed from a product's scores, and the other products whose scores meet those."""
    size = elements(product)

    def keeps_scores(node: fx.Node) -> bool:
        is_elementwise = not (obstacle(node) or is_reduction(node) or is_random(node))
        return is_elementwise and elements(node) * _LEAST_GROWTH > size

    def is_source(node: fx.Node) -> bool:
        return _gives_scores(node) and elements(node) == size

    first: set[fx.Node] = set()
    values = more = {product}
    while more:
        first |= more
        values = first | closure((user for node in first for user in node.users), keeps_scores, lambda node: node.users)
        sources = closure(
            values,
            lambda node: keeps_scores(node) or is_source(node),
            lambda node: () if is_source(node) else node.all_input_nodes,
        )
        more = set(filter(is_source, sources)) - first
    users = {user for node in values for user in node.users if not reads_no_element(user)}
    return Scores(first, values, users - values)


def _can_stay_on_chip(scores: Scores) -> bool:
    size = elements(min(scores.first))

    def reduces(node: fx.Node) -> bool:
        if obstacle(node) or elements(node) * _LEAST_GROWTH > size:
            return False
        if node in scores.second:
            return _is_product(node) and sum(each in scores.values for each in node.all_input_nodes) == 1
        is_plain = is_reduction(node) and not (is_grouping(node) or is_window(node) or name_of(node) in SCANS)
        return is_plain or name_of(node) == "gather"

    with scores.marked():
        has_seed = any(map(is_reduction, scores.ends))
        if not has_seed or any(map(obstacle, scores.first)) or not all(map(reduces, scores.ends)):
            return False
    return not _is_attention(scores)


def _is_attention(scores: Scores) -> bool:
    """Whether weights that were normalised, here or in a forward pass, go into a batch of second products."""
    batched = [node for node in scores.second if value_of(node).dim() > 2]
    operands = {source_past_views(each) for node in scores.values - scores.first for each in node.all_input_nodes}
    size = elements(min(scores.first))
    has_saved_weights = any(
        lineage.is_float(each) and each.op == "placeholder" and elements(each) == size for each in operands
    )
    totals = closure(scores.ends - scores.second, lambda node: node not in scores.values, lambda node: node.users)
    is_normalised = not operands.isdisjoint(totals)
    return bool(batched) and (has_saved_weights or is_normalised)
