"""Objects that describe their GPU memory by `__cuda_array_interface__` alone."""

from __future__ import annotations

from typing import Any

import numpy as np

from redsched.dtypes import as_dtype
from redsched.errors import ArgumentError, at_user
from redsched.plan import dense_strides
from redsched.runtime import devices
from redsched.runtime.arrays import ArrayView
from redsched.runtime.dlpack import DLPack
from redsched.runtime.layout import ALIGN, Layout

ATTRIBUTE = "__cuda_array_interface__"


class _CudaInterface(DLPack):
    """As with DLPack, a call runs on the legacy default stream and waits to the end, and gives the same results."""

    def view(self, array: Any) -> ArrayView:
        def refusal(cause: str) -> ArgumentError:
            return ArgumentError(at_user(f"the {ATTRIBUTE} of this {type(array).__name__} {cause}"))

        try:
            fields = getattr(array, ATTRIBUTE)
            shape, address = tuple(map(int, fields["shape"])), int(fields["data"][0] or 0)
            element, strides = np.dtype(fields["typestr"]), tuple(map(int, fields.get("strides") or ()))
        except Exception as error:  # each library has its own
            raise refusal(f"cannot be read ({error!r}); pass a plain array on a GPU") from error
        if fields.get("mask") is not None:
            raise refusal("has a mask, which a kernel would ignore; pass the data and the mask, and use rs.where")
        if not element.isnative or len(strides) not in (0, len(shape)) or min(shape, default=0) < 0:
            raise refusal("has byte-swapped elements, or a shape and strides that do not fit; pass a plain array")
        # The protocol has no name for bf16 and fp8, so the object itself must say which it holds.
        dtype = as_dtype(getattr(array, "dtype", element) if element.kind == "V" else element)
        if dtype.itemsize != element.itemsize or any(each % dtype.itemsize for each in (address, *strides)):
            raise refusal(f"is not aligned to its own {dtype}; pass a copy")
        ordinal = devices.ordinal_of(address)
        if stream := fields.get("stream"):  # the work that makes the array is queued there
            devices.wait_for(ordinal, stream)
        strides = tuple(stride // dtype.itemsize for stride in strides) or dense_strides(shape)
        return ArrayView(array, self, ordinal, address, Layout(dtype, shape, strides, address % ALIGN))

    def why_unwritable(self, array: Any) -> str | None:
        return f"a read-only {type(array).__name__}" if getattr(array, ATTRIBUTE)["data"][1] else None


CUDA_INTERFACE = _CudaInterface(ATTRIBUTE)
