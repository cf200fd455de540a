"""The file of a saved kernel: one JSON object, with a version and a checksum. docs/deployment.md gives the format."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from redsched.dtypes import BY_NAME
from redsched.errors import ArgumentError, at_user
from redsched.files import write_file
from redsched.plan import FORMAT_VERSION, Plan, as_tuples
from redsched.runtime.binding import Compiled, SizeClass
from redsched.runtime.guards import Guard
from redsched.runtime.shortcuts import Packing

_FORMAT = "redsched kernel"
_FREE_TEXT = ("name", "kernel", "summary")
# The runtime writes a plan's formulas into Python code, so these are the only other strings that a file may give it.
_WORD = re.compile(rf"s\d+|[+*]|min|max|mod|floordiv|ceildiv|[=!<]=|sm_\d+a?|{'|'.join(BY_NAME)}", re.ASCII)


class SavedKernel(NamedTuple):
    """What a file holds."""

    programs: dict[Compiled, list[SizeClass]]  # with the size classes for which each was chosen
    target: dict[str, Any]
    packing: Packing
    defaults: dict[str, float]


def write(path: str | os.PathLike[str], saved: SavedKernel) -> None:
    kernel = {
        "target": saved.target,
        "packing": saved.packing,
        "defaults": {name: value if isinstance(value, int) else repr(value) for name, value in saved.defaults.items()},
        "programs": [
            {"plan": program.plan.to_json(), "size_classes": classes, "ptx": program.ptx, "mlir": program.lowered}
            | {"sms": program.sms}
            for program, classes in saved.programs.items()
        ],
    }
    data = _encoded({"format": _FORMAT, "version": FORMAT_VERSION, "sha256": _checksum(kernel), "kernel": kernel})
    write_file(_as_path(path), data)


def read(path: str | os.PathLike[str], make_program: Callable[[str, Plan, str, int], Compiled]) -> SavedKernel:
    """Reads and checks a file. `make_program` makes each compilation from its PTX, plan, MLIR text and SMs."""

    def refusal(cause: str) -> ArgumentError:
        return ArgumentError(at_user(f"cannot load {path}: {cause}"))

    try:
        data = _as_path(path).read_bytes()
    except OSError as error:
        raise refusal(str(error.strerror)) from None
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        if _FORMAT.encode() in data[:100] or b'{"format":"redsched kernel"'.startswith(data):
            raise refusal(f"it is cut short or damaged ({error}); copy it or save it again") from None
        document = None
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise refusal("it is not a file from kernel.save, or its beginning is damaged")
    if type(version := document.get("version")) is int and version > FORMAT_VERSION:
        raise refusal(
            f"it has format version {version}, from a later redsched; this one reads {FORMAT_VERSION}, so upgrade"
        )
    if version != FORMAT_VERSION or document.get("sha256") != _checksum(kernel := document.get("kernel")):
        raise refusal("it is damaged: its checksum or its version is wrong; copy it or save it again")
    try:
        return _saved_kernel(kernel, make_program)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise refusal(f"it is damaged: it does not hold a kernel ({error!r}); save it again") from None


def _saved_kernel(kernel: Any, make_program: Callable[[str, Plan, str, int], Compiled]) -> SavedKernel:
    programs = {}
    for each in kernel["programs"]:
        _check_words([each["plan"], each["size_classes"], kernel["packing"]])
        classes = [tuple(Guard(*guard) for guard in guards) for guards in as_tuples(each["size_classes"])]
        sms = int(each.get("sms", kernel["target"]["sms"]))
        programs[make_program(str(each["ptx"]), Plan.from_json(each["plan"]), str(each["mlir"]), sms)] = classes
    if not programs:
        raise ValueError("no program")
    defaults = {name: value if isinstance(value, int) else float(value) for name, value in kernel["defaults"].items()}
    return SavedKernel(programs, dict(kernel["target"]), as_tuples(kernel["packing"]), defaults)


def _check_words(value: Any) -> None:
    if isinstance(value, dict):
        _check_words([each for key, each in value.items() if key not in _FREE_TEXT])
    elif isinstance(value, list):
        for each in value:
            _check_words(each)
    elif isinstance(value, float) or (isinstance(value, str) and not _WORD.fullmatch(value)):
        raise ValueError(f"{value!r} has no meaning in a plan")


def _as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(at_user(f"expected the path of a file, not a {type(path).__name__}"))
    return Path(path)


def _encoded(value: Any, sort_keys: bool = False) -> bytes:
    return json.dumps(value, separators=(",", ":"), sort_keys=sort_keys).encode()


def _checksum(kernel: Any) -> str:
    """Returns a digest of the values, not of the file's bytes, so it survives an editor's line ends and indentation."""
    return hashlib.sha256(_encoded(kernel, sort_keys=True)).hexdigest()
