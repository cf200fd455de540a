"""Errors that point at a place in the IR."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir

from redsched.errors import CompileError


@dataclass(frozen=True)
class Diagnostic:
    file: str
    line: int
    column: int
    message: str
    severity: str = "error"

    @classmethod
    def at(cls, location: ir.Location, message: str, severity: str = "error") -> Diagnostic:
        while not location.is_a_file():
            if location.is_a_name():
                location = location.child_loc
            elif location.is_a_callsite():
                location = location.callee
            elif location.is_a_fused() and location.locations:
                location = location.locations[0]
            else:
                return cls("<unknown>", 0, 0, message, severity)
        return cls(location.filename, location.start_line, location.start_col, message, severity)

    @property
    def place(self) -> str:
        return ":".join([self.file, *(str(number) for number in (self.line, self.column) if number)])

    def __str__(self) -> str:
        return f"{self.place}: {self.severity}: {self.message}"


class LocatedError(CompileError):
    def __init__(self, diagnostics: Sequence[Diagnostic]) -> None:
        super().__init__(list(diagnostics))
        self.diagnostics = list(diagnostics)

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


def refuse(where: ir.Location | ir.Operation | ir.Value, message: str) -> LocatedError:
    """The error to raise for a fault at `where`."""
    location = where if isinstance(where, ir.Location) else where.location
    return LocatedError([Diagnostic.at(location, message)])


def from_mlir(error: ir.MLIRError) -> CompileError:
    diagnostics = []
    for item in error.error_diagnostics:
        diagnostics.append(Diagnostic.at(item.location, item.message))
        notes = [note for note in item.notes if not note.message.startswith("see current operation")]
        diagnostics += [Diagnostic.at(note.location, note.message, "note") for note in notes]
    return LocatedError(diagnostics) if diagnostics else CompileError(error.message)
