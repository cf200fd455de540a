"""Constants: reading their elements from upstream's attributes, and finding the values that follow from them alone."""

from __future__ import annotations

import math
import re

import numpy as np
from mlir import ir

from redsched.dialect.diagnostics import refuse
from redsched.dialect.syntax import dtype_of, producer, splat_value
from redsched.dtypes import bool_

_RESOURCE = re.compile(r'^\s*("(?:[^"\\]|\\.)*"|[^\s:"]+): "0x([0-9A-Fa-f]*)"', re.MULTILINE)
_ALIGNMENT_DIGITS = 8  # a resource begins with its alignment


def has_several_values(op: ir.Operation) -> bool:
    """Whether an op is a constant tensor that is not written as one value throughout."""
    value = op.attributes["value"] if op.name == "arith.constant" else None
    if isinstance(value, ir.DenseElementsAttr):
        return not value.is_splat
    return value is not None and str(value).startswith("dense_resource")


def resources_of(module: ir.Operation) -> dict[str, str]:
    """Returns the hexadecimal digits of each `dense_resource`. The bindings offer them only by printing."""
    section = module.get_asm().partition("\n{-#\n")[2]
    return {name: digits[_ALIGNMENT_DIGITS:] for name, digits in _RESOURCE.findall(section)}


def elements_of(op: ir.Operation, resources: dict[str, str]) -> np.ndarray:
    """Returns the elements of a constant that has several values, in one dimension."""
    value, dtype, count = op.attributes["value"], dtype_of(op.result), math.prod(op.result.type.shape)
    written = str(value).partition("<")[2].rpartition("> : ")[0]
    if not isinstance(value, ir.DenseElementsAttr):
        if len(digits := resources.get(written, "")) != 2 * count * dtype.itemsize:
            cause = f"does not hold the {count} elements of {op.result.type}"
            raise refuse(op, f"the resource {written} {cause}; print the module without eliding its constants")
        data = np.frombuffer(bytes.fromhex(digits), np.uint8)
        return data != 0 if dtype is bool_ else data.view(dtype.numpy)
    if not dtype.is_narrow:
        return np.array(value).reshape(-1).astype(dtype.numpy)
    if written.startswith('"0x'):  # Python's buffers have no format for bf16 or fp8, so the printed form is read
        return np.frombuffer(bytes.fromhex(written[3:-1]), dtype.numpy)
    bits = f"u{dtype.itemsize}"
    numbers = [
        np.array(int(word, 16), bits).view(dtype.numpy) if "x" in word else np.array(float(word), dtype.numpy)
        for word in re.findall(r"[^\s\[\],]+", written)
    ]
    return np.array(numbers, dtype.numpy)


def repeated_number(value: ir.Value) -> float | None:
    """Returns the one constant that all elements of a value are, if that is plain to see."""
    op = producer(value)
    while op and op.name in ("red.broadcast", "red.reshape", "red.slice"):
        op = producer(op.operands[0])
    return splat_value(op) if op and op.name == "arith.constant" else None
