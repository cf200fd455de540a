"""red-canonicalize"""

from __future__ import annotations

from mlir import ir
from redsched.passes.base import module_pass
from redsched.passes.canonical.reader import Reader

from redsched.dialect.function import Function, unsettled


@module_pass("red-canonicalize")
def canonicalize(module: ir.Operation) -> None:
    """Rewrites the maths in one canonical spelling, and removes dead and repeated values.

    | Written | Canonical |
    |---|---|
    | Arithmetic on broadcast values, or on totals that keep their reduced axes | The arithmetic, then one broadcast |
    | A chain of reshapes and broadcasts | One reshape, one broadcast, or neither |
    | A reduction over one element | That element |
    | `2 * x`, `w * x`, `0 < x` | `x * 2`, `x * w`, `x > 0`: larger tensors first and constants last |
    | `x + (-m)`, `x - (-m)`, `x - 2`, `-(-x)`, `x * 1`, `x * -1` | `x - m`, `x + m`, `x + -2`, `x`, `x`, `-x` |
    | `powf(d, 2)`, `abs(d) * abs(d)`, `(-d) * (-d)` | `d * d` |
    | `(m - x) * (m - x)`, `exp(-(m - x))` | `(x - m) * (x - m)`, `exp(x - m)` |
    | `sum(x) * (1 / n)`, `sum(x) / h / w` | `sum(x) / n` |
    | `sum(x / n)`, unless it is compared or rounded to an integer | `sum(x * (1 / n))`, since `sum(x)` might overflow |

    The two forms of a mean may change a result by a rounding. The others keep every value, infinities, NaN and the sign
    of zero included.
    """
    for op in unsettled(module):
        Reader(Function(op)).rewrite()
