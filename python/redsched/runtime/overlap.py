"""Whether arrays share memory. Slices of one packed buffer interleave, and yet share no element."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from redsched.runtime.layout import Layout

_BASE = 2**62  # an address for NumPy to reason about; nothing is ever read there
_MAX_WORK = 10_000  # the question is NP-hard in general, and a call that needs more counts as overlapping


@lru_cache(maxsize=4096)
def overlaps(first: Layout, second: Layout, distance: int) -> bool:
    """Whether two arrays may share a byte, when the first one starts `distance` bytes after the second."""
    if first.span[0] + distance >= second.span[1] or second.span[0] >= first.span[1] + distance:
        return False
    try:
        return np.shares_memory(first.bits_at(_BASE + distance), second.bits_at(_BASE), max_work=_MAX_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def overlaps_itself(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    """Whether two elements of an array may have one address, as after broadcasting or in a sliding window."""
    reach = 0
    for stride, size in sorted(zip(map(abs, strides), shape)):
        if size > 1 and stride <= reach:
            return 0 not in shape
        reach += stride * (size - 1)
    return False
