"""red-place-products"""

from __future__ import annotations

from typing import Any

from mlir import ir
from redsched.passes.base import module_pass
from redsched.passes.canonical.expressions import Expression
from redsched.passes.canonical.terms import View
from redsched.passes.outline.dimensions import Dimensions
from redsched.passes.products import factors
from redsched.passes.products.scores import ScoreReader, has_products, is_placed

from redsched.dialect.function import Function, unsettled
from redsched.dialect.reductions import SUM
from redsched.dialect.shapes.extents import ONE, Extent, product, replaced, round_up
from redsched.dialect.syntax import FLAG, attribute, is_tensor, sources_after_cuts
from redsched.kernels.products import MOST_KEPT_WORDS
from redsched.schedule.classes import FEW_ROWS, ROW_CLASSES

LEAST_GROWTH = 4  # from what it is computed from, for which a factor is too large to store
SMALL_RESULT, LONG_DEPTH = 1024, 8  # the longer side of a result that has too few tiles, and how much deeper it must be


@module_pass("red-place-products", needs=["red-stage-products"])
def place_products(module: ir.Operation) -> None:
    """Decides how each `red.product` is computed.

    | Product | Becomes |
    |---|---|
    | Up to 8 deep, or with a side too short for a tile | A sum of elementwise products |
    | Of a factor that is computed from much less, as a softmax of scores is | `swept`, with a `red.cut` of its totals |
    | Small and very deep | Likewise |
    | Any other | `tiled`: its scores are computed in each kernel that needs them |

    More than 256 totals for a row are found in chunks, each of which computes the swept factor again.
    Factors that were widened from 16 bits are taken as they were. One that no tensor copy could load gets a `red.cut`,
    unless each of its tiles is needed only once.
    """
    for op in filter(has_products, unsettled(module)):
        _Placer(Function(op)).rewrite()


class _Placer(ScoreReader):
    def read(self, op: ir.Operation, operands: list[View]) -> list[View]:
        if op.name == "red.product" and not is_placed(op):
            return [self._product(op, *factors.narrowest(*map(self.expression, operands))).view]
        return super().read(op, operands)

    def _product(self, op: ir.Operation, a: Expression, b: Expression) -> Expression:
        if not self.is_tiled(a.view, b.view):
            return _as_sum(a, b)
        left, right = op.operands
        if self._is_swept(left, a, b):
            return self._swept(a, b, right)
        if self._is_swept(right, b, a):
            return self._swept(b, a, left).transposed()
        flags: dict[str, Any] = {"tiled": FLAG, **({"loose": FLAG} if "loose" in op.attributes else {})}
        if "tf32" in op.attributes and a.dtype.itemsize == 4:
            flags["tf32"] = FLAG
        last = len(a.shape) - 1
        first, second = (
            self._prepared(value, x, last, other.shape[-2], "tf32" in flags)
            for value, x, other in ((left, a, b), (right, b, a))
        )
        return _cropped(_with_two_rows(first).product(_with_two_rows(second), **flags), (*a.shape[:-1], b.shape[-2]))

    def _is_swept(self, value: ir.Value, a: Expression, b: Expression) -> bool:
        """Whether the factor a should be computed by the kernel that multiplies it."""
        (rows, depth), kept = a.shape[-2:], b.shape[-2].static
        if not kept:
            return False
        if self.is_invariant:
            return self.has_scores(a.view)
        is_deep = depth.static is None or depth.factor > LONG_DEPTH * max(kept, rows.factor)
        if is_deep and kept <= (rows.static or 0) <= SMALL_RESULT:
            return True
        if kept * a.dtype.compute.itemsize // 4 > MOST_KEPT_WORDS and (depth.static or 2**62) <= LONG_DEPTH * kept:
            return False  # the factor takes little more memory than the result, and chunks would each compute it
        last, size = len(a.shape) - 1, product(a.shape[dim] for dim in a.varying)
        sources = [each for each in sources_after_cuts(value) if is_tensor(each) and each in self.function.readable]
        largest = max((product(self.function.shape(each)) for each in sources), key=lambda e: e.magnitude, default=ONE)
        is_large = self.has_scores(a.view) or size.magnitude >= (largest * Extent(LEAST_GROWTH)).magnitude
        return {last - 1, last} <= a.varying and is_large

    def _swept(self, a: Expression, b: Expression, source: ir.Value) -> Expression:
        *batch, rows, depth = a.shape
        axis, kept = len(batch), b.shape[-2].factor
        count = -(-kept * a.dtype.compute.itemsize // 4 // MOST_KEPT_WORDS)
        chunk = kept if count == 1 else round_up(-(-kept // count), 8)
        if (count * chunk, kept > 1) == (kept, True):
            whole = self._prepared(source, b, axis, rows, False)
        else:
            whole = factors.in_workspace(factors.padded(b, axis, count * max(2, chunk)), is_transposed=True)
        chunks = whole.reshape((*batch, Extent(count), Extent(max(2, chunk)), depth))
        repeated = a.broadcast([*range(axis), axis + 1, axis + 2], (*batch, Extent(count), rows, depth))
        totals = repeated.product(chunks, swept=FLAG).stored("the kernel that finds it has no other use for it")
        by_row = totals.broadcast([*range(axis), axis + 1, axis, axis + 2], (*batch, rows, *chunks.shape[axis:-1]))
        return _cropped(by_row.reshape((*batch, rows, whole.shape[axis])), (*batch, rows, b.shape[-2]))

    def _prepared(self, value: ir.Value, x: Expression, contiguous: int, others: Extent, is_tf32: bool) -> Expression:
        """Returns a factor, perhaps from a workspace. `others` counts the rows of the other factor."""
        rank, dimensions = len(x.shape), Dimensions(self.function, value)
        x = factors.rounded_to_tf32(x) if is_tf32 else x
        allowed = [rank - 2, rank - 1] if x.dtype.itemsize == 2 else [contiguous]
        if not is_tf32 and factors.is_in_memory(self.function, dimensions, x.dtype, allowed, rank):
            return x
        expected = others.factor * (attribute(self.function.op, "red.batch", ROW_CLASSES[-1]) if others.symbols else 1)
        is_open = self.function.divisor(x.shape[contiguous]) * x.dtype.itemsize % 16 and x.shape[contiguous].symbols
        if dimensions.is_elementwise and (expected <= FEW_ROWS or is_open):
            return x
        return factors.in_workspace(x, is_transposed=contiguous != rank - 1)


def _as_sum(a: Expression, b: Expression) -> Expression:
    *batch, rows, depth = a.shape
    first, shape = len(batch), (*batch, rows, b.shape[-2], depth)
    a, b = (
        each.astype(each.dtype.compute).broadcast([*range(first), own, first + 2], shape)
        for each, own in ((a, first), (b, first + 1))
    )
    return (a * b).reduce(SUM, [first + 2]).without(first + 2)


def _with_two_rows(x: Expression) -> Expression:
    """A side of extent 1 has no index, which a tile needs."""
    return x.broadcast(range(len(x.shape)), replaced(x.shape, len(x.shape) - 2, Extent(2))) if x.shape[-2] == ONE else x


def _cropped(x: Expression, shape: tuple[Extent, ...]) -> Expression:
    for axis in (axis for axis, extent in enumerate(shape) if extent != x.shape[axis]):
        x = x.builder.op("red.slice", [x.view], replaced(x.shape, axis, shape[axis]), axis=axis, start=0)
    return x
