"""The ops of the `tensor` dialect."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from mlir import ir
from redsched.passes.linalg.bodies import LoopBody, Values, body_ops
from redsched.passes.linalg.reading import Reading

from redsched.dialect.diagnostics import refuse
from redsched.dialect.shapes.extents import ONE, ZERO, Extent, product
from redsched.dialect.shapes.inference import Shape
from redsched.dialect.syntax import attribute, dtype_of, producer, static_shape
from redsched.dtypes import bool_, int64

_DYNAMIC = -(2**63)  # in a list of static sizes, this stands for the next operand


class Tensors:
    """Converts `tensor` ops. Each public method is named after one, and returns its new result."""

    def __init__(self, values: Values) -> None:
        self._values, self._builder = values, values.builder

    def _mixed(self, op: ir.Operation, name: str, operands: Iterator[ir.Value]) -> list[ir.Value]:
        """Returns a list that is held partly in the attribute `name`, and partly in the next operands."""
        return [
            self._values[next(operands)] if n == _DYNAMIC else self._builder.number(n, int64)
            for n in attribute(op, name)
        ]

    def _extents(self, scalars: Sequence[ir.Value]) -> Shape:
        return tuple(map(self._values.indices.extent, scalars))

    def _declared_shape(self, op: ir.Operation, operands: Iterator[ir.Value]) -> Shape:
        extent = self._values.indices.extent
        return tuple(extent(self._values[next(operands)]) if n is None else Extent(n) for n in static_shape(op.result))

    def _source(self, op: ir.Operation, number: int = 0) -> ir.Value:
        return self._builder.integer(self._values.defined(op, op.operands[number]))

    def empty(self, op: ir.Operation) -> ir.Value:
        zero = self._builder.number(0, dtype_of(op.result))
        return self._builder.spread(zero, self._declared_shape(op, iter(op.operands)))

    def splat(self, op: ir.Operation) -> ir.Value:
        return self._builder.spread(self._source(op), self._declared_shape(op, iter(list(op.operands)[1:])))

    def generate(self, op: ir.Operation) -> ir.Value:
        return self._generated(op, self._declared_shape(op, iter(op.operands)))

    def _generated(self, op: ir.Operation, shape: Shape) -> ir.Value:
        arguments, (ops, (yielded,)) = op.regions[0].blocks[0].arguments, body_ops(op)
        body = LoopBody(self._values, shape, {each: self._builder.iota(shape, each.arg_number) for each in arguments})
        body.run(ops)
        return body.result(yielded)

    def from_elements(self, op: ir.Operation) -> ir.Value:
        parts = [self._builder.spread(self._values[each], (ONE,)) for each in op.operands]
        if not parts:
            return self.empty(op)
        return self._builder.reshape(self._builder.concatenate(parts, 0), self._declared_shape(op, iter(())))

    def cast(self, op: ir.Operation) -> ir.Value:
        return self._builder.fit(self._values[op.operands[0]], op.result.type)

    def bitcast(self, op: ir.Operation) -> ir.Value:
        return self._builder.apply("red.bitcast", self._source(op), dtype=dtype_of(op.result))

    def collapse_shape(self, op: ir.Operation) -> ir.Value:
        source = self._values[op.operands[0]]
        shape, groups = self._builder.shape(source), attribute(op, "reassociation")
        return self._builder.reshape(source, tuple(product(shape[dim] for dim in group) for group in groups))

    def expand_shape(self, op: ir.Operation) -> ir.Value:
        sizes = self._mixed(op, "static_output_shape", iter(list(op.operands)[1:]))
        return self._builder.reshape(self._values[op.operands[0]], self._extents(sizes))

    def reshape(self, op: ir.Operation) -> ir.Value:
        listed, builder = producer(op.operands[1], "tensor.from_elements"), self._builder
        if None not in static_shape(op.result):
            return builder.reshape(self._source(op), self._declared_shape(op, iter(())))
        if listed is None:
            raise refuse(op, "the run-time shape of a 'tensor.reshape' must be made by 'tensor.from_elements'")
        return builder.reshape(self._source(op), self._extents([self._values[each] for each in listed.operands]))

    def concat(self, op: ir.Operation) -> ir.Value:
        return self._builder.concatenate([self._source(op, n) for n in range(len(op.operands))], attribute(op, "dim"))

    def _window(self, op: ir.Operation, first: int) -> tuple[list[ir.Value], Shape, list[ir.Value]]:
        """Returns the offsets, the sizes and the strides of a slice, whose run-time ones begin at operand `first`."""
        operands = iter(list(op.operands)[first:])
        offsets, sizes, strides = (self._mixed(op, f"static_{n}", operands) for n in ("offsets", "sizes", "strides"))
        return offsets, self._extents(sizes), strides

    def extract_slice(self, op: ir.Operation) -> ir.Value:
        builder, (offsets, shape, strides) = self._builder, self._window(op, 1)
        places = [
            builder.apply("arith.addi", builder.apply("arith.muli", builder.iota(shape, axis), stride), offset)
            for axis, (offset, stride) in enumerate(zip(offsets, strides))
        ]
        window = Reading(builder, self._values.indices, shape).of(self._values[op.operands[0]], places)
        # The result may leave out axes of 1. Each of its own is the next one that can have its size.
        axes = iter(zip(shape, attribute(op, "static_sizes")))
        kept = [
            next(extent for extent, given in axes if given == (_DYNAMIC if size is None else size))
            for size in static_shape(op.result)
        ]
        return builder.reshape(window, tuple(kept))

    def insert_slice(self, op: ir.Operation) -> ir.Value:
        builder, (offsets, shape, strides) = self._builder, self._window(op, 2)
        part, whole = builder.reshape(self._source(op), shape), builder.integer(self._values[op.operands[1]])
        starts, steps = ([*map(self._values.indices.linear, each)] for each in (offsets, strides))
        if all(starts) and all(step == (ONE, {}) for step in steps):
            return self._overwritten(whole, part, self._extents(offsets))
        loops, places, is_inside = builder.shape(whole), [], builder.number(1, bool_)
        for axis, (offset, size, stride) in enumerate(zip(offsets, shape, strides)):
            distance = builder.apply("arith.subi", builder.iota(loops, axis), offset)
            places.append(builder.apply("arith.divsi", distance, stride))
            is_on_step = builder.compare("eq", builder.apply("arith.remsi", distance, stride), 0)
            is_within = builder.compare("ult", places[-1], builder.index(size))
            is_inside = builder.apply("arith.andi", is_inside, builder.apply("arith.andi", is_on_step, is_within))
        inserted = Reading(builder, self._values.indices, loops, is_inside=False).of(part, places)
        return builder.select(is_inside, inserted, whole)

    def pad(self, op: ir.Operation) -> ir.Value:
        operands, source = iter(list(op.operands)[1:]), self._source(op)
        low, high = [self._extents(self._mixed(op, name, operands)) for name in ("static_low", "static_high")]
        shape = tuple(map(self._builder.equalities.add, low, self._builder.shape(source), high))
        return self._overwritten(self._generated(op, shape), source, low)

    def _overwritten(self, whole: ir.Value, part: ir.Value, starts: Shape, axis: int = 0) -> ir.Value:
        """Returns `whole` with `part` in it. They agree in the axes before `axis`."""
        builder = self._builder
        if axis == len(starts):
            return part
        start, length = starts[axis], builder.shape(part)[axis]
        end = builder.equalities.add(start, length)
        rest = builder.equalities.subtract(builder.shape(whole)[axis], end)
        if any(each.static is not None and each.factor < 0 for each in (start, rest)):
            raise refuse(ir.Location.current, f"the inserted elements reach beyond axis {axis}")
        middle = self._overwritten(builder.slice(whole, axis, start, length), part, starts, axis + 1)
        before, after = builder.slice(whole, axis, ZERO, start), builder.slice(whole, axis, end, rest)
        return builder.concatenate([before, middle, after], axis)
