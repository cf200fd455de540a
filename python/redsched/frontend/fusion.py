"""`@rs.fusion`: a Python function that compiles on first use."""

from __future__ import annotations

import copy
import functools
import numbers
import operator
import sys
import types
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, overload

from redsched import frameworks
from redsched.driver.kernel import Kernel, target_of
from redsched.errors import ArgumentError, TraceError, at_user
from redsched.frontend import lists, modes
from redsched.frontend.arguments import Argument, FusionParameters, Static, as_specs, run_time_values
from redsched.frontend.kernels import EXACT_WIDTHS, Kernels, Traced
from redsched.frontend.spec import Spec
from redsched.frontend.trace import active
from redsched.frontend.tracing import Dimension, Recording, TraceRequest, trace_function
from redsched.runtime.arrays import ArrayView
from redsched.runtime.kinds import kind_of
from redsched.runtime.placement import check_together, device_for
from redsched.runtime.recognition import CallCache
from redsched.schedule.options import Schedule, as_schedule
from redsched.target import Target, as_target
from redsched.tuning import search

Names = Sequence[str]


class Fusion:
    """A function of arrays that runs as GPU kernels. `rs.fusion` makes one. A call may add `out=` for the results."""

    def __init__(
        self,
        function: Callable[..., Any],
        static: Names = (),
        optional: Names = (),
        dynamic: Names = (),
        exact_widths: int = EXACT_WIDTHS,  # so many are compiled in, and later widths get kernels that serve a range
    ) -> None:
        if not callable(function):
            raise ArgumentError(at_user(f"@rs.fusion decorates a function, not a {type(function).__name__}"))
        functools.update_wrapper(self, function, updated=["__dict__"] if type(function) is types.FunctionType else [])
        self.parameters = FusionParameters(function, static, optional, dynamic)
        self._declared = static, optional, dynamic, exact_widths
        self._kernels, self._calls = Kernels(self.parameters, exact_widths), CallCache(self.parameters.dynamic_places)
        self._attribute: str | None = None  # its name in a class, if it is a method
        self._takes_lists = False  # until it is given one, calls are spared the search
        self._recorder: Any = None  # likewise, until it is given an array that requires a gradient
        self._array_defaults = [each.default for each in self.parameters.names.values() if _holds_array(each.default)]
        self.derived: list[Any] = []  # what the framework has made of it, which is freed with it
        self.transformed: Any = None  # likewise, for what `frameworks.transformed_call` keeps
        modes.call_caches.add(self._calls)

    def __repr__(self) -> str:
        return f"<fusion {self.parameters}>"

    @property
    def compilations(self) -> int:
        """The number of kernels that it has compiled, or found in the disk cache."""
        return self._kernels.compilations

    def __call__(self, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        if frameworks.is_compiling():
            return frameworks.compiled_calls().call(self, *args, out=out, **kwargs)
        if self.parameters.has_array_defaults:
            kwargs = self.parameters.with_array_defaults(args, kwargs)
        if self._recorder and out is None and (results := self._recorder.call(self, args, kwargs)) is not None:
            return results
        call = lists.as_keywords(args, kwargs) if self._takes_lists else (args, kwargs)
        if out is None and (latest := self._calls.latest) and (results := latest(*call)) is not None:
            return results
        if (results := self._calls.run(call[0], call[1], out)) is not None:
            return results
        if active() is not None:
            if out is not None:
                raise TraceError(at_user("out= cannot be used inside a fusion"))
            return self.parameters.function(*args, **kwargs)
        if transformed := frameworks.transformed_call((*args, *kwargs.values())):
            return transformed(self, args, kwargs, out)
        if frameworks.has_stand_ins([*args, *kwargs.values()]):
            return frameworks.compiled_calls().call(self, *args, out=out, **kwargs)
        arguments = self.read_call(args, kwargs)
        views = _views(arguments)
        if not self._recorder and views and views[0].kind.gradient_check([view.array for view in views]):
            self._recorder = frameworks.recorded_calls()(self.parameters, self._array_defaults)
            return self(*args, out=out, **kwargs)
        traced = self.trace_call(arguments)
        values = run_time_values(arguments)
        results = traced.kernel.run(values, out)

        def arrange(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
            flat = self.parameters.flatten(*lists.from_keywords(args, kwargs))
            return [value for name, value in flat.items() if not isinstance(arguments[name], Static)]

        self._takes_lists |= any(
            isinstance(each, Static) and type(each.value) is lists.ListHead for each in arguments.values()
        )
        holds = None if traced.watch.is_constant else traced.watch.holds
        traced.kernel.teach(self._calls, values, arrange, (*call, out), traced.size_class, holds)
        return results

    def trace_call(self, arguments: dict[str, Argument], wanted: tuple[int, ...] = ()) -> Traced:
        """Returns the kernel for a call. `wanted` numbers the run-time arguments that autograd follows."""
        return self._kernels.for_call(arguments, _target(arguments), _in_mode(None), wanted)

    def trace_in_graph(
        self, arguments: dict[str, Argument], wanted: tuple[int, ...], target: Target, varying: set[Dimension]
    ) -> Traced:
        """Returns the kernel for a call in a compiled graph, whose arrays are specs with these `varying` dimensions."""
        ranks = [len(each.shape) if isinstance(each, Spec) else 0 for each in run_time_values(arguments)]
        widths = {(number, rank - 1) for number, rank in enumerate(ranks) if rank == max(ranks) > 1}
        pins_widths = not (widths and widths <= varying)
        return self._kernels.trace(
            TraceRequest(arguments, target, _in_mode(None), True, pins_widths, frozenset(varying), wanted=wanted)
        )

    def trace_only(
        self, arguments: dict[str, Argument], wanted: tuple[int, ...], target: Target
    ) -> tuple[Any, Recording]:
        """Returns the IR for these specs, and compiles nothing."""
        return trace_function(self.parameters, TraceRequest(arguments, target, _in_mode(None), wanted=wanted))

    def compile(
        self, *args: Any, target: Target | str | None = None, schedule: Schedule | str | None = None, **kwargs: Any
    ) -> Kernel:
        """Returns a `Kernel` for the fusion's arguments, each array given as itself or as a `Spec`. Needs no GPU.

        `target` defaults to the GPU present, or else to "sm_90a". `schedule` fixes some choices of the heuristics.
        Scalars that a call of the kernel leaves out are as given here.
        """
        if "target" in self.parameters.names and target is not None and not isinstance(target, Target | str):
            kwargs["target"], target = target, None  # the fusion's own argument of that name
        arguments = self.parameters.read(args, kwargs)
        chosen = _target(arguments) if target is None else as_target(target)
        return self._kernels.trace(
            TraceRequest(as_specs(arguments), chosen, _in_mode(schedule)), is_for_user=True
        ).kernel

    def warm_up(self, *args: Any, rows: int | None = None, **kwargs: Any) -> None:
        """Compiles and loads every kernel that calls with up to `rows` rows will need, so that none of them compiles.

        It takes the fusion's arguments, each array as a `Spec` with None for the extents that vary. `rows` bounds the
        product of those extents; without it there is no bound. Given only example arrays and `rows`, it varies the
        extents that a call's kernel leaves open.
        """
        if rows is not None and (not isinstance(rows, numbers.Integral) or rows < 1):
            raise ArgumentError(at_user(f"warm_up's rows must be a positive integer or None, not {rows!r}"))
        arguments = self.parameters.read(args, kwargs)
        device = device_for(_views(arguments))
        self._kernels.warm_up(TraceRequest(as_specs(arguments), target_of(device), _in_mode(None)), rows, device)
        self.forget_calls()

    def autotune(
        self,
        *args: Any,
        budget: float = 30.0,
        schedule: Schedule | str | None = None,
        quiet: bool = False,
        **kwargs: Any,
    ) -> Schedule:
        """Searches for `budget` seconds for the fastest schedule on these arrays that keeps the choices of `schedule`.

        Returns the winner. Later calls with such arrays use it, and a later search on the same kind of GPU finds it on
        disk. With `quiet`, nothing is printed.
        """
        arguments, fixed = self.read_call(args, kwargs), _in_mode(schedule)
        request = TraceRequest(as_specs(arguments), _target(arguments), fixed, flexible=True)

        @functools.cache
        def build(schedule: Schedule) -> Traced:
            return self._kernels.trace(replace(request, schedule=schedule))

        winner = search.fastest(lambda each: build(each).kernel, run_time_values(arguments), fixed, budget, quiet)
        self._kernels.prefer(build(winner))
        self.forget_calls()
        return winner

    def wrapped(self, function: Callable[..., Any]) -> Fusion:
        """Returns a fusion of another function, in which this one's arguments are static, optional or dynamic alike."""
        return Fusion(function, *self._declared)

    def copy(self) -> Fusion:
        """Returns the same fusion, with no memory of the widths and the tuned schedules that this one has met."""
        return self.wrapped(self.parameters.function)

    def forget_calls(self) -> None:
        """Makes each later call choose its kernel again. Nothing is compiled again."""
        self._calls.clear()

    def __set_name__(self, owner: type, name: str) -> None:
        self._attribute = name if next(iter(self.parameters.names), None) == "self" else None

    def __get__(self, instance: Any, owner: type | None = None) -> Fusion:
        """A fusion that is defined in a class with a first parameter `self` is a method. Each instance gets its own."""
        if instance is None or self._attribute is None:
            return self
        if frameworks.is_compiling():
            return functools.partial(frameworks.compiled_calls().call_method, self, instance)  # type: ignore[return-value]
        return self.bound_to(instance, self._attribute)

    def bound_to(self, instance: Any, attribute: str) -> Fusion:
        """Returns this method's fusion for an instance, which keeps it in that attribute if it can."""
        bound = self.wrapped(types.MethodType(self.parameters.function, instance))
        return instance.__dict__.setdefault(attribute, bound) if hasattr(instance, "__dict__") else bound

    def __deepcopy__(self, memo: dict[int, Any]) -> Fusion:
        """A copy of a fusion of a bound method is bound to the copied object. Plain functions are shared."""
        function = copy.deepcopy(self.parameters.function, memo)
        return self if function is self.parameters.function else self.wrapped(function)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Like a function, it is pickled by name if its module has it under that name. No kernel is stored."""
        function, name = self.parameters.function, getattr(self, "__qualname__", "")
        if isinstance(function, types.MethodType):
            if isinstance(method := getattr(type(function.__self__), function.__name__, None), Fusion):
                return method.__get__, (function.__self__,)
        elif name and _find(sys.modules.get(self.__module__), name) is self:
            return name
        return Fusion, (function, *self._declared)

    def read_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Argument]:
        """Returns the arguments of a call by name. Its arrays must be real, and all in one place."""
        arguments = self.parameters.read(args, kwargs)
        if any(isinstance(argument, Spec) for argument in arguments.values()):
            raise ArgumentError(at_user(f"a Spec has no data to run on; use {self.parameters.name}.compile(...)"))
        if views := _views(arguments):
            check_together(views)
        return arguments


@overload
def fusion(
    function: Callable[..., Any], *, static: Names = (), optional: Names = (), dynamic: Names = ()
) -> Fusion: ...
@overload
def fusion(
    *, static: Names = (), optional: Names = (), dynamic: Names = ()
) -> Callable[[Callable[..., Any]], Fusion]: ...
def fusion(function: Any = None, *, static: Names = (), optional: Names = (), dynamic: Names = ()) -> Any:
    """A decorator that turns a function of arrays into a `Fusion`, which compiles on first use.

    A float argument is a run-time scalar, and so is an int that is named in `dynamic`. Any other int, and a bool, a
    string or None, is compiled in, and so is any argument named in `static`. One named in `optional` is compiled in
    when it is zero, so that the function can leave out its work.
    """
    decorate = functools.partial(Fusion, static=static, optional=optional, dynamic=dynamic)
    return decorate if function is None else decorate(function)


def _find(module: Any, name: str) -> Any:
    try:
        return operator.attrgetter(name)(module)
    except AttributeError:
        return None


def _holds_array(value: Any) -> bool:
    return any(kind_of(item) for _, item in lists.flatten("", value))


def _in_mode(schedule: Schedule | str | None) -> Schedule:
    given = as_schedule(schedule)
    is_open = given.batch_invariant is None and modes.is_batch_invariant()
    return replace(given, batch_invariant=True) if is_open else given


def _views(arguments: dict[str, Argument]) -> list[ArrayView]:
    return [argument for argument in arguments.values() if isinstance(argument, ArrayView)]


def _target(arguments: dict[str, Argument]) -> Target:
    return target_of(device_for(_views(arguments)))
