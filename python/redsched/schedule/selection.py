"""Choosing the schedule of each phase: the heuristics' own, unless the estimate finds a clearly faster one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from redsched.dialect.diagnostics import refuse
from redsched.dialect.function import Signature, Widths
from redsched.dialect.reductions.ops import MOST_WINDOW_PLACES
from redsched.dialect.syntax import attribute, to_attribute
from redsched.errors import CompileError
from redsched.kernels.body import Body
from redsched.kernels.phase import Phase
from redsched.kernels.products import products_among
from redsched.schedule.candidates import candidates
from redsched.schedule.estimate import Counter, Estimate, estimate
from redsched.schedule.heuristics import complete
from redsched.schedule.heuristics.inner_outer import NEEDED_REGISTERS, ending_schedule, period, resident_clusters
from redsched.schedule.heuristics.placement import memory_problem
from redsched.schedule.options import Schedule
from redsched.schedule.products import choose_tiling
from redsched.target import Target

# The estimate is trusted to tell times apart that differ by this factor, and by this many microseconds.
CLEAR_GAIN, LEAST_GAIN = 1.1, 3.0
SHORTEST = 4.0  # microseconds; it was fitted to no shorter kernels
CLEAR_GAIN_WITH_PARTIALS = 1.3  # it is less sure of resident blocks
SCHEDULE_GAIN = 1.05  # two schedules of one kernel share much of their error
SECOND_READ_GAIN = 1.2  # for which a row that would stay on chip may be read again
WORST_RESCUE = 1.5  # how much slower it may think a schedule that replaces one which spills
# ptxas often takes more registers than the estimate, so a schedule that is chosen by the estimate alone leaves room.
SAFE_SHARE, SAFE_REGISTERS = 0.95, 160
UNROLLED_TERMS = 8  # of 16 bits, they are one load
UNROLLED_NODES = 1024  # in all terms together, which bounds the size of the kernel


class Choice(NamedTuple):
    """A complete schedule, with the reasons for it."""

    schedule: Schedule
    why: str
    estimate: Estimate


def is_clearly_faster(microseconds: float, than: float, gain: float = CLEAR_GAIN) -> bool:
    """Whether one estimated time is below another by more than the estimate's own error."""
    return microseconds * gain < than and max(microseconds, SHORTEST) + LEAST_GAIN < than


def default_terms(body: Body) -> int | None:
    """Returns the terms in each iteration of a body's inner folds, or None if they are short enough to unroll."""
    longest = max((node.detail[1].extent for node in body.nodes if node.op == "inner fold"), default=0)
    if any(node.op == "range" for node in body.nodes):
        longest = max(longest, UNROLLED_TERMS + 1)
    affordable = max(1, UNROLLED_NODES // max(1, sum(bool(node.inner) for node in body.nodes)))
    most = min(MOST_WINDOW_PLACES if any(each.slides for each in body.accesses) else UNROLLED_TERMS, affordable)
    return most if longest > most else None


def choose(phase: Phase, target: Target, given: Schedule) -> Choice:
    """Returns a schedule that keeps every choice of `given`. If that makes none, other schedules are weighed too."""
    if phase.products:
        schedule, expected = choose_tiling(phase, target, given)
        return Choice(schedule, "of the tilings that fit, this has the best estimate", expected)
    if given.tile or given.depth:
        raise refuse(phase.location, f"cannot honour {given}: only a kernel with a product has a tile and a depth")
    counter, (schedule, why) = Counter(phase), complete(phase, target, given)
    first = Choice(schedule, why, estimate(counter.demand(schedule), target))
    floor, usual = target.machine.time_to_move(counter.least_bytes), first.estimate.microseconds
    gain = CLEAR_GAIN_WITH_PARTIALS if phase.partials else SCHEDULE_GAIN
    # Beside column partials, a row in shared memory is loaded again where registers are short.
    share = NEEDED_REGISTERS if phase.partials and schedule.memory == "shared" else 1
    spills = first.estimate.spills and first.estimate.registers * share > first.estimate.register_limit
    # The estimate knows too little of searches and of ranges to choose by it.
    if (
        given.given()
        or phase.searches
        or phase.ranges
        or not (spills or is_clearly_faster(floor, usual, gain * CLEAR_GAIN))
    ):
        return first
    # The estimate cannot tell how well resident blocks hide their loads, so it does not change where their rows stay.
    rivals = [
        each for each in candidates(phase, target, schedule) if not phase.partials or each.memory == schedule.memory
    ]
    others = [(estimate(counter.demand(each), target), each) for each in rivals]
    others = [pair for pair in others if pair[0].registers <= min(SAFE_REGISTERS, SAFE_SHARE * pair[0].register_limit)]
    for expected, other in sorted(others, key=lambda pair: pair[0].microseconds):
        is_rescue = spills and expected.microseconds < WORST_RESCUE * usual
        if not (is_rescue or is_clearly_faster(expected.microseconds, usual, gain)):
            break
        reads_again = counter.demand(other).reread_bytes and not counter.demand(first.schedule).reread_bytes
        if reads_again and not (is_rescue or is_clearly_faster(expected.microseconds, usual, SECOND_READ_GAIN)):
            continue
        try:
            schedule, why = complete(phase, target, other, is_users=False)
        except CompileError:
            continue
        times = f"{expected.microseconds:.0f} us, and for the usual choice {usual:.0f}"
        return Choice(schedule, f"{why}; the estimate for this is {times}", expected)
    return first


def choose_all(function: Signature, bodies: Sequence[Body], target: Target) -> list[Choice]:
    """Returns the choice for each kernel of a function, from its `red.schedule`. Bounds its resident clusters."""
    op = function.op
    given: Any = attribute(op, "red.schedule", {})
    entries = given if isinstance(given, list) else [given] * len(bodies)
    if len(entries) != len(bodies):
        raise refuse(op, f"'red.schedule' lists {len(entries)} schedules, but the function has {len(bodies)} kernels")
    choices, of_partials = list[Choice](), Schedule()  # the schedule of the kernel before, if that keeps partials
    has_products = any(products_among(body.nodes) for body in bodies)
    for body, entry in zip(bodies, entries):
        wanted = Schedule.from_attribute(entry, op)
        if has_products and not (isinstance(given, list) or products_among(body.nodes)):  # the choices were for those
            wanted = Schedule(batch_invariant=wanted.batch_invariant, cluster=wanted.cluster)
        terms = wanted.terms or default_terms(body)
        phase, wanted = Phase(function, body, terms), replace(wanted, terms=None)
        if not isinstance(given, list) and phase.sums_partials:  # the user's choices were for the rows
            wanted = ending_schedule(of_partials)
        choice = choose(phase, target, wanted)
        # A complete schedule may be the compiler's own, which keeps on chip just those rows that it can.
        problem = not phase.products and memory_problem(phase, wanted, choice.schedule)
        if problem and not (
            isinstance(given, list) and choose(phase, target, Schedule()).schedule.memory == wanted.memory
        ):
            raise refuse(phase.location, f"cannot honour {wanted}: {problem}; leave the memory open")
        why = str(entry.get("why", choice.why))
        choices.append(Choice(replace(choice.schedule, terms=terms), why, choice.estimate))
        of_partials = choice.schedule if phase.partials else Schedule()
        if phase.resident:  # now that the grid is bounded, so is the width of the final sum
            bound = 1, resident_clusters(phase, of_partials, target), period(phase, of_partials)
            op.attributes["red.widths"] = to_attribute(attribute(op, "red.widths", {}) | {str(phase.resident): bound})
            function.given_widths[str(phase.resident)] = Widths(*bound)
    return choices


def total_microseconds(choices: Sequence[Choice]) -> float:
    """Returns the estimated time of all kernels of a function."""
    return sum(choice.estimate.microseconds for choice in choices)
