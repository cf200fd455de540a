"""The ops of the maths level that make, move or mark elements. Above the records are the rules of each, in order."""

from __future__ import annotations

import math
import re

import numpy as np
from mlir import ir

from redsched.dialect.diagnostics import Diagnostic, refuse
from redsched.dialect.ops import philox
from redsched.dialect.ops.checks import agree, check_needed, check_same_type, show
from redsched.dialect.ops.elementwise import FAILED_CHECK, evaluated_as, with_bits_of
from redsched.dialect.ops.loops import REGISTERS
from redsched.dialect.ops.record import Array, OpDefinition, Trait, check_dims, verify_unchanged
from redsched.dialect.shapes.extents import ONE, ZERO, Extent, product, replaced
from redsched.dialect.shapes.inference import Inference
from redsched.dialect.syntax import attribute, dtype_of, is_tensor, static_shape, table_value
from redsched.dtypes import bool_, float32, int32, int64
from redsched.errors import ArgumentError


def _check_extents(op: ir.Operation, given: int) -> None:
    needed = static_shape(op.result).count(None)
    if given not in (0, needed):
        raise refuse(op, f"'{op.name}' has {given} extent operands; give one for each of the {needed} '?', or none")


def _verify_broadcast(op: ir.Operation) -> None:
    source, result = static_shape(op.operands[0]), static_shape(op.result)
    dims = check_dims(op, "dims", len(result))
    if len(dims) != len(source):
        raise refuse(op, f"'dims' has {len(dims)} entries, but the input has rank {len(source)}")
    if not all(size == 1 or agree((size,), (result[dim],)) for size, dim in zip(source, dims)):
        raise refuse(op, f"cannot broadcast {show(source)} to {show(result)} along dims {list(dims)}")
    check_same_type(op)
    _check_extents(op, len(op.operands) - 1)


def _shape_of_broadcast(known: Inference, op: ir.Operation) -> None:
    known.take_extents(op, first=1)
    for extent, dim in zip(known.of[op.operands[0]], attribute(op, "dims")):
        if known.equalities.resolve(extent) != ONE:
            known.unify(op, [extent], [known.of[op.result][dim]])


def _broadcast(op: ir.Operation, shape: tuple[int, ...], x: Array, *extents: Array) -> Array:
    dims = attribute(op, "dims")
    sizes = [x.shape[dims.index(dim)] if dim in dims else 1 for dim in range(len(shape))]
    return np.broadcast_to(x.transpose(np.argsort(dims)).reshape(sizes), shape)


def _verify_iota(op: ir.Operation) -> None:
    check_dims(op, "axis", len(static_shape(op.result)))
    if dtype_of(op.result) not in (int32, int64):
        raise refuse(op, f"'red.iota' gives i32 or i64, not {dtype_of(op.result).mlir}")
    _check_extents(op, len(op.operands))


def _iota(op: ir.Operation, shape: tuple[int, ...], *extents: Array) -> Array:
    return np.broadcast_to(np.indices(shape, dtype_of(op.result).numpy, sparse=True)[attribute(op, "axis")], shape)


def _verify_table(op: ir.Operation) -> None:
    shape, digits, dtype = static_shape(op.result), attribute(op, "bytes"), dtype_of(op.result)
    size = math.prod(each or 0 for each in shape) * dtype.itemsize
    pattern = "(?:0[01])*+" if dtype is bool_ else "(?i)[0-9a-f]*"
    if not size or len(digits) != 2 * size or not re.fullmatch(pattern, digits):
        message = f"a table has a constant shape that is not empty, and 'bytes' the elements of {op.result.type}"
        raise refuse(op, message)


def _verify_gather(op: ir.Operation) -> None:
    source, index = (static_shape(operand) for operand in op.operands)
    (axis,) = check_dims(op, "axis", len(source))
    if dtype_of(op.operands[1]) not in (int32, int64):
        raise refuse(op, f"the index must be i32 or i64, not {dtype_of(op.operands[1]).mlir}")
    if not agree(replaced(source, axis, None), index):
        raise refuse(op, f"the index {show(index)} must match the source {show(source)} except along axis {axis}")
    if not agree(index, static_shape(op.result)):
        raise refuse(op, f"the result must have the index's shape, {show(index)}")
    check_same_type(op)


def _shape_of_gather(known: Inference, op: ir.Operation) -> None:
    known.unify(op, known.of[op.result], known.of[op.operands[1]])
    known.unify_beside(op, attribute(op, "axis"))


def _gather(op: ir.Operation, shape: tuple[int, ...], source: Array, index: Array) -> Array:
    axis, missing = attribute(op, "axis"), np.nan if source.dtype.kind == "f" else 0
    if source.shape[axis] == 0:
        return np.full(shape, missing, source.dtype)
    inside = (index >= (0 if "ids" in op.attributes else -source.shape[axis])) & (index < source.shape[axis])
    return np.where(inside, np.take_along_axis(source, np.where(inside, index, 0), axis), missing).astype(source.dtype)


def _is_alike(a: ir.Value, b: ir.Value) -> bool:
    """Whether both are scalars, or tensors of one shape."""
    return static_shape(a) == static_shape(b) and is_tensor(a) == is_tensor(b)


def _verify_check(op: ir.Operation) -> None:
    holds, value = op.operands
    if dtype_of(holds) is not bool_ or not _is_alike(holds, value):
        raise refuse(op, f"the condition must have the shape of {value.type} and the type i1, not be {holds.type}")
    if value.type != op.result.type or dtype_of(value).is_float:
        raise refuse(op, "'red.check' keeps the type of its value, which is not floating; select NaN for that")


def _check(op: ir.Operation, shape: tuple[int, ...], holds: Array, value: Array) -> Array:
    if not holds.all():
        raise ArgumentError(f"{Diagnostic.at(op.location, '').place}: {FAILED_CHECK}")
    return value


def _verify_slice(op: ir.Operation) -> None:
    source, result, start = static_shape(op.operands[0]), static_shape(op.result), attribute(op, "start")
    (axis,) = check_dims(op, "axis", len(source))
    if not agree(replaced(source, axis, None), result):
        raise refuse(op, f"the result {show(result)} must match the input {show(source)} except along axis {axis}")
    size, length = source[axis], result[axis]
    if len(op.operands) not in (1, 3) or (length is None and len(op.operands) == 1):
        raise refuse(op, "a slice has no bounds or two, an offset and a length; one of run-time length needs them")
    if size is not None and length is not None and len(op.operands) == 1 and start + length > size:
        raise refuse(op, f"cannot take {show((length,))} elements from {start} on of an axis of {show((size,))}")
    check_same_type(op)


def _shape_of_slice(known: Inference, op: ir.Operation) -> None:
    axis, equalities = attribute(op, "axis"), known.equalities
    whole, length = known.of[op.operands[0]][axis], known.of[op.result][axis]
    known.unify_beside(op, axis)
    offset, given = known.extent_operands(op, first=1) or (ZERO, length)
    known.unify(op, [length], [given])
    start = known.slice_starts[op.result] = equalities.add(Extent(attribute(op, "start")), offset)
    rest = known.slice_rests[op.result] = equalities.subtract(whole, equalities.add(start, length))
    known.assumed += [start, length, rest]


def _slice(op: ir.Operation, shape: tuple[int, ...], x: Array, offset: Array = 0, length: Array = None) -> Array:
    axis = attribute(op, "axis")
    return x.take(attribute(op, "start") + offset + np.arange(shape[axis]), axis)


def _verify_reshape(op: ir.Operation) -> None:
    shapes = static_shape(op.operands[0]), static_shape(op.result)
    before, after = (math.prod(size for size in shape if size is not None) for shape in shapes)
    if None not in shapes[0] + shapes[1] and before != after:
        raise refuse(op, f"cannot reshape {before} elements into {after}")
    check_same_type(op)
    _check_extents(op, len(op.operands) - 1)


def _shape_of_reshape(known: Inference, op: ir.Operation) -> None:
    known.take_extents(op, first=1)
    before, after = known.open_extents(op.operands[0]), known.open_extents(op.result)
    if len(op.operands) == 1 and len(before) == len(after) > 1:
        known.unify(op, before, after)
    known.unify(op, [product(known.of[op.operands[0]])], [product(known.of[op.result])])


def _verify_concat(op: ir.Operation) -> None:
    shapes = [static_shape(value) for value in (*op.operands, op.result)]
    (axis,) = check_dims(op, "axis", len(shapes[2]))
    others = replaced(shapes[2], axis, None)
    first, second, total = (shape[axis] if agree(others, shape) else -1 for shape in shapes)
    if -1 in (first, second) or (None not in (first, second, total) and (first or 0) + (second or 0) != total):
        raise refuse(op, f"{show(shapes[0])} and {show(shapes[1])} along axis {axis} do not make {show(shapes[2])}")
    if len({dtype_of(value) for value in (*op.operands, op.result)}) > 1:
        raise refuse(op, "'red.concat' takes and gives one type of element; convert with an arith op")


def _shape_of_concat(known: Inference, op: ir.Operation) -> None:
    axis, parts = attribute(op, "axis"), [known.of[each] for each in op.operands]
    total = known.equalities.add(*(part[axis] for part in parts))
    for part in parts:
        known.unify(op, replaced(part, axis, total), known.of[op.result])
    known.assumed += [known.equalities.subtract(part[axis], ONE) for part in parts if part[axis] != ZERO]


def _verify_bitcast(op: ir.Operation) -> None:
    source, result = op.operands[0], op.result
    dtypes = dtype_of(source), dtype_of(result)
    if not _is_alike(source, result) or bool_ in dtypes or dtypes[0].itemsize != dtypes[1].itemsize:
        message = f"keeps the shape and the size of each element, so {source.type} cannot be {result.type}"
        raise refuse(op, f"'red.bitcast' {message}")


def _verify_random(op: ir.Operation) -> None:
    shape = static_shape(op.result)
    are_keys = all(dtype_of(key) is int64 and static_shape(key) == shape for key in op.operands)
    if not are_keys or dtype_of(op.result) is not float32:
        raise refuse(op, "'red.random' takes two tensors of i64, and gives one of f32, all of one shape")
    if attribute(op, "rows") > len(shape):
        raise refuse(op, f"'rows' is {attribute(op, 'rows')}, but the result has {len(shape)} dimensions")


def _random(op: ir.Operation, shape: tuple[int, ...], seed: Array, offset: Array) -> Array:
    row = shape[attribute(op, "rows") :]
    return philox.uniform(seed, offset, np.arange(math.prod(row)).reshape(row))


def _verify_when(op: ir.Operation) -> None:
    predicate, *choices = op.operands
    if static_shape(predicate) or dtype_of(predicate) is not bool_:
        raise refuse(op, f"the predicate must be a tensor<i1>, not {predicate.type}; arith.select chooses by element")
    if any(choice.type != op.result.type for choice in choices):
        raise refuse(op, f"both choices must have the result's type, {op.result.type}")


def _verify_cut(op: ir.Operation) -> None:
    verify_unchanged(op)
    check_needed(op, list(op.operands)[1:])


MOVING_OPS = (
    OpDefinition(
        "broadcast",
        "Repeats a tensor or a scalar. Dimension i of `input` becomes dimension `dims[i]`, stretched if it is 1. "
        "`dims` in another order transposes.",
        {"input": "any", "extents": "variadic index"},
        {"result": "tensor"},
        {"dims": "integers"},
        verify=_verify_broadcast,
        shape=_shape_of_broadcast,
        meaning=_broadcast,
        traits=Trait.REPEATS,
    ),
    OpDefinition(
        "iota",
        "Each element is its own index along `axis`.",
        {"extents": "variadic index"},
        {"result": "tensor"},
        {"axis": "size"},
        verify=_verify_iota,
        shape=lambda known, op: known.take_extents(op, first=0),
        meaning=_iota,
    ),
    OpDefinition(
        "table",
        "Constant elements, which become part of the PTX. `bytes` holds them in hexadecimal, in row-major order, each "
        "with its lowest byte first.",
        results={"result": "tensor"},
        required={"bytes": "string"},
        verify=_verify_table,
        meaning=lambda op, shape: table_value(op).astype(evaluated_as(dtype_of(op.result))),
    ),
    OpDefinition(
        "gather",
        "Picks from `source` along `axis`, as `take_along_axis` does. A negative index wraps; one out of range "
        "gives NaN, or 0 for integers. A `red.check` makes that an error. With `ids`, a negative index is out of "
        "range too, and `sorted`, `few` and `usual` are as for the `red.group` that is its gradient.",
        {"source": "tensor", "index": "tensor"},
        {"result": "tensor"},
        {"axis": "size"},
        {"ids": "flag", "sorted": "flag", "few": "flag", "usual": "few"},
        derivative=lambda op, g: [op.scattered(g)],
        verify=_verify_gather,
        shape=_shape_of_gather,
        meaning=_gather,
        traits=Trait.PICKS | Trait.SAME_BITS,
    ),
    OpDefinition(
        "check",
        "`value`, which is not of a floating type. An element that is used where `holds` is false is an error: the "
        "simulator raises it, and a GPU stops with a device-side assertion.",
        {"holds": "any", "value": "any"},
        {"result": "any"},
        verify=_verify_check,
        meaning=_check,
    ),
    OpDefinition(
        "slice",
        "As many consecutive elements along `axis` as the result has, from `start` on. With `bounds`, which "
        "are a run-time offset and length, it has that length and begins at `start` plus the offset. That it lies "
        "within its input is a guard of each call.",
        {"input": "tensor", "bounds": "variadic index"},
        {"result": "tensor"},
        {"axis": "size", "start": "size"},
        derivative=lambda op, g: [op.padded(g)],
        verify=_verify_slice,
        shape=_shape_of_slice,
        meaning=_slice,
        traits=Trait.PICKS | Trait.SAME_BITS,
    ),
    OpDefinition(
        "reshape",
        "The same elements in row-major order, in another shape.",
        {"input": "tensor", "extents": "variadic index"},
        {"result": "tensor"},
        derivative=lambda op, g: [op.reshaped(g)],
        verify=_verify_reshape,
        shape=_shape_of_reshape,
        meaning=lambda op, shape, x, *extents: x.reshape(shape),
        traits=Trait.REPEATS,
    ),
    OpDefinition(
        "concat",
        "`first`, followed along `axis` by `second`.",
        {"first": "tensor", "second": "tensor"},
        {"result": "tensor"},
        {"axis": "size"},
        derivative=lambda op, g: op.parts(g),
        verify=_verify_concat,
        shape=_shape_of_concat,
        meaning=lambda op, shape, *parts: np.concatenate(parts, attribute(op, "axis")),
        traits=Trait.KEEPS_ERROR | Trait.SAME_BITS,
    ),
    OpDefinition(
        "bitcast",
        "The bits of each element, as another type of that size. Unlike `arith.bitcast`, it takes unsigned types.",
        {"input": "any"},
        {"result": "any"},
        verify=_verify_bitcast,
        meaning=lambda op, shape, x: with_bits_of(x, dtype_of(op.operands[0]), dtype_of(op.result)),
        traits=Trait.STEPS,
    ),
    OpDefinition(
        "random",
        "Uniform f32 values between 0 and 1, from Philox4x32-10. Each depends on its elements of `seed` and `offset`, "
        "which are i64, and on its row-major position within the dimensions after the first `rows`.",
        {"seed": "tensor", "offset": "tensor"},
        {"result": "tensor"},
        {"rows": "size"},
        verify=_verify_random,
        meaning=_random,
    ),
    OpDefinition(
        "when",
        "`value` if the `predicate` holds, and `otherwise` if not. The predicate is one i1 for the whole launch. Where "
        "each result of a kernel is such a choice and is written over its `otherwise`, a false predicate ends the "
        "kernel before it touches them.",
        {"predicate": "any", "value": "any", "otherwise": "any"},
        {"result": "any"},
        derivative=lambda op, g: [None, g.where(holds := op.operands[0].broadcast((), g.shape)), g.where(~holds)],
        verify=_verify_when,
        meaning=lambda op, shape, predicate, value, otherwise: value if predicate else otherwise,
        traits=Trait.KEEPS_ERROR,
    ),
    OpDefinition(
        "cut",
        "Its input, stored by one kernel and loaded by later ones. Where `needed` is false, no element of it "
        "matters, and that kernel may do nothing.",
        {"input": "tensor", "needed": "optional tensor"},
        {"result": "tensor"},
        optional={"reason": "string"},
        derivative=lambda op, g: [g],
        verify=_verify_cut,
        meaning=lambda op, shape, x, *needed: x,
        traits=Trait.REPEATS,
    ),
    OpDefinition(
        "read",
        "A register of the launch. Each reads 0 in an ordinary launch.",
        results={"value": "i32"},
        required={"register": REGISTERS},
        meaning=lambda op, shape: np.int32(0),
    ),
)
