"""Shape inference, one op at a time: what each says about the extents of its operands and results."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mlir import ir

from redsched.dialect.diagnostics import refuse
from redsched.dialect.shapes.equalities import Equalities
from redsched.dialect.shapes.extents import ONE, ZERO, Extent, product
from redsched.dialect.shapes.formulas import from_map
from redsched.dialect.syntax import attribute, dtype_of, is_tensor, static_shape
from redsched.dialect.verifier import check_kind

Shape = tuple[Extent, ...]

_MAX_DEGREE = 8  # a product of more symbols is no extent, and would be costly to expand


class Inference:
    """What is known of a `func.func`'s extents, from its arguments and the ops that have been added so far."""

    def __init__(self, function: ir.Operation) -> None:
        self._function, self.equalities = function, Equalities()
        self.arguments: list[ir.Value] = list(function.regions[0].blocks[0].arguments)
        self.integers: dict[ir.Value, Extent] = {}  # the scalars that are known as extents
        self.assumed: list[Extent] = []  # each must be 0 or more
        self.declared: set[ir.Value] = set()  # the arguments that have `red.extents`
        self.of: dict[ir.Value, Shape] = {}
        self.slice_starts: dict[ir.Value, Extent] = {}  # by the result of each `red.slice`
        self._rests: dict[ir.Value, Extent] = {}  # likewise, the elements after it
        self._read_arguments()
        self._groups = self.equalities.fresh()

    def add(self, op: ir.Operation) -> None:
        """Takes note of the next op."""
        for value in op.results:
            self._declare(value)
        self._relate(op)

    def integer(self, value: ir.Value) -> int | None:
        """Returns the value of a scalar integer, if it is a constant."""
        return self.equalities.resolve(self.integers[value]).static if value in self.integers else None

    def _read_arguments(self) -> None:
        function, named = self._function, dict[str, Extent]()
        for value in self.arguments:
            self._declare(value)
            if not is_tensor(value) and dtype_of(value).kind == "i":
                self.integers[value] = self.equalities.fresh()

        def read(name: str, written: Any) -> list[Extent]:
            check_kind(function, name, written, "map")
            try:
                return [self.equalities.from_formula(each, named) for each in from_map(written)]
            except ZeroDivisionError:
                raise refuse(function, f"'{name}' divides by zero") from None

        pairs: list[tuple[Extent, Extent]] = []
        for value, attrs in zip(self.arguments, attribute(function, "arg_attrs", [])):
            if "red.extents" in attrs:
                own = [self.integers[value]] if value in self.integers else self.of[value]
                if len(written := read("red.extents", attrs["red.extents"])) != len(own):
                    raise refuse(function, f"'red.extents' of a {value.type} has {len(own)} results")
                pairs += zip(own, written)
                self.declared.add(value)
        for own_extent, written_extent in sorted(pairs, key=lambda pair: pair[1].lone_symbol is None):
            self.unify(function, [own_extent], [written_extent])
        if "red.assume" in function.attributes:
            self.assumed += read("red.assume", attribute(function, "red.assume"))

    def _declare(self, value: ir.Value) -> None:
        fresh = self.equalities.fresh
        self.of[value] = tuple(fresh() if size is None else Extent(size) for size in static_shape(value))

    def unify(self, op: ir.Operation, left: Sequence[Extent], right: Sequence[Extent]) -> None:
        for a, b in zip(left, right):
            if not self.equalities.unify(a, b):
                a, b = self.equalities.resolve(a), self.equalities.resolve(b)
                raise refuse(op, f"'{op.name}' needs the extents {a} and {b} to be equal, which cannot be shown")

    def _extent_operands(self, op: ir.Operation, values: Sequence[ir.Value]) -> list[Extent]:
        if any(value not in self.integers for value in values):
            sources = "tensor.dim results, integer arguments and constants"
            raise refuse(op, f"an extent operand must be a sum, product or quotient of {sources}")
        extents = [self.integers[value] for value in values]
        return [self.equalities.add(extent) if extent.factor < 0 else extent for extent in extents]

    def _relate(self, op: ir.Operation) -> None:
        """Records what `op` says about the extents of its operands and results."""
        operands = list(op.operands)
        result = self.of[op.results[0]]
        source = self.of[operands[0]] if operands else ()
        dynamic = [extent for extent, size in zip(result, static_shape(op.results[0])) if size is None]
        if op.name in ("red.broadcast", "red.reshape", "red.iota"):
            given = self._extent_operands(op, operands[op.name != "red.iota" :])
            self.unify(op, dynamic, given)
            self.assumed += given

        if op.name in ("red.reduce", "red.cutoff", "red.search"):
            kept = [extent for dim, extent in enumerate(source) if dim not in attribute(op, "axes")]
            for value in (*op.results, *operands[1:]):
                self.unify(op, source if len(self.of[value]) == len(source) else kept, self.of[value])
        elif op.name == "red.scan":
            for value in (*op.results, *operands):
                self.unify(op, source, self.of[value])
        elif op.name == "red.topk":
            (axis,) = attribute(op, "axes")
            self.unify(op, source[:axis] + source[axis + 1 :], result[:axis] + result[axis + 1 :])
            self.assumed.append(self.equalities.subtract(source[axis], result[axis]))
        elif op.name == "red.partial":
            kept = [extent for dim, extent in enumerate(source) if dim not in attribute(op, "axes")]
            self.unify(op, (self._groups, *kept), result)
        elif op.name == "red.broadcast":
            for extent, dim in zip(source, attribute(op, "dims")):
                if self.equalities.resolve(extent) != ONE:
                    self.unify(op, [extent], [result[dim]])
        elif op.name in ("red.gather", "red.slice"):
            axis = attribute(op, "axis")
            self.unify(op, result, self.of[operands[1]] if op.name == "red.gather" else ())
            self.unify(op, source[:axis] + source[axis + 1 :], result[:axis] + result[axis + 1 :])
            if op.name == "red.slice":
                self._relate_slice(op, source[axis], result[axis])
        elif op.name == "red.concat":
            axis, second = attribute(op, "axis"), self.of[operands[1]]
            total = self.equalities.add(source[axis], second[axis])
            for part in (source, second):
                self.unify(op, (*part[:axis], total, *part[axis + 1 :]), result)
            self.assumed += [
                self.equalities.subtract(part[axis], ONE) for part in (source, second) if part[axis] != ZERO
            ]
        elif op.name == "red.reshape":
            before = [extent for extent, size in zip(source, static_shape(operands[0])) if size is None]
            if len(operands) == 1 and len(before) == len(dynamic) > 1:
                self.unify(op, before, dynamic)
            self.unify(op, [product(source)], [product(result)])
        elif op.name in ("red.seed", "red.gradient"):
            self.unify(op, source, self.of[operands[1]] if op.name == "red.seed" else result)
        elif op.name == "tensor.dim":
            dim = self.integer(operands[1])
            if dim is None or not 0 <= dim < len(source):
                raise refuse(op, f"'tensor.dim' needs a constant dimension from 0 to {len(source) - 1}")
            self.integers[op.result] = source[dim]
        elif op.name == "arith.constant":
            if type(value := attribute(op, "value")) is int:
                self.integers[op.result] = Extent(value)
        elif operands and all(value in self.integers for value in operands):
            self._compute_integer(op, [self.integers[value] for value in operands])
        else:
            for value in operands:
                self.unify(op, self.of[value], result)

    def _relate_slice(self, op: ir.Operation, whole: Extent, length: Extent) -> None:
        offset, given = self._extent_operands(op, list(op.operands)[1:]) or (ZERO, length)
        self.unify(op, [length], [given])
        start = self.slice_starts[op.result] = self.equalities.add(Extent(attribute(op, "start")), offset)
        rest = self._rests[op.result] = self.equalities.subtract(whole, self.equalities.add(start, length))
        self.assumed += [start, length, rest]

    def _compute_integer(self, op: ir.Operation, operands: list[Extent]) -> None:
        equalities = self.equalities
        if op.name == "arith.index_cast" and dtype_of(op.result).itemsize == 8:
            self.integers[op.result] = operands[0]
        elif op.name == "arith.muli" and len(product(operands).symbols) <= _MAX_DEGREE:
            self.integers[op.result] = Extent(_wrapped(product(operands).factor), product(operands).symbols)
        elif op.name in ("arith.addi", "arith.subi"):
            self.integers[op.result] = (equalities.add if op.name == "arith.addi" else equalities.subtract)(*operands)
        elif op.name in ("arith.divui", "arith.divsi") and equalities.resolve(operands[1]) != ZERO:
            # Both round down, as long as nothing is negative. That is checked only if the result serves as an extent.
            self.integers[op.result] = equalities.floor_divide(*operands)


def _wrapped(value: int) -> int:
    """Returns `value` as 64-bit arithmetic leaves it."""
    return (value + 2**63) % 2**64 - 2**63
