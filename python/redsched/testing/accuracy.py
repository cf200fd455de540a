"""Comparing a result with its float64 reference."""

from __future__ import annotations

from typing import Any

import numpy as np

from redsched.dtypes import DType, finfo


def tolerance(dtype: DType) -> float:
    """The relative error allowed: one unit in the last place of a stored type, and more where sums round."""
    if not dtype.is_float:
        return 0.0
    return float(finfo(dtype).eps) * (1 if dtype.is_narrow else 256)


def relative_error(result: Any, reference: Any) -> float:
    """The L2 norm of the difference over that of the reference. Infinite if NaNs or infinities differ."""
    if reference.dtype.kind != "f":
        return float(np.mean(result != reference)) if result.size else 0.0
    result, finite = result.astype(np.float64), np.isfinite(reference)
    if not np.array_equal(result[~finite], reference[~finite], equal_nan=True) or not np.isfinite(result[finite]).all():
        return np.inf
    scale = np.abs(reference[finite]).max(initial=0.0) or 1.0
    difference, size = (
        np.linalg.norm(each / scale) for each in (result[finite] - reference[finite], reference[finite])
    )
    return float(difference / (size or 1.0))
