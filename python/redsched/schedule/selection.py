"""Choosing the schedule of each phase: the heuristics' own, unless the estimate finds a clearly faster one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from mlir import ir

from redsched.analysis.phases import Phase
from redsched.analysis.segments import read_segments
from redsched.dialect.diagnostics import refuse
from redsched.dialect.function import Function
from redsched.dialect.syntax import attribute, to_attribute
from redsched.errors import CompileError
from redsched.schedule.candidates import candidates
from redsched.schedule.estimate import Counter, Estimate, estimate
from redsched.schedule.heuristics import complete
from redsched.schedule.heuristics.inner_outer import ending_schedule, period, resident_clusters
from redsched.schedule.heuristics.placement import check_memory
from redsched.schedule.options import Schedule
from redsched.target import Target

# The estimate is trusted to tell times apart that differ by this factor, and by this many microseconds.
CLEAR_GAIN, LEAST_GAIN = 1.1, 3.0
CLEAR_GAIN_WITH_PARTIALS = 1.3  # it is less sure of resident blocks
WORST_RESCUE = 1.5  # how much slower it may think a schedule that replaces one which spills
# ptxas often takes more registers than the estimate, so a schedule that is chosen by the estimate alone leaves room.
SAFE_SHARE, SAFE_REGISTERS = 0.85, 160


class Choice(NamedTuple):
    """A complete schedule, with the reasons for it."""

    schedule: Schedule
    why: str
    estimate: Estimate


def is_clearly_faster(microseconds: float, than: float, gain: float = CLEAR_GAIN) -> bool:
    """Whether one estimated time is below another by more than the estimate's own error."""
    return microseconds * gain < than and microseconds + LEAST_GAIN < than


def choose(phase: Phase, target: Target, given: Schedule) -> Choice:
    """Returns a schedule that keeps every choice of `given`. If that makes none, other schedules are weighed too."""
    counter, (schedule, why) = Counter(phase), complete(phase, target, given)
    first = Choice(schedule, why, estimate(counter.demand(schedule), target))
    floor, usual = target.machine.time_to_move(counter.least_bytes), first.estimate.microseconds
    gain = CLEAR_GAIN_WITH_PARTIALS if phase.partials else CLEAR_GAIN
    is_unusual = phase.scans or phase.searches  # the estimate knows too little of those to choose by it
    if given.given() or is_unusual or not (first.estimate.spills or is_clearly_faster(floor, usual, gain)):
        return first
    others = [(estimate(counter.demand(each), target), each) for each in candidates(phase, target, schedule)]
    others = [pair for pair in others if pair[0].registers <= min(SAFE_REGISTERS, SAFE_SHARE * pair[0].register_limit)]
    for expected, other in sorted(others, key=lambda pair: pair[0].microseconds):
        is_rescue = first.estimate.spills and expected.microseconds < WORST_RESCUE * usual
        if not (is_rescue or is_clearly_faster(expected.microseconds, usual, gain)):
            break
        try:
            schedule, why = complete(phase, target, other, is_users=False)
        except CompileError:
            continue
        times = f"{expected.microseconds:.0f} us, and for the usual choice {usual:.0f}"
        return Choice(schedule, f"{why}; the estimate for this is {times}", expected)
    return first


def choose_all(op: ir.Operation, target: Target) -> list[Choice]:
    """Returns the choice for each segment of a function, from its `red.schedule`. Bounds its resident clusters."""
    phases = read_segments(Function(op))
    given: Any = attribute(op, "red.schedule", {})
    entries = given if isinstance(given, list) else [given] * len(phases)
    if len(entries) != len(phases):
        raise refuse(op, f"'red.schedule' lists {len(entries)} schedules, but the function has {len(phases)} phases")
    choices, main = list[Choice](), Schedule()
    for index, entry in enumerate(entries):
        phase, wanted = phases[index], Schedule.from_attribute(entry, op)
        if not isinstance(given, list) and phase.sums_partials:  # the user's choices were for the rows
            wanted = ending_schedule(main if phases[index - 1].partials else Schedule())
        choice = choose(phase, target, wanted)
        check_memory(phase, wanted, choice.schedule, str(entry.get("why", "")))
        choices.append(choice._replace(why=str(entry.get("why", choice.why))))
        if phase.resident:  # now that the grid is bounded, so is the width of the final sum
            main = choice.schedule
            bound = 1, resident_clusters(phase, main, target), period(phase, main)
            op.attributes["red.widths"] = to_attribute(attribute(op, "red.widths", {}) | {str(phase.resident): bound})
            phases = read_segments(Function(op))
    return choices


def total_microseconds(choices: Sequence[Choice]) -> float:
    """Returns the estimated time of all kernels of a function."""
    return sum(choice.estimate.microseconds for choice in choices)
