"""Nothing grows with the number of traces, compilations or parsed files."""

import gc
import subprocess
import sys
import weakref

import numpy as np
import pytest

import redsched as rs
from redsched.dialect import context
from redsched.frontend import kernels

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
X = np.ones((2, 8), np.float32)

# It prints the memory in use after each of `steps`. A process of its own has no other test's garbage.
MEASURE = """
import ctypes, gc, sys, numpy as np, redsched as rs
{setup}
steps = list(map(int, sys.argv[1:]))
for number in range(steps[-1] + 1):
    step(number)
    if number in steps:
        gc.collect(), ctypes.CDLL(None).malloc_trim(0)
        print(int(open("/proc/self/statm").read().split()[1]) * 4096)
"""
ANNEALED = """
temperature, x = 1.0, np.float32([[1, 2, 3, 4]])
fusion = rs.fusion(lambda x: (x / temperature).sum(-1))
def step(number):
    global temperature
    temperature *= 0.999
    assert abs(fusion(x)[0] * temperature - 10) < 1e-4
"""
RESOURCES = """
def step(number):
    blob, kind = np.full(2**18, number, np.float32).tobytes().hex(), "tensor<262144xf32>"
    body = f"%w = arith.constant dense_resource<w> : {kind} return %w : {kind}"
    resources = f'dialect_resources: {{builtin: {{w: "0x04000000{blob}"}}}}'
    rs.parse(f"func.func @f() -> {kind} {{ {body} }} {{-# {resources} #-}}")
"""


def growth(setup, first, last):
    command = [sys.executable, "-W", "ignore", "-c", MEASURE.format(setup=setup), str(first), str(last)]
    before, after = map(int, subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split())
    return after - before


def kernels_alive():
    gc.collect()
    return sum(type(each) is rs.Kernel for each in gc.get_objects())


@pytest.mark.slow
def test_memory_is_flat_over_2000_traces_of_an_annealed_value(report):
    grown = growth(ANNEALED, 300, 2000)
    report(f"from the 300th trace to the 2000th, memory grew by {grown / 2**20:.1f} MiB")
    assert grown < 8 * 2**20


@pytest.mark.slow(one_in=4)
def test_parsed_resources_are_not_kept():
    assert growth(RESOURCES, 4, 24) < 5 * 2**20  # of 20 MiB


def test_kernels_of_values_that_pass_are_dropped_and_those_that_come_back_stay(monkeypatch):
    monkeypatch.setattr(kernels, "_MAX_PASSING", 2)
    scale, before = [0], kernels_alive()
    fusion = rs.fusion(lambda x: x * scale[0])
    for scale[0] in range(8):
        fusion(X)
    assert kernels_alive() - before == 3
    for _ in range(3):
        made = fusion.compilations
        for scale[0] in range(8):
            assert fusion(X)[0, 0] == scale[0]
    assert fusion.compilations == made


def test_kernels_of_a_counter_that_is_compiled_in_are_dropped(monkeypatch):
    monkeypatch.setattr(kernels, "_MAX_FAMILIES", 3)
    fusion, before = rs.fusion(lambda x, step: x + step), kernels_alive()
    with pytest.warns(RuntimeWarning, match="name an int in dynamic="):
        assert [fusion(X, step)[0, 0] for step in range(6)] == [1, 2, 3, 4, 5, 6]
    assert kernels_alive() - before == 3


def test_compiling_leaves_no_ir_behind_that_would_keep_an_old_context():
    code = """
import numpy as np, redsched as rs
from redsched.dialect import context
context._LIFETIME, x = 0, np.ones((2, 8), np.float32)
kept = rs.fusion(lambda x: (rs.ops.softmax(x), rs.topk(x, 2)[0], rs.cumsum(x, 1)))
kept(x), rs.vjp(rs.ops.softmax)(x, x), kept.compile(x).explain()
assert not context._current.has_ir()
"""
    subprocess.run([sys.executable, "-W", "ignore", "-c", code], check=True)


def test_a_module_that_is_kept_can_still_be_run(monkeypatch):
    monkeypatch.setattr(context, "_LIFETIME", 2**16)
    negate = rs.fusion(lambda x: -x)
    module = rs.parse(negate.compile(X).ir())
    for width in (3, 4, 5):
        assert negate(X[:, :width].copy()).sum() == -2 * width
    assert rs.compile(rs.PassManager.default().run(module)).ptx


def test_the_arrays_of_a_first_call_go_without_a_collection(monkeypatch, request, tmp_path):
    monkeypatch.setenv("REDSCHED_CACHE_DIR", str(tmp_path))
    request.addfinalizer(gc.enable)
    gc.disable()
    memory = weakref.ref(x := np.ones((8, 256), np.float32))
    rs.fusion(lambda x: x / x.sum(-1).sum() + x.max(0))(x)  # the compiler finds that it must cut this
    del x
    assert memory() is None
