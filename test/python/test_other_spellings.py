"""PyTorch's spellings, and those of NumPy that a fusion lacks, get a located error that says what to write."""

import numpy as np
import pytest

import redsched as rs

X = np.ones((2, 8), np.float32)
ADVICE = {
    "write axis= for dim=": [
        lambda x: x.mean(dim=-1),
        lambda x: rs.cumsum(x, dim=0),
        lambda x: rs.topk(x, 2, dim=1),
        lambda x: rs.concatenate([x, x], dim=0),
        lambda x: rs.ops.softmax(x, dim=0),
    ],
    "write keepdims= for keepdim=": [lambda x: x.max(-1, keepdim=True), lambda x: rs.sum(x, keepdim=True)],
    "write ddof= for": [lambda x: rs.var(x, correction=1), lambda x: x.var(unbiased=False)],
    "write shape= for newshape=": [lambda x: x.reshape(newshape=-1)],
    "rs.where first": [lambda x: rs.sum(x, where=x > 0)],
    "use the value that it returns": [lambda x: rs.exp(x, out=x)],
    r"it takes \(x, axis=None, \*, keepdims=False, by=None\)": [lambda x: rs.max(x, -1, True)],
    "give keepdims= and others by their names": [lambda x: x.max(-1, True)],
    r"it takes \(condition, x, y\)": [lambda x: rs.where(x > 0)],
    r"write x\.shape\[axis\]": [lambda x: x / x.size(-1)],
    r"write x\.reshape\(shape\)": [lambda x: x.view(-1, 4), lambda x: x.unflatten(1, (2, 4))],
    r"write x\.astype": [lambda x: x.float()],
    r"write np\.round": [lambda x: round(x)],
}


def test_each_error_names_the_line_and_what_to_write():
    for advice, bodies in ADVICE.items():
        for body in bodies:
            with pytest.raises(rs.Error, match=rf"spellings\.py:{body.__code__.co_firstlineno}: .*{advice}"):
                rs.fusion(body)(X)


def test_a_call_of_a_library_operation_says_so_too():
    with pytest.raises(rs.ArgumentError, match="write axis= for dim="):
        rs.ops.softmax(X, dim=0)


def mean(x):
    return x


def test_a_type_error_of_the_users_own_stays_one():
    for body in (lambda x: mean(x, dim=0), lambda x: x * len(3)):
        with pytest.raises(TypeError):
            rs.fusion(body)(X)


def test_methods_take_numpys_keywords():
    kernel = rs.fusion(lambda x: x.reshape(shape=(4, 4)).transpose(axes=(1, 0))).compile(X)
    np.testing.assert_array_equal(kernel.simulate(x := X.cumsum(1)), x.reshape(4, 4).T)
