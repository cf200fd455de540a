"""How a kernel with products cuts its factors into tiles, and how those lie in shared memory.

A tile is made of *panels*. Each has lines of 128 bytes along the factor's contiguous axis, and in line i the 16 bytes
number g lie at place g xor (i mod 8). Tensor copies write that layout and tensor cores read it, without bank conflicts.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from redsched.dialect.shapes.extents import round_up
from redsched.kernels.graph import Node
from redsched.kernels.products import Factor, Products, depth_of, kept_words
from redsched.target import REGISTERS_PER_SM, WARP, Target

LINE_BYTES, PANEL_ALIGN = 128, 1024
MOST_LINES = 256  # of one tensor copy, and the most columns of one instruction of a warpgroup
STEP_BYTES = 32  # of depth, in one instruction of a tensor core
WARPGROUP, WARP_ROWS, QUAD = 128, 16, 4  # Each row of a warp is held by a quad of threads, and each thread has 2 rows.
WARPGROUP_ROWS = WARP_ROWS * WARPGROUP // WARP
TENSOR_MAP_BYTES, TURN_BYTES = 128, 8
WGMMA, MMA, FMA = "wgmma", "mma.sync", "FMA"
VECTOR_LOADERS, VECTOR_STAGES, _MOST_VECTORS = 2 * WARP, 4, 8
_COPYING_REGISTERS, _MOST_REGISTERS = 24, 255


class Tile(NamedTuple):
    """`side` rows or columns of a factor, and `depth` elements of each. Those beyond its ends are 0."""

    factor: Factor
    side: int
    depth: int

    @property
    def lines(self) -> int:
        return self.depth if self.factor.is_turned else self.side

    @property
    def line_bytes(self) -> int:
        """Those of a whole line, through all panels."""
        return (self.side if self.factor.is_turned else self.depth) * self.factor.dtype.itemsize

    @property
    def panels(self) -> int:
        return -(-self.line_bytes // LINE_BYTES)

    @property
    def panel_bytes(self) -> int:
        return self.lines * LINE_BYTES

    @property
    def size(self) -> int:
        return self.panels * self.panel_bytes


class Load(NamedTuple):
    """The tiles that one stage of a ring holds at a time, with the offset of each."""

    tiles: dict[Tile, int]
    size: int

    @classmethod
    def of(cls, tiles: Iterable[Tile]) -> Load:
        offsets, end = {}, 0
        for tile in dict.fromkeys(tiles):
            offsets[tile], end = end, end + tile.size
        return cls(offsets, end)


@dataclass(frozen=True)
class Tiling:
    """A block takes `rows` rows, and then `columns` columns at a time, in `groups` that follow each other closely.

    One warpgroup loads tiles into a ring of `stages`, each with up to `step` of the depth. The other warps compute.
    With `row_stages`, the rows' factors are loaded only once, into a ring of their own.
    """

    products: Products
    target: Target
    rows: int
    columns: int
    groups: int
    step: int
    stages: int
    row_stages: int
    has_copies: bool

    def unit(self, node: Node) -> str:
        """Returns what computes a product."""
        if node.operands[0].dtype.itemsize > 2 and not node.detail:
            return FMA
        return WGMMA if self.target.chip == "sm_90a" else MMA

    @property
    def units(self) -> set[str]:
        return set(map(self.unit, self.products.all))

    @property
    def workers(self) -> int:
        """The threads that compute."""
        return self.rows // WARP_ROWS * WARP

    @property
    def threads(self) -> int:
        return WARPGROUP + self.workers

    @cached_property
    def is_shallow(self) -> bool:
        """Whether one stage holds all that a tile of columns needs."""
        depths = [depth_of(node).static for node in self.products.first]
        return not depths or (bool(self.row_stages) and all(depth and depth <= self.step for depth in depths))

    def depth_of_tile(self, node: Node) -> int:
        """Returns how much of a product's depth one stage holds."""
        depth, least = depth_of(node).static or self.step, max(8, STEP_BYTES // node.operands[0].dtype.itemsize)
        return round_up(depth if node in self.products.second else min(depth, self.step), least)

    def of_rows(self, node: Node) -> Tile:
        step = self.depth_of_tile(node)
        depth = round_up(depth_of(node).factor, step) if self.row_stages else step
        return Tile(self.products.of_rows[node], self.rows, depth)

    def of_columns(self, node: Node) -> Tile:
        return Tile(self.products.of_columns[node], self.columns, self.depth_of_tile(node))

    @cached_property
    def row_load(self) -> Load:
        return Load.of(map(self.of_rows, self.products.first if self.row_stages else ()))

    def load(self, node: Node) -> Load:
        """Returns what the stage holds from which a product takes its columns."""
        if self.is_shallow:
            return Load.of(map(self.of_columns, self.products.all))
        is_streamed = node in self.products.first and not self.row_stages
        return Load.of([self.of_rows(node), self.of_columns(node)] if is_streamed else [self.of_columns(node)])

    @cached_property
    def stage_bytes(self) -> int:
        return max(self.load(node).size for node in self.products.all)

    @cached_property
    def tiles(self) -> list[Tile]:
        loads = self.row_load, *map(self.load, self.products.all)
        return list(dict.fromkeys(tile for load in loads for tile in load.tiles))

    def is_copied(self, tile: Tile) -> bool:
        """Whether tensor copies bring it, and not the threads that load."""
        return self.has_copies and tile.factor.tensor_map is not None and tile.lines <= MOST_LINES

    @cached_property
    def copied(self) -> list[Tile]:
        return list(filter(self.is_copied, self.tiles))

    @property
    def loaders(self) -> int:
        """The threads that take part in loading. One starts all tensor copies."""
        return 1 if self.copied == self.tiles else WARPGROUP

    @cached_property
    def vectors(self) -> dict[Node, int]:
        """The vectors that idle loaders put into a ring of their own, with the offset of each in a stage.

        A worker has too few registers to hide the latency of global memory.
        """
        chosen = self.products.vectors[:_MOST_VECTORS] if self.loaders == 1 else []
        chosen.sort(key=lambda node: -node.dtype.itemsize)  # which keeps each aligned
        sizes = (self.columns * node.dtype.itemsize for node in chosen)
        return dict(zip(chosen, itertools.accumulate(sizes, initial=0)))

    @property
    def turns(self) -> int:
        """The number of warpgroups that take turns to find their exponentials, or 0."""
        has_turns = self.products.sums_exponentials and self.units == {WGMMA} and self.workers > WARPGROUP
        return self.workers // WARPGROUP if has_turns else 0

    @property
    def rings(self) -> dict[str, tuple[int, int]]:
        """The number of stages of each ring that it has, and the bytes of one. Each turn has a stage too."""
        of_vectors = sum(self.columns * node.dtype.itemsize for node in self.vectors)
        rings = {
            "columns": (self.stages, self.stage_bytes),
            "rows": (self.row_stages, self.row_load.size),
            "vectors": (VECTOR_STAGES, round_up(of_vectors, TENSOR_MAP_BYTES)),
            "turns": (self.turns, WARPGROUP * TURN_BYTES),
        }
        return {name: each for name, each in rings.items() if all(each)}

    @property
    def shared_bytes(self) -> int:
        rings = sum(stages * (size + 16) for stages, size in self.rings.values())
        return rings + len(self.copied) * TENSOR_MAP_BYTES

    @property
    def accumulators(self) -> int:
        """The registers of a thread that hold the results of products."""
        scores = sum(self.columns * node.dtype.itemsize // 4 for node in self.products.first)
        return (scores + kept_words(self.products.second)) * 2 // QUAD

    @property
    def registers(self) -> tuple[int, int]:
        """The most registers of a thread that loads, and of one that computes. The former give away what they can."""
        groups = -(-self.threads // WARPGROUP)
        even = min(_MOST_REGISTERS, REGISTERS_PER_SM // (groups * WARPGROUP) // 8 * 8)
        if self.loaders > 1 or self.workers % WARPGROUP or groups < 3:
            return even, even
        most = (even * groups - _COPYING_REGISTERS - 8) // (groups - 1) // 8 * 8
        return even * groups - most * (groups - 1), most

    def problem(self) -> str | None:
        """Returns why no kernel can have this tiling, if that is so."""
        first, group = self.products.first, self.columns // self.groups
        rows = WARPGROUP_ROWS if WGMMA in self.units else WARP_ROWS
        line = max((LINE_BYTES // node.operands[0].dtype.itemsize for node in first), default=1)
        is_turned = any(factor.is_turned for factor in self.products.of_columns.values())
        least = LINE_BYTES // 2 if is_turned and self.groups > 1 else WARP_ROWS
        if self.rows % rows or self.rows > MOST_LINES:
            return f"a block takes a multiple of {rows} rows, up to {MOST_LINES}, not {self.rows}"
        if self.columns % (least * self.groups) or self.columns > MOST_LINES:
            return f"a tile has up to {MOST_LINES} columns, and each group a multiple of {least}, not {group}"
        if self.step % line or self.step > MOST_LINES:
            return f"a stage holds a multiple of {line} of the depth, up to {MOST_LINES}, not {self.step}"
        if self.row_stages and not (first and all(depth_of(node).static for node in first)):
            return "only the rows of a first product with a constant depth can stay in shared memory"
        if self.groups > 1 and not self.is_shallow:
            return "a tile has several groups only if the rows stay in shared memory, and a stage holds the whole depth"
        if self.stages < 2:
            return "the ring of a product has at least 2 stages"
        if self.has_copies and not has_tensor_copies(self.target):
            return f"{self.target.chip} cannot describe a tensor copy within a kernel"
        if self.shared_bytes > self.target.shared_per_block:
            room = f"{self.target.chip} has {self.target.shared_per_block}"
            return f"it needs {self.shared_bytes} bytes of shared memory, and {room}"
        if self.accumulators + 32 > self.registers[1]:
            return f"its products take {self.accumulators} of the {self.registers[1]} registers that a thread can have"
        widest = max([group * bool(first), *(depth_of(node).factor for node in self.products.second)]) * 2 // QUAD
        if WGMMA in self.units and widest + 32 > REGISTERS_PER_SM // self.threads:
            return f"one instruction has {widest} accumulators, too many for the registers that a thread starts with"
        return None


def has_tensor_copies(target: Target) -> bool:
    return target.chip in ("sm_90a", "sm_100a")
