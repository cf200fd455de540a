"""Results that are written into the caller's memory: strided, of extent 1, interleaved with an input, or over it."""

import numpy as np
import pytest
from helpers import assert_close, normal, softmax
from numpy.lib.stride_tricks import as_strided

import redsched as rs
from redsched.runtime.arrays import NUMPY
from redsched.runtime.executors import Executor


@pytest.mark.parametrize("shape", [(9, 1), (1, 9), (1, 1), (2, 1), (0, 1), (2, 2)])
@pytest.mark.parametrize("function", [lambda x: x * 2, lambda x: x - x.sum(-1, keepdims=True)], ids=["map", "centre"])
def test_a_run_time_extent_of_one_with_a_strided_result(run, function, shape):
    kernel = rs.fusion(function).compile(rs.Spec((None, None), rs.float32), target="sm_90a")
    x, wide = normal(shape), np.zeros((20, 20), np.float32)
    kernel.simulate(x, out=(result := wide[: 2 * shape[0] : 2, : shape[1]]))
    assert_close(result, function(x.astype(np.float64)), slack=4)
    assert np.count_nonzero(wide) == np.count_nonzero(result)


@pytest.mark.parametrize("target", [0, 1], ids=["in place", "into the next slice"])
def test_a_slice_of_a_packed_buffer_is_not_copied(run, target, monkeypatch):
    monkeypatch.setattr(Executor, "_copy", lambda *args: pytest.fail("the input was copied"))
    packed = normal((5, 3, 4, 32))
    expected = packed.astype(np.float64)
    expected[:, target] = softmax(packed[:, 0])
    run(rs.ops.softmax, packed[:, 0], out=packed[:, target])
    assert_close(packed, expected)


def test_a_slice_that_does_overlap_is_read_first(run):
    packed = normal((5, 70))
    expected = softmax(packed[:, :64])
    assert_close(run(rs.ops.softmax, packed[:, :64], out=packed[:, 3:67]), expected)


def test_results_that_share_memory_are_refused(run):
    memory, both = np.zeros(40, np.float32), rs.fusion(lambda x: (x + 1, x + 2))
    with pytest.raises(rs.ArgumentError, match="same memory for two results"):
        run(both, normal(8), out=(memory[:8], memory[4:12]))
    with pytest.raises(rs.ArgumentError, match="sliding window"):
        run(rs.ops.softmax, normal((3, 8)), out=as_strided(memory, (3, 8), (16, 4)))
    run(both, np.zeros(8, np.float32), out=(memory[:16:2], memory[1:16:2]))
    assert memory[:16].tolist() == [1, 2] * 8


@pytest.mark.parametrize("key", [np.s_[:], np.s_[::-1, 1::2], np.s_[:, None, 2], np.s_[1, 2, ...]], ids=str)
def test_a_layout_views_the_elements_of_its_array_in_place(key):
    array = np.arange(24, dtype=np.float32).reshape(4, 6)[key]
    view = NUMPY.view(array)
    bits = view.layout.bits_at(view.address)
    np.testing.assert_array_equal(bits, array.view(np.uint32), strict=True)
    bits[...] = 0
    assert not array.any()
