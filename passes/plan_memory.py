"""red-plan-memory"""

from __future__ import annotations

from mlir import ir
from redsched.passes.base import module_pass

from redsched.dialect.syntax import create
from redsched.loops.domain import scheduled_domains
from redsched.loops.storage import shared_layout


@module_pass("red-plan-memory", needs=["red-outline-kernels"])
def plan_memory(module: ir.Operation) -> None:
    """Gives each of a phase's uses of shared memory an offset, as a `red.reserve`.

    Offsets may be edited, and the kernel then uses those. A plan whose names or sizes no longer match the loops, as
    after an edit of a split, is made again.
    """
    for domain in scheduled_domains(module):
        layout = shared_layout(domain)
        if layout.is_written:
            continue
        for stale in domain.reservations:
            stale.erase()
        with ir.InsertionPoint.after(domain.op), domain.op.location:
            for name, each in layout.allocations.items():
                create("red.reserve", [domain.op.result], [], {"for": name, "offset": each.offset, "bytes": each.size})
