"""How an array lies in memory."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from redsched.dtypes import DType
from redsched.plan import dense_strides

ALIGN = 16


class Requirement(NamedTuple):
    """What a kernel is compiled for: strides (None if dense, and None for each run-time one), and an alignment."""

    strides: tuple[int | None, ...] | None
    align: int


class Layout(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    misalignment: int  # the address modulo 16

    @classmethod
    def dense(cls, dtype: DType, shape: tuple[int, ...]) -> Layout:
        return cls(dtype, shape, dense_strides(shape), 0)

    @property
    def is_dense(self) -> bool:
        pairs = zip(self.shape, self.strides, dense_strides(self.shape))
        return 0 in self.shape or all(size == 1 or stride == dense for size, stride, dense in pairs)

    @property
    def span(self) -> tuple[int, int]:
        """The offsets of its first byte and of the one after its last."""
        if 0 in self.shape:
            return 0, 0
        reaches = [(size - 1) * stride * self.dtype.itemsize for size, stride in zip(self.shape, self.strides)]
        return sum(min(0, reach) for reach in reaches), sum(max(0, reach) for reach in reaches) + self.dtype.itemsize

    def bits_at(self, address: int, owner: object = None) -> np.ndarray:
        """Returns a NumPy view of such an array at an address, as unsigned integers. The view keeps `owner` alive."""
        size = self.dtype.itemsize
        interface = {"data": (address, False), "shape": self.shape, "typestr": f"<u{size}", "version": 3}
        if not self.is_dense:
            interface["strides"] = tuple(stride * size for stride in self.strides)
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))

    def requirement(self, varying: Sequence[bool] = ()) -> Requirement:
        """Returns the least that a kernel must assume to be fast. Strides above 1 stay run-time values.

        `varying` marks the dimensions whose extent is a run-time value. Where such a one happens to be 1, its stride
        says nothing, and must not be taken for the 0 of a broadcast.
        """
        align = math.gcd(ALIGN, self.misalignment)
        if self.is_dense:
            return Requirement(None, align)
        strides: list[int | None] = []
        for size, stride, varies in itertools.zip_longest(self.shape, self.strides, varying):
            strides.append((None if varies else 0) if size == 1 else stride if stride <= 1 else None)
            align = math.gcd(align, stride * self.dtype.itemsize) if size != 1 and stride != 1 else align
        return Requirement(tuple(strides), align)
