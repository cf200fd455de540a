"""Bringing the factors of a product into the type and the layout that its tiles are copied from."""

from __future__ import annotations

from collections.abc import Sequence

from redsched.passes.canonical.expressions import Expression
from redsched.passes.outline.dimensions import Dimensions

from redsched.dialect.function import Function
from redsched.dialect.shapes.extents import ONE, Extent, replaced, round_up
from redsched.dtypes import DType, bfloat16, float16, int32
from redsched.kernels.access import WIDEST_ACCESS
from redsched.kernels.products import are_aligned

_TF32_UNIT = 1 << 13  # the last place of a tf32, in the bits of a float32
_MOVES = ("red.reshape", "red.slice")


def narrowest(a: Expression, b: Expression) -> tuple[Expression, Expression]:
    """Returns two factors in 16 bits, if all their values are known to fit one such type, and otherwise as they are."""
    for dtype in (bfloat16, float16) if a.dtype.itemsize == 4 else (a.dtype,):
        first, second = _held_in(a, dtype), _held_in(b, dtype)
        if a.dtype.itemsize == 2:
            return first or a, second or b
        if first and second:
            return first, second
    return a, b


def _held_in(x: Expression, dtype: DType) -> Expression | None:
    """Returns the value of type `dtype` that x was widened from, if there is one. An 8-bit float fits any 16 bits."""
    term = x.view.term
    if term.name in _MOVES:
        source = _held_in(Expression(x.builder, term.operands[0]), dtype)
        moved = source and x.builder.op(
            term.name, [source.view, *term.operands[1:]], term.shape, **dict(term.attributes)
        )
        return moved and moved.broadcast(x.view.dims, x.shape)
    if cast := x.operands("arith.extf") or (x.dtype is dtype and x.operands("arith.truncf")):
        is_small = cast[0].dtype.name in ("float8_e4m3fn", "float8_e5m2") and dtype.itemsize == 2
        return cast[0].astype(dtype) if is_small else _held_in(cast[0], dtype) or (x if x.dtype is dtype else None)
    return x if x.dtype is dtype else None


def rounded_to_tf32(x: Expression) -> Expression:
    """Rounds to nearest. Tensor cores would cut the last bits off, and so make every product too small."""
    bits = x.cast("red.bitcast", int32) + _TF32_UNIT // 2
    return (bits & bits.like(-_TF32_UNIT)).cast("red.bitcast", x.dtype).where(x.equals(x), float("nan"))


def is_in_memory(
    function: Function, dimensions: Dimensions, dtype: DType, contiguous: Sequence[int], rank: int
) -> bool:
    """Whether a factor is a stack of matrices in one buffer, in lines of whole 16 bytes along one dimension."""
    node = dimensions.nodes[-1]
    while node.op in ("arith.extf", "arith.truncf") and node.dtype.itemsize >= dtype.itemsize:
        node = node.operands[0]
    if node.op != "load" or node.dtype is not dtype:
        return False
    terms = {
        dim: [term for term in node.detail.offset if dim in dimensions.used_by([term[0]])]
        for dim in (rank - 2, rank - 1)
    }
    if not all(len(own) == 1 and not own[0][0].source.operands and own[0][1].factor > 0 for own in terms.values()):
        return False
    inner = next((terms[dim][0] for dim in contiguous if terms[dim][0][1] == ONE), None)
    others = [weight for digit, weight in node.detail.offset if (digit, weight) != inner]
    return inner is not None and are_aligned(function, node.detail.buffer, others)


def in_workspace(x: Expression, is_transposed: bool) -> Expression:
    """Returns a factor that an earlier kernel stores, with each line padded to whole 16 bytes.

    Its last dimension is the contiguous one, or with `is_transposed` the one before.
    """
    if is_transposed:
        return in_workspace(x.transposed(), False).transposed()
    last, reason = len(x.shape) - 1, "it is a factor of a product, whose tiles are copied many times"
    # A matrix that all of a stack repeats is stored once.
    own = tuple(extent if dim in x.varying or dim >= last - 1 else ONE for dim, extent in enumerate(x.shape))
    stored = padded(x.broadcast(range(len(own)), own), last, WIDEST_ACCESS // x.dtype.itemsize).stored(reason)
    if stored.shape != own:
        stored = x.builder.op("red.slice", [stored.view], own, axis=last, start=0)
    return stored.broadcast(range(len(own)), x.shape)


def padded(x: Expression, axis: int, multiple: int) -> Expression:
    """Returns x followed by zeros, up to a multiple of some length. A run-time length stays as it is."""
    length = x.shape[axis].static or 0
    if length % multiple == 0:
        return x
    zeros = x.builder.number(0, x.dtype, replaced(x.shape, axis, Extent(-length % multiple)))
    shape = replaced(x.shape, axis, Extent(round_up(length, multiple)))
    return x.builder.op("red.concat", [x.view, zeros.view], shape, axis=axis)
