"""What a framework with an autograd and a compiler of its own adds to the calls of fusions and kernels.

The front end and the driver know only these functions. As the package is imported, it sets the first three to
PyTorch's, and the fourth to JAX's.
"""

import sys
from collections.abc import Callable, Iterable
from typing import Any

is_compiling: Callable[[], Any]  # whether the framework's compiler is tracing the caller
compiled_calls: Callable[[], Any]  # gives what then stands in for a call: `call`, `call_method` and `outside_graph`
recorded_calls: Callable[[], Any]  # gives the class whose objects make those calls of a fusion that need gradients
# From the arguments of a call: if a transformation is tracing one of them, the function that then makes the call.
transformed_call: Callable[[tuple[Any, ...]], Any]


def has_stand_ins(values: Iterable[Any]) -> bool:
    """Whether any of these arguments is a fake, transformed or sharded tensor. `compiled_calls` takes those too."""
    if (torch := sys.modules.get("torch")) is None:
        return False
    all_stand_in = torch._C._are_functorch_transforms_active() or torch._guards.active_fake_mode() is not None

    def stands_in(value: Any) -> bool:
        if type(value) in (list, tuple):
            return any(map(stands_in, value))
        return isinstance(value, torch.Tensor) and (all_stand_in or type(value).__name__ == "DTensor")

    return any(map(stands_in, values))
