"""What the tools share: their common flags, and ending without a traceback."""

from __future__ import annotations

import argparse
import contextlib
import io
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from redsched.dialect.diagnostics import LocatedError
from redsched.errors import ArgumentError, Error
from redsched.schedule.options import Schedule
from redsched.target import Target
from redsched.text.limits import MAX_BYTES, check_size


class Parser(argparse.ArgumentParser):
    """A parser that exits with 1 after a one-line error, and that knows its own `flags`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.flags: set[str] = set()
        super().__init__(*args, **kwargs)

    def add_argument(self, *names: Any, **kwargs: Any) -> argparse.Action:
        self.flags.update(names)
        return super().add_argument(*names, **kwargs)

    def error(self, message: str) -> None:  # type: ignore[override]
        self.exit(1, f"{self.prog}: error: {message}; see --help\n")


def add_compile_flags(parser: argparse.ArgumentParser, default_target: str) -> None:
    parser.add_argument("--target", type=_checked(Target.named), help=f"sm_80, sm_90a, ... (default: {default_target})")
    add_schedule_flag(parser)


def add_schedule_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--schedule",
        type=_checked(Schedule.parse),
        default=Schedule(),
        help="choices to fix, as in cluster=4,threads=64x4",
    )


def read_source(path: str) -> tuple[bytes, str]:
    """The contents of a file, or of standard input for "-", and its name for diagnostics."""
    name = "<stdin>" if path == "-" else path
    with contextlib.nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
        data = file.read(MAX_BYTES + 1)
    check_size(len(data), name)
    return data, name


def describe(error: Exception, tool: str) -> str:
    if isinstance(error, LocatedError):
        return str(error)
    if isinstance(error, OSError) and error.filename:
        return f"{tool}: error: {error.filename}: {error.strerror}"
    return f"{tool}: error: {_cause(error) or type(error).__name__}"


class _StandardOutput(io.RawIOBase):
    """Raises once, with its own name, if the bytes cannot be written. Python's own only complains as it exits."""

    failure: OSError | None = None

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 1

    def isatty(self) -> bool:
        return os.isatty(1)

    def write(self, data: Any) -> int:
        try:
            return len(data) if self.failure else os.write(1, data)
        except OSError as error:
            self.failure, error.filename = error, "cannot write to standard output"
            raise


@contextlib.contextmanager
def _checked_output() -> Iterator[None]:
    """All that was printed is written by the time this ends, or it raises."""
    stream = sys.stdout
    if stream is sys.__stdout__:
        stream = io.TextIOWrapper(io.BufferedWriter(raw := _StandardOutput()), "utf-8", "replace", line_buffering=True)
    else:  # a caller of `main` has put its own in place
        raw = None
    with contextlib.redirect_stdout(stream):
        try:
            yield
        finally:
            stream.flush()
            if raw and raw.failure:  # even if it was caught on the way, as argparse does
                raise raw.failure


def run_tool(tool: str, body: Callable[[], int]) -> int:
    """Runs a tool's body and returns its exit status, which is 1 after a refusal."""
    try:
        with _checked_output():
            return body()
    except BrokenPipeError:  # the reader has seen enough
        pass
    except (Error, OSError, MemoryError) as error:
        notes = [f"note: {note}" for note in getattr(error, "__notes__", [])]
        print(describe(error, tool), *notes, sep="\n", file=sys.stderr)
    except KeyboardInterrupt:
        return 130
    return 1


def _cause(error: Exception) -> str:
    """A message without its place in Python code, which on the command line is only the tool's own script."""
    place, _, rest = str(error).partition(": ")
    return rest if rest and place.rpartition(":")[2].isdigit() and ".mlir" not in place else str(error)


def _checked(convert: Callable[[str], object]) -> Callable[[str], object]:
    def parse(text: str) -> object:
        try:
            return convert(text)
        except ArgumentError as error:
            raise argparse.ArgumentTypeError(_cause(error)) from None

    return parse
