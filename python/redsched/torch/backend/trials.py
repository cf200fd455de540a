"""The measured times of a region: with its default schedules, with a few others, and with Inductor's code."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import redsched as rs
from redsched.driver import cache
from redsched.runtime.table import Table
from redsched.torch.backend import program, rival, timing
from redsched.torch.backend.encoding import EncodedRegion
from redsched.tuning.shortlist import Choices

_OTHER_SCHEDULES = 5
_LEAST_GAIN = 1.02  # less is noise
_known = Table[str, dict[str, Any]](4096)  # as in the disk cache, which may be out of use


class Trial:
    """Each figure is measured when it is first asked for, and then serves all equal regions, in other processes too.

    Times are in microseconds, and like the estimate's they count the launch.
    """

    def __init__(self, region: EncodedRegion) -> None:
        self._region, self._device, self._program = region, region.device, program.load(region.text)
        self._specs, (self._sizes, self._numbers) = region.expected_inputs(), region.expected_scalars()
        setting = timing.device_name(self._device), region.target, torch.__version__
        self._key = cache.key(repr((region.text, self._specs, self._sizes, self._numbers, setting)))
        self._figures = _known.obtain(self._key, lambda: cache.load(self._key) or {})

    def has(self, name: str) -> bool:
        """Whether the method of that name would answer without measuring."""
        return name in self._figures

    def bandwidth(self) -> float:
        """The bytes that this card moves in a microsecond."""
        return float(self._figure("bandwidth", lambda: timing.calibrate(self._device).bandwidth))

    def default(self) -> float:
        return float(self._figure("default", lambda: self._time(self._launcher(self._program))))

    def tuned(self) -> tuple[float, list[Choices] | None]:
        """The least time, and the schedules that give it unless they are the default."""
        least, schedules = self._figure("tuned", self._try_schedules)
        return least, schedules

    def inductor(self) -> float:
        return float(self._figure("inductor", self._time_inductor))

    def _figure(self, name: str, measure: Callable[[], Any]) -> Any:
        if name not in self._figures:
            with timing.outside_the_graph():
                self._figures[name] = measure()
            cache.store(self._key, self._figures)
        return self._figures[name]

    @functools.cached_property
    def _inputs(self) -> list[Tensor]:
        return timing.make_inputs(self._specs, self._program.index_bound(self._sizes), self._device)

    def _launcher(self, loaded: program.RegionProgram) -> Callable[[], list[Tensor]]:
        return functools.partial(loaded.launch, self._inputs, self._sizes, self._numbers, self._device)

    def _time(self, call: Callable[[], object]) -> float:
        overhead = timing.calibrate(self._device).empty_call - self._region.target.machine.launch
        return timing.microseconds(call, self._device) - overhead

    def _time_inductor(self) -> float:
        with timing.steady_autotuning():
            return self._time(rival.compile_with_inductor(self._program, self._inputs, self._sizes, self._numbers))

    def _try_schedules(self) -> tuple[float, list[Choices] | None]:
        """Keeps each change of the shortlist that is faster and gives the same results."""
        assert self._program.fixed is not None
        default, changes = self._program.fixed.shortlist(self._specs, self._region.target, _OTHER_SCHEDULES)
        best_call = self._launcher(self._program)
        least, best, expected = self.default(), default, best_call()
        for change in changes:
            schedules = [change.get(number, each) for number, each in enumerate(best)]
            call = self._launcher(program.RegionProgram(self._region.text_with(schedules)))
            try:
                time = self._time(call)
            except rs.Error:  # it is not legal, or does not fit this device
                continue
            if time * _LEAST_GAIN < least:  # or another process was using the GPU when the best was timed
                least = min(least, self._time(best_call))
            if time * _LEAST_GAIN < least and all(map(timing.agree, call(), expected)):
                least, best, best_call = time, schedules, call
        return least, None if best is default else best
