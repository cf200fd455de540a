"""What each ATen operation means in a fusion. A rule takes the result's shape and type, then ATen's arguments."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._python_dispatch import _disable_current_modes

import redsched as rs
from redsched.dialect.ops.elementwise import PUBLIC_OPS
from redsched.dialect.shapes.extents import replaced
from redsched.dtypes import finfo
from redsched.frontend.promotion import lift, result_type
from redsched.frontend.tensor import Tensor
from redsched.torch.backend.indexed_rules import GATHERS, GROUPINGS
from redsched.torch.backend.window_rules import OF_OFFSETS, WINDOWS


class Result(NamedTuple):
    shape: tuple[Any, ...]
    dtype: rs.DType
    checks: list[Any]  # a rule adds what must be true everywhere, or else an index is out of range
    flips: list[tuple[Any, Any, set[int]]]  # each flip so far: its result, its operand and its axes
    offsets: list[tuple[Any, Any, Any]]  # the indices of each pooling so far, with their places within its windows


Rule = Callable[..., Any]


def _as(x: Any, dtype: rs.DType) -> Any:
    """Unlike `astype`, this does not round a value that has that type already."""
    return x if x.dtype is dtype else x.astype(dtype)


def _plain(function: Callable[..., Any]) -> Rule:
    return lambda result, *operands: function(*map(lift, operands))


def _promoted(operand: Any, dtype: rs.DType) -> Any:
    """Converts an operand as ATen does, for arithmetic whose result is a `dtype`.

    Python numbers and floating 0-d tensors are not rounded to a 16-bit type: they keep the precision of float32.
    """
    if not isinstance(operand, Tensor) or operand.weak or operand.dtype is dtype:
        return operand
    return operand.astype(dtype.compute if operand.dtype.is_float and not operand.ndim else dtype)


def _arithmetic(function: Callable[..., Any]) -> Rule:
    def rule(result: Result, *operands: Any, **options: Any) -> Any:
        first, *others = (_promoted(operand, result.dtype) for operand in operands)
        return function(lift(first), *others, **options)

    return rule


def _comparison(function: Callable[..., Any]) -> Rule:
    """ATen converts both sides to their common type, even Python numbers and 0-d tensors."""

    def rule(result: Result, *operands: Any) -> Any:
        values = [lift(operand) for operand in operands]
        return function(*(_as(each, result_type(values)) for each in values))

    return rule


def _add(a: Any, b: Any, alpha: Any = 1) -> Any:
    if isinstance(alpha, int) and abs(alpha) == 1:
        return a + b if alpha == 1 else a - b
    return a + lift(b) * alpha


def _where(result: Result, condition: Any, *choices: Any) -> Any:
    return rs.where(condition, *(_as(lift(each), result.dtype) for each in choices))


def _logical(function: Callable[..., Any]) -> Rule:
    return lambda result, *operands: function(*(lift(each) != 0 for each in operands))


def _fill(result: Result, value: Any) -> Any:
    return rs.broadcast_to(lift(value).astype(result.dtype), result.shape)


def _iota(result: Result, length: Any, *, start: Any, step: Any, **options: Any) -> Any:
    numbers = rs.arange(result.shape[0])
    return numbers if type(start) is type(step) is int and (start, step) == (0, 1) else numbers * step + start


def _axes(x: Any, dim: Any) -> Any:
    """In ATen no dimensions means all, and a 0-d tensor has a dimension 0."""
    return None if dim is None or dim == [] or not x.ndim else tuple(dim) if isinstance(dim, list) else dim


def _reduction(function: Callable[..., Any], casts: bool = False) -> Rule:
    def rule(result: Result, x: Any, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
        return function(_as(x, result.dtype) if casts else x, _axes(x, dim), keepdims=keepdim)

    return rule


def _truth(function: Callable[..., Any]) -> Rule:
    """`any` and `all`. Unlike the other reductions, they take an empty list of dimensions to mean none."""
    reduce = _reduction(function, casts=True)
    return lambda result, x, dim=None, keepdim=False: x != 0 if dim == [] else reduce(result, x, dim, keepdim)


def _variance(result: Result, x: Any, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    return rs.var(x, _axes(x, dim), ddof=1 if correction is None else correction, keepdims=keepdim)


def _variance_and_mean(result: Result, x: Any, dim: Any = None, **options: Any) -> tuple[Any, Any]:
    return _variance(result, x, dim, **options), rs.mean(x, _axes(x, dim), keepdims=options.get("keepdim", False))


def _extreme_and_place(*functions: Callable[..., Any]) -> Rule:
    return lambda result, x, dim, keepdim=False: tuple(each(x, _axes(x, dim), keepdims=keepdim) for each in functions)


def _unflipped(result: Result, x: Any) -> tuple[Any, set[int]]:
    """Returns the value that x is a flip of, and the axes. If it is none, that is x itself and no axes."""
    return next(((source, axes) for flipped, source, axes in result.flips if flipped is x), (x, set()))


def _flip(result: Result, x: Any, dims: Iterable[int]) -> Any:
    source, earlier = _unflipped(result, x)
    axes = earlier ^ {dim % x.ndim for dim in dims if x.ndim}
    if not axes:
        return source
    flipped = source[tuple(slice(None, None, -1) if dim in axes else slice(None) for dim in range(x.ndim))]
    result.flips.append((flipped, source, axes))
    return flipped


def _scan(function: Callable[..., Any]) -> Rule:
    """A scan of a flip is a flip of the reverse scan. So in the gradient of `cumsum`, the two flips cancel."""

    def rule(result: Result, x: Any, dim: int, dtype: Any = None) -> Any:
        source, axes = _unflipped(result, x)
        return _flip(result, function(_as(source, result.dtype), dim, reverse=dim % x.ndim in axes), axes)

    return rule


def _norms(result: Result, tensors: list[Any], ord: float = 2, dtype: Any = None) -> tuple[Any, ...]:
    """The norm of each tensor of a list, for the orders in NORM_ORDERS."""
    sizes = [abs(_as(each, result.dtype.compute)) for each in tensors]
    norms = [x.max() if ord == math.inf else x.sum() if ord == 1 else rs.sqrt((x * x).sum()) for x in sizes]
    return tuple(each.astype(result.dtype) for each in norms)


def _places(x: Any, dim: int) -> Any:
    return rs.arange(x.shape[dim])[(..., *[None] * (x.ndim - 1 - dim % x.ndim))]


def _records(function: Callable[..., Any]) -> Rule:
    """`cummax` and `cummin`. Their index is that of the last element which sets or ties the record, or is NaN."""

    def rule(result: Result, x: Any, dim: int) -> tuple[Any, Any]:
        records = function(x, dim)
        return records, rs.cummax(rs.where((x == records) | (x != x), _places(x, dim), 0), dim)

    return rule


def _kth_value(result: Result, x: Any, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Any, Any]:
    rank = x.shape[dim] - k + 1  # from the top, where NaN is
    value = rs.cutoff(x, rank, axis=dim, keepdims=True)
    is_there = (x == value) | ((x != x) & (value != value))
    return rs.cutoff(x, rank, axis=dim, keepdims=keepdim), rs.argmax(is_there.astype(rs.int32), dim, keepdims=keepdim)


def _reshape(result: Result, x: Any, units: list[bool] | None) -> Any:
    """`units` is given if the reshape only adds axes of 1, and says which axes of the result those are."""
    if units is None:
        return rs.reshape(x, result.shape)
    # The compiler's running forms are matched through a broadcast, but not through a reshape.
    return x[tuple(None if is_unit else slice(None) for is_unit in units)]


def _part(x: Any, dim: int, place: Any) -> Any:
    return x[(*[slice(None)] * (dim % x.ndim), place)]


def _slice(result: Result, x: Any, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Any:
    return _part(x, dim, slice(*slice(start, end).indices(int(x.shape[dim]))[:2]))


def _unfold(result: Result, x: Any, dim: int, size: int, step: int) -> Any:
    return _part(rs.sliding_window_view(x, size, dim), dim % x.ndim, slice(None, None, step))


def _select(result: Result, x: Any, dim: int, index: int) -> Any:
    start = index % int(x.shape[dim])
    return rs.reshape(x if x.shape[dim] == 1 else _part(x, dim, slice(start, start + 1)), result.shape)


def _cat(result: Result, parts: list[Any], dim: int = 0) -> Any:
    return rs.concatenate([_as(each, result.dtype) for each in parts], dim)


def _slice_scatter(
    result: Result, x: Any, source: Any, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Any:
    length = int(x.shape[dim])
    start, end, _ = slice(start, end).indices(length)
    before = [_part(x, dim, slice(0, start))] if start else []
    after = [_part(x, dim, slice(end, length))] if end < length else []
    return _cat(result, [*before, source, *after], dim)


def _select_scatter(result: Result, x: Any, source: Any, dim: int, index: int) -> Any:
    length = int(x.shape[dim])
    return _where(result, _places(x, dim) == index % length, source[(*[slice(None)] * (dim % x.ndim), None)], x)


def _pad(result: Result, x: Any, pad: list[int], value: Any = 0) -> Any:
    for place, size in enumerate(pad):
        dim = x.ndim - 1 - place // 2
        if size:
            border = _fill(result._replace(shape=replaced(x.shape, dim, size)), value)
            x = _cat(result, [x, border] if place % 2 else [border, x], dim)
    return x


def _cast(result: Result, x: Any, dtype: Any) -> Any:
    """A fusion's casts to fp8 saturate. Where PyTorch's do not, a number too large gets the next code: NaN or inf."""
    cast = lift(x).astype(result.dtype)
    if not (result.dtype.is_float and result.dtype.itemsize == 1 and (limit := _fp8_overflow(result.dtype))):
        return cast
    overflows = abs(lift(x).astype(rs.float32)) >= limit
    return (cast.view(rs.uint8) + overflows.astype(rs.uint8)).view(result.dtype)


@functools.cache
def _fp8_overflow(dtype: rs.DType) -> float | None:
    """The least float32 that PyTorch does not round to a finite number of that type, if there is one."""
    facts = finfo(dtype)
    halfway = float(facts.max) + 2.0 ** (facts.maxexp - facts.nmant - 2)
    with _disable_current_modes():
        near = torch.full((2,), halfway, dtype=torch.float32, device="cpu")
        near[1] = torch.nextafter(near[0], 2 * near[0])
        lost = near[~near.to(getattr(torch, dtype.name)).float().isfinite()]
        return float(lost[0]) if len(lost) else None


def _product_and_bias(result: Result, bias: Any, a: Any, b: Any, *, beta: Any = 1, alpha: Any = 1) -> Any:
    """With a `beta` of 0, ATen ignores the bias, even if it is NaN."""
    product = a @ b if alpha == 1 else (a @ b) * alpha
    return product if beta == 0 else _add(product, bias, beta)


COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_ELEMENTWISE: dict[str, Rule] = {
    **{op.aten: _arithmetic(getattr(rs, op.function)) for op in PUBLIC_OPS if op.aten},
    **{name: _comparison(getattr(operator, name)) for name in COMPARISONS},
    **{f"logical_{name}": _logical(getattr(operator, f"__{name}__")) for name in ("and", "or", "xor")},
    "bitwise_not": _plain(operator.invert),
    "logical_not": _logical(operator.invert),
    "isinf": _plain(rs.isinf),
    "isnan": _plain(rs.isnan),
    "where": _where,
    "add": _arithmetic(_add),
    "sub": _arithmetic(lambda a, b, alpha=1: _add(a, b, -1 * alpha)),
    "neg": _arithmetic(operator.neg),
    "sigmoid": _arithmetic(rs.sigmoid),
    "true_divide": _arithmetic(operator.truediv),
    "pow": _arithmetic(rs.power),
    "trunc": _arithmetic(lambda x: rs.where(x < 0, rs.ceil(x), rs.floor(x))),
    "reciprocal": _arithmetic(lambda x: 1 / x),
    "relu": _arithmetic(lambda x: rs.maximum(x, 0)),
    "sign": _plain(lambda x: rs.where(x > 0, 1, rs.where(x < 0, -1, 0))),
    "log10": _arithmetic(lambda x: rs.log(x) * (1 / math.log(10))),  # in place of the plain rule
    "fma": _arithmetic(lambda a, b, c: a * b + c),
    "clamp": _arithmetic(lambda x, min=None, max=None: rs.clip(x, min, max)),
    "clamp_min": _arithmetic(rs.maximum),
    "clamp_max": _arithmetic(rs.minimum),
    "clone": lambda result, x, memory_format=None: x,
    "convert_element_type": _cast,
    "inductor_lookup_seed": lambda result, seeds, index: _select(result, seeds, 0, index),
    "inductor_random": lambda result, size, seed, mode, **options: rs.random_uniform(result.shape, seed),
}
RESHAPES = ("view", "reshape", "_unsafe_view", "squeeze", "unsqueeze", "alias")
# Those that move elements to other places.
STRUCTURAL: dict[str, Rule] = {
    "slice": _slice,
    "select": _select,
    "permute": lambda result, x, dims: rs.transpose(x, dims),
    "flip": _flip,
    "rev": _flip,
    "cat": _cat,
    "repeat": lambda result, x, repeats: np.tile(x, repeats),
    "slice_scatter": _slice_scatter,
    "select_scatter": _select_scatter,
    "constant_pad_nd": _pad,
    "unfold": _unfold,
}
VIEWS: dict[str, Rule] = {
    **dict.fromkeys(RESHAPES, _reshape),
    "expand": lambda result, x, units: rs.broadcast_to(x, result.shape),
    **{name: STRUCTURAL[name] for name in ("slice", "select", "permute", "unfold")},
}
GENERATORS: dict[str, Rule] = {
    "full": lambda result, size, value, **options: _fill(result, value),
    "scalar_tensor": lambda result, value, **options: _fill(result, value),
    "iota": _iota,
}
SCANS: dict[str, Rule] = {
    **{name: _scan(getattr(rs, name)) for name in ("cumsum", "cumprod", "logcumsumexp")},
    **{name: _records(getattr(rs, name)) for name in ("cummax", "cummin")},
}
SELECTIONS: dict[str, Rule] = {
    "topk": lambda result, x, k, dim=-1, largest=True, sorted=True: rs.topk(x, k, dim, largest, sorted),
    "kthvalue": _kth_value,
}
OF_LISTS: dict[str, Rule] = {"_foreach_norm": _norms}
NORM_ORDERS = (1, 2, math.inf)
# All that combine the elements of a line.
REDUCTIONS: dict[str, Rule] = {
    **OF_LISTS,
    **SCANS,
    **SELECTIONS,
    **{name: _reduction(getattr(rs, name), casts=True) for name in ("sum", "prod", "mean")},
    **{name: _truth(getattr(rs, name)) for name in ("any", "all")},
    **{name: _reduction(getattr(rs, name)) for name in ("max", "min", "argmax", "argmin")},
    "amax": _reduction(rs.max),
    "amin": _reduction(rs.min),
    "max.dim": _extreme_and_place(rs.max, rs.argmax),
    "min.dim": _extreme_and_place(rs.min, rs.argmin),
    "var": _variance,
    "var_mean": _variance_and_mean,
}
PRODUCTS: dict[str, Rule] = {
    **dict.fromkeys(("mm", "bmm"), _plain(operator.matmul)),
    **dict.fromkeys(("addmm", "baddbmm"), _product_and_bias),
}
RULES: dict[str, Rule] = {
    **(_ELEMENTWISE | STRUCTURAL | VIEWS | GENERATORS | REDUCTIONS | GATHERS | GROUPINGS | WINDOWS | OF_OFFSETS),
    **PRODUCTS,
    "getitem": lambda result, x, at: x[at],
    "cast in range": lambda result, x, dtype: x.astype(result.dtype),  # of numbers that are known not to overflow
}
_PRIMS = ("convert_element_type", "iota", "fma", "rev", "inductor_lookup_seed", "inductor_random")

# Overloads of those names that mean something else.
_OTHERS = (
    *("div.Tensor_mode", "div.Scalar_mode", "view.dtype", "max.other", "min.other", "where.default", "round.decimals"),
    *("var.default", "var.dim", "var_mean.default", "var_mean.dim", "scatter.reduce", "scatter.value_reduce"),
    *("index.Tensor_hacked_twin", "index_put.hacked_twin"),
)


@functools.cache
def rule_name(target: Any) -> str | None:
    """The key in RULES of a graph node's target, if it has one."""
    if target is operator.getitem:
        return "getitem"
    if not isinstance(target, torch._ops.OpOverload):  # such as `aten.copy`, whose overload its arguments choose
        return None
    namespace, _, overload = str(target).partition(".")
    name = overload.partition(".")[0]
    # The reductions of prims take other arguments than ATen's.
    if namespace != "aten" and (namespace != "prims" or name not in (*_PRIMS, *WINDOWS, *OF_OFFSETS)):
        return None
    if overload in _OTHERS or target._schema.is_mutable:
        return None
    return overload if overload in RULES else name if name in RULES else None
