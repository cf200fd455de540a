"""The cuts by which red-segment has each floating total computed by one kernel only, so that it has one value."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from mlir import ir
from redsched.passes.outline.cuts import cut
from redsched.passes.outline.fuse import NeedsCut
from redsched.passes.outline.roots import Segment, find_root, fuse_roots

from redsched.dialect.exactness import is_picked
from redsched.dialect.function import Function
from redsched.dialect.reductions.ops import is_swept
from redsched.dialect.shapes.extents import product
from redsched.dialect.syntax import children, dtype_of, producer, remove_dead, sources_after_cuts, users

_REASON = "two kernels use it, and each would add it up in its own order"


def share_totals(function: Function, segments: Sequence[Segment]) -> bool:
    """Cuts totals that several of the segments compute. Returns whether there were any; the segments are then stale."""
    kernels = Counter(total.owner.operation for segment in segments for total in _one_for_each_op(segment))
    for segment in segments:
        repeated = {total.owner.operation for total in _one_for_each_op(segment) if kernels[total.owner.operation] > 1}
        if repeated:
            _store_in(function, segment, [result for op in function.ops if op in repeated for result in op.results])
            remove_dead(function.op)
            return True
    return False


def use_totals_in_place(function: Function, cuts: set[ir.Value]) -> None:
    """Lets results use totals as their kernel finds them, where only other kernels need those `cuts`.

    So the gradient of an instance norm reads its rows once, though the weight's gradient adds up the same totals.
    """
    for number, buffer in enumerate(function.outputs):
        sources = sources_after_cuts(buffer.value)
        totals = {each: each.owner.operands[0] for each in sources if producer(each, "red.cut")}
        ops = [producer(total) for total in totals.values()]
        inputs = [op.operands[0] for op in ops if op and is_swept(op)]
        if not totals or not cuts.issuperset(totals) or len(inputs) < len(ops):
            continue
        if len({(product(function.shape(op.operands[0])), function.reduced_width(op)) for op in ops if op}) > 1:
            continue  # no one kernel finds them all
        large = {
            each for each in sources if not producer(each) and product(function.shape(each)) == product(buffer.shape)
        }
        if any(large.isdisjoint(sources_after_cuts(each)) for each in inputs):
            continue
        _copy_with(function, totals, [buffer.value])
        function.terminator.operands[number] = totals[buffer.value]
        function = Function(function.op)
        try:
            fuse_roots(function, [find_root(function, function.outputs[number])])
        except NeedsCut:
            function.terminator.operands[number] = buffer.value
            function = Function(function.op)
    remove_dead(function.op)


def _one_for_each_op(segment: Segment) -> list[ir.Value]:
    """Returns a result of each reduction and scan of a segment whose last bits depend on the order of its terms."""
    inexact = [total for total in segment.totals if dtype_of(total).is_float and not is_picked(total)]
    return list({total.owner.operation: total for total in inexact}.values())


def _store_in(function: Function, first: Segment, totals: list[ir.Value]) -> None:
    """Makes all kernels load the totals, except the first, which goes on using them as it computes them.

    A total that is cut already could not stay in that kernel. It then has to load it too.
    """
    computed: dict[ir.Value, ir.Value] = {}  # what the first kernel uses in place of each new cut
    for total in totals:
        cuts = [each for each in users(total, "red.cut") if not _is_changed(each.result)]
        if not cuts:
            cuts = [cut(total, _REASON, function).value.owner.operation]
            computed[cuts[0].result] = total
        cuts[0].move_after(total.owner)
        total.replace_all_uses_except(cuts[0].result, cuts[0])

    places = [
        (buffer.value.owner.operation, 0)
        if buffer in function.cuts
        else (function.terminator, function.outputs.index(buffer))
        for buffer in first.body.stored
    ]
    _copy_with(function, computed, [user.operands[number] for user, number in places])
    for user, number in places:
        user.operands[number] = computed.get(user.operands[number], user.operands[number])


def _is_changed(stored: ir.Value) -> bool:
    """Whether a scatter starts from this cut, so that no other kernel may read it."""
    return any(scatter.operands[0] == stored for scatter in users(stored, "red.scatter"))


def _copy_with(function: Function, replaced: dict[ir.Value, ir.Value], roots: list[ir.Value]) -> None:
    """Copies the ops that lead from the keys of `replaced` to the roots, and adds each copy to `replaced`."""
    ops, needed = children(function.op)[:-1], set(roots)
    for op in reversed(ops):
        if not needed.isdisjoint(op.results) and (op.name != "red.cut" or op.result in replaced):
            needed.update(op.operands)
    stored = set(replaced.values())
    for op in ops:
        if op.name == "red.cut" or needed.isdisjoint(op.results) or replaced.keys().isdisjoint(op.operands):
            continue
        # Only the first kernel computes a stored total, so that needs no copy.
        copy = op if not stored.isdisjoint(op.results) else op.clone(ip=ir.InsertionPoint(op)).operation
        for number, operand in enumerate(op.operands):
            copy.operands[number] = replaced.get(operand, operand)
        if copy is not op:
            replaced.update(zip(op.results, copy.results))
