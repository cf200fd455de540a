"""Each operation of a fusion means what it means in NumPy."""

import math

import helpers
import ml_dtypes
import numpy as np
import pytest
from helpers import assert_close, bf16, f64, labels, normal

import redsched as rs


class NumPy:
    """NumPy under redsched's names."""

    rsqrt = staticmethod(lambda x: 1 / np.sqrt(x))
    sigmoid = staticmethod(lambda x: 1 / (1 + np.exp(-x)))
    erf = staticmethod(np.vectorize(math.erf))

    def __getattr__(self, name):
        return getattr(np, name)


# Each takes the library, two float arrays (4, 6, 50), a row (50,), and integers (4, 6) below 50.
CASES = {
    "special functions": lambda m, x, y, w, i: (
        *(m.exp(x), m.log(m.abs(x)), m.log1p(x * x), m.expm1(x), m.sqrt(m.abs(x)), m.rsqrt(m.abs(x))),
        *(m.tanh(x), m.erf(x), m.sigmoid(x), m.sin(x), m.cos(x), m.floor(x), m.ceil(x), m.exp2(x)),
    ),
    "arithmetic": lambda m, x, y, w, i: (x + y, 2 - x, -x * w, x / y, 3 / x, x**2, x**-1, abs(x) ** y, 2.0**x, x**0),
    "floored division": lambda m, x, y, w, i: (x // 0.75, x % 0.75, (i - 25) // 7, (i - 25) % -7, i // (i - 25)),
    "choices": lambda m, x, y, w, i: (m.maximum(x, y), m.minimum(x, 0), m.clip(x, -1, w), m.where(x > y, x, -np.inf)),
    "comparisons": lambda m, x, y, w, i: (
        x < y,
        x >= 0,
        i == 3,
        i != 3,
        (x > 0) & ~(y > 0) | (w < 0),
        (x > 0) ^ (y > 0),
    ),
    "bits": lambda m, x, y, w, i: (i & 5, i | 8, i ^ 3, ~i, i << 40, -i >> 2, i**3, abs(-i)),
    "sums": lambda m, x, y, w, i: (
        x.sum(-1),
        m.mean(x, -1),
        m.var(x, axis=-1),
        x.var(-1, ddof=1),
        (1 + x / 9).prod(-1),
    ),
    "extremes": lambda m, x, y, w, i: (m.max(x, -1), m.min(x, -1, keepdims=True), x.argmax(-1), m.argmin(x, axis=-1)),
    "truth": lambda m, x, y, w, i: ((x > 2).any(-1), m.all(x > -2, axis=-1), (x > 0).sum(-1), (x > 2).max(-1)),
    "integers": lambda m, x, y, w, i: ((i * 2**40 + 1).sum(-1), i.max(-1), i.argmin(-1), i.mean(-1), i.prod(-1)),
    "several axes": lambda m, x, y, w, i: (x.sum((1, 2)), x.max((0, 2), keepdims=True), x.mean(0), x.argmax(), x.min()),
    "totals of totals": lambda m, x, y, w, i: (x.sum(-1).max(-1), x / (w * w).sum(), x - x.mean(-1).mean()),
    "row and column": lambda m, x, y, w, i: ((x * w + i[..., None]).sum(-1), y[:, :1] * x, w[:, None] * w),
    "square": lambda m, x, y, w, i: ((w[:, None] * w) - (w[:, None] * w).max(-1),),
    "ranges": lambda m, x, y, w, i: (
        m.where(m.arange(50) <= i[..., None], x, 0).sum(-1),
        m.arange(x.shape[0])[:, None] + m.arange(3, 15, 2),
        x.sum(-1) / x.shape[0],
    ),
    "gathers": lambda m, x, y, w, i: (
        m.take_along_axis(m.exp(x), i[..., None] - 50, -1),
        m.take_along_axis(y, x.argmax(-1, keepdims=True), axis=-1),
        m.take(w, i),
        m.take(x, i[0] % 6, axis=1),
        m.take(x, i),
        w[i],
    ),
    "subscripts": lambda m, x, y, w, i: (x[..., 0], x[None, 1, :, -1], x[..., ::-1], x[:, 1:5:2, None]),
    "reshapes": lambda m, x, y, w, i: (
        (x.reshape(*x.shape[:-1], 5, 10) - x.reshape(4, 6, 5, 10).max(-1, keepdims=True)).reshape(x.shape) * w,
        m.reshape(x * w, (-1, 75)).sum(-1),
        x.reshape(-1),
    ),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", CASES)
def test_as_in_numpy(run, name, dtype):
    case = CASES[name]
    x, y, w, i = normal((4, 6, 50), dtype), normal((4, 6, 50), dtype, 1), normal(50, dtype, 2), labels((4, 6), 50)
    results = run(rs.fusion(lambda x, y, w, i: case(rs, x, y, w, i)), x, y, w, i)
    with np.errstate(divide="ignore"):
        expected = case(NumPy(), f64(x), f64(y), f64(w), i)
    assert len(results) == len(expected)
    for got, want in zip(results, expected):
        assert_close(got, want, slack=2)


def test_an_index_out_of_range_reads_nothing(run):
    index = np.array([[-9], [-8], [7], [8], [2**62]])
    pick = rs.fusion(lambda x, index: rs.take_along_axis(x, index, -1))
    x = np.arange(1, 41).reshape(5, 8)
    np.testing.assert_array_equal(run(pick, x.astype(np.float32), index)[:, 0], [np.nan, 9, 24, np.nan, np.nan])


def test_types_follow_pytorch():
    @rs.fusion
    def mix(half, brain, single, small, flag, scalar, scale=2.0):
        return (
            *(brain * scale, half + brain, half * single, small + 1, small * 1.5, small / small, small + flag),
            *(small.sum(-1), flag.sum(-1), brain.sum(-1), brain * scalar, small * scalar, rs.exp(small), brain > 0),
        )

    kinds = rs.float16, rs.bfloat16, rs.float32, rs.int32, rs.bool
    kernel = mix.compile(*(rs.Spec((2, 8), kind) for kind in kinds), rs.Spec((), rs.float64), target="sm_90a")
    expected = "bfloat16 float32 float32 int32 float32 float32 int32 int64 int64 bfloat16 bfloat16 float64 float32 bool"
    assert [slot.dtype for slot in kernel.plan.results] == expected.split()


def test_values_are_rounded_only_at_astype_and_at_a_result(run):
    x = np.ones((1, 8), bf16)
    kept, rounded = run(rs.fusion(lambda x: ((x + 2**-10) - x, (x + 2**-10).astype(rs.bfloat16) - x)), x)
    assert (kept == 2**-10).all() and not rounded.any()
    assert run(rs.fusion(lambda x: x.sum(-1)), np.ones((1, 4096), bf16)) == 4096


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2"])
def test_fp8_converts_exactly_and_saturates(run, name, target):
    kind = getattr(ml_dtypes, name)
    every = np.arange(256, dtype=np.uint8).view(kind).reshape(2, 128)
    np.testing.assert_array_equal(run(rs.fusion(lambda x: x.astype(rs.float32)), every, target=target), f64(every))
    x = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32).reshape(16, -1)
    largest = float(ml_dtypes.finfo(kind).max)
    narrowed = run(rs.fusion(lambda x: x.astype(getattr(rs, name))), x, target=target)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(f64(narrowed), f64(np.clip(x, -largest, largest).astype(kind)))


def test_casts_between_kinds(run):
    x = np.array([[-2.7, -0.5, 0, 0.5, 2.7, 1e6, 3, 4]], np.float32)
    casts = rs.fusion(lambda x: (x.astype(rs.int32), x.astype(rs.bool), x.astype(rs.int64).astype(rs.float64)))
    for got, want in zip(run(casts, x), (x.astype(np.int32), x != 0, np.trunc(f64(x)))):
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("schedule", [None, "cluster=3,tma=true"])
@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("scale", [1.0, 2.0])
def test_when_chooses_for_the_whole_call(run, scale, in_place, schedule):
    x, old = normal((5, 3001)), normal((5, 3001), seed=1)
    redo = rs.fusion(lambda x, old, scales: rs.when((scales != 1).any(), rs.ops.softmax(x) * scales[:, None], old))
    want = old.copy() if scale == 1 else helpers.softmax(x) * scale
    assert_close(run(redo, x, old, np.full(5, scale, "f4"), schedule=schedule, out=old if in_place else None), want)


def test_broadcast_to_takes_run_time_extents(run):
    x = normal((5, 7))
    fill = rs.fusion(lambda x: (rs.broadcast_to(2.5, (x.shape[0], 3)), rs.broadcast_to(x.max(0), x.shape)))
    kernel = fill.compile(rs.Spec((None, 7), rs.float32), target="sm_90a")
    for got in (kernel.simulate(x), run(fill, x)):
        assert got[0].tolist() == [[2.5] * 3] * 5 and (got[1] == x.max(0)).all() and got[1].shape == x.shape


@pytest.mark.parametrize("scale", [1.0, 2.0])
def test_when_on_a_scalar_argument_and_one_row(run, scale):
    x, old = normal(64), normal(64, seed=1)
    redo = rs.fusion(lambda x, old, scale: rs.when(scale != 1, x - x.max(), old))
    assert_close(run(redo, x, old, scale), f64(old if scale == 1 else x - x.max()))
