"""Input that is too large or would crash LLVM is refused, and long fusions compile in proportion."""

import io
import time

import numpy as np
import pytest
from helpers import assert_close, f64, normal

import redsched as rs
from redsched.text import isolation, limits

ONE_OP = "func.func @f(%x: tensor<4xf32>) -> tensor<4xf32> {{\n{}\nreturn %x : tensor<4xf32>\n}}"


def aliases(count, body):
    chain = "".join(f"#a{n + 1} = {body.format(f'#a{n}')}\n" for n in range(count))
    return f"#a0 = [1]\n{chain}module attributes {{a.b = #a{count}}} {{}}"


REFUSED = {
    "larger than the limit of 16 MiB": lambda: " " * (limits.MAX_BYTES + 1),
    "nest deeper than 200": lambda: "module {" * 50000 + "}" * 50000,
    "deeper than 200 levels": lambda: aliases(50000, "[{}]"),
    "with its aliases written out": lambda: aliases(80, "[{0}, {0}]"),
    "more than 200000 operations": lambda: ONE_OP.format("%y = arith.constant 1 : i32\n" * (limits.MAX_OPS + 1)),
    "above a fusion's limit": lambda: ONE_OP.format("".join(f"%y{n} = arith.constant 1 : i32\n" for n in range(20001))),
    "expression is too long": lambda: "#m = affine_map<(d) -> (" + "-" * 100000 + "d)>",
    "no op has a result": lambda: ONE_OP.format('"a.b"(%x#2147483648) : (i32) -> ()'),
    "not UTF-8": lambda: r'func.func private @"\FF"()',
}


@pytest.mark.parametrize("cause", REFUSED)
def test_text_beyond_a_limit_is_refused_quickly(cause):
    text, start = REFUSED[cause](), time.process_time()
    with pytest.raises(rs.CompileError, match=f"^<input>.*{cause}"):
        rs.compile(text)
    assert time.process_time() - start < 5


def test_a_runaway_loop_in_a_fusion_is_refused_at_its_line():
    def forever(x):
        while True:
            x = x + x

    with pytest.raises(rs.TraceError, match=r"test_limits\.py:\d+: a fusion has at most 20000 operations"):
        rs.fusion(forever).compile(normal(4))


def test_damaged_bytecode_is_refused():
    rs.parse(ONE_OP.format("")).operation.write_bytecode(file := io.BytesIO())
    with pytest.raises(rs.CompileError, match="bytecode cannot be read"):
        rs.parse(file.getvalue()[:-20])


def test_a_kernel_on_which_llvm_aborts_is_refused():
    text = rs.ops.softmax.compile(normal((2, 64)), target="sm_90a").ir("red-lower-copies")
    with pytest.raises(rs.CompileError, match="upstream MLIR cannot run"):
        rs.compile(text.replace("alignment = 16 :", "alignment = 3 :"))
    assert isolation.bytecode_to_text(b"module {}", "x").count("module") == 1


def dependent(x, steps, tanh=None):
    for _ in range(steps):
        x = (tanh or rs.tanh)(x - x.mean(-1, keepdims=True)) * 1.5
    return x


def alternating(x, steps, tanh=None):
    for step in range(steps):
        x = (tanh or rs.tanh)(x - x.mean(step % 2, keepdims=True)) * 1.5
    return x


def independent(x, steps, tanh=None):
    return tuple(((tanh or rs.tanh)(x + step) * x).sum(-1) for step in range(steps))


@pytest.mark.parametrize(
    "body", [dependent, *(pytest.param(f, marks=pytest.mark.slow) for f in (alternating, independent))]
)
def test_compile_time_grows_about_linearly(body):
    seconds = []
    for steps in (2, 10, 100):  # five operations each
        start = time.process_time()
        rs.fusion(body).compile(rs.Spec((4096, 1024), rs.float32), steps, target="sm_90a")
        seconds.append(time.process_time() - start)
    assert seconds[2] < 25 * seconds[1]


def test_a_chain_through_many_reductions_is_cut_and_a_search_over_one_row_is_not(run):
    x = normal((3, 100))
    assert "sweeps have each computed" in rs.fusion(dependent).compile(x, 12, target="sm_90a").explain()
    assert_close(run(rs.fusion(dependent), x, 12), dependent(f64(x), 12, np.tanh), slack=30)

    def median(x):
        low, high = x.min(-1, keepdims=True), x.max(-1, keepdims=True)
        for _ in range(20):
            middle = (low + high) / 2
            is_low = (x < middle).sum(-1, keepdims=True) < 50
            low, high = rs.where(is_low, middle, low), rs.where(is_low, high, middle)
        return x - high

    assert len(rs.fusion(median).compile(x, target="sm_90a").launches) == 1
