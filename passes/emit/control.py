"""Run-time branches and loops. A condition may be a Python bool, which is decided at compile time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce

from mlir import ir

from redsched.dialect.diagnostics import refuse
from redsched.dialect.lowered.values import Val, constants_in, emit_effect
from redsched.dialect.syntax import children, create, descendants

Condition = Val | bool  # a bool is always True
Builder = Callable[[ir.Operation, Sequence[int]], list[Val] | None]


def all_of(*conditions: Condition) -> Condition:
    unknown = [condition for condition in conditions if isinstance(condition, Val)]
    return reduce(Val.__and__, unknown) if unknown else True


@contextmanager
def when(condition: Condition) -> Iterator[None]:
    if not isinstance(condition, Val):
        yield
        return
    with ir.InsertionPoint(create("scf.if", [condition.ir], regions=2).regions[0].blocks.append()):
        yield
        emit_effect("scf.yield")


def guarded(condition: Condition, compute: Callable[[], Val], otherwise: Val) -> Val:
    """What `compute` builds where the condition holds; elsewhere that code does not run."""
    return branch(condition, lambda: [compute()], [otherwise])[0] if isinstance(condition, Val) else compute()


def branch(condition: Val, compute: Callable[[], Sequence[Val]], otherwise: Sequence[Val]) -> list[Val]:
    """Does what `guarded` does, for several values."""
    op = create("scf.if", [condition.ir], [each.ir.type for each in otherwise], regions=2)
    with ir.InsertionPoint(op.regions[0].blocks.append()):
        emit_effect("scf.yield", compute())
    with ir.InsertionPoint(op.regions[1].blocks.append()):
        emit_effect("scf.yield", otherwise)
    return [Val(new, old.element, old.lanes) for new, old in zip(op.results, otherwise)]


def either(condition: Val, first: Callable[[], None], second: Callable[[], None]) -> None:
    """Runs what `first` builds where the condition holds, and what `second` builds elsewhere."""
    for region, build in zip(create("scf.if", [condition.ir], regions=2).regions, (first, second)):
        with ir.InsertionPoint(region.blocks.append()):
            build()
            emit_effect("scf.yield")


def loop(
    start: Val, stop: Val, step: int, carried: Sequence[Val], body: Callable[[Val, list[Val]], Sequence[Val]]
) -> list[Val]:
    """`body` takes the index and the carried values, and gives their next values."""
    types = [value.ir.type for value in carried]
    op = create("scf.for", [value.ir for value in (start, stop, start.like(step), *carried)], types, regions=1)
    block = op.regions[0].blocks.append(start.ir.type, *types)
    with ir.InsertionPoint(block):
        index, *inside = (Val(new, old.element, old.lanes) for new, old in zip(block.arguments, (start, *carried)))
        emit_effect("scf.yield", body(index, inside))
    return [Val(new, old.element, old.lanes) for new, old in zip(op.results, carried)]


def expand(module: ir.Operation, builders: Mapping[str, Builder]) -> None:
    """Replaces the ops of these names, in every kernel, by what their builders make of them and the block's shape."""
    for kernel in (each for kernels in children(module, "gpu.module") for each in children(kernels, "gpu.func")):
        found = list(descendants(kernel, tuple(builders)))
        for name, build in builders.items():
            with constants_in(kernel.regions[0].blocks[0]):
                ops, found = [op for op in found if op.name == name], [op for op in found if op.name != name]
                for op in ops:
                    if "known_block_size" not in kernel.attributes:
                        raise refuse(kernel, f"a kernel with '{name}' needs a known_block_size")
                    with ir.InsertionPoint(op), op.location:
                        results = build(op, list(kernel.attributes["known_block_size"]))
                    for old, new in zip(op.results, results or ()):
                        old.replace_all_uses_with(new.ir)
                    op.erase()
