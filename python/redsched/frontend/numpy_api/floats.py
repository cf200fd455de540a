"""Working in floats of 32 or 64 bits, so that the steps of a formula do not round its numbers to 16."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from redsched.dtypes import DType, float32, float64
from redsched.frontend.promotion import astype, convert, lift, result_type
from redsched.frontend.tensor import Tensor


def float_type(*operands: Any) -> DType:
    """Returns the type of a floating function of these operands."""
    values = [lift(each) for each in operands]
    if (dtype := result_type(values)).is_float:
        return dtype
    return float64 if all(value.weak for value in values) else float32


def widened(*operands: Any) -> list[Tensor]:
    """Returns the operands in the floating type in which they are computed together."""
    dtype = float_type(*operands)
    return [astype(each, dtype.compute) for each in operands]


def as_result_of(result: Tensor, *operands: Any) -> Tensor:
    """Gives a result the type of a floating function of these operands. Like any value, it is not rounded yet."""
    dtype = float_type(*operands)
    return Tensor(convert(result.record, dtype.compute), dtype, all(lift(each).weak for each in operands))


def in_floats(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Decorates an elementwise formula, which then gets its operands `widened`."""

    @functools.wraps(function)
    def wrapper(*operands: Any) -> Tensor:
        return as_result_of(function(*widened(*operands)), *operands)

    return wrapper


def as_floats(x: Any) -> Tensor:
    """Returns integers and booleans as floats, and floats as they are."""
    return lift(x) if lift(x).dtype.is_float else astype(x, float32)
