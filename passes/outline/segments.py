"""The `red.segments` of a function: which results and cuts each of its kernels stores."""

from __future__ import annotations

from collections.abc import Sequence

from redsched.passes.outline.fuse import NeedsCut
from redsched.passes.outline.roots import find_root, fuse_roots

from redsched.dialect.diagnostics import refuse
from redsched.dialect.function import Function
from redsched.dialect.syntax import attribute, to_attribute
from redsched.kernels.body import Body
from redsched.kernels.host import check_order, nonempty
from redsched.kernels.reorder import in_memory_order

SEGMENTS = "red.segments"


def write_segments(function: Function, bodies: Sequence[Body]) -> None:
    """Records on a function what each of its kernels stores."""
    numbers = [tuple(buffer.number - len(function.inputs) for buffer in body.stored) for body in bodies]
    function.op.attributes[SEGMENTS] = to_attribute(numbers)


def read_segments(function: Function) -> list[Body]:
    """Returns the kernels that the function's `red.segments` lists, or none if its maths has changed since."""
    segments = attribute(function.op, SEGMENTS, [])
    if not isinstance(segments, list) or not all(isinstance(each, tuple) and each for each in segments):
        raise refuse(function.op, f"'{SEGMENTS}' is written as [array<i64: 2>, array<i64: 0, 1>], an array a kernel")
    expected = {function.stored.index(buffer) for buffer in nonempty(function.stored)}
    if {index for each in segments for index in each} != expected:
        return []
    try:
        roots = [[find_root(function, function.stored[index]) for index in each] for each in segments]
        bodies = [fuse_roots(function, each).body for each in roots]
    except NeedsCut:
        return []
    check_order(function, bodies, [function.op] * len(bodies))
    schedule = attribute(function.op, "red.schedule", {})
    if not isinstance(schedule, dict):  # a complete one was made for the order of the maths
        return bodies
    return [in_memory_order(function, body, bool(schedule.get("batch_invariant"))) for body in bodies]
