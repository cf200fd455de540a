"""Warpgroups that take turns to find their exponentials.

Left alone, they keep in step: all wait for the unit of special functions at once, and then all leave it idle.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from redsched.passes.emit import nvvm
from redsched.passes.emit.control import when
from redsched.passes.emit.frame import Frame

from redsched.dialect.lowered.values import Val, constant, elements, vector_of
from redsched.dialect.reductions.combiners import State
from redsched.kernels.tiling import TURN_BYTES, WARPGROUP
from redsched.loops.storage import BARRIER_BYTES, RingMemory
from redsched.target import WARP


def prepare_turns(frame: Frame, memory: RingMemory) -> None:
    nvvm.init_barriers(frame.shared.offset(memory.barriers), memory.stages, WARPGROUP // WARP, frame.block)


class Turns:
    """Each warpgroup has a barrier, at which the one before it in its circle arrives. Four form two circles.

    A circle has only one turn at a time. With more, a barrier could end two phases before anyone had waited for it.
    """

    def __init__(self, frame: Frame, memory: RingMemory, thread: Val) -> None:
        group, circles = thread // WARPGROUP, 2 if memory.stages == 4 else 1
        self._own, self._next = (
            frame.shared.offset(each * BARRIER_BYTES + memory.barriers)
            for each in (group, (group + circles) % memory.stages)
        )
        self._place, self._speaks = frame.shared.offset(thread * TURN_BYTES + memory.offset), (thread % WARP).eq(0)
        # Of the phase that it waits for next. The first of a circle does not wait the first time.
        self.parity = group.lt(circles).select(constant(1, "i32"), 0)

    def take(self, pair: Sequence[Val], work: Callable[[list[Val]], list[State]]) -> list[State]:
        """Builds the work that follows from two floats, within this warpgroup's next turn.

        The assembler moves arithmetic across any barrier. So the floats and a result go through shared memory.
        """
        self._place.store(vector_of(pair))
        nvvm.wait(self._own, self.parity)
        states = work(elements(self._place.load("f32", 2)))
        self._place.store(states[0][-1])
        with when(self._speaks):
            nvvm.arrive(self._next)
        self.parity ^= 1
        return states
