"""Strided and misaligned arrays are used in place, and `out=` may be an input."""

import re

import helpers
import numpy as np
import pytest
from helpers import assert_close, bf16, f64, labels, normal

import redsched as rs
from redsched import Schedule


def shifted(array, elements):
    """A copy that starts so many elements into its buffer."""
    moved = np.empty(array.size + elements, array.dtype)[elements:].reshape(array.shape)
    moved[...] = array
    return moved


@pytest.mark.parametrize("tma", [False, True])
@pytest.mark.parametrize("dtype", [bf16, np.float32, np.float64])
@pytest.mark.parametrize("operand", ["x", "weight", "out"])
def test_each_operand_may_be_misaligned(run, operand, dtype, tma):
    arrays = {"x": normal((5, 1024), dtype), "weight": normal(1024, dtype, 1), "out": np.zeros((5, 1024), dtype)}
    arrays[operand] = shifted(arrays[operand], 3)
    x, weight, out = arrays.values()
    run(rs.ops.rms_norm, x, weight, out=(out, None), schedule=Schedule(tma=tma, cluster=2))
    assert_close(out, helpers.rms_norm(x, weight)[0])


def test_a_misaligned_call_after_an_aligned_one_compiles_again():
    x, weight = normal((4, 1024), bf16), normal(1024, bf16, 1)
    kernel = rs.ops.rms_norm.compile(x, weight, target="sm_90a")
    aligned = kernel.simulate(x, weight)[0]
    assert kernel.simulate(x, shifted(weight, 1))[0].tobytes() == aligned.tobytes()


VIEWS = {
    "padded rows": lambda x: x[..., :1001],
    "slice of a packed projection": lambda x: x[..., 512:1024].reshape(3, 5, 4, 128),
    "every other column": lambda x: x[..., ::2],
    "reversed": lambda x: x[::-1, :, ::-1],
    "transposed": lambda x: x[0, :, :300].T,
    "batch last": lambda x: x.transpose(1, 0, 2),
    "broadcast": lambda x: np.broadcast_to(x[0, :1], (7, 1024)),
}


@pytest.mark.parametrize("view", VIEWS)
def test_strided_inputs(run, view):
    x = VIEWS[view](normal((3, 5, 1024), bf16))
    assert_close(run(rs.ops.softmax, x), helpers.softmax(x))


def test_a_huge_stride_of_a_single_row(run):
    x = normal((1, 128), bf16)
    assert_close(run(rs.ops.softmax, np.lib.stride_tricks.as_strided(x, strides=(2**32, 2))), helpers.softmax(x))


@pytest.mark.parametrize("width", [37, 1000, 9001])
def test_nothing_around_a_result_is_touched(run, width):
    x, frame = normal((6, width), bf16), np.full((8, width + 5), 7, bf16)
    run(rs.ops.softmax, x, out=frame[1:-1, 2:-3])
    assert_close(frame[1:-1, 2:-3], helpers.softmax(x))
    frame[1:-1, 2:-3] = 7
    assert (frame == 7).all()


def test_the_gradient_may_overwrite_the_logits(run):
    x, target = normal((3, 20001)), labels(3, 20001)
    expected = helpers.cross_entropy(x, target)
    assert rs.ops.cross_entropy_with_grad.compile(x, target, target="sm_90a").plan.results[1].in_place == (0,)
    loss, gradient = run(rs.ops.cross_entropy_with_grad, x, target, out=(None, x))
    assert gradient is x
    assert_close(loss, expected[0])
    assert_close(x, expected[1], slack=2)


@pytest.mark.parametrize(("axis", "schedule"), [(0, None), (1, None), (1, "cluster=2")])
def test_a_running_total_is_updated_in_place_unless_the_whole_row_needs_it(run, axis, schedule):
    x = normal((40, 2048))
    old = normal(x.shape[1 - axis], seed=1)
    running = rs.fusion(lambda x, old: 0.5 * old + x.mean(axis))
    shifted = rs.fusion(lambda x, old: (x - old.reshape((-1, 1) if axis else (1, -1))).max(axis))
    assert running.compile(x, old, target="sm_90a", schedule=schedule).plan.results[0].in_place == (1,)
    assert shifted.compile(x, old, target="sm_90a", schedule=schedule).plan.results[0].in_place == ()
    expected = 0.5 * f64(old) + f64(x).mean(axis)
    assert_close(run(running, x, old, out=old, schedule=schedule), expected)


def test_an_input_that_would_be_overwritten_too_early_is_copied(run):
    x = normal((4, 5000))
    expected = f64(x) - f64(x)[:, ::-1]
    assert_close(run(rs.fusion(lambda x: x - x[:, ::-1]), x, out=x), expected)
    x = normal((5, 5000))
    expected = helpers.softmax(x[:4])
    assert_close(run(rs.ops.softmax, x[:4], out=x[1:]), expected)


@pytest.mark.parametrize("dtype", [bf16, np.float32, np.float64])
@pytest.mark.parametrize("width", [35, 131, 3001])
@pytest.mark.sweep("width")
def test_results_that_are_out_of_step_with_each_other(run, dtype, width):
    x, memory = normal((9, width), dtype), [np.full(9 * width + 32, 7, each) for each in (dtype, np.float32, dtype)]
    outs = tuple(each[start:][: x.size].reshape(x.shape) for each, start in zip(memory, (1, 2, 5)))
    run(rs.fusion(lambda x: (x - x.max(-1, keepdims=True), x.astype(rs.float32), -x)), x, out=outs)
    for got, want in zip(outs, (helpers.f64(x) - x.max(-1, keepdims=True), x, -x)):
        assert_close(got, helpers.f64(want))
    assert all(
        (each[:start] == 7).all() and (each[start + x.size :] == 7).all() for each, start in zip(memory, (1, 2, 5))
    )


@pytest.mark.parametrize("schedule", [None, "tma=true,cluster=2"])
def test_slices_inside_a_fusion_keep_wide_accesses(run, schedule):
    def gated(x):
        return (x[1:, :1024] * x[:-1, 1024:] - x[1:, 3:][:, 2:1026]).sum(-1)

    x, fused = normal((6, 2048), bf16), rs.fusion(gated)
    assert "element by element" not in fused.compile(x, target="sm_90a", schedule=schedule).explain()
    assert_close(run(fused, x, schedule=schedule), gated(helpers.f64(x)))


@pytest.mark.parametrize("dtype", [bf16, np.float32])
@pytest.mark.parametrize("schedule", [None, "memory=streamed,cluster=3", "memory=registers,cluster=2"])
def test_operands_that_are_contiguous_along_different_axes(run, dtype, schedule):
    dy, y = normal((1000, 72), dtype).T, normal((72, 1000), dtype, 1)
    kernel = rs.ops.softmax_backward.compile(dy, y, target="sm_90a", schedule=schedule)
    assert "transposed in registers" in kernel.explain() and "element by element" not in kernel.explain()
    want = helpers.f64(y) * (helpers.f64(dy) - (helpers.f64(dy) * helpers.f64(y)).sum(-1, keepdims=True))
    assert_close(run(rs.ops.softmax_backward, dy, y, schedule=schedule), want)


@pytest.mark.parametrize("schedule", ["cluster=4,tma=true", "cluster=4,tma=false"])
def test_the_exchange_waits_for_a_logit_that_the_gradient_may_overwrite(schedule):
    specs = rs.Spec((None, 32768), rs.bfloat16), rs.Spec((None,), rs.int64)
    kernel = rs.ops.cross_entropy_with_grad.compile(*specs, target="sm_90a", schedule=schedule)
    text = kernel.ir("red-lower-to-gpu")
    waiting = {re.search(r"(%\w+) = llvm.load .* -> bf16", text)[1]}
    for result, operands in re.findall(r"(%\w+) = (.*)", text):
        waiting |= {result} if waiting & set(re.findall(r"%\w+", operands)) else set()
    first_wait = re.search(r'"red.(copy_wait|all_reduce)"\((.*?)\)', text)[2]
    assert waiting & set(re.findall(r"%\w+", first_wait))


@pytest.mark.parametrize(
    ("dtype", "width", "schedule"),
    [
        (bf16, 65, None),
        (bf16, 3, "threads=1,rows_per_block=33"),
        (np.float32, 127, "rows_per_block=3,threads=16"),
        (np.float64, 9, "cluster=1x2"),
        (bf16, 257, "stages=2,rows_per_block=2,threads=32,vector=8"),
    ],
)
@pytest.mark.parametrize("offset", [0, 3])
def test_short_odd_rows_are_stored_as_one_span(run, dtype, width, schedule, offset):
    x, around = normal((75, width), dtype), np.full(75 * width + 16, 7, dtype)
    out = around[8 - offset : -8 - offset].reshape(x.shape)
    small = rs.Target("sm_90a", sms=1, shared_per_block=232448, max_cluster=16, threads_per_sm=256)  # so blocks loop
    assert "stored as one span" in rs.ops.softmax.compile(x, target=small, schedule=schedule).explain()
    run(rs.ops.softmax, x, out=out, target=small, schedule=schedule)
    assert_close(out, helpers.softmax(x))
    assert (around[: 8 - offset] == 7).all() and (around[-8 - offset :] == 7).all()
