"""`expected-error` comments, as `mlir-opt --verify-diagnostics` reads them."""

from __future__ import annotations

import re
from collections.abc import Sequence

from redsched.dialect.diagnostics import Diagnostic

_EXPECTATION = re.compile(r"expected-(error|note|remark|warning)(-re)? *(@[+-]\d+|@above|@below)? *\{\{(.*)\}\}\s*$")


def unmet_expectations(text: str, name: str, diagnostics: Sequence[Diagnostic]) -> list[Diagnostic]:
    """An error for each expectation that was not met, and for each error that was not expected."""
    lines = text.split("\n")
    matches = [_EXPECTATION.search(line) for line in lines]
    left, problems = list(diagnostics), []
    for index, match in enumerate(matches):
        if match is None:
            continue
        severity, is_regex, designator, message = match.groups()
        line = index
        if designator in ("@above", "@below"):
            while 0 <= line < len(lines) and matches[line]:
                line += 1 if designator == "@below" else -1
        elif designator:
            line += int(designator[1:])
        pieces = re.split(r"\{\{(.*?)\}\}", message) if is_regex else [message]
        try:
            pattern = re.compile("".join(piece if at % 2 else re.escape(piece) for at, piece in enumerate(pieces)))
        except re.error as error:
            problems.append(
                Diagnostic(name, index + 1, 0, f"the expected message is not a regular expression: {error}")
            )
            continue
        found = [each for each in left if (each.line, each.severity) == (line + 1, severity)]
        if met := next((each for each in found if pattern.search(each.message)), None):
            left.remove(met)
        else:
            problems.append(Diagnostic(name, index + 1, 0, f'expected {severity} "{message}" was not produced'))
    surprises = [each for each in left if each.severity != "note"]
    return problems + [Diagnostic(d.file, d.line, d.column, f"unexpected error: {d.message}") for d in surprises]
