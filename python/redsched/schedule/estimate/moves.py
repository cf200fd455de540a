"""The loads and stores of each sweep, added up. Hundreds of schedules that differ only in their counts share these."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from redsched.kernels.access import Access
from redsched.kernels.masks import WINDOW_FROM
from redsched.kernels.phase import Phase, Sweep
from redsched.schedule.estimate.accesses import TileCost
from redsched.schedule.estimate.geometry import Geometry


class Cost(NamedTuple):
    """The instructions of a thread, and the cache lines that a warp's instructions touch."""

    instructions: float
    lines: float


class SweepMoves(NamedTuple):
    """What one sweep moves."""

    per_tile: Cost
    per_iteration: Cost  # the loads of inner folds, which the tiles of an iteration share
    per_cached_tile: Cost  # what caching adds. The first sweep also stores a tile, and later ones load it from there.
    words: float  # the registers that one tile's loads take
    addresses: float
    waits: bool  # whether it loads rows that were not staged ahead of it
    finds_cached: bool  # whether an earlier sweep has cached all of those
    takes_staged: bool  # whether it loads rows that were staged
    stages_again: bool  # whether an earlier sweep took some too


class Moves:
    """Depends only on a schedule's vector, axis, run and memory, its threads abreast, and whether blocks share a row.

    `costs` has the cost of each access by its id, and `placed` the loads that are kept in that memory.
    """

    def __init__(self, phase: Phase, shape: Geometry, costs: dict[int, TileCost], placed: list[Access]) -> None:
        self._costs, self._run, self._rows = costs, shape.run, set(map(id, phase.row_loads))
        self._cached = set(map(id, placed)) if shape.memory == "cached" else set()
        self._staged = set(map(id, placed)) - self._cached
        self._held = set(self._staged) if shape.memory == "registers" else set()
        self._held |= {id(each) for each in phase.loads if phase.partials and each.column_part and not each.by_row}

        self.once = self._total(id(each) for each in phase.accesses if not (each.column_part or each.is_looped))
        self.held = self._total(self._held & self._staged)  # for each tile of the rows that stay in registers
        self.held_words = sum(costs[key].words for key in self._held)
        self.loads_ahead = bool(self._staged)
        self.sweeps: dict[int, SweepMoves] = {}  # those that run, by their numbers
        seen: set[int] = set()
        for number, sweep in enumerate(phase.sweeps):
            if shape.sharing > 1 or not sweep.only_finds_prefixes:
                self.sweeps[number] = self._of_sweep(sweep, seen)
                seen |= set(map(id, sweep.loads)) - self._held

    def _total(self, keys: Iterable[int]) -> Cost:
        costs = [self._costs[key] for key in keys]
        return Cost(sum(cost.instructions for cost in costs), sum(cost.lines for cost in costs))

    def _of_sweep(self, sweep: Sweep, seen: set[int]) -> SweepMoves:
        """`seen` has the loads of the sweeps before it."""
        costs, loaded = self._costs, set(map(id, sweep.loads)) - self._held
        stored = [id(store.access) for store in sweep.stores if not store.fold]
        shares = {id(each): _own_share(each, sweep.loads, self._run) for each in sweep.loads if id(each) in loaded}
        cached, waited = loaded & self._cached, (loaded & self._rows) - self._staged
        spared = self._total(cached & seen)
        addresses = sum(share * costs[key].addresses for key, share in shares.items())
        return SweepMoves(
            per_tile=self._total([*loaded, *stored]),
            per_iteration=self._total(map(id, sweep.looped_row_loads)),
            per_cached_tile=Cost(
                len(cached) - spared.instructions, sum(costs[key].words for key in cached) - spared.lines
            ),
            words=sum(share * costs[key].words for key, share in shares.items()),
            addresses=addresses + sum(costs[key].addresses for key in stored),
            waits=bool(waited),
            finds_cached=waited <= seen & self._cached,
            takes_staged=bool(loaded & self._staged),
            stages_again=bool(seen & self._staged),
        )


def _own_share(access: Access, loads: list[Access], run: int) -> float:
    """Returns the share of a window's loads that the other columns of a thread's run have not made already."""
    places = sum(each.buffer == access.buffer and bool(each.column_part) for each in loads)
    return (run + places - 1) / (run * places) if places >= WINDOW_FROM else 1
