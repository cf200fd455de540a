"""The disk cache of PTX, plans and tuned schedules.

It only saves time: an entry that cannot be read or written is ignored, and the least recently used give way to new.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import stat
from functools import cache
from pathlib import Path
from typing import Any

import mlir._mlir_libs

from redsched.errors import ArgumentError
from redsched.files import write_file

MOST_BYTES = 2**28
_ENTRY = re.compile(r"[0-9a-f]{64}\.json|\.redsched-[0-9a-f]{16}\.part")  # the folder may hold a user's files too
_TRIMS = 64  # how often the folder is looked at while `MOST_BYTES` are written to it


def directory() -> Path:
    if chosen := os.environ.get("REDSCHED_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "redsched"


def key(text: str) -> str:
    """Returns the name of the entry for `text`, such as a module with its schedule and target, under this compiler."""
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
            with contextlib.suppress(OSError):  # the folder may be read-only
                os.utime(file.fileno())
    except OSError:
        return None
    return json.loads(payload) if checksum == _checksum(name, payload) else None


def store(name: str, entry: Any) -> None:
    """Writes an entry as one file, renamed into place, so a reader never pairs one writer's PTX with another's plan."""
    payload = json.dumps(entry).encode()
    checksum = _checksum(name, payload)
    with contextlib.suppress(OSError, ArgumentError):
        directory().mkdir(mode=0o700, parents=True, exist_ok=True)
        write_file(directory() / f"{name}.json", checksum + b"\n" + payload, private=True)
        # The checksum serves as a random number, so processes need no shared count of what they have written.
        if int(checksum, 16) % (MOST_BYTES // _TRIMS) < len(payload):
            _trim()


def _trim() -> None:
    """Deletes the entries that were used longest ago, until the rest have at most `MOST_BYTES`."""
    entries = {}
    for path in directory().iterdir():
        with contextlib.suppress(FileNotFoundError):  # another process is at it too
            if _ENTRY.fullmatch(path.name):
                entries[path] = path.lstat()
    total = 0
    for path in sorted(entries, key=lambda path: -entries[path].st_mtime_ns):
        total += entries[path].st_size
        if total > MOST_BYTES:
            with contextlib.suppress(OSError):
                path.unlink()


def _checksum(name: str, payload: bytes) -> bytes:
    return hashlib.sha256(name.encode() + payload).hexdigest().encode()


@cache
def _compiler_identity() -> bytes:
    """Returns a digest of redsched's source, and of the names and sizes of MLIR's libraries, for LLVM's version."""
    digest = hashlib.sha256()
    for folder, _, names in sorted(os.walk(Path(__file__).parents[1], followlinks=True)):
        for name in sorted(name for name in names if name.endswith(".py")):
            digest.update(Path(folder, name).read_bytes())
    for path in sorted(Path(mlir._mlir_libs.__file__).parent.glob("lib*")):
        digest.update(f"{path.name} {path.stat().st_size}".encode())
    return digest.digest()
