"""Values that many threads combine in memory, and the counters in shared memory that a small table gets."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from redsched.passes.emit import nvvm
from redsched.passes.emit.control import loop, when
from redsched.passes.emit.frame import Frame

from redsched.dialect.lowered.values import Val, constant
from redsched.dialect.reductions.groups import SET
from redsched.dtypes import DType
from redsched.kernels.body import Store


def put(frame: Frame, store: Store, offset: Val, value: Val) -> None:
    """Stores or combines one element of a scatter. `offset` counts elements."""
    buffer = store.access.buffer
    if buffer in frame.memory.counters:
        first = frame.shared.offset(frame.memory.counters[buffer].offset).cast("llvm.ptrtoint", "i32")
        nvvm.add_in_shared(first + offset.resize("i32") * 4, value.resize("i32"))
        return
    pointer = frame.buffers[buffer].offset(offset * buffer.dtype.itemsize)
    if store.scatter == SET:
        pointer.store(value)
    else:
        nvvm.combine_in_memory(str(store.scatter), pointer, value)


@contextmanager
def counting_in_block(frame: Frame) -> Iterator[None]:
    """Clears the block's counters, and afterwards adds those that are not 0 to their tables."""

    def for_each_counter(work: Callable[[Val, Val, DType], None]) -> None:
        first, step = nvvm.thread_number(frame.block) * 4, 4 * math.prod(frame.block)
        for buffer, region in frame.memory.counters.items():
            pair = frame.shared.offset(region.offset), frame.buffers[buffer], buffer.dtype
            loop(first, constant(region.pitch, "i32"), step, [], partial(_on_words, work, *pair))

    if not frame.memory.counters:
        yield
        return
    for_each_counter(lambda counter, total, dtype: counter.store(constant(0, "i32")))
    nvvm.block_barrier()
    yield
    nvvm.block_barrier()
    for_each_counter(_add_count)


def _on_words(
    work: Callable[[Val, Val, DType], None], counters: Val, totals: Val, dtype: DType, byte: Val, _: list[Val]
) -> list[Val]:
    work(counters.offset(byte), totals.offset(byte * (dtype.itemsize // 4)), dtype)
    return []


def _add_count(counter: Val, total: Val, dtype: DType) -> None:
    count = counter.load("i32")
    with when(count.ne(0)):
        nvvm.combine_in_memory("sum", total, count.resize(dtype.mlir))
