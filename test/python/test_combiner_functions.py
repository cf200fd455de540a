"""A user's combiner is a pair of private functions, and files that hold it as lines of text still open."""

import json
import re

import numpy as np
import pytest

import redsched as rs

X = np.random.default_rng(0).integers(0, 2**20, (3, 200), np.int32)
TEXT = """func.func @f(%x: tensor<3x200xi32>) -> tensor<3xi32> {
  %t = red.reduce %x kind = custom axes = [1] combine = @both identity = @none : tensor<3x200xi32> -> tensor<3xi32>
  return %t : tensor<3xi32>
}
func.func private @both(%a: i32, %b: i32) -> i32 {
  %0 = arith.xori %a, %b : i32
  return %0 : i32
}
func.func private @none() -> i32 {
  %0 = arith.constant 0 : i32
  return %0 : i32
}
"""
LINES = ["%0 = arith.xori %arg0, %arg1 : i32", "return %0 : i32"], ["%0 = arith.constant 0 : i32", "return %0 : i32"]


def without_helpers(text):
    return re.sub(r" *func.func private @(both|none)\(.*?}\n", "", text, flags=re.DOTALL)


def test_an_edit_of_the_function_changes_the_result(launch):
    for name, ufunc in (("xori", np.bitwise_xor), ("addi", np.add)):
        kernel = rs.compile(TEXT.replace("xori", name), "sm_90a")
        np.testing.assert_array_equal(launch(kernel, X), ufunc.reduce(X, 1))
        np.testing.assert_array_equal(kernel.reference(X), ufunc.reduce(X, 1))


def test_equal_combiners_share_their_functions(run):
    @rs.fusion
    def combine(x):  # whose name the first helper would otherwise have
        either = [rs.reduce(lambda a, b: (a[0] | b[0],), (each,), (0,))[0] for each in (x, x >> 4)]
        return *either, rs.reduce(lambda a, b: (a[0] ^ b[0],), (x,), (0,))[0]

    text = combine.compile(X, target="sm_90a").ir()
    assert re.findall(r"func.func private @(\w+)", text) == ["combine_1", "identity", "combine_2"]
    wanted = np.bitwise_or.reduce(X, 1), np.bitwise_or.reduce(X >> 4, 1), np.bitwise_xor.reduce(X, 1)
    np.testing.assert_array_equal(run(combine, X), wanted)


def test_maths_with_lines_of_text_opens():
    old = without_helpers(TEXT).replace("@both", json.dumps(LINES[0])).replace("@none", json.dumps(LINES[1]))
    kernel = rs.compile(old, "sm_90a")
    assert "combine = @combine" in kernel.ir()
    np.testing.assert_array_equal(kernel.simulate(X), np.bitwise_xor.reduce(X, 1))


def test_a_lowered_kernel_with_lines_of_text_opens():
    lowered = rs.compile(TEXT, "sm_90a").ir("red-lower-to-gpu")
    old = without_helpers(lowered).replace("@both, @none", json.dumps(json.dumps(["i32", 1, *LINES])))
    assert "@both" not in old and "arith.xori %arg0" in old
    np.testing.assert_array_equal(rs.compile(old).simulate(X), np.bitwise_xor.reduce(X, 1))


@pytest.mark.parametrize(
    ("right", "wrong", "line", "message"),
    [
        ("combine = @both", "combine = @other", 2, "@other is not a private func.func"),
        ("private @none", "@none", 2, "@none is not a private func.func"),
        ("combine = @both", 'combine = "both"', 2, "must be a function's name"),
        ("%b: i32)", "%b: i32, %c: i32)", 5, "a combiner takes two tuples and returns one, each of 1 i32"),
        ("@none()", "@none(%a: i32)", 9, "an identity takes nothing"),
        ("arith.xori", "arith.ceildivsi", 6, "'arith.ceildivsi' on i32, i32, i32 is not arithmetic on scalars"),
        ("xi32>", "xi64>", 2, "its combiner takes tuples of 1 i32"),
    ],
)
def test_a_faulty_combiner_is_refused_at_its_line(right, wrong, line, message):
    with pytest.raises(rs.CompileError, match=rf":{line}:\d+: error: .*{message}"):
        rs.parse(TEXT.replace(right, wrong))
