"""Upstream linalg compiles, and means what it means upstream."""

import helpers
import numpy as np
import pytest
from helpers import assert_close, f64, normal

import redsched as rs

ROWS = """
!m = tensor<?x96xf32>
!v = tensor<?xf32>
#all = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
#column = affine_map<(i, j) -> (j)>
func.func @norm(%x: !m, %w: tensor<96xf32>, %start: !v) -> (!m, !v, !m, tensor<96x?xf32>) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %n = tensor.dim %x, %c0 : !m
  %vector = tensor.empty(%n) : !v
  %matrix = tensor.empty(%n) : !m
  %zeros = linalg.fill ins(%zero : f32) outs(%vector : !v) -> !v
  %squares = linalg.generic {indexing_maps = [#all, #row], iterator_types = ["parallel", "reduction"]}
      ins(%x : !m) outs(%zeros : !v) {
  ^bb0(%a: f32, %sum: f32):
    %square = arith.mulf %a, %a : f32
    %next = arith.addf %sum, %square : f32
    linalg.yield %next : f32
  } -> !v
  %y = linalg.generic {indexing_maps = [#all, #row, #column, #all], iterator_types = ["parallel", "parallel"]}
      ins(%x, %squares, %w : !m, !v, tensor<96xf32>) outs(%matrix : !m) {
  ^bb0(%a: f32, %s: f32, %b: f32, %unused: f32):
    %j = linalg.index 1 : index
    %half = arith.constant 48 : index
    %early = arith.cmpi slt, %j, %half : index
    %scale = math.rsqrt %s : f32
    %scaled = arith.mulf %a, %scale : f32
    %weighted = arith.mulf %scaled, %b : f32
    %kept = arith.select %early, %weighted, %zero : f32
    linalg.yield %kept : f32
  } -> !m
  %max = linalg.reduce { arith.maxnumf } ins(%x : !m) outs(%start : !v) dimensions = [1]
  %maxes = linalg.broadcast ins(%max : !v) outs(%matrix : !m) dimensions = [1]
  %lowered = linalg.sub ins(%x, %maxes : !m, !m) outs(%matrix : !m) -> !m
  %p = linalg.softmax dimension(1) ins(%x : !m) outs(%matrix : !m) -> !m
  %turned = tensor.empty(%n) : tensor<96x?xf32>
  %t = linalg.transpose ins(%p : !m) outs(%turned : tensor<96x?xf32>) permutation = [1, 0]
  return %y, %max, %lowered, %t : !m, !v, !m, tensor<96x?xf32>
}
"""


def test_generic_named_and_reducing_ops_fuse_into_one_kernel():
    x, w, start = normal((5, 96)), normal(96, seed=1), np.array([0, 9, 0, np.nan, 1], np.float32)
    x[2, 7] = np.nan
    kernel = rs.compile(ROWS, "sm_90a")
    assert len(kernel.plan.steps) == 1
    peak = np.fmax(np.nanmax(f64(x), -1), start)
    y = np.where(np.arange(96) < 48, f64(x) / np.sqrt((f64(x) ** 2).sum(-1, keepdims=True)) * w, 0)
    for results in (kernel.simulate(x, w, start), kernel.reference(x, w, start)):
        for got, want in zip(results, (y, peak, x - peak[:, None], helpers.softmax(x).T)):
            assert_close(got, want)


def test_reshapes_and_a_narrow_sum():
    text = """
    func.func @blocks(%x: tensor<2x8192xf16>) -> tensor<4xf16> {
      %blocks = tensor.expand_shape %x [[0], [1, 2]] output_shape [2, 2, 4096]
          : tensor<2x8192xf16> into tensor<2x2x4096xf16>
      %ones = arith.constant dense<4.0> : tensor<2x2xf16>
      %sum = linalg.reduce { arith.addf } ins(%blocks : tensor<2x2x4096xf16>) outs(%ones : tensor<2x2xf16>)
          dimensions = [2]
      %flat = tensor.collapse_shape %sum [[0, 1]] : tensor<2x2xf16> into tensor<4xf16>
      return %flat : tensor<4xf16>
    }"""
    assert rs.compile(text, "sm_90a", "cluster=2").simulate(np.ones((2, 8192), np.float16)).tolist() == [4100] * 4


@pytest.mark.parametrize(
    ("combiner", "element", "reference"),
    [
        ("addf", "f32", np.add),
        ("mulf", "f32", np.multiply),
        ("maximumf", "f32", np.maximum),
        ("minimumf", "f32", np.minimum),
        ("maxnumf", "f32", np.fmax),
        ("minnumf", "f32", np.fmin),
        ("addi", "i32", np.add),
        ("muli", "i32", np.multiply),
        ("maxsi", "i32", np.maximum),
        ("minsi", "i32", np.minimum),
        ("ori", "i1", np.logical_or),
        ("andi", "i1", np.logical_and),
    ],
)
def test_each_combiner_keeps_its_meaning(combiner, element, reference):
    matrix, vector = f"tensor<4x3x{element}>", f"tensor<4x{element}>"
    text = f"""func.func @f(%x: {matrix}, %start: {vector}) -> {vector} {{
      %total = linalg.reduce {{ arith.{combiner} }} ins(%x : {matrix}) outs(%start : {vector}) dimensions = [1]
      return %total : {vector}
    }}"""
    rows = np.array([[3, -2, 5, 1], [0, 0, 7, 0], [-4, 6, 0, 2], [2, 3, 4, 9]])
    rows = rows.astype({"f32": np.float32, "i32": np.int32, "i1": bool}[element])
    if element == "f32":
        rows[2, 0] = np.nan
    total = rs.compile(text, "sm_90a").simulate(rows[:, :3].copy(), rows[:, 3].copy())
    np.testing.assert_array_equal(total, reference.reduce(rows, axis=1))
