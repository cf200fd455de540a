"""The reference evaluator: the maths level, in NumPy and float64. It knows nothing of schedules or kernels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from mlir import ir

from redsched import plan
from redsched.dialect import elementwise, selection
from redsched.dialect.context import mlir_context
from redsched.dialect.diagnostics import Diagnostic, refuse
from redsched.dialect.function import Function, is_lowered
from redsched.dialect.lowered import philox
from redsched.dialect.methods import SATURATING, method_of
from redsched.dialect.reductions import reduction_of
from redsched.dialect.shapes.formulas import formula
from redsched.dialect.syntax import attribute, dtype_of, splat_value, table_value
from redsched.dtypes import DType
from redsched.errors import ArgumentError

Array = Any


def evaluate(op: ir.Operation, arguments: Sequence[Any]) -> list[Array]:
    """The results of a `func.func`. Floating values are float64, and are rounded only where the IR truncates them."""
    with mlir_context(), np.errstate(all="ignore"):
        if is_lowered(op):
            raise refuse(op, "a lowered function has no maths left to evaluate")
        function = Function(op)
        values = {}
        for buffer, argument in zip(function.inputs, arguments):
            stored = np.asarray(argument)
            stored = stored.view(buffer.dtype.numpy) if buffer.shape else buffer.dtype.round(stored)
            values[buffer.value] = stored.astype(_wide(buffer.dtype))
        symbols = _solve_symbols(function, values)
        last_use = {operand: child for child in (*function.ops, function.terminator) for operand in child.operands}
        for child in function.ops:
            shape = tuple(extent.evaluate(symbols) for extent in function.shape(child.results[0]))
            results = _apply(child, [values[operand] for operand in child.operands], shape)
            values |= zip(child.results, map(np.asarray, results))
            for operand in set(child.operands):
                if last_use[operand] == child:
                    del values[operand]
        return [np.array(values[result]) for result in function.results]


def _solve_symbols(function: Function, arguments: dict[ir.Value, Array]) -> list[int]:
    """Returns the value of each symbol. Those that no argument gives are 1: partials make one group."""
    pairs = [pair for value, array in arguments.items() for pair in zip(function.shape(value), array.shape)]
    pairs += [(size, int(arguments[value])) for value, size in function.shapes.sizes.items()]
    known = {f"given{index}": size for index, (_, size) in enumerate(pairs)}
    equations = [(formula(extent), name) for (extent, _), name in zip(pairs, known)]
    for name, value in plan.solve(
        equations, [(f"s{number}", each) for number, each in function.shapes.derived.items()]
    ):
        known[name] = plan.evaluate(value, known)
    return [known.get(f"s{number}", 1) for number in range(function.symbols)]


def _wide(dtype: DType) -> np.dtype[Any]:
    return np.dtype(np.float64) if dtype.is_float else dtype.numpy


def _apply(op: ir.Operation, operands: list[Array], shape: tuple[int, ...]) -> Sequence[Array]:
    dtype = dtype_of(op.results[0])
    result: Array
    match op.name:
        case "red.reduce":
            return _reduce(op, *operands)
        case "red.scan" | "red.topk" | "red.cutoff" | "red.search":
            return _along_one_axis(op, operands, shape)
        case "red.partial":
            result = _reduce(op, operands[0])[0][None]
        case "red.broadcast":
            dims = attribute(op, "dims")
            sizes = [operands[0].shape[dims.index(dim)] if dim in dims else 1 for dim in range(len(shape))]
            result = np.broadcast_to(operands[0].transpose(np.argsort(dims)).reshape(sizes), shape)
        case "red.iota":
            axis = attribute(op, "axis")
            numbers = np.arange(shape[axis], dtype=dtype.numpy)
            result = np.broadcast_to(numbers.reshape(-1, *[1] * (len(shape) - axis - 1)), shape)
        case "red.table":
            result = table_value(op).astype(_wide(dtype))
        case "red.gather":
            result = _gather(operands[0], operands[1], attribute(op, "axis"))
        case "red.slice":
            axis = attribute(op, "axis")
            result = operands[0].take(attribute(op, "start") + sum(operands[1:2]) + np.arange(shape[axis]), axis)
        case "red.reshape" | "red.cut":
            result = operands[0].reshape(shape)
        case "red.concat":
            result = np.concatenate(operands, attribute(op, "axis"))
        case "red.bitcast":
            result = operands[0].astype(dtype_of(op.operands[0]).numpy).view(dtype.numpy).astype(_wide(dtype))
        case "red.random":
            row = shape[attribute(op, "rows") :]
            result = philox.uniform(operands[0], operands[1], np.arange(math.prod(row)).reshape(row))
        case "red.when":
            result = operands[1] if operands[0] else operands[2]
        case "red.check":
            if not operands[0].all():
                raise ArgumentError(f"{Diagnostic.at(op.location, '').place}: {elementwise.FAILED_CHECK}")
            result = operands[1]
        case "red.read":
            result = np.int32(0)  # there is no launch
        case "tensor.dim":
            result = np.int64(operands[0].shape[operands[1]])
        case "arith.constant":
            result = np.full(shape, splat_value(op)).astype(_wide(dtype))
        case "arith.truncf":
            result = dtype.round(operands[0], method_of(op) == SATURATING).astype(np.float64)
        case name if name in elementwise.CASTS:
            result = elementwise.cast(name, operands[0], _wide(dtype))
        case name if name in elementwise.COMPARISONS:
            result = elementwise.compare(name, attribute(op, "predicate"), *operands)
        case name:
            result = elementwise.FUNCTIONS[name](*operands)
    return [result]


def _reduce(op: ir.Operation, *operands: Array) -> Sequence[Array]:
    axes = attribute(op, "axes")

    def as_rows(x: Array) -> Array:
        rows = np.moveaxis(x, axes, range(-len(axes), 0))
        return rows.reshape(*rows.shape[: -len(axes)], math.prod(rows.shape[-len(axes) :]))

    return reduction_of(op).meaning(*(as_rows(x) if x.ndim == operands[0].ndim else x for x in operands))


def _along_one_axis(op: ir.Operation, operands: list[Array], shape: tuple[int, ...]) -> Sequence[Array]:
    (axis,), step = attribute(op, "axes"), -1 if "reverse" in op.attributes else 1
    rows = [np.moveaxis(x, axis, -1)[..., ::step] if x.ndim == operands[0].ndim else x for x in operands]
    if op.name in ("red.cutoff", "red.search"):
        return [selection.cutoff(*rows)] if op.name == "red.cutoff" else selection.search(*rows)
    running = reduction_of(op).running if op.name == "red.scan" else None
    results = running(*rows) if running else [selection.topk(rows[0], shape[axis], "smallest" in op.attributes)]
    return [np.moveaxis(each[..., ::step], -1, axis) for each in results]


def _gather(source: Array, index: Array, axis: int) -> Array:
    size, missing = source.shape[axis], np.nan if source.dtype.kind == "f" else 0
    inside = (-size <= index) & (index < size)
    if size == 0:
        return np.full(index.shape, missing, source.dtype)
    return np.where(inside, np.take_along_axis(source, np.where(inside, index, 0), axis), missing).astype(source.dtype)
