"""Building the module of a finished trace."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir

from redsched.dialect.ops.gradients import SEED
from redsched.dialect.shapes.extents import ZERO, Extent
from redsched.dialect.shapes.formulas import to_map
from redsched.dialect.syntax import create
from redsched.frontend.trace import Record, Trace
from redsched.plan import Formula, solve

_INDEX_OPS = {"+": "arith.addi", "*": "arith.muli", "floordiv": "arith.divsi"}


def build_module(
    trace: Trace,
    name: str,
    place: tuple[str, int],
    arguments: Sequence[tuple[Record, dict[str, object]]],
    results: Sequence[Record],
    attrs: dict[str, object],
) -> ir.Module:
    """`arguments` pairs each with its attributes, and `attrs` are the function's."""
    with ir.Location.file(*place, 0):
        module = ir.Module.create()
        live = _live(trace, results)
        builder = _Builder(trace, [record for record, _ in arguments], live)
        inputs = [builder.type(record) for record, _ in arguments]
        signature = ir.FunctionType.get(inputs, [builder.type(record) for record in results])
        described = [own | {"red.extents": builder.written_extents(record)} for record, own in arguments]
        own = {"sym_name": name, "function_type": ir.TypeAttr.get(signature), "arg_attrs": described}
        own["red.assume"] = builder.written_assumptions()
        with ir.InsertionPoint(module.body):
            block = create("func.func", attrs=own | attrs, regions=1).regions[0].blocks.append(*inputs)
        with ir.InsertionPoint(block):
            builder.values = {record: value for (record, _), value in zip(arguments, block.arguments)}
            for record in live:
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
    """Builds the ops of records. It also writes down what the trace learnt of extents, for shape inference."""

    def __init__(self, trace: Trace, arguments: Sequence[Record], live: Sequence[Record]) -> None:
        self.trace, self.equalities = trace, trace.equalities
        self.values: dict[Record, ir.Value] = {}
        self._seeds: dict[tuple[ir.Value, ir.Value], ir.Value] = {}
        self._assumed = [
            extent
            for extent in dict.fromkeys(map(trace.resolve, trace.assumptions))
            if not self.equalities.is_never_negative(extent)
        ]
        # An int argument is more than a number to the kernel only if some extent or guard depends on it.
        extents = [extent for record in (*arguments, *live) for extent in record.shape or ()] + trace.assumptions
        extents += [record.attributes["start"] for record in live if record.name == "red.slice"]
        sizes = {record: record.attributes["extent"] for record in arguments if record.attributes}
        extents += [extent for extent in sizes.values() if trace.resolve(extent) != extent]
        needed = set().union(*map(trace.sources, set(extents)))
        self._extents = {
            record: [trace.resolve(extent) for extent in ([sizes[record]] if record in sizes else record.shape or ())]
            for record in arguments
        }
        self._plain = {record for record, extent in sizes.items() if trace.resolve(extent) == extent}
        self._plain -= {record for record in self._plain if trace.sources(sizes[record]) & needed}
        written = [extent for record in arguments if record not in self._plain for extent in self._extents[record]]
        free = dict.fromkeys(symbol for extent in written for symbol in sorted(trace.sources(extent)))
        self._numbers = {symbol: number for number, symbol in enumerate(free)}
        symbolic = [extent.lone_symbol for extent in written if extent.symbols]
        is_independent = len(free) == len(symbolic) and set(symbolic) == free.keys()
        self._says_something = bool(self._assumed or sizes.keys() - self._plain) or not is_independent

    def written_extents(self, argument: Record) -> ir.Attribute | None:
        """Returns an argument's `red.extents`, or None where its type says as much."""
        extents = self._extents[argument]
        is_open = any(extent.symbols for extent in extents) or bool(argument.attributes)
        return self._map(extents) if self._says_something and is_open and argument not in self._plain else None

    def written_assumptions(self) -> ir.Attribute | None:
        return self._map(self._assumed) if self._assumed else None

    def _map(self, extents: Sequence[Extent]) -> ir.Attribute:
        return to_map([self.equalities.formula(extent, self._numbers) for extent in extents], len(self._numbers))

    def type(self, record: Record) -> ir.Type:
        element = ir.Type.parse(record.element.mlir)
        if record.shape is None:
            return element
        sizes = [self.trace.resolve(extent).static for extent in record.shape]
        return ir.RankedTensorType.get([ir.ShapedType.get_dynamic_size() if s is None else s for s in sizes], element)

    def build(self, record: Record) -> ir.Value:
        kind, attrs = self.type(record), record.attributes
        if record.name == "arith.constant":
            number = ir.FloatAttr if record.element.is_float else ir.IntegerAttr
            attrs = {"value": number.get(kind, attrs["value"])}
        elif record.name == "extent":
            return create("arith.index_cast", [self._index(attrs["extent"])], [kind]).result
        elif record.name == "entry":  # of an op that has several results
            return self.values[record.operands[0]].owner.results[attrs["number"]]
        operands = [self.values[operand] for operand in record.operands]
        if "combine" in attrs:
            return create(record.name, operands, [kind] * len(operands), attrs).results[0]
        dynamic = self._dynamic(record)
        if record.name == "red.gradient":  # after the variable, it has each value and then that value's gradient
            operands[1:] = map(self._seed, operands[1::2], operands[2::2])
        if record.name == "red.slice":
            start, length = self.trace.resolve(attrs["start"]), self.trace.resolve((record.shape or ())[attrs["axis"]])
            attrs = attrs | {"start": start.static or 0}
            operands += map(
                self._index, (start if start.symbols else ZERO, length) * bool(start.symbols or length.symbols)
            )
        # An "expand" is a broadcast whose extents no other operand need give.
        is_open = len(dynamic) > 1 or ZERO in map(self.trace.resolve, record.shape or ())  # the count cannot give them
        if record.name in ("red.iota", "expand") or (record.name == "red.reshape" and is_open):
            operands += map(self._index, dynamic)
        return create("red.broadcast" if record.name == "expand" else record.name, operands, [kind], attrs).result

    def _seed(self, value: ir.Value, gradient: ir.Value) -> ir.Value:
        if (value, gradient) not in self._seeds:
            self._seeds[value, gradient] = create("red.seed", [value, gradient], [SEED]).result
        return self._seeds[value, gradient]

    def _dynamic(self, record: Record) -> list[Extent]:
        return [extent for extent in map(self.trace.resolve, record.shape or ()) if extent.symbols]

    def _index(self, extent: Extent) -> ir.Value:
        """Builds an extent from the dimensions of the array arguments and the values of the int ones."""

        def constant(value: int) -> ir.Value:
            number = ir.IntegerAttr.get(ir.IndexType.get(), (value + 2**63) % 2**64 - 2**63)
            return create("arith.constant", [], ["index"], {"value": number}).result

        def build(formula: Formula) -> ir.Value:
            if isinstance(formula, int):
                return constant(formula)
            if isinstance(formula, tuple):
                return create(_INDEX_OPS[formula[0]], [build(formula[1]), build(formula[2])], ["index"]).result
            if formula not in measured:
                return build(definitions[formula])
            argument, dim = measured[formula]
            if argument.shape is None:
                return create("arith.index_cast", [self.values[argument]], ["index"]).result
            return create("tensor.dim", [self.values[argument], constant(dim)], ["index"]).result

        places = [(record, dim) for record, extents in self._extents.items() for dim in range(len(extents))]
        measured = {f"given{index}": place for index, place in enumerate(places)}
        equations = [(self.equalities.formula(self._extents[r][dim]), name) for name, (r, dim) in measured.items()]
        definitions = dict(solve(equations, ()))
        return build(self.equalities.formula(extent))
