"""All ops of the `red` dialect, gathered from their records, and the IRDL module that registers them."""

from __future__ import annotations

from redsched.dialect.body_ops import BODY_OPS
from redsched.dialect.ops.elementwise import ELEMENTWISE_OPS
from redsched.dialect.ops.gradients import GRADIENT_OPS
from redsched.dialect.ops.loops import SCHEDULE_OPS
from redsched.dialect.ops.lowered import KERNEL_OPS
from redsched.dialect.ops.maths import MOVING_OPS
from redsched.dialect.ops.products import PRODUCT_OPS
from redsched.dialect.ops.record import ATTRIBUTE_KINDS, CONSTRAINTS, OpDefinition, Trait
from redsched.dialect.ops.selection import SELECTING_OPS
from redsched.dialect.reductions.groups import GROUPING_OPS
from redsched.dialect.reductions.ops import REDUCING_OPS

MATHS_OPS = (*REDUCING_OPS, *SELECTING_OPS, *MOVING_OPS, *GROUPING_OPS, *PRODUCT_OPS)
OPS = {f"red.{op.name}": op for op in (*MATHS_OPS, *GRADIENT_OPS, *BODY_OPS, *SCHEDULE_OPS, *KERNEL_OPS)}
SHAPE_RULES = {name: op.shape for name, op in OPS.items() if op.shape}


def ops_with(traits: Trait) -> frozenset[str]:
    """Returns the names of the ops, upstream ones included, that have any of these traits."""
    return frozenset(name for table in (OPS, ELEMENTWISE_OPS) for name, op in table.items() if op.traits & traits)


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
        kinds = {name: ATTRIBUTE_KINDS[kind if type(kind) is str else "string"] for name, kind in op.required.items()}
        bases = {name: f'irdl.base "#builtin.{kind.base}"' if kind.base else "irdl.any" for name, kind in kinds.items()}
        pairs = [f'"{name}" = {declare(base)}' for name, base in bases.items()]
        clauses.append("irdl.attributes {" + ", ".join(pairs) + "}")
    return f"  irdl.operation @{op.name} {{\n" + "".join(f"    {line}\n" for line in lines + clauses) + "  }\n"
