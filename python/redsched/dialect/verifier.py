"""Checking what IRDL cannot: where each `red` op stands, its attributes, and the rule in its record."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import Any

from mlir import ir

from redsched.dialect.definition import OPS
from redsched.dialect.diagnostics import refuse
from redsched.dialect.ops.lowered import KERNEL_OPS
from redsched.dialect.ops.record import ATTRIBUTE_KINDS, Kind
from redsched.dialect.syntax import attributes, descendants

_IN_KERNELS = {f"red.{op.name}" for op in KERNEL_OPS} - {"red.alloc"}


def verify(module: ir.Operation) -> None:
    """Raises a located error at the first `red` op that breaks a rule."""
    for op in descendants(module, "red."):
        _verify_attributes(op)
        _verify_parent(op)
        if rule := OPS[op.name].verify:
            rule(op)


def suggest(name: str, known: Iterable[str]) -> str:
    """Returns the end of an error message about an unknown `name`: the closest known name, or all of them."""
    known = list(known)
    close = difflib.get_close_matches(name, known, n=1)
    return f"did you mean '{close[0]}'?" if close else f"known: {', '.join(known) or 'none'}"


def describe_kind(kind: Kind) -> str:
    return ATTRIBUTE_KINDS[kind].description if isinstance(kind, str) else "one of " + ", ".join(kind)


def check_kind(where: ir.Operation, name: str, value: Any, kind: Kind) -> None:
    if isinstance(kind, tuple):
        if value not in kind:
            raise refuse(where, f"'{name}' cannot be {value!r}; {suggest(str(value), kind)}")
    elif not ATTRIBUTE_KINDS[kind].accepts(value):
        raise refuse(where, f"'{name}' of '{where.name}' must be {ATTRIBUTE_KINDS[kind].description}")


def _verify_attributes(op: ir.Operation) -> None:
    known = OPS[op.name].required | OPS[op.name].optional
    for name, value in attributes(op).items():
        if name in known:
            check_kind(op, name, value, known[name])
        elif "." not in name or name.startswith("red."):  # other dialects may leave their own marks
            raise refuse(op, f"'{op.name}' has no attribute '{name}'; {suggest(name, known)}")


def _verify_parent(op: ir.Operation) -> None:
    parent = op.parent
    if op.name not in _IN_KERNELS:
        if parent.name != "func.func":
            raise refuse(op, f"'{op.name}' must stand directly in a func.func")
        return
    while parent is not None and parent.name != "gpu.func":
        parent = parent.parent
    if parent is None:
        raise refuse(op, f"'{op.name}' must stand in a gpu.func")
