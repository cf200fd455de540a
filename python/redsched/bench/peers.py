"""The other libraries, each through its untuned public entry points."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from redsched.bench.workloads import LAYER_EPS, RMS_EPS, Workload

Function = Callable[..., Any]


def _eager(workload: Workload) -> Function | None:
    aten = torch.ops.aten

    def rms_norm_backward(dy: Tensor, x: Tensor, weight: Tensor, rstd: Tensor) -> Any:
        return aten._fused_rms_norm_backward(dy, x, weight.shape, rstd[:, None], weight, [True] * 2)

    def layer_norm_backward(dy: Tensor, x: Tensor, weight: Tensor, mean: Tensor, rstd: Tensor) -> Any:
        statistics = mean[:, None], rstd[:, None]
        return aten.native_layer_norm_backward(dy, x, weight.shape, *statistics, weight, weight, [True] * 3)

    # What autograd would call.
    fused: dict[str, Function] = {"rms_norm_bwd": rms_norm_backward, "layer_norm_bwd": layer_norm_backward}
    return fused.get(workload.name, workload.plain)


def _compiled(workload: Workload) -> Function | None:
    torch.compiler.reset()
    return torch.compile(workload.plain, dynamic=False)


def _liger(workload: Workload) -> Function | None:
    from liger_kernel.ops import cross_entropy, layer_norm, rms_norm, softmax
    from liger_kernel.ops.utils import calculate_settings

    def cross_entropy_grad(x: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        # Liger overwrites the logits with their gradient.
        logits = x.detach().requires_grad_()
        outputs = cross_entropy.cross_entropy_forward(logits, target, None, -100, 0.0, 0.0, "none", None, False)
        return outputs[0], outputs[-1].detach()

    def softmax_backward(dy: Tensor, y: Tensor) -> Tensor:
        block, warps = calculate_settings(min(y.shape[-1], 65536))
        return softmax._softmax_backward(dy, y, block, warps, y.shape[-1] > block)

    def rms_norm_backward(dy: Tensor, x: Tensor, weight: Tensor, rstd: Tensor) -> Any:
        mode, settings = rms_norm._str_to_casting_mode["llama"], calculate_settings(x.shape[-1])
        return rms_norm.rms_norm_backward(dy, x, weight, rstd, 0.0, mode, *settings, in_place=False, row_mode=None)

    functions: dict[str, Function] = {
        "softmax": softmax.LigerSoftmaxFunction.apply,
        "softmax_bwd": softmax_backward,
        "cross_entropy_grad": cross_entropy_grad,
        "rms_norm": lambda x, w: rms_norm.LigerRMSNormFunction.apply(x, w, RMS_EPS),
        "layer_norm": lambda x, w, b: layer_norm.LigerLayerNormFunction.apply(x, w, b, LAYER_EPS),
        "rms_norm_bwd": rms_norm_backward,
        "layer_norm_bwd": lambda dy, x, w, mean, rstd: layer_norm.layer_norm_backward(dy, x, w, w, mean, rstd),
    }
    return functions.get(workload.name)


def _quack(workload: Workload) -> Function | None:
    cross_entropy, norms, softmax = (
        importlib.import_module(f"quack.{name}") for name in ("cross_entropy", "rmsnorm", "softmax")
    )
    widened: dict[int, Tensor] = {}

    def wide(vector: Tensor) -> Tensor:
        """Its layer norm takes fp32 weights. They are converted once, outside the timed calls."""
        if id(vector) not in widened:
            widened[id(vector)] = vector.float()
        return widened[id(vector)]

    functions: dict[str, Function] = {
        "softmax": softmax.softmax_fwd,
        "softmax_bwd": softmax.softmax_bwd,
        "cross_entropy_grad": lambda x, target: cross_entropy.cross_entropy_fwd(x, target, return_dx=True),
        "rms_norm": lambda x, w: norms.rmsnorm_fwd(x, w, eps=RMS_EPS)[0],
        "layer_norm": lambda x, w, b: norms.layernorm_fwd(x, wide(w), wide(b), eps=LAYER_EPS),
        "rms_norm_bwd": lambda dy, x, w, rstd: norms.rmsnorm_bwd(x, w, dy, rstd),
        "layer_norm_bwd": lambda dy, x, w, mean, rstd: norms.layernorm_bwd(x, wide(w), dy, rstd, mean),
    }
    return functions.get(workload.name)


# Each peer's package, and what gives its function for a workload, or None if it has none.
_PEERS: dict[str, tuple[str, Callable[[Workload], Function | None]]] = {
    "eager": ("torch", _eager),
    "torch.compile": ("triton", _compiled),
    "Liger": ("liger_kernel", _liger),
    "QuACK": ("quack", _quack),
}


def installed() -> dict[str, Callable[[Workload], Function | None]]:
    return {name: peer for name, (package, peer) in _PEERS.items() if importlib.util.find_spec(package)}
