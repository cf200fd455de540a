"""red-select-schedule"""

from __future__ import annotations

from mlir import ir
from redsched.passes.base import module_pass
from redsched.passes.segment import cut_into_phases

from redsched.dialect.diagnostics import refuse
from redsched.dialect.function import fusions, is_scheduled
from redsched.dialect.syntax import attribute, to_attribute
from redsched.schedule.heuristics import complete
from redsched.schedule.heuristics.inner_outer import ending_schedule, period, resident_clusters
from redsched.schedule.options import Schedule
from redsched.schedule.phases import Phase
from redsched.schedule.target import Target


@module_pass("red-select-schedule")
def select_schedule(module: ir.Operation) -> None:
    """Completes each function's `red.schedule` from its shapes and the module's `red.target`.

    A partial schedule is a dictionary, and applies to every phase. A complete one is a list with a dictionary for each
    phase, whose `why` gives the reasons.
    """
    for op in fusions(module):
        if not is_scheduled(op):
            chosen = choose_schedules(op, Target.load(module))
            op.attributes["red.schedule"] = to_attribute([each.given() | {"why": why} for _, each, why in chosen])


def choose_schedules(op: ir.Operation, target: Target) -> list[tuple[Phase, Schedule, str]]:
    """Each phase with its complete schedule and the reasons for it."""
    phases = cut_into_phases(op, target)
    given = attribute(op, "red.schedule", {})
    entries = given if isinstance(given, list) else [given] * len(phases)
    if len(entries) != len(phases):
        raise refuse(op, f"'red.schedule' lists {len(entries)} schedules, but the function has {len(phases)} phases")
    chosen: list[tuple[Phase, Schedule, str]] = []
    main = Schedule()
    for index, entry in enumerate(entries):
        phase, wanted = phases[index], Schedule.from_attribute(entry, op)
        if not isinstance(given, list) and phase.sums_partials:  # the user's choices were for the rows
            wanted = ending_schedule(main if chosen[-1][0].partials else Schedule())
        schedule, why = complete(phase, target, wanted)
        chosen.append((phase, schedule, str(entry.get("why", why))))
        if phase.resident:  # now that the grid is bounded, so is the width of the final sum
            main, bound = schedule, (1, resident_clusters(phase, schedule, target), period(phase, schedule))
            op.attributes["red.widths"] = to_attribute(attribute(op, "red.widths", {}) | {str(phase.resident): bound})
            phases = cut_into_phases(op, target)
    return chosen
