"""The upstream ops that may stand in a fusion, with one record for each.

The tracer's functions, the backend's plain rules, gradients, the estimate, the reference evaluator and the simulator
all read these records.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from redsched.dialect.ops.record import Array, Trait
from redsched.dtypes import DType

FLOAT_PREDICATES = (
    *("false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord"),
    *("ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true"),
)
INT_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
COMPARISONS = {"arith.cmpf": FLOAT_PREDICATES, "arith.cmpi": INT_PREDICATES}
LOGIC = ("arith.andi", "arith.ori", "arith.xori")
FAILED_CHECK = "an index is out of range, offsets or sorted ids decrease, or an assertion does not hold"
UNCHANGED = "unchanged"  # in place of an op, for the types on which a function does nothing

_ORDER = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


class Cost(NamedTuple):
    """The instructions for one f32 or i32 element."""

    instructions: float = 1
    special: float = 0  # those of them that go to the special function units


_FREE, _ONE, _CONVERSION, _DIVISION, _ROOT = Cost(0), Cost(1), Cost(1, 1), Cost(20, 2), Cost(10, 1)
_EXP, _LOG, _ERF, _TAN, _LONG = Cost(4, 1), Cost(24, 1), Cost(20, 1.5), Cost(24, 1.5), Cost(40, 2)


@dataclass(frozen=True)
class Elementwise:
    """An op. One that says what it `gives` is also a function in `rs`."""

    name: str
    meaning: Callable[..., Array]  # in NumPy. Call it through `meaning_of`
    # The gradient of its operand, or a tuple with one for each, from its result's gradient g, its result y, and its
    # operands. None means 0. g is a `Gradient` of passes/gradients, and the others are its `Expression`s.
    derivative: Callable[..., Any] | None = None
    gives: str = ""  # completes the function's docstring: "Returns ..., element by element."
    cost: Cost = _ONE
    traits: Trait = Trait.NONE
    rs: str = ""  # the function's name, unless it is that of the ufunc `meaning`
    aten: str = ""  # the operator for which the backend calls the function
    integers: str = ""  # the function's op for integers. Without one, it converts them to floats
    booleans: str = ""

    @property
    def function(self) -> str:
        return self.rs or self.meaning.__name__

    @property
    def parameters(self) -> tuple[str, ...]:
        count = self.meaning.nin if isinstance(self.meaning, np.ufunc) else self.meaning.__code__.co_argcount
        return ("x",) if count == 1 else ("a", "b", "c")[:count]


def meaning_of(name: str, result: np.dtype[Any], predicate: int | None = None) -> Callable[..., Array]:
    """Returns an op as a NumPy function of its operands. A cast needs its `result`, and a comparison its predicate."""
    meaning = ELEMENTWISE_OPS[name].meaning
    if predicate is not None:
        return partial(meaning, COMPARISONS[name][predicate])
    return partial(meaning, result) if name in CASTS else meaning


def cast_between(source: DType, to: DType, is_signed: bool = True) -> str:
    """Returns the op that converts one type to another. To a boolean it truncates, which is no test for 0."""
    if source.is_float != to.is_float:
        return "arith.fptosi" if source.is_float else "arith.sitofp" if is_signed else "arith.uitofp"
    if to.itemsize <= source.itemsize and source.kind != "b":
        return "arith.truncf" if to.is_float else "arith.trunci"
    return "arith.extf" if to.is_float else "arith.extsi" if is_signed else "arith.extui"


def comparison(is_float: bool, word: str) -> tuple[str, int]:
    """Returns an op and its predicate, for upstream's word or for one of Python's operators, such as "lt"."""
    name = "arith.cmpf" if is_float else "arith.cmpi"
    spellings = (word, "une" if word == "ne" else f"o{word}", f"s{word}")
    return name, next(COMPARISONS[name].index(each) for each in spellings if each in COMPARISONS[name])


def evaluated_as(dtype: DType) -> np.dtype[Any]:
    """Returns the type in which the reference evaluator holds such elements."""
    return np.dtype(np.float64) if dtype.is_float else dtype.numpy


def with_bits_of(x: Array, source: DType, result: DType) -> Array:
    """The meaning of `red.bitcast`, for arrays as the reference evaluator holds them."""
    return x.astype(source.numpy).view(result.numpy).astype(evaluated_as(result))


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


def _signed(a: Array) -> Array:
    """A signed i1 is 0 or -1."""
    return -a.astype(np.int8) if a.dtype == bool else a


def _compare_integers(predicate: str, a: Array, b: Array) -> Array:
    return _ORDER[predicate[-2:]](*map(unsigned if predicate[0] == "u" else _signed, (a, b)))


def _compare_floats(predicate: str, a: Array, b: Array) -> Array:
    unordered = np.isnan(a) | np.isnan(b)
    if predicate in ("false", "true"):
        return np.full_like(unordered, predicate == "true")
    if predicate in ("ord", "uno"):
        return unordered if predicate == "uno" else ~unordered
    holds = _ORDER[predicate[1:]](a, b)
    return holds | unordered if predicate[0] == "u" else holds & ~unordered


def _cast(to: np.dtype[Any], a: Array) -> Array:
    return (a & 1 if to == np.bool_ else _signed(a)).astype(to)


def _cast_unsigned(to: np.dtype[Any], a: Array) -> Array:
    return unsigned(a).astype(to)


def _saturate(to: np.dtype[Any], a: Array) -> Array:
    """Converts floats to integers as the GPU does."""
    limits, wide = np.iinfo(to), np.nan_to_num(a.astype(np.float64))
    return np.where(wide >= limits.max, limits.max, np.maximum(wide, limits.min).astype(to)).astype(to)


def _of_extremes(is_beaten: Callable[[Any, Any], Any], g: Any, y: Any, a: Any, b: Any) -> tuple[Any, Any]:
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


def _of_erf(g: Any, y: Any, x: Any, sign: int = 1) -> Any:
    return g * (-(x * x)).apply("math.exp") * (sign * 2 / math.sqrt(math.pi))


def _smooth(name: str, meaning: Any, gives: str, cost: Cost, derivative: Any, **fields: Any) -> Elementwise:
    """Returns the record of `math.name`, which is by default transcendental, and which ATen calls the same."""
    usual: dict[str, Any] = {"traits": Trait.TRANSCENDENTAL, "rs": "" if isinstance(meaning, np.ufunc) else name}
    usual["aten"] = "" if name in _LEFT_TO_INDUCTOR else name
    return Elementwise(f"math.{name}", meaning, derivative, gives, cost, **usual | fields)


def _rounding(name: str, meaning: Any, gives: str, cost: Cost = _CONVERSION, **fields: Any) -> Elementwise:
    fields |= {"traits": Trait.STEPS, "integers": UNCHANGED, "booleans": UNCHANGED}
    return Elementwise(f"math.{name}", meaning, lambda g, y, x: None, gives, cost, **fields)


def _extreme(name: str, meaning: np.ufunc, gives: str, derivative: Any, **fields: Any) -> Elementwise:
    integers, booleans = ("arith.maxsi", "arith.ori") if "max" in name else ("arith.minsi", "arith.andi")
    traits = Trait.COMMUTES | Trait.COMPARES | fields.pop("traits", Trait.NONE)
    return Elementwise(name, meaning, derivative, gives, _ONE, traits, integers=integers, booleans=booleans, **fields)


def _bitwise(name: str, meaning: np.ufunc, gives: str) -> Elementwise:
    aten = meaning.__name__
    return Elementwise(name, meaning, None, gives, traits=Trait.COMMUTES, aten=aten, integers=name, booleans=name)


_EXACT = Trait.KEEPS_ERROR | Trait.SAME_BITS
_LEFT_TO_INDUCTOR = ("tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "asinh", "acosh", "atanh", "erfc", "cbrt")
_ON_FLOATS = (
    Elementwise(
        "arith.addf",
        np.add,
        lambda g, y, a, b: (g, g),
        "a + b",
        _ONE,
        Trait.COMMUTES,
        integers="arith.addi",
        booleans="arith.ori",
    ),
    Elementwise("arith.subf", np.subtract, lambda g, y, a, b: (g, -g), "a - b", integers="arith.subi"),
    Elementwise(
        "arith.mulf",
        np.multiply,
        lambda g, y, a, b: (g * b, g * a),
        "a * b",
        traits=Trait.COMMUTES | Trait.KEEPS_ERROR,
        aten="mul",
        integers="arith.muli",
        booleans="arith.andi",
    ),
    Elementwise(
        "arith.divf", np.divide, lambda g, y, a, b: (g / b, -g * y / b), "a / b", _ROOT, Trait.KEEPS_ERROR, aten="div"
    ),
    Elementwise(
        "arith.remf",
        np.fmod,
        lambda g, y, a, b: (g, -g * ((a - y) / b).apply("math.roundeven")),
        "a % b with the sign of a",
        Cost(70, 3),
        Trait.STEPS,
        integers="arith.remsi",
    ),
    Elementwise(
        "math.absf",
        np.abs,
        lambda g, y, x: g * _sign(x),
        "|x|",
        _FREE,
        _EXACT,
        rs="abs",
        aten="abs",
        integers="math.absi",
        booleans=UNCHANGED,
    ),
    Elementwise(
        "math.copysign",
        np.copysign,
        lambda g, y, a, b: (g * _sign(a) * _sign(y), None),
        "a with the sign of b",
        traits=Trait.KEEPS_ERROR,
    ),
    Elementwise("math.fma", _fma, lambda g, y, a, b, c: (g * b, g * a, g), "a * b + c, rounded once", rs="fma"),
    _extreme(
        "arith.maximumf",
        np.maximum,
        "the larger, or any NaN",
        partial(_of_extremes, operator.lt),
        traits=_EXACT,
        aten="maximum",
    ),
    _extreme(
        "arith.minimumf",
        np.minimum,
        "the smaller, or any NaN",
        partial(_of_extremes, operator.gt),
        traits=_EXACT,
        aten="minimum",
    ),
    _extreme(
        "arith.maxnumf",
        np.fmax,
        "the larger, ignoring NaN",
        lambda g, y, a, b: _of_choice(g, (a >= b) | b.differs_from(b)),
    ),
    _extreme(
        "arith.minnumf",
        np.fmin,
        "the smaller, ignoring NaN",
        lambda g, y, a, b: _of_choice(g, (a <= b) | b.differs_from(b)),
    ),
    _smooth("exp", np.exp, "e^x", _EXP, lambda g, y, x: g * y),
    _smooth("exp2", np.exp2, "2^x", _EXP, lambda g, y, x: g * y * math.log(2), traits=Trait.NONE),
    _smooth("expm1", np.expm1, "e^x - 1, accurately near 0", _ERF, lambda g, y, x: g * (y + 1)),
    _smooth("log", np.log, "the natural logarithm", _LOG, lambda g, y, x: g / x, traits=Trait.NONE),
    _smooth("log2", np.log2, "log(x) / log(2)", _LOG, lambda g, y, x: g / x * (1 / math.log(2)), traits=Trait.NONE),
    _smooth("log10", np.log10, "log(x) / log(10)", _LOG, lambda g, y, x: g / x * (1 / math.log(10)), traits=Trait.NONE),
    _smooth("log1p", np.log1p, "log(1 + x), accurately near 0", _LOG, lambda g, y, x: g / (x + 1), traits=Trait.NONE),
    _smooth("sqrt", np.sqrt, "the square root", _ROOT, lambda g, y, x: g * 0.5 / y, traits=Trait.KEEPS_ERROR),
    _smooth(
        "rsqrt",
        lambda x: 1 / np.sqrt(x),
        "1 / sqrt(x)",
        Cost(4, 1),
        lambda g, y, x: g * -0.5 * y * y * y,
        traits=Trait.KEEPS_ERROR,
    ),
    _smooth("cbrt", np.cbrt, "the cube root", _LOG, lambda g, y, x: g / (y * y * 3), traits=Trait.NONE),
    _smooth("erf", _on_each(math.erf), "the error function", _ERF, _of_erf),
    _smooth("erfc", _on_each(math.erfc), "1 - erf(x), accurately for large x", _LONG, partial(_of_erf, sign=-1)),
    _smooth("sin", np.sin, "the sine", _LOG, lambda g, y, x: g * x.apply("math.cos")),
    _smooth("cos", np.cos, "the cosine", _LOG, lambda g, y, x: -g * x.apply("math.sin")),
    _smooth("tan", np.tan, "the tangent", _TAN, lambda g, y, x: g * (1 + y * y)),
    _smooth("asin", np.arcsin, "the inverse of sin", _TAN, lambda g, y, x: g * (1 - x * x).apply("math.rsqrt")),
    _smooth("acos", np.arccos, "the inverse of cos", _TAN, lambda g, y, x: -g * (1 - x * x).apply("math.rsqrt")),
    _smooth("atan", np.arctan, "the inverse of tan", _TAN, lambda g, y, x: g / (1 + x * x)),
    _smooth(
        "atan2",
        np.arctan2,
        "the angle of the point (b, a)",
        _LONG,
        lambda g, y, a, b: (g * b / (a * a + b * b), -g * a / (a * a + b * b)),
    ),
    _smooth("sinh", np.sinh, "the hyperbolic sine", _TAN, lambda g, y, x: g * x.apply("math.cosh")),
    _smooth("cosh", np.cosh, "the hyperbolic cosine", _TAN, lambda g, y, x: g * x.apply("math.sinh")),
    _smooth("tanh", np.tanh, "the hyperbolic tangent", _ERF, lambda g, y, x: g * (1 - y * y)),
    _smooth("asinh", np.arcsinh, "the inverse of sinh", _LONG, lambda g, y, x: g * (x * x + 1).apply("math.rsqrt")),
    _smooth("acosh", np.arccosh, "the inverse of cosh", _LONG, lambda g, y, x: g * (x * x - 1).apply("math.rsqrt")),
    _smooth("atanh", np.arctanh, "the inverse of tanh", _LONG, lambda g, y, x: g / (1 - x * x)),
    _rounding("floor", np.floor, "x rounded down, in the type of x", aten="floor"),
    _rounding("ceil", np.ceil, "x rounded up, in the type of x", aten="ceil"),
    _rounding("roundeven", np.rint, "x rounded, with halves to the even number, in the type of x", aten="round"),
    _rounding("round", _round_halves_away, "x rounded, with halves away from 0", _ONE, rs="round_half_away"),
    # The tracer's `negative`, `power`, `where`, comparisons and `astype` choose among these and other ops.
    Elementwise("arith.negf", np.negative, lambda g, y, x: -g, cost=_FREE, traits=_EXACT),
    Elementwise("math.powf", np.power, _of_power, cost=Cost(70, 3)),
    Elementwise("arith.select", np.where, lambda g, y, test, a, b: (None, *_of_choice(g, test)), traits=_EXACT),
    Elementwise("arith.cmpf", _compare_floats, traits=Trait.COMPARES),
    Elementwise("arith.extf", _cast, lambda g, y, x: g, traits=Trait.CONVERTS | Trait.PICKS | _EXACT),
    Elementwise("arith.truncf", _cast, lambda g, y, x: g, cost=Cost(0.5), traits=Trait.CONVERTS | _EXACT),
    Elementwise("arith.fptosi", _saturate, cost=_CONVERSION, traits=Trait.CONVERTS | Trait.STEPS),
)
_ON_INTEGERS = (
    Elementwise("arith.addi", np.add, traits=Trait.COMMUTES),
    Elementwise("arith.subi", np.subtract),
    Elementwise("arith.muli", np.multiply, traits=Trait.COMMUTES),
    Elementwise("arith.divsi", lambda a, b: (a - np.fmod(a, b)) // b, cost=_DIVISION),
    Elementwise("arith.remsi", np.fmod, cost=_DIVISION),
    Elementwise("arith.divui", _as_unsigned(np.floor_divide), cost=_DIVISION),
    Elementwise("arith.remui", _as_unsigned(np.remainder), cost=_DIVISION),
    Elementwise("arith.maxsi", np.maximum, traits=Trait.COMMUTES),
    Elementwise("arith.minsi", np.minimum, traits=Trait.COMMUTES),
    Elementwise("arith.maxui", _as_unsigned(np.maximum)),
    Elementwise("arith.minui", _as_unsigned(np.minimum)),
    Elementwise("math.absi", np.abs),
    _bitwise("arith.andi", np.bitwise_and, "a & b"),
    _bitwise("arith.ori", np.bitwise_or, "a | b"),
    _bitwise("arith.xori", np.bitwise_xor, "a ^ b"),
    Elementwise("arith.shli", np.left_shift, gives="a << b", integers="arith.shli"),
    Elementwise("arith.shrsi", np.right_shift, gives="a >> b", integers="arith.shrsi"),
    Elementwise("arith.shrui", _as_unsigned(np.right_shift)),
    Elementwise("arith.cmpi", _compare_integers),
    Elementwise("arith.sitofp", _cast, cost=_CONVERSION, traits=Trait.CONVERTS),
    Elementwise("arith.uitofp", _cast_unsigned, cost=_CONVERSION, traits=Trait.CONVERTS),
    Elementwise("arith.extsi", _cast, traits=Trait.CONVERTS),
    Elementwise("arith.extui", _cast_unsigned, traits=Trait.CONVERTS),
    Elementwise("arith.trunci", _cast, cost=_FREE, traits=Trait.CONVERTS),
    Elementwise("arith.index_cast", _cast, traits=Trait.CONVERTS),
)

ELEMENTWISE_OPS = {op.name: op for op in (*_ON_FLOATS, *_ON_INTEGERS)}
PUBLIC_OPS = [op for op in ELEMENTWISE_OPS.values() if op.gives]
CASTS = frozenset(name for name, op in ELEMENTWISE_OPS.items() if Trait.CONVERTS in op.traits)
ELEMENTWISE = frozenset((*ELEMENTWISE_OPS, "red.bitcast", "red.check"))
