"""Several arrays of indices, `x.at[...]`, and the gradients of gathers, scatters and groups."""

import ml_dtypes
import numpy as np
import pytest
from helpers import UFUNCS, assert_close, changed, f64, labels, normal

import redsched as rs

bf16, ALL = ml_dtypes.bfloat16, slice(None)
I, J = np.array([[0, -1, 2], [2, 2, 1]]), np.array([1, -2, 1])  # noqa: E741
KEYS = {
    "one array": lambda i, j: (i,),
    "a later axis": lambda i, j: (ALL, ALL, j),
    "two arrays": lambda i, j: (i, j),
    "arrays apart": lambda i, j: (i, ALL, j),
    "after a slice": lambda i, j: (ALL, i, j),
    "an integer too": lambda i, j: (1, ALL, j),
    "a new axis between": lambda i, j: (ALL, j, None, j),
    "an ellipsis": lambda i, j: (..., j, slice(1, None, 2)),
    "an empty ellipsis between": lambda i, j: (ALL, j, ..., j, ALL),
    "parts of axes": lambda i, j: (slice(1, 3), i, slice(None, None, -2)),
    "no array": lambda i, j: (slice(1, None), -1),
    "everything": lambda i, j: (...,),
}


@pytest.mark.parametrize("name", KEYS)
def test_subscripts_follow_numpy(run, name):
    x = normal((3, 4, 5, 6))
    assert np.array_equal(run(rs.fusion(lambda x, i, j: x[KEYS[name](i, j)] * 1), x, I, J), x[KEYS[name](I, J)])


@pytest.mark.sweep("method")
@pytest.mark.parametrize("method", ["set", "add"])
@pytest.mark.parametrize("name", KEYS)
def test_updates_follow_numpy(run, name, method):
    x, key = normal((3, 4, 5, 6)), KEYS[name](I, J)
    values = normal(x[key].shape, seed=1)
    got = run(rs.fusion(lambda x, i, j, v: getattr(x.at[KEYS[name](i, j)], method)(v)), x, I, J, values)
    assert_close(got, changed(f64(x), key, method, values))


def test_an_index_beside_the_range_of_the_rows_stays_in_its_row(run):
    picked = rs.fusion(lambda x, target: rs.ops.log_softmax(x)[rs.arange(x.shape[0]), target])
    x, target = normal((6, 300)), labels(6, 300)
    assert_close(run(picked, x, target), f64(x)[np.arange(6), target] - np.logaddexp.reduce(f64(x), 1))
    assert len(picked.compile(x, target, target="sm_90a").launches) == 1


def test_one_index_out_of_range_among_several(run):
    x, i, j = np.ones((3, 4), np.float32), np.array([0, 0, -4]), np.array([3, 4, 0])
    assert np.array_equal(run(rs.fusion(lambda x, i, j: x[i, j]), x, i, j), [1, np.nan, np.nan], equal_nan=True)
    with pytest.raises(rs.Error, match="out of range"):
        rs.fusion(lambda x, i, j: (x > 0)[i, j]).compile(x, i, j, target="sm_90a").simulate(x, i, j)


@pytest.mark.parametrize("method", ["set", *UFUNCS])
@pytest.mark.sweep("dtype", "method", one_in=12)
@pytest.mark.parametrize("dtype", [np.float32, bf16, np.int32, np.int8, np.uint8, bool])
@pytest.mark.parametrize(("rows", "count"), [(1, 5), (50, 1), (50, 70), (20, 300), (900, 300)])
def test_indices_that_repeat_or_are_dropped(run, rows, count, dtype, method):
    x, values = (np.random.default_rng(n).integers(0, 4, (n, 8)).astype(dtype) for n in (rows, count))
    index = labels(count, rows + 2) - 1
    is_kept = (index >= 0) & (index < rows)
    got = run(rs.fusion(lambda x, i, v: getattr(x.at[i], method)(v, mode="drop")), x, index, values)
    assert got.dtype == dtype and np.array_equal(got, changed(x, index[is_kept], method, values[is_kept]))


@pytest.mark.parametrize("method", ["set", "add"])
@pytest.mark.parametrize("count", [3, 300])
@pytest.mark.parametrize("bad", [7, -8])
def test_an_index_out_of_range_is_an_error(method, count, bad):
    x, index = np.zeros((7, 2), np.float32), np.append(np.zeros(count, int), bad)
    with pytest.raises(rs.Error, match=r"test_indexing.py:\d+.* out of range"):
        rs.fusion(lambda x, i: getattr(x.at[i], method)(1.0)).compile(x, index, target="sm_90a").simulate(x, index)


@pytest.mark.parametrize("method", ["set", "add"])
@pytest.mark.parametrize("count", [4, 200])
@pytest.mark.sweep("count", "method", one_in=4)
def test_sizes_that_are_known_only_at_run_time(launch, method, count):
    fusion, rows = rs.fusion(lambda x, i, v: getattr(x.at[i], method)(v)), rs.Spec((None, 4), rs.float32)
    kernel = fusion.compile(rows, rs.Spec((None,), rs.int32), rows, target="sm_90a")
    x, index, values = normal((33, 4)), labels(count, 33).astype(np.int32), normal((count, 4), seed=1)
    assert_close(launch(kernel, x, index, values), changed(f64(x), index, method, values))


@rs.fusion
def write_cache(cache, k, weight, slots):
    normed = rs.ops.rms_norm(k, weight)[0]
    low, high = rs.split(normed, 2, -1)
    return cache.at[slots // 16, slots % 16].set(rs.concatenate([-high, low], -1), mode="drop")


def test_a_norm_and_a_write_into_a_paged_cache_are_one_launch(monkeypatch):
    from redsched.simulator.launch import SimulatedExecutor

    monkeypatch.setenv("REDSCHED_SIMULATE", "1")
    launches, simulate = [], SimulatedExecutor._run
    monkeypatch.setattr(SimulatedExecutor, "_run", lambda *args: launches.append(args[2]) or simulate(*args))
    both = normal((500, 2, 16, 4, 128), bf16)
    k, weight, slots = normal((8, 4, 128), bf16, 1), normal(128, bf16, 2), np.array([5, -1, 7999, 16, 17, 5, -1, 300])
    want = both.copy()
    want[:, 0] = write_cache(want[:, 0].copy(), k, weight, slots)
    assert len(launches) == 2 and (want != both).any((2, 3, 4)).sum(0).tolist() == [4, 0]
    launches.clear()
    write_cache(cache := both[:, 0], k, weight, slots, out=cache)
    assert len(launches) == 1 and np.array_equal(both, want)


@pytest.mark.parametrize("slots", [[5, -1, 79, 16, 17, 5, -1, 30], [3]])
def test_queries_keys_and_values_of_a_decoding_step_are_one_launch(monkeypatch, slots):
    from redsched.simulator.launch import SimulatedExecutor

    @rs.fusion
    def step(qkv, weight, slots, keys, values):
        q, k, v = rs.split(qkv.reshape(-1, 10, 128), [6, 8], 1)
        low, high = rs.split(rs.ops.rms_norm(q, weight)[0], 2, -1)
        written = values.at[slots // 16, slots % 16].set(v, mode="drop")
        return rs.concatenate([-high, low], -1), write_cache(keys, k, weight, slots), written

    monkeypatch.setenv("REDSCHED_SIMULATE", "1")
    caches = (normal((5, 16, 2, 128), bf16, seed) for seed in (1, 2))
    arguments = normal((len(slots), 1280), bf16), normal(128, bf16), np.array(slots), *caches
    want = step.compile(*arguments, target="sm_90a").reference(*arguments)
    launches, simulate = [], SimulatedExecutor._run
    monkeypatch.setattr(SimulatedExecutor, "_run", lambda *args: launches.append(args[2]) or simulate(*args))
    for got, right in zip(step(*arguments, out=(None, *arguments[-2:])), want):
        assert_close(got, right)
    assert len(launches) == 1


def test_an_update_in_place_may_read_the_array(run):
    x, i = normal((40, 8)), np.array([3, 9, 3])
    want, total = changed(changed(x, i, "set", x[i + 1] * 2), i - 1, "add", 1), x.sum(0)
    fusion = rs.fusion(lambda x, i: (x.at[i].set(x[i + 1] * 2).at[i - 1].add(1.0), x.sum(0)))
    assert_close(run(fusion, x, i, out=(x, None))[1], f64(total), slack=10)
    assert_close(x, f64(want))


def test_an_update_that_is_used_further(run):
    x, i = normal((6, 40)), np.array([1, 4])
    fusion = rs.fusion(lambda x, i: [y := x.at[i].set(0.0), y.sum(-1), rs.zeros((6, 1), x.dtype).at[i].add(1) + y])
    want = changed(f64(x), i, "set", 0)
    for got, each in zip(run(fusion, x, i), (want, want.sum(-1), want + np.isin(np.arange(6), i)[:, None])):
        assert_close(got, each, slack=4)


def test_an_update_of_totals_may_store_what_is_made_from_them(run):
    def doubled_elsewhere(x, places):
        totals = x.sum(1)
        return totals.at[places].set(2 * totals)

    x, places = labels((40, 64), 9).astype(np.float32), np.roll(np.arange(40), -3)
    assert_close(run(rs.fusion(doubled_elsewhere), x, places), 2 * np.roll(x.sum(1), 3))


def test_filled_arrays_have_numpys_types(run):
    def filled(x, xp=rs):
        return (
            xp.zeros(2),
            xp.ones((1, 2), np.int8),
            xp.full(2, 7),
            xp.full(2, 0.5),
            xp.full_like(x, 2.5),
            xp.ones_like(x),
        )

    x = np.zeros(3, np.int32)
    for got, want in zip(run(rs.fusion(lambda x: filled(x)), x), filled(x, np)):
        assert got.dtype == want.dtype and np.array_equal(got, want)


IDS, OFFSETS = np.array([2, 0, -1, 2, 4, 0, 2, 1, 4, 4] * 15), np.array([3, 3, 60, 61, 140])
DIFFERENTIATED = {
    "an embedding": lambda x, ids, offsets: x[:9][ids.reshape(10, 15)],
    "several indices": lambda x, ids, offsets: x[ids, ids % 3],
    "along an axis": lambda x, ids, offsets: rs.take_along_axis(rs.ops.log_softmax(x.T), ids[:60].reshape(3, 20)),
    **{
        f"{name} by ids": lambda x, ids, offsets, name=name: getattr(rs, name)(x, 0, by=rs.groups(ids, 6))[:3]
        for name in ("sum", "prod", "max", "var")
    },
    "a softmax": lambda x, ids, offsets: rs.ops.softmax(x, 0, rs.segments(offsets)),
    "a logsumexp": lambda x, ids, offsets: rs.ops.logsumexp(x, 0, rs.segments(offsets))[1:],
    "a cumsum": lambda x, ids, offsets: rs.cumsum(x, 0, by=rs.segments(offsets)),
    "a cumprod": lambda x, ids, offsets: rs.cumprod(x, 0, reverse=True, by=rs.segments(offsets)),
    "a cummax": lambda x, ids, offsets: rs.cummax(x, 0, by=rs.segments(offsets))[3:140],
    **{
        f"at {name}": lambda x, ids, offsets, name=name: getattr(x[:7].at[ids], name)(x * 1.01, mode="drop")
        for name in ("set", "add", "max")
    },
    "at two axes": lambda x, ids, offsets: x.reshape(5, 30, 3).at[ids[:9], :, ids[9:18] % 3].min(x[:30, 0] * 0.99),
}


@pytest.mark.parametrize("name", DIFFERENTIATED)
@pytest.mark.sweep("name", one_in=4)
def test_gradients_match_differences(run, name):
    def loss(x, ids, offsets):
        y = DIFFERENTIATED[name](x, ids, offsets)
        return (y * rs.sin(rs.arange(y.size).reshape(y.shape).astype(x.dtype))).sum()

    x = 1 + normal((150, 3), np.float64, scale=0.1)
    gradient = run(rs.fusion(lambda x, ids, offsets: rs.value_and_grad(loss)(x, ids, offsets)[1]), x, IDS, OFFSETS)
    value = rs.fusion(loss).compile(x, IDS, OFFSETS, target="sm_90a").reference
    for direction in (normal(x.shape, np.float64, seed) * 1e-7 for seed in range(3)):
        difference = value(x + direction, IDS, OFFSETS) - value(x - direction, IDS, OFFSETS)
        assert 2 * (gradient * direction).sum() == pytest.approx(difference, rel=1e-4, abs=1e-12)


def test_the_gradient_of_many_logits_is_a_small_store_after_a_dense_kernel():
    gradient = rs.vjp(rs.fusion(lambda logits, tokens: rs.take_along_axis(rs.ops.log_softmax(logits), tokens)))
    specs = rs.Spec((None, 64), rs.bfloat16), rs.Spec((None, 50000), rs.bfloat16), rs.Spec((None, 64), rs.int64)
    plan = gradient.compile(*specs, target="sm_90a").plan
    assert not any(50000 in slot.shape for slot in plan.workspaces)
