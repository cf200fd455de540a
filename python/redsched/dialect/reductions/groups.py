"""The ops that combine or place elements by an index. red-expand-groups writes the first three in terms of the rest."""

from __future__ import annotations

import math

import numpy as np
from mlir import ir

from redsched.dialect.diagnostics import refuse
from redsched.dialect.lowered.ptx import COMBINE_IN_MEMORY
from redsched.dialect.ops.checks import agree, check_needed, check_same_type, check_wide, show
from redsched.dialect.ops.record import Array, OpDefinition, check_dims
from redsched.dialect.reductions import CUSTOM, REDUCTIONS, Reduction, reduction_of
from redsched.dialect.reductions.ops import FOLDS, checked_kind
from redsched.dialect.shapes.extents import replaced, without
from redsched.dialect.shapes.inference import Inference
from redsched.dialect.syntax import attribute, dtype_of, static_shape
from redsched.dtypes import DType, int32, int64

SET = "set"  # the kind of a scatter that replaces elements
ATOMIC_KINDS = ("sum", "max", "min")  # by which a kernel can combine integers in memory
_KINDS = tuple(name for name in FOLDS if REDUCTIONS[name].combining_ops)  # of a group
FEW = 128  # indices that are compared pair by pair, and not sorted
VECTOR = 4  # elements that a thread takes at once from a run of single numbers
LONGEST_USUAL = 2**30  # elements, whose positions a walk can count in 32 bits
COMBINER = {"combine": "function", "identity": "function"}
SPARSE = 64  # groups for each element, from which only those that have any are visited
_WIDE, _CROWDED = 32, 2**14  # elements that share an index, and totals in all


def prefers_atomics(width: int | None, totals: int | None) -> bool:
    """Whether unsorted indices are better combined atomically than sorted. None stands for a run-time number."""
    return (width or _WIDE) < _WIDE and (totals or _CROWDED) >= _CROWDED


def identity_of(kind: Reduction, dtype: DType) -> float:
    """Returns the total of no elements, for a fold."""
    assert kind.identity is not None
    if dtype.is_float or np.isfinite(kind.identity):
        return kind.identity
    limits = np.iinfo(dtype.numpy)
    return int(limits.max if kind.identity > 0 else limits.min)


def totals_of(kind: Reduction, dtype: DType, lines: list[Array]) -> list[Array]:
    """Returns the totals of a fold or a user's reduction along lines that may be empty, in NumPy."""
    return list(kind.meaning(*lines)) if len(lines[0]) or kind.definition else [identity_of(kind, dtype)]


def _check_indices(op: ir.Operation, *values: ir.Value) -> None:
    for value in values:
        if dtype_of(value) not in (int32, int64):
            raise refuse(op, f"the indices of '{op.name}' must be i32 or i64, not {dtype_of(value).mlir}")


def _check_shapes(op: ir.Operation, wanted: tuple[int | None, ...], *values: ir.Value) -> None:
    for value in values:
        if not agree(wanted, static_shape(value)):
            raise refuse(op, f"'{op.name}' needs the shape {show(wanted)} here, not {value.type}")


def _check_totals(op: ir.Operation, values: list[ir.Value]) -> None:
    kind = checked_kind(op, values)
    if not len(values) == len(op.results) == len(kind.accumulators):
        raise refuse(op, f"a '{kind}' takes and gives {len(kind.accumulators)} tensor(s)")
    check_wide(op, values[0])
    if dtype_of(values[0]).kind not in kind.takes or dtype_of(op.results[0]) is not dtype_of(values[0]):
        raise refuse(op, f"a '{kind}' cannot make {op.results[0].type} of {values[0].type}")


def _verify_group(op: ir.Operation) -> None:
    ids, _, *values = op.operands
    (axis,) = check_dims(op, "axis", len(static_shape(ids)))
    _check_indices(op, ids)
    _check_totals(op, values)
    _check_shapes(op, static_shape(ids), *values)
    _check_shapes(op, replaced(static_shape(ids), axis, None), *op.results)


def _shape_of_group(known: Inference, op: ir.Operation) -> None:
    ids, _, *values = op.operands
    for value in values:
        known.unify(op, known.of[ids], known.of[value])
    (count,) = known.extent_operands(op, first=1, count=1)
    known.assumed.append(count)
    for result in op.results:
        known.unify(op, replaced(known.of[ids], attribute(op, "axis"), count), known.of[result])


def _group(op: ir.Operation, shape: tuple[int, ...], ids: Array, count: Array, *values: Array) -> list[Array]:
    axis, kind, dtype = attribute(op, "axis"), reduction_of(op), dtype_of(op.results[0])
    if not kind.definition:
        return [_placed(kind, np.full(shape, identity_of(kind, dtype), values[0].dtype), ids, values[0], axis)]
    results = [np.empty(shape, each.dtype) for each in values]
    for place in np.ndindex(shape):
        line = (*place[:axis], slice(None), *place[axis + 1 :])
        members = [each[line][ids[line] == place[axis]] for each in values]
        for result, total in zip(results, totals_of(kind, dtype, members)):
            result[place] = total
    return results


def _placed(kind: Reduction | None, base: Array, index: Array, values: Array, axis: int) -> Array:
    """Returns `base` with the values combined into it, or without a kind put in the place of its own."""
    result, is_inside = np.array(base), (index >= 0) & (index < base.shape[axis])
    places = replaced(np.nonzero(is_inside), axis, index[is_inside])
    if kind and kind.ufunc:
        kind.ufunc.at(result, places, values[is_inside])
    else:
        result[places] = values[is_inside]
    return result


def _verify_owners(op: ir.Operation) -> None:
    _check_indices(op, op.operands[0])
    _check_shapes(op, (None,), op.operands[0], op.result)
    if dtype_of(op.result) is not int32 or static_shape(op.operands[0]) == (0,):
        raise refuse(op, "'red.owners' takes at least one offset, and gives i32")


def _owners(op: ir.Operation, shape: tuple[int, ...], offsets: Array, length: Array) -> Array:
    found = np.searchsorted(offsets, np.arange(shape[0]), side="right") - 1
    return np.where(found < len(offsets) - 1, found, -1).astype(np.int32)


def scattered_dims(op: ir.Operation) -> tuple[int, ...]:
    """Returns the dimensions of a scatter's base whose elements its index counts."""
    return attribute(op, "across") or (attribute(op, "axis"),)


def _verify_scatter(op: ir.Operation) -> None:
    base, index, values, *needed = op.operands
    (axis,), kind, dtype = check_dims(op, "axis", len(static_shape(base))), attribute(op, "kind"), dtype_of(base)
    _check_indices(op, index)
    if "across" in op.attributes and check_dims(op, "across", len(static_shape(base))) != tuple(
        sorted({axis, *scattered_dims(op)})
    ):
        raise refuse(op, "'across' lists dimensions in rising order, and 'axis' is among them")
    if scattered_dims(op)[0] != axis:
        raise refuse(op, "'axis' is the first of 'across'")
    _check_shapes(op, replaced(without(static_shape(base), scattered_dims(op)[1:]), axis, None), index)
    _check_shapes(op, static_shape(index), values)
    _check_shapes(op, static_shape(base), op.result)
    check_same_type(op)
    check_needed(op, needed)
    if kind != SET and dtype.kind not in REDUCTIONS[kind].takes:
        raise refuse(op, f"a '{kind}' cannot take {dtype.mlir}")
    if dtype_of(values) is not (wanted := dtype if kind == SET else dtype.compute):
        raise refuse(op, f"the values of this scatter must be {wanted.mlir}, not {dtype_of(values).mlir}")


def _shape_of_scatter(known: Inference, op: ir.Operation) -> None:
    (base, index, values), axis = (known.of[each] for each in list(op.operands)[:3]), [attribute(op, "axis")]
    known.unify(op, base, known.of[op.result])
    known.unify(op, index, values)
    known.unify(op, without(base, scattered_dims(op)), without(index, axis))


def _scatter(op: ir.Operation, shape: tuple[int, ...], base: Array, index: Array, values: Array, *_: Array) -> Array:
    kind, dtype = REDUCTIONS.get(attribute(op, "kind")), dtype_of(op.result)
    dims, axis = scattered_dims(op), attribute(op, "axis")
    together = range(axis, axis + len(dims))
    turned = np.moveaxis(base.astype(values.dtype), dims, together)
    flat = turned.reshape(replaced(values.shape, axis, math.prod(shape[dim] for dim in dims)))
    result = np.moveaxis(_placed(kind, flat, index, values, axis).reshape(turned.shape), together, dims)
    return (dtype.round(result, saturates_infinity=False) if dtype.is_narrow else result).astype(base.dtype)


def is_atomic(kind: str, dtype: DType) -> bool:
    """Whether many threads can combine such values in memory."""
    return (kind, dtype.mlir) in COMBINE_IN_MEMORY


def is_one_store(op: ir.Operation) -> bool:
    """Whether a kernel can do a scatter as it is, in whatever order its threads run."""
    if all(static_shape(op.result)[dim] in (0, 1) for dim in scattered_dims(op)) or 0 in static_shape(op.operands[1]):
        return False  # it has no index to compute
    if attribute(op, "kind") == SET:
        return "unique" in op.attributes
    dtype = dtype_of(op.result)
    return is_atomic(attribute(op, "kind"), dtype) and (not dtype.is_float or "any_order" in op.attributes)


def _verify_range(op: ir.Operation) -> None:
    start, stop, *values = op.operands
    _check_indices(op, start, stop)
    _check_totals(op, values)
    _check_shapes(op, without(static_shape(values[0]), check_dims(op, "axis", len(static_shape(values[0])))), start)
    _check_shapes(op, static_shape(start), stop, *op.results)


def _shape_of_range(known: Inference, op: ir.Operation) -> None:
    start, stop, *values = op.operands
    for value in values:
        known.unify(op, known.of[values[0]], known.of[value])
    for value in (start, stop, *op.results):
        known.unify(op, without(known.of[values[0]], [attribute(op, "axis")]), known.of[value])


def _range(op: ir.Operation, shape: tuple[int, ...], start: Array, stop: Array, *values: Array) -> list[Array]:
    lines = [np.moveaxis(each, attribute(op, "axis"), -1) for each in values]
    results = [np.empty(shape, each.dtype) for each in values]
    for place in np.ndindex(shape):
        members = [each[place][max(0, start[place]) : max(0, stop[place])] for each in lines]
        for result, total in zip(results, totals_of(reduction_of(op), dtype_of(op.results[0]), members)):
            result[place] = total
    return results


def _verify_bisect(op: ir.Operation) -> None:
    ordered, *others = op.operands
    (axis,) = check_dims(op, "axis", len(static_shape(ordered)))
    if any(dtype_of(value) is not int64 for value in (*op.operands, op.result)):
        raise refuse(op, "'red.bisect' takes and gives only i64")
    _check_shapes(op, replaced(static_shape(ordered), axis, None), op.result)
    _check_shapes(op, static_shape(op.result), *others)


def _shape_of_bisect(known: Inference, op: ir.Operation) -> None:
    known.unify_beside(op, attribute(op, "axis"))
    for value in list(op.operands)[1:]:
        known.unify(op, known.of[op.result], known.of[value])


def _bisect(op: ir.Operation, shape: tuple[int, ...], ordered: Array, value: Array, start: Array, stop: Array) -> Array:
    axis = attribute(op, "axis")
    low, high = np.maximum(start, 0), np.minimum(stop, ordered.shape[axis])
    while (is_open := low < high).any():
        middle = np.where(is_open, (low + high) // 2, 0)
        is_reached = np.take_along_axis(ordered, middle, axis) >= value
        low, high = np.where(is_open & ~is_reached, middle + 1, low), np.where(is_open & is_reached, middle, high)
    return low


GROUPING_OPS = (
    OpDefinition(
        "group",
        "Combines the `values` that have the same one of the `ids`, along `axis`, where the result has `count` totals. "
        "Other ids belong to no group, and an empty group has the identity. With `sorted`, the ids never fall along "
        f"the axis. `few` says that the axis is expected to have at most {FEW} elements. `usual` is the expected "
        "size of a group, and promises an axis of at most 2^30. `any_order` lets the last "
        "bits of a sum differ from run to run.",
        {"ids": "tensor", "count": "index", "values": "variadic tensor"},
        {"totals": "variadic tensor"},
        {"kind": (*_KINDS, CUSTOM), "axis": "size"},
        {**dict.fromkeys(("sorted", "few", "any_order"), "flag"), "usual": "few", **COMBINER},
        verify=_verify_group,
        shape=_shape_of_group,
        meaning=_group,
    ),
    OpDefinition(
        "owners",
        "For each position below `length`, the g for which it lies from `offsets[g]` up to `offsets[g + 1]`, or -1. "
        "The offsets never fall. A `red.group` by these ids needs no sort.",
        {"offsets": "tensor", "length": "index"},
        {"ids": "tensor"},
        verify=_verify_owners,
        shape=lambda known, op: known.unify(op, known.extent_operands(op, first=1), known.of[op.result]),
        meaning=_owners,
    ),
    OpDefinition(
        "scatter",
        "`base`, with the `values` put or combined where `index` says along `axis`, as by `put_along_axis`. An index "
        "that is negative or too large is skipped, and of equal ones a `set` keeps the last. A fold's values have the "
        "type that `base` is computed in. `unique` promises that no index repeats, and `overwrites` that no element "
        "which is left from `base` matters. With `across`, the index counts the elements of all those dimensions of "
        "`base`, of which it has only the first. `few` and `any_order` are as for "
        "`red.group`, and `needed` as for `red.cut`.",
        {"base": "tensor", "index": "tensor", "values": "tensor", "needed": "optional tensor"},
        {"result": "tensor"},
        {"kind": (SET, *ATOMIC_KINDS), "axis": "size"},
        {"across": "integers", "unique": "flag", "overwrites": "flag", "few": "flag", "any_order": "flag"},
        derivative=lambda op, g: op.unscattered(g),
        verify=_verify_scatter,
        shape=_shape_of_scatter,
        meaning=_scatter,
    ),
    OpDefinition(
        "range",
        "As `red.reduce` along one `axis`, but each total takes only the positions from its own `start` up to its own "
        "`stop`. One thread walks those in order. `expected` is their usual number.",
        {"start": "tensor", "stop": "tensor", "values": "variadic tensor"},
        {"totals": "variadic tensor"},
        {"kind": (*FOLDS, CUSTOM), "axis": "size", "expected": "few"},
        {**COMBINER},
        verify=_verify_range,
        shape=_shape_of_range,
        meaning=_range,
    ),
    OpDefinition(
        "bisect",
        "The first position from `start` up to `stop` at which `ordered`, which never falls along `axis`, has reached "
        "`value`, or else the end of that range. `expected` is the usual number of steps.",
        {"ordered": "tensor", "value": "tensor", "start": "tensor", "stop": "tensor"},
        {"position": "tensor"},
        {"axis": "size", "expected": "few"},
        verify=_verify_bisect,
        shape=_shape_of_bisect,
        meaning=_bisect,
    ),
)
