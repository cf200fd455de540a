"""Softmax and its relatives."""

from __future__ import annotations

import math
from typing import Any

from redsched.frontend import reductions
from redsched.frontend.elementwise import isinf, stop_gradient, where
from redsched.frontend.functions import exp, log
from redsched.frontend.fusion import fusion
from redsched.frontend.tensor import Tensor
from redsched.ops.checks import expect_shape, floating_rows


def _is_empty(x: Tensor, axis: int) -> bool:
    return bool(floating_rows("x", x).shape[reductions.normalise_axis(axis, x.ndim)] == 0)


def _peak(x: Tensor, axis: int, by: Any, keepdims: bool = True) -> Tensor:
    """No gradient depends on it. The compiler sees that for a row, and is told so for groups."""
    peak = reductions.max(x, axis, keepdims=keepdims, by=by)
    return peak if by is None else stop_gradient(peak)


def _in_groups(value: Tensor, axis: int, by: Any, otherwise: float) -> Tensor:
    """Returns the value, with `otherwise` and no gradient for the elements that are in no group."""
    return value if by is None else where(reductions.membership(by, value, axis).is_member, value, otherwise)


def _shifted(x: Tensor, axis: int, by: Any) -> Tensor:
    return _in_groups(x - _peak(x, axis, by), axis, by, -math.inf)


@fusion(dynamic="by")
def softmax(x: Tensor, axis: int = -1, by: Any = None) -> Tensor:
    """Returns exp(x) / sum(exp(x)) along `axis`, or within each of the groups `by`.

    A row that is all -inf, or holds +inf or NaN, gives NaN. An element that is in no group gives 0.
    """
    if _is_empty(x, axis):
        return x
    terms = exp(_shifted(x, axis, by))
    if by is None:
        return terms / reductions.sum(terms, axis, keepdims=True)
    # One division for each group, also in the gradient. The compiler sees to that only for rows.
    shares = reductions.membership(by, x, axis).spread(1 / reductions.sum(terms, axis, by=by), 0)
    return _in_groups(terms * shares, axis, by, 0.0)


@fusion(dynamic="by")
def log_softmax(x: Tensor, axis: int = -1, by: Any = None) -> Tensor:
    """Returns x - log(sum(exp(x))) along `axis` or within each of the groups `by`, in the type of x."""
    if _is_empty(x, axis):
        return x
    shifted = _shifted(x, axis, by)
    return _in_groups(shifted - log(reductions.sum(exp(shifted), axis, keepdims=True, by=by)), axis, by, -math.inf)


@fusion(dynamic="by")
def logsumexp(x: Tensor, axis: int = -1, by: Any = None) -> Tensor:
    """Returns log(sum(exp(x))) along `axis` or for each of the groups `by`, without overflow."""
    if _is_empty(x, axis):
        return reductions.sum(x, axis, by=by) - math.inf
    total, peak = reductions.sum(exp(_shifted(x, axis, by)), axis, by=by), _peak(x, axis, by, keepdims=False)
    return where(isinf(peak), peak, peak + log(total))


@fusion
def softmax_backward(dy: Tensor, y: Tensor) -> Tensor:
    """Returns the gradient of x, from y = softmax(x) over the last axis and its gradient dy."""
    expect_shape("dy", dy, floating_rows("y", y).shape)
    return y * (dy - (dy * y).sum(-1, keepdims=True))
