"""Shape inference: the extents of every value of a fusion, in terms of the extents of its arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mlir import ir

from redsched.dialect.diagnostics import refuse
from redsched.dialect.equalities import Equalities
from redsched.dialect.extents import ONE, ZERO, Extent, product
from redsched.dialect.formulas import formula, from_map
from redsched.dialect.syntax import attribute, dtype_of, is_tensor, static_shape
from redsched.dialect.verifier import check_kind
from redsched.plan import Formula, solve, symbols_in

Shape = tuple[Extent, ...]

MAX_ELEMENTS = 2**48
_MAX_DEGREE = 8  # a product of more symbols is no extent, and would be costly to expand


class Shapes:
    """The result of shape inference on the `ops` of a `func.func`.

    Symbols are numbered in this order: those of the arguments, the derived ones, and the number of groups of
    `red.partial`. A function's `red.widths` names them so, and they must not change from pass to pass.
    """

    def __init__(self, function: ir.Operation, ops: Sequence[ir.Operation]) -> None:
        self._function, self._equalities = function, Equalities()
        self._arguments: list[ir.Value] = list(function.regions[0].blocks[0].arguments)
        self._integers: dict[ir.Value, Extent] = {}  # the scalars that are known as extents
        self._assumed: list[Extent] = []
        self._declared: set[ir.Value] = set()  # the scalar arguments that have `red.extents`

        self.of: dict[ir.Value, Shape] = {}
        self.slice_starts: dict[ir.Value, Extent] = {}  # by the result of each `red.slice`
        self._rests: dict[ir.Value, Extent] = {}  # likewise, the elements after it
        self.sizes: dict[ir.Value, Extent] = {}  # the integer arguments that serve as extents
        self.derived: dict[int, Formula] = {}  # the symbols that are sums or quotients of others
        self.assumptions: list[Formula] = []  # each must be 0 or more in every call
        self.symbols = 0

        self._read_arguments()
        self._groups = self._equalities.fresh()
        for op in ops:
            for value in op.results:
                self._declare(value)
            self._relate(op)
        self._number_symbols()

    def integer(self, value: ir.Value) -> int | None:
        """Returns the value of a scalar integer, if it is a constant."""
        return self._equalities.resolve(self._integers[value]).static if value in self._integers else None

    def extent(self, value: ir.Value) -> Extent | None:
        """Returns a scalar integer as an extent, if it is a product of the function's symbols."""
        known = self._equalities.resolve(self._integers[value]) if value in self._integers else None
        return self._renumber(known) if known and self._numbers.keys() >= set(known.symbols) else None

    def elements_after(self, sliced: ir.Value) -> int | None:
        """Returns how many elements of its input follow the result of a `red.slice`, if that is a constant."""
        return self._equalities.resolve(self._rests[sliced]).static if sliced in self._rests else None

    def _read_arguments(self) -> None:
        function, named = self._function, dict[str, Extent]()
        for value in self._arguments:
            self._declare(value)
            if not is_tensor(value) and dtype_of(value).kind == "i":
                self._integers[value] = self._equalities.fresh()

        def read(name: str, written: Any) -> list[Extent]:
            check_kind(function, name, written, "map")
            try:
                return [self._equalities.from_formula(each, named) for each in from_map(written)]
            except ZeroDivisionError:
                raise refuse(function, f"'{name}' divides by zero") from None

        pairs: list[tuple[Extent, Extent]] = []
        for value, attrs in zip(self._arguments, attribute(function, "arg_attrs", [])):
            if "red.extents" in attrs:
                own = [self._integers[value]] if value in self._integers else self.of[value]
                if len(written := read("red.extents", attrs["red.extents"])) != len(own):
                    raise refuse(function, f"'red.extents' of a {value.type} has {len(own)} results")
                pairs += zip(own, written)
                self._declared.add(value)
        for own_extent, written_extent in sorted(pairs, key=lambda pair: pair[1].lone_symbol is None):
            self._unify(function, [own_extent], [written_extent])
        if "red.assume" in function.attributes:
            self._assumed += read("red.assume", attribute(function, "red.assume"))

    def _declare(self, value: ir.Value) -> None:
        fresh = self._equalities.fresh
        self.of[value] = tuple(fresh() if size is None else Extent(size) for size in static_shape(value))

    def _unify(self, op: ir.Operation, left: Sequence[Extent], right: Sequence[Extent]) -> None:
        for a, b in zip(left, right):
            if not self._equalities.unify(a, b):
                a, b = self._equalities.resolve(a), self._equalities.resolve(b)
                raise refuse(op, f"'{op.name}' needs the extents {a} and {b} to be equal, which cannot be shown")

    def _extent_operands(self, op: ir.Operation, values: Sequence[ir.Value]) -> list[Extent]:
        if any(value not in self._integers for value in values):
            sources = "tensor.dim results, integer arguments and constants"
            raise refuse(op, f"an extent operand must be a sum, product or quotient of {sources}")
        extents = [self._integers[value] for value in values]
        return [self._equalities.add(extent) if extent.factor < 0 else extent for extent in extents]

    def _relate(self, op: ir.Operation) -> None:
        """Records what `op` says about the extents of its operands and results."""
        operands = list(op.operands)
        result = self.of[op.results[0]]
        source = self.of[operands[0]] if operands else ()
        dynamic = [extent for extent, size in zip(result, static_shape(op.results[0])) if size is None]
        if op.name in ("red.broadcast", "red.reshape", "red.iota"):
            given = self._extent_operands(op, operands[op.name != "red.iota" :])
            self._unify(op, dynamic, given)
            self._assumed += given

        if op.name in ("red.reduce", "red.cutoff", "red.search"):
            kept = [extent for dim, extent in enumerate(source) if dim not in attribute(op, "axes")]
            for value in (*op.results, *operands[1:]):
                self._unify(op, source if len(self.of[value]) == len(source) else kept, self.of[value])
        elif op.name == "red.scan":
            for value in (*op.results, *operands):
                self._unify(op, source, self.of[value])
        elif op.name == "red.topk":
            (axis,) = attribute(op, "axes")
            self._unify(op, source[:axis] + source[axis + 1 :], result[:axis] + result[axis + 1 :])
            self._assumed.append(self._equalities.subtract(source[axis], result[axis]))
        elif op.name == "red.partial":
            kept = [extent for dim, extent in enumerate(source) if dim not in attribute(op, "axes")]
            self._unify(op, (self._groups, *kept), result)
        elif op.name == "red.broadcast":
            for extent, dim in zip(source, attribute(op, "dims")):
                if self._equalities.resolve(extent) != ONE:
                    self._unify(op, [extent], [result[dim]])
        elif op.name in ("red.gather", "red.slice"):
            axis = attribute(op, "axis")
            self._unify(op, result, self.of[operands[1]] if op.name == "red.gather" else ())
            self._unify(op, source[:axis] + source[axis + 1 :], result[:axis] + result[axis + 1 :])
            if op.name == "red.slice":
                self._relate_slice(op, source[axis], result[axis])
        elif op.name == "red.concat":
            axis, second = attribute(op, "axis"), self.of[operands[1]]
            total = self._equalities.add(source[axis], second[axis])
            for part in (source, second):
                self._unify(op, (*part[:axis], total, *part[axis + 1 :]), result)
            self._assumed += [
                self._equalities.subtract(part[axis], ONE) for part in (source, second) if part[axis] != ZERO
            ]
        elif op.name == "red.reshape":
            before = [extent for extent, size in zip(source, static_shape(operands[0])) if size is None]
            if len(operands) == 1 and len(before) == len(dynamic) > 1:
                self._unify(op, before, dynamic)
            self._unify(op, [product(source)], [product(result)])
        elif op.name in ("red.seed", "red.gradient"):
            self._unify(op, source, self.of[operands[1]] if op.name == "red.seed" else result)
        elif op.name == "tensor.dim":
            dim = self.integer(operands[1])
            if dim is None or not 0 <= dim < len(source):
                raise refuse(op, f"'tensor.dim' needs a constant dimension from 0 to {len(source) - 1}")
            self._integers[op.result] = source[dim]
        elif op.name == "arith.constant":
            if type(value := attribute(op, "value")) is int:
                self._integers[op.result] = Extent(value)
        elif operands and all(value in self._integers for value in operands):
            self._compute_integer(op, [self._integers[value] for value in operands])
        else:
            for value in operands:
                self._unify(op, self.of[value], result)

    def _relate_slice(self, op: ir.Operation, whole: Extent, length: Extent) -> None:
        offset, given = self._extent_operands(op, list(op.operands)[1:]) or (ZERO, length)
        self._unify(op, [length], [given])
        start = self.slice_starts[op.result] = self._equalities.add(Extent(attribute(op, "start")), offset)
        rest = self._rests[op.result] = self._equalities.subtract(whole, self._equalities.add(start, length))
        self._assumed += [start, length, rest]

    def _compute_integer(self, op: ir.Operation, operands: list[Extent]) -> None:
        equalities = self._equalities
        if op.name == "arith.index_cast" and dtype_of(op.result).itemsize == 8:
            self._integers[op.result] = operands[0]
        elif op.name == "arith.muli" and len(product(operands).symbols) <= _MAX_DEGREE:
            self._integers[op.result] = Extent(_wrapped(product(operands).factor), product(operands).symbols)
        elif op.name in ("arith.addi", "arith.subi"):
            self._integers[op.result] = (equalities.add if op.name == "arith.addi" else equalities.subtract)(*operands)
        elif op.name in ("arith.divui", "arith.divsi") and equalities.resolve(operands[1]) != ZERO:
            # Both round down, as long as nothing is negative. That is checked only if the result serves as an extent.
            self._integers[op.result] = equalities.floor_divide(*operands)

    def _number_symbols(self) -> None:
        equalities, resolve = self._equalities, self._equalities.resolve
        self.of = shapes_before = {value: tuple(map(resolve, shape)) for value, shape in self.of.items()}
        starts = {value: resolve(start) for value, start in self.slice_starts.items()}
        inner = [*(extent for shape in self.of.values() for extent in shape), *starts.values()]
        inner = list(dict.fromkeys(inner))
        assumed = [*map(resolve, self._assumed), *(each for extent in inner for each in self._operands_of(extent))]
        needed = set().union(*map(equalities.sources, {*inner, *assumed}))

        given: list[Extent] = []
        for value in self._arguments:
            size = resolve(self._integers[value]) if value in self._integers else None
            if size and (value in self._declared or size.lone_symbol is None or needed & equalities.sources(size)):
                self.sizes[value] = size
            given += [self.sizes[value]] if value in self.sizes else self.of[value]
        free = [symbol for extent in given for symbol in sorted(equalities.sources(extent))]
        self._numbers = {symbol: number for number, symbol in enumerate(dict.fromkeys(free))}
        groups = set(resolve(self._groups).symbols) & needed - self._numbers.keys()
        for shape, value in {
            (*shape, starts.get(value, ONE)): value for value, shape in reversed(self.of.items())
        }.items():
            used = set().union(*map(equalities.sources, shape))
            if used - self._numbers.keys() - groups:
                raise refuse(value, f"nothing ties a '?' of {value.type} to an argument; give it extent operands")
            if product(self.of[value]).factor > MAX_ELEMENTS:
                raise refuse(value, f"{value.type} has more than 2^48 elements")
        if needed - self._numbers.keys() - groups:
            raise refuse(self._function, "'red.assume' names a symbol that no argument's 'red.extents' has")

        sums = {symbol for extent in given + inner for symbol in extent.symbols if equalities.is_derived(symbol)}
        formulas = {symbol: equalities.formula(Extent(1, (symbol,)), self._numbers) for symbol in sums}
        for symbol in [*sorted(sums, key=lambda symbol: str(formulas[symbol])), *groups]:
            self._numbers[symbol] = len(self._numbers)
        self.symbols = len(self._numbers)
        self.derived = dict(sorted((self._numbers[symbol], each) for symbol, each in formulas.items()))
        self.of = {value: tuple(map(self._renumber, shape)) for value, shape in self.of.items()}
        self.slice_starts = {value: self._renumber(start) for value, start in starts.items()}
        self.sizes = {value: self._renumber(size) for value, size in self.sizes.items()}
        self._check_solvable([self._renumber(extent) for extent in given])

        for extent in (extent for extent in assumed if extent.static is not None and extent.factor < 0):
            raise refuse(self._function, f"an extent, or the room left by a slice, is {extent} in every call")
        # Where an array's own extent is 0, the runtime sees an empty buffer. It could not see these.
        of_arrays = {symbol for value in self._arguments for e in shapes_before[value] for symbol in e.symbols}
        computed = (
            {symbol for shape in shapes_before.values() for e in shape for symbol in e.symbols} - of_arrays - groups
        )
        assumed += [equalities.subtract(Extent(1, (symbol,)), ONE) for symbol in sorted(computed)]
        open_ones = [extent for extent in assumed if not equalities.is_never_negative(extent)]
        self.assumptions = list(dict.fromkeys(equalities.formula(extent, self._numbers) for extent in open_ones))

    def _operands_of(self, extent: Extent) -> list[Extent]:
        """Returns what must not be negative for the divisions within `extent` to round down."""
        return [operand for pair in self._equalities.quotients(extent) for operand in pair]

    def _renumber(self, extent: Extent) -> Extent:
        return Extent(extent.factor, tuple(sorted(self._numbers[symbol] for symbol in extent.symbols)))

    def _check_solvable(self, given: list[Extent]) -> None:
        """Every symbol of the arguments must follow from a call's shapes, or a launch could not know it."""
        derived = [(f"s{number}", each) for number, each in self.derived.items()]
        equations = [(formula(extent), f"given{index}") for index, extent in enumerate(given)]
        wanted = {name for each, _ in equations for name in symbols_in(each)}
        if unknown := wanted - dict(solve(equations, derived)).keys():
            raise refuse(self._function, f"the arguments' extents do not determine {', '.join(sorted(unknown))}")


def _wrapped(value: int) -> int:
    """Returns `value` as 64-bit arithmetic leaves it."""
    return (value + 2**63) % 2**64 - 2**63
