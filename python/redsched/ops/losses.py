"""Cross-entropy of each row of logits against a class index."""

from __future__ import annotations

import math
from typing import Any

from redsched.frontend.elementwise import exp, log, tanh, where
from redsched.frontend.fusion import fusion
from redsched.frontend.indexing import arange, take, take_along_axis
from redsched.frontend.tensor import Tensor
from redsched.frontend.trace import error
from redsched.ops.checks import expect_shape, floating_rows, wide

_OPTIONS = ("label_smoothing", "z_loss", "softcap")


def _is_on(option: Any) -> bool:
    return isinstance(option, Tensor) or bool(option)


def _loss_and_gradient(
    x: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, smoothing: Any, z_loss: Any, softcap: Any
) -> tuple[Tensor, Tensor]:
    z = wide(floating_rows("x", x))
    classes = x.shape[-1]
    expect_shape("target", target, x.shape[:-1])
    if target.dtype.kind != "i":
        raise error(f"target must hold class indices as int32 or int64, not {target.dtype}")
    if _is_on(softcap):
        squashed = tanh(z / softcap)
        z = squashed * softcap
    label = target[..., None]
    shifted = z - z.max(-1, keepdims=True)
    terms = exp(shifted)
    total = terms.sum(-1, keepdims=True)

    # The loss is -sum(q * log(p)). q is `on_label` at the label, plus `everywhere`, and sums to `mass`.
    on_label = where((label >= 0) & (label < classes), 1.0, math.nan).astype(z.dtype)
    everywhere: Any = 1.0
    if weight is not None:
        expect_shape("weight", weight, x.shape[-1:])
        everywhere = weight.astype(z.dtype)
        on_label = on_label * take(everywhere, label)
    if _is_on(smoothing):
        on_label = on_label * (1 - smoothing)
    loss, mass = on_label * (log(total) - take_along_axis(shifted, label, -1)), on_label
    if _is_on(smoothing):
        everywhere = everywhere * (smoothing / classes)
        spread = smoothing if weight is None else everywhere.sum()
        loss, mass = loss + spread * log(total) - (everywhere * shifted).sum(-1, keepdims=True), mass + spread
    if _is_on(z_loss):
        normaliser = z.max(-1, keepdims=True) + log(total)
        loss, mass = loss + z_loss * normaliser * normaliser, mass + 2 * z_loss * normaliser

    gradient = terms * (mass / total)
    gradient = where(arange(classes) == label, gradient - on_label, gradient)
    if _is_on(smoothing):
        gradient = gradient - everywhere
    if _is_on(softcap):
        gradient = gradient * (1 - squashed * squashed)
    if ignore_index is not None:
        loss, gradient = (where(label == ignore_index, 0.0, value) for value in (loss, gradient))
    return loss[..., 0], gradient.astype(x.dtype)


@fusion(optional=_OPTIONS)
def cross_entropy(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    softcap: float | None = None,
) -> Tensor:
    """The loss of each row, as PyTorch gives it with reduction="none", in float32 (float64 for float64).

    `softcap` first replaces x by softcap * tanh(x / softcap). `z_loss` adds that multiple of logsumexp(x) squared.
    A row whose target is `ignore_index` has loss 0. Any other target outside the classes gives NaN.
    """
    return _loss_and_gradient(x, target, weight, ignore_index, label_smoothing, z_loss, softcap)[0]


@fusion(optional=_OPTIONS)
def cross_entropy_with_grad(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    softcap: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`cross_entropy`, and the gradient of each row's loss in x's type, from one read of x."""
    return _loss_and_gradient(x, target, weight, ignore_index, label_smoothing, z_loss, softcap)
