"""Choosing the experts of a mixture for each token."""

from __future__ import annotations

import math

from redsched.dtypes import float32
from redsched.frontend.elementwise import sigmoid, where
from redsched.frontend.fusion import fusion
from redsched.frontend.indexing import arange, take_along_axis
from redsched.frontend.selection import topk
from redsched.frontend.structure import materialize
from redsched.frontend.tensor import Tensor
from redsched.frontend.trace import error
from redsched.ops.checks import expect_shape, floating_rows, wide
from redsched.ops.softmaxes import softmax


def _in_best_groups(scores: Tensor, groups: int, top_groups: int | None, k: int) -> Tensor:
    """Returns the scores, with -inf for the experts of all other groups."""
    *rows, experts = scores.shape
    if groups < 1 or experts % groups or top_groups is None or not 1 <= top_groups <= groups:
        given = f"groups={groups} and top_groups={top_groups}"
        raise error(f"groups must divide the {int(experts)} experts, and top_groups be from 1 to groups, not {given}")
    if k > top_groups * (size := int(experts) // groups):
        raise error(f"{top_groups} groups of {size} experts are too few for k={k}")
    of_groups = topk(scores.reshape(*rows, groups, size), min(2, size))[0].sum(-1)
    best = materialize(topk(materialize(of_groups), top_groups)[1])
    is_kept = arange(experts) // size == best[..., :1]
    for place in range(1, top_groups):
        is_kept |= arange(experts) // size == best[..., place : place + 1]
    return where(is_kept, scores, -math.inf)


@fusion
def route(
    logits: Tensor,
    k: int,
    scoring: str = "softmax",
    bias: Tensor | None = None,
    renormalize: bool = True,
    groups: int | None = None,
    top_groups: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns the float32 weights and the int64 numbers of each row's best k experts, best first.

    `scoring` is "softmax" or "sigmoid". `bias` is added to the scores for the choice, but not for the weights. With
    `groups`, only experts of the `top_groups` best groups are chosen. A group's score is the sum of its best two.
    """
    if scoring not in ("softmax", "sigmoid"):
        raise error(f"scoring must be 'softmax' or 'sigmoid', not {scoring!r}")
    if groups is None and top_groups is not None:
        raise error("top_groups needs groups")
    logits = wide(floating_rows("logits", logits))
    scores = softmax(logits) if scoring == "softmax" else sigmoid(logits)
    ranked = logits if bias is None and groups is None else scores  # which rise with the logits, but may round alike
    if bias is not None:
        expect_shape("bias", bias, logits.shape[-1:])
        ranked = ranked + bias
    experts = topk(ranked if groups is None else _in_best_groups(ranked, groups, top_groups, k), k)[1]
    if renormalize and scoring == "softmax":  # the sum over all experts cancels
        return softmax(take_along_axis(logits, experts)).astype(float32), experts
    weights = take_along_axis(scores, experts)
    return (weights / (weights.sum(-1, keepdims=True) + 1e-30) if renormalize else weights).astype(float32), experts
