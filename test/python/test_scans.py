"""The built-in scans, and reductions and scans with the user's own combiner."""

import operator

import numpy as np
import pytest
from helpers import assert_close, bf16, f64, labels, normal, softmax

import redsched as rs

# A shape, an axis and a schedule for each way in which the parts of a line meet.
LEVELS = {
    "thread": ((40, 3), -1, ""),
    "warp": ((9, 101), -1, ""),
    "block": ((3, 4099), -1, ""),
    "loop": ((2, 3001), -1, "cluster=0,threads=64,memory=streamed,unroll=2"),
    "cluster": ((3, 3001), -1, "cluster=3"),
    "cluster, shared": ((3, 5003), -1, "cluster=2,memory=shared,threads=64"),
    "cluster, stages": ((9, 1024), -1, "cluster=2,memory=shared,stages=2,threads=64"),
    "grid": ((2, 9001), -1, "spread=11"),
    "first axis": ((300, 24), 0, ""),
    "first axis, cluster": ((300, 16), 0, "cluster=4"),
    "middle axis": ((3, 70, 5), 1, ""),
    "odd block": ((5, 200), -1, "threads=24,rows_per_block=3"),
}
BUILT_IN = {
    "cumsum": np.add,
    "cumprod": np.multiply,
    "cummax": np.maximum,
    "cummin": np.minimum,
    "logcumsumexp": np.logaddexp,
}


def running(ufunc, x, axis, reverse):
    return np.flip(ufunc.accumulate(np.flip(x, axis), axis), axis) if reverse else ufunc.accumulate(x, axis)


@rs.fusion
def scanned(x, name, axis, reverse):
    return getattr(rs, name)(x, axis, reverse)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("level", LEVELS)
def test_sum_of_integers_at_each_level(run, level, reverse):
    shape, axis, schedule = LEVELS[level]
    x = labels(shape, 1000).astype(np.int32) - 400
    got = run(scanned, x, "cumsum", axis, reverse, schedule=schedule)
    assert got.dtype == np.int64
    assert_close(got, running(np.add, x.astype(np.int64), axis, reverse))


@pytest.mark.parametrize("dtype", [np.float32, bf16, np.float64])
@pytest.mark.parametrize("name", BUILT_IN)
def test_built_in(run, name, dtype):
    x = (1 + normal((3, 700), scale=0.05)).astype(dtype)
    got = run(scanned, x, name, -1, name > "cummax")
    assert got.dtype == dtype
    assert_close(got, running(BUILT_IN[name], f64(x), -1, name > "cummax"), slack=2)


def test_infinities_and_nan(run):
    x = np.array([[-np.inf, -np.inf, 0, -np.inf, 0], [1, np.nan, 2, 0, 3], [0, np.inf, np.inf, 1, 0]], np.float32)
    want = [[-np.inf, -np.inf, 0, 0, np.log(2)], [1, *[np.nan] * 4], [0, *[np.inf] * 4]]
    assert_close(run(scanned, x, "logcumsumexp", -1, False), want)
    assert_close(run(scanned, x, "cummax", -1, False), np.maximum.accumulate(f64(x), -1))


@pytest.mark.parametrize("schedule", ["", "cluster=2", "cluster=2,memory=ring"])
def test_one_kernel_with_the_maths_around_it(run, schedule):
    @rs.fusion
    def median_place(x):
        mass = rs.ops.softmax(x).cumsum(-1)
        return mass, (mass * x).sum(-1)

    x = normal((3, 6000))
    mass, total = run(median_place, x, schedule=schedule)
    assert_close(mass, softmax(x).cumsum(-1))
    assert_close(total, (softmax(x).cumsum(-1) * x).sum(-1), slack=20)
    assert len(median_place.compile(x, target="sm_90a", schedule=schedule).launches_for(x)) == 1


def test_scans_of_scans(run):
    twice = rs.fusion(lambda x: (x.cumsum(-1).cumsum(-1), rs.cumsum(rs.cummax(x, -1), -1, True), x.cumsum(0).cumsum(1)))
    x = labels((6, 300), 9) - 4
    wanted = x.cumsum(-1).cumsum(-1), running(np.add, np.maximum.accumulate(x, -1), -1, True), x.cumsum(0).cumsum(1)
    for got, want in zip(run(twice, x), wanted):
        assert_close(got, want)


def fill_gaps(x, weight, axis):
    """An element without weight takes the last one that has some. The second result scans what a scan has chosen."""
    places = np.arange(x.shape[axis]).reshape([-1 if dim == axis % x.ndim else 1 for dim in range(x.ndim)])
    filled = np.take_along_axis(x, np.maximum.accumulate(np.where(weight > 0, places, 0), axis), axis)
    return filled, filled.cumsum(axis)


@pytest.mark.sweep("level", one_in=4)
@pytest.mark.parametrize("level", [level for level, (*_, schedule) in LEVELS.items() if "shared" not in schedule])
def test_a_scan_gives_the_indices_of_a_gather(run, level):
    shape, axis, schedule = LEVELS[level]
    arguments = labels(shape, 9).astype(np.float32), normal(shape), axis
    for got, want in zip(run(rs.fusion(fill_gaps), *arguments, schedule=schedule), fill_gaps(*arguments)):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("shape", [(1,), (5, 1), (0, 4), (4, 0)], ids=str)
def test_lines_of_one_element_or_none(run, shape):
    x = labels(shape, 9)
    assert_close(run(scanned, x, "cumprod", -1, False), x.cumprod(-1))
    assert_close(run(recurrence, x * 0, x, -1, False), x)


def test_parts_of_a_scan(run):
    parts = rs.fusion(lambda x: (x.cumsum(-1)[:, -1], x.cumsum(-1)[:, 3:40].T, x.cumsum(), (x > 0).cumsum(-1)))
    x = labels((6, 77), 9) - 4
    for got, want in zip(run(parts, x), (x.sum(-1), x.cumsum(-1)[:, 3:40].T, x.cumsum(), (x > 0).cumsum(-1))):
        assert_close(got, want)


@rs.fusion
def recurrence(gate, value, axis, reverse):
    return rs.scan(lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), (gate, value), (1.0, 0.0), axis, reverse)[1]


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.sweep("level", one_in=4)
def test_own_scan_keeps_its_order(run, level, reverse):
    shape, axis, schedule = LEVELS[level]
    gate, value = labels(shape, 2, seed=1) * 2 - 1, labels(shape, 100)
    want, state = np.zeros(shape, np.int64), 0
    for place in range(shape[axis])[:: -1 if reverse else 1]:
        np.moveaxis(want, axis, 0)[place] = state = state * gate.take(place, axis) + value.take(place, axis)
    assert_close(run(recurrence, gate, value, axis, reverse, schedule=schedule), want)


@pytest.mark.parametrize("level", LEVELS)
def test_own_reduction_of_mixed_types(run, level):
    shape, axis, schedule = LEVELS[level]

    def combine(a, b):
        return rs.maximum(a[0], b[0]), rs.where(a[0] == b[0], a[1] + b[1], rs.where(a[0] > b[0], a[1], b[1]))

    x = labels(shape, 50).astype(np.float32)
    peaks = rs.fusion(lambda x: rs.reduce(combine, (x, rs.broadcast_to(1, x.shape)), (-np.inf, 0), axis))
    peak, count = run(peaks, x, schedule=schedule)
    assert_close(peak, x.max(axis))
    assert_close(count, (x == x.max(axis, keepdims=True)).sum(axis))


def test_own_reduction_feeds_the_same_kernel(run):
    def welford(a, b):
        count, step = a[0] + b[0], b[1] - a[1]
        share = b[0] / rs.maximum(count, 1)
        return count, a[1] + step * share, a[2] + b[2] + step * step * a[0] * share

    @rs.fusion
    def standardise(x):
        count, mean, squares = rs.reduce(welford, (1.0, x, 0.0), (0.0, 0.0, 0.0), keepdims=True)
        return (x - mean) * rs.rsqrt(squares / count)

    x = normal((5, 1500))
    assert_close(run(standardise, x), (f64(x) - f64(x).mean(-1)[:, None]) / f64(x).std(-1)[:, None])
    assert len(standardise.compile(x, target="sm_90a").launches_for(x)) == 1


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (lambda x: rs.reduce(lambda a, b: a, x, 0.0), "must be tuples of one length"),
        (lambda x: rs.reduce(lambda a, b: a[0] + b[0], (x,), (0.0,)), "must return a tuple of 1"),
        (lambda x: rs.scan(lambda a, b: (a[0] + x,), (x,), (0.0,)), "only its two tuples"),
        (lambda x: rs.scan(lambda a, b: a, (x,), (x,)), "constant numbers"),
        (lambda x: rs.cumsum(x, 2), "axis 2"),
    ],
)
def test_mistakes_are_named_at_their_line(body, cause):
    with pytest.raises(rs.TraceError, match=rf"test_scans\.py:\d+.*{cause}"):
        rs.fusion(body).compile(normal((2, 8)), target="sm_90a")


def test_a_scan_of_many_entries_down_the_columns_fits_in_a_small_shared_memory():
    def sums(x):
        return sum(rs.scan(lambda a, b: [*map(operator.add, a, b)], [x + n for n in range(16)], [0.0] * 16, axis=0))

    x = np.ones((300, 64), np.float32)
    got = rs.fusion(sums).compile(x, target="sm_86", schedule="cooperative=false").simulate(x)
    np.testing.assert_array_equal(got, (16 * x + 120).cumsum(0))
