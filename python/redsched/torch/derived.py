"""The functions that are derived from a fusion's IR, and their kernels."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from redsched.dialect.context import mlir_context
from redsched.dialect.syntax import to_attribute
from redsched.driver.batching import batched
from redsched.driver.compiler import Program, entry_function
from redsched.driver.kernel import Kernel
from redsched.driver.ranks import stages_of
from redsched.driver.training import Forward, add_statistics, drop_statistics
from redsched.text.parser import parse

_MOST_DERIVED = 64  # of each kind, that are kept for one forward function


def compile_text(text: str, batch: int | None = None) -> Kernel:
    """Returns a kernel that takes the IR's arguments by position, and gives a tuple. `batch` is a row class."""
    with mlir_context():
        module = parse(text)
        if batch:
            entry_function(module.operation).attributes["red.batch"] = to_attribute(batch)
        program = Program(module.operation)
    scalars = [number for number, slot in enumerate(program.plan.arguments) if slot.shape is None]
    return Kernel(program, packing=(None,) * len(program.plan.results), dynamic=scalars)


def _as_forward(text: str, results: int, wanted: tuple[int, ...], of_any_size: bool = False) -> Forward:
    module = parse(text)
    add_statistics(module, wanted, of_any_size)
    return Forward(module.operation.get_asm(enable_debug_info=True), results, wanted)


def _without_statistics(text: str, results: int) -> str:
    with mlir_context():
        module = parse(text)
        drop_statistics(module, results)
        return str(module.operation.get_asm(enable_debug_info=True))


class DerivedKernels:
    """Derives functions from a forward one and runs them. Each is made once, and is freed with this object."""

    def __init__(self) -> None:
        cached = functools.lru_cache(maxsize=_MOST_DERIVED)
        self.kernel, self.backward = cached(compile_text), cached(Forward.backward)
        self.as_forward, self.without_statistics = cached(_as_forward), cached(_without_statistics)
        self.batched, self.stages = cached(batched), cached(stages_of)

    def launch(self, text: str, values: Sequence[Any]) -> Any:
        """Runs some IR on its arguments, and returns its results."""
        return self.kernel(text)(*values)
