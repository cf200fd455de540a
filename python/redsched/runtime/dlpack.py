"""The arrays of any other library, through DLPack.

On a GPU, a call runs on the legacy default stream, which each array's library is asked to order after its own work.
The protocol has no way to order the library's later work, or its reuse of the memory, so the call waits to the end.
"""

from __future__ import annotations

import ctypes
import math
import sys
from typing import Any

import numpy as np

from redsched import dtypes
from redsched.dtypes import DType
from redsched.errors import ArgumentError, at_user
from redsched.plan import dense_strides
from redsched.runtime import devices, driver
from redsched.runtime.arrays import HOST, NUMPY, ArrayView, Kind
from redsched.runtime.graphs import LEGACY_STREAM
from redsched.runtime.layout import ALIGN, Layout

# The numbers of dlpack.h.
_CPU, _CUDA, _PINNED, _MANAGED = 1, 2, 3, 13
_READ_ONLY, _IS_COPIED = 1, 2
_TYPE_CODES = {
    **dict.fromkeys((dtypes.int8, dtypes.int16, dtypes.int32, dtypes.int64), 0),
    **dict.fromkeys((dtypes.uint8, dtypes.uint16, dtypes.uint32, dtypes.uint64), 1),
    **dict.fromkeys((dtypes.float16, dtypes.float32, dtypes.float64), 2),
    **{dtypes.bfloat16: 4, dtypes.bool_: 6},
    **{dtypes.float8_e4m3fn: 10, dtypes.float8_e5m2: 12, dtypes.float8_e8m0fnu: 14},
}
_TYPES = {(code, 8 * dtype.itemsize, 1): dtype for dtype, code in _TYPE_CODES.items()}
IMMUTABLE = ("jax", "jaxlib", "tensorflow")  # their arrays must not change, but do not carry DLPack's flag for that


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        *(("code", ctypes.c_uint8), ("bits", ctypes.c_uint8), ("lanes", ctypes.c_uint16)),
        *((name, ctypes.POINTER(ctypes.c_int64)) for name in ("shape", "strides")),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        *((name, ctypes.c_void_p) for name in ("context", "deleter")),
        ("flags", ctypes.c_uint64),
        ("tensor", _DLTensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _open(capsule: Any) -> tuple[_DLTensor, int]:
    """Returns the tensor in a capsule, and its flags. The capsule stays its owner."""
    name = _capsule_name(capsule)
    if name == b"dltensor":
        return _DLTensor.from_address(_capsule_pointer(capsule, name)), 0
    versioned = _Versioned.from_address(_capsule_pointer(capsule, b"dltensor_versioned"))
    if versioned.version[0] != 1:
        raise BufferError(f"it gives DLPack {versioned.version[0]}, where version 1 was asked for")
    return versioned.tensor, versioned.flags


def _lend(array: Any, options: dict[str, Any]) -> Any:
    """Calls `__dlpack__`, and drops the last option for as long as the library is too old to know it."""
    while len(options) > 1:
        try:
            return array.__dlpack__(**options)
        except TypeError:
            options.popitem()
    return array.__dlpack__(**options)


def _borrow(array: Any) -> tuple[Any, _DLTensor, int]:
    """Returns an array's capsule, with its tensor and its flags."""
    try:
        stream = LEGACY_STREAM if array.__dlpack_device__()[0] in (_CUDA, _MANAGED) else None
        try:
            capsule, flags = _lend(array, {"stream": stream, "max_version": (1, 0), "copy": False}), 0
        except BufferError:  # a copy is good enough to read
            capsule, flags = _lend(array, {"stream": stream, "max_version": (1, 0)}), _IS_COPIED
        tensor, own_flags = _open(capsule)
        return capsule, tensor, flags | own_flags
    except Exception as error:  # each library has its own
        name, cause = type(array).__name__, str(error).strip().partition("\n")[0]
        if "Tracer" in name:
            cause = "only a call of the fusion itself works inside jax.jit, grad or vmap"
            raise ArgumentError(at_user(f"{cause}; compile, tune and call kernels outside them")) from None
        raise ArgumentError(at_user(f"this {name} does not lend its memory ({cause}); pass a plain array")) from error


class DLPack(Kind):
    """The arrays of the package called `name`."""

    def __init__(self, name: str) -> None:
        self.name = name

    def view(self, array: Any) -> ArrayView:
        capsule, tensor, _ = _borrow(array)
        if (place := tensor.device[0]) not in (_CPU, _PINNED, _CUDA, _MANAGED):
            cause = f"this {self.name} array is on a device of DLPack's type {place}"
            raise ArgumentError(at_user(f"{cause}; move it to an NVIDIA GPU or the CPU"))
        if (dtype := _TYPES.get((tensor.code, tensor.bits, tensor.lanes))) is None:
            given = getattr(array, "dtype", f"with DLPack's code {tensor.code} and {tensor.bits} bits")
            raise ArgumentError(at_user(f"the type {given} is not supported; use one of {', '.join(dtypes.BY_NAME)}"))
        shape, address = tuple(tensor.shape[: tensor.ndim]), (tensor.data or 0) + tensor.byte_offset
        if address % dtype.itemsize:
            raise ArgumentError(at_user(f"this {self.name} array is not aligned to its own {dtype}; pass a copy"))
        strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else dense_strides(shape)
        device = tensor.device[1] if place in (_CUDA, _MANAGED) else HOST
        return ArrayView(array, self, device, address, Layout(dtype, shape, strides, address % ALIGN), capsule)

    def why_unwritable(self, array: Any) -> str | None:
        """Borrows the array twice. An older library does not say that it lends copies, but their addresses differ."""
        loans = _borrow(array), _borrow(array)
        (_, first, flags), (_, second, _) = loans
        if self.name in IMMUTABLE or flags & _READ_ONLY:
            return f"a read-only {self.name} array"
        is_copied = flags & _IS_COPIED or (first.data != second.data and 0 not in first.shape[: first.ndim])
        return f"a {self.name} array that lends only a copy of its memory" if is_copied else None

    def empty(self, like: ArrayView, shape: tuple[int, ...], dtype: DType) -> tuple[Any, int]:
        if like.device == HOST:
            array, address = NUMPY.empty(like, shape, dtype)
            return LentArray(array, address, shape, dtype, (_CPU, 0)), address
        memory = devices.Memory(devices.for_stream(like.device, 0), math.prod(shape) * dtype.itemsize)
        return LentArray(memory, memory.address, shape, dtype, (_CUDA, like.device)), memory.address

    def stream(self, views: list[ArrayView]) -> int:
        return LEGACY_STREAM

    def after_launch(self, views: list[ArrayView], stream: int, temporaries: list[Any]) -> None:
        devices.wait_for(views[0].device, stream)

    def finished(self, array: Any, like: ArrayView) -> Any:
        """A library without a `from_dlpack` gets a NumPy array, or on a GPU an object that only lends its memory."""
        given, path = like.array, type(like.array).__module__.split(".")
        homes = [given.__array_namespace__()] if hasattr(given, "__array_namespace__") else []
        homes += [type(given), *(sys.modules.get(".".join(path[:end])) for end in range(len(path), 0, -1))]
        if (home := next((each for each in homes if hasattr(each, "from_dlpack")), None)) is None:
            return array.memory if like.device == HOST else array
        taken = home.from_dlpack(array)
        if array.dtype is dtypes.int64 and str(getattr(taken, "dtype", "")) == "int32":
            self._check_narrowing(array, like)
        return taken

    def _check_narrowing(self, result: LentArray, like: ArrayView) -> None:
        """JAX makes 32-bit integers of 64-bit ones, and does not look whether they fit."""
        values = result.memory if like.device == HOST else np.empty(result.shape, np.int64)
        if like.device != HOST and values.size:
            with devices.for_stream(like.device, 0).activated():
                driver.call("cuMemcpyDtoH", values.ctypes.data, result.memory.address, values.nbytes)
        if (values != values.astype(np.int32)).any():
            cause = f"an int64 result does not fit in the int32 that {self.name} makes of it"
            raise ArgumentError(at_user(f"{cause}; set jax_enable_x64, or convert it with astype in the fusion"))


class LentArray:
    """A finished, dense result, which any library can take through DLPack or `__cuda_array_interface__`."""

    def __init__(
        self, memory: Any, address: int, shape: tuple[int, ...], dtype: DType, device: tuple[int, int]
    ) -> None:
        self.memory, self.shape, self.dtype, self._address, self._device = memory, shape, dtype, address, device

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self._device[0] != _CUDA:
            raise AttributeError("this result is on the host")
        data = self._address if math.prod(self.shape) else 0, False
        return {"shape": self.shape, "typestr": np.dtype(self.dtype.numpy).str, "data": data, "version": 3}

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        """The work has ended, so `stream` is unused. NumPy makes the capsule, and never reads the memory."""
        if copy or (dl_device is not None and tuple(dl_device) != self._device):
            raise BufferError("a result of redsched is lent where it is, without a copy")
        stand_in = Layout.dense(self.dtype, self.shape).bits_at(self._address, self.memory)
        has_versions = np.lib.NumpyVersion(np.__version__) >= "2.1.0"
        capsule = stand_in.__dlpack__(max_version=max_version) if has_versions else stand_in.__dlpack__()
        tensor = _open(capsule)[0]
        tensor.code, tensor.device[:] = _TYPE_CODES[self.dtype], self._device
        return capsule
