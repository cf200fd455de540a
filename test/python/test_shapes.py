"""Reductions of any size and along any axes: rings, the grid, other axes, blocks of a row, and run-time widths."""

import dataclasses

import helpers
import ml_dtypes
import numpy as np
import pytest
from helpers import assert_close, bf16, f64, labels, normal

import redsched as rs
from redsched import Schedule

SMALL_GPU = dataclasses.replace(rs.Target.named("sm_90a"), sms=6, max_cluster=2)

total = rs.fusion(lambda x, axis=-1: x.astype(rs.float32).sum(axis))


@rs.fusion
def moments(x, axis=-1):
    z = x.astype(x.dtype.compute)
    return z.mean(axis), z.var(axis), z.max(axis)


def check_moments(run, x, axis=-1, **options):
    for got, want in zip(run(moments, x, axis, **options), (f64(x).mean(axis), f64(x).var(axis), f64(x).max(axis))):
        assert_close(got, want, slack=2)


@pytest.mark.parametrize("dtype", [bf16, np.float32, np.float64])
@pytest.mark.parametrize("width", [100, 4096, 40000, 65536 + 7, 65536 + 8])
@pytest.mark.sweep("dtype")
def test_a_ring_streams_any_width(run, width, dtype):
    x, schedule = normal((3, width), dtype) + dtype(1), Schedule(memory="ring", cluster=0)
    assert "cp.async.bulk" in total.compile(x, schedule=schedule, target="sm_90a").ptx
    check_moments(run, x, schedule=schedule)


@pytest.mark.parametrize("stages", [1, 2, 5])
@pytest.mark.parametrize("cluster", [0, 3])
def test_a_ring_with_several_inputs_and_sweeps(run, stages, cluster):
    dy, y = normal((3, 9001), bf16), normal((3, 9002), np.float32, 1)[:, 1:]
    schedule = Schedule(memory="ring", stages=stages, cluster=cluster, threads=64, unroll=2, rows_per_block=2)
    dx = run(rs.ops.softmax_backward, dy, y, schedule=schedule)
    assert_close(dx, f64(y) * (f64(dy) - (f64(dy) * f64(y)).sum(-1, keepdims=True)), slack=2)


@pytest.mark.parametrize("width", [2**20 + 7, 2**20 + 8])
def test_tma_can_be_forced_either_way(width):
    spec = rs.Spec((8192, width), rs.float32)
    for tma in (False, True):
        assert ("cp.async.bulk" in total.compile(spec, schedule=Schedule(tma=tma), target="sm_90a").ptx) == tma


def test_a_row_too_long_for_a_cluster_takes_one_sweep_for_its_statistics():
    spec, vector = rs.Spec((4096, 4_000_000), rs.bfloat16), rs.Spec((4_000_000,), rs.bfloat16)
    assert "sweeps: sum, m2, max\n" in moments.compile(spec, target="sm_90a").explain()
    assert "sweeps: sum, m2; then store" in rs.ops.layer_norm.compile(spec, vector, vector, target="sm_90a").explain()
    assert "sweeps: max_sum_exp\n" in rs.ops.logsumexp.compile(spec, target="sm_90a").explain()


@pytest.mark.parametrize("schedule", [None, Schedule(threads=32, cluster=0), Schedule(cluster=7)], ids=str)
def test_running_variance_does_not_cancel(run, schedule):
    x = np.stack([1000 + normal(20001) / 256, np.arange(20001, dtype="f4") * 1e3, np.full(20001, 3, "f4")])
    x[1, 0] = -1e9
    np.testing.assert_allclose(run(moments, x, schedule=schedule)[1], f64(x).var(-1), rtol=2e-6)
    x[0, 5], x[1], x[2, 7] = np.inf, 8.5e37, np.nan
    y, mean, _ = run(rs.ops.layer_norm, x, None, None, schedule=schedule)
    assert np.isnan(y[[0, 2]]).all() and not y[1].any() and mean[0] == np.inf


@pytest.mark.parametrize("memory", [None, "streamed", "ring"])
@pytest.mark.parametrize("rows", [1, 3, 7])
@pytest.mark.sweep("rows")
def test_few_rows_are_spread_over_the_grid(run, rows, memory):
    x, classes = normal((rows, 70001)), labels(rows, 70001)
    schedule = Schedule(memory=memory, cooperative=True if rows > 4 else None)
    options = {"target": SMALL_GPU, "schedule": schedule, "label_smoothing": 0.1}
    (launch,) = rs.ops.cross_entropy_with_grad.compile(x, classes, **options).launches
    assert launch.cooperative and launch.grid[1] > 1
    results = run(rs.ops.cross_entropy_with_grad, x, classes, **options)
    for got, want in zip(results, helpers.cross_entropy(x, classes, label_smoothing=0.1)):
        assert_close(got, want, slack=2)


def test_a_row_too_long_for_a_cluster_can_stay_on_chip_across_the_grid(run):
    gpu, x = dataclasses.replace(SMALL_GPU, sms=8), normal((5, 150001))
    text = rs.ops.softmax.compile(x, target=gpu).explain()
    assert "cooperative" in text and "x is brought into shared memory" in text
    assert_close(run(rs.ops.softmax, x, target=gpu), helpers.softmax(x))


def test_a_reduction_over_the_grid_has_no_floating_point_atomics():
    x = normal((300, 1000))
    kernel = total.compile(x, None, target=SMALL_GPU)
    assert kernel.launches[0].cooperative
    assert "atom." not in kernel.ptx and "add.f32 [" not in kernel.ptx
    assert len({kernel.simulate(x, seed=seed).tobytes() for seed in range(3)}) == 1
    assert_close(kernel.simulate(x), f64(x).sum(), slack=8)


@pytest.mark.parametrize("dtype", [bf16, np.float32, np.float64])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((1000, 256), 0), ((3, 5000), 0), ((777, 33), 0), ((6, 200, 24), 1), ((9, 500, 3), 1), ((40000, 8), 0)],
)
@pytest.mark.sweep("dtype")
def test_other_axes(run, shape, axis, dtype):
    x = normal(shape, dtype)
    check_moments(run, x + dtype(2), axis, target=SMALL_GPU)
    assert_close(run(rs.ops.softmax, x, axis), helpers.softmax(x, axis))
    assert_close(run(rs.fusion(lambda x: x.argmin(axis)), x), f64(x).argmin(axis))


def test_column_sums_with_an_epilogue_take_wide_loads(run):
    x, bias = normal((500, 1024), bf16), normal(1024, bf16, 1)
    columns = rs.fusion(lambda x, bias: rs.tanh(x.sum(0) / 20) + bias)
    kernel = columns.compile(x, bias, target="sm_90a")
    assert len(kernel.launches) == 1 and "element by element" not in kernel.explain()
    assert_close(run(columns, x, bias), np.tanh(f64(x).sum(0) / 20) + f64(bias))


@pytest.mark.parametrize("side", [7, 8])
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("norm", ["batch", "instance", "group"])
@pytest.mark.sweep("side")
def test_norm_statistics_in_both_channel_layouts(run, norm, channels_last, side):
    x = normal((5, side, side, 32), bf16).transpose(0, 3, 1, 2) if channels_last else normal((5, 32, side, side), bf16)
    weight = normal(32, np.float32, 1)

    def normalise(x, weight):
        axes = {"batch": (0, 2, 3), "instance": (2, 3), "group": (2, 3, 4)}[norm]
        z = x.reshape(5, 4, 8, side, side) if norm == "group" else x
        mean, variance = z.mean(axes, keepdims=True), z.var(axes, keepdims=True)
        return ((z - mean) / (variance + 1e-5) ** 0.5).reshape(x.shape) * weight[:, None, None], mean, variance

    has_many_short_pieces = (norm, channels_last, side) == ("group", True, 8)  # which are reduced in stages
    assert (len(rs.fusion(normalise).compile(x, weight, target="sm_90a").launches) > 1) == has_many_short_pieces
    for got, want in zip(run(rs.fusion(normalise), x, weight), normalise(f64(x), f64(weight))):
        assert_close(got, want, slack=2)


@rs.fusion
def add_norm_quantise(x, residual, weight, block=128):
    z = x.astype(rs.float32) + residual
    y = (z * rs.rsqrt(rs.mean(z * z, axis=-1, keepdims=True) + 1e-6) * weight).reshape(x.shape[0], -1, block)
    scale = rs.max(rs.abs(y), axis=-1, keepdims=True) / 448
    return (y / scale).reshape(x.shape).astype(rs.float8_e4m3fn), scale[..., 0], z.astype(x.dtype)


@pytest.mark.parametrize(("width", "block"), [(128, 128), (384, 128), (7168, 128), (65536, 128), (1024, 4), (960, 32)])
def test_a_scale_for_each_block_of_a_normalised_row_is_one_kernel(run, width, block):
    x, residual, weight = normal((5, width), bf16), normal((5, width), bf16, 1), normal(width, bf16, 2)
    specs = rs.Spec((None, width), rs.bfloat16), rs.Spec((None, width), rs.bfloat16), rs.Spec((width,), rs.bfloat16)
    assert len(add_norm_quantise.compile(*specs, block, target="sm_90a").plan.steps) == 1
    q, scale, z = run(add_norm_quantise, x, residual, weight, block)
    y = helpers.rms_norm(f64(x) + f64(residual), weight)[0].reshape(5, -1, block)
    assert q.dtype == ml_dtypes.float8_e4m3fn
    assert_close(scale, np.abs(y).max(-1) / 448)
    assert_close(q, (y / f64(scale)[..., None]).reshape(5, width))
    assert_close(z, f64(x) + f64(residual))


def test_any_reduction_of_blocks_can_feed_one_of_the_row(run):
    def blocks(x):
        groups = x.reshape(x.shape[0], -1, 16)
        return (groups - groups.mean(-1, keepdims=True)).reshape(x.shape).max(-1), groups.argmax(-1)

    x = normal((6, 800))
    assert len(rs.fusion(blocks).compile(x, target="sm_90a").launches) == 1
    for got, want in zip(run(rs.fusion(blocks), x), blocks(f64(x))):
        assert_close(got, want)


@pytest.mark.parametrize(("small", "large", "kernels"), [(8, 256, 1), (2, 256, 2), (2, 128, 2), (4, 256, 2)])
def test_blocks_of_two_sizes(run, small, large, kernels):
    def centre(x, size):
        groups = x.reshape(x.shape[0], -1, size)
        return (groups - groups.mean(-1, keepdims=True)).reshape(x.shape)

    def apart(x):
        x = x - x.mean(-1, keepdims=True)
        return centre(x, small), centre(x, large)

    def nested(x):
        return centre(centre(x, small) ** 2, large).max(-1), centre(centre(x, large) ** 2, small).max(-1)

    x = normal((3, 1024))
    assert len(rs.fusion(apart).compile(x, target="sm_90a").launches) == kernels
    for body in (apart, nested):
        for got, want in zip(run(rs.fusion(body), x), body(f64(x))):
            assert_close(got, want, slack=4)


def test_explain_says_where_it_cut_and_why(run):
    def sinkhorn_step(x):
        x = x / x.sum(1, keepdims=True)
        return x / x.sum(0, keepdims=True), x * 2

    x = np.abs(normal((50, 70))) + 1
    kernel = rs.fusion(sinkhorn_step).compile(x, target="sm_90a")
    assert len(kernel.launches) == 2
    assert "goes through memory, because it reduces 70 elements, and the kernel that uses it 50" in kernel.explain()
    for got, want in zip(run(rs.fusion(sinkhorn_step), x), sinkhorn_step(f64(x))):
        assert_close(got, want)


@pytest.mark.parametrize("shape", [(), (1,), (100001,), (700, 3), (3, 50001), (4, 5, 6, 7)])
def test_a_purely_elementwise_function(run, shape):
    x = normal(shape, bf16) if shape else np.array(0.5, bf16)
    assert_close(run(rs.fusion(lambda x: x * rs.sigmoid(x)), x), f64(x) / (1 + np.exp(-f64(x))))


@pytest.mark.parametrize("where", ["simulate", pytest.param("__call__", marks=pytest.mark.gpu)])
def test_run_time_widths(where):
    matrix, vector = rs.Spec((None, None), rs.bfloat16), rs.Spec((None,), rs.bfloat16)
    norm = getattr(rs.ops.layer_norm.compile(matrix, vector, vector, target="sm_90a"), where)
    loss = getattr(rs.ops.cross_entropy_with_grad.compile(matrix, rs.Spec((None,), rs.int64), target="sm_90a"), where)
    for width in [1, 7, 33, 40, 63, 64, 1025, 2047, 33000, 40959]:
        x, weight, classes = normal((3, width), bf16), normal(width, bf16, 1), labels(3, width)
        results = *norm(x, weight, weight), *loss(x, classes)
        for got, want in zip(results, (*helpers.layer_norm(x, weight, weight), *helpers.cross_entropy(x, classes))):
            assert_close(got, want, slack=2)


def test_the_rows_of_a_column_sum_are_a_run_time_value():
    kernel = total.compile(rs.Spec((None, 64), rs.float32), 0, target=SMALL_GPU)
    for rows in [1, 100, 127, 5000]:
        x = normal((rows, 64)) + 1
        assert_close(kernel.simulate(x), f64(x).sum(0), slack=2)


def test_masked_loads_down_a_run_time_axis_are_not_branched_around():
    kernel = total.compile(rs.Spec((None, 4096), rs.bfloat16), 0, target="sm_90a")
    body = kernel.ir("red-lower-to-gpu").partition("gpu.func")[2].partition("red.all_reduce")[0]
    assert "llvm.load" in body and "scf.if" not in body
    assert ".minnctapersm" in kernel.ptx


@pytest.mark.parametrize("memory", ["shared", "ring"])
def test_slabs_and_chunks_need_not_be_multiples_of_16_bytes(run, memory):
    check_moments(
        run, normal((3, 41), bf16), schedule=Schedule(memory=memory, cluster=3, threads=3, vector=1, unroll=1)
    )


@pytest.mark.parametrize(("shape", "axes"), [((3, 70, 8, 4), (1, 3)), ((64, 16, 7, 7), (0, 2, 3))])
def test_rows_in_many_short_pieces_are_read_once_and_wide(run, shape, axes):
    x, statistics = 1000 + normal(shape, scale=0.01), rs.fusion(lambda x: (x.mean(axes), x.var(axes), x.max(axes)))
    first, _ = statistics.compile(x, target="sm_90a").plan.steps
    assert "element by element" not in first.summary and "sweeps: m2, sum, max" in first.summary
    for got, want in zip(run(statistics, x), (f64(x).mean(axes), f64(x).var(axes), x.max(axes))):
        assert_close(got, f64(want))
