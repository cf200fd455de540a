"""Global and shared memory, with bounds, alignment and races checked on every access."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

Array = Any

_REGION_BITS = 52
_NO_THREAD = -1


class Fault(Exception):
    """A kernel has done something that a GPU leaves undefined. `Block.execute` adds the op's place to the message."""


def _check_alignment(addresses: Array, size: int, what: str) -> None:
    if (crooked := addresses % size).any():
        raise Fault(f"misaligned {what}: {size} bytes at an address that is {crooked.max()} past a multiple of {size}")


def swizzled(addresses: Array) -> Array:
    """Returns where bytes lie with a swizzle of 128: the number of their 16 is xored with that of their line."""
    return addresses ^ (addresses >> 3 & 0x70)


def _cells(data: Array, skip: int, size: int) -> Array:
    """The bytes from `skip` on, as whole cells of `size` bytes."""
    return data[skip : skip + (len(data) - skip) // size * size].view(f"V{size}")


class GlobalBuffer:
    """One parameter's bytes. Its addresses are far from any other's, so that a stray access cannot land in one.

    Blocks are ordered only by grid barriers. A block's `moment` is how many of those it has crossed.
    """

    def __init__(self, number: int, name: str, data: Array, start: int, itemsize: int, writable: bool) -> None:
        self.number, self.name, self.data, self.itemsize = number, name, data, itemsize
        self.start = (number << _REGION_BITS) + (1 << (_REGION_BITS - 1)) + start % 256
        self._writable = writable
        self._writers: Array = None  # for each element, the last thread to store it and that thread's moment
        self._read_at: Array = None
        # For each element, the counter at which its writer then arrived; and for each thread, the last that it has.
        self._released_at: Array = None
        self._acquired: dict[int, int] = {}
        self._unreleased: list[tuple[Array, Array]] = []  # elements, and their writers

    def check(self, addresses: Array, size: int, what: str, align: int | None = None) -> Array:
        offsets = addresses - self.start
        if offsets.min() < 0 or offsets.max() + size > len(self.data):
            stray = offsets.min() if offsets.min() < 0 else offsets.max()
            where = f"offset {stray} of {self.name}, which has {len(self.data)}"
            raise Fault(f"out-of-bounds {what}: {size} bytes at {where}")
        _check_alignment(addresses, align or size, f"{what} of {self.name}")
        return offsets

    def _elements(self, offsets: Array, size: int) -> Array:
        return (offsets // self.itemsize)[:, None] + np.arange(max(1, size // self.itemsize))

    def load(self, addresses: Array, size: int, threads: Array, moment: int) -> Array:
        offsets, skip = self.check(addresses, size, "load"), -self.start % size
        if self._writers is not None:  # this launch writes the buffer too
            elements = self._elements(offsets, size)
            writers, moments = self._writers[:, elements]
            if (writers == _NO_THREAD).any():
                raise Fault(f"load of element {elements[writers == _NO_THREAD][0]} of {self.name}, which is unwritten")
            racing = (moments >= moment) & (writers != threads[:, None])
            if self._acquired:
                racing &= self._released_at[elements] != [[self._acquired.get(each, 0)] for each in threads.tolist()]
            if racing.any():
                raise Fault(
                    f"race: no grid barrier orders this load of {self.name}[{elements[racing][0]}] after its store"
                )
            self._read_at[elements] = np.maximum(self._read_at[elements], moment)
        return _cells(self.data, skip, size)[(offsets - skip) // size]

    def store(self, addresses: Array, cells: Array, threads: Array, moment: int) -> None:
        size = cells.dtype.itemsize
        offsets, skip = self.check(addresses, size, "store"), -self.start % size
        if not self._writable:
            raise Fault(f"store to {self.name}, which is an argument")
        if self._writers is None:
            self._writers = np.full((2, len(self.data) // self.itemsize), _NO_THREAD, np.int32)
            self._read_at = np.full(self._writers.shape[1], -1, np.int32)
        elements, mine = self._elements(offsets, size), threads[:, None].astype(np.int32)
        writers, moments = self._writers[:, elements]
        self._writers[0, elements], self._writers[1, elements] = mine, moment
        clashes = ((moments >= moment) & (writers != mine)) | (self._writers[0, elements] != mine)
        if (clashes := clashes | (self._read_at[elements] >= moment)).any():
            raise Fault(f"race: another thread also uses element {elements[clashes][0]} of {self.name}")
        _cells(self.data, skip, size)[(offsets - skip) // size] = cells
        self._unreleased.append((elements, threads))

    def count(self, addresses: Array, threads: Array) -> Array:
        """Each thread adds 1 to a counter of its own, and may then load what those before it there have stored here."""
        words, places = _cells(self.data, 0, 4).view(np.int32), self.check(addresses, 4, "atomic access") // 4
        if self._released_at is None:
            self._released_at = np.full(len(self.data) // self.itemsize, -1)
        self._acquired |= zip(threads.tolist(), addresses.tolist())
        for elements, writers in self._unreleased:
            is_own = np.isin(writers, threads)
            self._released_at[elements[is_own]] = addresses[np.searchsorted(threads, writers[is_own]), None]
        self._unreleased = []
        words[places] += 1
        return words[places] - 1

    def combine(self, addresses: Array, values: Array, operation: np.ufunc) -> None:
        """Atomic operations. No kernel also loads or stores such a buffer."""
        offsets, size = self.check(addresses, values.itemsize, "atomic access"), values.itemsize
        if not self._writable or self._writers is not None:
            raise Fault(f"atomic access to {self.name}, which is an argument, or which this launch also stores")
        operation.at(_cells(self.data, 0, size).view(values.dtype), offsets // size, values)

    def counter(self, address: Array) -> Array:
        """A view of the word at an address."""
        start = int(self.check(address, 4, "atomic access")[0])
        return self.data[start : start + 4].view(np.int32)


def buffer_at(buffers: dict[int, GlobalBuffer], address: int) -> GlobalBuffer:
    if address >> _REGION_BITS not in buffers:
        raise Fault(f"out-of-bounds access: address {address:#x} is in no buffer")
    return buffers[address >> _REGION_BITS]


@dataclass
class Touch:
    """An access to shared memory by several threads, each with its agent (a warp or an mbarrier) and epoch."""

    starts: Array
    size: int
    threads: Array  # within the cluster; _NO_THREAD for asynchronous writes
    agents: Array
    stamps: Array
    what: str
    place: str

    def __post_init__(self) -> None:
        self.low, self.high = int(self.starts.min()), int(self.starts.max()) + self.size

    def of(self, chosen: Array) -> Touch:
        parts = {name: getattr(self, name)[chosen] for name in ("starts", "threads", "agents", "stamps")}
        return replace(self, **parts)


class SharedMemory:
    """One block's shared memory. Two accesses race unless one happens before the other, whatever the values."""

    def __init__(self, size: int, takes_copies: bool) -> None:
        self._takes_copies = takes_copies
        self.data, self._written = np.zeros(size, np.uint8), np.zeros(size, bool)
        self._reads: list[Touch] = []
        self._writes: list[Touch] = []
        self._additions: list[Touch] = []  # atomic ones, which race with any access but each other
        self._unfenced: list[Touch] = []  # threads' own accesses, which a bulk copy can overtake

    def check(self, starts: Array, size: int, what: str, align: int) -> None:
        if starts.min() < 0 or starts.max() + size > len(self.data):
            stray = starts.min() if starts.min() < 0 else starts.max()
            raise Fault(f"out-of-bounds {what}: {size} bytes at {stray}, in {len(self.data)} bytes of shared memory")
        _check_alignment(starts, align, f"{what} in shared memory")

    def load(self, touch: Touch, known: Array, warps: Array) -> Array:
        self.check(touch.starts, touch.size, touch.what, touch.size)
        self._find_race(touch, touch.threads, self._writes + self._additions, known, warps)
        cells = touch.starts // touch.size
        written = _cells(self._written.view(np.uint8), 0, touch.size)[cells].view(bool)
        if not written.all():
            start = touch.starts[np.argmin(written) // touch.size]
            raise Fault(f"load of unwritten shared memory at {start}")
        self._reads.append(touch)
        self._note_unfenced(touch)
        return _cells(self.data, 0, touch.size)[cells]

    def read_for_product(self, touch: Touch, addresses: Array, known: Array, warps: Array) -> Array:
        """Returns the bytes at some addresses, as a tensor core reads them. It goes on doing so until `end_read`."""
        self.check(touch.starts, touch.size, touch.what, 1)
        self._find_race(touch, touch.threads, self._writes, known, warps)
        self.check_fenced(touch.low, touch.size, touch.what, ("store",))
        if not self._written[addresses].all():
            raise Fault(f"{touch.what} of unwritten shared memory at {addresses[~self._written[addresses]][0]}")
        return self.data[addresses]

    def end_read(self, touch: Touch, known: Array, warps: Array) -> None:
        self._find_race(touch, touch.threads, self._writes, known, warps)
        self._reads.append(touch)

    def claim(self, touch: Touch, issuers: Array, known: Array, warps: Array) -> None:
        """Records a write. Its data follows by `fill`: at once, or when an mbarrier completes."""
        self.check(touch.starts, touch.size, touch.what, min(touch.size, 16))
        if len(np.unique(touch.starts)) < len(touch.starts):
            raise Fault("race: two threads store to the same shared memory at once")
        self._find_race(touch, issuers, self._writes + self._reads + self._additions, known, warps)
        self._writes.append(touch)
        self._note_unfenced(touch)

    def add(self, touch: Touch, amounts: Array, known: Array, warps: Array) -> None:
        """Atomic additions to 32-bit words."""
        self.check(touch.starts, touch.size, touch.what, touch.size)
        self._find_race(touch, touch.threads, self._writes + self._reads, known, warps)
        if not self._written[touch.starts].all():
            raise Fault(
                f"atomic addition to unwritten shared memory at {touch.starts[~self._written[touch.starts]][0]}"
            )
        self._additions.append(touch)
        np.add.at(_cells(self.data, 0, 4).view(np.int32), touch.starts // 4, amounts)

    def _note_unfenced(self, touch: Touch) -> None:
        if self._takes_copies and touch.threads[0] != _NO_THREAD:
            self._unfenced.append(touch)

    def fence(self, threads: Array, known: Array) -> None:
        """A proxy fence: later copies stay behind what these threads have done, and what they know to be over."""
        lefts = ((old, ~np.isin(old.threads, threads) & (known[old.agents] < old.stamps)) for old in self._unfenced)
        self._unfenced = [old.of(left) for old, left in lefts if left.any()]

    def check_fenced(
        self, start: int, size: int, what: str = "bulk copy", kinds: tuple[str, ...] = ("load", "store")
    ) -> None:
        for old in self._unfenced:
            if old.what in kinds and ((old.starts < start + size) & (start < old.starts + old.size)).any():
                raise Fault(
                    f"race: this {what} of shared memory at {start} can overtake the {old.what} at {old.place}; "
                    "a proxy fence is missing"
                )

    def fill(self, starts: Array, data: Array) -> None:
        """`data` has a row of bytes for each start."""
        for start, row in zip(starts.tolist(), data):
            self.data[start : start + len(row)] = row
            self._written[start : start + len(row)] = True

    def forget(self, common: Array) -> None:
        """Drops the accesses that every warp already knows to be over."""
        for log in (self._reads, self._writes, self._additions):
            log[:] = [touch for touch in log if (touch.stamps > common[touch.agents]).any()]

    @property
    def logged(self) -> int:
        return len(self._reads) + len(self._writes) + len(self._additions)

    def _find_race(self, new: Touch, issuers: Array, log: list[Touch], known: Array, warps: Array) -> None:
        """`known[warps[i]]` is the vector clock of the thread behind the new access's i-th start."""
        floor = None
        for old in log:
            if old.low >= new.high or new.low >= old.high:
                continue
            floor = known[warps[0] : warps[-1] + 1].min(axis=0) if floor is None else floor
            if (old.stamps <= floor[old.agents]).all():
                continue
            overlap = (new.starts[:, None] < old.starts + old.size) & (old.starts < new.starts[:, None] + new.size)
            unordered = (known[warps][:, old.agents] < old.stamps) & (issuers[:, None] != old.threads)
            if (racing := overlap & unordered).any():
                start = new.starts[np.argmax(racing.any(axis=1))]
                raise Fault(
                    f"race: this {new.what} of shared memory at {start} is not ordered after the {old.what} "
                    f"at {old.place}; a barrier or a wait is missing"
                )
