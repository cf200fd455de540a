"""Recognising a body that combines its accumulator with a term, such as `acc - x`, or that keeps the first it finds.

Such a body gives that term if the accumulator is the identity, so the term need not be picked out of it.
"""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir
from redsched.passes.linalg.constants import repeated_number

from redsched.dialect.ops.elementwise import INT_PREDICATES
from redsched.dialect.reductions import MAX, MIN, REDUCTIONS
from redsched.dialect.syntax import attribute, descendants, producer

FOLDS = {name: each for each in REDUCTIONS.values() if each not in (MAX, MIN) for name in each.combining_ops}
# Ops that add something to one of their operands: the number of that operand, and the op that would do the adding.
_ADDITIONS = {"arith.subf": (0, "arith.addf"), "arith.subi": (0, "arith.addi"), "math.fma": (2, "arith.addf")}


def combining_op(before: ir.Value, after: ir.Value, steps: Sequence[ir.Operation]) -> str | None:
    """Returns the one op of `FOLDS` that makes `after` of the accumulator `before`, whichever way the body branches.

    `steps` are the ops, in order, that lead from one to the other.
    """
    # For each value that depends on the accumulator: the ops that have combined it, or None if it is anything else.
    found: dict[ir.Value, frozenset[str] | None] = {before: frozenset()}

    def joined(parts: Sequence[ir.Value], *names: str) -> frozenset[str] | None:
        own = [found.get(part) for part in parts]
        return None if None in own else frozenset(names).union(*filter(None, own))

    def visit(op: ir.Operation) -> None:
        blocks = [[each.operation for each in block.operations] for region in op.regions for block in region.blocks]
        for inner in (each for block in blocks for each in block[:-1]):
            visit(inner)
        if not any(operand in found for inner in descendants(op, "") for operand in inner.operands):
            return
        operands = list(op.operands)
        used = [number for number, operand in enumerate(operands) if operand in found]
        for number, result in enumerate(op.results):
            if op.name == "scf.if" and not used:
                found[result] = joined([block[-1].operands[number] for block in blocks])
            elif op.name == "arith.select" and 0 not in used:
                found[result] = joined(operands[1:])
            elif op.name in FOLDS and len(used) == 1:
                found[result] = joined([operands[used[0]]], op.name)
            elif op.name in _ADDITIONS and used == [_ADDITIONS[op.name][0]]:
                found[result] = joined([operands[used[0]]], _ADDITIONS[op.name][1])
            else:
                found[result] = None

    for step in steps:
        visit(step)
    names = found.get(after) or ()
    asserts = [op for step in steps for op in descendants(step, "cf.assert") if op.operands[0] in found]
    return next(iter(names)) if len(names) == 1 and not asserts else None


def mark_of_nothing(before: ir.Value, after: ir.Value) -> float | None:
    """Returns the constant for "nothing yet", if a body changes its accumulator only while that equals this constant.

    torch-mlir finds the position of a window's maximum so, beginning with -1.
    """
    choice = producer(after, "arith.select")
    test = choice and producer(choice.operands[0], "arith.cmpi")
    if not (choice and test) or before not in list(test.operands):
        return None
    kept = {"eq": 2, "ne": 1}.get(INT_PREDICATES[attribute(test, "predicate")])  # the choice for any other value
    other = test.operands[int(test.operands[0] == before)]
    return repeated_number(other) if kept and choice.operands[kept] == before else None
