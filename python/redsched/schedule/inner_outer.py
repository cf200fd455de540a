"""Finding the column reductions that can ride along with work on the same rows."""

from __future__ import annotations

from mlir import ir

from redsched.dialect.extents import ONE, ZERO, product
from redsched.dialect.function import Function
from redsched.dialect.reductions import reduction_of
from redsched.dialect.syntax import attribute, dtype_of, producer
from redsched.dialect.target import Target
from redsched.schedule.heuristics.inner_outer import partials_fit


def riding_reductions(function: Function, target: Target) -> list[ir.Operation]:
    """Reductions over leading axes whose input is also reduced along its rows, or mapped to a result, without them.

    They all have one shape, as one set of resident blocks keeps their partials.
    """
    reductions = [op for op in function.ops if op.name == "red.reduce"]
    found: list[ir.Operation] = []
    # A single row has no partials to keep, so rows that ride with them would be summed otherwise than one alone.
    schedule = attribute(function.op, "red.schedule", {})
    choices = [each for each in (schedule if isinstance(schedule, list) else [schedule]) if isinstance(each, dict)]
    if any(each.get("batch_invariant") for each in choices) or any(op.name == "red.partial" for op in function.ops):
        return found
    for op in reductions:
        source, axes = op.operands[0], attribute(op, "axes")
        shape, count = function.shape(source), len(axes)
        rows, width = product(shape[:count]), product(shape[count:])
        if axes != tuple(range(count)) or not reduction_of(op).is_fold or dtype_of(source).is_narrow:
            continue
        if {rows, width} & {ZERO, ONE} or (found and function.shape(found[0].operands[0]) != shape):
            continue
        if found and attribute(found[0], "axes") != axes:
            continue
        if any(function.shape(result) == shape and op.result in _sources(result) for result in function.results):
            continue  # that result must sweep the columns again anyway, and can find the totals itself
        trailing = tuple(range(count, len(shape)))
        partners = [other.operands[0] for other in reductions if attribute(other, "axes") == trailing]
        partners = [value for value in partners + function.results if function.shape(value) == shape]
        inputs = _matrices(function, source, trailing)
        if inputs and any(inputs & _matrices(function, partner, trailing) for partner in partners):
            found.append(op)
    if not found:
        return found
    width = product(function.shape(found[0].results[0]))
    words = function.widths(width).most * sum(max(1, dtype_of(op.result).itemsize // 4) for op in found)
    return found if partials_fit(words, target) else []


def _sources(value: ir.Value) -> set[ir.Value]:
    """The value, and all whose elements go into it."""
    seen, pending = set[ir.Value](), [value]
    while pending:
        if (each := pending.pop()) not in seen:
            seen.add(each)
            op = producer(each)
            pending += op.operands if op and op.name != "tensor.dim" else ()
    return seen


def _matrices(function: Function, value: ir.Value, trailing: tuple[int, ...]) -> set[ir.Value]:
    """The full-size arguments that `value` comes from; none if it needs a reduction that is not along its rows."""
    size, sources = product(function.shape(value)), _sources(value)
    for op in filter(None, map(producer, sources)):
        if op.name == "red.cut" or (op.name == "red.reduce" and attribute(op, "axes") != trailing):
            return set()
    return {each for each in sources if producer(each) is None and product(function.shape(each)) == size}
