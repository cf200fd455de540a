"""The workloads: their shapes, their inputs, and what each computes, in redsched and in plain PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import redsched as rs
from redsched.bench.graph_formulas import widened

RMS_EPS, LAYER_EPS = 1e-6, 1e-5


@dataclass(frozen=True)
class Workload:
    name: str
    matrices: int  # read or written, each counted once
    inputs: tuple[str, ...]  # keys of _INPUTS, then of _STATISTICS
    plain: Callable[..., Any]  # for eager PyTorch and torch.compile, and on float64 the reference
    fusion: rs.Fusion
    across_rows: tuple[int, ...] = ()  # the results that are sums over all rows


@dataclass(frozen=True)
class Case:
    workload: Workload
    rows: int
    width: int
    dtype: str

    def __str__(self) -> str:
        return f"{self.workload.name} {self.rows}x{self.width} {self.dtype}"

    @property
    def bytes(self) -> int:
        return self.workload.matrices * self.rows * self.width * int(getattr(torch, self.dtype).itemsize)

    def make_inputs(self) -> list[Tensor]:
        made = [_INPUTS[kind](self) for kind in self.workload.inputs if kind in _INPUTS]
        return made + [_STATISTICS[kind](widened(made[1])) for kind in self.workload.inputs if kind in _STATISTICS]


def _normal(case: Case, *shape: int) -> Tensor:
    return torch.randn(shape, dtype=getattr(torch, case.dtype), device="cuda")


_INPUTS: dict[str, Callable[[Case], Tensor]] = {
    "matrix": lambda case: _normal(case, case.rows, case.width),
    "vector": lambda case: _normal(case, case.width),
    "probabilities": lambda case: _normal(case, case.rows, case.width).softmax(-1),
    "labels": lambda case: torch.randint(case.width, (case.rows,), device="cuda"),
}


# Of x, which in a backward pass is the second input.
_STATISTICS: dict[str, Callable[[Tensor], Tensor]] = {
    "mean": lambda x: x.mean(-1),
    "rstd": lambda x: (x.var(-1, correction=0) + LAYER_EPS).rsqrt(),
    "inverse_rms": lambda x: (x.square().mean(-1) + RMS_EPS).rsqrt(),
}


def _rms_norm_backward(dy: Tensor, x: Tensor, weight: Tensor, rstd: Tensor) -> tuple[Tensor, Tensor]:
    normal, pull = widened(x) * rstd[:, None], widened(dy) * weight
    dx = (pull - normal * (pull * normal).mean(-1, keepdim=True)) * rstd[:, None]
    return dx.to(x.dtype), (dy * normal).sum(0).to(weight.dtype)


def _layer_norm_backward(dy: Tensor, x: Tensor, weight: Tensor, mean: Tensor, rstd: Tensor) -> tuple[Tensor, ...]:
    normal, pull = (widened(x) - mean[:, None]) * rstd[:, None], widened(dy) * weight
    dx = (pull - pull.mean(-1, keepdim=True) - normal * (pull * normal).mean(-1, keepdim=True)) * rstd[:, None]
    return dx.to(x.dtype), (dy * normal).sum(0).to(weight.dtype), widened(dy).sum(0).to(weight.dtype)


def _softmax_backward(dy: Tensor, y: Tensor) -> Tensor:
    return torch.ops.aten._softmax_backward_data(dy, y, -1, y.dtype)


def _cross_entropy_grad(x: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    z = widened(x)
    normaliser = z.logsumexp(-1, keepdim=True)
    hot = torch.arange(x.shape[-1], device=x.device) == target[:, None]
    return (normaliser - z.gather(-1, target[:, None]))[:, 0], ((z - normaliser).exp() - hot.to(z.dtype)).to(x.dtype)


def _entropy(x: Tensor) -> Tensor:
    logp = widened(x).log_softmax(-1)
    return -(logp.exp() * logp).sum(-1)


def _kl_grad(student: Tensor, teacher: Tensor) -> tuple[Tensor, Tensor]:
    logq, logp = widened(student).log_softmax(-1), widened(teacher).log_softmax(-1)
    return (logp.exp() * (logp - logq)).sum(-1), (logq.exp() - logp.exp()).to(student.dtype)


@rs.fusion
def entropy(logits: Any, temperature: float = 1.0) -> Any:
    z = logits.astype(rs.float32) / temperature
    z = z - rs.max(z, axis=-1, keepdims=True)
    logp = z - rs.log(rs.sum(rs.exp(z), axis=-1, keepdims=True))
    return -rs.sum(rs.exp(logp) * logp, axis=-1)


@rs.fusion
def kl_grad(student: Any, teacher: Any) -> Any:
    logq, logp = rs.ops.log_softmax(student.astype(rs.float32)), rs.ops.log_softmax(teacher.astype(rs.float32))
    return rs.sum(rs.exp(logp) * (logp - logq), axis=-1), (rs.exp(logq) - rs.exp(logp)).astype(student.dtype)


@rs.fusion
def sum_inner(x: Any) -> Any:
    return rs.sum(x, axis=-1)


@rs.fusion
def sum_outer(x: Any) -> Any:
    return rs.sum(x, axis=0)


@rs.fusion
def sum_all(x: Any) -> Any:
    return rs.sum(x)


_WORKLOADS = (
    Workload("sum_inner", 1, ("matrix",), lambda x: x.sum(-1), sum_inner),
    Workload("sum_outer", 1, ("matrix",), lambda x: x.sum(0), sum_outer, across_rows=(0,)),
    Workload("sum_all", 1, ("matrix",), lambda x: x.sum(), sum_all, across_rows=(0,)),
    Workload("softmax", 2, ("matrix",), lambda x: x.softmax(-1), rs.ops.softmax),
    Workload("softmax_bwd", 3, ("matrix", "probabilities"), _softmax_backward, rs.ops.softmax_backward),
    Workload("cross_entropy_grad", 2, ("matrix", "labels"), _cross_entropy_grad, rs.ops.cross_entropy_with_grad),
    Workload(
        "rms_norm", 2, ("matrix", "vector"), lambda x, w: functional.rms_norm(x, w.shape, w, RMS_EPS), rs.ops.rms_norm
    ),
    Workload(
        "layer_norm",
        2,
        ("matrix", "vector", "vector"),
        lambda x, w, b: functional.layer_norm(x, w.shape, w, b, LAYER_EPS),
        rs.ops.layer_norm,
    ),
    Workload(
        "rms_norm_bwd",
        3,
        ("matrix", "matrix", "vector", "inverse_rms"),
        _rms_norm_backward,
        rs.ops.rms_norm_backward,
        across_rows=(1,),
    ),
    Workload(
        "layer_norm_bwd",
        3,
        ("matrix", "matrix", "vector", "mean", "rstd"),
        _layer_norm_backward,
        rs.ops.layer_norm_backward,
        across_rows=(1, 2),
    ),
    Workload("entropy", 1, ("matrix",), _entropy, entropy),
    Workload("kl_grad", 3, ("matrix", "matrix"), _kl_grad, kl_grad),
)
WORKLOADS = {workload.name: workload for workload in _WORKLOADS}

_TABLE = """
    sum_inner 8192x4096 float32, sum_inner 8192x131072 float32, sum_inner 8192x8192 bfloat16,
    sum_inner 8192x262144 bfloat16, sum_outer 16384x4096 bfloat16, sum_all 16384x8192 float32,
    softmax 262144x256 bfloat16, softmax 32768x4096 bfloat16, softmax 8192x32768 bfloat16, softmax 8192x50257 bfloat16,
    softmax 4096x131072 bfloat16, softmax 4096x262144 bfloat16, softmax 4096x131072 float32, softmax 16x128256 float32,
    softmax 256x4000000 bfloat16,
    softmax_bwd 4096x131072 bfloat16,
    cross_entropy_grad 8192x32000 bfloat16, cross_entropy_grad 8192x50257 bfloat16,
    cross_entropy_grad 8192x128256 bfloat16, cross_entropy_grad 8192x151936 bfloat16,
    cross_entropy_grad 8192x262144 bfloat16,
    rms_norm 32768x4096 bfloat16, rms_norm 8192x65536 bfloat16, rms_norm 64x8192 bfloat16,
    layer_norm 65536x768 bfloat16, layer_norm 16384x16384 bfloat16,
    rms_norm_bwd 16384x1024 bfloat16, rms_norm_bwd 16384x4096 bfloat16, rms_norm_bwd 16384x8192 bfloat16,
    rms_norm_bwd 16384x23040 bfloat16, rms_norm_bwd 16384x32768 bfloat16,
    layer_norm_bwd 16384x768 bfloat16, layer_norm_bwd 16384x4096 bfloat16, layer_norm_bwd 16384x8192 bfloat16,
    layer_norm_bwd 16384x23040 bfloat16, layer_norm_bwd 16384x32768 bfloat16,
    entropy 4096x151936 bfloat16, kl_grad 4096x128256 bfloat16
"""


def parse_case(text: str) -> Case:
    """Reads "softmax 4096x131072 bfloat16"."""
    try:
        name, shape, dtype = text.split()
        rows, width = map(int, shape.split("x"))
        if min(rows, width) > 0 and getattr(torch, dtype).is_floating_point:
            return Case(WORKLOADS[name], rows, width, dtype)
    except (ValueError, KeyError, AttributeError):
        pass
    example = "softmax 4096x131072 bfloat16"
    raise rs.ArgumentError(f"'{text}' is not a case such as '{example}'; the workloads are {', '.join(WORKLOADS)}")


TABLE = [parse_case(text) for text in _TABLE.split(",")]
TRAINING = [parse_case(f"cross_entropy_grad 8192x{width} bfloat16") for width in (128256, 50257)]

# Powers of two, their odd neighbours, and widths of well-known models.
_WIDTHS = (
    *(64, 65, 96, 127, 128, 200, 256, 257, 384, 511, 512, 768, 1000, 1024, 1025, 1536, 2047, 2048, 2560, 3001, 4096),
    *(4097, 5120, 7168, 8191, 8192, 8200, 12288, 16384, 16385, 20000, 24576, 32000, 32768, 32769, 40960, 50257, 65536),
    *(65537, 81920, 100352, 128256, 131072, 131073, 151936, 200019, 262143, 262144),
)
SWEEP = [
    Case(WORKLOADS[name], 2**28 // width, width, dtype)
    for name in ("softmax", "cross_entropy_grad", "rms_norm", "layer_norm_bwd")
    for dtype in ("bfloat16", "float32")
    for width in _WIDTHS
]
