"""The schedule and a digest of the PTX of every benchmark row and every kind of kernel. Needs no GPU.

`python test/snapshots.py` writes them to snapshots.txt and shows what changed. The tests check that nothing did.
"""

import difflib
import hashlib
import os
import re
import sys
from pathlib import Path
from unittest import mock

import every_path
import numpy as np

import redsched as rs
from redsched.files import write_file
from redsched.plan import show

FILE = Path(__file__).with_suffix(".txt")


def describe(name, ptx, plan):
    ptx = ptx[ptx.index("//\n// Generated") :]  # the comment before this only repeats the plan
    lines = [f"{name}: PTX {hashlib.sha256(ptx.encode()).hexdigest()[:16]}"]
    for step in plan.steps:
        grid = ", ".join(map(show, step.grid))
        lines.append(f"  grid ({grid}), block {step.block}, cluster {step.cluster}, {step.shared_bytes} shared bytes")
        lines += [f"    {line}" for line in step.summary.splitlines() if not re.search("why: |^estimate", line)]
    return "\n".join(lines) + "\n"


def of_benchmark_row(case):
    """The kernel that a call gets, as in the benchmark. Its arrays are never touched, so they take no memory."""
    dtype, matrix, calls = getattr(rs, case.dtype).numpy, (case.rows, case.width), []
    kinds = {"matrix": (matrix, dtype), "probabilities": (matrix, dtype), "vector": (case.width, dtype)}
    kinds["labels"] = case.rows, np.int64
    arrays = [np.empty(*kinds.get(kind, (case.rows, np.float32))) for kind in case.workload.inputs]
    with (
        mock.patch.dict(os.environ, REDSCHED_SIMULATE="1"),
        mock.patch.object(rs.Kernel, "run", lambda kernel, arguments, out: calls.append((kernel, arguments))),
    ):
        case.workload.fusion.copy()(*arrays)
    ((kernel, arguments),) = calls
    call = kernel.bind(arguments, [None] * len(kernel.plan.results), None)
    return describe(case, call.program.ptx, call.plan)


def of_kind(name):
    fusion, *arguments, schedule = every_path.case(name)
    kernel = fusion.compile(*arguments, target="sm_90a", schedule=schedule)
    return describe(name, kernel.ptx, kernel.plan)


def stored():
    """The text of each snapshot, by its name."""
    return {text.partition(": PTX")[0]: text + "\n" for text in FILE.read_text().rstrip("\n").split("\n\n")}


if __name__ == "__main__":
    from redsched.bench.workloads import TABLE

    old = FILE.read_text() if FILE.exists() else ""
    new = "\n".join([*map(of_benchmark_row, TABLE), *map(of_kind, every_path.PATHS)])
    write_file(FILE, new.encode())
    changes = list(difflib.unified_diff(old.splitlines(True), new.splitlines(True), "before", "now"))
    sys.stdout.writelines(changes or ["no snapshot has changed\n"])
