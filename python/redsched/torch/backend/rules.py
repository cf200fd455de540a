"""What each ATen operation means in a fusion. A rule takes the result's shape and type, then ATen's arguments."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import redsched as rs
from redsched.frontend.promotion import lift


class Result(NamedTuple):
    shape: tuple[Any, ...]
    dtype: rs.DType
    checks: list[Any]  # a rule adds what must be true everywhere, or else an index is out of range


Rule = Callable[..., Any]


def _plain(function: Callable[..., Any]) -> Rule:
    return lambda result, *operands: function(*map(lift, operands))


def _add(result: Result, a: Any, b: Any, alpha: Any = 1) -> Any:
    if isinstance(alpha, int) and abs(alpha) == 1:
        return lift(a) + b if alpha == 1 else lift(a) - b
    return a + lift(b) * alpha


def _logical(function: Callable[..., Any]) -> Rule:
    return lambda result, *operands: function(*(lift(each) != 0 for each in operands))


def _divide(result: Result, a: Any, b: Any) -> Any:
    return lift(a) / b


def _fill(result: Result, value: Any) -> Any:
    return rs.broadcast_to(lift(value).astype(result.dtype), result.shape)


def _iota(result: Result, length: Any, *, start: Any, step: Any, **options: Any) -> Any:
    numbers = rs.arange(result.shape[0])
    return numbers if (start, step) == (0, 1) else numbers * step + start


def _axes(x: Any, dim: Any) -> Any:
    """In ATen no dimensions means all, and a 0-d tensor has a dimension 0."""
    return None if dim is None or dim == [] or not x.ndim else tuple(dim) if isinstance(dim, list) else dim


def _reduction(function: Callable[..., Any], casts: bool = False) -> Rule:
    def rule(result: Result, x: Any, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
        x = x.astype(result.dtype) if casts and x.dtype is not result.dtype else x
        return function(x, _axes(x, dim), keepdims=keepdim)

    return rule


def _variance(result: Result, x: Any, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    return rs.var(x, _axes(x, dim), ddof=1 if correction is None else correction, keepdims=keepdim)


def _variance_and_mean(result: Result, x: Any, dim: Any = None, **options: Any) -> tuple[Any, Any]:
    return _variance(result, x, dim, **options), rs.mean(x, _axes(x, dim), keepdims=options.get("keepdim", False))


def _extreme_and_place(*functions: Callable[..., Any]) -> Rule:
    return lambda result, x, dim, keepdim=False: tuple(each(x, _axes(x, dim), keepdims=keepdim) for each in functions)


def _gather(result: Result, x: Any, dim: int, index: Any, *, sparse_grad: bool = False) -> Any:
    result.checks.append((index >= 0) & (index < x.shape[dim]))
    return rs.take_along_axis(x, index, dim)


def _scatter(result: Result, x: Any, dim: int, index: Any, source: Any) -> Any:
    """One element of each line along `dim`, as in the gradient of a gather."""
    result.checks.append((index >= 0) & (index < x.shape[dim]))
    places = rs.arange(x.shape[dim])[(..., *[None] * (x.ndim - 1 - dim % x.ndim))]
    return rs.where(places == index, source, x)


def _reshape(result: Result, x: Any, *args: Any, **options: Any) -> Any:
    def is_unit(size: Any) -> bool:
        return type(size) is int and size == 1

    kept = [size for size in x.shape if not is_unit(size)]
    if len(kept) != x.ndim or kept != [size for size in result.shape if not is_unit(size)]:
        return rs.reshape(x, result.shape)
    # Only axes of 1 are added. As a broadcast, that is what the compiler's running forms are matched through.
    return x[tuple(None if is_unit(size) else slice(None) for size in result.shape)]


_ELEMENTWISE: dict[str, Rule] = {
    **{
        name: _plain(getattr(rs, name))
        for name in (
            *("abs", "ceil", "cos", "erf", "exp", "exp2", "expm1", "floor", "isinf", "isnan", "log", "log1p", "log2"),
            *("maximum", "minimum", "rsqrt", "sigmoid", "sin", "sqrt", "tanh", "where"),
        )
    },
    **{name: _plain(getattr(operator, name)) for name in ("eq", "ne", "lt", "le", "gt", "ge", "mul", "neg")},
    **{f"bitwise_{name}": _plain(getattr(operator, f"__{name}__")) for name in ("and", "or", "xor")},
    **{f"logical_{name}": _logical(getattr(operator, f"__{name}__")) for name in ("and", "or", "xor")},
    "bitwise_not": _plain(operator.invert),
    "logical_not": _logical(operator.invert),
    "add": _add,
    "sub": lambda result, a, b, alpha=1: _add(result, a, b, -1 * alpha),
    "div": _divide,
    "true_divide": _divide,
    "pow": lambda result, base, exponent: rs.power(base, exponent),
    "reciprocal": _plain(lambda x: 1 / x),
    "relu": _plain(lambda x: rs.maximum(x, 0)),
    "sign": _plain(lambda x: rs.where(x > 0, 1, rs.where(x < 0, -1, 0))),
    "log10": _plain(lambda x: rs.log(x) * (1 / math.log(10))),
    "fma": _plain(lambda a, b, c: a * b + c),
    "clamp": lambda result, x, min=None, max=None: rs.clip(x, min, max),
    "clamp_min": _plain(rs.maximum),
    "clamp_max": _plain(rs.minimum),
    "clone": lambda result, x, memory_format=None: x,
    "convert_element_type": lambda result, x, dtype: lift(x).astype(result.dtype),
    "gather": _gather,
    "scatter": _scatter,
    "scatter_add": lambda result, x, dim, index, source: _scatter(result, x, dim, index, x + source),
}
VIEWS: dict[str, Rule] = {
    **dict.fromkeys(("view", "reshape", "_unsafe_view", "squeeze", "unsqueeze", "select"), _reshape),
    "expand": lambda result, x, *args, **options: rs.broadcast_to(x, result.shape),
    "alias": lambda result, x: x,
}
GENERATORS: dict[str, Rule] = {
    "full": lambda result, size, value, **options: _fill(result, value),
    "scalar_tensor": lambda result, value, **options: _fill(result, value),
    "iota": _iota,
}
REDUCTIONS: dict[str, Rule] = {
    **{name: _reduction(getattr(rs, name), casts=True) for name in ("sum", "prod", "mean", "any", "all")},
    **{name: _reduction(getattr(rs, name)) for name in ("max", "min", "argmax", "argmin")},
    "amax": _reduction(rs.max),
    "amin": _reduction(rs.min),
    "max.dim": _extreme_and_place(rs.max, rs.argmax),
    "min.dim": _extreme_and_place(rs.min, rs.argmin),
    "var": _variance,
    "var_mean": _variance_and_mean,
}
RULES: dict[str, Rule] = _ELEMENTWISE | VIEWS | GENERATORS | REDUCTIONS | {"getitem": lambda result, x, at: x[at]}

# Overloads of those names that mean something else.
_OTHERS = frozenset(
    [
        *("div.Tensor_mode", "div.Scalar_mode", "view.dtype", "max.other", "min.other", "where.default"),
        *("var.default", "var.dim", "var_mean.default", "var_mean.dim", "scatter.reduce", "scatter.value_reduce"),
    ]
)


@functools.cache
def rule_name(target: Any) -> str | None:
    """The key in RULES of a graph node's target, if it has one."""
    if target is operator.getitem:
        return "getitem"
    namespace, _, overload = str(target).partition(".")
    name = overload.partition(".")[0]
    # The reductions of prims take other arguments than ATen's.
    if namespace != "aten" and (namespace != "prims" or name not in ("convert_element_type", "iota", "fma")):
        return None
    if overload in _OTHERS or target._schema.is_mutable:
        return None
    return overload if overload in RULES else name if name in RULES else None
