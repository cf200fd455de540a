"""red-lower-copies"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from mlir import ir
from redsched.passes.base import module_pass
from redsched.passes.emit import nvvm
from redsched.passes.emit.control import expand, when

from redsched.dialect.diagnostics import refuse
from redsched.dialect.lowered.values import Val, constant, vector_of, wrap
from redsched.dialect.syntax import attribute
from redsched.kernels.access import WIDEST_ACCESS
from redsched.target import Target


@module_pass("red-lower-copies")
def lower_copies(module: ir.Operation) -> None:
    """Expands the copy ops into mbarriers and 1-D bulk copies.

    A bulk copy moves whole 16-byte granules. Where a tensor begins or ends inside one, that granule is filled by
    ordinary loads, so nothing outside the tensor is read.

    From sm_100 on, the destination is `.shared::cta`. On sm_120 a `.shared::cluster` one becomes a call into the
    driver, in case it lies in another block. Hopper has no such cost, and keeps the form that needs only PTX 8.3.
    """
    start = partial(_start, names_own_block=Target.load(module).capability >= 100)
    expand(module, {"red.copy_open": _open, "red.copy_start": start, "red.copy_wait": _wait})


def _wait(op: ir.Operation, block: Sequence[int]) -> None:
    nvvm.wait(wrap(op.operands[0]), wrap(op.operands[1]))


def _open(op: ir.Operation, block: Sequence[int]) -> None:
    nvvm.init_barriers(wrap(op.operands[0]), attribute(op, "count"), attribute(op, "copies"), block)
    nvvm.block_barrier()


def _start(op: ir.Operation, block: Sequence[int], names_own_block: bool) -> None:
    target, source, size, barrier, *limits = map(wrap, op.operands)
    element_bytes = attribute(op, "element_bytes")
    if len(limits) not in (0, 2) or element_bytes not in (1, 2, 4, 8):
        raise refuse(op, "a copy takes no limits or two, and elements of 1, 2, 4 or 8 bytes")
    begin, end = constant(0, "i32"), size
    if limits:
        low, high = limits
        for limit in limits:
            with when(limit.gt(0) & limit.lt(size) & (limit & (WIDEST_ACCESS - 1)).ne(0)):
                _fill_granule(target, source, limit & -WIDEST_ACCESS, low, high, element_bytes)
        begin = (low.max(0) + (WIDEST_ACCESS - 1)) & -WIDEST_ACCESS
        end = (high.min(size) & -WIDEST_ACCESS).max(begin)
    # The arrival also releases the granules filled above to the threads that wait.
    nvvm.arrive_and_expect(barrier, end - begin)
    with when(end.gt(begin)):
        nvvm.bulk_copy(target.offset(begin), source.offset(begin), end - begin, barrier, names_own_block)


def _fill_granule(target: Val, source: Val, start: Val, low: Val, high: Val, element_bytes: int) -> None:
    offsets = [(start + step).max(low).min(high - element_bytes) for step in range(0, WIDEST_ACCESS, element_bytes)]
    target.offset(start).store(vector_of([source.offset(offset).load(f"i{8 * element_bytes}") for offset in offsets]))
    nvvm.fence_for_copies()  # a later stage's bulk copy may overwrite these bytes
