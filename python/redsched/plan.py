"""The plan: everything besides PTX that is needed to run a compiled fusion, as plain data."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import reduce
from typing import Any

# An integer, a symbol ("s0"), or (operator, left, right).
Formula = int | str | tuple[str, "Formula", "Formula"]
Definition = tuple[str, Formula]  # a symbol and its value
Triple = tuple[int, int, int]

# The reciprocal of a float32 whose magnitude lies between these is a normal number.
SAFE_DIVISORS = (2.0**-100, 2.0**100)
FORMAT_VERSION = 1  # of a plan as JSON, and of a saved kernel
PORTABLE_CLUSTER = 8  # a kernel must opt in to larger clusters

_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "*": operator.mul,
    "ceildiv": lambda a, b: -(-a // b),
    "floordiv": lambda a, b: a // b if b else 0,  # an empty array has no rows to count
    "mod": operator.mod,
    "min": min,
    "max": max,
}


def evaluate(formula: Formula, symbols: Mapping[str, int]) -> int:
    if isinstance(formula, int):
        return formula
    if isinstance(formula, str):
        return symbols[formula]
    name, left, right = formula
    return _OPERATORS[name](evaluate(left, symbols), evaluate(right, symbols))


def show(formula: Formula) -> str:
    if isinstance(formula, int | str):
        return str(formula)
    name, left, right = formula
    return f"({show(left)} {name} {show(right)})" if name in "+*" else f"{name}({show(left)}, {show(right)})"


def symbols_in(formula: Formula) -> list[str]:
    """Returns the names in a formula, with repeats."""
    if isinstance(formula, tuple):
        return symbols_in(formula[1]) + symbols_in(formula[2])
    return [formula] if isinstance(formula, str) else []


def factors_of(formula: Formula) -> list[Formula]:
    """Returns the factors of a product, or else the formula alone."""
    is_product = isinstance(formula, tuple) and formula[0] == "*"
    return factors_of(formula[1]) + factors_of(formula[2]) if is_product else [formula]  # type: ignore[index]


def multiply(factors: Iterable[Formula]) -> Formula:
    """Returns the product of the formulas, with its constants folded."""
    flat = [factor for each in factors for factor in factors_of(each)]
    constant = math.prod(factor for factor in flat if isinstance(factor, int))
    rest: list[Formula] = [factor for factor in flat if not isinstance(factor, int)]
    if constant != 1 or not rest:
        rest.append(constant)
    return reduce(lambda left, right: ("*", left, right), rest)


def solve(equations: Sequence[tuple[Formula, str]], derived: Sequence[Definition]) -> list[Definition]:
    """Returns how to compute each symbol from a call's measured extents, in an order that works.

    Each equation says that a formula of symbols equals the measurement of that name. Symbols that the equations do not
    determine are left out. Whether all equations then hold is for the guards to check.
    """
    known: dict[str, Formula] = {}
    products = sorted(((factors_of(multiply([each])), name) for each, name in equations), key=lambda p: len(p[0]))
    count = -1
    while count < len(known):
        count = len(known)
        for factors, measured in products:
            known |= {name: each for name, each in derived if known.keys() >= set(symbols_in(each))}
            unknown = [factor for factor in factors if not known.keys() >= set(symbols_in(factor))]
            if len(unknown) == 1 and isinstance(unknown[0], str) and unknown[0] not in dict(derived):
                others = [factor for factor in factors if factor != unknown[0]]
                known[unknown[0]] = ("floordiv", measured, multiply(others)) if others else measured
        if count < len(known):
            continue
        for formula, measured in equations:  # the products have settled nothing more, so try sums too
            known |= {name: each for name, each in derived if known.keys() >= set(symbols_in(each))}
            known |= _isolated(formula, measured, known, dict(derived))
    return list(known.items())


def _isolated(
    formula: Formula, value: Formula, known: Mapping[str, Formula], derived: Mapping[str, Formula]
) -> dict[str, Formula]:
    """Solves `formula` = `value`, as in 2 * s0 + 1 = shape0_0, if one unknown occurs once in its sums and products."""
    if isinstance(formula, str) and formula not in known:
        return _isolated(derived[formula], value, known, derived) if formula in derived else {formula: value}
    if isinstance(formula, tuple) and formula[0] in "+*":
        name, left, right = formula
        for rest, other in ((left, right), (right, left)):
            if known.keys() >= set(symbols_in(other)):
                undone: Formula = ("+", value, ("*", other, -1)) if name == "+" else ("floordiv", value, other)
                return _isolated(rest, undone, known, derived)
    return {}


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape)))


@dataclass(frozen=True)
class Slot:
    """An argument, a result or a workspace. Its shape, strides and alignment are guards."""

    name: str
    dtype: str
    shape: tuple[Formula, ...] | None  # None for a scalar
    strides: tuple[Formula, ...] | None = None  # in elements; None if dense
    align: int = 16  # in bytes, of the address and of each stride that is a symbol
    in_place: tuple[int, ...] = ()  # the arguments that this result may overwrite
    zeroed: int = 0  # how many of a workspace's first 32-bit words are cleared before each call
    size: Formula | None = None  # for an int that is used as a size, the extent that it must equal
    divides: bool = False  # whether this scalar's reciprocal is used, which bounds its magnitude
    is_forward: bool = False  # whether no stride may be negative, as for a tensor copy
    is_seed: bool = False  # whether this int64 only keys random numbers, so that it may be given as an unsigned one

    @property
    def dense_strides(self) -> list[Formula]:
        """The strides of a dense array of this shape."""
        shape = self.shape or ()
        return [multiply(shape[dim + 1 :]) for dim in range(len(shape))]


@dataclass(frozen=True)
class Launch:
    """One launch for concrete shapes. `cluster` is None for an ordinary launch."""

    kernel: str
    grid: Triple
    block: Triple
    cluster: Triple | None
    shared_bytes: int
    cooperative: bool = False
    preferred_cluster: Triple | None = None
    overlaps: bool = False


@dataclass(frozen=True)
class Step:
    """One kernel. Its parameters are the slots `buffers`, then every symbol as an int64."""

    kernel: str
    buffers: tuple[int, ...]
    grid: tuple[Formula, ...]
    block: Triple
    cluster: Triple | None
    preferred_cluster: Triple | None
    shared_bytes: int
    rows: Formula
    max_rows: int | None  # a guard: the most rows
    width: Formula | None  # if it is a run-time value
    widths: Triple | None  # its guard: the least, the most, and a divisor
    cooperative: bool
    resident: tuple[Formula, ...] | None  # the symbol that counts resident clusters, and its largest useful value
    min_grid: int | None  # a guard: the fewest blocks along x
    traffic: tuple[Formula, ...]  # bytes read and written
    summary: str
    overlaps: bool = False  # whether it waits for earlier kernels itself, and so may start before they end
    copies: tuple[int, ...] = ()  # two slots, if it only copies one to the other. It is needless where they are one

    def launch(self, symbols: Mapping[str, int]) -> Launch:
        x, y, z = (evaluate(size, symbols) for size in self.grid)
        return Launch(
            self.kernel,
            (x, y, z),
            self.block,
            self.cluster,
            self.shared_bytes,
            self.cooperative,
            self.preferred_cluster,
            self.overlaps,
        )


@dataclass(frozen=True)
class Plan:
    name: str
    chip: str
    symbols: int
    arguments: tuple[Slot, ...]
    results: tuple[Slot, ...]
    workspaces: tuple[Slot, ...]
    steps: tuple[Step, ...]
    derived: tuple[Definition, ...] = ()  # the symbols that are computed from others
    assumptions: tuple[Formula, ...] = ()  # guards: each is 0 or more
    ranges: tuple[tuple[Formula, Triple], ...] = ()  # guards: an extent, with its least, its most and a divisor

    @property
    def slots(self) -> tuple[Slot, ...]:
        """The arguments, the results and the workspaces, which are numbered in that order."""
        return self.arguments + self.results + self.workspaces

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Plan:
        def records(kind: Callable[..., Any], key: str) -> tuple[Any, ...]:
            return tuple(kind(**{name: as_tuples(value) for name, value in item.items()}) for item in data[key])

        slots = (records(Slot, key) for key in ("arguments", "results", "workspaces"))
        arguments, results, workspaces = slots
        guards = (as_tuples(data[key]) for key in ("derived", "assumptions", "ranges"))
        steps = records(Step, "steps")
        return cls(data["name"], data["chip"], data["symbols"], arguments, results, workspaces, steps, *guards)


def as_tuples(value: Any) -> Any:
    """Returns what JSON has read, with tuples in place of its lists."""
    return tuple(map(as_tuples, value)) if isinstance(value, list | tuple) else value
