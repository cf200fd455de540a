"""What redsched-opt has to offer: its passes, those of plugins, and the dialects."""

from __future__ import annotations

import re
import runpy
import textwrap
import traceback
from collections.abc import Sequence

from mlir import ir
from redsched.passes import PASSES, Pass

from redsched.dialect.context import mlir_context
from redsched.dialect.diagnostics import Diagnostic, LocatedError
from redsched.errors import ArgumentError


def load_plugins(paths: Sequence[str]) -> list[Pass]:
    """Runs each Python file, and returns the passes that it has declared with `module_pass`."""
    passes: dict[str, Pass] = {}
    for path in dict.fromkeys(paths):
        declared = _declared_passes(path)
        if not declared:
            raise ArgumentError(f"{path} declares no pass; decorate a function with @module_pass(name)")
        for each in declared:
            if each.name in PASSES or passes.setdefault(each.name, each) is not each:
                raise ArgumentError(f"{path} declares a pass '{each.name}', but that name is taken")
    return list(passes.values())


def _declared_passes(path: str) -> list[Pass]:
    try:
        values = runpy.run_path(path, run_name="redsched_plugin").values()
        declared = [each for each in values if isinstance(each, Pass) and not each.is_builtin]
        describe_passes(declared)  # this evaluates the annotations of their options, which may be wrong too
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        line = lines[-1] if lines else getattr(error, "lineno", 0)
        message = f"this plugin cannot be loaded: {type(error).__name__}: {error}"
        raise LocatedError([Diagnostic(path, line or 0, 0, message)]) from error
    return declared


def describe_passes(passes: Sequence[Pass]) -> str:
    """Returns the help text of these passes and their options."""
    lines = ["passes, in their default order (give options as --pass='a=1 b=2', or as pass{a=1 b=2} in a pipeline):"]
    for each in passes:
        rows = [(f"  --{each.name}", each.summary)]
        rows += [(f"      {option.usage}", option.description) for option in each.options]
        for name, text in rows:
            lines.append(textwrap.fill(f"{name:<33} {text}", 120, subsequent_indent=" " * 34))
    return "\n".join([*lines, "", "Every pass of upstream MLIR has its flag too, such as --cse or --canonicalize."])


def dialect_names() -> list[str]:
    """Returns the dialects that can be parsed. The bindings list them only in the error for an unknown one."""
    listing = ""
    with mlir_context():
        try:
            ir.Module.parse("unknown.op")
        except ir.MLIRError as error:
            listing = str(error).partition("Available dialects:")[2].partition(";")[0]
    listing = re.sub(r"\(.*?\)", "", listing)
    return sorted({"red", *re.findall(r"\w+", listing)})
