"""What to write in place of those of NumPy's functions and methods that a fusion cannot have."""

from __future__ import annotations

_NO_FIXED_SHAPE = "its shape depends on the data"
_IN_PLACE = "it changes an array in place"
_LOOPS = "it calls Python for each element or line"
OUTSIDE = "compute it outside the fusion, and pass the result as an argument"

_REFUSALS = {
    ("nonzero", "flatnonzero", "argwhere"): (
        f"{_NO_FIXED_SHAPE}; use np.count_nonzero(mask) for their number, np.argmax(mask) for the first position, "
        "or np.where(mask, x, 0)"
    ),
    ("extract", "compress", "trim_zeros"): (
        f"{_NO_FIXED_SHAPE}; reduce with where=mask, as in np.sum(x, where=mask), or use np.where(mask, x, 0)"
    ),
    ("unique", "unique_all", "unique_counts", "unique_inverse", "unique_values"): (
        f"{_NO_FIXED_SHAPE}; count small integers with np.bincount(x, minlength=n)"
    ),
    ("intersect1d", "setdiff1d", "setxor1d", "union1d"): f"{_NO_FIXED_SHAPE}; np.isin(a, b) gives a mask",
    ("put", "putmask", "place", "copyto", "put_along_axis", "fill_diagonal", "fill", "itemset", "at"): (
        f"{_IN_PLACE}; build a new one with np.where(mask, new, x)"
    ),
    ("empty_like",): "a traced value cannot be filled in afterwards; use np.zeros_like(x), or np.where(mask, a, b)",
    ("sort",): f"{_IN_PLACE}; write x = np.sort(x)",
    ("partition",): f"{_IN_PLACE}; write x = np.partition(x, kth)",
    ("resize",): "use np.reshape, np.tile or np.pad",
    ("result_type", "can_cast", "min_scalar_type", "common_type"): "pass x.dtype in place of x",
    ("ldexp",): "multiply by np.exp2 of the exponent",
    ("insert", "block"): "join the parts with np.concatenate",
    ("rollaxis",): "use np.moveaxis",
    ("choose",): "use np.select, or np.take_along_axis of np.stack(choices)",
    ("piecewise",): f"{_LOOPS}; use np.select or np.where",
    ("apply_along_axis", "apply_over_axes"): f"{_LOOPS}; give the functions within it an axis=",
    ("reduceat",): "mask each part, as in np.sum(x, where=mask), or take differences of np.cumsum(x)",
    ("reduce", "accumulate"): "rs.reduce and rs.scan take any associative function",
    ("item", "tolist", "tobytes"): "the value is not known until the kernel runs; return it from the fusion",
    ("expit",): "use rs.sigmoid",
    ("erf",): "use rs.erf",
    ("erfc",): "use rs.erfc",
}
WAYS_OUT = {name: advice for names, advice in _REFUSALS.items() for name in names}
