"""Generating the Python code that launches a plan, for all calls of one signature and size class.

It has two levels:

    def specialise(dimensions, words):    # once for each new shape
        ...                               # solves the extents, checks the guards, computes grids and result shapes
        def run(words, out):              # once for each call
            ...                           # checks what may differ between calls, allocates, launches
        return run
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from redsched.dtypes import as_dtype, float64, int32, int64
from redsched.plan import SAFE_DIVISORS, Formula, Slot, evaluate, multiply, symbols_in
from redsched.runtime import guards
from redsched.runtime.arrays import Primitives, View, allocation_failure
from redsched.runtime.executors import Call
from redsched.runtime.guards import Guard
from redsched.runtime.kinds import kind_of
from redsched.runtime.launch_code import WORKSPACE_ALIGN, LaunchWriter, as_python, as_tuple
from redsched.runtime.layout import Layout
from redsched.runtime.numba_arrays import handle_of
from redsched.runtime.overlap import overlaps, overlaps_itself
from redsched.runtime.recognition import Dynamic, Specialiser, in_order, is_dynamic

# Puts a call's arguments in the order of the plan's. It must hand each on as it is.
Arrange = Callable[[tuple[Any, ...], dict[str, Any]], Sequence[Any]]
CallArguments = tuple[tuple[Any, ...], dict[str, Any], Any]  # args, kwargs and out
# How results are returned. None is a single array. Otherwise it is a tuple, with an array for each None here, and a
# list for each length.
Packing = tuple[int | None, ...] | None


def pack(results: Sequence[Any], packing: Packing) -> Any:
    """Returns a call's results in the form in which its function returned them."""
    rest = iter(results)
    if packing is None:
        return next(rest)
    return tuple(next(rest) if length is None else list(itertools.islice(rest, length)) for length in packing)


class _Word(float):
    """Stands for the value at `position` of a call, to find out which of the plan's slots it goes to."""

    position: int


def make_specialiser(
    bound: Call,
    like: View,
    packing: Packing,
    arrange: Arrange,
    call: CallArguments,
    dynamic: Dynamic,
    size_class: Iterable[Guard],
    holds: Callable[[], bool] | None,
) -> Specialiser | None:
    """Returns a specialiser for calls with the signature of `call`, which has just run as `bound`.

    `like` is one of its arrays. It accepts calls that pass the plan's guards and `size_class`, while `holds()` is true.
    """
    (args, kwargs, out), primitives = call, like.kind.shortcuts(like.device)
    scalars = {slot.dtype for slot in bound.plan.arguments if slot.shape is None}
    if primitives is None or scalars - {float64.name, int64.name}:
        return None
    values = in_order(args, kwargs, out)
    marked = list(values)
    for position, value in enumerate(values):
        if (
            type(value) is float
            or kind_of(value)
            or (type(value) is int and is_dynamic(position, args, kwargs, dynamic))
        ):
            marked[position] = _Word(value if type(value) is float else 0)
            marked[position].position = position
    given = [*arrange(tuple(marked[: len(args)]), dict(zip(kwargs, marked[len(args) :])))]
    given += marked[len(args) + len(kwargs) :] or [None] * len(bound.plan.results)
    if any(map(kind_of, given)):  # an array that is not among the call's own values
        return None
    writer = _Writer(bound, like, primitives, given, values)
    writer.solve_extents()
    writer.check_guards(size_class)
    writer.check_call(holds)
    writer.check_overlaps()
    writer.allocate(isinstance(out, tuple | list))
    writer.start_kernels()
    return writer.finish(packing)


class _Writer(LaunchWriter):
    """Collects the lines of `specialise`, in `once`, and those of `run`."""

    def __init__(
        self, bound: Call, like: View, primitives: Primitives, given: list[Any], values: Sequence[Any]
    ) -> None:
        self.values = values
        self.positions = {slot: value.position for slot, value in enumerate(given) if isinstance(value, _Word)}
        self.arrays = {slot: layout for slot in self.positions if (layout := bound.layouts[slot])}
        # Where arrays have streams of their own, that of the plan's first is used.
        self.own_stream = "" if primitives.stream else f"words[-1][{self.positions[min(self.arrays)]}]"
        super().__init__(bound, primitives, self.own_stream and f"handle_of({self.own_stream})")
        self.results = range(len(self.plan.arguments), len(given))
        self.once: list[str] = []
        self.scope |= {"overwrite": like.kind.overwrite, "handle_of": handle_of}
        self.parameters = [
            f"words[{self.positions[slot]}]" if slot in self.positions else self.name(value)
            for slot, value in enumerate(given)
        ]
        self.gradient_check = like.kind.gradient_check([values[self.positions[slot]] for slot in self.arrays])

    def _measured(self, what: str, slot: int) -> list[str]:
        return [f"{what}{slot}_{dim}" for dim in range(len(self.arrays[slot].shape))]

    def solve_extents(self) -> None:
        in_call = sorted(self.arrays, key=self.positions.__getitem__)
        targets = [as_tuple(self._measured(what, slot)) for slot in in_call for what in ("shape", "stride")]
        self.once.append(f"{as_tuple(targets)} = dimensions")
        for slot, layout in self.arrays.items() if self.primitives.strides_are_bytes else ():
            for stride in self._measured("stride", slot):
                self.once += [
                    f"if {stride} % {layout.dtype.itemsize}: return None",
                    f"{stride} //= {layout.dtype.itemsize}",
                ]
        for slot, each in enumerate(self.plan.arguments):
            if each.size is not None:
                self.once.append(f"value{slot} = {self.parameters[slot]}")
        self.definitions = guards.define_extents(self.plan)
        for slot, layout in self.arrays.items():
            self.definitions += guards.define_strides(self.slots[slot], slot) if 0 not in layout.shape else []
        # The other symbols are the strides of empty arrays and of new results, and the numbers of resident clusters.
        defined = dict(self.definitions)
        for slot in (slot for slot in self.results if slot not in self.arrays):
            strides = zip(self.slots[slot].strides or (), _dense_strides(self.slots[slot]))
            defined |= {stride: dense for stride, dense in strides if isinstance(stride, str)}
        for name, (most, choose) in self.bound.resident.items():
            defined[name] = f"{self.name(choose)}({as_python(most)})"
        defined |= {name: 0 for number in range(self.plan.symbols) if (name := f"s{number}") not in defined}
        self.once += ["try:", *(f" {name} = {as_python(value)}" for name, value in defined.items()), " pass"]
        self.once.append("except ZeroDivisionError: return None")

    def check_guards(self, size_class: Iterable[Guard]) -> None:
        """The plan's guards, and that what is empty in this call is empty in the others: the same kernels launch."""
        plan, values = self.plan, self.bound.values
        checks = [guard for slot in self.positions for guard in guards.shape_guards(self.slots[slot], slot)]
        checks += [guard for slot, each in enumerate(plan.arguments) for guard in guards.shape_guards(each, slot)]
        checks += [*size_class, *guards.assumption_guards(plan), *guards.width_guards(plan), *guards.grid_guards(plan)]
        for slot, layout in self.arrays.items():
            checks += list(guards.layout_guards(self.slots[slot], slot))[1:] if 0 not in layout.shape else []
        extents = [extent for slot in self.slots for extent in slot.shape or ()]
        for extent in [*extents, *(each for step in plan.steps for each in (step.rows, step.width or 1))]:
            checks.append(Guard(extent, "!=" if evaluate(extent, values) else "==", 0))
        for (step, _), launcher in zip(self.bound.launches, self.bound.launchers):
            checks += [Guard(multiply(step.grid), "<=", launcher.resident)] if launcher.resident else []
        tests = [
            f"{as_python(guard.left)} {guard.relation} {as_python(guard.right)}"
            for guard in dict.fromkeys(checks)
            if symbols_in(guard.left) + symbols_in(guard.right) and (guard.right, guard.left) not in self.definitions
        ]
        for slot in (slot for slot in self.results if slot in self.arrays and self.slots[slot].strides):
            dimensions = ", ".join(as_tuple(self._measured(what, slot)) for what in ("shape", "stride"))
            tests.append(f"not {self.name(overlaps_itself)}({dimensions})")
        self.once.append(f"if not ({' and '.join(tests) or True}): return None")

    def check_call(self, holds: Callable[[], bool] | None) -> None:
        """What neither signature nor dimensions tell: the context, the values of scalars, and the captured values."""
        tests = [self.context_test()]
        for position, value in enumerate(self.values):
            if type(value) is float and position not in self.positions.values():
                tests.append(f"words[{position}] == {self.name(value)}")
        for slot, each in enumerate(self.plan.arguments):
            word = self.parameters[slot]
            if each.size is not None:
                tests.append(f"{word} == value{slot}")
            elif each.is_seed:
                tests.append(f"{-(2**63)} <= {word} < {2**64}")
                self.parameters[slot] = f"({word} - {2**64} if {word} >= {2**63} else {word})"
            elif each.shape is None and each.dtype == int64.name:
                tests.append(f"{-(2**63)} <= {word} < {2**63}")
            if each.divides:
                tests.append(f"({SAFE_DIVISORS[0]} < abs({word}) < {SAFE_DIVISORS[1]} or not {word})")
        tests += [f"{self.name(holds)}()"] if holds else []
        self.each.append(f"if not ({' and '.join(tests)}): return None")

    def check_overlaps(self) -> None:
        """A result that is given shares no memory with any other array, unless it may take that array's place."""
        arrays = [slot for slot, layout in self.arrays.items() if 0 not in layout.shape]
        pairs = [(a, b) for a, b in itertools.combinations(arrays, 2) if b in self.results]
        for slot in sorted({slot for pair in pairs for slot in pair}):
            layout, shape, strides = self.arrays[slot], self._measured("shape", slot), self._measured("stride", slot)
            reach = "".join(f" + ({size} - 1) * abs({stride})" for size, stride in zip(shape, strides))
            self.once.append(f"reach{slot} = (1{reach}) * {layout.dtype.itemsize}")
            self.once.append(f"form{slot} = {self.name(layout.dtype)}, {as_tuple(shape)}, {as_tuple(strides)}, 0")
        clash = self.name(lambda a, b, distance: overlaps(Layout(*a), Layout(*b), distance))
        for other, result in pairs:
            test = (
                f"abs(distance := {self.parameters[result]} - {self.parameters[other]}) < reach{result} + reach{other}"
            )
            if other in self.slots[result].in_place:
                test += f" and (distance or form{result}[1:] != form{other}[1:])"
            self.each.append(f"if {test} and {clash}(form{result}, form{other}, distance): return None")

    def allocate(self, out_is_tuple: bool) -> None:
        """Allocates the results that are not given, and all workspaces as one array."""
        self.each += [f"{self.name(self.gradient_check)}()"] if self.gradient_check else []
        self.each.append("try:")
        element = self.primitives.element_type
        for slot in self.results:
            each = self.slots[slot]
            if slot in self.positions:
                array = f"out[{slot - self.results.start}]" if out_is_tuple else "out"
                self.each.append(f" overwrite(r{slot} := {array})")
                continue
            self.once.append(
                f"sizes{slot}, steps{slot} = {as_tuple(each.shape or ())}, {as_tuple(_dense_strides(each))}"
            )
            dtype = self.name(element(as_dtype(each.dtype)))
            self.each.append(f" r{slot} = empty(sizes{slot}, steps{slot}, {dtype}, {self.own_stream})")
            self.parameters[slot] = f"address(r{slot})"
        end = "0"
        for number, each in enumerate(self.plan.workspaces):
            size: Formula = ("max", 1, multiply([*(each.shape or ()), as_dtype(each.dtype).itemsize]))
            self.parameters.append(f"start + {end}")
            self.once.append(
                f"end{number} = {end} + {as_python(('ceildiv', size, WORKSPACE_ALIGN))} * {WORKSPACE_ALIGN}"
            )
            end = f"end{number}"
        if self.plan.workspaces and self.primitives.scratch:
            self.each.append(f" start = (workspace := scratch({end}, now)).address")
        elif self.plan.workspaces:
            self.once.append(f"workspace_sizes = ({end} // {int32.itemsize},)")
            self.each.append(
                f" start = address(workspace := empty(workspace_sizes, (1,), {self.name(element(int32))}))"
            )
        failure = self.name(allocation_failure)
        self.each.append(f"except (MemoryError, RuntimeError) as error: raise {failure}(error) from None")

    def start_kernels(self) -> None:
        grids = {
            f"{config}.gridDim{dim}": size
            for (step, _), config in zip(self.bound.launches, self.configs)
            for dim, size in zip("XYZ", step.grid)
            if symbols_in(size)
        }
        self.once += [f"grids = {as_tuple(grids.values())}"] if grids else []
        if self.own_stream:
            self.each.append(
                "if others := {*map(handle_of, words[-1].values())} - {now}: order_streams(now, others, True)"
            )
        workspace = "workspace" if self.plan.workspaces and not self.primitives.has_graph_pools else ""
        self.launch([*self.parameters, *(f"s{number}" for number in range(self.plan.symbols))], list(grids), workspace)
        self.each += ["if others: order_streams(now, others, False)"] if self.own_stream else []

    def finish(self, packing: Packing) -> Specialiser:
        names = pack([f"r{slot}" for slot in self.results], packing)
        returned = repr(names).replace("'", "")
        run = ["def run(words, out):", *self.each, f"return {returned}"]
        lines = ["def specialise(dimensions, words):", *self.once, "\n  ".join(run), "return run"]
        exec("\n ".join(lines), self.scope)
        specialise: Specialiser = self.scope["specialise"]
        return specialise


def _dense_strides(slot: Slot) -> list[Formula]:
    shape = slot.shape or ()
    return [multiply(shape[dim + 1 :]) for dim in range(len(shape))]
