"""red-segment"""

from __future__ import annotations

from mlir import ir
from redsched.passes.base import module_pass

from redsched.dialect.function import Function, fusions, is_scheduled
from redsched.dialect.syntax import create
from redsched.schedule.fuse import NeedsCut
from redsched.schedule.phases import Phase, partition


@module_pass("red-segment")
def segment(module: ir.Operation) -> None:
    """Cuts a function where one kernel cannot do the work of both sides.

    A reduction stays in the kernel that uses it if it has that kernel's width and each row needs only its own total.
    Any other gets a `red.cut`, with the reason: its totals go through a workspace.
    """
    for op in fusions(module):
        if not is_scheduled(op):
            cut_into_phases(op)


def cut_into_phases(op: ir.Operation) -> list[Phase]:
    while True:
        function = Function(op)
        try:
            return partition(function)
        except NeedsCut as needed:
            value = needed.value
            with ir.InsertionPoint(function.terminator), value.location:
                cut = create("red.cut", [value], [value.type], {"reason": needed.reason})
            cut.move_after(value.owner)
            value.replace_all_uses_except(cut.result, [cut, function.terminator])
