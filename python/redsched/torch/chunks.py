"""A linear layer and a loss, some rows at a time: PyTorch's matrix products around a loss that works in place."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

import redsched as rs
from redsched.dialect.shapes.extents import round_up
from redsched.errors import at_user
from redsched.torch import library, loss_operators

_ROW_BYTES = 128  # rows of logits begin at multiples of this, or the matrix products would be several times slower
_FULL_SPEED_ROWS = 2048  # with fewer, the products wait for the weight and for the sum of its gradient
_TILE_ROWS = 128

Upstream = dict[int, Tensor]  # the gradients of some results, by their numbers


def check_layer(x: Tensor, weight: Tensor, bias: Tensor | None, chunk_rows: int | None) -> None:
    if chunk_rows is not None and (not isinstance(chunk_rows, int) or chunk_rows < 1):
        raise rs.ArgumentError(at_user(f"chunk_rows must be a positive integer or None, not {chunk_rows!r}"))
    if not x.dim() or weight.shape[1:] != x.shape[-1:] or (bias is not None and bias.shape != weight.shape[:1]):
        shapes = ", ".join(str(list(each.shape)) for each in (x, weight, bias) if each is not None)
        raise rs.ArgumentError(
            at_user(f"x, weight and bias must be [..., n], [classes, n] and [classes], not {shapes}")
        )


def product_type(x: Tensor, weight: Tensor) -> torch.dtype:
    """Returns the type of the logits, as `F.linear` would give them."""
    if torch.is_autocast_enabled(x.device.type) and torch.float64 not in (x.dtype, weight.dtype):
        return torch.get_autocast_dtype(x.device.type)
    if x.dtype != weight.dtype:
        raise rs.ArgumentError(
            at_user(f"outside autocast, x and weight need one type, not {x.dtype} and {weight.dtype}")
        )
    return x.dtype


def may_underflow(logits_type: torch.dtype, *tensors: Tensor | None) -> bool:
    """Whether a gradient would pass through float16, and so must wait for the loss scale."""
    return logits_type == torch.float16 or any(
        each is not None and each.requires_grad and each.dtype == torch.float16 for each in tensors
    )


def choose_chunk_rows(rows: int, features: int, sums_narrow_gradient: bool) -> int:
    """Returns the rows of each of a few equal chunks, which are as small as the matrix products allow.

    With more than two chunks, the gradient of a 16-bit weight needs a float32 copy. That is as large as the logits of
    2 * `features` rows, so two chunks take no more memory unless there are more than 4 * `features` rows.
    """
    count = math.ceil(rows / max(_FULL_SPEED_ROWS, features if sums_narrow_gradient else 0))
    count = min(count, 2) if sums_narrow_gradient and rows <= 4 * features else count
    return round_up(math.ceil(rows / max(1, count)), _TILE_ROWS) or 1


class Layer(NamedTuple):
    """The logits x @ weight.T + bias, of type `dtype`. x is a matrix."""

    x: Tensor
    weight: Tensor
    bias: Tensor | None
    dtype: torch.dtype
    chunk_rows: int | None

    def run(self, loss: Callable[[Tensor, slice], None], wanted: Sequence[bool]) -> list[Tensor | None]:
        """Calls `loss` with the logits of each chunk and their rows. Returns the gradients of x, weight and bias.

        Those that are not wanted are None. If any is, `loss` must overwrite the logits with their gradient.
        """
        with torch.autocast(self.x.device.type, enabled=False):
            x, weight, wide = self.x.to(self.dtype), self.weight.to(self.dtype), library.wide_type(self.dtype)
            chunks = self.chunks(wanted[1])
            # A product adds to its result in float32, so the second of two chunks costs only one more rounding.
            sum_type = self.dtype if len(chunks) < 3 and self.weight.dtype == self.dtype else wide
            of_x = x.new_empty(x.shape) if wanted[0] else None
            of_weight = weight.new_empty(weight.shape, dtype=sum_type) if wanted[1] else None
            of_bias = weight.new_zeros(len(weight), dtype=wide) if wanted[2] else None
            pitch = round_up(len(weight), _ROW_BYTES // self.dtype.itemsize)
            memory = x.new_empty(chunks[0].stop, pitch)
            for rows in chunks:
                logits = memory[: rows.stop - rows.start, : len(weight)]
                if self.bias is None:
                    torch.mm(x[rows], weight.T, out=logits)
                else:
                    torch.addmm(self.bias.to(self.dtype), x[rows], weight.T, out=logits)
                loss(logits, rows)
                if of_x is not None:
                    torch.mm(logits, weight, out=of_x[rows])
                if of_weight is not None:
                    _add_product(of_weight, logits.T, x[rows], keeps_total=rows.start > 0)
                if of_bias is not None:
                    of_bias += logits.sum(0, dtype=wide)
            del memory, logits, weight  # before the gradients are converted
        pairs = zip((of_x, of_weight, of_bias), self[:3])
        return [None if gradient is None or like is None else gradient.to(like.dtype) for gradient, like in pairs]

    def chunks(self, wants_weight_gradient: bool) -> list[slice]:
        """Returns the rows of each chunk."""
        rows, features = self.x.shape
        is_narrow = wants_weight_gradient and self.weight.dtype != library.wide_type(self.dtype)
        step = self.chunk_rows or choose_chunk_rows(rows, features, is_narrow)
        return [slice(start, min(start + step, rows)) for start in range(0, max(1, rows), step)]


def _add_product(total: Tensor, a: Tensor, b: Tensor, keeps_total: bool) -> None:
    """Adds a @ b to a total that may be wider than they are, or replaces the total by it."""
    if total.is_cuda and total.dtype != a.dtype:
        torch.addmm(total, a, b, total.dtype, beta=int(keeps_total), out=total)
    else:
        total.addmm_(a.to(total.dtype), b.to(total.dtype), beta=int(keeps_total))


class ChunkedLoss(torch.autograd.Function):
    """If `is_early`, the gradients are made with the loss, and scaled later. Otherwise the logits are made twice."""

    @staticmethod
    def forward(
        ctx: Any,
        evaluate: Callable[..., list[Tensor]],
        flowing: Sequence[bool],
        is_early: bool,
        *tensors: Tensor | None,
    ) -> tuple[Tensor, ...]:
        """`flowing` says of each result whether it has a gradient.

        `evaluate` takes an `Upstream`, which of the tensors want a gradient, and the tensors. It gives those gradients.
        If the `Upstream` is empty, the results come first, and the gradients are for an upstream 1 of the first.
        """
        made = evaluate({}, [is_early and each for each in ctx.needs_input_grad[3:]], *tensors)
        results = made[: len(flowing)]
        ctx.evaluate, ctx.flowing, ctx.gradients = evaluate, flowing, made[len(flowing) :] if is_early else None
        ctx.mark_non_differentiable(*(each for each, flows in zip(results, flowing) if not flows))
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *of_results: Tensor | None) -> tuple[Tensor | None, ...]:
        upstream = {number: each for number, each in enumerate(of_results) if each is not None and ctx.flowing[number]}
        if not library.takes_gradients(*upstream.values()):
            cause = "a loss that is computed in chunks has no second derivative and no batch of gradients"
            raise rs.ArgumentError(at_user(f"{cause}; call the loss on F.linear(x, weight) instead"))
        # Autograd copies a gradient that anything else refers to. A second backward pass makes its own.
        gradients, ctx.gradients, wanted = ctx.gradients, None, ctx.needs_input_grad[3:]
        if not upstream:
            return (None,) * len(ctx.needs_input_grad)
        if gradients is None:
            gradients = ctx.evaluate(upstream, wanted, *ctx.saved_tensors)
        elif type(upstream[0]) is not Tensor:  # a compiled graph may not write to what its forward pass saved
            gradients = [each * upstream[0] for each in gradients]
        else:
            for each in gradients:
                loss_operators.rescale(each, upstream[0])
        made = iter(gradients)
        return None, None, None, *(next(made) if each else None for each in wanted)
