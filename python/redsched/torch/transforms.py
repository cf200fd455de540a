"""A fusion's call under `torch.func.grad` and `vmap`. Each transform derives another function from the IR."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from redsched.driver.training import Forward
from redsched.errors import ArgumentError, at_user
from redsched.torch.derived import DerivedKernels


class Transformed(torch.autograd.Function):
    """One call of a function that returns no statistics. Its rules make such calls in turn, so transforms nest."""

    @staticmethod
    def forward(text: str, derived: DerivedKernels, *values: Any) -> tuple[Tensor, ...]:
        return tuple(derived.launch(text, values))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], results: tuple[Tensor, ...]) -> None:
        ctx.text, ctx.derived, *values = inputs
        ctx.numbers = [None if isinstance(value, Tensor) else value for value in values]
        ctx.save_for_backward(*(value for value in values if isinstance(value, Tensor)))
        ctx.mark_non_differentiable(*(result for result in results if not result.is_floating_point()))
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        saved, needs = iter(ctx.saved_tensors), ctx.needs_input_grad[2:]
        values = [next(saved) if number is None else number for number in ctx.numbers]
        wanted = tuple(number for number, is_needed in enumerate(needs) if is_needed)
        given = tuple(number for number, each in enumerate(upstream) if each is not None and each.is_floating_point())
        found = {}
        if given:
            text = ctx.derived.backward(Forward(ctx.text, len(upstream), wanted), given, False)
            found = dict(zip(wanted, Transformed.apply(text, ctx.derived, *values, *(upstream[n] for n in given))))
        return None, None, *map(found.get, range(len(values)))

    @staticmethod
    def vmap(info: Any, dims: tuple[Any, ...], text: str, derived: DerivedKernels, *values: Any) -> Any:
        size = int(info.batch_size)
        batches = [_batch_first(value, dim, size) for value, dim in zip(values, dims[2:])]
        if together := derived.batched(text, tuple(isinstance(each, Tensor) for each in batches), size):
            results = Transformed.apply(together.text, derived, *batches)
            return results, tuple(0 if is_stacked else None for is_stacked in together.results)
        examples = ([each[n] if isinstance(each, Tensor) else each for each in batches] for n in range(size))
        results = tuple(map(torch.stack, zip(*(Transformed.apply(text, derived, *each) for each in examples))))
        return results, (0,) * len(results)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        raise ArgumentError(at_user("a fusion has no forward-mode gradient; use torch.func.vjp, grad or jacrev"))


def _batch_first(value: Any, dim: int | None, size: int) -> Any:
    """Returns a view with the batch on its first axis. What the examples share is repeated without a copy."""
    if not isinstance(value, Tensor):
        return value
    return value.expand(size, *value.shape) if dim is None else value.movedim(dim, 0)
