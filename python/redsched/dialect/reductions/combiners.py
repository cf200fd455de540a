"""Combiners: how the accumulators of a reduction absorb a thread's elements, and merge with other threads'."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Protocol

from redsched.dialect.lowered.values import Val, concatenate, constant, elements, exp, vector_of

State = tuple[Val, ...]
Combine = Callable[[Val, Val], Val]
AcrossLanes = Callable[[Val, Combine], Val]  # combines a value across lanes, and gives each of them the result


class TileLike(Protocol):
    """One vector of one thread, and which of its lanes lie in the row."""

    @property
    def valid(self) -> Val | bool:
        """Whether any lane lies in the row."""

    @property
    def lanes(self) -> Val | None:
        """Which lanes do, if the tile may lie across an edge of the row."""

    @property
    def columns(self) -> Val:
        """The column of each lane."""

    def unmasked(self) -> TileLike:
        """Returns the same tile with every lane taken to lie in the row."""


@dataclass(frozen=True)
class Portion:
    """The elements of one tile that go into a reduction."""

    tile: TileLike
    value: Val
    factors: tuple[Val, Val] | None = None  # if the value is a product
    packed: Val | None = None  # if the value was widened from 16 bits
    columns: Val | None = None  # what argmax counts, if not the tile's columns
    parameter: Val | None = None  # the reduction's second operand, which is the same all along a row
    others: tuple[Val, ...] = ()  # the other entries of a user's tuple


class Combiner(ABC):
    """Builds the kernel code of one reduction. A `State` is one thread's accumulators."""

    @abstractmethod
    def identity(self) -> State:
        """Returns the state of no elements."""

    @abstractmethod
    def absorb(self, state: State | None, terms: Sequence[Portion]) -> State:
        """Adds a thread's next tiles. `state` is None for its first."""

    @abstractmethod
    def merge(self, states: Sequence[State], across_lanes: AcrossLanes) -> State:
        """Merges a thread's states, and those of the lanes that `across_lanes` covers."""

    def pair(self, earlier: State, later: State) -> State:
        """Merges two states in this order, as a scan must."""
        return self.merge([earlier, later], lambda value, combine: value)

    def finish(self, state: State) -> State:
        """Returns the results, from the state of all elements."""
        return state


@dataclass(frozen=True)
class Fold(Combiner):
    """One accumulator of type `element`, and one commutative operation whose identity is `neutral`."""

    combine: Combine
    neutral: float
    element: str
    lanes: int  # if not 0, each of so many lanes of a vector has a total of its own
    adds: bool = False  # whether the operation is +, so that a product may be absorbed by an FMA
    picks: bool = False  # whether it gives one of its operands, so that 16-bit values need no widening
    gives_bool: bool = False  # whether the accumulator is an int32 that stands for a boolean

    def identity(self) -> State:
        return (constant(self.neutral, self.element, self.lanes),)

    def absorb(self, state: State | None, terms: Sequence[Portion]) -> State:
        # Masks apply here, after the elementwise maths, which could turn an identity into anything.
        scalars, vectors = list(state or ()), dict[str, Val]()  # 16-bit extremes stay packed
        for term in terms:
            tile, is_packed = term.tile, self.picks and term.tile.lanes is None
            value = (term.packed if is_packed else None) or term.value
            lanes = vectors.get(value.element)
            if tile.lanes is not None:
                value = tile.lanes.select(value, self.neutral)
            elif isinstance(tile.valid, Val):
                scalars.append(tile.valid.select(self._across(value), self.neutral))
                continue
            elif self.adds and term.factors and lanes:
                vectors[value.element] = term.factors[0].apply("math.fma", term.factors[1], lanes)
                continue
            vectors[value.element] = self.combine(lanes, value) if lanes else value
        return (reduce(self.combine, scalars + [self._across(lanes) for lanes in vectors.values()]),)

    def _across(self, vector: Val) -> Val:
        while vector.lanes > 2 and not self.lanes:  # by halves, which keeps 16-bit values in pairs
            half = vector.lanes // 2
            vector = self.combine(vector.pick(range(half)), vector.pick(range(half, 2 * half)))
        total = vector if self.lanes else reduce(self.combine, elements(vector))
        return total if total.element == self.element else total.cast("arith.extf", self.element)

    def merge(self, states: Sequence[State], across_lanes: AcrossLanes) -> State:
        return (across_lanes(reduce(self.combine, (state[0] for state in states)), self.combine),)

    def finish(self, state: State) -> State:
        return (state[0].ne(0),) if self.gives_bool else state


class Pair(Combiner):
    """An extreme, and a second accumulator whose terms are relative to it. The extreme is always settled first."""

    def __init__(self, extreme: Fold, second: Fold) -> None:
        self.extreme, self.second = extreme, second

    @abstractmethod
    def _reference(self, extreme: Val) -> Val:
        """Returns the value that terms are taken relative to, given the extreme so far."""

    @abstractmethod
    def _term(self, term: Portion, reference: Val) -> Val:
        """What each lane of a tile brings to the second accumulator."""

    @abstractmethod
    def _rebase(self, state: State, reference: Val) -> Val:
        """The second accumulator of `state`, relative to a new extreme."""

    def identity(self) -> State:
        return self.extreme.identity() + self.second.identity()

    def absorb(self, state: State | None, terms: Sequence[Portion]) -> State:
        (extreme,) = self.extreme.absorb(state and state[:1], terms)
        reference = self._reference(extreme)
        relative = [Portion(term.tile, self._term(term, reference)) for term in terms]
        return (extreme, *self.second.absorb(state and (self._rebase(state, reference),), relative))

    def merge(self, states: Sequence[State], across_lanes: AcrossLanes) -> State:
        (extreme,) = self.extreme.merge(states, across_lanes)
        reference = self._reference(extreme)
        return (extreme, *self.second.merge([(self._rebase(state, reference),) for state in states], across_lanes))


class MaxSumExp(Pair):
    """m = max(x) and sum(exp(x - m)). The sum is at least 1, so terms below 2^-126 may be flushed."""

    def absorb(self, state: State | None, terms: Sequence[Portion]) -> State:
        # -inf is the identity of both accumulators, so one mask serves.
        masked = [
            Portion(term.tile.unmasked(), term.tile.lanes.select(term.value, -math.inf)) if term.tile.lanes else term
            for term in terms
        ]
        return super().absorb(state, masked)

    def _reference(self, extreme: Val) -> Val:
        # A slice that is all -inf must bring 0, where -inf - -inf would bring NaN.
        return extreme.ne(-math.inf).select(extreme, 0.0)

    def _term(self, term: Portion, reference: Val) -> Val:
        return exp(term.value - reference, flush=True)

    def _rebase(self, state: State, reference: Val) -> Val:
        return state[1] * exp(state[0] - reference, flush=True)

    def finish(self, state: State) -> State:
        # Only a whole row of -inf is undefined.
        return state[0], state[0].ne(-math.inf).select(state[1], math.nan)


class MaxSumScaledExp(Combiner):
    """m = max(x) and sum(exp((x - m) * c)), for a c of any sign. The third accumulator carries c to each merge."""

    def __init__(self, extreme: Fold, total: Fold) -> None:
        self.extreme, self.total = extreme, total

    def identity(self) -> State:
        return self.extreme.identity() + self.total.identity() + self.extreme.identity()

    @staticmethod
    def _term(value: Val, extreme: Val, scale: Val) -> Val:
        return exp((value - extreme.ne(-math.inf).select(extreme, 0.0)) * scale, flush=True)

    def _rebase(self, state: State, extreme: Val, scale: Val) -> State:
        # An empty sum stays 0, even where a negative c makes its factor infinite.
        return (state[1].ne(0.0).select(state[1] * self._term(state[0], extreme, scale), 0.0),)

    def absorb(self, state: State | None, terms: Sequence[Portion]) -> State:
        (extreme,), parameter = self.extreme.absorb(state and state[:1], terms), terms[0].parameter
        assert parameter is not None
        scale = extreme.like(parameter)
        relative = [Portion(term.tile, self._term(term.value, extreme, scale)) for term in terms]
        return extreme, *self.total.absorb(state and self._rebase(state, extreme, scale), relative), scale

    def merge(self, states: Sequence[State], across_lanes: AcrossLanes) -> State:
        (extreme,), (scale,) = (self.extreme.merge([state[at:] for state in states], across_lanes) for at in (0, 2))
        rebased = [self._rebase(state, extreme, scale) for state in states]
        return extreme, *self.total.merge(rebased, across_lanes), scale

    def finish(self, state: State) -> State:
        return state[0], state[0].ne(-math.inf).select(state[1], math.nan)


class MaxSumExpMoment(Combiner):
    """m = max(x), sum(exp(x - m)), and sum(exp(x - m) * (x - m))."""

    def __init__(self, extreme: Fold, total: Fold) -> None:
        self.extreme, self.total = extreme, total

    def identity(self) -> State:
        return self.extreme.identity() + self.total.identity() * 2

    @staticmethod
    def _rebase(state: State, reference: Val) -> tuple[State, State]:
        gap = state[0].ne(-math.inf).select(state[0] - reference, 0.0)
        factor = exp(gap, flush=True)
        total = state[1] * factor
        return (total,), (gap.apply("math.fma", total, state[2] * factor),)

    def absorb(self, state: State | None, terms: Sequence[Portion]) -> State:
        (extreme,) = self.extreme.absorb(state and state[:1], terms)
        reference = extreme.ne(-math.inf).select(extreme, 0.0)
        total, moment = self._rebase(state, reference) if state else (None, None)
        gaps = [term.value - reference for term in terms]
        powers = [Portion(term.tile, exp(gap, flush=True)) for term, gap in zip(terms, gaps)]
        weighted = [Portion(power.tile, power.value * gap, (power.value, gap)) for power, gap in zip(powers, gaps)]
        return extreme, *self.total.absorb(total, powers), *self.total.absorb(moment, weighted)

    def merge(self, states: Sequence[State], across_lanes: AcrossLanes) -> State:
        (extreme,) = self.extreme.merge(states, across_lanes)
        totals, moments = zip(*(self._rebase(state, extreme.ne(-math.inf).select(extreme, 0.0)) for state in states))
        return extreme, *self.total.merge(totals, across_lanes), *self.total.merge(moments, across_lanes)

    def finish(self, state: State) -> State:
        return state[0], state[0].ne(-math.inf).select(state[1], math.nan), state[2]


class Largest(Combiner):
    """So many of the largest integers, in falling order."""

    def __init__(self, extreme: Combiner, count: int) -> None:
        self.extreme, self.count = extreme, count

    def identity(self) -> State:
        return self.extreme.identity() * self.count

    @staticmethod
    def insert(state: State, value: Val) -> State:
        """Each place takes the value, the one from the place before it, or stays."""
        is_better = [value.gt(each) for each in state]
        moved = [value, *(flag.select(each, value) for flag, each in zip(is_better, state[:-1]))]
        return tuple(flag.select(new, old) for flag, new, old in zip(is_better, moved, state))

    def candidates(self, term: Portion) -> list[Val]:
        """Returns the values of a tile, with the identity for those outside the row."""
        (least,), inside = self.extreme.identity(), term.tile.lanes or term.tile.valid
        value = inside.select(term.value, least) if isinstance(inside, Val) else term.value
        return [value] if least.lanes else elements(value)

    def absorb(self, state: State | None, terms: Sequence[Portion]) -> State:
        return reduce(self.insert, (each for term in terms for each in self.candidates(term)), state or self.identity())

    def pair(self, earlier: State, later: State) -> State:
        return reduce(self.insert, later, earlier)

    def merge(self, states: Sequence[State], across_lanes: AcrossLanes) -> State:
        return merge_as_one_vector(self, states, across_lanes)


def merge_as_one_vector(combiner: Combiner, states: Sequence[State], across_lanes: AcrossLanes) -> State:
    """Merges states by the combiner's `pair`. Their entries, which have one type, travel between lanes together."""
    count, width = len(states[0]), states[0][0].lanes

    def packed(state: State) -> Val:
        return concatenate(state) if width else vector_of(state)

    def unpacked(vector: Val) -> State:
        if not width:
            return tuple(elements(vector))
        return tuple(vector.pick(range(n * width, (n + 1) * width)) for n in range(count))

    own = packed(reduce(combiner.pair, states))
    return unpacked(across_lanes(own, lambda a, b: packed(combiner.pair(unpacked(a), unpacked(b)))))


class ArgExtreme(Pair):
    """The extreme, and the first column that holds it. NaN beats every number, as in NumPy and PyTorch."""

    def _reference(self, extreme: Val) -> Val:
        return extreme

    def _candidate(self, value: Val, column: Val, extreme: Val) -> Val:
        holds = value.eq(extreme) | value.is_nan() if value.is_float else value.eq(extreme)
        return holds.select(column, self.second.neutral)

    def _term(self, term: Portion, reference: Val) -> Val:
        return self._candidate(term.value, term.columns or term.tile.columns, reference)

    def _rebase(self, state: State, reference: Val) -> Val:
        return self._candidate(state[0], state[1], reference)

    def finish(self, state: State) -> State:
        return (state[1].resize("i64"),)


class Deviations(Combiner):
    """Welford's sum of squared deviations, kept as a count n, a centre c, sum(x - c) and sum((x - c)^2).

    The centre follows the mean, so little cancels. Keeping sum(x - c) makes moving it exact even though it is rounded.
    """

    def __init__(self, total: Fold) -> None:
        self.total = total

    def identity(self) -> State:
        return self.total.identity() * 4

    def _sum(self, start: Val | None, terms: Sequence[Portion]) -> Val:
        return self.total.absorb((start,) if start else None, terms)[0]

    @staticmethod
    def _share_of_mean(state: State, inverse: Val) -> Val:
        """Returns the sum of a state's elements times `inverse`, which is its share of a merged mean."""
        count, centre, first, _ = state
        return centre * (count * inverse) + first * inverse

    @staticmethod
    def _recentre(state: State, centre: Val) -> tuple[Val, Val]:
        count, old, first, second = state
        distance = count.gt(0.0).select(old - centre, 0.0)
        moved = first + count * distance
        return moved, second.ne(math.inf).select(second + distance * (first + moved), second)

    def absorb(self, state: State | None, terms: Sequence[Portion]) -> State:
        scale = 2.0 ** -(len(terms) * terms[0].value.lanes).bit_length()  # keeps the sum of the largest floats finite
        count = self._sum(state[0] if state else None, [Portion(term.tile, term.value.like(1.0)) for term in terms])
        inverse = count.like(1.0) / count.max(1.0)
        scaled = [Portion(term.tile, term.value * scale, (term.value, term.value.like(scale))) for term in terms]
        centre = self._sum(None, scaled) * (inverse * (1 / scale))
        centre = centre + self._share_of_mean(state, inverse) if state else centre
        first, second = self._recentre(state, centre) if state else (None, None)
        offsets = [Portion(term.tile, term.value - centre) for term in terms]
        squares = [Portion(term.tile, term.value * term.value, (term.value, term.value)) for term in offsets]
        return count, centre, self._sum(first, offsets), self._sum(second, squares)

    def merge(self, states: Sequence[State], across_lanes: AcrossLanes) -> State:
        def total(values: Sequence[Val]) -> Val:
            return self.total.merge([(value,) for value in values], across_lanes)[0]

        count = total([state[0] for state in states])
        inverse = count.like(1.0) / count.max(1.0)
        centre = total([self._share_of_mean(state, inverse) for state in states])
        return count, centre, *map(total, zip(*(self._recentre(state, centre) for state in states)))

    def finish(self, state: State) -> State:
        count, centre, first, second = state
        shift = first / count
        return second.ne(math.inf).select((second - first * shift).max(0.0), second), centre + shift


class LaggingDeviations(Deviations):
    """The centre is the mean of a thread's earlier terms, so a term takes three instructions and waits for no other.

    An outlier among an iteration's few terms costs as many bits as their number has. 16-bit data can spare those.
    """

    def absorb(self, state: State | None, terms: Sequence[Portion]) -> State:
        centre = self._sum(None, terms[:1])
        count = self._sum(None, [Portion(term.tile, term.value.like(1.0)) for term in terms])
        first = second = None
        if state:
            earlier = elements(state[0])[0] if state[0].lanes else state[0]  # all lanes have had as many terms
            mean = state[2].apply("math.fma", earlier.like(1.0) / earlier.max(1.0), state[1])
            distance = state[1] - mean
            first = distance.apply("math.fma", earlier, state[2])
            second = state[3].ne(math.inf).select(distance.apply("math.fma", state[2] + first, state[3]), state[3])
            centre, count = earlier.gt(0.0).select(mean, centre), count + earlier
        offsets = [Portion(term.tile, term.value - centre) for term in terms]
        squares = [Portion(term.tile, term.value * term.value, (term.value, term.value)) for term in offsets]
        return count, centre, self._sum(first, offsets), self._sum(second, squares)
