"""Softmax and its relatives."""

from __future__ import annotations

import math

from redsched.frontend import reductions
from redsched.frontend.elementwise import isinf, where
from redsched.frontend.functions import exp, log
from redsched.frontend.fusion import fusion
from redsched.frontend.tensor import Tensor
from redsched.ops.checks import expect_shape, floating_rows


def _is_empty(x: Tensor, axis: int) -> bool:
    return bool(floating_rows("x", x).shape[reductions.normalise_axis(axis, x.ndim)] == 0)


@fusion
def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """Returns exp(x) / sum(exp(x)) along `axis`. A row that is all -inf, or holds +inf or NaN, gives NaN."""
    if _is_empty(x, axis):
        return x
    terms = exp(x - x.max(axis, keepdims=True))
    return terms / terms.sum(axis, keepdims=True)


@fusion
def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """Returns x - log(sum(exp(x))) along `axis`, in the type of x."""
    if _is_empty(x, axis):
        return x
    shifted = x - x.max(axis, keepdims=True)
    return shifted - log(exp(shifted).sum(axis, keepdims=True))


@fusion
def logsumexp(x: Tensor, axis: int = -1) -> Tensor:
    """Returns log(sum(exp(x))) along `axis`, without overflow."""
    if _is_empty(x, axis):
        return x.sum(axis) - math.inf
    total, peak = exp(x - x.max(axis, keepdims=True)).sum(axis), x.max(axis)
    return where(isinf(peak), peak, peak + log(total))


@fusion
def softmax_backward(dy: Tensor, y: Tensor) -> Tensor:
    """Returns the gradient of x, from y = softmax(x) over the last axis and its gradient dy."""
    expect_shape("dy", dy, floating_rows("y", y).shape)
    return y * (dy - (dy * y).sum(-1, keepdims=True))
