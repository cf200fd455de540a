"""The pieces of work that a block takes, one after another. Its loaders and its workers walk them alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from redsched.passes.emit import nvvm
from redsched.passes.emit.control import loop
from redsched.passes.emit.frame import Frame

from redsched.dialect.lowered.values import Val, constant
from redsched.kernels.graph import Node
from redsched.kernels.products import depth_of

_FULL_ENOUGH = 15 / 16  # of the blocks, that one wave of pieces must keep busy


class Piece(NamedTuple):
    """One tile of rows, with the tiles of columns from `start` up to `stop`. All are i32."""

    number: Val
    batch: Val
    first_row: Val  # within its batch
    row_tile: Val  # among those of all batches
    first_of_row: Val  # the number of the first piece with these rows
    start: Val
    stop: Val


class Pieces:
    """Neighbouring blocks take other rows of the same columns, so that they find those in the L2 cache."""

    def __init__(self, frame: Frame) -> None:
        assert frame.domain.tiles is not None
        self.frame, self.tiles, self.tiling = frame, frame.domain.tiles, frame.domain.tiles.tiling
        products, rows, columns = self.tiling.products, self.tiling.rows, self.tiling.columns
        self.batch_rows = frame.wide(products.batch_rows).resize("i32")
        self.width = frame.wide(products.columns).resize("i32")
        self.tiles_in_batch = (self.batch_rows + (rows - 1)) // rows
        self._row_tiles = self.tiles_in_batch * frame.wide(products.batches).resize("i32")
        self._column_tiles = (self.width + (columns - 1)) // columns
        self.spread = self._spread().min(self._column_tiles).max(1)

    def _spread(self) -> Val:
        tiles, blocks = self._row_tiles.max(1), self.tiles.blocks
        if min(self.tiles.spread, self.tiles.most_pieces) == 1:
            return constant(1, "i32")
        spread = (tiles.like(self.tiles.most_pieces) // tiles).min(self.tiles.spread)
        if self.frame.phase.rows.static:
            return spread
        at_once = tiles.like(blocks) // tiles
        return (at_once * tiles).gt(int(_FULL_ENOUGH * blocks)).select(at_once.min(spread), spread)

    def for_each(self, carried: Sequence[Val], body: Callable[[Piece, list[Val]], Sequence[Val]]) -> list[Val]:
        """Builds the loop over this block's pieces."""

        def take(number: Val, values: list[Val]) -> Sequence[Val]:
            tile, rest = number % self.tiles_in_batch, number // self.tiles_in_batch
            part, batch = rest % self.spread, rest // self.spread
            size, longer = self._column_tiles // self.spread, self._column_tiles % self.spread
            start, stop = (each * size + each.min(longer) for each in (part, part + 1))
            first = number - part * self.tiles_in_batch
            return body(
                Piece(number, batch, tile * self.tiling.rows, batch * self.tiles_in_batch + tile, first, start, stop),
                values,
            )

        return loop(nvvm.read("ctaid.x"), self._row_tiles * self.spread, self.tiles.blocks, carried, take)

    def row(self, piece: Piece, within: Val) -> Val:
        """Returns the kernel's row that has some number within the piece's batch."""
        return (piece.batch * self.batch_rows + within).resize("i64")

    def steps(self, node: Node) -> Val:
        """Returns how many stages the depth of a product takes."""
        step = self.tiling.depth_of_tile(node)
        return ((self.frame.wide(depth_of(node)) + (step - 1)) // step).resize("i32")
