"""The kinds of array that a kernel takes. A library is only touched once the caller has passed one of its arrays."""

from __future__ import annotations

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from redsched.dtypes import DType, as_dtype
from redsched.errors import ArgumentError, DeviceError, at_user
from redsched.runtime import devices
from redsched.runtime.layout import ALIGN, Layout

HOST = -1


class View(NamedTuple):
    array: Any
    kind: Kind
    device: int  # or HOST
    address: int
    layout: Layout


class Primitives(NamedTuple):
    current_device: Callable[[], int]
    stream: Callable[[int], int]  # of a device
    allocator: Callable[[tuple[int, ...], DType], Callable[[], Any]]  # on the current device
    address: Callable[[Any], int]


class Kind(ABC):
    name: str

    @abstractmethod
    def view(self, array: Any) -> View: ...

    @abstractmethod
    def empty(self, like: View, shape: tuple[int, ...], dtype: DType) -> tuple[Any, int]:
        """A new dense, aligned array beside `like`, and its address."""

    def stream(self, views: list[View]) -> int:
        """The handle of the stream on which these arrays are to be used."""
        return 0

    def shortcuts(self, ordinal: int) -> Primitives | None:
        """The quickest ways to use that GPU, if this library has any."""
        return None

    def overwrite(self, array: Any) -> None:  # noqa: B027
        """Called before a kernel writes into an array of the caller's."""

    def _from_bytes(self, array: Any, device: int, address: int) -> View:
        dtype = _dtype(array.dtype)
        if address % dtype.itemsize or any(stride % dtype.itemsize for stride in array.strides):
            raise ArgumentError(at_user(f"this {self.name} array is not aligned to its own {dtype}; pass a copy"))
        strides = tuple(stride // dtype.itemsize for stride in array.strides)
        return View(array, self, device, address, Layout(dtype, tuple(array.shape), strides, address % ALIGN))


_dtype = cache(as_dtype)


def allocation_failure(error: Exception) -> Exception:
    """A library's out-of-memory error as a DeviceError that its own handlers still catch. Others stay as they are."""
    if not isinstance(error, MemoryError) and "OutOfMemory" not in type(error).__name__:
        return error
    base = MemoryError if isinstance(error, MemoryError) else type(error)
    cause = str(error).partition(". GPU")[0]
    message = at_user(f"there is no memory left for this call's results ({cause}); free some, or pass out=")
    failure: Exception = type("OutOfMemoryError", (DeviceError, base), {})(message)
    return failure


class _NumPy(Kind):
    name = "NumPy"

    def view(self, array: Any) -> View:
        if not (array.dtype.isnative and array.flags.aligned):
            raise ArgumentError(at_user("this NumPy array is unaligned or byte-swapped; pass a native copy"))
        return self._from_bytes(array, HOST, array.__array_interface__["data"][0])

    def empty(self, like: View, shape: tuple[int, ...], dtype: DType) -> tuple[Any, int]:
        size = math.prod(shape) * dtype.itemsize
        block = np.empty(size + ALIGN, np.uint8)
        start = -block.ctypes.data % ALIGN
        return block[start : start + size].view(dtype.numpy).reshape(shape), block.ctypes.data + start

    def overwrite(self, array: Any) -> None:
        if not array.flags.writeable:
            raise ArgumentError(at_user("out= is a read-only array"))


class _PyTorch(Kind):
    name = "PyTorch"

    def view(self, array: Any) -> View:
        if not (array.is_cuda or array.is_cpu) or array.is_sparse or array.is_neg():
            raise ArgumentError(
                at_user(f"a tensor must be a plain one on a CUDA device or the CPU, not {array.device}")
            )
        address = array.data_ptr()
        layout = Layout(_dtype(array.dtype), tuple(array.shape), array.stride(), address % ALIGN)
        return View(array, self, array.get_device(), address, layout)

    def empty(self, like: View, shape: tuple[int, ...], dtype: DType) -> tuple[Any, int]:
        array = like.array.new_empty(shape, dtype=getattr(sys.modules["torch"], dtype.name))
        return array, array.data_ptr()

    def stream(self, views: list[View]) -> int:
        return int(sys.modules["torch"].cuda.current_stream(views[0].device).cuda_stream)

    def shortcuts(self, ordinal: int) -> Primitives | None:
        torch = sys.modules["torch"]
        try:  # what Inductor's own code calls
            empty, stream = torch._C._dynamo.guards._empty_strided_cuda, torch._C._cuda_getCurrentRawStream
            current = torch._C._cuda_getDevice
        except AttributeError:
            return None

        def allocator(shape: tuple[int, ...], dtype: DType) -> Callable[[], Any]:
            return partial(empty, shape, torch.empty(shape, device="meta").stride(), getattr(torch, dtype.name))

        return Primitives(current, stream, allocator, torch.Tensor.data_ptr)

    def overwrite(self, array: Any) -> None:
        sys.modules["torch"].autograd.graph.increment_version(array)


class _CuPy(Kind):
    name = "CuPy"

    def view(self, array: Any) -> View:
        return self._from_bytes(array, array.device.id, array.data.ptr)

    def empty(self, like: View, shape: tuple[int, ...], dtype: DType) -> tuple[Any, int]:
        with like.array.device:
            array = sys.modules["cupy"].empty(shape, dtype.numpy)
        return array, array.data.ptr

    def stream(self, views: list[View]) -> int:
        return int(sys.modules["cupy"].cuda.get_current_stream(views[0].device).ptr)

    def shortcuts(self, ordinal: int) -> Primitives | None:
        cupy = sys.modules["cupy"]
        return Primitives(
            cupy.cuda.runtime.getDevice,
            lambda ordinal: cupy.cuda.get_current_stream(ordinal).ptr,
            lambda shape, dtype: partial(cupy.ndarray, shape, dtype.numpy),
            lambda array: array.data.ptr,
        )


class _Numba(Kind):
    """A Numba array carries its own stream. The first array's is used, once the others' have drained."""

    name = "numba-cuda"

    def view(self, array: Any) -> View:
        address = array.__cuda_array_interface__["data"][0] or 0
        return self._from_bytes(array, devices.ordinal_of(address), address)

    def empty(self, like: View, shape: tuple[int, ...], dtype: DType) -> tuple[Any, int]:
        from numba import cuda

        with cuda.gpus[like.device]:
            array = cuda.device_array(shape, dtype.numpy, stream=like.array.stream)
        return array, array.__cuda_array_interface__["data"][0] or 0

    def stream(self, views: list[View]) -> int:
        first, *others = (view.array.__cuda_array_interface__.get("stream") or 0 for view in views)
        for other in set(others) - {first}:
            with devices.device(views[0].device).activated():
                devices.call("cuStreamSynchronize", other)
        return int(first)


NUMPY, PYTORCH, CUPY = _NumPy(), _PyTorch(), _CuPy()
_KINDS = {("numpy", "ndarray"): NUMPY, ("torch", "Tensor"): PYTORCH, ("cupy", "ndarray"): CUPY}
_KINDS["numba", "DeviceNDArray"] = _Numba()


_BY_CLASS: dict[type, Kind | None] = {}


def kind_of(value: object) -> Kind | None:
    """The kind of an array, or None for anything else."""
    cls = type(value)
    if cls not in _BY_CLASS:
        names = ((base.__module__.partition(".")[0], base.__name__) for base in cls.__mro__)
        _BY_CLASS[cls] = next((_KINDS[name] for name in names if name in _KINDS), None)
    return _BY_CLASS[cls]
