"""The table of a function's compilations, and the way from the layouts of one call to its launches."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple, Protocol

from redsched.dtypes import as_dtype
from redsched.errors import ArgumentError, at_user
from redsched.plan import Formula, Launch, Plan, Slot, Step, evaluate, show
from redsched.runtime import guards
from redsched.runtime.devices import Device
from redsched.runtime.functions import DoesNotFit, LoadedFunction
from redsched.runtime.graphs import is_captured
from redsched.runtime.guards import Guard, Measured, all_hold
from redsched.runtime.layout import Layout
from redsched.runtime.overlap import overlaps_itself
from redsched.runtime.table import Table
from redsched.runtime.writer import LaunchWriter, define, function_text

MOST_COMPILATIONS, _MOST_CALLS = 512, 4096  # that one function keeps
_FULL_ENOUGH = 0.9

SizeClass = tuple[Guard, ...]
# Calls of all shapes share the function that starts the same kernels of one compilation on one GPU.
_starts = weakref.WeakValueDictionary[tuple[object, ...], Callable[..., None]]()


class Compiled(Protocol):
    """One compilation of a function."""

    ptx: str
    plan: Plan
    place: str  # where it comes from, for messages

    @property
    def sms(self) -> int:
        """The number of SMs of the GPU that it was compiled for."""

    @property
    def lowered(self) -> str:
        """The MLIR text that the simulator runs."""

    @property
    def simulated(self) -> Any:
        """That text, decoded for the simulator."""


class Facts(NamedTuple):
    """All that decides which compilation a call gets."""

    slots: list[Measured]  # for each argument and each result
    values: dict[str, int]  # their measurements, and the extents that follow from those
    any_divisor: bool  # whether a scalar that the function divides by is too small or large for its reciprocal to serve
    device: Device | None  # None for the simulator


class Unserved(Exception):
    """A compilation does not serve a call. `values` holds its symbols, if it is the sizes that it does not serve."""

    def __init__(self, what: str, values: dict[str, int] | None = None) -> None:
        super().__init__(what)
        self.values = values


@dataclass
class Call:
    """A compilation whose guards hold for some layouts: all that is the same from one call with them to the next."""

    program: Compiled
    plan: Plan  # the program's, without its steps if all results are empty
    device: Device | None
    layouts: list[Layout | None]  # of every slot; None for a scalar
    values: dict[str, int]  # of the symbols and the measurements
    launches: list[tuple[Step, Launch]] = field(default_factory=list)  # without those that have no rows
    size_class: SizeClass = ()  # while these guards hold too, this compilation is the one to choose
    # For each symbol that counts resident clusters: the most that are of use, and the function that chooses from that.
    resident: dict[str, tuple[Formula, Callable[[int], int]]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        ptx, chip = self.program.ptx, self.plan.chip
        self.symbols = [self.values[f"s{number}"] for number in range(self.plan.symbols)]
        self.functions = [LoadedFunction(self.device, ptx, chip, *each) for each in self.launches if self.device]

    @property
    def gpu(self) -> Device:
        assert self.device is not None
        return self.device

    def launch(self, words: list[Any], stream: int) -> None:
        """Starts the kernels on the GPU. `words` holds each slot's address or value."""
        with nullcontext() if self.gpu.is_current else self.gpu.activated():
            if self.gpu.unused_modules and not is_captured(stream):
                self.gpu.unload_unused()
            self._start(words, stream, *self.symbols)

    @cached_property
    def _start(self) -> Callable[..., None]:
        key = self.program, self.device, len(self.layouts), *(launch.kernel for _, launch in self.launches)
        if (start := _starts.get(key)) is None:
            writer = LaunchWriter(self.plan, self.gpu, self.functions)
            writer.launch([f"words[{number}]" for number in range(len(self.layouts))])
            symbols = "".join(f", s{number}" for number in range(self.plan.symbols))
            start = _starts[key] = define(function_text(f"start(words, now{symbols})", writer.lines), writer.scope)
        return start


class Compilations:
    """The compilations of one function, each with the size classes for which it is the one to choose.

    They differ in the layouts and the sizes that they serve. This class chooses among those that it was given, as a
    saved kernel must. `driver.variants.Variants` compiles what is missing.
    """

    def __init__(self, programs: dict[Compiled, list[SizeClass]]) -> None:
        self.first = next(iter(programs))
        self.table = Table[object, tuple[Compiled, list[SizeClass]]](max(MOST_COMPILATIONS, len(programs)))
        self._calls = Table[Hashable, Call](_MOST_CALLS)
        for entry in programs.items():
            self.table.add(entry[0], entry)

    def to_save(self) -> dict[Compiled, list[SizeClass]]:
        """Returns what a saved file holds, beginning with the first compilation."""
        return {self.first: []} | {program: list(classes) for program, classes in self.table.copy().values()}

    def bind(self, slots: Sequence[Measured], any_divisor: bool, device: Device | None) -> Call:
        """Returns the compilation and the launches for a call. A result that has no `out=` is None among `slots`."""
        key = *slots, any_divisor, device
        return self._calls.get(key) or self._calls.add(key, self._bind(list(slots), any_divisor, device))

    def _bind(self, slots: list[Measured], any_divisor: bool, device: Device | None) -> Call:
        plan = self.first.plan
        values = guards.solve_extents(plan, slots, self.first.place)
        for number, slot in enumerate(plan.results, len(plan.arguments)):
            if not isinstance(given := slots[number], Layout):
                slots[number] = _dense(slot, values)
            elif overlaps_itself(given.shape, given.strides):
                raise ArgumentError(
                    at_user("out= is a broadcast array or a sliding window, whose elements share memory")
                )
        facts = Facts(slots, values | guards.measure(slots), any_divisor, device)
        if all(number < len(plan.arguments) for number, _ in _arrays(plan, facts)):  # all results are empty
            idle = replace(plan, workspaces=(), steps=(), ranges=())
            return Call(self.first, idle, device, _layouts(facts), _with_strides(idle, facts))
        _check_assumptions(plan, facts.values)
        return self._choose(facts)

    def _choose(self, facts: Facts) -> Call:
        """Chooses as the saved kernel did. For sizes that it had not met, any compilation serves whose guards hold."""
        table, refusals = self.to_save(), dict[Compiled, Exception]()
        met = {
            program: next((each for each in classes if all_hold(each, facts.values)), None)
            for program, classes in table.items()
        }
        # Other sizes get no class but their own, so that which compilation they take never depends on earlier calls.
        used = {name for classes in table.values() for each in classes for guard in each for name in guard.symbols}
        alone = tuple(Guard(name, "==", facts.values[name]) for name in sorted(used))
        # A GPU takes the compilation for the largest card that it can launch.
        for program in sorted(met, key=lambda it: (_generality(it), met[it] is None, -it.sms if facts.device else 0)):
            size_class = met[program]
            try:
                return prepare(program, facts, alone if size_class is None else size_class)
            except (Unserved, DoesNotFit) as error:
                refusals[program] = error
        if too_large := next((each for each in refusals.values() if isinstance(each, DoesNotFit)), None):
            raise too_large
        cause = f"{self.first.plan.name} ({self.first.place}) was not compiled for {refusals[self.first]}"
        raise ArgumentError(at_user(f"{cause}; call the kernel once like this before saving it"))


def _generality(program: Compiled) -> tuple[int, ...]:
    """A sort key, under which the compilation that assumes the most of its arguments comes first."""
    slots = program.plan.arguments + program.plan.results
    strides = sum(1 + isinstance(stride, str) for slot in slots for stride in slot.strides or ())
    return strides, -sum(slot.align for slot in slots), -sum(slot.divides for slot in slots)


def prepare(program: Compiled, facts: Facts, size_class: SizeClass) -> Call:
    """Returns the launches of one compilation. Raises `Unserved` if a guard fails, and `DoesNotFit` if the GPU does."""
    plan = program.plan
    if facts.any_divisor and any(slot.divides for slot in plan.arguments):
        raise Unserved("so small or so large a divisor")
    if not layouts_fit(plan, facts):
        raise Unserved("arrays with these strides or this alignment")
    resident, values = _resident_choices(program, facts), _with_strides(plan, facts)
    values |= {name: choose(evaluate(most, values)) for name, (most, choose) in resident.items()}
    for guard in (*guards.width_guards(plan), *guards.grid_guards(plan)):
        if not guard.holds(values):
            raise Unserved(f"{guard.show_symbols(values)}, as it needs {guard}", values)
    layouts, launches = _layouts(facts) + [_dense(slot, values) for slot in plan.workspaces], []
    for step in plan.steps:
        has_rows, has_columns = (evaluate(extent, values) > 0 for extent in (step.rows, step.width or 1))
        is_empty = [0 in layout.shape for slot in step.buffers if (layout := layouts[slot])]
        if has_rows and (any(is_empty) or not has_columns) and not (step.width and all(is_empty)):
            raise ArgumentError(
                at_user(f"a run-time extent of {plan.name} is 0 but rows remain; compile for that shape")
            )
        # Without rows, the partials are still stored, as identities.
        if has_columns and (has_rows or step.resident):
            launches.append((step, step.launch(values)))
    return Call(program, plan, facts.device, layouts, values, launches, size_class, resident)


def layouts_fit(plan: Plan, facts: Facts) -> bool:
    values = _with_strides(plan, facts)
    return all(all_hold(guards.layout_guards(slot, number), values) for number, slot in _arrays(plan, facts))


def resident_clusters(program: Compiled, step: Step, device: Device | None) -> int | None:
    """Returns how many clusters of a step fit on a GPU at once. The simulator has no limit."""
    one_cluster = replace(step, grid=step.cluster or (1, 1, 1)).launch({})
    return LoadedFunction(device, program.ptx, program.plan.chip, step, one_cluster).resident if device else None


def _resident_choices(program: Compiled, facts: Facts) -> dict[str, tuple[Formula, Callable[[int], int]]]:
    choices: dict[str, tuple[Formula, Callable[[int], int]]] = {}
    for step in program.plan.steps:
        if not step.resident:
            continue
        symbol, useful = str(step.resident[0]), step.resident[1]
        useful = ("min", useful, choices[symbol][0]) if symbol in choices else useful
        one_each = step.launch(facts.values | {symbol: 1})  # a cluster for each group of rows
        groups = max(1, one_each.grid[0] // (step.cluster or (1,))[0])
        fitting = resident_clusters(program, step, facts.device)
        period = max((each.widths[2] for each in program.plan.steps if each.widths and each.width == symbol), default=1)
        choices[symbol] = useful, partial(_whole_waves, fitting and max(1, fitting // groups), period)
    return choices


@lru_cache(maxsize=4096)
def _whole_waves(fitting: int | None, period: int, most: int) -> int:
    """Returns how many clusters to launch: a multiple of `period`, and at most `most`.

    The GPU holds `fitting` at once, which is one wave. The result is the least that fills its waves well enough.
    """
    most = max(period, most)
    if not fitting or most <= fitting:
        return most
    counts = [waves * fitting // period * period for waves in range(1, most // fitting + 1)]
    fills = [min(_FULL_ENOUGH, count / (waves * fitting)) for waves, count in enumerate(counts, 1)]
    return counts[fills.index(max(fills))] or period


def _check_assumptions(plan: Plan, values: dict[str, int]) -> None:
    for guard in guards.assumption_guards(plan):
        if not guard.holds(values):
            shown = "; ".join(
                f"{slot.name} is [{', '.join(map(show, slot.shape))}]" for slot in plan.arguments if slot.shape
            )
            cause = f"{plan.name} was compiled for {guard} ({shown}), but {guard.show_symbols(values)}"
            raise ArgumentError(at_user(f"{cause}; compile for this shape"))


def _dense(slot: Slot, values: dict[str, int]) -> Layout:
    return Layout.dense(as_dtype(slot.dtype), tuple(evaluate(extent, values) for extent in slot.shape or ()))


def _layouts(facts: Facts) -> list[Layout | None]:
    return [each if isinstance(each, Layout) else None for each in facts.slots]


def _arrays(plan: Plan, facts: Facts) -> list[tuple[int, Slot]]:
    """Returns the number and the slot of each argument and result that has elements."""
    slots = enumerate(zip(plan.slots, _layouts(facts)))
    return [(number, slot) for number, (slot, layout) in slots if layout and 0 not in layout.shape]


def _with_strides(plan: Plan, facts: Facts) -> dict[str, int]:
    """Returns the call's values with the plan's run-time strides. Any other symbol is 0."""
    strides = [each for number, slot in _arrays(plan, facts) for each in guards.define_strides(slot, number)]
    return guards.apply_definitions(strides, {f"s{number}": 0 for number in range(plan.symbols)} | facts.values)
