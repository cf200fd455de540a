"""cross_entropy, and when its gradient is made."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import redsched as rs
from redsched.errors import at_user
from redsched.torch import library, loss_operators
from redsched.torch.distributed import is_sharded_by_class, vocab_parallel_cross_entropy
from redsched.torch.loss_operators import Options


def _plain(
    x: Tensor, target: Tensor, weight: Tensor | None, reduction: str, dtype: torch.dtype | None, options: Options
) -> Tensor:
    """Returns the loss in plain PyTorch, whose classes are on axis 1."""
    ignore_index, smoothing, z_loss, softcap = options
    if z_loss or softcap or dtype is not None:
        dtype, x = dtype or library.result_type("nll_loss", x), x.to(library.wide_type(x.dtype))
        weight = None if weight is None else weight.to(x.dtype)
    x = torch.tanh(x / softcap) * softcap if softcap else x
    loss = functional.cross_entropy(x, target, weight, None, ignore_index, None, reduction, smoothing)
    if z_loss:
        extra = z_loss * x.logsumexp(min(1, x.dim() - 1)).square()
        kept = torch.ones_like(extra, dtype=torch.bool) if target.is_floating_point() else target != ignore_index
        is_weighted = weight is not None and not target.is_floating_point()
        count = (weight[target * kept] * kept if weight is not None and is_weighted else kept).sum()
        extra = torch.where(kept, extra, 0)
        loss = loss + (extra if reduction == "none" else extra.sum() if reduction == "sum" else extra.sum() / count)
    return loss if dtype is None else loss.to(dtype)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, target, weight, ctx.reduction, ctx.dtype, *options, divisor = inputs
    ctx.options, count = Options(*options), output[1]
    ctx.mark_non_differentiable(count)
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(x, target, weight, count if ctx.reduction == "mean" or divisor is not None else None)


def _gradient(ctx: Any, upstream: Tensor | None) -> Tensor | None:
    x, target, weight, count = ctx.saved_tensors
    if upstream is None:
        return None
    if library.takes_gradients(upstream):
        return loss_operators.backward(upstream, x, target, weight, count, *ctx.options)

    def plain(x: Tensor) -> Tensor:
        loss = _plain(x.movedim(-1, min(1, x.dim() - 1)), target.long(), weight, ctx.reduction, ctx.dtype, ctx.options)
        return (loss / count).to(loss.dtype) if ctx.reduction == "sum" and count is not None else loss

    return library.differentiable_backward(plain, [x], upstream)[0]


def _only_first(ctx: Any, gradient: Tensor | None) -> tuple[Tensor | None, ...]:
    """Returns the gradients of all inputs, of which only the logits have one."""
    return gradient, *[None] * (len(ctx.needs_input_grad) - 1)


library.differentiate(
    loss_operators.forward, _save, lambda ctx, upstream, _: _only_first(ctx, _gradient(ctx, upstream))
)


class _Early(torch.autograd.Function):
    """The gradient is made with the loss, on the guess that the upstream gradient will be 1.

    If it is not, the gradient is made again from the logits. That costs what rescaling would, and rounds only once.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, *rest: Any) -> Tensor:
        ctx.guess = torch.empty_like(x)
        output = loss_operators.forward_with_gradient(ctx.guess, x, *rest)
        _save(ctx, (x, *rest), output)
        return output[0]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        # Autograd copies a gradient that anything else refers to. A second backward pass makes its own.
        gradient, ctx.guess = ctx.guess, None
        if gradient is None or upstream is None or not library.takes_gradients(upstream):
            return _only_first(ctx, _gradient(ctx, upstream))
        loss_operators.backward_into(gradient, upstream, *ctx.saved_tensors, *ctx.options)
        return _only_first(ctx, gradient)


class _InPlace(torch.autograd.Function):
    """The gradient takes the logits' memory. Each write raises their version, so autograd refuses stale uses."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, is_early: bool, *rest: Any) -> Tensor:
        ctx.is_early, memory = is_early, x.detach()
        if is_early:
            output = loss_operators.forward_with_gradient(memory, None, *rest)
        else:
            output = loss_operators.forward(memory, *rest)
        _save(ctx, (memory, *rest), output)
        return output[0]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        memory, *rest = ctx.saved_tensors
        if torch.is_grad_enabled():
            raise rs.ArgumentError(at_user("create_graph=True needs the logits; call cross_entropy without inplace"))
        if upstream is None:
            return _only_first(ctx, None)
        if not library.takes_gradients(upstream):  # a batch of gradients does not fit in the logits' memory
            return _only_first(ctx, memory * upstream if ctx.is_early else _gradient(ctx, upstream))
        if ctx.is_early:
            loss_operators.rescale(memory, upstream)
        else:
            loss_operators.backward_into(memory, upstream, None, *rest, *ctx.options)
        return _only_first(ctx, memory.detach())


def fits_classes(target: Any, weight: Tensor | None, classes: int, device: torch.device) -> bool:
    """Whether the kernels take these targets and class weights."""
    if weight is not None and (weight.shape != (classes,) or weight.requires_grad):
        return False
    return library.is_plain(target) and target.device == device and target.dtype in (torch.int64, torch.int32)


def _fits(x: Tensor, target: Any, weight: Tensor | None) -> bool:
    if not (
        library.takes(x, weight) and x.dim() and fits_classes(target, weight, x.shape[min(1, x.dim() - 1)], x.device)
    ):
        return False
    return bool(target.shape == (x.shape[:1] + x.shape[2:] if x.dim() > 1 else ()))


def checked_divisor(divisor: Any, reduction: str, x: Tensor) -> Tensor | None:
    """Returns the `divisor=` of a loss as a 0-d tensor beside x."""
    if divisor is None:
        return None
    if reduction != "sum":
        raise rs.ArgumentError(at_user(f"divisor= divides a sum, so it needs reduction='sum', not {reduction!r}"))
    if not isinstance(divisor, Tensor):
        return torch.full((), divisor, dtype=library.wide_type(x.dtype), device=x.device)
    if divisor.numel() != 1:
        raise rs.ArgumentError(at_user(f"divisor= is one number, not a tensor of {list(divisor.shape)}"))
    if divisor.is_cpu and not x.is_cpu:
        # A product reads it at once. A copy would wait for the device, or read pinned memory after the call returns.
        return torch.ones((), dtype=library.wide_type(x.dtype), device=x.device) * divisor.reshape(())
    return divisor.reshape(()).to(x.device)


def is_constant(divisor: Tensor | None) -> bool:
    return divisor is None or (library.is_plain(divisor) and not divisor.requires_grad)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    *,
    z_loss: float = 0.0,
    softcap: float | None = None,
    dtype: torch.dtype | None = None,
    inplace: bool = False,
    grad_in_forward: bool | None = None,
    divisor: float | Tensor | None = None,
) -> Tensor:
    """As `torch.nn.functional.cross_entropy`. A DTensor that is sharded by class is never gathered.

    z_loss: adds that multiple of logsumexp(input) squared to each row that is not ignored.
    softcap: first replaces the input by softcap * tanh(input / softcap).
    dtype: the loss's type. It is computed in float32 or wider, so the input need not be converted.
    inplace: lets the gradient overwrite the input.
    grad_in_forward: whether the gradient of a sum or a mean is made with it, which saves a read of the input if the
        upstream gradient is 1 and costs a write if not. By default it is, except in float16, whose losses are scaled.
    divisor: with reduction="sum", a number or a 0-d tensor that the sum is divided by. Unlike a later division, it
        leaves the upstream gradient at 1.
    """
    if size_average is not None or reduce is not None:
        reduction = torch.nn._reduction.legacy_get_string(size_average, reduce)
    divisor, is_sharded = checked_divisor(divisor, reduction, input), is_sharded_by_class(input)
    options = Options(ignore_index, label_smoothing, z_loss, softcap or 0.0)
    is_usual = loss_operators.are_usual(reduction, label_smoothing)
    if is_sharded or not (_fits(input, target, weight) and is_usual and is_constant(divisor)):
        # A 16-bit sum may overflow where the quotient would not.
        sum_type = dtype if divisor is None else library.wide_type(dtype or input.dtype)
        if is_sharded:
            extras: dict[str, Any] = {"z_loss": z_loss, "softcap": softcap, "dtype": sum_type}
            loss = vocab_parallel_cross_entropy(
                input, target, weight, ignore_index, reduction, label_smoothing, **extras
            )
        else:
            loss = _plain(input, target, weight, reduction, sum_type, options)
        return loss if divisor is None else (loss / divisor).to(dtype or library.result_type("nll_loss", input))
    x = input.movedim(1, -1) if input.dim() > 2 else input
    rest = target, weight, reduction, dtype or library.result_type("nll_loss", x), *options, divisor
    # A compiled graph may not write to what its forward pass saved, and hooks such as checkpointing must see all of it.
    if torch.compiler.is_compiling() or not (x.requires_grad and torch.is_grad_enabled()) or _has_saving_hooks():
        return loss_operators.forward(x, *rest)[0]
    is_early = reduction != "none" and (x.dtype != torch.float16 if grad_in_forward is None else grad_in_forward)
    if inplace and all(stride or size == 1 for size, stride in zip(x.shape, x.stride())):
        return _InPlace.apply(x, is_early, *rest)
    return _Early.apply(x, *rest) if is_early else loss_operators.forward(x, *rest)[0]


def _has_saving_hooks() -> bool:
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None
