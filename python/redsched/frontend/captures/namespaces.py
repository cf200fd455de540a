"""Watching single names in the mappings that hold globals and attributes."""

from __future__ import annotations

import types
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from redsched.frontend.captures.keys import MISSING
from redsched.frontend.captures.mentions import Origin, Path
from redsched.frontend.captures.watch import Checks


@dataclass
class Namespace:
    """The `__dict__` of a module, a class or an instance, with a copy from when it was first reached."""

    live: Any
    before: dict[str, Any]
    absent: set[str] = field(default_factory=set)  # the names that were looked for and not found
    is_fixed: bool = False  # whether it needs no checks


class Namespaces:
    """Adds a check for each name that is read, and hands its value to `reach`."""

    def __init__(self, checks: Checks, reach: Callable[[Any, Path, Origin], None]) -> None:
        self._checks, self._reach = checks, reach
        self._known: dict[int, Namespace] = {}
        self._awaited: list[tuple[Namespace, str, Path, Origin]] = []  # reads of what a package may yet import

    def of(self, live: Any, owner: Any = None) -> Namespace:
        """Returns the namespace of a mapping. A class gives a new mapping each time, so it is passed as `owner`."""
        key = id(live if owner is None else owner)
        if key not in self._known:
            self._known[key] = Namespace(live, dict(live.copy() if hasattr(live, "copy") else live.items()))
        return self._known[key]

    def values_of(self, name: str) -> list[Any]:
        """Returns the value of a name in each namespace that has it."""
        return [namespace.before[name] for namespace in self._known.values() if name in namespace.before]

    def read(self, namespace: Namespace, name: str, path: Path, origin: Origin) -> None:
        """Watches one name, or its absence, and follows `path` from its value."""
        value = namespace.before.get(name, MISSING)
        if namespace.is_fixed:
            if isinstance(value, types.ModuleType):
                self._reach(value, path, origin)
        elif value is MISSING:
            namespace.absent.add(name)
            if "__path__" in namespace.before:
                self._awaited.append((namespace, name, path, origin))
        else:
            self._checks.expect_item(value, namespace.live, name)
            self._reach(value, path, origin)

    def read_new_submodules(self) -> None:
        """Repeats each read of a submodule that was not loaded then and is now."""
        for package, name, path, origin in list(self._awaited):
            if isinstance(module := package.live.get(name), types.ModuleType):
                package.absent.discard(name)
                package.before[name] = module
                self.read(package, name, path, origin)

    def finish(self) -> None:
        """Adds the checks that the absent names stay absent."""
        for namespace in self._known.values():
            if len(namespace.absent) > 2:
                self._checks.require("{}.isdisjoint({})", namespace.live.keys(), tuple(namespace.absent))
            else:
                for name in namespace.absent:
                    self._checks.expect_item(MISSING, namespace.live, name)
