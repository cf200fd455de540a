"""Loads and stores of one row's tiles, 16 bytes at a time whatever the row's alignment."""

from __future__ import annotations

from dataclasses import dataclass, replace

from redsched.passes.emit import nvvm
from redsched.passes.emit.control import Condition, all_of, guarded, when
from redsched.passes.emit.floats import element_of
from redsched.passes.emit.tiles import Tile

from redsched.dialect.lowered.values import Val, bit_width, concatenate, constant, elements, emit_effect, vector_of
from redsched.dtypes import DType, bool_
from redsched.kernels.access import WIDEST_ACCESS, Access
from redsched.kernels.alignment import Alignment


def stored_element(dtype: DType) -> str:
    return "i8" if dtype is bool_ else element_of(dtype)


def from_stored(value: Val, dtype: DType) -> Val:
    return value.ne(0) if dtype is bool_ else value


def to_stored(value: Val) -> Val:
    return value.cast("arith.extui", "i8") if value.element == "i1" else value


def load_run(pointer: Val, element: str, lanes: int, read_only: bool) -> Val:
    """Consecutive elements from an aligned address, in as few accesses as possible."""
    size = bit_width(element) // 8
    step = min(lanes, WIDEST_ACCESS // size)
    return concatenate([pointer.offset(first * size).load(element, step, read_only) for first in range(0, lanes, step)])


def store_run(pointer: Val, value: Val) -> None:
    size = bit_width(value.element) // 8
    step = min(value.lanes, WIDEST_ACCESS // size)
    for first in range(0, value.lanes, step):
        pointer.offset(first * size).store(value if step == value.lanes else value.pick(range(first, first + step)))


def store_lanes(pointers: list[Val], value: Val, tile: Tile | None) -> None:
    """Stores a vector one element at a time."""
    masks: list[Condition] = list(elements(tile.lanes)) if tile and tile.lanes else [True] * value.lanes
    for pointer, mask, element in zip(pointers, masks, elements(value)):
        with when(mask):
            pointer.store(element)


@dataclass(frozen=True)
class Window:
    """A contiguous row of a buffer. Positions are in bytes from its first element."""

    access: Access
    alignment: Alignment
    pointer: Val
    width: Val
    # The positions between which memory may be read. None in shared memory, where every granule that the row
    # touches is there.
    limits: tuple[Val | int, Val | int] | None
    skew: Val | None  # how far past a 16-byte boundary its tiles start; None if never
    read_only: bool

    @property
    def _itemsize(self) -> int:
        return self.access.buffer.dtype.itemsize

    @property
    def _element(self) -> str:
        return stored_element(self.access.buffer.dtype)

    @property
    def _row_bytes(self) -> Val:
        return self.width * self._itemsize

    def load(self, tile: Tile) -> Val:
        granule, size = self.alignment.granule(self.access), tile.vector * self._itemsize
        start = tile.first * self._itemsize
        if self.alignment.is_aligned(self.access):
            return concatenate([self._granule(start + step, granule, tile) for step in range(0, size, granule)])
        if granule < WIDEST_ACCESS or self.skew is None:
            return concatenate(
                [self._granule(start + at, self._itemsize, tile) for at in range(0, size, self._itemsize)]
            )
        start -= self.skew
        parts = [self._granule(start + step, granule, tile) for step in range(0, size, granule)]
        parts.append(self._granule(start + size, granule, tile, self.skew.ne(0)))
        return _funnel(concatenate(parts), self.skew.resize("i32"), self._itemsize)

    def _granule(self, position: Val, size: int, tile: Tile, wanted: Condition = True) -> Val:
        """The aligned `size` bytes at `position`, or zeros if none of them is in the row."""
        reach, lanes = tile.reach, size // self._itemsize
        exact = self.alignment.is_aligned(self.access) and not self.alignment.is_ragged
        head, tail = reach.head and not exact, reach.tail and not exact
        needed = all_of(
            wanted,
            position.gt(-size) if head else True,
            position.lt(self._row_bytes) if tail or reach.beyond else True,
        )
        value = constant(0, self._element, lanes)
        if self.limits and (head or tail) and lanes > 1:
            # A granule that overlaps the neighbouring row is harmless. One that leaves the tensor is not.
            low, high = self.limits
            outside = position.lt(low) | (position + size).gt(high)
            value = guarded(all_of(needed, outside), lambda: self._clamped(position, lanes), value)
            needed = all_of(needed, ~outside)
        return guarded(needed, lambda: self.pointer.offset(position).load(self._element, lanes, self.read_only), value)

    def _clamped(self, position: Val, lanes: int) -> Val:
        places = [(position + i * self._itemsize).max(0).min(self._row_bytes - self._itemsize) for i in range(lanes)]
        return vector_of([self.pointer.offset(place).load(self._element) for place in places])

    def store(self, tile: Tile, value: Val, live: Val, neighbours: tuple[Val, Val] | None) -> None:
        """`neighbours` says whether the lanes before and after this one hold the tiles before and after it."""
        pointer = self.pointer.offset(tile.first * self._itemsize)
        by_element: Condition = live
        is_wide = tile.vector * self._itemsize in (WIDEST_ACCESS, 2 * WIDEST_ACCESS)
        if neighbours and self.skew and is_wide and not self.alignment.is_aligned(self.access):
            self._store_shifted(tile, value, live, (0 - self.skew) & (WIDEST_ACCESS - 1), *neighbours)
            return
        if self.alignment.is_aligned(self.access):
            with when(all_of(live, tile.whole)):
                store_run(pointer, value)
            if tile.lanes is None or not isinstance(tile.whole, Val):
                return
            by_element = live & ~tile.whole
        with when(all_of(by_element, tile.valid)):
            store_lanes([pointer.offset(lane * self._itemsize) for lane in range(tile.vector)], value, tile)

    def _store_shifted(self, tile: Tile, value: Val, live: Val, lead: Val, has_before: Val, has_after: Val) -> None:
        """A tile starts `lead` bytes before a boundary. Its thread stores from there on, up to the next lane's.

        What no whole granule covers, at the ends of a warp and of the row, is stored by element.
        """
        step, start = WIDEST_ACCESS // self._itemsize, tile.first * self._itemsize
        count, shift = value.lanes // step, lead.resize("i32")
        borrowed = nvvm.from_next_lane(value.pick(range(step)))
        shifted = _funnel(value.pick(range(value.lanes + step), concatenate([borrowed] * count)), shift, self._itemsize)

        def is_inside(granule: int) -> Val:
            return (start + lead + granule * WIDEST_ACCESS).compare("ult", (self._row_bytes - 15).max(0))

        missed = (has_before & is_inside(-1)).select(shift.like(0), (shift.like(1) << shift) - 1)  # a bit a byte
        for granule in range(count):
            whole = is_inside(granule) & (has_after | lead.eq(0)) if granule == count - 1 else is_inside(granule)
            with when(live & whole):
                part = shifted.pick(range(granule * step, (granule + 1) * step))
                self.pointer.offset(start + lead + granule * WIDEST_ACCESS).store(part)
            missed |= whole.select(shift.like(0), shift.like(0xFFFF) << (shift + granule * WIDEST_ACCESS))
        pointer, inside = self.pointer.offset(start), elements(tile.lanes) if tile.lanes else [True] * value.lanes
        with when(all_of(live, tile.valid, missed.ne(0))):
            for lane, element in enumerate(elements(value)):
                with when(all_of(inside[lane], (missed & (1 << lane * self._itemsize)).ne(0))):
                    pointer.offset(lane * self._itemsize).store(element)

    def _slab_start(self, first: Val) -> Val:
        """The position of the granule that holds column `first`."""
        position = first * self._itemsize
        if self.skew is None:
            return position
        # Not `skew`: with vectors below 16 bytes, a slab or a chunk need not start where the row's tiles do.
        return position - ((self.pointer.cast("llvm.ptrtoint", position.element) + position) & (WIDEST_ACCESS - 1))

    def start_copy(self, first: Val, columns: Val | int, slab: Val, barrier: Val) -> None:
        """Starts the bulk copy of the granules that hold `columns` columns from `first` on."""
        start = self._slab_start(first)
        size = ((first + columns).min(self.width) * self._itemsize - start).max(0).resize("i32")
        operands = [slab, self.pointer.offset(start), (size + (WIDEST_ACCESS - 1)) & -WIDEST_ACCESS, barrier]
        may_stray = (self.skew or self.alignment.is_ragged) and not self.alignment.has_whole_granules(self.access)
        if self.limits and may_stray:
            operands += [(start.like(limit) - start).max(-(2**30)).min(2**30).resize("i32") for limit in self.limits]
        emit_effect("red.copy_start", operands, {"element_bytes": self._itemsize})

    def in_shared(self, first: Val, slab: Val) -> Window:
        """The part of this row that `start_copy` brought to `slab`."""
        return replace(self, pointer=slab.offset(0 - self._slab_start(first)), limits=None, read_only=False)


def _funnel(granules: Val, skew: Val, itemsize: int) -> Val:
    """Drops the first `skew` bytes, and the rest of the last granule."""
    words = granules.bits_as("i32")
    count = words.lanes - 4
    words = (skew & 8).ne(0).select(words.pick(range(2, count + 4)), words.pick(range(count + 2)))
    if itemsize <= 4:
        words = (skew & 4).ne(0).select(words.pick(range(1, count + 2)), words.pick(range(count + 1)))
    low = words.pick(range(count))
    if itemsize < 4:
        low = words.pick(range(1, count + 1)).apply("llvm.intr.fshr", low, (skew & 3) * 8)
    return low.bits_as(granules.element)
