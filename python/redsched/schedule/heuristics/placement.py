"""Whether a phase's inputs can really be kept in the memory that a schedule names."""

from __future__ import annotations

from redsched.analysis.access import Access
from redsched.analysis.phases import Phase
from redsched.dialect.diagnostics import refuse
from redsched.dialect.shapes.extents import product
from redsched.schedule.heuristics.chooser import MEMORY_REASONS
from redsched.schedule.options import Schedule


def placed_loads(phase: Phase, memory: str | None) -> list[Access]:
    """Returns the loads that a schedule with this `memory` keeps there. All others are streamed."""
    loads = {"registers": phase.row_loads, "shared": phase.matrices, "ring": phase.matrices}.get(memory or "", [])
    return [access for access in loads if not access.is_gathered]


def check_memory(phase: Phase, given: Schedule, chosen: Schedule, why: str) -> None:
    """Raises if the user asked for a memory, and a row would be streamed all the same.

    Inputs that are smaller than the phase's domain, such as tables and scales, are no rows and may be streamed beside
    them. Where `why` gives the heuristics' reason for the memory, it was not the user who asked.
    """
    is_asked = given.memory or given.tma or (given.stages or 1) > 1
    if not is_asked or chosen.memory in (None, "streamed") or MEMORY_REASONS[chosen.memory] in why:
        return
    placed, size = placed_loads(phase, chosen.memory), (phase.rows * phase.columns).magnitude
    for access in phase.row_loads:
        if access not in placed and (not placed or product(access.buffer.shape).magnitude >= size):
            cause = "is read through computed indices" if access.is_gathered else "is not contiguous along the row"
            message = f"{access.buffer.name} {cause}, so it cannot be kept in '{chosen.memory}'"
            raise refuse(phase.frame.location, f"cannot honour {given}: {message}; leave the memory open")
