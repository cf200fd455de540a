"""Run-time extents in terms of a function's arguments: computing them from those, and declaring them on those."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from mlir import ir

from redsched.dialect.diagnostics import refuse
from redsched.dialect.shapes.equalities import Equalities
from redsched.dialect.shapes.extents import Extent
from redsched.dialect.shapes.formulas import to_map
from redsched.dialect.syntax import is_tensor, to_attribute
from redsched.plan import Formula, solve

Given = Mapping[ir.Value, Sequence[Extent]]  # the shape of each tensor argument, and the value of each integer one
_INDEX_OPS = {"+": "arith.addi", "*": "arith.muli", "floordiv": "arith.divsi"}


class Measurer:
    """Computes extents from the arguments. `make` creates an op of type `index`, as `Builder.index_op` does."""

    def __init__(
        self,
        given: Given,
        formula: Callable[[Extent], Formula],
        make: Callable[..., Any],
        derived: Mapping[int, Formula] | None = None,
    ) -> None:
        self._formula, self._make, self._derived = formula, make, derived or {}
        places = [(value, dim, extent) for value, extents in given.items() for dim, extent in enumerate(extents)]
        self.places = {f"given{number}": place for number, place in enumerate(places)}

    @cached_property
    def _definitions(self) -> dict[str, Formula]:
        equations = [(self._formula(extent), name) for name, (_, _, extent) in self.places.items()]
        return dict(solve(equations, [(f"s{symbol}", each) for symbol, each in self._derived.items()]))

    def compute(self, formula: Formula) -> Any:
        """Builds a formula of symbols and of the keys of `places`."""
        if isinstance(formula, int):
            return self._make("arith.constant", formula)
        if isinstance(formula, tuple):
            return self._make(_INDEX_OPS[formula[0]], self.compute(formula[1]), self.compute(formula[2]))
        if formula in self.places:
            argument, dim, _ = self.places[formula]
            if is_tensor(argument):
                return self._make("tensor.dim", argument, self.compute(dim))
            return self._make("arith.index_cast", argument)
        if formula not in self._definitions:
            raise refuse(ir.Location.current, "a run-time extent here does not follow from the arguments' shapes")
        return self.compute(self._definitions[formula])


def declare(function: ir.Operation, equalities: Equalities, given: Given, assumed: Sequence[Extent] = ()) -> None:
    """Writes `red.extents` on the given arguments, and `red.assume` if anything is assumed. All must be resolved."""
    free = [symbol for extents in given.values() for each in extents for symbol in sorted(equalities.sources(each))]
    numbers = {symbol: number for number, symbol in enumerate(dict.fromkeys(free))}

    def as_map(extents: Sequence[Extent]) -> ir.Attribute:
        return to_map([equalities.formula(each, numbers) for each in extents], len(numbers))

    count = len(function.regions[0].blocks[0].arguments)
    written = function.attributes["arg_attrs"] if "arg_attrs" in function.attributes else [()] * count
    attrs = [{each.name: each.attr for each in own} for own in written]
    for argument, extents in given.items():
        attrs[argument.arg_number]["red.extents"] = as_map(extents)
    function.attributes["arg_attrs"] = to_attribute(attrs)
    if assumed:
        function.attributes["red.assume"] = as_map(list(dict.fromkeys(assumed)))
