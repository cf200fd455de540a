"""Running a trace under a profile hook, to learn which code runs and which C functions it calls."""

from __future__ import annotations

import contextlib
import gc
import importlib.util
import os
import random
import signal
import string
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from redsched.errors import TraceError
from redsched.frontend.captures import libraries
from redsched.frontend.captures.keys import MISSING
from redsched.frontend.captures.mentions import COMPUTED, Local, Mention, Origin, mentions
from redsched.frontend.captures.reach import OutsideValues
from redsched.frontend.captures.watch import Checks, Watch

T = TypeVar("T")
_ENVIRONMENT_READ = type(os.environ).__getitem__.__code__
_ENVIRONMENT_LISTS = (type(os.environ).__iter__.__code__, type(os.environ).__len__.__code__)
_SEED = random.Random.seed.__code__
_LOOKUPS = ("__getattribute__", "__getattr__")


def record(body: Callable[[], T], roots: Sequence[object]) -> tuple[T, Watch]:
    """Runs `body`, which traces a fusion, and returns its result with a Watch on what it read from outside.

    `roots` are the fusion's function and then the values of its static arguments. Raises TraceError if the body read
    something that cannot be watched.
    """
    recorder = _ProfileHook(roots, sys._getframe())
    earlier, hook = sys.getprofile(), recorder.on_event
    with contextlib.closing(recorder):
        with _without_collections(), recorder.seeing_tensors():
            sys.setprofile(hook)
            try:
                result = body()
            finally:
                is_complete = sys.getprofile() is hook
                _restore_profiler(earlier)
        return result, recorder.finish(is_complete)


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """Holds off the garbage collector, whose callbacks would seem to be called by the fusion."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _restore_profiler(profiler: Any) -> None:
    sys.setprofile(profiler if callable(profiler) else None)
    if not callable(profiler) and hasattr(profiler, "enable"):  # cProfile before Python 3.12
        profiler.enable()


def _module_of(frame: types.FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_users(frame: types.FrameType) -> bool:
    return not (libraries.is_ours(module := _module_of(frame)) or libraries.is_library(module))


def _is_given_its_caller(frame: types.FrameType) -> bool:
    """A signal's handler gets the frame that it interrupts. Its code alone may be a decorator's, which others share."""
    given = (each for value in frame.f_locals.values() for each in (value if type(value) is tuple else (value,)))
    return any(each is frame.f_back for each in given)


def _place(frame: types.FrameType) -> str:
    """Returns the file and line of the innermost frame of the user's, from this one outwards."""
    while frame.f_back is not None and not _is_users(frame):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


class _ProfileHook:
    def __init__(self, roots: Sequence[object], caller: types.FrameType) -> None:
        self._checks = Checks()
        self._refusal: str | None = None
        self._reach = OutsideValues(self._checks, self._refuse)
        # For each running frame: "followed", "pure" for a library that followed code called, or "ours".
        self._roles: list[str] = []
        self._aside_depth = 0  # how many calls deep the trace is in code that has no bearing on the kernel
        self._signal_handlers = {getattr(signal.getsignal(each), "__code__", None) for each in signal.valid_signals()}
        self._has_run = False
        self._entered: dict[tuple[int, int], tuple[types.CodeType, dict[str, Any]]] = {}
        self._naming: dict[int, set[str]] = {}  # the variables that hold an attribute's name, by the id of their code
        self._imports: list[tuple[str, Origin]] = []
        self._getters: list[tuple[Any, tuple[Any, ...]]] = []
        self._tensors: Any = None
        if roots:
            self._reach.start(roots[0], roots[1:], _place(caller))

    def seeing_tensors(self) -> contextlib.AbstractContextManager[Any]:
        """Returns the context in which reads of PyTorch's tensors are seen."""
        if "torch.overrides" not in sys.modules:
            return contextlib.nullcontext()
        from redsched.frontend.captures.tensors import TensorReads

        def refuse(what: str) -> None:
            self._refuse(what, _place(sys._getframe()))

        self._tensors = TensorReads(self._checks, lambda: self._aside_depth > 0, refuse)
        return self._tensors

    def finish(self, is_complete: bool) -> Watch:
        """Returns the Watch, or raises the first refusal."""
        self._follow_imports()
        self._reach.finish()
        if self._refusal:
            raise TraceError(self._refusal)
        for getter, operands in self._getters:
            with contextlib.suppress(Exception):  # It failed in the trace too, which went on without its result.
                self._checks.require("{}(*{}) == {}", getter, operands, getter(*operands))
        # Python runs no hooks at a debugger's prompt, and the body may have removed this one. Such a trace serves once.
        if not (is_complete and self._has_run):
            self._checks.require("False")
        return self._checks.watch()

    def close(self) -> None:
        """Lets go of all that was seen. Its parts form cycles, which would keep the user's values alive."""
        self._reach.close()
        vars(self).clear()

    def _refuse(self, what: str, place: str) -> None:
        """Keeps the refusal for the end of the trace, where the body cannot catch it."""
        self._refusal = self._refusal or (
            f"{place}: this fusion reads {what}, which can change without redsched noticing; "
            "read it outside the fusion and pass the value as an argument"
        )

    def on_event(self, frame: types.FrameType, event: str, argument: Any) -> None:
        """The profile hook."""
        if self._aside_depth:
            self._aside_depth += 1 if event in ("call", "c_call") else -1
            if not self._aside_depth and event == "return":  # An import may have ended.
                self._follow_imports()
                self._reach.after_import()
        elif event == "call":
            self._has_run = True
            if libraries.is_ours(frame.f_globals.get("__name__")):
                self._roles.append("ours")
            else:
                self._on_call(frame)
        elif not self._roles:
            return
        elif event == "return":
            if self._roles.pop() == "followed":
                self._read_named_attributes(frame)
        elif event == "c_call" and self._roles[-1] != "ours":
            self._on_c_call(frame, argument)

    def _on_call(self, frame: types.FrameType) -> None:
        code, module = frame.f_code, _module_of(frame)
        is_for_us = not self._roles or self._roles[-1] == "ours"
        if libraries.is_aside(module, code) or (code in self._signal_handlers and _is_given_its_caller(frame)):
            self._aside_depth = 1
            if code.co_name == "_gcd_import" and not is_for_us:  # which `importlib.import_module` calls
                given = frame.f_locals
                self._expect_import(given["name"], given["level"], given["package"], _place(frame))
        elif is_for_us and libraries.is_library(module) and not self._reach.knows(code):
            self._roles.append("ours")
        elif code is _ENVIRONMENT_READ or code in _ENVIRONMENT_LISTS:
            self._watch_environment(frame)
            self._roles.append("pure")
        elif libraries.is_pure(module, code) or (not is_for_us and self._roles[-1] == "pure" and not _is_users(frame)):
            if code is _SEED and frame.f_locals["a"] is None:
                self._refuse("a random generator that has no seed", _place(frame))
            self._roles.append("pure")
        else:
            self._roles.append("followed")
            self._follow(frame)

    def _follow(self, frame: types.FrameType) -> None:
        code = frame.f_code
        if origin := self._reach.opaque.get(id(frame)):
            self._refuse(f"'{origin.name}', a generator", origin.place)
        self._follow_imports()
        if (id(code), id(frame.f_globals)) not in self._entered:
            self._entered[id(code), id(frame.f_globals)] = code, frame.f_globals
            found, place, is_users = mentions(code), _place(frame), _is_users(frame)
            reads = [
                (it, Origin(it.name, f"{code.co_filename}:{it.line}" if is_users else place)) for it in found.reads
            ]
            self._reach.enter(frame, reads, place)
            for read, origin in reads:
                if read.scope == "attribute" and read.name in _LOOKUPS:
                    self._on_lookup(code, read, origin)
            for name, level in found.imports:
                self._expect_import(name, level, frame.f_globals.get("__package__"), place)
        self._reach.read_defaults(frame, _place(frame))
        self._read_named_attributes(frame)

    def _expect_import(self, name: str, level: int, package: str | None, place: str) -> None:
        with contextlib.suppress(ImportError):  # The import itself will raise it.
            name = importlib.util.resolve_name("." * level + name, package)
            self._imports += [(each, Origin(each, place)) for each in (name, name.partition(".")[0])]
        self._follow_imports()

    def _follow_imports(self) -> None:
        """Reaches each module that followed code imports, once it is loaded."""
        waiting, self._imports = self._imports, []
        for name, origin in waiting:
            if (module := sys.modules.get(name)) is None:
                self._imports.append((name, origin))
            elif not libraries.is_ours(name):
                self._checks.expect_item(module, sys.modules, name)
                self._reach.visit(module, origin)

    def _on_lookup(self, code: types.CodeType, read: Mention, origin: Origin) -> None:
        """Handles a call such as `super().__getattribute__(name)`, for which Python has no event."""
        operands = read.path[0].detail if read.path and read.path[0].kind == "call" else None
        name = operands[-1] if operands else COMPUTED
        if isinstance(name, str):
            self._reach.read_attribute(name, read.path[1:], origin)
        elif isinstance(name, Local) and name.name not in mentions(code).unsteady:
            self._naming.setdefault(id(code), set()).add(name.name)
        else:
            self._reach.widen(origin)

    def _read_named_attributes(self, frame: types.FrameType) -> None:
        for variable in self._naming.get(id(frame.f_code), ()):
            if isinstance(name := frame.f_locals.get(variable), str):
                self._reach.read_attribute(name, (), Origin(name, _place(frame)))

    def _watch_environment(self, frame: types.FrameType) -> None:
        environment = frame.f_locals["self"]
        variables = environment._data
        if isinstance(name := frame.f_locals.get("key"), str | bytes) and frame.f_code is _ENVIRONMENT_READ:
            key = environment.encodekey(name)
            self._checks.expect_item(variables.get(key, MISSING), variables, key)
        else:
            self._checks.require("{} == {}", variables, dict(variables))

    def _on_c_call(self, frame: types.FrameType, function: Any) -> None:
        if not isinstance(function, types.BuiltinFunctionType):
            return
        owner, name = function.__self__, function.__name__
        if libraries.is_output(function):
            self._aside_depth = 1
        elif libraries.is_getter(function):
            self._on_getter(frame, function)
        elif libraries.is_worldly(function):
            self._refuse(f"the result of {function.__qualname__}()", _place(frame))
        elif name == "manual_seed" and self._tensors and id(owner) not in self._reach.opaque:
            self._tensors.seeded.append(owner)
        elif (origin := self._reach.opaque.get(id(owner))) and libraries.may_read_hidden_state(function):
            self._refuse(f"'{origin.name}', a {type(owner).__name__}, through {name}()", _place(frame))
        elif self._roles[-1] == "followed":
            self._on_reflection(frame, function)

    def _on_getter(self, frame: types.FrameType, getter: Any) -> None:
        operands = self._operands(frame)
        if operands is None or any(each is COMPUTED for each in operands):
            self._refuse(f"the result of {getter.__name__}() for arguments that it computes", _place(frame))
        elif not any(map(libraries.is_tensor, operands)):
            self._getters.append((getter, operands))

    def _on_reflection(self, frame: types.FrameType, function: Any) -> None:
        """Handles the C functions that read attributes or globals by a name that is not in the code."""
        owner, name = function.__self__, function.__name__
        if type(owner) is str and name in ("format", "format_map"):
            with contextlib.suppress(ValueError):  # The call itself is about to raise it.
                fields = [f"{field} {spec}" for _, field, spec, _ in string.Formatter().parse(owner) if field]
                self._reach.read_named_in(" ".join(fields), Origin(name, _place(frame)))
        elif function is __import__:
            module, *_ = self._operands(frame) or (COMPUTED,)
            if isinstance(module, str):
                self._expect_import(module, 0, None, _place(frame))
            else:
                self._refuse("a module whose name it computes, through __import__()", _place(frame))
        elif function in (getattr, hasattr, vars, globals, dir) or name == "__getstate__" or _is_pickling(function):
            origin = Origin(name, _place(frame))
            _, path = mentions(frame.f_code).calls.get(frame.f_lasti, (None, ()))
            operands = self._operands(frame) or ()
            if function is globals:
                self._reach.read_globals(frame.f_globals, path, origin)
            elif function is vars:
                self._reach.read_through_dict(path, origin)
            elif function in (getattr, hasattr) and len(operands) > 1 and isinstance(operands[1], str):
                self._reach.read_attribute(operands[1], path, origin._replace(name=operands[1]))
            else:
                self._reach.widen(origin)

    def _operands(self, frame: types.FrameType) -> tuple[Any, ...] | None:
        """Returns the arguments of the call that a frame is making, with COMPUTED for each that cannot be seen."""
        operands, _ = mentions(frame.f_code).calls.get(frame.f_lasti, (None, ()))
        if operands is None:
            return None
        return tuple(frame.f_locals.get(it.name, COMPUTED) if isinstance(it, Local) else it for it in operands)


def _is_pickling(function: Any) -> bool:
    return function.__module__ == "_pickle" and function.__name__.startswith("dump")
