"""Windows, groups and reduced products in plain PyTorch, for `redsched-bench --beyond`."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

NODES, GRAPHS, TOKENS, CLUSTERS, BINS = 2**18, 4096, 8192, 64, 256  # how many groups the formulas have


def max_pool_stem(x: Tensor) -> Tensor:
    return functional.max_pool2d(functional.relu(x), kernel_size=3, stride=2, padding=1)


def max_pool_stride_1(x: Tensor) -> Tensor:
    return functional.max_pool2d(x, kernel_size=5, stride=1, padding=2)


def average_pool_mixer(x: Tensor) -> Tensor:
    return functional.avg_pool2d(x, kernel_size=3, stride=1, padding=1, count_include_pad=False) - x


def norm_then_pool_3d(x: Tensor) -> Tensor:
    return functional.max_pool3d(functional.relu(functional.instance_norm(x)), kernel_size=2)


def causal_conv_silu(x: Tensor, taps: Tensor) -> Tensor:
    channels, width = taps.shape
    convolved = functional.conv1d(x.mT, taps.unsqueeze(1), padding=width - 1, groups=channels)
    return functional.silu(convolved[:, :, : x.shape[1]]).mT


def rolling_variance(x: Tensor) -> Tensor:
    return torch.var(x.unfold(1, 20, 1), 2)


def _group_sums(values: Tensor, ids: Tensor, count: int) -> Tensor:
    return torch.index_add(values.new_zeros((count, *values.shape[1:])), 0, ids, values)


def _group_means(rows: Tensor, ids: Tensor, count: int) -> Tensor:
    return _group_sums(rows, ids, count) / _group_sums(rows.new_ones((len(ids), 1)), ids, count).clamp_min(1)


def segment_sum(x: Tensor, offsets: Tensor) -> Tensor:
    return torch.segment_reduce(x, "sum", offsets=offsets, unsafe=True)


def edge_softmax(scores: Tensor, nodes: Tensor) -> Tensor:
    places, empty = nodes.unsqueeze(1).expand(scores.shape), scores.new_zeros((NODES, scores.shape[1]))
    peaks = torch.scatter_reduce(empty, 0, places, scores.detach(), "amax", include_self=False)
    weights = torch.exp(scores - peaks[nodes])
    return weights / _group_sums(weights, nodes, NODES)[nodes]


def neighbour_mean(features: Tensor, sources: Tensor, nodes: Tensor) -> Tensor:
    return _group_means(features[sources], nodes, len(features))


def graph_norm(x: Tensor, graphs: Tensor) -> Tensor:
    centred = x - _group_means(x, graphs, GRAPHS)[graphs]
    return centred * (_group_means(centred * centred, graphs, GRAPHS) + 1e-5).rsqrt()[graphs]


def expert_combine(outputs: Tensor, weights: Tensor, tokens: Tensor) -> Tensor:
    return _group_sums(outputs * weights.unsqueeze(1), tokens, TOKENS)


def centroid_update(points: Tensor, clusters: Tensor) -> Tensor:
    return _group_sums(points, clusters, CLUSTERS)


def histogram(x: Tensor) -> Tensor:
    bins = torch.clamp(32 * x + BINS // 2, 0, BINS - 1).to(torch.int64)
    return _group_sums(torch.ones_like(bins, dtype=torch.int32), bins, BINS)


def position_bias(scores: Tensor, table: Tensor, buckets: Tensor) -> Tensor:
    return torch.softmax(_wide(scores) + table[buckets].movedim(-1, 0), -1).type_as(scores)


def _wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _similarities(a: Tensor, b: Tensor) -> Tensor:
    return _wide(functional.linear(a, b))


def _distances(a: Tensor, b: Tensor) -> Tensor:
    """Squared distances, less the squared length of each row of `a`, which changes no order within a row."""
    return _wide(b).square().sum(1) - 2 * _similarities(a, b)


def nearest_centroid(points: Tensor, centroids: Tensor) -> Tensor:
    return torch.argmin(_distances(points, centroids), 1)


def nearest_neighbours(queries: Tensor, points: Tensor) -> Tensor:
    return torch.topk(_distances(queries, points), 10, largest=False)[1]


def sinkhorn_step(sources: Tensor, targets: Tensor, potential: Tensor) -> Tensor:
    return torch.logsumexp(potential - _distances(sources, targets) / 0.1, 1)


def late_interaction(queries: Tensor, documents: Tensor) -> Tensor:
    return _wide(torch.einsum("aik,bjk->abij", queries, documents).amax(3)).sum(2)


def kernel_product(targets: Tensor, sources: Tensor, values: Tensor) -> Tensor:
    squares = _wide(targets).square().sum(1, keepdim=True) + _distances(targets, sources)
    return torch.exp(-squares).type_as(values) @ values


def info_nce(images: Tensor, texts: Tensor) -> Tensor:
    logits, matches = 20 * _similarities(images, texts), 20 * (_wide(images) * _wide(texts)).sum(1)
    return torch.mean(torch.logsumexp(logits, 0) + torch.logsumexp(logits, 1) - 2 * matches) / 2


def sigmoid_loss(images: Tensor, texts: Tensor) -> Tensor:
    numbers = torch.arange(len(images), device=images.device)
    signs = torch.where(numbers.unsqueeze(1) == numbers, 1, -1)
    return -functional.logsigmoid(signs * (10 * _similarities(images, texts) - 10)).sum() / len(images)


def token_logprobs(hidden: Tensor, weight: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
    logs = torch.log_softmax(_similarities(hidden, weight), 1)
    return torch.gather(logs, 1, tokens.unsqueeze(1)).squeeze(1), -torch.sum(logs.exp() * logs, 1)
