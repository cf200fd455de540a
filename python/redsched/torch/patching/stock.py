"""Whether a library's functions are *stock*: not replaced or hooked. redsched stands in only for those."""

from __future__ import annotations

import types
from typing import Any

import torch
from torch import nn
from torch.nn.modules import module as every_module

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


def is_from_transformers(module: nn.Module) -> bool:
    """Whether the `forward` of a module's class is as transformers has it."""
    cls = type(module)
    owner = next(each for each in cls.__mro__ if "forward" in each.__dict__)
    if not owner.__module__.startswith("transformers."):
        return False
    return is_stock(cls.forward, owner.__module__, f"{owner.__name__}.forward")


def has_hooks(hooks: dict[int, Any], but_those_of: str) -> bool:
    """Whether a module's hooks hold any from outside that package."""
    owners = [getattr(hook, "__module__", None) or "" for hook in hooks.values()]
    return not all(owner.startswith(f"{but_those_of}.") for owner in owners)


def hooks_of(module: nn.Module) -> dict[int, Any]:
    """Returns all the hooks that a call of the module runs, the global ones included."""
    own = module._forward_hooks, module._forward_pre_hooks, module._backward_hooks, module._backward_pre_hooks
    of_all = every_module._global_forward_hooks, every_module._global_forward_pre_hooks
    of_all_backward = every_module._global_backward_hooks, every_module._global_backward_pre_hooks
    return {key: hook for hooks in own + of_all + of_all_backward for key, hook in hooks.items()}
