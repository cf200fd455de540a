"""One pipeline of redsched's passes, upstream's and the user's, run by MLIR's own pass manager."""

from __future__ import annotations

import itertools
import os
import re
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from mlir import ir, passmanager

from redsched.dialect.context import mlir_context
from redsched.dialect.diagnostics import from_mlir
from redsched.dialect.lowered import line_info
from redsched.dialect.syntax import children
from redsched.dialect.verifier import suggest
from redsched.errors import ArgumentError, CompileError, Error, InternalError, at_user
from redsched.files import write_file
from redsched.passes import PASSES, PIPELINE, Pass
from redsched.pipeline import pipeline_text
from redsched.pipeline.instrumentation import HELPER_PASS, Printing, dumps, reproducer_text
from redsched.pipeline.user_passes import run_user_pass
from redsched.text.isolation import check_survives
from redsched.text.parser import check_module

TO_PTX = "gpu-module-to-binary{format=isa}"

AnyPass = Pass | str  # a Python pass, or the pipeline text of upstream passes

_TAKES_ANY_IR = re.compile(r"([\w.]+\()?((cse|canonicalize|symbol-dce),?)+\)?")
_OUR_UPSTREAM = {TO_PTX, line_info.ADD_SCOPES, *(each.then for each in PIPELINE)}
_POSITIONS = {each.name: position for position, each in enumerate(PIPELINE)}
_running = threading.Lock()


class _PlainPass(Pass):
    """A callable that was added without `module_pass`. It takes the module as a `ModuleOp`, with its `body`."""


class PassManager:
    """A pipeline of passes on a module.

    `print_after_all` and `timing` report to standard error, as `mlir-opt` does; `printing` gives finer control.
    If a pass fails, the input and the pipeline are written to the file `reproducer`. With `local_reproducer`, it
    holds only the pass that failed and the input of that pass. Pipeline text may name the passes in `plugins`.
    """

    def __init__(
        self,
        *,
        print_after_all: bool = False,
        timing: bool = False,
        printing: Printing | None = None,
        reproducer: str | os.PathLike[str] | None = None,
        local_reproducer: bool = False,
        plugins: Iterable[Pass] = (),
    ) -> None:
        self.print_after_all, self.timing, self.printing = print_after_all, timing, printing or Printing()
        self.reproducer, self.local_reproducer = reproducer, local_reproducer
        self._known = PASSES | {each.name: each for each in plugins}
        self._passes: list[AnyPass] = []

    @classmethod
    def parse(cls, text: str) -> PassManager:
        """Returns the pipeline that `text` gives in `mlir-opt`'s syntax, with or without `builtin.module(...)`."""
        return cls().add(text)

    @classmethod
    def default(cls, through: str | None = None) -> PassManager:
        """Returns the compiler's own pipeline, up to and including the pass called `through`."""
        names = list(_POSITIONS)
        if through is not None and through not in names:
            raise ArgumentError(at_user(f"there is no pass '{through}'; {suggest(str(through), names)}"))
        return cls.parse(",".join(names[: names.index(through) + 1] if through else names))

    def add(self, item: str | Pass | Callable[..., Any], name: str | None = None) -> PassManager:
        """Appends pipeline text or a Python pass, and returns this pass manager.

        A Python pass takes the module op, or as in upstream MLIR the op and a handle with `signal_pass_failure()`.
        """
        if isinstance(item, str):
            try:
                self._passes += [self._step(element) for element in pipeline_text.elements(item)]
            except CompileError as error:
                raise CompileError(f"in pipeline '{item}': {error}") from None
        elif isinstance(item, Pass):
            self._passes.append(item)
            self._known.setdefault(item.name, item)
        elif callable(item):
            self._passes.append(_PlainPass(name or str(getattr(item, "__name__", type(item).__name__)), "", item))
        else:
            raise ArgumentError(at_user(f"a pass is pipeline text or a callable, not a {type(item).__name__}"))
        return self

    def __str__(self) -> str:
        return _show(self._passes)

    def completed(self) -> str:
        """Returns the text of the pipeline that will run: these passes, and those that they need."""
        return _show(self._with_needs())

    def run(self, module: ir.Module | ir.Operation) -> ir.Module | ir.Operation:
        """Rewrites `module` in place, and returns it."""
        op = getattr(module, "operation", None)
        with mlir_context() as context, ExitStack() as stack:
            if op is None or op.name != "builtin.module" or op.context != context:
                raise ArgumentError(at_user("a pipeline runs on a module that came from rs.parse"))
            if not _running.acquire(blocking=False):  # MLIR would abort
                message = "a pass cannot run a pipeline or compile; add the passes to its own pipeline"
                raise CompileError(at_user(message))
            stack.callback(_running.release)
            run = _Run(op, self.local_reproducer and bool(self.reproducer))
            if printing := replace(self.printing, after_all=self.printing.after_all or self.print_after_all):
                run.print_dumps = stack.enter_context(dumps(run.native, printing))
            if self.timing:
                run.native.enable_timing()
            run.reproducer = reproducer_text(op, str(self)) if self.reproducer else ""
            try:
                run.execute(self._with_needs())
            except Error as error:
                if self.reproducer:
                    error.add_note(_write_reproducer(self.reproducer, run.reproducer))
                raise
            finally:
                del run.native  # MLIR prints its timing report when its pass manager is destroyed
        return module

    def _step(self, element: str) -> AnyPass:
        """Returns the pass that one element of pipeline text names."""
        name = re.split(r"[({]", element)[0].strip()
        if name in self._known:
            options = re.fullmatch(r"(?:\{(.*)\})?", element[len(name) :].strip(), re.DOTALL)
            if options is None:
                raise CompileError(f"only options in braces may follow '{name}'")
            return self._known[name].with_options(options[1]) if options[1] else self._known[name]
        if name.startswith("red-"):
            raise CompileError(f"there is no pass '{name}'; {suggest(name, self._known)}")
        if nested := next((word for word in re.findall(r"[(,]\s*([\w-]+)", element) if word in self._known), None):
            raise CompileError(f"'{nested}' runs on the module, so it cannot stand in '{name}'")
        with mlir_context():
            try:
                passmanager.PassManager(pipeline_text.ROOT).add(element)
            except ValueError as error:
                cause = next((line for line in str(error).splitlines() if line.strip()), "it is not valid")
                raise CompileError(cause.rpartition("error: ")[2]) from None
        return element

    def _with_needs(self) -> list[AnyPass]:
        """Returns the passes, each preceded by those that it needs and whose work is not known to be in the IR."""
        steps: list[AnyPass] = []
        done: set[str] = set()

        def append(step: AnyPass, needed_by: tuple[str, ...]) -> None:
            if isinstance(step, Pass):
                for need in step.needs:
                    if isinstance(need, str) and need not in self._known:
                        raise CompileError(f"'{step.name}' needs a pass '{need}'; {suggest(need, self._known)}")
                    needed = self._known[need] if isinstance(need, str) else need
                    if needed.name in (*needed_by, step.name):
                        raise CompileError(f"'{step.name}' and '{needed.name}' need each other")
                    if needed.name not in done:
                        append(needed, (*needed_by, step.name))
            steps.append(step)
            # One of our passes may undo the work of those after it in the default order. Others may undo any of ours.
            position = _POSITIONS.get(step.name, -1) if isinstance(step, Pass) and step.is_builtin else -1
            done.difference_update(name for name, other in _POSITIONS.items() if other > position)
            if isinstance(step, Pass):
                done.add(step.name)

        for step in self._passes:
            append(step, ())
        return steps


def _write_reproducer(path: str | os.PathLike[str], text: str) -> str:
    """Returns the note for the pass's error, which a full disk must not hide."""
    try:
        write_file(path, text.encode())
    except ArgumentError as error:
        return f"there is no reproducer: {str(error).partition(': ')[2]}"
    return f"reproducer generated at `{path}`"


class _Run:
    """One run of a pipeline in MLIR's pass manager."""

    def __init__(self, module: ir.Operation, keeps_each_input: bool) -> None:
        self.native = passmanager.PassManager(pipeline_text.ROOT)
        self.print_dumps: Callable[[], None] | None = None
        self.reproducer = ""
        self._module, self._keeps_each_input = module, keeps_each_input
        self._failure: BaseException | None = None

    def execute(self, steps: Sequence[AnyPass]) -> None:
        """Runs the steps, and checks the IR wherever anything but our own passes has touched it."""
        is_checked = False
        has_kernels = has_foreign_kernels = bool(children(self._module, "gpu.module"))
        for is_upstream, group in itertools.groupby(self._with_followers(steps), lambda step: isinstance(step, str)):
            if is_upstream:
                texts = list(map(str, group))
                is_safe, is_ours = all(map(_TAKES_ANY_IR.fullmatch, texts)), set(texts) <= _OUR_UPSTREAM
                # LLVM aborts on much that its verifier lets through.
                self._add_upstream(texts, try_first=not is_safe and (has_foreign_kernels or not is_ours))
                is_checked &= is_ours
                has_foreign_kernels |= not (is_safe or is_ours)
                continue
            for step in group:
                assert isinstance(step, Pass)
                self._add_checkpoint(step)
                self._add_python(step.name, partial(_run_pass, step, needs_check=not is_checked))
                is_checked, has_kernels = step.is_builtin, has_kernels or step.name == "red-lower-to-gpu"
                has_foreign_kernels |= has_kernels and not step.is_builtin
        try:
            self._module.verify()
            self.native.run(self._module)
        except ir.MLIRError as error:
            if self._failure:
                raise self._failure from self._failure.__cause__
            raise from_mlir(error) from None
        if not is_checked:
            check_module(self._module)

    def _with_followers(self, steps: Sequence[AnyPass]) -> list[AnyPass]:
        expanded: list[AnyPass] = []
        for step in steps:
            expanded.append(step)
            if isinstance(step, Pass) and step.then:
                expanded.append(step.then)
            if str(step) == "red-lower-to-nvvm" and line_info.has_line_info(self._module):
                expanded.append(line_info.ADD_SCOPES)
        return expanded

    def _add_upstream(self, texts: list[str], try_first: bool) -> None:
        if try_first:
            self._add_checkpoint(",".join(texts))
            self._add_python(HELPER_PASS, partial(check_survives, pipeline=",".join(texts)))
        if self.print_dumps or self._keeps_each_input:
            elements = pipeline_text.elements(_show(texts))
            texts = [each for element in elements for each in pipeline_text.one_pass_each(element)]
        for text in texts:
            self._add_checkpoint(text)
            self.native.add(text)

    def _add_checkpoint(self, following: AnyPass) -> None:
        """Adds a step that prints the dumps of the pass before it, and keeps the input of the pass after it."""

        def checkpoint(module: ir.Operation) -> None:
            if self.print_dumps:
                self.print_dumps()
            if self._keeps_each_input:
                self.reproducer = reproducer_text(module, _show([following]))

        if self.print_dumps or self._keeps_each_input:
            self._add_python(HELPER_PASS, checkpoint)

    def _add_python(self, name: str, body: Callable[[ir.Operation], None]) -> None:
        """An exception must not unwind through MLIR, so it is kept, and raised again once the pass manager returns."""

        def run(op: ir.Operation, handle: Any) -> None:
            try:
                return body(op.operation)
            except BaseException as error:
                self._failure = error
            if isinstance(cause := self._failure, Exception) and not isinstance(cause, Error | Warning):
                message = f"pass '{name}' stopped on a bug in redsched: {type(cause).__name__}: {cause}"
                self._failure = InternalError(message)
                self._failure.__cause__ = cause
            handle.signal_pass_failure()

        self.native.add(run, name=name, argument=name)


def _run_pass(step: Pass, module: ir.Operation, needs_check: bool) -> None:
    if isinstance(step, _PlainPass):
        return run_user_pass(step.name, step.run, module.opview)
    if needs_check:
        check_module(module)
    if not step.is_builtin:
        return run_user_pass(step.name, partial(step.run, **step.settings), module)
    step.run(module, **step.settings)


def _show(steps: Sequence[AnyPass]) -> str:
    return f"{pipeline_text.ROOT}({','.join(map(str, steps))})"
