"""Which nodes hold exact copies of the same numbers, and where a difference in a number's last bit would show."""

from __future__ import annotations

import math
from collections.abc import Iterable

from torch import fx

from redsched.torch.backend.nodes import closure, is_tensor, is_view, name_of, operator_name, value_of
from redsched.torch.backend.rules import COMPARISONS, GENERATORS, STRUCTURAL

# These rank elements. The gradients of most compare their operand with their result.
_EXTREMES = frozenset(
    [
        *("amax", "amin", "aminmax", "max", "min", "median", "nanmedian"),
        *("scatter_reduce", "index_reduce", "segment_reduce"),
    ]
)
_RANKINGS = frozenset(["topk", "kthvalue", "sort", "mode", "cummax", "cummin"])
_POOLS = frozenset(
    [
        *("max_pool2d_with_indices", "max_pool3d_with_indices", "_low_memory_max_pool_with_offsets"),
        *("adaptive_max_pool2d", "adaptive_max_pool3d", "fractional_max_pool2d", "fractional_max_pool3d"),
    ]
)
# Each element of their results is an element of an operand, perhaps with another sign.
_COPIES = frozenset(
    [
        *(*_EXTREMES, *_RANKINGS, *_POOLS, *STRUCTURAL, "getitem", "clone", "copy", "abs", "neg", "where", "relu"),
        *("maximum", "minimum", "fmax", "fmin", "clamp", "clamp_min", "clamp_max"),
        *("gather", "take", "index", "_unsafe_index", "_unsafe_masked_index", "index_select", "embedding"),
        *("scatter", "index_put", "_unsafe_index_put", "masked_scatter", "diagonal_scatter", "as_strided_scatter"),
    ]
)
_STEPS = frozenset(["floor", "ceil", "round", "trunc", "floor_divide", "remainder", "fmod"])
_SEARCHES = frozenset(["bucketize", "searchsorted", "histc", "isin", "isinf"])


def is_float(node: fx.Node) -> bool:
    return is_tensor(node) and value_of(node).is_floating_point()


def is_cast(node: fx.Node) -> bool:
    return name_of(node) == "convert_element_type"


def is_extreme(node: fx.Node) -> bool:
    return operator_name(node) in _EXTREMES


def is_exact(node: fx.Node) -> bool:
    """Whether the node passes elements of its floating operands on without rounding them."""
    if is_cast(node):
        return is_float(node.args[0]) and value_of(node).itemsize > value_of(node.args[0]).itemsize
    return operator_name(node) in _COPIES or is_view(node)


def is_computed(node: fx.Node) -> bool:
    """Whether it is the result of floating arithmetic, which two compilers may do differently."""
    is_given = node.op != "call_function" or name_of(node) in (*GENERATORS, "inductor_random")
    return is_float(node) and not is_given and not is_exact(node)


def is_rounded_once(node: fx.Node) -> bool:
    """Whether it is one sum or product of given numbers, for which IEEE 754 leaves every compiler the same answer.

    A 16-bit one is not, since a compiler may skip its last rounding.
    """
    is_square = name_of(node) == "pow" and isinstance(node.args[1], int | float) and node.args[1] == 2
    is_single = is_square or (name_of(node) in ("add", "sub", "mul") and len(node.args) == 2 and not node.kwargs)
    # A Python number, or an operand of another type, may be rounded first.
    operands = node.args[:1] if is_square else node.args
    are_alike = all(isinstance(each, fx.Node) and is_float(each) for each in operands) and all(
        value_of(each).dtype == value_of(node).dtype for each in node.all_input_nodes
    )
    is_wide = is_float(node) and value_of(node).itemsize >= 4
    return is_single and are_alike and is_wide and not any(map(is_computed, lineage(node.all_input_nodes)))


def lineage(nodes: Iterable[fx.Node], *, past_casts: bool = False) -> set[fx.Node]:
    """The floating nodes among these, and all whose elements reach them through exact operations."""
    return closure(
        nodes, is_float, lambda node: node.all_input_nodes if is_exact(node) or (past_casts and is_cast(node)) else ()
    )


def is_comparison(node: fx.Node) -> bool:
    """Whether it compares floats, other than with an infinity."""
    has_infinity = any(isinstance(operand, float) and math.isinf(operand) for operand in node.args)
    return name_of(node) in COMPARISONS and not has_infinity and any(map(is_float, node.all_input_nodes))


def is_step(node: fx.Node) -> bool:
    """Whether it makes whole numbers of floats, or takes what remains."""
    name = operator_name(node)
    is_whole = (is_cast(node) and not is_float(node)) or (name == "div" and node.kwargs.get("rounding_mode"))
    return bool(name in _STEPS or is_whole) and any(map(is_float, node.all_input_nodes))


def is_discontinuous(node: fx.Node) -> bool:
    """Whether a tiny change of an operand can change the result by much."""
    return is_comparison(node) or is_step(node) or operator_name(node) in _RANKINGS | _SEARCHES


def compared_pair(node: fx.Node) -> tuple[set[fx.Node], set[fx.Node]] | None:
    """The lineages of the two sides, if the node compares two floating tensors."""
    if not is_comparison(node) or sum(map(is_float, node.all_input_nodes)) != 2:
        return None
    left, right = (lineage([each], past_casts=True) for each in node.all_input_nodes)
    return left, right


def compared_with_itself(node: fx.Node) -> set[fx.Node]:
    """The computed values whose elements reach both sides of a comparison, as `p` does in `p >= p.amax()`."""
    if not (pair := compared_pair(node)):
        return set()
    sources = pair[0] & pair[1]
    if name_of(node) in ("eq", "ne"):  # the gradient of a 16-bit norm spells its operand otherwise than the norm did
        sources |= lineage(filter(is_extreme, pair[0] | pair[1]))
    return set(filter(is_computed, sources))
