"""The threads that share a row, and the slots in memory through which they pass totals to each other."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from redsched.passes.emit import nvvm
from redsched.passes.emit.control import Condition, guarded

from redsched.dialect.lowered.values import Val, constant, elements, vector_of
from redsched.kernels.layout import ThreadLayout
from redsched.target import WARP


def row_in_block(layout: ThreadLayout, thread: Val) -> Val:
    """Returns which of its block's rows a thread works on."""
    return thread // layout.threads if layout.stride == 1 else thread % layout.stride


class Team:
    """This thread is number `member` among those that share its `row`. A slot has so many `words`."""

    def __init__(self, layout: ThreadLayout, block: Sequence[int], words: int) -> None:
        self.layout, self.words = layout, words
        self.thread = nvvm.thread_number(block)
        self.member = self.thread // layout.stride % layout.threads
        self.row = row_in_block(layout, self.thread)

    def shuffle_mask(self) -> Val:
        """Returns the lanes that a shuffle waits for. A last warp that is not full has lanes that never arrive."""
        lanes, everyone = self.layout.lanes, constant(-1, "i32")
        if self.layout.size % WARP == 0:
            return everyone
        return constant((1 << lanes) - 1, "i32") << (self.thread % WARP - self.member % lanes)

    def slot(self, first: Val, sender: Val | int) -> Val:
        """Slots lie as [sender][row], so that threads of neighbouring rows use neighbouring banks."""
        return first.offset((self.row + sender * self.layout.rows) * (4 * self.words))

    def pieces(self, values: Sequence[Val]) -> Iterator[tuple[int, list[Val]]]:
        """Yields the words of a slot that holds these values, by the byte offset of each access."""
        words = [word for value in values for word in nvvm.to_words(value)]
        words += [constant(0, "i32")] * (self.words - len(words))
        return ((4 * start, words[start : start + 4]) for start in range(0, self.words, 4))

    def write(self, slot: Val, values: Sequence[Val]) -> None:
        for offset, words in self.pieces(values):
            slot.offset(offset).store(vector_of(words))

    def read(self, slot: Val, identity: Sequence[Val], exists: Condition = True) -> list[Val]:
        """Returns the values of a slot, or `identity` if there is no such slot."""
        missing = [(offset, vector_of(words)) for offset, words in self.pieces(identity)]
        pieces = [guarded(exists, partial(slot.offset(at).load, "i32", each.lanes), each) for at, each in missing]
        words = (word for piece in pieces for word in elements(piece))
        return [nvvm.from_words(words, value) for value in identity]
