"""The plan: everything besides PTX that is needed to run a compiled fusion, as plain data."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

# An integer, a symbol ("s0"), or (operator, left, right).
Formula = int | str | tuple[str, "Formula", "Formula"]
Triple = tuple[int, int, int]

PORTABLE_CLUSTER = 8  # a kernel must opt in to larger clusters

_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "*": operator.mul,
    "ceildiv": lambda a, b: -(-a // b),
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "min": min,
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
    max_rows: int | None  # a guard
    width: Formula | None  # if it is a run-time value
    widths: Triple | None  # its guard: the least, the most, and a divisor
    cooperative: bool
    resident: tuple[Formula, ...] | None  # the symbol that the occupancy sets, and the most that is of use
    min_grid: int | None  # a guard
    traffic: tuple[Formula, ...]  # bytes read and written
    summary: str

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

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Plan:
        def records(kind: Callable[..., Any], key: str) -> tuple[Any, ...]:
            return tuple(kind(**{name: _tuples(value) for name, value in item.items()}) for item in data[key])

        slots = (records(Slot, key) for key in ("arguments", "results", "workspaces"))
        arguments, results, workspaces = slots
        return cls(data["name"], data["chip"], data["symbols"], arguments, results, workspaces, records(Step, "steps"))


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list | tuple) else value
