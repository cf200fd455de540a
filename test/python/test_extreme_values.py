"""Outliers, weights at the ends of the range, infinities in fp8, and indices out of range."""

import ml_dtypes
import numpy as np
import pytest
from helpers import bf16, f64, normal

import redsched as rs

e5m2 = ml_dtypes.float8_e5m2


@pytest.mark.parametrize("width", [300, 2003])  # found by sums, and by histograms
@pytest.mark.parametrize("power", [-140, -120, 100, 124])
@pytest.mark.sweep("power", one_in=4)
def test_a_cutoff_is_the_same_for_scaled_weights(run, width, power):
    x = normal((2, width))
    weights = np.random.default_rng(1).integers(0, 8, x.shape).astype(np.float32)
    amount = 0.7003 * f64(weights).sum(-1)
    order = np.argsort(-x, -1)
    place = (np.take_along_axis(weights, order, -1).cumsum(-1) < amount[:, None]).sum(-1)
    got = run(rs.fusion(lambda x, a, w: rs.cutoff(x, a, w)), x, amount * 2.0**power, np.ldexp(weights, power))
    np.testing.assert_array_equal(got, -np.sort(-x, -1)[[0, 1], place])


@pytest.mark.parametrize("dtype", [bf16, np.float16])
@pytest.mark.parametrize("outliers", [slice(0, 1), slice(0, 8), slice(700, 701)], ids=["first", "first few", "later"])
def test_a_variance_down_columns_survives_outliers(run, dtype, outliers):
    x = normal((2048, 16), dtype)
    x[outliers] = 3000
    schedule = "threads=1,cluster=0,spread=1,along=rows,vector=4,unroll=8"
    got = run(rs.fusion(lambda x: x.astype(rs.float32).var(0)), x, schedule=schedule)
    np.testing.assert_allclose(got, f64(x).var(0), rtol=1e-5)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_an_e5m2_infinity_stays_one(run, target):
    def picks(x):
        moved = rs.materialize(-x), rs.concatenate([x, -x], -1), rs.maximum(x, 0).astype(x.dtype)
        return x.max(-1), x.min(-1), rs.topk(x, 2)[0], rs.where(x == 1, -np.inf, x), rs.cummax(x, -1), *moved

    x = np.array([[1, np.inf, -np.inf, 57344]])
    moved = -x, np.concatenate([x, -x], -1), np.maximum(x, 0)
    expected = [np.inf], [-np.inf], [[np.inf, 57344]], np.where(x == 1, -np.inf, x), np.maximum.accumulate(x, -1)
    for got, want in zip(run(rs.fusion(picks), x.astype(e5m2), target=target), (*expected, *moved), strict=True):
        assert got.dtype == e5m2 and f64(got).tolist() == np.asarray(want).tolist()


def test_e5m2_arithmetic_in_ir_keeps_infinity_and_saturates_overflow(launch):
    kernel = rs.compile(
        """func.func @twice(%x: tensor<4xf8E5M2>) -> tensor<4xf8E5M2> {
             %y = arith.addf %x, %x : tensor<4xf8E5M2>
             return %y : tensor<4xf8E5M2>
           }"""
    )
    x = np.array([1, -np.inf, 57344, np.inf]).astype(e5m2)
    assert f64(launch(kernel, x)).tolist() == [2, -np.inf, 57344, np.inf]


READS = {
    "take": lambda table, at, **fill: rs.take(table[0], at, **fill),
    "rows": lambda table, at, **fill: rs.take(table.T, at[:, 1], 0, **fill),
    "along an axis": lambda table, at, **fill: rs.take_along_axis(table, at, **fill),
    "summed": lambda table, at, **fill: rs.take_along_axis(table, at, **fill).sum(-1),
}


def with_one_index(wrong):
    at = np.random.default_rng(0).integers(-9, 9, (3, 37))
    at[2, 1] = wrong
    return np.arange(27).reshape(3, 9), at


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize(("wrong", "dtype"), [(9, np.int32), (-10, np.uint8), (2**40, bool)])
def test_an_integer_read_out_of_range_is_an_error(read, wrong, dtype):
    """On the simulator only. On a GPU it is a device-side assertion, which ends the process's use of the card."""
    table, at = with_one_index(wrong)
    kernel = rs.fusion(lambda table, at: READS[read](table, at)).compile(table.astype(dtype), at, target="sm_90a")
    assert "__assertfail" in kernel.ptx and __file__ not in kernel.ptx
    for evaluate in (kernel.simulate, kernel.reference):
        with pytest.raises(rs.Error, match=r"test_extreme_values.py:\d+.* an index is out of range"):
            evaluate(table.astype(dtype), at)


@pytest.mark.parametrize("dtype", [np.int32, bf16])
@pytest.mark.parametrize("read", READS)
def test_a_read_out_of_range_may_be_filled(run, read, dtype):
    table, at = with_one_index(9)
    got = run(rs.fusion(lambda table, at: READS[read](table, at, fill_value=-7)), table.astype(dtype), at)
    padded = np.concatenate([table, np.full((3, 1), -7)], -1).astype(dtype)
    want = run(rs.fusion(lambda table, at: READS[read](table, at)), padded, np.where(at < 0, at + 9, at))
    assert got.dtype == want.dtype and got.tolist() == want.tolist()


@pytest.mark.parametrize("schedule", [None, "threads=32,vector=4,rows_per_block=2", "along=rows"])
def test_lanes_that_hold_no_element_fail_no_check(run, schedule):
    """Those lanes, and those whose loads a mask would spare, see zeros. Their index would be -100."""

    def looked_up(table, at):
        return rs.where(rs.arange(37) <= rs.arange(3)[:, None], rs.take(table, at - 100), 0).sum(-1)

    table, at = np.arange(9) * 2, np.random.default_rng(0).integers(100, 109, (3, 37))
    got = run(rs.fusion(looked_up), table, at, schedule=schedule)
    np.testing.assert_array_equal(got, np.tril(table[at - 100]).sum(-1))


def test_a_slice_with_a_step_needs_no_check():
    assert "assert" not in rs.fusion(lambda x: x[::2].sum()).compile(rs.Spec((64,), rs.int32), target="sm_90a").ptx


def test_a_fill_value_must_suit_the_array():
    with pytest.raises(rs.TraceError, match=r"fill_value must be an integer for an array of int64, not 0\.5"):
        rs.fusion(lambda x: rs.take(x, x, fill_value=0.5)).compile(np.arange(3), target="sm_90a")


@pytest.mark.parametrize("name", ["prod", "cumprod"])
@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.sweep("order", one_in=3)
def test_derivatives_of_products_with_several_zeros(run, name, order):
    """A product is linear in each element, so differences over whole steps give its derivatives exactly."""
    x = np.float32([[0, 0, 2, 3], [2, 0, 3, 0], [0, 0, 0, 5], [0, 0, 0, 0], [4, 0, 1, 2]])
    ours = lambda x: getattr(rs, name)(x, -1).sum()  # noqa: E731
    plain = lambda x: getattr(np, name)(x, -1).reshape(len(x), -1).sum(-1)  # noqa: E731

    def along(function, column):
        return lambda x: function(x + np.eye(4)[column]) - function(x)

    def gradient(function):
        return lambda x: rs.value_and_grad(function)(x)[1]

    for column in (1, 0)[: order - 1]:
        ours = lambda x, first=gradient(ours), column=column: first(x)[:, column].sum()  # noqa: B008, E731
        plain = along(plain, column)
    want = np.stack([along(plain, column)(x) for column in range(4)], -1)
    np.testing.assert_allclose(run(rs.fusion(gradient(ours)), x), want, atol=1e-5)


@pytest.mark.parametrize("seed", [2**63, 2**64 - 5, np.uint64(2**63 + 9)], ids=str)
def test_an_unsigned_seed_is_the_signed_one_with_its_bits(run, seed):
    noise = rs.fusion(lambda x, seed, offset: x + rs.random_uniform(x.shape, seed, offset), dynamic=["seed", "offset"])
    x, signed = np.zeros((2, 40), np.float32), int(seed) - 2**64
    np.testing.assert_array_equal(want := run(noise, x, signed, signed), run(noise, x, seed, seed))
    np.testing.assert_allclose(noise.compile(x, seed, seed, target="sm_90a").reference(x, seed, seed), want)
    assert run(rs.ops.sample, x, seed).tolist() == run(rs.ops.sample, x, signed).tolist()


@pytest.mark.gpu
def test_repeated_calls_take_unsigned_seeds():
    x, seeds = rs.to_device(normal((64, 40))), [5, 2**64 - 5, -5, 2**64 - 5]
    _, first, signed, again = (rs.ops.sample(x, seed).copy_to_host().tolist() for seed in seeds)
    assert first == signed == again


def test_an_int_that_is_also_a_number_must_fit_in_int64():
    both = rs.fusion(lambda x, seed: x + seed + rs.random_uniform(x.shape, seed), dynamic=["seed"])
    x = np.zeros(4, np.float32)
    with pytest.raises(rs.ArgumentError, match="seed is 9223372036854775808, which does not fit in int64"):
        both.compile(x, 1, target="sm_90a").simulate(x, 2**63)
