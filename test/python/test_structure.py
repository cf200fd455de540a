"""Transposes, joins and splits, small and unsigned types, views of bits, lists of arrays, and random numbers."""

import ml_dtypes
import numpy as np
import pytest
from helpers import assert_close, bf16, f64, normal

import redsched as rs
from redsched.dialect.ops import philox


def rotated(m, x):
    y = x / m.sqrt((x * x).mean(-1, keepdims=True))
    low, high = m.split(y, 2, -1)
    return y + m.concatenate([-high, low], -1)


PROGRAMS = {
    "T": lambda m, x: x.T * 2,
    "square transpose": lambda m, x: m.transpose(x[:, :, :6], (0, 2, 1)) - x[:, :, :6].max(-1, keepdims=True),
    "sum of a transpose": lambda m, x: x.transpose(2, 0, 1).reshape(48, -1).sum(-1),
    "rotation": rotated,
    "partial rotation": lambda m, x: m.concatenate([-x[..., 8:16], x[..., :8], x[..., 16:]], -1).sum(1),
    "uneven": lambda m, x: m.concatenate([x[..., :5], x * 2, x[..., :0], x[..., 3:10]], -1),
    "rows": lambda m, x: m.concatenate([x, x[:, 1:] + 1], 1).max(-1),
    "totals": lambda m, x: m.concatenate([x.sum(-1), x.max(-1)]),
    "flat": lambda m, x: m.concatenate([x, x[0]], None),
    "interleaved": lambda m, x: m.stack([x[..., 1::2], -x[..., ::2]], -1).reshape(x.shape) * x,
    "stack of three": lambda m, x: m.stack([x, x * 2, x * 3]).sum(-1),
    "split of a join": lambda m, x: m.split(m.concatenate([x, -x], -1), [48, 50], -1)[2].sum(-1),
    "halves of a join": lambda m, x: m.split(m.concatenate([x, -x], -1), 2, -1)[1].sum(-1),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_each_program_is_numpys(run, name):
    x = normal((3, 6, 48))
    assert_close(run(rs.fusion(lambda x: PROGRAMS[name](rs, x)), x), PROGRAMS[name](np, f64(x)), slack=4)


def test_joins_serve_changing_sizes():
    join = rs.fusion(lambda x, y: rs.concatenate([x, y, x], 0).sum(-1))
    for a, b in [(3, 5), (9, 2), (2, 2), (1, 4), (0, 3), (7, 6)]:
        x, y = normal((a, 8)), normal((b, 8), seed=1)
        assert_close(join(x, y), f64(np.concatenate([x, y, x])).sum(-1), slack=4)


def test_a_rotation_is_one_kernel_with_wide_loads():
    for name in ("rotation", "partial rotation"):
        fusion = rs.fusion(lambda x, name=name: PROGRAMS[name](rs, x))
        (step,) = fusion.compile(rs.Spec((512, 6, 128), rs.bfloat16), target="sm_90a").plan.steps
        assert "element by element" not in step.summary


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: rs.concatenate([x, x[:, :2]]), "must agree except along axis 0"),
        (lambda x: rs.split(x, 4, 1), "does not split into 4 equal parts"),
        (lambda x: rs.transpose(x, (0, 0)), "each of the 2 dimensions once"),
        (lambda x: rs.stack(x), "takes a list"),
        (lambda x: x.view(rs.int8), "have 4 and 1 bytes"),
        (lambda x: rs.random_uniform(x.shape, 0.5), "must be an integer"),
    ],
)
def test_mistakes_are_named(function, cause):
    with pytest.raises(rs.TraceError, match=cause):
        rs.fusion(function).compile(rs.Spec((3, 6), rs.float32))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16, np.uint32])
def test_small_and_unsigned_integers_wrap_as_in_numpy(run, dtype):
    def program(x):
        return x * x + 1, (x + x) // 3, x >> 1, x > 100, x.max(-1), x.astype(np.float32), (~x).astype(np.int8)

    limits = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(limits.min, limits.max, (5, 67), dtype, endpoint=True)
    for got, want in zip(run(rs.fusion(program), x), program(x), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
    np.testing.assert_array_equal(run(rs.fusion(lambda x: x.sum(0)), x), x.sum(0, dtype=np.int64), strict=True)
    values = np.float32([0, 1.9, 100.5, min(limits.max, 2**31 + 256)])
    np.testing.assert_array_equal(run(rs.fusion(lambda x: x.astype(dtype)), values), values.astype(dtype), strict=True)


def test_signs_meet_in_a_type_that_holds_both(run):
    x, y = np.uint8([200, 1]), np.int8([-100, 127])
    np.testing.assert_array_equal(run(rs.fusion(lambda x, y: x + y), x, y), x + y, strict=True)


@pytest.mark.parametrize(
    ("source", "to"), [(np.float32, np.uint32), (bf16, np.int16), (np.uint8, ml_dtypes.float8_e5m2), (np.float16, bf16)]
)
def test_a_view_keeps_every_bit(run, source, to):
    x = np.arange(256, dtype=np.uint8).repeat(4).view(source).reshape(4, -1)
    got = run(rs.fusion(lambda x: x.view(to)), x)
    assert got.dtype == to and got.tobytes() == x.tobytes()


def test_powers_of_two_in_a_byte(run):
    codes = np.arange(256, dtype=np.uint8).view(ml_dtypes.float8_e8m0fnu)
    np.testing.assert_array_equal(run(rs.fusion(lambda x: x.astype(rs.float32)), codes), codes.astype(np.float32))
    x = np.float32([1, 1.49, 1.5, 3, -4, 0, 2.0**-127, 3e38, np.inf, np.nan])
    kernel = rs.fusion(lambda x: x.astype(rs.float8_e8m0fnu))
    assert list(run(kernel, x).view(np.uint8)) == [127, 127, 128, 129, 129, 0, 0, 254, 254, 255]
    np.testing.assert_array_equal(kernel.compile(x).reference(x), f64(run(kernel, x)))


def clipped(gradients, limit):
    norm = rs.sqrt(sum((each * each).sum() for each in gradients))
    return norm, [each * rs.minimum(1.0, limit / norm) for each in gradients]


@pytest.mark.parametrize("kind", [list, tuple])
def test_a_list_is_an_argument_and_a_result(run, kind):
    gradients = kind(normal(shape, seed=seed) for seed, shape in enumerate([(5, 7), (300,), (5, 7)]))
    norm, scaled = run(rs.fusion(clipped), gradients, 2.0)
    assert_close(norm, np.sqrt(sum((f64(each) ** 2).sum() for each in gradients)))
    assert type(scaled) is list
    for got, each in zip(scaled, gradients, strict=True):
        assert_close(got, f64(each) * 2 / f64(norm))


def test_each_length_of_a_list_has_its_own_kernel():
    total = rs.fusion(lambda parts, *, more=(): sum([*parts, *more]))
    for count in (1, 3, 2):
        assert_close(total([np.ones(4, np.float32)] * count, more=(np.ones(4, np.float32),)), np.full(4, count + 1.0))
    with pytest.raises(rs.ArgumentError, match="compiled with"):
        total.compile([np.ones(4, np.float32)] * 2).simulate([np.ones(4, np.float32)] * 3)


def test_the_generator_gives_the_published_words():
    """The known answer of Random123 for the digits of pi."""

    def multiply(word, factor):
        return np.uint32((word.astype(np.uint64) * factor) & 0xFFFFFFFF), np.uint32(
            (word.astype(np.uint64) * factor) >> 32
        )

    counter, key = (
        np.uint32([[0x243F6A88], [0x85A308D3], [0x13198A2E], [0x03707344]]),
        np.uint32([[0xA4093822], [0x299F31D0]]),
    )
    assert np.ravel(philox.scramble(counter, key, multiply)).tolist() == [
        0xD16CFE09,
        0x94FDCCEB,
        0x5001E420,
        0x24126EA1,
    ]


@pytest.mark.parametrize(
    ("shape", "schedule"),
    [
        ((6, 512), ""),
        ((6, 512), "vector=2"),
        ((6, 2051), "vector=8"),
        ((8, 203), "along=rows,vector=4"),
        ((3, 9001), "cluster=3"),
    ],
)
@pytest.mark.parametrize("by_row", [False, True])
def test_random_numbers_depend_only_on_seed_offset_and_position(run, shape, schedule, by_row):
    def noisy(x, seed, offset):
        noise = rs.random_uniform(x.shape, seed, offset)
        return noise, (x + noise).max(-1)

    x, seeds = normal(shape, bf16), np.arange(shape[0]) - 2**40 if by_row else np.array(-7)
    noise, _ = run(rs.fusion(noisy, dynamic=("offset",)), x, seeds, 2**33 + 5, schedule=schedule)
    positions = np.arange(shape[1]) if by_row else np.arange(x.size).reshape(shape)
    np.testing.assert_array_equal(noise, philox.uniform(seeds[..., None], np.array([2**33 + 5]), positions))
    assert noise.min() > 0 and noise.max() < 1 and abs(noise.mean() - 0.5) < 0.03
