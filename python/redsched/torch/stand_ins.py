"""Reading a fusion's call whose tensors only stand for data, as those of a graph that is being traced do."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from redsched.errors import ArgumentError, at_user
from redsched.frontend import modes
from redsched.frontend.arguments import Argument, Static, family_key
from redsched.frontend.fusion import Fusion
from redsched.frontend.spec import Spec
from redsched.runtime.arrays import ArrayView

Trace = TypeVar("Trace")
_MOST_TRACES = 16  # that a fusion keeps


def is_tracing() -> bool:
    """Whether PyTorch is recording operators or working on fake tensors, and so would not see a kernel's launch."""
    keys = torch._C._TorchDispatchModeKey
    has_mode = torch._C._get_dispatch_mode(keys.FAKE) or torch._C._get_dispatch_mode(keys.PROXY)
    return bool(has_mode or torch.compiler.is_exporting())


def hint(size: Any) -> int:
    """Returns a size in the call that is being traced, without a guard. One that depends on data is 2."""
    value = size.node.hint if isinstance(size, torch.SymInt) else size
    return 2 if value is None else int(value)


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
        if isinstance(view := arguments[name], ArrayView):
            cause = f"'{name}' of {parameters.name} is a {view.kind.name} array, beside PyTorch's tensors"
            raise ArgumentError(at_user(f"{cause}; pass a tensor"))
        if not isinstance(arguments[name], Static):
            values.append(value)
    return arguments, values


def floating(values: Sequence[Any]) -> tuple[int, ...]:
    """Returns the numbers of the values that could have a gradient."""
    return tuple(number for number, each in enumerate(values) if isinstance(each, Tensor) and each.is_floating_point())


def remembered(fusion: Fusion, purpose: Hashable, arguments: dict[str, Argument], trace: Callable[[], Trace]) -> Trace:
    """Returns an earlier trace for this purpose and such arguments, or else a new one, which the fusion keeps.

    A trace serves while its `watch` holds. Unless it `ignores_ints`, it serves only the same run-time ints.
    """
    described = (
        (each.shape, each.dtype) if isinstance(each, Spec) else family_key(each) for each in arguments.values()
    )
    key = purpose, modes.is_batch_invariant(), *zip(arguments, described)
    ints = [each for each in arguments.values() if isinstance(each, int)]
    for known_key, known_ints, known in fusion.derived:
        if known_key == key and known_ints in (None, ints) and known.watch.holds():
            return known
    new: Any = trace()
    if new.watch is not None:
        entry = key, None if getattr(new, "ignores_ints", False) else ints, new
        fusion.derived[:] = [entry, *fusion.derived[: _MOST_TRACES - 1]]
    return new
