"""A fusion's parameters: naming the arguments of a call, and telling run-time ones from those that are compiled in."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from redsched.dialect.verifier import suggest
from redsched.dtypes import DType
from redsched.errors import ArgumentError, at_user
from redsched.frontend import captures, lists, spellings
from redsched.frontend.spec import Spec
from redsched.runtime.arrays import ArrayView
from redsched.runtime.dlpack import DLPack
from redsched.runtime.kinds import ARRAYS, kind_of


@dataclass(frozen=True)
class Static:
    """An argument that is compiled in."""

    value: Any


# An array, a run-time float, a run-time int (one that is named in `dynamic=`), or a value that is compiled in.
Argument = ArrayView | Spec | float | int | Static

_GATHERING = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
_MOST_ARGUMENTS = 4096


class FusionParameters:
    """The parameters of a fusion's function, and those of them that `rs.fusion` was told about."""

    def __init__(
        self, function: Callable[..., Any], static: Sequence[str], optional: Sequence[str], dynamic: Sequence[str] = ()
    ) -> None:
        self.function, self.signature = function, inspect.signature(function)
        self.name: str = getattr(function, "__name__", "") or "fusion"
        self.names = self.signature.parameters
        declared = [frozenset([each] if isinstance(each, str) else each) for each in (static, optional, dynamic)]
        self._static, self._optional, self._dynamic = declared
        for name in frozenset().union(*declared) - set(self.names):
            raise ArgumentError(at_user(f"{self.name} has no argument '{name}'; {suggest(name, self.names)}"))
        for name in self._dynamic & (self._static | self._optional):
            raise ArgumentError(at_user(f"'{name}' of {self.name} is dynamic, so it cannot be static or optional too"))
        if "out" in self.names:
            raise ArgumentError(at_user(f"{self.name} cannot have an argument 'out'; that name is for the results"))

        self.dynamic_places: set[int | str] = set()  # the positions and keywords of the dynamic parameters
        self._array_defaults: list[tuple[int, str, Any]] = []
        for position, (name, each) in enumerate(self.names.items()):
            position = _MOST_ARGUMENTS if each.kind is each.KEYWORD_ONLY else position
            if name in self._dynamic and each.kind is not each.VAR_KEYWORD:
                is_many = each.kind is each.VAR_POSITIONAL
                self.dynamic_places |= set(range(position, _MOST_ARGUMENTS)) if is_many else {position, name}
            if kind_of(each.default) and each.kind is not each.POSITIONAL_ONLY:
                self._array_defaults.append((position, name, each.default))
        self.has_array_defaults = bool(self._array_defaults)

    def is_static(self, name: str) -> bool:
        return name in self._static

    def with_array_defaults(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Returns the keyword arguments with each array that is left to its default, so that shortcuts see it."""
        return {name: array for position, name, array in self._array_defaults if position >= len(args)} | kwargs

    def __str__(self) -> str:
        return f"{self.name}{self.signature}"

    def read(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Argument]:
        return {name: self.classify(name, value) for name, value in self.flatten(args, kwargs).items()}

    def flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Returns a call's arguments by name, defaults included."""
        return _flatten(self.name, self.signature, args, kwargs, self._static, defaults=True)

    def call(self, flat: dict[str, Any]) -> Any:
        args, kwargs, items = [], {}, iter(flat.items())
        for name, value in items:
            (stem, _, key), value = name.partition("["), lists.rebuild(value, items)
            kind = self.names[stem].kind
            if kind in (inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.VAR_KEYWORD):
                kwargs[key[:-1] or stem] = value
            else:
                args.append(value)
        return self.function(*args, **kwargs)

    def classify(self, name: str, value: Any) -> Argument:
        """Returns one flattened argument as an array, a run-time scalar, or a value that is compiled in."""
        kind = kind_of(value)
        kind = None if name in self._static and isinstance(kind, DLPack) else kind  # any object may have `__dlpack__`
        if kind or isinstance(value, Spec):
            if name in self._static:
                raise ArgumentError(at_user(f"'{name}' is static, so it cannot be an array"))
            return kind.view(value) if kind else value
        if name.partition("[")[0] in self._dynamic and isinstance(value, numbers.Integral) and type(value) is not bool:
            return int(value)
        if name not in self._static:
            if isinstance(value, float | np.floating) and not (value == 0 and name in self._optional):
                return float(value)
            if not _is_constant(value):
                raise ArgumentError(
                    at_user(
                        f"'{name}' of {self.name} is a {type(value).__name__}; pass {ARRAYS} or a number, "
                        "or name it in @rs.fusion(static=...)"
                    )
                )
        return Static(value.item() if isinstance(value, np.generic) else value)


@dataclass(frozen=True)
class Binder:
    """Turns the arguments of a call of a compiled kernel into those of its IR."""

    name: str
    signature: inspect.Signature
    run_time: tuple[str, ...]  # the names of the IR's arguments
    fixed: dict[str, Any]  # the values that were compiled in, and those of the run-time arguments that may be left out

    @classmethod
    def of(cls, parameters: FusionParameters, arguments: dict[str, Argument]) -> Binder:
        bare = [each.replace(annotation=each.empty) for each in parameters.names.values()]
        defaults = {each.name: each.default for each in bare if kind_of(each.default)}
        fixed = defaults | {name: each for name, each in arguments.items() if isinstance(each, float | int | Static)}
        run_time = tuple(name for name, each in arguments.items() if not isinstance(each, Static))
        return cls(parameters.name, inspect.Signature(bare), run_time, fixed)

    @property
    def defaults(self) -> dict[str, float]:
        """The run-time numbers, as they were given to `compile`."""
        return {name: self.fixed[name] for name in self.run_time if isinstance(self.fixed.get(name), int | float)}

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        whole = {name for name, each in self.fixed.items() if isinstance(each, Static) and lists.is_list(each.value)}
        whole |= set(self.run_time)  # a list in the place of an array is reported as that, by the kernel
        given = _flatten(self.name, self.signature, args, kwargs, whole, defaults=False)
        for name in given.keys() - set(self.run_time):
            value, compiled = given[name], self.fixed.get(name)
            is_array = kind_of(value) and not isinstance(kind_of(value), DLPack)
            if not isinstance(compiled, Static) or is_array or not _same(value, compiled.value):
                was = f"{name}={compiled.value!r}" if isinstance(compiled, Static) else f"no {name}"
                raise ArgumentError(at_user(f"this kernel of {self.name} was compiled with {was}; compile another"))
        for name in self.run_time:
            if name not in given and name not in self.fixed:
                raise ArgumentError(at_user(f"this kernel of {self.name} needs the argument '{name}'"))
        return [given.get(name, self.fixed.get(name)) for name in self.run_time]


def _flatten(
    function: str,
    signature: inspect.Signature,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    whole: Collection[str],
    defaults: bool,
) -> dict[str, Any]:
    """Returns a call's arguments by name. Those gathered by * and ** are named `name[0]` and `name[key]`.

    So are the items of a list, unless its name is among those to keep `whole`.
    """
    try:
        bound = (signature.bind if defaults else signature.bind_partial)(*args, **kwargs)
    except TypeError as error:
        cause = "; ".join(filter(None, [str(error), spellings.instead_of_keyword(error, signature.parameters)]))
        raise ArgumentError(at_user(f"{function}({', '.join(signature.parameters)}): {cause}")) from None
    if defaults:
        bound.apply_defaults()
    flat: dict[str, Any] = {}
    for name, value in bound.arguments.items():
        if signature.parameters[name].kind in _GATHERING:
            items = value.items() if isinstance(value, dict) else enumerate(value)
            flat.update(pair for key, item in items for pair in lists.flatten(f"{name}[{key}]", item))
        else:
            flat.update([(name, value)] if name in whole else lists.flatten(name, value))
    return flat


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return value is None or isinstance(value, numbers.Real | np.bool_ | str | np.dtype | DType | type | lists.ListHead)


def _same(a: Any, b: Any) -> bool:
    return a == b if isinstance(a, numbers.Real) and a == a else captures.freeze(a) == captures.freeze(b)


def family_key(argument: Argument) -> Hashable:
    """Returns what must be equal for two calls to share a trace, whatever their extents."""
    if isinstance(argument, ArrayView | Spec):
        array = argument.layout if isinstance(argument, ArrayView) else argument
        return array.dtype, len(array.shape)
    return captures.freeze(argument.value) if isinstance(argument, Static) else type(argument).__name__


def run_time_values(arguments: dict[str, Argument]) -> list[Any]:
    """Returns the arguments that are not compiled in, in the order of the IR's."""
    return [each for each in arguments.values() if not isinstance(each, Static)]


def as_specs(arguments: dict[str, Argument]) -> dict[str, Argument]:
    """Returns the arguments with a `Spec` in place of each array, so that they keep no memory alive."""
    return {
        name: Spec(each.layout.shape, each.layout.dtype, *each.layout.requirement())
        if isinstance(each, ArrayView)
        else each
        for name, each in arguments.items()
    }
