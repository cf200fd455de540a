"""The work of compiling grows in step with the number of arrays and of slices."""

import cProfile
import pstats
import sys
from functools import partial

import numpy as np
import pytest
from helpers import assert_close, f64, normal

import redsched as rs


def clipped(arrays, xp=rs):
    scale = 1 / xp.maximum(xp.sqrt(sum((x * x).sum() for x in arrays)), 1.0)
    return [x * scale for x in arrays]


LISTS = {
    "clipped by their norm": clipped,
    "stacked peaks": lambda arrays, xp=rs: [xp.stack([abs(x).max() for x in arrays])],
}


def arrays_of(count, is_alike):
    return [normal((4, 8) if is_alike else (3, 5 + number), seed=number) for number in range(count)]


def calls_to_compile(function, arrays):
    """Unlike the time, this does not depend on what else the machine does."""
    with cProfile.Profile() as profile:
        kernel = rs.fusion(lambda arrays: function(arrays)).compile(arrays, target="sm_90a")
    return kernel, pstats.Stats(profile).total_calls


@pytest.mark.slow(one_in=10)
@pytest.mark.parametrize("is_alike", [False, True], ids=["shapes differ", "one shape"])
@pytest.mark.parametrize("name", LISTS)
def test_a_long_list_costs_no_more_for_each_array(launch, name, is_alike, monkeypatch, tmp_path):
    monkeypatch.setenv("REDSCHED_CACHE_DIR", str(tmp_path))
    arrays = arrays_of(102, is_alike)  # a third is still too many for one kernel
    (_, short), (kernel, long) = (calls_to_compile(LISTS[name], each) for each in (arrays[:34], arrays))
    assert long < 3.7 * short
    for got, want in zip(launch(kernel, arrays), LISTS[name](list(map(f64, arrays)), np), strict=True):
        assert_close(got, want)


@pytest.mark.slow
def test_nearest_neighbours_need_no_deep_recursion(monkeypatch, request):
    monkeypatch.setenv("REDSCHED_SIMULATE", "1")
    request.addfinalizer(partial(sys.setrecursionlimit, sys.getrecursionlimit()))
    sys.setrecursionlimit(1000)  # Python's default, which PyTorch raises

    def squared(x, y):
        return ((x[:, None] - y) ** 2).sum(-1)

    x, y = normal((3, 48)), normal((40, 48), seed=1)
    got = rs.fusion(lambda x, y: rs.topk(squared(x, y), 8, largest=False)[0])(x, y)
    assert_close(got, np.sort(squared(f64(x), f64(y)))[:, :8])


def test_the_slices_of_a_buffer_count_as_that_buffer():
    x, y = rs.Spec((1000, 16), rs.float32), rs.Spec((50, 16), rs.float32)
    kernel = rs.fusion(lambda x, y: ((x[:, None] - y) ** 2).sum(-1).min(-1)).compile(x, y, target="sm_90a")
    assert [step.traffic for step in kernel.plan.steps] == [(4 * 16 * 1050, 4 * 1000)]


def test_many_large_arrays_that_are_reduced_side_by_side_fit_in_shared_memory():
    specs = [rs.Spec((3072, 768), rs.float32)] * 32
    kernel = rs.fusion(lambda xs: [(x * x).sum() for x in xs]).compile(specs, target="sm_90a")
    assert max(step.shared_bytes for step in kernel.plan.steps) <= kernel.target.shared_per_block
