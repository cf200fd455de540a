"""Decisions of the compiler that ordinary results do not reveal: a wrong one is only slow, or wrong on rare inputs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_close, f64, normal

import redsched as rs
from redsched.driver import cache


@pytest.mark.parametrize("width", [4096, 8192, 32768])
def test_the_inner_outer_heuristic_fills_its_threads_and_spares_their_registers(width):
    matrix, weight = rs.Spec((16384, width), rs.bfloat16), rs.Spec((width,), rs.bfloat16)
    kernel = rs.ops.rms_norm_backward.compile(matrix, matrix, weight, rs.Spec((16384,), rs.float32), target="sm_90a")
    launch = kernel.launches[0]
    blocks = (launch.cluster or (1,))[0]
    assert blocks <= max(1, width // 4096)  # a larger cluster would only add exchanges
    assert 16 <= width / (blocks * launch.block[0]) <= 24  # the columns of a thread: two or three vectors


LONG = 16384


@pytest.mark.parametrize(
    ("centre", "is_the_mean"),
    [
        (lambda x: x.sum(-1, keepdims=True) / LONG, True),
        (lambda x: x.sum(-1, keepdims=True) / (LONG // 2), False),
        (lambda x: x.sum(-1, keepdims=True) / (LONG - 1), False),
        (lambda x: (x * 0.5).sum(-1, keepdims=True) / LONG, False),
        (lambda x: x.sum(-1, keepdims=True) / x.max(-1, keepdims=True), False),
    ],
)
def test_only_deviations_from_the_mean_become_m2(centre, is_the_mean):
    def squares(x):
        deviation = x - centre(x)
        return (deviation * deviation).sum(-1)

    x = normal((2, LONG)) + 3
    kernel = rs.fusion(squares).compile(x, target="sm_90a")
    assert ('"m2"' in kernel.ir("red-simplify")) == is_the_mean
    assert_close(kernel.simulate(x), squares(f64(x)), slack=8)


TWO_KERNELS = """func.func @f(%x: tensor<4x32xf32>) -> (tensor<4x32xf32>, tensor<4x32xf32>) {
  %negated = arith.negf %x : tensor<4x32xf32>
  %doubled = arith.addf %x, %x : tensor<4x32xf32>
  LOOPS
  return %negated, %doubled : tensor<4x32xf32>, tensor<4x32xf32>
}"""
PHASE = """%rowsN = red.axis %x role = rows dims = [0] : tensor<4x32xf32>
  %columnsN = red.axis %x role = columns dims = [1] : tensor<4x32xf32>
  %blocksN = red.bind %rowsN to = blockIdx.x
  %threadsN = red.bind %columnsN to = threadIdx.x
  %phaseN = red.phase %blocksN, %threadsN stores = [N]
"""


def test_a_result_may_not_overwrite_what_a_later_kernel_reads():
    kernel = rs.compile(TWO_KERNELS.replace("LOOPS", PHASE.replace("N", "0") + PHASE.replace("N", "1")), "sm_90a")
    assert [slot.in_place for slot in kernel.plan.results] == [(), (0,)]
    x, original = normal((4, 32)), normal((4, 32))
    np.testing.assert_array_equal(kernel.simulate(x, out=(x, None)), (-original, 2 * original))


@pytest.mark.parametrize("index", ["threadIdx.y", "clusterCtaIdx.y", "blockIdx.z"])
def test_a_hardware_index_runs_only_one_loop(index):
    twice = f"""%pairs, %first = red.split %rows0 factor = 2
      %rest, %second = red.split %pairs factor = 2
      %a = red.bind %first to = {index}
      %b = red.bind %second to = {index}
      %blocks0 = red.bind %rest"""
    phase = PHASE.replace("N", "0").replace("%blocks0 = red.bind %rows0", twice)
    phase = phase.replace("%threads0 stores = [0]", "%b, %a, %threads0 stores = [0, 1] cluster")
    with pytest.raises(rs.CompileError, match=f"{index} is bound twice"):
        rs.compile(TWO_KERNELS.replace("LOOPS", phase), "sm_90a")


def test_the_cache_key_follows_the_ir():
    assert cache.key("func.func @a") == cache.key("func.func @a") != cache.key("func.func @b")


def test_the_cache_key_follows_the_compilers_source(tmp_path):
    package = shutil.copytree(
        Path(rs.__file__).parent, tmp_path / "redsched", ignore=shutil.ignore_patterns("__pycache__")
    )
    (package / "passes").mkdir(exist_ok=True)

    def key():
        command = [sys.executable, "-B", "-c", "from redsched.driver import cache; print(cache.key('module {}'))"]
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.run(command, env=environment, capture_output=True, check=True).stdout

    before = key()
    assert key() == before
    with open(package / "passes" / "simplify.py", "a") as file:
        file.write("LONG_ROW = 1\n")
    assert key() != before
