"""The extents of every value of a fusion, in terms of numbered symbols that follow from its arguments."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from mlir import ir

from redsched.dialect.diagnostics import refuse
from redsched.dialect.shapes.extents import ONE, Extent, product
from redsched.dialect.shapes.formulas import formula
from redsched.dialect.shapes.inference import Inference, ShapeRule
from redsched.dialect.shapes.inference import Shape as Shape
from redsched.plan import Formula, solve, symbols_in

MAX_ELEMENTS = 2**48


class Shapes(Inference):
    """The result of shape inference on the `ops` of a `func.func`.

    Symbols are numbered in this order: those of the arguments, the derived ones, and the number of groups of
    `red.partial`. A function's `red.widths` names them so, and they must not change from pass to pass.
    """

    def __init__(self, function: ir.Operation, ops: Sequence[ir.Operation], rules: Mapping[str, ShapeRule]) -> None:
        super().__init__(function, rules)
        self.sizes: dict[ir.Value, Extent] = {}  # the integer arguments that are used as sizes
        self.derived: dict[int, Formula] = {}  # the symbols that are sums or quotients of others
        self.assumptions: list[Formula] = []  # each must be 0 or more in every call
        self.symbols = 0
        for op in ops:
            self.add(op)
        self._number_symbols()

    def extent(self, value: ir.Value) -> Extent | None:
        """Returns a scalar integer as an extent, if it is a product of the function's symbols."""
        known = self.equalities.resolve(self.integers[value]) if value in self.integers else None
        return self._renumber(known) if known and self._numbers.keys() >= set(known.symbols) else None

    def elements_after(self, sliced: ir.Value) -> int | None:
        """Returns how many elements of its input follow the result of a `red.slice`, if that is a constant."""
        return self.equalities.resolve(self.slice_rests[sliced]).static if sliced in self.slice_rests else None

    def _number_symbols(self) -> None:
        equalities, resolve = self.equalities, self.equalities.resolve
        self.of = shapes_before = _mapped(self.of, resolve)
        starts = {value: resolve(start) for value, start in self.slice_starts.items()}
        inner = [*(extent for shape in self.of.values() for extent in shape), *starts.values()]
        inner = list(dict.fromkeys(inner))
        assumed = [*map(resolve, self.assumed), *(each for extent in inner for each in self._operands_of(extent))]
        needed = set().union(*map(equalities.sources, {*inner, *assumed}))

        given: list[Extent] = []
        for value in self.arguments:
            size = resolve(self.integers[value]) if value in self.integers else None
            if size and (value in self.declared or size.lone_symbol is None or needed & equalities.sources(size)):
                self.sizes[value] = size
            given += [self.sizes[value]] if value in self.sizes else self.of[value]
        free = [symbol for extent in given for symbol in sorted(equalities.sources(extent))]
        self._numbers = {symbol: number for number, symbol in enumerate(dict.fromkeys(free))}
        groups = set(resolve(self.groups).symbols) & needed - self._numbers.keys()
        first_values = {(*shape, starts.get(value, ONE)): value for value, shape in reversed(self.of.items())}
        for shape, value in first_values.items():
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
        self.of = _mapped(self.of, self._renumber)
        self.slice_starts = {value: self._renumber(start) for value, start in starts.items()}
        self.sizes = {value: self._renumber(size) for value, size in self.sizes.items()}
        self._check_solvable([self._renumber(extent) for extent in given])

        for extent in (extent for extent in assumed if extent.static is not None and extent.factor < 0):
            raise refuse(self._function, f"an extent, or the room left by a slice, is {extent} in every call")
        # The runtime notices an empty array, but not a computed extent of 0. So those are assumed to be positive.
        of_arrays = {symbol for value in self.arguments for e in shapes_before[value] for symbol in e.symbols}
        computed = {symbol for shape in shapes_before.values() for e in shape for symbol in e.symbols} - of_arrays
        assumed += [equalities.subtract(Extent(1, (symbol,)), ONE) for symbol in sorted(computed - groups)]
        open_ones = [extent for extent in assumed if not equalities.is_never_negative(extent)]
        self.assumptions = list(dict.fromkeys(equalities.formula(extent, self._numbers) for extent in open_ones))

    def _operands_of(self, extent: Extent) -> list[Extent]:
        """Returns what must not be negative for the divisions within `extent` to round down."""
        return [operand for pair in self.equalities.quotients(extent) for operand in pair]

    def _renumber(self, extent: Extent) -> Extent:
        return Extent(extent.factor, tuple(sorted(self._numbers[symbol] for symbol in extent.symbols)))

    def _check_solvable(self, given: list[Extent]) -> None:
        """Every symbol of the arguments must follow from a call's shapes, or a launch could not know it."""
        derived = [(f"s{number}", each) for number, each in self.derived.items()]
        equations = [(formula(extent), f"given{index}") for index, extent in enumerate(given)]
        wanted = {name for each, _ in equations for name in symbols_in(each)}
        if unknown := wanted - dict(solve(equations, derived)).keys():
            raise refuse(self._function, f"the arguments' extents do not determine {', '.join(sorted(unknown))}")


def _mapped(shapes: Mapping[ir.Value, Shape], change: Callable[[Extent], Extent]) -> dict[ir.Value, Shape]:
    """Changes each extent. Most values share their shape with others."""
    changed = {shape: tuple(map(change, shape)) for shape in dict.fromkeys(shapes.values())}
    return {value: changed[shape] for value, shape in shapes.items()}
