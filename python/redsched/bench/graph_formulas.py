"""Reductions written in plain PyTorch, as they appear in models. Given float64, each computes in float64 throughout."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

Pair = tuple[Tensor, Tensor]
EPS = 1e-6
FP8_MAX = 448


def widened(x: Tensor) -> Tensor:
    return x if x.dtype == torch.float64 else x.float()


def _positions(x: Tensor) -> Tensor:
    return torch.arange(x.shape[1], device=x.device)


def group_norm_silu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.silu(functional.group_norm(x, 32, weight, bias))


def batch_norm_relu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.batch_norm(x, None, None, weight, bias, training=True).relu()


def channels_first_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    centred = widened(x) - widened(x).mean(1, keepdim=True)
    normal = centred * torch.rsqrt(centred.pow(2).mean(1, keepdim=True) + EPS)
    return normal.to(x.dtype) * weight[:, None, None] + bias[:, None, None]


def modulated_norm(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return functional.layer_norm(x, x.shape[-1:]) * (1 + scale) + shift


def ada_layer_norm(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return modulated_norm(x, scale[:, None], shift[:, None])


def dropout_add_norm(x: Tensor, residual: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.layer_norm(functional.dropout(x, 0.1) + residual, weight.shape, weight, bias)


def llama_rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    wide = widened(x)
    return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + EPS)).to(x.dtype) * weight


def qk_norm_rope(heads: Tensor, weight: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    normal = llama_rms_norm(heads, weight)
    first, second = normal.chunk(2, -1)
    return normal * cos[:, None] + torch.cat([-second, first], -1) * sin[:, None]


def _fp8_rows(x: Tensor) -> Pair:
    scale = widened(x.abs().amax(-1, keepdim=True)).clamp(min=EPS) / FP8_MAX
    return (x / scale).clamp(-FP8_MAX, FP8_MAX).to(torch.float8_e4m3fn), scale


def add_norm_fp8(x: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, ...]:
    return *_fp8_rows(llama_rms_norm(x + residual, weight)), x + residual


def silu_mul_fp8_blocks(x: Tensor) -> Pair:
    gate, value = x.chunk(2, -1)
    return _fp8_rows((functional.silu(gate) * value).unflatten(-1, (-1, 128)))


def int8_rows(x: Tensor) -> Pair:
    scale = widened(x.abs().amax(-1, keepdim=True)) / 127
    return (x / scale).round().clamp(-127, 127).to(torch.int8), scale


def causal_softmax(scores: Tensor) -> Tensor:
    visible = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril()
    return (scores * 0.125).masked_fill(~visible, -torch.inf).softmax(-1)


def moe_route(logits: Tensor) -> Pair:
    shares, experts = logits.softmax(-1).topk(8, -1)
    return shares / shares.sum(-1, keepdim=True), experts


def top_k_mask(logits: Tensor) -> Tensor:
    least = logits.topk(50, -1).values[:, -1:]
    return logits.masked_fill(logits < least, -torch.inf).softmax(-1)


def top_p(logits: Tensor) -> Tensor:
    ranked, tokens = logits.softmax(-1).sort(-1, descending=True)
    kept = ranked.masked_fill(ranked.cumsum(-1) - ranked > 0.9, 0)
    return torch.zeros_like(kept).scatter(-1, tokens, kept / kept.sum(-1, keepdim=True))


def gumbel_argmax(logits: Tensor) -> Tensor:
    return (logits / 0.8 - torch.log(-torch.log(torch.rand_like(logits)))).argmax(-1)


def jsd(student: Tensor, teacher: Tensor) -> Tensor:
    """The Jensen-Shannon divergence of two sets of logits."""
    log_p, log_q = widened(student).log_softmax(-1), widened(teacher.detach()).log_softmax(-1)
    log_mean = torch.log((log_p.exp() + log_q.exp()) / 2)
    return ((log_p.exp() * (log_p - log_mean) + log_q.exp() * (log_q - log_mean)).sum(-1) / 2).mean()


def grpo(logits: Tensor, tokens: Tensor, old: Tensor, advantage: Tensor) -> Tensor:
    """A clipped policy-gradient loss with an entropy term. Adding 12 brings the ratios of random inputs near 1."""
    log_p, advantage = (widened(logits) / 0.7).log_softmax(-1), advantage.detach()
    ratio = (log_p.gather(-1, tokens[..., None])[..., 0] - old.detach() + 12).exp()
    gain = torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
    return -(gain - 0.01 * (log_p.exp() * log_p).sum(-1)).mean()


def widened_cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    return functional.cross_entropy(widened(logits), target)


def mse(prediction: Tensor, target: Tensor) -> Tensor:
    return functional.mse_loss(widened(prediction), widened(target.detach()))


def masked_mean_pool(x: Tensor, last: Tensor) -> Tensor:
    """The mean of each sequence up to its last token."""
    lengths = last[:, None] + 1
    return (x * (_positions(x) < lengths)[..., None]).sum(1) / lengths


def prefix_logsumexp(x: Tensor, last: Tensor) -> Tensor:
    return x.masked_fill(_positions(x) > last[:, None], -torch.inf).logsumexp(-1)


def merge_splits(values: Tensor, logsumexps: Tensor) -> Pair:
    """Joins the partial results of attention that was split along its keys."""
    return (values * logsumexps.softmax(1)[..., None]).sum(1).to(values.dtype), logsumexps.logsumexp(1)


def _squared_distances(points: Tensor, centres: Tensor) -> Tensor:
    return (points[:, None] - centres).pow(2).sum(-1)


def nearest_centre(points: Tensor, centres: Tensor) -> Tensor:
    return _squared_distances(points, centres).argmin(-1)


def kernel_density(points: Tensor, samples: Tensor) -> Tensor:
    return (-_squared_distances(points, samples) / 2).exp().mean(-1)


def transposing_batch_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.batch_norm(x, None, None, weight, bias, training=True).contiguous()


def transposing_group_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.group_norm(functional.gelu(x), 8, weight, bias).contiguous()


def weight_norm_down(direction: Tensor, gain: Tensor) -> Tensor:
    return direction * (gain / direction.norm(dim=0))


def softmax_with_sinks(scores: Tensor, sinks: Tensor) -> Tensor:
    joined = torch.cat([scores, sinks[:, None, None].expand(*scores.shape[:-1], 1)], -1)
    return joined.softmax(-1)[..., :-1].contiguous()


def first_norm_of_vit(patches: Tensor, tokens: Tensor, positions: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    x = torch.cat([*(token.expand(len(patches), 1, -1) for token in tokens), patches], 1) + positions
    return functional.layer_norm(x, weight.shape, weight, bias)


def softmax_of_dots(queries: Tensor, keys: Tensor) -> Tensor:
    return (queries[:, None] * keys).sum(-1).softmax(-1)
