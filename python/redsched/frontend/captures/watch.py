"""The checks that tell whether a trace is still right, compiled into one straight-line function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from redsched.frontend.captures.keys import MISSING, same, same_items
from redsched.runtime.writer import define


class Watch(NamedTuple):
    """What one trace read from outside its arguments.

    `holds()` returns whether all of it is as the trace found it. If `is_constant`, that is always so.
    """

    holds: Callable[[], bool]
    is_constant: bool


NOTHING_READ = Watch(lambda: True, is_constant=True)


class Checks:
    """Collects conditions. Each is a Python expression, with `{}` in the place of each operand."""

    def __init__(self) -> None:
        self._conditions: dict[str, None] = {}
        self._operands: dict[str, Any] = {"MISSING": MISSING, "same": same, "same_items": same_items}

    def require(self, condition: str, *operands: Any) -> None:
        """Adds a condition that must be true."""
        self._conditions[condition.format(*map(self._name, operands))] = None

    def expect(self, value: Any, expression: str, *operands: Any) -> None:
        """Adds the condition that an expression still gives `value`."""
        self.require(f"(now := {expression}) is {{}} or same(now, {{}})", *operands, value, value)

    def expect_item(self, value: Any, mapping: Any, key: Any) -> None:
        """Adds the condition that a mapping still has `value` under `key`, or still lacks the key if it is MISSING."""
        if value is MISSING:
            self.require("{} not in {}", key, mapping)
        elif hasattr(type(mapping), "__missing__"):
            self.expect(value, "{}.get({}, MISSING)", mapping, key)
        else:
            self.expect(value, "{}[{}]", mapping, key)

    def watch(self) -> Watch:
        """Compiles the conditions. One that raises an exception, as for a deleted value, counts as false."""
        if not self._conditions:
            return NOTHING_READ
        tests = "".join(f"        if not ({condition}): return False\n" for condition in self._conditions)
        source = f"def holds():\n    try:\n{tests}    except Exception:\n        return False\n    return True"
        return Watch(define(source, dict(self._operands)), is_constant=False)

    def _name(self, operand: Any) -> str:
        name = f"v{id(operand):x}"
        self._operands[name] = operand
        return name
