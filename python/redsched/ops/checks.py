"""What the operations ask of their arguments."""

from __future__ import annotations

from typing import Any

from redsched.frontend.tensor import Tensor
from redsched.frontend.trace import error


def floating_rows(name: str, x: Any) -> Tensor:
    if not isinstance(x, Tensor) or x.ndim == 0 or not x.dtype.is_float:
        raise error(f"{name} must be a floating array with at least one dimension, not {x!r}")
    return x


def wide(x: Tensor) -> Tensor:
    """`x` as float32, or as float64 if it is that already."""
    return x.astype(x.dtype.compute)


def is_on(option: Any) -> bool:
    """Whether an argument that is named in `optional` is in use: it is a traced value, or a constant other than 0."""
    return isinstance(option, Tensor) or bool(option)


def expect_shape(name: str, value: Any, shape: tuple[Any, ...]) -> None:
    if not isinstance(value, Tensor) or value.shape != shape:
        raise error(f"{name} must be an array of shape {shape}, not {value!r}")
