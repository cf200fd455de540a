"""Which values must be rounded to their type, or computed only once.

Extra precision is harmless until two computations of one value must agree, or a comparison turns a small difference
into a large one. Inductor has a mark for values that must be rounded. It is used here too, so both compilers obey it.
"""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import fx
from torch._inductor import config

from redsched.torch.backend import lineage
from redsched.torch.backend.nodes import Undo, is_view, value_of

_MARK = "low_precision_pointwise_barrier"
_STORED = "inductor_realize_to_strides"


def is_narrow(node: fx.Node) -> bool:
    return lineage.is_float(node) and value_of(node).itemsize == 2


def round_sources(nodes: Iterable[fx.Node]) -> list[fx.Node]:
    """Marks the 16-bit values whose elements reach these nodes as rounded. Returns those that had no mark."""
    sources = filter(lineage.is_computed, lineage.lineage(nodes))
    marked = [node for node in sources if is_narrow(node) and not node.meta.get(_MARK)]
    for node in marked:
        node.meta[_MARK] = True
    return marked


def round_compared_values(graph: fx.Graph) -> Undo:
    """Rounds each 16-bit value that is compared, ranked or made an integer, as eager PyTorch does."""
    marked = round_sources(
        source for node in filter(lineage.is_discontinuous, graph.nodes) for source in node.all_input_nodes
    )

    def undo() -> None:
        for node in marked:
            del node.meta[_MARK]

    return undo


def store_once(nodes: Iterable[fx.Node]) -> None:
    """Makes Inductor store these values, where it would compute them anew in each kernel that uses them."""
    for node in nodes:
        if isinstance(node.meta.get("val"), torch.Tensor):
            node.meta[_STORED] = True


def is_rounded(node: fx.Node, is_stored: bool) -> bool:
    """Whether a region rounds this member before it uses it. If it is stored, its other readers see it rounded."""
    if not is_narrow(node) or is_view(node):
        return False
    return bool(is_stored or config.emulate_precision_casts or node.meta.get(_MARK))
