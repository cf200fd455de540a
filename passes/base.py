"""How a pass is declared."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass

from mlir import ir


@dataclass(frozen=True)
class Pass:
    """A rewrite of a module. It does nothing to IR that is already past it, so a pipeline can resume anywhere."""

    name: str
    description: str
    run: Callable[[ir.Operation], None]
    then: str | None = None  # upstream passes that follow it

    @property
    def summary(self) -> str:
        return self.description.partition("\n")[0]


def module_pass(name: str, then: str | None = None) -> Callable[[Callable[[ir.Operation], None]], Pass]:
    return lambda run: Pass(name, inspect.getdoc(run) or "", run, then)
