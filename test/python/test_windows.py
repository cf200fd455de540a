"""`rs.pad` and `rs.sliding_window_view`: generated poolings and convolutions, with their gradients."""

import math
import re

import numpy as np
import pytest
from helpers import assert_close, bf16, f64, normal

import redsched as rs

STEPS = {
    "nothing": lambda x: x,
    "activation": lambda x: np.tanh(x),
    "norm": lambda x: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1),
}
TOTALS = {
    "max": lambda windows, axes, taps: windows.max(axes),
    "mean": lambda windows, axes, taps: windows.mean(axes),
    "variance": lambda windows, axes, taps: windows.var(axes),
    "convolution": lambda windows, axes, taps: (windows * taps).sum(axes),
}


def generated(seed):
    """Returns a function that NumPy can run too, and its arrays. It has windows in one to three dimensions."""
    rng = np.random.default_rng(seed)
    count = int(rng.integers(1, 4))
    shape = rng.integers(5, (24, 10, 7)[count - 1], count + 1).tolist()
    axes = rng.permutation(count + 1)[:count].tolist()
    sizes, strides, dilations = (rng.integers(1, most + 1, count).tolist() for most in (3, 3, 2))
    widths = [rng.integers(0, 3, 2).tolist() if axis in axes else [0, 0] for axis in range(count + 1)]
    mode = rng.choice(["constant", "constant", "edge", "reflect", "symmetric", "wrap"])
    before, after = (STEPS[name] for name in rng.choice(list(STEPS), 2))
    total = TOTALS[rng.choice(list(TOTALS))]

    def body(x, taps):
        padded = np.pad(before(x), widths, str(mode))
        spans = [(size - 1) * dilation + 1 for size, dilation in zip(sizes, dilations)]
        steps = [strides[axes.index(axis)] if axis in axes else 1 for axis in range(count + 1)] + dilations
        windows = np.lib.stride_tricks.sliding_window_view(padded, spans, axes)
        windows = windows[tuple(slice(None, None, step) for step in steps)]
        return after(total(windows, tuple(range(-count, 0)), taps))

    return body, rng.normal(size=shape), rng.normal(size=sizes)


def check(run, seed, is_simulated):
    body, x, taps = generated(seed)
    want, fusion = body(x, taps), rs.fusion(body)
    np.testing.assert_allclose(run(fusion, x, taps), want, atol=1e-12, err_msg=f"seed {seed}")
    upstream, *directions = (normal(each.shape, np.float64, seed + n) for n, each in enumerate((want, x, taps), 1))
    backward, arrays = rs.vjp(fusion), (upstream, x, taps)

    def most_blocks(schedule):
        launches = backward.compile(*arrays, target="sm_90a", schedule=schedule).launches_for(*arrays)
        return max(np.prod(each.grid) for each in launches)

    # The simulator takes as long over a small block as over a large one.
    schedules = [None, "threads=256,spread=1", "threads=4,rows_per_block=64,spread=1"]
    schedule = min(schedules, key=most_blocks) if is_simulated and most_blocks(None) > 256 else None
    gradients = run(backward, *arrays, schedule=schedule)
    ends = [body(x + step * directions[0], taps + step * directions[1]) for step in (1e-7, -1e-7)]
    slope = sum((gradient * direction).sum() for gradient, direction in zip(gradients, directions))
    np.testing.assert_allclose(slope, ((ends[0] - ends[1]) * upstream).sum() / 2e-7, atol=1e-5, err_msg=f"seed {seed}")


@pytest.mark.sweep("number", one_in=30)
@pytest.mark.parametrize("number", range(30))
def test_generated_windows(run, first_seed, number, request):
    check(run, first_seed + number, request.node.callspec.params["run"] == "simulator")


@rs.fusion
def max_pool(x):
    padded = rs.pad(x, ((0, 0), (1, 1), (1, 1)), -np.inf)
    return rs.sliding_window_view(padded, (3, 3), (1, 2))[:, ::2, ::2].max((-2, -1))


@rs.fusion
def causal_convolution(x, taps):
    y = (rs.sliding_window_view(rs.pad(x, {1: (3, 0)}), 4, axis=1) * taps).sum(-1)
    return y * rs.sigmoid(y)


def test_pooling_makes_no_copy_and_serves_any_batch(launch):
    kernel = max_pool.compile(rs.Spec((None, 9, 8), rs.bfloat16), target="sm_90a")
    assert len(kernel.plan.steps) == 1 and not kernel.plan.workspaces
    x = normal((3, 9, 8), bf16) - 9  # below any padding but -inf
    padded = np.pad(f64(x), ((0, 0), (1, 1), (1, 1)), constant_values=-np.inf)
    want = np.max([padded[:, i : i + 9 : 2, j : j + 8 : 2] for i in range(3) for j in range(3)], 0)
    np.testing.assert_array_equal(f64(launch(kernel, x)), want)


def test_a_convolution_and_its_activation_are_one_kernel_for_any_length(launch):
    taps = normal((8, 4), seed=1)
    kernel = causal_convolution.compile(rs.Spec((2, None, 8), rs.float32), taps, target="sm_90a")
    assert len(kernel.plan.steps) == 1 and not kernel.plan.workspaces
    for length in (1, 13):
        padded = np.pad(f64(x := normal((2, length, 8))), ((0, 0), (3, 0), (0, 0)))
        y = sum(padded[:, tap : tap + length] * taps[:, tap] for tap in range(4))
        assert_close(launch(kernel, x, taps), y / (1 + np.exp(-y)), slack=4)


def test_the_gradient_reads_only_the_windows_that_hold_an_element():
    x, taps = rs.Spec((2, 4096, 8), rs.float32), rs.Spec((8, 4), rs.float32)
    kernel = rs.vjp(causal_convolution, "x").compile(x, x, taps, target="sm_90a")
    assert "atom." not in kernel.ptx and "red.global" not in kernel.ptx
    shapes = re.findall(r"tensor<([\dx]+)x", kernel.ir("red-differentiate"))
    assert max(math.prod(map(int, each.split("x"))) for each in shapes) <= 2 * 4099 * 8 * 4  # no pairs of positions


def test_a_run_time_fill_and_window(run):
    moving = rs.fusion(
        lambda x, fill, size: rs.sliding_window_view(rs.pad(x, (size - 1, 0), fill), size).sum(-1), dynamic="size"
    )
    x = normal(20)
    assert_close(run(moving, x, 0.5, 3), np.convolve(np.pad(f64(x), (2, 0), constant_values=0.5), np.ones(3), "valid"))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: rs.pad(x, -1), "integers of 0 or more.*take a slice"),
        (lambda x: rs.pad(x, [(1, 1)] * 3), "a pair for each of the 2 axes"),
        (lambda x: rs.pad(x, 1, "edge"), "write mode='edge'"),
        (lambda x: np.pad(x, 1, "median"), "pad has the modes"),
        (lambda x: rs.pad(x[:0], 1, mode="wrap"), "axis 0 is empty"),
        (lambda x: rs.sliding_window_view(x, 3), "name them with axis="),
        (lambda x: rs.sliding_window_view(x, 9, 1), "a window of 9 does not fit in axis 1, which has 8"),
        (lambda x: rs.sliding_window_view(x, 1.5, 1), "holds integers"),
    ],
)
def test_mistakes_are_named(body, message):
    with pytest.raises(rs.TraceError, match=rf"test_windows\.py:{body.__code__.co_firstlineno}: .*{message}"):
        rs.fusion(body).compile(rs.Spec((4, 8), rs.float32), target="sm_90a")


@pytest.mark.sweep("number", one_in=8)
@pytest.mark.parametrize("number", range(48))
def test_windows_along_aligned_rows(run, first_seed, number):
    """Their lanes come from whole vectors, also where the kernel lies across the rows."""
    rng = np.random.default_rng(first_seed + number)
    size, stride, dilation = (int(rng.integers(1, most + 1)) for most in (9, 3, 2))
    width, count, before = 8 * int(rng.integers(3, 12)), 8 * int(rng.integers(1, 5)), int(rng.integers(0, 12))
    span, is_turned = (size - 1) * dilation + 1, number % 3 == 0
    after, mode = max(0, (count - 1) * stride + span - width - before), ("constant", "edge")[number % 2]

    def body(x, other):
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, ((0, 0), (before, after)), mode), span, 1)
        peaks = windows[:, ::stride, ::dilation][:, :count].max(-1)
        return np.maximum(peaks.T, other.T) if is_turned else np.maximum(peaks, other)

    dtype = [bf16, np.float32, np.float64][rng.integers(3)]
    x, other = normal((16, width), dtype, number), normal((count, 16) if is_turned else (16, count), dtype)
    other = other.T if is_turned else other
    np.testing.assert_array_equal(f64(run(rs.fusion(body), x, other)), body(f64(x), f64(other)))


def test_a_padded_row_is_loaded_once_for_all_places_of_its_windows():
    pool = rs.fusion(lambda x: rs.sliding_window_view(rs.pad(x, ((0, 0), (2, 2)), -np.inf), 5, 1).max(-1))
    kernel = pool.compile(
        rs.Spec((4096, 256), rs.bfloat16), target="sm_90a", schedule=rs.Schedule(threads=32, vector=8)
    )
    assert kernel.ptx.count("ld.global") <= 10  # its own vector, and parts of both beside it. There are 40 places.
