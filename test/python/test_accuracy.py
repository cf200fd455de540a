"""The error of each approximate instruction, which only a GPU can show. The manual states these bounds."""

import math

import numpy as np
import pytest
from helpers import bf16, f64

import redsched as rs

erf = np.vectorize(math.erf, otypes=[float])
# The range of the argument, the float64 function, and the bound in units in the last place.
FUNCTIONS = {
    "exp2": (-126, 127, np.exp2, 3),
    "expm1": (-10, 80, np.expm1, 2),
    "log": (0, 100, np.log, 2),
    "log1p": (-0.99, 100, np.log1p, 2),
    "rsqrt": (1e-6, 16, lambda x: x**-0.5, 3),
    "sqrt": (0, 16, np.sqrt, 0.5),
    "tanh": (-10, 10, np.tanh, 3),
    "erf": (-5, 5, erf, 3),
    "sin": (-100, 100, np.sin, 2),
}


def ulps(got, want):
    return abs(f64(got) - want) / np.spacing(abs(want).astype(np.float32))


def sample(low, high):
    return np.random.default_rng(0).uniform(low, high, (2048, 2048)).astype(np.float32)


@pytest.mark.gpu
@pytest.mark.parametrize("name", FUNCTIONS)
def test_float32_functions(name, report):
    low, high, exact, bound = FUNCTIONS[name]
    x = sample(low, high)
    worst = ulps(rs.fusion(lambda x: getattr(rs, name)(x))(x), exact(f64(x))).max()
    report(f"{name}: at most {worst:.2f} ulp")
    assert worst <= bound


@pytest.mark.gpu
@pytest.mark.parametrize(("narrow", "bound"), [(False, 3), (True, 6)])
def test_the_error_of_exp_grows_with_its_argument(narrow, bound, report):
    x = sample(-87, 88)
    y = rs.fusion(lambda x, zero: rs.exp(x + zero))(x, np.zeros(x.shape, np.float16 if narrow else np.float32))
    worst = (ulps(y, np.exp(f64(x))) - 1.2 * abs(x)).max()
    report(f"exp{' beside 16-bit data' * narrow}: at most {worst:.2f} + 1.2 |x| ulp")
    assert worst <= bound


def test_roots_of_squares_are_exact(run):
    roots = np.arange(4096, dtype=np.float32).reshape(2, -1)
    np.testing.assert_array_equal(run(rs.fusion(rs.sqrt), roots * roots), roots)
    assert "sqrt.rn.f32" in rs.fusion(rs.sqrt).compile(roots, target="sm_90a").ptx


@pytest.mark.parametrize("size", [1.0, 2.0**-126, 2.0**127])
def test_quotients_of_16_bit_rows_are_exact_unless_they_are_only_summed(run, size):
    divisors = (np.arange(3, 64, 2) / 64 * size).astype(np.float32)
    x = np.outer(divisors, np.ones(64)).astype(bf16)
    summed = rs.fusion(lambda x, d: (x / d[:, None] * 3).sum(-1))
    compared = rs.fusion(lambda x, d: ((x / d[:, None] * 3).sum(-1), (x / d[:, None] == 1).sum(-1)))
    np.testing.assert_allclose(run(summed, x, divisors), 192, rtol=3e-7)
    assert run(compared, x, divisors)[1].tolist() == [64] * len(x)
    assert "fma.rn.f32" in compared.compile(x, divisors, target="sm_90a").ptx
    assert "setp.ne.f32" not in summed.compile(x, divisors, target="sm_90a").ptx
