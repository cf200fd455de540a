"""Whether a region is worth taking: by timing it where that is allowed and matters, and otherwise by the estimate."""

from __future__ import annotations

import logging
import time

import torch

from redsched.schedule.selection import total_microseconds
from redsched.torch.backend import competition, program, timing, windows
from redsched.torch.backend.encoding import EncodedRegion
from redsched.torch.backend.nodes import is_grouping
from redsched.torch.backend.trials import Trial

log = logging.getLogger("redsched.torch.backend")

_LEAST_TIMED = 8.0  # microseconds. A shorter region is mostly launches, which can be counted.
_CALL_MICROSECONDS = 2.0  # what a region that is not timed must gain, to repay the host's work
# How far above the least that Inductor could take a region may be, and still be taken without timing Inductor's code.
# The first is for a region that could be compared and need not be. The second is for one that cannot be.
_TIE, _UNTIMED_SLACK = 1.05, 1.25
_NEAR_LIMIT = 1.2  # within this of the time to move its data, a region keeps its default schedules
# The seconds that one graph may spend on other schedules and on Inductor's code. Its own compilation grows likewise.
_SECONDS, _SECONDS_FOR_A_NODE = 6.0, 0.003
# Inductor sometimes makes fewer kernels than its least time counts. So that is relied on only after so many seconds.
_SECONDS_OF_DOUBT = 3.0


class Declined(Exception):
    """A region is not expected to be faster than Inductor's code, for the reason that this gives."""


class Judge:
    """Judges the regions of one graph. The largest come first, so it is the small ones that find the time spent."""

    def __init__(self, nodes: int, may_time: bool) -> None:
        self._seconds_allowed, self._seconds_spent = _SECONDS + _SECONDS_FOR_A_NODE * nodes, 0.0
        self._may_time = may_time

    def approve(self, region: EncodedRegion, must_win: bool) -> str:
        """Returns the times, as text for the log, and gives the region its best schedules. Raises Declined if it loses.

        With `must_win`, it does not get the benefit of a tie.
        """
        if any(map(windows.is_cudnns, region.members)):
            raise Declined("it convolves along several axes, which is left to cuDNN")
        machine, slack = region.target.machine, 1.0 if must_win else _UNTIMED_SLACK
        call = _CALL_MICROSECONDS if region.has_fixed_sizes else 0  # or else the first call says little of the rest
        least = competition.inductor_microseconds(region, machine.bandwidth)
        if machine.launch + call > slack * least:
            raise Declined(f"it is too short to gain anything: {least:.0f} us with Inductor, by the estimate")
        choices = region.forecast()
        if any(map(is_grouping, region.members)):
            ours, theirs = competition.grouping_microseconds(region, len(choices))
            return _compare(ours + call, theirs, f"{ours:.0f} us by a rough count, against {theirs:.0f}")
        if self._may_time and total_microseconds(choices) >= _LEAST_TIMED and timing.is_allowed(region.device):
            try:
                if times := self._approve_by_timing(region, must_win):
                    return times
            except torch.OutOfMemoryError:
                log.debug("there is no memory to time a region")
        if any(choice.estimate.spills for choice in choices):
            raise Declined("one of its kernels would need more registers than a thread can have")
        ours = total_microseconds(choices) + competition.boundary_microseconds(region, machine.bandwidth)
        return _compare(ours + call, slack * least, f"{ours:.0f} us by the estimate, against at least {least:.0f}")

    def _approve_by_timing(self, region: EncodedRegion, must_win: bool) -> str | None:
        """As `approve`. Returns None if the region has never been timed, and there is no memory to do so."""
        size = competition.moved_bytes(region) + competition.score_bytes(region)
        trial, has_room = Trial(region), timing.has_room(region.device, size)
        if not (has_room or trial.has("default")):
            return None
        region.compile()
        bandwidth, ours = trial.bandwidth(), trial.default()
        boundary = competition.boundary_microseconds(region, bandwidth)
        least = competition.inductor_microseconds(region, bandwidth)
        limit = region.target.machine.launch + competition.moved_bytes(region) / bandwidth
        may_measure, start, theirs = has_room and self._seconds_spent < self._seconds_allowed, time.monotonic(), None
        try:
            if ours > _NEAR_LIMIT * limit and program.load(region.text).fixed and (may_measure or trial.has("tuned")):
                ours, schedules = trial.tuned()
                region.text = region.text_with(schedules) if schedules else region.text
            # A time that is known already is used, so that equal regions get one verdict.
            is_relied_on = self._seconds_spent >= _SECONDS_OF_DOUBT and not trial.has("inductor")
            is_settled = ours + boundary <= (1.0 if must_win else _TIE) * (least if is_relied_on else min(least, limit))
            if not is_settled and (may_measure or trial.has("inductor")):
                theirs = _time_inductor(trial)
        finally:
            self._seconds_spent += time.monotonic() - start
        ours += boundary
        if theirs is not None:
            return _compare(ours, theirs, f"{ours:.1f} us when timed, against {theirs:.1f}")
        slack = 1.0 if must_win else _UNTIMED_SLACK
        return _compare(ours, slack * least, f"{ours:.1f} us when timed, against at least {least:.1f}")


def _time_inductor(trial: Trial) -> float | None:
    try:
        return trial.inductor()
    except Exception as error:  # Inductor may still compile these operations as part of the whole graph
        log.warning("redsched could not time Inductor's code for a region: %s: %s", type(error).__name__, error)
        return None


def _compare(ours: float, most: float, times: str) -> str:
    if ours > most:
        raise Declined(f"it is not expected to be faster: {times} with Inductor")
    return f" and {times} with Inductor"
