"""Run-time extents as a fusion's body sees them: in `x.shape`, and as int arguments that are named in `dynamic=`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from redsched.dialect.shapes.extents import ONE, Extent
from redsched.frontend.trace import OPERATIONS, Trace, error

_MAX_DEGREE = 6  # a product of more symbols is no extent, and is left to the kernel as plain arithmetic


def _as_extent(value: Any) -> Extent | None:
    if isinstance(value, Size):
        return value.extent
    return Extent(int(value)) if isinstance(value, int | np.integer) and abs(int(value)) < 2**63 else None


def _on_numbers(function: Callable[[Any, Any], Any], swap: bool = False) -> Callable[[Size, Any], Any]:
    """Returns a method that applies an operator to the size's `number`."""

    def method(self: Size, other: Any) -> Any:
        if hasattr(type(other), "extents"):  # a traced value, which takes the size as a run-time scalar
            return NotImplemented
        other = other.number() if isinstance(other, Size) else other
        return function(other, self.number()) if swap else function(self.number(), other)

    return method


def _both_ways(function: Callable[[Any, Any], Any]) -> tuple[Callable[[Size, Any], Any], ...]:
    return _on_numbers(function), _on_numbers(function, swap=True)


def _symbolic(
    combine: Callable[[Trace, Extent, Extent], Extent | None], function: Callable[[Any, Any], Any]
) -> tuple[Callable[[Size, Any], Any], ...]:
    """Returns an operator's two methods. With integers and other sizes they give a size, unless `combine` has none."""

    def method_for(swap: bool) -> Callable[[Size, Any], Any]:
        def method(self: Size, other: Any) -> Any:
            if (extent := _as_extent(other)) is not None:
                pair = (extent, self.extent) if swap else (self.extent, extent)
                result = combine(self.trace, *pair)
                if result is not None and len(result.symbols) <= _MAX_DEGREE and abs(result.factor) < 2**63:
                    return Size.of(self.trace, result, self.is_argument or getattr(other, "is_argument", False))
            return _on_numbers(function, swap)(self, other)

        return method

    return method_for(False), method_for(True)


def _ordering(function: Callable[[Any, Any], Any]) -> Callable[[Size, Any], Any]:
    """Returns the method for <, <=, > or >=. Its answer becomes a guard, and not the size's value."""

    def method(self: Size, other: Any) -> Any:
        extent, trace = _as_extent(other), self.trace
        if extent is None:
            return _on_numbers(function)(self, other)
        low, high = (self.extent, extent) if function(0, 1) else (extent, self.extent)
        margin = trace.subtract(high, low if function(0, 0) else trace.add(low, ONE))
        if self.is_argument or getattr(other, "is_argument", False) or trace.example(margin) is None:
            return _traced_condition(function, self, other, lambda: trace.is_at_least_zero(margin))
        return trace.is_at_least_zero(margin)

    return method


def _traced_condition(function: Callable[[Any, Any], Any], size: Size, other: Any, decide: Callable[[], bool]) -> Any:
    """Returns a comparison as a traced value, which calls `decide` only if Python branches on it."""
    condition = function(size.traced(), other)
    condition.decide = decide
    return condition


class Size:
    """An integer that may differ from call to call.

    Sums, products and quotients of sizes and integers are sizes, and may be used in shapes and as slice bounds.
    Any other use as a Python number compiles the value in. A `dynamic=` argument is never compiled in: there, such
    arithmetic is done by the kernel.
    """

    def __init__(self, trace: Trace, extent: Extent, is_argument: bool = False) -> None:
        self.trace, self.extent, self.is_argument = trace, extent, is_argument

    @classmethod
    def of(cls, trace: Trace, extent: Extent, is_argument: bool = False) -> Size | int:
        """Returns a size, or a plain int if the extent is a constant."""
        extent = trace.resolve(extent)
        return cls(trace, extent, is_argument) if extent.symbols else extent.factor

    def traced(self) -> Any:
        """Returns it as a traced scalar."""
        return OPERATIONS["lift"](self)

    def number(self) -> Any:
        """Returns it as a Python int, which is then compiled in, or as a traced scalar where that cannot be."""
        return self.traced() if self.is_argument or self.trace.example(self.extent) is None else int(self)

    def __index__(self) -> int:
        if self.is_argument and self.trace.resolve(self.extent).symbols:
            raise error(
                "this int is named in dynamic=, so it is not known until the kernel runs; use it with traced values or "
                "as a size, or leave it out of dynamic= to compile it in"
            )
        return self.trace.pin(self.extent, "using a size as a Python number")

    __int__ = __index__

    def __float__(self) -> float:
        return float(int(self))

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __hash__(self) -> int:
        return hash(int(self))

    def __repr__(self) -> str:
        return str(self.trace.example(self.extent))

    def __format__(self, specification: str) -> str:
        return format(int(self), specification) if specification else repr(self)

    def __eq__(self, other: Any) -> Any:
        extent, trace = _as_extent(other), self.trace
        if extent is None:
            return _on_numbers(operator.eq)(self, other) if isinstance(other, float | np.floating) else NotImplemented
        difference = trace.subtract(self.extent, extent)

        def decide() -> bool:
            if trace.example(difference) is None and not extent.symbols and extent.factor <= 0:
                return not trace.assume(trace.subtract(self.extent, ONE))  # `None` in a Spec is taken to be positive
            if trace.equate(self.extent, extent):
                return True
            if not trace.is_at_least_zero(trace.subtract(difference, ONE)):  # these make a guard of which is larger
                trace.is_at_least_zero(difference)
            return False

        is_open = trace.example(difference) is None and not extent.symbols and extent.factor > 0
        if is_open:
            return self.traced() == other
        is_argument = self.is_argument or getattr(other, "is_argument", False)
        return _traced_condition(operator.eq, self, other, decide) if is_argument else decide()

    def __ne__(self, other: Any) -> Any:
        equal = self.__eq__(other)
        if equal is NotImplemented or isinstance(equal, bool):
            return equal if equal is NotImplemented else not equal
        return _traced_condition(operator.ne, self, other, lambda: not equal)

    __lt__, __le__, __gt__, __ge__ = map(_ordering, (operator.lt, operator.le, operator.gt, operator.ge))

    __add__, __radd__ = _symbolic(Trace.add, operator.add)
    __sub__, __rsub__ = _symbolic(Trace.subtract, operator.sub)
    __mul__, __rmul__ = _symbolic(lambda trace, a, b: a * b, operator.mul)
    __floordiv__, __rfloordiv__ = _symbolic(Trace.floor_divide, operator.floordiv)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __rmod__ = _on_numbers(operator.mod, swap=True)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __and__, __rand__ = _both_ways(operator.and_)
    __or__, __ror__ = _both_ways(operator.or_)
    __xor__, __rxor__ = _both_ways(operator.xor)
    __lshift__, __rlshift__ = _both_ways(operator.lshift)
    __rshift__, __rrshift__ = _both_ways(operator.rshift)
    __divmod__, __rdivmod__ = _both_ways(lambda a, b: (a // b, a % b))

    def __mod__(self, other: Any) -> Any:
        if self.is_argument or type(other) is not int or other <= 0 or self.trace.example(self.extent) is None:
            return _on_numbers(operator.mod)(self, other)
        return self - self // other * other

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        return abs(self.traced()) if self.is_argument else self if self >= 0 else -self

    def __invert__(self) -> Any:
        return -1 - self

    def __pos__(self) -> Size:
        return self

    __floor__ = __ceil__ = __trunc__ = __pos__

    def __round__(self, digits: int | None = None) -> Any:
        return self if digits is None or digits >= 0 else round(int(self), digits)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        """NumPy's functions, and operators with a NumPy scalar on the left."""
        if method == "__call__" and not kwargs and ufunc.__name__ in _SYMBOLIC and all(map(_as_extent, inputs)):
            return _SYMBOLIC[ufunc.__name__](*(each if isinstance(each, Size) else int(each) for each in inputs))
        numbers = [each.number() if isinstance(each, Size) else each for each in inputs]
        if len(numbers) == 1 and hasattr(type(numbers[0]), "extents"):
            return OPERATIONS.get(ufunc.__name__, ufunc)(numbers[0])
        return getattr(ufunc, method)(*numbers, **kwargs)

    def __getattr__(self, name: str) -> Any:
        """What an int has, and the methods that NumPy calls on each of a list of sizes, as in `np.sqrt([n])`."""
        if not name.startswith("_") and hasattr(int, name):
            return getattr(int(self), name)
        if isinstance(ufunc := vars(np).get(name), np.ufunc):
            return lambda *others: ufunc(self, *others)
        if name == "astype":
            return self.traced().astype
        raise AttributeError(f"a size has no attribute '{name}'")


_SYMBOLIC = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "floor_divide": operator.floordiv}
