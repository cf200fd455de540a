"""Gated activations, act(gate) * up: in a feed-forward block, and between the products of a mixture's experts."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

import redsched as rs
from redsched.ops.checks import wide
from redsched.torch import library
from redsched.torch.patching import methods, probes, stock
from redsched.torch.patching.probes import Place, Settings

OF_EXPERTS = "_apply_gate"  # the method that transformers' experts call on their first product
_NAMES = "_redsched_gate"  # the attribute that holds the names of a patched module's settings, and of its activations'
_ACTIVATIONS = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": functools.partial(functional.gelu, approximate="tanh"),
}
# The name, class, forward and settings of each child that may be an activation.
Activations = tuple[tuple[str, type, Any, Settings], ...]


class Form(NamedTuple):
    """What a module computes. The `before` and `after` children are called as they are, with any adapters and hooks."""

    before: tuple[str, ...]  # each takes the input. With one or none, the gate and `up` are the halves of one tensor.
    is_gate_first: bool
    activation: str
    dtype: torch.dtype
    after: tuple[str, ...]  # each takes what the one before it gives


@rs.fusion(static="dtype")
def _gated(first: Any, second: Any, is_gate_first: bool, activation: str, dtype: Any) -> Any:
    if second is None:
        first, second = rs.split(first, 2, -1)
    gate, up = (wide(first), second) if is_gate_first else (wide(second), first)
    if activation == "gelu":
        opening = 0.5 + 0.5 * rs.erf(gate * math.sqrt(0.5))
    elif activation == "gelu_tanh":  # (1 + tanh(u)) / 2 is sigmoid(2u)
        opening = rs.sigmoid(gate * (1 + 0.044715 * gate * gate) * math.sqrt(8 / math.pi))
    else:
        opening = rs.sigmoid(gate)
    return (gate * opening * up).astype(dtype)


def _formula(form: Form, *parts: Tensor) -> Tensor:
    first, second = parts if len(parts) == 2 else parts[0].chunk(2, -1)
    gate, up = (first, second) if form.is_gate_first else (second, first)
    return (_ACTIVATIONS[form.activation](gate) * up).to(form.dtype)


@probes.probe
def _form_of(
    place: Place,
    cls: type,
    method: Any,
    settings: Settings,
    activations: Activations,
    others: tuple[str, ...],
    dtype: torch.dtype,
    rank: int,
) -> Form:
    """`others` name the other children. Stubs take their place, which note what they are given."""
    shape = *(3, 2, 5, 2, 2, 2)[: rank - 1], 32
    members = {each[0]: functools.partial(probes.run_as_module, *each[1:], {}) for each in activations}
    routes = set[tuple[tuple[str, ...], tuple[str, ...]]]()

    def code(x: Tensor, *parts: Tensor) -> Tensor:
        """Returns the gated value. The children that take x give the `parts`."""
        before, after, chain = list[str](), list[str](), list[Tensor]()

        def stub(name: str, given: Tensor) -> Tensor:
            if given is x and not after:
                before.append(name)
                return parts[len(before) - 1]
            if chain and given is not chain[-1]:
                raise probes.Mismatch
            after.append(name)
            chain.extend([given, given.clone()])
            return chain[-1]

        stubs = {name: functools.partial(stub, name) for name in others}
        result = probes.run_as_module(cls, method, settings, members | stubs, x)
        if chain and (result is not chain[-1] or any(each._version for each in chain[1:])):
            raise probes.Mismatch
        routes.add((tuple(before), tuple(after)))
        return chain[0] if chain else result

    def observe(place: Place, types: list[torch.dtype]) -> probes.Observed:
        numbers = probes.Numbers(place)
        return probes.Observed(place, code, [numbers(shape, each, 2.0) for each in types])

    def formula(form: Form, x: Tensor, *parts: Tensor) -> Tensor:
        return _formula(form, *(parts[: len(form.before)] or [x]))

    exact, actual = observe(Place(), [torch.float32] * 3), observe(place, [dtype, *[place.autocast or dtype] * 2])
    ((before, after),) = routes
    forms = [Form(before, first, name, torch.float32, after) for first in (True, False) for name in _ACTIVATIONS]
    return actual.best([exact.best(forms, formula)._replace(dtype=actual.results[0].dtype)], formula)


def _form_for(module: nn.Module, name: str, place: Place, dtype: torch.dtype, rank: int) -> Form | None:
    own, of_activations = vars(module)[_NAMES]
    activations, children = [], module._modules
    for key, names in of_activations:
        child = children.get(key)
        if child is None or "forward" in vars(child) or child._parameters or stock.hooks_of(child):
            return None
        activations.append((key, type(child), type(child).forward, probes.settings_of(child, names)))
    others = tuple(key for key, child in children.items() if child is not None and key not in dict(of_activations))
    cls, settings = type(module), probes.settings_of(module, own)
    return _form_of(place, cls, getattr(cls, name), settings, tuple(activations), others, dtype, rank)


def _call(name: str, self: Any, *args: Any, **kwargs: Any) -> Any:
    # A compiler fuses this work itself, and with its neighbours.
    applies = not torch.compiler.is_compiling() and _NAMES in vars(self) and len(args) == 1 and not kwargs
    x = args[0] if applies and library.takes(args[0]) and args[0].dim() else None
    form = None if x is None else _form_for(self, name, probes.place_of(x), x.dtype, x.dim())
    if form is None:
        if x is not None:
            probes.report_change(f"a {type(self).__name__}")
        return getattr(type(self), name)(self, *args, **kwargs)
    parts = [getattr(self, each)(x) for each in form.before] or [x]
    fits = library.takes(*parts) and (parts[0].shape == parts[1].shape if parts[1:] else parts[0].shape[-1] % 2 == 0)
    first, second = [*parts, None][:2]
    y = _gated(first, second, form.is_gate_first, form.activation, form.dtype) if fits else _formula(form, *parts)
    for each in form.after:
        y = getattr(self, each)(y)
    return y


def _forward(self: Any, *args: Any, **kwargs: Any) -> Any:
    return _call("forward", self, *args, **kwargs)


def _apply_gate(self: Any, *args: Any, **kwargs: Any) -> Any:
    return _call(OF_EXPERTS, self, *args, **kwargs)


def _forward_for(cls: Any) -> Callable[..., Any]:
    return methods.with_signature_of(cls.forward, _forward)


def _apply_gate_for(cls: Any) -> Callable[..., Any]:
    return _apply_gate


def swap(module: nn.Module) -> bool:
    """Gives a module redsched's kernels if it computes a gated activation, and returns whether it does."""
    name, make = (OF_EXPERTS, _apply_gate_for) if hasattr(type(module), OF_EXPERTS) else ("forward", _forward_for)
    inputs = inspect.signature(getattr(type(module), name)).parameters
    if len(inputs) != 2 or not methods.is_free(module, name) or (name == "forward" and len(module._modules) < 2):
        return False
    activations = [(key, child) for key, child in module.named_children() if _may_be_activation(child)]
    of_activations = tuple((key, probes.setting_names(child, with_functions=True)) for key, child in activations)
    vars(module)[_NAMES] = probes.setting_names(module, with_functions=True), of_activations
    if _form_for(module, name, Place(), torch.float32, 3) is None:
        del vars(module)[_NAMES]
        return False
    methods.attach(module, name, make)
    return True


def _may_be_activation(child: nn.Module) -> bool:
    return not (child._parameters or child._buffers or child._modules or isinstance(child, nn.Dropout | nn.Identity))
