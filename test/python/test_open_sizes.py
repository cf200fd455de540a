"""Reshapes and remainders leave the batch open, and what does compile again and again says so."""

import warnings

import numpy as np
import pytest
from helpers import assert_close, f64, normal

import redsched as rs

pytestmark = pytest.mark.filterwarnings("ignore:redsched found no GPU")

# Each body runs on NumPy arrays too. With it goes its argument's shape for some n.
OPEN = {
    "two axes": (lambda x: x.reshape(-1, 32).sum(-1), lambda n: (n, 2, 16)),
    "part of an axis": (lambda x: x.reshape(-1, 32).sum(-1), lambda n: (n, 4, 16)),
    "three axes": (lambda x: x.reshape(-1, 2, 12).max(-1), lambda n: (n, 2, 3, 4)),
    "part of the batch": (lambda x: x.reshape(-1, 12).sum(-1), lambda n: (3 * n, 8)),
    "the batch by name": (lambda x: x.reshape(x.shape[0], 24).sum(-1), lambda n: (n, 2, 3, 4)),
    "a quotient": (lambda x: x.reshape(x.size // 16, 16).sum(-1), lambda n: (n, 4, 8)),
    "pairs": (lambda x: x.reshape(x.shape[0] // 2, 2, -1).sum(-1), lambda n: (2 * n, 3, 4)),
    "there and back": (
        lambda x: (y := x.reshape(-1, 8), y - y.max(-1)[:, None])[1].reshape(x.shape),
        lambda n: (n, 2, 4),
    ),
    "an inner slice": (lambda x: x[:, 1:].reshape(-1, 8).sum(-1), lambda n: (n, 3, 4)),
    "a slice of the batch": (lambda x: x[1:].reshape(-1, 8).sum(-1), lambda n: (2 * n + 1, 4)),
    "a remainder": (lambda x: x.max(-1) if x.shape[0] % 2 else x.min(-1), lambda n: (n, 4)),
    "a remainder cut off": (lambda x: x[x.shape[0] % 2 :].reshape(-1, 8).sum(-1), lambda n: (n, 4)),
}


@pytest.mark.parametrize("name", OPEN)
def test_one_kernel_serves_many_batches(name):
    body, shape = OPEN[name]
    fusion = rs.fusion(body)
    for n in (140, 141, 142, 143, 145, 150):
        x = normal(shape(n), seed=n)
        assert_close(fusion(x), body(f64(x)))
    assert fusion.compilations <= 2


def test_other_ways_to_make_up_a_width_are_right_too():
    def body(x):
        return x.reshape(-1, 24).max(-1)

    fusion = rs.fusion(body)
    for shape in ((5, 6, 4), (6, 5, 4), (2, 3, 4), (3, 2, 4), (4, 9, 4), (6, 1, 4), (0, 6, 4), (7, 12, 4)):
        assert_close(fusion(x := normal(shape)), body(x))
    for shape in ((5, 5, 4), (5, 3, 4)):
        with pytest.raises(rs.TraceError, match="cannot reshape"):
            fusion(normal(shape))


def test_a_spec_and_a_warm_up_keep_the_batch_open():
    fusion = rs.fusion(lambda x: x.reshape(-1, 12).sum(-1))
    kernel, x = fusion.compile(rs.Spec((None, 8), rs.float32)), normal((9, 8))
    assert_close(kernel.simulate(x), f64(x).reshape(-1, 12).sum(-1))
    with pytest.raises(rs.ArgumentError, match="was compiled for"):
        kernel.simulate(x[:8])
    fusion.warm_up(normal((2, 6, 4)), rows=4)
    made = fusion.compilations
    assert fusion(normal((3, 6, 4))).shape == (6,) and fusion.compilations == made


def test_a_size_that_is_compiled_in_again_and_again_is_reported_once(monkeypatch):
    monkeypatch.setattr("redsched.frontend.kernels._MANY", 3)
    fusion = rs.fusion(lambda x: x.sum(0) / len(x))
    with pytest.warns(RuntimeWarning, match=r"each new size, as len\(\) at .*test_open_sizes\.py:\d+") as caught:
        for n in range(2, 7):
            fusion(normal((n, 4)))
    assert sum("each new size" in str(each.message) for each in caught) == 1


def test_a_captured_value_that_keeps_changing_is_reported(monkeypatch):
    monkeypatch.setattr("redsched.frontend.kernels._MANY", 3)
    scale, x = [0], normal(4)
    fusion = rs.fusion(lambda x: x * scale[0])
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "<lambda> compiles again")
        for scale[0] in (1, 2) * 4:
            fusion(x)
    with pytest.warns(RuntimeWarning, match="reads from outside changes; pass that as an argument"):
        for scale[0] in (3, 4):
            fusion(x)


def test_an_extent_of_0_is_refused_unless_all_results_are_empty():
    spec, empty = rs.Spec((None, None), rs.float32), np.ones((2, 0), np.float32)
    assert rs.ops.softmax.compile(spec).simulate(empty).shape == (2, 0)
    with pytest.raises(rs.ArgumentError, match="is 0 but rows remain"):
        rs.fusion(lambda x: x.sum(-1)).compile(spec).simulate(empty)
