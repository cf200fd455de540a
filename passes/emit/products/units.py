"""The three ways to multiply tiles, which all give the same fragments: `wgmma`, `mma.sync`, and plain FMAs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from redsched.passes.emit import nvvm
from redsched.passes.emit.control import loop
from redsched.passes.emit.floats import element_of
from redsched.passes.emit.products.fragments import OCTET, PAIR, Fragment, granule_address

from redsched.dialect.lowered import tensor_ptx
from redsched.dialect.lowered.values import Val, constant, elements
from redsched.kernels.access import WIDEST_ACCESS
from redsched.kernels.tiling import LINE_BYTES, PANEL_ALIGN, QUAD, STEP_BYTES, WARP_ROWS, WARPGROUP_ROWS, Tile
from redsched.target import WARP


class Matrix(NamedTuple):
    """A part of a tile in shared memory, which begins `first` rows or columns along its side."""

    tile: Tile
    start: Val
    first: int = 0


class Unit(ABC):
    """`warp` counts the workers' warps, and `lane` a warp's threads."""

    def __init__(self, warp: Val, lane: Val) -> None:
        self.warp, self.lane = warp, lane

    @abstractmethod
    def first(self, totals: Fragment, adds: Val, of_rows: Matrix, of_columns: Matrix) -> Fragment:
        """Returns the scores from the whole depth of `of_columns`, on top of the totals if the i1 `adds` holds."""

    @abstractmethod
    def second(self, totals: Fragment, pairs: Sequence[Sequence[Val]], of_columns: Matrix) -> Fragment:
        """Returns the totals plus a second product, whose first factor is these pairs of each of a thread's rows."""


def _element(matrix: Matrix) -> str:
    return "tf32" if matrix.tile.factor.dtype.itemsize == 4 else matrix.tile.factor.dtype.mlir


def _words(pairs: Sequence[Sequence[Val]]) -> list[list[Val]]:
    """Returns, for each 16 columns, a thread's 4 words of a first factor. They are just those that its scores gave."""
    return [
        [row[first + half].bits_as("i32", 0) for half in range(2) for row in pairs]
        for first in range(0, len(pairs[0]), 2)
    ]


class Wgmma(Unit):
    """Its results are there only after `nvvm.wait_for_products`."""

    def first(self, totals: Fragment, adds: Val, of_rows: Matrix, of_columns: Matrix) -> Fragment:
        tile, turned = of_rows.tile, (of_rows.tile.factor.is_turned, of_columns.tile.factor.is_turned)
        stride = tile.panel_bytes if turned[0] else WARPGROUP_ROWS * LINE_BYTES
        own = of_rows._replace(start=of_rows.start.offset(self.warp // (WARPGROUP_ROWS // WARP_ROWS) * stride))
        text, flag = tensor_ptx.wgmma(2 * len(totals), _element(own), False, turned), adds.cast("arith.extui", "i32")
        step = STEP_BYTES // tile.factor.dtype.itemsize
        pairs = [
            (_descriptor(own, 0, at), _descriptor(of_columns, 0, at)) for at in range(0, of_columns.tile.depth, step)
        ]
        nvvm.fence_products()
        for number, descriptors in enumerate(pairs):
            totals = nvvm.wgmma(text, totals, [*descriptors, flag.like(1) if number else flag])
        return totals

    def second(self, totals: Fragment, pairs: Sequence[Sequence[Val]], of_columns: Matrix) -> Fragment:
        is_transposed = not of_columns.tile.factor.is_turned  # since it is summed along its side
        text = tensor_ptx.wgmma(2 * len(totals), _element(of_columns), True, (False, is_transposed))
        operands = [[*words, _descriptor(of_columns, 2 * OCTET * n, 0)] for n, words in enumerate(_words(pairs))]
        nvvm.fence_products()
        for each in operands:
            totals = nvvm.wgmma(text, totals, [*each, constant(1, "i32")])
        return totals


def _descriptor(matrix: Matrix, along: int, down: int) -> Val:
    """Describes a matrix from some place along its side and down its depth on."""
    tile, along = matrix.tile, matrix.first + along
    line, place = (down, along) if tile.factor.is_turned else (along, down)
    panel, within = divmod(place * tile.factor.dtype.itemsize, LINE_BYTES)
    # Addresses and steps count 16 bytes. The first step is from one panel to the next, and the second over 8 lines.
    low = (matrix.start.cast("llvm.ptrtoint", "i32") >> 4 & 0x3FFF) + (
        (panel * tile.panel_bytes + line * LINE_BYTES + within) // 16 + (tile.panel_bytes // 16 << 16)
    )
    return low.cast("arith.extui", "i64") | (PANEL_ALIGN // 16 << 32 | tensor_ptx.DESCRIPTOR_SWIZZLE_128)


class Mma(Unit):
    def _load(self, matrix: Matrix, along: Val, down: Val, count: int, is_summed_along: bool = False) -> list[Val]:
        """Loads `count` blocks of 8 lines and 16 bytes. Each 8 lanes give the corner of one, in elements."""
        tile, along = matrix.tile, along + matrix.first
        line, place = (down, along) if tile.factor.is_turned else (along, down)
        granule = place // (WIDEST_ACCESS // tile.factor.dtype.itemsize)
        address = granule_address(matrix.start, tile, line + self.lane % OCTET, granule)
        return nvvm.load_matrices(address, count, tile.factor.is_turned != is_summed_along)

    def first(self, totals: Fragment, adds: Val, of_rows: Matrix, of_columns: Matrix) -> Fragment:
        half, block = WIDEST_ACCESS // of_rows.tile.factor.dtype.itemsize, self.lane // OCTET
        totals, text = [adds.select(each, 0.0) for each in totals], tensor_ptx.mma(_element(of_rows))
        for at in range(0, of_columns.tile.depth, 2 * half):
            a = self._load(of_rows, self.warp * WARP_ROWS + block % 2 * OCTET, block // 2 * half + at, 4)
            for first in range(0, len(totals), 8):
                b = self._load(of_columns, block // 2 * OCTET + 2 * first, block % 2 * half + at, 4)
                for place, words in ((first, b[:2]), (first + 4, b[2:])):
                    totals[place : place + 4] = nvvm.mma(text, [*a, *words], totals[place : place + 4])
        return totals

    def second(self, totals: Fragment, pairs: Sequence[Sequence[Val]], of_columns: Matrix) -> Fragment:
        totals, text, block = list(totals), tensor_ptx.mma(_element(of_columns)), self.lane // OCTET % 2
        for number, words in enumerate(_words(pairs)):
            for place in range(0, len(totals), 4):
                b = self._load(of_columns, (block + 2 * number) * OCTET, block.like(2 * place), 2, is_summed_along=True)
                totals[place : place + 4] = nvvm.mma(text, [*words, *b], totals[place : place + 4])
        return totals


class Fma(Unit):
    """Each value that a thread loads serves both its rows, or all its columns."""

    def first(self, totals: Fragment, adds: Val, of_rows: Matrix, of_columns: Matrix) -> Fragment:
        dtype, row = of_rows.tile.factor.dtype, self.warp * WARP_ROWS + self.lane // QUAD
        lanes, column = WIDEST_ACCESS // dtype.itemsize, self.lane % QUAD * PAIR + of_columns.first

        def add_granule(granule: Val, totals: list[Val]) -> list[Val]:
            def read(matrix: Matrix, line: Val, further: int) -> list[Val]:
                address = granule_address(matrix.start, matrix.tile, line, granule).offset(further * LINE_BYTES)
                return elements(address.load(element_of(dtype), lanes))

            rows = [read(of_rows, row, each) for each in (0, OCTET)]
            for first in range(0, len(totals), 4):
                for side in range(PAIR):
                    factors = read(of_columns, column + side, 2 * first)
                    for place, values in zip((first + side, first + PAIR + side), rows):
                        for a, b in zip(values, factors):
                            totals[place] = a.apply("math.fma", b, totals[place])
            return totals

        stop = constant(of_columns.tile.depth // lanes, "i32")
        return loop(stop.like(0), stop, 1, [adds.select(each, 0.0) for each in totals], add_granule)

    def second(self, totals: Fragment, pairs: Sequence[Sequence[Val]], of_columns: Matrix) -> Fragment:
        """A thread takes the pairs of each thread of its quad in turn."""
        tile, dtype, own = of_columns.tile, of_columns.tile.factor.dtype, self.lane % QUAD

        def add_pairs(distance: Val, totals: list[Val]) -> list[Val]:
            for number, both in enumerate(zip(*pairs)):
                rows = [elements(nvvm.butterfly(each, distance, own.like(-1))) for each in both]
                for side in range(PAIR):
                    line = (own ^ distance) * PAIR + side
                    for first in range(0, len(totals), 4):
                        byte = (own * PAIR + 2 * first) * dtype.itemsize
                        address = granule_address(of_columns.start, tile, line, byte // WIDEST_ACCESS)
                        further = byte % WIDEST_ACCESS + (of_columns.first + number * OCTET) * LINE_BYTES
                        factors = elements(address.offset(further).load(element_of(dtype), PAIR))
                        for place in range(4):
                            a, b = rows[place // PAIR][side], factors[place % PAIR]
                            totals[first + place] = a.apply("math.fma", b, totals[first + place])
            return totals

        return loop(own.like(0), own.like(QUAD), 1, totals, add_pairs)


def worker_place(thread: Val) -> tuple[Val, Val]:
    """Returns a worker's warp, as a value that the compiler knows to be the same in all its lanes, and its lane."""
    return nvvm.from_first_lane(thread // WARP), thread % WARP
