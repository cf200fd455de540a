"""Size classes. Sizes of one class get one kernel, so that a new size seldom means a compilation."""

from __future__ import annotations

from redsched.dialect.function import Widths

ROW_CLASSES = (1, 4, 32, 128, 2**20)

_TINY = 8
_FINE_FROM = 4096  # above this, idle threads cost more than compilations
_ALIGNED = 8  # elements: a 16-byte vector of a 16-bit type


def row_class(rows: int) -> int:
    return next((bound for bound in ROW_CLASSES if rows <= bound), ROW_CLASSES[-1])


def width_class(width: int) -> Widths:
    """One class for each octave of short widths and four for long ones, each with an aligned and a general kernel."""
    if width <= _TINY:
        return Widths(1, _TINY, 1)
    octave = 1 << ((width - 1).bit_length() - 1)
    step = octave if width <= _FINE_FROM else octave // 4
    below = (width - 1) // step * step
    return Widths(below + 1, below + step, 1 if width % _ALIGNED else _ALIGNED)


def power_of_two(value: int) -> int:
    """The least that is not below `value`."""
    return 1 << (max(value, 1) - 1).bit_length()
