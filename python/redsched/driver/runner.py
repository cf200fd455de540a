"""What every kernel object does, compiled or loaded. Only the simulator, `target` and `explain` import MLIR."""

from __future__ import annotations

import itertools
import math
import numbers
import os
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from redsched import frameworks
from redsched.dtypes import as_dtype
from redsched.errors import ArgumentError, DeviceError, at_user, warn_user
from redsched.plan import SAFE_DIVISORS, Launch, Plan, evaluate
from redsched.runtime import devices, driver, interface, kernel_file
from redsched.runtime.arrays import HOST, NUMPY, PYTORCH, ArrayView
from redsched.runtime.binding import Call, Compilations
from redsched.runtime.devices import Device
from redsched.runtime.executors import DeviceExecutor, Executor, HostExecutor
from redsched.runtime.guards import Guard, Measured, define_extents
from redsched.runtime.kernel_file import SavedKernel
from redsched.runtime.kinds import ARRAYS, kind_of
from redsched.runtime.layout import Layout
from redsched.runtime.overlap import overlaps
from redsched.runtime.placement import check_together, device_for
from redsched.runtime.recognition import CallCache, Dynamic, in_order
from redsched.runtime.shortcuts import Arrange, CallArguments, Packing, make_specialiser, pack
from redsched.runtime.stopwatch import Stopwatch

if TYPE_CHECKING:
    from redsched.target import Target

Argument = ArrayView | Layout | float  # a layout stands for an array that has no data


class Runner:
    """Runs the compilations of one function. `binder` puts a call's arguments in the order of the plan's."""

    def __init__(
        self, variants: Compilations, target: dict[str, Any], binder: Arrange | None, packing: Packing, dynamic: Dynamic
    ) -> None:
        self.variants, self._target, self._packing = variants, target, packing
        self._binder, self._calls = binder or self._positional, CallCache(dynamic)
        self._defaults: dict[str, float] = getattr(binder, "defaults", {})  # of the numbers that a call may leave out

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<kernel {interface.heading(self.plan)}>"

    @property
    def ptx(self) -> str:
        """The PTX of all its GPU kernels, as text."""
        return self.variants.first.ptx

    @property
    def plan(self) -> Plan:
        """The buffers, launches and guards by which the runtime runs the PTX."""
        return self.variants.first.plan

    @property
    def target(self) -> Target:
        """The description of the GPU that it was compiled for."""
        from redsched.target import Target

        return Target(**self._target)

    def explain(self) -> str:
        """Returns a report on each of its GPU kernels, as text.

        That gives the schedule and why it was chosen, where the function was cut, the bytes that are moved, registers,
        spills, occupancy, the estimate of the time, and the floor on that. Registers and spills come from ptxas, the
        driver or nvJitLink, whichever is there.
        """
        from redsched.driver import explanation

        return explanation.explain(self.plan, self.ptx, self.target)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file, from which `rs.load` gives a kernel that needs no compiler."""
        kernel_file.write(path, SavedKernel(self.variants.to_save(), self._target, self._packing, self._defaults))

    @property
    def launches(self) -> list[Launch]:
        """A `Launch` for each of its GPU kernels, if every extent was concrete. Otherwise see `launches_for`.

        A grid of resident blocks is given as the most that will be launched; the occupancy may make it smaller.
        """
        if define_extents(self.plan):
            raise ArgumentError(at_user("this kernel has run-time extents, so use kernel.launches_for(*arrays)"))
        most = {str(step.resident[0]): evaluate(step.resident[1], {}) for step in self.plan.steps if step.resident}
        return [step.launch(most) for step in self.plan.steps]

    def launches_for(self, *args: Any, **kwargs: Any) -> list[Launch]:
        """Returns the launches of such a call. It compiles what that needs, without a GPU."""
        arguments = self._views(self._binder(args, kwargs))
        return [launch for _, launch in self.bind(arguments, self._outs(None), None).launches]

    def __call__(self, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        """Runs it. It takes the fusion's arguments; one that is left out is as it was given to `compile`."""
        if frameworks.is_compiling():
            return frameworks.compiled_calls().outside_graph(Runner.__call__, self, *args, out=out, **kwargs)
        if out is None and (latest := self._calls.latest) and (results := latest(args, kwargs)) is not None:
            return results
        if (results := self._calls.run(args, kwargs, out)) is not None:
            return results
        arguments = self._views(self._binder(args, kwargs))
        results = self.run(arguments, out)
        self.teach(self._calls, arguments, self._binder, (args, kwargs, out))
        return results

    def teach(
        self,
        calls: CallCache,
        arguments: Sequence[ArrayView | float],
        arrange: Arrange,
        call: CallArguments,
        size_class: Sequence[Guard] = (),
        holds: Callable[[], bool] | None = None,
    ) -> None:
        """Gives `calls` a quick way to make calls like one that `run` has just made.

        That way is taken while the guards of `size_class` pass and `holds()` is true.
        """
        outs = self._outs(call[2])
        views = _arrays([*arguments, *outs])
        if views[0].device == HOST:
            return
        bound = self.bind(arguments, outs, device_for(views))
        if [slot.divides for slot in bound.plan.arguments] != [slot.divides for slot in self.plan.arguments]:
            return  # this slower compilation is for rare divisors, and must not take over the ordinary ones
        guards, like = (*size_class, *bound.size_class), views[0]
        floats = [value for value in in_order(*call) if type(value) is float and not any(value is v for v in arguments)]
        emptiness = [size == 0 for layout in bound.layouts if layout for size in layout.shape]
        identity: Any = bound.program, bound.device, guards, holds, *floats, *emptiness
        build = partial(make_specialiser, bound, like, self._packing, arrange, call, calls.dynamic, guards, holds)
        calls.learn(call, identity, any(step.width for step in bound.plan.steps), build)

    def simulate(self, *args: Any, out: Any = None, seed: int = 0, **kwargs: Any) -> Any:
        """Runs the kernel on the simulator, host arrays in and out. `seed` orders the blocks."""
        return self.run(self._views(self._binder(args, kwargs)), out, seed)

    def measure(self, *args: Any, **kwargs: Any) -> tuple[Any, float]:
        """Returns its results on the host, and its median time on the GPU in seconds."""
        results, seconds = self.trial(self._views(self._binder(args, kwargs)))
        return pack(results, self._packing), seconds

    def trial(self, arguments: Sequence[ArrayView | float]) -> tuple[list[Any], float]:
        """Does what `measure` does, for arguments that are in the order of the plan's."""
        outs, views = self._outs(None), _arrays(arguments)
        on_host = views[0].device == HOST
        executor = _executor(self.bind(arguments, outs, devices.current() if on_host else device_for(views)), views)
        executor.start = stopwatch = Stopwatch(executor.call)
        results = executor.run(arguments, outs)
        return results if on_host else stopwatch.results, stopwatch.seconds

    def run(self, arguments: Sequence[ArrayView | float], out: Any, simulator_seed: int | None = None) -> Any:
        """Makes a call the long way, with every check. Its arguments are in the order of the plan's."""
        outs = self._outs(out)
        views = _arrays([*arguments, *outs])
        if views[0].device != HOST and simulator_seed is not None:
            raise ArgumentError(at_user("the simulator takes host arrays; copy these from the GPU first"))
        device = device_for(views) if simulator_seed is None else None
        bound = self.bind(arguments, outs, device)
        if check := views[0].kind.gradient_check([view.array for view in views]):
            check()
        if device is None and simulator_seed is None and os.environ.get("REDSCHED_SIMULATE") != "1":
            _warn_of_simulator()
        return pack(_executor(bound, views, simulator_seed or 0).run(arguments, outs), self._packing)

    def bind(self, arguments: Sequence[Argument], outs: Sequence[ArrayView | None], device: Device | None) -> Call:
        """Returns the compilation and the launches for a call, loaded on `device` unless that is None."""
        any_divisor = False
        for slot, value in zip(self.plan.arguments, arguments):
            if isinstance(value, numbers.Integral) and slot.dtype.startswith("int"):
                limits = np.iinfo(slot.dtype)
                if not limits.min <= int(value) <= (2**64 - 1 if slot.is_seed else limits.max):
                    raise ArgumentError(at_user(f"{slot.name} is {value}, which does not fit in {slot.dtype}"))
            if slot.divides and isinstance(value, numbers.Real):
                any_divisor |= 0 < abs(value) <= SAFE_DIVISORS[0] or SAFE_DIVISORS[1] <= abs(value) < math.inf
        slots = [*self._measured(arguments), *(out and out.layout for out in outs)]
        return self.variants.bind(slots, any_divisor, device)

    def _measured(self, arguments: Sequence[Argument]) -> Iterator[Measured]:
        """Yields what the guards need to know of each argument."""
        for slot, each in zip(self.plan.arguments, arguments):
            if isinstance(each, ArrayView | Layout):
                yield each.layout if isinstance(each, ArrayView) else each
            else:
                yield None if slot.size is None else int(each)

    def _positional(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Sequence[Any]:
        names = [slot.name for slot in self.plan.arguments]
        rest = names[len(args) :]
        if len(args) > len(names) or kwargs.keys() - set(rest) or set(rest) - kwargs.keys() - self._defaults.keys():
            given = len(args) + len(kwargs)
            raise ArgumentError(at_user(f"{self.plan.name} takes ({', '.join(names)}), but got {given} arguments"))
        return [*args, *(kwargs[name] if name in kwargs else self._defaults[name] for name in rest)]

    def _views(self, values: Sequence[Any]) -> list[ArrayView | float]:
        views: list[ArrayView | float] = []
        for slot, value in zip(self.plan.arguments, values):
            kind, dtype = kind_of(value), as_dtype(slot.dtype)
            if slot.shape is not None and kind:
                views.append(kind.view(value))
            elif slot.shape is None and isinstance(value, numbers.Real if dtype.is_float else numbers.Integral):
                views.append(value)  # type: ignore[arg-type]
            else:
                wanted = f"a scalar of {dtype}" if slot.shape is None else ARRAYS
                raise ArgumentError(at_user(f"{slot.name} must be {wanted}, not a {type(value).__name__}"))
        return views

    def _outs(self, out: Any) -> list[ArrayView | None]:
        count = len(self.plan.results)
        if out is None:
            return [None] * count
        arrays = list(out) if isinstance(out, tuple | list) else [out]
        arrays = [each for item in arrays for each in (item if isinstance(item, list) else [item])]
        kinds = [kind_of(array) for array in arrays]
        if len(arrays) != count or any(kind is None and array is not None for kind, array in zip(kinds, arrays)):
            raise ArgumentError(at_user(f"out= takes an array, or None, for each of the {count} results"))
        views = [kind.view(array) if kind else None for kind, array in zip(kinds, arrays)]
        if any(
            view and view.kind is PYTORCH and array.data_ptr() % array.itemsize for view, array in zip(views, arrays)
        ):
            raise ArgumentError(at_user("a tensor in out= is not aligned to its own type; pass a copy"))
        for a, b in itertools.combinations(filter(None, views), 2):
            if overlaps(a.layout, b.layout, a.address - b.address):
                raise ArgumentError(at_user("out= names the same memory for two results"))
        return views


def _arrays(values: Sequence[ArrayView | float | None]) -> list[ArrayView]:
    """The arrays of a call, which say where it runs. One without any runs as if on NumPy's."""
    views = [value for value in values if isinstance(value, ArrayView)] or [NUMPY.view(np.empty(0))]
    check_together(views)
    return views


def _executor(bound: Call, views: list[ArrayView], simulator_seed: int = 0) -> Executor:
    if bound.device:
        return (HostExecutor if views[0].device == HOST else DeviceExecutor)(bound, views)
    from redsched.simulator.launch import SimulatedExecutor

    return SimulatedExecutor(bound, views, simulator_seed)


@cache
def _warn_of_simulator() -> None:
    try:
        reason = f"the driver counts {driver.call('cuDeviceGetCount')}"
    except DeviceError as error:
        reason = str(error).partition(";")[0]
    warn_user(f"redsched found no GPU, so kernels run on its simulator, which is slow: {reason}", RuntimeWarning)
