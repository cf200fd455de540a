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

from redsched.dtypes import as_dtype, float64, int64
from redsched.plan import SAFE_DIVISORS, evaluate, multiply
from redsched.runtime import guards
from redsched.runtime.arrays import ArrayView, Primitives, allocation_failure
from redsched.runtime.binding import Call
from redsched.runtime.guards import Guard
from redsched.runtime.kinds import kind_of
from redsched.runtime.layout import Layout
from redsched.runtime.numba_arrays import handle_of
from redsched.runtime.overlap import overlaps, overlaps_itself
from redsched.runtime.recognition import Dynamic, Specialiser, in_order, is_dynamic
from redsched.runtime.writer import LaunchWriter, as_python, as_tuple, define, function_text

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
    like: ArrayView,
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
    writer = _ShortcutWriter(bound, like, primitives, given, values)
    writer.solve_extents()
    writer.check_guards(size_class)
    writer.check_call(holds)
    writer.check_overlaps()
    writer.allocate_and_launch(isinstance(out, tuple | list))
    return writer.finish(packing)


class _ShortcutWriter(LaunchWriter):
    """Collects the lines of `specialise`, in `once`, and those of `run`."""

    def __init__(
        self, bound: Call, like: ArrayView, library: Primitives, given: list[Any], in_call: Sequence[Any]
    ) -> None:
        """`given` has the value of each argument and result, or a `_Word` for one that is among those `in_call`."""
        super().__init__(bound.plan, bound.gpu, bound.functions)
        self.bound, self.kind, self.library, self.in_call = bound, like.kind, library, in_call
        self.positions = {slot: value.position for slot, value in enumerate(given) if isinstance(value, _Word)}
        self.arrays = {slot: layout for slot in self.positions if (layout := bound.layouts[slot])}
        # Where arrays have streams of their own, that of the plan's first is used.
        self.own_stream = "" if library.stream else f"words[-1][{self.positions[min(self.arrays)]}]"
        self.slots, self.results = self.plan.slots, range(len(self.plan.arguments), len(given))
        # The arrays whose strides need guards. A new result is dense, so it needs none unless the plan has strides.
        strided = {*self.arrays, *(slot for slot in self.results if self.slots[slot].strides)}
        self.strided = [slot for slot in sorted(strided) if (layout := bound.layouts[slot]) and 0 not in layout.shape]
        self.once: list[str] = []
        self.scope["handle_of"] = handle_of
        self.parameters = [
            f"words[{self.positions[slot]}]" if slot in self.positions else self.name(value)
            for slot, value in enumerate(given)
        ]

    def per_shape(self, expression: str) -> str:
        self.once.append(f"{(name := f'n{len(self.once)}')} = {expression}")
        return name

    def _measured(self, what: str, slot: int) -> list[str]:
        return [f"{what}{slot}_{dim}" for dim in range(len(self.slots[slot].shape or ()))]

    def solve_extents(self) -> None:
        in_order = sorted(self.arrays, key=self.positions.__getitem__)
        targets = [as_tuple(self._measured(what, slot)) for slot in in_order for what in ("shape", "stride")]
        self.once.append(f"{as_tuple(targets)} = dimensions")
        if self.library.strides_are_bytes:
            for slot, layout in self.arrays.items():
                for stride in self._measured("stride", slot):
                    size = layout.dtype.itemsize
                    self.once += [f"if {stride} % {size}: return None", f"{stride} //= {size}"]
        for slot, each in enumerate(self.plan.arguments):
            if each.size is not None:
                self.once.append(f"value{slot} = {self.parameters[slot]}")
        self.defined = defined = dict(guards.define_extents(self.plan))
        for slot in self.strided:
            if slot not in self.arrays:
                defined.update(zip(self._measured("shape", slot), self.slots[slot].shape or ()))
                defined.update(zip(self._measured("stride", slot), self.slots[slot].dense_strides))
            defined.update(guards.define_strides(self.slots[slot], slot))
        for name, (most, choose) in self.bound.resident.items():
            defined[name] = f"{self.name(choose)}({as_python(most)})"
        # The other symbols are the strides of empty arrays.
        defined |= {name: 0 for number in range(self.plan.symbols) if (name := f"s{number}") not in defined}
        self.once += ["try:", *(f" {name} = {as_python(value)}" for name, value in defined.items()), " pass"]
        self.once.append("except ZeroDivisionError: return None")

    def check_guards(self, size_class: Iterable[Guard]) -> None:
        """Tests the plan's guards, and that the same extents are 0 as in the first call, so the same kernels launch."""
        plan, given_results = self.plan, [slot for slot in self.results if slot in self.arrays]
        checks = [*guards.extent_guards(plan), *size_class, *guards.width_guards(plan), *guards.grid_guards(plan)]
        checks += [guard for slot in given_results for guard in guards.shape_guards(self.slots[slot], slot)]
        for slot in self.strided:  # the first guard is of the address, whose alignment is part of the signature
            checks += list(guards.layout_guards(self.slots[slot], slot))[1:]
        extents = [extent for slot in self.slots for extent in slot.shape or ()]
        for extent in [*extents, *(each for step in plan.steps for each in (step.rows, step.width or 1))]:
            checks.append(Guard(extent, "!=" if evaluate(extent, self.bound.values) else "==", 0))
        for function in self.functions:
            if function.step.cooperative:
                checks.append(Guard(multiply(function.step.grid), "<=", function.resident_blocks))
        tests = [
            f"{as_python(guard.left)} {guard.relation} {as_python(guard.right)}"
            for guard in dict.fromkeys(checks)
            if guard.symbols and (guard.right, guard.left) not in self.defined.items()
        ]
        for slot in given_results:
            if self.slots[slot].strides:
                dimensions = ", ".join(as_tuple(self._measured(what, slot)) for what in ("shape", "stride"))
                tests.append(f"not {self.name(overlaps_itself)}({dimensions})")
        self.once.append(f"if not ({' and '.join(tests) or True}): return None")

    def check_call(self, holds: Callable[[], bool] | None) -> None:
        """Tests what may differ between calls of one shape: the context, the scalars, and the captured values."""
        tests = [self.find_stream(self.library, self.own_stream and f"handle_of({self.own_stream})")]
        for position, value in enumerate(self.in_call):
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
        tests += [f"{self.name(test)}()" for test in (self.library.allows_shortcuts, holds) if test]
        self.lines.append(f"if not ({' and '.join(tests)}): return None")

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
            self.lines.append(f"if {test} and {clash}(form{result}, form{other}, distance): return None")

    def allocate_and_launch(self, out_is_tuple: bool) -> None:
        if check := self.kind.gradient_check([self.in_call[self.positions[slot]] for slot in self.arrays]):
            self.lines.append(f"{self.name(check)}()")
        self.lines.append("try:")
        for slot in self.results:
            each = self.slots[slot]
            if slot in self.positions:
                array = f"out[{slot - self.results.start}]" if out_is_tuple else "out"
                self.lines.append(f" {self.name(self.kind.overwrite)}(r{slot} := {array})")
            else:
                array = self.empty(each.shape or (), each.dense_strides, as_dtype(each.dtype), self.own_stream)
                self.lines.append(f" r{slot} = {array}")
                self.parameters[slot] = f"address(r{slot})"
        workspaces, failure = self.allocate_workspaces(" "), self.name(allocation_failure)
        self.lines.append(f"except (MemoryError, RuntimeError) as error: raise {failure}(error) from None")
        if self.own_stream:
            others = "{*map(handle_of, words[-1].values())} - {now}"
            self.lines.append(f"if others := {others}: order_streams(now, others, True)")
        self.launch(
            [*self.parameters, *workspaces], "workspace" if workspaces and not self.library.has_graph_pools else ""
        )
        if self.own_stream:
            self.lines.append("if others: order_streams(now, others, False)")

    def finish(self, packing: Packing) -> Specialiser:
        returned = repr(pack([f"r{slot}" for slot in self.results], packing)).replace("'", "")
        run = function_text("run(words, out)", [*self.lines, f"return {returned}"])
        return define(function_text("specialise(dimensions, words)", [*self.once, run, "return run"]), self.scope)
