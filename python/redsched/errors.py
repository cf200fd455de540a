"""The exceptions that redsched raises, and the place in the user's code that they blame."""

from __future__ import annotations

import sys
import warnings
from types import FrameType


class Error(Exception):
    """A refusal. The message names the place, the values and the way out."""


class CompileError(Error):
    """The IR, the pipeline or the schedule cannot be compiled."""


class TraceError(Error):
    """A fusion's Python body does something that has no meaning in a kernel."""


class ArgumentError(Error):
    """The arguments of a call do not fit."""


class DeviceError(Error):
    """The CUDA driver is missing or refused a call, or the device cannot run a kernel."""


class SimulationError(Error):
    """The simulator caught a kernel doing something that is undefined on a GPU."""


class InternalError(Error):
    """A bug in redsched, not in its input."""


def user_place() -> tuple[str, int]:
    """Returns the file and line of the innermost caller outside redsched and the libraries that call into it."""
    frame = _user_frame()
    return frame.f_code.co_filename, frame.f_lineno


def warn_user(message: str, category: type[Warning]) -> None:
    """Issues a warning at the user's line."""
    frame = _user_frame()
    registry, module = frame.f_globals.setdefault("__warningregistry__", {}), frame.f_globals.get("__name__", "")
    warnings.warn_explicit(message, category, frame.f_code.co_filename, frame.f_lineno, module, registry)


def _user_frame() -> FrameType:
    frame: FrameType = sys._getframe(1)
    while frame.f_back is not None and _is_ours(frame):
        frame = frame.f_back
    return frame


def at_user(message: str) -> str:
    file, line = user_place()
    return f"{file}:{line}: {message}"


def _is_ours(frame: FrameType) -> bool:
    parts = str(frame.f_globals.get("__name__", "")).split(".")
    return parts[0] in ("redsched", "contextlib", "torch", "numpy", "jax") and "examples" not in parts
