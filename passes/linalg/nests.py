"""A structured op of `linalg`: its loops, the reads of its operands, and its reductions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from mlir import ir
from redsched.passes.linalg import extremes
from redsched.passes.linalg.bodies import LoopBody, Values, body_ops
from redsched.passes.linalg.constants import repeated_number
from redsched.passes.linalg.extremes import Accumulator, Extreme
from redsched.passes.linalg.folds import FOLDS, combining_op, mark_of_nothing
from redsched.passes.linalg.reading import Reading

from redsched.dialect.diagnostics import refuse
from redsched.dialect.reductions import ANY, ARGMAX, ARGMIN, MAX, MIN, SUM
from redsched.dialect.shapes.extents import ONE, ZERO, Extent
from redsched.dialect.syntax import descendants, dtype_of, is_tensor
from redsched.dtypes import DType, bool_, int32, int64


class Nest:
    """Converts one structured op. Each scalar of its body becomes a tensor over all of its loops."""

    def __init__(self, op: ir.Operation, values: Values) -> None:
        from mlir.dialects import linalg  # which is slow to import

        maps = linalg.get_indexing_maps(op) if len(op.regions) else None
        if maps is None or len(maps) != len(op.operands):
            raise refuse(op, f"'{op.name}' is neither elementwise nor a reduction, so it cannot be converted")
        self._op, self._values, self._builder = op, values, values.builder
        self._maps: list[ir.AffineMap] = [each.value for each in maps]
        self._first_result = len(op.operands) - len(op.results)
        extents: dict[int, Extent] = {}
        for indexing, operand in zip(self._maps, op.operands):
            for loop, extent in zip(_loops_of(indexing), self._builder.shape(values[operand])):
                if loop is not None:
                    self._builder.equate([extents.setdefault(loop, extent)], [extent])
        if len(extents) < self._maps[0].n_dims:
            raise refuse(op, "no operand runs along one of these loops alone, so its extent is unknown")
        self._loops = tuple(extents[loop] for loop in sorted(extents))
        kept = {frozenset(self._result_loops(number)) - {None} for number in range(len(op.results))}
        if len(kept) > 1:
            raise refuse(op, "the results must all reduce the same loops; give each its own op")
        self._kept = sorted(kept.pop())
        self._axes = [loop for loop in range(len(self._loops)) if loop not in self._kept]
        self._body = LoopBody(values, self._loops, {})

    def _result_loops(self, number: int) -> list[Any]:
        indexing, result = self._maps[self._first_result + number], self._op.operands[self._first_result + number]
        loops = _loops_of(indexing)
        for loop, extent in zip(loops, self._builder.shape(self._values[result])):
            if extent != ONE if loop is None else loops.count(loop) > 1:
                raise refuse(self._op, f"the indexing map {indexing} of a result must only pick loops, each once")
        return loops

    def convert(self) -> list[ir.Value | None]:
        """Returns each result that is used."""
        op, (ops, yielded) = self._op, body_ops(self._op)
        arguments = list(op.regions[0].blocks[0].arguments)
        accumulators = [*map(Accumulator, arguments[self._first_result :], yielded)] if self._axes else []
        for number, argument in enumerate(arguments[: len(arguments) - len(accumulators)]):
            if list(argument.uses):
                self._body.known[argument] = self._read(number)
        sources = {each.before: {each} for each in accumulators}  # of each value that depends on accumulators
        for each in ops:
            used = [operand for inner in descendants(each, "") for operand in inner.operands if operand in sources]
            if used:
                sources |= dict.fromkeys(each.results, set().union(*map(sources.__getitem__, used)))
        self._body.run(each for each in ops if not any(result in sources for result in each.results))
        totals: dict[Accumulator, ir.Value] = {}
        for each in sorted(accumulators, key=lambda each: -len(sources.get(each.after, ()))):
            if each not in totals and list(op.results[each.before.arg_number - self._first_result].uses):
                group = [other for other in accumulators if other == each or other in sources.get(each.after, ())]
                totals |= self._reduce(group, _steps_to([other.after for other in group], ops, sources))
        values = map(totals.get, accumulators) if accumulators else map(self._body.result, yielded)
        return [value and self._in_shape_of_result(value, number) for number, value in enumerate(values)]

    def _read(self, number: int) -> ir.Value:
        source, indexing = self._values.defined(self._op, self._op.operands[number]), self._maps[number]
        if not is_tensor(source) or not len(indexing.results):
            return source
        places = _loops_of(indexing)
        is_plain = [loop is not None and loop not in places[:axis] for axis, loop in enumerate(places)]
        if not all(is_plain):
            positions = [self._builder.iota(self._loops, loop) for loop in range(len(self._loops))]
            computed = self._body.affine(indexing, positions)
            places = [loop if plain else index for loop, index, plain in zip(places, computed, is_plain)]
        return Reading(self._builder, self._values.indices, self._loops).of(source, places)

    def _in_shape_of_result(self, value: ir.Value, number: int) -> ir.Value:
        loops, start = self._result_loops(number), self._values[self._op.operands[self._first_result + number]]
        return self._builder.spread(value, self._builder.shape(start), [*map(loops.index, self._kept)])

    def _start(self, accumulator: Accumulator) -> ir.Value:
        """Returns an accumulator's first values, over the loops that are kept."""
        number = accumulator.before.arg_number
        loops = self._result_loops(number - self._first_result)
        start = self._values.defined(self._op, self._op.operands[number])
        start = self._builder.without_units(start, [axis for axis, loop in enumerate(loops) if loop is None])
        dims = [self._kept.index(loop) for loop in loops if loop is not None]
        return self._builder.spread(start, tuple(self._loops[loop] for loop in self._kept), dims)

    def _reduce(self, group: list[Accumulator], steps: list[ir.Operation]) -> dict[Accumulator, ir.Value]:
        if len(group) == 1 and (name := combining_op(*group[0], steps)):
            return {group[0]: self._fold(name, group[0], steps)}
        if extreme := extremes.recognise(steps, group):
            return self._find_extreme(extreme)
        if len(group) == 1 and (nothing := mark_of_nothing(*group[0])) is not None:
            return {group[0]: self._find_first(nothing, group[0], steps)}
        raise refuse(
            steps[-1] if steps else self._op,
            f"a reduction must combine its accumulator once, by {', '.join(FOLDS)}, perhaps under a mask, or keep the "
            "largest or the smallest element, with or without its index; write any other as a red.reduce of the kind "
            "'custom'",
        )

    def _fold(self, name: str, accumulator: Accumulator, steps: list[ir.Operation]) -> ir.Value:
        builder, kind, dtype = self._builder, FOLDS[name], dtype_of(accumulator.before)
        if kind.takes == "b" and dtype is not bool_:
            raise refuse(steps[-1], f"'{name}' reduces only i1, not {accumulator.before.type}")
        if [step.name for step in steps] == [name]:
            term = self._body.result(next(each for each in steps[0].operands if each != accumulator.before))
        else:
            identity = -0.0 if name == "arith.addf" else kind.identity or 0  # which leaves even -0 as it is
            term = self._term(identity, accumulator, steps)
        start = self._start(accumulator)
        wide = dtype if kind.takes == "b" else _wide(dtype)
        total = builder.reduce(kind, builder.convert(term, wide), self._axes)
        if repeated_number(start) not in (kind.identity, -1 if dtype is bool_ and kind.identity else kind.identity):
            total = builder.apply(name, total, builder.convert(start, wide))
        return builder.convert(total, dtype)

    def _term(self, identity: float, accumulator: Accumulator, steps: list[ir.Operation]) -> ir.Value:
        """Returns what the body makes of each element, if its accumulator holds the identity."""
        self._body.known[accumulator.before] = self._builder.number(identity, dtype_of(accumulator.before))
        self._body.run(steps)
        return self._body.result(accumulator.after)

    def _find_first(self, nothing: float, accumulator: Accumulator, steps: list[ir.Operation]) -> ir.Value:
        """Returns the first term that is not `nothing`, unless the accumulator begins with another value."""
        builder, start = self._builder, self._start(accumulator)
        if any(builder.equalities.resolve(self._loops[axis]) == ZERO for axis in self._axes):
            return start
        term = self._term(nothing, accumulator, steps)
        is_found = builder.convert(builder.compare("ne", term, nothing), int32, is_signed=False)
        place = builder.spread(builder.reduce(ARGMAX, is_found, self._axes), self._loops, self._kept)
        chosen = builder.select(builder.compare("eq", self._position(), place), builder.convert(term, int64), 0)
        first = builder.convert(builder.reduce(SUM, chosen, self._axes), dtype_of(term))
        return builder.select(builder.compare("eq", start, nothing), first, start)

    def _position(self) -> ir.Value:
        """Returns each element's row-major position within the reduced loops."""
        position = self._builder.iota(self._loops, self._axes[0])
        for axis in self._axes[1:]:
            position = self._builder.row_major(position, self._loops[axis], self._builder.iota(self._loops, axis))
        return position

    def _find_extreme(self, extreme: Extreme) -> dict[Accumulator, ir.Value]:
        builder, dtype, is_signed = self._builder, dtype_of(extreme.term), extreme.is_signed
        starts = {each: self._start(each) for each in (extreme.value, extreme.place) if each}
        if any(builder.equalities.resolve(self._loops[axis]) == ZERO for axis in self._axes):
            return starts
        x = builder.convert(self._body.result(extreme.term), _wide(dtype), is_signed)
        flip = None if is_signed or dtype is not _wide(dtype) else -(2 ** (8 * dtype.itemsize - 1))
        x = builder.apply("arith.xori", x, flip) if flip else x  # which gives unsigned numbers a signed order
        worst = _worst(dtype, extreme.is_largest, is_signed)
        is_number = builder.compare("ord", x, x) if extreme.skips_nan else None
        x = builder.select(is_number, x, worst) if is_number else x
        best = builder.reduce(MAX if extreme.is_largest else MIN, x, self._axes)
        totals = {extreme.value: builder.convert(builder.apply("arith.xori", best, flip) if flip else best, dtype)}
        is_neutral = repeated_number(starts[extreme.value]) == worst
        if extreme.place and extreme.index_term:
            given = self._body.result(extreme.index_term)
            totals[extreme.place] = self._find_index(extreme, x, best, given)
            is_neutral &= repeated_number(starts[extreme.place]) == 0 and self._is_position(given)
        if is_neutral:
            return totals

        # The body itself takes the totals, as one more element, with the first values.
        if is_number:
            has_number = builder.reduce(ANY, is_number, self._axes)
            totals[extreme.value] = builder.select(has_number, totals[extreme.value], math.nan)
        known = dict(zip((extreme.term, extreme.index_term), totals.values()))
        last = LoopBody(
            self._values, builder.shape(best), known | {each.before: start for each, start in starts.items()}
        )
        last.run(extreme.ops)
        return {each: last.result(each.after) for each in totals}

    def _is_position(self, index: ir.Value) -> bool:
        """Whether an index is each element's row-major position within the reduced loops."""
        form, steps, step = self._values.indices.linear(index), dict[int, Extent](), ONE
        for axis in reversed(self._axes):
            extent = self._builder.equalities.resolve(self._loops[axis])
            steps, step = steps | ({} if extent == ONE else {axis: step}), step * extent
        return form == (ZERO, steps)

    def _find_index(self, extreme: Extreme, x: ir.Value, best: ir.Value, given: ir.Value) -> ir.Value:
        builder, dtype, is_position = self._builder, dtype_of(given), self._is_position(given)
        takes_least = extreme.tie in ("first", "least")
        if is_position and takes_least:
            return builder.convert(builder.reduce(ARGMAX if extreme.is_largest else ARGMIN, x, self._axes), dtype)

        def where_equal(values: ir.Value, total: ir.Value) -> ir.Value:
            is_equal = builder.compare("eq", values, builder.spread(total, self._loops, self._kept))
            if not dtype_of(values).is_float:
                return is_equal
            return builder.apply("arith.ori", is_equal, builder.compare("uno", values, values))

        def among(chosen: ir.Value, values: ir.Value, is_least: bool) -> ir.Value:
            values = builder.select(chosen, values, _worst(int64, not is_least, True))
            return builder.reduce(MIN if is_least else MAX, values, self._axes)

        is_best, given = where_equal(x, best), builder.convert(given, int64)
        if extreme.tie in ("first", "last") and not is_position:
            position = self._position()
            is_best = where_equal(position, among(is_best, position, takes_least))
        return builder.convert(among(is_best, given, takes_least), dtype)


def _loops_of(indexing: ir.AffineMap) -> list[Any]:
    """Returns the loop that runs along each axis, or None where the index is anything else."""
    expressions = (each.maybe_downcast() for each in indexing.results)
    return [each.position if isinstance(each, ir.AffineDimExpr) else None for each in expressions]


def _steps_to(
    ends: Sequence[ir.Value], ops: list[ir.Operation], dependent: dict[ir.Value, set[Accumulator]]
) -> list[ir.Operation]:
    """Returns the ops, in order, by which accumulators lead to these values."""
    needed, steps = set(ends), []
    for op in reversed(ops):
        if any(result in needed and result in dependent for result in op.results):
            needed.update(operand for inner in descendants(op, "") for operand in inner.operands)
            steps.append(op)
    return steps[::-1]


def _wide(dtype: DType) -> DType:
    """Returns the type in which such elements are reduced."""
    return int32 if dtype is bool_ else dtype.compute


def _worst(dtype: DType, is_largest: bool, is_signed: bool) -> float:
    """Returns the identity of a maximum or a minimum. An unsigned one is given as the signed number of its bits."""
    if dtype.is_float:
        return -math.inf if is_largest else math.inf
    if not is_signed:
        return 0 if is_largest else 1 if dtype is bool_ else -1
    half = 2 ** (8 * dtype.itemsize - 1)
    return -half if is_largest else half - 1
