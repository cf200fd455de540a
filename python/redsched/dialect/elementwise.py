"""The upstream ops that may stand in a fusion, what each means in NumPy, and its derivative.

The reference evaluator and the simulator both compute with the first table.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

Array = Any

FLOAT_PREDICATES = (
    *("false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord"),
    *("ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true"),
)
INT_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
COMPARISONS = {"arith.cmpf": FLOAT_PREDICATES, "arith.cmpi": INT_PREDICATES}
LOGIC = ("arith.andi", "arith.ori", "arith.xori")
CASTS = (
    *("arith.extf", "arith.truncf", "arith.sitofp", "arith.uitofp", "arith.fptosi"),
    *("arith.extsi", "arith.extui", "arith.trunci", "arith.index_cast"),
)

_ORDER = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def unsigned(a: Array) -> Array:
    return a if a.dtype == bool else a.astype(f"u{a.dtype.itemsize}")


def _as_unsigned(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda a, b: function(unsigned(a), unsigned(b)).astype(a.dtype)


def _on_each(function: Callable[[float], float]) -> Callable[[Array], Array]:
    return lambda a: np.vectorize(function, otypes=[np.float64])(a).astype(a.dtype)


def _round_halves_away(a: Array) -> Array:
    whole = np.trunc(a)
    return np.where(np.abs(a - whole) >= 0.5, whole + np.sign(a), whole)


def _fma(a: Array, b: Array, c: Array) -> Array:
    return (a.astype(np.longdouble if a.dtype == np.float64 else np.float64) * b + c).astype(a.dtype)


FUNCTIONS: dict[str, Callable[..., Array]] = {
    "arith.addf": np.add,
    "arith.subf": np.subtract,
    "arith.mulf": np.multiply,
    "arith.divf": np.divide,
    "arith.remf": np.fmod,
    "arith.negf": np.negative,
    "arith.maximumf": np.maximum,
    "arith.minimumf": np.minimum,
    "arith.maxnumf": np.fmax,
    "arith.minnumf": np.fmin,
    "arith.addi": np.add,
    "arith.subi": np.subtract,
    "arith.muli": np.multiply,
    "arith.divsi": lambda a, b: (a - np.fmod(a, b)) // b,
    "arith.remsi": np.fmod,
    "arith.divui": _as_unsigned(np.floor_divide),
    "arith.remui": _as_unsigned(np.remainder),
    "arith.maxsi": np.maximum,
    "arith.minsi": np.minimum,
    "arith.maxui": _as_unsigned(np.maximum),
    "arith.minui": _as_unsigned(np.minimum),
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
    "arith.shli": np.left_shift,
    "arith.shrsi": np.right_shift,
    "arith.shrui": _as_unsigned(np.right_shift),
    "arith.select": np.where,
    "math.absf": np.abs,
    "math.absi": np.abs,
    "math.copysign": np.copysign,
    "math.fma": _fma,
    "math.exp": np.exp,
    "math.exp2": np.exp2,
    "math.expm1": np.expm1,
    "math.log": np.log,
    "math.log2": np.log2,
    "math.log1p": np.log1p,
    "math.powf": np.power,
    "math.sqrt": np.sqrt,
    "math.rsqrt": lambda a: 1 / np.sqrt(a),
    "math.tanh": np.tanh,
    "math.erf": _on_each(math.erf),
    "math.erfc": _on_each(math.erfc),
    "math.sin": np.sin,
    "math.cos": np.cos,
    "math.tan": np.tan,
    "math.asin": np.arcsin,
    "math.acos": np.arccos,
    "math.atan": np.arctan,
    "math.atan2": np.arctan2,
    "math.sinh": np.sinh,
    "math.cosh": np.cosh,
    "math.asinh": np.arcsinh,
    "math.acosh": np.arccosh,
    "math.atanh": np.arctanh,
    "math.log10": np.log10,
    "math.cbrt": np.cbrt,
    "math.round": _round_halves_away,
    "math.floor": np.floor,
    "math.ceil": np.ceil,
    "math.roundeven": np.rint,
}


def _of_extremes(g: Any, a: Any, b: Any, is_beaten: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """Equal operands share the gradient."""
    shared = g * a.like(0.5).where(a.equals(b), 1)
    return shared.where(~is_beaten(a, b)), shared.where(~is_beaten(b, a))


def _of_choice(g: Any, takes_first: Any) -> tuple[Any, Any]:
    return g.where(takes_first), g.where(~takes_first)


def _of_power(g: Any, y: Any, x: Any, p: Any) -> tuple[Any, Any]:
    of_base = (g * p * x.apply("math.powf", p - 1)).where(p.differs_from(0))
    return of_base, (g * y * x.apply("math.log")).where(~(x.equals(0) & (p >= 0)))


def _sign(x: Any) -> Any:
    return x.like(1).where(x > 0, x.like(-1).where(x < 0))


# The gradients of an op's operands, from its result's gradient g, its result y, and the operands. None means 0.
# g is a `Gradient` of passes/gradients, and the others are its `Expression`s.
DERIVATIVES: dict[str, Callable[..., tuple[Any, ...]]] = {
    "arith.addf": lambda g, y, a, b: (g, g),
    "arith.subf": lambda g, y, a, b: (g, -g),
    "arith.mulf": lambda g, y, a, b: (g * b, g * a),
    "arith.divf": lambda g, y, a, b: (g / b, -g * y / b),
    "arith.remf": lambda g, y, a, b: (g, -g * ((a - y) / b).apply("math.roundeven")),
    "arith.negf": lambda g, y, x: (-g,),
    "arith.maximumf": lambda g, y, a, b: _of_extremes(g, a, b, operator.lt),
    "arith.minimumf": lambda g, y, a, b: _of_extremes(g, a, b, operator.gt),
    "arith.maxnumf": lambda g, y, a, b: _of_choice(g, (a >= b) | b.differs_from(b)),
    "arith.minnumf": lambda g, y, a, b: _of_choice(g, (a <= b) | b.differs_from(b)),
    "arith.select": lambda g, y, condition, a, b: (None, *_of_choice(g, condition)),
    "arith.extf": lambda g, y, x: (g,),
    "arith.truncf": lambda g, y, x: (g,),
    "math.absf": lambda g, y, x: (g * _sign(x),),
    "math.copysign": lambda g, y, a, b: (g * _sign(a) * _sign(y), None),
    "math.fma": lambda g, y, a, b, c: (g * b, g * a, g),
    "math.exp": lambda g, y, x: (g * y,),
    "math.exp2": lambda g, y, x: (g * y * math.log(2),),
    "math.expm1": lambda g, y, x: (g * (y + 1),),
    "math.log": lambda g, y, x: (g / x,),
    "math.log2": lambda g, y, x: (g / x * (1 / math.log(2)),),
    "math.log1p": lambda g, y, x: (g / (x + 1),),
    "math.powf": _of_power,
    "math.sqrt": lambda g, y, x: (g * 0.5 / y,),
    "math.rsqrt": lambda g, y, x: (g * -0.5 * y * y * y,),
    "math.tanh": lambda g, y, x: (g * (1 - y * y),),
    "math.erf": lambda g, y, x: (g * (-(x * x)).apply("math.exp") * (2 / math.sqrt(math.pi)),),
    "math.sin": lambda g, y, x: (g * x.apply("math.cos"),),
    "math.cos": lambda g, y, x: (-g * x.apply("math.sin"),),
    "math.erfc": lambda g, y, x: (g * (-(x * x)).apply("math.exp") * (-2 / math.sqrt(math.pi)),),
    "math.tan": lambda g, y, x: (g * (1 + y * y),),
    "math.asin": lambda g, y, x: (g * (1 - x * x).apply("math.rsqrt"),),
    "math.acos": lambda g, y, x: (-g * (1 - x * x).apply("math.rsqrt"),),
    "math.atan": lambda g, y, x: (g / (1 + x * x),),
    "math.atan2": lambda g, y, a, b: (g * b / (a * a + b * b), -g * a / (a * a + b * b)),
    "math.sinh": lambda g, y, x: (g * x.apply("math.cosh"),),
    "math.cosh": lambda g, y, x: (g * x.apply("math.sinh"),),
    "math.asinh": lambda g, y, x: (g * (x * x + 1).apply("math.rsqrt"),),
    "math.acosh": lambda g, y, x: (g * (x * x - 1).apply("math.rsqrt"),),
    "math.atanh": lambda g, y, x: (g / (1 - x * x),),
    "math.log10": lambda g, y, x: (g / x * (1 / math.log(10)),),
    "math.cbrt": lambda g, y, x: (g / (y * y * 3),),
    **dict.fromkeys(("math.floor", "math.ceil", "math.round", "math.roundeven"), lambda g, y, x: (None,)),
}

ELEMENTWISE = {*FUNCTIONS, *COMPARISONS, *CASTS, "red.bitcast", "red.check"}
FAILED_CHECK = "an index is out of range, or an assertion does not hold"


def compare(name: str, predicate: int, a: Array, b: Array) -> Array:
    word = COMPARISONS[name][predicate]
    if name == "arith.cmpi":
        if a.dtype == bool and word[0] == "s":  # a signed i1 is 0 or -1
            a, b = -a.astype(np.int8), -b.astype(np.int8)
        return _ORDER[word[-2:]](*((unsigned(a), unsigned(b)) if word[0] == "u" else (a, b)))
    unordered = np.isnan(a) | np.isnan(b)
    if word in ("false", "true"):
        return np.full_like(unordered, word == "true")
    if word in ("ord", "uno"):
        return unordered if word == "uno" else ~unordered
    holds = _ORDER[word[1:]](a, b)
    return holds | unordered if word[0] == "u" else holds & ~unordered


def cast(name: str, a: Array, to: np.dtype[Any]) -> Array:
    if name in ("arith.extui", "arith.uitofp"):
        a = unsigned(a)
    elif a.dtype == bool:
        a = -a.astype(np.int8)  # a signed i1 is 0 or -1
    elif to == np.bool_:
        a = a & 1
    elif name == "arith.fptosi":  # saturates, as the GPU's conversion does
        limits, wide = np.iinfo(to), np.nan_to_num(a.astype(np.float64))
        return np.where(wide >= limits.max, limits.max, np.maximum(wide, limits.min).astype(to)).astype(to)
    return a.astype(to)
