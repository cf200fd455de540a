"""Element types, and their names in NumPy, PyTorch and MLIR."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from redsched.errors import ArgumentError, at_user


@dataclass(frozen=True, eq=False)
class DType:
    """An element type, such as `rs.float32`. It equals its NumPy and PyTorch namesakes."""

    name: str
    mlir: str
    itemsize: int
    kind: str  # "f" for floats, "i" for integers or "b" for booleans

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        """The same type in NumPy."""
        import ml_dtypes  # It takes up to half a second, and running a cached kernel on tensors does not need it.

        return np.dtype(getattr(ml_dtypes, self.name, self.name))

    @property
    def is_float(self) -> bool:
        """Whether this is a floating type."""
        return self.kind == "f"

    @property
    def is_narrow(self) -> bool:
        """Whether this is a floating type that is only stored: its arithmetic is done in float32."""
        return self.is_float and self.itemsize < 4

    @property
    def compute(self) -> DType:
        """The type that arithmetic on such elements is done in."""
        if self.kind == "i" and self.itemsize < 4:
            return int32
        if self is uint32:
            return int64
        return float32 if self.is_narrow else self

    @property
    def is_unsigned(self) -> bool:
        """Whether this is an unsigned integer type. MLIR's `arith` ops take it only after a `red.bitcast`."""
        return self.mlir.startswith("ui")

    def round(self, values: Any, saturates_infinity: bool = True) -> Any:
        """`values` as a NumPy array of this type. Casts to fp8 saturate, but e5m2 may keep an infinity."""
        if self is float8_e8m0fnu:  # a power of two without a sign. As in PyTorch, 1.5 times one rounds up
            bits = np.abs(np.asarray(values).astype(np.float32)).view(np.uint32)
            code = np.minimum((bits + (1 << 22) - (bits < 1 << 23) * (bits > 0)) >> 23, 254)
            return np.where(bits > 0x7F800000, 255, code).astype(np.uint8).view(self.numpy)
        if self.is_float and self.itemsize == 1:
            values, largest = np.asarray(values).astype(np.float64), float(finfo(self).max)
            stays = np.isinf(values) & (self is float8_e5m2 and not saturates_infinity)
            values = np.where(stays, values, np.clip(values, -largest, largest)).astype(np.float32)
        with np.errstate(all="ignore"):
            return np.asarray(values).astype(self.numpy)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The same as `numpy`. NumPy looks for this name, so `np.finfo(x.dtype)` works in a fusion."""
        return self.numpy

    def __eq__(self, other: object) -> bool:
        """A type equals the NumPy and PyTorch types that stand for it, and its name."""
        return self is other if isinstance(other, DType) else other is not None and _name_of(other) == self.name

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, tuple[str]]:
        return as_dtype, (self.name,)


float8_e4m3fn = DType("float8_e4m3fn", "f8E4M3FN", 1, "f")
float8_e5m2 = DType("float8_e5m2", "f8E5M2", 1, "f")
float8_e8m0fnu = DType("float8_e8m0fnu", "f8E8M0FNU", 1, "f")
float16 = DType("float16", "f16", 2, "f")
bfloat16 = DType("bfloat16", "bf16", 2, "f")
float32 = DType("float32", "f32", 4, "f")
float64 = DType("float64", "f64", 8, "f")
int8 = DType("int8", "i8", 1, "i")
int16 = DType("int16", "i16", 2, "i")
uint8 = DType("uint8", "ui8", 1, "i")
uint16 = DType("uint16", "ui16", 2, "i")
uint32 = DType("uint32", "ui32", 4, "i")
uint64 = DType("uint64", "ui64", 8, "i")
int32 = DType("int32", "i32", 4, "i")
int64 = DType("int64", "i64", 8, "i")
bool_ = DType("bool", "i1", 1, "b")

ALL = (
    *(float8_e4m3fn, float8_e5m2, float8_e8m0fnu, float16, bfloat16, float32, float64),
    *(int8, int16, int32, int64, uint8, uint16, uint32, uint64, bool_),
)
SIGNLESS = {uint8: int8, uint16: int16, uint32: int32, uint64: int64}
BY_NAME = {dtype.name: dtype for dtype in ALL}
BY_MLIR = {dtype.mlir: dtype for dtype in ALL} | {"index": int64}


def as_dtype(value: Any) -> DType:
    """The type that a redsched, NumPy or PyTorch type, or its name, stands for."""
    if isinstance(value, DType):
        return value
    if (name := _name_of(value)) not in BY_NAME:
        raise ArgumentError(at_user(f"the type {name} is not supported; use one of {', '.join(BY_NAME)}"))
    return BY_NAME[name]


def finfo(dtype: DType) -> Any:
    """Returns the limits of a floating type, as `np.finfo` does, but for bfloat16 and fp8 too."""
    import ml_dtypes

    return ml_dtypes.finfo(dtype.numpy)


def _name_of(value: Any) -> str:
    name = str(value).removeprefix("torch.")
    if name not in BY_NAME and value is not None:
        with contextlib.suppress(TypeError, ValueError):
            name = np.dtype(value).name
    # Libraries without a bfloat16 of their own carry it as two opaque bytes.
    return "bfloat16" if name == "void16" else name
