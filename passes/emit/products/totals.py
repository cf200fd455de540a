"""The reductions of a kernel with products: over a thread's scores, over its quad, and over the pieces of a row."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial

from redsched.passes.emit import nvvm
from redsched.passes.emit.control import branch, guarded, loop, when
from redsched.passes.emit.products.pieces import Piece, Pieces

from redsched.dialect.lowered.values import Val, bit_width, constant, elements
from redsched.dialect.reductions.combiners import ArgExtreme, Combine, Combiner, Largest, Portion, State
from redsched.kernels.tiling import QUAD

_WORDS_AT_ONCE = 32  # of other pieces' totals, that a thread loads before it merges any


def absorb(combiner: Combiner, state: State, terms: Sequence[Portion]) -> State:
    """Adds a thread's scores of one row. Most change neither a top-k nor a position, and only cost a comparison."""
    if isinstance(combiner, Largest):
        for value in (each for term in terms for each in combiner.candidates(term)):
            state = tuple(branch(value.gt(state[-1]), partial(combiner.insert, state, value), state))
        return state
    is_masked = any(term.tile.lanes or isinstance(term.tile.valid, Val) for term in terms)
    if not isinstance(combiner, ArgExtreme) or is_masked:
        return combiner.absorb(state, terms)
    (old, position), (new,) = state, combiner.extreme.absorb(state[:1], terms)
    has_moved = new.ne(old) | position.eq(combiner.second.neutral)

    def first_nan() -> Val:
        nvvm.keep_in_branch()
        return combiner.absorb(state, terms)[1]

    def find() -> Val:
        nvvm.keep_in_branch()
        values = [each for term in terms for each in elements(term.value)]
        place = position.like(0)  # Each thread's columns are the same ones beyond its first.
        for number, value in reversed(list(enumerate(values))):
            place = value.eq(new).select(place.like(number // 2 * 2 * QUAD + number % 2), place)
        found = elements(terms[0].tile.columns)[0] + place
        return guarded(new.is_nan(), first_nan, found) if new.is_float else found

    return new, guarded(has_moved, find, position)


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
