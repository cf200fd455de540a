"""Following the names that running code mentions, from a fusion to every outside value that it can read.

An object is copied shallowly when it is first reached, which is before the code that names it runs. The checks compare
with that copy, so they describe the state that the trace started from. Objects that the trace makes are not reached.
"""

from __future__ import annotations

import collections
import contextlib
import contextvars
import enum
import functools
import gc
import operator
import os
import re
import types
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from redsched.frontend.captures import libraries
from redsched.frontend.captures.contents import CONTAINERS, Contents, constant_key, is_buffer
from redsched.frontend.captures.keys import MISSING, cell_value, described_value, same, slot_values
from redsched.frontend.captures.mentions import WRITE, Mention, Path, Step, is_constant
from redsched.frontend.captures.watch import Checks

CALLED: Path = (Step("call", None),)
_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range, object, types.CodeType})
_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
_C_DESCRIPTORS = (types.MemberDescriptorType, types.GetSetDescriptorType)
_REFLECTION = (getattr, hasattr, vars, dir, operator.attrgetter, operator.methodcaller, str.format, str.format_map)
_CACHED_FUNCTION = type(functools.cache(len))
_METADATA = frozenset({"shape", "dtype", "ndim", "size", "strides", "itemsize", "nbytes", "device"})


class Origin(NamedTuple):
    """The name under which a value was reached and the line that mentions it. Both are for a refusal's message."""

    name: str
    place: str
    is_guess: bool = False  # whether it was reached only because any attribute might be read


@dataclass
class Namespace:
    """A mapping from names to values in which attributes or globals are looked up."""

    live: Any
    before: dict[str, Any]
    absent: set[str] = field(default_factory=set)  # the names that were looked for and not found
    is_fixed: bool = False  # whether it needs no checks


class Reach:
    """The outside objects that a trace can have read so far. `refuse(what, place)` reports one that has no check."""

    def __init__(self, checks: Checks, refuse: Callable[[str, str], None]) -> None:
        self._checks, self._refuse = checks, refuse
        self._pending: collections.deque[tuple[Any, Path, Origin]] = collections.deque()
        self._visited: dict[tuple[int, Path, bool], Any] = {}
        self._contents = Contents(checks, self._add)
        self._namespaces: dict[int, Namespace] = {}
        self._attributes: dict[str, dict[Path, Origin]] = {}  # each attribute that is read, with what follows it
        self._readers: dict[int, Callable[[str, Path, Origin], None]] = {}  # each reads an attribute of one object
        self._listers: list[Callable[[], Iterable[str]]] = []  # each lists the attributes of one object
        self._widened: Origin | None = None
        self._functions: dict[int, dict[int, types.FunctionType]] = {}  # by the id of their code
        self._special: dict[int, str] = {}  # the name under which a class holds a function, by the id of its code
        self._cell_reads: dict[int, list[tuple[Mention, Origin]]] = {}  # by the id of code that ran
        self._cells: dict[int, Any] = {}
        self._root: Any = None
        self._at_end: list[Callable[[], None]] = []
        self.opaque: dict[int, Origin] = {}  # objects whose state in C has no check, and generators' frames

    def start(self, function: Any, arguments: Iterable[Any], place: str) -> None:
        """Reaches the fusion's function and its static arguments."""
        self._root = function
        self._add(function, CALLED, Origin("the fusion", place))
        for argument in arguments:
            self._add(argument, (), Origin("a static argument", place))
        self._spread()

    def knows(self, code: types.CodeType) -> bool:
        """Returns whether the code is that of a function or a method that has been reached."""
        return id(code) in self._functions or id(code) in self._special

    def enter(self, frame: types.FrameType, reads: list[tuple[Mention, Origin]], place: str) -> None:
        """Follows the names of a frame that is about to run."""
        code, scope = frame.f_code, self._namespace(frame.f_globals)
        self._cell_reads[id(code)] = [(read, origin) for read, origin in reads if read.scope == "cell"]
        for function in self._functions.get(id(code), {}).values():
            self._open_function(function, place)
        if name := self._special.get(id(code)):
            self.read_attribute(name, CALLED, Origin(name, place))
        for read, origin in reads:
            if read.scope == "attribute":
                self.read_attribute(read.name, read.path, origin)
            elif read.scope == "global":
                self._read(scope, read.name, read.path, origin)
                if read.name not in scope.before:
                    self._read(self._namespace(frame.f_builtins), read.name, read.path, origin)
        self._spread()

    def visit(self, value: Any, origin: Origin) -> None:
        """Reaches a value that may be used in any way."""
        self._add(value, (), origin)
        self._spread()

    def read_globals(self, scope: dict[str, Any], path: Path, origin: Origin) -> None:
        """Follows what is done with the result of `globals()`."""
        namespace = self._namespace(scope)
        if key := constant_key(path):
            self._read(namespace, key[0], key[1], origin)
        else:
            self._checks.expect(len(namespace.before), "len({})", scope)
            for name in namespace.before.keys() - {"__builtins__"}:
                self._read(namespace, name, (), origin._replace(is_guess=True))
        self._spread()

    def read_attribute(self, name: str, path: Path, origin: Origin) -> None:
        """Notes that an attribute of this name may be read from any object."""
        if name == "__dict__":
            self.read_through_dict(path, origin)
        elif path not in (paths := self._attributes.setdefault(name, {})):
            paths[path] = origin
            for reader in list(self._readers.values()):
                reader(name, path, origin)
        self._spread()

    def read_through_dict(self, path: Path, origin: Origin) -> None:
        """Follows what is done with some object's `__dict__`."""
        if key := constant_key(path):
            self.read_attribute(str(key[0]), key[1], origin)
        elif path[:1] != (WRITE,):
            self.widen(origin)

    def read_named_in(self, text: str, origin: Origin) -> None:
        """Notes that each word of a text, such as a format string's field, may be read as an attribute."""
        for name in re.findall(r"[^\W\d]\w*", text):
            self.read_attribute(name, (), origin._replace(name=name))

    def widen(self, origin: Origin) -> None:
        """Notes that any attribute of any object may be read."""
        if self._widened is None:
            self._widened = origin._replace(is_guess=True)
            for reader, lister in list(zip(self._readers.values(), self._listers)):
                self._read_all(reader, lister)
            self._spread()

    def finish(self) -> None:
        """Adds the checks that need the trace to have ended."""
        while self._at_end:
            self._at_end.pop()()
            self._spread()
        for namespace in self._namespaces.values():
            if len(namespace.absent) > 2:
                self._checks.require("{}.isdisjoint({})", namespace.live.keys(), tuple(namespace.absent))
            else:
                for name in namespace.absent:
                    self._checks.expect_item(MISSING, namespace.live, name)

    def _add(self, value: Any, path: Path, origin: Origin) -> None:
        if type(value) not in _ATOMS and (key := (id(value), path, origin.is_guess)) not in self._visited:
            self._visited[key] = value
            self._pending.append((value, path, origin))

    def _spread(self) -> None:
        while self._pending:
            self._follow(*self._pending.popleft())

    def _follow(self, value: Any, path: Path, origin: Origin) -> None:
        kind = type(value)
        if any(value is each for each in _REFLECTION):
            self._follow_reflection(value, path, origin)
        elif issubclass(kind, types.ModuleType):
            self._follow_module(value, path, origin)
        elif issubclass(kind, type):
            self._follow_class(value, origin)
        elif kind is types.FunctionType:
            self._follow_function(value, path, origin)
        elif kind in (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType):
            self._follow_method(value, path, origin)
        elif libraries.is_ours(kind.__module__) and callable(value) and hasattr(value, "__wrapped__"):
            self._add(value.__wrapped__, CALLED, origin)
        elif not (issubclass(kind, np.number | np.bool_ | np.ufunc) or libraries.is_value_type(kind)):
            self._follow_state(value, path, origin)
            if kind not in CONTAINERS and kind not in weakref.ProxyTypes:
                self._follow_instance(value, origin)

    def _follow_reflection(self, function: Any, path: Path, origin: Origin) -> None:
        operands = path[0].detail if path and path[0].kind == "call" else None
        if operands is not None and isinstance(function, types.BuiltinFunctionType):
            return  # The profile hook sees this call, and the name that it is given.
        if operands and isinstance(function, type) and all(map(is_constant, operands)):
            self.read_named_in(repr(operands), origin)
        else:
            self.widen(origin)

    def _follow_module(self, module: types.ModuleType, path: Path, origin: Origin) -> None:
        namespace = self._namespace(vars(module))
        name = str(namespace.before.get("__name__"))
        namespace.is_fixed = libraries.is_ours(name)
        is_plain = type(module) is types.ModuleType
        if is_plain and path and path[0].kind == "attribute" and not path[0].detail.startswith("__"):
            attribute = path[0].detail
            self._read(namespace, attribute, path[1:], origin._replace(name=f"{origin.name}.{attribute}"))
            if attribute not in namespace.before:
                self._read(namespace, "__getattr__", CALLED, origin)
        elif not is_plain:
            self._follow_instance(module, origin)
        elif path != (WRITE,):
            is_listed = not (namespace.is_fixed or libraries.is_library(name))
            self._read(namespace, "__getattr__", CALLED, origin)
            self._expose(
                module, functools.partial(self._read, namespace), lambda: namespace.before if is_listed else ()
            )

    def _follow_class(self, kind: type, origin: Origin) -> None:
        if kind.__flags__ & _IMMUTABLE_TYPE or id(kind) in self._readers or libraries.is_ours(kind.__module__):
            return
        namespace = self._namespace(vars(kind), kind)
        is_listed = not libraries.is_library(str(kind.__module__))
        self._expose(kind, functools.partial(self._read, namespace), lambda: namespace.before if is_listed else ())
        # Python calls special methods without naming them, so each is looked up once it runs.
        for name, member in namespace.before.items():
            if type(member) is types.FunctionType:
                self._special[id(member.__code__)] = name
                if id(member.__code__) in self._cell_reads:
                    self._read(namespace, name, CALLED, origin)
            elif name.startswith("__") and is_listed and (callable(member) or type(member) is classmethod):
                self._read(namespace, name, CALLED, origin)
        for other in (*kind.__mro__[1:], type(kind)):
            self._add(other, (), origin)

    def _follow_function(self, function: types.FunctionType, path: Path, origin: Origin) -> None:
        if libraries.is_ours(function.__globals__.get("__name__")):
            for value in filter(callable, map(cell_value, function.__closure__ or ())):
                self._add(value, CALLED, origin)
            return
        self._functions.setdefault(id(function.__code__), {})[id(function)] = function
        if id(function.__code__) in self._cell_reads:
            self._open_function(function, origin.place)
        if not path or path[0].kind != "call":
            self._follow_instance(function, origin)

    def _open_function(self, function: types.FunctionType, place: str) -> None:
        """Reads the closure and the defaults of a function whose code runs."""
        code = function.__code__
        if function is not self._root:
            self._checks.require("{}.__code__ is {}", function, code)
        for name in ("__defaults__", "__kwdefaults__"):
            if defaults := getattr(function, name):
                if function is not self._root:  # whose defaults were bound with its arguments
                    self._checks.expect(defaults, f"{{}}.{name}", function)
                values = defaults.values() if function is self._root and type(defaults) is dict else [defaults]
                for value in values:
                    self._add(value, (), Origin(f"a default of {code.co_name}", place, function is self._root))
        cells = dict(zip(code.co_freevars, function.__closure__ or ()))
        for cell in cells.values():
            self._cells.setdefault(id(cell), cell_value(cell))
        for read, origin in self._cell_reads[id(code)]:
            if read.name in cells:
                value = self._cells[id(cell := cells[read.name])]
                if value is MISSING:
                    self._checks.require("{}({}) is MISSING", cell_value, cell)
                else:
                    self._checks.expect(value, "{}.cell_contents", cell)
                self._add(value, read.path, origin)

    def _follow_method(self, method: Any, path: Path, origin: Origin) -> None:
        owner = method.__self__
        if type(method) is types.MethodType:
            self._add(method.__func__, path, origin)
        elif type(method) is types.BuiltinMethodType and not path and not origin.is_guess:
            # It is handed on, and the profile hook does not see the calls that C code makes.
            if libraries.is_worldly(method):
                self._refuse(f"the result of {method.__qualname__}()", origin.place)
            elif libraries.is_getter(method):
                self._at_end.append(lambda: self._watch_getter(method))
        if type(owner) is str and method.__name__.startswith("format"):
            self.read_named_in(owner, origin)
        elif method.__name__ == "__getattribute__":
            self.widen(origin)
        if type(method) is types.MethodType or not isinstance(owner, types.ModuleType):
            self._add(owner, (Step("attribute", getattr(method, "__name__", "")), *path), origin)

    def _watch_getter(self, getter: Callable[[], Any]) -> None:
        with contextlib.suppress(TypeError):  # It takes arguments, which are watched in its place.
            self._checks.expect(getter(), "{}()", getter)

    def _follow_state(self, value: Any, path: Path, origin: Origin) -> None:
        """Watches what an object holds other than in attributes."""
        kind = type(value)
        if issubclass(kind, (*CONTAINERS, np.ndarray)) or is_buffer(value):
            self._contents.follow(value, path, origin)
        elif issubclass(kind, weakref.ref):
            self._checks.require("{}() is not None" if value() is not None else "{}() is None", value)
            self._add(value(), (), origin)
        elif kind in weakref.ProxyTypes:
            self._add(getattr(value.__repr__, "__self__", None), (), origin)
        elif kind is contextvars.ContextVar:
            self._checks.expect(value.get(MISSING), "{}.get(MISSING)", value)
            for held in (value.get(MISSING), *gc.get_referents(value)):
                self._add(held, (), origin)
        elif kind is _CACHED_FUNCTION:
            self._add(value.__wrapped__, CALLED, origin)
            self._follow_referents(value, origin, skip=dict)
            self._at_end.append(lambda: self._watch_cache(value, origin))
        elif kind in (operator.attrgetter, operator.methodcaller):
            self.read_named_in(repr(value), origin)
            self._follow_referents(value, origin)
        elif kind is types.GeneratorType:
            self.opaque[id(value.gi_frame)] = origin
            self._visited[id(value.gi_frame), (), False] = value.gi_frame
        elif (state := libraries.generator_state(value)) is not None:
            self._at_end.append(lambda: self._refuse_if_drawn(value, state, origin))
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
            is_read = is_iterator or (hasattr(kind, "__cuda_array_interface__") and attribute not in _METADATA)
        if is_read and not origin.is_guess:
            self._refuse(f"'{origin.name}', a {kind.__name__}", origin.place)
        elif issubclass(kind, enum.Enum):
            self._add(vars(value).get("_value_"), (), origin)
        elif issubclass(kind, functools.partial):
            for part in (value.func, value.args, value.keywords):
                self._add(part, (), origin)
        elif issubclass(kind, property):
            self._add(value.fget, CALLED, origin)
        elif issubclass(kind, staticmethod | classmethod):
            self._add(value.__func__, path, origin)
        elif kind.__module__ in ("builtins", "operator") and kind not in (types.FrameType, types.TracebackType):
            self._follow_referents(value, origin)  # such as the dict behind a view or a mapping proxy

    def _follow_referents(self, value: Any, origin: Origin, skip: type | None = None) -> None:
        for referent in gc.get_referents(value):
            if type(referent) is not skip:
                self._add(referent, (), origin)

    def _watch_cache(self, function: Any, origin: Origin) -> None:
        """Requires a `functools.cache` to keep the results that it has. It may gain others."""
        *_, cache = (each for each in gc.get_referents(function) if type(each) is dict and each is not vars(function))
        self._checks.require("all(map({}, map({}.get, {}), {}))", operator.is_, cache, (*cache,), (*cache.values(),))
        for result in (*cache.values(), *gc.get_referents(function)):
            if result is not cache and result is not vars(function):
                self._add(result, (), origin._replace(is_guess=True))

    def _refuse_if_drawn(self, generator: Any, state: Any, origin: Origin) -> None:
        if libraries.generator_state(generator) != state:
            self._refuse(f"a random generator, through '{origin.name}'", origin.place)

    def _follow_instance(self, value: Any, origin: Origin) -> None:
        """Watches each attribute that the code names."""
        if id(value) in self._readers:
            return
        kind, slots = type(value), slot_values(value)
        is_plain = isinstance(kind.__getattribute__, types.WrapperDescriptorType)
        fields = None
        if kind.__dictoffset__ or kind.__module__ == "_thread" or not kind.__flags__ & _IMMUTABLE_TYPE:
            with contextlib.suppress(AttributeError):
                fields = (kind.__getattribute__ if is_plain else object.__getattribute__)(value, "__dict__")
        namespaces = [] if fields is None else [self._namespace(fields)]
        if libraries.is_torch_module(value) and fields:  # where its `__getattr__` looks
            namespaces += [self._namespace(fields.get(name, {})) for name in ("_parameters", "_buffers", "_modules")]
        has_state_checks = libraries.is_tensor(value) or issubclass(kind, np.ndarray)

        @functools.cache
        def watch_layout() -> None:
            if not kind.__flags__ & _IMMUTABLE_TYPE:
                self._checks.require("type({}) is {}", value, kind)
            if fields is not None:
                expression = "{}.__dict__" if is_plain else "object.__getattribute__({}, '__dict__')"
                self._checks.require(expression + " is {}", value, fields)

        def read(name: str, path: Path, origin: Origin) -> None:
            watch_layout()
            for namespace in namespaces:
                self._read(namespace, name, path, origin)
            descriptor = next((vars(owner)[name] for owner in kind.__mro__ if name in vars(owner)), None)
            if type(descriptor) in _C_DESCRIPTORS and name not in ("__class__", "__dict__") and not has_state_checks:
                held = slots[name] if name in slots else described_value(descriptor, value)
                if name in slots or same(described_value(descriptor, value), held):  # Some make a new object each time.
                    self._checks.expect(held, "{}({}, {})", described_value, descriptor, value)
                self._add(held, path, origin)

        def names() -> Iterable[str]:
            if kind.__module__ == "logging" or libraries.is_stream(value) or libraries.is_ours(kind.__module__):
                return ()
            for namespace in namespaces:
                self._checks.expect(len(namespace.before), "len({})", namespace.live)
            return [*slots, *(name for namespace in namespaces for name in namespace.before)]

        self._add(kind, (), origin)
        self._expose(value, read, names)

    def _expose(self, value: Any, reader: Callable[[str, Path, Origin], None], lister: Callable[[], Any]) -> None:
        """Reads from an object each attribute that has been named, and later each that will be."""
        if id(value) not in self._readers:
            self._readers[id(value)] = reader
            self._listers.append(lister)
            for name, paths in list(self._attributes.items()):
                for path, origin in list(paths.items()):
                    reader(name, path, origin)
            self._read_all(reader, lister)

    def _read_all(self, reader: Callable[[str, Path, Origin], None], lister: Callable[[], Iterable[str]]) -> None:
        if self._widened:
            for name in lister():
                if isinstance(name, str) and not name.startswith("__"):
                    reader(name, (), self._widened._replace(name=name))

    def _namespace(self, live: Any, owner: Any = None) -> Namespace:
        key = id(live if owner is None else owner)  # A class gives a new proxy of its namespace each time.
        if key not in self._namespaces:
            self._namespaces[key] = Namespace(live, dict(live.copy() if hasattr(live, "copy") else live.items()))
        return self._namespaces[key]

    def _read(self, namespace: Namespace, name: str, path: Path, origin: Origin) -> None:
        value = namespace.before.get(name, MISSING)
        if namespace.is_fixed:
            if isinstance(value, types.ModuleType):
                self._add(value, path, origin)
        elif value is MISSING:
            namespace.absent.add(name)
            if "__path__" in namespace.before:
                self._at_end.append(lambda: self._read_if_imported(namespace, name, path, origin))
        else:
            self._checks.expect_item(value, namespace.live, name)
            self._add(value, path, origin)
            if name == "__match_args__":
                self.read_named_in(repr(value), origin)

    def _read_if_imported(self, package: Namespace, name: str, path: Path, origin: Origin) -> None:
        """Follows a submodule that the trace imported."""
        if isinstance(module := package.live.get(name), types.ModuleType):
            package.absent.discard(name)
            package.before[name] = module
            self._read(package, name, path, origin)
