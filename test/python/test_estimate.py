"""The estimate of time, and the kernels that it and the passes around it choose."""

import dataclasses
import random
import re
import sys

import calibrate
import numpy as np
import pytest
from helpers import assert_close, bf16, f64, normal

import redsched as rs

SMALL_GPU = dataclasses.replace(rs.Target.named("sm_90a"), sms=4)


def compiled(function, *shapes, dtype=rs.bfloat16, **options):
    return rs.fusion(function).compile(*(rs.Spec(shape, dtype) for shape in shapes), target="sm_90a", **options)


def estimates(kernel):
    return [float(each) for each in re.findall(r"estimate[^:\n]*: ([\d.]+) us, limited by", kernel.explain())]


def test_explain_shows_an_estimate_that_follows_the_bytes_and_the_schedule():
    softmax = lambda x: rs.ops.softmax(x)  # noqa: E731
    (small,), (large,) = (estimates(compiled(softmax, (rows, 4096))) for rows in (8192, 32768))
    floor = 2 * 32768 * 4096 * 2 / 3350e3
    assert floor < large < 1.25 * floor and 3.5 < large / small < 4
    assert estimates(compiled(softmax, (32768, 4096), schedule="vector=1,threads=1024"))[0] > 1.25 * large


def test_a_schedule_that_would_spill_is_replaced():
    def batch_norm(x):
        return (x - x.mean((0, 2), keepdims=True)) * rs.rsqrt(x.var((0, 2), keepdims=True) + 1e-5)

    text = compiled(batch_norm, (256, 64, 3136)).explain()
    assert "for the usual choice" in text and "more than it can have" not in text


def test_a_weighted_sum_over_a_middle_axis_has_wide_loads():
    kernel = compiled(lambda x, w: (x * rs.ops.softmax(w, 1)).sum(1), (4096, 8, 32, 128), (4096, 8, 32, 1))
    weights, total = kernel.plan.steps
    assert "many rows use the same total" in weights.summary and re.search(r"vector\([48]\)", total.summary)


def test_a_mean_of_losses_reads_the_logits_in_one_kernel(run):
    def loss(x, classes):
        shares = rs.ops.log_softmax(x)
        return (rs.take_along_axis(shares, classes[:, None], -1)[:, 0] + (rs.exp(shares) * shares).sum(-1)).mean()

    x, classes = normal((7, 300)), np.arange(7)
    rows, mean = rs.fusion(loss).compile(x, classes, target="sm_90a").plan.steps
    assert 0 in rows.buffers and 0 not in mean.buffers
    shares = f64(x) - np.log(np.exp(f64(x)).sum(-1, keepdims=True))
    assert_close(
        run(rs.fusion(loss), x, classes), (shares.diagonal() + (np.exp(shares) * shares).sum(-1)).mean(), slack=4
    )


@rs.fusion
def nearest(points, centres):
    distances = ((points[:, None] - centres) ** 2).sum(-1)
    return distances.argmin(-1), rs.exp(-distances).mean(-1)


@pytest.mark.parametrize("rows, count, width", [(70, 9, 3), (33, 64, 8)])
def test_a_small_reduction_inside_a_large_one_needs_no_workspace(run, rows, count, width):
    specs = rs.Spec((200_000, width), rs.float32), rs.Spec((count, width), rs.float32)
    assert not nearest.compile(*specs, target="sm_90a").plan.workspaces
    points, centres = normal((rows, width)), normal((count, width), np.float32, 1)
    distances = ((f64(points)[:, None] - f64(centres)) ** 2).sum(-1)
    places, density = run(nearest, points, centres)
    assert (places == distances.argmin(-1)).all()
    assert_close(density, np.exp(-distances).mean(-1), slack=16)


@rs.fusion
def prefix_sum(x, lengths):
    return rs.where(rs.arange(x.shape[-1]) < lengths[:, None], x, 0).sum(-1)


@pytest.mark.parametrize("schedule", ["memory=registers", "memory=streamed,unroll=2"])
@pytest.mark.parametrize("width", [1024, 1003])
def test_a_mask_on_the_index_skips_loads(run, schedule, width):
    x, lengths = normal((6, width)), np.array([0, 1, 500, width, 2**40, -5])
    assert (
        "only where its mask needs it" in prefix_sum.compile(x, lengths, target="sm_90a", schedule=schedule).explain()
    )
    want = np.where(np.arange(width) < lengths[:, None], f64(x), 0).sum(-1)
    assert_close(run(prefix_sum, x, lengths, schedule=schedule), want, slack=16)


def adaptive_backward(dy, x):
    return dy - (dy * x).mean(-1, keepdims=True), (dy * x).sum(1), dy.sum(1), (dy + x).sum((0, 1))


def test_partials_for_each_sample_let_one_kernel_read_the_inputs():
    first, *others = compiled(adaptive_backward, *[(32, 1024, 1152)] * 2).plan.steps
    assert "kept in registers by resident blocks" in first.summary
    assert not any({0, 1} & set(step.buffers) for step in others)


@pytest.fixture
def partials_for_groups(monkeypatch):
    """Keeps them even where the arrays are too small for the estimate to choose that."""
    segment = sys.modules["redsched.passes.segment"]
    monkeypatch.setattr(segment, "_fastest_partials", lambda op, target: segment.Riding.GROUPS_TOO)
    monkeypatch.setattr("redsched.driver.cache.load", lambda key: None)
    monkeypatch.setattr("redsched.driver.cache.store", lambda key, entry: None)


def test_a_total_over_all_groups_keeps_its_leading_axis_of_one(run, partials_for_groups):
    def totals(x):
        return x - x.mean(-1, keepdims=True), x.sum(1), (x * x).reshape(1, -1, 256).sum(1)

    x = normal((3, 10, 256))
    for got, want in zip(run(rs.fusion(totals), x, target=SMALL_GPU), totals(f64(x))):
        assert_close(got, want, slack=16)


@pytest.mark.parametrize("samples, rows", [(3, 40), (70, 5)], ids=["blocks share a sample", "a block for each sample"])
def test_partials_for_each_sample(run, partials_for_groups, samples, rows):
    dy, x = normal((samples, rows, 256)), normal((samples, rows, 256), np.float32, 1)
    for got, want in zip(
        run(rs.fusion(adaptive_backward), dy, x, target=SMALL_GPU), adaptive_backward(f64(dy), f64(x))
    ):
        assert_close(got, want, slack=16)


@pytest.mark.parametrize("schedule", [None, "threads=4,cluster=0", "spread=4,threads=2,vector=8,rows_per_block=8"])
def test_the_variance_of_16_bit_columns_survives_an_outlier_at_the_top(run, schedule):
    x = (normal((3000, 64)) + 30).astype(bf16)
    x[0, 0], x[1, 1], x[:, 2] = 3000, np.inf, 7
    got = run(rs.fusion(lambda x: x.astype(rs.float32).var(0)), x, schedule=schedule)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(got, f64(x).var(0), rtol=2e-4)


@pytest.mark.parametrize("width, is_unrolled", [(128, True), (129, False)])
def test_only_short_reductions_are_unrolled(width, is_unrolled):
    kernel = compiled(lambda x, y: (x[:, None] * y).sum(-1), (6, width), (5, width), dtype=rs.float32)
    assert ("inner = " in kernel.ir("red-unroll-reductions")) == is_unrolled


def test_a_sum_over_samples_and_pixels_goes_over_the_pixels_first(run):
    total, x, scales = rs.fusion(lambda x, s: (x * s[:, None]).sum((0, 1))), normal((3, 64, 16)), normal((3, 16))
    assert total.compile(x, scales, target="sm_90a").ir("red-stage-reductions").count('"red.reduce"') == 2
    assert_close(run(total, x, scales), (f64(x) * f64(scales)[:, None]).sum((0, 1)), slack=16)


def test_a_result_beside_a_reduction_down_columns_is_stored_the_same_way(run):
    both, x = rs.fusion(lambda x: (x - x.mean(0), x * 2)), normal((40, 24))
    assert "red.columns = {store1 = array<i64: 0>}" in both.compile(x, target="sm_90a").ir("red-segment")
    for got, want in zip(run(both, x), (f64(x) - f64(x).mean(0), f64(x) * 2)):
        assert_close(got, want, slack=4)


def test_the_estimate_agrees_with_the_kept_timings(first_seed):
    lines = random.Random(first_seed).sample(calibrate.read(calibrate.TIMINGS), 80)
    samples = [each for line in lines for each in calibrate.samples_of(line)]
    error, regret = calibrate.quality(samples, calibrate.estimates(samples))
    assert error < 0.18
    assert regret < 1.18


def test_a_card_with_faster_memory_has_a_shorter_estimate():
    fusion, spec = rs.fusion(lambda x: x.sum(-1)), rs.Spec((8192, 8192), rs.float32)
    cards = [rs.Target.of_device(90, 132, 232448, 16, 2048, speed) for speed in (3352, 4814)]
    slow, fast = (
        float(re.search(r"estimate: (\S+)", fusion.compile(spec, target=each).explain())[1]) for each in cards
    )
    assert cards[0] == rs.Target.named("sm_90a")
    assert 1.25 < slow / fast < 1.45
