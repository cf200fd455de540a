"""A tensor core's layout of a tile, and the values of a kernel in that layout.

A warp has 16 rows. Its lane 4 r + q holds rows r and r + 8, and of each 8 columns those numbered 2 q and 2 q + 1.
A *fragment* is a list of the scalars of one thread, in the order of their 8 columns, their row, and their column.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from redsched.passes.emit.frame import Frame
from redsched.passes.emit.memory import from_stored, stored_element
from redsched.passes.emit.scopes import RowScope, TileScope

from redsched.dialect.lowered.values import Val, elements, vector_of
from redsched.dtypes import DType, float32
from redsched.kernels.access import WIDEST_ACCESS, Access
from redsched.kernels.graph import Node
from redsched.kernels.tiling import LINE_BYTES, QUAD, Tile

Fragment = list[Val]
PAIR, OCTET = 2, 8  # the columns that a thread holds side by side, and those that a quad does
_GRANULES = LINE_BYTES // WIDEST_ACCESS


def pairs_of_row(fragment: Sequence[Val], row: int) -> list[Val]:
    """Returns a vector for each 8 columns of the first or the second of a thread's rows."""
    return [vector_of(fragment[first : first + PAIR]) for first in range(PAIR * row, len(fragment), 2 * PAIR)]


def granule_address(start: Val, tile: Tile, line: Val, granule: Val) -> Val:
    """Returns where some 16 bytes of a line of a tile lie."""
    within = ((granule ^ line) & (_GRANULES - 1)) * WIDEST_ACCESS
    return start.offset(granule // _GRANULES * tile.panel_bytes + line * LINE_BYTES + within)


def place_in_vector(column: Val) -> Val:
    """Returns where a column lies in a vector's stage. One load gives a thread its four of each 16 columns."""
    return (column & ~0b1110) | (column & 0b0110) * 2 | (column & 0b1000) // 4


def pairs_of_vector(start: Val, dtype: DType, lane: Val, first: int, count: int) -> list[Val]:
    """Returns a thread's pairs of `count` columns from `first` on, out of a vector's stage."""
    pairs = []
    for column in range(first, first + count, 2 * OCTET):
        place = start.offset((lane % QUAD * (2 * PAIR) + column) * dtype.itemsize)
        values = elements(place.load(stored_element(dtype), 2 * PAIR))
        pairs += [vector_of(values[:PAIR]), vector_of(values[PAIR:])]
    return [from_stored(each, dtype) for each in pairs]


class ElementScope(RowScope):
    """The values of one element, as scalars."""

    def __init__(self, frame: Frame, row: Val, column: Val, depths: Mapping[Node, Val]) -> None:
        super().__init__(frame, row)
        for counter, place in {frame.phase.graph.column: column, **depths}.items():
            self.known[counter] = place.resize("i64")

    def vector_at(self, access: Access, lanes: int) -> Val:
        """Returns so many consecutive elements of a load, from this one on."""
        buffer = access.buffer
        return self.pointer(access, access.offset).load(
            stored_element(buffer.dtype), lanes, self.frame.is_read_only(buffer)
        )

    def _load(self, access: Access) -> Val:
        return self.vector_at(access, 0)


class PairScope(TileScope):
    """The values of two neighbouring columns of one row."""

    def _load_tile(self, access: Access) -> Val:
        alignment, buffer = self.frame.alignment, access.buffer
        if alignment.has_window(access) and not alignment.is_aligned(access):
            element, is_read_only = stored_element(buffer.dtype), self.frame.is_read_only(buffer)
            return vector_of([pointer.load(element, 0, is_read_only) for pointer in self.pointers(access)])
        return super()._load_tile(access)

    def _build(self, node: Node) -> Val:
        """A product with a power of two is exact, so one instruction does it together with a sum."""
        if node.op in ("arith.addf", "arith.subf") and node.dtype is float32:
            signs = 1, 1 if node.op == "arith.addf" else -1
            for place, scaled in enumerate(node.operands):
                if scaled.op == "arith.mulf" and _is_small_power_of_two(scaled.operands[1]):
                    other = self.known[node.operands[1 - place]]
                    other = other if signs[1 - place] > 0 else other.apply("arith.negf")
                    return self.known[scaled.operands[0]].apply(
                        "math.fma", signs[place] * scaled.operands[1].detail, other
                    )
        return super()._build(node)


def _is_small_power_of_two(node: Node) -> bool:
    return node.op == "constant" and 1 <= abs(node.detail) <= 16 and abs(math.frexp(node.detail)[0]) == 0.5
