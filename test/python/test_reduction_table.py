"""A reduction that is one entry of the table works in every kind of kernel."""

import numpy as np
import pytest

import redsched as rs


def along(x, axis):
    total = rs.xor(x, axis, keepdims=True)
    return total, x ^ total


def both_ways(x, axis):
    return rs.xor(x, 1), rs.xor(x, 0)


def blocks(x, axis):
    return (rs.xor((x ^ rs.xor(x, 1, keepdims=True)).reshape(x.shape[0], -1, 64), 2),)


@pytest.mark.parametrize(
    ("function", "shape", "axis", "schedule", "sign"),
    [
        (along, (37, 101), 1, "", "registers"),
        (along, (3, 4099), 1, "cluster=3,memory=shared", "clusterCtaIdx.x(3)"),
        (along, (3, 9001), 1, "cluster=2,memory=ring", "ring"),
        (along, (3, 9001), 1, "spread=5", "blockIdx.y(5)"),
        (along, (300, 64), 0, "cluster=4", "across rows"),
        (along, (900, 16), 0, "spread=6", "blockIdx.y(6)"),
        (along, (2, 70, 8, 2), (1, 3), "", "goes through memory"),
        (both_ways, (70, 512), 0, "", "is a column xor"),
        (blocks, (3, 1024), 0, "", "xor over each block of 64"),
    ],
)
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_xor(run, monkeypatch, function, shape, axis, schedule, sign, dtype):
    x = np.random.default_rng(0).integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    fusion = rs.fusion(function)
    assert sign in fusion.compile(x, axis, target="sm_90a", schedule=schedule).explain()
    results = run(fusion, x, axis, schedule=schedule)
    monkeypatch.setattr(rs, "xor", np.bitwise_xor.reduce)
    for got, want in zip(results, function(x, axis), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
