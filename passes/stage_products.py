"""red-stage-products"""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir
from redsched.passes.base import module_pass
from redsched.passes.canonical.expressions import Expression
from redsched.passes.canonical.terms import View
from redsched.passes.outline.dimensions import Dimensions
from redsched.passes.products import picks
from redsched.passes.products.scores import ScoreReader, has_products
from redsched.passes.ranks.cuts import MESH

from redsched.dialect.definition import ops_with
from redsched.dialect.exactness import reaching_steps
from redsched.dialect.function import Function, is_batch_invariant, unsettled
from redsched.dialect.ops.record import Trait
from redsched.dialect.ops.selection import MOST_STEPS
from redsched.dialect.reductions import ARGMAX, MAX, MIN, SUM, Reduction, reduction_of
from redsched.dialect.shapes.extents import ONE, product, without
from redsched.dialect.syntax import FLAG, attribute, children, to_attribute
from redsched.dtypes import int64
from redsched.kernels.products import LARGEST_COORDINATE

_DECIDING = ops_with(Trait.COMPARES | Trait.STEPS)


@module_pass("red-stage-products", needs=["red-choose-arithmetic"])
def stage_products(module: ir.Operation) -> None:
    """Rewrites what is done with the scores of a `red.product`, so that one sweep along one of its sides can do it.

    | Written | Becomes |
    |---|---|
    | A reduction along both sides, or along one and some other axis | One along that side, and one of its totals |
    | A top-k of up to 16 | One reduction, of the kind `top` |
    | A gather of up to 4 scores of each row | A maximum for each, of the scores at that position alone |

    Other gathers may compute just the scores that they take. The product is marked `loose` to allow that, unless such
    a score is compared, ranked or made an integer, which could show that its terms were added in another order.
    """
    for op in filter(has_products, unsettled(module)):
        function = Function(op)
        exact = reaching_steps(function) | _picked_and_compared(function)
        for each in children(op, "red.product"):
            if each.result not in exact and not is_batch_invariant(op):
                each.attributes["loose"] = to_attribute(FLAG)
        _Stager(function).rewrite()


def _picked_and_compared(function: Function) -> set[ir.Value]:
    """Returns the values that are ranked, or from which a gather or a slice takes elements that are compared."""
    deciding, found = set[ir.Value](), set[ir.Value]()
    for op in reversed(function.ops):
        if op.name in _DECIDING or not deciding.isdisjoint(op.results):
            deciding.update(op.operands)
        is_picked = op.name in ("red.gather", "red.slice") and op.result in deciding
        if is_picked or op.name in ("red.topk", "red.cutoff") or not found.isdisjoint(op.results):
            found.update(op.operands)
    return found


class _Stager(ScoreReader):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._best: dict[tuple[View, View, int], View] = {}  # the values of each top-k, by the gather that takes them

    def read(self, op: ir.Operation, operands: list[View]) -> list[View]:
        results = None
        if op.name in ("red.reduce", "red.topk", "red.gather") and any(map(self.has_scores, operands)):
            rule = {"red.reduce": self._reduce, "red.topk": self._top, "red.gather": self._gather}[op.name]
            results = rule(op, list(map(self.expression, operands)))
        return [each.view for each in results] if results else super().read(op, operands)

    def _sides(self, op: ir.Operation) -> list[frozenset[int]]:
        """Returns the dimensions of an op's operands that count along each side of a product."""
        return [
            side for value in op.operands for each in Dimensions(self.function, value).products for side in each.sides
        ]

    def _reduce(self, op: ir.Operation, operands: list[Expression]) -> list[Expression] | None:
        x, kind = operands[0], reduction_of(op)
        axes = [dim for dim in attribute(op, "axes") if x.shape[dim] != ONE]
        sides = [sorted(side.intersection(axes)) for side in self._sides(op)]
        first = max(sides, key=lambda dims: dims[::-1], default=[])
        rest = [dim for dim in axes if dim not in first]
        if not first or not rest or x.dtype.is_narrow:
            return None
        if kind.gives_index and rest[-1] < first[0]:
            totals = [_position_in_stages(x, kind, first, rest)]
        elif kind.is_fold or kind.definition:
            totals = _totals(kind, _totals(kind, operands, first), rest)
        else:
            return None
        kept = without(range(len(x.shape)), attribute(op, "axes"))
        places = [kept.index(dim) if dim in kept else None for dim in range(len(x.shape))]
        return [each.broadcast(places, self.function.shape(op.results[0])) for each in totals]

    def _top(self, op: ir.Operation, operands: list[Expression]) -> list[Expression] | None:
        (x,), (axis,) = operands, attribute(op, "axes")
        count, width = self.function.shape(op.result)[axis].factor, self.function.widths(x.shape[axis]).most
        is_short = 0 < count <= MOST_STEPS and "unsorted" not in op.attributes and width <= LARGEST_COORDINATE
        if (
            not is_short
            or x.dtype.itemsize != 4
            or {axis} not in self._sides(op)
            or MESH in self.function.op.attributes
        ):
            return None
        values, positions = picks.best_few(x, count, axis, "smallest" in op.attributes)
        self._best[x.view, positions.view, axis] = values.view
        return [positions]

    def _gather(self, op: ir.Operation, operands: list[Expression]) -> list[Expression] | None:
        (x, index), axis = operands, attribute(op, "axis")
        if values := self._best.get((x.view, index.view, axis)):
            return [self.expression(values)]
        is_few = 0 < (index.shape[axis].static or 0) <= picks.MOST_PICKED
        sides = [side for each in Dimensions(self.function, op.operands[0]).products for side in each.sides]
        if not (is_few and x.dtype.is_float and {axis} in sides):
            return None
        return [picks.picked(self, x, index, axis, wraps="ids" not in op.attributes)]


def _totals(kind: Reduction, values: Sequence[Expression], axes: Sequence[int]) -> list[Expression]:
    """Returns the totals of a fold or of a user's reduction along these axes, repeated to the shape of the values."""
    x = values[0]
    if kind.is_fold:
        return [x.reduce(kind, axes)]
    kept = without(range(len(x.shape)), axes)
    own = tuple(
        extent if dim in axes or any(dim in v.varying for v in values) else ONE for dim, extent in enumerate(x.shape)
    )
    narrow = [each.broadcast(range(len(own)), own) for each in values]
    totals = x.builder.totals("red.reduce", narrow, without(own, axes), kind, len(values), axes=tuple(axes))
    return [each.broadcast(kept, x.shape) for each in totals]


def _position_in_stages(x: Expression, kind: Reduction, first: Sequence[int], rest: Sequence[int]) -> Expression:
    """Returns the position of the extreme along all these axes, where those of the `first` stage are the last ones."""
    builder = x.builder
    line = x.reduce(MAX if kind is ARGMAX else MIN, first).reduce(kind, rest)
    within = x.reduce(kind, first).where(builder.positions(x.shape, rest).equals(line)).reduce(SUM, rest)
    return line * builder.size(product(x.shape[dim] for dim in first), int64, x.shape) + within
