"""The operators of cross-entropy over the last axis. Each ends in the arguments of `Options`."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

import redsched as rs
from redsched.ops.losses import OPTIONS, CrossEntropy
from redsched.torch import library

OPTIONS_SCHEMA = "int ignore_index, float label_smoothing, float z_loss, float softcap"


class Options(NamedTuple):
    ignore_index: int
    label_smoothing: float
    z_loss: float
    softcap: float  # 0 for none


def are_usual(reduction: str, label_smoothing: float) -> bool:
    return reduction in ("none", "sum", "mean") and 0 <= label_smoothing <= 1


@rs.fusion(static="dtype")
def census(target: Any, weight: Any, classes: int, ignore_index: int, dtype: torch.dtype, divisor: Any) -> Any:
    """Returns `divisor`, or else the total weight of the rows; and whether every target is a class or ignored."""
    is_class, is_kept = (target >= 0) & (target < classes), target != ignore_index
    weights = 1 if weight is None else rs.take(weight.astype(dtype), target)
    count = rs.where(is_class & is_kept, weights, 0).sum() if divisor is None else divisor
    return count.astype(dtype), (is_class | ~is_kept).all()


@rs.fusion(static="dtype")
def total(losses: Any, count: Any, dtype: torch.dtype) -> Any:
    return (losses.sum() if count is None else losses.sum() / count).astype(dtype)


def row_scale(upstream: Any, count: Any) -> Any:
    """What each row's loss is multiplied by, on its way to whatever is being differentiated."""
    scale = upstream.astype(upstream.dtype.compute)[..., None]
    return scale if count is None else scale / count


@rs.fusion(static="dtype", optional=OPTIONS)
def row_losses(
    x: Any,
    target: Any,
    weight: Any,
    count: Any,
    dtype: torch.dtype,
    with_gradient: bool,
    ignore_index: int,
    label_smoothing: float,
    z_loss: float,
    softcap: float,
) -> tuple[Any, ...]:
    formulas = CrossEntropy.of(x, target, weight, ignore_index, label_smoothing, z_loss, softcap)
    row = formulas.statistics(x)
    gradient = formulas.gradient(x, row.peak, row.total, None if count is None else 1 / count)
    loss = formulas.loss(row).astype(dtype)
    return (loss, gradient) if with_gradient else (loss,)


@rs.fusion(optional=OPTIONS)
def logits_gradient(
    guess: Any,
    upstream: Any,
    x: Any,
    target: Any,
    weight: Any,
    count: Any,
    ignore_index: int,
    label_smoothing: float,
    z_loss: float,
    softcap: float,
) -> Any:
    """`guess` is the gradient for an upstream gradient of 1, if that has been made."""
    formulas = CrossEntropy.of(x, target, weight, ignore_index, label_smoothing, z_loss, softcap)
    row = formulas.statistics(x)
    gradient = formulas.gradient(x, row.peak, row.total, row_scale(upstream, count))
    return gradient if guess is None else rs.when(upstream != 1, gradient, guess)


@rs.fusion
def _rescaled(guess: Any, upstream: Any) -> Any:
    return rs.when(upstream != 1, guess * upstream, guess)


def checked_count(
    target: Tensor,
    weight: Tensor | None,
    classes: int,
    ignore_index: int,
    dtype: torch.dtype,
    divisor: Tensor | None = None,
) -> Tensor:
    """What a mean divides by, or else the `divisor`. A target that is out of range is reported."""
    count, valid = census(target, weight, classes, ignore_index, dtype, divisor)
    message = f"a target of cross_entropy is out of bounds: t >= 0 && t < {classes} failed"
    if not valid.is_cuda and not valid:
        wrong = target[((target < 0) | (target >= classes)) & (target != ignore_index)]
        message = f"Target {wrong[0]} is out of bounds."
    library.report_unless(valid, message)
    return count


def _forward(
    gradient: Tensor | None, x: Tensor, target: Tensor, weight: Tensor | None, reduction: str, *rest: Any
) -> tuple[Tensor, Tensor]:
    dtype, options, given, wide = rest[0], rest[1:5], rest[5:], library.wide_type(x.dtype)
    count = checked_count(target, weight, x.shape[-1], options[0], wide, *given)
    divisor = count if reduction == "mean" or given else None  # PyTorch leaves out a last argument that is None
    settings = dtype if reduction == "none" else wide, gradient is not None, *options
    losses = row_losses(x, target, weight, divisor, *settings, out=None if gradient is None else (None, gradient))[0]
    return losses if reduction == "none" else total(losses, divisor, dtype), count


def _fake_forward(
    x: Tensor, target: Tensor, weight: Tensor | None, reduction: str, dtype: torch.dtype, *options: Any
) -> tuple[Tensor, Tensor]:
    count = x.new_empty((), dtype=library.wide_type(x.dtype))
    return x.new_empty(target.shape if reduction == "none" else (), dtype=dtype), count


@library.operator(
    f"cross_entropy(Tensor x, Tensor target, Tensor? weight, str reduction, ScalarType dtype, {OPTIONS_SCHEMA}, "
    "Tensor? divisor=None) -> (Tensor, Tensor)",
    fake=_fake_forward,
)
def forward(*arguments: Any) -> tuple[Tensor, Tensor]:
    """The loss, and what a mean divides by."""
    return _forward(None, *arguments)


@library.operator(
    "cross_entropy_with_grad(Tensor(a!) gradient, Tensor? x, Tensor target, Tensor? weight, str reduction, "
    f"ScalarType dtype, {OPTIONS_SCHEMA}, Tensor? divisor=None) -> (Tensor, Tensor)",
    fake=lambda gradient, x, *rest: _fake_forward(gradient, *rest),
)
def forward_with_gradient(gradient: Tensor, x: Tensor | None, *rest: Any) -> tuple[Tensor, Tensor]:
    """Also fills `gradient`, for an upstream gradient of 1. Without x, that is where the logits are."""
    return _forward(gradient, gradient if x is None else x, *rest)


@library.operator(
    "cross_entropy_backward(Tensor upstream, Tensor x, Tensor target, Tensor? weight, Tensor? count, "
    f"{OPTIONS_SCHEMA}) -> Tensor",
    fake=lambda upstream, x, *rest: torch.empty_like(x),
)
def backward(upstream: Tensor, x: Tensor, *rest: Any) -> Tensor:
    return logits_gradient(None, upstream, x, *rest, out=torch.empty_like(x))


@library.operator(
    "cross_entropy_backward_into(Tensor(a!) gradient, Tensor upstream, Tensor? x, Tensor target, Tensor? weight, "
    f"Tensor? count, {OPTIONS_SCHEMA}) -> ()",
    fake=lambda *arguments: None,
)
def backward_into(gradient: Tensor, upstream: Tensor, x: Tensor | None, *rest: Any) -> None:
    """Fills `gradient`. With x, it holds the gradient for an upstream of 1. Without x, it holds the logits."""
    logits_gradient(None if x is None else gradient, upstream, gradient if x is None else x, *rest, out=gradient)


@library.operator("rescale(Tensor(a!) gradient, Tensor upstream) -> ()", fake=lambda gradient, upstream: None)
def rescale(gradient: Tensor, upstream: Tensor) -> None:
    _rescaled(gradient, upstream, out=gradient)
