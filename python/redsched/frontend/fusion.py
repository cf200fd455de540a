"""`@rs.fusion`: a Python function that compiles on first use."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, overload

from redsched.errors import ArgumentError, TraceError, at_user
from redsched.frontend import captures, modes
from redsched.frontend.arguments import Argument, Parameters, family_key
from redsched.frontend.spec import Spec
from redsched.frontend.trace import active
from redsched.frontend.tracing import Traced, trace_and_compile
from redsched.kernel import Kernel, check_together, default_target
from redsched.runtime.arrays import HOST, View
from redsched.runtime.recognition import Repeat, Shortcut, describe, repeater
from redsched.runtime.shortcuts import remember
from redsched.schedule.options import Schedule, as_schedule
from redsched.schedule.target import Target, as_target
from redsched.tuning import search

Shapes = tuple[tuple[int, ...], ...]
EXACT_WIDTHS = 8


class Fusion:
    def __init__(self, function: Callable[..., Any], static: Sequence[str] = (), optional: Sequence[str] = ()) -> None:
        if not callable(function):
            raise ArgumentError(at_user(f"@rs.fusion decorates a function, not a {type(function).__name__}"))
        functools.update_wrapper(self, function)
        self._parameters, self._declared = Parameters(function, static, optional), (static, optional)
        # A family is the calls that differ only in their arrays' extents and layouts.
        self._families: dict[Hashable, list[Traced]] = {}
        self._exact: dict[Hashable, Kernel] = {}
        self._shortcuts: dict[Hashable, tuple[captures.Snapshot, Shortcut, Repeat | None]] = {}
        self._latest: Repeat | None = None
        modes.watchers.add(self)

    def __repr__(self) -> str:
        return f"<fusion {self._parameters}>"

    def __call__(self, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        if (torch := sys.modules.get("torch")) and torch.compiler.is_dynamo_compiling():  # a graph break
            return torch.compiler.disable(Fusion.__call__)(self, *args, out=out, **kwargs)
        if out is None and (latest := self._latest) and (results := latest(args, kwargs)) is not None:
            return results
        key, words = describe(args, kwargs, out)
        known = self._shortcuts.get(key)
        if known and (known[0].is_constant or known[0].holds()) and (results := known[1](words, out)) is not None:
            self._latest = known[2]
            return results
        if active() is not None:
            if out is not None:
                raise TraceError(at_user("out= cannot be used inside a fusion"))
            return self._parameters.function(*args, **kwargs)
        arguments, snapshot = self._with_data(args, kwargs), captures.Snapshot(self._parameters.function)
        family, shapes = _family(arguments, snapshot), _shapes(arguments)
        kernel = self._exact.get((family, shapes)) or self._kernel_for(family, shapes, arguments)
        run_time = {name: each for name, each in arguments.items() if isinstance(each, View | float)}
        results = kernel.run(list(run_time.values()), out)

        def arrange(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
            return [value for name, value in self._parameters.flatten(args, kwargs).items() if name in run_time]

        is_new = key and not (known and known[0].holds())
        if is_new and (shortcut := kernel.shortcut(list(run_time.values()), arrange, (args, kwargs, out))):
            holds = None if snapshot.is_constant else snapshot.holds
            repeat = repeater(args, kwargs, shortcut, holds) if out is None else None
            remember(self._shortcuts, key, (snapshot, shortcut, repeat))
        return results

    def compile(
        self, *args: Any, target: Target | str | None = None, schedule: Schedule | str | None = None, **kwargs: Any
    ) -> Kernel:
        """A kernel for these arrays or specs, which needs no GPU. Arguments that a call omits are as given here."""
        if "target" in self._parameters.names and target is not None and not isinstance(target, Target | str):
            kwargs["target"], target = target, None  # the fusion's own argument of that name
        arguments = self._parameters.read(args, kwargs)
        chosen = default_target(_device(arguments)) if target is None else as_target(target)
        return trace_and_compile(self._parameters, arguments, chosen, _in_mode(schedule), flexible=False).kernel

    def autotune(
        self,
        *args: Any,
        budget: float = 30.0,
        schedule: Schedule | str | None = None,
        quiet: bool = False,
        **kwargs: Any,
    ) -> Schedule:
        """Searches for `budget` seconds for the fastest schedule on these arrays that keeps the choices of `schedule`.

        Later calls with such arrays use the winner, and a later search on the same kind of GPU finds it on disk.
        """
        arguments, fixed = self._with_data(args, kwargs), _in_mode(schedule)
        target = default_target(_device(arguments))

        @functools.cache
        def build(schedule: Schedule) -> Traced:
            return trace_and_compile(self._parameters, arguments, target, schedule, flexible=True)

        run_time = [each for each in arguments.values() if isinstance(each, View | float)]
        winner = search.fastest(lambda schedule: build(schedule).kernel, run_time, fixed, budget, quiet)
        family = _family(arguments, captures.Snapshot(self._parameters.function))
        self._families.setdefault(family, []).insert(0, build(winner))
        self.forget_calls()
        return winner

    def copy(self) -> Fusion:
        """The same fusion, with no memory of the widths and the tuned schedules that this one has met."""
        return Fusion(self._parameters.function, *self._declared)

    def forget_calls(self) -> None:
        """Makes each later call choose its kernel again. Nothing is compiled again."""
        self._exact.clear()
        self._shortcuts.clear()
        self._latest = None

    def _with_data(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Argument]:
        arguments = self._parameters.read(args, kwargs)
        if any(isinstance(argument, Spec) for argument in arguments.values()):
            raise ArgumentError(at_user(f"a Spec has no data to run on; use {self._parameters.name}.compile(...)"))
        if views := [argument for argument in arguments.values() if isinstance(argument, View)]:
            check_together(views)
        return arguments

    def _kernel_for(self, family: Hashable, shapes: Shapes, arguments: dict[str, Argument]) -> Kernel:
        known = self._families.setdefault(family, [])
        traced = next((each for each in known if each.serves(shapes)), None)
        if traced is None:
            # A function that keeps meeting new widths gets kernels that each serve a range of them, unless a row's
            # bits must not depend on earlier calls.
            widths = {tuple(shape[-1:] for shape in each.shapes) for each in known}
            pins = (len(widths) < EXACT_WIDTHS and len(known) < 4 * EXACT_WIDTHS) or modes.is_batch_invariant()
            target = default_target(_device(arguments))
            known.append(traced := trace_and_compile(self._parameters, arguments, target, _in_mode(None), True, pins))
        remember(self._exact, (family, shapes), traced.kernel)
        return traced.kernel


@overload
def fusion(function: Callable[..., Any], *, static: Sequence[str] = (), optional: Sequence[str] = ()) -> Fusion: ...
@overload
def fusion(*, static: Sequence[str] = (), optional: Sequence[str] = ()) -> Callable[[Callable[..., Any]], Fusion]: ...
def fusion(function: Any = None, *, static: Sequence[str] = (), optional: Sequence[str] = ()) -> Any:
    """Makes a function of arrays into a kernel.

    A float argument is a run-time scalar. An int, bool, string or None is compiled in, and so is any argument named in
    `static`. One named in `optional` is compiled in when it is zero, so that the function can leave out its work.
    """
    decorate = functools.partial(Fusion, static=static, optional=optional)
    return decorate if function is None else decorate(function)


def _in_mode(schedule: Schedule | str | None) -> Schedule:
    given = as_schedule(schedule)
    is_open = given.batch_invariant is None and modes.is_batch_invariant()
    return replace(given, batch_invariant=True) if is_open else given


def _device(arguments: dict[str, Argument]) -> int:
    return next((argument.device for argument in arguments.values() if isinstance(argument, View)), HOST)


def _shapes(arguments: dict[str, Argument]) -> Shapes:
    return tuple(argument.layout.shape for argument in arguments.values() if isinstance(argument, View))


def _family(arguments: dict[str, Argument], snapshot: captures.Snapshot) -> Hashable:
    kinds = ((name, family_key(argument)) for name, argument in arguments.items())
    return _device(arguments), modes.is_batch_invariant(), snapshot.key, *kinds
