"""The pass manager, and the IR as the only thing that passes between passes."""

import dataclasses
import json
import re
import subprocess
import sys

import helpers
import numpy as np
import pytest
from helpers import assert_close, bf16, labels, normal
from redsched.passes import PIPELINE

import redsched as rs

SPECS = rs.Spec((None, 5001), rs.bfloat16), rs.Spec((None,), rs.int64)


@pytest.fixture(scope="module")
def kernel():
    return rs.ops.cross_entropy_with_grad.compile(*SPECS, target="sm_90a", schedule="cluster=3,threads=64,tma=true")


def check(kernel, rows=5):
    x, target = normal((rows, 5001), bf16), labels(rows, 5001)
    for got, want in zip(kernel.simulate(x, target), helpers.cross_entropy(x, target)):
        assert_close(got, want, slack=2)


@pytest.mark.parametrize("after", [None, *(each.name for each in PIPELINE)])
@pytest.mark.sweep("after", one_in=3)
def test_printing_and_parsing_between_any_two_passes_gives_the_same_ptx(kernel, after):
    resumed = rs.compile(kernel.ir(after))
    assert (resumed.ptx, resumed.plan) == (kernel.ptx, kernel.plan)


def test_a_hand_edited_split_changes_the_kernel(kernel):
    text = kernel.ir("red-split-domains").replace("parts = 3 ", "parts = 7 ").replace("factor = 64 ", "factor = 96 ")
    edited = rs.compile(text)
    (launch,) = edited.launches_for(normal((2, 5001), bf16), labels(2, 5001))
    assert (launch.cluster, launch.block) == ((7, 1, 1), (96, 1, 1))
    check(edited)


def test_without_the_elision_one_more_loop_walks_the_rows(kernel):
    module = rs.parse(re.sub(r"factor = \d+ : i64, grid", "factor = 2 : i64, grid", kernel.ir("red-split-domains")))
    rs.PassManager.parse("red-bind-launch").run(module)
    looping = rs.compile(module)
    assert looping.ir("red-lower-to-gpu").count("scf.for") == kernel.ir("red-lower-to-gpu").count("scf.for") + 1
    check(looping, rows=11)


def test_more_rows_than_the_elision_assumed_are_never_launched(kernel):
    assumed = rs.compile(re.sub(r"bound = \d+", "bound = 4", kernel.ir("red-split-domains")))
    check(assumed, rows=4)
    with pytest.raises(rs.Error, match="cannot take this many rows"):
        check(assumed, rows=5)


def test_a_failed_guard_on_the_rows_compiles_the_loop(monkeypatch, tmp_path):
    monkeypatch.setenv("REDSCHED_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(sys.modules["redsched.passes.split_domains"], "MAX_GRID", (3, 65535, 65535))
    kernel = rs.ops.softmax.compile(rs.Spec((None, 2048), rs.float32), target="sm_90a", schedule="rows_per_block=1")
    x = normal((10, 2048))
    assert [kernel.launches_for(rows)[0].grid[0] for rows in (x[:2], x)] == [2, 3]
    assert_close(kernel.simulate(x), helpers.softmax(x))


READS = """
func.func @reads(%x: tensor<?x64xf32>) -> (tensor<?x64xi32>, tensor<?x64xi32>, tensor<?xf32>) {
  %explicit = "red.read"() {register = "is_explicit_cluster"} : () -> i32
  %index = "red.read"() {register = "clusterCtaIdx.x"} : () -> i32
  %zero = arith.fptosi %x : tensor<?x64xf32> to tensor<?x64xi32>
  %a = "red.broadcast"(%explicit) {dims = array<i64>} : (i32) -> tensor<?x64xi32>
  %b = "red.broadcast"(%index) {dims = array<i64>} : (i32) -> tensor<?x64xi32>
  %first = arith.addi %a, %zero : tensor<?x64xi32>
  %second = arith.addi %b, %zero : tensor<?x64xi32>
  %sum = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (tensor<?x64xf32>) -> tensor<?xf32>
  return %first, %second, %sum : tensor<?x64xi32>, tensor<?x64xi32>, tensor<?xf32>
}
"""


@pytest.mark.parametrize("where", ["simulate", pytest.param("__call__", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("schedule", "explicit", "last"),
    [
        ("cluster=0", 0, 0),
        ("cluster=1", 1, 0),
        ("cluster=1x2", 1, 0),
        ("cluster=2", 1, 1),
        ("preferred_cluster=2", 0, 0),
    ],
)
def test_a_kernel_sees_whether_its_cluster_is_explicit(where, schedule, explicit, last):
    kernel = rs.compile(READS, "sm_90a", f"{schedule},threads=8")
    seen, index, _ = getattr(kernel, where)(np.zeros((40, 64), np.float32))
    assert (seen == explicit).all()
    assert not re.search("%cluster_ctaid|%clusterid", kernel.ptx)  # ptxas computes these in float32
    assert (index[:, 0] == 0).all() and (index[:, -1] == last).all()


def test_our_passes_upstreams_and_the_users_share_a_pipeline(kernel):
    seen = []
    manager = rs.PassManager.parse("builtin.module(red-simplify, func.func(cse))")
    manager.add(lambda module: seen.append("red.phase" in str(module))).add("red-split-domains,canonicalize")
    manager.add(lambda op, handle: seen.append("red.phase" in str(op)), name="look")
    assert str(manager).endswith("red-split-domains,canonicalize,look)")
    check(rs.compile(manager.run(rs.parse(kernel.ir()))))
    assert seen == [False, True]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (lambda module: 1 / 0, "pass '<lambda>' stopped on an error: ZeroDivisionError"),
        (lambda op, handle: handle.signal_pass_failure(), "Failure while executing"),
        (lambda module: rs.PassManager.parse("cse").run(module), "a pass cannot run a pipeline"),
    ],
)
def test_a_failing_pass_is_an_error_and_no_abort(kernel, bad, message):
    with pytest.raises(rs.CompileError, match=message):
        rs.PassManager().add(bad).run(rs.parse(kernel.ir()))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("builtin.module(cse", r"a closing '\)' is missing"),
        ("cse,,cse", "a comma has no pass beside it"),
        ("no-such-pass", "does not refer to a registered pass"),
        ("red-simplify{fast=1}", "takes no options"),
        ("func.func(red-simplify)", "runs on the module"),
    ],
)
def test_bad_pipeline_text(text, message):
    with pytest.raises(rs.CompileError, match=message):
        rs.PassManager.parse(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nfunc.func @f( {", "<input>:2:14: error"),
        ("", "there is no func.func to compile"),
        ("module {" * 50000, "nest deeper than 200 levels"),
        (READS + READS.replace("@reads", "@again"), r"several functions \(reads, again\)"),
        (b"// \xff\n", "not UTF-8"),
        ('\n%0 = "vector"() : () -> f32', '<input>:2: error: "vector" is not an op'),
    ],
    ids=range(6),
)
def test_bad_text_is_refused(text, message):
    with pytest.raises(rs.CompileError, match=message):
        rs.compile(text, "sm_90a")


def test_text_compiles_however_it_was_saved():
    ptx = rs.compile(READS, "sm_90a").ptx
    windows = "// größe\r\n" + READS.replace("\n", "\r\n").replace("  ", "\t").rstrip()
    for data in (windows.encode("utf-8-sig"), windows.encode("utf-16")):
        assert rs.compile(data, "sm_90a").ptx == ptx


def test_a_plan_is_plain_data(kernel):
    assert type(kernel.plan).from_json(json.loads(json.dumps(dataclasses.asdict(kernel.plan)))) == kernel.plan


def test_the_runtime_imports_no_mlir():
    code = "import sys, redsched.runtime.executors; sys.exit('mlir' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_result_cannot_take_the_memory_of_an_argument_that_is_not_there():
    lowered = rs.ops.softmax.compile(rs.Spec((8, 64), rs.float32), target="sm_90a").ir("red-lower-to-gpu")
    edited, count = re.subn(r"in_place = (array<i64: |\[)0", r"in_place = \g<1>7", lowered)
    assert count == 1
    with pytest.raises(rs.Error, match="'in_place' lists arguments of the function"):
        rs.compile(edited)
