"""A value has the same bits wherever it is used, and a quotient is exact wherever that can be seen."""

import numpy as np
import pytest
from helpers import bf16, normal

import redsched as rs

ROWS = {
    "softmax": lambda x, t: rs.ops.softmax(x),
    "softmax with a temperature": lambda x, t: rs.ops.softmax(x / t),
    "over a constant": lambda x, t: x / 0.7,
    "over a scalar": lambda x, t: x / t,
    "over the norm": lambda x, t: x / rs.sqrt((x * x).sum(-1, keepdims=True)),
    "tiny, over a value of the row": lambda x, t: x * 2.0**-120 / (abs(x).sum(-1, keepdims=True) * 2.0**-20),
    "exp": lambda x, t: rs.exp(x * 3),
    "sigmoid": lambda x, t: rs.sigmoid(x),
    "standardised": lambda x, t: (x - x.mean(-1, keepdims=True)) / rs.sqrt(x.var(-1, keepdims=True)),
    "running sum": lambda x, t: rs.cumsum(abs(x), -1),
}
# Each gives, for every row, a number of elements that are found to be what was picked. It must be at least 1.
PICKS = {
    "column": lambda y: (y == y[:, 5:6]).sum(-1),
    "gather": lambda y: (y == rs.take_along_axis(y, y.argmin(-1, keepdims=True))).sum(-1),
    "top 3": lambda y: (y == rs.topk(y, 3)[0][:, 2:]).sum(-1),
    "top 20, in several kernels": lambda y: (y[:, :, None] == rs.topk(y, 20)[0][:, None]).any(1).all(-1),
    "first row, in another kernel": lambda y: (y == y.max(0)).any(0).all()[None],
    "stored": lambda y: (y == rs.materialize(y.max(-1, keepdims=True))).sum(-1),
}


@pytest.mark.sweep("pick", one_in=6)
@pytest.mark.parametrize("pick", PICKS)
@pytest.mark.parametrize(("row", "dtype"), list(zip(ROWS, [np.float32, bf16] * len(ROWS))))
def test_a_picked_element_is_found_in_its_row(run, row, dtype, pick):
    fusion = rs.fusion(lambda x, t: PICKS[pick](ROWS[row](x.astype(rs.float32), t)), dynamic=["t"])
    assert run(fusion, normal((24, 104), dtype), 1.3).all()


@pytest.mark.parametrize("row", ROWS)
@pytest.mark.sweep("row", one_in=5)
def test_results_of_different_kernels_agree(run, row):
    def best(x, t):
        y = ROWS[row](x, t)
        return y, *rs.topk(y, 20), y.max(0)

    y, values, positions, peaks = run(rs.fusion(best, dynamic=["t"]), normal((16, 200)), 1.3)
    np.testing.assert_array_equal(values, np.take_along_axis(y, positions, -1))
    np.testing.assert_array_equal(peaks, y.max(0))


def test_a_total_that_two_kernels_need_is_stored_by_the_first():
    def scaled(x):
        y = x / abs(x).sum(-1, keepdims=True)
        return y / y.max()

    kernel = rs.fusion(scaled).compile(rs.Spec((4096, 1024), rs.float32), target="sm_90a")
    assert kernel.ir("red-segment").count('kind = "sum"') == 1
    assert sum("sum" in step.summary.partition("why")[0] for step in kernel.plan.steps) == 1
    assert len(kernel.plan.steps) <= 3


@pytest.mark.parametrize("dtype", [np.float32, bf16])
def test_picking_before_or_after_the_arithmetic_is_the_same(run, dtype):
    def gaps(x, t):
        x = x.astype(rs.float32)
        peak = x.max(-1, keepdims=True)
        return (x / t - peak / t).max(-1).astype(dtype), (rs.exp(x) - rs.exp(peak)).max(-1).astype(dtype)

    for gap in run(rs.fusion(gaps, dynamic=["t"]), normal((64, 96), dtype, scale=3), 1.3):
        assert not gap.any()


STEPS = {
    "ceil": (rs.ceil, np.ceil),
    "floor": (rs.floor, np.floor),
    "a tie": (lambda q: rs.rint(q / 2), lambda q: np.rint(q / 2)),
    "integer": (lambda q: q.astype(rs.int32), lambda q: q),
    "comparison": (lambda q: q >= 3, lambda q: q >= 3),
    "difference": (lambda q: (q - 3).astype(rs.bfloat16), lambda q: q - 3),
    "sign of a difference": (lambda q: q - 3 > 0, lambda q: q > 3),
    "after a sum": (lambda q: rs.ceil(q[:, :3].sum(-1)), lambda q: q[:, :3].sum(-1)),
    "after a maximum": (lambda q: q[:, :3].max(-1), lambda q: q[:, :3].max(-1)),
    "in a later kernel": (lambda q: rs.ceil(rs.materialize(q)).astype(rs.bfloat16), np.ceil),
    "as a result": (lambda q: q, lambda q: q),
}


@pytest.mark.parametrize("step", STEPS)
def test_exact_quotients_are_exact(run, step):
    ours, plain = STEPS[step]
    whole = np.tile(np.arange(1, 65, dtype=np.float32), (2, 1))
    fusion = rs.fusion(lambda a, b, c, t, d: [ours(q) for q in (a / 7, b / t, c / d[:, None])], dynamic=["t"])
    for got in run(fusion, whole * 7, whole * 41, whole * np.float32([[47], [55]]), 41.0, np.float32([47, 55])):
        np.testing.assert_array_equal(got.astype(np.float32), plain(whole))


def test_a_mean_of_exact_quotients_is_exact(run):
    x = np.float32([[21] * 7, [21] + [0] * 6])
    assert run(rs.fusion(lambda x: rs.ceil((x / 7).sum(-1))), x).tolist() == [21, 3]


def test_such_a_mean_of_equal_values_is_that_value(run):
    def signs(x):
        deviation = x - (x / 7).sum(-1, keepdims=True)
        return rs.ceil(abs(deviation) * rs.rsqrt((deviation * deviation).sum(-1, keepdims=True) + 1e-30))

    assert not run(rs.fusion(signs), np.repeat(normal((64, 1)), 7, -1)).any()


def test_the_gradient_of_a_clipped_quotient_sees_the_tie(run):
    gradient = rs.fusion(lambda x: rs.value_and_grad(lambda x: rs.minimum(x / 7, 3).sum())(x)[1].astype(rs.bfloat16))
    np.testing.assert_allclose(run(gradient, np.float32([14, 21, 28])).astype(float), [1 / 7, 1 / 14, 0], rtol=0.01)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, t: rs.ops.softmax(x / t),
        lambda x, t: rs.ops.logsumexp(x / t).astype(rs.float32),
        lambda x, t: rs.where(x / t >= rs.cutoff(x / t, 5, keepdims=True), x / t, 0),
        lambda x, t: x / 7 * t,
        lambda x, t: rs.exp(-(x * x).sum(-1) / 7).sum(),
    ],
)
def test_the_reciprocal_serves_where_nobody_can_tell(function):
    kernel = rs.fusion(function, dynamic=["t"]).compile(rs.Spec((8, 512), rs.bfloat16), 0.7, target="sm_90a")
    assert '"exact"' not in kernel.ir("red-choose-arithmetic")


def test_an_unknown_method_is_refused():
    text = rs.ops.softmax.compile(rs.Spec((8, 64), rs.float32), target="sm_90a").ir("red-simplify")
    with pytest.raises(rs.CompileError, match=r"no method 'reciprocl'; did you mean 'reciprocal'"):
        rs.compile(text.replace('"reciprocal"', '"reciprocl"'))


def test_a_sum_below_the_maximum_of_another_row_may_be_tiny(run):
    """Only a row's own maximum keeps the sum at 1 or more. This one is subnormal, so its reciprocal is infinite."""

    def shares(x):
        terms = rs.exp(x - x.max(-1).T[:, :, None])
        return terms / terms.sum(-1, keepdims=True)

    x = np.zeros((2, 2, 4), np.float32)
    x[0, 1] = -95
    np.testing.assert_allclose(run(rs.fusion(shares), x)[0, 1], [0.25] * 4, rtol=1e-6)
