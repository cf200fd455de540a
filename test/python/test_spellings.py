"""The same maths gets the same kernel however it is spelled, and a rewrite keeps the values that it does not suit."""

import numpy as np
import pytest
from helpers import assert_close, bf16, f64, normal, softmax

import redsched as rs

LONG = 32768


def mean(x):
    return x.sum(-1, keepdims=True) / LONG


def centred(x):
    return x - x.max(-1, keepdims=True)


SPELLINGS = {
    "variance": [
        lambda x: ((x - mean(x)) * (x - mean(x))).sum(-1),
        lambda x: ((mean(x) - x) ** 2).sum(-1),
        lambda x: (rs.abs(x + -mean(x)) ** 2).sum(-1),
        lambda x: ((x - x.sum(-1, keepdims=True) * (1 / LONG)) ** 2).sum(-1),
        lambda x: ((x - (1 / LONG) * x.sum(-1)[:, None]) ** 2).sum(-1),
        lambda x: ((x - x.sum(-1).reshape(-1, 1) / 128 / (LONG // 128)) ** 2).sum(-1),
    ],
    "exponentials": [
        lambda x: rs.exp(centred(x)).sum(-1),
        lambda x: rs.exp(-(x.max(-1)[:, None] - x)).sum(-1),
        lambda x: rs.exp(centred(x) * 1.0).sum(-1, keepdims=True).sum(-1),
        lambda x: rs.exp(centred(x.reshape(-1, 2, LONG // 2).reshape(-1, LONG))).sum(-1),
        lambda x: rs.exp(centred(x[:, None, :])).sum((1, 2)),
    ],
    "constants": [lambda x: (x * 2 > 0).sum(-1), lambda x: (0 < 2 * x).sum(-1)],  # noqa: SIM300
}


def kernel_of(spelling, dtype=rs.float32):
    return rs.fusion(lambda x: spelling(x)).compile(rs.Spec((64, LONG), dtype), target="sm_90a")


@pytest.mark.parametrize(("name", "number"), [(name, n) for name, all in SPELLINGS.items() for n in range(1, len(all))])
def test_each_spelling_gets_the_same_ptx(name, number):
    assert kernel_of(SPELLINGS[name][number]).ptx == kernel_of(SPELLINGS[name][0]).ptx


@pytest.mark.parametrize("dtype", [rs.float32, rs.bfloat16])
@pytest.mark.parametrize("temperature", [0.7, -2, rs.Spec((64, 1), rs.float32)])
def test_a_temperature_keeps_one_sweep(dtype, temperature):
    total = rs.fusion(lambda x, t: rs.exp(centred(x) / t).sum(-1) + x.max(-1))
    kernel = total.compile(rs.Spec((64, LONG), dtype), temperature, target="sm_90a")
    assert "sweeps: max_sum_scaled_exp\n" in kernel.explain()


@pytest.mark.parametrize(
    ("axis", "schedule"), [(1, ""), (1, "spread=3"), (1, "memory=ring,threads=32"), (0, ""), (0, "spread=4")]
)
def test_a_temperature_for_each_row_is_right_in_every_kind_of_kernel(run, axis, schedule):
    def total(x, t):
        return rs.exp((x - x.max(axis, keepdims=True)) / t).sum(axis)

    x, t = normal((8, 1001)), np.array([[0.5, -3, 0, np.inf, np.nan, 1e-42, 2, -2]], np.float32).T
    x[6:, :900] = -np.inf
    x, t = (np.ascontiguousarray(np.moveaxis(each, 1, axis)) for each in (x, t))
    with np.errstate(all="ignore"):
        want = np.exp((f64(x) - x.max(axis, keepdims=True)) / t).sum(axis)
    assert_close(run(rs.fusion(total), x, t, schedule=schedule), want)


@pytest.mark.parametrize("dtype", [np.float32, bf16])
@pytest.mark.parametrize("temperature", [0.7, 3.0, -0.7, 1e-30, 1e30])
@pytest.mark.parametrize("is_constant", [True, False])
def test_any_temperature_is_right(run, dtype, temperature, is_constant):
    def probabilities(x, t):
        terms = rs.exp(centred(x.astype(rs.float32)) / t)
        return terms / terms.sum(-1, keepdims=True)

    x = normal((4, 3000), dtype)
    x[1] += 1000  # where scaling before the subtraction would lose digits
    x[2, 100:] = -np.inf if temperature > 0 else 0
    x[3] = 3e38
    got = run(rs.fusion(probabilities, static=("t",) * is_constant), x, temperature, schedule="cluster=2")
    assert_close(got, softmax(centred(f64(x)) / temperature), slack=4)


def test_a_mean_of_scaled_terms_does_not_overflow(run):
    x = np.full((2, 64), 3e38, np.float32)
    assert_close(run(rs.fusion(lambda x: (x / 64).sum(-1)), x), f64(x)[:, 0])


def test_the_sign_of_zero_is_kept(run):
    x = np.array([[0.0, -0.0]], np.float32)
    for function in (lambda x: x + 0.0, lambda x: x - 0.0, lambda x: 0.0 - x, lambda x: x * -1.0):
        np.testing.assert_array_equal(np.signbit(run(rs.fusion(function), x)), np.signbit(function(x)))


def test_a_logsumexp_that_replaces_an_infinite_maximum_keeps_one_sweep(run):
    @rs.fusion
    def logsumexp(x):
        peak = x.max(-1, keepdims=True)
        peak = rs.where(rs.abs(peak) == np.inf, 0, peak)
        return rs.log(rs.exp(x - peak).sum(-1)) + peak[:, 0]

    x = normal((5, 300))
    x[0], x[1, 7], x[2, 9], x[3, :200] = -np.inf, np.inf, np.nan, -np.inf
    assert "sweeps: max_sum_exp\n" in logsumexp.compile(x, target="sm_90a").explain()
    finite = np.logaddexp.reduce(x[3:].astype(np.float64), -1)
    np.testing.assert_allclose(run(logsumexp, x), [-np.inf, np.inf, np.nan, *finite], rtol=1e-6)
