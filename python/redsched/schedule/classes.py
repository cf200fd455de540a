"""Size classes. Sizes of one class get one kernel, so that a new size seldom means a compilation."""

from __future__ import annotations

from redsched.dialect.function import DEFAULT_WIDTHS, Widths

ROW_CLASSES = (1, 4, 32, 128, 2**20)  # the most rows of each class; the last has no limit
ALIGNED = 8  # elements: a 16-byte vector of a 16-bit type
# So little work takes the time of a launch whatever the kernel, so these widths share one.
FEW_SHORT_ROWS = Widths(1, DEFAULT_WIDTHS, 1)
LONGEST_SMALL_ROW = 65536

FEW_ROWS = ROW_CLASSES[-2]
_NO_LIMIT = 2**62
_TINY = 8
_FINE_FROM = 4096  # above this, idle threads cost more than compilations


def row_class(rows: int) -> int:
    """Returns the number of rows that the kernel for `rows` rows is tuned for."""
    return next((bound for bound in ROW_CLASSES if rows <= bound), ROW_CLASSES[-1])


def row_range(row_class: int) -> tuple[int, int]:
    """Returns the least and the most rows of a class."""
    index = ROW_CLASSES.index(row_class)
    return ROW_CLASSES[index - 1] + 1 if index else 0, _NO_LIMIT if row_class == ROW_CLASSES[-1] else row_class


def width_class(width: int, rows: int | None = None, factor: int = 1) -> Widths:
    """Returns the class of a run-time width that is always a multiple of `factor`, in a kernel of so many rows.

    There is one class for each octave of short widths and four for long ones, each with an aligned and a general
    kernel. Few short rows share one class, and so does a single row of moderate length.
    """
    if rows is not None and rows <= FEW_ROWS and width <= FEW_SHORT_ROWS.most:
        return FEW_SHORT_ROWS
    if rows == 1 and width <= LONGEST_SMALL_ROW:
        return Widths(FEW_SHORT_ROWS.most + 1, LONGEST_SMALL_ROW, 1 if factor % ALIGNED else ALIGNED)
    if width <= _TINY:
        return Widths(1, _TINY, 1)
    octave = 1 << ((width - 1).bit_length() - 1)
    step = octave if width <= _FINE_FROM else octave // 4
    below = (width - 1) // step * step
    return Widths(below + 1, below + step, 1 if width % ALIGNED else ALIGNED)


def rows_alike(rows: int) -> tuple[int, int]:
    """Returns the least and the most rows for which `width_class` gives what it gives for these."""
    if rows > FEW_ROWS:
        return FEW_ROWS + 1, _NO_LIMIT
    return (rows, rows) if rows < 2 else (2, FEW_ROWS)


def power_of_two(value: int) -> int:
    """Returns the least power of two that is not below `value`."""
    return 1 << (max(value, 1) - 1).bit_length()
