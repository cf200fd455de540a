"""Whether a phase's inputs can really be kept in the memory that a schedule names."""

from __future__ import annotations

from redsched.dialect.shapes.extents import product
from redsched.kernels.access import Access
from redsched.kernels.phase import Phase
from redsched.schedule.options import Schedule


def placed_loads(phase: Phase, memory: str | None) -> list[Access]:
    """Returns the loads that a schedule with this `memory` keeps there. All others are streamed."""
    if memory in (None, "streamed"):
        return []
    loads = phase.matrices if memory in ("shared", "ring") else phase.row_loads
    return [access for access in loads if not access.is_gathered]


def memory_problem(phase: Phase, given: Schedule, chosen: Schedule) -> str | None:
    """Says why a row would be streamed although `given` asks for a memory, if one would be.

    Inputs that are smaller than the phase's domain, such as tables and scales, are no rows and may be streamed beside
    them.
    """
    is_asked = given.memory or given.tma or (given.stages or 1) > 1
    if not is_asked or chosen.memory in (None, "streamed"):
        return None
    placed, size = placed_loads(phase, chosen.memory), (phase.rows * phase.columns).magnitude
    for access in phase.row_loads:
        if access not in placed and (not placed or product(access.buffer.shape).magnitude >= size):
            cause = "is read through computed indices" if access.is_gathered else "is not contiguous along the row"
            return f"{access.buffer.name} {cause}, so it cannot be kept in '{chosen.memory}'"
    return None
