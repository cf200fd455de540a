"""Small conveniences over the bindings: attributes as Python values, and creating and finding ops."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cmp_to_key, lru_cache
from typing import Any

import numpy as np
from mlir import ir

from redsched.dialect.diagnostics import refuse
from redsched.dtypes import BY_MLIR, DType

FLAG = object()  # the Python value of a unit attribute


def to_attribute(value: Any) -> ir.Attribute:
    """Tuples become `array<i64: ...>`, lists `[...]`, and entries that are None are left out."""
    if isinstance(value, ir.Attribute):
        return value
    if value is FLAG:
        return ir.UnitAttr.get()
    if isinstance(value, bool):
        return ir.BoolAttr.get(value)
    if isinstance(value, int):
        return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), value)
    if isinstance(value, str):
        return ir.StringAttr.get(value)
    if isinstance(value, tuple):
        return ir.DenseI64ArrayAttr.get(list(value))
    if isinstance(value, list):
        return ir.ArrayAttr.get([to_attribute(item) for item in value])
    return ir.DictAttr.get({name: to_attribute(item) for name, item in value.items() if item is not None})


def to_python(attribute: ir.Attribute) -> Any:
    """The inverse of `to_attribute`. Attributes of other kinds come back as they are."""
    if isinstance(attribute, ir.IntegerAttr):
        if attribute.type.__class__ is ir.IntegerType and attribute.type.width > 64:
            return attribute
        return attribute.value
    if isinstance(attribute, ir.BoolAttr | ir.FloatAttr | ir.StringAttr):
        return attribute.value
    if isinstance(attribute, ir.DenseI64ArrayAttr):
        return tuple(attribute)
    if isinstance(attribute, ir.ArrayAttr):
        return [to_python(item) for item in attribute]
    if isinstance(attribute, ir.DictAttr):
        return {attribute[i].name: to_python(attribute[i].attr) for i in range(len(attribute))}
    return FLAG if isinstance(attribute, ir.UnitAttr) else attribute


def attribute(op: ir.Operation, name: str, default: Any = None) -> Any:
    return to_python(op.attributes[name]) if name in op.attributes else default


def attributes(op: ir.Operation) -> dict[str, Any]:
    return {op.attributes[i].name: to_python(op.attributes[i].attr) for i in range(len(op.attributes))}


def create(
    name: str,
    operands: Sequence[ir.Value] = (),
    results: Sequence[ir.Type | str] = (),
    attrs: Mapping[str, Any] | None = None,
    regions: int = 0,
) -> ir.Operation:
    """Creates an op at the current insertion point and location."""
    types = [ir.Type.parse(result) if isinstance(result, str) else result for result in results]
    converted = {key: to_attribute(value) for key, value in (attrs or {}).items() if value is not None}
    return ir.Operation.create(name, types, list(operands), converted, regions=regions).operation


def reshape(value: ir.Value, dims: Sequence[tuple[ir.Value, int]]) -> ir.Value:
    """Creates a reshape. Each of its extents is that of one dimension of some tensor."""
    index, extents = ir.IndexType.get(), []
    for like, dim in (pair for pair in dims if pair[0].type.is_dynamic_dim(pair[1])):
        number = create("arith.constant", [], [index], {"value": ir.IntegerAttr.get(index, dim)}).result
        extents.append(create("tensor.dim", [like, number], [index]).result)
    kind = ir.RankedTensorType.get([like.type.shape[dim] for like, dim in dims], value.type.element_type)
    return create("red.reshape", [value, *extents], [kind]).result


def reduce(kind: str, value: ir.Value, axes: tuple[int, ...]) -> ir.Value:
    """Creates a reduction with one result, of the same element type."""
    kept = [size for dim, size in enumerate(value.type.shape) if dim not in axes]
    result = ir.RankedTensorType.get(kept, value.type.element_type)
    return create("red.reduce", [value], [result], {"kind": kind, "axes": axes}).result


def children(op: ir.Operation, name: str | None = None) -> list[ir.Operation]:
    """The ops directly inside `op`, or those of them with that name."""
    found = [child.operation for region in op.regions for block in region.blocks for child in block.operations]
    return [child for child in found if name in (None, child.name)]


def descendants(op: ir.Operation, prefix: str | tuple[str, ...]) -> Iterator[ir.Operation]:
    """Every op inside `op` whose name starts with `prefix`, in order. The caller may erase each."""
    found: list[ir.Operation] = []

    def visit(child: ir.Operation) -> ir.WalkResult:
        if child.name.startswith(prefix):
            found.append(child)
        return ir.WalkResult.ADVANCE

    op.walk(visit)
    return iter(found)


def remove_dead(function: ir.Operation) -> None:
    """Erases the ops of a fusion whose results nothing uses."""
    for op in reversed(children(function)):
        if len(op.results) and not any(True for result in op.results for _ in result.uses):
            op.erase()


def producer(value: ir.Value, name: str | None = None) -> ir.Operation | None:
    """The op that defines `value`; None for a block argument, or if the op is not called `name`."""
    owner = value.owner
    if isinstance(owner, ir.Block):
        return None
    return owner.operation if name in (None, owner.operation.name) else None


def users(value: ir.Value, name: str) -> list[ir.Operation]:
    """The ops called `name` that use `value`, in the order of their block."""
    found = {use.owner.operation for use in value.uses if use.owner.operation.name == name}
    return sorted(found, key=cmp_to_key(_by_position))


def _by_position(a: ir.Operation, b: ir.Operation) -> int:
    return -1 if a.is_before_in_block(b) else 1


def is_tensor(value: ir.Value) -> bool:
    return isinstance(value.type, ir.RankedTensorType)


def element_type(value: ir.Value) -> ir.Type:
    return value.type.element_type if is_tensor(value) else value.type


def static_shape(value: ir.Value) -> tuple[int | None, ...]:
    """The shape that a value's type gives, with None for `?`. A scalar's is ()."""
    return _read_type(value.type)[0]


def dtype_of(value: ir.Value) -> DType:
    """Returns the type of a value's elements. Refuses one that a fusion cannot hold."""
    _, dtype, has_encoding = _read_type(value.type)
    if has_encoding:
        raise refuse(value, f"the encoding of {value.type} is not supported; use 'red.strides' for a layout")
    if dtype is None:
        raise refuse(value, f"the type {value.type} is not supported; use ranked tensors of {', '.join(BY_MLIR)}")
    return dtype


@lru_cache(maxsize=4096)
def _read_type(kind: ir.Type) -> tuple[tuple[int | None, ...], DType | None, bool]:
    if not isinstance(kind, ir.RankedTensorType):
        return (), BY_MLIR.get(str(kind)), False
    shape = tuple(None if ir.ShapedType.is_dynamic_size(size) else size for size in kind.shape)
    return shape, BY_MLIR.get(str(kind.element_type)), kind.encoding is not None


def splat_value(op: ir.Operation) -> Any:
    value = op.attributes["value"]
    if isinstance(value, ir.DenseElementsAttr) and value.is_splat:
        value = value.get_splat_value()
    number = to_python(value)
    if not isinstance(number, int | float):
        raise refuse(op, "this constant has several values; run convert-linalg-to-red, which makes a red.table of it")
    return number


def table_value(op: ir.Operation) -> np.ndarray:
    """Returns the elements of a `red.table`."""
    return np.frombuffer(bytes.fromhex(attribute(op, "bytes")), dtype_of(op.result).numpy).reshape(op.result.type.shape)


def sources_after_cuts(value: ir.Value) -> set[ir.Value]:
    """Returns a value and all that its kernel computes it from, back to the arguments and cuts that it loads."""
    seen, pending = set[ir.Value](), [value]
    while pending:
        if (each := pending.pop()) not in seen:
            seen.add(each)
            if (op := producer(each)) and op.name not in ("red.cut", "tensor.dim"):
                pending += op.operands
    return seen
