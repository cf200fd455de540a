"""Watching or refusing what objects hold other than in attributes, which is mostly state that lives in C."""

from __future__ import annotations

import contextvars
import enum
import functools
import gc
import inspect
import itertools
import operator
import os
import types
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from redsched.frontend.captures import libraries
from redsched.frontend.captures.contents import CONTAINERS, LAYOUT, ContentChecks, is_buffer
from redsched.frontend.captures.keys import MISSING
from redsched.frontend.captures.mentions import CALLED, Origin, Path
from redsched.frontend.captures.watch import Checks

_CACHED_FUNCTION = type(functools.cache(len))


class HiddenState:
    """Adds checks on an object's state, hands the values in it to `reach`, and gives `refuse` what has no check."""

    def __init__(
        self,
        checks: Checks,
        reach: Callable[[Any, Path, Origin], None],
        read_named_in: Callable[[str, Origin], None],
        refuse: Callable[[str, str], None],
    ) -> None:
        self._checks, self._reach, self._read_named_in, self._refuse = checks, reach, read_named_in, refuse
        self._contents = ContentChecks(checks, reach)
        self._frames: list[Any] = []  # kept alive, so that their ids stay their own
        self.root: Any = None  # the fusion's function
        self.at_end: list[Callable[[], None]] = []  # work that needs the trace to have ended
        self.opaque: dict[int, Origin] = {}  # objects whose state has no check, and generators' frames, by id

    def follow(self, value: Any, path: Path, origin: Origin) -> None:
        """Watches what an object holds other than in attributes."""
        kind = type(value)
        if issubclass(kind, (*CONTAINERS, np.ndarray)) or is_buffer(value):
            self._contents.follow(value, path, origin)
        elif issubclass(kind, weakref.ref):
            self._checks.require("{}() is not None" if value() is not None else "{}() is None", value)
            self._reach(value(), (), origin)
        elif kind in weakref.ProxyTypes:
            self._reach(getattr(value.__repr__, "__self__", None), (), origin)
        elif kind is contextvars.ContextVar:
            self._checks.expect(value.get(MISSING), "{}.get(MISSING)", value)
            for held in (value.get(MISSING), *gc.get_referents(value)):
                self._reach(held, (), origin)
        elif kind is _CACHED_FUNCTION:
            self._reach(value.__wrapped__, CALLED, origin)
            self._follow_referents(value, origin, skip=dict)
            self.at_end.append(lambda: self._watch_cache(value, origin))
        elif kind in (operator.attrgetter, operator.methodcaller):
            self._read_named_in(repr(value), origin)
            self._follow_referents(value, origin)
        elif kind is types.GeneratorType:
            self.opaque[id(value.gi_frame)] = origin
            self._frames.append(value.gi_frame)
        elif libraries.generator_state(value) is not None:
            self._refuse_if_changed(value, libraries.generator_state, "a random generator", origin)
        elif _progress(value) is not None:
            self._refuse_if_changed(value, _progress, f"a {kind.__name__}", origin)
        elif not (libraries.is_tensor(value) or kind is type(os.environ)):  # Their reads are seen one by one.
            self._follow_other(value, path, origin)

    def _follow_other(self, value: Any, path: Path, origin: Origin) -> None:
        kind = type(value)
        self.opaque[id(value)] = origin
        attribute = path[0].detail if path and path[0].kind == "attribute" else None
        if libraries.is_stream(value):
            is_read = attribute is None and libraries.is_input(value)
        else:
            is_iterator = isinstance(getattr(kind, "__next__", None), types.WrapperDescriptorType)
            is_read = is_iterator or (hasattr(kind, "__cuda_array_interface__") and attribute not in LAYOUT)
        if is_read and not origin.is_guess:
            self._refuse(f"'{origin.name}', a {kind.__name__}", origin.place)
        elif issubclass(kind, enum.Enum):
            self._reach(vars(value).get("_value_"), (), origin)
        elif issubclass(kind, functools.partial):
            # The fusion's own keywords are bound as its arguments, so an array among them is not an outside value.
            bound = inspect.signature(value).parameters if value is self.root else {}
            unbound = tuple(held for name, held in value.keywords.items() if name not in bound)
            self._reach(value.func, CALLED if type(value.func) is types.FunctionType else (), origin)
            self._reach((value.args, unbound if bound else value.keywords), (), origin)
        elif callable(value) and kind.__module__.partition(".")[0] == "numpy" and kind.__dictoffset__:
            self._reach(vars(value), (), origin)  # NumPy's code is not followed, and reads these when it is called.
        elif issubclass(kind, property):
            self._reach(value.fget, CALLED, origin)
        elif issubclass(kind, staticmethod | classmethod):
            self._reach(value.__func__, path, origin)
        elif kind.__module__ in ("builtins", "operator") and kind not in (types.FrameType, types.TracebackType):
            self._follow_referents(value, origin)  # such as the dict behind a view or a mapping proxy

    def _follow_referents(self, value: Any, origin: Origin, skip: type | None = None) -> None:
        for referent in gc.get_referents(value):
            if type(referent) is not skip:
                self._reach(referent, (), origin)

    def _watch_cache(self, function: Any, origin: Origin) -> None:
        """Requires a `functools.cache` to keep the results that it has. It may gain others."""
        *_, cache = (each for each in gc.get_referents(function) if type(each) is dict and each is not vars(function))
        self._checks.require("all(map({}, map({}.get, {}), {}))", operator.is_, cache, (*cache,), (*cache.values(),))
        for result in (*cache.values(), *gc.get_referents(function)):
            if result is not cache and result is not vars(function):
                self._reach(result, (), origin._replace(is_guess=True))

    def _refuse_if_changed(self, value: Any, measure: Callable[[Any], Any], what: str, origin: Origin) -> None:
        """Refuses a source of values if, when the trace has ended, it turns out to have given one."""
        before = measure(value)

        def compare() -> None:
            if measure(value) != before:
                self._refuse(f"'{origin.name}', {what}", origin.place)

        self.at_end.append(compare)


def _progress(value: Any) -> Any:
    """Returns how far an iterator has come, or None if it is not one that tells."""
    if type(value) is itertools.count:
        return repr(value)
    is_sized = type(value).__module__ == "builtins" and hasattr(value, "__length_hint__")
    return value.__length_hint__() if is_sized else None
