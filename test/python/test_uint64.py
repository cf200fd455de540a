"""uint64 has no wider type to be computed in, so each op that depends on the sign is checked around the top bit."""

import numpy as np
import pytest

import redsched as rs

X = np.random.default_rng(0).integers(0, 2**64, (3, 40), np.uint64)
X[0, :5] = 0, 1, 2**63 - 1, 2**63, 2**64 - 1
Y = (X[::-1] >> (np.arange(40, dtype=np.uint64) % 3 * 20)) | 1
PROGRAMS = {
    "arithmetic": lambda x, y: (x + y, x * y - 1, x // y, x % y, x >> 3, x << 1, ~x, -x, abs(x), x ^ (2**63 + 5)),
    "order": lambda x, y: (x < y, x >= 2**63, np.maximum(x, y), np.minimum(x, 7), np.where(x > 2**63, x, y)),
    "casts": lambda x, y: (
        *(x.astype(to) for to in ("f4", "f8", "i8", "u2", "?")),
        (x * np.float64([0.75])).astype("u8"),
    ),
    "reductions": lambda x, y: (x.max(1), x.min(1), x.argmax(1), x.argmin(1), x.sum(1), np.bitwise_xor.reduce(x, 1)),
    "scans": lambda x, y: (np.maximum.accumulate(x, 1), x.cumsum(1), np.bitwise_and.accumulate(x, 1)),
    "moves": lambda x, y: (np.pad(x.T, 1, constant_values=2**64 - 2), np.take(x, y[0] % 40, 1), np.sort(x[:, :6])),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_as_in_numpy(run, name):
    for got, want in zip(run(rs.fusion(PROGRAMS[name]), X, Y), PROGRAMS[name](X, Y), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_with_a_run_time_number_of_rows(launch):
    kernel = rs.fusion(lambda x: x.max(1)).compile(rs.Spec((None, 40), rs.uint64), target="sm_90a")
    np.testing.assert_array_equal(launch(kernel, X), X.max(1), strict=True)


def test_the_cutoff_is_by_unsigned_order():
    x = np.tile(X[0], 100)
    kernel = rs.fusion(lambda x: rs.cutoff(x, 300)).compile(x, target="sm_90a")
    assert kernel.reference(x) == np.sort(x)[-300]


def test_a_comparison_with_signed_numbers_is_exact(run):
    x, signed = X[0, :5], np.int64([-1, 1, 2**63 - 2, -(2**63), -1])
    results = run(rs.fusion(lambda x, s: (x == s, x > s, s >= x, x != -1, s < 2**63)), x, signed)
    pairs = list(zip(x.tolist(), signed.tolist()))
    wanted = [a == b for a, b in pairs], [a > b for a, b in pairs], [b >= a for a, b in pairs], [True] * 5, [True] * 5
    assert [each.tolist() for each in results] == list(wanted)


def test_uint16_meets_signed_numbers_in_int32(run):
    x, y = np.uint16([65535, 1]), np.int8([127, -128])
    np.testing.assert_array_equal(run(rs.fusion(lambda x, y: x + y), x, y), x + y, strict=True)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: x + x.astype(rs.int32), "no integer type holds both"),
        (lambda x: x + -1, "-1 does not fit in uint64"),
        (lambda x: x.astype(rs.int64) + 2**63, "does not fit in int64"),
        (lambda x: rs.reduce(lambda a, b: (a[0] + b[0],), (x,), (0,)), "combine does not take uint64"),
        (lambda x: rs.cutoff(x, 1, weights=x), "does not take uint64"),
    ],
)
def test_what_would_lose_the_top_bit_is_refused(body, message):
    with pytest.raises(rs.TraceError, match=rf"test_uint64\.py:{body.__code__.co_firstlineno}: .*{message}"):
        rs.fusion(body).compile(X, target="sm_90a")


def test_the_ir_reduces_only_signless_integers():
    text = """func.func @f(%x: tensor<4xui64>) -> tensor<ui64> {
      %y = "red.reduce"(%x) {kind = "max", axes = array<i64: 0>} : (tensor<4xui64>) -> tensor<ui64>
      return %y : tensor<ui64>
    }"""
    with pytest.raises(rs.CompileError, match="cannot take ui64"):
        rs.compile(text, "sm_90a")
