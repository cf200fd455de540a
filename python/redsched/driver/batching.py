"""Making one function of many calls of another, as `vmap` needs: its tensors get a leading axis that counts calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from mlir import ir

from redsched.dialect.context import mlir_context
from redsched.dialect.ops.elementwise import ELEMENTWISE
from redsched.dialect.syntax import attribute, attributes, children, create, is_tensor, static_shape, to_attribute
from redsched.driver.compiler import entry_function
from redsched.passes.differentiate import differentiate
from redsched.pipeline.manager import PassManager
from redsched.text.parser import parse

# Ops that treat an axis alike for each index if their attributes do not name it, and the attributes that they may have.
_SEPARABLE = {
    *ELEMENTWISE,
    *(f"red.{name}" for name in ("broadcast", "reshape", "slice", "concat", "gather", "cut", "when", "random")),
    *(f"red.{name}" for name in ("reduce", "scan", "topk", "cutoff")),
}
_NAME_AXES = {"axis", "axes", "rows", "dims"}
_NAME_NO_AXES = {"kind", "combine", "identity", "reverse", "smallest", "start", "reason", "predicate"}
_NAME_NO_AXES |= {"fastmath", "overflowFlags", "red.method", "red.divisor"}


class Batched(NamedTuple):
    text: str
    results: tuple[bool, ...]  # whether each has the new axis


def batched(text: str, arguments: Sequence[bool], count: int) -> Batched | None:
    """Returns the IR for `count` calls, in which the marked arguments differ and are stacked along a new first axis.

    Returns None if the function has an extent that is not constant, or an op for which there is no rule.
    """
    with mlir_context():
        module = PassManager().add(differentiate).run(parse(text))  # each call has gradients of its own
        function = entry_function(module.operation)
        block, (*ops, end) = function.regions[0].blocks[0], children(function)
        if any(None in static_shape(value) for op in (*ops, end) for value in op.operands):
            return None
        stacked = {value for value, is_stacked in zip(block.arguments, arguments) if is_stacked}
        for value in stacked:
            value.set_type(_stacked_type(value, count))
        for op in ops:
            if stacked.isdisjoint(op.operands):
                continue
            if op.name not in _SEPARABLE or not attributes(op).keys() <= _NAME_AXES | _NAME_NO_AXES:
                return None
            with ir.InsertionPoint(op), op.location:
                stacked.update(_batch(op, stacked, count))
        signature = ir.FunctionType.get([each.type for each in block.arguments], [each.type for each in end.operands])
        function.attributes["function_type"] = ir.TypeAttr.get(signature)
        results = tuple(value in stacked for value in end.operands)
        return Batched(str(module.operation.get_asm(enable_debug_info=True)), results)


def _stacked_type(value: ir.Value, count: int) -> ir.Type:
    return ir.RankedTensorType.get([count, *value.type.shape], value.type.element_type)


def _batch(op: ir.Operation, stacked: set[ir.Value], count: int) -> list[ir.Value]:
    """Gives an op's operands and results the new axis. Returns the results."""
    first = int(op.name == "red.when")  # its predicate is one value
    for number, operand in list(enumerate(op.operands))[first:]:
        if is_tensor(operand) and operand not in stacked:
            dims = tuple(range(1, operand.type.rank + 1))
            op.operands[number] = create(
                "red.broadcast", [operand], [_stacked_type(operand, count)], {"dims": dims}
            ).result
    for result in op.results:
        result.set_type(_stacked_type(result, count))
    for name in _NAME_AXES.intersection(attributes(op)):
        op.attributes[name] = to_attribute(_shifted(name, attribute(op, name)))
    if op.name != "red.when" or op.operands[0] not in stacked:
        return list(op.results)
    predicate, *choices = op.operands
    flags = ir.RankedTensorType.get(op.result.type.shape, predicate.type.element_type)
    chooser = create("red.broadcast", [predicate], [flags], {"dims": (0,)}).result
    chosen = create("arith.select", [chooser, *choices], [op.result.type]).result
    op.result.replace_all_uses_with(chosen)
    op.erase()
    return [chosen]


def _shifted(name: str, value: Any) -> Any:
    if isinstance(value, int):
        return value + 1
    axes = tuple(axis + 1 for axis in value)
    return (0, *axes) if name == "dims" else axes
