"""`rs.to_device`: GPU arrays for programs that have no array library of their own there."""

from __future__ import annotations

from typing import Any

import numpy as np

from redsched.errors import ArgumentError, at_user
from redsched.runtime import devices, driver
from redsched.runtime.arrays import HOST, ArrayView, allocation_failure
from redsched.runtime.kinds import ARRAYS, kind_of
from redsched.runtime.numba_arrays import NUMBA, address_of, device_array, handle_of, numba_cuda


def to_device(array: Any, stream: Any = 0) -> Any:
    """Returns a numba-cuda device array with the same elements, of any of redsched's types, bf16 and fp8 included.

    A host array, or a list, is copied to the current GPU, densely. An array that is on a GPU is not copied: the result
    shares its memory, unless that is read-only as JAX's is. Calls on the result run on `stream`, one of numba-cuda's.
    """
    array = np.asarray(array) if isinstance(array, list | tuple | int | float | np.generic) else array
    if (kind := kind_of(array)) is None:
        raise ArgumentError(at_user(f"to_device takes {ARRAYS}, or a list, not a {type(array).__name__}"))
    view = kind.view(array)
    if kind is NUMBA and (not stream or stream is array.stream):
        return array
    if view.device != HOST:
        return _sharing(view, stream)
    gpu, layout = devices.current(), view.layout  # without a GPU, this says so
    try:
        result = device_array(layout.shape, layout.dtype.numpy, stream)
    except MemoryError as error:
        raise allocation_failure(error) from None
    with gpu.activated():
        if 0 not in layout.shape:
            dense = np.asarray(layout.bits_at(view.address), order="C")
            driver.call("cuMemcpyHtoDAsync", address_of(result), dense.ctypes.data, dense.nbytes, handle_of(stream))
        driver.call("cuStreamSynchronize", handle_of(stream))  # so that the caller may change the host array
    return result


def _sharing(view: ArrayView, stream: Any) -> Any:
    cuda, layout, own = numba_cuda(), view.layout, view.kind.stream([view])
    owner: Any = view
    address = view.address
    with (gpu := devices.for_stream(view.device, own)).activated():
        if view.kind.why_unwritable(view.array):  # anything can write into a numba-cuda array
            low, high = layout.span
            copy = devices.Memory(gpu, high - low)
            if high > low:
                driver.call("cuMemcpyDtoDAsync", copy.address, view.address + low, high - low, own)
            owner, address = copy, copy.address - low
        driver.call("cuStreamSynchronize", own)
    strides = tuple(stride * layout.dtype.itemsize for stride in layout.strides)
    fields = {"shape": layout.shape, "strides": strides, "data": (address, False), "typestr": layout.dtype.numpy}
    with cuda.gpus[view.device]:
        return cuda.from_cuda_array_interface(fields | {"version": 3}, owner=owner).bind(stream)
