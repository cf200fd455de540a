"""The ops that combine elements along axes. What each `kind` of them does is in the table of reductions."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from mlir import ir

from redsched.dialect.diagnostics import refuse
from redsched.dialect.ops.checks import agree, check_same_type, check_wide, one_axis, show
from redsched.dialect.ops.record import Array, OpDefinition, as_rows, check_dims, shape_of_totals
from redsched.dialect.reductions import CUSTOM, REDUCTIONS, TOP, Reduction, reduction_of
from redsched.dialect.shapes.extents import without
from redsched.dialect.shapes.inference import Inference
from redsched.dialect.syntax import attribute, dtype_of, static_shape

FOLDS = tuple(name for name, each in REDUCTIONS.items() if each.is_fold)
MOST_WINDOW_PLACES = 32  # of a window for which a kernel has the code of each
MOST_INNER_TERMS = 128
MOST_INNER_TOTALS = 16  # values of a whole row that each of its threads may keep, such as its best few elements


def checked_kind(op: ir.Operation, values: Sequence[ir.Value]) -> Reduction:
    """Returns the kind of an op that combines these values. Refuses values that a user's combiner cannot take."""
    is_custom = attribute(op, "kind") == CUSTOM
    if ("combine" in op.attributes, "identity" in op.attributes) != (is_custom, is_custom):
        raise refuse(op, f"'combine' and 'identity' go together, and only with the kind '{CUSTOM}'")
    kind = reduction_of(op)
    if is_custom and values:
        check_wide(op, values[0])
        if any(value.type != values[0].type for value in values):
            raise refuse(op, f"the entries of a tuple must all have one type, such as {values[0].type}")
        if (len(values), dtype_of(values[0]).mlir) != (len(kind.accumulators), kind.element):
            raise refuse(op, f"its combiner takes tuples of {len(kind.accumulators)} {kind.element}, so it must too")
    return kind


def _verify_reduce(op: ir.Operation) -> None:
    kind, shape, dtype = checked_kind(op, list(op.operands)), static_shape(op.operands[0]), dtype_of(op.operands[0])
    axes = check_dims(op, "axes", len(shape))
    if not axes or list(axes) != sorted(axes):
        raise refuse(op, f"'axes' is {list(axes)}, but must name at least one dimension, in increasing order")
    if kind.name == TOP and not 0 < len(op.results) <= MOST_INNER_TOTALS:
        raise refuse(op, f"a '{TOP}' reduction has 1 to {MOST_INNER_TOTALS} results, not {len(op.results)}")
    if len(op.results) not in kind.results:
        raise refuse(op, f"a '{kind}' reduction has {kind.results[0]} result(s), not {len(op.results)}")
    if dtype.kind not in kind.takes or dtype.is_unsigned or (dtype.kind == "i" and dtype is not dtype.compute):
        raise refuse(op, f"a '{kind}' reduction cannot take {dtype.mlir}; convert the input first")
    expected, kept = kind.result_type(dtype), without(shape, axes)
    if dtype_of(op.results[0]) is not expected or not agree(kept, static_shape(op.results[0])):
        raise refuse(op, f"the result must have shape {show(kept)} and type {expected.mlir}, not {op.results[0].type}")
    parameters = [op.results[0].type] if kind.has_parameter else []
    if not kind.definition and [value.type for value in op.operands][1:] != parameters:
        raise refuse(op, f"a '{kind}' reduction takes {'one' if parameters else 'no'} parameter, of its result's type")
    if kind.empty is None and any(shape[dim] == 0 for dim in axes):
        raise refuse(op, f"'{kind}' over an empty axis has no value")
    if "inner" in op.attributes:
        inner = check_dims(op, "inner", len(shape))
        count, is_kept = math.prod(shape[dim] or 0 for dim in inner), len(inner) == 1 and inner[0] not in axes
        if not (inner == axes or is_kept) or not 1 < count <= (MOST_INNER_TOTALS if is_kept else MOST_INNER_TERMS):
            sizes = f"2 to {MOST_INNER_TERMS} elements, or one kept dimension with 2 to {MOST_INNER_TOTALS}"
            raise refuse(op, f"'inner' must name all of 'axes', with {sizes}")


def is_inner_fold(op: ir.Operation) -> bool:
    """Whether it is a reduction that each thread does alone, so that a kernel takes it as elementwise work."""
    return op.name == "red.reduce" and attribute(op, "inner") == attribute(op, "axes")


def is_swept(op: ir.Operation) -> bool:
    """Whether it is a reduction that takes a sweep along a kernel's columns."""
    return op.name == "red.reduce" and not is_inner_fold(op)


def _verify_scan(op: ir.Operation) -> None:
    one_axis(op)
    kind, types = checked_kind(op, list(op.operands)), [value.type for value in op.operands]
    if [value.type for value in op.results] != types or len(types) != len(kind.accumulators):
        raise refuse(op, f"a '{kind}' scan takes and gives {len(kind.accumulators)} tensor(s), all of one type")
    if dtype_of(op.operands[0]).kind not in kind.takes:
        raise refuse(op, f"a '{kind}' scan cannot take {dtype_of(op.operands[0]).mlir}; convert the input first")


def _scan(op: ir.Operation, shape: tuple[int, ...], *operands: Array) -> list[Array]:
    (axis,), step, running = attribute(op, "axes"), -1 if "reverse" in op.attributes else 1, reduction_of(op).running
    assert running is not None
    results = running(*(x[..., ::step] for x in as_rows(op, *operands)))
    return [np.moveaxis(each[..., ::step], -1, axis) for each in results]


def _verify_partial(op: ir.Operation) -> None:
    shape, axes = static_shape(op.operands[0]), attribute(op, "axes")
    if not axes or axes[0] < 0 or axes != tuple(range(axes[0], min(axes[-1] + 1, len(shape) - 1))):
        raise refuse(op, f"'axes' is {list(axes)}, but must name consecutive dimensions, and not the last")
    wanted = None, *without(shape, axes)
    if static_shape(op.result) != wanted:
        raise refuse(op, f"the result must have shape {show(wanted)}")
    dtype = dtype_of(op.result)
    if dtype is not dtype.compute or dtype.is_unsigned or dtype.kind not in reduction_of(op).takes:
        raise refuse(op, f"partials of a '{attribute(op, 'kind')}' cannot be kept in {dtype.mlir}")
    if [use.owner.operation.name for use in op.result.uses] != ["red.cut"]:
        raise refuse(op, "partials go to one 'red.cut', and nowhere else")
    check_same_type(op)


def _shape_of_partial(known: Inference, op: ir.Operation) -> None:
    known.unify(op, (known.groups, *without(known.of[op.operands[0]], attribute(op, "axes"))), known.of[op.result])


REDUCING_OPS = (
    OpDefinition(
        "reduce",
        "Combines `input` along `axes`, which the result lacks. The result's type is the accumulator's. "
        "The kinds are listed under Reductions. One of them takes a parameter in `others`, of its result's type. "
        "A `top` gives the largest integers, in falling order, as many as it has results. "
        "A `custom` one takes a tuple of tensors of one type. `combine` and `identity` then name private functions on "
        "scalars: from two tuples to one, and from nothing to the tuple that changes none. The dimensions of `input` "
        "in `inner` become inner axes of the kernel, which changes no value. They are all of `axes`, or one other.",
        {"input": "tensor", "others": "variadic tensor"},
        {"results": "variadic tensor"},
        {"kind": (*REDUCTIONS, TOP, CUSTOM), "axes": "integers"},
        {"combine": "function", "identity": "function", "inner": "integers"},
        verify=_verify_reduce,
        shape=shape_of_totals,
        meaning=lambda op, shape, *operands: reduction_of(op).meaning(*as_rows(op, *operands)),
    ),
    OpDefinition(
        "scan",
        "Each element is the total of those up to it along the one axis in `axes`, or with `reverse` from it to the "
        "end. A `custom` one is as for `red.reduce`. Its first tuple is that which the scan meets first. With "
        "`restarts`, the first input is 1 where the scan starts again and else 0, and the totals follow its result.",
        {"inputs": "variadic tensor"},
        {"results": "variadic tensor"},
        {"kind": (*FOLDS, CUSTOM), "axes": "integers"},
        {"reverse": "flag", "restarts": "flag", "combine": "function", "identity": "function"},
        verify=_verify_scan,
        shape=shape_of_totals,
        meaning=_scan,
    ),
    OpDefinition(
        "partial",
        "Deals the `axes` of `input` into some number of parts, and combines each. The result has the parts as its "
        "first dimension, and then the dimensions that are kept. Each resident block or cluster makes one, so their "
        "number is known only at the launch. The axes are consecutive. Any before them count groups of rows, such as "
        "samples, and a block then stays within one group.",
        {"input": "tensor"},
        {"result": "tensor"},
        {"kind": FOLDS, "axes": "integers"},
        verify=_verify_partial,
        shape=_shape_of_partial,
        meaning=lambda op, shape, x: reduction_of(op).meaning(*as_rows(op, x))[0][None],
    ),
)
