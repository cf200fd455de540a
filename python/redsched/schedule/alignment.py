"""Where a kernel's vectors begin, so that rows of any width are moved by aligned accesses.

Row 3 of a dense bf16 matrix of width 50257 starts 3 elements past a 16-byte boundary. Its vectors are shifted back by
those 3, so the first covers columns -3 to 4, and the columns outside the row are masked. The shift follows one
access, the leader. Accesses in step with it are aligned too; the others take one more load and a funnel shift.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from redsched.schedule.graph import Access
from redsched.schedule.phases import Phase

WIDEST_ACCESS = 16  # bytes


@dataclass(frozen=True)
class Alignment:
    phase: Phase
    vector: int
    leader: Access | None  # None if vectors begin at column 0

    @classmethod
    def choose(cls, phase: Phase, vector: int, batch_invariant: bool) -> Alignment:
        # Stores lead, since a misaligned one has no cheap remedy. A shift changes which thread adds which element,
        # and so a total's last bits.
        stores = [store.access for store in phase.stores if store.access.is_contiguous]
        leader = next(iter(stores + phase.matrices), None)
        plain = cls(phase, vector, None)
        if leader is None or plain.is_aligned(leader) or (batch_invariant and phase.reductions):
            return plain
        return cls(phase, vector, leader)

    def granule(self, access: Access) -> int:
        """The bytes of one memory instruction."""
        return min(WIDEST_ACCESS, self.vector * access.buffer.dtype.itemsize)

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
        return self.vector - math.gcd(self.vector, *(weight.factor for _, weight in self.leader.row_part))

    @property
    def vectors(self) -> int:
        """How many vectors cover any row."""
        return -(-(self.phase.width + self.max_shift) // self.vector)

    @property
    def is_ragged(self) -> bool:
        """Whether a vector can lie partly outside its row."""
        return self.leader is not None or self.phase.width % self.vector != 0

    def is_aligned(self, access: Access) -> bool:
        """Whether every vector of a contiguous access starts at a multiple of its granule."""
        buffer, granule = access.buffer, self.granule(access)
        if self.leader is not None:
            in_step = access.row_part == self.leader.row_part and not self.follows_address and buffer.align >= granule
            return in_step or access == self.leader or granule == buffer.dtype.itemsize
        run_time = self.phase.function.stride_symbols  # the buffer's alignment vouches for these
        weights = [weight.factor for _, weight in access.row_part if not run_time.intersection(weight.symbols)]
        return buffer.align >= granule and all(weight * buffer.dtype.itemsize % granule == 0 for weight in weights)

    def starts_on_boundary(self, access: Access) -> bool:
        """Whether every vector starts at a multiple of 16 bytes, as a bulk copy must."""
        return self.granule(access) == WIDEST_ACCESS and self.is_aligned(access)
