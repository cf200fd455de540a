"""Writing files, from Python and from the tools: full disks, modes, links and pipes. And reading text."""

import os
import resource
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import redsched as rs
from redsched.files import write_file

NEGATE = """func.func @negate(%x: tensor<4x64xf32>) -> tensor<4x64xf32> {
  %y = arith.negf %x : tensor<4x64xf32>
  return %y : tensor<4x64xf32>
}
"""
OLD = b"what was there before\n" * 30


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.mlir").write_text(NEGATE)
    Path("out").write_bytes(OLD)


def python(*words, room=resource.RLIM_INFINITY, stdout=subprocess.PIPE):
    """Runs Python where no file may grow beyond `room` bytes, which fails a write as a full disk does."""

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    return subprocess.run([sys.executable, *words], preexec_fn=limit, stdout=stdout, stderr=subprocess.PIPE, text=True)


def test_a_full_disk_fails_each_tool_and_leaves_the_old_file():
    for tool, *flags in (("opt", "-o", "out"), ("run", "--simulate", "--output", "out")):
        ended = python("-m", f"redsched.tools.{tool}", "in.mlir", *flags, room=150)
        assert (ended.returncode, ended.stderr) == (1, f"redsched-{tool}: error: cannot write out: File too large\n")
        assert Path("out").read_bytes() == OLD and sorted(os.listdir()) == ["in.mlir", "out"]


def test_a_full_standard_output_is_an_error():
    for words in (["opt", "in.mlir"], ["opt", "--version"], ["run", "--help"], ["run", "in.mlir", "--simulate"]):
        with open("printed", "w") as printed:  # without a buffer, Python itself ignores a short write
            ended = python("-um", f"redsched.tools.{words[0]}", *words[1:], room=10, stdout=printed)
        assert ended.returncode == 1
        assert ended.stderr == f"redsched-{words[0]}: error: cannot write to standard output: File too large\n"


def test_a_file_with_two_names_keeps_both_and_survives_a_full_disk():
    os.link("out", "twin")
    for room in (100, len(OLD) + 100):
        ended = python("-c", "from redsched.files import write_file; write_file('out', bytes(5000))", room=room)
        assert "cannot write out: File too large" in ended.stderr and Path("twin").read_bytes() == OLD
    write_file("out", b"new")
    assert Path("twin").read_bytes() == b"new"


def test_a_saved_kernel_keeps_the_mode_of_the_file_and_its_links():
    kernel = rs.compile(NEGATE, "sm_90a")
    os.symlink("out", "link")
    for mode in (0o600, 0o664, 0o755):
        os.chmod("out", mode)
        kernel.save("link")
        assert stat.S_IMODE(os.stat("out").st_mode) == mode and os.path.islink("link")
        assert rs.load("out").ptx == kernel.ptx


def test_a_new_file_follows_the_umask_also_behind_a_link():
    os.symlink("new", "link")
    before = os.umask(0o027)
    try:
        write_file("link", b"text")
    finally:
        os.umask(before)
    assert stat.S_IMODE(os.stat("new").st_mode) == 0o640 and os.path.islink("link")


def test_a_kernel_is_saved_through_a_pipe():
    os.mkfifo("pipe")
    kernel, ends = rs.compile(NEGATE, "sm_90a"), [os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)]
    ends.append(os.open("pipe", os.O_WRONLY))  # so that the reader sees no end before the kernel is saved
    os.set_blocking(ends[0], True)
    with open(ends[0], "rb") as reader, ThreadPoolExecutor(1) as pool:
        read = pool.submit(reader.read)
        try:
            kernel.save("pipe")
        finally:
            os.close(ends[1])
        Path("out").write_bytes(read.result())
    assert stat.S_ISFIFO(os.stat("pipe").st_mode) and rs.load("out").ptx == kernel.ptx


def test_the_name_of_an_open_file_writes_where_its_holder_is():
    with open("out", "ab", buffering=0) as log:
        write_file(f"/dev/fd/{log.fileno()}", b"one ")
        log.write(b"two")
    assert Path("out").read_bytes() == OLD + b"one two"


def test_what_cannot_be_written_is_named():
    os.symlink("loop", "loop")
    for path, cause in ((".", "Is a directory"), ("none/out", "No such file"), ("loop", "Too many levels")):
        with pytest.raises(rs.ArgumentError, match=rf"test_files\.py:\d+: cannot write {path}: {cause}"):
            write_file(path, b"text")


def test_results_are_written_as_numpy_reads_them():
    np.save("x.npy", x := np.arange(256, dtype=np.float32).reshape(4, 64))
    assert not python("-m", "redsched.tools.run", "in.mlir", "--input", "x.npy", "--output", "out").returncode
    np.testing.assert_array_equal(np.load("out"), -x, strict=True)


def test_text_reads_in_each_encoding_and_with_any_line_ends():
    want = str(rs.parse(NEGATE))
    for end in ("\n", "\r\n", "\r"):
        plain = f"// größe\n{NEGATE}".replace("\n", end)
        marked = [f"\ufeff{plain}".encode(encoding) for encoding in ("utf-8", "utf-16-le", "utf-16-be")]
        for text in (plain, plain.encode(), f"\ufeff{plain}", *marked):
            assert str(rs.parse(text)) == want


def test_a_reproducer_that_cannot_be_written_hides_no_error():
    flags = "--red-select-schedule=cluster=99", "--emit=ptx", "--mlir-pass-pipeline-crash-reproducer=out"
    ended = python("-m", "redsched.tools.opt", "in.mlir", *flags, room=150)
    assert ended.returncode == 1 and "in.mlir:" in ended.stderr and Path("out").read_bytes() == OLD
    assert "note: there is no reproducer: cannot write out: File too large" in ended.stderr
