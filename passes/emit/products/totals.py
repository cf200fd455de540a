"""The reductions of a kernel with products: over a thread's scores, over its quad, and over the pieces of a row."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial

from redsched.passes.emit import nvvm
from redsched.passes.emit.control import branch, guarded, loop, when
from redsched.passes.emit.products.pieces import Piece, Pieces
from redsched.passes.emit.products.turns import Turns

from redsched.dialect.lowered import ptx
from redsched.dialect.lowered.values import Val, bit_width, constant, elements, exp, intrinsic
from redsched.dialect.reductions.combiners import (
    ArgExtreme,
    Combine,
    Combiner,
    Fold,
    Largest,
    MaxSumExp,
    Portion,
    State,
)
from redsched.kernels.tiling import QUAD

_VERY_LARGE = 2.0**29  # from which float32 numbers are 32 apart
_WORDS_AT_ONCE = 32  # of other pieces' totals, that a thread loads before it merges any


def absorb(
    combiner: Combiner, states: Sequence[State], terms: Sequence[Sequence[Portion]], turns: Turns | None
) -> list[State]:
    """Adds a thread's scores of both its rows. Most change neither a top-k nor a position, and cost a comparison."""
    rows = list(zip(states, terms))
    is_masked = any(term.tile.lanes or isinstance(term.tile.valid, Val) for term in terms[0])
    if isinstance(combiner, Largest):
        return [_insert_few(combiner, *row) for row in rows]
    if isinstance(combiner, MaxSumExp) and states[0][0].element == "f32" and not is_masked:
        extremes = [combiner.extreme.absorb(state[:1], own)[0] for state, own in rows]

        def add(found: list[Val]) -> list[State]:
            return [_add_exponentials(combiner, state, each, own) for (state, own), each in zip(rows, found)]

        return turns.take(extremes, add) if turns else add(extremes)
    if isinstance(combiner, ArgExtreme) and not is_masked:
        return [_find_position(combiner, *row) for row in rows]
    return [combiner.absorb(*row) for row in rows]


def _insert_few(combiner: Largest, state: State, terms: Sequence[Portion]) -> State:
    for value in (each for term in terms for each in combiner.candidates(term)):
        state = tuple(branch(value.gt(state[-1]), partial(combiner.insert, state, value), state))
    return state


def _find_position(combiner: ArgExtreme, state: State, terms: Sequence[Portion]) -> State:
    (old, position), (new,) = state, combiner.extreme.absorb(state[:1], terms)
    has_moved = (new.ne(old) & old.eq(old)) | position.eq(combiner.second.neutral)

    def find() -> Val:
        nvvm.keep_in_branch()
        holds, values = _test_for(new, combiner.extreme), [each for term in terms for each in elements(term.value)]
        place = constant(0.0, "f32")  # LLVM turns choices between integers into twice as many operations on bits
        for number, value in reversed(list(enumerate(values))):
            place = holds(value).select(place.like(number // 2 * 2 * QUAD + number % 2), place)
        return elements(terms[0].tile.columns)[0] + place.cast("arith.fptosi", position.element)

    return new, guarded(has_moved, find, position)


def _add_exponentials(combiner: MaxSumExp, state: State, extreme: Val, terms: Sequence[Portion]) -> State:
    """Finds each exponent (x - m) * log2(e) by one FMA. What rounding m * log2(e) loses is made up for in the sum.

    Beside a very large m, every other number's term is negligible in any base. Base 2 then loses nothing.
    """
    reference = extreme.ne(-math.inf).select(extreme, 0.0)
    scale = reference.apply("math.absf").lt(_VERY_LARGE).select(reference.like(math.log2(math.e)), 1.0)
    shift = (reference * scale).apply("arith.negf")
    powers = [
        Portion(term.tile, intrinsic(ptx.EXP2_FLUSHED, term.value.apply("math.fma", scale, shift))) for term in terms
    ]
    amends = intrinsic(ptx.EXP2_FLUSHED, reference.apply("math.fma", scale, shift).apply("arith.negf"))
    earlier = state[1] * exp(state[0] - reference, flush=True)
    return extreme, combiner.second.absorb(None, powers)[0].apply("math.fma", amends, earlier).max(1.0)


def _test_for(extreme: Val, fold: Fold) -> Callable[[Val], Val]:
    """Returns a test, in one comparison, of whether one of the values that gave an extreme is that extreme.

    It asks whether the value is NaN or comes before the next number. If the extreme is NaN, no number does.
    """
    if not extreme.is_float:
        return extreme.eq
    sign = math.copysign(1.0, fold.neutral)
    least = extreme * sign + 0.0  # without -0
    bits = least.bits_as(f"i{bit_width(least.element)}")
    beyond = (bits + least.lt(0.0).select(bits.like(-1), 1)).bits_as(least.element)
    limit = least.is_nan().select(least.like(-math.inf), beyond) * sign
    return lambda value: ~value.compare("ge" if sign > 0 else "le", limit)


def across_quad(value: Val, combine: Combine) -> Val:
    for distance in (1, 2):
        value = combine(value, nvvm.butterfly(value, distance, constant(-1, "i32")))
    return value


def merge_pieces(
    pieces: Pieces,
    piece: Piece,
    thread: Val,
    own: Sequence[Val],
    identity: Sequence[Val],
    merge: Callable[[list[Val], list[Val]], list[Val]],
    finish: Callable[[list[Val]], None],
) -> None:
    """Builds `finish` of the merged totals of all pieces of a row.

    Each thread leaves its totals in the workspace, and counts itself. The last one to do so merges them all, in the
    order of the pieces, so the bits are the same whichever that is. No block waits for another.
    """
    tiles, scratch, workers = pieces.tiles, pieces.frame.scratch, pieces.tiling.workers
    if not tiles.merges:
        finish(list(own))
        return
    assert scratch is not None
    sizes = [bit_width(each.element) // 8 for each in own]
    starts, is_shared = list(itertools.accumulate(sizes, initial=0)), pieces.spread.gt(1)

    def places(number: Val) -> list[Val]:
        slot = scratch.offset(number.resize("i64") * (4 * tiles.total_words * workers) + tiles.counter_bytes)
        return [slot.offset(thread * size + start * workers) for size, start in zip(sizes, starts)]

    def publish() -> Val:
        for place, value in zip(places(piece.number), own):
            place.store(value)
        return nvvm.count_arrival(scratch.offset((piece.row_tile * workers + thread) * 4)).eq(pieces.spread - 1)

    def take(first: Val, totals: list[Val]) -> list[Val]:
        loaded = []
        for part in (first + each for each in range(at_once)):
            number = piece.first_of_row + part.min(pieces.spread - 1) * pieces.tiles_in_batch
            values = [place.load(each.element) for place, each in zip(places(number), own)]
            exists = part.lt(pieces.spread)
            loaded.append([exists.select(*pair) for pair in zip(values, identity)] if at_once > 1 else values)
        for values in loaded:
            totals = merge(totals, values)
        return totals

    at_once = max(1, min(tiles.spread, _WORDS_AT_ONCE // tiles.total_words))
    with when(guarded(is_shared, publish, constant(1, "i1"))):
        start = [is_shared.select(*pair) for pair in zip(identity, own)]
        finish(loop(constant(0, "i32"), is_shared.select(pieces.spread, 0), at_once, start, take))
