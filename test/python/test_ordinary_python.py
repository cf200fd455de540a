"""Fusions, kernels and sizes behave as other Python objects do."""

import copy
import functools
import math
import pickle

import numpy as np
import pytest
from helpers import assert_close, normal

import redsched as rs

pytestmark = pytest.mark.filterwarnings("ignore:redsched found no GPU")
ONES = np.ones((4, 3), np.float32)


@rs.fusion(dynamic="offset")
def decorated(x, offset=1):
    return x.sum(-1) + offset


def plain(x, offset=1):
    return x.sum(-1) + offset


class Layer:
    def __init__(self):
        self.offset, self.steps = 1, 0
        self.bound = rs.fusion(self.undecorated)

    def undecorated(self, x):
        return x.sum(-1) + self.offset

    @rs.fusion
    def method(self, x):
        return x.sum(-1) + self.offset

    without_self = decorated


def through_pickle(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, through_pickle])
def test_fusions_and_kernels_are_copied(duplicate):
    kernels = [decorated.compile(ONES), rs.compile(rs.fusion(plain).compile(ONES).ir())]
    for each in (decorated, rs.fusion(plain), rs.fusion(functools.partial(plain, offset=1)), *kernels):
        each(ONES)
        assert duplicate(each)(ONES).tolist() == [4] * 4
    assert duplicate(rs.ops.softmax) is rs.ops.softmax


@pytest.mark.parametrize("duplicate", [copy.deepcopy, through_pickle])
@pytest.mark.parametrize("name", ["bound", "method"])
def test_a_copied_object_has_fusions_of_its_own(duplicate, name):
    layer = Layer()
    assert getattr(layer, name)(ONES)[0] == layer.without_self(ONES)[0] == 4
    other = duplicate(layer)
    other.offset = 5
    assert [getattr(each, name)(ONES)[0] for each in (layer, other)] == [4, 8]


def test_only_the_fields_that_are_read_cause_a_new_trace():
    layer, traces = Layer(), []
    fusion = rs.fusion(lambda x: (traces.append(1), layer.undecorated(x))[1])
    for layer.steps, layer.offset in enumerate([1, 1, 1, 2, 2]):
        assert fusion(ONES)[0] == 3 + layer.offset
    assert len(traces) == fusion.compilations == 2


SIZE_FUNCTIONS = [
    *(np.sqrt, np.log2, np.float32, math.sqrt, math.log, abs, round, math.ceil),
    lambda n: np.maximum(n, 7),
    lambda n: np.float32(2) * n,
    lambda n: np.int64(2) * n + 1,
    lambda n: np.prod((n, 2)),
    lambda n: np.sqrt([n])[0],
    lambda n: n**-0.5,
    lambda n: 1 / (n - 1),
    lambda n: (n >> 1) + (n & 1) + (1 << n) + ~n,
    lambda n: sum(divmod(n, 3)),
    lambda n: (n - 9) // 2,
    lambda n: n.bit_length(),
    lambda n: max(n - 5, 0) + min(n, 3),
    lambda n: float(f"{n:d}"),
    lambda n: len(range(n - 1)),
]


@pytest.mark.parametrize("function", SIZE_FUNCTIONS)
def test_a_size_works_as_an_int_does(function):
    fusion = rs.fusion(lambda x: x * function(x.shape[0]))
    for rows in (5, 6):
        assert_close(fusion(x := normal((rows, 3))), x.astype(np.float64) * function(rows))


def test_numpys_functions_of_an_open_extent_are_traced():
    kernel = rs.fusion(lambda x: x / np.sqrt(x.shape[0])).compile(rs.Spec((None, 3), rs.float32))
    assert_close(kernel(ONES), ONES / 2)


def test_an_array_may_be_a_default():
    weight = normal(3)
    fusion = rs.fusion(lambda x, w=weight: x * w)
    for call in (fusion, fusion, fusion.compile(ONES)):
        assert_close(call(ONES), ONES * weight)
