"""Loops whose bounds are data: a fold over a range of positions, and a bisection. Each thread walks its own."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from redsched.passes.emit.control import loop

from redsched.dialect.lowered.values import Val, constant, elements
from redsched.dialect.reductions.combiners import Combiner, State

Terms = Callable[[Val], State]  # builds what a loop takes at a position


def _longest(start: Val, stop: Val) -> Val:
    count = stop - start
    return reduce(Val.max, elements(count)) if count.lanes else count


def fold(combiner: Combiner, start: Val, stop: Val, terms: Terms, at_once: int, index: str) -> State:
    """Returns the total of a range. Past its end, an iteration takes the last term again and drops it.

    `index` is a type that holds its positions.
    """
    start, stop = start.min(stop.max(0)).resize(index), stop.max(0).resize(index)
    last = (stop - 1).max(0)

    def iteration(done: Val, carried: list[Val]) -> State:
        positions = [start + done + step for step in range(at_once)]
        state = tuple(carried)
        for position, term in zip(positions, [terms(each.min(last).resize("i64")) for each in positions]):
            state = tuple(map(position.lt(stop).select, combiner.pair(state, term), state))
        return state

    return tuple(loop(constant(0, index), _longest(start, stop), at_once, combiner.identity(), iteration))


def bisect(start: Val, stop: Val, terms: Terms) -> State:
    """Returns the first position of a range whose term is true, or else its end."""
    last = (stop - 1).max(0)
    exponent = _longest(start, stop).max(0).cast("arith.sitofp", "f32").bits_as("i32", 0) >> 23

    def iteration(_: Val, bounds: list[Val]) -> list[Val]:
        low, high = bounds
        middle, is_open = (low + high) >> 1, low.lt(high)
        (holds,) = terms(middle.min(last))
        return [(is_open & ~holds).select(middle + 1, low), (is_open & holds).select(middle, high)]

    return (loop(constant(126, "i32"), exponent, 1, [start, stop], iteration)[0],)  # a step for each bit of the count
