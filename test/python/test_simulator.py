"""Faults planted in real lowered kernels are each reported."""

import re
import time

import helpers
import pytest
from helpers import assert_close, bf16, normal

import redsched as rs

X = normal((3, 2048))
BLOCK, CLUSTER = "cluster=0,threads=128,tma=false", "cluster=2,threads=64,tma=true"


def planted(schedule, pattern, replacement, x=X, which=0):
    """The kernel, with one match of `pattern` in its lowered IR replaced."""
    text = rs.ops.softmax.compile(x, target=SMALL_GPU, schedule=schedule).ir("red-lower-copies")
    match = list(re.finditer(pattern, text))[which]
    return rs.compile(text[: match.start()] + match.expand(replacement) + text[match.end() :])


def with_constant(value):
    """A replacement that puts a constant between the pattern's two groups."""
    return rf"%planted = arith.constant {value} : i32\n\1%planted\2"


SMALL_GPU = rs.Target("sm_90a", sms=1, shared_per_block=232448, max_cluster=16, threads_per_sm=128)
WAIT = r"(nvvm.mbarrier.try_wait.parity %\w+, )%\w+(,)"
EXPECT = r"(%\w+ = nvvm.mbarrier.arrive.expect_tx %\w+, )%\w+( :)"
EXIT = """
    %rank = nvvm.read.ptx.sreg.cluster.ctaid.x : i32
    %one = arith.constant 1 : i32
    %leaves = arith.cmpi eq, %rank, %one : i32
    scf.if %leaves { nvvm.exit }
"""
STRAY = r"%stray = llvm.getelementptr \2[{}] : (!llvm.ptr<1>) -> !llvm.ptr<1>, i8\n\1%stray\3"
STORE = r"(llvm.store %\w+, )(%\w+)( .* !llvm.ptr<1>)"

FAULTS = {
    "missing barrier": (
        BLOCK,
        "nvvm.barrier0",
        "",
        0,
        "race: this load of shared memory .* a barrier or a wait is missing",
    ),
    "store past the end": (BLOCK, STORE, STRAY.format(2**20), 0, "out-of-bounds store: 16 bytes at offset"),
    "store before the start": (BLOCK, STORE, STRAY.format(-(2**20)), 0, "out-of-bounds store"),
    "misaligned store": (BLOCK, STORE, STRAY.format(4), 0, "misaligned store"),
    "unwritten slot": (BLOCK, r"llvm.store .* !llvm.ptr<3>", "", 0, "load of unwritten shared memory"),
    "wrong parity of a copy": (CLUSTER, WAIT, with_constant(1), 0, "not ordered after the bulk copy"),
    "wrong parity of an exchange": (CLUSTER, WAIT, with_constant(1), 1, "remote store|unwritten"),
    "too many bytes expected": (CLUSTER, EXPECT, with_constant(64), 1, "(?s)deadlock.*32 of 64 expected bytes"),
    "too few bytes expected": (CLUSTER, EXPECT, with_constant(16), 0, "wrong byte count: an mbarrier expects 16 bytes"),
    "early exit": (CLUSTER, r"nvvm.cluster.wait.*", rf"\g<0>{EXIT}", 0, r"block \(\d, 0, 0\),? (which )?has exited"),
    "missing cluster barrier": (CLUSTER, r"nvvm.cluster.wait.*", "", 0, "initialis"),
    "unknown op": (BLOCK, "nvvm.barrier0", "nvvm.breakpoint", 0, "does not know 'nvvm.breakpoint'"),
}


@pytest.mark.slow(one_in=4)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_reported(fault):
    schedule, pattern, replacement, which, message = FAULTS[fault]
    kernel = planted(schedule, pattern, replacement, which=which)
    for seed in range(3):
        with pytest.raises(rs.SimulationError, match=message):
            kernel.simulate(X, seed=seed)


def test_refilling_a_stage_too_early_is_a_race():
    x = normal((9, 2048))
    kernel = planted("cluster=0,threads=64,memory=shared,stages=2", "nvvm.barrier0", "", x, which=-1)
    with pytest.raises(rs.SimulationError, match=r"race: this bulk copy of shared memory .* after the load"):
        kernel.simulate(x)


def test_refilling_a_stage_of_a_ring_too_early_is_a_race():
    kernel = planted("cluster=0,threads=64,memory=ring,stages=2,unroll=1", "nvvm.barrier0", "", which=2)
    with pytest.raises(rs.SimulationError, match=r"race: this bulk copy of shared memory .* after the load"):
        kernel.simulate(X)


@pytest.mark.parametrize("memory", ["shared", "ring,unroll=1"])
def test_refilling_a_stage_without_a_proxy_fence_is_a_race(memory):
    x = normal((9, 2048))
    kernel = planted(f"cluster=0,threads=64,stages=2,memory={memory}", "nvvm.fence.proxy.*", "", x)
    with pytest.raises(rs.SimulationError, match=r"can overtake the load .* a proxy fence is missing"):
        kernel.simulate(x)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [(r"llvm.inline_asm .*ld.acquire.*", "unwritten|race"), (r"llvm.inline_asm .*red.release.*", "(?s)deadlock.*grid")],
)
def test_a_broken_grid_barrier_is_reported(pattern, message):
    with pytest.raises(rs.SimulationError, match=message):
        planted("spread=2,threads=64", pattern, "").simulate(X)


def test_the_order_of_blocks_changes_nothing():
    kernel = rs.ops.softmax.compile(X, target="sm_90a", schedule="cluster=7")
    assert len({kernel.simulate(X, seed=seed).tobytes() for seed in range(4)}) == 1


def test_a_large_clustered_softmax_simulates_quickly():
    x = normal((4, 131072), bf16)
    kernel, start = rs.ops.softmax.compile(x, target="sm_90a"), time.process_time()
    y = kernel.simulate(x)
    assert time.process_time() - start < 10
    assert_close(y, helpers.softmax(x))
