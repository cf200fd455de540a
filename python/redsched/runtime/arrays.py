"""What a kernel needs of a library's arrays, and those of NumPy, PyTorch and CuPy.

A library is only touched once the caller has passed one of its arrays.
"""

from __future__ import annotations

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from redsched.dtypes import DType, as_dtype
from redsched.errors import ArgumentError, DeviceError, at_user
from redsched.runtime.graphs import keep_for_graph
from redsched.runtime.layout import ALIGN, Layout

HOST = -1
# A view of freed storage has its offset for an address. Only an address below this can be such a one.
LOW_ADDRESS = 2**38

_HOST_ALIGN = 64  # JAX takes such memory without a copy

_LOST_GRADIENT = (
    "a tensor requires a gradient, and autograd cannot record a call with out= or a call of a compiled kernel; call "
    "the fusion itself without out=, or else pass tensor.detach() or use torch.no_grad()"
)


class ArrayView(NamedTuple):
    array: Any
    kind: Kind
    device: int  # or HOST
    address: int
    layout: Layout
    loan: Any = None  # what keeps the memory valid, if the array itself does not


class Primitives(NamedTuple):
    """The quickest ways to use a library's arrays on one GPU, which generated code calls."""

    current_device: Callable[[], int]
    stream: Callable[[int], int] | None  # the current one of a device; None if each array has its own
    element_type: Callable[[DType], Any]  # the library's own name for a type
    empty: Callable[..., Any]  # from a shape, dense strides, such a type, and its own stream if it has one
    address: Callable[[Any], int]
    strides_are_bytes: bool = False
    has_graph_pools: bool = False  # whether the library itself keeps what is allocated in a capture
    # For arrays with their own streams: the first one's orders itself with a set of others, before or after the call.
    order_streams: Callable[[int, set[int], bool], None] | None = None
    scratch: Callable[[int, int], Any] | None = None  # from a size and a stream, something with an `address`
    allows_shortcuts: Callable[[], bool] | None = None  # false while the library is in a mode that needs every check


class Kind(ABC):
    """The arrays of one library."""

    name: str

    @abstractmethod
    def view(self, array: Any) -> ArrayView: ...

    @abstractmethod
    def empty(self, like: ArrayView, shape: tuple[int, ...], dtype: DType) -> tuple[Any, int]:
        """A new dense, aligned array beside `like`, and its address."""

    def finished(self, array: Any, like: ArrayView) -> Any:
        """Returns what the caller gets for an array from `empty`, once the call has been made."""
        return array

    def stream(self, views: list[ArrayView]) -> int:
        """The handle of the stream on which these arrays are to be used."""
        return 0

    def shortcuts(self, ordinal: int) -> Primitives | None:
        """The quickest ways to use that GPU, if this library has any."""
        return None

    def why_unwritable(self, array: Any) -> str | None:
        """Returns what an array is, such as "a read-only array", if a kernel must not write into it."""
        return None

    def overwrite(self, array: Any) -> None:
        """Called before a kernel writes into an array of the caller's."""
        if what := self.why_unwritable(array):
            raise ArgumentError(at_user(f"out= is {what}; leave it out, and take the result"))

    def before_launch(self, views: list[ArrayView], stream: int) -> None:  # noqa: B027
        """Makes `stream` wait for whatever else these arrays are being used by."""

    def after_launch(self, views: list[ArrayView], stream: int, temporaries: list[Any]) -> None:
        """Called when a call's kernels have been queued on `stream`, before its temporary arrays are dropped."""
        if temporaries:
            keep_for_graph(stream, temporaries)

    def gradient_check(self, arrays: list[Any]) -> Callable[[], None] | None:
        """Returns a function that raises if gradients are being recorded, or None if these arrays need none."""
        return None

    def _from_bytes(self, array: Any, device: int, address: int) -> ArrayView:
        dtype = _dtype(array.dtype)
        if address % dtype.itemsize or any(stride % dtype.itemsize for stride in array.strides):
            raise ArgumentError(at_user(f"this {self.name} array is not aligned to its own {dtype}; pass a copy"))
        strides = tuple(stride // dtype.itemsize for stride in array.strides)
        return ArrayView(array, self, device, address, Layout(dtype, tuple(array.shape), strides, address % ALIGN))


_dtype = lru_cache(maxsize=64)(as_dtype)


def has_memory(tensor: Any) -> bool:
    """Whether all elements of a PyTorch tensor lie in its storage, which may have been freed or never allocated."""
    if not tensor.numel():
        return True
    last = tensor.storage_offset() + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    storage = tensor.untyped_storage()
    return not tensor._is_zerotensor() and storage.nbytes() >= (last + 1) * tensor.itemsize and storage.data_ptr() != 0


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

    def view(self, array: Any) -> ArrayView:
        if isinstance(array, np.ma.MaskedArray):
            advice = "pass array.filled(value), or pass array.data and array.mask and use rs.where"
            raise ArgumentError(at_user(f"a kernel would ignore the mask of this NumPy masked array; {advice}"))
        if not (array.dtype.isnative and array.flags.aligned):
            raise ArgumentError(at_user("this NumPy array is unaligned or byte-swapped; pass a native copy"))
        return self._from_bytes(array, HOST, array.__array_interface__["data"][0])

    def empty(self, like: ArrayView, shape: tuple[int, ...], dtype: DType) -> tuple[Any, int]:
        size = math.prod(shape) * dtype.itemsize
        block = np.empty(size + _HOST_ALIGN, np.uint8)
        start = -block.ctypes.data % _HOST_ALIGN
        return block[start : start + size].view(dtype.numpy).reshape(shape), block.ctypes.data + start

    def why_unwritable(self, array: Any) -> str | None:
        return None if array.flags.writeable else "a read-only array"


class _PyTorch(Kind):
    name = "PyTorch"

    def view(self, array: Any) -> ArrayView:
        if type(array).__name__ == "AsyncCollectiveTensor":  # the result of a collective, which may not have ended
            array = array.trigger_wait()
        if flaw := _flaw_of_tensor(array):
            raise ArgumentError(at_user(flaw))
        if array.data_ptr() % array.itemsize:  # as a weight may be that is mapped from a file
            array = array.clone()
        address = array.data_ptr()
        layout = Layout(_dtype(array.dtype), tuple(array.shape), array.stride(), address % ALIGN)
        return ArrayView(array, self, array.get_device(), address, layout)

    def empty(self, like: ArrayView, shape: tuple[int, ...], dtype: DType) -> tuple[Any, int]:
        array = like.array.new_empty(shape, dtype=getattr(sys.modules["torch"], dtype.name))
        return array, array.data_ptr()

    def stream(self, views: list[ArrayView]) -> int:
        return int(sys.modules["torch"].cuda.current_stream(views[0].device).cuda_stream)

    def shortcuts(self, ordinal: int) -> Primitives | None:
        torch = sys.modules["torch"]
        try:  # what Inductor's own code calls
            empty, stream = torch._C._dynamo.guards._empty_strided_cuda, torch._C._cuda_getCurrentRawStream
            current = torch._C._cuda_getDevice
        except AttributeError:
            return None
        forward_mode = torch.autograd.forward_ad  # only the long way sees a tensor's forward-mode gradient
        return Primitives(
            current,
            stream,
            lambda dtype: getattr(torch, dtype.name),
            empty,
            torch.Tensor.data_ptr,
            has_graph_pools=True,
            allows_shortcuts=lambda: forward_mode._current_level < 0,
        )

    def after_launch(self, views: list[ArrayView], stream: int, temporaries: list[Any]) -> None:
        """PyTorch gives a CUDA graph a memory pool of its own, so nothing need be kept."""

    def gradient_check(self, arrays: list[Any]) -> Callable[[], None] | None:
        torch = sys.modules["torch"]

        def check() -> None:
            if torch.is_grad_enabled():
                raise ArgumentError(at_user(_LOST_GRADIENT))

        return check if any(array.requires_grad for array in arrays) else None

    def overwrite(self, array: Any) -> None:
        sys.modules["torch"].autograd.graph.increment_version(array)


def _flaw_of_tensor(tensor: Any) -> str | None:
    """Returns why a kernel cannot use a PyTorch tensor's memory, and what to pass instead; None if it can."""
    torch, name = sys.modules["torch"], type(tensor).__name__
    if name == "DTensor":
        return "a DTensor has no memory of its own; pass its to_local() or its full_tensor()"
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor) or torch._C._functorch.is_legacy_batchedtensor(tensor):
        return "a compiled kernel does not work under torch.func transforms; call the fusion itself"
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ or torch._is_functional_tensor(tensor):
        return f"a {name} stands for other data, or for none; pass a plain tensor"
    if not (tensor.is_cuda or tensor.is_cpu) or tensor.layout != torch.strided or tensor.is_nested:
        return f"a tensor must be a plain one on a CUDA device or the CPU, not a {tensor.layout} one on {tensor.device}"
    if tensor.is_cuda and tensor.data_ptr() % tensor.itemsize:
        return f"this tensor is not aligned to its own {tensor.dtype}; pass a copy"
    if tensor.is_neg():
        return "this tensor is a negated view; pass its resolve_neg()"
    if not has_memory(tensor):
        return "this tensor has no memory: its storage was freed, or never allocated; pass a tensor that holds its data"
    if (
        torch.autograd.forward_ad._current_level >= 0
        and torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None
    ):
        return "a fusion would drop this tensor's forward-mode gradient; pass its primal, or use redsched.torch"
    return None


class _CuPy(Kind):
    name = "CuPy"

    def view(self, array: Any) -> ArrayView:
        return self._from_bytes(array, array.device.id, array.data.ptr)

    def empty(self, like: ArrayView, shape: tuple[int, ...], dtype: DType) -> tuple[Any, int]:
        with like.array.device:
            array = sys.modules["cupy"].empty(shape, dtype.numpy)
        return array, array.data.ptr

    def stream(self, views: list[ArrayView]) -> int:
        return int(sys.modules["cupy"].cuda.get_current_stream(views[0].device).ptr)

    def shortcuts(self, ordinal: int) -> Primitives | None:
        cupy = sys.modules["cupy"]
        return Primitives(
            cupy.cuda.runtime.getDevice,
            lambda ordinal: cupy.cuda.get_current_stream(ordinal).ptr,
            lambda dtype: dtype.numpy,
            lambda shape, strides, dtype: cupy.ndarray(shape, dtype),
            lambda array: array.data.ptr,
            strides_are_bytes=True,
        )


NUMPY, PYTORCH, CUPY = _NumPy(), _PyTorch(), _CuPy()
