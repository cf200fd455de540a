"""Reading the plan from a lowered function."""

from __future__ import annotations

from itertools import cycle
from typing import Any

from mlir import ir

from redsched.dialect.diagnostics import refuse
from redsched.dialect.shapes.formulas import from_map
from redsched.dialect.syntax import attribute, attributes, children, dtype_of, is_tensor
from redsched.dialect.verifier import check_kind
from redsched.plan import Formula, Plan, Slot, Step


def read_plan(function: ir.Operation, chip: str) -> Plan:
    symbols = attribute(function, "red.symbols")
    check_kind(function, "red.symbols", symbols, "size")

    def formulas(op: ir.Operation, attrs: dict[str, Any], name: str) -> tuple[Formula, ...]:
        check_kind(op, name, attrs.get(name), "map")
        if attrs[name].value.n_symbols != symbols:
            raise refuse(op, f"'{name}' must take the function's {symbols} symbols")
        return from_map(attrs[name])

    def slot(op: ir.Operation, value: ir.Value, name: str, attrs: dict[str, Any]) -> Slot:
        if not is_tensor(value):
            size = formulas(op, attrs, "size")[0] if "size" in attrs else None
            return Slot(
                name, dtype_of(value).name, None, size=size, divides="divides" in attrs, is_seed="seed" in attrs
            )
        strides = formulas(op, attrs, "strides") if "strides" in attrs else None
        shape = formulas(op, attrs, "shape")
        if any(not 0 <= number < len(function.regions[0].blocks[0].arguments) for number in attrs.get("in_place", ())):
            raise refuse(op, "'in_place' lists arguments of the function, by their numbers from 0")
        options = {key: attrs[key] for key in ("align", "in_place", "zeroed") if key in attrs}
        return Slot(name, dtype_of(value).name, shape, strides, is_forward="forward" in attrs, **options)

    arguments, described = [], attribute(function, "arg_attrs")
    for index, value in enumerate(function.regions[0].blocks[0].arguments):
        given = described[index] if described else {}
        attrs = {key.removeprefix("red."): mark for key, mark in given.items()}
        arguments.append(slot(function, value, str(attrs.get("name", f"arg{index}")), attrs))

    allocs, returned = children(function, "red.alloc"), list(children(function)[-1].operands)
    if [op.result for op in allocs[: len(returned)]] != returned:
        raise refuse(function, "a lowered function returns its first allocations, in order")
    names = [f"result{index}" if index < len(returned) else f"workspace{index}" for index in range(len(allocs))]
    stored = [slot(op, op.result, name, attributes(op)) for name, op in zip(names, allocs)]

    steps = []
    for op in children(function, "red.launch"):
        attrs = attributes(op)
        if "kernel" not in attrs or any(not 0 <= n < len(arguments) + len(stored) for n in attrs["buffers"]):
            raise refuse(op, "a lowered launch names a kernel, and 'buffers' that are arguments or allocations")
        if "copies" in attrs and attrs["copies"] != attrs["buffers"]:
            raise refuse(op, "'copies' names the two 'buffers' of its launch")
        grid = formulas(op, attrs, "grid")
        resident = formulas(op, attrs, "resident") if "resident" in attrs else None
        if resident:
            resident = resident[0], ("min", resident[1], attrs["max_grid"][0] // attrs.get("cluster", (1,))[0])
        elif "max_grid" in attrs:
            grid = tuple(("min", size, limit) for size, limit in zip(grid, attrs["max_grid"]))
        steps.append(
            Step(
                kernel=attrs["kernel"].value[-1],
                buffers=attrs["buffers"],
                grid=grid,
                block=attrs["block"],
                cluster=attrs.get("cluster"),
                preferred_cluster=attrs.get("preferred_cluster"),
                shared_bytes=attrs["shared_bytes"],
                rows=formulas(op, attrs, "rows")[0],
                max_rows=attrs.get("max_rows"),
                width=formulas(op, attrs, "width")[0] if "width" in attrs else None,
                widths=attrs.get("widths"),
                cooperative="cooperative" in attrs,
                resident=resident,
                min_grid=attrs.get("min_grid"),
                traffic=formulas(op, attrs, "traffic") if "traffic" in attrs else (),
                summary=attrs.get("summary", ""),
                overlaps="overlaps" in attrs,
                copies=attrs.get("copies", ()),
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
