"""`linear_cross_entropy` and `linear_loss`: a linear layer and its loss, without all the logits at once."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import redsched as rs
from redsched.errors import at_user
from redsched.torch import library, loss_operators, losses
from redsched.torch.chunks import ChunkedLoss, Evaluate, Layer, check_layer, product_type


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
    is_usual = reduction in ("none", "sum", "mean") and 0 <= label_smoothing <= 1 and losses.is_constant(divisor)
    is_usual = is_usual and losses.fits_classes(labels, class_weight, weight.shape[0], x.device)
    if library.takes(x, weight, bias, class_weight) and is_usual:
        logits = product_type(x, weight)
        dtype = dtype or library.result_type("nll_loss", x.new_empty(0, dtype=logits))
        is_early = reduction != "none" and (logits != torch.float16 if grad_in_forward is None else grad_in_forward)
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
    return [
        loss,
        *(each.new_empty(each.shape) for each in itertools.compress((x, weight, bias), wanted) if each is not None),
    ]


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
            out = of_rows[rows], *[logits] * any(wanted)
            loss_operators.row_losses(*known, of_rows.dtype, any(wanted), *options, out=out)
        else:
            loss_operators.logits_gradient(
                None, upstream[rows] if upstream.dim() else upstream, *known, *options, out=logits
            )

    gradients = Layer(x, weight, bias, logits_type, chunk_rows).run(loss, wanted)
    total = of_rows if reduction == "none" else loss_operators.total(of_rows, count, dtype)
    return [total, *(each for each in gradients if each is not None)]


@torch.compiler.disable
def linear_loss(
    fusion: Callable[..., Any], x: Tensor, weight: Tensor, *row_args: Any, chunk_rows: int | None = None, **kwargs: Any
) -> Tensor:
    """The sum of `fusion(F.linear(x, weight), *row_args, **kwargs)`, which gives one loss a row, some rows at a time.

    The fusion gets a matrix of logits, and those rows of each tensor in `row_args`. It gets the keywords whole. Any
    tensor among them may require a gradient too.
    """
    check_layer(x, weight, None, chunk_rows)
    leading = x.shape[:-1]
    for number, each in enumerate(row_args):
        if isinstance(each, Tensor) and each.shape[: len(leading)] != leading:
            shapes = f"must begin with the rows of x, {list(leading)}, and is {list(each.shape)}"
            raise rs.ArgumentError(at_user(f"row_args[{number}] {shapes}; pass it by keyword if all rows share it"))
    flat = [
        each.reshape(leading.numel(), *each.shape[len(leading) :]) if isinstance(each, Tensor) else each
        for each in row_args
    ]
    loss = _UserLoss(fusion, product_type(x, weight), chunk_rows, flat, kwargs)
    is_early = loss.logits_type != torch.float16 and torch.is_grad_enabled()
    tensors = [each for each in (*flat, *kwargs.values()) if isinstance(each, Tensor)]
    return ChunkedLoss.apply(loss.evaluator, is_early, x.reshape(leading.numel(), x.shape[-1]), weight, *tensors)


@functools.lru_cache(maxsize=256)
def _as_row_loss(function: Callable[..., Any]) -> rs.Fusion:
    """Returns the same fusion, but that it refuses to give anything else than one loss a row."""
    fusion = function if isinstance(function, rs.Fusion) else rs.fusion(function)

    @functools.wraps(fusion.parameters.function, updated=())
    def checked(logits: Any, /, *args: Any, **kwargs: Any) -> Any:
        loss = fusion(logits, *args, **kwargs)
        if getattr(loss, "ndim", None) != 1 or loss.shape[0] != logits.shape[0]:
            raise rs.TraceError(at_user(f"linear_loss needs one loss a row, and {fusion!r} gives {loss!r}"))
        return loss

    return fusion.wrapped(checked)


@functools.lru_cache(maxsize=256)
def _derived(fusion: rs.Fusion, wrt: tuple[str, ...]) -> tuple[rs.Fusion, rs.Fusion, rs.Fusion]:
    return fusion, rs.value_and_grad(fusion, wrt), rs.vjp(fusion, wrt)


class _UserLoss:
    """A call of `linear_loss`, apart from its tensors, which autograd keeps."""

    def __init__(
        self, fusion: Any, logits_type: torch.dtype, chunk_rows: int | None, args: list[Any], kwargs: dict[str, Any]
    ) -> None:
        self._fusion = _as_row_loss(fusion)
        self.logits_type, self._chunk_rows = logits_type, chunk_rows
        self._logits, *self._by_row = names = list(self._fusion.parameters.names)[: 1 + len(args)]
        given = dict(zip(self._by_row, args)) | kwargs
        if not {*names, *kwargs} <= self._fusion.parameters.flatten((None, *args), kwargs).keys():
            raise rs.ArgumentError(at_user(f"{self._fusion!r} must name its arguments, as in loss(logits, target)"))
        self._tensors = [name for name, value in given.items() if isinstance(value, Tensor)]
        self._others = {name: value for name, value in given.items() if name not in self._tensors}

    def evaluator(self, x: Tensor, weight: Tensor, *tensors: Tensor) -> Evaluate:
        layer = Layer(x, weight, None, self.logits_type, self._chunk_rows)
        return functools.partial(self._evaluate, layer, dict(zip(self._tensors, tensors)))

    def _evaluate(
        self, layer: Layer, tensors: dict[str, Tensor], upstream: Tensor | None, wanted: Sequence[bool]
    ) -> tuple[Tensor, list[Tensor | None]]:
        extras = {
            name: torch.zeros_like(tensors[name], dtype=library.wide_type(tensors[name].dtype))
            for name in itertools.compress(tensors, wanted[2:])
        }
        plain, with_value, from_upstream = _derived(self._fusion, (self._logits, *extras))
        of_rows: list[Tensor] = []

        def loss(logits: Tensor, rows: slice) -> None:
            parts = {name: each[rows] if name in self._by_row else each for name, each in tensors.items()}
            parts, out = parts | self._others, [logits, *[None] * len(extras)]
            args = logits, *map(parts.pop, self._by_row)
            if upstream is not None:
                _, *gradients = from_upstream(upstream, *args, **parts, out=out)
            else:
                results = with_value(*args, **parts, out=[None, *out]) if any(wanted) else (plain(*args, **parts), None)
                value, _, *gradients = results
                of_rows.append(value)
            for (name, total), gradient in zip(extras.items(), gradients):
                (total[rows] if name in self._by_row else total).add_(gradient)

        of_x, of_weight, _ = layer.run(loss, [*wanted[:2], False])
        others = [extras[name].to(each.dtype) if name in extras else None for name, each in tensors.items()]
        return torch.cat(of_rows or [layer.x[:0, 0]]).sum(), [of_x, of_weight, *others]
