"""Rotary embeddings. An attention module applies them by calling a global function of (q, k, cos, sin).

Replacing that global would change every model of the family. So a patched module gets a copy of its class's `forward`,
which sees the same globals but for that one. Some families rotate one tensor at a time, by (x, cos, sin).
"""

from __future__ import annotations

import dis
import functools
import inspect
import itertools
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch._dynamo.eval_frame import skip_code

import redsched as rs
from redsched.ops.checks import wide
from redsched.torch import library
from redsched.torch.patching import methods, probes
from redsched.torch.patching.probes import Place

_IS_PATCHED = "_redsched_rotation"


class Form(NamedTuple):
    """What a function computes. q and k have four axes, and cos and sin lack that of the heads."""

    heads: int  # that axis
    is_interleaved: bool  # whether a pair is two neighbours, or else one element of each half
    angles: str  # cos and sin have an entry for "each" element, for each "pair", or for each pair in their "first half"
    dtypes: tuple[torch.dtype, ...]
    is_transposed: bool = False  # whether the results have their middle axes exchanged in memory


def _rotate(xp: Any, x: Any, cos: Any, sin: Any, heads: int, is_interleaved: bool, angles: str) -> Any:
    """Rotates the pairs that have an angle, which come first. `xp` is redsched or PyTorch."""

    def pairs(values: Any) -> tuple[Any, Any]:
        half = int(values.shape[-1]) // 2
        return (values[..., 0::2], values[..., 1::2]) if is_interleaved else (values[..., :half], values[..., half:])

    def of_pairs(table: Any) -> tuple[Any, Any]:
        table = table[:, None] if heads == 1 else table[:, :, None]
        return pairs(table) if angles == "each" else (table[..., : width // 2],) * 2

    width = int(cos.shape[-1]) * (2 if angles == "pair" else 1)
    (a, b), (cos_a, cos_b), (sin_a, sin_b) = pairs(x[..., :width]), of_pairs(cos), of_pairs(sin)
    parts = [a * cos_a - b * sin_a, b * cos_b + a * sin_b]
    if is_interleaved:
        parts = [xp.stack(parts, -1).reshape(*x.shape[:-1], width)]
    return xp.concatenate([*parts, x[..., width:]] if width < int(x.shape[-1]) else parts, -1)


@rs.fusion(static="dtypes")
def _rotated(xs: Any, cos: Any, sin: Any, heads: int, is_interleaved: bool, angles: str, dtypes: Any) -> Any:
    rotated = (_rotate(rs, wide(x), cos, sin, heads, is_interleaved, angles) for x in xs)
    return tuple(each.astype(dtype) for each, dtype in zip(rotated, dtypes))


def _formula(form: Form, *tensors: Tensor) -> list[Tensor]:
    *xs, cos, sin = tensors
    rotated = (_rotate(torch, x.to(library.wide_type(x.dtype)), cos, sin, *form[:3]) for x in xs)
    return [each.to(dtype) for each, dtype in zip(rotated, form.dtypes)]


@probes.probe
def _form_of(
    place: Place,
    functions: tuple[Any, ...],
    options: tuple[tuple[Any, ...], tuple[tuple[str, Any], ...]],
    dtypes: tuple[torch.dtype, ...],
    widths: tuple[int, int],
    is_transposed: bool,
) -> Form:
    """The first of the `functions` is called with the positional and keyword `options`. The others are its helpers."""
    count = len(dtypes) - 2

    def code(*tensors: Tensor) -> Any:
        results = functions[0](*tensors, *options[0], **dict(options[1]))
        return results if type(results) is (tuple if count == 2 else Tensor) else None

    def observe(place: Place, heads: int, types: tuple[torch.dtype, ...]) -> probes.Observed:
        shapes = [(2, size, 5, widths[0]) if heads == 1 else (2, 5, size, widths[0]) for size in (6, 3)[:count]]
        inputs = list(map(probes.Numbers(place), [*shapes, *[(2, 5, widths[1])] * 2], types))
        if is_transposed:
            flipped = (x.detach().transpose(1, 2).contiguous().transpose(1, 2) for x in inputs[:count])
            inputs[:count] = (x.requires_grad_() for x in flipped)
        return probes.Observed(place, code, inputs)

    floats = (torch.float32,) * len(dtypes)
    try:
        heads, exact = 1, observe(Place(), 1, floats)
    except RuntimeError:  # the shapes do not broadcast
        heads, exact = 2, observe(Place(), 2, floats)
    angles = ["each", "first half"] if widths[1] % 2 == 0 else []
    angles += ["pair"] if 2 * widths[1] <= widths[0] else []
    form = exact.best([Form(heads, pairs, each, floats) for pairs in (False, True) for each in angles], _formula)
    actual = observe(place, heads, dtypes)
    form = form._replace(dtypes=tuple(each.dtype for each in actual.results))
    return actual.best([form._replace(is_transposed=all(map(_is_transposed, actual.results)))], _formula)


def _is_transposed(x: Tensor) -> bool:
    return x.stride(1) < x.stride(2)


def _code_of(function: Any) -> Any:
    """Returns what runs when a function is called. The `kernels` package turns some of them into modules."""
    return function.forward if isinstance(function, nn.Module) else function


def _with_helpers(function: Any) -> tuple[Any, ...]:
    """Returns a function, its code, and the global functions that it names, so that a change to any is noticed."""
    code = _code_of(function)
    inner = _unwrapped(getattr(code, "__func__", code))
    named = [scope.get(name) for scope, names in inner for name in names]
    return function, code, *(each for each in named if type(each) is types.FunctionType)


@functools.lru_cache(maxsize=256)
def _unwrapped(function: Any) -> list[tuple[dict[str, Any], tuple[str, ...]]]:
    """Returns the globals of a function and of those in its closure, each with the names that its code uses."""
    found = [function, *(cell.cell_contents for cell in getattr(function, "__closure__", None) or ())]
    return [(each.__globals__, each.__code__.co_names) for each in found if type(each) is types.FunctionType]


def _call(function: Any, *args: Any, **kwargs: Any) -> Any:
    """Stands in for a global function."""
    tensors = list(itertools.takewhile(lambda each: isinstance(each, Tensor), args))
    options, ranks = (args[len(tensors) :], tuple(kwargs.items())), [each.dim() for each in tensors]
    if not (ranks in ([4, 3, 3], [4, 4, 3, 3]) and probes.is_constant(options) and library.takes(*tensors)):
        return function(*args, **kwargs)
    *xs, cos, sin = tensors
    call = tuple([each.dtype for each in tensors]), (xs[0].shape[-1], cos.shape[-1]), _is_transposed(xs[0])
    form = _form_of(probes.place_of(cos), _with_helpers(function), options, *call)
    if form is None:
        probes.report_change("a rotary embedding")
    if form is None or cos.shape != sin.shape or xs[-1].shape[-1] != xs[0].shape[-1]:
        return function(*args, **kwargs)
    if any(x.shape[3 - form.heads] != cos.shape[1] or len(cos) not in (1, len(x)) for x in xs):
        return function(*args, **kwargs)
    if form.is_transposed:
        flipped = _rotated([x.transpose(1, 2) for x in xs], cos, sin, 3 - form.heads, *form[1:4])
        results = tuple(each.transpose(1, 2) for each in flipped)
    else:
        results = _rotated(xs, cos, sin, *form[:4])
    return results if len(xs) == 2 else results[0]


class _Globals(dict[str, Any]):
    """A module's globals as they are at each moment, with `_call` around the functions that have some `names`."""

    def __init__(self, real: dict[str, Any], names: list[str]) -> None:
        super().__init__({key: each for key, each in real.items() if key.startswith("__")})
        self._real, self._names = real, names

    def __missing__(self, name: str) -> Any:
        return functools.partial(_call, self._real[name]) if name in self._names else self._real[name]


def candidates(forward: Any) -> list[str]:
    """Returns the names of the global functions that a `forward` calls, and that take a cosine and a sine."""
    inner = inspect.unwrap(forward)
    named = inner.__code__.co_names if type(inner) is types.FunctionType else ()
    functions = {name: _code_of(inner.__globals__.get(name)) for name in named}
    return [
        name
        for name, each in functions.items()
        if inspect.isfunction(each) or inspect.ismethod(each)
        if {"cos", "sin"} <= inspect.signature(each).parameters.keys()
    ]


@functools.lru_cache(maxsize=256)
def _copy_of(function: Any) -> Any:
    """Returns a copy of a `forward`, within copies of its decorators, that calls `_call`. None if it cannot be made."""
    if type(function) is not types.FunctionType:
        return None
    scope, cells = function.__globals__, function.__closure__ or ()
    if hasattr(function, "__wrapped__"):
        inner, holds_it = (
            _copy_of(function.__wrapped__),
            [cell == types.CellType(function.__wrapped__) for cell in cells],
        )
        if inner is None or not any(holds_it):
            return None
        cells = tuple(types.CellType(inner) if holds else cell for cell, holds in zip(cells, holds_it))
    elif any(each.opname in ("STORE_GLOBAL", "DELETE_GLOBAL") for each in dis.get_instructions(function)):
        return None
    else:
        scope = _Globals(scope, candidates(function))
    copy = types.FunctionType(function.__code__.replace(), scope, function.__name__, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    skip_code(copy.__code__)  # Dynamo could not read its globals
    return functools.update_wrapper(copy, function)


def _forward(self: Any, *args: Any, **kwargs: Any) -> Any:
    forward = type(self).forward
    if not torch.compiler.is_compiling() and _IS_PATCHED in vars(self):  # a compiler fuses this work itself
        forward = _copy_of(forward) or forward
    return forward(self, *args, **kwargs)


def _forward_for(cls: Any) -> Callable[..., Any]:
    return methods.with_signature_of(cls.forward, _forward)


def swap(module: nn.Module) -> bool:
    """Gives a module redsched's kernels if it applies a rotary embedding, and returns whether it does."""
    forward = type(module).forward
    functions = [_with_helpers(inspect.unwrap(forward).__globals__[name]) for name in candidates(forward)]
    calls = itertools.product(
        functions, [((), ())], [(torch.float32,) * 4, (torch.float32,) * 3], [(16, 16), (16, 8)], [False]
    )
    if not (
        any(_form_of(Place(), *each) for each in calls) and methods.is_free(module, "forward") and _copy_of(forward)
    ):
        return False
    vars(module)[_IS_PATCHED] = True
    methods.attach(module, "forward", _forward_for)
    return True
