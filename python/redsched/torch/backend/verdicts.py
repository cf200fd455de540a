"""Whether a region is worth taking: by timing it where that is allowed and matters, and otherwise by the estimate."""

from __future__ import annotations

import logging
import time

import torch
from torch import fx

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
_SECONDS, _SECONDS_FOR_A_NODE = 6.0, 0.001
# A region with less than this share of the graph's traffic can gain little, and gets only this share of `_SECONDS`.
_SMALL_SHARE, _TIME_FOR_SMALL = 0.1, 1 / 3
_ESTIMATE_ERROR = 1.2  # Once the time is spent, a region that loses by more than this is not even compiled.
# Inductor sometimes makes fewer kernels than its least time counts. So that is relied on only after so many seconds.
_SECONDS_OF_DOUBT = 3.0


class Declined(Exception):
    """A region is not expected to be faster than Inductor's code, for the reason that this gives."""


class Judge:
    """Judges the regions of one graph. The largest come first, so it is the small ones that find the time spent."""

    def __init__(self, graph: fx.Graph, may_time: bool) -> None:
        self._nodes, self._may_time, self._seconds_spent = len(graph.nodes), may_time, 0.0
        self._graph_bytes = competition.graph_bytes(graph) if may_time else 0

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
        expected, boundary = total_microseconds(choices), competition.boundary_microseconds(region, machine.bandwidth)
        if self._may_time and expected >= _LEAST_TIMED and timing.is_allowed(region.device):
            seems_to_lose = expected / _ESTIMATE_ERROR + boundary > slack * least
            try:
                if times := self._approve_by_timing(region, must_win, seems_to_lose):
                    return times
            except torch.OutOfMemoryError:
                log.debug("there is no memory to time a region")
        if any(choice.estimate.spills for choice in choices):
            raise Declined("one of its kernels would need more registers than a thread can have")
        ours = expected + boundary
        return _compare(ours + call, slack * least, f"{ours:.0f} us by the estimate, against at least {least:.0f}")

    def _has_time_for(self, region: EncodedRegion) -> bool:
        is_small = competition.moved_bytes(region) < _SMALL_SHARE * self._graph_bytes
        return self._seconds_spent < _SECONDS * (_TIME_FOR_SMALL if is_small else 1) + _SECONDS_FOR_A_NODE * self._nodes

    def _approve_by_timing(self, region: EncodedRegion, must_win: bool, seems_to_lose: bool) -> str | None:
        """As `approve`. Returns None if the region has never been timed, and there is no memory or no use for that."""
        size = competition.moved_bytes(region) + competition.score_bytes(region)
        trial, has_room = Trial(region), timing.has_room(region.device, size)
        may_measure = has_room and self._has_time_for(region)
        if not (may_measure or trial.has("default") or (has_room and not seems_to_lose)):
            return None
        region.compile()
        bandwidth, ours = trial.bandwidth(), trial.default()
        boundary = competition.boundary_microseconds(region, bandwidth)
        least = competition.inductor_microseconds(region, bandwidth)
        limit = region.target.machine.launch + competition.moved_bytes(region) / bandwidth
        start, theirs = time.monotonic(), None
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
