"""numba-cuda's device arrays. Each carries its own stream."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, partial
from typing import Any

import numpy as np

from redsched.dtypes import DType
from redsched.errors import DeviceError, at_user
from redsched.runtime import devices, driver
from redsched.runtime.arrays import NUMPY, ArrayView, Kind, Primitives
from redsched.runtime.graphs import beside_captures, keep_for_graph

_KEPT_IN_POOL = 2**26  # bytes of workspace that stay with the process between calls
_event_lock = threading.Lock()


def address_of(array: Any) -> int:
    return array.device_ctypes_pointer.value or 0


def handle_of(stream: Any) -> int:
    """Returns the driver's handle of a Numba stream, or of 0. Python warns of the `int()` of Numba's default one."""
    return int(getattr(stream, "handle", stream))


def ordinal_of(address: int) -> int:
    """Returns the GPU that holds an address. A Numba array does not say, and asking the driver takes time."""
    return devices.ordinal_of(address) if devices.count() > 1 else 0


@cache
def numba_cuda() -> Any:
    """Returns `numba.cuda`. It takes seconds to import, so that waits until now."""
    try:
        from numba import cuda
    except Exception as error:  # the bindings raise several kinds when the CUDA runtime is missing
        cause, advice = str(error).partition("\n")[0], 'pip install "numba-cuda[cu13]", or [cu12] with CUDA 12'
        raise DeviceError(at_user(f"numba-cuda cannot be imported ({cause}); {advice}")) from error
    return cuda


def device_array(shape: tuple[int, ...], dtype: Any, stream: Any) -> Any:
    """Returns a new array on the current GPU."""
    cuda = numba_cuda()
    try:
        return cuda.device_array(shape, dtype, stream=stream)
    except cuda.cudadrv.driver.CudaAPIError as error:
        raise (MemoryError(str(error)) if "OUT_OF_MEMORY" in str(error) else error) from None


class _Numba(Kind):
    """The first array's stream is used, and is ordered with the others both ways."""

    name = "numba-cuda"

    def view(self, array: Any) -> ArrayView:
        return self._from_bytes(array, ordinal_of(address_of(array)), address_of(array))

    def empty(self, like: ArrayView, shape: tuple[int, ...], dtype: DType) -> tuple[Any, int]:
        with numba_cuda().gpus[like.device], beside_captures():
            array = device_array(shape, dtype.numpy, _stream_of(like))
        return array, address_of(array)

    def stream(self, views: list[ArrayView]) -> int:
        return handle_of(_stream_of(views[0]))

    def shortcuts(self, ordinal: int) -> Primitives | None:
        current: Callable[[], int] = devices.current_ordinal if devices.count() > 1 else lambda: 0
        return Primitives(
            current,
            None,
            lambda dtype: dtype.numpy,
            lambda shape, strides, dtype, stream: device_array(shape, dtype, stream),
            address_of,
            strides_are_bytes=True,
            order_streams=partial(_order_streams, ordinal),
            scratch=partial(_Scratch, ordinal),
        )

    def why_unwritable(self, array: Any) -> str | None:
        return NUMPY.why_unwritable(array) if isinstance(array, np.ndarray) else None

    def before_launch(self, views: list[ArrayView], stream: int) -> None:
        _order_streams(views[0].device, stream, {handle_of(_stream_of(view)) for view in views} - {stream}, True)

    def after_launch(self, views: list[ArrayView], stream: int, temporaries: list[Any]) -> None:
        is_captured = keep_for_graph(stream, temporaries)
        _order_streams(views[0].device, stream, {handle_of(_stream_of(view)) for view in views} - {stream}, False)
        if not is_captured and any(view.loan is not None for view in views):  # the host may touch those at once
            devices.wait_for(views[0].device, stream)


class _Shared(_Numba):
    """Managed and mapped arrays, which are NumPy's as well. What NumPy computes from them has their class too."""

    def view(self, array: Any) -> ArrayView:
        on_host, owner = NUMPY.view(array), array
        while owner is not None and not hasattr(owner, "gpu_data"):  # only the whole array has this, and no slice
            owner = getattr(owner, "base", None)
        if owner is None:
            return on_host
        address = address_of(owner) + on_host.address - owner.ctypes.data
        return on_host._replace(kind=NUMBA, device=ordinal_of(address), address=address, loan=owner)


def _stream_of(view: ArrayView) -> Any:
    return (view.array if view.loan is None else view.loan).stream


def _order_streams(ordinal: int, stream: int, others: set[int], is_before: bool) -> None:
    """Before a call, `stream` waits for the work that is queued on the others. After it, they wait for `stream`."""
    for other in others:
        first, waiting = (other, stream) if is_before else (stream, other)
        gpu = devices.for_stream(ordinal, first)
        with _event_lock, nullcontext() if gpu.is_current else gpu.activated():
            driver.call("cuEventRecord", gpu.event, first)
            driver.call("cuStreamWaitEvent", waiting, gpu.event, 0)


class _Scratch:
    """A workspace that lasts as long as this object, in the order of a stream. Numba has no pool to take it from."""

    _pooled = None

    def __init__(self, ordinal: int, size: int, stream: int) -> None:
        self._stream = stream
        if not int(driver.call("cuCtxGetCurrent")) or (stream and driver.call("cuStreamIsCapturing", stream)):
            self._memory = devices.Memory(devices.for_stream(ordinal, stream), size)
            self.address = self._memory.address
        else:
            self._pooled = driver.call("cuMemAllocFromPoolAsync", size, _pool(ordinal), stream)
            self.address = int(self._pooled)

    def __del__(self) -> None:
        if self._pooled is not None:
            driver.api().cuMemFreeAsync(self._pooled, self._stream)


@cache
def _pool(ordinal: int) -> Any:
    """The driver's own pool gives all its memory back at every synchronisation, so redsched has one that does not."""
    api = driver.api()
    properties = api.CUmemPoolProps()
    properties.allocType = api.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type, properties.location.id = api.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE, ordinal
    pool = driver.call("cuMemPoolCreate", properties)
    threshold = api.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    driver.call("cuMemPoolSetAttribute", pool, threshold, api.cuuint64_t(_KEPT_IN_POOL))
    return pool


NUMBA, NUMBA_SHARED = _Numba(), _Shared()
