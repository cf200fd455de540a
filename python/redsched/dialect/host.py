"""Reading the plan from a lowered function."""

from __future__ import annotations

from itertools import cycle
from typing import Any

from mlir import ir

from redsched.dialect.diagnostics import refuse
from redsched.dialect.formulas import from_map
from redsched.dialect.syntax import attribute, attributes, children, dtype_of, is_tensor
from redsched.dialect.verifier import check_kind
from redsched.plan import Formula, Plan, Slot, Step


def read_plan(function: ir.Operation, chip: str) -> Plan:
    symbols = attribute(function, "red.symbols")
    check_kind(function, "red.symbols", symbols, "size")

    def formulas(op: ir.Operation, marks: dict[str, Any], name: str) -> tuple[Formula, ...]:
        check_kind(op, name, marks.get(name), "map")
        if marks[name].value.n_symbols != symbols:
            raise refuse(op, f"'{name}' must take the function's {symbols} symbols")
        return from_map(marks[name])

    def slot(op: ir.Operation, value: ir.Value, name: str, marks: dict[str, Any]) -> Slot:
        if not is_tensor(value):
            size = formulas(op, marks, "size")[0] if "size" in marks else None
            return Slot(name, dtype_of(value).name, None, size=size, divides="divides" in marks)
        strides = formulas(op, marks, "strides") if "strides" in marks else None
        shape = formulas(op, marks, "shape")
        options = {key: marks[key] for key in ("align", "in_place", "zeroed") if key in marks}
        return Slot(name, dtype_of(value).name, shape, strides, **options)

    arguments = []
    for index, value in enumerate(function.regions[0].blocks[0].arguments):
        given = attribute(function, "arg_attrs")[index] if "arg_attrs" in function.attributes else {}
        marks = {key.removeprefix("red."): mark for key, mark in given.items()}
        arguments.append(slot(function, value, str(marks.get("name", f"arg{index}")), marks))

    allocs, returned = children(function, "red.alloc"), list(children(function)[-1].operands)
    if [op.result for op in allocs[: len(returned)]] != returned:
        raise refuse(function, "a lowered function returns its first allocations, in order")
    names = [f"result{index}" if index < len(returned) else f"workspace{index}" for index in range(len(allocs))]
    stored = [slot(op, op.result, name, attributes(op)) for name, op in zip(names, allocs)]

    steps = []
    for op in children(function, "red.launch"):
        marks = attributes(op)
        if "kernel" not in marks or any(not 0 <= n < len(arguments) + len(stored) for n in marks["buffers"]):
            raise refuse(op, "a lowered launch names a kernel, and 'buffers' that are arguments or allocations")
        grid = formulas(op, marks, "grid")
        resident = formulas(op, marks, "resident") if "resident" in marks else None
        if resident:
            resident = resident[0], ("min", resident[1], marks["max_grid"][0] // marks.get("cluster", (1,))[0])
        elif "max_grid" in marks:
            grid = tuple(("min", size, limit) for size, limit in zip(grid, marks["max_grid"]))
        steps.append(
            Step(
                kernel=marks["kernel"].value[-1],
                buffers=marks["buffers"],
                grid=grid,
                block=marks["block"],
                cluster=marks.get("cluster"),
                preferred_cluster=marks.get("preferred_cluster"),
                shared_bytes=marks["shared_bytes"],
                rows=formulas(op, marks, "rows")[0],
                max_rows=marks.get("max_rows"),
                width=formulas(op, marks, "width")[0] if "width" in marks else None,
                widths=marks.get("widths"),
                cooperative="cooperative" in marks,
                resident=resident,
                min_grid=marks.get("min_grid"),
                traffic=formulas(op, marks, "traffic") if "traffic" in marks else (),
                summary=marks.get("summary", ""),
            )
        )
    results, workspaces = tuple(stored[: len(returned)]), tuple(stored[len(returned) :])
    name, written = attribute(function, "sym_name"), attribute(function, "red.guards", {})
    if not isinstance(written, dict) or written.keys() - {"derived", "assume", "ranges"}:
        raise refuse(function, "'red.guards' is a dictionary of the affine maps 'derived', 'assume' and 'ranges'")

    def records(key: str, kinds: tuple[type | None, ...]) -> list[Any]:
        """Returns the results of one of those maps, in groups whose members are of these kinds."""
        flat = formulas(function, written, key) if key in written else ()
        if len(flat) % len(kinds) or any(kind not in (None, type(each)) for each, kind in zip(flat, cycle(kinds))):
            raise refuse(function, f"'{key}' of 'red.guards' is damaged; lower the function again")
        return [flat[first : first + len(kinds)] for first in range(0, len(flat), len(kinds))]

    return Plan(
        name,
        chip,
        symbols,
        tuple(arguments),
        results,
        workspaces,
        tuple(steps),
        derived=tuple(records("derived", (str, None))),
        assumptions=tuple(each for (each,) in records("assume", (None,))),
        ranges=tuple((each[0], each[1:]) for each in records("ranges", (None, int, int, int))),
    )
