"""How to call a plan's kernels from another language: as data, and as the comment that their PTX begins with."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from redsched.plan import FORMAT_VERSION, SAFE_DIVISORS, Formula, Plan, Slot, Step, evaluate, show, symbols_in
from redsched.runtime import guards
from redsched.runtime.guards import Guard


def heading(plan: Plan) -> str:
    def describe(slots: Sequence[Slot]) -> str:
        shapes = ["" if slot.shape is None else "[" + ", ".join(map(show, slot.shape)) + "]" for slot in slots]
        return ", ".join(f"{slot.name}: {slot.dtype}{shape}" for slot, shape in zip(slots, shapes))

    return f"{plan.name}({describe(plan.arguments)}) -> ({describe(plan.results)}) on {plan.chip}"


def _definitions(plan: Plan) -> list[tuple[str, Formula]]:
    """Returns how each symbol follows from the measurements of a call, except those that count resident clusters."""
    slots = enumerate(plan.arguments + plan.results)
    return guards.define_extents(plan) + [
        each for number, slot in slots for each in guards.define_strides(slot, number)
    ]


def _guards(plan: Plan) -> list[Guard]:
    every = [*guards.assumption_guards(plan), *guards.width_guards(plan), *guards.grid_guards(plan)]
    return [guard for guard in dict.fromkeys(every) if guard.symbols]


def as_data(plan: Plan) -> dict[str, Any]:
    """Returns the plan, with what a caller would otherwise have to derive from it."""
    return {"version": FORMAT_VERSION, **plan.to_json(), "definitions": _definitions(plan), "guards": _guards(plan)}


def as_comment(plan: Plan) -> str:
    """Returns what `as_data` does, in words, as comment lines of PTX."""
    plan = replace(
        plan, name=_as_word(plan.name), arguments=(*(replace(s, name=_as_word(s.name)) for s in plan.arguments),)
    )
    slots = plan.slots

    def named(measured: re.Match[str]) -> str:
        what, name, dim = measured[1], slots[int(measured[2])].name, measured[3]
        return name if what == "value" else f"{name}.{what}[{dim}]"

    lines = [heading(plan), "Arguments, results and workspaces:"]
    lines += [f"  {slot.name}: {', '.join(_describe(slot, plan))}" for slot in slots]
    defined = {
        name: re.sub(r"(shape|stride|value)(\d+)_?(\d*)", named, show(each)) for name, each in _definitions(plan)
    }
    for symbol, most in (step.resident for step in plan.steps if step.resident):
        defined[str(symbol)] = f"any number from 1 to {show(most)} that passes the guards; best is what the GPU holds"
    if plan.symbols:
        lines += ["Symbols:", *(f"  s{n} = {defined.get(f's{n}', 0)}" for n in range(plan.symbols))]
    for number, step in enumerate(plan.steps, 1):
        parameters = [slots[slot].name for slot in step.buffers] + [f"int64 s{n}" for n in range(plan.symbols)]
        lines += [f"Launch {number}: {step.kernel}({', '.join(parameters)})", f"  {', '.join(_describe_launch(step))}"]
    lines.append("Guards: the types, shapes and layouts above, no extent of 0, and no other overlap with a result")
    lines += [f"  {guard}" for guard in _guards(plan)]
    return "".join(f"// {line}\n" for line in lines)


def _as_word(name: str) -> str:
    """PTX is ASCII, and a name must neither end the comment nor look like code."""
    return re.sub(r"[^\w\[\]]", "_", name, flags=re.ASCII)


def _listed(formulas: Sequence[Formula]) -> str:
    return ", ".join(show(each if symbols_in(each) else evaluate(each, {})) for each in formulas)


def _describe(slot: Slot, plan: Plan) -> Iterator[str]:
    if slot.shape is None:
        yield f"{slot.dtype} by value"
        if slot.size is not None:
            yield f"equal to {show(slot.size)}"
        if slot.divides:
            yield f"0 or of a size between {SAFE_DIVISORS[0]:.1e} and {SAFE_DIVISORS[1]:.1e}"
        return
    yield f"pointer to {slot.dtype}[{_listed(slot.shape)}]"
    yield f"strides ({_listed(slot.strides)}) in elements" if slot.strides else "dense"
    if slot.is_forward:
        yield "no stride below 0"
    yield f"aligned to {slot.align} bytes"
    yield from (f"may be {plan.arguments[number].name}" for number in slot.in_place)
    if slot.zeroed:
        yield f"its first {4 * slot.zeroed} bytes are set to 0 before each call"


def _describe_launch(step: Step) -> Iterator[str]:
    yield f"grid ({_listed(step.grid)}), block {step.block}"
    if step.cluster:
        yield f"cluster {step.cluster}"
    if step.shared_bytes:
        yield f"{step.shared_bytes} bytes of dynamic shared memory"
    if step.preferred_cluster:
        yield f"preferred cluster {step.preferred_cluster}"
    if step.cooperative:
        yield "cooperative"
    if step.overlaps:
        yield "may be a programmatic dependent launch"
