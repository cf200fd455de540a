"""The elementwise functions that record one op, each made from that op's record.

Type checkers read functions.pyi, which `python docs/generate.py` writes from the same records.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from redsched.dialect.ops.elementwise import PUBLIC_OPS, Elementwise
from redsched.frontend.promotion import apply_function
from redsched.frontend.tensor import Tensor


def _function(op: Elementwise) -> Callable[..., Tensor]:
    function: Any = {
        ("x",): lambda x: apply_function(op, x),
        ("a", "b"): lambda a, b: apply_function(op, a, b),
        ("a", "b", "c"): lambda a, b, c: apply_function(op, a, b, c),
    }[op.parameters]
    function.__name__ = function.__qualname__ = op.function
    function.__doc__ = f"Returns {op.gives}, element by element."
    return function


__all__ = [op.function for op in PUBLIC_OPS]
globals().update(zip(__all__, map(_function, PUBLIC_OPS)))
