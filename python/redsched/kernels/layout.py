"""The layout of a kernel's values: which thread of a block holds which element."""

from __future__ import annotations

import math
from dataclasses import dataclass

from redsched.target import WARP


@dataclass(frozen=True)
class ThreadLayout:
    """A block works on `rows` rows at once, and `threads` threads share each of them.

    The threads of one row are `stride` apart. That is 1 where neighbouring threads follow the columns, and `rows` where
    they follow the rows.
    """

    threads: int
    rows: int
    stride: int = 1

    @property
    def size(self) -> int:
        """The threads of the block."""
        return self.threads * self.rows

    @property
    def lanes(self) -> int:
        """The most threads of a row that always lie within one warp, and so can meet by shuffles."""
        if self.stride > 1 and (WARP % self.stride or self.threads * self.stride % WARP):
            return 1
        return math.gcd(self.threads, WARP // self.stride)

    @property
    def groups(self) -> int:
        """How many such groups a row has. They meet through shared memory."""
        return self.threads // self.lanes

    @property
    def transposed(self) -> ThreadLayout:
        """The same threads, where those that hold one column of different rows work together."""
        return ThreadLayout(self.rows, self.threads, self.threads)


def slot_words(state_bytes: int) -> int:
    """Returns the 32-bit words of a slot in which threads meet. It is moved in whole accesses of 1, 2 or 4 words."""
    words = state_bytes // 4
    return words if words <= 2 else -(-words // 4) * 4
