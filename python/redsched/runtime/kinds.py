"""Telling which library an array belongs to."""

from __future__ import annotations

from redsched.runtime import dlpack
from redsched.runtime.arrays import CUPY, NUMPY, PYTORCH, Kind
from redsched.runtime.cuda_interface import ATTRIBUTE, CUDA_INTERFACE
from redsched.runtime.numba_arrays import NUMBA, NUMBA_SHARED
from redsched.runtime.table import Table

ARRAYS = "a NumPy, PyTorch, CuPy, numba-cuda or DLPack array"
_KINDS: dict[tuple[str, str], Kind] = {
    ("numpy", "ndarray"): NUMPY,
    ("torch", "Tensor"): PYTORCH,
    ("cupy", "ndarray"): CUPY,
    ("numba", "DeviceNDArray"): NUMBA,
    ("numba", "ManagedNDArray"): NUMBA_SHARED,
    ("numba", "MappedNDArray"): NUMBA_SHARED,
}
_BY_CLASS = Table[type, Kind | None](1024)


def kind_of(value: object) -> Kind | None:
    """The kind of an array, or None for anything else."""
    try:
        kind = _BY_CLASS[cls := type(value)]
    except KeyError:
        kind = _BY_CLASS.add(cls, _kind_of_class(cls))
    if kind is None and cls.__dictoffset__ and not isinstance(value, type) and ATTRIBUTE in vars(value):
        return CUDA_INTERFACE
    return kind


def _kind_of_class(cls: type) -> Kind | None:
    names = [(base.__module__.partition(".")[0], base.__name__) for base in cls.__mro__]
    if kind := next((_KINDS[name] for name in names if name in _KINDS), None):
        return kind
    if hasattr(cls, "__dlpack__"):
        return dlpack.DLPack(next((name for name, _ in names if name in dlpack.IMMUTABLE), names[0][0]))
    return CUDA_INTERFACE if hasattr(cls, ATTRIBUTE) else None
