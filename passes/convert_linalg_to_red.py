"""convert-linalg-to-red"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial

from mlir import ir
from redsched.passes.base import module_pass
from redsched.passes.linalg import constants
from redsched.passes.linalg.bodies import AFFINE_OPS, LoopBody, Values
from redsched.passes.linalg.builder import ShapedBuilder
from redsched.passes.linalg.chains import merge_chains
from redsched.passes.linalg.expansions import EXPANSIONS
from redsched.passes.linalg.nests import Nest
from redsched.passes.linalg.tensors import Tensors

from redsched.dialect.diagnostics import refuse
from redsched.dialect.function import MATHS, fusions, is_scheduled
from redsched.dialect.ops.elementwise import ELEMENTWISE
from redsched.dialect.ops.gradients import GRADIENT_OP_NAMES
from redsched.dialect.reductions import MAX, PROD, SUM
from redsched.dialect.shapes.extents import ONE, Extent
from redsched.dialect.syntax import attribute, children, dtype_of, is_tensor, remove_dead
from redsched.text.torch_scans import COMBINER

# Outside any region, these convert as they do inside one.
_BODY_OPS = (*AFFINE_OPS, *EXPANSIONS, "math.sincos", "tensor.extract", "builtin.unrealized_conversion_cast")


@module_pass("convert-linalg-to-red")
def convert_linalg(module: ir.Operation) -> None:
    """Converts what front ends emit: `linalg` on tensors, and the `tensor`, `arith`, `math` and `affine` ops around it.

    | Written | Becomes |
    |---|---|
    | A structured op, named or generic, or `linalg.softmax` | Elementwise ops over all of its loops, and reductions |
    | A body that compares and chooses, with or without an index | `max`, `min`, `argmax` or `argmin` |
    | Reductions of one kind, one axis after another | One reduction |
    | An indexing map, `tensor.extract`, a slice | A broadcast, slice or reshape if one will do, or else a gather |
    | `tensor.concat`, `insert_slice`, `pad`, `from_elements` | `red.concat` |
    | A constant with several values, `dense_resource` too | `red.table` |
    | `cf.assert` on shapes, and a choice between extents | Guards |
    | `math.fpowi`, `arith.floordivsi` and other ops that a fusion lacks | Ones that it has |

    [Other front ends](frontends.md) has the details.
    """
    resources = cache(partial(constants.resources_of, module))
    for function in fusions(module):
        if any(map(_is_foreign, children(function))) and not is_scheduled(function):
            _Conversion(function, resources).run()


def _is_foreign(op: ir.Operation) -> bool:
    is_structural = op.name.startswith(("linalg.", "tensor.")) and op.name != "tensor.dim"
    return is_structural or op.name in (*_BODY_OPS, "cf.assert") or constants.has_several_values(op)


class _Conversion:
    """Converts one function in place. The ops that a fusion may hold stay, and get the converted operands."""

    def __init__(self, function: ir.Operation, resources: Callable[[], dict[str, str]]) -> None:
        if len(function.regions[0].blocks) != 1:
            raise refuse(function, "a fusion is a single block; choose between values with arith.select")
        self._function, self._resources, self._values = function, resources, Values(function)
        self._builder, self._tensors = self._values.builder, Tensors(self._values)

    def run(self) -> None:
        *ops, end = children(self._function)
        replaced = []
        for op in ops:
            with ir.InsertionPoint(op), op.location:
                if (results := self._convert(op)) is None:
                    self._keep(op)
                    self._builder.inference.add(op)
                else:
                    self._values.converted |= {old: new for old, new in zip(op.results, results) if new is not None}
                    replaced.append(op)
        with ir.InsertionPoint(end), end.location:
            self._keep(end)
        self._builder.write_guards()
        for op in reversed(replaced):
            op.erase()
        remove_dead(self._function)
        merge_chains(self._function, self._builder)

    def _keep(self, op: ir.Operation) -> None:
        for number, operand in enumerate(op.operands):
            if operand in self._values.converted:
                op.operands[number] = self._builder.fit(self._values.defined(op, operand), operand.type)

    def _convert(self, op: ir.Operation) -> Sequence[ir.Value | None] | None:
        """Returns the new results of an op, or None if it stays."""
        values, (dialect, _, name) = self._values, op.name.partition(".")
        if constants.has_several_values(op):
            return [self._table(op)]
        if op.name == "cf.assert":
            if not values.indices.require(values[op.operands[0]]):
                raise refuse(op, "this assertion depends on data, but belongs to no element; remove it")
            return []
        if COMBINER in op.attributes:
            return _scan(self._builder, op, values.defined(op, op.operands[0]))
        is_changed = any(operand in values.converted for operand in op.operands)
        if op.name in (*_BODY_OPS, "tensor.dim") or (op.name in ELEMENTWISE and is_changed):
            return LoopBody(values, (), {}).convert(op)
        if op.name in MATHS or op.name in GRADIENT_OP_NAMES:
            return None
        if dialect in ("linalg", "tensor") and (not len(op.results) or not all(map(is_tensor, op.results))):
            raise refuse(op, f"'{op.name}' converts only on ranked tensors, not on buffers")
        if op.name == "linalg.softmax":
            return [_softmax(self._builder, values.defined(op, op.operands[0]), attribute(op, "dimension"))]
        if dialect == "linalg":
            return Nest(op, values).convert()
        if dialect == "tensor" and hasattr(Tensors, name):
            return [getattr(self._tensors, name)(op)]
        if op.name == "func.call":
            raise refuse(op, "'func.call' cannot stand in a fusion; run upstream's inline first")
        raise refuse(op, f"'{op.name}' cannot stand in a fusion; use linalg, arith, math and red ops on tensors")

    def _table(self, op: ir.Operation) -> ir.Value:
        dtype, shape = dtype_of(op.result), tuple(map(Extent, op.result.type.shape))
        elements = constants.elements_of(op, self._resources())
        if elements.tobytes() == elements[:1].tobytes() * len(elements) and not dtype.is_unsigned:
            return self._builder.spread(self._builder.number(elements[0] if len(elements) else 0, dtype), shape)
        return self._builder.op("red.table", [], shape, dtype, bytes=elements.tobytes().hex())


def _softmax(builder: ShapedBuilder, source: ir.Value, axis: int) -> ir.Value:
    x, shape = builder.convert(source, dtype_of(source).compute), builder.shape(source)
    kept = [dim for dim in range(len(shape)) if dim != axis]
    largest = builder.spread(builder.reduce(MAX, x, [axis]), shape, kept)
    terms = builder.apply("math.exp", builder.apply("arith.subf", x, largest))
    result = builder.apply("arith.divf", terms, builder.spread(builder.reduce(SUM, terms, [axis]), shape, kept))
    return builder.convert(result, dtype_of(source))


def _scan(builder: ShapedBuilder, op: ir.Operation, source: ir.Value) -> list[ir.Value | None]:
    """Returns the running totals of torch-mlir's scan, and the last of them."""
    kind = next((each for each in (SUM, PROD) if attribute(op, COMBINER) in each.combining_ops), None)
    axis, shape, dtype = attribute(op, "tm_tensor.dimension"), builder.shape(source), dtype_of(source)
    if kind is None or axis not in range(len(shape)):
        raise refuse(op, "a 'tm_tensor.scan' must be a sum or a product, along a dimension of its input")
    wide = builder.convert(source, dtype.compute)
    totals = builder.convert(builder.op("red.scan", [wide], shape, dtype.compute, kind=kind.name, axes=(axis,)), dtype)
    if not list(op.results[1].uses):
        return [totals, None]
    last = builder.slice(totals, axis, builder.equalities.subtract(shape[axis], ONE), ONE)
    return [totals, builder.without_units(last, [axis])]
