"""`@rs.fusion`: a Python function that compiles on first use."""

from __future__ import annotations

import functools
import inspect
import math
import numbers
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from redsched.compiler import Program, configure, layout_marks
from redsched.dialect.context import mlir_context
from redsched.dialect.extents import Extent
from redsched.dialect.verifier import suggest
from redsched.dtypes import DType, float32, float64
from redsched.errors import ArgumentError, TraceError, at_user, user_place
from redsched.frontend import captures
from redsched.frontend.emit import build_module
from redsched.frontend.promotion import convert, lift, stretch
from redsched.frontend.spec import Spec
from redsched.frontend.tensor import Tensor
from redsched.frontend.trace import Record, Shape, Trace, active
from redsched.kernel import Kernel, check_together, default_target
from redsched.runtime.arrays import HOST, View, kind_of
from redsched.runtime.shortcuts import Shortcut, describe, remember
from redsched.schedule.heuristics.classes import row_class
from redsched.schedule.options import Schedule, as_schedule
from redsched.schedule.target import Target, as_target

_MAX_REMEMBERED_SHAPES = 4096
EXACT_WIDTHS = 8


@dataclass(frozen=True)
class _Static:
    """An argument that is compiled in."""

    value: Any


Argument = View | Spec | float | _Static


@dataclass(frozen=True)
class _Traced:
    """A kernel, and the shapes of the calls that it serves."""

    kernel: Kernel
    shapes: list[Shape]
    row_symbols: set[int]
    batch: int | None

    def serves(self, shapes: Sequence[tuple[int, ...]]) -> bool:
        pairs = [pair for pattern, shape in zip(self.shapes, shapes) for pair in zip(pattern, shape)]
        symbols = {extent.symbols[0]: size for extent, size in pairs if extent.lone_symbol is not None}
        rows = math.prod(size for symbol, size in symbols.items() if symbol in self.row_symbols)
        same_class = self.batch in (None, row_class(rows)) and 0 not in symbols.values()
        return same_class and all(extent.evaluate(symbols) == size for extent, size in pairs)


class Fusion:
    def __init__(self, function: Callable[..., Any], static: Sequence[str] = (), optional: Sequence[str] = ()) -> None:
        if not callable(function):
            raise ArgumentError(at_user(f"@rs.fusion decorates a function, not a {type(function).__name__}"))
        functools.update_wrapper(self, function)
        self._function, self._signature = function, inspect.signature(function)
        self._name: str = getattr(function, "__name__", "fusion")
        self._static, self._optional = (frozenset([x] if isinstance(x, str) else x) for x in (static, optional))
        parameters = self._signature.parameters
        for name in (self._static | self._optional) - set(parameters):
            raise ArgumentError(at_user(f"{self._name} has no argument '{name}'; {suggest(name, parameters)}"))
        if "out" in parameters:
            raise ArgumentError(at_user(f"{self._name} cannot have an argument 'out'; that name is for the results"))
        self._families: dict[Hashable, list[_Traced]] = {}
        self._exact: dict[Hashable, Kernel] = {}
        self._shortcuts: dict[Hashable, tuple[captures.Snapshot, Shortcut]] = {}

    def __repr__(self) -> str:
        return f"<fusion {self._name}{self._signature}>"

    def __call__(self, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        key, words = describe(args, kwargs, out)
        known = self._shortcuts.get(key)
        if known and known[0].holds() and (results := known[1](words, out)) is not None:
            return results
        if active() is not None:
            if out is not None:
                raise TraceError(at_user("out= cannot be used inside a fusion"))
            return self._function(*args, **kwargs)
        arguments = {name: self._classify(name, value) for name, value in self._flatten(args, kwargs).items()}
        views = [argument for argument in arguments.values() if isinstance(argument, View)]
        if any(isinstance(argument, Spec) for argument in arguments.values()):
            raise ArgumentError(at_user(f"a Spec has no data to run on; use {self._name}.compile(...)"))
        snapshot = captures.Snapshot(self._function)
        family = (
            views[0].device if views else HOST,
            snapshot.key,
            *((name, _family_key(argument)) for name, argument in arguments.items()),
        )
        shapes = tuple(view.layout.shape for view in views)
        kernel = self._exact.get((family, shapes)) or self._kernel_for(family, shapes, arguments, views)
        run_time = {name: each for name, each in arguments.items() if isinstance(each, View | float)}
        results = kernel.run(list(run_time.values()), out)

        def arrange(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
            return [value for name, value in self._flatten(args, kwargs).items() if name in run_time]

        if shortcut := kernel.shortcut(list(run_time.values()), arrange, (args, kwargs, out)):
            remember(self._shortcuts, describe(args, kwargs, out)[0], (snapshot, shortcut))
        return results

    def compile(
        self, *args: Any, target: Target | str | None = None, schedule: Schedule | str | None = None, **kwargs: Any
    ) -> Kernel:
        """A kernel for these arrays or specs, which needs no GPU. Arguments that a call omits are as given here."""
        if "target" in self._signature.parameters and target is not None and not isinstance(target, Target | str):
            kwargs["target"], target = target, None  # the fusion's own argument of that name
        arguments = {name: self._classify(name, value) for name, value in self._flatten(args, kwargs).items()}
        device = next((argument.device for argument in arguments.values() if isinstance(argument, View)), HOST)
        chosen = default_target(device) if target is None else as_target(target)
        return self._trace(arguments, chosen, as_schedule(schedule), flexible=False).kernel

    def _kernel_for(
        self, family: Hashable, shapes: tuple[tuple[int, ...], ...], arguments: dict[str, Argument], views: list[View]
    ) -> Kernel:
        if views:
            check_together(views)
        known = self._families.setdefault(family, [])
        traced = next((each for each in known if each.serves(shapes)), None)
        if traced is None:
            target = default_target(views[0].device if views else HOST)
            # A function that keeps meeting new widths gets kernels that each serve a range of them.
            widths = {tuple(shape[-1:] for shape in each.shapes) for each in known}
            pins_widths = len(widths) < EXACT_WIDTHS and len(known) < 4 * EXACT_WIDTHS
            known.append(traced := self._trace(arguments, target, Schedule(), True, pins_widths))
        if len(self._exact) >= _MAX_REMEMBERED_SHAPES:
            self._exact.clear()
        self._exact[family, shapes] = traced.kernel
        return traced.kernel

    def _flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any], defaults: bool = True) -> dict[str, Any]:
        """The arguments by name. Those gathered by * and ** are named `name[0]` and `name[key]`."""
        try:
            bound = (self._signature.bind if defaults else self._signature.bind_partial)(*args, **kwargs)
        except TypeError as error:
            raise ArgumentError(at_user(f"{self._name}({', '.join(self._signature.parameters)}): {error}")) from None
        if defaults:
            bound.apply_defaults()
        flat: dict[str, Any] = {}
        for name, value in bound.arguments.items():
            kind = self._signature.parameters[name].kind
            if kind in (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD):
                items = value.items() if isinstance(value, dict) else enumerate(value)
                flat |= {f"{name}[{key}]": item for key, item in items}
            else:
                flat[name] = value
        return flat

    def _call_function(self, flat: dict[str, Any]) -> Any:
        args, kwargs = [], {}
        for name, value in flat.items():
            stem, _, key = name.partition("[")
            kind = self._signature.parameters[stem].kind
            if kind in (inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.VAR_KEYWORD):
                kwargs[key[:-1] or stem] = value
            else:
                args.append(value)
        return self._function(*args, **kwargs)

    def _classify(self, name: str, value: Any) -> Argument:
        kind = kind_of(value)
        if kind or isinstance(value, Spec):
            if name in self._static:
                raise ArgumentError(at_user(f"'{name}' is static, so it cannot be an array"))
            return kind.view(value) if kind else value
        if name not in self._static:
            if isinstance(value, float | np.floating) and not (value == 0 and name in self._optional):
                return float(value)
            if not _is_constant(value):
                raise ArgumentError(
                    at_user(
                        f"'{name}' of {self._name} is a {type(value).__name__}; pass a NumPy, PyTorch, CuPy or "
                        "numba-cuda array or a number, or name it in @rs.fusion(static=...)"
                    )
                )
        return _Static(value.item() if isinstance(value, np.generic) else value)

    def _trace(
        self,
        arguments: dict[str, Argument],
        target: Target,
        schedule: Schedule,
        flexible: bool,
        pins_widths: bool = True,
    ) -> _Traced:
        """With `flexible`, the kernel serves other extents too, wherever the function does not depend on them."""
        trace = Trace(pins_widths)
        with trace.recording():
            traced = _placeholders(trace, arguments, flexible)
            values = {name: it.value if isinstance(it, _Static) else traced[name] for name, it in arguments.items()}
            returned = self._call_function(values)
            as_tuple = isinstance(returned, tuple | list)
            results = [self._result(value) for value in (returned if as_tuple else [returned])]
        if not results:
            raise TraceError(at_user(f"{self._name} returns nothing"))
        shapes = [tensor.extents for tensor in traced.values() if tensor.record.shape is not None]
        free = {extent.symbols[0] for shape in shapes for extent in shape if extent.lone_symbol is not None}
        free -= trace.reduced_symbols() | {s for shape in shapes if len(shape) > 1 for s in shape[-1].symbols}
        rows = math.prod(trace.example(Extent(1, (symbol,))) or 0 for symbol in free)
        batch = row_class(rows) if flexible and free else None
        with mlir_context():
            inputs = [(tensor.record, _marks(name, arguments[name])) for name, tensor in traced.items()]
            module = build_module(trace, self._name, self._place(), inputs, results, {"red.batch": batch})
            configure(module.operation, target, schedule)
            program = Program(module.operation)
        fixed = {name: argument for name, argument in arguments.items() if isinstance(argument, float | _Static)}
        binder = functools.partial(self._bind_for_kernel, list(traced), fixed)
        return _Traced(Kernel(program, binder, as_tuple), shapes, free, batch)

    def _place(self) -> tuple[str, int]:
        code = getattr(self._function, "__code__", None)
        ours = str(getattr(self._function, "__module__", "")).startswith("redsched.")
        return user_place() if code is None or ours else (code.co_filename, code.co_firstlineno)

    def _result(self, value: Any) -> Record:
        if value is None or isinstance(value, tuple | list | dict | str):
            file, line = self._place()
            raise TraceError(
                f"{file}:{line}: {self._name} must return a traced value or a flat tuple of them, not {value!r}"
            )
        tensor = lift(value)
        dtype = float32 if tensor.weak and tensor.dtype.is_float else tensor.dtype
        return stretch(convert(tensor.record, dtype), tensor.extents)

    def _bind_for_kernel(
        self, names: list[str], fixed: dict[str, float | _Static], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> list[Any]:
        given = self._flatten(args, kwargs, defaults=False)
        for name in given.keys() - set(names):
            value, compiled = given[name], fixed.get(name)
            if not isinstance(compiled, _Static) or kind_of(value) or not _same(value, compiled.value):
                was = f"{name}={compiled.value!r}" if isinstance(compiled, _Static) else f"no {name}"
                raise ArgumentError(at_user(f"this kernel of {self._name} was compiled with {was}; compile another"))
        for name in names:
            if name not in given and name not in fixed:
                raise ArgumentError(at_user(f"this kernel of {self._name} needs the argument '{name}'"))
        return [given.get(name, fixed.get(name)) for name in names]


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


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return value is None or isinstance(value, numbers.Real | np.bool_ | str | np.dtype | DType | type)


def _same(a: Any, b: Any) -> bool:
    return a == b if isinstance(a, numbers.Real) and a == a else captures.freeze(a) == captures.freeze(b)


def _family_key(argument: Argument) -> Hashable:
    if isinstance(argument, View):
        return argument.layout.dtype, len(argument.layout.shape)
    return captures.freeze(argument.value) if isinstance(argument, _Static) else float


def _marks(name: str, argument: Argument) -> dict[str, object]:
    if isinstance(argument, View):
        return {"red.name": name} | layout_marks(argument.layout.requirement())
    return {"red.name": name} | layout_marks(argument.requirement if isinstance(argument, Spec) else None)


def _placeholders(trace: Trace, arguments: dict[str, Argument], flexible: bool) -> dict[str, Tensor]:
    arrays = {
        name: it.layout if isinstance(it, View) else it for name, it in arguments.items() if isinstance(it, View | Spec)
    }
    top_rank = max((len(array.shape) for array in arrays.values()), default=0)
    tensors = {}
    for name, argument in arguments.items():
        if isinstance(argument, float):
            tensors[name] = Tensor(trace.record("argument", [], None, float64), float64, weak=True)
        elif name in arrays:
            sizes, dtype = arrays[name].shape, arrays[name].dtype
            # 0 and 1 behave unlike other extents, and the width of the widest arrays decides the schedule.
            widths = [len(sizes) - 1] if len(sizes) == top_rank > 1 and trace.pins_widths else []
            shape = tuple(
                trace.symbol(size) if size is None or (flexible and size > 1 and dim not in widths) else Extent(size)
                for dim, size in enumerate(sizes)
            )
            tensors[name] = Tensor(trace.record("argument", [], shape, dtype), dtype)
    return tensors
