"""Which products get tiles, and which values are computed from their scores, one for each."""

from __future__ import annotations

from mlir import ir
from redsched.passes.canonical.expressions import Expression
from redsched.passes.canonical.reader import Reader
from redsched.passes.canonical.terms import Term, View

from redsched.dialect.definition import ops_with
from redsched.dialect.function import Function, is_batch_invariant
from redsched.dialect.ops.elementwise import ELEMENTWISE
from redsched.dialect.ops.record import Trait
from redsched.dialect.shapes.extents import ZERO
from redsched.dialect.syntax import children

# Below these, a product is a sum like any other: of each thread alone, or with one sweep for its few totals.
LEAST_DEPTH, LEAST_LONG_SIDE = 9, 32
LEAST_SHORT_SIDE = {2: 2, 4: 5, 8: 5}  # by the bytes of a factor
_KEEP_SCORES = ELEMENTWISE | ops_with(Trait.REPEATS | Trait.SAME_BITS) - {"red.cut"} | {"red.bitcast", "red.check"}


class ScoreReader(Reader):
    """Reads a function, and follows the scores of its products."""

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.is_invariant = is_batch_invariant(function.op)
        self._scores, self._seen = set[Term](), 0

    def is_tiled(self, a: View, b: View) -> bool:
        """Whether the product of two factors is large enough for tiles. A run-time extent counts as large."""
        *batch, rows, depth = a.shape
        if ZERO in (*batch, rows, depth, b.shape[-2]) or (depth.static or LEAST_DEPTH) < LEAST_DEPTH:
            return False
        short, long = sorted(each.static or LEAST_LONG_SIDE for each in (rows, b.shape[-2]))
        # A row's bits must not depend on how many rows there are.
        return self.is_invariant or (long >= LEAST_LONG_SIDE and short >= LEAST_SHORT_SIDE[a.term.dtype.itemsize])

    def has_scores(self, view: View) -> bool:
        """Whether it is computed from the scores of a product with tiles, and from no reduction of them alone."""
        for term in self.graph.terms[self._seen :]:
            if term.name == "red.product":
                is_score = self.is_tiled(*term.operands)
            else:
                is_score = term.name in _KEEP_SCORES and any(each.term in self._scores for each in term.operands)
            if is_score:
                self._scores.add(term)
        self._seen = len(self.graph.terms)
        return view.term in self._scores

    def expression(self, view: View) -> Expression:
        return Expression(self.builder, view)


def is_placed(op: ir.Operation) -> bool:
    return "tiled" in op.attributes or "swept" in op.attributes


def has_products(function: ir.Operation) -> bool:
    """Whether it has any that are not yet placed."""
    return not all(map(is_placed, children(function, "red.product")))
