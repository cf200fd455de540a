"""The table of reductions. Each is declared here once, and no other file compares its name.

A reduction is a tuple of accumulators with a `Combiner`, which gives their identity, how they absorb elements and
merge, and the results. Every kind of kernel builds its warp, block, cluster and grid levels from that.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
from mlir import ir

from redsched.dialect.diagnostics import refuse
from redsched.dialect.lowered.values import Val, bit_width, exp
from redsched.dialect.ops.record import Array
from redsched.dialect.reductions import combiners
from redsched.dialect.reductions.combiners import Combine, Combiner, Fold
from redsched.dialect.reductions.programs import Custom, Restarting, ScalarFunction, scan_arrays
from redsched.dialect.syntax import FLAG, attribute, children
from redsched.dtypes import DType, bool_, int32, int64

REDUCTIONS: dict[str, Reduction] = {}  # by name, which is the `kind` of a `red.reduce`
CUSTOM = "custom"  # the kind of an op that brings its own way to combine
TOP = "top"  # the kind of one that gives the largest elements, as many as it has results
_REMEMBERED = 512  # users' reductions: more than one function has, but not one for each value that a combiner captures


@dataclass(frozen=True, eq=False, repr=False)
class Reduction:
    """One kind of reduction. Making one that has a summary adds it to `REDUCTIONS`."""

    name: str
    summary: str  # for the dialect's reference
    takes: str  # the kinds of element that it takes: "f" for floats, "i" for integers, "b" for booleans
    accumulators: tuple[str, ...]  # each is a "value" of the type that the input is computed in, or an "index"
    combiner: Callable[[Sequence[str], int], Combiner]  # from the accumulators' MLIR types, and their vector length
    meaning: Callable[..., Sequence[Array]]  # its results in NumPy, along the last axis
    results: tuple[int, ...] = (1,)  # the numbers of results that an op may have
    has_parameter: bool = False  # whether it takes a second operand, with the type of its result
    gives_index: bool = False  # whether the result is an int64 position, and not a value of the input's type
    empty: float | None = None  # the result for no elements, if there is one
    identity: float | None = None  # if it is one commutative operation, the element that changes no total
    ufunc: np.ufunc | None = None  # and that operation in NumPy
    combining_ops: tuple[str, ...] = ()  # the upstream ops that spell it in the body of a linalg reduction
    has_special_functions: bool = False  # whether each element costs an exponential or the like
    picked_results: tuple[int, ...] = ()  # the results that are one of the elements, as a maximum is
    safe_divisors: tuple[int, ...] = ()  # the results that lie between 1 and the width, so have a normal reciprocal
    # The gradients of its operands, from the op and the gradients of its results: a `Reducing` and `Gradient`s of
    # passes/gradients, all in the shape of the input. None if it has no rule.
    derivative: Callable[..., Sequence[Any]] | None = None
    running: Callable[..., Sequence[Array]] | None = None  # its inclusive scan in NumPy, if it has one
    running_derivative: Callable[..., Any] | None = None  # as `derivative`, from a `Scanning`
    definition: tuple[str, ...] = ()  # a user's own has the names of its two functions, and no entry in the table
    element: str = ""  # and the type of the scalars that they take
    combine: ScalarFunction | None = None  # and those functions
    neutral: ScalarFunction | None = None
    restarted: Reduction | None = None  # for a scan that starts again at flags, the kind that runs between them

    def __post_init__(self) -> None:
        if self.summary:
            REDUCTIONS[self.name] = self

    def __repr__(self) -> str:
        return self.name

    @property
    def listed(self) -> list[Any]:
        """What stands for it in a list of `kinds`: its name, or the symbols of its two functions."""
        name = f"{TOP}{len(self.accumulators)}" if self.name == TOP else self.name
        return [ir.FlatSymbolRefAttr.get(each) for each in self.definition] or [name]

    @property
    def attributes(self) -> dict[str, Any]:
        """The attributes of an op of this kind."""
        if self.restarted:
            return self.restarted.attributes | {"restarts": FLAG}
        return {"kind": self.name} | dict(zip(("combine", "identity"), self.listed if self.definition else ()))

    @property
    def is_fold(self) -> bool:
        """Whether it is one commutative operation, so that its totals may be reduced again."""
        return self.identity is not None

    def accumulator_types(self, element: DType, index: DType) -> tuple[DType, ...]:
        """Returns the types of the accumulators for an input of type `element` whose positions fit in `index`."""
        value = int32 if element is bool_ else element.compute
        return tuple(index if each == "index" else value for each in self.accumulators)

    def combining_op(self, element: DType) -> str:
        """Returns the upstream op that combines two totals of a fold."""
        return next(name for name in self.combining_ops if name.endswith("f") == element.is_float)

    def result_type(self, element: DType) -> DType:
        """Returns the type of the results for an input of type `element`."""
        return int64 if self.gives_index else element


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Prefix(Reduction):
    """Where a block's part of a scan starts: the total of the parts of the row that the blocks before it take."""

    of: Reduction
    is_reversed: bool


def _has_no_combiner(*arguments: Any) -> Any:
    raise TypeError("a prefix and a search are not merged as other reductions are")


@lru_cache(maxsize=_REMEMBERED)
def prefix_of(kind: Reduction, is_reversed: bool) -> Prefix:
    name = f"prefix {kind.name}"
    return Prefix(name, "", kind.takes, (), _has_no_combiner, _has_no_combiner, of=kind, is_reversed=is_reversed)


# What a `red.search` is in a kernel.
SEARCH = Reduction("search", "", "i", (), _has_no_combiner, _has_no_combiner, results=(2,))
# And a `red.bisect`: the first position at which a condition holds, if it holds from there on.
BISECT = Reduction("bisect", "", "b", (), _has_no_combiner, _has_no_combiner, gives_index=True)


def reduction_of(op: ir.Operation) -> Reduction:
    """Returns the reduction that an op's `kind` names, or for a custom one its `combine` and `identity`."""
    if (name := attribute(op, "kind")) == TOP:
        kind = top_of(len(op.results))
    elif name != CUSTOM:
        kind = REDUCTIONS[name]
    else:
        kind = custom(op, op.attributes["combine"], op.attributes["identity"])
    return restarting(kind) if "restarts" in op.attributes else kind


@lru_cache(maxsize=_REMEMBERED)
def top_of(count: int) -> Reduction:
    """Returns the reduction to so many of the largest integers, in falling order. The least of the type fills it up."""

    def meaning(x: Array) -> list[Array]:
        filled = np.concatenate([x, np.full((*x.shape[:-1], count), np.iinfo(x.dtype).min, x.dtype)], -1)
        return list(np.moveaxis(np.sort(filled), -1, 0)[: -count - 1 : -1])

    def combiner(types: Sequence[str], lanes: int) -> Combiner:
        return combiners.Largest(MAX.combiner(types[:1], lanes), count)

    return Reduction(TOP, "", "i", ("value",) * count, combiner, meaning, results=(count,))


def listed_kind(name: str) -> Reduction | None:
    """Returns the reduction that a name in a list of `kinds` stands for."""
    count = name.removeprefix(TOP)
    return top_of(int(count)) if name.startswith(TOP) and count.isdecimal() and len(count) < 3 else REDUCTIONS.get(name)


@lru_cache(maxsize=_REMEMBERED)
def restarting(kind: Reduction) -> Reduction:
    """Returns the scan of a flag and the values of `kind`, which starts again wherever that flag is 1."""

    def running(flags: Array, *values: Array) -> list[Array]:
        assert kind.running is not None
        results = [np.array(each) for each in values]
        for row in np.ndindex(flags.shape[:-1]):
            for start, stop in itertools.pairwise([0, *np.flatnonzero(flags[row]), flags.shape[-1]]):
                for result, totals in zip(results, kind.running(*(each[row][start:stop] for each in values))):
                    result[row][start:stop] = totals
        return [np.maximum.accumulate(flags, -1), *results]

    return Reduction(
        f"restarting {kind}",
        "",
        kind.takes,
        ("value", *kind.accumulators),
        lambda types, lanes: Restarting(kind.combiner(types[1:], lanes)),
        _has_no_combiner,
        results=(1 + len(kind.accumulators),),
        running=running,
        definition=kind.definition,
        element=kind.element,
        restarted=kind,
    )


def custom(op: ir.Operation, *symbols: ir.Attribute | None) -> Reduction:
    """Returns the user's reduction whose two functions an op names. The same functions give the same object."""
    module = op
    while module.name != "builtin.module":
        module = module.parent
    # Upstream's symbol table aborts on a repeated name, and a pass may hold a copy of a function for a while.
    table, functions = {attribute(each, "sym_name"): each for each in children(module, "func.func")}, []
    for symbol in symbols:
        function = table.get(symbol.value, op) if isinstance(symbol, ir.FlatSymbolRefAttr) else op
        is_private = function.name == "func.func" and attribute(function, "sym_visibility") == "private"
        if not is_private or len(function.regions[0].blocks) != 1:
            raise refuse(op, f"{symbol} is not a private func.func of this module, with a body of one block")
        functions.append(function)
    made = _made_from(*(each.get_asm(use_local_scope=True, assume_verified=True) for each in functions))
    if not made:
        made.append(_read_custom(*functions))
    return made[0]


@lru_cache(maxsize=_REMEMBERED)
def _made_from(*texts: str) -> list[Reduction]:
    """Returns the list that keeps the reduction of these functions. Their ops could not be keys, as ops are erased."""
    return []


def _read_custom(*functions: ir.Operation) -> Reduction:
    of_two, of_none = (each.attributes["function_type"].value for each in functions)
    entries, count = list(of_none.results), len(of_none.results)
    if of_none.inputs or len(set(entries)) != 1:
        raise refuse(functions[1], "an identity takes nothing, and returns one or more scalars of one type")
    if (list(of_two.inputs), list(of_two.results)) != (entries * 2, entries):
        raise refuse(functions[0], f"a combiner takes two tuples and returns one, each of {count} {entries[0]}")
    combine, identity = map(ScalarFunction.read, functions)

    def meaning(*arrays: Array) -> list[Array]:
        first = [np.broadcast_to(each, (*arrays[0].shape[:-1], 1)) for each in identity.on_arrays()]
        return [each[..., -1] for each in scan_arrays(combine, *map(partial(np.append, axis=-1), first, arrays))]

    return Reduction(
        CUSTOM,
        "",
        "fi",
        ("value",) * count,
        lambda types, lanes: Custom(combine, identity, lanes),
        meaning,
        results=(count,),
        running=partial(scan_arrays, combine),
        definition=tuple(attribute(each, "sym_name") for each in functions),
        element=str(entries[0]),
        combine=combine,
        neutral=identity,
    )


def fold(
    name: str,
    summary: str,
    takes: str,
    combine: Combine,
    identity: float,
    ufunc: np.ufunc,
    combining_ops: tuple[str, ...] = (),
    adds: bool = False,
    picks: bool = False,
    **derivatives: Any,
) -> Reduction:
    """Declares a reduction with one accumulator and one associative, commutative operation.

    `combine` builds that operation on kernel values, and `ufunc` is the same in NumPy. An infinite `identity` stands
    for the least or the greatest value of an integer type, and means that no elements have no result. `adds` and
    `picks` are as for `Fold`, and `derivatives` are `derivative` and `running_derivative`.
    """

    def combiner(types: Sequence[str], lanes: int) -> Fold:
        neutral = identity
        if math.isinf(identity) and types[0].startswith("i"):
            neutral = 2 ** (bit_width(types[0]) - 1) - 1 if identity > 0 else -(2 ** (bit_width(types[0]) - 1))
        return Fold(combine, neutral, types[0], lanes, adds, picks, gives_bool=takes == "b")

    return Reduction(
        name,
        summary,
        takes,
        ("value",),
        combiner,
        lambda x: [ufunc.reduce(x, -1).astype(x.dtype)],
        empty=None if math.isinf(identity) else identity,
        identity=identity,
        ufunc=ufunc,
        combining_ops=combining_ops,
        picked_results=(0,) if picks else (),
        running=lambda x: [ufunc.accumulate(x, -1).astype(x.dtype)],
        **derivatives,
    )


def _built_on(make: Callable[..., Combiner], *parts: Reduction) -> Callable[[Sequence[str], int], Combiner]:
    """Returns the `combiner` of a reduction whose first accumulators are folds of these kinds."""
    return lambda types, lanes: make(*(part.combiner([element], lanes) for part, element in zip(parts, types)))


def _position_of(name: str, extreme: Reduction, find: Callable[[Array, int], Array]) -> Reduction:
    return Reduction(
        name,
        f"The first position of the {extreme.name}imum, in row-major order. NaN beats every number.",
        "fi",
        ("value", "index"),
        _built_on(combiners.ArgExtreme, extreme, MIN),
        lambda x: [find(x, -1).astype(np.int64)],
        gives_index=True,
    )


def _of_extreme(op: Any, g: Any, position: Reduction) -> Any:
    """The elements that tie for a maximum or a minimum share its gradient."""
    is_winner = op.is_extreme(position)
    return (g / op.total(SUM, op.x.like(1).where(is_winner))).where(is_winner)


def _of_product(op: Any, g: Any) -> list[Any]:
    """An element's gradient is the product of the others. That is a quotient, except where the element is 0."""
    x, is_zero = op.x, op.x.equals(0)
    return [g * _product_beside_zero(op, x, op.later_orders).where(is_zero, op.results[0] / x.where(~is_zero, 1))]


def _product_beside_zero(op: Any, x: Any, orders: int) -> Any:
    """Returns, at each zero of x, the product of the other elements, in a form with `orders` right derivatives.

    With several zeros it is 0, but each derivative takes one of them out. So that many stay in it as factors.
    """
    is_zero = x.equals(0)
    if not orders:
        return op.total(PROD, x.where(~is_zero, 1)).where(op.total(SUM, x.like(1).where(is_zero)).equals(1))
    is_first = is_zero & op.is_at(op.total(ARGMAX, x.like(1).where(is_zero)))
    rest, first = x.where(~is_first, 1), op.total(SUM, x.where(is_first))
    return op.total(PROD, rest).where(is_first, first * _product_beside_zero(op, rest, orders - 1))


def _of_running_pair(op: Any, of_maximum: Any, of_sum: Any) -> list[Any]:
    (maximum, total), scale = op.results, op.parameters[0] if op.parameters else op.x.like(1)
    terms = ((op.x - maximum) * scale).apply("math.exp")
    of_input = of_sum * terms * scale + _of_extreme(op, of_maximum - of_sum * total * scale, ARGMAX)
    if not op.parameters:
        return [of_input]
    return [of_input, of_sum * op.total(SUM, (terms * (op.x - maximum)).where(terms > 0))]


def _with_moment(x: Array) -> list[Array]:
    gaps = x - x.max(-1, keepdims=True)
    return [x.max(-1), np.exp(gaps).sum(-1), (np.exp(gaps) * gaps).sum(-1)]


def _of_deviations(op: Any, of_squares: Any, of_mean: Any = None) -> list[Any]:
    of_input = of_squares * 2 * (op.x - op.total(SUM, op.x) / op.count)
    return [of_input if of_mean is None else of_input + of_mean / op.count]


def _of_running_product(op: Any, g: Any) -> Any:
    """As for a product, the gradient is a quotient except where an element is 0."""
    x, is_zero = op.x, op.x.equals(0)
    at_zeros = _of_running_product_at_zero(op, g, x, op.later_orders)
    return at_zeros.where(is_zero, op.scan_back(SUM, g * op.result) / x.where(~is_zero, 1))


def _of_running_product_at_zero(op: Any, g: Any, x: Any, orders: int) -> Any:
    """The first zero's gradient is found with a 1 in its place. Later zeros' gradients have it as a factor."""
    is_zero = x.equals(0)
    is_first = is_zero & op.scan(SUM, x.like(1).where(is_zero)).equals(1)
    rest = x.where(~is_first, 1)
    at_later = op.scan(SUM, x.where(is_first)) * _of_running_product_at_zero(op, g, rest, orders - 1) if orders else 0
    return op.scan_back(SUM, g * op.scan(PROD, rest)).where(is_first, at_later)


def _of_running_extreme(op: Any, g: Any) -> Any:
    """An element that sets or ties the record gets the gradients of all results until the next one that does."""
    is_record = op.x.equals(op.result) | op.x.differs_from(op.x)
    return op.sum_back_to(is_record, g).where(is_record)


def _of_running_logarithm(op: Any, g: Any) -> Any:
    """The sum of g * exp(x - y) over the later results y, with each sign of g apart so that it has a logarithm."""
    parts = []
    for part in (g, -g):
        logarithms = (part.where(part > 0, 1).apply("math.log") - op.result).where(part > 0, -math.inf)
        parts.append((op.scan_back(LOG_SUM_EXP, logarithms) + op.x).apply("math.exp"))
    return (parts[0] - parts[1]).where(op.x.differs_from(-math.inf))


def _add_exponentials(a: Val, b: Val) -> Val:
    """Returns log(exp(a) + exp(b)). Equal infinities have no difference, but stay as they are."""
    larger = a.max(b)
    return larger + exp(a.eq(b).select(a.like(0.0), a.min(b) - larger)).apply("math.log1p")


SUM: Reduction = fold(
    *("sum", "The sum.", "fi", operator.add, 0, np.add, ("arith.addf", "arith.addi")),
    derivative=lambda op, g: [g],
    running_derivative=lambda op, g: op.scan_back(SUM, g),
    adds=True,
)
PROD = fold(
    *("prod", "The product.", "fi", operator.mul, 1, np.multiply, ("arith.mulf", "arith.muli")),
    derivative=_of_product,
    running_derivative=_of_running_product,
)
MAX = fold(
    *("max", "The maximum, or NaN if there is one.", "fi", Val.max, -math.inf, np.maximum),
    combining_ops=("arith.maximumf", "arith.maxsi", "arith.maxnumf"),
    derivative=lambda op, g: [_of_extreme(op, g, ARGMAX)],
    running_derivative=_of_running_extreme,
    picks=True,
)
MIN = fold(
    *("min", "The minimum, or NaN if there is one.", "fi", Val.min, math.inf, np.minimum),
    combining_ops=("arith.minimumf", "arith.minsi", "arith.minnumf"),
    derivative=lambda op, g: [_of_extreme(op, g, ARGMIN)],
    running_derivative=_of_running_extreme,
    picks=True,
)
ARGMAX: Reduction = _position_of("argmax", MAX, np.argmax)
ARGMIN: Reduction = _position_of("argmin", MIN, np.argmin)
ANY = fold("any", "Whether any element is true.", "b", operator.or_, 0, np.logical_or, ("arith.ori",))
ALL = fold("all", "Whether every element is true.", "b", operator.and_, 1, np.logical_and, ("arith.andi",))
XOR = fold("xor", "The bitwise exclusive or.", "i", operator.xor, 0, np.bitwise_xor, ("arith.xori",))
LOG_SUM_EXP = fold(
    *("log_sum_exp", "log(sum(exp(x))), pair by pair, for scans.", "f", _add_exponentials, -math.inf, np.logaddexp),
    derivative=lambda op, g: [g * (op.x - op.results[0]).apply("math.exp")],
    running_derivative=_of_running_logarithm,
)
MAX_SUM_EXP = Reduction(
    "max_sum_exp",
    "Two results from one sweep: m = max(x), and sum(exp(x - m)).",
    "f",
    ("value", "value"),
    _built_on(combiners.MaxSumExp, MAX, SUM),
    lambda x: [x.max(-1), np.exp(x - x.max(-1, keepdims=True)).sum(-1)],
    results=(2,),
    has_special_functions=True,
    picked_results=(0,),
    safe_divisors=(1,),
    derivative=_of_running_pair,
)
MAX_SUM_SCALED_EXP = Reduction(
    "max_sum_scaled_exp",
    "Likewise m = max(x), and sum(exp((x - m) * c)), where c is the `parameter`.",
    "f",
    ("value",) * 3,
    _built_on(combiners.MaxSumScaledExp, MAX, SUM),
    lambda x, c: [x.max(-1), np.exp((x - x.max(-1, keepdims=True)) * c[..., None]).sum(-1)],
    results=(2,),
    has_parameter=True,
    picked_results=(0,),
    has_special_functions=True,
    derivative=_of_running_pair,
)
MAX_SUM_EXP_MOMENT = Reduction(
    "max_sum_exp_moment",
    "Likewise m = max(x), sum(exp(x - m)), and sum(exp(x - m) * (x - m)), from which an entropy follows.",
    "f",
    ("value",) * 3,
    _built_on(combiners.MaxSumExpMoment, MAX, SUM),
    _with_moment,
    results=(3,),
    picked_results=(0,),
    has_special_functions=True,
    safe_divisors=(1,),
)
M2 = Reduction(
    "m2",
    "sum((x - mean(x))^2) from one sweep, and optionally mean(x) as a second result.",
    "f",
    ("value",) * 4,
    _built_on(combiners.Deviations, SUM),
    lambda x: [np.square(x - x.mean(-1, keepdims=True)).sum(-1), x.mean(-1)],
    results=(1, 2),
    derivative=_of_deviations,
)
