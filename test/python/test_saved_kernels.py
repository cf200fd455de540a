"""`kernel.save` and `rs.load`."""

import hashlib
import json
import os
import pickle
import subprocess
import sys

import helpers
import numpy as np
import pytest
from helpers import assert_close, normal

import redsched as rs


@rs.fusion(dynamic=("shift",))
def scaled(x, shift, temperature=1.0, twice=False):
    return rs.ops.softmax(x / temperature), [x.argmax(-1) + shift, x.sum(0) * (1 + twice)]


@pytest.fixture(params=["simulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def anywhere(request, monkeypatch):
    if request.param == "simulator":
        monkeypatch.setenv("REDSCHED_SIMULATE", "1")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("kernels") / "softmax.json"
    rs.ops.softmax.compile(rs.Spec((None, 64), rs.float32), target="sm_90a").save(path)
    return path


def same_bits(first, second):
    if isinstance(first, np.ndarray):
        return (first.dtype, first.shape, first.tobytes()) == (second.dtype, second.shape, second.tobytes())
    return type(first) is type(second) and all(same_bits(*pair) for pair in zip(first, second, strict=True))


def test_a_loaded_kernel_gives_the_same_bits(anywhere, tmp_path):
    kernel = scaled.compile(rs.Spec((None, 3001), rs.float32), 2, 0.5, twice=True, target="sm_90a")
    kernel.save(tmp_path / "kernel")
    loaded = rs.load(str(tmp_path / "kernel"))
    assert (loaded.ptx, loaded.plan, loaded.target, repr(loaded)) == (
        kernel.ptx,
        kernel.plan,
        kernel.target,
        repr(kernel),
    )
    for rows, numbers in ((3, (7, 0.25)), (9, (-1,)), (1, ())):
        x = normal((rows, 3001))
        assert same_bits(loaded(x, *numbers), kernel(x, *numbers))
        assert loaded.launches_for(x) == kernel.launches_for(x)
    assert same_bits(pickle.loads(pickle.dumps(loaded))(x, temperature=3.0), kernel(x, temperature=3.0))
    assert loaded.explain() == kernel.explain()
    loaded.save(tmp_path / "again")
    assert rs.load(tmp_path / "again").plan == kernel.plan
    with pytest.raises(rs.ArgumentError, match="was not compiled for so small or so large a divisor"):
        loaded(x, 0, 1e-35)
    with pytest.raises(rs.ArgumentError, match=r"takes \(x, shift, temperature\)"):
        loaded(x, twice=True)


def test_it_holds_the_compilations_that_calls_have_needed(anywhere, tmp_path):
    kernel = rs.ops.softmax.compile(rs.Spec((None, None), rs.float32), target="sm_90a")
    met = [normal((130, 40)), normal((2, 9000)), normal((2, 101))[:, 1:], normal((2, 100))]
    results = [kernel(x) for x in met]
    kernel.save(tmp_path / "kernel")
    loaded = rs.load(tmp_path / "kernel")
    for x, result in zip(met, results):
        assert same_bits(loaded(x), result) and loaded.launches_for(x) == kernel.launches_for(x)
    assert_close(loaded(unmet := normal((130, 7))), helpers.softmax(unmet))
    with pytest.raises(rs.ArgumentError, match=r"kernel\) was not compiled for s1 = 50000, as it needs s1 <= 4096"):
        loaded(normal((1, 50000)))
    with pytest.raises(
        rs.ArgumentError, match="these strides or this alignment; call the kernel once like this before"
    ):
        loaded(normal((8, 8)).T)


def test_a_loaded_kernel_refuses_to_lose_a_gradient(saved):
    torch = pytest.importorskip("torch")
    kernel, x = rs.load(saved), torch.zeros(2, 64, requires_grad=True)
    with pytest.raises(rs.ArgumentError, match="autograd cannot record"):
        kernel.simulate(x)
    with torch.no_grad():
        assert kernel.simulate(x)[0, 0] == 1 / 64


def run_without_mlir(code, path):
    start = (
        "import sys; sys.modules['mlir'] = None; import numpy as np, redsched as rs; kernel = rs.load(sys.argv[1])\n"
    )
    subprocess.run([sys.executable, "-c", start + code, path], check=True)


def test_loading_imports_no_mlir(saved):
    run_without_mlir("assert '.entry' in kernel.ptx and issubclass(rs.ArgumentError, rs.Error) and rs.bool.kind", saved)


@pytest.mark.gpu
def test_running_on_a_gpu_imports_no_mlir(saved):
    code = """x = np.zeros((5, 64), np.float32)
assert (kernel(x) == 1 / 64).all()
for _ in range(3):
    assert (kernel(rs.to_device(x)).copy_to_host() == 1 / 64).all()"""
    run_without_mlir(code, saved)


def test_any_cut_or_changed_byte_is_refused(saved, tmp_path):
    data, path = saved.read_bytes(), tmp_path / "broken"
    for place in (*range(130), *range(130, len(data), 397), len(data) - 1):
        for broken in (data[:place], data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]):
            path.write_bytes(broken)
            with pytest.raises(rs.ArgumentError, match=r"test_saved_kernels\.py:\d+: cannot load .*broken: .*damaged"):
                rs.load(path)


def test_other_files_are_named_for_what_they_are(saved, tmp_path):
    document, path = json.loads(saved.read_text()), tmp_path / "other"
    for data, cause in (
        (json.dumps(document | {"version": 2}).encode(), "format version 2, from a later redsched"),
        (pickle.dumps(document["kernel"]), "not a file from kernel.save"),
        (b"[" * 10**5, "not a file from kernel.save"),
    ):
        path.write_bytes(data)
        with pytest.raises(rs.ArgumentError, match=cause):
            rs.load(path)
    for missing, cause in ((tmp_path / "none", "No such file"), (tmp_path, "Is a directory"), (3, "not a int")):
        with pytest.raises(rs.ArgumentError, match=cause):
            rs.load(missing)


def test_a_plan_cannot_carry_python(saved, tmp_path):
    document = json.loads(saved.read_text())
    document["kernel"]["programs"][0]["plan"]["steps"][0]["grid"][0] = "print(1)"
    encoded = json.dumps(document["kernel"], separators=(",", ":"), sort_keys=True).encode()
    (tmp_path / "kernel").write_text(json.dumps(document | {"sha256": hashlib.sha256(encoded).hexdigest()}))
    with pytest.raises(rs.ArgumentError, match="has no meaning in a plan"):
        rs.load(tmp_path / "kernel")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_has_saved_loads(saved, tmp_path, encoding):
    (tmp_path / "kernel").write_text(json.dumps(json.loads(saved.read_text()), indent=2), encoding, newline="\r\n")
    assert rs.load(tmp_path / "kernel").ptx == rs.load(saved).ptx


def test_a_save_that_fails_leaves_the_old_file_and_nothing_else(saved, tmp_path, monkeypatch):
    kernel, path = rs.load(saved), tmp_path / "kernel"
    path.write_text("the old one")
    with pytest.raises(rs.ArgumentError, match=r"cannot write .*: No such file or directory"):
        kernel.save(tmp_path / "no folder" / "kernel")
    with monkeypatch.context() as full_disk, pytest.raises(rs.ArgumentError, match="Bad file descriptor"):
        full_disk.setattr(os, "fsync", lambda _: os.close(-1))
        kernel.save(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["the old one"]
    kernel.save(path)
    assert path.read_bytes() == saved.read_bytes()
