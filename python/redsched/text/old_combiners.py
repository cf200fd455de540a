"""IR of format 2 holds a user's combiner in its op, as lines of text. Reading such a file makes functions of them."""

from __future__ import annotations

import json
from typing import Any

from mlir import ir

from redsched.dialect.builder import as_helper
from redsched.dialect.diagnostics import refuse
from redsched.dialect.syntax import attribute, descendants, dtype_of, to_attribute


def outline_combiners(module: ir.Operation) -> None:
    """Rewrites each op of the old form. Anything else is left for the verifier."""
    for op in descendants(module, ("red.reduce", "red.scan", "red.all_reduce", "red.grid_gather")):
        try:
            bodies = attribute(op, "combine"), attribute(op, "identity")
            if op.operands and all(isinstance(each, list) for each in bodies):
                symbols = _functions(module, op, dtype_of(op.operands[0]).mlir, len(op.operands), *bodies)
                op.attributes["combine"], op.attributes["identity"] = symbols
            kinds = attribute(op, "kinds", [])
            for place, kind in reversed(list(enumerate(kinds))):
                if isinstance(kind, str) and kind.startswith("["):  # the type, the count and the lines, as JSON
                    kinds[place : place + 1] = _functions(module, op, *json.loads(kind))
                    op.attributes["kinds"] = to_attribute(kinds)
        except (ir.MLIRError, TypeError, ValueError) as error:
            cause = error.error_diagnostics[0].message if isinstance(error, ir.MLIRError) else error
            raise refuse(op, f"'combine' or 'identity' is not the body of such a function: {cause}") from None


def _functions(module: ir.Operation, op: ir.Operation, element: str, count: int, *bodies: Any) -> list[ir.Attribute]:
    symbols = []
    for name, arguments, lines in zip(("combine", "identity"), (2 * count, 0), bodies, strict=True):
        inputs, outputs = ", ".join(f"%arg{n}: {element}" for n in range(arguments)), ", ".join([element] * count)
        function = ir.Operation.parse("\n".join([f"func.func @body({inputs}) -> ({outputs}) {{", *lines, "}"]))
        for each in descendants(function.operation, ""):
            each.location = op.location
        module.regions[0].blocks[0].append(function)
        symbols.append(as_helper(function.operation, name))
    return symbols
