"""`Schedule`: the choices that a user may fix, and their spelling on the command line and in the IR."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from mlir import ir

from redsched.dialect.diagnostics import refuse
from redsched.dialect.ops.loops import MEMORIES
from redsched.dialect.verifier import suggest
from redsched.errors import ArgumentError, at_user

_FLAGS = ("tma", "cooperative", "batch_invariant")
_WORDS = {"memory": MEMORIES, "along": ("columns", "rows")}
# For each size, its least value and the most entries that it may have as a tuple.
_SIZES = {
    "cluster": (0, 3),
    "preferred_cluster": (1, 3),
    "threads": (1, 2),
    "vector": (1, 0),
    "rows_per_block": (1, 0),
    "stages": (1, 0),
    "unroll": (1, 0),
    "spread": (1, 0),
    "run": (1, 0),
    "terms": (1, 0),
    "tile": (1, 0),
    "depth": (1, 0),
}


class ScheduleError(ArgumentError):
    def __init__(self, cause: str) -> None:
        super().__init__(at_user(cause))
        self.cause = cause


@dataclass(frozen=True, repr=False)
class Schedule:
    """Fixes some choices and leaves the rest, those that are None, to the heuristics.

    cluster: 0 is an ordinary launch, 1 an explicit single-block cluster, 2 to 16 a cluster reduction. In a tuple
        only x reduces; y and z take different rows.
    preferred_cluster: sent only with a declared cluster, and refused with a cluster reduction.
    threads: the threads of one block that share a row, as a number or as (x, y).
    vector: elements that a thread loads at once.
    rows_per_block: rows that a block works on at once.
    stages: what is in flight in shared memory: whole rows, which resident blocks then walk, or a ring's chunks.
        For a cached row, the iterations that are kept.
    tma: whether rows are brought into shared memory by bulk copies.
    cooperative: whether the kernel crosses a grid barrier.
    batch_invariant: a row's bits depend on neither the number of rows nor its address.
    memory: where a row stays: "registers", "shared" from a bulk copy, or "cached" in shared memory by its first
        sweep. Or it is loaded again in each sweep: through a "ring" of bulk copies, or "streamed" by ordinary loads.
    unroll: vectors in each iteration of the loop along a row that is not in registers.
    spread: blocks of the grid that share a row, in place of a cluster.
    along: "columns" if vectors and neighbouring threads follow the reduced axes, "rows" if they follow the kept ones.
    terms: the most terms of a short fold within a thread that are unrolled. One with more gets a loop.
    run: consecutive columns that a thread takes along rows: 1, 2, 4, 8 or 16. It divides `unroll`.
    tile: the columns whose scores a kernel with a product holds at once, in `unroll` groups.
    depth: how much of a product's depth one stage holds.
    """

    cluster: int | tuple[int, ...] | None = None
    preferred_cluster: int | tuple[int, ...] | None = None
    threads: int | tuple[int, ...] | None = None
    vector: int | None = None
    rows_per_block: int | None = None
    stages: int | None = None
    tma: bool | None = None
    cooperative: bool | None = None
    batch_invariant: bool | None = None
    memory: str | None = None
    unroll: int | None = None
    spread: int | None = None
    along: str | None = None
    terms: int | None = None
    run: int | None = None
    tile: int | None = None
    depth: int | None = None

    def __post_init__(self) -> None:
        for name, value in self.given().items():
            if name in _SIZES:
                object.__setattr__(self, name, _checked_size(name, value))
            elif name in _FLAGS and not isinstance(value, bool):
                raise ScheduleError(f"the schedule's {name} must be true or false, not {value!r}")
            elif name in _WORDS and value not in _WORDS[name]:
                raise ScheduleError(f"the schedule's {name} cannot be {value!r}; {suggest(str(value), _WORDS[name])}")

    def given(self) -> dict[str, Any]:
        """Returns the choices that are fixed, by name."""
        return {name: value for name, value in vars(self).items() if value is not None}

    def __repr__(self) -> str:
        return "Schedule(" + ", ".join(f"{name}={value!r}" for name, value in self.given().items()) + ")"

    @property
    def cluster_shape(self) -> tuple[int, int, int] | None:
        """The declared cluster, or None."""
        return triple(self.cluster) if self.cluster else None

    @property
    def wants_copies(self) -> bool:
        """Whether its choices call for bulk copies."""
        has_stages = (self.stages or 1) > 1 and self.memory != "cached"
        return bool(self.tma) or self.memory in ("shared", "ring") or has_stages

    def overriding(self, base: Schedule) -> Schedule:
        """Returns these choices, with those of `base` where they are open."""
        return replace(base, **self.given())

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any]) -> Schedule:
        """Returns the schedule with these choices. An unknown name is an error."""
        known = [field.name for field in fields(cls)]
        for name in values:
            if name not in known:
                raise ScheduleError(f"a schedule has no choice '{name}'; {suggest(name, known)}")
        return cls(**values)

    @classmethod
    def from_attribute(cls, values: Any, where: ir.Operation) -> Schedule:
        """Returns the schedule that a `red.schedule` dictionary gives. Errors point at the op `where`."""
        if not isinstance(values, dict):
            raise refuse(where, "'red.schedule' must be a dictionary, such as {cluster = 4, threads = 256}")
        try:
            return cls.from_mapping({name: value for name, value in values.items() if name != "why"})
        except ScheduleError as error:
            raise refuse(where, error.cause) from None

    @classmethod
    def parse(cls, text: str) -> Schedule:
        """Reads the command line's form: `cluster=4,threads=64x4,tma=true`."""
        values: dict[str, Any] = {}
        for item in filter(str.strip, text.split(",")):
            name, equals, word = (part.strip() for part in item.partition("="))
            name = name.replace("-", "_")
            if not equals or name in values:
                raise ScheduleError(f"'{item}' is not a new name=value; write a schedule as cluster=4,threads=64x4")
            sizes = word.lower().split("x")
            if name in _FLAGS:
                values[name] = {"true": True, "1": True, "false": False, "0": False}.get(word.lower(), word)
            elif all(size.isdecimal() for size in sizes):
                values[name] = int(word) if len(sizes) == 1 else tuple(map(int, sizes))
            else:
                values[name] = word
        return cls.from_mapping(values)


def triple(size: int | tuple[int, ...]) -> tuple[int, int, int]:
    x, y, z = (*((size,) if isinstance(size, int) else size), 1, 1)[:3]
    return x, y, z


def as_schedule(value: Schedule | str | None) -> Schedule:
    if isinstance(value, str):
        return Schedule.parse(value)
    if not isinstance(value, Schedule | None):
        raise ScheduleError(f"schedule= takes an rs.Schedule, not a {type(value).__name__}")
    return value or Schedule()


def _checked_size(name: str, value: Any) -> int | tuple[int, ...]:
    least, most_entries = _SIZES[name]

    def fits(size: Any, least: int) -> bool:
        return isinstance(size, (int, numbers.Integral)) and not isinstance(size, bool) and least <= int(size) < 2**31

    if fits(value, least):
        return int(value)
    if isinstance(value, tuple | list) and 0 < len(value) <= most_entries and all(fits(size, 1) for size in value):
        return tuple(map(int, value))
    or_tuple = f", or up to {most_entries} positive sizes" if most_entries else ""
    raise ScheduleError(f"the schedule's {name} must be an integer from {least} to 2^31 - 1{or_tuple}, not {value!r}")
