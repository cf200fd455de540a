"""Reading a fusion's call whose tensors only stand for data, as those of a graph that is being traced do."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from redsched.frontend import modes
from redsched.frontend.arguments import Argument, Static, family_key
from redsched.frontend.fusion import Fusion
from redsched.frontend.spec import Spec

Trace = TypeVar("Trace")
_MOST_TRACES = 16  # that a fusion keeps


def is_tracing() -> bool:
    """Whether PyTorch is recording operators or working on fake tensors, and so would not see a kernel's launch."""
    keys = torch._C._TorchDispatchModeKey
    has_mode = torch._C._get_dispatch_mode(keys.FAKE) or torch._C._get_dispatch_mode(keys.PROXY)
    return bool(has_mode or torch.compiler.is_exporting())


def hint(size: Any) -> int:
    """Returns the value that a size has in the call that is being traced. The graph is not guarded on it."""
    return int(size.node.hint if isinstance(size, torch.SymInt) else size)


class Described(Spec):
    """A tensor, as the array that a fusion is traced for."""

    def __init__(self, tensor: Tensor, shape: Iterable[int | None]) -> None:
        super().__init__(shape, tensor.dtype)
        self.tensor = tensor


def read(fusion: Fusion, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[dict[str, Argument], list[Any]]:
    """Returns a call's arguments by name, with a `Spec` for each tensor, and the values of the run-time ones."""
    parameters, arguments, values = fusion.parameters, dict[str, Argument](), list[Any]()
    for name, value in parameters.flatten(args, kwargs).items():
        if isinstance(value, torch.SymFloat):  # the graph is guarded on its value
            value = float(value)
        if isinstance(value, torch.SymInt):  # and on this one, unless it is a run-time scalar
            is_static = isinstance(parameters.classify(name, hint(value)), Static)
            arguments[name] = Static(int(value)) if is_static else hint(value)
        elif isinstance(value, Described):
            arguments[name], value = Spec(value.shape, value.dtype), value.tensor
        elif isinstance(value, Tensor):
            arguments[name] = parameters.classify(name, Spec(map(hint, value.shape), value.dtype))
        else:
            arguments[name] = parameters.classify(name, value)
        if not isinstance(arguments[name], Static):
            values.append(value)
    return arguments, values


def floating(values: Sequence[Any]) -> tuple[int, ...]:
    """Returns the numbers of the values that could have a gradient."""
    return tuple(number for number, each in enumerate(values) if isinstance(each, Tensor) and each.is_floating_point())


def exact_key(arguments: dict[str, Argument]) -> Hashable:
    """Returns what is equal for calls that differ only in their data and their run-time floats."""

    def key(argument: Argument) -> Hashable:
        if isinstance(argument, Spec):
            return argument.shape, argument.dtype
        return argument if isinstance(argument, int) else family_key(argument)

    return modes.is_batch_invariant(), *((name, key(each)) for name, each in arguments.items())


def remembered(fusion: Fusion, key: Hashable, trace: Callable[[], Trace]) -> Trace:
    """Returns an earlier trace with this key if its `watch` still holds, or else a new one, which the fusion keeps."""
    for known_key, known in fusion.derived:
        if known_key == key and known.watch.holds():
            return known
    new: Any = trace()
    if new.watch is not None:
        fusion.derived[:] = [(key, new), *fusion.derived[: _MOST_TRACES - 1]]
    return new
