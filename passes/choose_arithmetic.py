"""red-choose-arithmetic"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable
from functools import cached_property
from typing import TypeGuard

from mlir import ir
from redsched.passes.base import module_pass
from redsched.passes.canonical.counts import ratio_of

from redsched.dialect import exactness
from redsched.dialect.exactness import centre_of, is_picked, maximum_behind, origin, picked_from
from redsched.dialect.function import Function, fusions
from redsched.dialect.methods import APPROXIMATE, EXACT, FROM_ONE, METHOD, RECIPROCAL, ROUGH
from redsched.dialect.reductions import MAX, SUM, reduction_of
from redsched.dialect.shapes.extents import ONE, product
from redsched.dialect.syntax import children, dtype_of, is_tensor, producer, to_attribute
from redsched.dtypes import bfloat16, float32
from redsched.plan import SAFE_DIVISORS

_ARITHMETIC = ("arith.addf", "arith.subf", "arith.mulf", "arith.divf")
_SCALING = ("arith.mulf", "arith.negf", "arith.truncf", "red.broadcast", "red.reshape")


@module_pass("red-choose-arithmetic", needs=["red-canonicalize"])
def choose_arithmetic(module: ir.Operation) -> None:
    """Gives each f32 division, `exp`, `erf` and `tanh` its `red.method`, which all its uses in all kernels follow.

    So an element that is picked from a row has the same bits as in the row. Divisions by one divisor are decided
    together. They are `exact` if a quotient may reach a comparison or a rounding to an integer, or show in a result.

    | Method | For | Computed as |
    |---|---|---|
    | `reciprocal` | Other divisions by a constant or a scalar argument, and a softmax's own | A product |
    | `rough` | Beside 16-bit inputs, quotients by a value of the row that are only summed | A product, scaled |
    | `from_one` | A division by 1 + `exp`, as in a sigmoid | A product with `rcp.approx`, within 2 ulp |
    | `approximate` | Beside 16-bit inputs, a division by other such sums | `div.full` |
    | `approximate` | `exp` of what comes from a tensor | `ex2.approx` |
    | `rough` | The same beside 16-bit inputs | The square of `ex2.approx.ftz` |
    | `approximate` | An `erf` or `tanh` that only meets 1, as in 1 + t or 1 - t * t | From `ex2.approx`, within 2^-21 |
    | `rough` | A `tanh` that is only scaled, and returned in bfloat16 | `tanh.approx`, within 2^-10 of its value |

    An op that already has a method keeps it.
    """
    for op in fusions(module):
        if any(map(_is_undecided, children(op))):
            choices = _Choices(Function(op))
            _write(choices.of_shared_divisions())
            _write({each: choices.of_other(each) for each in children(op) if _is_undecided(each)})


def choose_shared_divisions(function: Function) -> None:
    """Decides the divisions by a shared divisor now, so that functions which are derived from this one all agree."""
    _write(_Choices(function).of_shared_divisions())


def _write(methods: dict[ir.Operation, str]) -> None:
    for op, method in methods.items():
        op.attributes[METHOD] = to_attribute(method)


def _is_undecided(op: ir.Operation) -> bool:
    has_methods = op.name in ("arith.divf", "math.exp", "math.erf", "math.tanh")
    return has_methods and METHOD not in op.attributes and dtype_of(op.result).compute is float32


class _Choices:
    """The methods for the undecided ops of one function."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._arrays = {value for value in function.arguments if product(function.shape(value)) != ONE}
        # 16-bit data leaves half the time for each element.
        self._is_narrow = any(dtype_of(value).is_narrow for value in self._arrays)

    def of_shared_divisions(self) -> dict[ir.Operation, str]:
        """Returns the methods of the divisions by each divisor that many elements share."""
        groups: dict[tuple[Hashable, bool], list[ir.Operation]] = defaultdict(list)
        for op in self._function.ops:
            if op.name == "arith.divf" and _is_undecided(op) and self._may_be_inexact(op):
                groups[origin(op.operands[1]), _is_share_of_exponentials(op)].append(op)
        methods: dict[ir.Operation, str] = {}
        for (divisor, is_share), group in groups.items():
            if any(map(self._shares_divisor, group)):
                methods |= dict.fromkeys(group, RECIPROCAL if is_share else self._of_group(divisor, group))
        return methods

    def of_other(self, op: ir.Operation) -> str:
        """Returns the method of a function, or of a division that shares its divisor with no other."""
        if op.name != "arith.divf" and op.operands[0] not in self._from_arrays:
            return EXACT
        if op.name == "math.exp":
            return ROUGH if self._is_narrow else APPROXIMATE
        if op.name == "math.tanh" and op.result in self._rounded_to_8_bits:
            return ROUGH
        if op.name != "arith.divf":
            return APPROXIMATE if _only_meets_one(op.result) else EXACT
        # Such a divisor is inexact as it is. A dividend of that kind might equal it, and must then give 1.
        dividend, divisor = (each in self._exponentials for each in op.operands)
        if dividend or not divisor:
            return EXACT
        if _is_one_plus_exponential(op.operands[1]):
            return FROM_ONE
        return APPROXIMATE if self._is_narrow else EXACT

    def _of_group(self, divisor: Hashable, group: list[ir.Operation]) -> str:
        quotients = {op.result for op in group}
        if not quotients.isdisjoint(self._must_be_exact) and not _is_power_of_two(divisor):
            return EXACT
        is_guarded = divisor in self._function.arguments and not is_tensor(divisor)
        if _is_ordinary_number(divisor) or is_guarded:
            return RECIPROCAL
        return ROUGH if self._is_narrow and quotients.isdisjoint(self._used_outside_sums) else EXACT

    def _may_be_inexact(self, division: ir.Operation) -> bool:
        """Elements may be divided inexactly. Totals are few, so only one that feeds an exponential may, and no mean."""
        dividend, divisor = division.operands
        if dividend in self._elements or _is_power_of_two(origin(divisor)):
            return True
        total, ratio = producer(dividend, "red.reduce"), ratio_of(self._function, divisor)
        is_mean = total and ratio and ratio.inverse().is_one_over(self._function.reduced_width(total), float32)
        return not is_mean and dividend in self._from_arrays and division.result in self._exponents

    def _shares_divisor(self, division: ir.Operation) -> bool:
        divisor = origin(division.operands[1])
        size = product(self._function.shape(divisor)) if isinstance(divisor, ir.Value) else ONE
        return size != product(self._function.shape(division.result))

    @cached_property
    def _must_be_exact(self) -> set[ir.Value]:
        """The values whose last bit can be seen. An exponent need not be exact merely because it reaches a result."""
        function = self._function
        return (exactness.reaching_results(function) - self._exponents) | exactness.reaching_steps(function)

    @cached_property
    def _exponents(self) -> set[ir.Value]:
        return exactness.reaching_exponentials(self._function)

    @cached_property
    def _used_outside_sums(self) -> set[ir.Value]:
        """All values but those that go only into sums, perhaps as factors."""
        found = set(self._function.results)
        for op in reversed(self._function.ops):
            is_sum = op.name in ("red.reduce", "red.partial") and reduction_of(op) is SUM
            if not is_sum and (op.name != "arith.mulf" or op.result in found):
                found.update(op.operands)
        return found

    @cached_property
    def _rounded_to_8_bits(self) -> set[ir.Value]:
        """The values that are only factors of bfloat16 results. No product has two factors that come from a tanh."""
        function, after_tanh = self._function, set[ir.Value]()
        for op in function.ops:
            if op.name == "math.tanh" or not after_tanh.isdisjoint(op.operands):
                after_tanh.update(op.results)
        seen = {value for value in function.results if dtype_of(value) is not bfloat16}
        for op in reversed(function.ops):
            is_factor = op.name in _SCALING and sum(each in after_tanh for each in op.operands) < 2
            if not is_factor or op.result in seen:
                seen.update(op.operands)
        return after_tanh - seen

    @cached_property
    def _from_arrays(self) -> set[ir.Value]:
        """The values that are computed from a tensor of several elements."""
        return self._following_arrays(through_totals=True)

    @cached_property
    def _elements(self) -> set[ir.Value]:
        """The values that come from a tensor's elements without passing through a sum or a like total."""
        return self._following_arrays(through_totals=False)

    def _following_arrays(self, through_totals: bool) -> set[ir.Value]:
        found = set(self._arrays)
        for op in self._function.ops:
            is_source = op.name in ("red.iota", "red.table", "red.random")
            if is_source or (op.name != "tensor.dim" and not found.isdisjoint(op.operands)):
                keeps_all = through_totals or op.name not in ("red.reduce", "red.partial")
                found.update(each for each in op.results if keeps_all or is_picked(each))
        return found

    @cached_property
    def _exponentials(self) -> set[ir.Value]:
        """The exponentials of elements, and what arithmetic makes of them."""
        found = set[ir.Value]()
        for op in self._function.ops:
            is_first = op.name == "math.exp" and op.operands[0] in self._from_arrays
            if is_first or (op.name in _ARITHMETIC and not found.isdisjoint(op.operands)):
                found.add(op.result)
        return found


def _only_meets_one(value: ir.Value, may_square: bool = True) -> bool:
    """Whether it, or its square, is only added to 1 or taken from it. Only its absolute error then matters."""
    for user in (use.owner.operation for use in value.uses):
        if user.name == "arith.mulf" and user.operands[0] == user.operands[1]:
            if not (may_square and _only_meets_one(user.result, may_square=False)):
                return False
        elif user.name not in ("arith.addf", "arith.subf") or not {1.0, -1.0} & set(map(origin, user.operands)):
            return False
    return True


def _is_one_plus_exponential(value: ir.Value) -> bool:
    terms = list(total.operands) if (total := producer(value, "arith.addf")) else []
    return 1.0 in map(origin, terms) and any(producer(term, "math.exp") for term in terms)


def _is_ordinary_number(divisor: Hashable) -> TypeGuard[float]:
    return isinstance(divisor, int | float) and SAFE_DIVISORS[0] < abs(divisor) < SAFE_DIVISORS[1]


def _is_power_of_two(divisor: Hashable) -> bool:
    """Whether it is a constant whose reciprocal is exact."""
    return _is_ordinary_number(divisor) and abs(math.frexp(divisor)[0]) == 0.5


def _is_share_of_exponentials(division: ir.Operation) -> bool:
    """Whether it divides an exponential by sum(exp(x - max(x))). That sum is 1 or more, and no such term is above 1.

    The only terms that are exact are 0 and 1, and for those the reciprocal gives the exact quotient.
    """
    total = origin(division.operands[1])
    if not isinstance(total, ir.Value) or not (reduction := producer(total, "red.reduce")):
        return False
    if not producer(picked_from(division.operands[0]), "math.exp"):
        return False
    if reduction_of(reduction) is not SUM:
        return total.result_number in reduction_of(reduction).safe_divisors
    terms = producer(reduction.operands[0], "math.exp")
    difference = terms and producer(terms.operands[0], "arith.subf")
    maximum = difference and maximum_behind(centre_of(difference, reduction), difference.operands[0], reduction)
    return maximum is not None and reduction_of(maximum) is MAX
