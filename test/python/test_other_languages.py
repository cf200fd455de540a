"""The plan as JSON, the comment that PTX begins with, and the C example that reads it."""

import json
import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest
from redsched.tools import opt

import redsched as rs
from redsched.plan import Plan, as_tuples, evaluate

EXAMPLES = Path(__file__).parents[2] / "examples"
SOFTMAX = EXAMPLES / "softmax.mlir"


def comment(kernel):
    return kernel.ptx.partition("//\n// Generated")[0]


def test_the_plan_is_printed_with_its_symbols_and_guards(capsys):
    assert opt.main([str(SOFTMAX), "--emit=plan", "--schedule=cluster=4"]) == 0
    data, kernel = json.loads(capsys.readouterr().out), rs.compile(SOFTMAX.read_text(), "sm_90a", "cluster=4")
    assert data["version"] == 1 and Plan.from_json(data) == kernel.plan
    symbols = {name: evaluate(as_tuples(formula), {"shape0_0": 5}) for name, formula in data["definitions"]}
    (step,) = data["steps"]
    assert [evaluate(size, symbols) for size in as_tuples(step["grid"])] == [20, 1, 1] and step["cluster"] == [4, 1, 1]
    assert data["guards"] == [["s0", "<=", (2**31 - 1) // 4]]


def test_ptx_begins_with_how_to_call_it(capsys):
    @rs.fusion(dynamic=("größe",))
    def totals(x, scale, größe):
        return (x[:, :größe] / scale).sum()

    kernel = totals.compile(rs.Spec((None, 4096), rs.float32, strides=(None, 1)), 2.0, 7, target="sm_90a")
    text = comment(kernel)
    assert text.isascii() and all(line.startswith("// ") for line in text.splitlines())
    for line in (
        "x: pointer to float32[s0, 4096], strides (s2, 1) in elements, aligned to 16 bytes",
        "scale: float64 by value",
        "s1 = gr__e",
        "0 <= ((s1 * -1) + 4096)",
        *(f"Launch {number}: {step.kernel}(" for number, step in enumerate(kernel.plan.steps, 1)),
    ):
        assert line in text
    assert opt.main([str(SOFTMAX), "--emit=ptx"]) == 0
    assert capsys.readouterr().out == rs.compile(SOFTMAX.read_text(), "sm_90a").ptx


@pytest.fixture
def program(tmp_path):
    """The C example, and the PTX that it takes. Without a GPU it is only compiled."""
    homes = [
        Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")),
        *Path(sysconfig.get_path("purelib")).glob("nvidia/cu*"),
    ]
    toolkit = next((home for home in homes if (home / "include/cuda.h").exists()), None)
    if not (shutil.which("cc") and toolkit):
        pytest.skip("needs a C compiler and cuda.h")
    executable, ptx = tmp_path / "launch", tmp_path / "softmax.ptx"
    flags = [
        "-Wall",
        "-Werror",
        f"-I{toolkit}/include",
        *([f"-L{toolkit}/lib64/stubs", "-lcuda", "-lm"] if rs.gpu_name() else ["-c"]),
    ]
    subprocess.run(["cc", EXAMPLES / "launch.c", *flags, "-o", executable], check=True)
    assert opt.main([str(SOFTMAX), "--target=sm_90a", "--emit=ptx", "-o", str(ptx)]) == 0
    return executable, ptx


def test_the_c_example_compiles_and_its_pattern_fits_the_ptx(program):
    assert "// Launch 1: red_softmax(x, result0, int64 s0)\n//   grid ((s0 * " in program[1].read_text()


@pytest.mark.gpu
def test_the_c_example_runs(program):
    assert "16 rows are right, from clusters of" in subprocess.run(program, capture_output=True, text=True).stdout
