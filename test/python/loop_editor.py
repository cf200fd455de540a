"""Random edits of a function's axes, splits, bindings, phases and placements, such as a person makes by hand.

Unlike damaged text, the edited IR always parses, so each edit reaches the checks of the schedule or the lowering.
"""

import functools

import numpy as np
from mlir import ir

import redsched as rs
from redsched.dialect.context import mlir_context
from redsched.dialect.ops.loops import AXIS, BINDINGS, LOOP, MEMORIES
from redsched.dialect.syntax import FLAG, attribute, children, create, is_tensor, to_attribute
from redsched.loops.domain import replace_loops

TARGET = rs.Target("sm_90a", 2, 232448, 16)
FACTORS = [1, 2, 2, 3, 3, 4, 4, 5, 7, 8, 16, 32, 33, 64, 1000, 2**20, 2**31 - 1]


def f32(*shape):
    return rs.Spec(shape, rs.float32)


def centred_both_ways(x):
    return x - x.mean(0, keepdims=True) - x.max(1, keepdims=True) + x.sum()


def scaled_blocks(x):
    blocks = x.reshape(6, 8, 16)
    return blocks / rs.abs(blocks).max(-1, keepdims=True)


def picked(x, index):
    return rs.ops.softmax(rs.take_along_axis(x, index, -1))


# Each is a function, its arguments, and the schedules to start from.
FUSIONS = {
    "softmax": (
        rs.ops.softmax,
        [rs.Spec((None, 301), rs.bfloat16)],
        ["cluster=2,tma=true,threads=8", "memory=ring,threads=4,unroll=4", "stages=2,threads=16", "spread=2"],
    ),
    "square": (
        lambda x, w: x * w - x.max(-1, keepdims=True),
        [f32(48, 48), f32(48)],
        ["threads=3", "unroll=4,tma=false,threads=1"],
    ),
    "any width": (rs.ops.logsumexp, [f32(7, None)], ["threads=64", "memory=streamed,threads=32x2"]),
    "columns": (lambda x: rs.ops.softmax(x, axis=0), [f32(40, 24)], ["", "cluster=2,unroll=4"]),
    "three axes": (lambda x: x.argmax(1) + x.sum((0, 2))[:, None], [f32(6, 6, 6)], [""]),
    "two reduced": (lambda x: x - x.max((1, 2), keepdims=True), [f32(5, 8, 8)], ["threads=4"]),
    "partials": (
        rs.ops.rms_norm_backward,
        [f32(19, 256), f32(19, 256), f32(256), f32(19)],
        ["cooperative=true", "stages=2,threads=16", "cluster=2"],
    ),
    "phases": (centred_both_ways, [f32(12, 36)], ["", "threads=4"]),
    "blocks": (scaled_blocks, [f32(6, 128)], [""]),
    "stepped": (lambda x: rs.ops.softmax(x[:, ::2]), [f32(5, 128)], ["threads=4"]),
    "gather": (picked, [f32(5, 64), rs.Spec((5, 40), rs.int64)], ["threads=2"]),
    "transposed": (lambda x, y: x + y, [f32(16, 32), np.empty((32, 16), np.float32).T], ["", "unroll=4"]),
}


@functools.cache
def scheduled(name, schedule):
    function, specs, _ = FUSIONS[name]
    fusion = function if isinstance(function, rs.Fusion) else rs.fusion(function)
    return fusion.compile(*specs, target=TARGET, schedule=schedule).ir("red-split-domains")


def set_attribute(op, name, value):
    if value is not None:
        op.attributes[name] = to_attribute(value)
    elif name in op.attributes:
        del op.attributes[name]


def phase_of(bind):
    return next(use.owner.operation for use in bind.result.uses)


def resize(function, pick):
    split = pick.choice(children(function, "red.split"))
    written = "factor" if "factor" in split.attributes else "parts"
    set_attribute(split, written, None)
    set_attribute(split, pick.choice([written] * 4 + ["factor", "parts"]), pick.choice(FACTORS))


def rebind(function, pick):
    set_attribute(pick.choice(children(function, "red.bind")), "to", pick.choice(BINDINGS))


def exchange_bindings(function, pick):
    first, second = pick.sample(list(pick.choice(children(function, "red.phase")).operands), 2)
    one, other = first.owner.attributes, second.owner.attributes
    one["to"], other["to"] = other["to"], one["to"]
    phase, order = phase_of(first.owner), {first: second, second: first}
    replace_loops(phase, [order.get(loop, loop) for loop in phase.operands])


def split_again(function, pick):
    bind = pick.choice(children(function, "red.bind"))
    to = pick.choice([attribute(bind, "to"), "serial", "unroll", pick.choice(BINDINGS)])
    with ir.InsertionPoint(bind), bind.location:
        size = {pick.choice(["factor", "parts"]): pick.choice(FACTORS[:10])}
        parts = pick.sample(list(create("red.split", [bind.operands[0]], [AXIS, AXIS], size).results), 2)
        added = create("red.bind", [parts[0]], [LOOP], {"to": to}).result
    bind.operands[0] = parts[1]
    loops = list(phase_of(bind).operands)
    loops.insert(loops.index(bind.result) + (to in ("unroll", "vector")), added)
    replace_loops(phase_of(bind), loops)


def merge(function, pick):
    for split in pick.sample(splits := children(function, "red.split"), len(splits)):
        kept, dropped = pick.sample([next(iter(part.uses)).owner.operation for part in split.results], 2)
        if dropped.name == "red.bind":
            kept.operands[0] = split.operands[0]
            replace_loops(phase_of(dropped), [loop for loop in phase_of(dropped).operands if loop != dropped.result])
            dropped.erase()
            return split.erase()


def reorder(function, pick):
    phase = pick.choice(children(function, "red.phase"))
    loops = list(phase.operands)
    loops.insert(pick.randrange(len(loops)), loops.pop(pick.randrange(len(loops))))
    replace_loops(phase, loops)


def change_axis(function, pick):
    axis = pick.choice(children(function, "red.axis"))
    name, value = pick.choice([("role", pick.choice(["rows", "columns"])), ("bound", pick.choice([None, *FACTORS]))])
    set_attribute(axis, name, value)


def change_phase(function, pick):
    phase = pick.choice(children(function, "red.phase"))
    name = pick.choice(["cluster", "joins", "batch_invariant", "preferred_cluster", "kernel", "order"])
    if name == "kernel":
        set_attribute(phase, name, pick.choice(children(function, "red.phase")).attributes[name])
    elif name == "order":
        for op in [phase, *(use.owner for use in phase.result.uses)]:
            op.move_before(children(function)[-1])
    else:
        value = (2, pick.choice([1, 2]), 1) if name == "preferred_cluster" else FLAG
        set_attribute(phase, name, None if name in phase.attributes else value)


def change_placement(function, pick):
    phase = pick.choice(children(function, "red.phase"))
    cuts = [op.result for op in children(function, "red.cut")]
    tensor = pick.choice([*filter(is_tensor, function.regions[0].blocks[0].arguments), *cuts])
    for op in children(function, "red.place"):
        if list(op.operands) == [phase.result, tensor] or pick.random() < 0.3:
            op.erase()
    memory = pick.choice(MEMORIES)
    stages = pick.choice([None, 1, 2, 3]) if memory in ("shared", "ring") else None
    with ir.InsertionPoint(children(function)[-1]), phase.location:
        create("red.place", [phase.result, tensor], [], {"memory": memory, "stages": stages})


def rewrite_axis(function, pick):
    """Replaces all the loops of one axis by a random tree of splits, with bindings that suit its role."""
    phase, role = pick.choice(children(function, "red.phase")), pick.choice(["columns", "columns", "rows"])
    axis = next((axis_of(loop) for loop in phase.operands if attribute(axis_of(loop), "role") == role), None)
    if axis is None:  # an earlier edit has dropped its loops
        return
    kept = [loop for loop in phase.operands if axis_of(loop) != axis]
    taken = {attribute(loop.owner, "to") for loop in kept}
    names = ["threadIdx.x", "threadIdx.y", "threadIdx.z"]
    names += (
        ["clusterCtaIdx.x", "serial", "unroll", "unroll"] if role == "columns" else ["blockIdx.z", "clusterCtaIdx.y"]
    )
    free = [name for name in names if name not in taken or name in ("serial", "unroll")]
    with ir.InsertionPoint(phase), axis.location:
        leaves, loops = [axis.result], []
        if role == "columns" and "vector" not in taken and pick.random() < 0.6:
            leaves[0], lanes = create("red.split", leaves, [AXIS, AXIS], {"factor": pick.choice([2, 4])}).results
            loops.append(create("red.bind", [lanes], [LOOP], {"to": "vector"}).result)
        bindings = pick.sample(free, pick.randint(1, min(4, len(free))))
        for _ in bindings:
            at = pick.randrange(len(leaves))
            size = {pick.choice(["factor", "parts"]) if role == "columns" else "factor": pick.choice(FACTORS[:10])}
            leaves[at : at + 1] = create("red.split", [leaves[at]], [AXIS, AXIS], size).results
        first = pick.choice(["serial", "unroll"] if role == "columns" else ["serial", "blockIdx.x"])
        bindings.insert(pick.choice([0, 0, 1]) if role == "columns" else 0, first)
        loops += [create("red.bind", [leaf], [LOOP], {"to": to}).result for leaf, to in zip(leaves, bindings)]
    if "clusterCtaIdx" in str(bindings):
        set_attribute(phase, "cluster", FLAG)
    depths = {"serial": 0, "unroll": 2, "vector": 3}
    loops = loops + kept if role == "rows" else kept + loops
    replace_loops(phase, sorted(loops, key=lambda loop: depths.get(attribute(loop.owner, "to"), 1)))
    for op in reversed(children(function)):
        is_unused = op.name in ("red.split", "red.bind") and not any(list(each.uses) for each in op.results)
        if is_unused or (op.name == "red.place" and pick.random() < 0.5):
            op.erase()


def axis_of(value):
    op = value.owner.operation
    return op if op.name == "red.axis" else axis_of(op.operands[0])


EDITS = [resize, resize, rebind, exchange_bindings, split_again, split_again, split_again, merge, reorder]
EDITS += [change_axis, change_phase, change_placement, change_placement, *[rewrite_axis] * 5]


def edited_module(pick):
    name = pick.choice(list(FUSIONS))
    with mlir_context():
        module = rs.parse(scheduled(name, pick.choice(FUSIONS[name][2])))
        for edit in pick.choices(EDITS, k=pick.choice([1, 1, 2, 3])):
            edit(children(module.operation)[0], pick)
    return module


def edited_kernel(pick):
    """Compiles one of the fusions after a few edits. Some keep the grid split, so that a loop walks the rows."""
    module = rs.parse(str(edited_module(pick)))
    return rs.compile(rs.PassManager.parse(pick.choice(["", "", "red-bind-launch", "canonicalize,cse"])).run(module))
