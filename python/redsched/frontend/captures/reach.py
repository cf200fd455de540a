"""Following the names that running code mentions, from a fusion to every outside value that it can read.

An object is copied shallowly when it is first reached, which is before the code that names it runs. The checks compare
with that copy, so they describe the state that the trace started from. Objects that the trace makes are not reached.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import gc
import operator
import re
import sys
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from redsched.frontend.captures import libraries
from redsched.frontend.captures.contents import CONTAINERS, constant_key
from redsched.frontend.captures.keys import MISSING, cell_value, described_value, same, slot_values
from redsched.frontend.captures.mentions import CALLED, COMPARE, WRITE, Mention, Origin, Path, Use, is_constant
from redsched.frontend.captures.namespaces import Namespaces
from redsched.frontend.captures.state import HiddenState
from redsched.frontend.captures.watch import Checks

_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range, object, types.CodeType})
_MODULE_MEMBERS = ("_parameters", "_buffers", "_modules")
_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
_C_DESCRIPTORS = (types.MemberDescriptorType, types.GetSetDescriptorType)
_REFLECTION = (getattr, hasattr, vars, dir, operator.attrgetter, operator.methodcaller, str.format, str.format_map)


class OutsideValues:
    """The outside objects that a trace can have read so far. `refuse(what, place)` reports one that has no check."""

    def __init__(self, checks: Checks, refuse: Callable[[str, str], None]) -> None:
        self._checks, self._refuse = checks, refuse
        self._pending: collections.deque[tuple[Any, Path, Origin]] = collections.deque()
        self._visited: dict[tuple[int, Path, bool], Any] = {}
        self._state = HiddenState(checks, self._add, self.read_named_in, refuse)
        self._namespaces = Namespaces(checks, self._add)
        self._attributes: dict[str, dict[Path, Origin]] = {}  # each attribute that is read, with what follows it
        self._readers: dict[int, Callable[[str, Path, Origin], None]] = {}  # each reads an attribute of one object
        self._listers: list[Callable[[], Iterable[str]]] = []  # each lists the attributes of one object
        self._widened: Origin | None = None
        self._functions: dict[int, dict[int, types.FunctionType]] = {}  # by the id of their code
        self._special: dict[int, str] = {}  # the name under which a class holds a function, by the id of its code
        self._cell_reads: dict[int, list[tuple[Mention, Origin]]] = {}  # by the id of code that ran
        self._cells: dict[int, Any] = {}
        self._root: Any = None
        self.opaque = self._state.opaque

    def start(self, function: Any, arguments: Iterable[Any], place: str) -> None:
        """Reaches the fusion's function and its static arguments."""
        self._root = self._state.root = function
        self._add(function, CALLED, Origin("the fusion", place))
        for argument in arguments:
            self._add(argument, (), Origin("a static argument", place))
        self._spread()

    def knows(self, code: types.CodeType) -> bool:
        """Returns whether the code is that of a function or a method that has been reached."""
        return id(code) in self._functions or id(code) in self._special

    def enter(self, frame: types.FrameType, reads: list[tuple[Mention, Origin]], place: str) -> None:
        """Follows the names of a frame that is about to run."""
        code, scope = frame.f_code, self._namespaces.of(frame.f_globals)
        self._cell_reads[id(code)] = [(read, origin) for read, origin in reads if read.scope == "cell"]
        for function in self._functions.get(id(code), {}).values():
            self._open_function(function)
        if name := self._special.get(id(code)):
            self.read_attribute(name, CALLED, Origin(name, place))
        for read, origin in reads:
            if read.scope == "attribute":
                self.read_attribute(read.name, read.path, origin)
            elif read.scope == "global":
                self._namespaces.read(scope, read.name, read.path, origin)
                if read.name not in scope.before:
                    self._namespaces.read(self._namespaces.of(frame.f_builtins), read.name, read.path, origin)
        self._spread()

    def read_defaults(self, frame: types.FrameType, place: str) -> None:
        """Reaches the default arguments that a frame starts with. One that the call overrides is not read."""
        for function in list(self._functions.get(id(frame.f_code), {}).values()):
            for default in _defaults(function):
                if type(default) not in _ATOMS and any(default is value for value in frame.f_locals.values()):
                    self.visit(default, Origin(f"a default of {function.__name__}", place))

    def visit(self, value: Any, origin: Origin) -> None:
        """Reaches a value that may be used in any way."""
        self._add(value, (), origin)
        self._spread()

    def read_globals(self, scope: dict[str, Any], path: Path, origin: Origin) -> None:
        """Follows what is done with the result of `globals()`."""
        namespace = self._namespaces.of(scope)
        if key := constant_key(path):
            self._namespaces.read(namespace, key[0], key[1], origin)
        else:
            self._checks.expect(len(namespace.before), "len({})", scope)
            for name in namespace.before.keys() - {"__builtins__"}:
                self._namespaces.read(namespace, name, (), origin._replace(is_guess=True))
        self._spread()

    def read_attribute(self, name: str, path: Path, origin: Origin) -> None:
        """Notes that an attribute of this name may be read from any object."""
        if name in ("f_locals", "f_globals"):
            self._refuse("the variables of a frame", origin.place)
        elif name == "__dict__":
            self.read_through_dict(path, origin)
        elif path not in (paths := self._attributes.setdefault(name, {})):
            paths[path] = origin
            for reader in list(self._readers.values()):
                reader(name, path, origin)
            if name == "__match_args__":  # A class pattern reads the attributes that this lists.
                self.read_named_in(repr(self._namespaces.values_of(name)), origin)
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

    def after_import(self) -> None:
        """Follows the submodules that the code names and that have just been loaded."""
        self._namespaces.read_new_submodules()
        self._spread()

    def finish(self) -> None:
        """Adds the checks that need the trace to have ended."""
        while self._state.at_end:
            self._state.at_end.pop()()
            self._spread()
        self._namespaces.finish()

    def close(self) -> None:
        """Drops the objects that were reached, and the copies of their namespaces."""
        for part in (self._state, self._namespaces, self):
            vars(part).clear()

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
        elif libraries.is_default_type_reader(value) and path[:1] == (Use("call", ()),):
            self._watch_getter(sys.modules["torch"].get_default_dtype)
        elif issubclass(kind, type):
            self._follow_class(value, origin)
        elif kind is types.FunctionType:
            self._follow_function(value, path, origin)
        elif kind in (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType):
            self._follow_method(value, path, origin)
        elif kind is np.ufunc:
            for held in gc.get_referents(value):  # `np.frompyfunc` holds a Python function.
                if type(held) in (types.FunctionType, types.MethodType, functools.partial):
                    self._add(held, CALLED, origin)
        elif libraries.is_ours(kind.__module__) and callable(value) and hasattr(value, "__wrapped__"):
            self._add(value.__wrapped__, CALLED, origin)
        elif not (issubclass(kind, np.number | np.bool_) or libraries.is_value_type(kind)):
            self._state.follow(value, path, origin)
            if kind not in CONTAINERS and kind not in weakref.ProxyTypes:
                self._follow_instance(value, origin)
            if kind is types.SimpleNamespace and path == (COMPARE,):  # which compares its fields in C
                self._add(vars(value), (), origin)

    def _follow_reflection(self, function: Any, path: Path, origin: Origin) -> None:
        operands = path[0].detail if path and path[0].kind == "call" else None
        if operands is not None and isinstance(function, types.BuiltinFunctionType):
            return  # The profile hook sees this call, and the name that it is given.
        if operands and isinstance(function, type) and all(map(is_constant, operands)):
            self.read_named_in(repr(operands), origin)
        else:
            self.widen(origin)

    def _follow_module(self, module: types.ModuleType, path: Path, origin: Origin) -> None:
        namespace = self._namespaces.of(vars(module))
        name = str(namespace.before.get("__name__"))
        namespace.is_fixed = libraries.is_ours(name)
        is_plain = type(module) is types.ModuleType
        if is_plain and path and path[0].kind == "attribute" and not path[0].detail.startswith("__"):
            attribute = path[0].detail
            self._namespaces.read(namespace, attribute, path[1:], origin._replace(name=f"{origin.name}.{attribute}"))
            if attribute not in namespace.before:
                self._namespaces.read(namespace, "__getattr__", CALLED, origin)
        elif not is_plain:
            self._follow_instance(module, origin)
        elif path != (WRITE,):
            listed = () if namespace.is_fixed or libraries.is_library(name) else namespace.before
            self._namespaces.read(namespace, "__getattr__", CALLED, origin)
            self._expose(module, functools.partial(self._namespaces.read, namespace), lambda: listed)

    def _follow_class(self, kind: type, origin: Origin) -> None:
        if kind.__flags__ & _IMMUTABLE_TYPE or id(kind) in self._readers or libraries.is_ours(kind.__module__):
            return
        namespace = self._namespaces.of(vars(kind), kind)
        is_listed = not libraries.is_library(str(kind.__module__))
        listed = namespace.before if is_listed else ()
        self._expose(kind, functools.partial(self._namespaces.read, namespace), lambda: listed)
        # Python calls special methods without naming them, so each is looked up once it runs.
        for name, member in namespace.before.items():
            if name == "__match_args__" and name in self._attributes:
                self.read_named_in(repr(member), origin)
            elif type(member) is types.FunctionType:
                self._special[id(member.__code__)] = name
                if id(member.__code__) in self._cell_reads:
                    self._namespaces.read(namespace, name, CALLED, origin)
            elif name.startswith("__") and is_listed and (callable(member) or type(member) is classmethod):
                self._namespaces.read(namespace, name, CALLED, origin)
        for other in (*kind.__mro__[1:], type(kind)):
            self._add(other, (), origin)

    def _follow_function(self, function: types.FunctionType, path: Path, origin: Origin) -> None:
        if libraries.is_ours(function.__globals__.get("__name__")):
            for value in filter(callable, map(cell_value, function.__closure__ or ())):
                self._add(value, CALLED, origin)
            return
        known = self._functions.setdefault(id(function.__code__), {})
        if id(function) not in known and id(function.__code__) in self._cell_reads:  # It may have run already.
            self._open_function(function)
            self._add(_defaults(function), (), origin)
        known[id(function)] = function
        if not path or path[0].kind != "call":
            self._follow_instance(function, origin)

    def _open_function(self, function: types.FunctionType) -> None:
        """Watches the code, the defaults and the closure of a function whose code runs."""
        code = function.__code__
        if function is not self._root:
            self._checks.require("{}.__code__ is {}", function, code)
            for name in ("__defaults__", "__kwdefaults__"):
                if defaults := getattr(function, name):
                    self._checks.expect(defaults, f"{{}}.{name}", function)
            if named := function.__kwdefaults__:
                self._checks.require("same_items({}, {})", named.values(), tuple(named.values()))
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
                self._state.at_end.append(lambda: self._watch_getter(method))
        if type(owner) is str and method.__name__.startswith("format"):
            self.read_named_in(owner, origin)
        elif method.__name__ == "__getattribute__":
            self.widen(origin)
        if type(method) is types.MethodType or not isinstance(owner, types.ModuleType):
            self._add(owner, (Use("attribute", getattr(method, "__name__", "")), *path), origin)

    def _watch_getter(self, getter: Callable[[], Any]) -> None:
        with contextlib.suppress(TypeError):  # It takes arguments, which are watched in its place.
            self._checks.expect(getter(), "{}()", getter)

    def _follow_instance(self, value: Any, origin: Origin) -> None:
        """Watches each attribute that the code names."""
        if id(value) in self._readers:
            return
        kind: Any = type(value)
        slots = slot_values(value)
        is_plain = isinstance(kind.__getattribute__, types.WrapperDescriptorType)
        fields = None
        if kind.__dictoffset__ or kind.__module__ == "_thread" or not kind.__flags__ & _IMMUTABLE_TYPE:
            with contextlib.suppress(AttributeError):
                fields = (kind.__getattribute__ if is_plain else object.__getattribute__)(value, "__dict__")
        namespaces = [] if fields is None else [self._namespaces.of(fields)]
        if libraries.is_torch_module(value) and fields:  # where its `__getattr__` looks
            namespaces += [self._namespaces.of(fields.get(name, {})) for name in _MODULE_MEMBERS]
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
                self._namespaces.read(namespace, name, path, origin)
                if name in namespace.before:
                    break
            descriptor = next((vars(owner)[name] for owner in kind.__mro__ if name in vars(owner)), None)
            if libraries.is_foreign_method(descriptor, kind) and path[:1] and path[0].kind == "call":
                self._refuse(f"a {kind.__name__}, through {name}()", origin.place)
            elif type(descriptor) in _C_DESCRIPTORS and name not in ("__class__", "__dict__") and not has_state_checks:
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


def _defaults(function: types.FunctionType) -> tuple[Any, ...]:
    return *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()
