"""Telling which library an array belongs to."""

from __future__ import annotations

from redsched.runtime import dlpack
from redsched.runtime.arrays import CUPY, NUMPY, PYTORCH, Kind
from redsched.runtime.numba_arrays import NUMBA

ARRAYS = "a NumPy, PyTorch, CuPy, numba-cuda or DLPack array"
_KINDS: dict[tuple[str, str], Kind] = {
    ("numpy", "ndarray"): NUMPY,
    ("torch", "Tensor"): PYTORCH,
    ("cupy", "ndarray"): CUPY,
    ("numba", "DeviceNDArray"): NUMBA,
}
_BY_CLASS: dict[type, Kind | None] = {}


def kind_of(value: object) -> Kind | None:
    """The kind of an array, or None for anything else."""
    cls = type(value)
    if cls not in _BY_CLASS:
        names = [(base.__module__.partition(".")[0], base.__name__) for base in cls.__mro__]
        other = dlpack.kind_for(names[0][0]) if hasattr(cls, "__dlpack__") else None
        _BY_CLASS[cls] = next((_KINDS[name] for name in names if name in _KINDS), other)
    return _BY_CLASS[cls]
