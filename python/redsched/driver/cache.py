"""The disk cache of PTX, plans and tuned schedules.

It only saves time: an entry that cannot be read or written is ignored.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import stat
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import mlir._mlir_libs


def directory() -> Path:
    if chosen := os.environ.get("REDSCHED_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "redsched"


def key(text: str) -> str:
    """`text` is the input IR, which holds the schedule and the target."""
    return hashlib.sha256(_compiler_identity() + text.encode()).hexdigest()


def load(name: str) -> Any:
    """The JSON that was stored, or None. An entry is code to run, so one that others could write is not trusted."""
    try:
        # Without waiting, in case it is a pipe.
        with open(os.open(directory() / f"{name}.json", os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            status = os.fstat(file.fileno())
            if status.st_uid != os.getuid() or status.st_mode & 0o022 or not stat.S_ISREG(status.st_mode):
                return None
            checksum, _, payload = file.read().partition(b"\n")
    except OSError:
        return None
    return json.loads(payload) if checksum == _checksum(name, payload) else None


def store(name: str, entry: Any) -> None:
    """One file, renamed into place, so that a reader never pairs one writer's PTX with another's plan."""
    payload = json.dumps(entry).encode()
    with contextlib.suppress(OSError):
        directory().mkdir(mode=0o700, parents=True, exist_ok=True)
        handle, temporary = tempfile.mkstemp(dir=directory(), suffix=".part")  # which only its owner may read
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(_checksum(name, payload) + b"\n" + payload)
            os.replace(temporary, directory() / f"{name}.json")
        finally:
            Path(temporary).unlink(missing_ok=True)


def _checksum(name: str, payload: bytes) -> bytes:
    return hashlib.sha256(name.encode() + payload).hexdigest().encode()


@cache
def _compiler_identity() -> bytes:
    """All of redsched's source, and the names and sizes of MLIR's libraries, which hold LLVM's version."""
    digest = hashlib.sha256()
    for folder, _, names in sorted(os.walk(Path(__file__).parents[1], followlinks=True)):
        for name in sorted(name for name in names if name.endswith(".py")):
            digest.update(Path(folder, name).read_bytes())
    for path in sorted(Path(mlir._mlir_libs.__file__).parent.glob("lib*")):
        digest.update(f"{path.name} {path.stat().st_size}".encode())
    return digest.digest()
