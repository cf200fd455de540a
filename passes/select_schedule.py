"""red-select-schedule"""

from __future__ import annotations

from typing import Annotated, Any, Literal

from mlir import ir
from redsched.passes.base import module_pass

from redsched.dialect.diagnostics import refuse
from redsched.dialect.function import entries, fusions, is_lowered, is_scheduled
from redsched.dialect.syntax import attribute, to_attribute
from redsched.kernels.host import Host
from redsched.schedule.options import Schedule
from redsched.schedule.selection import choose_all
from redsched.target import Target

Sizes = tuple[int, ...] | None
Memory = Literal["registers", "shared", "cached", "ring", "streamed"] | None


@module_pass("red-select-schedule", needs=["red-outline-kernels"])
def select_schedule(
    module: ir.Operation,
    *,
    cluster: Annotated[Sizes, "The blocks of a cluster, or 0 for an ordinary launch."] = None,
    preferred_cluster: Annotated[Sizes, "The preferred cluster size of the launch."] = None,
    spread: Annotated[int | None, "The blocks of the grid that share a row."] = None,
    cooperative: Annotated[bool | None, "Whether the kernel crosses a grid barrier."] = None,
    threads: Annotated[Sizes, "The threads of a block that share a row."] = None,
    rows_per_block: Annotated[int | None, "The rows that a block works on at once."] = None,
    vector: Annotated[int | None, "The elements that a thread loads at once."] = None,
    along: Annotated[Literal["columns", "rows"] | None, "What vectors and neighbouring threads follow."] = None,
    memory: Annotated[Memory, "Where a row stays between sweeps."] = None,
    tma: Annotated[bool | None, "Whether bulk copies bring rows into shared memory."] = None,
    stages: Annotated[int | None, "The rows or chunks in flight in shared memory."] = None,
    unroll: Annotated[int | None, "The vectors in each iteration of the loop along a row."] = None,
    run: Annotated[int | None, "The consecutive columns of a thread, where vectors follow the rows."] = None,
    terms: Annotated[int | None, "The most terms of an inner fold that are unrolled."] = None,
    tile: Annotated[int | None, "The columns whose scores a kernel with a product holds at once."] = None,
    depth: Annotated[int | None, "How much of a product's depth one stage holds."] = None,
) -> None:
    """Completes each function's `red.schedule` from its shapes and the module's `red.target`.

    A partial schedule is a dictionary, and applies to every phase. A complete one is a list with a dictionary for each
    phase, whose `why` gives the reasons. The options fix choices of every function, and override its own.

    Heuristics make the open choices. Where none was fixed and the estimate of time puts the result well above the
    floor, other schedules are estimated too, and a clearly faster one is taken.
    """
    options = {name: value for name, value in locals().items() if name != "module" and value is not None}
    for op in entries(module):
        if options:
            _apply_options(op, options)
    for op in (op for op in fusions(module) if not is_scheduled(op)):
        host = Host(op)
        choices = choose_all(host, list(host.kernels.values()), Target.load(module))
        op.attributes["red.schedule"] = to_attribute([each.schedule.given() | {"why": each.why} for each in choices])


def _apply_options(op: ir.Operation, options: dict[str, Any]) -> None:
    if is_scheduled(op) or is_lowered(op):
        raise refuse(op, "this function already has its loops, so a schedule cannot apply; edit the splits instead")
    written = attribute(op, "red.schedule", {})
    if isinstance(written, list):
        raise refuse(op, "this function's schedule is already complete, so options cannot apply; edit it instead")
    sizes = {name: value[0] for name, value in options.items() if isinstance(value, tuple) and len(value) == 1}
    fixed = Schedule.from_attribute(options | sizes, op).overriding(Schedule.from_attribute(written, op))
    op.attributes["red.schedule"] = to_attribute(fixed.given())
