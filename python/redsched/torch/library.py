"""The `redsched::` operators' registration, and which tensors go to them."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_library = torch.library.Library("redsched", "DEF")

# Where autocast makes PyTorch's own operation give float32. That differs between devices and versions.
_WIDENED = frozenset(
    (name, device)
    for name in ("softmax.int", "log_softmax.int", "layer_norm", "rms_norm", "nll_loss")
    for device in ("cpu", "cuda")
    if torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", f"Autocast{device.upper()}")
)


def operator(schema: str, fake: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Defines an operator by the function that it decorates, and gives the operator."""

    def register(function: Callable[..., Any]) -> Any:
        name = _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
        _library.impl(name, function, "CompositeExplicitAutograd")
        torch.library.register_fake(f"redsched::{name}", fake, lib=_library)
        return getattr(torch.ops.redsched, name).default

    return register


def differentiate(op: Any, save: Callable[..., None], backward: Callable[..., Any]) -> None:
    torch.library.register_autograd(op, backward, setup_context=save, lib=_library)


def runs_on(device: torch.device) -> bool:
    return bool(device.type == "cuda" or (device.type == "cpu" and os.environ.get("REDSCHED_SIMULATE") == "1"))


def takes(x: Any, *others: Any) -> bool:
    """Whether redsched runs a call on these floating tensors (or None). PyTorch gets the rest, and reports mistakes."""
    tensors = [each for each in (x, *others) if each is not None]
    if not all(is_plain(each) and each.dtype in FLOATS and each.device == x.device for each in tensors):
        return False
    is_transformed = torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0
    return runs_on(x.device) and x.numel() > 0 and not is_transformed


def is_plain(x: Any) -> bool:
    is_wrapper = hasattr(x, "__tensor_flatten__")
    return isinstance(x, Tensor) and x.layout == torch.strided and not (is_wrapper or x.is_nested)


def wide_type(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def result_type(name: str, x: Tensor) -> torch.dtype:
    """What PyTorch's operation of that name would give for x. Kernels widen as they load, so nothing is copied."""
    is_widened = (name, x.device.type) in _WIDENED and torch.is_autocast_enabled(x.device.type)
    return wide_type(x.dtype) if is_widened else x.dtype


def report_unless(valid: Tensor, message: str) -> None:
    """A device-side assertion on a GPU, which does not wait for it, and an IndexError on the CPU: as in PyTorch."""
    if valid.is_cuda:
        torch._assert_async(valid, message)
    elif not valid:
        raise IndexError(message)


def differentiable_backward(plain: Callable[..., Any], inputs: Sequence[Tensor], upstream: Any) -> tuple[Tensor, ...]:
    """The gradients of a formula in plain PyTorch, for create_graph=True: kernels' gradients have no gradients."""
    return tuple(torch.func.vjp(plain, *inputs)[1](upstream))
