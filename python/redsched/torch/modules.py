"""Modules that derive from PyTorch's, so that they take its arguments and load its state dicts."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from redsched.torch.losses import cross_entropy
from redsched.torch.norms import layer_norm, rms_norm
from redsched.torch.softmaxes import log_softmax, softmax


class Softmax(nn.Softmax):
    """`torch.nn.Softmax` on redsched's kernels."""

    def forward(self, input: Tensor) -> Tensor:
        return softmax(input, self.dim, _stacklevel=5)


class LogSoftmax(nn.LogSoftmax):
    """`torch.nn.LogSoftmax` on redsched's kernels."""

    def forward(self, input: Tensor) -> Tensor:
        return log_softmax(input, self.dim, _stacklevel=5)


class CrossEntropyLoss(nn.CrossEntropyLoss):
    """`torch.nn.CrossEntropyLoss` on redsched's kernels. It also takes the keywords of `cross_entropy`."""

    def __init__(
        self,
        *args: Any,
        z_loss: float = 0.0,
        softcap: float | None = None,
        dtype: torch.dtype | None = None,
        inplace: bool = False,
        grad_in_forward: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.z_loss, self.softcap, self.loss_dtype = z_loss, softcap, dtype
        self.inplace, self.grad_in_forward = inplace, grad_in_forward

    def forward(self, input: Tensor, target: Tensor, *, divisor: float | Tensor | None = None) -> Tensor:
        return cross_entropy(
            input,
            target,
            self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
            z_loss=self.z_loss,
            softcap=self.softcap,
            dtype=self.loss_dtype,
            inplace=self.inplace,
            grad_in_forward=self.grad_in_forward,
            divisor=divisor,
        )


class _Norm(nn.Module):
    """Adds `weight_offset` and `residual_dtype`. The weight starts so that the scale is 1."""

    def __init__(
        self, *args: Any, weight_offset: float = 0.0, residual_dtype: torch.dtype | None = None, **kwargs: Any
    ) -> None:
        self.weight_offset, self.residual_dtype = weight_offset, residual_dtype
        super().__init__(*args, **kwargs)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.weight is not None:
            nn.init.constant_(self.weight, 1 - self.weight_offset)

    def _keywords(self, residual: Tensor | None) -> dict[str, Any]:
        dtype = None if residual is None else self.residual_dtype
        return {"residual": residual, "residual_dtype": dtype, "weight_offset": self.weight_offset}


class RMSNorm(_Norm, nn.RMSNorm):
    """`torch.nn.RMSNorm` on redsched's kernels. It also takes `weight_offset`, and a `residual` in each call."""

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Any:
        return rms_norm(x, self.normalized_shape, self.weight, self.eps, **self._keywords(residual))


class LayerNorm(_Norm, nn.LayerNorm):
    """`torch.nn.LayerNorm` on redsched's kernels. It also takes `weight_offset`, and a `residual` in each call."""

    def forward(self, input: Tensor, residual: Tensor | None = None) -> Any:
        return layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps, **self._keywords(residual))
