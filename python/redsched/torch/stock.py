"""Whether a library's functions are *stock*: not replaced or hooked. redsched stands in only for those."""

from __future__ import annotations

import types
from typing import Any

import torch
from torch import nn
from torch.nn.modules import module as every_module

from redsched.torch import library

_found: dict[str, Any] = {}  # the functions that have proved to be stock, by their full names


def is_stock(function: Any, module: str, name: str) -> bool:
    """Whether a function is the one that this module defines under that name, within only its library's decorators."""
    if _found.get(f"{module}.{name}") is function:
        return True
    if torch.compiler.is_dynamo_compiling():  # which cannot look into it; `patch` has already shown it the stock ones
        return False
    # The names of a function's code and globals, unlike its own, are not copied by functools.wraps.
    layer, package = function, module.partition(".")[0]
    while isinstance(layer, types.FunctionType) and layer.__globals__.get("__name__", "").startswith(f"{package}."):
        if (layer.__globals__["__name__"], layer.__code__.co_qualname) == (module, name):
            _found[f"{module}.{name}"] = function
            return True
        layer = getattr(layer, "__wrapped__", None)
    return False


def has_hooks(hooks: dict[int, Any]) -> bool:
    """Whether a module's hooks hold any but those of `torch.distributed`, which only move tensors."""
    owners = [getattr(hook, "__module__", None) or "" for hook in hooks.values()]
    return not all(owner.startswith("torch.distributed.") for owner in owners)


def is_bare_linear(layer: nn.Module) -> bool:
    """Whether calling the layer is only `F.linear` of its parameters: there is no adapter, quantisation or hook."""
    own = layer._forward_hooks, layer._forward_pre_hooks, layer._backward_hooks, layer._backward_pre_hooks
    of_all = every_module._global_forward_hooks, every_module._global_forward_pre_hooks
    of_all_backward = every_module._global_backward_hooks, every_module._global_backward_pre_hooks
    if type(layer) is not nn.Linear or "forward" in vars(layer) or any(map(len, own + of_all + of_all_backward)):
        return False
    return is_stock(nn.Linear.forward, "torch.nn.modules.linear", "Linear.forward") and library.is_plain(layer.weight)
