"""Random numbers, as a function of a seed and of each element's position."""

from __future__ import annotations

import numbers
from typing import Any

from redsched.dtypes import float32, int64
from redsched.frontend.indexing import broadcast_to
from redsched.frontend.promotion import astype, lift
from redsched.frontend.tensor import Tensor
from redsched.frontend.trace import current, error


def random_uniform(shape: Any, seed: Any, offset: Any = 0) -> Tensor:
    """Returns float32 values of that shape, uniform in the open interval (0, 1), from Philox4x32-10.

    An element depends only on the seed, the offset and its row-major position. Each of the two is an integer, or an
    array with one for each row, of the shape's leading dimensions. The position is then that within the row.
    """
    zeros = broadcast_to(0, shape)
    keys = [_key("seed", seed, zeros), _key("offset", offset, zeros)]
    rows = max(rank for _, rank in keys)
    operands = [broadcast_to(key, zeros.shape).record for key, _ in keys]
    return Tensor(current().record("red.random", operands, zeros.extents, float32, rows=rows), float32)


def _key(name: str, value: Any, result: Tensor) -> tuple[Tensor, int]:
    """Returns a seed or an offset in a shape that broadcasts to the result's, and how many dimensions it indexes."""
    if isinstance(value, numbers.Integral) and 2**63 <= int(value) < 2**64:  # as PyTorch's seeds may be
        value = int(value) - 2**64
    key = lift(value)
    if key.dtype.kind != "i":
        raise error(f"the {name} must be an integer or an array of integers, not {key.dtype}")
    if key.ndim > result.ndim:
        raise error(f"the {name} {key!r} has more dimensions than the shape {key.trace.show(result.extents)}")
    # Trailing 1s, as keepdims leaves them, index nothing. Nor do those of a single value for a whole vector.
    rank = key.ndim
    while (
        rank and key.extents[rank - 1].static == 1 and (key.ndim == result.ndim or result.extents[rank - 1].static != 1)
    ):
        rank -= 1
    return astype(key, int64)[(..., *[None] * (result.ndim - key.ndim))], rank
