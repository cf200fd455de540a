"""The bound of each approximate function. The simulator checks the formulas, and a GPU the instructions too."""

import math

import numpy as np
import pytest
from helpers import bf16, f64

import redsched as rs

SIZES = np.concatenate(
    [np.linspace(0, 10, 20001), np.geomspace(1e-44, 3e38, 4000), np.linspace(80, 105, 500), [np.inf]]
)
X = np.concatenate([SIZES, -SIZES, [np.nan]]).astype(np.float32)
erf = np.vectorize(math.erf)


def method(function, x, name):
    lines = rs.fusion(function).compile(x, target="sm_90a").ir("red-choose-arithmetic").splitlines()
    return next(line for line in lines if name in line).split('red.method = "')[1].split('"')[0]


@pytest.mark.parametrize(
    ("name", "ours", "exact"),
    [
        ("math.erf", lambda x: 1 + rs.erf(x), lambda x: 1 + erf(x)),
        ("math.tanh", lambda x: 1 - rs.tanh(x), lambda x: 1 - np.tanh(x)),
        ("math.tanh", lambda x: (lambda t: 1 - t * t)(rs.tanh(x)), lambda x: 1 - np.tanh(x) ** 2),
    ],
)
def test_beside_one_the_absolute_error_is_small(run, name, ours, exact):
    assert method(ours, X, name) == "approximate"
    np.testing.assert_allclose(run(rs.fusion(ours), X), exact(f64(X)), rtol=0, atol=2.0**-21)


@pytest.mark.parametrize("name", ["erf", "tanh"])
def test_a_function_whose_small_values_show_stays_exact(name):
    function = getattr(rs, name)
    assert method(lambda x: (function(x), 1 + function(x)), X, f"math.{name}") == "exact"


def test_a_tanh_that_is_returned_in_bfloat16_is_within_one_rounding(run):
    x = np.arange(2**16, dtype=np.uint16).view(bf16)
    assert method(lambda x: rs.tanh(x) * 3, x, "math.tanh") == "rough"
    with np.errstate(invalid="ignore"):
        expected = 3 * np.tanh(f64(x))
    np.testing.assert_allclose(f64(run(rs.fusion(lambda x: rs.tanh(x) * 3), x)), expected, rtol=1.25 / 2**8, atol=1e-40)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: rs.tanh(x) - x,
        lambda x: rs.tanh(x).max(),
        lambda x: rs.tanh(x) * rs.tanh(x * 2),
        lambda x: rs.tanh(x).astype(rs.float16),
        lambda x: rs.tanh(x) > 0.5,
    ],
)
def test_a_tanh_whose_bits_could_show_is_not_rough(function):
    assert method(function, np.ones(64, bf16), "math.tanh") == "exact"


def test_a_sigmoid_keeps_its_tails_and_its_middle(run):
    assert method(rs.sigmoid, X, "arith.divf") == "from_one"
    got = run(rs.fusion(lambda x: rs.sigmoid(x)), X)
    with np.errstate(over="ignore"):
        power = np.exp(-f64(X))
    expected = 1 / (1 + np.where(power > 3.4e38, np.inf, power))
    # The exponent is rounded once, so the error grows with it.
    assert np.all((abs(got - expected) <= expected * 2.0**-22 * (2 + np.minimum(abs(X), 200)) + 2e-45)[:-1])
    assert (got[0], got[len(SIZES) - 1], got[-2], np.isnan(got[-1])) == (0.5, 1, 0, True)
