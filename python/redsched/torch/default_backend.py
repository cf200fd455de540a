"""`enable` and `disable`: redsched behind the default backend of `torch.compile`.

Training libraries take a backend only from a list of their own, and then name Inductor themselves. So while redsched is
enabled, each object that stands for Inductor in a compiled function is turned into one that stands for redsched.
"""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any

import torch

import redsched as rs
from redsched.errors import at_user

Options = dict[str, Any]

_Inductor: Any = torch._TorchCompileInductorWrapper
_inductors_init, _inductors_call = _Inductor.__init__, _Inductor.__call__
_enabled: Options | None = None  # the options of `enable`, while it is in force


class _Redsched(_Inductor):
    """Inductor's backend with redsched's passes. Dynamo reuses code only between equal backends."""

    options: Options  # beside the `config` that `torch.compile` was given, which overrides them

    def __call__(self, module: Any, inputs: Any, *, config_patches: Options | None = None) -> Any:
        from redsched.torch.backend import compile_graph

        return compile_graph(module, inputs, options=self.options | self.config | (config_patches or {}))

    def __eq__(self, other: object) -> bool:
        return type(other) is _Redsched and self.options == other.options and bool(super().__eq__(other))


def _adopt(backend: Any, own: Options) -> None:
    if type(backend) is _Inductor and _enabled is not None:  # the subclass for AOTInductor is left alone
        backend.__class__, backend.options = _Redsched, _enabled | own


def _init(self: Any, mode: str | None, options: Options | None, *args: Any, **kwargs: Any) -> None:
    own = {key: value for key, value in (options or {}).items() if key.startswith("redsched")}
    theirs = {key: value for key, value in (options or {}).items() if key not in own}
    _inductors_init(self, mode, theirs, *args, **kwargs)
    _adopt(self, own)


def _call(self: Any, *args: Any, **kwargs: Any) -> Any:
    """Compiles a graph of a function that was wrapped before `enable`, as by a decorator."""
    _adopt(self, {})
    return self(*args, **kwargs) if type(self) is _Redsched else _inductors_call(self, *args, **kwargs)


def _switch(options: Options | None) -> None:
    global _enabled
    _enabled = options
    _Inductor.__init__, _Inductor.__call__ = (_inductors_init, _inductors_call) if options is None else (_init, _call)


class _Restore(AbstractContextManager[None]):
    """Puts earlier options back at the end of a `with` block."""

    def __init__(self, options: Options | None) -> None:
        self._options = options

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        _switch(self._options)


def enable(**options: Any) -> AbstractContextManager[None]:
    """From now on `torch.compile` uses redsched in place of its default backend. `with enable():` ends that again.

    The options are `take`, which is the backend's "redsched.take", and Inductor's `mode` and options. Those that
    `torch.compile` is given override them.
    """
    from redsched.torch.backend import TAKE, check_take

    mode, take = options.pop("mode", None), options.pop("take", options.pop(TAKE, None))
    check_take(take)
    inductor = object.__new__(_Inductor)
    try:
        _inductors_init(inductor, mode, options, None)
    except RuntimeError as error:
        cause = str(error).partition(", known options")[0]
        raise rs.ArgumentError(at_user(f"enable takes `take`, and Inductor's mode and options: {cause}")) from None
    restore = _Restore(_enabled)
    _switch(inductor.config | {TAKE: take})
    return restore


def disable() -> None:
    """Ends `enable`. A function that was wrapped or compiled while it was in force keeps redsched."""
    _switch(None)
