"""The ops that say how a kernel runs: its loops, its memory and its launch."""

from __future__ import annotations

from mlir import ir

from redsched.dialect.diagnostics import refuse
from redsched.dialect.ops.record import OpDefinition
from redsched.dialect.syntax import attribute, attributes

AXIS, LOOP, PHASE = "!red.dim", "!red.loop", "!red.nest"

THREAD_INDICES = ("threadIdx.x", "threadIdx.y", "threadIdx.z")
CLUSTER_INDICES = ("clusterCtaIdx.x", "clusterCtaIdx.y", "clusterCtaIdx.z")
BLOCK_INDICES = ("blockIdx.x", "blockIdx.y", "blockIdx.z")
BINDINGS = ("vector", "unroll", "serial", "fragment", "piece", *THREAD_INDICES, *CLUSTER_INDICES, *BLOCK_INDICES)
REGISTERS = (*CLUSTER_INDICES, "is_explicit_cluster")
MEMORIES = ("registers", "shared", "cached", "ring", "streamed")


def _verify_axis(op: ir.Operation) -> None:
    if (op.operands or "dims" in op.attributes) and "red.shapes" in op.parent.attributes:
        raise refuse(op, "beside outlined kernels, an axis takes no tensor and no 'dims'")


def _verify_phase(op: ir.Operation) -> None:
    names = attributes(op).keys() & {"kernel", "stores", "sweeps"}
    if "red.shapes" in op.parent.attributes and names != {"kernel"}:
        raise refuse(op, "beside outlined kernels, a phase names its 'kernel', and has no 'stores' or 'sweeps'")


def _verify_split(op: ir.Operation) -> None:
    if ("factor" in op.attributes) == ("parts" in op.attributes):
        raise refuse(op, "a split takes exactly one of 'factor' and 'parts'")
    if attribute(op, "factor", attribute(op, "parts")) >= 2**31:
        raise refuse(op, "a split's 'factor' or 'parts' must be below 2^31")


def _verify_place(op: ir.Operation) -> None:
    if "stages" in op.attributes and attribute(op, "memory") not in ("shared", "cached", "ring"):
        raise refuse(op, "only 'shared', 'cached' and 'ring' have 'stages'")


def _verify_launch(op: ir.Operation) -> None:
    if len(attribute(op, "widths", (1, 1, 1))) != 3 or ("width" in op.attributes) != ("widths" in op.attributes):
        raise refuse(op, "'width' goes with 'widths', which holds the least, the most, and a divisor")
    if "resident" in op.attributes and (
        len(attribute(op, "resident").value.results) != 2 or "max_grid" not in op.attributes
    ):
        raise refuse(op, "'resident' has two results, and goes with 'max_grid'")
    if len(attribute(op, "grid").value.results) != 3:
        raise refuse(op, "'grid' must have three results")
    if bool(op.operands) == all(name in op.attributes for name in ("kernel", "buffers", "rows")):
        raise refuse(op, "a launch takes either a phase, or 'kernel', 'buffers' and 'rows'")


SCHEDULE_OPS = (
    OpDefinition(
        "axis",
        "The rows, the columns, the inner folds or the products' depth of the phase that its loops belong to. "
        "Inner folds are unrolled, unless their axis is split into a serial loop and a `factor` of unrolled terms. "
        "`bound` is the most that a run-time extent is assumed to be, and becomes a guard. "
        "`tensor` and `dims` are from format 2.",
        {"tensor": "optional tensor"},
        {"axis": "axis"},
        {"role": ("rows", "columns", "inner", "depth")},
        {"bound": "count", "dims": "integers"},
        verify=_verify_axis,
    ),
    OpDefinition(
        "split",
        "Splits an axis in two. `factor` gives the inner extent or `parts` the outer; the other is rounded up. "
        "`grid` marks a split that only serves to fit the grid.",
        {"axis": "axis"},
        {"outer": "axis", "inner": "axis"},
        optional={"factor": "count", "parts": "count", "grid": "flag"},
        verify=_verify_split,
    ),
    OpDefinition(
        "bind",
        "Says what runs an axis. With a cluster, `blockIdx` counts clusters. A reduction over `blockIdx.y` crosses "
        "a grid barrier, and so makes the launch cooperative. Only a phase with products has a `fragment`, which is "
        "what tensor cores take at once, and a `piece`, which is a share of a row that any block may take.",
        {"axis": "axis"},
        {"loop": "loop"},
        {"to": BINDINGS},
    ),
    OpDefinition(
        "phase",
        "The loops of one `kernel`, outermost first. "
        "`cluster` declares a cluster launch. With `joins`, it runs in the kernel of the phase before it, after a "
        "grid barrier. With `overlaps`, it waits for earlier kernels itself, so its launch need not. "
        "Products may use `tensor_copies`, and few rows are cut into at most so many `pieces` in all. "
        "`why` is shown by `explain()`. `stores` and `sweeps` are from format 2.",
        {"loops": "variadic loop"},
        {"phase": "phase"},
        optional={
            "kernel": "function",
            "cluster": "flag",
            "preferred_cluster": "triple",
            "batch_invariant": "flag",
            "joins": "flag",
            "overlaps": "flag",
            "tensor_copies": "flag",
            "pieces": "count",
            "why": "string",
            "stores": "integers",
            "sweeps": "strings",
        },
        verify=_verify_phase,
    ),
    OpDefinition(
        "place",
        "Where a phase keeps the current row of `tensor`. What is not placed is streamed: loaded in each sweep. "
        "`shared` has `stages` rows in flight; a `ring` has `stages` iterations of the serial loop along the row. "
        "With `cached`, the first sweep leaves so many iterations in shared memory, and the rest are streamed.",
        {"phase": "phase", "tensor": "tensor"},
        required={"memory": MEMORIES},
        optional={"stages": "few"},
        verify=_verify_place,
    ),
    OpDefinition(
        "ring",
        "The `stages` of shared memory through which a phase's products take the factors of its rows or its columns. "
        "Without one for the rows, those come with each tile of columns.",
        {"phase": "phase"},
        required={"for": ("rows", "columns"), "stages": "few"},
    ),
    OpDefinition(
        "reserve",
        "The `bytes` of a block's shared memory, from `offset` on, that a phase uses `for` one purpose.",
        {"phase": "phase"},
        required={"for": "string", "offset": "size", "bytes": "size"},
    ),
    OpDefinition(
        "launch",
        "The launch of a phase or, once that is lowered, of a `kernel`. `grid` and `rows` are functions of the "
        "run-time extents; `max_grid` caps the grid and `max_rows` guards the rows. A run-time `width` "
        "is guarded by `widths`: the least, the most, and a divisor. `resident` gives the extent that counts "
        "resident clusters, and the most that are of use; `min_grid` guards the blocks that an elision assumed. "
        "A kernel that only `copies` the first of two buffers to the second is not launched where they are one array.",
        {"phase": "optional phase"},
        required={"grid": "map", "block": "triple", "shared_bytes": "size", "binds": "strings"},
        optional={
            "max_grid": "triple",
            "cluster": "triple",
            "preferred_cluster": "triple",
            "kernel": "symbol",
            "buffers": "integers",
            "rows": "map",
            "max_rows": "count",
            "width": "map",
            "widths": "integers",
            "cooperative": "flag",
            "overlaps": "flag",
            "resident": "map",
            "min_grid": "count",
            "copies": "integers",
            "traffic": "map",
            "summary": "string",
        },
        verify=_verify_launch,
    ),
)
