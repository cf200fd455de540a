"""The few schedules that are most worth timing, beside those that the compiler chooses."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from mlir import ir

from redsched.dialect.context import mlir_context
from redsched.dialect.syntax import to_attribute
from redsched.driver.compiler import entry_function, forecast
from redsched.errors import CompileError
from redsched.kernels.host import Host
from redsched.kernels.phase import Phase
from redsched.pipeline.manager import PassManager
from redsched.schedule.candidates import candidates
from redsched.schedule.estimate import Counter, estimate
from redsched.schedule.heuristics import complete
from redsched.schedule.heuristics.inner_outer import ending_schedule
from redsched.schedule.options import Schedule
from redsched.schedule.products import ranked_tilings
from redsched.schedule.selection import total_microseconds
from redsched.target import Target

Choices = dict[str, Any]  # what `Schedule.given` returns
Item = TypeVar("Item")
_IMPLIED = Schedule(spread=1, along="columns")  # by a complete schedule that does not mention them
_HOPELESS = 4  # times the default's estimate, from which a schedule is not worth its compilation
_LEAST_SHARE = 0.2  # of a function's time, below which a kernel keeps its schedule


class Shortlist(NamedTuple):
    default: list[Choices]  # for each kernel
    changes: list[dict[int, Choices]]  # each gives other schedules to some kernels, by their numbers


def shortlist(module: ir.Module, count: int) -> Shortlist:
    """Returns at most `count` changes to the schedules of a module's one function. Its longer kernels take turns."""
    chosen = forecast(module)
    with mlir_context():
        host, target = Host(entry_function(module.operation)), Target.load(module.operation)
        phases = [Phase(host, body, each.schedule.terms) for body, each in zip(host.kernels.values(), chosen)]
        least = _LEAST_SHARE * total_microseconds(chosen)
        queues = [
            _changes(phases, number, target, choice.schedule)
            for number, choice in enumerate(chosen)
            if choice.estimate.microseconds >= least and not phases[number].sums_partials
        ]
        changes = list(itertools.islice(_in_turns(queues), count))
        return Shortlist([choice.schedule.given() for choice in chosen], changes)


def impose(module: ir.Module, schedules: list[Choices]) -> None:
    """Cuts a module's one function into kernels as `shortlist` did, and gives each its schedule."""
    PassManager.default(through="red-outline-kernels").run(module)
    with mlir_context():
        checked = [Schedule.from_mapping(each).given() for each in schedules]
        entry_function(module.operation).attributes["red.schedule"] = to_attribute(checked)


def _changes(phases: list[Phase], number: int, target: Target, default: Schedule) -> Iterator[dict[int, Choices]]:
    phase, seen = phases[number], {default.overriding(_IMPLIED)}
    if phase.products:
        best: dict[Hashable, Schedule] = {}  # of each shape of tile
        for each in [default, *(each for each, _ in ranked_tilings(phase, target, Schedule()))]:
            best.setdefault((each.rows_per_block, each.tile, each.unroll), replace(each, terms=default.terms))
        yield from ({number: each.given()} for each in best.values() if each != default)
        return
    for candidate in ranked(phase, target, default, _HOPELESS):
        try:
            schedule, _ = complete(phase, target, candidate, is_users=False)
        except CompileError:
            continue
        schedule = replace(schedule, terms=default.terms)
        if schedule.overriding(_IMPLIED) in seen:
            continue
        seen.add(schedule.overriding(_IMPLIED))
        change = {number: schedule.given()}
        if number + 1 < len(phases) and phases[number + 1].sums_partials:
            change[number + 1] = ending_schedule(schedule).given()
        yield change


def ranked(phase: Phase, target: Target, default: Schedule, most: float = math.inf) -> list[Schedule]:
    """Returns the best of each kind by the estimate, then the second best, and so on. It errs most between kinds.

    Those that it thinks `most` times as slow as the default are left out.
    """
    counter, kinds = Counter(phase), defaultdict[Hashable, list[Schedule]](list)
    estimates = [(estimate(counter.demand(each), target), each) for each in candidates(phase, target, default)]
    limit = most * estimate(counter.demand(default), target).microseconds
    for expected, each in sorted(estimates, key=lambda pair: pair[0].microseconds):
        if not expected.spills and expected.microseconds < limit:
            kinds[each.along, each.memory, each.vector, bool(each.cluster), (each.spread or 1) > 1].append(each)
    return list(_in_turns(kinds.values()))


def _in_turns(queues: Iterable[Iterable[Item]]) -> Iterator[Item]:
    return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*queues)))
