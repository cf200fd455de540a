"""The canonical forms of reshapes and reductions, in which axes of extent 1 make no difference."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir
from redsched.passes.canonical.terms import TermGraph, View

from redsched.dialect.reductions import Reduction
from redsched.dialect.shapes.extents import ONE, ZERO, product
from redsched.dialect.shapes.numbering import Shape


def reshape(graph: TermGraph, source: View, shape: Shape) -> View:
    """Returns `source` in another shape: as a broadcast if that will do, and otherwise by a single reshape."""
    if (view := _as_broadcast(source, shape)) is not None:
        return view
    if is_whole(source):
        source = View.of(source.term)
        if source.term.name == "red.reshape":
            return reshape(graph, source.term.operands[0], shape)
    dims = _long_axes(shape)
    (result,) = graph.add("red.reshape", [source], (), tuple(shape[dim] for dim in dims), [source.term.element])
    return result.broadcast(dims, shape)


def reduce(
    graph: TermGraph, source: View, kind: Reduction, axes: Sequence[int], elements: Sequence[ir.Type]
) -> list[View]:
    """Returns the results of a reduction of `source` along `axes`, whose elements have the types `elements`."""
    kept = [dim for dim in range(len(source.shape)) if dim not in axes]
    shape = tuple(source.shape[dim] for dim in kept)
    if all(source.shape[dim] == ONE for dim in axes):
        if kind.is_fold:
            return [reshape(graph, source, shape)]
        if kind.gives_index:
            return [graph.constant(0, elements[0], shape)]
    elif is_whole(source) and source.shape != source.term.shape:
        # The term is reduced in its own shape. An axis of extent 1 goes with the next longer one, or else the last.
        dims, last = source.dims, source.varying[-1]
        owners = [next((dim for dim in dims[axis:] if dim is not None), last) for axis in range(len(dims))]
        source, axes = View.of(source.term), [axis for axis, owner in enumerate(owners) if owner in axes]
    own_shape = tuple(extent for dim, extent in enumerate(source.shape) if dim not in axes)
    totals = graph.add("red.reduce", [source], (("kind", kind.name), ("axes", tuple(axes))), own_shape, elements)
    return [reshape(graph, total, shape) for total in totals]


def _long_axes(shape: Shape) -> list[int]:
    return [dim for dim, extent in enumerate(shape) if extent != ONE]


def is_whole(view: View) -> bool:
    """Whether a view has each element of its term once, and in the same order."""
    return view.varying == _long_axes(view.shape)


def _as_broadcast(source: View, shape: Shape) -> View | None:
    """Returns the reshaped view, if every axis along which it varies is also an axis of `shape`."""
    before, after = _long_axes(source.shape), _long_axes(shape)
    if [source.shape[dim] for dim in before] == [shape[dim] for dim in after]:
        moves = dict(zip(before, after))
        return source.broadcast([moves.get(dim) for dim in range(len(source.shape))], shape)
    if product(shape) == ZERO:
        return None
    # An axis is the same in both shapes if it has the same extent, and as many elements come before it.
    axes = {(product(shape[:dim]), shape[dim]): dim for dim in after}
    dims = [axes.get((product(source.shape[:dim]), extent)) for dim, extent in enumerate(source.shape)]
    return None if any(dims[dim] is None for dim in source.varying) else source.broadcast(dims, shape)
