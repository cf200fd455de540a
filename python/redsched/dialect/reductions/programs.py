"""A user's own way to combine tuples: two private functions on scalars, which an op names.

`combine` takes the entries of one tuple and then those of a second, and returns a third. `identity` takes nothing. All
the entries of a tuple have one type.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from mlir import ir

from redsched.dialect.diagnostics import refuse
from redsched.dialect.lowered.values import Val, constant, elements
from redsched.dialect.ops import elementwise
from redsched.dialect.ops.record import Array
from redsched.dialect.reductions.combiners import AcrossLanes, Combiner, Portion, State, merge_as_one_vector
from redsched.dialect.syntax import attribute, children, splat_value
from redsched.dtypes import BY_MLIR, DType

TYPES = ("f32", "f64", "i32", "i64", "i1")


class ScalarOp(NamedTuple):
    name: str
    operands: tuple[int, ...]  # values are numbered with the arguments first, and the steps after them
    types: tuple[DType, ...]  # of its operands, and then of its result
    detail: Any  # a constant's value, or a comparison's predicate


@dataclass(frozen=True)
class ScalarFunction:
    """The ops of a `combine` or an `identity`, as plain data that outlives their module."""

    steps: tuple[ScalarOp, ...]
    results: tuple[int, ...]

    @classmethod
    def read(cls, function: ir.Operation) -> ScalarFunction:
        """Raises a located error at any op that is not such arithmetic."""
        *ops, end = children(function)
        numbers, steps = {value: n for n, value in enumerate(function.regions[0].blocks[0].arguments)}, []
        for op in ops:
            types = [str(value.type) for value in (*op.operands, *op.results)]
            is_known = op.name in elementwise.ELEMENTWISE_OPS or op.name in ("red.bitcast", "arith.constant")
            if not is_known or set(types) - set(TYPES):
                cause = f"is not arithmetic on scalars of {', '.join(TYPES)}"
                raise refuse(op, f"'{op.name}' on {', '.join(types)} {cause}")
            detail = splat_value(op) if op.name == "arith.constant" else attribute(op, "predicate")
            operands = tuple(numbers[each] for each in op.operands)
            steps.append(ScalarOp(op.name, operands, tuple(BY_MLIR[each] for each in types), detail))
            numbers[op.result] = len(numbers)
        return cls(tuple(steps), tuple(numbers[each] for each in end.operands))

    def run(self, arguments: Sequence[Any], apply: Callable[[ScalarOp, list[Any]], Any]) -> list[Any]:
        """Returns its results, where `apply` makes each step of its operands."""
        values = list(arguments)
        for step in self.steps:
            values.append(apply(step, [values[number] for number in step.operands]))
        return [values[number] for number in self.results]

    def on_arrays(self, *arguments: Array) -> list[Array]:
        """Runs it in NumPy, with floats in float64."""

        def apply(step: ScalarOp, operands: list[Array]) -> Array:
            wide = elementwise.evaluated_as(step.types[-1])
            if step.name == "arith.constant":
                return np.array(step.detail).astype(wide)
            if step.name == "red.bitcast":
                return elementwise.with_bits_of(operands[0], *step.types)
            return elementwise.meaning_of(step.name, wide, step.detail)(*operands)

        return self.run(arguments, lambda step, operands: np.asarray(apply(step, operands)))

    def on_values(self, arguments: Sequence[Val], lanes: int) -> State:
        """Builds it in a kernel, on scalars or on vectors of so many lanes."""

        def apply(step: ScalarOp, operands: list[Val]) -> Val:
            element = step.types[-1].mlir
            if step.name == "arith.constant":
                return constant(step.detail, element, lanes)
            if step.name == "red.bitcast":
                return operands[0].bits_as(element, lanes)
            if step.name == "math.absi":
                return operands[0].max(0 - operands[0])
            return operands[0].apply(step.name, *operands[1:], result=element, predicate=step.detail)

        return tuple(self.run(arguments, apply))


@dataclass(frozen=True)
class Custom(Combiner):
    """The accumulators of a user's reduction. With `lanes`, each of so many lanes of a vector has its own."""

    combine: ScalarFunction
    neutral: ScalarFunction
    lanes: int

    def identity(self) -> State:
        return self.neutral.on_values((), self.lanes)

    def pair(self, earlier: State, later: State) -> State:
        return self.combine.on_values((*earlier, *later), earlier[0].lanes)

    def absorb(self, state: State | None, terms: Sequence[Portion]) -> State:
        total = reduce(self.pair, (masked(term, self.neutral.on_values((), 0)) for term in terms))
        if not self.lanes:
            total = reduce(self.pair, zip(*map(elements, total)))
        return self.pair(state, total) if state else total

    def merge(self, states: Sequence[State], across_lanes: AcrossLanes) -> State:
        return merge_as_one_vector(self, states, across_lanes)


@dataclass(frozen=True)
class Restarting(Combiner):
    """A scan that starts again at each element whose flag is 1. The flag comes before the accumulators of `inner`."""

    inner: Combiner

    def identity(self) -> State:
        state = self.inner.identity()
        return state[0].like(0), *state

    def pair(self, earlier: State, later: State) -> State:
        totals = map(later[0].ne(0).select, later[1:], self.inner.pair(earlier[1:], later[1:]))
        return earlier[0].max(later[0]), *totals

    def absorb(self, state: State | None, terms: Sequence[Portion]) -> State:
        raise TypeError("it only scans")

    def merge(self, states: Sequence[State], across_lanes: AcrossLanes) -> State:
        raise TypeError("it only scans")


def masked(term: Portion, identity: State) -> State:
    """Returns a term's values, with the identity in the lanes that lie outside the row."""
    inside = term.tile.lanes or term.tile.valid
    values = term.value, *term.others
    return tuple(map(inside.select, values, identity)) if isinstance(inside, Val) else values


def scan_arrays(combine: ScalarFunction, *arrays: Array) -> list[Array]:
    """Returns the inclusive scan along the last axis. Each round doubles the run that an element has combined."""
    values, distance = [np.array(each) for each in arrays], 1
    while distance < values[0].shape[-1]:
        pairs = [each[..., :-distance] for each in values] + [each[..., distance:] for each in values]
        for each, new in zip(values, [np.array(result) for result in combine.on_arrays(*pairs)]):
            each[..., distance:] = new
        distance *= 2
    return values
