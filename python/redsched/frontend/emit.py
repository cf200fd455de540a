"""Building the IR of a finished trace."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from mlir import ir

from redsched.dialect.builder import Builder, add_function, as_helper
from redsched.dialect.ops.gradients import SEED
from redsched.dialect.shapes.arguments import Measurer, declare
from redsched.dialect.shapes.extents import ZERO, Extent, is_ambiguous
from redsched.dialect.shapes.inference import Shape
from redsched.frontend import unsigned
from redsched.frontend.trace import Record, Trace


class TracedFunction(NamedTuple):
    """What becomes a `func.func`. As an attribute of a record, it becomes a private one that the op names."""

    trace: Trace
    arguments: Sequence[Record]
    results: Sequence[Record]


def build_module(
    trace: Trace,
    name: str,
    place: tuple[str, int],
    arguments: Sequence[tuple[Record, dict[str, object]]],
    results: Sequence[Record],
    attrs: dict[str, object],
) -> ir.Module:
    """Returns a module of one function with the attributes `attrs`. Each of `arguments` comes with its own."""
    with ir.Location.file(*place, 0):
        module = ir.Module.create()
        emitter = _Emitter(module.operation, TracedFunction(trace, [record for record, _ in arguments], results))
        emitter.declare_extents(emitter.add(sym_name=name, arg_attrs=[own for _, own in arguments], **attrs))
    return module


class _Emitter(Builder):
    """Builds the function of one trace."""

    def __init__(self, module: ir.Operation, traced: TracedFunction) -> None:
        self._module, (self._trace, self._arguments, self._results) = module, traced
        self._values: dict[Record, ir.Value] = {}
        self._seeds: dict[tuple[ir.Value, ir.Value], ir.Value] = {}
        needed = set(self._results)
        for record in reversed(self._trace.records):
            if record in needed:
                needed.update(record.operands)
        self._live = [record for record in self._trace.records if record in needed]

    def add(self, **attrs: Any) -> ir.Operation:
        inputs = [self.type(self._shape(record), record.element) for record in self._arguments]
        return add_function(self._module, inputs, self._body, **attrs)

    def _body(self, *arguments: ir.Value) -> list[ir.Value]:
        self._values.update(zip(self._arguments, arguments))
        given = {value: self._extents(record) for record, value in self._values.items()}
        self._measurer = Measurer(given, self._trace.equalities.formula, self.index_op)
        for record in self._live:
            if record not in self._values:
                with ir.Location.file(*record.place, 0):
                    self._values[record] = self._build(record)
        return [self._values[record] for record in self._results]

    def declare_extents(self, function: ir.Operation) -> None:
        """Writes down what the trace learnt of the arguments' extents, unless their types say as much."""
        trace, is_safe = self._trace, self._trace.equalities.is_never_negative
        assumed = [extent for extent in map(trace.resolve, trace.assumptions) if not is_safe(extent)]
        sizes = {record: record.attributes["extent"] for record in self._arguments if record.attributes}
        # An int argument is more than a number to the kernel only if some extent or guard depends on it.
        extents = [extent for record in (*self._arguments, *self._live) for extent in record.shape or ()]
        extents += [record.attributes["start"] for record in self._live if record.name == "red.slice"]
        bound = {record: size for record, size in sizes.items() if trace.resolve(size) != size}
        needed = set().union(*map(trace.sources, {*extents, *trace.assumptions, *bound.values()}))
        integers = [record for record, size in sizes.items() if record in bound or trace.sources(size) & needed]
        given = {
            self._values[record]: self._extents(record)
            for record in self._arguments
            if record in integers or any(extent.symbols for extent in self._shape(record) or ())
        }
        symbols = [extent.lone_symbol for extents in given.values() for extent in extents if extent.symbols]
        are_free = all(symbol is not None and not trace.equalities.is_derived(symbol) for symbol in symbols)
        if assumed or integers or not are_free or len(set(symbols)) < len(symbols):
            declare(function, trace.equalities, given, assumed)

    def _shape(self, record: Record) -> Shape | None:
        return None if record.shape is None else tuple(map(self._trace.resolve, record.shape))

    def _extents(self, argument: Record) -> Shape:
        """Returns the shape of an array, or the value of an int."""
        if argument.attributes:
            return (self._trace.resolve(argument.attributes["extent"]),)
        return self._shape(argument) or ()

    def _index(self, extent: Extent) -> ir.Value:
        return self._measurer.compute(self._trace.equalities.formula(extent))

    def extent_operands(self, shape: Shape) -> list[ir.Value]:
        return [self._index(extent) for extent in shape if extent.symbols]

    def _build(self, record: Record) -> ir.Value:
        name, attrs, shape = record.name, dict(record.attributes), self._shape(record)
        operands, sizes = [self._values[operand] for operand in record.operands], shape or ()
        if name == "arith.constant":
            return self.number(attrs["value"], record.element)
        if name == "extent":
            return self.integer(self._index(attrs["extent"]))
        if name == "entry":  # of an op that has several results
            return operands[0].owner.results[attrs["number"]]
        count = len(operands) - (name == "red.group")  # of the results, if it combines tuples
        if name in ("red.group", "red.owners"):
            operands.insert(1, self._index(sizes[attrs.get("axis", 0)]))
        if "combine" in attrs:
            attrs |= {key: as_helper(_Emitter(self._module, attrs[key]).add(), key) for key in ("combine", "identity")}
        if "combine" in attrs or "restarts" in attrs:
            return self.create(name, operands, [self.type(shape, record.element)] * count, **attrs)
        if name == "red.gradient":  # after the variable, it has each value and then that value's gradient
            operands[1:] = map(self._seed, operands[1::2], operands[2::2])
        if name == "red.slice":
            start, length = self._trace.resolve(attrs["start"]), sizes[attrs["axis"]]
            attrs["start"] = start.static or 0
            if start.symbols or length.symbols:
                operands += self._index(start if start.symbols else ZERO), self._index(length)
        if unsigned.needs_signless(record):
            return unsigned.build_signless(self, record, operands, shape, attrs)
        # An "expand" is a broadcast whose extents no other operand need give.
        if name in ("red.iota", "expand") or (name == "red.reshape" and is_ambiguous(sizes)):
            operands += self.extent_operands(sizes)
        return self.op("red.broadcast" if name == "expand" else name, operands, shape, record.element, **attrs)

    def _seed(self, value: ir.Value, gradient: ir.Value) -> ir.Value:
        if (value, gradient) not in self._seeds:
            self._seeds[value, gradient] = self.create("red.seed", [value, gradient], [ir.Type.parse(SEED)])
        return self._seeds[value, gradient]
