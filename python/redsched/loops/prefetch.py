"""Which rows are asked into L2 one iteration before a block loads them."""

from __future__ import annotations

from redsched.kernels.access import Access
from redsched.loops.domain import Domain

SECTOR_BYTES = 32
_ENOUGH_IN_FLIGHT = 64  # bytes a thread


def prefetched(domain: Domain) -> list[Access]:
    """Column partials take the registers that would hold loads in flight, and narrow types fill the rest poorly.

    Where threads have enough in flight, or with a longer lead, prefetching only crowds L2.
    """
    phase = domain.phase
    held = [access for access in phase.matrices if domain.memory_of(access) == "registers"]
    sizes = [access.buffer.dtype.itemsize for access in held]
    is_thin = sum(sizes) * phase.width < _ENOUGH_IN_FLIGHT * domain.threads * domain.blocks
    return held if phase.partials and is_thin and min(sizes, default=0) < 4 else []
