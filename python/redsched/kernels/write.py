"""Writing a kernel's body as a private `func.func`."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from mlir import ir

from redsched.dialect.function import Buffer, Function
from redsched.dialect.methods import DIVISOR, METHOD, METHODS
from redsched.dialect.ops.products import PRODUCT
from redsched.dialect.reductions import Prefix
from redsched.dialect.shapes.extents import ONE, ZERO, Extent, product
from redsched.dialect.shapes.formulas import to_map
from redsched.dialect.syntax import FLAG, create
from redsched.dtypes import DType, float32
from redsched.kernels.access import Access
from redsched.kernels.body import Body
from redsched.kernels.digits import Digit, Index, start_of
from redsched.kernels.graph import Depth, InnerAxis, Node, reachable

_WRITTEN_AT_FIRST_USE = ("row", "column", "inner", "depth", "constant", "extent", "scalar")


class BodyWriter:
    """Writes one body, whose operations keep the order of their nodes.

    `divisor` numbers the divisors of a function. `homes` gives, for the base of a scatter, the buffer that holds it.
    """

    def __init__(
        self, function: Function, body: Body, divisor: Callable[[Hashable], int], homes: Mapping[Buffer, Buffer]
    ) -> None:
        self._homes = homes
        self._function, self._body, self._divisor = function, body, divisor
        self._arguments: dict[Buffer, ir.Value] = {}
        self._values: dict[Node, Any] = {}  # a value, or the results of a fold
        self._indices: dict[Hashable, ir.Value] = {}
        self._folds: dict[Hashable, Sequence[ir.Value]] = {}
        self._axes: dict[Node, list[tuple[ir.Value, Extent]]] = {}  # those that make up the row and the column

    def write(self, name: str) -> list[Buffer]:
        """Creates the function at the insertion point, and returns the buffers that are its arguments."""
        body, visibility = self._body, {"sym_name": name, "sym_visibility": "private"}
        with body.location:
            op = create("func.func", attrs=visibility, regions=1)
            self._block = op.regions[0].blocks.append()
            with ir.InsertionPoint(self._block):
                self._write_operations()
                create("func.return")
        types = [argument.type for argument in self._arguments.values()]
        op.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(types, []))
        op.attributes["arg_attrs"] = ir.ArrayAttr.get(
            [ir.DictAttr.get({"red.name": ir.StringAttr.get(buffer.name)}) for buffer in self._arguments]
        )
        return list(self._arguments)

    def _write_operations(self) -> None:
        body = self._body
        for counter, role, axes in (
            (body.graph.row, "rows", body.row_axes),
            (body.graph.column, "columns", body.column_axes),
        ):
            self._axes[counter] = [
                (self._index_op("red.index", role=role, extent=extent), extent) for extent in axes if extent != ONE
            ]
        self._write_nodes(reachable(store.given for store in body.stores))
        for store in body.stores:
            buffer = store.access.buffer
            indices = self._element(buffer, store.indices)
            operands = [self._argument(self._homes.get(buffer, buffer)), self._value(store.given), *indices]
            with store.value.location:
                create("red.store", operands, [], {"fold": store.fold and store.fold.name, "scatter": store.scatter})

    def _write_nodes(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if node not in self._values and node.op not in _WRITTEN_AT_FIRST_USE:
                with node.location:
                    self._values[node] = self._operation(node)

    def _argument(self, buffer: Buffer) -> ir.Value:
        if buffer not in self._arguments:
            self._arguments[buffer] = self._block.add_argument(buffer.value.type, buffer.value.location)
        return self._arguments[buffer]

    def _value(self, node: Node) -> ir.Value:
        if node not in self._values and node.op in _WRITTEN_AT_FIRST_USE:
            self._values[node] = self._leaf(node)
        elif node not in self._values:  # only an index needs it
            self._write_nodes(reachable([node], stop=self._values.__contains__))
        if node.op == "between":
            return create("arith.index_cast", [self._values[node]], ["i64"]).result
        return self._values[node]

    def _leaf(self, node: Node) -> ir.Value:
        if node.op == "constant":
            return _constant(node.detail, node.dtype)
        if node.op == "extent":
            return create("red.extent", [], ["i64"], {"extent": _spelled(node.detail)}).result
        value = self._argument(node.detail) if node.op == "scalar" else self._joined(self._parts(node))
        return create("arith.index_cast", [value], ["i64"]).result if isinstance(value.type, ir.IndexType) else value

    def _operation(self, node: Node) -> Any:
        def make(name: str, operands: Sequence[ir.Value], attrs: dict[str, Any] | None = None) -> ir.Value:
            return create(name, operands, [node.dtype.mlir], attrs).result

        detail = node.detail
        match node.op:
            case "register":
                return make("red.read", [], {"register": detail})
            case "linear":
                terms = sorted(detail, key=lambda term: term[1].magnitude, reverse=True)
                return make("arith.index_cast", [self._index(tuple(digit for digit, _ in terms))])
            case "load":
                return make("red.load", [self._argument(detail.buffer), *self._access(detail)])
            case "random":
                shape = to_map(detail.buffer.shape, self._function.shapes.symbols)
                return make("red.draw", [*map(self._value, node.operands[:2]), *self._access(detail)], {"shape": shape})
            case "reduce":
                return self._fold(detail, node.operands, self._joined(self._axes[self._body.graph.column]))
            case "group":
                kind, size, result = detail
                column = self._body.graph.column
                over = self._digits(Digit(column, self._total(column), ONE, Extent(size)))
                return self._fold(kind, node.operands, self._joined(over))[result]
            case "inner fold":
                kind, axis, result = detail
                return self._fold(kind, node.operands, self._inner(axis))[result]
            case "first product":
                operands = [*map(self._value, node.operands[:2]), self._joined(self._parts(node.operands[2]))]
                return make("red.fold", operands, {"kind": PRODUCT, "tf32": FLAG if detail else None})
            case "second product":
                operands = [*map(self._value, node.operands[:2]), self._joined(self._axes[self._body.graph.column])]
                return make("red.fold", operands, {"kind": PRODUCT, "keeps": _spelled(node.operands[2].detail.extent)})
            case "between":
                attrs = {"extent": _spelled(node.operands[2].detail), "expected": detail.extent}
                return create("red.between", list(map(self._value, node.operands[:2])), ["index"], attrs).result
            case "range":
                return self._fold(detail[0], node.operands[1:], self._values[node.operands[0]])[detail[1]]
            case "total":
                return self._values[node.operands[0]][detail]
            case "scan":
                return self._values[node.operands[0].operands[0]][detail]
            case "assertion":
                return self._value(node.operands[0])
        return make(node.op, list(map(self._value, node.operands)), self._attributes(node))

    def _attributes(self, node: Node) -> dict[str, Any]:
        if node.op not in METHODS:
            return {"predicate": node.detail}
        method, is_division = getattr(node.detail, "method", node.detail), node.op == "arith.divf"
        return {
            METHOD: None if method == METHODS[node.op][0] else method,
            DIVISOR: self._divisor(node.detail.divisor) if is_division and node.dtype.compute is float32 else None,
        }

    def _fold(self, kind: Any, operands: Sequence[Node], over: ir.Value) -> Sequence[ir.Value]:
        values, dtype = [*map(self._value, operands), over], operands[0].dtype
        if isinstance(kind, Prefix):
            attrs = kind.of.attributes | {"reverse": FLAG if kind.is_reversed else None}
            return create("red.prefix", values, [dtype.mlir] * len(operands), attrs).results
        if (key := (kind, *values)) not in self._folds:
            types = [kind.result_type(dtype).mlir] * max(kind.results)
            self._folds[key] = create("red.fold", values, types, kind.attributes).results
        return self._folds[key]

    def _access(self, access: Access) -> list[ir.Value]:
        return self._element(access.buffer, access.indices)

    def _element(self, buffer: Buffer, indices: Sequence[Index]) -> list[ir.Value]:
        """Where all extents are constants, a slice that starts at 0 is seen to fit, and needs no op to say so."""
        if any(extent.symbols for extent in buffer.shape):
            return list(map(self._index, indices))
        return [
            self._index(tuple(digit for digit in index if not digit.is_offset or start_of(digit) != ZERO))
            for index in indices
        ]

    def _index(self, index: Index) -> ir.Value:
        parts = [part for digit in index if not digit.is_offset for part in self._digits(digit)]
        starts = [start_of(digit) for digit in index if digit.is_offset]
        if not parts and len(starts) == 1 and starts[0].static:
            return self._index_constant(starts[0].factor)
        value = self._joined(parts)
        for start in starts:
            value = self._index_op("red.offset", value, start=start)
        return value

    def _digits(self, digit: Digit) -> list[tuple[ir.Value, Extent]]:
        """Returns a digit as some of the kernel's axes, or else as a `red.digit` of as few of them as possible."""
        if digit.source.op in ("row", "column", "inner", "depth") and digit.total == self._total(digit.source):
            axes = self._parts(digit.source)[::-1]
        elif digit.source.op == "between" and digit.total == digit.source.operands[2].detail:
            self._write_nodes(reachable([digit.source], stop=self._values.__contains__))
            axes = [(self._values[digit.source], digit.total)]
        else:
            axes = [(self._index_op("red.as_index", self._value(digit.source), extent=digit.total), digit.total)]
        steps = list(itertools.accumulate((extent for _, extent in axes), operator.mul, initial=ONE))
        top = digit.step * digit.extent
        low = max(number for number, step in enumerate(steps) if digit.step.over(step))
        high = min(number for number, step in enumerate(steps) if step.over(top))
        parts = axes[low:high][::-1]
        if (steps[low], steps[high]) == (digit.step, top):
            return parts
        step = digit.step.over(steps[low])
        return [(self._index_op("red.digit", self._joined(parts), step=step, extent=digit.extent), digit.extent)]

    def _inner(self, axis: InnerAxis | Depth) -> ir.Value:
        if axis not in self._indices:
            role = "depth" if isinstance(axis, Depth) else "inner"
            self._indices[axis] = self._index_op("red.index", role=role, extent=axis.extent)
        return self._indices[axis]

    def _parts(self, counter: Node) -> list[tuple[ir.Value, Extent]]:
        """Returns the axes that make up the row, the column, an inner axis or a depth."""
        if counter.op == "depth":
            return [(self._inner(counter.detail), counter.detail.extent)]
        if counter.op == "inner":
            return [(self._inner(counter.detail), Extent(counter.detail.extent))]
        return self._axes[counter]

    def _total(self, counter: Node) -> Extent:
        return product(extent for _, extent in self._parts(counter))

    def _joined(self, parts: Sequence[tuple[ir.Value, Extent]]) -> ir.Value:
        values = [value for value, _ in parts]
        if len(values) > 1:
            return self._index_op("red.join", *values)
        return values[0] if values else self._index_constant(0)

    def _index_constant(self, number: int) -> ir.Value:
        return self._index_op("arith.constant", value=ir.IntegerAttr.get(ir.IndexType.get(), number))

    def _index_op(self, name: str, *operands: ir.Value, **attrs: Any) -> ir.Value:
        key = name, operands, tuple(attrs.items())
        if key not in self._indices or name == "red.index":
            spelled = {key: _spelled(value) if isinstance(value, Extent) else value for key, value in attrs.items()}
            self._indices[key] = create(name, operands, ["index"], spelled).result
        return self._indices[key]


def _spelled(extent: Extent) -> int | str:
    return str(extent) if extent.symbols else extent.factor


def _constant(number: float, dtype: DType) -> ir.Value:
    kind = ir.Type.parse(dtype.mlir.removeprefix("u"))  # `arith` has no unsigned constants
    value = ir.FloatAttr.get(kind, number) if dtype.is_float else ir.IntegerAttr.get(kind, int(number))
    constant = create("arith.constant", [], [kind], {"value": value}).result
    return create("red.bitcast", [constant], [dtype.mlir]).result if dtype.is_unsigned else constant
