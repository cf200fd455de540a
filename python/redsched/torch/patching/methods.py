"""Giving one module other methods than its class has.

A bound method in the module's own attributes would keep it alive until a collection, and a copy or a replica of the
module would call the original. So these methods hold their module weakly, and each copy gets its own.
"""

from __future__ import annotations

import inspect
import types
import weakref
from collections.abc import Callable
from typing import Any

from torch import nn

import redsched as rs
from redsched.errors import at_user

Function = Callable[..., Any]
# Takes a class, and gives a method for its modules. Unlike that method, it can be pickled by name.
Maker = Callable[[type], Function]


class Method:
    """Acts as the bound method `make(type(module))`, but does not keep the module alive."""

    __slots__ = ("__func__", "__weakref__", "_module", "make")  # so that functools.wraps copies none of them

    def __init__(self, make: Maker, module: nn.Module) -> None:
        self.make, self.__func__, self._module = make, make(type(module)), weakref.ref(module)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        module = self._module()
        if module is None:
            raise rs.ArgumentError(at_user("this is a method of a patched module that is gone; keep the module too"))
        return self.__func__(module, *args, **kwargs)

    @property
    def __self__(self) -> nn.Module | None:
        return self._module()

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(types.MethodType(self.__func__, self))

    def __getattr__(self, name: str) -> Any:
        if name not in ("__name__", "__qualname__", "__code__"):
            raise AttributeError(name)
        return getattr(self.__func__, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Method, (self.make, self.__self__)


def with_signature_of(original: Function, function: Function) -> Function:
    """Returns a method that calls `function`, and has the signature of `original`, which the Trainer reads."""

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        return function(self, *args, **kwargs)

    forward.__signature__ = inspect.signature(original)  # type: ignore[attr-defined]
    forward.is_redscheds = True  # type: ignore[attr-defined]
    return forward


def is_free(module: nn.Module, name: str) -> bool:
    """Whether the module has no method of that name but its class's, or one of ours."""
    own = vars(module).get(name)
    if own is None or type(own) is Method:
        return True
    # When Accelerate takes a wrapper off, it leaves a bound method of what was there.
    function = own.__func__ if type(own) is types.MethodType and own.__self__ is module else None
    return function is getattr(type(module), name) or hasattr(function, "is_redscheds")


def attach(module: nn.Module, name: str, make: Maker) -> None:
    """Gives the module a method, which its copies and its replicas get too."""
    _with_methods(module, {name: make, "__reduce_ex__": _reducer, "_replicate_for_data_parallel": _replicator})


def detach(module: nn.Module, *names: str) -> None:
    """Removes the methods of these names. Whatever has since taken the place of one stays, and may still call it."""
    for name in _makers(module).keys() & {*names, "__reduce_ex__", "_replicate_for_data_parallel"}:
        del vars(module)[name]


def _makers(module: nn.Module) -> dict[str, Maker]:
    own = vars(module).items()
    return {name: each.make for name, each in own if type(each) is Method and each.__self__ is module}


def _with_methods(module: nn.Module, makers: dict[str, Maker]) -> nn.Module:
    vars(module).update({name: Method(make, module) for name, make in makers.items()})
    return module


def _rebuild(create: Function, arguments: tuple[Any, ...], makers: dict[str, Maker]) -> nn.Module:
    return _with_methods(create(*arguments), makers)


def _reducer(cls: type) -> Function:
    def reduce(module: Any, protocol: int) -> tuple[Any, ...]:
        """What `copy` and `pickle` call. The methods are no part of the state, which a shallow copy shares."""
        own_class: Any = type(module)
        create, arguments, state, *rest = own_class.__reduce_ex__(module, protocol)
        makers = _makers(module)
        return _rebuild, (create, arguments, makers), {k: v for k, v in state.items() if k not in makers}, *rest

    return reduce


def _replicator(cls: type) -> Function:
    return lambda module: _with_methods(type(module)._replicate_for_data_parallel(module), _makers(module))
