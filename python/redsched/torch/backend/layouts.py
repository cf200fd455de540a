"""The layouts that a region's inputs are expected to have, and those that its results get.

A graph's fake tensors have eager PyTorch's strides. Inductor is free to choose others for all that the caller does not
see, and so is a region. A wrong guess of an input's layout costs a second compilation, and never a wrong result.
"""

from __future__ import annotations

import torch
from torch import fx
from torch._inductor import config
from torch._inductor.graph import GraphLowering

import redsched as rs
from redsched.runtime.layout import ALIGN
from redsched.runtime.overlap import overlaps_itself
from redsched.torch.backend.fixed_sizes import spec_of, strides_in_order
from redsched.torch.backend.nodes import (
    advances_generator,
    closure,
    is_tensor,
    is_view,
    name_of,
    operator_name,
    users_past_views,
    value_of,
)
from redsched.torch.backend.rules import PRODUCTS, RESHAPES
from redsched.torch.backend.sizes import always_equal, hint

aten = torch.ops.aten
_CHANNELS_LAST = [0, 2, 3, 1]
_READS_STRIDES = (
    *("as_strided", "as_strided_", "as_strided_copy", "as_strided_scatter", "resize", "resize_", "resize_as", "set_"),
    *("view_as_complex", "sym_stride", "sym_storage_offset"),
)


def promised_layouts(graph: fx.Graph) -> set[fx.Node]:
    """The nodes that must keep eager PyTorch's strides, because those, or others that follow from them, can be seen."""
    sources = [source for node in filter(_sees_strides, graph.nodes) for source in node.all_input_nodes]
    return closure(sources, lambda node: True, lambda node: node.all_input_nodes if _follows_operands(node) else ())


def _follows_operands(node: fx.Node) -> bool:
    """Whether its strides can depend on those of its operands."""
    is_line = isinstance(node.meta.get("val"), torch.Tensor) and value_of(node).dim() < 2
    return is_view(node) or not (is_line or operator_name(node) in PRODUCTS)


def _sees_strides(node: fx.Node) -> bool:
    """A custom operator, a user's Triton kernel and a branch of `torch.cond` may all rely on them."""
    if node.op == "output":  # Inductor has noted the strides of a whole graph's results, but not those of a branch
        return "user_visible_output_idxs" not in node.meta
    if operator_name(node) is None:
        return getattr(node.target, "namespace", None) != "redsched" and any(map(is_tensor, node.all_input_nodes))
    return reads_strides(node) or advances_generator(node)


def reads_strides(node: fx.Node) -> bool:
    """Whether it is an operation of ATen whose result depends on how its operand lies in memory."""
    return operator_name(node) in _READS_STRIDES or node.target is aten.view.dtype


def may_overlap_itself(node: fx.Node) -> bool:
    """Whether a node of Dynamo's graph takes a gradient, and two of its elements may have one address."""
    if (value := node.meta.get("example_value")) is None:
        return True
    if not isinstance(value, torch.Tensor) or value.layout != torch.strided or not value.requires_grad:
        return False
    return overlaps_itself(tuple(map(hint, value.shape)), tuple(map(hint, value.stride())))


def has_gaps(node: fx.Node) -> bool:
    """Whether it is no view, and yet does not fill its memory. Writing to a slice of an input can leave such a node."""
    if not is_tensor(node) or is_view(node):
        return False
    value = value_of(node)
    shape = [hint(size) for size in value.shape]
    steps = zip(shape, value.stride(), strides_in_order(shape, _own_order(value)))
    return bool(hint(value.storage_offset())) or any(size > 1 and hint(own) != dense for size, own, dense in steps)


class Layouts:
    """The layouts in one graph."""

    def __init__(self, graph: fx.Graph) -> None:
        module = graph.owning_module
        convolutions = graph.find_nodes(op="call_function", target=aten.convolution.default)
        # Whether Inductor makes its convolutions, and the images between them, channels-last.
        self._is_reordered = bool(
            convolutions and module and GraphLowering.decide_layout_opt(module, is_inference=False)
        )
        self._reordered: set[fx.Node] = set(convolutions if self._is_reordered else ())
        for node in graph.nodes:
            if _is_image(node) and not is_view(node) and self._reordered.intersection(node.all_input_nodes):
                self._reordered.add(node)
        self.promised = promised_layouts(graph)

    def _order(self, node: fx.Node) -> list[int]:
        return _CHANNELS_LAST if node in self._reordered and _is_image(node) else _own_order(value_of(node))

    def expected(self, node: fx.Node) -> rs.Spec:
        """Returns an input as it will probably be in the call that is being compiled."""
        value = value_of(node)
        shape, strides = [hint(size) for size in value.shape], [hint(stride) for stride in value.stride()]
        if node in self._reordered:
            strides = list(strides_in_order(shape, self._order(node)))
        return spec_of(shape, strides, value.dtype, hint(value.storage_offset()) * value.itemsize)

    def result_order(self, node: fx.Node, inputs: list[fx.Node]) -> list[int]:
        """Returns a result's dimensions, from the outermost in memory. Images among channels-last ones become so."""
        is_free = node not in self.promised and _is_image(node)
        if is_free and not any(is_view(user) or _shows(user, node) for user in node.users):
            shape = [hint(size) for size in value_of(node).shape]
            alike = [each for each in inputs if [hint(size) for size in value_of(each).shape] == shape]
            is_convolved = self._is_reordered and any(user.target is aten.convolution.default for user in node.users)
            if is_convolved or any(self._order(each) == _CHANNELS_LAST for each in alike):
                return _CHANNELS_LAST
        return _own_order(value_of(node))

    def result_padding(self, node: fx.Node, order: list[int]) -> int:
        """Returns the elements to leave after each row of a result, so that a product finds its rows aligned.

        Inductor pads its own results so. Without that, an odd vocabulary sends cuBLAS to much slower kernels.
        """
        value, readers = value_of(node), users_past_views(node)
        if not config.comprehensive_padding or value.dim() < 2 or order != sorted(order):
            return 0
        if not all(isinstance(size, int) for size in value.shape) or not _views_keep_rows(node):
            return 0
        width, is_seen = value.shape[-1], node in self.promised or any(each.op == "output" for each in readers)
        is_worthwhile = width > config.padding_stride_threshold and width * value.itemsize % ALIGN
        if is_seen or not is_worthwhile or not any(operator_name(each) in PRODUCTS for each in readers):
            return 0
        return int(-width % (config.padding_alignment_bytes // value.itemsize))


def _views_keep_rows(node: fx.Node) -> bool:
    """Whether all views of a dense tensor would still be views if its rows were padded."""
    for view in filter(is_view, node.users):
        if name_of(view) in RESHAPES and always_equal(value_of(view).shape[-1], value_of(node).shape[-1]):
            if not _views_keep_rows(view):
                return False
        elif operator_name(view) not in ("permute", "t") or any(map(is_view, view.users)):
            return False
    return True


def _is_image(node: fx.Node) -> bool:
    """Whether it has four dimensions, and channels-last would differ from dense."""
    shape = [hint(size) for size in value_of(node).shape] if is_tensor(node) else []
    return len(shape) == 4 and shape[1] > 1 and shape[2] * shape[3] > 1


def _shows(user: fx.Node, node: fx.Node) -> bool:
    """Whether `user` hands the node to the caller, who expects eager PyTorch's strides."""
    return user.op == "output" and any(user.args[0][n] is node for n in user.meta["user_visible_output_idxs"])


def _own_order(value: torch.Tensor) -> list[int]:
    strides = [hint(stride) for stride in value.stride()]
    moving = [dim for dim, size in enumerate(value.shape) if hint(size) > 1]
    ranked = iter(sorted(moving, key=lambda dim: -strides[dim]) if all(strides[dim] for dim in moving) else moving)
    return [next(ranked) if dim in moving else dim for dim in range(value.dim())]
