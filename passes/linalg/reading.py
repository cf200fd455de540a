"""Reading a tensor at computed indices: as a broadcast, a slice or a reshape where that will do, or by a gather."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from mlir import ir
from redsched.passes.linalg.builder import ShapedBuilder
from redsched.passes.linalg.indices import Indices

from redsched.dialect.shapes.extents import ONE, ZERO, Extent, product, replaced
from redsched.dialect.shapes.inference import Shape
from redsched.dialect.syntax import dtype_of

_Place: TypeAlias = int | ir.Value  # for one axis of the source: the loop that runs along it, or its indices


class Reading:
    """One read for each point of `loops`. With `is_inside`, no index is out of range in a valid call."""

    def __init__(self, builder: ShapedBuilder, indices: Indices, loops: Shape, is_inside: bool = True) -> None:
        self._builder, self._indices, self._loops, self._is_inside = builder, indices, loops, is_inside

    def of(self, source: ir.Value, places: Sequence[_Place]) -> ir.Value:
        """Returns the elements, in the shape of the loops."""
        builder, places = self._builder, list(places)
        source = self._take_views(builder.integer(source), places)
        computed = [axis for axis, place in enumerate(places) if not isinstance(place, int)]
        if len(computed) > 1:
            source = self._take_views(self._merge(source, places, computed), places)
        if all(isinstance(place, int) for place in places):
            return builder.spread(source, self._loops, places)
        return self._gather(source, places)

    def _take_views(self, source: ir.Value, places: list[_Place]) -> ir.Value:
        """Replaces each index that takes consecutive elements by the loops that it runs along."""
        builder = self._builder
        for axis in reversed(range(len(places))):
            index, shape = places[axis], builder.shape(source)
            if isinstance(index, int):
                continue
            run = (ZERO, []) if shape[axis] == ONE else self._run_of(index, shape[axis], places)
            if run is not None:
                start, loops = run
                extents = tuple(self._loops[loop] for loop in loops)
                source = builder.slice(source, axis, start, product(extents))
                source = builder.reshape(source, (*shape[:axis], *extents, *shape[axis + 1 :]))
                places[axis : axis + 1] = loops
        return source

    def _run_of(self, index: ir.Value, extent: Extent, places: list[_Place]) -> tuple[Extent, list[int]] | None:
        """Returns an offset and loops, outermost first, if the index is that plus their row-major position."""
        equalities, form = self._builder.equalities, self._indices.linear(index)
        if form is None or any(isinstance(place, int) and place in form.steps for place in places):
            return None
        loops, length = list[int](), ONE
        while len(loops) < len(form.steps):
            loop = next((each for each, step in form.steps.items() if step == length and each not in loops), None)
            if loop is None:
                return None
            loops, length = [loop, *loops], equalities.resolve(length * self._loops[loop])
        rest = equalities.subtract(extent, equalities.add(form.offset, length))
        doubtful = [each for each in (form.offset, rest) if not equalities.is_never_negative(each)]
        return (form.offset, loops) if all(each.symbols and self._is_inside for each in doubtful) else None

    def _merge(self, source: ir.Value, places: list[_Place], axes: list[int]) -> ir.Value:
        """Makes one axis of several, at the place of the last, with one index."""
        builder, shape = self._builder, self._builder.shape(source)
        index = places[axes[0]]
        for axis in axes[1:]:
            index = builder.row_major(index, shape[axis], places[axis])
        before = [axis for axis in range(axes[-1]) if axis not in axes]
        after = list(range(axes[-1] + 1, len(shape)))
        order = before + axes + after
        source = builder.spread(source, tuple(shape[axis] for axis in order), [*map(order.index, range(len(shape)))])
        places[:] = [*(places[axis] for axis in before), index, *(places[axis] for axis in after)]
        merged = product(shape[axis] for axis in axes)
        return builder.reshape(source, (*(shape[axis] for axis in before), merged, *(shape[axis] for axis in after)))

    def _gather(self, source: ir.Value, places: list[_Place]) -> ir.Value:
        """The gathered axis takes the place of a loop that the source does not run along, if need be of a new one."""
        builder = self._builder
        ((axis, index),) = ((axis, place) for axis, place in enumerate(places) if not isinstance(place, int))
        dims = [place for place in places if isinstance(place, int)]
        loop = max(set(range(len(self._loops))) - set(dims), default=len(self._loops))
        shape = (*self._loops, ONE) if loop == len(self._loops) else self._loops
        dims.insert(axis, loop)
        source = builder.spread(source, replaced(shape, loop, builder.shape(source)[axis]), dims)
        picked = builder.op("red.gather", [source, builder.spread(index, shape)], shape, dtype_of(source), axis=loop)
        return builder.reshape(picked, self._loops)
