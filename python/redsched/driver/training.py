"""The forward and the backward function of a fusion that autograd records.

The forward function also returns statistics of its rows. The backward one is derived from the same IR, so the two
agree even if the Python function would trace differently by then.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from mlir import ir

from redsched.dialect.context import mlir_context
from redsched.dialect.function import Function
from redsched.dialect.ops.elementwise import ELEMENTWISE
from redsched.dialect.ops.gradients import SEED
from redsched.dialect.shapes.extents import product
from redsched.dialect.shapes.formulas import formula, to_map
from redsched.dialect.syntax import attribute, create, dtype_of, is_tensor, to_attribute
from redsched.driver.compiler import entry_function
from redsched.errors import CompileError
from redsched.passes.choose_arithmetic import choose_shared_divisions
from redsched.passes.differentiate import differentiate
from redsched.pipeline.manager import PassManager
from redsched.plan import Formula
from redsched.text.parser import parse

_LEAST_SHRINKAGE = 32  # a statistic is worth its memory only if an argument is so many times larger
_LEAST_GROUP = 16  # the totals of groups are worth more, since each takes kernels of its own to find again


class Forward(NamedTuple):
    """The IR of a forward function. Any results beyond the fusion's own are statistics."""

    text: str
    results: int
    wanted: tuple[int, ...]  # the numbers of the arguments that need a gradient

    def backward(self, given: Sequence[int], uses_statistics: bool = True, with_results: bool = False) -> str:
        """Returns the IR of a function that gives the wanted gradients, after the fusion's results if `with_results`.

        It takes the forward function's arguments, then the statistics if it uses them, and then the gradients of the
        results whose numbers are `given`.
        """
        with mlir_context():
            module = parse(self.text)
            function = Function(entry_function(module.operation), with_gradients=True)
            statistics = function.results[self.results :] if uses_statistics else []
            results = [function.results[number] for number in given]
            gradients = _add_gradients(function, self.wanted, results, statistics)
            _return(function.op, function.results[: self.results] + gradients if with_results else gradients)
            return str(module.operation.get_asm(enable_debug_info=True))


def add_statistics(module: ir.Module, wanted: tuple[int, ...], of_any_size: bool = False) -> None:
    """Makes a function return, after its results, the statistics that the gradients of these arguments will read.

    They are much smaller than an argument, unless `of_any_size`.
    """
    with mlir_context():
        function = Function(entry_function(module.operation), with_gradients=True)
        choose_shared_divisions(function)  # or a saved maximum might not be that of the elements computed again
        results = function.results
        given = [number for number, value in enumerate(results) if dtype_of(value).is_float]
        if not (given and (candidates := _row_values(function, 2 if of_any_size else _LEAST_SHRINKAGE))):
            return
        _return(function.op, results + candidates)
        backward = parse(
            Forward(module.operation.get_asm(enable_debug_info=True), len(results), wanted).backward(given)
        )
        try:
            PassManager().add(differentiate).run(backward)
            stored = list(entry_function(backward.operation).regions[0].blocks[0].arguments)[len(function.arguments) :]
        except CompileError:  # it is reported if the backward pass ever runs
            stored = []
        _return(function.op, results + [value for value, argument in zip(candidates, stored) if any(argument.uses)])


def drop_statistics(module: ir.Module, results: int) -> None:
    """Makes a forward function return only the fusion's own results, of which there are so many."""
    function = Function(entry_function(module.operation), with_gradients=True)
    _return(function.op, function.results[:results])


def _row_values(function: Function, least_shrinkage: int) -> list[ir.Value]:
    """Returns the small totals of reductions and groups, and what is computed from the former and then spread again."""
    sizes = [product(function.shape(value)) for value in function.arguments]
    sizes += [product(function.shape(op.result)) for op in function.ops if op.name == "red.product"]

    def is_small(value: ir.Value) -> bool:
        ratios = filter(None, (size.over(product(function.shape(value))) for size in sizes))
        return is_tensor(value) and any(ratio.symbols or ratio.factor >= least_shrinkage for ratio in ratios)

    after_totals, found = set[ir.Value](), list[ir.Value]()
    for op in function.ops:
        result, follows = op.results[0], any(operand in after_totals for operand in op.operands)
        if op.name == "red.group":
            found += [result] if _usual_group(function, op) >= min(least_shrinkage, _LEAST_GROUP) else []
        elif is_small(result) and (op.name == "red.reduce" or follows):
            after_totals.add(result)
            if op.name == "red.reduce":
                found.append(result)
        elif follows and op.name == "red.broadcast":
            source = op.operands[0]
            while source.owner.name in ("red.broadcast", "red.reshape"):  # which only add or drop axes of extent 1
                source = source.owner.operands[0]
            if source.owner.name in ELEMENTWISE:
                found.append(source)
    return [value for value in dict.fromkeys(found) if dtype_of(value).is_float and math.prod(value.type.shape) != 0]


def _usual_group(function: Function, op: ir.Operation) -> float:
    """Returns the mean number of elements in the groups of a `red.group`, or 0 if that is not known."""
    length, count = (function.shape(each)[attribute(op, "axis")].static for each in (op.operands[0], op.results[0]))
    return length / count if length and count else attribute(op, "usual", 0)


def _add_gradients(
    function: Function, wanted: Sequence[int], results: list[ir.Value], statistics: list[ir.Value]
) -> list[ir.Value]:
    op, shapes = function.op, function.shapes
    block, attrs = op.regions[0].blocks[0], attribute(op, "arg_attrs") or [{} for _ in function.arguments]
    added = [block.add_argument(value.type, op.location) for value in (*statistics, *results)]
    attrs += [{"red.name": f"statistic{number}"} for number in range(len(statistics))]
    attrs += [{"red.name": f"cotangent{number}"} for number in range(len(results))]

    # The ops that tie the new arguments' extents to the old ones' will not all survive, so the ties are written down.
    def in_full(each: Formula) -> Formula:
        if isinstance(each, tuple):
            return each[0], in_full(each[1]), in_full(each[2])
        return shapes.derived.get(int(each[1:]), each) if isinstance(each, str) else each

    symbols = shapes.symbols - len(shapes.derived)
    for own, value in zip(attrs, (*function.arguments, *statistics, *results)):
        extents = [shapes.sizes[value]] if value in shapes.sizes else function.shape(value)
        if value in shapes.sizes or any(extent.symbols for extent in extents):
            own["red.extents"] = to_map([in_full(formula(extent)) for extent in extents], symbols)
    if shapes.assumptions:
        op.attributes["red.assume"] = to_map(shapes.assumptions, symbols)

    with ir.InsertionPoint(function.terminator), op.location:
        for value, stored in zip(statistics, added):
            create("red.saved", [value, stored], [value.type])
        variables = [function.arguments[number] for number in wanted]
        seeds = [create("red.seed", pair, [SEED]).result for pair in zip(results, added[len(statistics) :])]
        gradients = [create("red.gradient", [each, *seeds], [each.type]).result for each in variables]
    op.attributes["arg_attrs"], op.attributes["sym_name"] = (
        to_attribute(attrs),
        to_attribute(f"{function.name}_backward"),
    )
    return gradients


def _return(function: ir.Operation, results: list[ir.Value]) -> None:
    """Makes a function return other values, which are dense."""
    block = function.regions[0].blocks[0]
    old = block.operations[len(block.operations) - 1].operation
    with ir.InsertionPoint(old), old.location:
        create("func.return", results)
    old.erase()
    signature = ir.FunctionType.get([each.type for each in block.arguments], [each.type for each in results])
    function.attributes["function_type"] = ir.TypeAttr.get(signature)
