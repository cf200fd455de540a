"""How a pass is declared: its name, its options, and the passes that it needs."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from redsched.passes.options import Option, declared_options, format_options, parse_options


@dataclass(frozen=True)
class Pass:
    """A rewrite of a module. It does nothing to IR that is already past it, so a pipeline can resume anywhere."""

    name: str
    description: str
    run: Callable[..., Any]
    then: str | None = None  # upstream passes that follow it
    needs: tuple[Pass | str, ...] = ()  # the pass manager runs these first, unless the pipeline already has
    settings: Mapping[str, Any] = field(default_factory=dict, hash=False)  # the options that were given, by parameter

    @property
    def summary(self) -> str:
        """The first line of the description."""
        return self.description.partition("\n")[0]

    @property
    def is_builtin(self) -> bool:
        """Whether the pass is one of redsched's own, whose output needs no check."""
        return str(getattr(self.run, "__module__", "")).startswith("redsched.")

    @cached_property
    def options(self) -> list[Option]:
        """The options that the pass takes."""
        return declared_options(self.run)

    def with_options(self, text: str) -> Pass:
        """Returns this pass with the options in `text`, which is what stands between the braces in a pipeline."""
        return replace(self, settings={**self.settings, **parse_options(text, self.options, self.name)})

    def __str__(self) -> str:
        return f"{self.name}{{{format_options(self.settings)}}}" if self.settings else self.name


def module_pass(
    name: str, then: str | None = None, *, needs: Sequence[Pass | str] = ()
) -> Callable[[Callable[..., Any]], Pass]:
    """Returns a decorator that makes a pass called `name` of a function that takes the module op.

    The function's docstring is the help text, and its keyword-only parameters are the options. `needs` lists the
    passes, or their names, that must have run before it. `then` is pipeline text of upstream passes to run after it.
    """
    needed = (needs,) if isinstance(needs, str) else tuple(needs)
    return lambda run: Pass(name, inspect.getdoc(run) or "", run, then, needed)
