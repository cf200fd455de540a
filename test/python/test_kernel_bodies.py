"""A kernel's body is IR: an edit by hand changes the kernel, or is refused at its line."""

import random
import re

import generator
import numpy as np
import pytest
from helpers import assert_close, f64, normal

import redsched as rs

CENTRE = """
func.func @centre(%x: tensor<6x64xf32>, %w: tensor<64xf32>) -> tensor<6x64xf32>
    attributes {red.shapes = {assume = affine_map<() -> ()>, derived = affine_map<() -> ()>}} {
  %y = red.alloc shape = affine_map<() -> (6, 64)> -> tensor<6x64xf32>
  call @body(%x, %w, %y) : (tensor<6x64xf32>, tensor<64xf32>, tensor<6x64xf32>) -> ()
  return %y : tensor<6x64xf32>
}
func.func private @body(%x: tensor<6x64xf32>, %w: tensor<64xf32>, %y: tensor<6x64xf32>) {
  %m = red.index role = rows extent = 6
  %n = red.index role = columns extent = 64
  %block = red.digit %n step = 8 extent = 8
  %within = red.digit %n step = 1 extent = 8
  %k = red.index role = inner extent = 3
  %one = arith.constant 1 : index
  %a = red.load %x, %m, %n : tensor<6x64xf32> -> f32
  %b = red.load %w, %n : tensor<64xf32> -> f32
  %top = red.fold %a, %n kind = max : f32 -> f32
  %less = arith.subf %a, %top : f32
  %scaled = arith.mulf %less, %b : f32
  red.store %y, %scaled, %m, %n : tensor<6x64xf32>, f32
  return
}
"""
X, W = normal((6, 64)), normal(64, seed=1)
PEAK = f64(X).max(-1, keepdims=True)
EDITS = {
    "none": ("", "", (X - PEAK) * W),
    "an op": ("arith.mulf", "arith.addf", X - PEAK + W),
    "a kind": ("kind = max", "kind = sum", (X - f64(X).sum(-1, keepdims=True)) * W),
    "a digit as an index": ("%w, %n", "%w, %within", (X - PEAK) * np.tile(W[:8], 8)),
    "a row as an index": ("%w, %n", "%w, %m", (X - PEAK) * W[:6, None]),
    "a constant index": ("%x, %m, %n", "%x, %one, %n", np.tile((X - PEAK)[1] * W, (6, 1))),
    "a fold over blocks": ("%a, %n kind", "%a, %within kind", (X - X.reshape(6, 8, 8).max(-1).repeat(8, -1)) * W),
    "a fold over an inner axis": (
        "%b = red.load %w, %n : tensor<64xf32> -> f32",
        "%term = red.load %x, %k, %n : tensor<6x64xf32> -> f32\n%b = red.fold %term, %k kind = sum : f32 -> f32",
        (X - PEAK) * f64(X[:3]).sum(0),
    ),
    "a scan": ("red.fold", "red.prefix", (X - np.maximum.accumulate(X, -1)) * W),
    "a transposing store": (
        "red.store %y, %scaled, %m, %n",
        "%turned = red.join %within, %block\nred.store %y, %scaled, %m, %turned",
        ((X - PEAK) * W).reshape(6, 8, 8).transpose(0, 2, 1).reshape(6, 64),
    ),
}


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_changes_the_kernel(launch, name):
    old, new, expected = EDITS[name]
    kernel = rs.compile(CENTRE.replace(old, new), "sm_90a")
    assert_close(launch(kernel, X, W), expected)
    assert_close(kernel.reference(X, W).astype(np.float32), expected)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("%x, %m, %n", "%x, %n, %m", "index 0 takes 64 values from 0 on, and its dimension has 6"),
        ("%x, %m, %n", "%x, %m", "1 indices for 2 dimensions"),
        ("%x, %m, %n", "%y, %m, %n", "result0 is a result, which a kernel cannot load"),
        ("%a, %n kind", "%a, %m kind", "can only be over all the columns"),
        ("%a, %n kind", "%a, %block kind", "can only be over all the columns"),
        ("inner extent = 3", "inner extent = 5000", "an inner axis has a fixed extent"),
        ("red.fold %a, %n", "red.prefix %a, %k", "can only be over all the columns"),
        (
            "red.store %y, %scaled",
            "%term = red.load %w, %k : tensor<64xf32> -> f32 red.store %y, %term",
            "the value changes along an inner axis",
        ),
        ("kind = max", "kind = any", "cannot take f32"),
        ("kind = max", "kind = argmax", "gives i64"),
        ("kind = max", "kind = max_sum_exp", "has 2 result"),
        ("kind = max", "kind = maximum", "did you mean 'max'"),
        ("step = 8 extent = 8", "step = 8 extent = 3", "does not divide"),
        ("rows extent = 6", 'rows extent = "s0"', "no such symbol"),
        ("rows extent = 6", "rows extent = 0", "out of range"),
        ("%y, %scaled, %m, %n", "%y, %scaled, %one, %n", "several points would store to one element"),
        ("%y, %scaled, %m, %n", "%y, %scaled, %m, %within", "several points would store to one element"),
        ("%y, %scaled, %m, %n", "%y, %scaled, %m, %block", "the value changes along columns that share one element"),
        ("%y, %scaled, %m, %n", "%y, %top, %m, %block", "stores 48 elements of result0, not 384"),
        ("%y, %scaled, %m, %n", "%x, %scaled, %m, %n", "a store writes a result or a cut"),
        ("%y, %scaled, %m, %n", "%y, %scaled, %n fold = sum", "only if it holds partials"),
        ("arith.mulf %less, %b : f32", "math.trunc %less : f32", "'math.trunc' cannot stand in a kernel"),
        ("%y = red.alloc", "%z = arith.negf %w : tensor<64xf32> %y = red.alloc", "put the work in one of them"),
    ],
)
def test_an_impossible_edit_is_refused_at_its_line(old, new, message):
    line = CENTRE[: CENTRE.index(old)].count("\n") + 1
    with pytest.raises(rs.CompileError, match=rf"<input>:{line}:\d+: error: .*{message}"):
        rs.compile(CENTRE.replace(old, new), "sm_90a")


def test_the_reference_refuses_a_computed_index_beyond_its_extent():
    fusion, chosen = rs.fusion(lambda x, chosen: rs.take_along_axis(x, chosen, -1)), np.full((6, 1), 40)
    text = fusion.compile(X, chosen, target="sm_90a").ir("red-outline-kernels", pretty=True)
    edited = rs.compile(re.sub(r"(red\.as_index %\w+ extent =) 64", r"\1 8", text))
    assert_close(edited.reference(X, chosen % 8).astype(np.float32), f64(X[:, :1]))
    with pytest.raises(rs.ArgumentError, match=r"<input>:\d+.*outside the extent 8"):
        edited.reference(X, chosen)


def test_an_outlined_function_takes_other_strides():
    """Its two loads have one address where the rows are repeated, and must stay two."""
    repeated = np.broadcast_to(W, (2, 64))
    text = rs.fusion(lambda x: x[0] - 2 * x[1]).compile(repeated, target="sm_90a").ir("red-outline-kernels")
    assert_close(rs.compile(text).simulate(X[:2]), f64(X[0]) - 2 * f64(X[1]))


@pytest.mark.sweep("seed", one_in=8)
@pytest.mark.parametrize("seed", range(60))
def test_a_generated_fusion_means_the_same_once_it_is_outlined(seed):
    pick = random.Random(seed)
    shape = generator.draw_shape(pick, 2**11)
    arguments = [*(each.view() for each in generator.draw_inputs(pick, shape, True)[0]), 0.75]
    kernel = rs.fusion(generator.draw_body(seed, shape)).compile(*arguments, target="sm_90a")
    outlined = rs.compile(kernel.ir("red-outline-kernels", pretty=True))
    assert outlined.ptx == kernel.ptx
    results = outlined.reference(*arguments)
    for got, want in zip(results if isinstance(results, tuple) else [results], kernel.reference(*arguments)):
        np.testing.assert_allclose(f64(got), f64(want), rtol=1e-6, atol=1e-6)
