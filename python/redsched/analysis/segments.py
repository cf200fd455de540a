"""The `red.segments` of a function: which results and cuts each of its kernels stores."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir

from redsched.analysis.fuse import NeedsCut
from redsched.analysis.phases import Phase, find_root, nonempty
from redsched.dialect.diagnostics import refuse
from redsched.dialect.function import Buffer, Function
from redsched.dialect.syntax import attribute, to_attribute

SEGMENTS = "red.segments"


def write_segments(op: ir.Operation, phases: Sequence[Phase]) -> None:
    """Records the phases on their function."""
    op.attributes[SEGMENTS] = to_attribute([phase.stored for phase in phases])


def read_segments(function: Function) -> list[Phase]:
    """Returns the phases that the function's `red.segments` lists, or none if its maths has changed since."""
    segments = attribute(function.op, SEGMENTS, [])
    if not isinstance(segments, list) or not all(isinstance(each, tuple) and each for each in segments):
        raise refuse(function.op, f"'{SEGMENTS}' is written as [array<i64: 2>, array<i64: 0, 1>], an array a kernel")
    expected = {function.stored.index(buffer) for buffer in nonempty(function.stored)}
    if {index for each in segments for index in each} != expected:
        return []
    try:
        phases = [Phase(function, [find_root(function, function.stored[i]) for i in each]) for each in segments]
    except NeedsCut:
        return []
    check_order(phases, [function.op] * len(phases))
    return phases


def check_order(phases: Sequence[Phase], places: Sequence[ir.Operation]) -> set[Buffer]:
    """Returns all that the phases store. Refuses one that stores a buffer again, or loads one too early."""
    stored: set[Buffer] = set()
    for phase, place in zip(phases, places):
        for buffer in phase.needs - stored:
            raise refuse(place, f"a phase loads {buffer.name}, which no earlier phase stores")
        for buffer in phase.buffers:
            if buffer in stored:
                raise refuse(place, f"{buffer.name} is stored twice")
            stored.add(buffer)
    return stored
