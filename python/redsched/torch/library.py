"""The `redsched::` operators' registration, and which tensors go to them."""

from __future__ import annotations

import base64
import functools
import os
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor

from redsched.torch import inductor

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
# The last two stand for plain tensors while PyTorch traces. Any other subclass gives operations a meaning of its own.
_PLAIN_TYPES = (Tensor, nn.Parameter, FakeTensor, FunctionalTensor)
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
        name = _library.define(inductor.for_cpp_wrapper(schema), tags=(torch.Tag.pt2_compliant_tag,))
        op = getattr(torch.ops.redsched, name).default

        def traced(*args: Any, **kwargs: Any) -> Any:
            inductor.prepare_for(op)
            return fake(*args, **kwargs)

        _library.impl(name, function, "CompositeExplicitAutograd")
        torch.library.register_fake(f"redsched::{name}", traced, lib=_library)
        return op

    return register


def composite(schema: str) -> Callable[[Callable[..., Any]], Any]:
    """Defines an operator that calls others, in an autograd function. A graph with it may be cached or exported."""

    def register(function: Callable[..., Any]) -> Any:
        name = _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
        _library.impl(name, function, "CompositeImplicitAutograd")
        return getattr(torch.ops.redsched, name).default

    return register


def pack_text(text: str) -> str:
    """Returns IR as an operator's argument. Inductor puts that in comments and strings of C++, and escapes nothing."""
    return base64.b64encode(zlib.compress(text.encode())).decode()


def unpack_text(packed: str) -> str:
    return zlib.decompress(base64.b64decode(packed)).decode()


def differentiate(op: Any, save: Callable[..., None], backward: Callable[..., Any]) -> None:
    torch.library.register_autograd(op, backward, setup_context=save, lib=_library)


def runs_on(device: torch.device) -> bool:
    """Whether redsched has kernels for the device: an NVIDIA GPU of sm_80 or later, or the CPU when simulating."""
    if device.type == "cuda":
        return _is_supported(device) if torch.compiler.is_dynamo_compiling() else _is_supported_cached(device)
    return bool(device.type == "cpu" and os.environ.get("REDSCHED_SIMULATE") == "1")


def _is_supported(gpu: torch.device) -> bool:
    return torch.cuda.is_available() and not torch.version.hip and torch.cuda.get_device_capability(gpu)[0] >= 8


_is_supported_cached = functools.cache(_is_supported)  # Dynamo warns of a cache, and folds the query itself


def takes(x: Any, *others: Any) -> bool:
    """Whether redsched runs a call on these floating tensors (or None). PyTorch gets the rest, and reports mistakes."""
    tensors = [each for each in (x, *others) if each is not None]
    if not all(is_plain(each) and each.dtype in FLOATS and each.device == x.device for each in tensors):
        return False
    return runs_on(x.device) and not (is_transformed() or torch.jit.is_tracing()) and x.numel() > 0


def takes_gradients(*upstream: Tensor | None) -> bool:
    """Whether a backward pass runs its kernel. It uses PyTorch's operations if it is differentiated or batched."""
    tensors = [each for each in upstream if each is not None]
    return not (torch.is_grad_enabled() or is_transformed()) and all(map(is_plain, tensors))


def is_transformed() -> bool:
    """Whether a `torch.func` transform or forward-mode AD is active."""
    return bool(torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0)


def is_plain(x: Any) -> bool:
    """Whether x is a strided tensor, and no subclass such as DTensor, nor a batch of `is_grads_batched=True`."""
    if type(x) not in _PLAIN_TYPES or x.layout != torch.strided or x.is_nested:
        return False
    return bool(torch.compiler.is_dynamo_compiling() or not torch._C._functorch.is_legacy_batchedtensor(x))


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
    """The gradients of a formula in plain PyTorch, for a backward pass that `takes_gradients` refuses."""
    return tuple(torch.func.vjp(plain, *inputs)[1](upstream))
