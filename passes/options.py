"""The options of a pass: declared as keyword-only parameters, and written as in MLIR, `{name=value name=value}`.

A parameter has a default, and is annotated as `bool`, `int`, `float`, `str`, a `Literal` of strings, or a
`tuple[int, ...]` or the like, any of them with `| None`. `Annotated[int, "text"]` gives it a help text.
"""

from __future__ import annotations

import inspect
import re
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from redsched.dialect.verifier import suggest
from redsched.errors import CompileError

_SETTING = re.compile(r"""([^\s=]+)(?:=("[^"]*"|'[^']*'|\{[^}]*\}|\S*))?|\S""")
_BOOLEANS = {"true": True, "1": True, "": True, "false": False, "0": False}
_SCALARS: dict[Any, Callable[[str], Any]] = {
    bool: lambda word: _BOOLEANS[word.lower()],
    int: int,
    float: float,
    str: str,
}


@dataclass(frozen=True)
class Option:
    """One option of a pass. `kind` is its annotation, without `None` and the help text."""

    parameter: str
    kind: Any
    default: Any
    help: str

    @property
    def name(self) -> str:
        """The option's name in a pipeline, which has dashes for underscores."""
        return self.parameter.replace("_", "-")

    @property
    def usage(self) -> str:
        """How the option is written, as in `vector=<int>`."""
        return f"{self.name}=<{_describe(self.kind)}>"

    @property
    def description(self) -> str:
        """The help text, followed by the default if there is one."""
        return self.help if self.default is None else f"{self.help} (default: {_format(self.default)})".strip()


def declared_options(function: Callable[..., Any]) -> list[Option]:
    """Returns the options that the keyword-only parameters of a pass's function declare."""
    options = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is not parameter.KEYWORD_ONLY or parameter.default is parameter.empty:
            continue
        kind = typing.get_type_hints(function, include_extras=True).get(parameter.name, type(parameter.default))
        kind, text = typing.get_args(kind)[:2] if typing.get_origin(kind) is Annotated else (kind, "")
        if typing.get_origin(kind) in (types.UnionType, typing.Union):
            kind = next(each for each in typing.get_args(kind) if each is not types.NoneType)
        if kind in _SCALARS or typing.get_origin(kind) in (Literal, tuple, list):
            options.append(Option(parameter.name, kind, parameter.default, str(text)))
    return options


def parse_options(text: str, options: Sequence[Option], pass_name: str) -> dict[str, Any]:
    """Returns the values that `text` gives to `options`, by the names of their parameters."""
    by_name, settings = {option.name: option for option in options}, {}
    for match in _SETTING.finditer(text):
        name, word = (match[1] or match[0]).replace("_", "-"), match[2] or ""
        if not options:
            raise CompileError(f"'{pass_name}' takes no options")
        if name not in by_name:
            raise CompileError(f"'{pass_name}' has no option '{name}'; {suggest(name, by_name)}")
        option = by_name[name]
        if option.parameter in settings:
            raise CompileError(f"the option '{name}' of '{pass_name}' is given twice")
        try:
            settings[option.parameter] = _convert(
                word[1:-1] if word[:1] + word[-1:] in ('""', "''", "{}") else word, option.kind
            )
        except (KeyError, ValueError):
            message = f"'{pass_name}' takes {option.usage}, not '{word}'; options are separated by spaces"
            raise CompileError(message) from None
    return settings


def format_options(settings: Mapping[str, Any]) -> str:
    """Returns text that `parse_options` reads as these values."""
    return " ".join(f"{parameter.replace('_', '-')}={_format(value)}" for parameter, value in settings.items())


def _convert(word: str, kind: Any) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is Literal:
        return {str(choice): choice for choice in arguments}[word]
    if origin in (tuple, list):
        items = re.split("[,x]" if arguments[0] is int else ",", word)  # sizes may be written as 64x4
        return origin(_convert(item.strip(), arguments[0]) for item in items)
    return _SCALARS[kind](word)


def _describe(kind: Any) -> str:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is Literal:
        return "|".join(map(str, arguments))
    return f"{_describe(arguments[0])},..." if origin else kind.__name__


def _format(value: Any) -> str:
    if isinstance(value, tuple | list):
        return "{" + ",".join(map(str, value)) + "}"
    if isinstance(value, str) and not re.fullmatch(r"[\w./-]+", value):
        return f"'{value}'" if '"' in value else f'"{value}"'
    return str(value).lower() if isinstance(value, bool) else str(value)
