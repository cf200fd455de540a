"""Normalisations over the last axis. Statistics are float32, or float64 for float64."""

from __future__ import annotations

from redsched.frontend.functions import rsqrt
from redsched.frontend.fusion import fusion
from redsched.frontend.promotion import lift
from redsched.frontend.tensor import Tensor
from redsched.ops.checks import expect_shape, floating_rows, wide

_HEADROOM = 2.0**-20  # an exact scale, which keeps the sum of values near the largest float finite


def _affine(y: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    if weight is not None:
        expect_shape("weight", weight, y.shape[-1:])
        y = y * weight
    if bias is not None:
        expect_shape("bias", bias, y.shape[-1:])
        y = y + bias
    return y


@fusion
def rms_norm(x: Tensor, weight: Tensor | None, eps: float = 1e-6) -> tuple[Tensor, Tensor]:
    """Returns (y, rstd), where rstd = 1 / sqrt(mean(x^2) + eps) for each row, and y = x * rstd * weight."""
    z = wide(floating_rows("x", x))
    rstd = rsqrt((z * z).mean(-1) + eps)
    return _affine(z * rstd[..., None], weight, None).astype(x.dtype), rstd


@fusion
def layer_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float = 1e-5
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns (y, mean, rstd), where rstd = 1 / sqrt(var(x) + eps), and y = (x - mean) * rstd * weight + bias."""
    z = wide(floating_rows("x", x))
    mean = (z * _HEADROOM).sum(-1) / (lift(x.shape[-1]) * _HEADROOM)
    deviation = z - mean[..., None]
    rstd = rsqrt((deviation * deviation).mean(-1) + eps)
    return _affine(deviation * rstd[..., None], weight, bias).astype(x.dtype), mean, rstd


def _check_backward(dy: Tensor, x: Tensor, weight: Tensor | None, **statistics: Tensor) -> None:
    expect_shape("dy", dy, floating_rows("x", x).shape)
    if weight is not None:
        expect_shape("weight", weight, x.shape[-1:])
    for name, value in statistics.items():
        expect_shape(name, value, x.shape[:-1])


def _column_sum(terms: Tensor, like: Tensor) -> Tensor:
    return terms.sum(tuple(range(terms.ndim - 1))).astype(like.dtype)


@fusion
def rms_norm_backward(dy: Tensor, x: Tensor, weight: Tensor | None, rstd: Tensor) -> tuple[Tensor, Tensor]:
    """Returns (dx, dweight), from the gradient dy of `rms_norm`'s y, its inputs, and its rstd.

    dweight has the weight's type. Without a weight, it is that of a weight of ones in x's type.
    """
    _check_backward(dy, x, weight, rstd=rstd)
    scale = rstd[..., None]
    normal, pull = wide(x) * scale, _affine(wide(dy), weight, None)
    dx = (pull - normal * (pull * normal).mean(-1, keepdims=True)) * scale
    return dx.astype(x.dtype), _column_sum(wide(dy) * normal, x if weight is None else weight)


@fusion
def layer_norm_backward(
    dy: Tensor, x: Tensor, weight: Tensor | None, mean: Tensor, rstd: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns (dx, dweight, dbias), from the gradient dy of `layer_norm`'s y, its inputs, its mean and its rstd.

    The last two have the weight's type, or without a weight that of x.
    """
    _check_backward(dy, x, weight, mean=mean, rstd=rstd)
    scale, like = rstd[..., None], x if weight is None else weight
    normal, pull = (wide(x) - mean[..., None]) * scale, _affine(wide(dy), weight, None)
    dx = (pull - pull.mean(-1, keepdims=True) - normal * (pull * normal).mean(-1, keepdims=True)) * scale
    return dx.astype(x.dtype), _column_sum(wide(dy) * normal, like), _column_sum(wide(dy), like)
