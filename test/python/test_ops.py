"""rs.ops with default schedules, against plain NumPy."""

import helpers
import numpy as np
import pytest
from helpers import assert_close, bf16, f64, labels, normal

import redsched as rs

SHAPES = [(5, 1), (300, 3), (70, 65), (2, 3, 256), (9, 1000), (5, 4099), (3, 50257), (777,)]
TYPES = [bf16, np.float16, np.float32, np.float64]


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.sweep("shape")
def test_softmax(run, shape, dtype):
    x = normal(shape, dtype, scale=3)
    y = run(rs.ops.softmax, x)
    assert y.dtype == dtype
    assert_close(y, helpers.softmax(x))


@pytest.mark.parametrize("shape", SHAPES)
def test_log_softmax_and_logsumexp(run, shape):
    x = normal(shape, scale=3)
    assert_close(run(rs.ops.log_softmax, x), helpers.log_softmax(x))
    assert_close(run(rs.ops.logsumexp, x), np.log(np.exp(f64(x)).sum(-1)))


@pytest.mark.parametrize("axis", [0, 1])
def test_softmax_over_another_axis(run, axis):
    x = normal((7, 40, 6))
    assert_close(run(rs.ops.softmax, x, axis=axis), helpers.softmax(x, axis))


@pytest.mark.parametrize("shape", SHAPES)
def test_softmax_backward(run, shape):
    dy, y = normal(shape, bf16, 1), helpers.softmax(normal(shape)).astype(bf16)
    assert_close(run(rs.ops.softmax_backward, dy, y), f64(y) * (f64(dy) - (f64(dy) * f64(y)).sum(-1, keepdims=True)))


@pytest.mark.parametrize("dtype", [bf16, np.float32, np.float64])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.sweep("shape")
def test_norms(run, shape, dtype):
    x, weight, bias = normal(shape, dtype), normal(shape[-1], dtype, 1), normal(shape[-1], np.float32, 2)
    statistic = np.float64 if dtype == np.float64 else np.float32
    results = *run(rs.ops.rms_norm, x, weight), *run(rs.ops.layer_norm, x, weight, bias)
    assert [result.dtype for result in results] == [dtype, statistic, dtype, statistic, statistic]
    for got, want in zip(results, (*helpers.rms_norm(x, weight), *helpers.layer_norm(x, weight, bias))):
        assert_close(got, want, slack=2)


def test_norms_without_weight_or_bias(run):
    x = normal((4, 96))
    assert_close(run(rs.ops.rms_norm, x, None, eps=0.5)[0], helpers.rms_norm(x, 1, 0.5)[0])
    assert_close(run(rs.ops.layer_norm, x, None, None, eps=0)[0], helpers.layer_norm(x, 1, 0, 0)[0])


OPTIONS = [
    {},
    {"weight": True},
    {"ignore_index": 3},
    {"label_smoothing": 0.1},
    {"z_loss": 1e-2},
    {"softcap": 4.0},
    {"weight": True, "label_smoothing": 0.2, "z_loss": 1e-2, "softcap": 5.0},
]


@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: "+".join(options) or "plain")
@pytest.mark.parametrize(("shape", "dtype"), [((2, 5, 10), np.float32), ((4, 1001), np.float64), ((4, 50257), bf16)])
@pytest.mark.sweep("shape", "dtype")
def test_cross_entropy(run, shape, dtype, options):
    x, target = normal(shape, dtype, scale=3), labels(shape[:-1], shape[-1])
    target.flat[:3] = options.get("ignore_index", -100), 0, shape[-1] - 1
    if "weight" in options:
        options = options | {"weight": np.abs(normal(shape[-1], seed=1))}
    loss, gradient = run(rs.ops.cross_entropy_with_grad, x, target, **options)
    expected = helpers.cross_entropy(x, target, **options)
    assert (loss.dtype, gradient.dtype) == (np.float64 if dtype == np.float64 else np.float32, dtype)
    assert_close(loss, expected[0])
    assert_close(gradient, expected[1], slack=2)
    assert_close(run(rs.ops.cross_entropy, x, target.astype(np.int32), **options), expected[0])


def test_a_target_outside_the_classes_gives_nan(run):
    loss, gradient = run(rs.ops.cross_entropy_with_grad, normal((4, 8)), np.array([8, -1, 2**40, 1]))
    assert np.isnan(loss).tolist() == np.isnan(gradient).all(-1).tolist() == [True, True, True, False]


def test_an_option_that_is_zero_costs_nothing():
    specs = rs.Spec((None, 1000), rs.bfloat16), rs.Spec((None,), rs.int64)
    plain = rs.ops.cross_entropy.compile(*specs, target="sm_90a")
    zeros = rs.ops.cross_entropy.compile(*specs, target="sm_90a", label_smoothing=0.0, z_loss=0, softcap=None)
    assert zeros.ptx == plain.ptx
    assert [slot.name for slot in zeros.plan.arguments] == ["x", "target"]


@pytest.mark.parametrize("width", [100352, 128256, 151936, 262144, 1048576])
@pytest.mark.parametrize("name", ["softmax", "cross_entropy", "cross_entropy_with_grad"])
@pytest.mark.parametrize("rows", [1, 4096])
@pytest.mark.sweep("width")
def test_large_vocabularies_are_one_clustered_launch(name, width, rows):
    specs = [rs.Spec((rows, width), rs.bfloat16), rs.Spec((rows,), rs.int64)][: 1 + (name != "softmax")]
    kernel = getattr(rs.ops, name).compile(*specs, target="sm_90a")
    (launch,) = kernel.launches
    assert launch.cluster[0] > 1
    assert " times" not in kernel.explain()  # nothing is read twice


@pytest.mark.parametrize("shape", [(0, 8), (3, 0, 2520), (4, 0)])
def test_empty_arrays(run, shape):
    x = np.zeros(shape, bf16)
    assert run(rs.ops.softmax, x).shape == shape
    assert run(rs.ops.rms_norm, x, np.ones(shape[-1], bf16))[1].shape == shape[:-1]
    assert (run(rs.ops.logsumexp, x) == -np.inf).all()
