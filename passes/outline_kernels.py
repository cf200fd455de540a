"""red-outline-kernels"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

from mlir import ir
from redsched.passes.base import module_pass
from redsched.passes.outline.format_2 import bodies_of_phases, point_phases_at
from redsched.passes.outline.partition import scatter_bases
from redsched.passes.outline.segments import SEGMENTS, read_segments

from redsched.dialect.function import COLUMNS, SHAPES, Buffer, Function, fusions, is_outlined, is_scheduled
from redsched.dialect.shapes.formulas import to_map
from redsched.dialect.syntax import FLAG, attribute, children, create, to_attribute
from redsched.kernels.write import BodyWriter


@module_pass("red-outline-kernels", needs=["red-segment"])
def outline_kernels(module: ir.Operation) -> None:
    """Fuses the maths of each segment into a private function of scalar operations, which is the body of a kernel.

    Rows and columns that are made of several dimensions are counted in the order that most of their bytes have in
    memory. The function itself keeps a `red.alloc` for each result and cut, a call of each kernel, and what its maths
    has shown about the run-time extents. Later passes read only that, so an edit of a body changes the kernel.
    """
    for op in fusions(module):
        if is_outlined(op):
            continue
        function = Function(op)
        bodies = bodies_of_phases(function) if is_scheduled(op) else read_segments(function)
        taken = {attribute(child, "sym_name") for child in children(module)}
        # A scalar argument keeps its own number, by which lowering knows that a guard may vouch for it.
        divisors: dict[Hashable, int] = defaultdict(lambda: len(divisors))  # noqa: B023
        divisors |= {buffer.value: buffer.number for buffer in function.inputs}
        homes = scatter_bases(function)
        for base in homes:  # of a chain, the last result holds all
            while homes[base] in homes:
                homes[base] = homes[homes[base]]
        calls, place = {}, ir.InsertionPoint.after(op)
        for number, body in enumerate(bodies):
            name = f"{function.name}_kernel{number}"
            while name in taken:
                name += "_"
            with place:
                calls[name] = body.location, BodyWriter(function, body, divisors.__getitem__, homes).write(name)
        _replace_maths(function, calls, [buffer for buffer in function.stored if buffer not in homes])


def _replace_maths(
    function: Function, calls: dict[str, tuple[ir.Location, list[Buffer]]], stored: list[Buffer]
) -> None:
    op, shapes = function.op, function.shapes
    values = {buffer: buffer.value for buffer in function.inputs + function.tables}
    with ir.InsertionPoint(children(op)[0]):
        for buffer in stored:
            with buffer.value.location:
                values[buffer] = create("red.alloc", [], [buffer.value.type], _allocation(function, buffer)).result
    with ir.InsertionPoint(function.terminator):
        for name, (location, buffers) in calls.items():
            with location:
                create("func.call", [values[each] for each in buffers], [], {"callee": ir.FlatSymbolRefAttr.get(name)})
    point_phases_at(
        function, list(calls), {buffer.value: values[buffer] for buffer in function.cuts if buffer in values}
    )
    for number, buffer in enumerate(function.outputs):
        function.terminator.operands[number] = values[buffer]
    for child in reversed(function.ops):
        if child.name != "red.table":
            child.erase()

    described = []
    for buffer, attrs in zip(function.inputs, attribute(op, "arg_attrs", [{}] * len(function.inputs))):
        is_open, size = any(extent.symbols for extent in buffer.shape), shapes.sizes.get(buffer.value)
        shape = to_map(buffer.shape, shapes.symbols) if is_open or "?" in str(buffer.value.type) else None
        described.append(
            attrs | {"red.extents": None, "red.shape": shape, "red.size": size and to_map([size], shapes.symbols)}
        )
    op.attributes["arg_attrs"] = to_attribute(described)
    derived = [each for pair in function.derived for each in pair]
    op.attributes[SHAPES] = to_attribute(
        {"derived": to_map(derived, shapes.symbols), "assume": to_map(shapes.assumptions, shapes.symbols)}
    )
    for name in (SEGMENTS, COLUMNS, "red.assume"):
        if name in op.attributes:
            del op.attributes[name]


def _allocation(function: Function, buffer: Buffer) -> dict[str, Any]:
    return {
        "shape": to_map(buffer.shape, function.shapes.symbols),
        "partial": FLAG if buffer.is_partial else None,
        "reason": attribute(buffer.value.owner.operation, "reason") if buffer in function.cuts else None,
    }
