"""Refusing attributes and schedule ops that stand where no pass would read them."""

from __future__ import annotations

from mlir import ir

from redsched.dialect.diagnostics import refuse
from redsched.dialect.function import FUNCTION_ATTRIBUTES, is_lowered, is_scheduled
from redsched.dialect.lowered.line_info import LINE_INFO
from redsched.dialect.syntax import children
from redsched.dialect.verifier import suggest

MODULE_ATTRIBUTES = ("red.target", LINE_INFO)


def refuse_strays(module: ir.Operation) -> None:
    """Raises a located error at the first attribute or schedule op that would be ignored."""
    for name in _red_attributes(module):
        if name not in MODULE_ATTRIBUTES:
            hint = "put it on the function" if name in FUNCTION_ATTRIBUTES else suggest(name, MODULE_ATTRIBUTES)
            raise refuse(module, f"a module has no attribute '{name}'; {hint}")
    for function in children(module, "func.func"):
        has_phases = is_scheduled(function)
        is_decided = "red.schedule" in function.attributes or "red.segments" in function.attributes
        if is_decided and (has_phases or is_lowered(function)):
            message = "this function already has its loops, so a schedule cannot apply; edit the splits instead"
            raise refuse(function, message)
        for op in children(function):
            # The unused bindings of a phase are refused when its loops are read, with more to say.
            is_checked = op.name in ("red.axis", "red.split") or (op.name == "red.bind" and not has_phases)
            if is_checked and not any(list(each.uses) for each in op.results):
                raise refuse(op, f"this '{op.name}' leads to no 'red.phase'; list its loops in one, or remove it")
            for name in _red_attributes(op):
                if name in FUNCTION_ATTRIBUTES:
                    raise refuse(op, f"'{op.name}' has no attribute '{name}'; put it on the function")


def _red_attributes(op: ir.Operation) -> list[str]:
    names = (op.attributes[index].name for index in range(len(op.attributes)))
    return [name for name in names if name.startswith("red.")]
