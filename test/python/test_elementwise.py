"""Each function that is made from an op's record means what its namesake in NumPy does, and has its gradient."""

import inspect
import math

import numpy as np
import pytest

import redsched as rs
from redsched.dialect.ops.elementwise import ELEMENTWISE_OPS, PUBLIC_OPS

NOT_IN_NUMPY = {
    "rsqrt": lambda x: x**-0.5,
    "erf": np.vectorize(math.erf),
    "erfc": np.vectorize(math.erfc),
    "fma": lambda a, b, c: a * b + c,
    "round_half_away": lambda x: np.copysign(np.floor(np.abs(x) + 0.5), x),
}
DOMAINS = {"arccosh": (1.1, 3), **dict.fromkeys(("arcsin", "arccos", "arctanh"), (-0.9, 0.9))}
DOMAINS |= dict.fromkeys(("log", "log2", "log10", "log1p", "sqrt", "rsqrt"), (0.2, 3))
ON_FLOATS = [op.function for op in PUBLIC_OPS if op.derivative]


def namesake(name):
    return NOT_IN_NUMPY.get(name) or getattr(np, name)


def operands(name, dtype):
    count = len(inspect.signature(getattr(rs, name)).parameters)
    return np.random.default_rng(0).uniform(*DOMAINS.get(name, (-1.4, 1.4)), (count, 24)).astype(dtype)


def on_stacked(name):
    """Returns the function of one array, whose rows are the operands."""
    function, count = getattr(rs, name), len(operands(name, float))
    return lambda x: function(*(x[n] for n in range(count)))


@pytest.mark.parametrize("name", ON_FLOATS)
def test_values(run, name):
    x = operands(name, np.float32)
    got = run(rs.fusion(on_stacked(name)), x)
    assert got.dtype == np.float32
    np.testing.assert_allclose(got, namesake(name)(*x.astype(np.float64)), rtol=2e-6, atol=1e-7)


@pytest.mark.parametrize("name", ON_FLOATS)
def test_gradients(run, name):
    x, function = operands(name, np.float64), on_stacked(name)
    _, got = run(rs.value_and_grad(rs.fusion(lambda x: function(x).sum())), x)
    for row, step in enumerate(1e-6 * np.eye(len(x))[:, :, None]):
        want = (namesake(name)(*x + step) - namesake(name)(*x - step)) / 2e-6
        np.testing.assert_allclose(got[row], want, rtol=1e-6, atol=1e-7)


def test_integers_stay_integers_where_numpy_keeps_them(run):
    names = ("add", "subtract", "multiply", "fmod", "fmax", "fmin", "bitwise_and", "bitwise_or", "bitwise_xor")
    names += ("left_shift", "right_shift")
    a, b = np.arange(-12, 12, dtype=np.int32), np.arange(24, dtype=np.int32) % 5 + 1
    functions = [getattr(rs, name) for name in names]
    results = run(rs.fusion(lambda a, b: [each(a, b) for each in functions]), a, b)
    for name, got in zip(names, results, strict=True):
        np.testing.assert_array_equal(got, getattr(np, name)(a, b), strict=True)


def test_nan_signs_and_halves(run):
    a = np.array([np.nan, 1, np.nan, 0.5, -2.5, -0.0], np.float32)
    b = np.array([2, np.nan, np.nan, -0.0, 1, -1], np.float32)
    fusion = rs.fusion(lambda a, b: (rs.fmax(a, b), rs.fmin(a, b), rs.copysign(a[3:], b[3:]), rs.round_half_away(a)))
    wanted = np.fmax(a, b), np.fmin(a, b), [-0.5, 2.5, -0.0], [np.nan, 1, np.nan, 1, -3, -0.0]
    for got, want in zip(run(fusion, a, b), wanted, strict=True):
        np.testing.assert_array_equal(got, want)


def test_every_op_with_a_derivative_can_be_written():
    chosen_by_hand = {"arith.negf", "math.powf", "arith.select", "arith.extf", "arith.truncf"}
    assert {name for name, op in ELEMENTWISE_OPS.items() if op.derivative and not op.gives} == chosen_by_hand
    assert {op.function for op in PUBLIC_OPS} <= set(rs.__all__)


def test_a_wrong_call_is_explained():
    with pytest.raises(rs.TraceError, match=r"test_elementwise.py:\d+: arctan2\(\) missing .* it takes \(a, b\)"):
        rs.fusion(lambda x: rs.arctan2(x)).compile(rs.Spec((4,), rs.float32), target="sm_90a")
