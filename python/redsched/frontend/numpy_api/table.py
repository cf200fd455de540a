"""The table of NumPy's functions that work in a fusion. The protocols, the methods and the manual all read it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


class Entry(NamedTuple):
    """`function` has NumPy's parameters, in NumPy's order. It is never given an `out` other than None.

    Any `**options` are passed on to redsched's own operation, so that a method takes that one's keywords too.
    """

    function: Callable[..., Any]
    topic: str
    note: str  # for the manual: how it differs from NumPy's


# By the name within `numpy`, such as "mean", "linalg.norm" or "add.reduce".
FUNCTIONS: dict[str, Entry] = {}


@dataclass(frozen=True)
class Topic:
    """A heading of the manual's list. Calling it gives a decorator, which enters a function under NumPy's names."""

    title: str

    def __call__(self, *names: str, note: str = "") -> Callable[[F], F]:
        def enter(function: F) -> F:
            FUNCTIONS.update(dict.fromkeys(names, Entry(function, self.title, note)))
            return function

        return enter
