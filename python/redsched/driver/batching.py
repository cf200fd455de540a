"""Making one function of many calls of another, as `vmap` needs: its tensors get a leading axis that counts calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from mlir import ir

from redsched.dialect.builder import Builder
from redsched.dialect.context import mlir_context
from redsched.dialect.ops.elementwise import ELEMENTWISE
from redsched.dialect.ops.gradients import GRADIENT_OP_NAMES
from redsched.dialect.syntax import (
    attribute,
    attributes,
    children,
    create,
    is_tensor,
    producer,
    splat_value,
    to_attribute,
)
from redsched.driver.compiler import entry_function
from redsched.passes.differentiate import differentiate
from redsched.pipeline.manager import PassManager
from redsched.text.parser import parse

# Ops that treat an axis alike for each index if their attributes do not name it, and the attributes that they may have.
_SEPARABLE = {
    *ELEMENTWISE,
    *GRADIENT_OP_NAMES,
    *(f"red.{name}" for name in ("broadcast", "reshape", "slice", "concat", "gather", "bitcast", "check", "cut")),
    *(f"red.{name}" for name in ("reduce", "scan", "topk", "cutoff", "group", "scatter", "when", "random", "product")),
}
_NAME_AXES = {"axis", "axes", "rows", "dims", "across"}
_NAME_NO_AXES = {
    "kind",
    "combine",
    "identity",
    "reverse",
    "restarts",
    "smallest",
    "unsorted",
    "start",
    "reason",
    "predicate",
}
_NAME_NO_AXES |= {
    "ids",
    "sorted",
    "few",
    "usual",
    "any_order",
    "unique",
    "tf32",
    "loose",
    "fastmath",
    "overflowFlags",
    "red.method",
    "red.divisor",
}
_OWN_TO_EACH_CALL = ("red.variable", "red.seed")  # even where all calls have the same operands


class Batched(NamedTuple):
    text: str
    results: tuple[bool, ...]  # whether each has the new axis


def batched(text: str, arguments: Sequence[bool], count: int) -> Batched | None:
    """Returns the IR for `count` calls, in which the marked arguments differ and are stacked along a new first axis.

    Returns None if the function has an op for which there is no rule. The new IR may be differentiated only if every
    tensor is marked: otherwise its own gradients are written out first, since each call has one for a shared tensor.
    """
    with mlir_context():
        module = parse(text)
        given = entry_function(module.operation).regions[0].blocks[0].arguments
        if any(is_tensor(value) and not is_stacked for value, is_stacked in zip(given, arguments)):
            module = PassManager().add(differentiate).run(module)
        function = entry_function(module.operation)
        block, (*ops, end) = function.regions[0].blocks[0], children(function)
        stacked = _stack_arguments(function, arguments, count)
        for op in ops:
            if stacked.isdisjoint(op.operands) and op.name not in _OWN_TO_EACH_CALL:
                continue
            with ir.InsertionPoint(op), op.location:
                if op.name == "tensor.dim":
                    op.operands[1] = Builder().index_op("arith.constant", splat_value(producer(op.operands[1])) + 1)
                elif op.name in _SEPARABLE and attributes(op).keys() <= _NAME_AXES | _NAME_NO_AXES:
                    stacked.update(_batch(op, stacked, count))
                else:
                    return None
        signature = ir.FunctionType.get([each.type for each in block.arguments], [each.type for each in end.operands])
        function.attributes["function_type"] = ir.TypeAttr.get(signature)
        results = tuple(value in stacked for value in end.operands)
        return Batched(str(module.operation.get_asm(enable_debug_info=True)), results)


def _stack_arguments(function: ir.Operation, marks: Sequence[bool], count: int) -> set[ir.Value]:
    """Gives the marked arguments the new axis, and returns them."""
    arguments, stacked = function.regions[0].blocks[0].arguments, set[ir.Value]()
    described = attribute(function, "arg_attrs") or [{} for _ in arguments]
    for value, attrs, is_stacked in zip(arguments, described, marks):
        if not is_stacked:
            continue
        value.set_type(_stacked_type(value, count))
        stacked.add(value)
        attrs.pop("red.strides", None)
        if "red.extents" in attrs:
            old = attrs["red.extents"].value
            extents = [ir.AffineConstantExpr.get(count), *old.results]
            attrs["red.extents"] = ir.AffineMapAttr.get(ir.AffineMap.get(0, old.n_symbols, extents))
    function.attributes["arg_attrs"] = to_attribute(described)
    return stacked


def _stacked_type(value: ir.Value, count: int) -> ir.Type:
    return ir.RankedTensorType.get([count, *value.type.shape], value.type.element_type)


def _batch(op: ir.Operation, stacked: set[ir.Value], count: int) -> list[ir.Value]:
    """Gives an op's operands and results the new axis. Returns the results."""
    first = int(op.name == "red.when")  # its predicate is one value
    for number, operand in list(enumerate(op.operands))[first:]:
        if is_tensor(operand) and operand not in stacked:
            dims = tuple(range(1, operand.type.rank + 1))
            repeated = create("red.broadcast", [operand], [_stacked_type(operand, count)], {"dims": dims})
            op.operands[number] = repeated.result
    for result in filter(is_tensor, op.results):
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
