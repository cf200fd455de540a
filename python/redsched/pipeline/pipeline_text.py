"""The text of a pass pipeline, in `mlir-opt`'s syntax."""

from __future__ import annotations

import re

from redsched.errors import CompileError

ROOT = "builtin.module"
_MAX_DEPTH = 32
_NESTED = re.compile(r"([\w.]+)\s*\((.*)\)", re.DOTALL)


def elements(text: str) -> list[str]:
    """Returns the passes and nested pipelines of `text`, which may stand in an outer `builtin.module(...)`."""
    found = _split(text)
    nested = _NESTED.fullmatch(found[0]) if len(found) == 1 else None
    return _split(nested[2]) if nested and nested[1] == ROOT else found


def one_pass_each(element: str) -> list[str]:
    """Returns a nested pipeline as several of one pass each: `a(b,c)` gives `a(b)` and `a(c)`."""
    nested = _NESTED.fullmatch(element)
    if nested is None:
        return [element]
    return [f"{nested[1]}({each})" for inner in _split(nested[2]) for each in one_pass_each(inner)]


def _split(text: str) -> list[str]:
    """Splits at the commas that are outside brackets and quotes."""
    parts, closers, start = [], [""], 0
    for position, character in enumerate(text):
        if character == closers[-1]:
            closers.pop()
        elif closers[-1] in ('"', "'"):
            continue
        elif character in "({\"'" and len(closers) <= _MAX_DEPTH:
            closers.append({"(": ")", "{": "}"}.get(character, character))
        elif character in "(){}":
            raise CompileError(f"unexpected '{character}' at column {position + 1}")
        elif character == "," and len(closers) == 1:
            parts.append(text[start:position].strip())
            start = position + 1
    if len(closers) > 1:
        raise CompileError(f"a closing '{closers[-1]}' is missing")
    parts.append(text[start:].strip())
    if "" in parts and len(parts) > 1:
        raise CompileError("a comma has no pass beside it")
    return [part for part in parts if part]
