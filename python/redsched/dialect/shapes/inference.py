"""Shape inference, one op at a time: what each says about the extents of its operands and results."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mlir import ir

from redsched.dialect.diagnostics import refuse
from redsched.dialect.shapes.equalities import Equalities
from redsched.dialect.shapes.extents import ZERO, Extent, product, without
from redsched.dialect.shapes.formulas import from_map
from redsched.dialect.syntax import attribute, dtype_of, is_tensor, static_shape

Shape = tuple[Extent, ...]
ShapeRule = Callable[["Inference", ir.Operation], None]  # records what an op says about its operands and results

_MAX_DEGREE = 8  # a product of more symbols is no extent, and would be costly to expand


class Inference:
    """What is known of a `func.func`'s extents, from its arguments and the ops that have been added so far."""

    def __init__(self, function: ir.Operation, rules: Mapping[str, ShapeRule]) -> None:
        self._function, self._rules, self.equalities = function, rules, Equalities()
        self.arguments: list[ir.Value] = list(function.regions[0].blocks[0].arguments)
        self.integers: dict[ir.Value, Extent] = {}  # the integer scalars whose value follows from the shapes
        self.assumed: list[Extent] = []  # each must be 0 or more
        self.declared: set[ir.Value] = set()  # the arguments that have `red.extents`
        self.of: dict[ir.Value, Shape] = {}
        self.slice_starts: dict[ir.Value, Extent] = {}  # by the result of each `red.slice`
        self.slice_rests: dict[ir.Value, Extent] = {}  # likewise, the elements after it
        self._read_arguments()
        self.groups = self.equalities.fresh()  # the number of parts that each `red.partial` makes

    def add(self, op: ir.Operation) -> None:
        """Takes note of the next op."""
        for value in op.results:
            self._declare(value)
        self._rules.get(op.name, Inference._relate)(self, op)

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
            if not isinstance(written, ir.AffineMapAttr) or written.value.n_dims:
                raise refuse(function, f"'{name}' of 'func.func' must be an affine map of symbols")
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

    def unify_beside(self, op: ir.Operation, axis: int) -> None:
        """Records that an op's input and its result have the same extents, except along `axis`."""
        self.unify(op, without(self.of[op.operands[0]], [axis]), without(self.of[op.result], [axis]))

    def open_extents(self, value: ir.Value) -> list[Extent]:
        """Returns the extent of each `?` in a value's type."""
        return [extent for extent, size in zip(self.of[value], static_shape(value)) if size is None]

    def take_extents(self, op: ir.Operation, first: int) -> None:
        """Records that any operands from number `first` on give the `?`s of the op's result."""
        given = self.extent_operands(op, first)
        self.unify(op, self.open_extents(op.result), given)
        self.assumed += given

    def extent_operands(self, op: ir.Operation, first: int, count: int | None = None) -> list[Extent]:
        """Returns the operands from number `first` on, or `count` of them, as extents."""
        values = list(op.operands)[first:][:count]
        if any(value not in self.integers for value in values):
            sources = "tensor.dim results, integer arguments and constants"
            raise refuse(op, f"an extent operand must be a sum, product or quotient of {sources}")
        extents = [self.integers[value] for value in values]
        return [self.equalities.add(extent) if extent.factor < 0 else extent for extent in extents]

    def _relate(self, op: ir.Operation) -> None:
        """The rule of an op that has none of its own: arithmetic on extents, or else elementwise work."""
        operands = list(op.operands)
        if op.name == "tensor.dim":
            source, dim = self.of[operands[0]], self.integer(operands[1])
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
                self.unify(op, self.of[value], self.of[op.results[0]])

    def _compute_integer(self, op: ir.Operation, operands: list[Extent]) -> None:
        equalities = self.equalities
        if op.name == "arith.index_cast" and dtype_of(op.result).itemsize == 8:
            self.integers[op.result] = operands[0]
        elif op.name == "arith.muli" and len(product(operands).symbols) <= _MAX_DEGREE:
            self.integers[op.result] = Extent(_wrapped(product(operands).factor), product(operands).symbols)
        elif op.name in ("arith.addi", "arith.subi"):
            self.integers[op.result] = (equalities.add if op.name == "arith.addi" else equalities.subtract)(*operands)
        elif op.name in ("arith.divui", "arith.divsi") and equalities.resolve(operands[1]) != ZERO:
            # Both round down, as long as nothing is negative. That is checked only if the result is used as a size.
            self.integers[op.result] = equalities.floor_divide(*operands)


def _wrapped(value: int) -> int:
    """Returns `value` as 64-bit arithmetic leaves it."""
    return (value + 2**63) % 2**64 - 2**63
