"""Loads that matter only where a bound on the index holds, such as a causal mask or a sequence's length."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from redsched.dialect.ops.elementwise import INT_PREDICATES
from redsched.kernels.access import Access
from redsched.kernels.graph import Node, reachable

_BOUNDS = frozenset(INT_PREDICATES.index(name) for name in ("slt", "sle", "sgt", "sge"))
WINDOW_FROM = 3  # loads of one buffer, which are then taken for the places of a window


class Mask(NamedTuple):
    """A load is used only where `condition` has the value `wanted`."""

    condition: Node
    wanted: bool


def masked_loads(nodes: Sequence[Node], stored: Sequence[Node]) -> dict[Access, Mask]:
    """Returns the mask of each load that has one. `nodes` is a phase's graph, and `stored` are its stores' values."""
    masks: dict[Node, frozenset[Mask]] = dict.fromkeys(stored, frozenset())  # those on every way from it to a store
    for node in reversed(nodes):
        own = (
            masks[node]
            if node.by_column and node.op not in ("group", "scan", "assertion", "loop", "range")
            else frozenset()
        )
        is_choice = node.op == "arith.select" and _is_bound(node.operands[0])
        for place, operand in enumerate(node.operands):
            way = own | {Mask(node.operands[0], place == 1)} if is_choice and place else own
            masks[operand] = masks.get(operand, way) & way
    loads = [node for node in nodes if node.op == "load" and node.by_column and node.by_row and masks[node]]
    # The places of a window share their loads, which branches would keep apart.
    counts = Counter(node.detail.buffer for node in loads if node.detail.is_gathered)
    loads = [node for node in loads if not node.inner and counts[node.detail.buffer] < WINDOW_FROM]
    return {node.detail: min(masks[node], key=lambda mask: (mask.condition.number, mask.wanted)) for node in loads}


def _is_bound(condition: Node) -> bool:
    """Whether it orders the column against something, and is known before any row has been loaded."""
    if not condition.by_column or condition.level or condition.inner:
        return False
    nodes = [node for node in reachable([condition], stop=lambda node: not node.by_column) if node.by_column]
    is_indexed = not any(node.op in ("load", "random", "group", "loop", "range") for node in nodes)
    return is_indexed and any(node.op == "arith.cmpi" and node.detail in _BOUNDS for node in nodes)
