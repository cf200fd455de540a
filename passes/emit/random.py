"""Random numbers in a kernel. Four consecutive positions share one run of the generator."""

from __future__ import annotations

from redsched.dialect.lowered.values import Val, elements, vector_of
from redsched.dialect.ops import philox


def _halves(value: Val) -> tuple[Val, Val]:
    return value.resize("i32"), (value >> 32).resize("i32")


def _words(seed: Val, offset: Val, block: Val) -> list[Val]:
    counter = *_halves(block), *_halves(offset)
    return philox.scramble(
        counter, _halves(seed), lambda word, factor: _halves(word.cast("arith.extui", "i64") * factor)
    )


def _to_float(word: Val) -> Val:
    """The top 23 bits become the significand of a number from 1 to 2, which spares a slow conversion."""
    return ((word >> 9) | 0x3F800000).bits_as("f32", word.lanes) - (1 - 2.0**-24)


def at_positions(seed: Val, offset: Val, position: Val) -> Val:
    """Returns the values at any positions, with a run of the generator for each."""
    first, second, third, fourth = _words(seed, offset, position >> 2)
    is_odd = (position & 1).ne(0)
    return _to_float((position & 2).ne(0).select(is_odd.select(fourth, third), is_odd.select(second, first)))


def consecutive(seed: Val, offset: Val, start: Val, lanes: int, is_aligned: bool) -> Val:
    """Returns the values at `lanes` positions from `start` on, which `is_aligned` if it is a multiple of 4."""
    block, runs = start.apply("arith.shrsi", 2), lanes // philox.WORDS + (not is_aligned)
    words = vector_of([word for step in range(runs) for word in _words(seed, offset, block + step)])
    for distance in () if is_aligned else (2, 1):
        kept = words.lanes - distance
        words = (start & distance).ne(0).select(words.pick(range(distance, words.lanes)), words.pick(range(kept)))
    return _to_float(vector_of(elements(words)[:lanes]))
