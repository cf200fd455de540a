"""Fusions inside `jax.jit`, `grad` and `vmap`, compared with plain JAX."""

import os
import runpy
import subprocess
import sys
import time

import helpers
import numpy as np
import pytest
from helpers import assert_close, bf16, f64, labels, normal

import redsched as rs

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of the GPU from the other tests
jax = pytest.importorskip("jax")
jnp = jax.numpy

X, W = normal((4, 64)), normal(64, seed=1)


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def platform(request, monkeypatch):
    if request.param == "cpu":
        monkeypatch.setenv("REDSCHED_SIMULATE", "1")
    with jax.default_device(jax.devices(request.param)[0]):
        yield request.param


def assert_trees_close(got, want, tolerance=2e-5):
    assert jax.tree.structure(got) == jax.tree.structure(want)
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(want)):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        np.testing.assert_allclose(f64(a), f64(b), rtol=tolerance, atol=tolerance)


def both_ways(program, body, *arrays):
    """Checks that `program(body)` gives the same with `body` as a fusion. Returns the text that XLA gets for that."""
    arrays = list(map(jnp.asarray, arrays))
    lowered = jax.jit(program(rs.fusion(body))).lower(*arrays)
    assert_trees_close(lowered.compile()(*arrays), jax.jit(program(body))(*arrays))
    return lowered.as_text()


def calls_in(text):
    return text.count("custom_call @redsched")


def norm(x, w):
    return x / ((x * x).mean(-1, keepdims=True) + 1e-3) ** 0.5 * w


def test_a_call_is_one_custom_call(platform):
    x, w = normal((5, 300), bf16), normal(300, bf16, 1)
    jitted = jax.jit(lambda x: rs.ops.rms_norm(x, w, eps=1e-6))
    for got, want in zip(jitted(x), helpers.rms_norm(x, w), strict=True):
        assert_close(np.asarray(got), want)
    assert calls_in(jitted.lower(x).as_text()) == 1


def test_the_packages_own_names_do_not_disturb_it(platform):
    assert rs.any is not any and rs.all is not all  # which puts them among the package's globals
    assert_close(np.asarray(jax.jit(rs.ops.softmax)(X)), helpers.softmax(X))


def test_lists_numbers_and_narrowed_results(platform):
    def body(parts, scale, axis):
        return [part * scale for part in parts], parts[0].argmax(axis), (parts[1] > 0).sum(), parts[0] * np.ones(64)

    both_ways(lambda f: lambda x, w: (f([x, w], 0.5, 1), f([x, w], w[0], 1)), body, X, W)


@pytest.mark.slow
def test_64_bit_types_if_jax_has_them(platform):
    with jax.enable_x64(True) if hasattr(jax, "enable_x64") else jax.experimental.enable_x64():
        both_ways(lambda f: f, lambda x: (x.argmax(1), x.sum(1)), f64(X))


def test_workspaces_and_empty_arrays(platform):
    staged = rs.fusion(lambda x: rs.materialize(rs.materialize(x * 2).max(-1) + 1).sum())
    assert_close(np.asarray(jax.jit(staged)(X)), (f64(X * 2).max(-1) + 1).sum())
    assert jax.jit(rs.ops.softmax)(X[:0]).shape == (0, 64)
    assert jax.vmap(rs.ops.softmax)(jnp.asarray(X[:0])).shape == (0, 64)


def test_dynamic_ints_as_seeds_and_as_sizes(platform):
    noise = rs.fusion(
        lambda x, seed, count: x[:count] + rs.random_uniform(x[:count].shape, seed), dynamic=("seed", "count")
    )
    for seed, count in ((3, 2), (4, 3)):
        want = noise(X, seed, count)
        np.testing.assert_array_equal(jax.jit(noise, static_argnums=(1, 2))(X, seed, count), want)
    np.testing.assert_array_equal(jax.jit(noise, static_argnums=2)(X, seed, count), want)


def test_gradients_read_the_forward_passs_statistics(platform):
    text = both_ways(lambda f: jax.value_and_grad(lambda x, w: (f(x, w) ** 3).sum(), (0, 1)), norm, X, W)
    assert calls_in(text) == 2 and "statistic0" in text


@pytest.mark.slow
def test_gradients_without_jit_of_some_arguments_and_results(platform):
    def loss(body):
        return lambda w, x: body(x, w, 2.0)[1].sum()

    def body(x, w, power):
        return x.argmax(1), (x * w * power).max(1), x + w

    assert_trees_close(jax.grad(loss(rs.fusion(body)))(W, X), jax.grad(loss(body))(W, jnp.asarray(X)))


def test_stop_gradient_holds_in_a_jitted_function_that_is_differentiated_later(platform):
    jitted = jax.jit(rs.fusion(lambda x: (x * rs.stop_gradient(x)).sum()))
    jitted(X)
    assert_close(np.asarray(jax.grad(jitted)(X)), X)


@pytest.mark.slow
def test_statistics_of_64_bits_survive_jaxs_32(platform):
    wide = rs.fusion(lambda x, w: norm(x.astype(rs.float64), w))
    gradient = jax.jit(jax.vmap(jax.grad(lambda x: (wide(x, W) ** 3).sum())))
    assert "xui32>" in gradient.lower(X).as_text()
    assert_trees_close(gradient(X), jax.vmap(jax.grad(lambda x: (norm(x, W) ** 3).sum()))(X))


@pytest.mark.slow
def test_second_derivatives(platform):
    def penalty(f):
        return jax.grad(lambda w, x: (jax.grad(lambda x: (f(x, w) ** 2).sum())(x) ** 2).mean())

    both_ways(penalty, norm, W, X)


def test_vmap_is_one_call_also_when_nested_and_along_other_axes(platform):
    def program(f):
        return jax.vmap(jax.vmap(f, (1, None), 1), (None, 0))

    text = both_ways(program, lambda x, w: (norm(x, w), x.cumsum()[::-2], (w * w).sum()[None]), X.T, X[:3])
    assert calls_in(text) == 1 and "while" not in text


def test_gradients_for_each_example_and_through_vmap(platform):
    def loss(x, w, label):
        return norm(x, w)[label] ** 2

    def program(f):
        each = jax.vmap(jax.grad(f, 1), (0, None, 0))
        return lambda *arrays: (each(*arrays), jax.grad(lambda *a: jax.vmap(f, (0, None, 0))(*a).sum(), 1)(*arrays))

    assert "while" not in both_ways(program, loss, X, W, labels(4, 64).astype(np.int32))


def test_vmap_of_the_other_ops_equals_separate_calls(platform):
    @rs.fusion
    def body(x, seed):
        kept = rs.when(x[0] > 0, x + rs.random_uniform(x.shape, seed), x)
        (running,) = rs.scan(lambda a, b: (a[0] + b[0],), (x,), (0.0,))
        return kept, running * np.sqrt(np.arange(64, dtype=np.float32)), rs.topk(x, 2)[1], rs.concatenate([x[:3], x])

    seeds, mapped = np.arange(4, dtype=np.int32), jax.jit(jax.vmap(body))
    assert "while" not in mapped.lower(X, seeds).as_text() and (X[:, 0] > 0).any() and (X[:, 0] < 0).any()
    kernel = body.compile(X[0], seeds[0, ...], target="sm_90a")
    for got, want in zip(mapped(X, seeds), zip(*(kernel.reference(x, seed[...]) for x, seed in zip(X, seeds)))):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)


def test_an_op_that_cannot_be_batched_runs_once_for_each(platform, monkeypatch):
    monkeypatch.setattr("redsched.driver.batching._SEPARABLE", set())
    assert "while" in both_ways(lambda f: jax.vmap(f, (0, None)), lambda x, w: (x * w).min(), X, W)


@pytest.mark.slow
def test_inside_scan_and_checkpoint(platform):
    def program(f):
        layer = jax.checkpoint(lambda x, w: (f(x, w), None))
        return jax.grad(lambda x, ws: (jax.lax.scan(layer, x, ws)[0] ** 2).mean(), 1)

    both_ways(program, norm, X, X[:2])


def test_a_captured_value_that_changes_is_seen(platform):
    scale = [2.0]
    scaled = rs.fusion(lambda x: (x * scale[0]).sum())
    assert jax.grad(scaled)(W)[0] == 2
    scale[0] = 3.0
    assert jax.grad(scaled)(W)[0] == 3


def test_an_error_in_a_kernel_is_the_computations_error(monkeypatch):
    monkeypatch.setenv("REDSCHED_SIMULATE", "1")  # on a GPU these are assertions, which end the process's use of it
    with jax.default_device(jax.devices("cpu")[0]):
        with pytest.raises(Exception, match=r"redsched: .*test_jax\.py:\d+.*out of range"):
            jax.jit(rs.fusion(lambda x, i: x[i]))(np.int32([1, 2]), np.int32([5])).block_until_ready()
        with pytest.raises(Exception, match=r"redsched: .*an assertion does not hold"):  # the sum needs 33 bits
            jax.jit(rs.fusion(lambda x: x.sum()))(np.full(4, 2**30, np.int32)).block_until_ready()


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda x: rs.ops.softmax(x, out=x), "leave out out="),
        (lambda x: rs.fusion(lambda x, k: x * k, static="k")(x, x[0, 0]), "static_argnames"),
        (lambda x: rs.fusion(lambda x, key: x)(x, jax.random.key(0)), r"jax\.random\.bits"),
        (lambda x: rs.ops.softmax(x.astype("complex64")), "complex64 is not supported"),
        (lambda x: rs.ops.rms_norm(x, rs.Spec((64,), rs.float32)), "must be an array of JAX or of NumPy"),
    ],
)
def test_mistakes_are_reported_at_the_users_line(program, message):
    with pytest.raises(rs.ArgumentError, match=rf"test_jax\.py:{program.__code__.co_firstlineno}: .*{message}"):
        jax.jit(program)(X)


SHARDED = """
import jax, numpy as np, redsched as rs
from jax.sharding import PartitionSpec as P
body = lambda x, w: (x * w).var(-1)
x, w = np.random.default_rng(0).normal(size=(2, 4, 32)).astype("f4")
def gradient(f):
    mesh = jax.sharding.Mesh(jax.devices(), "rows")
    total = lambda x, w: jax.lax.psum(f(x, w).sum(), "rows")
    each = jax.shard_map(total, mesh=mesh, in_specs=(P("rows"), P()), out_specs=P())
    return jax.jit(jax.grad(each, 1))(x, w[0])
np.testing.assert_allclose(gradient(rs.fusion(body)), gradient(body), atol=1e-5)
# The program ends while this still runs.
jax.jit(lambda x: rs.ops.softmax((x @ x @ x)[:2, :64]))(np.ones((2000, 2000), "f4"))
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(jax, "shard_map"), reason="needs JAX 0.6.1")
def test_inside_shard_map_and_at_exit():
    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2", "REDSCHED_SIMULATE": "1"}
    done = subprocess.run([sys.executable, "-c", SHARDED], env=os.environ | settings, capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.slow
def test_the_example(platform, capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["train_jax.py", "--steps", "3", "--batch", "8"])
    runpy.run_module("redsched.examples.train_jax", run_name="__main__")
    assert "as in plain JAX" in capsys.readouterr().out


@pytest.mark.gpu
def test_a_long_softmax_takes_as_long_as_on_pytorchs_tensors(report):
    torch, shape, repeats = pytest.importorskip("torch"), (4096, 131072), 50

    def seconds(call, wait):
        times = []
        for _ in range(4):  # the first compiles
            start = time.perf_counter()
            for _ in range(repeats):
                result = call()
            wait(result)
            times.append((time.perf_counter() - start) / repeats)
        return min(times)

    tensor = torch.randn(shape, dtype=torch.bfloat16, device="cuda")
    array, jitted = jnp.from_dlpack(tensor).copy(), jax.jit(rs.ops.softmax)
    np.testing.assert_allclose(f64(jitted(array)[-2:]), rs.ops.softmax(tensor)[-2:].double().cpu(), rtol=2**-7)
    theirs = seconds(lambda: rs.ops.softmax(tensor), lambda result: torch.cuda.synchronize())
    ours = seconds(lambda: jitted(array), jax.block_until_ready)
    report(f"softmax of {shape}: {ours * 1e6:.0f} us inside jax.jit, and {theirs * 1e6:.0f} us on PyTorch's tensors")
    assert ours < 1.03 * theirs
