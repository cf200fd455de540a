"""Column partials: one accumulator for each column that a thread owns, kept across all of its block's rows."""

from __future__ import annotations

from collections.abc import Sequence

from redsched.passes.emit import levels
from redsched.passes.emit.control import branch
from redsched.passes.emit.frame import Frame
from redsched.passes.emit.scopes import TileScope
from redsched.passes.emit.tiles import Reach

from redsched.dialect.lowered.values import Val
from redsched.dialect.reductions.combiners import Fold, Portion
from redsched.kernels.body import Store


class Partials:
    def __init__(self, frame: Frame, reaches: Sequence[Reach]) -> None:
        self.frame = frame
        self._folds = {store: self._fold(store) for store in frame.phase.partials}
        self.values = {(store, r.offset): fold.identity()[0] for store, fold in self._folds.items() for r in reaches}

    def _fold(self, store: Store) -> Fold:
        assert store.fold is not None
        (dtype,) = store.fold.accumulator_types(store.value.dtype, self.frame.phase.index_type)
        fold = store.fold.combiner([dtype.mlir], self.frame.domain.vector)
        assert isinstance(fold, Fold)
        return fold

    def add(self, stores: Sequence[Store], scope: TileScope) -> None:
        """Columns past the row's end gather nonsense, and are never stored."""
        keys = [(store, scope.tile.reach.offset) for store in stores]
        terms, before = [scope.term(store.value) for store in stores], [self.values[key] for key in keys]

        def added() -> list[Val]:
            return list(map(self._added, stores, terms, before))

        # With one row a block, the loop ends before any thread runs out of rows.
        self.values.update(zip(keys, branch(scope.row.live, added, before) if self._shares_block else added()))

    def _added(self, store: Store, term: Portion, total: Val) -> Val:
        fold = self._folds[store]
        if fold.adds and term.factors:
            return term.factors[0].apply("math.fma", term.factors[1], total)
        return fold.combine(total, term.value)

    @property
    def _shares_block(self) -> bool:
        return self.frame.domain.rows_per_block > 1

    def store(self, scopes: Sequence[TileScope]) -> None:
        """Merges the rows of the block, and stores the result."""
        frame, domain = self.frame, self.frame.domain
        for count, (store, scope) in enumerate((store, scope) for store in self._folds for scope in scopes):
            value = self.values[store, scope.tile.reach.offset]
            if self._shares_block:  # the two sets of slots are used alternately
                slots = frame.shared.offset(frame.memory.partial_slots + count % 2 * frame.memory.partial_pitch)
                assert store.fold is not None
                (value,) = levels.reduce_in_block(store.fold, (value,), domain.layout.transposed, slots)
            scope.write(store, self._folds[store].finish((value,))[0], frame.thread_row.eq(0))
