"""Entropies and expected values of long rows, which take one sweep."""

import numpy as np
import pytest
from helpers import bf16, f64, normal
from ml_dtypes import finfo

import redsched as rs


def statistics(x, axis):
    x = x if isinstance(x, np.ndarray) else x.astype(x.dtype.compute)
    shifted = x - x.max(axis, keepdims=True)
    total = np.exp(shifted).sum(axis, keepdims=True)
    logs = shifted - np.log(total)
    return -(np.exp(logs) * logs).sum(axis), (np.exp(shifted) / total * x).sum(axis)


@pytest.mark.parametrize("dtype", [bf16, np.float32, np.float64])
@pytest.mark.parametrize(("axis", "schedule"), [(1, None), (1, "cluster=3"), (1, "spread=2"), (0, None)])
@pytest.mark.sweep("dtype", one_in=3)
def test_one_sweep_is_right_for_awkward_rows(run, dtype, axis, schedule):
    x = normal((8, 16391), np.float32, scale=3)
    x[1] += 1e4
    x[2, 7] = 60  # nearly certain
    x[3, :9000], x[4], x[5, 5], x[6, 16390], x[7] = -1e30, 2, -np.inf, np.nan, -np.inf
    x, fusion = np.ascontiguousarray(x if axis else x.T).astype(dtype), rs.fusion(lambda x: statistics(x, axis))
    assert "sweeps: max_sum_exp_moment\n" in fusion.compile(x, schedule=schedule, target="sm_90a").explain()
    with np.errstate(invalid="ignore"):
        want = statistics(f64(x), axis)
    error = 1e-12 if dtype is np.float64 else 4e-6
    np.testing.assert_allclose(run(fusion, x, schedule=schedule), want, rtol=error, atol=error / 100)


@pytest.mark.parametrize("dtype", [bf16, np.float32])
def test_rows_that_are_masked_by_the_least_number_stay_finite(run, dtype):
    x = normal((3, 16391), dtype)
    x[0, :9000] = x[1, ::2] = x[2] = finfo(dtype).min / 2
    got = run(rs.fusion(lambda x: statistics(x, 1)), x)
    np.testing.assert_allclose(got, statistics(f64(x), 1), rtol=4e-6)
