"""NumPy's functions, the array's methods and constant arrays mean in a fusion what they mean in NumPy."""

import re

import numpy as np
import numpy_calls
import pytest
from helpers import assert_close, bf16, f64, normal

import redsched as rs
from redsched.dialect.ops.elementwise import PUBLIC_OPS
from redsched.frontend import spellings
from redsched.frontend.numpy_api.refusals import WAYS_OUT
from redsched.frontend.numpy_api.table import FUNCTIONS

NAMES = [name for name in FUNCTIONS if numpy_calls.numpy_function(name)]
X = normal((6, 20))


@pytest.fixture(autouse=True)
def quiet_simulator(monkeypatch):
    if not rs.gpu_name():
        monkeypatch.setenv("REDSCHED_SIMULATE", "1")


def test_the_table_has_each_ufunc_of_an_op_and_each_function_has_random_calls():
    assert {op.function for op in PUBLIC_OPS if hasattr(np, op.function)} <= set(FUNCTIONS)
    assert set(numpy_calls.CALLS) == set(FUNCTIONS)
    if np.lib.NumpyVersion(np.__version__) >= "2.2.0":
        assert set(FUNCTIONS) - set(NAMES) <= {"trapz", "fix"}  # which later versions drop


@pytest.mark.parametrize("topic", sorted({entry.topic for entry in FUNCTIONS.values()}))
def test_the_maths_of_every_function(topic, first_seed):
    for name in (name for name in NAMES if FUNCTIONS[name].topic == topic):
        for seed in range(first_seed, first_seed + 2):
            numpy_calls.check(name, seed)


@pytest.mark.sweep("name", one_in=40)
@pytest.mark.parametrize("name", NAMES)
def test_the_kernel_of_a_function(run, name, first_seed):
    numpy_calls.check(name, first_seed, run)


SNIPPETS = {
    "zscore": lambda x: (x - x.mean(0)) / x.std(0, ddof=1),
    "masked": lambda x: x.mean(1, where=x > 0) + x.max(1, None, False, -9, x < 0),
    "covariance": lambda x: (x - x.mean(0)).T @ (x - x.mean(0)) / (len(x) - 1),
    "constant on the left": lambda x: np.linspace(0, 1, 6) @ x + np.arange(20) * x[0] - [0.5] * 20,
    "unpacking": lambda x: np.hypot(*x[:2]),
    "outer": lambda x: np.subtract.outer(x[0], x[1]).clip(min=0).sum(1),
    "methods": lambda x: x.mT.swapaxes(0, 1).copy().flatten()[None].squeeze().repeat(2).round(1).dot(np.ones(240)),
    "fixed picks": lambda x: x[[0, -1]][:, np.arange(20) % 3 == 0] * x.reshape(20, 6, order="F").diagonal().sum(),
    "ufunc with a type": lambda x: np.add(x, x, dtype=np.float64) * np.less(x, 0.5, dtype=bool),
    "standard": lambda x: x.__array_namespace__().var(x, axis=0, correction=1) if hasattr(np, "concat") else x,
}


@pytest.mark.parametrize("name", SNIPPETS)
def test_ordinary_code(name):
    want, got = SNIPPETS[name](X), rs.fusion(SNIPPETS[name])(X)
    assert got.dtype == want.dtype
    np.testing.assert_allclose(got, want, rtol=2e-5, atol=2e-6)


def test_methods_still_take_redscheds_own_arguments():
    backwards, filled = rs.fusion(lambda x: (x.cumsum(1, True), x.take([0, 99], 1, fill_value=7.0)))(X)
    assert_close(backwards, f64(X)[:, ::-1].cumsum(1)[:, ::-1], slack=4)
    np.testing.assert_array_equal(filled, np.stack([X[:, 0], np.full(6, 7)], 1))


def test_numpys_spelling_gets_the_kernel_of_redscheds():
    ours = rs.fusion(lambda x: rs.exp(x) / rs.sqrt(rs.var(x, 1, keepdims=True)))
    numpys = rs.fusion(lambda x: np.exp(x) / np.std(x, axis=1, keepdims=True))
    assert ours.compile(X, target="sm_90a").ptx == numpys.compile(X, target="sm_90a").ptx


def test_one_kernel_serves_other_row_counts():
    def body(x):
        return np.roll(x, 1, 0) + np.diff(x, axis=0, prepend=0) + np.nanmean(x, 1, keepdims=True).squeeze()[:, None]

    fusion = rs.fusion(body)
    for rows in (6, 9, 31):
        assert_close(fusion(x := normal((rows, 8))), body(f64(x)), slack=4)
    assert fusion.compilations == 1


def test_squeeze_sees_an_axis_that_has_become_1():
    fusion = rs.fusion(lambda x: x.squeeze() * 2)
    assert [fusion(normal(shape)).shape for shape in ((3, 2, 8), (6, 1, 8))] == [(3, 2, 8), (6, 8)]


def test_sixteen_bit_values_stay_so_and_round_once(run):
    def body(x):
        return np.logaddexp(x, 0.3), np.median(x, 1), np.nanstd(x, 1), x @ x.T

    x = normal((3, 600), bf16)
    for got, want in zip(run(rs.fusion(body), x), body(f64(x)), strict=True):
        assert got.dtype == bf16
        assert_close(got, want)


@pytest.mark.slow
def test_a_quantile_takes_a_run_time_q(launch):
    kernel = rs.fusion(lambda x, q: np.percentile(x, q)).compile(X[0], 1.0, target="sm_90a")
    assert_close(launch(kernel, X[0], 37.5), np.percentile(f64(X[0]), 37.5))
    assert np.isnan(launch(kernel, X[0], 101.0))


def test_the_mean_of_large_integers_does_not_overflow():
    times = 1_700_000_000 * 10**9 + np.arange(8) * 10**9
    np.testing.assert_allclose(rs.fusion(lambda x: (x.mean(), x.std()))(times), (times.mean(), times.std()), rtol=1e-6)


def test_edges_that_random_calls_leave_out():
    def body(nans, empty, large):
        extremes = np.max(empty, 1, initial=2), np.median(empty, 1), np.linalg.norm(empty, np.inf, 1)
        return np.nanargmax(nans, 1), *extremes, np.hypot(large, large)

    arrays = np.float32([[np.nan, np.nan], [np.nan, 1]]), np.ones((2, 0), np.float32), np.float32([3e30, 3e-30])
    wanted = [-1, 1], [2, 2], [np.nan, np.nan], [0, 0], arrays[2] * 2**0.5
    for got, want in zip(rs.fusion(body)(*arrays), wanted, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-6)


@pytest.mark.parametrize("value", [-1, 4])
def test_a_value_outside_the_bins_is_an_error(value):
    kernel = rs.fusion(lambda ids: np.bincount(ids, minlength=4)).compile(
        ids := np.int64([0, value, 3]), target="sm_90a"
    )
    with pytest.raises(rs.Error, match="out of range"):
        kernel.simulate(ids)


def formulas(x):
    skipping = np.nanvar(np.where(np.eye(3, 6, dtype=bool), np.nan, x), 1)
    return (skipping + np.logaddexp(x, np.roll(x, 1, 1)) @ np.linspace(1, 2, 6)).sum()


@pytest.mark.parametrize("body", [formulas, pytest.param(lambda x: np.quantile(x, 0.3), marks=pytest.mark.slow)])
def test_gradients_follow_from_the_formulas(run, body):
    x = normal((3, 6), np.float64)
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    want = [(body(x + step) - body(x - step)) / 2e-6 for step in steps]
    np.testing.assert_allclose(run(rs.value_and_grad(rs.fusion(body)), x)[1].ravel(), want, atol=1e-7)


PATTERNS = {
    "one value": np.full((300, 300), -0.0, np.float32),
    "a range down the rows": np.broadcast_to(np.arange(900, 0, -3, dtype=np.float32)[:, None], (300, 300)),
    "the identity": np.eye(300, k=-2, dtype=bool),
    "a triangle": np.triu(np.full((300, 300), -np.inf, np.float32), 1),
}


@pytest.mark.parametrize("name", PATTERNS)
def test_a_constant_with_a_pattern_needs_no_table(name):
    constant, flag = PATTERNS[name], np.array(True)
    kernel = rs.fusion(lambda flag: np.where(flag, constant, False)).compile(flag, target="sm_90a")
    assert "red.table" not in kernel.ir()
    assert kernel.reference(flag).astype(constant.dtype).tobytes() == constant.tobytes()


def test_a_constant_that_nearly_has_a_pattern_keeps_its_values(run):
    constants = [np.float32([0, 1, 2, 4]), np.float32([-0.0, 1, 2, 3]), np.uint8([250, 253, 0, 9]), np.eye(4)[::-1]]
    constants.append(np.array([1.5, np.nan, 3, 4], bf16))
    results = run(rs.fusion(lambda flag: [np.where(flag, each, False) for each in constants]), np.array(True))
    assert [each.tobytes() for each in results] == [each.tobytes() for each in constants]


def test_a_constant_that_changes_is_traced_again():
    weights = np.float32([3, 1, 2])
    fusion = rs.fusion(lambda x: x @ weights)
    assert fusion(ones := np.ones(3, np.float32)) == 6
    weights[1] = 5
    assert fusion(ones) == 10


def added_in_place(x):
    total = np.zeros(20)
    total += x[0]
    return total


REFUSALS = [
    (lambda x: x[x > 0], r"no fixed shape.*where=mask"),
    (lambda x: x[np.ones(5, bool)], r"a mask of shape \(5,\) does not fit"),
    (lambda x: np.where(x > 0), "no fixed shape"),
    (lambda x: np.unique(x), r"np\.unique does not work.*np\.bincount"),
    (lambda x: x.nonzero(), "depends on the data"),
    (lambda x: np.linalg.svd(x), r"np\.linalg\.svd does not work.*outside the fusion"),
    (lambda x: np.add.reduceat(x, [0, 2]), r"np\.add\.reduceat does not work.*np\.cumsum"),
    (lambda x: np.subtract.reduce(x), r"rs\.reduce and rs\.scan"),
    (lambda x: np.asarray(x), "Leave out np.asarray"),
    (lambda x: np.array([x.sum(), x.max()]), r"np\.stack"),
    (lambda x: x * [x[0, 0]], r"np\.stack"),
    (lambda x: np.eye(3)[x.argmax(0)], r"rs\.take"),
    (lambda x: x.sort(), r"x = np\.sort\(x\)"),
    (lambda x: x.median(), r"write np\.median"),
    (lambda x: x.trace(), r"write np\.trace"),
    (lambda x: x.std(dim=1), "write axis= for dim="),
    (lambda x: np.sum(x, out=x), "use the value that it returns"),
    (lambda x: np.divide(1, x, where=x != 0), r"np\.where\(mask, np\.divide"),
    (lambda x: x.max(1, where=x > 0), "initial=-np.inf"),
    (lambda x: np.sort(np.tile(x, 999)), r"sorts at most \d+ elements.*rs\.topk"),
    (lambda x: np.bincount(x.argmax(0)), "minlength="),
    (lambda x: np.histogram(x, "auto"), "give that number"),
    (lambda x: np.repeat(x, x.argmax(0), 1), "no fixed shape"),
    (lambda x: np.percentile(x, 101), "from 0 to 100"),
    (lambda x: np.linalg.norm(x, 2), "no matrix norm of order 2"),
    (lambda x: x @ x, r"cannot multiply the matrices \(6, 20\) and \(6, 20\)"),
    (lambda x: x[:, :1] @ x, "cannot multiply the matrices"),
    (lambda x: rs.einsum("ij,j->k", x, x[0]), "belong to an operand"),
    (lambda x: rs.einsum("ii", x), "differ in length"),
    (lambda x: rs.einsum("i", x), "do not fit an array of 2"),
    (lambda x: x * np.random.default_rng(0).random((600, 6, 20)), "at most 65536 elements.*as an argument"),
    (lambda x: x * np.ma.masked_less(X, 0), "as an argument"),
    (lambda x: sum(x.ravel()), r"up to 64 elements.*rs\.sum"),
]


def test_each_refusal_names_the_line_and_a_way_out():
    for body, message in REFUSALS:
        with pytest.raises(rs.TraceError, match=rf"test_numpy\.py:{body.__code__.co_firstlineno}: .*{message}"):
            rs.fusion(body)(X)
    with pytest.raises(rs.TraceError, match=r"a = a \+ x for a \+= x"):
        rs.fusion(added_in_place)(X)


def test_the_ways_out_exist():
    advice = " ".join(
        [*WAYS_OUT.values(), *spellings._INSTEAD_OF_METHOD.values(), *spellings._INSTEAD_OF_KEYWORD.values()]
    )
    named = re.findall(r"\b(np|rs\.ops|rs|x)\.(\w+)", advice)
    assert len(named) > 50

    def body(x):
        for home, name in named:
            assert name in FUNCTIONS if home == "np" else hasattr({"rs": rs, "rs.ops": rs.ops, "x": x}[home], name), (
                name
            )
        return x

    rs.fusion(body).compile(X, target="sm_90a")
