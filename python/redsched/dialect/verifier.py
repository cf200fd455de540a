"""The rules of the `red` dialect that IRDL cannot state."""

from __future__ import annotations

import difflib
import math
import re
from collections.abc import Callable, Iterable
from typing import Any

from mlir import ir

from redsched.dialect.definition import OPS
from redsched.dialect.diagnostics import refuse
from redsched.dialect.ops.lowered import KERNEL_OPS
from redsched.dialect.ops.record import Kind, check_dims, verify_unchanged
from redsched.dialect.reductions import CUSTOM, Reduction, reduction_of
from redsched.dialect.selection import MOST_SELECTED
from redsched.dialect.syntax import (
    FLAG,
    attribute,
    attributes,
    descendants,
    dtype_of,
    is_tensor,
    producer,
    static_shape,
)
from redsched.dtypes import DType, bool_, float32, float64, int32, int64

_KINDS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "string": ("a string", lambda v: isinstance(v, str)),
    "count": ("a positive integer", lambda v: type(v) is int and v > 0),
    "few": ("an integer from 1 to 65535", lambda v: type(v) is int and 0 < v < 2**16),
    "size": ("an integer of 0 or more", lambda v: type(v) is int and v >= 0),
    "integers": ("an array<i64: ...>", lambda v: isinstance(v, tuple)),
    "triple": ("an array<i64: x, y, z> of positive sizes", lambda v: type(v) is tuple and len(v) == 3 and min(v) > 0),
    "strings": ("a list of strings", lambda v: isinstance(v, list) and all(isinstance(s, str) for s in v)),
    "map": ("an affine map of symbols", lambda v: isinstance(v, ir.AffineMapAttr) and v.value.n_dims == 0),
    "symbol": ("a symbol", lambda v: isinstance(v, ir.SymbolRefAttr)),
    "flag": ("given without a value", lambda v: v is FLAG),
}
_IN_KERNELS = {f"red.{op.name}" for op in KERNEL_OPS} - {"red.alloc"}


def verify(module: ir.Operation) -> None:
    """Raises a located error at the first `red` op that breaks a rule."""
    for op in descendants(module, "red."):
        _verify_attributes(op)
        _verify_parent(op)
        if rule := OPS[op.name].verify or _RULES.get(op.name):
            rule(op)


def suggest(name: str, known: Iterable[str]) -> str:
    """The tail of a message about a `name` that is not among those `known`."""
    known = list(known)
    close = difflib.get_close_matches(name, known, n=1)
    return f"did you mean '{close[0]}'?" if close else f"known: {', '.join(known) or 'none'}"


def describe_kind(kind: Kind) -> str:
    return _KINDS[kind][0] if isinstance(kind, str) else "one of " + ", ".join(kind)


def check_kind(where: ir.Operation, name: str, value: Any, kind: Kind) -> None:
    if isinstance(kind, tuple):
        if value not in kind:
            raise refuse(where, f"'{name}' cannot be {value!r}; {suggest(str(value), kind)}")
    elif not _KINDS[kind][1](value):
        raise refuse(where, f"'{name}' of '{where.name}' must be {_KINDS[kind][0]}")


def _verify_attributes(op: ir.Operation) -> None:
    known = OPS[op.name].required | OPS[op.name].optional
    for name, value in attributes(op).items():
        if name in known:
            check_kind(op, name, value, known[name])
        elif "." not in name or name.startswith("red."):  # other dialects may leave their own marks
            raise refuse(op, f"'{op.name}' has no attribute '{name}'; {suggest(name, known)}")


def _verify_parent(op: ir.Operation) -> None:
    parent = op.parent
    if op.name not in _IN_KERNELS:
        if parent.name != "func.func":
            raise refuse(op, f"'{op.name}' must stand directly in a func.func")
        return
    while parent is not None and parent.name != "gpu.func":
        parent = parent.parent
    if parent is None:
        raise refuse(op, f"'{op.name}' must stand in a gpu.func")


def _check_same_type(op: ir.Operation) -> None:
    source, result = dtype_of(op.operands[0]), dtype_of(op.results[0])
    if source is not result:
        raise refuse(op, f"'{op.name}' cannot turn {source.mlir} into {result.mlir}; convert with an arith op")


def _check_extents(op: ir.Operation, given: int) -> None:
    needed = static_shape(op.result).count(None)
    if given not in (0, needed):
        raise refuse(op, f"'{op.name}' has {given} extent operands; give one for each of the {needed} '?', or none")


def _agree(a: tuple[int | None, ...], b: tuple[int | None, ...]) -> bool:
    return len(a) == len(b) and all(x == y or None in (x, y) for x, y in zip(a, b))


def _show(shape: tuple[int | None, ...]) -> str:
    return "[" + ", ".join("?" if size is None else str(size) for size in shape) + "]"


def _is_small_integer(dtype: DType) -> bool:
    return dtype.kind == "i" and dtype is not dtype.compute


def _checked_kind(op: ir.Operation) -> Reduction:
    is_custom = attribute(op, "kind") == CUSTOM
    if ("combine" in op.attributes, "identity" in op.attributes) != (is_custom, is_custom):
        raise refuse(op, f"'combine' and 'identity' go together, and only with the kind '{CUSTOM}'")
    if is_custom:
        _check_wide(op, op.operands[0])
        if any(value.type != op.operands[0].type for value in op.operands):
            raise refuse(op, f"the entries of a tuple must all have one type, such as {op.operands[0].type}")
    try:
        return reduction_of(op)
    except ValueError as error:
        raise refuse(op, f"'combine' or 'identity' is not the body of such a function: {error}") from None


def _check_wide(op: ir.Operation, value: ir.Value) -> None:
    if dtype_of(value) not in (float32, float64, int32, int64):
        raise refuse(op, f"'{op.name}' takes f32, f64, i32 or i64, not {dtype_of(value).mlir}; convert the input first")


def _one_axis(op: ir.Operation) -> tuple[int, tuple[int | None, ...]]:
    """Returns the axis of an op that works along one, and the shape of its input."""
    if not op.operands or len(axes := check_dims(op, "axes", len(static_shape(op.operands[0])))) != 1:
        raise refuse(op, f"'{op.name}' takes an input, and works along one axis of it")
    _check_wide(op, op.operands[0])
    return axes[0], static_shape(op.operands[0])


def _verify_scan(op: ir.Operation) -> None:
    _one_axis(op)
    kind, types = _checked_kind(op), [value.type for value in op.operands]
    if [value.type for value in op.results] != types or len(types) != len(kind.accumulators):
        raise refuse(op, f"a '{kind}' scan takes and gives {len(kind.accumulators)} tensor(s), all of one type")
    if dtype_of(op.operands[0]).kind not in kind.takes:
        raise refuse(op, f"a '{kind}' scan cannot take {dtype_of(op.operands[0]).mlir}; convert the input first")


def _verify_topk(op: ir.Operation) -> None:
    (axis, shape), result = _one_axis(op), static_shape(op.result)
    if dtype_of(op.result) is not int64 or not _agree((*shape[:axis], None, *shape[axis + 1 :]), result):
        raise refuse(op, f"the result must be i64, and match the input {_show(shape)} except along axis {axis}")
    most = min(MOST_SELECTED, MOST_SELECTED if shape[axis] is None else shape[axis] or 0)
    if (count := result[axis]) is None or count > most:
        raise refuse(op, f"this takes a constant number of elements, at most {most}, not {_show((count,))}")


def _verify_weighing(op: ir.Operation) -> None:
    """A cutoff or a search."""
    (axis, shape), (source, amount, *weights) = _one_axis(op), op.operands
    kept, is_search = (*shape[:axis], *shape[axis + 1 :]), op.name == "red.search"
    if not all(_agree(kept, static_shape(value)) for value in (amount, *op.results)) or shape[axis] == 0:
        raise refuse(op, f"the axis must have elements, and the amount and the results the shape {_show(kept)}")
    for value in weights:
        _check_wide(op, value)
        if not _agree(shape, static_shape(value)):
            raise refuse(op, f"the weights must have the shape {_show(shape)}")
    if is_search and any(dtype_of(value) is not int32 for value in (*op.operands, *op.results)):
        raise refuse(op, "'red.search' takes and gives only i32")
    if not is_search and (dtype_of(amount), dtype_of(op.result)) != (float64, dtype_of(source)):
        raise refuse(op, "the amount must be f64, and the result must have the input's type")


def _verify_reduce(op: ir.Operation) -> None:
    kind, shape, dtype = _checked_kind(op), static_shape(op.operands[0]), dtype_of(op.operands[0])
    axes = check_dims(op, "axes", len(shape))
    if not axes or list(axes) != sorted(axes):
        raise refuse(op, f"'axes' is {list(axes)}, but must name at least one dimension, in increasing order")
    if len(op.results) not in kind.results:
        raise refuse(op, f"a '{kind}' reduction has {kind.results[0]} result(s), not {len(op.results)}")
    if dtype.kind not in kind.takes or _is_small_integer(dtype):
        raise refuse(op, f"a '{kind}' reduction cannot take {dtype.mlir}; convert the input first")
    expected = kind.result_type(dtype)
    kept = tuple(size for dim, size in enumerate(shape) if dim not in axes)
    if dtype_of(op.results[0]) is not expected or not _agree(kept, static_shape(op.results[0])):
        raise refuse(op, f"the result must have shape {_show(kept)} and type {expected.mlir}, not {op.results[0].type}")
    if not kind.definition and [value.type for value in op.operands][1:] != [op.results[0].type] * kind.has_parameter:
        raise refuse(
            op, f"a '{kind}' reduction takes {'one' if kind.has_parameter else 'no'} parameter, of its result's type"
        )
    if kind.empty is None and any(shape[dim] == 0 for dim in axes):
        raise refuse(op, f"'{kind}' over an empty axis has no value")


def _verify_partial(op: ir.Operation) -> None:
    shape, axes = static_shape(op.operands[0]), attribute(op, "axes")
    if not axes or axes[0] < 0 or axes != tuple(range(axes[0], min(axes[-1] + 1, len(shape) - 1))):
        raise refuse(op, f"'axes' is {list(axes)}, but must name consecutive dimensions, and not the last")
    wanted = None, *(size for dim, size in enumerate(shape) if dim not in axes)
    if static_shape(op.result) != wanted:
        raise refuse(op, f"the result must have shape {_show(wanted)}")
    dtype = dtype_of(op.result)
    if dtype is not dtype.compute or dtype.kind not in reduction_of(op).takes:
        raise refuse(op, f"partials of a '{attribute(op, 'kind')}' cannot be kept in {dtype.mlir}")
    if [use.owner.operation.name for use in op.result.uses] != ["red.cut"]:
        raise refuse(op, "partials go to one 'red.cut', and nowhere else")
    _check_same_type(op)


def _verify_broadcast(op: ir.Operation) -> None:
    source, result = static_shape(op.operands[0]), static_shape(op.result)
    dims = check_dims(op, "dims", len(result))
    if len(dims) != len(source):
        raise refuse(op, f"'dims' has {len(dims)} entries, but the input has rank {len(source)}")
    if not all(size == 1 or _agree((size,), (result[dim],)) for size, dim in zip(source, dims)):
        raise refuse(op, f"cannot broadcast {_show(source)} to {_show(result)} along dims {list(dims)}")
    _check_same_type(op)
    _check_extents(op, len(op.operands) - 1)


def _verify_iota(op: ir.Operation) -> None:
    check_dims(op, "axis", len(static_shape(op.result)))
    if dtype_of(op.result) not in (int32, int64):
        raise refuse(op, f"'red.iota' gives i32 or i64, not {dtype_of(op.result).mlir}")
    _check_extents(op, len(op.operands))


def _verify_table(op: ir.Operation) -> None:
    shape, digits, dtype = static_shape(op.result), attribute(op, "bytes"), dtype_of(op.result)
    size = math.prod(each or 0 for each in shape) * dtype.itemsize
    if (
        not size
        or len(digits) != 2 * size
        or not re.fullmatch("(?:0[01])*+" if dtype is bool_ else "(?i)[0-9a-f]*", digits)
    ):
        raise refuse(
            op, f"a table has a constant shape that is not empty, and 'bytes' the elements of {op.result.type}"
        )


def _verify_gather(op: ir.Operation) -> None:
    source, index = (static_shape(operand) for operand in op.operands)
    (axis,) = check_dims(op, "axis", len(source))
    if dtype_of(op.operands[1]) not in (int32, int64):
        raise refuse(op, f"the index must be i32 or i64, not {dtype_of(op.operands[1]).mlir}")
    if not _agree((*source[:axis], None, *source[axis + 1 :]), index):
        raise refuse(op, f"the index {_show(index)} must match the source {_show(source)} except along axis {axis}")
    if not _agree(index, static_shape(op.result)):
        raise refuse(op, f"the result must have the index's shape, {_show(index)}")
    _check_same_type(op)


def _verify_slice(op: ir.Operation) -> None:
    source, result, start = static_shape(op.operands[0]), static_shape(op.result), attribute(op, "start")
    (axis,) = check_dims(op, "axis", len(source))
    if not _agree((*source[:axis], None, *source[axis + 1 :]), result):
        raise refuse(op, f"the result {_show(result)} must match the input {_show(source)} except along axis {axis}")
    size, length = source[axis], result[axis]
    if len(op.operands) not in (1, 3) or (length is None and len(op.operands) == 1):
        raise refuse(op, "a slice has no bounds or two, an offset and a length; one of run-time length needs them")
    if size is not None and length is not None and len(op.operands) == 1 and start + length > size:
        raise refuse(op, f"cannot take {_show((length,))} elements from {start} on of an axis of {_show((size,))}")
    _check_same_type(op)


def _verify_reshape(op: ir.Operation) -> None:
    shapes = static_shape(op.operands[0]), static_shape(op.result)
    before, after = (math.prod(size for size in shape if size is not None) for shape in shapes)
    if None not in shapes[0] + shapes[1] and before != after:
        raise refuse(op, f"cannot reshape {before} elements into {after}")
    _check_same_type(op)
    _check_extents(op, len(op.operands) - 1)


def _verify_concat(op: ir.Operation) -> None:
    shapes = [static_shape(value) for value in (*op.operands, op.result)]
    (axis,) = check_dims(op, "axis", len(shapes[2]))
    others = (*shapes[2][:axis], None, *shapes[2][axis + 1 :])
    first, second, total = (shape[axis] if _agree(others, shape) else -1 for shape in shapes)
    if -1 in (first, second) or (None not in (first, second, total) and (first or 0) + (second or 0) != total):
        raise refuse(op, f"{_show(shapes[0])} and {_show(shapes[1])} along axis {axis} do not make {_show(shapes[2])}")
    if len({dtype_of(value) for value in (*op.operands, op.result)}) > 1:
        raise refuse(op, "'red.concat' takes and gives one type of element; convert with an arith op")


def _verify_bitcast(op: ir.Operation) -> None:
    source, result = op.operands[0], op.result
    dtypes = dtype_of(source), dtype_of(result)
    is_alike = static_shape(source) == static_shape(result) and is_tensor(source) == is_tensor(result)
    if not is_alike or bool_ in dtypes or dtypes[0].itemsize != dtypes[1].itemsize:
        raise refuse(
            op, f"'red.bitcast' keeps the shape and the size of each element, so {source.type} cannot be {result.type}"
        )


def _verify_check(op: ir.Operation) -> None:
    holds, value = op.operands
    if dtype_of(holds) is not bool_ or (static_shape(holds), is_tensor(holds)) != (
        static_shape(value),
        is_tensor(value),
    ):
        raise refuse(op, f"the condition must have the shape of {value.type} and the type i1, not be {holds.type}")
    if value.type != op.result.type or dtype_of(value).is_float:
        raise refuse(op, "'red.check' keeps the type of its value, which is not floating; select NaN for that")


def _verify_random(op: ir.Operation) -> None:
    shape = static_shape(op.result)
    if (
        any(dtype_of(key) is not int64 or static_shape(key) != shape for key in op.operands)
        or dtype_of(op.result) is not float32
    ):
        raise refuse(op, "'red.random' takes two tensors of i64, and gives one of f32, all of one shape")
    if attribute(op, "rows") > len(shape):
        raise refuse(op, f"'rows' is {attribute(op, 'rows')}, but the result has {len(shape)} dimensions")


def _verify_when(op: ir.Operation) -> None:
    predicate, *choices = op.operands
    if static_shape(predicate) or dtype_of(predicate) is not bool_:
        raise refuse(op, f"the predicate must be a tensor<i1>, not {predicate.type}; arith.select chooses by element")
    if any(choice.type != op.result.type for choice in choices):
        raise refuse(op, f"both choices must have the result's type, {op.result.type}")


def _verify_seed(op: ir.Operation) -> None:
    value, gradient = op.operands
    if not (dtype_of(value).is_float and dtype_of(gradient).is_float and _agree(*map(static_shape, op.operands))):
        raise refuse(op, f"a seed is two tensors of floats of one shape, not {value.type} and {gradient.type}")


def _verify_gradient(op: ir.Operation) -> None:
    variable, *seeds = op.operands
    verify_unchanged(op)
    if not dtype_of(variable).is_float or (producer(variable) and not producer(variable, "red.variable")):
        raise refuse(op, "only an argument or a 'red.variable' has a gradient, and it must hold floats")
    if not all(producer(seed, "red.seed") for seed in seeds):
        raise refuse(op, "each seed must be the result of a 'red.seed'")


def _verify_saved(op: ir.Operation) -> None:
    if any(value.type != op.result.type for value in op.operands):
        raise refuse(op, f"both operands of 'red.saved' must have its result's type, {op.result.type}")
    if producer(op.operands[1]):
        raise refuse(op, "what 'red.saved' has stored must be an argument")


_RULES: dict[str, Callable[[ir.Operation], None]] = {
    "red.reduce": _verify_reduce,
    "red.scan": _verify_scan,
    "red.topk": _verify_topk,
    "red.cutoff": _verify_weighing,
    "red.search": _verify_weighing,
    "red.partial": _verify_partial,
    "red.broadcast": _verify_broadcast,
    "red.iota": _verify_iota,
    "red.table": _verify_table,
    "red.gather": _verify_gather,
    "red.slice": _verify_slice,
    "red.reshape": _verify_reshape,
    "red.concat": _verify_concat,
    "red.bitcast": _verify_bitcast,
    "red.check": _verify_check,
    "red.random": _verify_random,
    "red.when": _verify_when,
    "red.cut": verify_unchanged,
    "red.seed": _verify_seed,
    "red.gradient": _verify_gradient,
    "red.variable": verify_unchanged,
    "red.stop_gradient": verify_unchanged,
    "red.saved": _verify_saved,
}
