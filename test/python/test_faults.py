"""Inputs that have broken other reduction kernels, in every way that a row can be held."""

import helpers
import numpy as np
import pytest
from helpers import assert_close, bf16, normal

import redsched as rs
from redsched import Schedule

SCHEDULES = [
    None,
    Schedule(threads=8, memory="streamed", cluster=0),
    Schedule(threads=256, cluster=0, memory="streamed"),
    Schedule(cluster=5, tma=True),
    Schedule(cluster=16, tma=False),
    Schedule(memory="ring", threads=32, unroll=1),
    Schedule(spread=3),
    Schedule(along="rows", cluster=2),
]
everywhere = pytest.mark.parametrize("schedule", SCHEDULES, ids=str)


@pytest.mark.parametrize("schedule", [SCHEDULES[0], *SCHEDULES[2:5], Schedule(memory="ring"), SCHEDULES[6]], ids=str)
@pytest.mark.sweep("schedule", one_in=3)
def test_one_finite_logit_anywhere_in_a_masked_row(run, schedule):
    target = np.array([0, 31, 4097, 12500, 25001, 50000, 77777, 99999])
    x = np.full((len(target), 100000), -np.inf, np.float32)
    x[np.arange(len(target)), target] = 10
    loss, gradient = run(rs.ops.cross_entropy_with_grad, x, target, schedule=schedule)
    assert not loss.any() and not gradient.any()


@everywhere
@pytest.mark.parametrize("dtype", [np.float32, bf16])
@pytest.mark.sweep("schedule", one_in=4)
def test_undefined_rows_are_nan(run, schedule, dtype):
    x = normal((4, 64), dtype)
    x[0], x[1, 5], x[2, 63] = -np.inf, np.inf, np.nan
    y = run(rs.ops.softmax, x, schedule=schedule)
    assert np.isnan(y[:3]).all()
    assert_close(y[3], helpers.softmax(x[3]))
    np.testing.assert_array_equal(
        helpers.f64(run(rs.ops.logsumexp, x, schedule=schedule)[:3]), [-np.inf, np.inf, np.nan]
    )


@everywhere
def test_variance_does_not_cancel(run, schedule):
    x = (1000 + np.arange(16) / 1024).astype(np.float32)[None]
    y, _, rstd = run(rs.ops.layer_norm, x, None, None, schedule=schedule)
    assert y[0, 0] == pytest.approx(-1.33133, abs=1e-5)
    assert rstd[0] ** -2 - 1e-5 == pytest.approx(2.0266e-5, rel=1e-4)


def test_layer_norm_of_values_near_the_largest_float(run):
    y, mean, _ = run(rs.ops.layer_norm, np.full((2, 64), 8.5e37, np.float32), None, None)
    assert not y.any() and (mean == np.float32(8.5e37)).all()


def test_the_tails_of_odd_rows(run):
    x = np.random.default_rng(0).random((9, 65537), np.float32)
    y = run(rs.ops.log_softmax, x)
    assert_close(y, helpers.log_softmax(x))
    assert y.max() < 0
    loss = run(rs.ops.cross_entropy, np.zeros((9, 50257), bf16), np.full(9, 50256))
    np.testing.assert_allclose(loss, 10.82491, atol=1e-5)


@pytest.mark.parametrize("shape", [(1, 65536, 1, 128), pytest.param((65536, 128), marks=pytest.mark.slow)])
def test_more_rows_than_grid_y_allows(run, shape):
    y, _ = run(rs.ops.rms_norm, np.ones(shape, np.float32), np.ones(128, np.float32), eps=1e-5)
    np.testing.assert_allclose(y, 0.999995, atol=2e-7)


@everywhere
def test_large_finite_values_keep_their_meaning(run, schedule):
    x = np.array(
        [[3e38, 3e38, -3e38, 0], [-3e38, -3e38, -3e38, -3e38], [1e8, 1e8 + 8, 1e8, 1e8], [0, -95, -200, 0]], "f4"
    )
    scaled = rs.fusion(lambda x: rs.ops.softmax(x * 0.7))
    assert_close(run(rs.ops.softmax, x, schedule=schedule), helpers.softmax(x), slack=4)
    assert_close(run(scaled, x[:2], schedule=schedule), helpers.softmax(x[:2]))


@everywhere
def test_masked_lanes_hold_the_identity_after_the_maths(run, schedule):
    x = -np.abs(normal((3, 1001))) - 1
    totals = rs.fusion(lambda x: (rs.exp(x).sum(-1), x.max(-1), (1 / x).min(-1), (x < 0).all(-1), (x >= 0).any(-1)))
    expected = np.exp(helpers.f64(x)).sum(-1), x.max(-1), (1 / x).min(-1), [True] * 3, [False] * 3
    for got, want in zip(run(totals, x, schedule=schedule), expected):
        assert_close(got, want)


@everywhere
def test_argmax_takes_the_first_tie_and_any_nan(run, schedule):
    x = np.zeros((4, 3000), np.float32)
    x[1, [2999, 700, 2100]], x[2, [5, 2500, 1700]], x[3] = 1, [np.inf, np.nan, np.nan], -np.inf
    best, worst = run(rs.fusion(lambda x: (x.argmax(-1), x.argmin(-1))), x, schedule=schedule)
    assert (best.tolist(), worst.tolist()) == (x.argmax(-1).tolist(), x.argmin(-1).tolist())


def test_an_ignored_target_is_never_an_index(run):
    x, weight = np.array([[1, 2], [3, 0.4]], np.float32), np.array([0.2, 0.3], np.float32)
    loss = run(rs.ops.cross_entropy, x, np.array([-100, 1]), weight=weight, label_smoothing=0.1)
    assert loss.sum() / 0.3 == pytest.approx(2.54045, abs=1e-5)


def test_division_by_a_rows_value_is_exact_and_keeps_its_range(run):
    peaks = np.array([49, 3, 1e-42, 3e38, np.inf, 0], np.float32)
    x = np.repeat(peaks[:, None], 8, axis=1)
    x[:, 1] = 0
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(run(rs.fusion(lambda x: x / x.max(-1, keepdims=True)), x), x / peaks[:, None])


@pytest.mark.parametrize("schedule", [None, "cluster=3", "cooperative=true"])
def test_a_bad_row_spoils_only_what_it_goes_into_beside_column_partials(run, schedule):
    x = normal((9, 1001))
    x[0], x[1, 5], x[2, 1000], x[3, :1000] = -np.inf, np.inf, np.nan, -np.inf
    small = rs.Target("sm_90a", 4, 232448, 16)
    y, peaks = run(rs.fusion(lambda x: (rs.ops.softmax(x), x.max(0))), x, schedule=schedule, target=small)
    assert_close(y, helpers.softmax(x))
    np.testing.assert_array_equal(peaks, x.max(0))


def test_queries_cut_from_a_packed_tensor(run):
    packed = np.full((4, 4096), np.nan, bf16)
    packed[:, :2048] = 1
    queries = packed.reshape(4, 32, 128)[:, :16]
    assert (run(rs.ops.rms_norm, queries, np.ones(128, bf16))[0] == 1).all()


def test_column_partials_of_a_narrow_type_are_summed_in_float32(run):
    ones = np.ones((4099, 32), bf16)
    dweight = run(rs.ops.rms_norm_backward, ones, ones, np.ones(32, np.float32), np.ones(4099, np.float32))[1]
    assert (dweight == 4099).all()


def test_no_rows_give_a_weight_gradient_of_zeros(run):
    x, weight = np.ones((3, 0, 2520), bf16), np.ones(2520, bf16)
    y, rstd = run(rs.ops.rms_norm, x, weight)
    dx, dweight = run(rs.ops.rms_norm_backward, x, x, weight, rstd)
    assert y.shape == dx.shape == x.shape and dweight.shape == (2520,) and not dweight.any()


def test_one_large_value_in_a_short_row(run):
    y = run(rs.ops.layer_norm, np.array([[1.5, 0, 0, 0]], np.float32), None, None)[0]
    np.testing.assert_allclose(y, [[1.73203, -0.57734, -0.57734, -0.57734]], atol=1e-5)
