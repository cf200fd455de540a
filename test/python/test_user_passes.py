"""A user's pass, or IR edited by hand, gives a located error or a right kernel."""

import math
import random
import re

import helpers
import loop_editor
import numpy as np
import pytest
from helpers import assert_close, bf16, normal
from loop_editor import FUSIONS, TARGET, f32
from mlir import ir
from redsched.passes.base import module_pass

import redsched as rs
from redsched.dialect.context import mlir_context
from redsched.dialect.pretty import to_pretty
from redsched.dialect.syntax import children, descendants, to_attribute
from redsched.kernels.host import Host
from redsched.loops.domain import read_domains
from redsched.schedule.options import triple
from redsched.testing import inputs

SUMS = """func.func @sums(%x: tensor<?x256xf32>) -> tensor<?xf32> {
  %square = arith.mulf %x, %x : tensor<?x256xf32>
  %sum = red.reduce %square kind = sum axes = [1] : tensor<?x256xf32> -> tensor<?xf32>
  return %sum : tensor<?xf32>
}"""


def find(module, name):
    return next(descendants(module.operation, name))


def emits_an_error(module):
    find(module, "arith.mulf").location.emit_error("squares are not allowed")


def emits_and_signals(module, handle):
    emits_an_error(module)
    handle.signal_pass_failure()


def breaks_a_type(module):
    find(module, "arith.mulf").result.set_type(ir.F32Type.get())


def breaks_a_red_rule(module):
    find(module, "red.reduce").attributes["axes"] = to_attribute((5,))


def detaches(module):
    find(module, "arith.mulf").detach_from_parent()


def schedules_the_module(module):
    module.attributes["red.schedule"] = to_attribute({"threads": 8})


@pytest.mark.parametrize("declare", [lambda run: run, module_pass("my-pass")], ids=["plain", "declared"])
@pytest.mark.parametrize(
    ("run", "message"),
    [
        (emits_an_error, "sums.mlir:2:13: error: squares are not allowed"),
        (emits_and_signals, "sums.mlir:2:13: error: squares are not allowed"),
        (lambda module, handle: handle.signal_pass_failure(), "sums.mlir:1:1: error: Failure while executing pass"),
        (breaks_a_type, "sums.mlir:2:13: error: 'arith.mulf' op requires the same type"),
        (breaks_a_red_rule, r"sums.mlir:3:10: error: 'axes' is \[5\]"),
        (lambda module: find(module, "arith.mulf").erase(), "sums.mlir:2:13: .* while 'red.reduce' uses it"),
        (lambda module: module.erase(), "cannot erase the module"),
        (detaches, "sums.mlir:2:13: .* detached while it is still used"),
        (lambda module: find(module, "func.return").erase(), r"sums.mlir:\d+:\d+: error: block with no terminator"),
        (lambda module: module.attributes["none"], r"test_user_passes.py:\d+: error: .* KeyError"),
        (schedules_the_module, "sums.mlir:1:1: .* put it on the function"),
    ],
)
def test_a_mistake_in_a_pass_is_a_located_error(declare, run, message):
    with pytest.raises(rs.CompileError, match=message):
        rs.PassManager().add(declare(run)).add("red-split-domains").run(rs.parse(SUMS, "sums.mlir"))


def test_a_pass_may_erase_and_move_what_it_has_dealt_with():
    def drop_the_square(module):
        square, total = find(module, "arith.mulf"), find(module, "red.reduce")
        total.detach_from_parent()
        ir.InsertionPoint(square).insert(total)
        square.result.replace_all_uses_with(square.operands[0])
        square.erase()

    x = normal((3, 256))
    kernel = rs.compile(rs.PassManager().add(drop_the_square).run(rs.parse(SUMS)), TARGET)
    assert_close(kernel.simulate(x), helpers.f64(x).sum(-1), slack=4)


@pytest.mark.parametrize("stage", ["red-simplify", "red-bind-launch", "red-lower-to-gpu", "red-lower-copies"])
def test_a_kernel_simulates_after_canonicalize_and_cse(stage):
    x = normal((3, 333), bf16)
    module = rs.parse(rs.ops.log_softmax.compile(x, target=TARGET, schedule="cluster=2").ir(stage))
    assert_close(rs.compile(rs.PassManager.parse("canonicalize,cse").run(module)).simulate(x), helpers.log_softmax(x))


def with_loops(columns, loops, rows="%blocks = red.bind %rows to = blockIdx.x", cluster=""):
    axes = """%rows = red.axis %x role = rows dims = [0] bound = 100000000 : tensor<?x256xf32>
      %columns = red.axis %x role = columns dims = [1] : tensor<?x256xf32>"""
    return SUMS.replace("  return", f"{axes}\n{rows}\n{columns}\n%p = red.phase {loops} stores = [0] {cluster}\nreturn")


UNEVEN = """%half, %slab = red.split %columns parts = 2
  %tiles, %lanes = red.split %slab factor = 32
  %turns, %steps = red.split %tiles factor = 3
  %rank = red.bind %half to = clusterCtaIdx.x
  %threads = red.bind %lanes to = threadIdx.x
  %serial = red.bind %turns to = serial
  %unroll = red.bind %steps to = unroll"""
UNEVEN = with_loops(UNEVEN, "%blocks, %rank, %serial, %unroll, %threads", cluster="cluster")


def test_an_inner_axis_of_four_is_split_by_three():
    x = normal((3, 256))
    assert_close(rs.compile(UNEVEN, TARGET).simulate(x), (helpers.f64(x) ** 2).sum(-1), slack=4)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("clusterCtaIdx.x", "blockIdx.y", "a grid barrier needs all 200000000 blocks resident"),
        ("to = unroll", "to = threadIdx.x", "overshoots an inner axis"),
        ("to = clusterCtaIdx.x", "to = threadIdx.x", "threadIdx.x is bound twice"),
        ("%unroll, %threads", "%unroll, %threads, %threads", "each bound axis of its rows and columns exactly once"),
        ("%turns to = serial", "%turns to = serial\n%again = red.bind %turns to = unroll", "is used 2 times"),
        ("-> tensor<?xf32> {", "-> tensor<?xf32> attributes {red.schedule = {vector = 2}} {", "already has its loops"),
        ("%p = red.phase", "// ", "leads to no 'red.phase'"),
        ("return", "red.place %p, %x memory = registers : tensor<?x256xf32>\nreturn", "needs its serial loop unrolled"),
    ],
)
def test_an_impossible_edit_is_refused(old, new, message):
    assert old in UNEVEN
    with pytest.raises(rs.CompileError, match=rf"<input>:\d+:\d+: error: .*{message}"):
        rs.compile(UNEVEN.replace(old, new), TARGET)


@pytest.mark.parametrize("order", ["serial threads blocks", "blocks serial threads", "blocks threads serial"])
@pytest.mark.parametrize("phase", [0, 1], ids=["partials", "joining"])
def test_resident_blocks_inside_threads_or_outside_their_loop_are_refused(phase, order):
    with mlir_context():
        module = rs.parse(loop_editor.scheduled("partials", "cooperative=true"))
        domain = read_domains(Host(children(module.operation)[0]))[phase]
        loops = dict(zip(["serial", "blocks", "threads"], domain.rows))
        parts = [loop.op.operands[0] for loop in loops.values()]
        for depth, name in enumerate(order.split()):
            loops[name].op.operands[0] = parts[depth]
            loops[name].op.move_before(domain.op)
            if depth:
                parts[depth].owner.attributes["factor"] = to_attribute(loops[name].extent or 2)
        text = str(module)
    with pytest.raises(rs.CompileError, match=r"<input>:\d+:\d+: error: .*resident blocks"):
        rs.compile(text)


def with_a_single_thread_outside(blocks):
    text = to_pretty(loop_editor.scheduled("partials", "cooperative=true")).replace(f"{blocks},", f"%z, {blocks},")
    split = r"%one, %all = red.split \1 parts = 1\n%z = red.bind %one to = threadIdx.z"
    return re.sub(rf"{blocks} = red.bind (%\w+)", rf"{split}\n{blocks} = red.bind %all", text)


def test_a_single_thread_does_not_hide_that_there_are_more_blocks_than_partials():
    text = re.sub(r"factor = \d+ grid", "factor = 32 grid", with_a_single_thread_outside("%blockIdx_x"), count=1)
    with pytest.raises(rs.CompileError, match=r"must serve this grid: set \w+ = array<i64: 1, 32, 1>"):
        rs.compile(text)


@pytest.mark.parametrize("blocks", ["%blockIdx_x", "%blockIdx_x_1"], ids=["partials", "joining"])
def test_a_single_thread_may_lie_outside_resident_blocks(blocks):
    kernel = rs.compile(with_a_single_thread_outside(blocks))
    arguments = inputs.draw(kernel.plan, [], 2**11, 0)
    for got, want in zip(kernel.simulate(*arguments), kernel.reference(*arguments)):
        assert_close(got, want, slack=4)


def test_an_axis_beside_the_maths_cannot_exchange_dimensions():
    text = """func.func @sums(%x: tensor<8x8xf32>) -> tensor<8xf32> {
      %sum = red.reduce %x kind = sum axes = [1] : tensor<8x8xf32> -> tensor<8xf32>
      %rows = red.axis %x role = rows dims = [1] : tensor<8x8xf32>
      %columns = red.axis %x role = columns dims = [0] : tensor<8x8xf32>
      %blocks = red.bind %rows to = blockIdx.x
      %threads = red.bind %columns to = threadIdx.x
      %phase = red.phase %blocks, %threads stores = [0]
      return %sum : tensor<8xf32>
    }"""
    with pytest.raises(rs.CompileError, match=r":3:\d+: error: the rows of this phase are the dimensions \[0\]"):
        rs.compile(text)


def test_a_placement_without_effect_is_refused_or_warned_of(monkeypatch, tmp_path):
    monkeypatch.setenv("REDSCHED_CACHE_DIR", str(tmp_path))  # a random edit may have compiled the same IR
    text = loop_editor.scheduled("transposed", "unroll=4")
    phase = re.search(r'(%\d+) = "red.phase"', text)[1]
    place = f"red.place {phase}, %arg1 memory = shared : tensor<16x32xf32>\nreturn"
    with pytest.raises(rs.CompileError, match="bulk copies need y contiguous along the row"):
        rs.compile(text.replace("return", place, 1))
    text = loop_editor.scheduled("gather", "threads=2")
    phase = re.search(r'(%\d+) = "red.phase"', text)[1]
    with pytest.warns(RuntimeWarning, match="x is read through computed indices, so it is streamed"):
        rs.compile(text.replace("return", f"red.place {phase}, %arg0 memory = registers : tensor<5x64xf32>\nreturn", 1))


CHOICES = {
    "memory": ["registers", "shared", "ring", "streamed"],
    "tma": [False, True],
    "stages": [2, 3],
    "unroll": [1, 2, 4],
    "threads": [1, 8, 32, (4, 2)],
    "vector": [1, 2, 4],
    "rows_per_block": [1, 3],
    "along": ["rows", "columns"],
    "spread": [1, 2],
    "cluster": [0, 1, 2, (1, 2)],
    "cooperative": [False, True],
}


def unmet_choices(domain, choices):
    """The choices that the loops and placements of a phase do not show."""
    phase, size = domain.phase, (domain.phase.rows * domain.phase.columns).magnitude
    rows = [each for each in phase.row_loads if math.prod(e.magnitude[1] for e in each.buffer.shape) >= size[1]]
    memories = {domain.memory_of(access) for access in rows}
    stages = {placement.stages for placement in domain.placements.values() if placement.memory in ("shared", "ring")}
    found = {
        "memory": memories,
        "tma": {memory in ("shared", "ring") for memory in memories},
        "stages": stages or {None},
        "unroll": {domain.size("unroll")},
        "threads": {domain.threads},
        "vector": {domain.vector},
        "rows_per_block": {domain.rows_per_block},
        "along": {domain.alignment.along},
        "spread": {domain.spread},
        "cluster": {domain.cluster if domain.declares_cluster else 0},
        "cooperative": {domain.is_cooperative or domain.ending is not None},
    }
    wanted = dict(choices)
    if "threads" in wanted:
        wanted["threads"] = math.prod(triple(wanted["threads"]))
    if wanted.get("cluster"):
        wanted["cluster"] = triple(wanted["cluster"])
    return {name: found[name] for name, value in wanted.items() if found[name] - {value}}


def check_choices(name, schedules):
    function, specs, _ = FUSIONS[name]
    fusion = function if isinstance(function, rs.Fusion) else rs.fusion(function)
    source, honoured = fusion.compile(*specs, target=TARGET).ir("red-segment"), 0
    for choices in schedules:
        with mlir_context():
            module = rs.parse(source)
            (op,) = children(module.operation)
            op.attributes["red.schedule"] = to_attribute(choices)
            try:
                rs.PassManager.parse("red-split-domains,red-elide-grid-split,red-validate-clusters").run(module)
            except rs.CompileError:
                continue
            for domain in read_domains(Host(op)):
                assert domain.phase.sums_partials or not unmet_choices(domain, choices), choices
        honoured += 1
    assert honoured > len(schedules) // 8


@pytest.mark.parametrize("name", FUSIONS)
def test_where_a_row_stays_is_honoured_or_refused(name):
    check_choices(name, [{key: value} for key in ("memory", "tma", "along") for value in CHOICES[key]])


@pytest.mark.parametrize("name", FUSIONS)
@pytest.mark.sweep("name", one_in=4)
def test_every_choice_is_honoured_or_refused(name):
    pick = random.Random(name)
    alone = [{key: value} for key, values in CHOICES.items() for value in values]
    check_choices(name, alone + [pick.choice(alone) | pick.choice(alone) | pick.choice(alone) for _ in range(60)])


def test_a_gathered_row_cannot_be_promised_a_memory():
    rows = rs.fusion(lambda table, index: rs.ops.softmax(rs.take(table, index, 0)))
    for schedule in ("memory=registers", "tma=true", "stages=2"):
        with pytest.raises(rs.CompileError, match=r"cannot honour .* table is read through computed indices"):
            rows.compile(f32(9, 64), rs.Spec((4,), np.int64), target=TARGET, schedule=schedule)


def test_batch_invariance_is_refused_where_the_row_count_would_order_the_sums():
    with pytest.raises(rs.CompileError, match="the order of a sum follows the row count"):
        rs.ops.softmax.compile(f32(8, 64), target=TARGET, schedule="batch_invariant=true,along=rows")


@pytest.mark.parametrize("name", FUSIONS)
@pytest.mark.sweep("name", one_in=12)
def test_every_fusion_simulates_after_canonicalize_at_each_stage(name):
    for schedule in FUSIONS[name][2]:
        kernel = rs.compile(loop_editor.scheduled(name, schedule))
        drawn = zip(inputs.draw(kernel.plan, [], 2**10, 0), FUSIONS[name][1])
        arguments = [np.asfortranarray(array) if isinstance(spec, np.ndarray) else array for array, spec in drawn]
        for stage in ("red-bind-launch", "red-lower-to-gpu", "red-lower-collectives", "red-lower-copies"):
            module = rs.PassManager.parse("canonicalize,cse").run(rs.parse(kernel.ir(stage)))
            np.testing.assert_equal(rs.compile(module).simulate(*arguments), kernel.simulate(*arguments))
