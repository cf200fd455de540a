"""`@rs.fusion`: arguments, when it compiles, and what it says of mistakes."""

import subprocess
import sys

import helpers
import numpy as np
import pytest
from helpers import assert_close, f64, normal

import redsched as rs
from redsched.driver import compiler


@pytest.fixture(autouse=True)
def on_the_simulator(monkeypatch):
    monkeypatch.setenv("REDSCHED_SIMULATE", "1")


@pytest.fixture
def compilations(monkeypatch, tmp_path):
    """Grows by one each time that the pipeline runs."""
    runs, to_ptx = [], compiler.to_ptx
    monkeypatch.setenv("REDSCHED_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compiler, "to_ptx", lambda module: runs.append(1) or to_ptx(module))
    return runs


def entropy(logits, temperature=1.0):
    z = logits.astype(rs.float32) / temperature
    z = z - rs.max(z, axis=-1, keepdims=True)
    logp = z - rs.log(rs.sum(rs.exp(z), axis=-1, keepdims=True))
    return -rs.sum(rs.exp(logp) * logp, axis=-1)


def expected_entropy(x, temperature=1.0):
    logp = helpers.log_softmax(f64(x) / temperature)
    return -(np.exp(logp) * logp).sum(-1)


def test_row_counts_and_floats_are_run_time_values(compilations):
    fused = rs.fusion(entropy)
    for shape, temperature in [((2, 3, 100), 1.0), ((5, 4, 100), 0.5), ((3, 7, 100), 2.0)]:
        x = normal(shape)
        assert_close(fused(x, temperature), expected_entropy(x, temperature))
    assert len(compilations) == 1


def test_a_kernel_takes_the_fusions_arguments():
    kernel = rs.fusion(entropy).compile(rs.Spec((None, 100), rs.float32), temperature=0.5)
    x = normal((3, 100))
    assert_close(kernel(x), expected_entropy(x, 0.5))
    assert_close(kernel.simulate(logits=x[:2], temperature=3), expected_entropy(x[:2], 3))
    np.testing.assert_allclose(kernel.reference(x), expected_entropy(x, 0.5), rtol=1e-14)
    assert kernel.launches_for(normal((1000, 100)))[0].grid[0] > kernel.launches_for(x)[0].grid[0]


def test_static_arguments_and_python_sizes_are_compiled_in():
    @rs.fusion(static=("scale",))
    def scaled(x, *more, scale, negate=False):
        x = sum(more, x) * (scale if scale > 0 else 1) * len(range(x.shape[0]))
        return -x if negate else x

    for rows, scale, negate in [(2, 2.0, False), (3, 2.0, False), (3, -1.0, True)]:
        x = np.ones((rows, 4), np.float32)
        assert (scaled(x, x, scale=scale, negate=negate) == (-1 if negate else 1) * 2 * max(scale, 1) * rows).all()


def test_rows_that_must_agree_are_checked_again_on_each_call():
    add = rs.fusion(lambda a, b: a.reshape(-1, 4) + b)
    assert add(normal((2, 3, 4)), normal((6, 4))).shape == (6, 4)
    assert add(normal((4, 3, 4)), normal((12, 4))).shape == (12, 4)
    with pytest.raises(rs.TraceError, match=r"\(6, 4\) and \(7, 4\) do not broadcast"):
        add(normal((2, 3, 4)), normal((7, 4)))


def test_a_captured_value_is_part_of_the_key():
    settings = {"offset": 1.0}
    shift, x = rs.fusion(lambda x: x + settings["offset"]), np.zeros(4, np.float32)
    assert (shift(x) == 1).all()
    settings["offset"] = 2.0
    assert (shift(x) == 2).all()


def test_the_disk_cache_serves_another_fusion_and_survives_damage(compilations, tmp_path):
    spec = rs.Spec((None, 64), rs.float32)
    first = rs.fusion(entropy).compile(spec)
    second = rs.fusion(entropy).compile(spec)
    assert (second.ptx, second.plan, len(compilations)) == (first.ptx, first.plan, 1)
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(entry.read_bytes()[:-20])
    assert (rs.fusion(entropy).compile(spec).ptx, len(compilations)) == (first.ptx, 2)


def test_without_a_gpu_there_is_one_warning(monkeypatch):
    monkeypatch.delenv("REDSCHED_SIMULATE")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    code = "import numpy, redsched as rs\nfor n in (2, 4): print(rs.ops.softmax(numpy.zeros(n))[0])"
    done = subprocess.run([sys.executable, "-Walways", "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["0.5", "0.25"]
    assert done.stderr.count("run on its simulator") == 1


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, "Python cannot branch on it"),
        (lambda x: np.asarray(x), "a traced value cannot become a NumPy array"),
        (lambda x: x + np.ma.ones(8), "pass it as an argument"),
        (lambda x: x + x.sum(-1), r"the shapes \(4, 8\) and \(4,\) do not broadcast"),
        (lambda x: x.sum(2), "axis 2 is not an axis of a value with 2 dimensions"),
        (lambda x: x.reshape(5, -1), "cannot reshape"),
        (lambda x: x & 1, "a & b. does not take float32"),
        (lambda x: x.astype("complex64"), "the type complex64 is not supported"),
        (lambda x: x.softmax(-1), "a traced value has no 'softmax'"),
        (lambda x: x[:, 8], "8 is not an index into an axis of size 8"),
        (lambda x: None, "must return a traced value"),
    ],
)
def test_a_mistake_is_reported_at_the_users_line(body, message):
    with pytest.raises(rs.Error, match=rf"test_fusion\.py:{body.__code__.co_firstlineno}: .*{message}"):
        rs.fusion(body)(normal((4, 8)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda k, x: k(x[:, :4]), r"compiled for x of float32\[s0, 8\].* but got float32\[4, 4\]"),
        (lambda k, x: k(f64(x)), "but got float64"),
        (lambda k, x: k(x.tolist()), "x must be a NumPy, PyTorch, CuPy, numba-cuda or DLPack array, not a list"),
        (lambda k, x: k(), "needs the argument 'x'"),
        (lambda k, x: k(x, axis=0), "was compiled with axis=-1"),
        (lambda k, x: k(x, out=x[:2]), "out= of softmax"),
        (lambda k, x: k(x, out=np.broadcast_to(x[0], x.shape)), "out= is a broadcast array"),
        (lambda k, x: k.ir("red-simplfy"), "did you mean 'red-simplify'"),
        (lambda k, x: rs.ops.softmax(x, dim=1), "unexpected keyword argument 'dim'"),
        (lambda k, x: rs.ops.softmax.compile(x, target="sm_9"), "unknown target 'sm_9'"),
        (lambda k, x: rs.ops.rms_norm(x, x[0, :3]), r"weight must be an array of shape \(8,\)"),
        (lambda k, x: rs.ops.cross_entropy(x, x[:, 0]), "target must hold class indices"),
        (lambda k, x: rs.exp(x), "work only inside a function decorated with @rs.fusion"),
    ],
)
def test_a_wrong_argument_is_reported_at_the_call(call, message):
    kernel = rs.ops.softmax.compile(rs.Spec((None, 8), rs.float32))
    with pytest.raises(rs.Error, match=rf"test_fusion\.py:{call.__code__.co_firstlineno}: .*{message}"):
        call(kernel, normal((4, 8)))


@pytest.mark.parametrize("step", [13, pytest.param(1, marks=pytest.mark.slow)])
def test_many_widths_move_to_kernels_that_serve_a_range(compilations, step):
    fused = rs.fusion(lambda x: x / rs.mean(x * x, axis=-1, keepdims=True))
    for width in [*range(1, 20), *range(20, 4097, step)]:
        x = normal((2, width))
        assert_close(fused(x), f64(x) / (f64(x) ** 2).mean(-1, keepdims=True))
    assert len(compilations) <= 40
