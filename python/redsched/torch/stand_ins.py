"""Reading a fusion's call whose tensors only stand for data, as those of a graph that is being traced do."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from redsched.frontend.arguments import Argument, Static
from redsched.frontend.fusion import Fusion
from redsched.frontend.spec import Spec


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
