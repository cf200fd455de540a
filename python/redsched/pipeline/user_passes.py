"""Running a user's Python pass, so that its mistakes become located errors where MLIR would abort the process."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from mlir import ir

from redsched.dialect.diagnostics import Diagnostic, LocatedError, from_mlir, refuse
from redsched.dialect.syntax import descendants
from redsched.errors import Error


class Handle:
    """The second argument of a pass that takes two, as in upstream MLIR."""

    has_failed = False

    def signal_pass_failure(self) -> None:
        """Ends the pipeline with an error, once the pass returns."""
        self.has_failed = True


def run_user_pass(name: str, run: Callable[..., Any], module: ir.Operation | ir.OpView) -> None:
    """Calls `run` on the module. Raises a located error if it emits one, signals failure or raises."""
    handle, emitted = Handle(), list[Diagnostic]()

    def record(diagnostic: ir.Diagnostic) -> bool:
        if is_error := diagnostic.severity == ir.DiagnosticSeverity.ERROR:
            emitted.append(Diagnostic.at(diagnostic.location, diagnostic.message))
        return bool(is_error)

    try:
        with module.context.attach_diagnostic_handler(record), _checked_removal(module.operation):
            run(module.operation, handle) if _takes_handle(run) else run(module)
    except Error:
        raise
    except ir.MLIRError as error:
        raise from_mlir(error) from error
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        frame = next((each for each in reversed(frames) if each.filename == frames[:2][-1].filename), frames[-1])
        message = f"pass '{name}' stopped on an error: {type(error).__name__}: {error}"
        raise LocatedError([*emitted, Diagnostic(frame.filename, frame.lineno or 0, 0, message)]) from error
    if emitted:
        raise LocatedError(emitted)
    if handle.has_failed:
        raise refuse(module, f"Failure while executing pass '{name}', which gave no reason")


def _takes_handle(run: Callable[..., Any]) -> bool:
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    parameters = inspect.signature(run).parameters.values()
    return sum(each.kind in positional and each.default is each.empty for each in parameters) > 1


def _outside_user(op: ir.Operation) -> ir.Operation | None:
    """Returns an op outside `op` that uses a result of it, or of an op inside it."""
    inside = set(descendants(op, ""))
    users = (use.owner.operation for each in inside for result in each.results for use in result.uses)
    return next((user for user in users if user not in inside), None)


@contextmanager
def _checked_removal(module: ir.Operation) -> Iterator[None]:
    """MLIR aborts when an op is destroyed while its results are in use, so the bindings are made to check first."""
    base, detached = ir.Operation.__base__, list[ir.Operation]()
    erase, detach = base.erase, base.detach_from_parent

    def checked_erase(self: Any) -> None:
        op = self.operation
        if op == module:
            raise refuse(op, "a pass cannot erase the module that it runs on")
        if user := _outside_user(op):
            raise refuse(op, f"'{op.name}' cannot be erased while '{user.name}' uses it; replace its uses first")
        detached[:] = [each for each in detached if each is not op]
        erase(self)

    def checked_detach(self: Any) -> Any:
        if self.operation == module:
            raise refuse(module, "a pass cannot detach the module that it runs on")
        detached.append(self.operation)  # Python would destroy it along with the last reference to it
        return detach(self)

    base.erase, base.detach_from_parent = checked_erase, checked_detach
    try:
        yield
    finally:
        base.erase, base.detach_from_parent = erase, detach
        stranded = [op for op in dict.fromkeys(detached) if not op.attached and _outside_user(op)]
        for op in stranded:
            module.regions[0].blocks[0].append(op)
    for op in stranded:
        raise refuse(op, f"'{op.name}' was detached while it is still used; replace its uses, or insert it again")
