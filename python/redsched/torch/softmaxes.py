"""softmax and log_softmax."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import redsched as rs
from redsched.ops.checks import wide
from redsched.torch import library


@rs.fusion(static="dtype")
def _forward(x: Any, axis: int, log: bool, dtype: torch.dtype) -> Any:
    return (rs.ops.log_softmax if log else rs.ops.softmax)(x.astype(dtype), axis)


@rs.fusion(static="dtype")
def _backward(dy: Any, y: Any, axis: int, log: bool, dtype: torch.dtype) -> Any:
    dy, y = wide(dy), wide(y)
    dx = dy - rs.exp(y) * dy.sum(axis, keepdims=True) if log else y * (dy - (dy * y).sum(axis, keepdims=True))
    return dx.astype(dtype)


@library.operator(
    "softmax(Tensor x, int dim, bool log, ScalarType dtype) -> Tensor",
    fake=lambda x, dim, log, dtype: x.new_empty(x.shape, dtype=dtype),
)
def _softmax(x: Tensor, dim: int, log: bool, dtype: torch.dtype) -> Tensor:
    return _forward(x, dim, log, dtype)


@library.operator(
    "softmax_backward(Tensor dy, Tensor y, int dim, bool log, ScalarType dtype) -> Tensor",
    fake=lambda dy, y, dim, log, dtype: y.new_empty(y.shape, dtype=dtype),
)
def _softmax_backward(dy: Tensor, y: Tensor, dim: int, log: bool, dtype: torch.dtype) -> Tensor:
    return _backward(dy, y, dim, log, dtype)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, dim, log, _ = inputs
    ctx.options = dim, log, x.dtype
    ctx.save_for_backward(output)


def _gradients(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    (y,), (dim, log, dtype) = ctx.saved_tensors, ctx.options
    if not library.takes_gradients(dy):
        plain = torch._log_softmax_backward_data if log else torch._softmax_backward_data
        return plain(dy, y, dim, y.dtype).to(dtype), None, None, None
    return _softmax_backward(dy, y, dim, log, dtype), None, None, None


library.differentiate(_softmax, _save, _gradients)


def _apply(x: Tensor, dim: int | None, stacklevel: int, dtype: torch.dtype | None, log: bool) -> Tensor:
    name = "log_softmax" if log else "softmax"
    if library.takes(x) and dtype in (None, *library.FLOATS):
        dim = functional._get_softmax_dim(name, x.dim(), stacklevel + 1) if dim is None else dim
        rank = max(1, x.dim())
        if type(dim) is int and -rank <= dim < rank:
            dtype = library.result_type(f"{name}.int", x) if dtype is None else dtype
            return _softmax(x, dim % rank, log, dtype) if x.dim() else _softmax(x[None], 0, log, dtype)[0]
    return getattr(functional, name)(x, dim, stacklevel + 2, dtype)


def softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: torch.dtype | None = None) -> Tensor:
    """As `torch.nn.functional.softmax`."""
    return _apply(input, dim, _stacklevel, dtype, log=False)


def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: torch.dtype | None = None
) -> Tensor:
    """As `torch.nn.functional.log_softmax`."""
    return _apply(input, dim, _stacklevel, dtype, log=True)
