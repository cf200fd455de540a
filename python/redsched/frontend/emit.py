"""Building the module of a finished trace."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from mlir import ir

from redsched.dialect.extents import Extent
from redsched.dialect.syntax import create
from redsched.frontend.trace import Record, Trace


def build_module(
    trace: Trace,
    name: str,
    place: tuple[str, int],
    arguments: Sequence[tuple[Record, dict[str, object]]],
    results: Sequence[Record],
    marks: dict[str, object],
) -> ir.Module:
    """`arguments` pairs each with its attributes, and `marks` are the function's."""
    with ir.Location.file(*place, 0):
        module = ir.Module.create()
        builder = _Builder(trace)
        inputs = [builder.type(record) for record, _ in arguments]
        signature = ir.FunctionType.get(inputs, [builder.type(record) for record in results])
        own = {"sym_name": name, "function_type": ir.TypeAttr.get(signature), "arg_attrs": [m for _, m in arguments]}
        with ir.InsertionPoint(module.body):
            block = create("func.func", attrs=own | marks, regions=1).regions[0].blocks.append(*inputs)
        with ir.InsertionPoint(block):
            builder.values = {record: value for (record, _), value in zip(arguments, block.arguments)}
            for record in _live(trace, results):
                if record not in builder.values:
                    with ir.Location.file(*record.place, 0):
                        builder.values[record] = builder.build(record)
            create("func.return", [builder.values[record] for record in results])
    return module


def _live(trace: Trace, results: Sequence[Record]) -> list[Record]:
    needed = set(results)
    for record in reversed(trace.records):
        if record in needed:
            needed.update(record.operands)
    return [record for record in trace.records if record in needed]


class _Builder:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.values: dict[Record, ir.Value] = {}

    def type(self, record: Record) -> ir.Type:
        element = ir.Type.parse(record.element.mlir)
        if record.shape is None:
            return element
        sizes = [self.trace.resolve(extent).static for extent in record.shape]
        return ir.RankedTensorType.get([ir.ShapedType.get_dynamic_size() if s is None else s for s in sizes], element)

    def build(self, record: Record) -> ir.Value:
        kind, marks = self.type(record), record.attributes
        if record.name == "arith.constant":
            number = ir.FloatAttr if record.element.is_float else ir.IntegerAttr
            marks = {"value": number.get(kind, marks["value"])}
        elif record.name == "extent":
            return create("arith.index_cast", [self._index(marks["extent"])], [kind]).result
        operands = [self.values[operand] for operand in record.operands]
        dynamic = self._dynamic(record)
        # An "expand" is a broadcast whose extents no other operand need give.
        if record.name in ("red.iota", "expand") or (record.name == "red.reshape" and len(dynamic) > 1):
            operands += map(self._index, dynamic)
        return create("red.broadcast" if record.name == "expand" else record.name, operands, [kind], marks).result

    def _dynamic(self, record: Record) -> list[Extent]:
        return [extent for extent in map(self.trace.resolve, record.shape or ()) if extent.symbols]

    def _index(self, extent: Extent) -> ir.Value:
        """An extent as a product of the arguments' dimensions."""

        def constant(value: int) -> ir.Value:
            return create(
                "arith.constant", [], ["index"], {"value": ir.IntegerAttr.get(ir.IndexType.get(), value)}
            ).result

        def dimension(symbol: int) -> ir.Value:
            for record, value in self.values.items():  # the arguments come first
                for dim, size in enumerate(record.shape or ()):
                    if self.trace.resolve(size).lone_symbol == symbol:
                        return create("tensor.dim", [value, constant(dim)], ["index"]).result
            raise AssertionError("every symbol is the extent of an argument")

        extent = self.trace.resolve(extent)
        factors = [dimension(symbol) for symbol in extent.symbols]
        factors += [constant(extent.factor)] if extent.factor != 1 or not factors else []
        return reduce(lambda a, b: create("arith.muli", [a, b], ["index"]).result, factors)
