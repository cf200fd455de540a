"""Bringing operands to one type, by PyTorch's rules, and to one shape, by NumPy's."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from redsched.dialect.methods import KEEPS_INFINITY, METHOD
from redsched.dialect.ops.elementwise import UNCHANGED, Elementwise, cast_between, comparison
from redsched.dialect.ops.record import Trait
from redsched.dialect.shapes.extents import ONE, without
from redsched.dtypes import (
    SIGNLESS,
    DType,
    as_dtype,
    bool_,
    float8_e5m2,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint64,
)
from redsched.frontend.size import Size
from redsched.frontend.tensor import Tensor
from redsched.frontend.trace import OPERATIONS, Record, Shape, current, error
from redsched.runtime.kinds import kind_of

_CATEGORY = {"b": 0, "i": 1, "f": 2}


def lift(value: Any) -> Tensor:
    """Returns an operand as a traced value. A number or a size becomes a weak one, and a NumPy array a constant."""
    trace = current()
    if isinstance(value, Tensor):
        if value.trace is not trace:
            raise error(trace.no_outsiders)
        return value
    if isinstance(value, Size):
        return Tensor(trace.record("extent", [], None, int64, extent=value.extent), int64, weak=True)
    if isinstance(value, bool | np.bool_):
        return Tensor(constant(value, bool_), bool_, weak=True)
    if isinstance(value, numbers.Real):
        dtype = float64
        if isinstance(value, numbers.Integral):
            dtype = int64 if int(value) < 2**63 else uint64
        return Tensor(constant(value, dtype), dtype, weak=True)
    if type(value) in (np.ndarray, list, tuple, range):
        return OPERATIONS["constant_array"](value)
    if kind_of(value):
        raise error("only a plain NumPy array can be a constant of a fusion; for any other, pass it as an argument")
    raise error(f"an operand must be a traced value or a number, not {type(value).__name__}")


def constant(value: Any, element: DType) -> Record:
    if element.kind == "i" and not np.iinfo(element.numpy).min <= value < np.iinfo(element.numpy).max + 1:
        raise error(f"{value} does not fit in {element}")
    if signless := SIGNLESS.get(element):
        return _bitcast(constant(int(element.round(int(value)).view(signless.numpy)), signless), element)
    number = float(element.round(float(value))) if element.is_float else int(value != 0 if element is bool_ else value)
    return current().record("arith.constant", [], None, element, value=number)


def result_type(values: Sequence[Tensor]) -> DType:
    """Returns the common type. Floats win over integers; then arrays over 0-d ones, and those over numbers."""
    if all(value.weak for value in values):
        return max((value.dtype for value in values), key=lambda dtype: (_CATEGORY[dtype.kind], dtype is uint64))

    def standing(value: Tensor) -> tuple[int, int]:
        return _CATEGORY[value.dtype.kind], 0 if value.weak else 1 + (value.ndim > 0)

    top = max(map(standing, values))
    dtypes = {value.dtype for value in values if standing(value) == top}
    if top[1] == 0:
        return float32 if top[0] == _CATEGORY["f"] else int64
    widest = [dtype for dtype in dtypes if dtype.itemsize == max(each.itemsize for each in dtypes)]
    if any(dtype.is_unsigned for dtype in widest) and not all(dtype.is_unsigned for dtype in dtypes):
        if uint64 in widest:
            raise error("no integer type holds both uint64 and signed numbers; convert one of them with astype")
        return {1: int16, 2: int32, 4: int64}[widest[0].itemsize]  # the least that holds both signs
    return widest[0] if len(widest) == 1 else float32


def convert(record: Record, to: DType, keeps_infinity: bool = True) -> Record:
    """Records the casts from one type to another. `keeps_infinity` matters only for e5m2, which otherwise saturates."""
    source, trace = record.element, current()
    if source is to:
        return record
    if to is float8_e5m2 and source.is_float and keeps_infinity:
        wide = convert(record, source.compute)
        return trace.record("arith.truncf", [wide], record.shape, to, **{METHOD: KEEPS_INFINITY})
    if record.name == "arith.constant":
        return constant(record.attributes["value"], to)
    if source is uint64:
        return _from_uint64(record, to)
    if to is uint64:
        return _bitcast(_as_unsigned_bits(record) if source.is_float else convert(record, int64), uint64)
    if source.is_unsigned:
        wide = trace.record("arith.extui", [_bitcast(record, SIGNLESS[source])], record.shape, source.compute)
        return convert(wide, to)
    if to.kind == "i" and to is not to.compute:  # integers wrap, and floats are integers first
        wide = convert(record, to.compute)
        return _bitcast(trace.record("arith.trunci", [wide], record.shape, SIGNLESS.get(to, to)), to)
    if source.kind == "i" and source is not source.compute and to is not source.compute:
        return convert(convert(record, source.compute), to)
    if source.is_narrow and to is not float32:
        return convert(convert(record, float32), to, keeps_infinity)
    if to.is_narrow and not source.is_float:
        return convert(convert(record, float32), to, keeps_infinity=False)
    if to is bool_:
        name, predicate = comparison(source.is_float, "ne")
        zero = constant(0, source) if record.shape is None else stretch(constant(0, source), record.shape)
        return trace.record(name, [record, zero], record.shape, to, predicate=predicate)
    return trace.record(cast_between(source, to, is_signed=source is not bool_), [record], record.shape, to)


def _from_uint64(record: Record, to: DType) -> Record:
    is_of_int64 = record.name == "red.bitcast" and record.operands[0].element is int64
    bits = record.operands[0] if is_of_int64 else _bitcast(record, int64)
    if bits.name == "arith.constant":
        return constant(bits.attributes["value"] % 2**64, to)
    if not to.is_float:
        return convert(bits, to)
    return convert(current().record("arith.uitofp", [bits], record.shape, to.compute), to, keeps_infinity=False)


def _as_unsigned_bits(record: Record) -> Record:
    """Returns the int64 whose bits are those of a float as a uint64."""
    x = Tensor(convert(record, float64), float64)
    return convert(OPERATIONS["where"](x >= 2.0**63, x - 2.0**64, x).record, int64)


def _bitcast(record: Record, to: DType) -> Record:
    return record if record.element is to else current().record("red.bitcast", [record], record.shape, to)


def view(x: Any, dtype: Any) -> Tensor:
    """Returns the bits of each element of x, read as another type of the same size."""
    x, dtype = lift(x), as_dtype(dtype)
    if dtype.itemsize != x.dtype.itemsize:
        sizes = f"{x.dtype.itemsize} and {dtype.itemsize} bytes"
        raise error(f"cannot view {x.dtype} as {dtype}: their elements have {sizes}")
    if dtype is bool_ or x.dtype is bool_:  # which a kernel holds as one bit
        return astype(view(astype(x, int8), dtype) if x.dtype is bool_ else view(x, int8), dtype)
    return Tensor(_bitcast(convert(x.record, x.dtype), dtype), dtype)


def as_compared(value: Tensor, dtype: DType) -> Tensor:
    """Returns a value that is about to be compared with, or chosen beside, an array of `dtype`.

    PyTorch first rounds it to that type, so that `x == -1e4` holds where a 16-bit x was filled with -1e4.
    """
    if not dtype.is_float or dtype.itemsize != 2 or value.dtype is dtype:
        return value
    return Tensor(convert(value.record, dtype), dtype, value.weak)


def astype(x: Any, dtype: Any) -> Tensor:
    """Rounds to `dtype`. Casts to fp8 from another type saturate."""
    x, dtype = lift(x), as_dtype(dtype)
    return Tensor(convert(x.record, dtype, keeps_infinity=x.dtype is dtype), dtype)


def stretch(record: Record, shape: Shape, dims: Sequence[int] | None = None) -> Record:
    """Broadcasts to a tensor of `shape`. By default the dimensions are aligned at the right, as in NumPy."""
    trace, rank = current(), len(record.shape or ())
    dims = tuple(range(len(shape) - rank, len(shape)) if dims is None else dims)
    if record.shape is not None and [*map(trace.resolve, record.shape)] == [*map(trace.resolve, shape)]:
        return record
    if record.name == "red.broadcast":
        record, dims = record.operands[0], tuple(dims[dim] for dim in record.attributes["dims"])
    return trace.record("red.broadcast", [record], shape, record.element, dims=dims)


def with_unit_axes(record: Record, axes: Sequence[int]) -> Record:
    """Adds dimensions of extent 1, which are these `axes` of the result."""
    sizes, dims = iter(record.shape or ()), range(len(record.shape or ()) + len(axes))
    return stretch(record, tuple(ONE if dim in axes else next(sizes) for dim in dims), without(dims, axes))


def common_shape(shapes: Sequence[Shape]) -> Shape:
    trace, rank = current(), max(map(len, shapes))
    result = [ONE] * rank
    for shape in shapes:
        for dim, extent in enumerate(shape, rank - len(shape)):
            if result[dim] == ONE:
                result[dim] = extent
            elif extent == ONE or trace.equate(result[dim], extent):
                continue
            elif trace.example(result[dim]) == 1 and trace.equate(result[dim], ONE):  # as a slice may be in one call
                result[dim] = extent
            elif not (trace.example(extent) == 1 and trace.equate(extent, ONE)):
                raise error(f"the shapes {' and '.join(map(trace.show, shapes))} do not broadcast")
    return tuple(result)


def apply(name: str, operands: Sequence[tuple[Tensor, DType]], dtype: DType, **attrs: Any) -> Tensor:
    """Records an elementwise op on operands that are each converted to the type beside them."""
    records = [convert(value.record, element) for value, element in operands]
    shape = None
    if any(record.shape is not None for record in records):
        shape = common_shape([value.extents for value, _ in operands])
        records = [stretch(record, shape) for record in records]
    weak = all(value.weak for value, _ in operands)
    record = current().record(name, records, shape, dtype.compute, **attrs)
    return Tensor(convert(record, dtype) if dtype.kind == "i" else record, dtype, weak)  # small integers wrap


def apply_in_floats(name: str, *operands: Any) -> Tensor:
    """Records an op on floats, to which it converts any integers."""
    values = [lift(operand) for operand in operands]
    if not (dtype := result_type(values)).is_float:
        dtype = float64 if all(value.weak for value in values) else float32
    return apply(name, [(value, dtype.compute) for value in values], dtype)


def apply_function(op: Elementwise, *operands: Any) -> Tensor:
    """Records a call of an op's public function, which has another op for integers or booleans."""
    if not op.integers:
        return apply_in_floats(op.name, *operands)
    dtype = result_type(values := [lift(operand) for operand in operands])
    name = {"f": "" if op.name == op.integers else op.name, "i": op.integers, "b": op.booleans}[dtype.kind]
    if not name:
        raise error(f"{op.function} ({op.gives}) does not take {dtype}; convert with astype first")
    if name == UNCHANGED:
        return values[0]
    if Trait.COMPARES in op.traits:
        values = [as_compared(value, dtype) for value in values]
    return apply(name, [(value, dtype.compute) for value in values], dtype)
