"""red-expand-groups"""

from __future__ import annotations

import math

from mlir import ir
from redsched.passes.base import module_pass
from redsched.passes.canonical.expressions import Expression
from redsched.passes.canonical.reader import Reader
from redsched.passes.canonical.terms import Term, View
from redsched.passes.groups import repeats
from redsched.passes.groups.atomics import atomic_totals
from redsched.passes.groups.balanced import Sizes, run_totals
from redsched.passes.groups.lines import Line, widened
from redsched.passes.groups.repeats import Patch
from redsched.passes.groups.runs import ByKeys, ByOffsets, IfInOrder, Runs, owners_of
from redsched.passes.groups.walks import combined

from redsched.dialect.function import Function, fusions
from redsched.dialect.ops.elementwise import ELEMENTWISE
from redsched.dialect.reductions import SUM, Reduction, reduction_of
from redsched.dialect.reductions.groups import (
    ATOMIC_KINDS,
    FEW,
    LONGEST_USUAL,
    SET,
    SPARSE,
    identity_of,
    is_one_store,
    prefers_atomics,
    scattered_dims,
)
from redsched.dialect.shapes.extents import ONE, ZERO, Extent, product, replaced
from redsched.dialect.shapes.inference import Shape
from redsched.dialect.syntax import attribute, children
from redsched.dtypes import float32, int32, int64


@module_pass("red-expand-groups")
def expand_groups(module: ir.Operation) -> None:
    """Writes `red.group`, `red.owners` and `red.scatter` as ranges, sorts and plain stores.

    They give the same bits on every run, unless they say `any_order`.

    | Indices | Become |
    |---|---|
    | From offsets, or sorted | Runs, whose totals are `red.range`s of bounded length, and a scan for long ones |
    | Of a sum, a maximum or a minimum of integers | Atomic operations |
    | At most 128 | Comparisons of all pairs, and a store by one of each set of equal ones |
    | Others, of a `set` | The last position of each, by an atomic maximum |
    | Others of narrow rows, with `any_order` | Runs if they turn out to be in order, and else atomic operations |
    | Others | Runs, after a counting sort that is skipped if they are in order |

    Where there are far more groups than elements, the totals are stored over a constant. Elementwise work on that is
    done on the constant and on the totals apart, so the gradient of a gather is a small store after a dense kernel.
    """
    for op in fusions(module):
        # A method's own scatter may be into an axis of one element, which takes a second round.
        while any(map(_is_expanded_here, children(op))):
            _Expander(Function(op)).rewrite()


def _is_expanded_here(op: ir.Operation) -> bool:
    return op.name in ("red.group", "red.owners") or (op.name == "red.scatter" and not is_one_store(op))


class _Expander(Reader):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._offsets: dict[Term, Expression] = {}  # of each `red.owners`
        self._sorts: dict[tuple[View, int, Extent], ByKeys] = {}
        self._patches: dict[Term, Patch] = {}
        # The totals of groups, and what is computed from them element by element, with the values that they add up.
        self._costly: dict[Term, frozenset[Term]] = {}
        self._tables: dict[Term, frozenset[Term]] = {}  # likewise, their copies in memory

    def read(self, op: ir.Operation, operands: list[View]) -> list[View]:
        shape = self.function.shape(op.results[0])
        if op.name == "red.broadcast":
            (view,) = super().read(op, operands)
            return [view if product(shape) == product(view.term.shape) else self._stored(view)]
        if op.name not in ELEMENTWISE and op.name not in ("red.reshape", "red.cut", "tensor.dim"):
            operands = list(map(self._stored, operands))
        values = [Expression(self.builder, each) for each in operands]
        if op.name == "red.owners":
            ids = owners_of(Line(self.builder, 0, shape), values[0]) if shape[0] != ZERO else None
            results = [ids or self.builder.number(-1, int32, shape)]
            self._offsets |= {ids.view.term: values[0]} if ids else {}
        elif op.name == "red.group":
            results = self._group(op, values[0], values[2:], shape)
        elif _is_expanded_here(op):
            results = [self._scatter(op, *values[:3])]
        else:
            views = self._past_patches(op, operands) or super().read(op, operands)
            walked = [self._costly[each.term] for each in operands if each.term in self._costly]
            if op.name != "red.cut" and not views[0].term.is_scalar and walked:
                self._costly |= {each.term: frozenset().union(*walked) for each in views}
            return views
        return [each.view for each in results]

    def results(self) -> list[View]:
        """A total that is stored anyway is copied, and not added up again."""
        views = super().results()
        stored = {table.operands[0].term for table in self._tables}
        return [self._stored(each) if each.term in stored else each for each in views]

    def _stored(self, view: View) -> View:
        """A total that is used at many places, or in a loop, must not be added up again for each."""
        if view.term not in self._costly:
            return view
        table = Expression(self.builder, View.of(view.term)).stored("the totals of groups are used more than once")
        self._tables[table.view.term] = self._costly[view.term]
        return view._replace(term=table.view.term)

    def _runs(self, op: ir.Operation, line: Line, ids: Expression, count: Extent) -> Runs:
        if ids.view.term in self._offsets and ids.varying <= {line.axis}:
            return ByOffsets(line, ids, count, self._offsets[ids.view.term])
        return self._by_keys(op, line, ids, count)

    def _by_keys(self, op: ir.Operation, line: Line, ids: Expression, count: Extent) -> ByKeys:
        if "sorted" in op.attributes:
            return ByKeys(line, ids, count)
        if (key := (ids.view, line.axis, count)) not in self._sorts:
            self._sorts[key] = ByKeys(line, ids, count, sorts=True)
        return self._sorts[key]

    def _group(self, op: ir.Operation, ids: Expression, values: list[Expression], shape: Shape) -> list[Expression]:
        kind, axis, dtype = reduction_of(op), attribute(op, "axis"), values[0].dtype
        if ZERO in (product(shape), ids.shape[axis]):
            if kind.neutral:
                return [each.broadcast((), shape) for each in self.builder.call(kind.neutral, [])]
            return [self.builder.number(identity_of(kind, dtype), dtype, shape)]
        line, count = Line.of(ids, axis), shape[axis]
        own = widened(ids, line.shape)
        is_ordered = "sorted" in op.attributes or ids.view.term in self._offsets
        if not (is_ordered or kind.definition):
            empty = self.builder.number(identity_of(kind, dtype), dtype, shape)
            if "any_order" in op.attributes and _suits_atomics(op, line, kind, values[0], shape):
                runs: Runs = (in_order := IfInOrder(line, own, count))
                (totals,) = run_totals(runs, kind, values, runs.bounds(), _sizes(op, line, count), self._tables)
                mixed = atomic_totals(kind, ids, values[0], axis, shape, in_order.is_mixed)
                results = [mixed.where(in_order.is_mixed.broadcast((), shape), totals)]
                self._costly[results[0].view.term] = frozenset([values[0].view.term])
                return results
            may_be_atomic = count != ONE and (own.view, axis, count) not in self._sorts
            if may_be_atomic and not dtype.is_float and kind.name in ATOMIC_KINDS:
                return [atomic_totals(kind, ids, values[0], axis, shape)]
            if may_be_atomic and kind is SUM and axis not in values[0].varying:  # it only counts
                ones, none = (
                    self.builder.number(n, int64, line.at(each)) for n, each in ((1, line.length), (0, count))
                )
                sizes = widened(none.scatter(kind.name, own, ones, axis), shape)
                return [(widened(values[0], shape) * sizes.astype(dtype)).where(sizes > 0)]
            if _is_few(op, line) or _is_sparse(line, count):
                index, totals = self._distinct(op, line, kind, own, values[0], count)
                return [self._applied(Patch(empty, index, totals.stored("few groups have elements"), axis))]
        runs = self._runs(op, line, own, count)
        results = run_totals(runs, kind, values, runs.bounds(), _sizes(op, line, count), self._tables)
        if kind is not SUM or axis in values[0].varying:
            self._costly |= {each.view.term: frozenset(value.view.term for value in values) for each in results}
        return results

    def _distinct(
        self, op: ir.Operation, line: Line, kind: Reduction, index: Expression, values: Expression, count: Extent
    ) -> tuple[Expression, Expression]:
        """Returns indices that do not repeat, and the total of the values that each stands for."""
        if _cannot_repeat(op, line, index):
            return index.astype(int64), values
        if _is_few(op, line):
            return repeats.totals_of_few(line, kind, index.astype(int64), values)
        runs = self._by_keys(op, line, index, count)
        is_dense = count.static and line.length.static and count.factor <= line.length.factor
        bounds = runs.bounds() if is_dense else runs.bounds_of_firsts()
        (totals,) = run_totals(runs, kind, [values], bounds, _sizes(op, line, bounds.start.shape[line.axis]))
        return bounds.group.where(bounds.stop > bounds.start, -1), totals

    def _scatter(self, op: ir.Operation, base: Expression, index: Expression, values: Expression) -> Expression:
        axis = attribute(op, "axis")
        if ZERO in (product(base.shape), product(index.shape)):
            return base
        line, flat = Line.of(index, axis), base.merged(scattered_dims(op))
        index, count = widened(index, line.shape), flat.shape[axis]
        if attribute(op, "kind") != SET:
            index, totals = self._distinct(op, line, reduction_of(op), index, values, count)
            old = line.take(flat, index).astype(totals.dtype)
            values = combined(reduction_of(op), [old], [totals])[0].astype(base.dtype)
        elif not _cannot_repeat(op, line, index):
            index = repeats.last_of_each(line, index.astype(int64), values, count, _is_few(op, line))
        return Patch(base, index, values, axis, attribute(op, "across"), _is_few(op, line)).applied()

    def _applied(self, patch: Patch) -> Expression:
        result = patch.applied()
        if result.view.term.name == "red.scatter":
            self._patches[result.view.term] = patch
        return result

    def _patch_of(self, view: View) -> Patch | None:
        """Returns the patch that a view shows whole, in the view's own dimensions."""
        patch = self._patches.get(view.term)
        if not patch or product(view.shape) != product(view.term.shape) or (axis := view.dims[patch.axis]) is None:
            return None
        shape = replaced(view.shape, axis, patch.values.shape[patch.axis])
        index, values = (each.broadcast(view.dims, shape) for each in (patch.index, patch.values))
        return Patch(patch.base.broadcast(view.dims, view.shape), index, values, axis)

    def _past_patches(self, op: ir.Operation, operands: list[View]) -> list[View] | None:
        """Returns elementwise work on a patch as a patch, and its sum along the axis without the dense tensor."""
        patches = list(map(self._patch_of, operands))
        lead = next(filter(None, patches), None)
        if lead and op.name == "red.reduce" and reduction_of(op) is SUM and lead.axis in attribute(op, "axes"):
            is_inside = (lead.index >= 0) & (
                lead.index < self.builder.size(lead.base.shape[lead.axis], int64, lead.index.shape)
            )
            return super().read(op, [lead.values.where(is_inside).view]) if lead.base.view.number == 0 else None
        if not lead or op.name not in ELEMENTWISE or op.name == "red.check":
            return None
        bases, picked = [], []
        for operand, patch in zip(operands, patches):
            if patch and (patch.index, patch.axis) == (lead.index, lead.axis):
                bases.append(patch.base.view)
                picked.append(patch.values.view)
                continue
            dense = Expression(
                self.builder, self._stored(operand if operand.shape else operand.broadcast((), lead.base.shape))
            )
            bases.append(dense.view)
            is_along = lead.axis in dense.varying
            picked.append((dense.gather(lead.index, lead.axis) if is_along else widened(dense, lead.index.shape)).view)
        base, values = (Expression(self.builder, Reader.read(self, op, each)[0]) for each in (bases, picked))
        return [self._applied(Patch(base, lead.index, values, lead.axis)).view]


def _is_few(op: ir.Operation, line: Line) -> bool:
    return line.length.factor <= FEW and (not line.length.symbols or "few" in op.attributes)


def _sizes(op: ir.Operation, line: Line, count: Extent) -> Sizes:
    length, usual = line.length.static, attribute(op, "usual")
    is_short = length <= LONGEST_USUAL if length else usual is not None
    usual = math.ceil(length / count.factor) if length and count.static else usual
    return Sizes(length or (FEW // 2 if _is_few(op, line) else None), usual, is_short)


def _is_sparse(line: Line, count: Extent) -> bool:
    return line.length.static is not None and count.factor >= SPARSE * line.length.factor


def _suits_atomics(op: ir.Operation, line: Line, kind: Reduction, values: Expression, shape: Shape) -> bool:
    width = product(values.shape).over(product(line.shape)) or ONE
    is_possible = kind.name in ATOMIC_KINDS and values.dtype in (float32, int32, int64) and shape[line.axis] != ONE
    is_plain = not (_is_few(op, line) or _is_sparse(line, shape[line.axis]))
    return is_possible and is_plain and prefers_atomics(width.static, product(shape).static)


def _cannot_repeat(op: ir.Operation, line: Line, index: Expression) -> bool:
    is_range = index.view.term.name == "red.iota" and index.varying == {line.axis}
    return "unique" in op.attributes or line.length == ONE or is_range
