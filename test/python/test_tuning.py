import helpers
import numpy as np
import pytest
from helpers import assert_close, normal

import redsched as rs
from redsched.tuning import search

X = normal((3, 2048))


def build(schedule):
    return rs.ops.softmax.compile(X, target="sm_90a", schedule=schedule)


def clock(cost):
    """Runs each kernel on the simulator, and takes `cost` of its block size for its time."""
    return lambda kernel: ([kernel.simulate(X)], cost(kernel.launches[0].block[0]))


def test_the_search_climbs_to_the_fastest_and_keeps_what_is_fixed():
    fixed = rs.Schedule(cluster=0, vector=4, tma=False, rows_per_block=1)
    winner, gain, tried, wrong = search.climb(build, clock(lambda n: 1 + abs(n - 128)), fixed, 60, quiet=True)
    assert winner == rs.Schedule(threads=128).overriding(fixed)
    assert gain > 100 and tried > 3 and not wrong


def test_a_faster_schedule_with_other_results_is_dropped():
    def trial(kernel):
        y, is_default = kernel.simulate(X), kernel.ptx == build(fixed).ptx
        y[2, -1] += not is_default
        return [y], 1 + is_default

    fixed = rs.Schedule(cluster=0, vector=4, tma=False, rows_per_block=1)
    winner, gain, tried, wrong = search.climb(build, trial, fixed, 60, quiet=True)
    assert (winner, gain) == (fixed, 1) and wrong == tried - 1 > 0


def test_no_budget_leaves_the_default():
    assert search.climb(build, clock(lambda n: n), rs.Schedule(), 0, quiet=True) == (rs.Schedule(), 1, 1, 0)


def test_without_a_gpu_it_says_so(monkeypatch):
    monkeypatch.setattr(search.driver, "is_available", lambda: False)
    with pytest.raises(rs.DeviceError, match=r"test_tuning\.py:\d+: autotune times kernels, and there is no GPU"):
        rs.ops.softmax.autotune(X)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["numpy", "cupy"])
def test_the_winner_is_printed_used_and_remembered(kind, capsys, monkeypatch):
    library, x = pytest.importorskip(kind), normal((300, 5000 + len(kind)))
    fusion, given = rs.fusion(lambda x: rs.ops.softmax(x)), library.asarray(x)
    winner = fusion.autotune(given, budget=3)
    assert eval(capsys.readouterr().out.rpartition("schedule=")[2]) == winner
    results = [np.array(each(given).tolist(), np.float32) for each in (fusion, fusion.compile(given, schedule=winner))]
    assert_close(results[0], helpers.softmax(x))
    assert results[0].tobytes() == results[1].tobytes()
    monkeypatch.setattr(search, "climb", None)
    assert rs.fusion(lambda x: rs.ops.softmax(x)).autotune(given, budget=3) == winner
