"""`einsum` and `matmul`, as products of matrices where they are that, and otherwise as broadcast products and sums."""

from __future__ import annotations

import math
import re
from collections.abc import Hashable, Sequence
from typing import Any

from redsched.dialect.shapes.extents import product
from redsched.dialect.syntax import FLAG
from redsched.dtypes import DType, bool_, float32
from redsched.frontend import modes, reductions
from redsched.frontend.axes import are_equal, as_array, is_at_least, is_one, moved, with_new_axes
from redsched.frontend.indexing import reshape
from redsched.frontend.promotion import astype, lift, result_type
from redsched.frontend.size import Size
from redsched.frontend.structure import transpose
from redsched.frontend.tensor import Tensor
from redsched.frontend.trace import error
from redsched.schedule.classes import FEW_ROWS

Labels = Sequence[Hashable]  # a name for each axis. The axes of an ellipsis are numbered back from its end
_SMALL_MATRIX = 64
_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


def matmul(a: Any, b: Any, *, precision: str | None = None) -> Tensor:
    """Returns the matrix product `a @ b`, by NumPy's rules for vectors and for stacks of matrices.

    `precision="tf32"` allows float32 operands to be rounded to that type.
    """
    a, b = lift(a), lift(b)
    if not (a.ndim and b.ndim):
        raise error("a matrix product takes arrays of at least one dimension; to scale an array, write a * b")
    if not are_equal(a.shape[-1:], [b.shape[max(b.ndim - 2, 0)]]):
        shapes = f"{a.trace.show(a.extents)} and {a.trace.show(b.extents)}"
        raise error(f"cannot multiply the matrices {shapes}: the rows of the first must be as long as the columns")
    rows, columns = "i" if a.ndim > 1 else "", "j" if b.ndim > 1 else ""
    return einsum(f"...{rows}k,...k{columns}->...{rows}{columns}", a, b, precision=precision)


def einsum(subscripts: str, *operands: Any, precision: str | None = None) -> Tensor:
    """Returns the sum of products that `subscripts` describes, such as "ij,jk->ik", as `np.einsum` does.

    The operands are multiplied from left to right. `precision` is as for `matmul`.
    """
    if precision not in (None, "tf32"):
        raise error(f"precision is None or 'tf32', not {precision!r}")
    if not isinstance(subscripts, str):
        raise error(f"einsum takes its subscripts first, as a string such as 'ij,jk->ik', not {subscripts!r}")
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    if len(terms := given.split(",")) != len(operands):
        raise error(f"'{subscripts}' describes {len(terms)} operands, but einsum was given {len(operands)}")
    labels = [_labels(term, lift(operand).ndim) for term, operand in zip(terms, operands)]
    every = [label for each in labels for label in each]
    unnamed = len({label for label in every if isinstance(label, int)})
    if not arrow:
        wanted = "..." + "".join(sorted(label for label in every if isinstance(label, str) and every.count(label) == 1))
    if unnamed and "..." not in wanted:
        raise error(f"the result of '{subscripts}' needs '...' for the axes that have no letter")
    result = _labels(wanted, len(wanted.replace("...", "")) + unnamed)
    if len(set(result)) < len(result) or not set(result) <= set(every):
        raise error(f"each letter of the result of '{subscripts}' must be there once, and belong to an operand")
    return contract(operands, labels, result, precision)


def _labels(term: str, rank: int) -> Labels:
    if not (parts := _TERM.fullmatch(term)):
        raise error(f"einsum's subscripts are letters, with at most one '...' for each array, not '{term}'")
    unnamed = rank - len(parts[1]) - len(parts[3])
    if unnamed < 0 or (unnamed and not parts[2]):
        raise error(f"the subscripts '{term}' do not fit an array of {rank} dimensions")
    return [*parts[1], *range(-unnamed, 0), *parts[3]]


def contract(operands: Sequence[Any], labels: Sequence[Labels], result: Labels, precision: str | None = None) -> Tensor:
    """Multiplies arrays whose axes have these labels, and sums over those that the result lacks."""
    dtype = result_type([lift(each) for each in operands])
    arrays = [as_array(each) if lift(each).dtype is dtype else astype(each, dtype.compute) for each in operands]
    total, own = _without_repeats(arrays[0], labels[0])
    for number in range(1, len(arrays)):
        factor, others = _without_repeats(arrays[number], labels[number])
        needed = [*result, *(label for later in labels[number + 1 :] for label in later)]
        total, own = _summed(total, own, [*needed, *others])
        factor, others = _summed(factor, others, [*needed, *own])
        order = list(dict.fromkeys(label for label in (*result, *own, *others) if label in (*own, *others)))
        if dtype.is_float and set(order) - set(needed):
            common = result_type([total, factor])
            total, factor = (_as_factor(each, common) for each in (total, factor))
            if found := _product(total, own, factor, others, needed, precision):
                total, own = Tensor(found[0].record, common), found[1]
                continue
        total, own = _summed(_arranged(total, own, order) * _arranged(factor, others, order), order, needed)
    total = _arranged(*_summed(total, own, result), result)
    return Tensor(total.record, dtype) if dtype.is_float else astype(total, dtype)


def _as_factor(x: Tensor, dtype: DType) -> Tensor:
    """A factor of a 16-bit type is rounded to it, so that tensor cores can take it."""
    return astype(x, dtype if dtype.itemsize == 2 else dtype.compute)


def _product(
    a: Tensor, of_a: Labels, b: Tensor, of_b: Labels, needed: Labels, precision: str | None
) -> tuple[Tensor, Labels] | None:
    """Returns a `red.product` and its labels, if each array has axes of its own and the summed ones are as long."""
    shared = [label for label in of_a if label in of_b]
    sizes, others = dict(zip(of_a, a.shape)), dict(zip(of_b, b.shape))
    # An axis of extent 1 that is broadcast belongs to the other array alone.
    unequal = [label for label in shared if not are_equal([sizes[label]], [others[label]])]
    if any(label not in needed or not (is_one(sizes[label]) or is_one(others[label])) for label in unequal):
        return None
    batch = [label for label in shared if label in needed and label not in unequal]
    depth = [label for label in shared if label not in needed]
    rows = [label for label in of_a if label not in shared or (label in unequal and is_one(others[label]))]
    columns = [label for label in of_b if label not in (*batch, *depth, *rows)]
    if not (rows and columns):
        return None

    def as_stack(x: Tensor, labels: Labels, own: Labels) -> Tensor:
        order = [*batch, *own, *depth]
        x = _arranged(x, labels, [*order, *(label for label in labels if label not in order)])
        shape = x.shape[: len(order)]
        return reshape(
            x, (*shape[: len(batch)], math.prod(shape[len(batch) : -len(depth)]), math.prod(shape[-len(depth) :]))
        )

    first, second = as_stack(a, of_a, rows), as_stack(b, of_b, columns)
    _compile_in_sizes(first, second, bool(batch))
    flags = {"tf32": FLAG if precision and a.dtype is float32 else None}
    shape, dtype = (*first.extents[:-1], second.extents[-2]), a.dtype.compute
    scores = Tensor(a.trace.record("red.product", [first.record, second.record], shape, dtype, **flags), dtype)
    whole = [*(sizes[label] for label in (*batch, *rows)), *(others[label] for label in columns)]
    return reshape(scores, whole), [*batch, *rows, *columns]


def _compile_in_sizes(a: Tensor, b: Tensor, is_batched: bool) -> None:
    """Compiles in those extents of a product that decide what kind of kernel it gets."""
    trace, use = a.trace, "a product"
    rows, columns, depth = a.extents[-2], b.extents[-2], a.extents[-1]
    sizes = {extent: trace.example(extent) or math.inf for extent in (rows, columns, depth)}
    short, long = sorted((rows, columns), key=sizes.__getitem__)
    if sizes[depth] < sizes[short]:  # the scores are larger than the factors, and their gradients keep this axis
        trace.pin(depth, use)
    elif sizes[short] < sizes[depth] < math.inf and _is_computed(b if short == rows else a):
        trace.pin(short, use)  # a second product keeps it
    if modes.is_batch_invariant() or math.inf in sizes.values():
        return
    if is_batched and sizes[short] < _SMALL_MATRIX:
        trace.pin(short, use)
        trace.pin_width(long, product(a.extents))
    elif not is_at_least(Size.of(trace, short), FEW_ROWS + 1):  # the class of the call's rows then says how few
        trace.pin_width(long, product(a.extents) * product(b.extents))


def _is_computed(x: Tensor) -> bool:
    record = x.record
    while record.name in ("red.broadcast", "red.reshape", "red.slice", "arith.extf"):
        record = record.operands[0]
    return record.name != "argument"


def diagonal(x: Tensor, first: int, second: int) -> Tensor:
    """Returns, along a new last axis, the elements whose indices are equal along two axes of one length."""
    x = moved(x, [first, second], [x.ndim - 2, x.ndim - 1])
    length = x.shape[-1]
    return reshape(x, (*x.shape[:-2], length * length))[..., :: int(length) + 1]


def _without_repeats(x: Tensor, labels: Labels) -> tuple[Tensor, Labels]:
    """Takes the diagonal wherever two axes have one label."""
    for second, label in enumerate(labels):
        if (first := labels.index(label)) < second:
            if not are_equal([x.shape[first]], [x.shape[second]]):
                raise error(f"the axes '{label}' of an array of shape {x.trace.show(x.extents)} differ in length")
            rest = [each for axis, each in enumerate(labels) if axis not in (first, second)]
            return _without_repeats(diagonal(x, first, second), [*rest, label])
    return x, labels


def _summed(x: Tensor, labels: Labels, kept: Labels) -> tuple[Tensor, Labels]:
    if axes := tuple(axis for axis, label in enumerate(labels) if label not in kept):
        x = reductions.any(x, axes) if x.dtype is bool_ else reductions.sum(x, axes)
    return x, [label for label in labels if label in kept]


def _arranged(x: Tensor, labels: Labels, order: Labels) -> Tensor:
    """Returns x with its axes in that order, and one of extent 1 for each label that it lacks."""
    x = transpose(x, [labels.index(label) for label in order if label in labels])
    return with_new_axes(x, (axis for axis, label in enumerate(order) if label not in labels))
