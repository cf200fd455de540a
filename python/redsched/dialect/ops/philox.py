"""Philox4x32-10 (Salmon et al., 2011), the generator behind `red.random`.

The key is the seed. The counter's low half is an element's position over 4, and its high half the offset. The position
modulo 4 picks one of the four words, whose top 23 bits give an odd multiple of 2^-24.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

WORDS = 4
ROUNDS = 10
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85


def scramble(counter: Sequence[Any], key: Sequence[Any], multiply: Callable[[Any, int], tuple[Any, Any]]) -> list[Any]:
    """Returns the four 32-bit words of a counter. `multiply` gives the low and the high half of a product."""
    words = list(counter)
    for _ in range(ROUNDS):
        (low, high), (other_low, other_high) = multiply(words[0], _MULTIPLIERS[0]), multiply(words[2], _MULTIPLIERS[1])
        words = [other_high ^ words[1] ^ key[0], other_low, high ^ words[3] ^ key[1], low]
        key = [half + step for half, step in zip(key, _KEY_STEPS)]
    return words


def uniform(seed: Any, offset: Any, position: Any) -> Any:
    """Returns the values of `red.random` for NumPy arrays of int64."""

    def halves(value: Any) -> tuple[Any, Any]:
        return value.astype(np.uint32), (value >> 32).astype(np.uint32)

    counter = *halves(position // WORDS), *halves(offset)
    words = scramble(counter, halves(seed), lambda word, factor: halves(word.astype(np.uint64) * np.uint64(factor)))
    return ((np.choose(position % WORDS, words) >> 9) + 0.5) * 2.0**-23
