"""The forward cases of `redsched-bench --graphs` once more, written as fusions, to set beside the backend's times."""

from __future__ import annotations

import math
from typing import Any

import redsched as rs
from redsched.bench.graph_formulas import EPS, FP8_MAX

FUSIONS: dict[str, rs.Fusion] = {}  # by the name of the case
_NORM_EPS = 1e-5  # PyTorch's default


def _case(function: Any) -> Any:
    FUSIONS[function.__name__] = rs.fusion(function)
    return function


def _standard(x: Any, axes: Any, eps: float = _NORM_EPS) -> Any:
    x = x.astype(rs.float32)
    return (x - x.mean(axes, keepdims=True)) * rs.rsqrt(x.var(axes, keepdims=True) + eps)


def _for_channels(x: Any, weight: Any, bias: Any) -> Any:
    return x * weight[:, None, None] + bias[:, None, None]


def _log_softmax(x: Any) -> Any:
    return rs.ops.log_softmax(x.astype(rs.float32))


def _fp8_rows(x: Any) -> Any:
    scale = rs.maximum(rs.abs(x).max(-1, keepdims=True).astype(rs.float32), EPS) / FP8_MAX
    return (x / scale).astype(rs.float8_e4m3fn), scale


def _squared_distances(points: Any, centres: Any) -> Any:
    return ((points[:, None] - centres) ** 2).sum(-1)


@_case
def group_norm_silu(x: Any, weight: Any, bias: Any) -> Any:
    y = _for_channels(_standard(x.reshape(x.shape[0], 32, -1), -1).reshape(x.shape), weight, bias)
    return (y * rs.sigmoid(y)).astype(x.dtype)


@_case
def batch_norm_relu(x: Any, weight: Any, bias: Any) -> Any:
    return rs.maximum(_for_channels(_standard(x, (0, 2, 3)), weight, bias), 0).astype(x.dtype)


@_case
def channels_first_norm(x: Any, weight: Any, bias: Any) -> Any:
    return _for_channels(_standard(x, 1, EPS), weight, bias).astype(x.dtype)


@_case
def ada_layer_norm(x: Any, scale: Any, shift: Any) -> Any:
    return (_standard(x, -1) * (1 + scale[:, None]) + shift[:, None]).astype(x.dtype)


@_case
def dropout_add_norm(x: Any, residual: Any, weight: Any, bias: Any) -> Any:
    dropped = rs.where(rs.random_uniform(x.shape, 1) > 0.1, x * (1 / 0.9), 0)
    return rs.ops.layer_norm(dropped + residual, weight, bias)[0]


@_case
def llama_rms_norm(x: Any, weight: Any) -> Any:
    return rs.ops.rms_norm(x, weight, EPS)[0]


@_case
def qk_norm_rope(heads: Any, weight: Any, cos: Any, sin: Any) -> Any:
    normal = llama_rms_norm(heads, weight)
    first, second = rs.split(normal, 2, -1)
    return normal * cos[:, None] + rs.concatenate([-second, first], -1) * sin[:, None]


@_case
def add_norm_fp8(x: Any, residual: Any, weight: Any) -> Any:
    return *_fp8_rows(llama_rms_norm(x + residual, weight)), x + residual


@_case
def silu_mul_fp8_blocks(x: Any) -> Any:
    gate, value = rs.split(x, 2, -1)
    return _fp8_rows((gate * rs.sigmoid(gate) * value).reshape(x.shape[0], -1, 128))


@_case
def causal_softmax(scores: Any) -> Any:
    visible = rs.arange(scores.shape[-1]) <= rs.arange(scores.shape[-2])[:, None]
    return rs.ops.softmax(rs.where(visible, scores * 0.125, -math.inf))


@_case
def gumbel_argmax(logits: Any) -> Any:
    return (logits / 0.8 - rs.log(-rs.log(rs.random_uniform(logits.shape, 1)))).argmax(-1)


@_case
def cosine(a: Any, b: Any) -> Any:
    return (a * b).sum(-1) / (rs.maximum(rs.sqrt((a * a).sum(-1)), 1e-8) * rs.maximum(rs.sqrt((b * b).sum(-1)), 1e-8))


@_case
def jsd(student: Any, teacher: Any) -> Any:
    log_p, log_q = _log_softmax(student), _log_softmax(teacher)
    log_mean = rs.log((rs.exp(log_p) + rs.exp(log_q)) / 2)
    return ((rs.exp(log_p) * (log_p - log_mean) + rs.exp(log_q) * (log_q - log_mean)).sum(-1) / 2).mean()


@_case
def hf_cross_entropy(logits: Any, target: Any) -> Any:
    return rs.ops.cross_entropy(logits, target).mean()


@_case
def pixel_cross_entropy(logits: Any, target: Any) -> Any:
    logits = logits.astype(rs.float32)
    return (rs.ops.logsumexp(logits, 1) - rs.take_along_axis(logits, target[:, None], 1)[:, 0]).mean()


@_case
def masked_mean_pool(x: Any, last: Any) -> Any:
    lengths = last[:, None] + 1
    return (x * (rs.arange(x.shape[1]) < lengths)[..., None]).sum(1) / lengths


@_case
def mse(prediction: Any, target: Any) -> Any:
    return ((prediction.astype(rs.float32) - target) ** 2).mean()


@_case
def row_and_column_amax(x: Any) -> Any:
    return rs.abs(x).max(0), rs.abs(x).max(1)


@_case
def tall_var_mean(x: Any) -> Any:
    return x.var(0, ddof=1), x.mean(0)


@_case
def unit_vectors(x: Any) -> Any:
    return x / rs.maximum(rs.sqrt((x * x).sum(-1, keepdims=True)), 1e-12)


@_case
def nearest_centre(points: Any, centres: Any) -> Any:
    return _squared_distances(points, centres).argmin(-1)


@_case
def softmax_axis_0(x: Any) -> Any:
    return rs.ops.softmax(x, 0)


@_case
def int8_rows(x: Any) -> Any:
    scale = rs.abs(x).max(-1, keepdims=True).astype(rs.float32) / 127
    return rs.rint(x / scale).clip(-127, 127).astype(rs.int8), scale


@_case
def merge_splits(values: Any, logsumexps: Any) -> Any:
    merged = (values * rs.ops.softmax(logsumexps, 1)[..., None]).sum(1)
    return merged.astype(values.dtype), rs.ops.logsumexp(logsumexps, 1)


@_case
def prefix_logsumexp(x: Any, last: Any) -> Any:
    return rs.ops.logsumexp(rs.where(rs.arange(x.shape[1]) > last[:, None], -math.inf, x))


@_case
def kernel_density(points: Any, samples: Any) -> Any:
    return rs.exp(-_squared_distances(points, samples) / 2).mean(-1)
