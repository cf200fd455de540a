"""The groups and the products of `redsched-bench --beyond` as fusions. Those can say that their ids are sorted."""

from __future__ import annotations

from typing import Any

import redsched as rs
from redsched.bench.beyond_formulas import BINS, CLUSTERS, GRAPHS, NODES, TOKENS


def segment_sum(x: Any, offsets: Any) -> Any:
    return x.sum(0, by=rs.segments(offsets))


def edge_softmax(scores: Any, nodes: Any) -> Any:
    return rs.ops.softmax(scores, 0, by=rs.groups(nodes, NODES, sorted=True))


def neighbour_mean(features: Any, sources: Any, nodes: Any) -> Any:
    edges = rs.groups(nodes, features.shape[0], sorted=True)
    degrees = rs.ones(nodes.shape, rs.float32).sum(0, by=edges)
    return features[sources].sum(0, by=edges) / rs.maximum(degrees, 1)[:, None]


def graph_norm(x: Any, graphs: Any) -> Any:
    nodes = rs.groups(graphs, GRAPHS, sorted=True)
    centred = x - x.mean(0, keepdims=True, by=nodes)
    return centred * rs.rsqrt((centred * centred).mean(0, keepdims=True, by=nodes) + 1e-5)


def expert_combine(outputs: Any, weights: Any, tokens: Any) -> Any:
    return (outputs * weights[:, None]).sum(0, by=rs.groups(tokens, TOKENS))


def centroid_update(points: Any, clusters: Any) -> Any:
    return points.sum(0, by=rs.groups(clusters, CLUSTERS))


def histogram(x: Any) -> Any:
    return rs.zeros(BINS, rs.int32).at[(32 * x + BINS // 2).clip(0, BINS - 1).astype(rs.int64)].add(1)


def _scores(a: Any, b: Any) -> Any:
    return (a @ b.T).astype(rs.float32)


def _squares(x: Any) -> Any:
    return (x.astype(rs.float32) ** 2).sum(1)


def _distances(a: Any, b: Any) -> Any:
    return _squares(b) - 2 * _scores(a, b)


def nearest_centroid(points: Any, centroids: Any) -> Any:
    return _distances(points, centroids).argmin(1)


def nearest_neighbours(queries: Any, points: Any) -> Any:
    return rs.topk(_distances(queries, points), 10, largest=False)[1]


def sinkhorn_step(sources: Any, targets: Any, potential: Any) -> Any:
    return rs.ops.logsumexp(potential - _distances(sources, targets) / 0.1)


def late_interaction(queries: Any, documents: Any) -> Any:
    return rs.einsum("aik,bjk->abij", queries, documents).max(3).astype(rs.float32).sum(2)


def kernel_product(targets: Any, sources: Any, values: Any) -> Any:
    return rs.exp(-_squares(targets)[:, None] - _distances(targets, sources)).astype(values.dtype) @ values


def info_nce(images: Any, texts: Any) -> Any:
    logits, matches = 20 * _scores(images, texts), 20 * (images.astype(rs.float32) * texts).sum(1)
    return (rs.ops.logsumexp(logits, 0) + rs.ops.logsumexp(logits, 1) - 2 * matches).mean() / 2


def sigmoid_loss(images: Any, texts: Any) -> Any:
    numbers, logits = rs.arange(images.shape[0]), 10 * _scores(images, texts) - 10
    margins = rs.where(numbers[:, None] == numbers, logits, -logits)
    return (rs.log1p(rs.exp(-abs(margins))) - rs.minimum(margins, 0)).sum() / images.shape[0]


def token_logprobs(hidden: Any, weight: Any, tokens: Any) -> Any:
    logs = rs.ops.log_softmax(_scores(hidden, weight))
    return rs.take_along_axis(logs, tokens[:, None], 1)[:, 0], -(rs.exp(logs) * logs).sum(1)


_ALL = (
    *(segment_sum, edge_softmax, neighbour_mean, graph_norm, expert_combine, centroid_update, histogram),
    *(nearest_centroid, nearest_neighbours, sinkhorn_step, late_interaction, kernel_product),
    *(info_nce, sigmoid_loss, token_logprobs),
)
FUSIONS = {function.__name__: rs.fusion(function) for function in _ALL}  # by the name of the case's formula
