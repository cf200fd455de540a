"""The reference evaluator: the maths level, in NumPy and float64. It knows nothing of schedules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from mlir import ir

from redsched import plan
from redsched.dialect.context import mlir_context
from redsched.dialect.definition import OPS
from redsched.dialect.diagnostics import refuse
from redsched.dialect.function import Function, Signature, is_lowered, is_outlined
from redsched.dialect.methods import SATURATING, method_of
from redsched.dialect.ops.elementwise import evaluated_as, meaning_of
from redsched.dialect.ops.record import Array
from redsched.dialect.shapes.formulas import formula
from redsched.dialect.syntax import attribute, dtype_of, splat_value
from redsched.kernels.host import Host
from redsched.testing.kernel_reference import evaluate_kernels


def evaluate(op: ir.Operation, arguments: Sequence[Any]) -> list[Array]:
    """The results of a `func.func`. Floating values are float64, and are rounded only where the IR truncates them."""
    with mlir_context(), np.errstate(all="ignore"):
        if is_lowered(op):
            raise refuse(op, "a lowered function has no maths left to evaluate")
        function = Host(op) if is_outlined(op) else Function(op)
        values = {}
        for buffer, argument in zip(function.inputs, arguments):
            stored = np.asarray(argument)
            stored = stored.view(buffer.dtype.numpy) if buffer.shape else buffer.dtype.round(stored)
            values[buffer.value] = stored.astype(evaluated_as(buffer.dtype))
        symbols = _solve_symbols(function, values)
        if isinstance(function, Host):
            return evaluate_kernels(function, values, symbols)
        last_use = {operand: child for child in (*function.ops, function.terminator) for operand in child.operands}
        for child in function.ops:
            shape = tuple(extent.evaluate(symbols) for extent in function.shape(child.results[0]))
            results = _apply(child, [values[operand] for operand in child.operands], shape)
            values |= zip(child.results, map(np.asarray, results if isinstance(results, list) else [results]))
            for operand in set(child.operands):
                if last_use[operand] == child:
                    del values[operand]
        return [np.array(values[result]) for result in function.results]


def _solve_symbols(function: Signature, arguments: dict[ir.Value, Array]) -> list[int]:
    """Returns the value of each symbol. Those that no argument gives are 1: partials make one group."""
    pairs = [pair for value, array in arguments.items() for pair in zip(function.shape(value), array.shape)]
    pairs += [(size, int(arguments[value])) for value, size in function.sizes.items()]
    known = {f"given{index}": size for index, (_, size) in enumerate(pairs)}
    equations = [(formula(extent), name) for (extent, _), name in zip(pairs, known)]
    for name, value in plan.solve(equations, function.derived):
        known[name] = plan.evaluate(value, known)
    return [known.get(f"s{number}", 1) for number in range(function.symbols)]


def _apply(op: ir.Operation, operands: list[Array], shape: tuple[int, ...]) -> Any:
    """Returns the result of an op, or a list of them."""
    dtype = dtype_of(op.results[0])
    if op.name in OPS and (meaning := OPS[op.name].meaning):
        return meaning(op, shape, *operands)
    if op.name == "tensor.dim":
        return np.int64(operands[0].shape[operands[1]])
    if op.name == "arith.constant":
        return np.full(shape, splat_value(op)).astype(evaluated_as(dtype))
    if op.name == "arith.truncf":
        return dtype.round(operands[0], method_of(op) == SATURATING).astype(np.float64)
    return meaning_of(op.name, evaluated_as(dtype), attribute(op, "predicate"))(*operands)
