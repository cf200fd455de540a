"""red-place-scatters"""

from __future__ import annotations

from mlir import ir
from redsched.passes.base import module_pass

from redsched.dialect.function import unsettled
from redsched.dialect.syntax import children, create, producer, sources_after_cuts


@module_pass("red-place-scatters")
def place_scatters(module: ir.Operation) -> None:
    """Gives each `red.scatter` memory to change: a cut of its base that nothing else reads.

    Its result is then that same memory, as one result of the function or as a cut. If its base is an argument, what it
    needs of that argument is cut too, so that no kernel both reads and changes an array that is updated in place.
    """
    for function in unsettled(module):
        for op in children(function, "red.scatter"):
            base, needed = op.operands[0], list(op.operands)[3:]
            source = base.owner.operands[0] if producer(base, "red.cut") else base
            for number in (1, 2):
                if not producer(source) and source in sources_after_cuts(op.operands[number]):
                    op.operands[number] = _cut(op, op.operands[number], [], "it is read from the array that it changes")
            users = [use.owner.operation.name for use in op.result.uses]
            if users == ["func.return"] and "overwrites" in op.attributes:  # a result is never left to chance
                del op.attributes["overwrites"]
            if "overwrites" not in op.attributes and not (producer(base, "red.cut") and len(list(base.uses)) == 1):
                op.operands[0] = _cut(op, base, needed, "a scatter changes it")
            if users not in (["func.return"], ["red.cut"]):
                stored = _cut(op, op.result, [], "it is the result of a scatter").owner.operation
                stored.move_after(op)
                op.result.replace_all_uses_except(stored.result, stored)


def _cut(before: ir.Operation, value: ir.Value, needed: list[ir.Value], reason: str) -> ir.Value:
    with ir.InsertionPoint(before), before.location:
        return create("red.cut", [value, *needed], [value.type], {"reason": reason}).result
