"""Lists of arrays, as arguments and as results. A kernel sees only the arrays."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from redsched.frontend.spec import Spec
from redsched.runtime.kinds import kind_of


@dataclass(frozen=True)
class ListHead:
    """Stands for a list or a tuple among flattened arguments. Its items follow it."""

    kind: type
    length: int


def is_list(value: Any) -> bool:
    """Whether an argument is a list, or a tuple that holds an array."""
    if type(value) is tuple:
        return any(kind_of(item) or isinstance(item, Spec) or is_list(item) for item in value)
    return type(value) is list


def flatten(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yields an argument under its name; for a list its head, and then its items as `name[0]`, `name[1]` and so on."""
    if not is_list(value):
        yield name, value
        return
    yield name, ListHead(type(value), len(value))
    for index, item in enumerate(value):
        yield from flatten(f"{name}[{index}]", item)


def rebuild(value: Any, following: Iterator[tuple[str, Any]]) -> Any:
    """The inverse of `flatten`. A head takes its items from `following`."""
    if not isinstance(value, ListHead):
        return value
    return value.kind([rebuild(next(following)[1], following) for _ in range(value.length)])


def as_keywords(args: tuple[Any, ...], kwargs: dict[Any, Any]) -> tuple[tuple[Any, ...], dict[Any, Any]]:
    """Returns a call with each list's items as keywords (place, index), which is a form that shortcuts recognise."""
    lists = {place: value for place, value in (*enumerate(args), *kwargs.items()) if is_list(value)}
    items = {(place, index): item for place, value in lists.items() for index, item in enumerate(value)}
    args = tuple(type(value) if place in lists else value for place, value in enumerate(args))
    return args, {place: type(value) if place in lists else value for place, value in kwargs.items()} | items


def from_keywords(args: tuple[Any, ...], kwargs: dict[Any, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The inverse of `as_keywords`, but that every tuple of arrays comes back as a list."""
    places: dict[Any, Any] = {}
    for key, item in (*enumerate(args), *kwargs.items()):
        if type(key) is tuple:
            key, item = key[0], [*places[key[0]], item] if key[1] else [item]
        places[key] = item
    return tuple(places.pop(place) for place in range(len(args))), places
