"""Writing a file without ever losing the one that was there."""

from __future__ import annotations

import os
import secrets
import shutil
from pathlib import Path

from redsched.errors import ArgumentError, at_user

Data = bytes | memoryview


def write_file(path: str | os.PathLike[str], data: Data, *, private: bool = False) -> None:
    """Writes all of `data`, or raises an ArgumentError and leaves an existing file as it was.

    A file keeps its mode, its owner and its other names. Pipes, devices and symbolic links are written through.
    With `private`, whatever has that name gives way to a file that only its owner may read.
    """
    try:
        if private:
            _replace(Path(path), data, 0o600)
        else:
            _write(Path(path), data)
    except OSError as error:
        raise ArgumentError(at_user(f"cannot write {path}: {error.strerror}")) from None


def _write(path: Path, data: Data) -> None:
    try:
        old = path.stat()
    except FileNotFoundError:
        return _replace(path.resolve(), data, 0o666)
    if (descriptor := _descriptor_named(path)) is not None or not path.is_file():
        with open(path if descriptor is None else os.dup(descriptor), "wb") as stream:
            stream.write(data)
        return None
    path = path.resolve()
    is_ours = os.geteuid() == old.st_uid and old.st_gid in (os.getegid(), *os.getgroups())
    is_free = os.access(path, os.W_OK) and os.access(path.parent, os.W_OK) and old.st_dev == path.parent.stat().st_dev
    # Only then is a new file under the old name the same to everyone.
    return _replace(path, data, 0o600, old) if is_ours and is_free and old.st_nlink == 1 else _overwrite(path, data)


def _descriptor_named(path: Path) -> int | None:
    """Returns the open file that a name such as /dev/stdout stands for, whose holder is to see what is written."""
    while path.is_symlink():
        if path.parent.resolve() == Path("/proc/self/fd").resolve():
            return int(path.name)
        path = path.parent / path.readlink()
    return None


def _replace(path: Path, data: Data, mode: int, old: os.stat_result | None = None) -> None:
    """Writes beside the file and then renames, so that a reader finds the old one or the new one, whole."""
    temporary = path.parent / f".redsched-{secrets.token_hex(8)}.part"
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if old:
                os.fchown(file.fileno(), -1, old.st_gid)
                shutil.copystat(path, temporary)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def _overwrite(path: Path, data: Data) -> None:
    """Writes in place. If that fails, the old bytes go back where they were, which takes no new room."""
    with open(path, "r+b", buffering=0) as file:
        old, done = file.readall(), 0
        file.seek(0)
        try:
            while done < len(data):
                done += file.write(memoryview(data)[done:])
            os.fsync(file.fileno())
        except BaseException:
            file.truncate(len(old))
            os.pwrite(file.fileno(), old[:done], 0)
            raise
        file.truncate()
