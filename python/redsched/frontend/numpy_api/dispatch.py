"""NumPy's two protocols and the array's methods. Each finds its function in the table, and checks the call."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
from typing import Any

import numpy as np

from redsched.dtypes import as_dtype, bool_
from redsched.frontend.axes import as_array
from redsched.frontend.numpy_api import (  # noqa: F401 (each fills in its part of the table)
    algebra,
    differences,
    pointwise,
    quantiles,
    rearranging,
    searching,
    shapes,
    statistics,
    totals,
    ufunc_methods,
)
from redsched.frontend.numpy_api.refusals import OUTSIDE, WAYS_OUT
from redsched.frontend.numpy_api.table import FUNCTIONS
from redsched.frontend.promotion import astype, lift
from redsched.frontend.spellings import instead_of_keyword, instead_of_method, listed, refused_keyword
from redsched.frontend.trace import error


@functools.cache
def _names() -> dict[Any, str]:
    """Returns the table's name for each function that this version of NumPy has. An alias is the same object."""
    names = {}
    for name in FUNCTIONS:
        with contextlib.suppress(AttributeError):
            names[operator.attrgetter(name)(np)] = name
    return names


@functools.cache
def _signature(name: str) -> inspect.Signature:
    return inspect.signature(FUNCTIONS[name].function)


def call_by_name(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Calls the table's function of that name."""
    signature = _signature(name)
    try:
        given = signature.bind(*args, **kwargs).arguments
    except TypeError as cause:
        unknown = [key for key in kwargs if key not in signature.parameters and "options" not in signature.parameters]
        raise _bad_call(name, TypeError(f"unexpected keyword argument '{unknown[0]}'") if unknown else cause) from None
    if (out := given.get("out")) is not None:
        if isinstance(out, bool):
            raise error(f"{name}() takes out= in that place, as in NumPy; give keepdims= and others by their names")
        raise error(f"{name}() cannot write into out= in a fusion; use the value that it returns")
    try:
        return FUNCTIONS[name].function(*args, **kwargs)
    except TypeError as cause:
        if refused_keyword(cause) not in given.get("options", ()):
            raise
        raise _bad_call(name, cause) from None


def _bad_call(name: str, cause: TypeError) -> Exception:
    signature = _signature(name)
    own = signature.replace(parameters=[each for each in signature.parameters.values() if each.name != "options"])
    keyword = refused_keyword(cause)
    problem = f"{name}() got an unexpected keyword argument '{keyword}'" if keyword else f"{name}(): {cause}"
    return error(f"{problem}; {instead_of_keyword(cause, own.parameters) or f'here it takes ({listed(own)})'}")


def _refusal(function: Any, method: str = "") -> Exception:
    module = str(getattr(function, "__module__", None) or "numpy").replace("numpy", "np", 1)
    name = function.__name__
    is_foreign = isinstance(function, np.ufunc) and getattr(np, name, None) is not function
    shown = ".".join(filter(None, ["" if is_foreign else module, name, method]))
    return error(f"{shown} does not work on traced values: {WAYS_OUT.get(method or name, OUTSIDE)}")


def call_function(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`__array_function__`."""
    if function not in _names():
        raise _refusal(function)
    return call_by_name(_names()[function], *args, **kwargs)


def call_ufunc(ufunc: Any, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`__array_ufunc__`. An operator with a NumPy array or scalar on its left arrives here too."""
    if (name := _names().get(ufunc)) is None:
        raise _refusal(ufunc)
    is_elementwise = method in ("__call__", "outer")
    if not is_elementwise and f"{name}.{method}" not in FUNCTIONS:
        raise _refusal(ufunc, method)
    if is_elementwise and kwargs.pop("where", True) is not True:
        raise error(f"np.{name} takes no where= in a fusion; write np.where(mask, np.{name}(...), other)")
    if "out" in kwargs:
        raise error(f"np.{name} cannot write into an array in a fusion; use its result, as in a = a + x for a += x")
    if not is_elementwise:
        return call_by_name(f"{name}.{method}", *inputs, **kwargs)
    if method == "outer":
        first, second = inputs
        inputs = as_array(first)[(..., *[None] * lift(second).ndim)], second
    if (dtype := kwargs.pop("dtype", None)) is None:
        return call_by_name(name, *inputs, **kwargs)
    if as_dtype(dtype) is bool_:  # which for a comparison is only the type of its result
        return astype(call_by_name(name, *inputs, **kwargs), bool_)
    return call_by_name(name, *(astype(each, dtype) for each in inputs), **kwargs)


def instead_of_attribute(name: str) -> str:
    """Returns the tail of the message about an attribute that a traced value lacks."""
    if advice := instead_of_method(name) or WAYS_OUT.get(name):
        return advice
    for function in (name, f"linalg.{name}"):
        if function in FUNCTIONS:
            return f"write np.{function}(x, ...)"
    return "it has the methods of a NumPy array that give a new array, such as x.sum() and x.astype(t)"
