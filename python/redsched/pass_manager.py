"""One pipeline of redsched's passes, upstream's and the user's, run by MLIR's own pass manager."""

from __future__ import annotations

import inspect
import itertools
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from mlir import ir, passmanager

from redsched.dialect.context import mlir_context
from redsched.dialect.diagnostics import from_mlir
from redsched.dialect.isolation import check_survives
from redsched.dialect.syntax import children
from redsched.dialect.verifier import suggest, verify
from redsched.errors import ArgumentError, CompileError, Error, InternalError, at_user
from redsched.passes import PASSES, PIPELINE, Pass

TO_PTX = "gpu-module-to-binary{format=isa}"
_TAME = re.compile(r"([\w.]+\()?((cse|canonicalize|symbol-dce),?)+\)?")  # upstream passes that take any valid IR
_MAX_DEPTH = 32
_ROOT = "builtin.module("
_running = threading.Lock()


@dataclass(frozen=True)
class _UserPass:
    name: str
    run: Callable[..., Any]


class PassManager:
    """A pipeline on a module. `print_after_all` and `timing` report to standard error, as `mlir-opt` does."""

    def __init__(self, *, print_after_all: bool = False, timing: bool = False) -> None:
        self.print_after_all, self.timing = print_after_all, timing
        self._passes: list[Pass | _UserPass | str] = []

    @classmethod
    def parse(cls, text: str) -> PassManager:
        """Reads `mlir-opt`'s syntax, with or without the outer `builtin.module(...)`."""
        return cls().add(text)

    @classmethod
    def default(cls, through: str | None = None) -> PassManager:
        """The compiler's own pipeline, up to and including the pass called `through`."""
        names = [each.name for each in PIPELINE]
        if through is not None and through not in names:
            raise ArgumentError(at_user(f"there is no pass '{through}'; {suggest(str(through), names)}"))
        return cls.parse(",".join(names[: names.index(through) + 1] if through else names))

    def add(self, item: str | Pass | Callable[..., Any], name: str | None = None) -> PassManager:
        """Appends pipeline text or a Python pass.

        A Python pass takes the module op, or as in upstream MLIR the op and a handle with `signal_pass_failure()`.
        """
        if isinstance(item, str):
            self._passes += _parse(item)
        elif isinstance(item, Pass):
            self._passes.append(item)
        elif callable(item):
            self._passes.append(_UserPass(name or getattr(item, "__name__", type(item).__name__), item))
        else:
            raise ArgumentError(at_user(f"a pass is pipeline text or a callable, not a {type(item).__name__}"))
        return self

    def __str__(self) -> str:
        return _ROOT + ",".join(each if isinstance(each, str) else each.name for each in self._passes) + ")"

    def run(self, module: ir.Module | ir.Operation) -> ir.Module | ir.Operation:
        """Rewrites `module` in place, and returns it."""
        op = getattr(module, "operation", None)
        with mlir_context() as context:
            if op is None or op.name != "builtin.module" or op.context != context:
                raise ArgumentError(at_user("a pipeline runs on a module that came from rs.parse"))
            failures: list[BaseException] = []
            native = passmanager.PassManager("builtin.module")
            if self.print_after_all:
                native.enable_ir_printing()
            if self.timing:
                native.enable_timing()
            is_verified = self._add_passes(native, bool(children(op, "gpu.module")), failures)
            if not _running.acquire(blocking=False):  # MLIR would abort
                raise CompileError(
                    at_user("a pass cannot run a pipeline or compile; add the passes to its own pipeline")
                )
            try:
                op.verify()
                native.run(op)
            except ir.MLIRError as error:
                if failures:
                    raise failures[0] from failures[0].__cause__
                raise from_mlir(error) from None
            finally:
                _running.release()
            if not is_verified:
                verify(op)
        return module

    def _add_passes(self, native: passmanager.PassManager, has_kernels: bool, failures: list[BaseException]) -> bool:
        """Gives whether the IR will have been verified since anything but our own passes touched it."""
        is_verified, is_foreign = False, has_kernels  # is_foreign: kernels that others have made or changed
        steps: list[Pass | _UserPass | str] = []
        for each in self._passes:
            steps += [each, each.then] if isinstance(each, Pass) and each.then else [each]
        for is_upstream, group in itertools.groupby(steps, lambda each: isinstance(each, str)):
            if is_upstream:
                texts = list(map(str, group))
                is_tame = all(_TAME.fullmatch(text) for text in texts)
                is_ours = set(texts) <= {TO_PTX, *(each.then for each in PIPELINE)}
                if not is_tame and (is_foreign or not is_ours):  # LLVM aborts on much that its verifier lets through
                    trial = Pass("red-try-apart", "", partial(check_survives, pipeline=",".join(texts)))
                    native.add(_guard(trial, False, failures), name=trial.name, argument=trial.name)
                for text in texts:
                    native.add(text)
                is_verified, is_foreign = is_verified and is_ours, is_foreign or not (is_tame or is_ours)
                continue
            for each in group:
                assert not isinstance(each, str)
                native.add(_guard(each, not is_verified, failures), name=each.name, argument=each.name)
                is_verified, has_kernels = isinstance(each, Pass), has_kernels or each.name == "red-lower-to-gpu"
                is_foreign |= has_kernels and not is_verified
        return is_verified


def _guard(each: Pass | _UserPass, check: bool, failures: list[BaseException]) -> Callable[[ir.Operation, Any], None]:
    """An exception must not unwind through MLIR, so it is kept, and raised again once the pass manager returns."""

    def run(op: ir.Operation, handle: Any) -> None:
        try:
            if isinstance(each, _UserPass):
                each.run(*((op, handle) if _takes_handle(each.run) else (op.opview,)))
                return
            if check:
                verify(op.operation)
            each.run(op.operation)
            return
        except (Error, KeyboardInterrupt, SystemExit) as error:
            failures.append(error)
        except Exception as error:
            kind, blame = (InternalError, "a bug in redsched") if isinstance(each, Pass) else (CompileError, "an error")
            failures.append(kind(f"pass '{each.name}' stopped on {blame}: {type(error).__name__}: {error}"))
            failures[-1].__cause__ = error
        handle.signal_pass_failure()

    return run


def _takes_handle(run: Callable[..., Any]) -> bool:
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    parameters = inspect.signature(run).parameters.values()
    return sum(each.kind in positional and each.default is each.empty for each in parameters) > 1


def _parse(text: str) -> list[Pass | str]:
    passes: list[Pass | str] = []
    elements = _split(text)
    if len(elements) == 1 and elements[0].startswith(_ROOT) and elements[0].endswith(")"):
        elements = _split(elements[0][len(_ROOT) : -1])
    for element in elements:
        name = element.replace("(", "{").partition("{")[0].strip()
        if name in PASSES:
            if name != element:
                raise CompileError(f"in pipeline '{text}': '{name}' takes no options; use a schedule or a target")
            passes.append(PASSES[name])
            continue
        if name.startswith("red-"):
            raise CompileError(f"in pipeline '{text}': there is no pass '{name}'; {suggest(name, PASSES)}")
        if nested := next((known for known in PASSES if known in element), None):
            raise CompileError(f"in pipeline '{text}': '{nested}' runs on the module, so it cannot stand in '{name}'")
        with mlir_context():
            try:
                passmanager.PassManager("builtin.module").add(element)
            except ValueError as error:
                cause = next((line for line in str(error).splitlines() if line.strip()), "it is not valid")
                raise CompileError(f"in pipeline '{text}': {cause.rpartition('error: ')[2]}") from None
        passes.append(element)
    return passes


def _split(text: str) -> list[str]:
    """Splits at the commas that are outside brackets and quotes."""
    elements, closers, start = [], [""], 0
    for position, character in enumerate(text):
        if character == closers[-1]:
            closers.pop()
        elif closers[-1] in ('"', "'"):
            continue
        elif character in "({\"'" and len(closers) <= _MAX_DEPTH:
            closers.append({"(": ")", "{": "}"}.get(character, character))
        elif character in "(){}":
            raise CompileError(f"in pipeline '{text}': unexpected '{character}' at column {position + 1}")
        elif character == "," and len(closers) == 1:
            elements.append(text[start:position].strip())
            start = position + 1
    if len(closers) > 1:
        raise CompileError(f"in pipeline '{text}': a closing '{closers[-1]}' is missing")
    elements.append(text[start:].strip())
    if "" in elements and len(elements) > 1:
        raise CompileError(f"in pipeline '{text}': a comma has no pass beside it")
    return [element for element in elements if element]
