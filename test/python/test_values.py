"""Results at the edges, where the reference is eager PyTorch, or NumPy for what is spelled as in NumPy."""

import numpy as np
import pytest
from helpers import assert_close, bf16, f64, normal

import redsched as rs

pytestmark = pytest.mark.filterwarnings("ignore:redsched found no GPU")


@pytest.mark.parametrize("dtype", [bf16, np.float16])
def test_a_number_is_rounded_before_it_is_compared_with_16_bits(run, dtype):
    @rs.fusion
    def compare(x, limit):
        filled, clipped = rs.where(x > 1, x, 0.3), rs.clip(x, 0.3, 0.7)
        return x == 0.3, x <= 0.3, x < 0.3, x >= limit, filled == 0.3, clipped == 0.7, (x - 0.3).astype(rs.float32)

    x = np.array([0.3, 0.2, 2.0], dtype)
    *flags, difference = run(compare, x, 0.3)
    assert np.array(flags, int).tolist() == [[1, 0, 0], [1, 1, 0], [0, 1, 0], [1, 0, 1], [1, 1, 0], [0, 0, 1]]
    assert difference[0] == x[0].astype(np.float32) - np.float32(0.3) != 0  # a sum takes the number as it is


@pytest.mark.parametrize("ddof", [2, 3, 2.5])
def test_a_variance_with_no_degrees_of_freedom_left(ddof):
    kernel = rs.fusion(lambda x: x.var(0, ddof=ddof), static=()).compile(rs.Spec((None, 2), rs.float32))
    np.testing.assert_array_equal(kernel(np.float32([[1, 4], [3, 4]])), [np.inf, np.nan])


CENTRED = {
    "library": lambda x, axis: rs.ops.layer_norm(x, None, None, 1e-30)[0],
    "mean and var": lambda x, axis: (x - x.mean(axis, keepdims=True)) * rs.rsqrt(x.var(axis, keepdims=True) + 1e-30),
    "apart": lambda x, axis: (x - x.mean(axis)[:, None]) / (x.var(axis)[:, None] + 1e-30),
}


@pytest.mark.parametrize(
    ("name", "shape", "axis", "dtype"),
    [
        ("library", (3, 777), -1, np.float32),
        ("library", (3, 777), -1, np.float64),
        ("library", (3, 777), -1, bf16),
        ("library", (3, 20011), -1, np.float32),
        ("apart", (3, 777), -1, np.float32),
        ("mean and var", (93, 8), 0, bf16),
        ("mean and var", (1501, 8), 0, np.float32),
        ("mean and var", (3, 77, 4, 3), (1, 3), np.float32),
    ],
)
def test_equal_values_have_that_value_as_their_mean(run, name, shape, axis, dtype):
    x = np.broadcast_to(normal(shape, dtype, scale=9).max(axis, keepdims=True), shape).copy()
    assert not run(rs.fusion(CENTRED[name]), x, axis).any()


@pytest.mark.parametrize("width", [40, 20000])
def test_a_mean_that_is_subtracted_keeps_its_infinities(run, width):
    x = normal((3, width))
    x[0, 7], x[1] = np.inf, -np.inf
    mean = run(rs.ops.layer_norm, x, None, None)[1]
    assert_close(mean, f64(x).mean(-1), slack=4)


def test_a_type_equals_its_other_names():
    assert rs.float32 == np.float32 == rs.float32 == np.dtype("f4") == rs.float32 == "float32"
    assert rs.bfloat16 in (np.float16, bf16) and rs.float64 == float and np.finfo(rs.float16).bits == 16  # noqa: E721
    assert all(rs.float64 != other for other in (np.float32, rs.float32, None, "nonsense", 3, ()))


def test_a_masked_array_is_refused():
    masked = np.ma.masked_less(normal(4), 0)
    for call in (lambda f: f(masked), lambda f: f(normal(4), out=masked)):
        with pytest.raises(rs.ArgumentError, match=r"values\.py:\d+: a kernel would ignore the mask.*filled"):
            call(rs.fusion(lambda x: -x))


@pytest.mark.parametrize("divisor", [2.0, 1e-40, -3e-39, 2e38, 0.0, np.inf])
def test_division_by_a_scalar_of_any_size(run, divisor):
    x = np.float32([[0, 1e-40, -3e-39, 2e38, 1, 4, 0, 6]])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(run(rs.fusion(lambda x, d: x / d), x, divisor), x / np.float32(divisor), 1e-6, 3e-45)


ROUNDED = """func.func @f(%x: tensor<4xf32>) -> tensor<4xbf16> {{
  %y = arith.truncf %x {} : tensor<4xf32> to tensor<4xbf16>
  return %y : tensor<4xbf16> }}"""


@pytest.mark.parametrize("mode", ["downward", "upward", "toward_zero", "to_nearest_away"])
def test_a_rounding_mode_is_refused_unless_it_is_the_default(mode):
    assert rs.compile(ROUNDED.format("to_nearest_even")).simulate(np.full(4, 257, np.float32))[0] == 256
    with pytest.raises(rs.CompileError, match=r":2:\d+: .*can round only to_nearest_even"):
        rs.compile(ROUNDED.format(mode))


def test_a_tensor_encoding_is_refused():
    with pytest.raises(rs.CompileError, match=r"the encoding of .* is not supported"):
        rs.compile(
            'func.func @f(%x: tensor<4xf32, "tiled">) -> tensor<4xf32, "tiled"> { return %x : tensor<4xf32, "tiled"> }'
        )
