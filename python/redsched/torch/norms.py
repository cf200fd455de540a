"""rms_norm and layer_norm, with an optional fused residual."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import redsched as rs
from redsched.errors import at_user
from redsched.ops.checks import is_on, wide
from redsched.torch import library, ranks


def _scale(weight: Any, offset: Any) -> Any:
    if weight is None:
        return None
    return wide(weight) + offset if is_on(offset) else wide(weight)


@rs.fusion(static=("dtype", "sum_dtype"), optional="offset")
def _forward(
    x: Any, weight: Any, bias: Any, residual: Any, centred: bool, eps: float, offset: float, dtype: Any, sum_dtype: Any
) -> tuple[Any, ...]:
    """y, then rstd, the mean if it is centred, and the sum if there is a residual."""
    # The sum is normalised as it is stored, so that the backward pass sees the same values.
    h = x if residual is None else (wide(x) + wide(residual)).astype(sum_dtype)
    if centred:
        y, mean, rstd = rs.ops.layer_norm(wide(h), _scale(weight, offset), bias, eps)
    else:
        (y, rstd), mean = rs.ops.rms_norm(wide(h), _scale(weight, offset), eps), None
        y = y if bias is None else y + bias
    return tuple(each for each in (y.astype(dtype), rstd, mean, None if residual is None else h) if each is not None)


@rs.fusion(static="dtypes", optional="offset")
def _backward(dy: Any, dh: Any, h: Any, weight: Any, rstd: Any, mean: Any, offset: float, dtypes: Any) -> list[Any]:
    """Those of dx, dweight, dbias and dresidual that have a type in `dtypes`."""
    dy, h, scale = wide(dy), wide(h), _scale(weight, offset)
    if mean is None:
        dx = rs.ops.rms_norm_backward(dy, h, scale, rstd)[0]
    else:
        dx, h = rs.ops.layer_norm_backward(dy, h, scale, mean, rstd)[0], h - mean[..., None]
    dx, rows = dx if dh is None else dx + dh, tuple(range(h.ndim - 1))
    gradients = dx, (dy * (h * rstd[..., None])).sum(rows), dy.sum(rows), dx
    return [gradient.astype(dtype) for gradient, dtype in zip(gradients, dtypes) if dtype is not None]


def _fake_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, residual: Tensor | None, *options: Any
) -> tuple[Tensor | None, ...]:
    centred, _, _, dtype, sum_dtype = options
    rstd = x.new_empty(x.shape[:-1], dtype=library.wide_type(sum_dtype))
    h = None if residual is None else x.new_empty(x.shape, dtype=sum_dtype)
    return x.new_empty(x.shape, dtype=dtype), rstd, torch.empty_like(rstd) if centred else None, h


@library.operator(
    "norm(Tensor x, Tensor? weight, Tensor? bias, Tensor? residual, bool centred, float eps, float weight_offset, "
    "ScalarType dtype, ScalarType sum_dtype) -> (Tensor, Tensor, Tensor?, Tensor?)",
    fake=_fake_norm,
)
def norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, residual: Tensor | None, *options: Any
) -> tuple[Tensor | None, ...]:
    """Returns y, rstd, the mean or None, and x + residual or None."""
    y, rstd, *rest = _forward(x, weight, bias, residual, *options)
    return y, rstd, rest[0] if options[0] else None, None if residual is None else rest[-1]


def _fake_norm_backward(dy: Tensor, *arguments: Any) -> tuple[Tensor | None, ...]:
    shapes = dy.shape, dy.shape[-1:], dy.shape[-1:], dy.shape
    return tuple(dtype and dy.new_empty(shape, dtype=dtype) for shape, dtype in zip(shapes, arguments[-4:]))


@library.operator(
    "norm_backward(Tensor dy, Tensor? dh, Tensor h, Tensor? weight, Tensor rstd, Tensor? mean, float weight_offset, "
    "ScalarType? dx, ScalarType? dweight, ScalarType? dbias, ScalarType? dresidual) "
    "-> (Tensor?, Tensor?, Tensor?, Tensor?)",
    fake=_fake_norm_backward,
)
def _norm_backward(*arguments: Any) -> tuple[Tensor | None, ...]:
    dtypes = arguments[-4:]
    gradients = iter(_backward(*arguments[:-4], dtypes))
    return tuple(dtype and next(gradients) for dtype in dtypes)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor | None, ...]) -> None:
    (x, weight, _, residual), (_, rstd, mean, h) = inputs[:4], output
    ctx.dtypes = [each.dtype if each is not None and each.requires_grad else None for each in inputs[:4]]
    ctx.options = inputs[4:8]
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(*(each for each in (rstd, mean) if each is not None))
    ctx.save_for_backward(x if residual is None else h, weight, rstd, mean)


def _gradients(ctx: Any, dy: Tensor | None, drstd: None, dmean: None, dh: Tensor | None) -> tuple[Tensor | None, ...]:
    (h, weight, rstd, mean), (centred, eps, offset, dtype) = ctx.saved_tensors, ctx.options
    dtypes, unused = list(ctx.dtypes), [None] * 5
    if dy is None:
        return dh, None, None, dh if dtypes[3] else None, *unused
    if not library.takes_gradients(dy, dh):

        def plain(h: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
            return _plain(h, h.shape[-1:], weight, bias, centred, eps, offset).to(dtype)

        ones = h.new_ones(h.shape[-1:])
        dx, *affine = library.differentiable_backward(plain, [h, ones - offset if weight is None else weight, ones], dy)
        dx = dx if dh is None else dx + dh
        return *(wanted and each.to(wanted) for each, wanted in zip((dx, *affine, dx), dtypes)), *unused
    is_shared = dtypes[0] == dtypes[3]  # x and the residual have one gradient, so it is stored once
    dx, dweight, dbias, dresidual = _norm_backward(
        dy, dh, h, weight, rstd, mean, offset, *dtypes[:3], None if is_shared else dtypes[3]
    )
    return dx, dweight, dbias, dx if is_shared else dresidual, *unused


library.differentiate(norm, _save, _gradients)


def _plain(
    h: Tensor,
    shape: Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    centred: bool,
    eps: float,
    offset: float,
) -> Tensor:
    """Returns the norm in plain PyTorch, in float32 or wider."""
    z = h.to(library.wide_type(h.dtype))
    scale = None if weight is None else weight.to(z.dtype) + offset
    y = functional.layer_norm(z, shape, scale, None, eps) if centred else functional.rms_norm(z, shape, scale, eps)
    return y if bias is None else y + bias


def _apply(
    x: Tensor,
    shape: Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float | None,
    centred: bool,
    residual: Tensor | None,
    residual_dtype: torch.dtype | None,
    offset: float,
) -> Any:
    if residual is None and residual_dtype is not None:
        raise rs.ArgumentError(at_user("residual_dtype is the type of input + residual, and there is no residual"))
    count = len(shape) if isinstance(shape, tuple | list) else 0
    is_sharded = (
        count == 1 and ranks.takes(x, weight, bias, residual) and ranks.are_cut_alike(x, residual, weight, bias)
    )
    fits = (
        (is_sharded or library.takes(x, weight, bias, residual))
        and 0 < count <= x.dim()
        and x.shape[-count:] == tuple(shape)
    )
    fits = fits and all(each is None or each.shape == tuple(shape) for each in (weight, bias))
    if not fits and residual is None and not offset and (centred or bias is None):
        return (
            functional.layer_norm(x, shape, weight, bias, eps)
            if centred
            else functional.rms_norm(x, shape, weight, eps)
        )
    sum_dtype = x.dtype if residual is None else residual_dtype or torch.promote_types(x.dtype, residual.dtype)
    eps = torch.finfo(library.wide_type(sum_dtype)).eps if eps is None else eps
    dtype = library.result_type("layer_norm" if centred else "rms_norm", x)
    if not fits or (residual is not None and residual.shape != x.shape):
        h = x if residual is None else (x.to(library.wide_type(x.dtype)) + residual).to(sum_dtype)
        y = _plain(h, shape, weight, bias, centred, eps, offset).to(dtype)
        return y if residual is None else (y, h)
    if is_sharded:
        y, *rest = _forward(x, weight, bias, residual, centred, float(eps), float(offset), dtype, sum_dtype)
        return y if residual is None else (y, rest[-1])
    flat = [None if each is None else each.flatten(-count) for each in (x, weight, bias, residual)]
    y, _, _, h = norm(*flat, centred, eps, offset, dtype, sum_dtype)
    results = [each if count == 1 else each.view(x.shape) for each in (y, h) if each is not None]
    return results[0] if residual is None else tuple(results)


def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
    *,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    residual_dtype: torch.dtype | None = None,
    weight_offset: float = 0.0,
) -> Any:
    """As `torch.nn.functional.rms_norm`. It scales by `weight_offset + weight`, and adds `bias` last.

    With a `residual` it normalises input + residual, and returns that sum too: (y, sum). y has the input's type, and
    the sum has `residual_dtype`, or else the wider of the two.
    """
    return _apply(input, normalized_shape, weight, bias, eps, False, residual, residual_dtype, weight_offset)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    residual: Tensor | None = None,
    residual_dtype: torch.dtype | None = None,
    weight_offset: float = 0.0,
) -> Any:
    """As `torch.nn.functional.layer_norm`, with the keywords of `rms_norm`."""
    return _apply(input, normalized_shape, weight, bias, eps, True, residual, residual_dtype, weight_offset)
