"""The loops of a phase with products, read as a tiling; and the memory and the launch that follow from those."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mlir import ir

from redsched.dialect.diagnostics import refuse
from redsched.dialect.ops.loops import CLUSTER_INDICES
from redsched.dialect.shapes.extents import round_up
from redsched.dialect.shapes.formulas import formula, to_map
from redsched.dialect.syntax import attribute, attributes, users
from redsched.kernels.phase import Phase
from redsched.kernels.products import LARGEST_COORDINATE, depth_of
from redsched.kernels.tiling import QUAD, TENSOR_MAP_BYTES, Tiling
from redsched.loops.loop import Loop
from redsched.plan import Formula
from redsched.target import MAX_GRID, Target

_NESTS = {
    "rows": ("serial", "blockIdx.x", "fragment"),
    "columns": ("piece", "serial", "unroll", "fragment"),
    "depth": ("serial", "fragment"),
}


class Tiles:
    """A phase's `tiling`, and how its work is dealt out.

    A *piece* is one tile of rows with some of its tiles of columns. Each of the `blocks` takes one piece after another.
    A row has `spread` pieces, or fewer if there would be more than `most_pieces` in all.
    """

    def __init__(self, op: ir.Operation, phase: Phase, loops: Sequence[Loop]) -> None:
        self._op, self.phase, extents = op, phase, {}
        assert self.phase.products is not None
        for role in _NESTS:
            own = [loop for loop in loops if loop.role == role and (loop.to, loop.extent) != (CLUSTER_INDICES[0], 1)]
            if tuple(loop.to for loop in own) != _NESTS[role]:
                raise refuse(op, f"the {role} of a product are bound to {', '.join(_NESTS[role])}, in that order")
            extents[role] = [loop.extent or 1 for loop in own]
        (_, self.blocks, rows), (self.spread, _, groups, columns), (_, step) = extents.values()
        rings = {attribute(ring, "for"): attribute(ring, "stages") for ring in users(op.result, "red.ring")}
        if "columns" not in rings or len(rings) < len(users(op.result, "red.ring")):
            raise refuse(op, "a phase with products has one 'red.ring' for its columns, and at most one for its rows")
        target, stages = Target.load(phase.function.op.parent), (rings["columns"], rings.get("rows", 0))
        has_copies = "tensor_copies" in op.attributes
        self.tiling = Tiling(self.phase.products, target, rows, groups * columns, groups, step, *stages, has_copies)
        self.most_pieces = attribute(op, "pieces", 1)

    def check(self) -> None:
        """Raises a located error if the phase cannot be lowered."""
        problem = self.tiling.problem()
        if self.phase.width > LARGEST_COORDINATE - self.tiling.columns:
            problem = "a product has fewer than 2^31 columns"
        elif max(self.blocks, self.most_pieces) > MAX_GRID[1]:
            problem = f"a product has at most {MAX_GRID[1]} blocks, and as many 'pieces'"
        elif users(self._op.result, "red.place") or attributes(self._op).keys() & {
            "joins",
            "overlaps",
            "preferred_cluster",
        }:
            problem = "a phase with products has no 'red.place', and no 'joins', 'overlaps' or 'preferred_cluster'"
        if problem:
            raise refuse(self._op, problem)

    @property
    def merges(self) -> bool:
        """Whether the pieces of a row may have totals to merge."""
        return min(self.spread, self.most_pieces) > 1 and bool(self.phase.reductions or self.tiling.products.second)

    @property
    def total_words(self) -> int:
        """The 32-bit words that a thread's totals take in the workspace, with room to align each value."""
        phase = self.phase
        types = [
            each for node in phase.reductions for each in node.detail.accumulator_types(node.dtype, phase.index_type)
        ]
        kept = [
            round_up(depth_of(node).factor, 8) // QUAD * node.dtype.itemsize for node in self.tiling.products.second
        ]
        return 2 * (sum(each.itemsize for each in types) + sum(kept)) // 4

    @property
    def counter_bytes(self) -> int:
        """The workspace begins with a counter for each thread of each tile of rows that has several pieces."""
        return 4 * self.tiling.workers * (self.most_pieces // 2) if self.merges else 0

    @property
    def totals_end(self) -> int:
        """Those pieces' totals follow. After them come each block's tensor maps, at the next multiple of their size."""
        return self.counter_bytes + (
            4 * self.total_words * self.tiling.workers * self.most_pieces if self.merges else 0
        )

    @property
    def scratch_bytes(self) -> int:
        maps = len(self.tiling.copied) * self.blocks
        return self.totals_end + (maps + bool(maps)) * TENSOR_MAP_BYTES

    def launch(self) -> dict[str, Any]:
        """Returns the grid of its `red.launch`."""
        products = self.tiling.products
        tiles: Formula = "*", formula(products.batches), ("ceildiv", formula(products.batch_rows), self.tiling.rows)
        grid = to_map([("*", tiles, self.spread), 1, 1], self.phase.function.symbols)
        return {"grid": grid, "max_grid": (self.blocks, 1, 1)}

    def summary(self) -> list[str]:
        """Returns what `explain()` says of the products."""
        tiling, lines = self.tiling, []
        for node in tiling.products.all:
            kind = "a first product of depth" if node in tiling.products.first else "a second product that keeps"
            lines.append(f"{kind} {depth_of(node)} is computed by {tiling.unit(node)}, from {node.operands[0].dtype}")
        for tile in tiling.tiles:
            name = tile.factor.node.detail.buffer.name if tile.factor.node.op == "load" else "a computed factor"
            how = "tensor copies" if tiling.is_copied(tile) else "a warpgroup's own loads"
            stages = tiling.row_stages if tile in tiling.row_load.tiles else tiling.stages
            lines.append(f"{name} comes in tiles of {tile.side} x {tile.depth}, by {how}, {stages} at a time")
        if self.merges:
            lines.append(f"few rows are cut into up to {self.spread} pieces, and the last to end merges their totals")
        return lines

    @property
    def max_rows(self) -> int:
        """Tiles and pieces are counted in 32 bits."""
        return LARGEST_COORDINATE - self.tiling.rows - self.blocks
