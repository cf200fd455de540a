"""Reductions and scans with `by=`, beside plain NumPy loops over the groups."""

import ml_dtypes
import numpy as np
import pytest
from helpers import assert_close, f64, normal, softmax

import redsched as rs

bf16 = ml_dtypes.bfloat16
KINDS = ["segments", "sorted", "unsorted", "in order"]
EMPTY = {"sum": 0, "prod": 1, "max": -np.inf, "min": np.inf, "mean": np.nan, "var": np.nan, "argmax": -1, "argmin": -1}


def draw(kind, length, count, seed=0, power=2):
    """Ids with skewed sizes and some -1s, and the array that describes them."""
    random = np.random.default_rng(seed)
    ids = (random.random(length) ** power * (count + 1)).astype(np.int64) - 1
    ids = ids if kind == "unsorted" else np.sort(np.maximum(ids, 0) if kind == "in order" else ids)
    return ids, np.searchsorted(ids, np.arange(count + 1)) if kind == "segments" else ids


def by(kind, numbers, count):
    return rs.segments(numbers) if kind == "segments" else rs.groups(numbers, count, sorted=kind == "sorted")


def expected(name, x, ids, count, axis=0, keepdims=False, empty=None):
    x, empty = np.moveaxis(x, axis, 0), EMPTY[name] if empty is None else empty
    totals = np.full((count + 1, *x.shape[1:]), empty, np.int64 if name.startswith("arg") else x.dtype)
    for group in np.unique(ids[ids >= 0]):
        (members,) = np.nonzero(ids == group)
        total = getattr(np, name)(x[members], 0) if name != "xor" else np.bitwise_xor.reduce(x[members], 0)
        totals[group] = members[total] if name.startswith("arg") else total
    return np.moveaxis(totals[ids] if keepdims else totals[:-1], 0, axis)


@pytest.mark.slow(one_in=7)
@pytest.mark.parametrize("kind", ["segments", "unsorted"])
@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("name", EMPTY)
def test_each_reduction(run, name, keepdims, kind):
    x, (ids, numbers) = 1 + normal((150, 4), scale=0.1), draw(kind, 150, 40)
    fusion = rs.fusion(lambda x, numbers: getattr(rs, name)(x, 0, by=by(kind, numbers, 40), keepdims=keepdims))
    assert_close(run(fusion, x, numbers), expected(name, f64(x), ids, 40, keepdims=keepdims), slack=10)


SHAPES = [
    ((1, 8), 0, 3),
    ((100, 8), 0, 1),
    ((100, 3), 0, 9000),
    ((129,), 0, 5),
    ((700,), 0, 300),
    ((300,), 0, 30000),
    ((20000,), 0, 3),
    ((9000, 8), 0, 2),
    ((3, 600), 1, 7),
    ((2, 400, 5), 1, 30),
    ((260, 640), 0, 20),
]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("shape", "axis", "count"), SHAPES, ids=str)
@pytest.mark.sweep("shape", "axis", "count", one_in=6)
def test_any_shape_and_any_sizes_of_groups(run, shape, axis, count, kind):
    x, (ids, numbers) = normal(shape, bf16), draw(kind, shape[axis], count)
    fusion = rs.fusion(lambda x, numbers: x.astype(rs.float32).sum(axis, by=by(kind, numbers, count)))
    assert_close(run(fusion, x, numbers), expected("sum", f64(x), ids, count, axis), slack=10)


@pytest.mark.sweep("kind", "shape", one_in=4)
@pytest.mark.parametrize("kind", KINDS[:3])
@pytest.mark.parametrize("shape", [(900, 8), (4000,), (1100, 2), (100, 8)], ids=str)
def test_a_variance_walks_beside_its_mean(run, kind, shape):
    x, (ids, numbers) = 3 + normal(shape), draw(kind, shape[0], count := shape[0] // 24, power=4)
    fusion = rs.fusion(lambda x, numbers: x.var(0, by=by(kind, numbers, count)))
    source = fusion.compile(x, numbers, target="sm_90a").ir("red-outline-kernels")
    assert shape[0] < 128 or "together with an earlier total" in source
    assert_close(run(fusion, x, numbers), expected("var", f64(x), ids, count), slack=10)


@pytest.mark.parametrize("kind", KINDS[:3])
@pytest.mark.parametrize("features", [(), (8,)])
@pytest.mark.sweep("features", "kind", one_in=6)
def test_the_sizes_are_known_only_at_run_time(launch, kind, features):
    fusion = rs.fusion(lambda x, numbers, count: rs.max(x, 0, by=by(kind, numbers, count)), dynamic="count")
    kernel = fusion.compile(rs.Spec((None, *features), rs.float32), rs.Spec((None,), rs.int64), 2, target="sm_90a")
    for length, count in [(5, 2), (3000, 700), (900, 1)]:
        x, (ids, numbers) = normal((length, *features)), draw(kind, length, count)
        assert np.array_equal(launch(kernel, x, numbers, count), expected("max", x, ids, count))


@pytest.mark.sweep("kind")
@pytest.mark.parametrize("kind", ["segments", "unsorted"])
@pytest.mark.parametrize(
    ("name", "dtype", "empty"),
    [
        ("sum", np.int64, 0),
        ("xor", np.int32, 0),
        ("max", np.int8, -128),
        ("min", np.uint8, 255),
        ("min", np.int64, 2**63 - 1),
        ("any", bool, False),
        ("all", bool, True),
    ],
)
def test_integers_and_booleans(run, name, dtype, empty, kind):
    x, (ids, numbers) = np.random.default_rng(1).integers(0, 5, (200, 2)).astype(dtype), draw(kind, 200, 90)
    got = run(rs.fusion(lambda x, numbers: getattr(rs, name)(x, 0, by=by(kind, numbers, 90))), x, numbers)
    assert got.dtype == dtype and np.array_equal(got, expected(name, x, ids, 90, empty=empty))


@pytest.mark.parametrize("dtype", [rs.int32, rs.float32])
def test_a_histogram_counts_in_shared_memory(run, dtype):
    fusion = rs.fusion(lambda ids: rs.ones_like(ids, dtype).sum(0, by=rs.groups(ids, 50)))
    ids = draw("unsorted", 9001, 50)[0].astype(np.int32)
    assert np.array_equal(run(fusion, ids), np.bincount(ids[ids >= 0], minlength=50))
    assert "counted in shared memory" in fusion.compile(ids, target="sm_90a").explain()


@pytest.mark.sweep("shape")
@pytest.mark.parametrize("kind", KINDS[:3])
@pytest.mark.parametrize("shape", [(90, 8), (1500,)], ids=str)
def test_a_users_reduction(run, kind, shape):
    def best(x, numbers):
        def combine(a, b):
            return rs.maximum(a[0], b[0]), a[1] + b[1]

        return rs.reduce(combine, (x, rs.ones_like(x, rs.int32)), (-9.0, 0), 0, by=by(kind, numbers, 6))

    x, (ids, numbers) = normal(shape), draw(kind, shape[0], 6, power=6)
    peaks, sizes = run(rs.fusion(best), x, numbers)
    assert np.array_equal(peaks, expected("max", x, ids, 6, empty=-9.0))
    assert np.array_equal(sizes, expected("sum", np.ones(shape, int), ids, 6))


@pytest.mark.slow(one_in=7)
@pytest.mark.parametrize("kind", KINDS[:3])
def test_softmax_and_its_relatives(run, kind):
    x, (ids, numbers) = normal((300, 8), scale=30), draw(kind, 300, 50)
    shares, logs = (run(op, x, 0, by(kind, numbers, 50)) for op in (rs.ops.softmax, rs.ops.log_softmax))
    totals = run(rs.ops.logsumexp, x, 0, by(kind, numbers, 50))
    assert (shares[ids < 0] == 0).all() and (logs[ids < 0] == -np.inf).all()
    for group in range(50):
        own = f64(x)[ids == group]
        assert_close(totals[group], np.logaddexp.reduce(own, 0, initial=-np.inf))
        if len(own):
            assert_close(shares[ids == group], softmax(own, 0), slack=20)
            assert_close(logs[ids == group], own - np.logaddexp.reduce(own, 0), slack=4)


def test_gathers_and_maths_fuse_with_the_totals(run):
    @rs.fusion
    def neighbour_mean(x, weight, source, offsets):
        return rs.tanh(rs.mean(x[source] * weight[:, None], 0, by=rs.segments(offsets))).astype(x.dtype)

    x, weight, (ids, offsets) = normal((30, 16)), normal(100), draw("segments", 100, 10, power=1)
    source = np.arange(100) * 7 % 30
    want = np.tanh(expected("mean", f64(x)[source] * weight[:, None], ids, 10))
    assert_close(run(neighbour_mean, x, weight, source, offsets), want, slack=10)
    assert len(neighbour_mean.compile(x, weight, source, offsets, target="sm_90a").launches) == 1


SCANS = {"cumsum": np.add, "cumprod": np.multiply, "cummax": np.maximum, "logcumsumexp": np.logaddexp}


@pytest.mark.sweep("name", one_in=2)
@pytest.mark.parametrize("name", SCANS)
@pytest.mark.parametrize(("kind", "shape", "step"), [("segments", (5000,), 1), ("sorted", (300, 8), -1)], ids=str)
def test_scans_start_again_in_each_group(run, name, kind, shape, step):
    x, (ids, numbers) = 1 + normal(shape, scale=0.01), draw(kind, shape[0], 20)
    got = run(rs.fusion(lambda x, numbers: getattr(rs, name)(x, 0, step < 0, by=by(kind, numbers, 20))), x, numbers)
    for group in range(20):
        assert_close(got[ids == group], SCANS[name].accumulate(f64(x)[ids == group][::step])[::step], slack=20)
    assert (got[ids < 0] == {"cumsum": 0, "cumprod": 1}.get(name, -np.inf)).all()


def test_a_users_scan(run):
    def smoothed(x, offsets):
        def combine(a, b):
            return a[0] * b[0], a[1] * b[0] + b[1]

        return rs.scan(combine, (rs.full_like(x, 0.5), x), (1.0, 0.0), by=rs.segments(offsets))[1]

    x, offsets = np.ones((2, 6), np.float32), np.array([0, 3, 3, 5, 6])
    assert run(rs.fusion(smoothed), x, offsets).tolist() == [[1, 1.5, 1.75, 1, 1.5, 1]] * 2


def test_sorted_ids_may_end_in_padding(run):
    fusion = rs.fusion(lambda x, ids: x.sum(0, by=rs.groups(ids, 3, sorted=True)))
    assert run(fusion, np.float32([1, 2, 4, 8, 16]), np.array([0, 0, 2, -1, -1])).tolist() == [3, 0, 4]


@pytest.mark.parametrize("kind", KINDS[:3])
@pytest.mark.parametrize(("length", "count"), [(0, 3), (4, 0)])
def test_no_elements_or_no_groups(run, kind, length, count):
    x, (ids, numbers) = normal((length, 2)), draw(kind, length, count)
    fusion = rs.fusion(lambda x, n: [x.max(0, by=by(kind, n, count), keepdims=keeps) for keeps in (False, True)])
    for keepdims, got in enumerate(run(fusion, x, numbers)):
        assert np.array_equal(got, expected("max", x, ids, count, keepdims=keepdims))


@pytest.mark.sweep("name", "length")
@pytest.mark.parametrize("length", [4, 400])
@pytest.mark.parametrize("name", ["sum", "cumsum"])
@pytest.mark.parametrize(
    ("kind", "numbers"),
    [
        ("segments", [0, 3, 2, 4]),
        ("segments", [0, 1, 2, 401]),
        ("segments", [-1, 1, 2, 4]),
        ("sorted", [0, 2, 1, 2]),
        ("sorted", [0, 1, 2, 3]),
        ("unsorted", [0, 3, 1, 2]),
        ("unsorted", [0, -2, 1, 2]),
    ],
    ids=str,
)
def test_bad_offsets_and_ids_are_errors(kind, numbers, name, length):
    """On the simulator only, which also reports any access outside an array."""
    if name == "cumsum" and kind == "unsorted":
        name = "argmax"
    x, numbers = normal((length, 2)), np.repeat(numbers, 1 if kind == "segments" else length // 4)
    fusion = rs.fusion(lambda x, numbers: getattr(rs, name)(x, 0, by=by(kind, numbers, 3)))
    with pytest.raises(rs.Error, match=r"test_groups.py:\d+.* out of range, offsets or sorted ids decrease"):
        fusion.compile(x, numbers, target="sm_90a").simulate(x, numbers)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x, ids: x.sum(0, by=ids), "by= takes rs.segments"),
        (lambda x, ids: x.sum(by=rs.groups(ids, 2)), "needs one axis"),
        (lambda x, ids: x.sum(1, by=rs.groups(ids, 2)), "4 ids for an axis of 3"),
        (lambda x, ids: x.sum(0, by=rs.groups(x, 2)), "must be integers"),
        (lambda x, ids: x.sum(0, by=rs.segments(ids[:, None])), "offsets of groups have one dimension"),
        (lambda x, ids: x.sum(0, by=rs.groups(ids, -1)), "groups takes sizes"),
        (lambda x, ids: x.cumsum(0, by=rs.groups(ids, 2)), "groups with sorted=True"),
    ],
)
def test_mistakes_are_named(body, message):
    with pytest.raises(rs.TraceError, match=message):
        rs.fusion(body).compile(normal((4, 3)), np.zeros(4, np.int64), target="sm_90a")


@pytest.mark.sweep("after", one_in=2)
@pytest.mark.parametrize("after", ["red-expand-groups", "red-segment", "red-outline-kernels", "red-split-domains"])
def test_every_stage_can_be_printed_evaluated_and_resumed(after):
    x, (ids, _) = normal((200, 2)), draw("unsorted", 200, 9)
    kernel = rs.fusion(lambda x, ids: x.sum(0, by=rs.groups(ids, 9))).compile(x, ids, target="sm_90a")
    resumed = rs.compile(kernel.ir(after))
    assert resumed.ptx == kernel.ptx
    assert_close(np.float32(resumed.reference(x, ids)), expected("sum", f64(x), ids, 9))


@pytest.mark.gpu
@pytest.mark.parametrize("kind", KINDS[:3])
def test_a_hundred_runs_give_the_same_bits(kind):
    x, (ids, numbers) = normal((300_000, 16)), draw(kind, 300_000, 500, power=4)
    kernel = rs.fusion(lambda x, numbers: x.sum(0, by=by(kind, numbers, 500))).compile(x, numbers)
    first = kernel(x, numbers)
    assert_close(first, expected("sum", f64(x), ids, 500), slack=10)
    assert all(np.array_equal(kernel(x, numbers), first) for _ in range(99))


@pytest.mark.sweep("length")
@pytest.mark.parametrize("length", [131, 1000, 1001, 1003, 4002])
@pytest.mark.parametrize("kind", ["segments", "sorted"])
def test_runs_of_single_numbers_of_any_length(run, kind, length):
    """They are read as vectors, of which the last may not be whole."""
    x, (ids, numbers) = np.arange(length, dtype=np.float32) % 17 - 8, draw(kind, length, 9)
    fusion = rs.fusion(lambda x, numbers: [rs.sum(x, 0, by=by(kind, numbers, 9)), x.min(0, by=by(kind, numbers, 9))])
    np.testing.assert_array_equal(run(fusion, x, numbers), [expected(name, x, ids, 9) for name in ("sum", "min")])


@pytest.mark.slow(one_in=4)
def test_a_call_has_a_kernel_for_each_usual_size_of_a_group():
    fusion, made = rs.fusion(lambda x, offsets: x.sum(0, by=rs.segments(offsets))), []
    for length, count in [(1001, 20), (1502, 30), (1203, 200), (1600, 210), (1700, 6)]:
        x, (ids, offsets) = np.arange(length, dtype=np.float32) % 17, draw("segments", length, count, power=1)
        np.testing.assert_array_equal(fusion(x, offsets), expected("sum", x, ids, count))
        made.append(fusion.compilations)
    assert made == [1, 1, 2, 2, 3]


def test_values_that_are_repeated_by_a_stride_of_0(run):
    x, ids = np.broadcast_to(np.float32(2), (3,)), np.array([1, 0, 1])
    np.testing.assert_array_equal(run(rs.fusion(lambda x, ids: x.sum(0, by=rs.groups(ids, 4))), x, ids), [2, 4, 0, 0])


@pytest.mark.parametrize(("offsets", "want"), [([0, 1], 3), ([0, 0, 1, 1], 3), ([1, 1], 0)])
def test_the_total_of_segments_goes_back_to_an_axis_of_one_element(run, offsets, want):
    fusion = rs.fusion(lambda x, offsets: x.sum(1, keepdims=True, by=rs.segments(offsets)))
    assert run(fusion, np.full((2, 1), 3, np.float32), np.array(offsets)).tolist() == [[want]] * 2


@pytest.mark.parametrize("kind", ["segments", "sorted", "unsorted"])
@pytest.mark.parametrize("lengths", [(1001, 2, 3), (3, 2, 4, 1001)])
@pytest.mark.parametrize("simulate", ["1", pytest.param("0", marks=pytest.mark.gpu)], ids=["simulator", "gpu"])
def test_lines_shorter_than_a_vector_among_longer_ones(monkeypatch, kind, lengths, simulate):
    monkeypatch.setenv("REDSCHED_SIMULATE", simulate)

    @rs.fusion
    def totals(x, offsets, ids):
        return x.sum(by=rs.segments(offsets) if kind == "segments" else rs.groups(ids, 2, kind == "sorted"))

    for length in lengths:
        x, ids = np.arange(1.0, length + 1), np.minimum(np.arange(length), 1)
        np.testing.assert_array_equal(totals(x, np.array([0, 1, length]), ids), [1, x[1:].sum()])
