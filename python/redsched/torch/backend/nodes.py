"""What a node of an ATen graph is: its value, its size, and its kind."""

from __future__ import annotations

import math
import operator
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import fx
from torch._inductor import lowering

from redsched.torch.backend.indexed_rules import GROUPINGS
from redsched.torch.backend.rules import PRODUCTS, REDUCTIONS, RESHAPES, VIEWS, rule_name
from redsched.torch.backend.sizes import always_equal, hint
from redsched.torch.backend.window_rules import CONVOLUTIONS, WINDOWS

Undo = Callable[[], None]  # takes a change to a graph back
# A key of the `meta` of a product that a region may take, and its values: the product gives scores, or reduces them.
PRODUCT_ROLE, SCORES, TOTALS = "redsched_product", "scores", "totals"
# The annotations that say where a node runs and allocates.
_PLACEMENT = ("stream", "mempool", "mempool_device")


def value_of(node: fx.Node) -> Any:
    """Its fake tensor or symbolic number. Of several results, the first that it gives."""
    value = node.meta.get("val")
    if isinstance(value, tuple | list) and value:
        return next((each for each in value if each is not None), None)
    return value


def is_tensor(node: fx.Node) -> bool:
    return isinstance(value_of(node), torch.Tensor)


def elements(node: fx.Node) -> int:
    return math.prod(max(1, hint(size)) for size in value_of(node).shape) if is_tensor(node) else 0


def name_of(node: fx.Node) -> str | None:
    name = rule_name(node.target) if node.op == "call_function" else None
    is_left = (name in CONVOLUTIONS and not _is_depthwise(node)) or (name in PRODUCTS and PRODUCT_ROLE not in node.meta)
    return None if is_left else name


def _is_depthwise(convolution: fx.Node) -> bool:
    """Whether each channel of its result comes from the same one of its input."""
    options = arguments(convolution)
    x, weight, groups = value_of(options["input"]), value_of(options["weight"]), options["groups"]
    if x is None or weight is None or options["transposed"] or type(groups) is not int or x.dim() != weight.dim():
        return False
    return groups > 1 and always_equal(weight.shape[0], groups) and always_equal(weight.shape[1], 1)


def operator_name(node: fx.Node) -> str | None:
    """The name of one of PyTorch's own operators, without its overload, whether or not it has a rule."""
    if node.target is operator.getitem:
        return "getitem"
    if not isinstance(node.target, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return None
    namespace, name, *_ = str(node.target).split(".")
    return name if namespace in ("aten", "prims") else None


def placement(node: fx.Node) -> tuple[Any, ...]:
    """The stream and the memory pool that the user chose for it."""
    return tuple(map(node.meta.get("custom", {}).get, _PLACEMENT))


def arguments(node: fx.Node) -> dict[str, Any]:
    """A call's arguments by name, with the defaults."""
    schema = node.target._schema.arguments
    given = dict(zip((each.name for each in schema), node.args)) | dict(node.kwargs)
    return {each.name: each.default_value for each in schema} | given


def add_call(graph: fx.Graph, target: Any, *args: Any, like: fx.Node, **kwargs: Any) -> fx.Node:
    """Adds a node, with its fake value, and the stream and other annotations of `like`. Needs the graph's fake mode."""
    node = graph.call_function(target, args, kwargs)
    node.meta["val"] = target(*fx.map_arg(args, lambda source: source.meta["val"]), **kwargs)
    if "custom" in like.meta:
        node.meta["custom"] = dict(like.meta["custom"])
    return node


def closure(
    start: Iterable[fx.Node],
    accepts: Callable[[fx.Node], bool],
    step: Callable[[fx.Node], Iterable[fx.Node]],
    limit: float = math.inf,
) -> set[fx.Node]:
    """The nodes that repeating `step` reaches from `start` through accepted ones alone: at most the `limit` nearest."""
    found, pending = set[fx.Node](), deque(start)
    while pending and len(found) < limit:
        if (node := pending.popleft()) not in found and accepts(node):
            found.add(node)
            pending += step(node)
    return found


def forward_nodes(graph: fx.Graph) -> set[fx.Node]:
    """The part of a joint graph that the forward pass needs: what its results and its side effects come from."""
    tangents = [node for node in graph.find_nodes(op="placeholder") if "tangents" in str(node.target)]
    backward = closure(tangents, lambda node: True, lambda node: node.users)
    ends = [node for node in graph.nodes if node.op == "call_function" and node.is_impure(impure_random=False)]
    ends = [node for node in (*ends, *graph.output_node().all_input_nodes) if node not in backward]
    return closure(ends, lambda node: True, lambda node: node.all_input_nodes)


def is_reduction(node: fx.Node) -> bool:
    return name_of(node) in REDUCTIONS or is_grouping(node) or is_window(node) or node.meta.get(PRODUCT_ROLE) == TOTALS


def is_product(node: fx.Node) -> bool:
    """Whether it is a matrix product that a region may take."""
    return PRODUCT_ROLE in node.meta


def factors_of(product: fx.Node) -> list[fx.Node]:
    return list(product.args[-2:])


def depth_of(product: fx.Node) -> int:
    """The number of terms in each of its elements."""
    return hint(value_of(factors_of(product)[0]).shape[-1])


def is_window(node: fx.Node) -> bool:
    """Whether it is a pooling, a depthwise convolution, or the gradient of one."""
    return name_of(node) in WINDOWS


def is_grouping(node: fx.Node) -> bool:
    """Whether it combines or places elements by an index. One element for each line is only a choice."""
    name = name_of(node)
    if name in ("scatter", "scatter_add") and is_tensor(node.args[2]) and (index := value_of(node.args[2])).dim():
        return not always_equal(index.shape[node.args[1]], 1)
    return name in GROUPINGS


def grouped(node: fx.Node) -> tuple[fx.Node, list[fx.Node]]:
    """Returns the elements that a grouping takes, and its indices, or offsets."""
    options = arguments(node)
    values = next(
        each
        for key in ("src", "source", "values", "data", "index", "indices", "self")
        if isinstance(each := options.get(key), fx.Node)
    )
    indices = [options.get(key) for key in ("index", "indices", "lengths", "offsets")]
    flat = [each for item in indices for each in (item if isinstance(item, list | tuple) else [item])]
    return values, [each for each in flat if each is not None]


def regroups(node: fx.Node) -> bool:
    """Whether the node is a reshape that merges or splits axes, and does not just add or drop axes of 1."""
    if name_of(node) not in RESHAPES:
        return False
    before, after = ([n for n in value_of(each).shape if not always_equal(n, 1)] for each in (node.args[0], node))
    return len(before) != len(after) or not all(map(always_equal, before, after))


def is_uniform(node: fx.Node) -> bool:
    """Whether it draws uniform random numbers. Other distributions have no rule."""
    return name_of(node) == "inductor_random" and node.args[2] == "rand"


def is_random(node: fx.Node) -> bool:
    """Whether it draws uniform random numbers from one seed. With `align_random_eager`, it has an offset too."""
    return is_uniform(node) and not value_of(node.args[1]).dim()


def advances_generator(node: fx.Node) -> bool:
    """Whether it draws from PyTorch's generator, and so gives other numbers each time that it runs."""
    if not isinstance(node.target, torch._ops.OpOverload) or torch.Tag.nondeterministic_seeded not in node.target.tags:
        return False
    return bool(arguments(node).get("dropout_p") != 0)  # attention has the tag even without dropout


def is_view(node: fx.Node) -> bool:
    return name_of(node) in VIEWS or getattr(node.target, "is_view", False)


def reads_no_element(node: fx.Node) -> bool:
    """Whether it only asks for a size or a stride."""
    return str(operator_name(node)).startswith("sym_")


def is_made(node: fx.Node) -> bool:
    """Whether it comes from constants and counters alone."""
    seen, pending = set[fx.Node](), deque([node])
    while pending:
        if (each := pending.popleft()) not in seen and is_tensor(each):
            if name_of(each) is None or is_reduction(each) or is_product(each):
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
    """The node that it is a view of, or else the node itself."""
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
