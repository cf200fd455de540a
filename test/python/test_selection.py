"""`topk` and `cutoff`, and the samplers and the router that are written with them."""

import re

import ml_dtypes
import numpy as np
import pytest
from helpers import assert_close, bf16, f64, labels, normal, softmax

import redsched as rs
from redsched.ops import route, sample, top_k_top_p


def awkward(width, dtype=np.float32):
    """Rows that are random, full of ties, constant, sorted, nearly all masked, and with NaN, infinities and zeros."""
    x = normal((6, width))
    x[1], x[2], x[3], x[4, 2:] = np.round(x[1]), -1.5, np.sort(x[3]), -np.inf
    x[5] = np.random.default_rng(0).choice([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40], width)
    return x.astype(dtype) if np.dtype(dtype).kind != "i" else np.nan_to_num(x * 3).clip(-100, 100).astype(dtype)


def best_first(row, largest=True):
    sign = -1 if largest else 1
    return sorted(range(len(row)), key=lambda at: (sign * np.isnan(row[at]), sign * np.nan_to_num(row[at]), at))


@rs.fusion
def best(x, k, axis=-1, largest=True):
    return rs.topk(x, k, axis, largest)


@pytest.mark.slow(one_in=4)
def test_reported_cases(run):
    assert run(best, np.float32([0.25, 0.125, 0.375, 0.25]), 2)[1].tolist() == [2, 0]
    assert run(best, np.float32([-np.inf, 2, -np.inf, -np.inf]), 3)[1].tolist() == [1, 0, 2]
    assert_close(run(top_k_top_p, np.log(np.float32([[1, 4, 1, 2]])), p=0.76), [[0.125, 0.5, 0.125, 0.25]])
    kept = run(top_k_top_p, normal((3, 5)), k=np.array([0, 1, 6])) > 0
    assert kept.sum(-1).tolist() == [5, 1, 5]


@pytest.mark.parametrize(
    ("width", "k", "dtype", "largest", "schedule"),
    [
        (7, 7, np.float32, True, ""),
        (256, 8, bf16, True, ""),
        (100, 3, np.int32, False, ""),
        (100, 1, np.float64, False, ""),
        (3001, 4, np.float32, True, "cluster=3"),
        (200, 33, np.float16, False, ""),
        (2100, 50, np.float32, True, "cluster=2"),
        (1500, 20, np.int8, True, ""),
        pytest.param(1100, 1024, np.float32, True, "", marks=pytest.mark.slow),
        (9, 0, np.float32, True, ""),
    ],
)
@pytest.mark.sweep("width", "k", "dtype", "largest", "schedule", one_in=3)
def test_topk(run, width, k, dtype, largest, schedule):
    x = awkward(width, dtype)
    values, places = run(best, x, k, -1, largest, schedule=schedule)
    assert places.tolist() == [best_first(row, largest)[:k] for row in f64(x)]
    np.testing.assert_array_equal(f64(values), np.take_along_axis(f64(x), places, -1))


@pytest.mark.parametrize(("width", "k"), [(60, 3), (60, 17), pytest.param(5000, 4096, marks=pytest.mark.slow)])
def test_an_unsorted_topk_has_the_same_elements(run, width, k):
    x = awkward(width)
    values, places = run(rs.fusion(lambda x: rs.topk(x, k, sorted=False)), x)
    assert np.sort(places).tolist() == [sorted(best_first(row)[:k]) for row in f64(x)]
    np.testing.assert_array_equal(values, np.take_along_axis(x, places, -1))


def test_a_topk_has_no_workspace_of_the_size_of_its_input():
    fusion = rs.fusion(lambda x: rs.topk(x, 2048, sorted=False))
    kernel = fusion.compile(rs.Spec((4, 16384), rs.float32), target="sm_90a")
    assert all(np.prod(slot.shape) <= 4 * 2048 for slot in kernel.plan.workspaces)


@pytest.mark.slow(one_in=4)
@pytest.mark.parametrize(
    ("width", "k", "dtype", "largest", "is_sorted"),
    [(2600, 9, np.float32, True, True), (5120, 20, bf16, False, True), (5001, 17, np.int32, True, False)],
)
def test_a_topk_of_many_long_rows_looks_only_at_the_best_chunks(launch, width, k, dtype, largest, is_sorted):
    fusion, x = rs.fusion(lambda x: rs.topk(x, k, -1, largest, is_sorted)[1]), awkward(width, dtype)
    text = fusion.compile(rs.Spec((None, width), dtype), target="sm_90a").ir()
    kernel = rs.compile(re.sub(r"red.batch = \d+", "red.batch = 8192", text))
    assert "a top-k looks at these again" in kernel.ir("red-expand-selection")
    x[0, -1] = 99 if largest else -99
    want = [best_first(row, largest)[:k] for row in f64(x)]
    assert launch(kernel, x).tolist() == (want if is_sorted else list(map(sorted, want)))


@pytest.mark.parametrize("k", [3, 20])
def test_topk_along_the_first_axis(run, k):
    x = awkward(90).T.copy()
    assert run(best, x, k, 0)[1].T.tolist() == [best_first(row)[:k] for row in f64(x.T)]


@pytest.mark.parametrize(("k", "cause"), [(4097, "from 0 to 4096.*rs.cutoff"), (9, "9 elements from an axis of 8")])
def test_topk_refuses(k, cause):
    with pytest.raises(rs.TraceError, match=cause):
        best.compile(normal((2, 8)), k, target="sm_90a")


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    ("width", "dtype", "schedule"),
    [
        (50, np.float32, ""),
        (300, bf16, ""),
        (1100, np.float32, ""),
        (3001, bf16, "cluster=3"),
        (2048, np.float32, "cluster=2,memory=ring"),
        (1030, np.float64, ""),
        (1030, np.int64, ""),
        (2000, np.float32, "spread=2"),
    ],
)
@pytest.mark.sweep("width", "dtype", "schedule", one_in=4)
def test_cutoff(run, width, dtype, schedule, is_weighted):
    x, weights = awkward(width, dtype), (labels((6, width), 5) - 1).astype(np.float32) / 4
    amounts = np.array([width // 9, 17, 1e9, 0, 3, width // 5], np.float32)
    found = rs.fusion(lambda x, amounts, weights: rs.cutoff(x, amounts, weights if is_weighted else None))
    want = []
    for row, amount, own in zip(f64(x), amounts, weights.clip(0) if is_weighted else np.ones(x.shape)):
        order = best_first(row)
        want.append(row[order[min(width - 1, np.searchsorted(own[order].cumsum(), amount))]])
    np.testing.assert_array_equal(f64(run(found, x, amounts, weights, schedule=schedule)), want)


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int64])
def test_amounts_at_the_ends_of_the_weights(run, dtype):
    """The ends of the row have no weight. Amounts of 0 and above the total give them all the same."""
    x, amounts = np.arange(1100, dtype=np.float32), np.array([-np.inf, 0, 1e-9, 2**30, 2**30 * 900.0, 1e12, np.nan])
    weights = np.where((x >= 100) & (x < 1000), 2**30, -1).astype(dtype)
    found = rs.fusion(lambda x, amounts, weights: rs.cutoff(rs.broadcast_to(x, (7, 1100)), amounts, weights))
    assert run(found, x, amounts, weights).tolist() == [1099, 1099, 999, 999, 100, 0, 0]


def filtered(x, k=0, p=1.0, min_p=0.0, temperature=1.0):
    rows = []
    for row, *options in zip(f64(x), *(np.broadcast_to(each, len(x)) for each in (k, p, min_p, temperature))):
        row, falling = row / options[3], np.sort(row / options[3])[::-1]
        row = np.where(row >= falling[min(options[0] or len(row), len(row)) - 1], row, -np.inf)
        crossing = np.searchsorted(np.sort(softmax(row))[::-1].cumsum(), options[1]) if options[1] < 1 else -1
        row = np.where((row >= falling[crossing]) & (np.exp(row - row.max()) >= options[2]), row, -np.inf)
        rows.append(softmax(row))
    return np.array(rows)


@pytest.mark.parametrize("width", [90, 2500])
@pytest.mark.parametrize(
    "options",
    [
        {"p": 0.9},
        {"k": 50},
        {"min_p": 0.05, "temperature": 0.7},
        {"k": np.array([0, 1, 40, 7, 9999]), "p": np.float32([0.5, 0.3, 1, 0, 0.9]), "temperature": 1.3},
    ],
    ids=["p", "k", "min_p", "each row"],
)
@pytest.mark.sweep("options", "width", one_in=4)
def test_top_k_top_p(run, width, options):
    x = awkward(width)[:5] * 2
    got, want = run(top_k_top_p, x, **options), filtered(x, **options)
    np.testing.assert_array_equal(got > 0, want > 0)
    assert_close(got, want)


@pytest.mark.parametrize(("width", "rows"), [(12, 2000), (1100, 240)])
@pytest.mark.parametrize("options", [{}, {"p": 0.8, "temperature": 1.5}], ids=["plain", "filtered"])
@pytest.mark.sweep("options", "width", "rows", one_in=4)
def test_draws_follow_the_probabilities(run, width, rows, options):
    row = np.full(width, -np.inf, np.float32)
    row[[0, 1, 5, width // 2, width - 2, width - 1]] = [0.3, 1, 0, 0.8, -0.5, 0.5]
    counts = np.bincount(run(sample, np.tile(row, (rows, 1)), 11, **options), minlength=width)
    expected = filtered(row[None], **options)[0] * rows
    assert not counts[expected == 0].any()
    chi_squared = ((counts - expected)[expected > 0] ** 2 / expected[expected > 0]).sum()
    assert chi_squared < 20.5  # which 5 degrees of freedom pass 999 times in 1000


@pytest.mark.parametrize("width", [40, 1300])
@pytest.mark.parametrize("options", [{}, {"p": 0.7}], ids=["plain", "filtered"])
@pytest.mark.sweep("width", one_in=2)
def test_temperature_zero_is_argmax(run, width, options):
    x = awkward(width)[:5]
    assert run(sample, x, 3, temperature=0.0, **options).tolist() == x.argmax(-1).tolist()


@pytest.mark.parametrize("options", [{}, {"p": 0.7}, {"k": 3, "min_p": 0.1}], ids=["plain", "p", "k"])
@pytest.mark.sweep("options", one_in=3)
def test_a_row_that_is_not_finite_gives_one_of_its_maxima(run, options):
    x = normal((4, 1300))
    x[0, [700, 900]], x[1, [20, 800, 1299]], x[2], x[3, 1299] = np.inf, (np.inf, np.nan, np.nan), -np.inf, np.nan
    drawn = run(sample, np.repeat(x, 12, 0), 3, **options).reshape(4, 12)
    assert [set(each) for each in drawn[[0, 1, 3]]] == [{700, 900}, {800, 1299}, {1299}]
    assert 0 <= drawn[2].min() < drawn[2].max() < 1300


@pytest.mark.parametrize("width", [4096, 5003])
def test_a_length_mask_skips_the_reads_of_a_long_top_k(run, width):
    x, lengths = normal((3, width)), np.int32([width, 1500, 70])
    fusion = rs.fusion(lambda x, n: rs.topk(rs.where(rs.arange(x.shape[1]) < n[:, None], x, -np.inf), 64)[1])
    text = fusion.compile(x, lengths, target="sm_90a").explain()
    assert re.search("x is left in shared memory by its first sweep.* only where its mask needs it", text)
    want = np.argsort(-np.where(np.arange(width) < lengths[:, None], x, -np.inf), kind="stable")[:, :64]
    assert run(fusion, x, lengths).tolist() == want.tolist()


@pytest.mark.parametrize("width", [40, 1300])
@pytest.mark.sweep("width", one_in=2)
def test_a_row_with_its_own_seed_ignores_its_batch(run, width):
    x, seeds = normal((7, width)), np.arange(7) + 100
    together = run(sample, x, seeds, p=0.95)
    assert run(sample, x[[5, 2]], seeds[[5, 2]], p=0.95).tolist() == together[[5, 2]].tolist()


def test_changing_the_options_compiles_nothing():
    x = normal((2, 64))
    first = sample(x, 1, k=5, p=0.9, temperature=1.0), sample.compilations
    draws = {tuple(sample(x, 1, offset, k=9 + offset, p=1 - offset / 9, temperature=2.0)) for offset in range(3)}
    assert len(draws | {tuple(first[0])}) > 1
    assert sample.compilations == first[1]


@pytest.mark.slow
def test_widths_that_keep_changing():
    for width in (*range(1020, 1034), 1152, 1153, 3):
        x = normal((2, width), seed=width)
        assert sample(x, 1, k=3, temperature=0.0).tolist() == x.argmax(-1).tolist()
        assert_close(top_k_top_p(x, p=0.5), filtered(x, p=0.5))
        assert best(x, 3)[1].tolist() == np.argsort(-x)[:, :3].tolist()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"renormalize": False},
        {"scoring": "sigmoid", "bias": normal(64, seed=1)},
        {"scoring": "sigmoid", "bias": normal(64, seed=1), "groups": 8, "top_groups": 3, "renormalize": False},
    ],
    ids=["softmax", "as it is", "bias", "groups"],
)
def test_route(run, options):
    x = normal((9, 64))
    scores = 1 / (1 + np.exp(-f64(x))) if "scoring" in options else softmax(x)
    ranked = scores + options.get("bias", 0)
    if "groups" in options:
        of_groups = np.sort(ranked.reshape(9, 8, 8))[..., -2:].sum(-1)
        ranked = np.where(np.repeat(of_groups >= np.sort(of_groups)[:, -3:-2], 8, -1), ranked, -np.inf)
    weights, experts = run(route, x, 6, **options)
    assert_close(experts, np.argsort(-ranked)[:, :6])
    want = np.take_along_axis(scores, experts, -1)
    assert_close(weights, want / want.sum(-1, keepdims=True) if options.get("renormalize", True) else want)
    if "groups" not in options:
        assert len(route.compile(x, 6, target="sm_90a", **options).launches_for(x, 6, **options)) == 1


@pytest.mark.parametrize("k", [10, 16])
def test_more_experts_are_normalised_in_the_same_launch(run, k):
    x = normal((3, 64))
    assert_close(run(route, x, k)[0], softmax(-np.sort(-x)[:, :k]))
    assert len(route.compile(x, k, target="sm_90a").launches_for(x, k)) == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float16, bf16, np.float64])
@pytest.mark.sweep("dtype", one_in=4)
def test_a_cutoff_is_exact_on_both_sides_of_the_finer_bins(run, dtype):
    """The maximum decides where they begin, and the largest floats and NaN leave no room for them."""
    largest, steps = float(ml_dtypes.finfo(dtype).max), np.geomspace(1, 2.0**-12, 1100)
    peaks = [12.0, 8.0, 1e-3, -1e-3, largest, min(largest, 2.0**68), min(largest, 2.0**70), -largest, 12.0, 12.0]
    x = np.array([peak * steps for peak in peaks]).astype(dtype)
    x[-2, 5], x[-1, 5] = np.nan, np.inf
    ranks = (1, 54, 146, 238, 400, 1100)
    x, k = np.repeat(x, len(ranks), 0), np.tile(ranks, len(x))
    got = run(rs.fusion(lambda x, k: (rs.cutoff(x, k), rs.topk(x, 150, largest=False)[0][:, -1])), x, k)
    rising = np.sort(x.astype(np.float64))
    for result, want in zip(got, (rising[range(len(x)), -k], rising[:, 149])):
        np.testing.assert_array_equal(result.astype(np.float64), want)


def kept(x, k):
    return x >= rs.cutoff(x, k, keepdims=True)


def standardised(losses):
    return (losses - losses.mean()) / losses.var() ** 0.5


@pytest.mark.parametrize(
    ("width", "function", "plain"),
    [
        (1100, lambda x: kept(x, 50).sum(0), lambda x, top: (x >= top[:, 49:50]).sum(0)),
        (64, lambda x: kept(x, 20).sum(0), lambda x, top: (x >= top[:, 19:20]).sum(0)),
        (1100, lambda x: rs.cutoff(x, 50).mean(), lambda x, top: top[:, 49].mean()),
        (64, lambda x: rs.cutoff(x, 20).mean(), lambda x, top: top[:, 19].mean()),
        (64, lambda x: rs.topk(x, 2)[0].sum(0), lambda x, top: top[:, :2].sum(0)),
        (64, lambda x: rs.topk(x, 8)[0].cumsum(-1), lambda x, top: top[:, :8].cumsum(-1)),
        (64, lambda x: route(x, 8)[0].mean(0), lambda x, top: softmax(top[:, :8]).mean(0)),
        (
            64,
            lambda x: (rs.topk(x, 8)[1][..., None] == rs.arange(64)).sum((0, 1)),
            lambda x, top: (x >= top[:, 7:8]).sum(0),
        ),
        (
            300,
            lambda x: rs.topk(rs.ops.logsumexp(x), 3)[0].sum(),
            lambda x, top: np.sort(np.log(np.exp(x).sum(-1)))[-3:].sum(),
        ),
        (
            300,
            lambda x: abs(standardised(rs.ops.logsumexp(x))).max(),
            lambda x, top: abs(standardised(np.log(np.exp(x).sum(-1)))).max(),
        ),
    ],
)
@pytest.mark.sweep("width", "function", "plain", one_in=3)
def test_other_work_after_a_chain_of_totals_takes_one_more_launch(run, width, function, plain):
    x, fusion = normal((5, width)), rs.fusion(function)
    np.testing.assert_allclose(run(fusion, x), plain(f64(x), -np.sort(-f64(x))), rtol=1e-4)
    assert len(fusion.compile(x, target="sm_90a").launches_for(x)) == 2


def test_a_top_k_of_a_top_k_is_not_cut_at_every_step(run):
    x, fusion = normal((5, 64)), rs.fusion(lambda x: rs.topk(rs.topk(x, 8)[0], 6, largest=False)[0])
    np.testing.assert_array_equal(run(fusion, x), np.sort(x)[:, -8:-2])
    steps = fusion.compile(x, target="sm_90a").plan.steps
    assert len(steps) <= 3 and steps[0].summary.count("goes through memory") == 1


def test_a_top_k_meets_the_cutoff_of_a_short_row(run):
    """That cutoff is made of many steps which share their operands, so it has too many paths to walk one by one."""
    x = normal((5, 12))
    top = -np.sort(-f64(x))
    got = run(rs.fusion(lambda x: rs.cutoff(x, 3) * rs.topk(x, 2)[0].sum(-1)), x)
    assert_close(got, top[:, 2] * top[:, :2].sum(-1))
