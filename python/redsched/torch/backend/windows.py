"""The poolings and depthwise convolutions of an ATen graph: which have a rule, and what may be fused into them."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

import torch
from torch import fx

from redsched.dialect.reductions.ops import MOST_WINDOW_PLACES
from redsched.torch import library
from redsched.torch.backend.nodes import Undo, add_call, arguments, closure, elements, is_reduction, name_of, value_of
from redsched.torch.backend.rules import GENERATORS, RESHAPES, STRUCTURAL, VIEWS
from redsched.torch.backend.sizes import constant_value
from redsched.torch.backend.window_rules import CONVOLUTIONS, OF_OFFSETS, Axis, axes_of

aten = torch.ops.aten
_COSTLY = ("exp", "log", "log1p", "expm1", "div", "sigmoid", "tanh", "erf", "pow", "sqrt", "rsqrt", "sin", "cos")


def _axes(node: fx.Node) -> list[Axis]:
    options, name = arguments(node), str(name_of(node))
    size = list(value_of(options["weight"]).shape[2:]) if name in CONVOLUTIONS else options["kernel_size"]
    rank = 2 if "2d" in name else 3 if "3d" in name else len(size)
    return axes_of(rank, size, options["stride"], options["padding"], options.get("dilation", 1))


def obstacle(node: fx.Node) -> str | None:
    """Returns why a window operation cannot be in a fusion, or None if it can."""
    tensors = [each.meta["val"] for each in node.all_input_nodes]
    if not all(isinstance(each, torch.Tensor) for each in tensors) or node.kwargs:
        return "its windows vary"
    axes = _axes(node)
    if not all(constant_value(each.shape[axis.dim]) for each in tensors if each.dim() > 1 for axis in axes):
        return "the size of its image varies"
    if name_of(node) not in OF_OFFSETS and not (tensors[0].is_floating_point() and tensors[0].itemsize > 1):
        return "it pools integers, or fp8"
    return "its windows are too large" if math.prod(axis.size for axis in axes) > MOST_WINDOW_PLACES else None


def is_cudnns(node: fx.Node) -> bool:
    """Whether it convolves along several axes. Its places and weights would not fit in a thread's registers."""
    return name_of(node) in CONVOLUTIONS and sum(axis.size > 1 for axis in _axes(node)) > 1


def too_costly_to_repeat(window: fx.Node) -> set[fx.Node]:
    """Returns the arithmetic before windows that overlap, if doing it again for each would cost more than a store."""
    if all(axis.size <= axis.stride for axis in _axes(window)):
        return set()

    def is_fusible(node: fx.Node) -> bool:
        is_large = 2 * elements(node) >= elements(window.args[0])
        return is_large and name_of(node) is not None and not is_reduction(node)

    last = window.args[0]
    while name_of(last) in (*RESHAPES, "clone", "convert_element_type"):
        last = last.args[0]
    before = closure([last], is_fusible, lambda node: node.all_input_nodes)
    is_costly = any(name_of(node) in _COSTLY for node in before)
    if elements(window) > 2 * elements(window.args[0]):  # a gradient with strides, which repeats even a load too often
        is_costly |= any(sum(2 * elements(x) >= elements(node) for x in node.all_input_nodes) > 1 for node in before)
    return {node for node in before if is_costly and name_of(node) not in VIEWS | STRUCTURAL | GENERATORS}


def restore_pool_gradients(graph: fx.Graph) -> Iterator[Undo]:
    """From PyTorch 2.13, the gradient of `max_pool2d` arrives as a `scatter_add` into zeros. This undoes that."""
    for scatter in graph.find_nodes(op="call_function", target=aten.scatter_add.default):
        zeros, dim, indices, values = scatter.args
        while name_of(indices) in (*RESHAPES, "clone"):
            indices = indices.args[0]
        if name_of(indices) not in OF_OFFSETS or name_of(zeros) != "full" or zeros.args[1] != 0 or dim != 1:
            continue
        _, size, sizes, *others = indices.args
        pooled, flat = value_of(indices), list(value_of(scatter).shape)
        if len(indices.all_input_nodes) > 1 or len(size) != 2 or not library.runs_on(pooled.device):
            continue
        shape = [*pooled.shape[:-2], *sizes]
        rows, lines = math.prod(shape[:-2]), [list(value_of(each).shape) for each in scatter.args[2:]]
        if not all(isinstance(each, int) for each in (*shape, *flat, *pooled.shape, *lines[0], *lines[1])):
            continue
        if flat != [rows, math.prod(sizes)] or lines != [[rows, math.prod(pooled.shape[-2:])]] * 2:
            continue
        axes = axes_of(2, size, *others)
        spans = (sizes[axis.dim] + 2 * axis.padding - (axis.size - 1) * axis.dilation - 1 for axis in axes)
        rounds_up = [span // axis.stride + 1 for span, axis in zip(spans, axes)] != list(pooled.shape[-2:])
        with graph.inserting_before(scatter), pooled.fake_mode:
            call = functools.partial(add_call, graph, like=scatter)
            added = [call(aten.reshape.default, values, list(pooled.shape)), call(aten.reshape.default, zeros, shape)]
            added.append(call(aten.max_pool2d_with_indices_backward.default, *added, size, *others, rounds_up, indices))
            added.append(call(aten.reshape.default, added[-1], flat))
        scatter.replace_all_uses_with(added[-1])
        unused = scatter
        while not unused.users:  # or a region would have to store the indices
            unused, erased = unused.args[2 if unused is scatter else 0], unused
            graph.erase_node(erased)
        yield functools.partial(_scatter_again, *added)


def _scatter_again(values: fx.Node, zeros: fx.Node, gradient: fx.Node, flat: fx.Node) -> None:
    if any(node._erased for node in (values, zeros, gradient, flat)) or flat.args[0] is not gradient:
        return
    with flat.graph.inserting_before(flat), value_of(flat).fake_mode:
        call = functools.partial(add_call, flat.graph, like=flat)
        indices = call(aten.reshape.default, gradient.args[-1], list(value_of(values.args[0]).shape))
        flat.replace_all_uses_with(call(aten.scatter_add.default, zeros.args[0], 1, indices, values.args[0]))
    for node in (flat, gradient, zeros, values):
        node.graph.erase_node(node)
