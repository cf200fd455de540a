"""Log-probabilities of chosen tokens and the entropy of each row, as reinforcement learning needs them."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import redsched as rs
from redsched.errors import at_user
from redsched.ops.checks import wide
from redsched.torch import library
from redsched.torch.chunks import check_layer
from redsched.torch.row_losses import linear_apply


def _of_rows(x: Any, tokens: Any, temperature: Any) -> tuple[Any, ...]:
    """Returns each row's log-probability and entropy, and then its maximum and its sum of exponentials."""
    z = wide(x) / temperature
    peak = rs.stop_gradient(z.max(-1, keepdims=True))
    terms = rs.exp(z - peak)
    total = terms.sum(-1, keepdims=True)
    # A masked token has no probability, and brings 0 where 0 * -inf would bring NaN.
    pull = (terms * rs.where(terms > 0, z - peak, 0.0)).sum(-1, keepdims=True)
    chosen = rs.take_along_axis(z - peak, tokens[..., None])
    return tuple(each[..., 0] for each in (chosen - rs.log(total), rs.log(total) - pull / total, peak, total))


@rs.fusion
def _forward(x: Any, tokens: Any, temperature: float) -> tuple[Any, ...]:
    return *_of_rows(x, tokens, temperature), ((tokens >= 0) & (tokens < x.shape[-1])).all()


@rs.fusion
def _logprobs_and_entropy(x: Any, tokens: Any, temperature: float) -> tuple[Any, ...]:
    return _of_rows(x, tokens, temperature)[:2]


@rs.fusion
def _backward(
    dlogprob: Any, dentropy: Any, x: Any, tokens: Any, entropy: Any, peak: Any, total: Any, temperature: float
) -> Any:
    shifted = wide(x) / temperature - peak[..., None]
    p = rs.exp(shifted) * (1 / total)[..., None]
    dz: Any = 0.0
    if dentropy is not None:
        surprise = rs.where(p > 0, shifted + (entropy - rs.log(total))[..., None], 0.0)
        dz = p * surprise * (-dentropy / temperature)[..., None]
    if dlogprob is not None:
        is_chosen = rs.arange(x.shape[-1]) == tokens[..., None]
        dz = dz + rs.where(is_chosen, 1 - p, -p) * (dlogprob / temperature)[..., None]
    return dz.astype(x.dtype)


@library.operator(
    "token_logprobs_and_entropy(Tensor x, Tensor tokens, float temperature) -> (Tensor, Tensor, Tensor, Tensor)",
    fake=lambda x, tokens, _: tuple(x.new_empty(tokens.shape, dtype=library.wide_type(x.dtype)) for _ in range(4)),
)
def _statistics(x: Tensor, tokens: Tensor, temperature: float) -> tuple[Tensor, ...]:
    *results, valid = _forward(x, tokens, temperature)
    library.report_unless(valid, f"a token is out of bounds for a vocabulary of {x.shape[-1]}")
    return tuple(results)


@library.operator(
    "token_logprobs_and_entropy_backward(Tensor? dlogprob, Tensor? dentropy, Tensor x, Tensor tokens, "
    "Tensor entropy, Tensor peak, Tensor total, float temperature) -> Tensor",
    fake=lambda dlogprob, dentropy, x, *rest: x.new_empty(x.shape),
)
def _gradient(*arguments: Any) -> Tensor:
    return _backward(*arguments)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    x, tokens, ctx.temperature = inputs
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(*output[2:])
    ctx.save_for_backward(x, tokens, *output[1:])


def _gradients(ctx: Any, dlogprob: Tensor | None, dentropy: Tensor | None, *unused: None) -> tuple[Tensor | None, ...]:
    x, tokens, entropy, *rest = ctx.saved_tensors
    if dlogprob is None and dentropy is None:
        return None, None, None
    if not library.takes_gradients(dlogprob, dentropy):
        upstream = tuple(torch.zeros_like(entropy) if each is None else each for each in (dlogprob, dentropy))
        return *library.differentiable_backward(lambda x: _plain(x, tokens, ctx.temperature), [x], upstream), None, None
    return _gradient(dlogprob, dentropy, x, tokens, entropy, *rest, ctx.temperature), None, None


library.differentiate(_statistics, _save, _gradients)


def _plain(x: Tensor, tokens: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
    logp = (x.to(library.wide_type(x.dtype)) / temperature).log_softmax(-1)
    entropy = -(logp.exp() * logp.masked_fill(logp == -math.inf, 0)).sum(-1)
    return logp.gather(-1, tokens[..., None].long())[..., 0], entropy


def _check(logits: tuple[int, ...], tokens: Tensor, temperature: float) -> None:
    if not logits or tokens.shape != logits[:-1] or tokens.dtype not in (torch.int32, torch.int64):
        shapes = f"{tokens.dtype}{list(tokens.shape)} for logits of {list(logits)}"
        raise rs.ArgumentError(at_user(f"tokens must hold one int32 or int64 for each row, and are {shapes}"))
    if not temperature > 0:
        raise rs.ArgumentError(at_user(f"the temperature must be above 0, not {temperature}"))


def token_logprobs_and_entropy(logits: Tensor, tokens: Tensor, temperature: float = 1.0) -> tuple[Tensor, Tensor]:
    """With p = softmax(logits / temperature) over the last axis: (log p[token], -sum(p log p)), from one read.

    Both are float32 (float64 for float64), shaped like `tokens`, and differentiable. Logits may be masked by -inf.
    """
    _check(logits.shape, tokens, temperature)
    if not (library.takes(logits) and library.is_plain(tokens)):
        return _plain(logits, tokens, temperature)
    logprobs, entropy, _, _ = _statistics(logits, tokens, temperature)
    return logprobs, entropy


@library.operator("checked_tokens(Tensor tokens, SymInt classes) -> Tensor", fake=lambda t, _: torch.empty_like(t))
def _checked_tokens(tokens: Tensor, classes: int) -> Tensor:
    valid = ((tokens >= 0) & (tokens < classes)).all()
    library.report_unless(valid, f"a token is out of bounds for a vocabulary of {classes}")
    return tokens.clone()


def linear_logprobs_and_entropy(
    x: Tensor,
    weight: Tensor,
    tokens: Tensor,
    temperature: float = 1.0,
    *,
    linear_bias: Tensor | None = None,
    chunk_rows: int | None = None,
) -> tuple[Tensor, Tensor]:
    """`token_logprobs_and_entropy` of the logits `F.linear(x, weight, linear_bias)`, some rows at a time."""
    check_layer(x, weight, linear_bias, chunk_rows)
    _check((*x.shape[:-1], weight.shape[0]), tokens, temperature)
    if not (library.takes(x, weight, linear_bias) and library.is_plain(tokens)):
        return token_logprobs_and_entropy(functional.linear(x, weight, linear_bias), tokens, temperature)
    rows, chosen = x.reshape(-1, x.shape[-1]), _checked_tokens(tokens.reshape(-1), weight.shape[0])
    options: dict[str, Any] = {"temperature": float(temperature), "linear_bias": linear_bias, "chunk_rows": chunk_rows}
    logprobs, entropy = linear_apply(_logprobs_and_entropy, rows, weight, chosen, **options)
    return logprobs.view(tokens.shape), entropy.view(tokens.shape)
