"""The kernels that one fusion has made, and which of them serves a call."""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from redsched.dialect.context import mlir_context
from redsched.driver.compiler import Program
from redsched.driver.kernel import Kernel
from redsched.driver.variants import for_common_card, run_time_width_steps
from redsched.errors import ArgumentError, TraceError, at_user, warn_user
from redsched.frontend import modes
from redsched.frontend.arguments import (
    Argument,
    Binder,
    FusionParameters,
    Static,
    as_specs,
    family_key,
    run_time_values,
)
from redsched.frontend.spec import Spec
from redsched.frontend.tracing import Recording, TraceRequest, trace_function
from redsched.plan import Formula, evaluate, factors_of, multiply, symbols_in
from redsched.runtime import guards
from redsched.runtime.devices import Device
from redsched.runtime.guards import Guard, Measured
from redsched.runtime.shortcuts import Packing
from redsched.runtime.table import Table
from redsched.schedule import classes
from redsched.schedule.options import Schedule
from redsched.target import AnyCard, Target

EXACT_WIDTHS = 8  # a fusion compiles in the first so many widths that it meets
_MAX_EXACT_KERNELS = 64
_MAX_TRACES = 512  # of a family
_MAX_STALE = 4  # the traces that are kept for one kernel, for when captured values go back and forth
_MAX_PASSING = 16  # the outdated traces of a family that are kept though their IR has been seen only once
_MAX_FAMILIES = 512
_MANY = 16  # after so many kernels for one cause, the user is told


@dataclass(frozen=True, eq=False)
class Traced(Recording):
    """A kernel, with what it was traced for."""

    kernel: Kernel
    request: TraceRequest
    recurs: bool  # whether an earlier trace gave the same IR

    @cached_property
    def size_class(self) -> list[Guard]:
        """Guards that the rows are of the class that it was tuned for, and that no run-time extent is 0."""
        shapes = [slot.shape or () for slot in self.kernel.plan.arguments]
        extents = dict.fromkeys(extent for shape in shapes for extent in shape if symbols_in(extent))
        found = [Guard(1, "<=", extent) for extent in extents]
        if self.batch is not None:
            rows: Formula = multiply(f"shape{number}_{dim}" for number, dim in self.row_dimensions)
            least, most = classes.row_range(self.batch)
            found += [Guard(least, "<=", rows), Guard(rows, "<=", most)]
        return found

    def extents(self, call: Sequence[Measured]) -> dict[str, int] | None:
        """Returns the run-time extents of a call with these shapes, or None if the kernel does not serve them."""
        plan = self.kernel.plan
        values = guards.apply_definitions(guards.define_extents(plan), guards.measure(call))
        return values if guards.all_hold(itertools.chain(guards.extent_guards(plan), self.size_class), values) else None


class Kernels:
    """The traces of one fusion. Calls that differ only in extents, layouts and run-time scalars form a *family*."""

    def __init__(self, parameters: FusionParameters, exact_widths: int) -> None:
        self.compilations = 0
        self._parameters, self._exact_widths = parameters, exact_widths
        self._families = Table[Hashable, list[Traced]](_MAX_FAMILIES)
        self._preferred = Table[Hashable, list[Traced]](_MAX_FAMILIES)  # those that were tuned, and then warmed up
        self._by_text = weakref.WeakValueDictionary[tuple[str, Packing], Kernel]()
        self._seen = Table[int, None](4096)  # the hashes of those keys, which outlast the kernels
        self._changes = 0  # how often a captured value has given a new kernel
        self._has_warned = False

    def trace(self, request: TraceRequest, is_for_user: bool = False) -> Traced:
        """Traces the function, and compiles it unless an earlier trace gave the same IR.

        A kernel for the user is always new, as it remembers the arguments that it was compiled with.
        """
        module, recording = trace_function(self._parameters, request)
        with mlir_context():
            key = str(module), recording.packing
            if is_for_user or (kernel := self._by_text.get(key)) is None:
                binder = Binder.of(self._parameters, request.arguments) if is_for_user else None
                program, dynamic = Program(module.operation), self._parameters.dynamic_places
                program = for_common_card(program, request.target) if isinstance(request.target, AnyCard) else program
                kernel = Kernel(program, binder, packing=recording.packing, dynamic=dynamic, on_compile=self._count)
                self._count()
                if not is_for_user:
                    self._by_text[key] = kernel
        recurs = hash(key) in self._seen
        self._seen.add(hash(key), None)
        return Traced(**vars(recording), kernel=kernel, request=request, recurs=recurs)

    def for_call(
        self, arguments: dict[str, Argument], target: Target, schedule: Schedule, wanted: tuple[int, ...] = ()
    ) -> Traced:
        """Returns the kernel for a call, and traces the function again only if none serves it."""
        family, specs, call = self._family(arguments, target, wanted), as_specs(arguments), _measured(arguments)
        if len(self._families) == _MAX_FAMILIES and family not in self._families:
            self._warn(f"has met over {_MAX_FAMILIES} sets of compiled-in arguments; name an int in dynamic=")
        for known in (self._preferred.get(family, []), self._families.obtain(family, list)):
            fitting = [each for each in known if each.extents(call) is not None]
            if traced := next((each for each in fitting if each.watch.holds()), None):
                return traced
            if fitting:  # a captured value has changed: the same request may give another kernel now
                statics = {name: each for name, each in specs.items() if isinstance(each, Static)}
                stale = fitting[0]
                traced = self.trace(replace(stale.request, arguments=stale.request.arguments | statics))
                known.insert(known.index(stale), traced)
                self._drop_outdated(known, fitting, traced)
                if traced.extents(call) is not None:
                    return traced
        request = _request_after(known, TraceRequest(specs, target, schedule, True, wanted=wanted), self._exact_widths)
        known.append(traced := self.trace(request))
        del known[:-_MAX_TRACES]
        self._warn_of_pins(known)
        return traced

    def _drop_outdated(self, known: list[Traced], outdated: list[Traced], latest: Traced) -> None:
        """Drops old traces whose captured values have been seen only once, such as those of an annealed temperature."""
        twins = [each for each in known if each.kernel is latest.kernel][_MAX_STALE:]
        passing = [each for each in outdated if not each.recurs][_MAX_PASSING:]
        known[:] = [each for each in known if each not in twins and each not in passing][:_MAX_TRACES]
        self._changes += not latest.recurs
        if self._changes >= _MANY:
            self._warn("compiles again each time a value that it reads from outside changes; pass that as an argument")

    def _warn_of_pins(self, known: list[Traced]) -> None:
        """Warns of a line of the function that has made many traces, by needing the value of an extent."""
        for place, use in dict.fromkeys(pin[:2] for pin in known[-1].pins):
            values = {tuple(pin.value for pin in each.pins if pin[:2] == (place, use)) for each in known}
            if len(values) >= _MANY:
                cause = f"{use} at {place[0]}:{place[1]} needs its value"
                self._warn(
                    f"compiles again for each new size, as {cause}; sizes from x.shape stay open in + - * and //"
                )

    def _warn(self, message: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warn_user(f"{self._parameters.name} {message}", RuntimeWarning)

    def prefer(self, traced: Traced) -> None:
        """Makes later calls use a tuned kernel wherever it serves them."""
        family = self._family(traced.request.arguments, traced.request.target)
        self._preferred.add(family, [traced, *self._preferred.get(family, [])][:_MAX_TRACES])

    def warm_up(self, request: TraceRequest, rows: int | None, device: Device | None) -> None:
        """Compiles and loads all that calls will need in which the open extents have a product of at most `rows`."""
        family = self._family(request.arguments, request.target)
        known = self._preferred.obtain(family, list)
        has_open_extents = any(isinstance(each, Spec) and None in each.shape for each in request.arguments.values())
        if rows is not None and not has_open_extents:
            request = self._with_open_rows(request)
        general = self.trace(replace(request, batch=classes.row_class(rows or classes.ROW_CLASSES[-1])))
        traces, loaded = {general.batch: general}, set[Hashable]()
        for arguments in _calls_up_to(general, rows):
            call = _measured(arguments)
            count = math.prod(run_time_values(arguments)[number].shape[dim] for number, dim in general.row_dimensions)
            if (batch := general.batch and classes.row_class(count)) not in traces:
                traces[batch] = self.trace(replace(request, batch=batch))
            traced = next((each for each in known if each.extents(call) and each.watch.holds()), traces[batch])
            if (extents := traced.extents(call)) is None:  # something is empty, as a slice of one element less is
                with suppress(TraceError):
                    traced = self.for_call(arguments, request.target, request.schedule)
                    _load(traced.kernel, arguments, device)
            elif (key := (traced, repr(traced.kernel.variants.size_class(extents)[0]))) not in loaded:
                loaded.add(key)
                _load(traced.kernel, arguments, device)
        known += [each for each in traces.values() if all(each.kernel is not old.kernel for old in known)]
        del known[:-_MAX_TRACES]

    def _with_open_rows(self, request: TraceRequest) -> TraceRequest:
        """Returns a request for example arrays, with None for each dimension that a call's kernel would leave open."""
        wide = {name: _at_least_two_rows(each) for name, each in request.arguments.items()}
        slots = iter(self.trace(replace(request, arguments=wide, flexible=True)).kernel.plan.arguments)
        arguments = dict(request.arguments)
        for name, each in arguments.items():
            slot = None if isinstance(each, Static) else next(slots)
            if slot and isinstance(each, Spec):
                # An inner axis that a reshape needs to be a multiple of something stays as it is.
                shape = [
                    extent if isinstance(extent, int) else size if dim and _is_multiple(extent) else None
                    for dim, (size, extent) in enumerate(zip(each.shape, slot.shape or ()))
                ]
                arguments[name] = Spec(shape, each.dtype, each.strides, each.align)
        return replace(request, arguments=arguments)

    def _count(self) -> None:
        self.compilations += 1

    @staticmethod
    def _family(arguments: dict[str, Argument], target: Target, wanted: tuple[int, ...] = ()) -> Hashable:
        keys = ((name, family_key(each)) for name, each in arguments.items())
        return target, modes.is_batch_invariant(), wanted, *keys


def _request_after(known: list[Traced], request: TraceRequest, exact_widths: int) -> TraceRequest:
    """Decides which extents a new trace leaves open, from the earlier traces of its family."""
    if modes.is_batch_invariant():  # a row's bits must not depend on earlier calls
        return request
    shapes = _shapes(request.arguments)
    earlier = [_shapes(each.request.arguments) for each in known]
    is_small = max(map(math.prod, shapes), default=0) <= classes.LONGEST_SMALL_ROW
    if is_small and known and all(step.rows == 1 for step in known[0].kernel.plan.steps):
        return replace(request, pins_widths=False)  # such as the mean of a batch's losses
    exact = list(dict.fromkeys(map(_widths, [*earlier, shapes])))[:exact_widths]
    if _widths(shapes) not in exact or len({each.kernel for each in known}) >= _MAX_EXACT_KERNELS:
        return replace(request, pins_widths=False)
    varying = {
        (number, dim)
        for other in earlier
        if _widths(other) == _widths(shapes)
        for number, pair in enumerate(zip(shapes, other))
        for dim, (size, old) in enumerate(zip(*pair))
        if size != old
    }
    return replace(request, varying=frozenset(varying))


def _shapes(arguments: dict[str, Argument]) -> list[tuple[int, ...]]:
    specs = run_time_values(arguments)
    return [tuple(size or 0 for size in each.shape) if isinstance(each, Spec) else () for each in specs]


def _widths(shapes: list[tuple[int, ...]]) -> tuple[int, ...]:
    top_rank = max(map(len, shapes), default=0)
    return tuple(shape[-1] for shape in shapes if len(shape) == top_rank > 0)


def _measured(arguments: dict[str, Argument]) -> list[Measured]:
    return [each if isinstance(each, int) else getattr(each, "layout", None) for each in run_time_values(arguments)]


def _load(kernel: Kernel, arguments: dict[str, Argument], device: Device | None) -> None:
    values = [each if isinstance(each, int | float) else each.layout for each in run_time_values(arguments)]
    kernel.bind(values, [None] * len(kernel.plan.results), device)


def _is_multiple(extent: Formula) -> bool:
    return any(isinstance(factor, int) for factor in factors_of(extent))


def _at_least_two_rows(argument: Argument) -> Argument:
    if not isinstance(argument, Spec) or argument.shape[:1] not in ((0,), (1,)):
        return argument
    return Spec((2, *argument.shape[1:]), argument.dtype, argument.strides, argument.align)


def _calls_up_to(traced: Traced, rows: int | None) -> Iterator[dict[str, Argument]]:
    """Yields the arguments of enough calls to meet every size class of a trace whose specs leave extents open."""
    plan, arguments = traced.kernel.plan, traced.request.arguments
    run_time = [name for name, each in arguments.items() if not isinstance(each, Static)]
    definitions = guards.define_extents(plan)
    free = [name for name, value in definitions if any(each.startswith("shape") for each in symbols_in(value))]
    given = {f"value{number}": each for number, each in enumerate(run_time_values(arguments)) if isinstance(each, int)}
    # Where only the rows vary, every class begins below this. A width that varies has classes all the way up.
    enough = 2 * classes.ROW_CLASSES[-2]
    has_open_widths = bool(run_time_width_steps(plan))
    if has_open_widths and rows is None:
        raise ArgumentError(at_user(f"{plan.name} reduces over an extent that is None, so warm_up needs rows="))
    rows = rows or classes.ROW_CLASSES[-1]
    largest = [(rows, *[1] * (len(free) - 1))] if free else []
    empty = [(0,)] if len(free) == 1 else []
    for sizes in itertools.chain(empty, _products(len(free), rows if has_open_widths else min(rows, enough)), largest):
        values = given | dict(zip(free, sizes))
        guards.apply_definitions([each for each in definitions if each[0] not in free], values)
        shapes = {name: [evaluate(e, values) for e in slot.shape or ()] for name, slot in zip(run_time, plan.arguments)}
        if all(size >= 0 for shape in shapes.values() for size in shape):
            yield {
                name: Spec(shapes[name], each.dtype, each.strides, each.align) if isinstance(each, Spec) else each
                for name, each in arguments.items()
            }


def _products(count: int, most: int) -> Iterator[tuple[int, ...]]:
    """Yields each tuple of `count` positive sizes whose product is at most `most`."""
    if not count:
        yield ()
        return
    for first in range(1, most + 1):
        yield from ((first, *rest) for rest in _products(count - 1, most // first))
