"""The grouped cases of `redsched-bench --beyond` as fusions, which can say that their ids are sorted."""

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


_ALL = (segment_sum, edge_softmax, neighbour_mean, graph_norm, expert_combine, centroid_update, histogram)
FUSIONS = {function.__name__: rs.fusion(function) for function in _ALL}  # by the name of the case's formula
