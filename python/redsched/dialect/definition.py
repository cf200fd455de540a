"""Every op of the `red` dialect, declared once. The IRDL module and the verifier's attribute checks derive from it."""

from __future__ import annotations

from redsched.dialect.ops.loops import REGISTERS, SCHEDULE_OPS
from redsched.dialect.ops.lowered import KERNEL_OPS
from redsched.dialect.ops.record import ATTRIBUTE_KINDS, CONSTRAINTS, OpDefinition
from redsched.dialect.reductions import CUSTOM, REDUCTIONS

SEED = "!red.pair"

FOLDS = tuple(name for name, each in REDUCTIONS.items() if each.is_fold)

MATHS_OPS = (
    OpDefinition(
        "reduce",
        "Combines `input` along `axes`, which the result lacks. The result's type is the accumulator's. "
        "The kinds are listed under Reductions. One of them takes a parameter in `others`, of its result's type. "
        "A `custom` one takes a tuple of tensors of one type. `combine` and `identity` are then the lines of functions "
        "on scalars: from two tuples, which are %arg0 and on, to one; and from nothing to the tuple that changes none.",
        {"input": "tensor", "others": "variadic tensor"},
        {"results": "variadic tensor"},
        {"kind": (*REDUCTIONS, CUSTOM), "axes": "integers"},
        {"combine": "strings", "identity": "strings"},
    ),
    OpDefinition(
        "scan",
        "Each element is the total of those up to it along the one axis in `axes`, or with `reverse` from it to the "
        "end. A `custom` one is as for `red.reduce`. Its first tuple is that which the scan meets first.",
        {"inputs": "variadic tensor"},
        {"results": "variadic tensor"},
        {"kind": (*FOLDS, CUSTOM), "axes": "integers"},
        {"reverse": "flag", "combine": "strings", "identity": "strings"},
    ),
    OpDefinition(
        "topk",
        "The i64 positions of as many of the largest elements, or the `smallest`, as the result has along the one axis "
        "in `axes`, best first. Of equal elements the earlier is better, and NaN is the largest.",
        {"input": "tensor"},
        {"positions": "tensor"},
        {"axes": "integers"},
        {"smallest": "flag"},
    ),
    OpDefinition(
        "cutoff",
        "The largest element t along the one axis in `axes` for which the `weights` of the elements from t up reach "
        "the f64 `amount`, or else the least element. Weights default to 1, and count as 0 unless they are positive.",
        {"input": "tensor", "amount": "tensor", "weights": "optional tensor"},
        {"result": "tensor"},
        {"axes": "integers"},
        derivative=lambda op, g: [op.at_result(g)],
    ),
    OpDefinition(
        "search",
        "Adds the `weights` into 256 `bins`, along the one axis in `axes`; others are ignored. Gives the highest bin "
        "from which on they reach `amount`, or their total if that is less, and the weight above it. With no weight "
        "the bin is -1. All are i32, and no sum may overflow.",
        {"bins": "tensor", "amount": "tensor", "weights": "tensor"},
        {"bin": "tensor", "above": "tensor"},
        {"axes": "integers"},
    ),
    OpDefinition(
        "partial",
        "Deals the `axes` of `input` into some number of parts, and combines each. The result has the parts as its "
        "first dimension, and then the dimensions that are kept. Each resident block or cluster makes one, so their "
        "number is known only at the launch. The axes are consecutive. Any before them count groups of rows, such as "
        "samples, and a block then stays within one group.",
        {"input": "tensor"},
        {"result": "tensor"},
        {"kind": FOLDS, "axes": "integers"},
    ),
    OpDefinition(
        "broadcast",
        "Repeats a tensor or a scalar. Dimension i of `input` becomes dimension `dims[i]`, stretched if it is 1. "
        "`dims` in another order transposes.",
        {"input": "any", "extents": "variadic index"},
        {"result": "tensor"},
        {"dims": "integers"},
    ),
    OpDefinition(
        "iota",
        "Each element is its own index along `axis`.",
        {"extents": "variadic index"},
        {"result": "tensor"},
        {"axis": "size"},
    ),
    OpDefinition(
        "table",
        "Constant elements, which become part of the PTX. `bytes` holds them in hexadecimal, in row-major order, each "
        "with its lowest byte first.",
        results={"result": "tensor"},
        required={"bytes": "string"},
    ),
    OpDefinition(
        "gather",
        "Picks from `source` along `axis`, as `take_along_axis` does. A negative index wraps; one out of range "
        "gives NaN, or 0 for integers. A `red.check` makes that an error.",
        {"source": "tensor", "index": "tensor"},
        {"result": "tensor"},
        {"axis": "size"},
        derivative=lambda op, g: [op.scattered(g)],
    ),
    OpDefinition(
        "check",
        "`value`, which is not of a floating type. An element that is used where `holds` is false is an error: the "
        "simulator raises it, and a GPU stops with a device-side assertion.",
        {"holds": "any", "value": "any"},
        {"result": "any"},
    ),
    OpDefinition(
        "slice",
        "As many consecutive elements along `axis` as the result has, from `start` on. With `bounds`, which "
        "are a run-time offset and length, it has that length and begins at `start` plus the offset. That it lies "
        "within its input is a guard of each call.",
        {"input": "tensor", "bounds": "variadic index"},
        {"result": "tensor"},
        {"axis": "size", "start": "size"},
        derivative=lambda op, g: [op.padded(g)],
    ),
    OpDefinition(
        "reshape",
        "The same elements in row-major order, in another shape.",
        {"input": "tensor", "extents": "variadic index"},
        {"result": "tensor"},
        derivative=lambda op, g: [op.reshaped(g)],
    ),
    OpDefinition(
        "concat",
        "`first`, followed along `axis` by `second`.",
        {"first": "tensor", "second": "tensor"},
        {"result": "tensor"},
        {"axis": "size"},
        derivative=lambda op, g: op.parts(g),
    ),
    OpDefinition(
        "bitcast",
        "The bits of each element, as another type of that size. Unlike `arith.bitcast`, it takes unsigned types.",
        {"input": "any"},
        {"result": "any"},
    ),
    OpDefinition(
        "random",
        "Uniform f32 values between 0 and 1, from Philox4x32-10. Each depends on its elements of `seed` and `offset`, "
        "which are i64, and on its row-major position within the dimensions after the first `rows`.",
        {"seed": "tensor", "offset": "tensor"},
        {"result": "tensor"},
        {"rows": "size"},
    ),
    OpDefinition(
        "when",
        "`value` if the `predicate` holds, and `otherwise` if not. The predicate is one i1 for the whole launch. Where "
        "each result of a kernel is such a choice and is written over its `otherwise`, a false predicate ends the "
        "kernel before it touches them.",
        {"predicate": "tensor", "value": "tensor", "otherwise": "tensor"},
        {"result": "tensor"},
        derivative=lambda op, g: [None, g.where(holds := op.operands[0].broadcast((), g.shape)), g.where(~holds)],
    ),
    OpDefinition(
        "cut",
        "Its input, stored by one kernel and loaded by later ones.",
        {"input": "tensor"},
        {"result": "tensor"},
        optional={"reason": "string"},
        derivative=lambda op, g: [g],
    ),
    OpDefinition(
        "read",
        "A register of the launch. Each reads 0 in an ordinary launch.",
        results={"value": "i32"},
        required={"register": REGISTERS},
    ),
)

GRADIENT_OPS = (
    OpDefinition(
        "seed",
        "Pairs a `value` with its `gradient`, which has its shape.",
        {"value": "tensor", "gradient": "tensor"},
        {"seed": "seed"},
    ),
    OpDefinition(
        "gradient",
        "The gradient of `variable`, which is an argument or a `red.variable`, from the `seeds` of values that are "
        "computed from it.",
        {"variable": "tensor", "seeds": "variadic seed"},
        {"result": "tensor"},
    ),
    OpDefinition(
        "variable",
        "Its input, as a value of its own. Its gradient counts only its own uses, and not the input's others.",
        {"input": "tensor"},
        {"result": "tensor"},
        derivative=lambda op, g: [g],
    ),
    OpDefinition("stop_gradient", "Its input, as a constant.", {"input": "tensor"}, {"result": "tensor"}),
    OpDefinition(
        "saved",
        "Says that `stored` holds the elements of `value`, so that they need not be computed again. Gradients still "
        "flow through `value`, which is also the result.",
        {"value": "tensor", "stored": "tensor"},
        {"result": "tensor"},
    ),
)
GRADIENT_OP_NAMES = frozenset(f"red.{op.name}" for op in GRADIENT_OPS)

OPS = {f"red.{op.name}": op for op in (*MATHS_OPS, *GRADIENT_OPS, *SCHEDULE_OPS, *KERNEL_OPS)}


def irdl_source() -> str:
    types = "".join(f"  irdl.type @{name}\n" for name in ("dim", "loop", "nest", "pair"))
    return "irdl.dialect @red {\n" + types + "".join(_irdl_operation(op) for op in OPS.values()) + "}\n"


def _irdl_operation(op: OpDefinition) -> str:
    lines: list[str] = []

    def declare(constraint: str) -> str:
        lines.append(f"%c{len(lines)} = {constraint}")
        return f"%c{len(lines) - 1}"

    def group(values: dict[str, str]) -> str:
        entries = []
        for name, text in values.items():
            variadicity, _, constraint = text.rpartition(" ")
            entries.append(f"{name}: {variadicity} {declare(CONSTRAINTS[constraint])}")
        return ", ".join(entries)

    clauses = [f"irdl.operands({group(op.operands)})", f"irdl.results({group(op.results)})"]
    if op.required:
        bases = {
            name: ATTRIBUTE_KINDS[kind if isinstance(kind, str) else "string"] for name, kind in op.required.items()
        }
        pairs = [f'"{name}" = ' + declare(f'irdl.base "{base}"') for name, base in bases.items()]
        clauses.append("irdl.attributes {" + ", ".join(pairs) + "}")
    return f"  irdl.operation @{op.name} {{\n" + "".join(f"    {line}\n" for line in lines + clauses) + "  }\n"
