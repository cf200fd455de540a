"""What may stand beside a product in one kernel. It has one sweep, since each would compute the scores again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from mlir import ir

from redsched.dialect.reductions import SEARCH
from redsched.kernels.body import Body
from redsched.kernels.graph import FIRST_PRODUCT, Node, reachable
from redsched.kernels.products import MOST_FIRST_PRODUCTS, MOST_KEPT_WORDS, kept_words, products_among


def misfits_beside_products(body: Body, values: Mapping[Node, ir.Value]) -> list[tuple[ir.Value, str]]:
    """Returns what must be cut from a kernel, and why. `values` gives what each total, scan and product stands for."""
    products = products_among(body.nodes)
    if not products:
        return []
    first = [node for node in products if node.op == FIRST_PRODUCT]
    swept = [each for node in body.nodes if node.op == "reduce" or node in products for each in node.operands]
    inside = reachable([*swept, *(store.value for store in body.stores if store.by_column)])
    ordered = [node for node in body.nodes if node.op == "scan" or _is_searched(node)]
    if ordered and first:
        return [(values[first[0]], "a scan or a search takes its scores, and needs them in another order")]
    totals = [node for node in inside if node.op in ("total", "group") and node in values]
    if needed := [*ordered, *totals]:
        return [(values[node], "a kernel with a product has one sweep, and it is needed there") for node in needed]
    uses = {node: set(first).intersection(reachable([node])) for node in body.nodes if node.op == "total"}
    lead = next(filter(None, uses.values()), set())
    if apart := [node for node, own in uses.items() if own and own.isdisjoint(lead)]:
        return [(values[node], "its product shares no scores with those of the kernel that uses it") for node in apart]
    return [(values[node], "its kernel has too many other products") for node in first[MOST_FIRST_PRODUCTS:]]


def _is_searched(node: Node) -> bool:
    return node.op == "total" and node.operands[0].detail is SEARCH


def gain_from_sharing(bodies: Sequence[Body], joined: Body) -> bool:
    """Whether one kernel in place of two would compute some scores only once, and have room for all its totals."""
    counts = [sum(node.op == FIRST_PRODUCT for node in body.nodes) for body in (*bodies, joined)]
    return counts[-1] < sum(counts[:-1]) and kept_words(joined.nodes) <= MOST_KEPT_WORDS
