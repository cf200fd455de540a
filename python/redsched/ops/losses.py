"""Cross-entropy of each row of logits against a class index."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from redsched.dtypes import DType
from redsched.frontend.elementwise import where
from redsched.frontend.functions import exp, log, tanh
from redsched.frontend.fusion import fusion
from redsched.frontend.indexing import arange, take, take_along_axis
from redsched.frontend.tensor import Tensor
from redsched.frontend.trace import error
from redsched.ops.checks import expect_shape, floating_rows, is_on, wide

OPTIONS = ("label_smoothing", "z_loss", "softcap")


class Statistics(NamedTuple):
    """All that the loss needs of a row of logits z, each with a last axis of 1."""

    peak: Tensor  # max(z)
    total: Tensor  # sum(exp(z - peak))
    picked: Tensor  # z[target] - peak
    smoothed: Any  # sum(weight * (z - peak)), if labels are smoothed


class CrossEntropy:
    """-sum(q * log(p)), where q is `on_label` at the label, plus `share` of each weight, and sums to `mass`."""

    def __init__(
        self,
        classes: Any,
        dtype: DType,
        target: Tensor,
        weight: Tensor | None,
        ignore_index: int | None,
        smoothing: Any,
        z_loss: Any,
        softcap: Any,
    ) -> None:
        if target.dtype.kind != "i":
            raise error(f"target must hold class indices as int32 or int64, not {target.dtype}")
        self.label, self.ignore_index = target[..., None], ignore_index
        self.smoothing, self.z_loss, self.softcap = smoothing, z_loss, softcap
        self.on_label = where((self.label >= 0) & (self.label < classes), 1.0, math.nan).astype(dtype.compute)
        self.weight: Any = 1.0
        if weight is not None:
            expect_shape("weight", weight, (classes,))
            self.weight = weight.astype(dtype.compute)
            self.on_label = self.on_label * take(self.weight, self.label)
        self.mass = self.on_label
        if is_on(smoothing):
            self.on_label, self.share = self.on_label * (1 - smoothing), smoothing / classes
            self.spread = smoothing if weight is None else self.weight.sum() * self.share
            self.mass = self.on_label + self.spread

    @classmethod
    def of(cls, x: Tensor, target: Tensor, *options: Any) -> CrossEntropy:
        expect_shape("target", target, floating_rows("x", x).shape[:-1])
        return cls(x.shape[-1], x.dtype, target, *options)

    def logits(self, x: Tensor) -> Tensor:
        return tanh(wide(x) / self.softcap) * self.softcap if is_on(self.softcap) else wide(x)

    def weights(self, x: Tensor, first: Any) -> Any:
        """Returns the class weights of x's columns. Those are the classes from `first` on, or all if that is None."""
        is_whole = first is None or not isinstance(self.weight, Tensor)
        return self.weight if is_whole else take(self.weight, arange(x.shape[-1]) + first)

    def statistics(self, x: Tensor) -> Statistics:
        z = self.logits(x)
        peak = z.max(-1, keepdims=True)
        smoothed = (self.weight * (z - peak)).sum(-1, keepdims=True) if is_on(self.smoothing) else None
        return Statistics(peak, exp(z - peak).sum(-1, keepdims=True), take_along_axis(z - peak, self.label), smoothed)

    def loss(self, row: Statistics) -> Tensor:
        loss = self.on_label * (log(row.total) - row.picked)
        if is_on(self.smoothing):
            loss = loss + self.spread * log(row.total) - self.share * row.smoothed
        if is_on(self.z_loss):
            loss = loss + self.z_loss * (row.peak + log(row.total)) ** 2
        return self._unless_ignored(loss)[..., 0]

    def gradient(self, x: Tensor, peak: Tensor, total: Tensor, scale: Any = None, first: Any = None) -> Tensor:
        """Returns the gradient of each row's loss times its `scale`, in x's type. `first` is as for `weights`."""

        def scaled(value: Any) -> Any:
            return value if scale is None else value * scale

        mass = self.mass + 2 * self.z_loss * (peak + log(total)) if is_on(self.z_loss) else self.mass
        gradient = exp(self.logits(x) - peak) * (scaled(mass) / total)
        column = self.label if first is None else self.label - first
        gradient = where(arange(x.shape[-1]) == column, gradient - scaled(self.on_label), gradient)
        if is_on(self.smoothing):
            gradient = gradient - self.weights(x, first) * scaled(self.share)
        if is_on(self.softcap):
            gradient = gradient * (1 - tanh(wide(x) / self.softcap) ** 2)
        return self._unless_ignored(gradient).astype(x.dtype)

    def _unless_ignored(self, value: Tensor) -> Tensor:
        return value if self.ignore_index is None else where(self.label == self.ignore_index, 0.0, value)


@fusion(optional=OPTIONS)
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
    formulas = CrossEntropy.of(x, target, weight, ignore_index, label_smoothing, z_loss, softcap)
    return formulas.loss(formulas.statistics(x))


@fusion(optional=OPTIONS)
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
    formulas = CrossEntropy.of(x, target, weight, ignore_index, label_smoothing, z_loss, softcap)
    row = formulas.statistics(x)
    return formulas.loss(row), formulas.gradient(x, row.peak, row.total)
