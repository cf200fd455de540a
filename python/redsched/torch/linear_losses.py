"""`linear_cross_entropy`: a linear layer and its loss, without all the logits at once."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import redsched as rs
from redsched.errors import at_user
from redsched.torch import inductor, library, loss_operators, losses
from redsched.torch.chunks import ChunkedLoss, Evaluate, Layer, check_layer, may_underflow, product_type


def linear_cross_entropy(
    x: Tensor,
    weight: Tensor,
    target: Tensor,
    bias: Tensor | None = None,
    *,
    chunk_rows: int | None = None,
    class_weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    softcap: float | None = None,
    dtype: torch.dtype | None = None,
    divisor: float | Tensor | None = None,
    inplace: bool = True,
    grad_in_forward: bool | None = None,
) -> Tensor:
    """`cross_entropy(F.linear(x, weight, bias), target, ...)` with the classes last, `chunk_rows` rows at a time.

    `class_weight` is the `weight` of `cross_entropy`, and the other keywords are its own. The logits are always
    overwritten, whatever `inplace` says.
    """
    check_layer(x, weight, bias, chunk_rows)
    if target.shape != x.shape[:-1] and not target.is_floating_point():
        shapes = f"x is {list(x.shape)}, so it must be {list(x.shape[:-1])}, not {list(target.shape)}"
        raise rs.ArgumentError(at_user(f"target holds a class for each row: {shapes}"))
    rows, labels = x.reshape(-1, x.shape[-1]), target.reshape(-1, *target.shape[x.dim() - 1 :])
    divisor = losses.checked_divisor(divisor, reduction, x)
    is_usual = loss_operators.are_usual(reduction, label_smoothing) and losses.is_constant(divisor)
    is_usual = is_usual and losses.fits_classes(labels, class_weight, weight.shape[0], x.device)
    if library.takes(x, weight, bias, class_weight) and is_usual:
        logits = product_type(x, weight)
        dtype = dtype or library.result_type("nll_loss", x.new_empty(0, dtype=logits))
        is_early = reduction != "none" and (
            not may_underflow(logits, x, weight, bias) if grad_in_forward is None else grad_in_forward
        )
        settings = logits, chunk_rows, reduction, dtype, ignore_index, label_smoothing, z_loss, softcap or 0.0
        loss = _apply_cross_entropy(settings, is_early, rows, weight, bias, labels, class_weight, divisor)
    else:
        extras: dict[str, Any] = {"z_loss": z_loss, "softcap": softcap, "dtype": dtype, "divisor": divisor}
        options = class_weight, None, ignore_index, None, reduction, label_smoothing
        loss = losses.cross_entropy(functional.linear(rows, weight, bias), labels, *options, **extras)
    return loss.view(x.shape[:-1]) if reduction == "none" else loss


@torch.compiler.allow_in_graph
def _apply_cross_entropy(settings: tuple[Any, ...], is_early: bool, *tensors: Tensor | None) -> Tensor:
    def evaluator(*tensors: Tensor | None) -> Evaluate:
        def evaluate(upstream: Tensor | None, wanted: Sequence[bool]) -> tuple[Tensor, list[Tensor | None]]:
            loss, *gradients = _cross_entropy(*tensors, upstream, list(wanted[:3]), *settings)
            made = iter(gradients)
            return loss, [next(made) if each else None for each in wanted]

        return evaluate

    return ChunkedLoss.apply(evaluator, is_early and torch.is_grad_enabled(), *tensors)


def _fake_cross_entropy(x: Tensor, weight: Tensor, bias: Tensor | None, target: Tensor, *rest: Any) -> list[Tensor]:
    _, _, _, wanted, _, _, reduction, dtype, *_ = rest
    loss = x.new_empty(target.shape if reduction == "none" else (), dtype=dtype)
    likes = [each for each in itertools.compress((x, weight, bias), wanted) if each is not None]
    return inductor.never_alone([loss, *(each.new_empty(each.shape) for each in likes)])


@library.operator(
    "linear_cross_entropy(Tensor x, Tensor weight, Tensor? bias, Tensor target, Tensor? class_weight, Tensor? divisor, "
    "Tensor? upstream, bool[] wanted, ScalarType logits, int? chunk_rows, str reduction, ScalarType dtype, "
    f"{loss_operators.OPTIONS_SCHEMA}) -> Tensor[]",
    fake=_fake_cross_entropy,
)
def _cross_entropy(x: Tensor, weight: Tensor, bias: Tensor | None, target: Tensor, *rest: Any) -> list[Tensor]:
    """The loss, and the wanted gradients of x, weight and bias. With `upstream`, the loss is not computed."""
    class_weight, divisor, upstream, wanted, logits_type, chunk_rows, reduction, dtype, *options = rest
    wide = library.wide_type(logits_type)
    count = loss_operators.checked_count(target, class_weight, len(weight), options[0], wide, divisor)
    count = count if reduction == "mean" or divisor is not None else None
    of_rows = x.new_empty(target.shape, dtype=dtype if reduction == "none" else wide)

    def loss(logits: Tensor, rows: slice) -> None:
        known = logits, target[rows], class_weight, count
        if upstream is None:
            out = (of_rows[rows], logits) if any(wanted) else (of_rows[rows],)
            loss_operators.row_losses(*known, of_rows.dtype, any(wanted), *options, out=out)
        else:
            loss_operators.logits_gradient(
                None, upstream[rows] if upstream.dim() else upstream, *known, *options, out=logits
            )

    gradients = Layer(x, weight, bias, logits_type, chunk_rows).run(loss, wanted)
    total = of_rows if reduction == "none" else loss_operators.total(of_rows, count, dtype)
    return inductor.never_alone([total, *(each for each in gradients if each is not None)])
