"""Top-k, top-p and min-p over the last axis of logits, and drawing a token from what they keep."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from redsched.dtypes import float32, float64, int32, int64
from redsched.frontend.elementwise import isinf, isnan, where
from redsched.frontend.functions import exp2, log2, maximum, minimum
from redsched.frontend.fusion import fusion
from redsched.frontend.indexing import broadcast_to, take_along_axis
from redsched.frontend.promotion import lift
from redsched.frontend.random import random_uniform
from redsched.frontend.selection import cutoff
from redsched.frontend.structure import concatenate, materialize
from redsched.frontend.tensor import Tensor
from redsched.ops.checks import expect_shape, floating_rows, wide

_OPTIONS = ("k", "p", "min_p", "temperature")
_CHUNK, _CHUNKS_FROM = 128, 1024  # in tokens


def _for_each_row(name: str, value: Any, logits: Tensor) -> Tensor:
    """Returns a number, or one for each row, in a shape that broadcasts with the logits."""
    value = lift(value)
    if value.ndim:
        expect_shape(name, value, logits.shape[:-1])
    return value[..., None] if value.ndim else value


class _Distribution:
    """softmax(logits / temperature), and the least logit that each filter keeps.

    Probabilities are added as integers, so that a row's result does not depend on the batch that it is in.
    """

    def __init__(self, logits: Tensor, temperature: Any) -> None:
        self.logits = wide(floating_rows("logits", logits))
        temperature = _for_each_row("temperature", temperature, logits).astype(self.logits.dtype)
        self.is_greedy = ~(temperature > 0)
        least, largest = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)
        self.scale = where(self.is_greedy, largest, (math.log2(math.e) / temperature).clip(least, largest))

    def relative(self, logits: Tensor, peak: Tensor) -> Tensor:
        """Returns the binary logarithm of each probability over that of the peak."""
        return (logits - where(isinf(peak), 0, peak)) * self.scale

    def weights(self, logits: Tensor, peak: Tensor, bits: int) -> Tensor:
        """Returns those ratios as integers, of which the peak's is 2^bits."""
        return (exp2(self.relative(logits, peak)) * 2.0**bits + 0.5).astype(int32)

    def draw(self, logits: Tensor, uniform: Tensor, shares: Any = 2.0**23) -> Tensor:
        """Returns the first place whose running weight passes that part of the total. Its own weight is not 0."""
        peak = logits.max(-1, keepdims=True)
        weights = (exp2(self.relative(logits, peak)) * shares * 2.0**8).astype(int64)
        weights = where(self.is_greedy | ~(abs(peak) < math.inf), (logits == peak) | isnan(logits), weights)
        passed = where(self.is_greedy, 0, uniform.astype(float64) * weights.sum(-1, keepdims=True)).astype(int64)
        return (weights.cumsum(-1) <= passed).sum(-1, keepdims=True)

    def least_kept(self, k: Any, p: Any, min_p: Any) -> Tensor | None:
        """Returns None if there is no filter. The best token is always kept."""
        logits, least = self.logits, None
        peak = logits.max(-1, keepdims=True)
        if k is not None:
            k = _for_each_row("k", k, logits)
            least = cutoff(logits, where(k > 0, k.astype(float64), math.inf), keepdims=True)
        if p is not None:
            p, weights = _for_each_row("p", p, logits).astype(float64), self.weights(logits, peak, 30)
            weights = weights if least is None else where(logits >= least, weights, 0)
            amount = where(p < 1, p * weights.sum(-1, keepdims=True).astype(float64), math.inf)
            reached = cutoff(logits, amount, weights, keepdims=True)
            least = reached if least is None else maximum(least, reached)
        if min_p is not None:
            ratio = _for_each_row("min_p", min_p, logits).astype(logits.dtype).clip(0, 1)
            bound = where(isinf(peak) | ~(ratio > 0), -math.inf, peak + log2(ratio) / self.scale)
            least = bound if least is None else maximum(least, bound)
        return least


def _kept(logits: Tensor, least: Tensor | None) -> Tensor:
    return logits if least is None else where(logits < least, -math.inf, logits)


@fusion(dynamic=_OPTIONS)
def top_k_top_p(logits: Tensor, k: Any = None, p: Any = None, min_p: Any = None, temperature: Any = 1.0) -> Tensor:
    """Returns float32 probabilities that sum to 1, and are 0 outside what is kept.

    Top-k comes first, then top-p of what remains, then min-p. Ties at a cut are all kept, and so is the best token.
    k <= 0 keeps all. Each option is a run-time number, or an array with one for each row.
    """
    tokens = _Distribution(logits, temperature)
    least, peak = tokens.least_kept(k, p, min_p), tokens.logits.max(-1, keepdims=True)
    terms = exp2(tokens.relative(tokens.logits, peak))
    terms = terms if least is None else where(tokens.logits < least, 0, terms)
    return (terms * (1 / terms.sum(-1, keepdims=True))).astype(float32)


@fusion(dynamic=("seed", "offset", *_OPTIONS))
def sample(
    logits: Tensor, seed: Any, offset: Any = 0, k: Any = None, p: Any = None, min_p: Any = None, temperature: Any = 1.0
) -> Tensor:
    """Returns an int64 token for each row, drawn from the probabilities of `top_k_top_p`. Temperature 0 is argmax.

    `seed` and `offset` are those of `rs.random_uniform`. A row that has its own gets the same token in any batch.
    """
    tokens = _Distribution(logits, temperature)
    least, (*rows, width) = tokens.least_kept(k, p, min_p), logits.shape
    uniform = random_uniform((*rows, 2), seed, offset)
    if width < _CHUNKS_FROM:
        return tokens.draw(_kept(tokens.logits, least), uniform[..., :1])[..., 0]

    # A draw takes several sweeps. So it first draws a chunk, by totals that take one, and then a token of that chunk.
    # After a filter, those totals read the row again. That costs half as much as two more sweeps of its cluster would.
    least = None if least is None else materialize(least)
    kept, whole = _kept(tokens.logits, least), width // _CHUNK
    parts = [kept[..., : whole * _CHUNK].reshape(*rows, whole, _CHUNK)]
    if width > whole * _CHUNK:
        parts.append(kept[..., None, whole * _CHUNK :])
    in_chunks = _Distribution(logits, temperature)
    in_chunks.scale = in_chunks.scale[..., None] if in_chunks.scale.ndim else in_chunks.scale
    peaks = [part.max(-1, keepdims=True) for part in parts]
    shares = [in_chunks.weights(part, peak, 23).sum(-1, dtype=int32) for part, peak in zip(parts, peaks)]
    peak, share = (
        concatenate([materialize(each) for each in kind], -1) for kind in ([p[..., 0] for p in peaks], shares)
    )

    chunk = materialize(tokens.draw(peak, uniform[..., :1], share.astype(float32)))
    candidates = take_along_axis(parts[0], minimum(chunk, whole - 1)[..., None], -2)[..., 0, :]
    if len(parts) > 1:
        padding = broadcast_to(-math.inf, (*rows, (whole + 1) * _CHUNK - width)).astype(kept.dtype)
        candidates = where(chunk < whole, candidates, concatenate([parts[1][..., 0, :], padding], -1))
    return minimum(chunk * _CHUNK + tokens.draw(candidates, uniform[..., 1:]), width - 1)[..., 0]
