"""Traced values: what a fusion's body sees in place of arrays and of run-time extents."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from redsched.dialect.shapes.extents import product
from redsched.dtypes import DType
from redsched.frontend.size import Size
from redsched.frontend.trace import OPERATIONS, Record, Shape, current, error

_MOST_ITERATED = 64


def _forward(name: str, swap: bool = False) -> Callable[..., Any]:
    """Returns a method that calls the operation of that name, with `swap` on its operands in reverse."""

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        function = OPERATIONS[name]
        return function(*args, self) if swap else function(self, *args, **kwargs)

    return method


def _operator(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _forward(name), _forward(name, swap=True)


def _as_method(name: str) -> Callable[..., Any]:
    """Returns NumPy's function of that name as a method."""

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        if "by" in kwargs and name in OPERATIONS:  # NumPy has no groups
            return OPERATIONS[name](self, *args, **kwargs)
        return OPERATIONS["call_by_name"](name, self, *args, **kwargs)

    return method


class Tensor:
    """An array or a number in a fusion that is being traced.

    `dtype` is the type that it would be stored in, and its record has the wider one that it is computed in. A weak
    value is a Python number, or a float argument: it takes the type of whatever it meets.
    """

    def __init__(self, record: Record, dtype: DType, weak: bool = False) -> None:
        self.record, self.dtype, self.weak, self.trace = record, dtype, weak, current()
        # For a comparison of sizes: answers it for the call being traced, and makes that answer a guard.
        self.decide: Callable[[], bool] | None = None

    @property
    def extents(self) -> Shape:
        return tuple(map(self.trace.resolve, self.record.shape or ()))

    @property
    def shape(self) -> tuple[Any, ...]:
        """Integers, and a `Size` for each extent that may differ from call to call."""
        return tuple(Size.of(self.trace, extent) for extent in self.extents)

    @property
    def ndim(self) -> int:
        return len(self.extents)

    @property
    def size(self) -> Any:
        return Size.of(self.trace, product(self.extents))

    def __repr__(self) -> str:
        return f"<traced {self.dtype}{self.trace.show(self.extents)}>"

    __add__, __radd__ = _operator("add")
    __sub__, __rsub__ = _operator("subtract")
    __mul__, __rmul__ = _operator("multiply")
    __truediv__, __rtruediv__ = _operator("divide")
    __floordiv__, __rfloordiv__ = _operator("floor_divide")
    __mod__, __rmod__ = _operator("remainder")
    __matmul__, __rmatmul__ = _operator("matmul")
    __divmod__ = _as_method("divmod")
    __pow__, __rpow__ = _operator("power")
    __and__, __rand__ = _operator("bitwise_and")
    __or__, __ror__ = _operator("bitwise_or")
    __xor__, __rxor__ = _operator("bitwise_xor")
    __lshift__, __rlshift__ = _operator("left_shift")
    __rshift__, __rrshift__ = _operator("right_shift")
    __lt__, __gt__ = _operator("less")
    __le__, __ge__ = _operator("less_equal")
    __eq__ = _forward("equal")
    __ne__ = _forward("not_equal")
    __neg__ = _forward("negative")
    __abs__ = _forward("abs")
    __invert__ = _forward("invert")
    __getitem__ = _forward("subscript_with_constants")
    __hash__ = object.__hash__

    view = _forward("view")
    astype, copy, conj, conjugate = map(_as_method, ("astype", "copy", "conjugate", "conjugate"))
    sum, prod, max, min, any, all = map(_as_method, ("sum", "prod", "max", "min", "any", "all"))
    mean, var, std, argmax, argmin = map(_as_method, ("mean", "var", "std", "argmax", "argmin"))
    cumsum, cumprod, clip, round = map(_as_method, ("cumsum", "cumprod", "clip", "round"))
    ravel, flatten, squeeze, swapaxes = map(_as_method, ("ravel", "ravel", "squeeze", "swapaxes"))
    take, repeat, diagonal, dot = map(_as_method, ("take", "repeat", "diagonal", "dot"))
    argsort, argpartition, searchsorted = map(_as_method, ("argsort", "argpartition", "searchsorted"))
    real, imag, mT = (property(_as_method(name)) for name in ("real", "imag", "matrix_transpose"))

    def reshape(self, *shape: Any, **kwargs: Any) -> Tensor:
        is_given_once = len(shape) == 1 or (kwargs and not shape)
        return _as_method("reshape")(self, *(shape if is_given_once else [shape]), **kwargs)

    def transpose(self, *axes: Any, **kwargs: Any) -> Tensor:
        order = axes[0] if len(axes) == 1 and not isinstance(axes[0], int) else axes
        return OPERATIONS["transpose"](self, order, **kwargs) if order else OPERATIONS["transpose"](self, **kwargs)

    @property
    def T(self) -> Tensor:
        return self.transpose()

    @property
    def at(self) -> Any:
        """For `x.at[index].set(values)`, and likewise `add`, `max` and `min`."""
        return OPERATIONS["Indexer"](self)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    def __pos__(self) -> Tensor:
        return self

    def __len__(self) -> int:
        if not self.extents:
            raise error("a traced scalar has no length")
        return self.trace.pin(self.extents[0], "len()")

    def __iter__(self) -> Iterator[Tensor]:
        """Gives each row of a short array, as in `x, y, z = points.T`."""
        if not self.extents or (self.trace.example(self.extents[0]) or 0) > _MOST_ITERATED:
            what = f"a traced value can be iterated over only along an axis of up to {_MOST_ITERATED} elements"
            raise error(f"{what}; use a reduction such as rs.sum")
        return (self[row] for row in range(len(self)))

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise error("a traced value cannot be assigned into; write x = x.at[index].set(values), or use rs.where")

    def __round__(self, digits: Any = None) -> NoReturn:
        raise error("round() does not work on a traced value; write np.round(x, decimals)")

    def __bool__(self) -> bool:
        return self.decide() if self.decide else self.__index__()

    def __index__(self) -> NoReturn:
        raise error(
            "a traced value is not known until the kernel runs, so Python cannot branch on it or convert it; "
            "use rs.where, or name the argument in @rs.fusion(static=...)"
        )

    __float__ = __int__ = __index__

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise error(
            "a traced value cannot become a NumPy array. Leave out np.asarray(x); write x.astype(t) for a cast, "
            "np.stack or np.concatenate for several traced values, and rs.take(table, i, axis=0) for table[i]"
        )

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return OPERATIONS["call_function"](function, args, kwargs)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return OPERATIONS["call_ufunc"](ufunc, method, inputs, kwargs)

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        """The array API standard's way to find the functions for an array."""
        return np

    @classmethod
    def __torch_function__(cls, function: Any, *args: Any, **kwargs: Any) -> NoReturn:
        raise error("PyTorch functions and tensors do not mix with traced values; use rs functions, and pass arrays in")

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise error(f"a traced value has no '{name}'; {OPERATIONS['instead_of_attribute'](name)}")
