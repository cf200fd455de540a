"""`Spec`: an array to compile for, without its data."""

from __future__ import annotations

import numbers
from collections.abc import Iterable
from typing import Any

from redsched.dtypes import as_dtype
from redsched.errors import ArgumentError, at_user
from redsched.plan import dense_strides
from redsched.runtime.layout import ALIGN, Layout, Requirement


class Spec:
    """A dense, 16-byte-aligned array, unless `strides` (in elements) or `align` (in bytes) say otherwise.

    None is an extent or a stride that is known only at run time. Such a stride is a multiple of `align` bytes.
    """

    def __init__(
        self, shape: Iterable[int | None], dtype: Any, strides: Iterable[int | None] | None = None, align: int = ALIGN
    ) -> None:
        self.shape, self.dtype = _sizes("shape", shape), as_dtype(dtype)
        self.strides = None if strides is None else _sizes("strides", strides)
        self.align = align
        if any(size is not None and size < 0 for size in self.shape):
            raise ArgumentError(at_user(f"the shape {self.shape} has a negative extent; None is a run-time one"))
        if self.strides is not None and len(self.strides) != len(self.shape):
            raise ArgumentError(at_user(f"the shape {self.shape} needs {len(self.shape)} strides, not {self.strides}"))
        if not isinstance(align, int) or align < self.dtype.itemsize or align & (align - 1):
            raise ArgumentError(at_user(f"align must be a power of two, {self.dtype.itemsize} or more, not {align!r}"))

    @property
    def requirement(self) -> Requirement:
        """Its strides and alignment."""
        return Requirement(self.strides or None, min(self.align, ALIGN))

    @property
    def layout(self) -> Layout:
        """A layout that it stands for, if its shape is concrete. Run-time strides leave gaps, so it is not dense."""
        shape, unit = tuple(size or 0 for size in self.shape), max(1, min(self.align, ALIGN) // self.dtype.itemsize)
        strides, reach = list(self.strides or dense_strides(shape)), 1
        for dim in sorted(range(len(shape)), key=lambda dim: (strides[dim] is None, -dim)):
            strides[dim] = (reach // unit + 1) * unit if (stride := strides[dim]) is None else stride
            reach += abs(strides[dim] or 0) * max(0, shape[dim] - 1)
        return Layout(self.dtype, shape, tuple(stride or 0 for stride in strides), self.align % ALIGN)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        strides = "" if self.strides is None else f", strides={self.strides}"
        return f"Spec({self.shape}, {self.dtype}{strides}" + (")" if self.align == ALIGN else f", align={self.align})")


def _sizes(name: str, values: Any) -> tuple[int | None, ...]:
    sizes = tuple(values) if isinstance(values, Iterable) else (values,)
    if not all(size is None or (isinstance(size, numbers.Integral) and abs(int(size)) < 2**62) for size in sizes):
        raise ArgumentError(at_user(f"a Spec's {name} holds integers and None, not {values!r}"))
    return tuple(None if size is None else int(size) for size in sizes)
