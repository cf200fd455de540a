"""The disk cache of PTX and plans. It only saves time: an entry that cannot be read or written is ignored."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import tempfile
from functools import cache
from pathlib import Path

import mlir._mlir_libs

import redsched.passes
from redsched.plan import Plan


def directory() -> Path:
    if chosen := os.environ.get("REDSCHED_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "redsched"


def key(text: str) -> str:
    """`text` is the input IR, which holds the schedule and the target."""
    return hashlib.sha256(_compiler_identity() + text.encode()).hexdigest()


def load(name: str) -> tuple[str, Plan] | None:
    try:
        checksum, _, payload = (directory() / f"{name}.json").read_bytes().partition(b"\n")
    except OSError:
        return None
    if checksum != _checksum(name, payload):
        return None
    entry = json.loads(payload)
    return entry["ptx"], Plan.from_json(entry["plan"])


def store(name: str, ptx: str, plan: Plan) -> None:
    """One file, renamed into place, so that a reader never pairs one writer's PTX with another's plan."""
    payload = json.dumps({"ptx": ptx, "plan": plan.to_json()}).encode()
    with contextlib.suppress(OSError):
        directory().mkdir(mode=0o700, parents=True, exist_ok=True)
        handle, temporary = tempfile.mkstemp(dir=directory(), suffix=".part")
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
    """redsched's source, and the names and sizes of MLIR's libraries, which differ from build to build."""
    digest = hashlib.sha256()
    package = Path(__file__).parent
    for folder in (package / "dialect", package / "schedule", Path(redsched.passes.__file__).parent):
        for path in sorted(folder.rglob("*.py")):
            digest.update(path.read_bytes())
    for path in sorted(package.glob("*.py")):
        digest.update(path.read_bytes())
    for path in sorted(Path(mlir._mlir_libs.__file__).parent.glob("lib*")):
        digest.update(f"{path.name} {path.stat().st_size}".encode())
    return digest.digest()
