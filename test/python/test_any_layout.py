"""Reductions and scans over any axes of any layout, with any schedule that the estimate or a timing may choose."""

import math
import random

import calibrate
import generator
import numpy as np
import pytest
from helpers import assert_close, bf16, f64, normal

import redsched as rs

WORK = [
    lambda x, axes: x.sum(axes),
    lambda x, axes: x - x.mean(axes, keepdims=True),
    lambda x, axes: (x - x.mean(axes, keepdims=True)) * rs.rsqrt(x.var(axes, keepdims=True) + 0.1),
    lambda x, axes: rs.ops.softmax(x, axes[-1]),
    lambda x, axes: rs.cumsum(x, axes[-1]),
    lambda x, axes: rs.cumsum(x - x.max(axes[0], keepdims=True), axes[0], reverse=True),
    lambda x, axes: rs.scan(generator.decayed, (rs.sigmoid(x) * 0.9, x), (1.0, 0.0), axes[0])[1],
    lambda x, axes: x * rs.arange(x.shape[axes[0]]).reshape(-1, *[1] * (x.ndim - 1 - axes[0])) / 8,
    lambda x, axes: x.argmax(axes[0]),
]


def laid_out(array, order):
    """The same elements, whose dimensions lie in memory in that order, and a description with just those strides."""
    array = np.ascontiguousarray(array.transpose(order)).transpose(np.argsort(order))
    return array, rs.Spec(array.shape, array.dtype, [stride // array.itemsize for stride in array.strides])


def draw_case(pick, most):
    shape = [most * 2]
    while not most // 8 <= math.prod(shape) <= most:
        shape = pick.choices([2, 3, 4, 6, 8, 12, 16, 21, 24, 49, 64, 100, 256, 1000], k=pick.choice([2, 3, 3, 4]))
    axes = tuple(sorted(pick.sample(range(len(shape)), pick.randint(1, len(shape) - 1))))
    work, dtype = pick.choice(WORK), pick.choice([bf16, np.float32])
    x, mask = normal(shape, dtype, pick.getrandbits(16)), normal(shape, seed=1) > -1
    orders = [pick.sample(range(len(shape)), len(shape)) for _ in range(2)]
    arrays, specs = zip(laid_out(x, orders[0]), laid_out(mask, pick.choice([orders[0], *orders])))
    is_masked, turned = pick.random() < 0.3, pick.choice([range(len(shape)), *orders])

    def body(x, mask):
        result = work(rs.where(mask, x, 0).astype(rs.float32) if is_masked else x.astype(rs.float32), axes)
        result = result.transpose(*turned) if result.ndim == len(shape) else result
        return result.astype(x.dtype) if result.dtype.is_float else result

    return rs.fusion(body), arrays, specs, math.prod(shape[axis] for axis in axes)


@pytest.mark.parametrize("number", range(150))
@pytest.mark.sweep("number", one_in=10)
def test_generated_layouts_and_schedules(launch, request, first_seed, number):
    pick, on_gpu = random.Random(first_seed + number), request.node.get_closest_marker("gpu")
    fusion, arrays, specs, terms = draw_case(pick, 2**20 if on_gpu else 2**14)
    default = fusion.compile(*specs, target=rs.Target("sm_90a", 114 if on_gpu else 4, 232448, 16))
    expected, lists = default.reference(*arrays), calibrate.variants(default.ir(), 12, pick, shortest=0)
    for schedules in [lists[0], *pick.sample(lists[1:], min(len(lists) - 1, 2))]:
        generator.check(launch(calibrate.compiled(default.ir(), schedules), *arrays), expected, terms)


def test_channels_last_columns_are_counted_as_they_lie(launch):
    x, spec = laid_out(normal((3, 24, 10, 10)), (0, 2, 3, 1))
    kernel = rs.fusion(lambda x: x.var((1, 2, 3))).compile(spec, target="sm_90a")
    assert "vector(4)" in kernel.explain()
    assert "element by element" not in kernel.explain()
    assert_close(launch(kernel, x), f64(x).var((1, 2, 3)), slack=8)


def test_a_batch_invariant_sum_keeps_its_order_in_any_layout(launch):
    total, x = rs.fusion(lambda x: x.sum((1, 2))), normal((3, 24, 100))
    dense, turned = (
        launch(total.compile(spec, target="sm_90a", schedule="batch_invariant=true"), array)
        for array, spec in (laid_out(x, order) for order in [(0, 1, 2), (0, 2, 1)])
    )
    np.testing.assert_array_equal(dense, turned)


def test_a_batch_norm_that_changes_the_layout_moves_whole_vectors(launch):
    x, spec = laid_out(normal((5, 16, 6, 6)), (0, 2, 3, 1))
    kernel = rs.fusion(lambda x: x - x.mean((0, 2, 3), keepdims=True)).compile(spec, target="sm_90a")
    assert "run = 4" in kernel.ir("red-select-schedule")
    assert_close(launch(kernel, x), f64(x) - f64(x).mean((0, 2, 3), keepdims=True), slack=8)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    "choices", ["run=8,unroll=16", "run=2,unroll=2,cluster=3", "run=4,memory=registers,threads=64"]
)
def test_a_scan_down_columns_takes_runs(run, choices, reverse):
    x, step = np.random.default_rng(0).integers(-9, 9, (301, 24), np.int32), -1 if reverse else 1
    got = run(rs.fusion(lambda x: rs.cumsum(x, 0, reverse)), x, schedule=choices)
    np.testing.assert_array_equal(got, x[::step].cumsum(0)[::step])


@pytest.mark.parametrize("stages", ["", ",stages=1", ",stages=2"])
@pytest.mark.parametrize(("shape", "axis"), [((3, 3001), 1), ((700, 16), 0)])
def test_a_cached_row_may_be_replaced_by_its_result(run, shape, axis, stages):
    def centred(x):
        less = x - x.max(axis, keepdims=True)
        return less - (less * less).mean(axis, keepdims=True)

    x, fusion, schedule = normal(shape), rs.fusion(centred), f"memory=cached,threads=32,unroll=4,cluster=0{stages}"
    text = fusion.compile(x, target="sm_90a", schedule=schedule).explain()
    assert "x is left in shared memory" in text
    assert ("3 times" in text) == bool(stages)
    expected = centred(f64(x))
    run(fusion, x, schedule=schedule, out=x)
    assert_close(x, expected, slack=8)


def test_totals_that_are_added_up_again_still_serve_their_own_rows(launch):
    def both(x):
        totals = x.sum(2)
        return x - totals[..., None], totals.sum(0)

    x = normal((6, 5, 200))
    kernel = rs.fusion(both).compile(x, target="sm_90a")
    assert kernel.explain().count("  x is ") == 1
    for got, want in zip(launch(kernel, x), both(f64(x))):
        assert_close(got, want, slack=8)


def test_reductions_share_a_kernel_though_one_names_an_axis_of_one():
    def both(x):
        return x.sum(1), (x * x)[None].sum((0, 2))

    assert len(rs.fusion(both).compile(normal((6, 200)), target="sm_90a").plan.steps) == 1


@pytest.mark.parametrize("memory", ["cached", "ring"])
def test_a_row_that_a_first_sweep_needs_only_for_other_blocks(run, memory):
    """One block has the whole row, so the sweep that sums y does not read x for its scan."""
    x, y = normal((5, 2048)), normal((5, 2048), seed=1)
    fusion = rs.fusion(lambda x, y: x.cumsum(-1) + y.sum(-1, keepdims=True))
    got = run(fusion, x, y, schedule=f"memory={memory},threads=32,cluster=0")
    assert_close(got, f64(x).cumsum(-1) + f64(y).sum(-1, keepdims=True), slack=50)


@pytest.mark.sweep("shape", "dtype", one_in=4)
@pytest.mark.parametrize("shape", [(3, 52, 8), (2, 264, 40), (1, 1000, 72), (5, 16, 200)], ids=str)
@pytest.mark.parametrize("dtype", [bf16, np.float32])
@pytest.mark.parametrize("schedule", ["threads=32,rows_per_block=8", "threads=8,rows_per_block=16,vector=2,spread=2"])
def test_a_transposed_result_goes_through_shared_memory(run, shape, dtype, schedule):
    x, schedule = normal(shape, dtype), f"along=rows,run=4,{schedule}"
    fusion = rs.fusion(lambda x: tuple(each.transpose(0, 2, 1) for each in (x - x.max((0, 1)), x > x.min((0, 1)) / 2)))
    assert "tile of result0" in fusion.compile(x, schedule=schedule, target="sm_90a").ir("red-plan-memory")
    for got, want in zip(run(fusion, x, schedule=schedule), fusion.__wrapped__(x)):
        np.testing.assert_array_equal(got, want)
