"""NumPy's products, diagonals and norms."""

from __future__ import annotations

import functools
import math
import numbers
from typing import Any

from redsched.frontend import functions, products, reductions
from redsched.frontend.axes import (
    along,
    are_equal,
    as_array,
    as_tuple,
    axes_in_order,
    is_at_least,
    moved,
    with_new_axes,
)
from redsched.frontend.elementwise import where
from redsched.frontend.indexing import arange, broadcast_to, reshape
from redsched.frontend.numpy_api.floats import as_floats
from redsched.frontend.numpy_api.table import Topic
from redsched.frontend.products import contract, einsum, matmul
from redsched.frontend.promotion import astype, lift
from redsched.frontend.reductions import Axis, normalise_axes, normalise_axis
from redsched.frontend.structure import stack
from redsched.frontend.tensor import Tensor
from redsched.frontend.trace import error
from redsched.frontend.windows import pad

offer = Topic("Products, diagonals and norms")

offer("matmul", "linalg.matmul")(matmul)
offer("matvec")(lambda a, b: matmul(a, lift(b)[..., None])[..., 0])
offer("vecmat")(lambda a, b: matmul(lift(a)[..., None, :], b)[..., 0, :])
offer("vdot")(lambda a, b: matmul(reshape(a, -1), reshape(b, -1)))
offer("outer", "linalg.outer")(lambda a, b, out=None: reshape(a, -1)[:, None] * reshape(b, -1))
offer("linalg.multi_dot")(lambda arrays, *, out=None: functools.reduce(matmul, arrays))


@offer("einsum", note="The subscripts are a string. `optimize` changes nothing.")
def _einsum(subscripts: str, *operands: Any, out: None = None, dtype: Any = None, optimize: Any = False) -> Tensor:
    return einsum(subscripts, *(each if dtype is None else astype(each, dtype) for each in operands))


@offer("linalg.matrix_power", note="The exponent is 0 or more.")
def _matrix_power(a: Tensor, n: int) -> Tensor:
    if a.ndim < 2 or not are_equal(a.shape[-1:], a.shape[-2:-1]):
        raise error(f"matrix_power takes square matrices, not the shape {a.shape}")
    if not isinstance(n, numbers.Integral) or n < 0:
        raise error(f"the exponent must be a constant of 0 or more, not {n!r}; invert a matrix outside the fusion")
    if n < 2:
        return a if n else broadcast_to(astype(_diagonal_numbers(*a.shape[-2:]) == 0, a.dtype), a.shape)
    power = _matrix_power(matmul(a, a), n // 2)
    return matmul(power, a) if n % 2 else power


@offer("vander")
def _vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    if x.ndim != 1:
        raise error(f"vander takes a vector, not the shape {x.shape}")
    base, count = x if x.dtype.is_float else astype(x, "int64"), len(x) if N is None else N
    powers = [base**exponent for exponent in range(count)]
    return stack(powers if increasing else powers[::-1], 1) if powers else base[:, None][:, :0]


@offer("tensordot", "linalg.tensordot")
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    a, b = lift(a), lift(b)
    if isinstance(axes, numbers.Integral):
        axes = range(-int(axes), 0), range(int(axes))
    of_a, of_b = axes_in_order(axes[0], a.ndim), axes_in_order(axes[1], b.ndim)
    if not are_equal([a.shape[dim] for dim in of_a], [b.shape[dim] for dim in of_b]):
        raise error(f"the axes {of_a} of {a.shape} and {of_b} of {b.shape} are summed together, so they must be equal")
    first = list(range(a.ndim))
    second = [of_a[of_b.index(dim)] if dim in of_b else a.ndim + dim for dim in range(b.ndim)]
    return contract((a, b), (first, second), [label for label in (*first, *second) if label not in of_a])


@offer("dot")
def _dot(a: Any, b: Any, out: None = None) -> Tensor:
    a, b = lift(a), lift(b)
    return _tensordot(a, b, (-1, max(b.ndim - 2, 0))) if a.ndim and b.ndim else a * b


@offer("inner")
def _inner(a: Any, b: Any) -> Tensor:
    a, b = lift(a), lift(b)
    return _tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


def _axis_last(value: Any, axis: int) -> Tensor:
    x = lift(value)
    return moved(x, [normalise_axis(axis, x.ndim)], [x.ndim - 1])


@offer("vecdot", "linalg.vecdot")
def _vecdot(a: Any, b: Any, *, axis: int = -1) -> Tensor:
    a, b = _axis_last(a, axis), _axis_last(b, axis)
    if not are_equal(a.shape[-1:], b.shape[-1:]):
        raise error(f"vecdot takes vectors of one length, not {a.shape[-1]} and {b.shape[-1]}")
    return einsum("...i,...i", a, b)


@offer("kron")
def _kron(a: Any, b: Any) -> Tensor:
    if not (lift(a).ndim and lift(b).ndim):
        return functions.multiply(a, b)
    rank = max(lift(a).ndim, lift(b).ndim)
    a, b = (with_new_axes(as_array(each), range(rank - lift(each).ndim)) for each in (a, b))
    blocks = with_new_axes(a, range(1, 2 * rank, 2)) * with_new_axes(b, range(0, 2 * rank, 2))
    return reshape(blocks, [outer * inner for outer, inner in zip(a.shape, b.shape)])


@offer("cross", "linalg.cross", note="The vectors have 3 elements.")
def _cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Tensor:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis, axis, axis)
    a, b = _axis_last(a, axisa), _axis_last(b, axisb)
    if not are_equal((a.shape[-1], b.shape[-1]), (3, 3)):
        way_out = "in the plane, write a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]"
        raise error(f"np.cross takes vectors of 3 elements, not {a.shape[-1]} and {b.shape[-1]}; {way_out}")
    a, b = a[None], b[None]  # so that single elements keep their types, as arrays do
    parts = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    product = stack(parts, -1)[0]
    return moved(product, [product.ndim - 1], [normalise_axis(axisc, product.ndim)])


@offer("diagonal")
def _diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    x = lift(a)
    rows, columns = axes_in_order((axis1, axis2), x.ndim)
    x = along(x, columns, slice(offset, None)) if offset >= 0 else along(x, rows, slice(-offset, None))
    length = x.shape[columns] if is_at_least(x.shape[rows], x.shape[columns]) else x.shape[rows]
    return products.diagonal(along(along(x, rows, slice(length)), columns, slice(length)), rows, columns)


@offer("trace")
def _trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: None = None) -> Tensor:
    return reductions.sum(_diagonal(a, offset, axis1, axis2), -1, dtype)


offer("linalg.diagonal")(lambda x, *, offset=0: _diagonal(x, offset, -2, -1))
offer("linalg.trace")(lambda x, *, offset=0, dtype=None: _trace(x, offset, -2, -1, dtype))


def _diagonal_numbers(rows: Any, columns: Any) -> Tensor:
    """Returns for each element of a matrix how far it lies above the main diagonal."""
    return arange(columns) - arange(rows)[:, None]


@offer("diag")
def _diag(v: Any, k: int = 0) -> Tensor:
    if (x := lift(v)).ndim not in (1, 2):
        raise error(f"np.diag takes 1 or 2 dimensions, not {x.ndim}; for a stack of matrices, use np.diagonal")
    if x.ndim == 2:
        return _diagonal(x, k)
    size = x.shape[0] + abs(k)
    return where(_diagonal_numbers(size, size) == k, pad(x, (max(k, 0), max(-k, 0))), False)


def _triangle(is_upper: bool, /, m: Any, k: int = 0) -> Tensor:
    if not (x := lift(m)).ndim:
        raise error("a triangle is taken of an array with at least one dimension")
    above = _diagonal_numbers(x.shape[max(x.ndim - 2, 0)], x.shape[-1])
    return where(above >= k if is_upper else above <= k, x, False)


offer("triu")(functools.partial(_triangle, True))
offer("tril")(functools.partial(_triangle, False))


def _largest(sizes: Tensor, axis: Axis, keepdims: bool) -> Tensor:
    """Returns the maximum of numbers that are not negative, which is 0 if there are none."""
    has_elements = all(is_at_least(sizes.shape[dim], 1) for dim in normalise_axes(sizes, axis))
    return (reductions.max if has_elements else reductions.sum)(sizes, axis, keepdims=keepdims)


@offer("linalg.vector_norm")
def _vector_norm(x: Any, *, axis: Axis = None, keepdims: bool = False, ord: Any = 2) -> Tensor:
    x = as_floats(x)
    if not isinstance(ord, numbers.Real):
        raise error(f"the order of a vector's norm is a constant number, not {ord!r}; make that argument static")
    if ord == 2:
        return functions.sqrt(reductions.sum(x * x, axis, keepdims=keepdims))
    if ord in (math.inf, -math.inf):
        return _largest(abs(x), axis, keepdims) if ord == math.inf else reductions.min(abs(x), axis, keepdims=keepdims)
    if ord == 0:
        return reductions.sum(astype(x != 0, x.dtype), axis, keepdims=keepdims)
    return reductions.sum(abs(x) ** ord, axis, keepdims=keepdims) ** (1 / ord)


def _matrix_norm(x: Tensor, order: Any, rows: int, columns: int, keepdims: bool) -> Tensor:
    if order in (None, "fro", "f"):
        return _vector_norm(x, axis=(rows, columns), keepdims=keepdims)
    if order not in (1, -1, math.inf, -math.inf):
        way_out = "use 'fro', 1 or np.inf, or compute singular values outside the fusion"
        raise error(f"a fusion has no matrix norm of order {order!r}; {way_out}")
    sums = reductions.sum(abs(as_floats(x)), rows if abs(order) == 1 else columns, keepdims=True)
    axes = rows, columns
    return _largest(sums, axes, keepdims) if order > 0 else reductions.min(sums, axes, keepdims=keepdims)


_NO_SINGULAR_VALUES = 'No matrix norms of the orders 2, -2 and "nuc".'


@offer("linalg.norm", note=_NO_SINGULAR_VALUES)
def _norm(x: Tensor, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Tensor:
    if axis is None and ord is None:
        return _vector_norm(x, keepdims=keepdims)
    axes = list(range(x.ndim)) if axis is None else axes_in_order(as_tuple(axis), x.ndim)
    if len(axes) == 1:
        return _vector_norm(x, axis=axes[0], keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise error(f"np.linalg.norm takes one axis or two, not {len(axes)}; np.linalg.vector_norm takes any number")
    return _matrix_norm(x, ord, axes[0], axes[1], keepdims)


@offer("linalg.matrix_norm", note=_NO_SINGULAR_VALUES)
def _norm_of_matrices(x: Tensor, *, keepdims: bool = False, ord: Any = "fro") -> Tensor:
    return _norm(x, ord, (-2, -1), keepdims)
