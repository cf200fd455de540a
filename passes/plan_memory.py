"""red-plan-memory"""

from __future__ import annotations

from mlir import ir
from redsched.passes.base import module_pass

from redsched.dialect.function import Function, fusions, is_scheduled
from redsched.dialect.syntax import create, to_attribute
from redsched.loops.domain import read_domains
from redsched.loops.storage import shared_layout


@module_pass("red-plan-memory")
def plan_memory(module: ir.Operation) -> None:
    """Writes each phase's sweeps, and gives each of its uses of shared memory an offset, as a `red.reserve`.

    Offsets may be edited, and the kernel then uses those. A plan whose names or sizes no longer match the loops, as
    after an edit of a split, is made again. The sweeps follow from the dependences between the reductions.
    """
    for op in fusions(module):
        for domain in read_domains(Function(op)) if is_scheduled(op) else ():
            domain.op.attributes["sweeps"] = to_attribute([str(sweep) for sweep in domain.phase.sweeps])
            layout = shared_layout(domain)
            if layout.is_written:
                continue
            for stale in domain.reservations:
                stale.erase()
            with ir.InsertionPoint.after(domain.op), domain.op.location:
                for name, each in layout.allocations.items():
                    create(
                        "red.reserve", [domain.op.result], [], {"for": name, "offset": each.offset, "bytes": each.size}
                    )
