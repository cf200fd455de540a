"""convert-linalg-to-red"""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import linalg
from redsched.passes.base import module_pass

from redsched.dialect.diagnostics import refuse
from redsched.dialect.elementwise import ELEMENTWISE, FLOAT_PREDICATES
from redsched.dialect.function import fusions
from redsched.dialect.reductions import ANY, MAX, REDUCTIONS, SUM, Reduction
from redsched.dialect.syntax import (
    attribute,
    attributes,
    children,
    create,
    is_tensor,
    producer,
    remove_dead,
    splat_value,
    static_shape,
)
from redsched.dtypes import BY_MLIR

_COMBINERS = {name: each for each in REDUCTIONS.values() for name in each.combining_ops}


@module_pass("convert-linalg-to-red")
def convert_linalg(module: ir.Operation) -> None:
    """Converts upstream `linalg` on tensors: `softmax`, and every op that is elementwise or a plain reduction.

    That covers `generic`, `reduce`, `broadcast`, `transpose`, `fill`, `map` and the named elementwise ops, with
    `tensor.expand_shape` and `collapse_shape`. Each indexing map must pick loops or constant zeros, and a reduction's
    body must combine its accumulator once, by a sum, a product, a maximum, a minimum, an `or` or an `and`.
    """
    for function in fusions(module):
        foreign = [op for op in children(function) if op.name.startswith("linalg.") or op.name.endswith("_shape")]
        for op in foreign:
            with ir.InsertionPoint(op), op.location:
                results = _convert(op)
            for old, new in zip(op.results, results):
                old.replace_all_uses_with(new)
            op.erase()
        if foreign:
            remove_dead(function)


def _convert(op: ir.Operation) -> list[ir.Value]:
    if not len(op.results) or not all(map(is_tensor, op.results)):
        raise refuse(op, f"'{op.name}' converts only on ranked tensors, not on buffers")
    if op.name in ("tensor.expand_shape", "tensor.collapse_shape"):
        return [create("red.reshape", list(op.operands), [op.result.type]).result]
    if op.name == "linalg.softmax":
        return [_softmax(op.operands[0], attribute(op, "dimension"))]
    maps = linalg.get_indexing_maps(op) if len(op.regions) else None
    if maps is None or len(maps) != len(op.operands):
        raise refuse(op, f"'{op.name}' is neither elementwise nor a reduction, so it cannot be converted")
    return _Nest(op, [each.value for each in maps]).convert()


def _tensor(shape: Sequence[int | None], element: ir.Type) -> ir.Type:
    return ir.RankedTensorType.get([ir.ShapedType.get_dynamic_size() if n is None else n for n in shape], element)


def _element(value: ir.Value) -> ir.Type:
    return value.type.element_type if is_tensor(value) else value.type


def _spread(value: ir.Value, shape: Sequence[int | None], dims: Sequence[int]) -> ir.Value:
    kind = _tensor(shape, _element(value))
    if value.type == kind and list(dims) == list(range(len(shape))):
        return value
    return create("red.broadcast", [value], [kind], {"dims": tuple(dims)}).result


def _cast(name: str, value: ir.Value, element: ir.Type) -> ir.Value:
    return (
        value if _element(value) == element else create(name, [value], [_tensor(static_shape(value), element)]).result
    )


def _widen(value: ir.Value) -> ir.Value:
    dtype = BY_MLIR.get(str(_element(value)))
    return _cast("arith.extf", value, ir.F32Type.get()) if dtype and dtype.is_narrow else value


def _reduce(kind: Reduction, value: ir.Value, axes: Sequence[int]) -> ir.Value:
    kept = [size for dim, size in enumerate(static_shape(value)) if dim not in axes]
    return create(
        "red.reduce", [value], [_tensor(kept, _element(value))], {"kind": kind.name, "axes": tuple(axes)}
    ).result


def _softmax(source: ir.Value, axis: int) -> ir.Value:
    x = _widen(source)
    shape = static_shape(x)
    kept = [dim for dim in range(len(shape)) if dim != axis]
    shifted = create("arith.subf", [x, _spread(_reduce(MAX, x, [axis]), shape, kept)], [x.type]).result
    terms = create("math.exp", [shifted], [x.type]).result
    result = create("arith.divf", [terms, _spread(_reduce(SUM, terms, [axis]), shape, kept)], [x.type]).result
    return _cast("arith.truncf", result, _element(source))


class _Nest:
    """A structured op. Each scalar of its body becomes a tensor over all of its loops."""

    def __init__(self, op: ir.Operation, maps: list[ir.AffineMap]) -> None:
        self.op, self.body = op, op.regions[0].blocks[0]
        self.loops = [self._loops_of(each, operand) for each, operand in zip(maps, op.operands)]
        self.shape: list[int | None] = [None] * maps[0].n_dims
        self.extents: dict[int, tuple[ir.Value, int]] = {}
        for operand, loops in zip(op.operands, self.loops):
            for dim, (loop, size) in enumerate(zip(loops, static_shape(operand))):
                if loop is not None:
                    self.shape[loop] = size if size is not None else self.shape[loop]
                    self.extents.setdefault(loop, (operand, dim))
        self.values: dict[ir.Value, ir.Value] = {}

    def _loops_of(self, indexing: ir.AffineMap, operand: ir.Value) -> list[int | None]:
        """The loop that runs along each dimension, or None for a dimension of size 1."""
        loops: list[int | None] = []
        for expression, size in zip(indexing.results, static_shape(operand)):
            expression = expression.maybe_downcast()
            if isinstance(expression, ir.AffineDimExpr) and expression.position not in loops:
                loops.append(expression.position)
            elif isinstance(expression, ir.AffineConstantExpr) and size == 1:
                loops.append(None)
            else:
                raise refuse(
                    self.op, f"the indexing map {indexing} does more than pick loops, so it cannot be converted"
                )
        return loops

    def convert(self) -> list[ir.Value]:
        first = len(self.op.operands) - len(self.op.results)
        yielded = list(children(self.op)[-1].operands)
        return [self._result(first + index, value) for index, value in enumerate(yielded)]

    def _result(self, position: int, yielded: ir.Value) -> ir.Value:
        init, loops = self.op.operands[position], self.loops[position]
        kept = sorted(loop for loop in loops if loop is not None)
        axes = [loop for loop in range(len(self.shape)) if loop not in kept]
        value = self._total(position, yielded, axes) if axes else self._value(yielded)
        value = _spread(value, static_shape(init), [loops.index(loop) for loop in kept])
        if not axes or _is_neutral(init, yielded.owner.name):
            return _cast("arith.truncf", value, _element(init))
        value = create(yielded.owner.name, [value, _widen(_defined(self.op, init))], [value.type]).result
        return _cast("arith.truncf", value, _element(init))

    def _total(self, position: int, yielded: ir.Value, axes: list[int]) -> ir.Value:
        accumulator, step = self.body.arguments[position], producer(yielded)
        kind = _COMBINERS.get(step.name) if step else None
        uses = [use.owner.operation for use in accumulator.uses]
        if step is None or kind is None or uses != [step] or len(list(yielded.uses)) > 1:
            raise refuse(step or self.op, f"a reduction must combine its accumulator once, by {', '.join(_COMBINERS)}")
        if kind.takes == "b" and str(yielded.type) != "i1":
            raise refuse(step, f"'{step.name}' reduces only i1, not {yielded.type}")
        term = _widen(self._value(next(operand for operand in step.operands if operand != accumulator)))
        if "num" not in step.name:
            return _reduce(kind, term, axes)
        # maxnumf and minnumf pass over NaN, where red.reduce gives NaN.
        is_number = create(
            "arith.cmpf",
            [term, term],
            [_tensor(self.shape, ir.Type.parse("i1"))],
            {"predicate": FLOAT_PREDICATES.index("ord")},
        ).result
        clean = create("arith.select", [is_number, term, _constant(kind.identity or 0, term)], [term.type]).result
        total = _reduce(kind, clean, axes)
        chosen = [_reduce(ANY, is_number, axes), total, _constant(float("nan"), total)]
        return create("arith.select", chosen, [total.type]).result

    def _value(self, scalar: ir.Value) -> ir.Value:
        needed = {scalar}
        body = children(self.op)[:-1]
        for op in reversed(body):
            if needed.intersection(op.results):
                needed.update(op.operands)
        for op in body:
            if needed.intersection(op.results) and op.results[0] not in self.values:
                with op.location:
                    self.values[op.results[0]] = self._lift(op)
        return self._operand(scalar)

    def _operand(self, scalar: ir.Value) -> ir.Value:
        """An element of an operand, a scalar from outside the op, or something already converted."""
        if scalar not in self.values:
            source, loops = scalar, list[int | None]()
            if scalar.owner == self.body:
                source, loops = _defined(self.op, self.op.operands[scalar.arg_number]), self.loops[scalar.arg_number]
            if None in loops:
                sizes = [size for size, loop in zip(static_shape(source), loops) if loop is not None]
                source = create("red.reshape", [source], [_tensor(sizes, _element(source))]).result
            self.values[scalar] = self._over_loops(source, [loop for loop in loops if loop is not None])
        return self.values[scalar]

    def _over_loops(self, value: ir.Value, dims: list[int]) -> ir.Value:
        kind = _tensor(self.shape, _element(value))
        if value.type == kind and dims == sorted(dims):
            return value
        return create("red.broadcast", [value, *self._run_time_extents()], [kind], {"dims": tuple(dims)}).result

    def _run_time_extents(self) -> list[ir.Value]:
        return [_extent(*self.extents[loop]) for loop, size in enumerate(self.shape) if size is None]

    def _lift(self, op: ir.Operation) -> ir.Value:
        element = ir.Type.parse("i64") if str(op.results[0].type) == "index" else op.results[0].type
        kind = _tensor(self.shape, element)
        if op.name == "linalg.index":
            return create("red.iota", self._run_time_extents(), [kind], {"axis": attribute(op, "dim")}).result
        if op.name == "arith.constant":
            value = ir.IntegerAttr.get(element, attribute(op, "value")) if element != op.result.type else None
            return self._over_loops(
                create(op.name, [], [element], {"value": value or op.attributes["value"]}).result, []
            )
        if op.name not in ELEMENTWISE:
            raise refuse(op, f"'{op.name}' has no elementwise form in a fusion, so it cannot be converted")
        operands = [self._operand(operand) for operand in op.operands]
        if op.name == "arith.index_cast":
            return _cast("arith.trunci" if str(element) == "i32" else "arith.extsi", operands[0], element)
        return create(op.name, operands, [kind], attributes(op)).result


def _extent(tensor: ir.Value, dim: int) -> ir.Value:
    """A run-time extent, taken from where it was given if the tensor is only there for its shape."""
    if empty := producer(tensor, "tensor.empty"):
        return empty.operands[static_shape(tensor)[:dim].count(None)]
    number = create("arith.constant", [], ["index"], {"value": ir.IntegerAttr.get(ir.IndexType.get(), dim)}).result
    return create("tensor.dim", [tensor, number], ["index"]).result


def _constant(number: float, like: ir.Value) -> ir.Value:
    scalar = create("arith.constant", [], [_element(like)], {"value": ir.FloatAttr.get(_element(like), number)}).result
    return _spread(scalar, static_shape(like), [])


def _defined(op: ir.Operation, value: ir.Value) -> ir.Value:
    if producer(value, "tensor.empty"):
        raise refuse(op, f"'{op.name}' reads a tensor.empty, whose elements are undefined; fill it first")
    return value


def _is_neutral(init: ir.Value, combiner: str) -> bool:
    """Whether a reduction's initial value changes nothing."""
    source = producer(init)
    while source and source.name == "red.broadcast":
        source = producer(source.operands[0])
    if source is None or source.name != "arith.constant" or "num" in combiner:
        return False
    return bool(splat_value(source) == _COMBINERS[combiner].identity)
