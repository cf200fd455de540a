"""Mutated IR in either form, bytecode, pipeline text, and edited loops. Each must give a diagnostic or a right kernel.

python test/python/mutator.py FIRST COUNT runs a range of seeds. It prints each as it starts, so an abort shows where.
"""

import collections
import functools
import io
import math
import random
import re
import sys
import traceback

import loop_editor
import numpy as np

import redsched as rs
from redsched.dialect.pretty import to_pretty
from redsched.plan import evaluate
from redsched.testing import accuracy, inputs

STAGES = [None] * 3 + ["red-select-schedule", *["red-split-domains"] * 3, "red-bind-launch"]
STAGES += ["red-lower-to-gpu", "red-lower-copies", "red-lower-to-nvvm"]
NUMBERS = ["0", "1", "-1", "2", "3", "5", "16", "17", "33", "1025", str(2**31), str(2**63), "?"]
PIPELINE = "builtin.module(red-simplify,func.func(cse,canonicalize{top-down=false}),"
PIPELINE += "red-select-schedule{threads=8,2 tma=false},red-split-domains,red-bind-launch)"
TOKEN = re.compile(r"%\w+|[A-Za-z_][\w.]*|\d+|\S")


@functools.cache
def source(which, stage):
    spec, redo = rs.Spec, rs.fusion(lambda x, g: rs.when(g != 1, x[:, 1:].argmax(0) * x[:, 1:], x[:, :-1]))
    fusion, *args, schedule = [
        (rs.ops.softmax, spec((None, 301), "bfloat16"), "cluster=2,tma=true"),
        (rs.ops.cross_entropy, spec((5, 64), "float32"), spec((5,), "int64"), "threads=8"),
        (rs.ops.rms_norm_backward, *[spec((9, 64), "float32")] * 2, None, spec((9,), "float32"), "cooperative=true"),
        (redo, spec((6, 9), "float32"), spec((), "float32"), None),
    ][which]
    return fusion.compile(*args, target=rs.Target("sm_90a", 2, 232448, 16), schedule=schedule).ir(stage)


def mutate(text, pick):
    for _ in range(pick.choice([1, 1, 1, 2, 3])):
        lines, tokens, kind = text.split("\n"), list(TOKEN.finditer(text)), pick.random()
        if kind < 0.15 and len(lines) > 2:
            moved = lines.pop(pick.randrange(len(lines)))
            for _ in range(pick.choice([0, 1, 2])):
                lines.insert(pick.randrange(len(lines)), moved)
            text = "\n".join(lines)
            continue
        like = pick.choice([str.isdigit, str.isdigit, lambda t: t[0] == "%", lambda t: t[0].isalpha(), bool])
        alike = [token for token in tokens if like(token[0])] or tokens
        old = pick.choice(alike)
        new = pick.choice(NUMBERS) if old[0].isdigit() else pick.choice(alike)[0] * pick.choice([1] * 6 + [0, 2])
        text = text[: old.start()] + new + text[old.end() :]
    return text


def check(kernel, is_lowered):
    """Kernel-level IR has no maths left to compare with, and whatever it does is what its author wrote."""
    slots = [slot for slot in kernel.plan.arguments + kernel.plan.results if slot.shape is not None]
    ones = collections.defaultdict(lambda: 1)
    if is_lowered or any(math.prod(evaluate(size, ones) for size in slot.shape) > 2**16 for slot in slots):
        return "compiled"
    arguments = inputs.draw(kernel.plan, [], 2**11, 0)
    if any(math.prod(launch.grid) > 2**10 for launch in kernel.launches_for(*arguments)):
        return "compiled"
    # The reference comes first, to refuse an edit that breaks a promise which kernels do not check.
    results = (
        each if isinstance(each, tuple) else (each,)
        for each in (kernel.reference(*arguments), kernel.simulate(*arguments))
    )
    for want, got in zip(*results):
        with np.errstate(all="ignore"):
            want = want.astype(got.dtype).astype(np.float64) if want.dtype.kind == "f" else want
        assert accuracy.relative_error(got, want) < 0.02
    return "right"


def run_case(seed):
    pick = random.Random(seed)
    stage, kind = pick.choice(STAGES), pick.random()
    text = source(pick.randrange(4), None if kind < 0.2 else stage)
    try:
        if seed % 4 == 3:
            return check(loop_editor.edited_kernel(pick), False)
        if kind < 0.15:
            return check(rs.compile(rs.PassManager.parse(mutate(PIPELINE, pick)).run(rs.parse(text))), False)
        if kind < 0.2:
            rs.parse(text).operation.write_bytecode(file := io.BytesIO())
            data = bytearray(file.getvalue())
            data[pick.randrange(4, len(data))] = pick.randrange(256)
            return check(rs.compile(bytes(data)), False)
        text = to_pretty(text) if pick.random() < 0.5 else text
        return check(rs.compile(mutate(text, pick)), "lower" in (stage or ""))
    except (rs.InternalError, rs.SimulationError):
        raise
    except rs.Error:
        return "refused"


if __name__ == "__main__":
    first, count, outcomes = *map(int, sys.argv[1:]), collections.Counter()
    for seed in range(first, first + count):
        print("seed", seed, file=sys.stderr, flush=True)
        try:
            outcomes[run_case(seed)] += 1
        except Exception:
            outcomes["failed"] += 1
            print(f"seed {seed} failed:\n{traceback.format_exc(-3)}", flush=True)
    print(f"{count} mutated inputs:", ", ".join(f"{n} {outcome}" for outcome, n in outcomes.most_common()))
    sys.exit(bool(outcomes["failed"]))
