"""Where a kernel's vectors begin, so that rows of any width are moved by aligned accesses.

Row 3 of a dense bf16 matrix of width 50257 starts 3 elements past a 16-byte boundary. Its vectors are shifted back by
those 3, so the first covers columns -3 to 4, and the columns outside the row are masked. The shift follows one
access, the leader. Accesses in step with it are aligned too; the others take one more load and a funnel shift.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from redsched.dialect.ops.elementwise import ELEMENTWISE
from redsched.dialect.shapes.extents import ONE, Extent, product
from redsched.kernels.access import WIDEST_ACCESS, Access
from redsched.kernels.digits import Digit, Linear
from redsched.kernels.graph import COLUMN, ROW, Node, reachable
from redsched.kernels.lines import line_of
from redsched.kernels.phase import Phase

_BY_LANE = ELEMENTWISE | {"between", "range", "assertion", "red.when"}  # equal operands give equal lanes


class Slide(NamedTuple):
    """A start of `digit * scale / step` in a vector's first lane, and limits that each lane's place is kept within.

    So lie the elements at one place of some windows, in a padded row. Each granule is inside the limits, or outside.
    """

    digit: Digit
    scale: int
    step: int
    least: float
    most: float


class Nearby(NamedTuple):
    """The lanes of a vector lie at fixed `offsets` from `base`, which is a multiple of `granule` elements.

    With a `slide`, they lie further by its start.
    """

    base: Linear
    offsets: tuple[int, ...]
    granule: int
    slide: Slide | None = None

    @property
    def starts(self) -> list[int]:
        """The offsets of the granules that hold a lane."""
        return sorted({offset // self.granule * self.granule for offset in self.offsets})


@dataclass(frozen=True)
class Alignment:
    phase: Phase
    vector: int
    along: str  # "columns", or "rows" where it is the kept axes that are contiguous
    leader: Access | None = None  # None if vectors begin at column 0

    @classmethod
    def choose(cls, phase: Phase, vector: int, along: str, batch_invariant: bool, period: int = 1) -> Alignment:
        """`period` divides the number of clusters that walk the rows, if they keep column partials."""
        # Stores lead, since a misaligned one has no cheap remedy.
        plain = cls(phase, vector, along)
        stores = [
            store.access for store in phase.stores if store.access.is_contiguous and not (store.fold or store.scatter)
        ]
        leader = next(iter(stores + phase.matrices), None)
        # A shift changes which thread takes which column: a total's last bits, and where blocks of columns lie.
        has_blocks = phase.groups or any(store.every > 1 for store in phase.stores)
        fixed = along == "rows" or has_blocks or (batch_invariant and phase.reductions)
        if fixed or leader is None or plain.is_aligned(leader):
            return plain
        # A thread keeps its partials' columns only if all its rows have one shift, as rows a vector's length apart do.
        is_periodic = period % vector == 0 and [digit.extent for digit, _ in leader.row_part] == [phase.rows]
        return plain if phase.partials and not is_periodic else cls(phase, vector, along, leader)

    def granule(self, access: Access) -> int:
        """The bytes of one memory instruction."""
        return min(WIDEST_ACCESS, self.vector * access.buffer.dtype.itemsize)

    @property
    def columns(self) -> int:
        """The columns of one vector."""
        return self.vector if self.along == "columns" else 1

    @property
    def follows_address(self) -> bool:
        """Whether the shift depends on the leader's address, and not on its offset alone."""
        return self.leader is not None and self.leader.buffer.align < self.granule(self.leader)

    @property
    def max_shift(self) -> int:
        if self.leader is None:
            return 0
        if self.follows_address:
            return self.vector - 1
        divisors = (self.phase.function.divisor(weight) for _, weight in self.leader.row_part)
        return self.vector - math.gcd(self.vector, *divisors)

    @property
    def vectors(self) -> int:
        """How many vectors cover any row."""
        return -(-(self.phase.width + self.max_shift) // self.columns)

    @property
    def padded_width(self) -> int:
        return self.vectors * self.columns

    @property
    def is_ragged(self) -> bool:
        """Whether a vector can lie partly outside its row."""
        return self.leader is not None or self.phase.widths.divisor % self.columns != 0

    def has_window(self, access: Access) -> bool:
        """Whether vectors follow a whole contiguous row of it."""
        return self.along == "columns" and access.is_contiguous

    def pattern(self, access: Access) -> str:
        """How a vector's elements lie: in a "window", all the "same", in one aligned "run", or "scattered"."""
        if self.has_window(access):
            return "window"
        graph, divisor = self.phase.graph, self.phase.function.divisor
        axis = graph.column if self.along == "columns" else graph.row
        run = None
        for term in access.offset:
            digit, weight = term
            if not (digit.source.by_column if axis is graph.column else digit.source.by_row):
                continue
            if self.leader or not (digit.source is axis or self.is_uniform(digit.source)):
                return "scattered"
            if digit.source is not axis:
                continue
            if (digit.step, weight) == (ONE, ONE) and divisor(digit.extent) % self.vector == 0:
                run = term
            elif divisor(digit.step) % self.vector:
                return "scattered"
        if run is None:
            return "same"
        return "run" if self._keeps_alignment(access, [term for term in access.offset if term != run]) else "scattered"

    def nearby(self, access: Access) -> Nearby | None:
        """Returns where the lanes of an access lie, if whole granules serve several lanes or accesses.

        That is so for `x[column / 2]`, for `x[2 * column]`, and for the few neighbours `x[column, k]` of each column.
        """
        pattern = self.pattern(access)
        if pattern == "scattered" and access.is_gathered and (sliding := self._sliding(access)):
            return sliding
        found = self._fixed_offsets(access) if pattern in ("scattered", "same") else None
        if found is None or found.granule == 1:
            return None
        others = (each for each in self.phase.loads_from_base(access) if each != access)
        is_shared = any(self._same_granules(other, found) for other in others)
        return found if is_shared or (pattern == "scattered" and len(found.starts) < self.vector) else None

    def _sliding(self, access: Access) -> Nearby | None:
        """Returns where the lanes of a load lie, if its one index that differs between them is a `Line`."""
        phase, buffer, vector, divisor = self.phase, access.buffer, self.vector, self.phase.function.divisor
        moving = [term for term in access.offset if not self._is_same_digit(term[0])]
        if self.leader or self.is_ragged or len(moving) != 1 or moving[0][1] != ONE or access not in phase.loads:
            return None
        digit, rest = moving[0][0], tuple(term for term in access.offset if term != moving[0])
        line, step = line_of(digit.source, {"row": phase.rows, "column": phase.columns}), digit.step.static
        if not line or not step or not digit.is_leading or line.digit.step != ONE or line.scale * vector % step:
            return None
        least, most = (each // step if math.isfinite(each) else each for each in (line.least, line.most))
        edges = (int(each) for each in (least, most + 1) if math.isfinite(each))
        multiples = [line.scale * vector // step, divisor(digit.extent), *edges, *(divisor(each) for _, each in rest)]
        granule = math.gcd(min(WIDEST_ACCESS, buffer.align) // buffer.dtype.itemsize, *multiples)
        offsets = tuple((lane * line.scale + line.shift) // step for lane in range(vector))
        nearby = Nearby(rest, offsets, granule, Slide(line.digit, line.scale, step, least, most))
        return nearby if divisor(line.digit.extent) % vector == 0 and len(nearby.starts) < vector else None

    def _is_same_digit(self, digit: Digit) -> bool:
        """Whether it is the same in all lanes of a vector."""
        is_above = not digit.source.operands and self.phase.function.divisor(digit.step) % self.vector == 0
        return is_above or self.is_uniform(digit.source)

    def _same_granules(self, access: Access, nearby: Nearby) -> bool:
        own = self._fixed_offsets(access)
        return own is not None and own.starts == nearby.starts

    def _fixed_offsets(self, access: Access) -> Nearby | None:
        buffer, divisor, vector = access.buffer, self.phase.function.divisor, self.vector
        axis = COLUMN if self.along == "columns" else ROW
        if self.leader or not buffer.dense:
            return None
        offsets, multiples = [0] * vector, [divisor(product(buffer.shape))]
        for digit, weight in access.offset:
            step, extent = digit.step.static or 0, digit.extent.static
            if digit.source.op == "constant":
                if not (weight.static and digit.total.static):
                    return None
                value = digit.source.detail if digit.is_offset else digit.source.detail // step % digit.extent.factor
                offsets = [offset + value * weight.factor for offset in offsets]
            elif self.is_uniform(digit.source) or (digit.source.op == axis and divisor(digit.step) % vector == 0):
                multiples.append(divisor(weight))
            elif digit.source.op != axis or not weight.static or not step or vector % step:
                return None
            elif divisor(digit.extent) % (vector // step) == 0:
                offsets = [offset + lane // step * weight.factor for lane, offset in enumerate(offsets)]
                multiples.append(weight.factor * (vector // step))
            elif extent and vector // step % extent == 0:  # it is 0 in each vector's first lane
                offsets = [offset + lane // step % extent * weight.factor for lane, offset in enumerate(offsets)]
            else:
                return None
        granule = math.gcd(min(WIDEST_ACCESS, buffer.align) // buffer.dtype.itemsize, *multiples)
        return Nearby(access.moving_part, tuple(offsets), granule)

    def is_uniform(self, node: Node) -> bool:
        """Whether a value is the same in all lanes of a vector, as one that depends only on `column / 64` is."""
        known = self._uniform
        if node not in known:
            for each in reachable([node], stop=lambda each: each in known or not self._varies(each)):
                if each not in known:
                    known[each] = not self._varies(each) or self._is_uniform(each)
        return known[node]

    @cached_property
    def _uniform(self) -> dict[Node, bool]:
        return {}

    def _varies(self, node: Node) -> bool:
        return node.by_column if self.along == "columns" else node.by_row

    def _is_uniform(self, node: Node) -> bool:
        if node.op == "linear" and not self.leader:
            steps = ((digit.source, self.phase.function.divisor(digit.step)) for digit, _ in node.detail)
            return all(
                self.is_uniform(source) or (not source.operands and step % self.vector == 0) for source, step in steps
            )
        if node.op == "load":
            return self.pattern(node.detail) == "same"
        return node.op in _BY_LANE and all(map(self.is_uniform, node.operands))

    def is_transposed(self, access: Access, run: int) -> bool:
        """Whether, with vectors across rows, each lane can move `run` columns of it in aligned accesses."""
        if run == 1 or self.along != "rows" or self.phase.widths.divisor % run:
            return False
        turned = Alignment(self.phase, run, "columns")
        if access.is_gathered:
            nearby = turned.nearby(access) if access.by_row and not access.is_looped else None
            return bool(nearby and nearby.slide)
        is_run = turned.is_aligned(access) if access.is_contiguous else turned.pattern(access) == "run"
        return access.by_row and is_run

    def is_aligned(self, access: Access) -> bool:
        """Whether every vector of a window starts at a multiple of its granule."""
        if self.leader is None:
            return self._keeps_alignment(access, access.row_part)
        buffer, granule = access.buffer, self.granule(access)
        in_step = access.row_part == self.leader.row_part and not self.follows_address and buffer.align >= granule
        return in_step or access == self.leader or granule == buffer.dtype.itemsize

    def starts_on_boundary(self, access: Access) -> bool:
        """Whether every vector starts at a multiple of 16 bytes, as a bulk copy must."""
        return self.granule(access) == WIDEST_ACCESS and self.is_aligned(access)

    def has_whole_granules(self, access: Access) -> bool:
        """Whether each row starts and ends at a multiple of 16 bytes, so that no bulk copy can leave it."""
        widest = Alignment(self.phase, WIDEST_ACCESS // access.buffer.dtype.itemsize, self.along)
        return not self.leader and not widest.is_ragged and widest.is_aligned(access)

    def _keeps_alignment(self, access: Access, terms: Sequence[tuple[Digit, Extent]]) -> bool:
        function, buffer, granule = self.phase.function, access.buffer, self.granule(access)
        # The buffer's alignment vouches for its run-time strides.
        weights = [weight for _, weight in terms if not function.stride_symbols.intersection(weight.symbols)]
        steps = (function.divisor(weight) * buffer.dtype.itemsize for weight in weights)
        return buffer.align >= granule and all(step % granule == 0 for step in steps)
