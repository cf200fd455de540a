"""NumPy's functions that change an array's shape or the order of its axes, and those that tell its shape."""

from __future__ import annotations

from functools import partial
from typing import Any

from redsched.frontend import filled, indexing, structure
from redsched.frontend.axes import along, as_array, as_tuple, axes_in_order, is_one, moved, shape_of_all, with_new_axes
from redsched.frontend.indexing import broadcast_to, reshape
from redsched.frontend.numpy_api.table import Topic
from redsched.frontend.promotion import lift
from redsched.frontend.reductions import normalise_axis
from redsched.frontend.tensor import Tensor
from redsched.frontend.trace import error

offer = Topic("Shapes")

offer("shape")(lambda a: a.shape)
offer("ndim")(lambda a: a.ndim)
offer("size")(lambda a, axis=None: a.size if axis is None else a.shape[normalise_axis(axis, a.ndim)])
offer("copy")(lambda a, order="K": a)
offer("transpose")(lambda a, axes=None: structure.transpose(a, axes))
offer("broadcast_to")(indexing.broadcast_to)
offer("broadcast_arrays")(lambda *args: tuple(broadcast_to(each, shape_of_all(*args)) for each in args))


@offer("reshape", note='`order` is "C" or "F".')
def _reshape(a: Any, shape: Any, order: str = "C", *, copy: bool | None = None) -> Tensor:
    if order not in ("C", "F"):
        raise error(f"a traced value has no layout in memory, so order is 'C' or 'F', not {order!r}")
    return reshape(a, shape) if order == "C" else reshape(lift(a).T, as_tuple(shape)[::-1]).T


offer("ravel", note='`order` is "C" or "F".')(lambda a, order="C": _reshape(a, -1, order))


@offer("squeeze")
def _squeeze(a: Tensor, axis: Any = None) -> Tensor:
    if axis is None:
        axis = [dim for dim, size in enumerate(a.shape) if is_one(size)]
    axes = axes_in_order(axis, a.ndim)
    if not all(is_one(a.shape[dim]) for dim in axes):
        raise error(f"only an axis of 1 element can be squeezed, not axis {axis} of the shape {a.shape}")
    return reshape(a, [size for dim, size in enumerate(a.shape) if dim not in axes])


@offer("expand_dims")
def _expand_dims(a: Any, axis: Any) -> Tensor:
    return with_new_axes(as_array(a), axes_in_order(axis, a.ndim + len(as_tuple(axis))))


@offer("moveaxis")
def _moveaxis(a: Tensor, source: Any, destination: Any) -> Tensor:
    sources, destinations = axes_in_order(source, a.ndim), axes_in_order(destination, a.ndim)
    if len(sources) != len(destinations):
        raise error(f"moveaxis needs one destination for each axis, not {destination} for {source}")
    return moved(a, sources, destinations)


@offer("swapaxes")
def _swapaxes(a: Tensor, axis1: int, axis2: int) -> Tensor:
    first, second = normalise_axis(axis1, a.ndim), normalise_axis(axis2, a.ndim)
    return structure.transpose(a, [{first: second, second: first}.get(dim, dim) for dim in range(a.ndim)])


offer("matrix_transpose", "linalg.matrix_transpose")(lambda x: _swapaxes(x, -2, -1))


def with_rank(rank: int, array: Any) -> Tensor:
    """Returns an array with at least so many dimensions, up to 3. A third is added last, and the others first."""
    x = as_array(array)
    x = with_new_axes(x, range(min(rank, 2) - x.ndim))
    return x[..., None] if x.ndim < rank else x


def _at_least(rank: int, /, *arys: Any) -> Any:
    return with_rank(rank, *arys) if len(arys) == 1 else tuple(with_rank(rank, each) for each in arys)


for _rank in (1, 2, 3):
    offer(f"atleast_{_rank}d")(partial(_at_least, _rank))


@offer("meshgrid")
def _meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Tensor, ...]:
    if indexing not in ("xy", "ij"):
        raise error(f"indexing is 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    grids = [with_new_axes(reshape(each, -1), set(axes) - {axis}) for each, axis in zip(xi, axes)]
    return tuple(grids if sparse else (broadcast_to(each, shape_of_all(*grids)) for each in grids))


@offer("flip")
def _flip(m: Tensor, axis: Any = None) -> Tensor:
    for dim in range(m.ndim) if axis is None else axes_in_order(axis, m.ndim):
        m = along(m, dim, slice(None, None, -1))
    return m


offer("flipud")(lambda m: _flip(m, 0))
offer("fliplr")(lambda m: _flip(m, 1))


@offer("rot90")
def _rot90(m: Tensor, k: int = 1, axes: Any = (0, 1)) -> Tensor:
    if len(plane := axes_in_order(axes, m.ndim)) != 2:
        raise error(f"rot90 turns the plane of two axes, not {axes}")
    for _ in range(k % 4):
        m = _swapaxes(_flip(m, plane[1]), *plane)
    return m


offer("full_like")(filled.full_like)
offer("zeros_like")(filled.zeros_like)
offer("ones_like")(filled.ones_like)
