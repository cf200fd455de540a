"""The disk cache, and compiling from several processes and threads."""

import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import helpers
import numpy as np
import pytest
from helpers import assert_close, normal

import redsched as rs
from redsched.driver import cache, compiler

PRELUDE = """
import ml_dtypes, numpy as np, redsched as rs
from redsched.driver import compiler
compiled, to_ptx = [], compiler.to_ptx
compiler.to_ptx = lambda module: compiled.append(1) or to_ptx(module)
"""
SOFTMAX = "assert (rs.ops.softmax(np.zeros((4, 4096), 'f4')) == 1 / 4096).all()"


def start(code, folder):
    command = [sys.executable, "-W", "ignore", "-c", f"{PRELUDE}\n{code}\nprint(len(compiled))"]
    return subprocess.Popen(command, env=os.environ | {"REDSCHED_CACHE_DIR": str(folder)}, stdout=subprocess.PIPE)


def compilations(process):
    return int(process.communicate()[0])


@pytest.fixture
def compile_afresh(tmp_path, monkeypatch):
    """Compiles in a new fusion, and says whether the compiler had to run."""
    monkeypatch.setenv("REDSCHED_CACHE_DIR", str(tmp_path / "cache"))
    calls, to_ptx = [], compiler.to_ptx
    monkeypatch.setattr(compiler, "to_ptx", lambda module: calls.append(1) or to_ptx(module))

    def compile_afresh(scale=2, **options):
        calls.clear()
        x = normal((3, 40))
        kernel = rs.fusion(lambda x: x.sum(-1) * scale).compile(x, **{"target": "sm_90a"} | options)
        assert_close(kernel.simulate(x), helpers.f64(x).sum(-1) * scale)
        return bool(calls)

    return compile_afresh


@pytest.mark.slow
def test_eight_processes_share_one_empty_folder(tmp_path):
    assert 1 <= sum(map(compilations, [start(SOFTMAX, tmp_path) for _ in range(8)])) <= 8
    (entry,) = tmp_path.iterdir()
    whole = entry.read_bytes()
    entry.write_bytes(whole[: len(whole) // 2])
    assert compilations(start(SOFTMAX, tmp_path)) == 1 and entry.read_bytes() == whole


def test_row_counts_cost_a_few_compilations_and_a_second_process_none(tmp_path):
    code = """
from redsched.driver.kernel import Kernel
if not rs.gpu_name():
    Kernel.run = lambda *arguments: None  # only the choice of kernel matters, and simulating them all takes minutes
ones = np.ones((512, 4096), ml_dtypes.bfloat16)
for rows in range(1, 513):
    rs.ops.rms_norm(ones[:rows], ones[0])
"""
    assert [compilations(start(code, tmp_path)) for _ in range(2)] == [5, 0]


def test_all_that_changes_the_code_is_in_the_key(compile_afresh):
    changes = [{}, {"scale": 3}, {"target": "sm_80"}, {"schedule": "threads=4"}]
    assert [compile_afresh(**change) for change in changes * 2] == [True] * 4 + [False] * 4


@pytest.mark.parametrize("damage", [b"", b"\0" * 99, b"x\n{}", b"\x80\x04N."], ids=repr)
def test_a_damaged_entry_is_rebuilt(compile_afresh, tmp_path, damage):
    compile_afresh()
    next((tmp_path / "cache").iterdir()).write_bytes(damage)
    assert [compile_afresh(), compile_afresh()] == [True, False]


def test_entries_are_private_and_others_are_not_trusted(compile_afresh, tmp_path):
    compile_afresh()
    (entry,) = (tmp_path / "cache").iterdir()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (entry.parent, entry)] == [0o700, 0o600]
    entry.chmod(0o666)
    assert [compile_afresh(), compile_afresh()] == [True, False]


def test_a_folder_that_cannot_be_written_only_costs_time(compile_afresh, tmp_path, monkeypatch):
    (tmp_path / "cache").write_text("a file is in the way")
    assert compile_afresh() and compile_afresh()
    (tmp_path / "cache").unlink()

    def full(*paths):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "replace", full)
    assert compile_afresh() and not list((tmp_path / "cache").iterdir())


def test_the_least_recently_used_entries_give_way_and_nothing_else_does(tmp_path, monkeypatch):
    monkeypatch.setenv("REDSCHED_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "MOST_BYTES", 2**16)
    (tmp_path / "notes.json").write_text("{}")
    for number in range(300):
        cache.store(cache.key(str(number)), "x" * 2000)
        assert cache.load(cache.key("0"))
    assert 2**15 < sum(path.stat().st_size for path in tmp_path.iterdir()) < 2**17
    assert cache.load(cache.key("299")) and not cache.load(cache.key("1")) and (tmp_path / "notes.json").exists()


@pytest.mark.filterwarnings("ignore:redsched found no GPU")
def test_threads_compile_and_launch_at_once():
    fusion = rs.fusion(lambda x: rs.ops.softmax(x * 2))
    arrays = [normal((3, 50 + seed % 3), seed=seed) for seed in range(24)]
    with ThreadPoolExecutor(8) as pool:
        for x, y in zip(arrays, pool.map(fusion, arrays)):
            assert_close(y, helpers.softmax(2 * x))


@pytest.mark.parametrize("name", ["a\n.entry evil() {}", "../../x", "%r1; $(ls)", 'größe "', "", "\0", "x" * 5000])
def test_names_stay_text(name, tmp_path, monkeypatch):
    monkeypatch.setenv("REDSCHED_CACHE_DIR", str(tmp_path / "deep" / "cache"))
    scope = {}
    exec(compile("f = lambda **arrays: [x.sum(-1) for x in arrays.values()]", name.strip("\0") or "?", "exec"), scope)
    scope["f"].__name__, arrays = name, {name: np.ones((2, 8), np.float32)}
    kernel = rs.fusion(scope["f"]).compile(target="sm_90a", **arrays)
    assert kernel.simulate(**arrays)[0].tolist() == [8, 8]
    assert kernel.ptx.isascii() and kernel.ptx.count(".entry") == 1 and "$(ls)" not in kernel.ptx
    assert [len(path.name) for path in tmp_path.rglob("*") if path.is_file()] == [69]
    assert rs.compile(kernel.ir()).ptx == kernel.ptx
