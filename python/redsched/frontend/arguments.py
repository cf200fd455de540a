"""A fusion's parameters: naming the arguments of a call, and telling run-time ones from those that are compiled in."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from redsched.dialect.verifier import suggest
from redsched.dtypes import DType
from redsched.errors import ArgumentError, at_user
from redsched.frontend import captures
from redsched.frontend.spec import Spec
from redsched.runtime.arrays import View, kind_of


@dataclass(frozen=True)
class Static:
    """An argument that is compiled in."""

    value: Any


Argument = View | Spec | float | Static


class Parameters:
    def __init__(self, function: Callable[..., Any], static: Sequence[str], optional: Sequence[str]) -> None:
        self.function, self._signature = function, inspect.signature(function)
        self.name: str = getattr(function, "__name__", "") or "fusion"
        self.names = self._signature.parameters
        self._static, self._optional = (frozenset([x] if isinstance(x, str) else x) for x in (static, optional))
        for name in (self._static | self._optional) - set(self.names):
            raise ArgumentError(at_user(f"{self.name} has no argument '{name}'; {suggest(name, self.names)}"))
        if "out" in self.names:
            raise ArgumentError(at_user(f"{self.name} cannot have an argument 'out'; that name is for the results"))

    def __str__(self) -> str:
        return f"{self.name}{self._signature}"

    def read(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Argument]:
        return {name: self._classify(name, value) for name, value in self.flatten(args, kwargs).items()}

    def flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any], defaults: bool = True) -> dict[str, Any]:
        """The arguments by name. Those gathered by * and ** are named `name[0]` and `name[key]`."""
        try:
            bound = (self._signature.bind if defaults else self._signature.bind_partial)(*args, **kwargs)
        except TypeError as error:
            raise ArgumentError(at_user(f"{self.name}({', '.join(self.names)}): {error}")) from None
        if defaults:
            bound.apply_defaults()
        flat: dict[str, Any] = {}
        for name, value in bound.arguments.items():
            kind = self.names[name].kind
            if kind in (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD):
                items = value.items() if isinstance(value, dict) else enumerate(value)
                flat |= {f"{name}[{key}]": item for key, item in items}
            else:
                flat[name] = value
        return flat

    def call(self, flat: dict[str, Any]) -> Any:
        args, kwargs = [], {}
        for name, value in flat.items():
            stem, _, key = name.partition("[")
            kind = self.names[stem].kind
            if kind in (inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.VAR_KEYWORD):
                kwargs[key[:-1] or stem] = value
            else:
                args.append(value)
        return self.function(*args, **kwargs)

    def _classify(self, name: str, value: Any) -> Argument:
        kind = kind_of(value)
        if kind or isinstance(value, Spec):
            if name in self._static:
                raise ArgumentError(at_user(f"'{name}' is static, so it cannot be an array"))
            return kind.view(value) if kind else value
        if name not in self._static:
            if isinstance(value, float | np.floating) and not (value == 0 and name in self._optional):
                return float(value)
            if not _is_constant(value):
                raise ArgumentError(
                    at_user(
                        f"'{name}' of {self.name} is a {type(value).__name__}; pass a NumPy, PyTorch, CuPy or "
                        "numba-cuda array or a number, or name it in @rs.fusion(static=...)"
                    )
                )
        return Static(value.item() if isinstance(value, np.generic) else value)

    def bind_for_kernel(
        self, names: list[str], fixed: dict[str, float | Static], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> list[Any]:
        given = self.flatten(args, kwargs, defaults=False)
        for name in given.keys() - set(names):
            value, compiled = given[name], fixed.get(name)
            if not isinstance(compiled, Static) or kind_of(value) or not _same(value, compiled.value):
                was = f"{name}={compiled.value!r}" if isinstance(compiled, Static) else f"no {name}"
                raise ArgumentError(at_user(f"this kernel of {self.name} was compiled with {was}; compile another"))
        for name in names:
            if name not in given and name not in fixed:
                raise ArgumentError(at_user(f"this kernel of {self.name} needs the argument '{name}'"))
        return [given.get(name, fixed.get(name)) for name in names]


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return value is None or isinstance(value, numbers.Real | np.bool_ | str | np.dtype | DType | type)


def _same(a: Any, b: Any) -> bool:
    return a == b if isinstance(a, numbers.Real) and a == a else captures.freeze(a) == captures.freeze(b)


def family_key(argument: Argument) -> Hashable:
    if isinstance(argument, View):
        return argument.layout.dtype, len(argument.layout.shape)
    return captures.freeze(argument.value) if isinstance(argument, Static) else float
