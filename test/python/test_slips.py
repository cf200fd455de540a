"""Slips of one sign, side or term, which only a few inputs show. Each test is cheap, and every run has it."""

import dataclasses

import numpy as np
import pytest
from helpers import assert_close, f64, normal

import redsched as rs

SMALL_GPU = dataclasses.replace(rs.Target.named("sm_90a"), sms=1, threads_per_sm=64)


@pytest.mark.parametrize(
    ("memory", "chunks", "stages"), [("ring", 2, 2), ("ring", 3, 2), ("ring", 4, 3), ("shared", 2, 2), ("shared", 2, 3)]
)
def test_a_stages_parity_counts_the_blocks_earlier_rows(run, memory, chunks, stages):
    """A stage that has been filled an odd number of times begins the next row in the other phase."""
    x, total = normal((15, 2 * 128 * chunks)), rs.fusion(lambda x: x.sum(-1))
    sharing = "spread=2,unroll=1" if memory == "ring" else "cluster=0"
    how = {
        "target": SMALL_GPU,
        "schedule": f"memory={memory},stages={stages},threads=32,vector=4,rows_per_block=1,{sharing}",
    }
    assert total.compile(x, **how).launches[0].grid[0] <= 4  # so each block walks over several rows
    assert_close(run(total, x, **how), f64(x).sum(-1), slack=4)


def test_the_signs_of_the_gradients_of_sin_and_cos(run):
    x, y = normal((2, 2, 8))
    _, dx, dy = run(rs.value_and_grad(rs.fusion(lambda x, y: (rs.cos(x) + rs.sin(y)).sum()), ("x", "y")), x, y)
    assert_close(dx, -np.sin(f64(x)))
    assert_close(dy, np.cos(f64(y)))


def test_the_gradient_of_a_slice_has_its_zeros_on_the_right_sides(run):
    x = normal((4, 8))
    _, dx = run(rs.value_and_grad(rs.fusion(lambda x: (x[1:, 1:5] ** 2).sum())), x)
    assert_close(dx, np.pad(2 * f64(x)[1:, 1:5], [(1, 0), (1, 3)]))


def test_tensor_pad_keeps_low_and_high_apart():
    text = """func.func @f(%x: tensor<2x3xf32>) -> tensor<3x7xf32> {
      %fill = arith.constant 9.0 : f32
      %y = tensor.pad %x low[0, 3] high[1, 1] {
      ^bb0(%i: index, %j: index):
        tensor.yield %fill : f32
      } : tensor<2x3xf32> to tensor<3x7xf32>
      return %y : tensor<3x7xf32>
    }"""
    x = normal((2, 3))
    np.testing.assert_array_equal(
        rs.compile(text, "sm_90a").simulate(x), np.pad(x, [(0, 1), (3, 1)], constant_values=9)
    )
