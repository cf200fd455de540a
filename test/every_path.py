"""Runs one small kernel of each kind on the GPU, against float64. Meant to be run under compute-sanitizer."""

import sys

import ml_dtypes
import numpy as np

import redsched as rs
from redsched.dtypes import as_dtype
from redsched.testing import accuracy


@rs.fusion
def normalise(x, weight, axis):
    terms = rs.exp(x.astype(rs.float32) - x.max(axis, keepdims=True))
    p = terms / terms.sum(axis, keepdims=True)
    return (p * weight).astype(x.dtype), (p * abs(x)).sum(axis), x.astype(rs.float32).var(axis)


@rs.fusion
def entropies(x, weight, axis):
    logs = rs.ops.log_softmax(x.astype(rs.float32), axis)
    return ((rs.exp(logs) * logs).sum(axis),)


@rs.fusion
def best_within(x, weight, axis):
    lengths = 100 + 1000 * rs.arange(x.shape[0])[:, None]
    return (rs.cutoff(rs.where(rs.arange(x.shape[1]) < lengths, x, -np.inf), 40),)


@rs.fusion
def block_scales(x, weight, axis):
    y = rs.ops.rms_norm(x, weight)[0].reshape(x.shape[0], -1, 128)
    return (rs.abs(y).max(axis),)


@rs.fusion
def both_ways(x, weight, axis):
    _, mean, rstd = rs.ops.layer_norm(x, None, None)
    return rs.ops.layer_norm_backward(x * x, x, weight, mean, rstd)


@rs.fusion
def transposed(x, weight, axis):
    return (rs.ops.softmax(x, -1),)


@rs.fusion
def turned(x, weight, axis):
    return ((x - x.max(axis)).T,)


@rs.fusion
def predicated(x, weight, axis):
    return (rs.when(weight[0] != 1, rs.ops.cross_entropy_with_grad(x, rs.arange(x.shape[0]))[1], x),)


@rs.fusion
def by_samples(x, weight, axis):
    z = x.astype(rs.float32)
    return (z - (z * weight).mean(axis, keepdims=True)).astype(x.dtype), (z * z).sum(1), z.sum((0, 1))


@rs.fusion
def causal(x, weight, axis):
    return (rs.ops.softmax(rs.where(rs.arange(x.shape[1]) <= rs.arange(x.shape[0])[:, None], x, -np.inf)),)


@rs.fusion
def rotated_and_dropped(x, weight, axis):
    first, second = rs.split(rs.ops.rms_norm(x, weight)[0], 2, axis)
    return (rs.where(rs.random_uniform(x.shape, 7) > 0.1, rs.concatenate([-second, first], axis), 0),)


@rs.fusion
def densities(x, weight, axis):
    return (rs.exp(-((x[:, None] - x[:200]).astype(rs.float32) ** 2).sum(axis)).mean(axis),)


@rs.fusion
def routed(x, weight, axis):
    return (rs.ops.softmax((x.astype(rs.float32)[:, None] * x[:4]).mean(axis)),)


@rs.fusion
def packed(x, weight, axis):
    y = rs.ops.rms_norm(x, weight)[0]
    return (y[:, ::2] * y[:, 1::2],)


@rs.fusion
def standardise(x, weight, axis):
    z = x.astype(rs.float32)
    return (((z - z.mean(axis)) * rs.rsqrt(z.var(axis)) * weight).astype(x.dtype),)


@rs.fusion
def running(x, weight, axis):
    z = x.astype(rs.float32)
    _, decayed = rs.scan(lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), (rs.sigmoid(z), z), (1.0, 0.0), axis)
    return rs.ops.softmax(z, axis).cumsum(axis), decayed, rs.cummax(z, axis, reverse=True)


@rs.fusion
def filtered(x, weight, axis):
    return (rs.ops.top_k_top_p(x, k=200, p=0.9),)


@rs.fusion
def best(x, weight, axis):
    return *rs.topk(x, 4, axis), *rs.topk(-x, 40, axis)


def _ids(x, count):
    """In no order, with one large group."""
    return (x[:, 0].astype(rs.float32) ** 2 * (count / 4)).astype(rs.int64).clip(0, count - 1)


@rs.fusion
def segmented(x, weight, axis):
    rows, z = x.shape[0], x.astype(rs.float32)
    parts = rs.segments(rs.minimum(rs.arange(40) * rs.arange(40) * rs.arange(40), rows))
    return z.sum(axis, by=parts), rs.ops.softmax(z, axis, by=parts), z.cumsum(axis, by=parts)


@rs.fusion
def grouped(x, weight, axis):
    return (x.astype(rs.float32).sum(axis, by=rs.groups(_ids(x, 500), 500)),)


@rs.fusion
def updated(x, weight, axis):
    counts = rs.zeros(64, rs.int32).at[_ids(x, 64)].add(1)
    return counts, x[:99].at[_ids(x, 99)].set(x), x.at[_ids(x, 9)[:8]].max(x[8:16])


@rs.fusion
def pooled(x, weight, axis):
    windows = rs.sliding_window_view(rs.pad(x, ((1, 1), (2, 2)), -np.inf), (3, 5))
    return windows.max((-2, -1)), windows[:, ::2, 1].max(-1).T


@rs.fusion
def paired(x, weight, axis):
    scores = (x @ x[8:].T).astype(rs.float32) / 8 - x[8:, 0]
    return rs.ops.logsumexp(scores), scores.argmin(axis)


@rs.fusion
def neighbours(x, weight, axis):
    return rs.topk(x[:20].astype(rs.float32) * 1.1 @ x.T, 3)


@rs.fusion
def smoothed(x, weight, axis):
    return (rs.exp((x @ x.T).astype(rs.float32) / 64).astype(x.dtype) @ x,)


PATHS = {
    "warp": (normalise, (37, 101), -1, ""),
    "spans, stages": (normalise, (20000, 257), -1, "stages=2,rows_per_block=2,threads=32,vector=8"),
    "block": (normalise, (5, 4099), -1, ""),
    "cluster, registers": (normalise, (5, 20001), -1, "cluster=5,tma=false"),
    "cluster, shared": (normalise, (5, 50257), -1, "cluster=16,memory=shared"),
    "cluster, stages": (normalise, (700, 3001), -1, "cluster=3,memory=shared,stages=2,threads=256"),
    "ring": (normalise, (3, 70007), -1, "cluster=2,memory=ring"),
    "streamed": (normalise, (3, 70007), -1, "cluster=0,memory=streamed"),
    "grid": (normalise, (5, 200001), -1, "spread=100"),
    "across rows, cluster": (normalise, (3000, 256), 0, "cluster=4"),
    "across rows, grid": (normalise, (9000, 16), 0, "spread=20"),
    "inner-outer, narrow": (both_ways, (3000, 203), -1, ""),
    "inner-outer, short stages": (both_ways, (9001, 768), -1, "threads=32,rows_per_block=4,stages=2"),
    "inner-outer, cluster": (both_ways, (300, 9001), -1, "cluster=3,cooperative=false"),
    "inner-outer, one kernel": (both_ways, (300, 8192), -1, "cluster=2,cooperative=true"),
    "inner-outer, shifted": (both_ways, (300, 9001), -1, "cooperative=false"),
    "inner-outer, shifted in registers": (both_ways, (3000, 1025), -1, ""),
    "inner-outer, out of step": (both_ways, (300, 1001), -1, "rows_per_block=2"),
    "transposed": (transposed, (1000, 256), 0, ""),
    "transposed through shared memory": (turned, (1000, 72), 0, "along=rows,threads=32,rows_per_block=8,run=8"),
    "short pieces": (normalise, (3, 70, 8, 4), (1, 3), ""),
    "predicated": (predicated, (300, 50257), -1, ""),
    "batch-invariant": (normalise, (5, 50257), -1, "batch_invariant=true"),
    "blocks of a row": (block_scales, (9, 7168), -1, ""),
    "partials for each group": (by_samples, (32, 512, 1024), -1, ""),
    "masked loads": (causal, (300, 1000), -1, ""),
    "joined and random": (rotated_and_dropped, (300, 128), -1, ""),
    "unrolled reduction": (densities, (3000, 3), -1, ""),
    "inner fold in a loop": (densities, (300, 40), -1, ""),
    "inner totals": (routed, (300, 1000), -1, ""),
    "packed store": (packed, (300, 1024), -1, ""),
    "many totals, backwards": (standardise, (9000, 128), 0, "spread=40,vector=8,threads=4,rows_per_block=16,unroll=4"),
    "scans, block": (running, (5, 4099), -1, ""),
    "scans, cluster": (running, (5, 20001), -1, "cluster=3"),
    "scans, grid": (running, (2, 50001), -1, "spread=20"),
    "scans, across rows": (running, (900, 64), 0, "cluster=2"),
    "scans, runs": (running, (900, 64), 0, "run=4,threads=16,unroll=8"),
    "cached in part": (standardise, (9000, 128), 0, "memory=cached,stages=2,cluster=2"),
    "searches, cluster": (filtered, (5, 50257), -1, ""),
    "searches, stages": (filtered, (700, 3001), -1, "cluster=2,memory=shared,stages=2"),
    "searches, cached": (best_within, (5, 5001), -1, ""),
    "moments": (entropies, (5, 50257), -1, ""),
    "top-k": (best, (20, 3001), -1, ""),
    "segments": (segmented, (3000, 8), 0, ""),
    "unsorted groups": (grouped, (3000, 8), 0, ""),
    "indexed stores": (updated, (3000, 8), 0, ""),
    "segments of single numbers": (segmented, (9001,), 0, ""),
    "windows": (pooled, (72, 96), -1, ""),
    "products, turns": (paired, (300, 64), -1, "rows_per_block=256,tile=64,stages=2"),
    "products, deep": (paired, (150, 200), -1, "rows_per_block=128,tile=32,memory=ring,depth=64,spread=2"),
    "products, own loads": (paired, (150, 40), -1, "tile=32,tma=false"),
    "products in float32": (neighbours, (200, 24), -1, "tile=16,spread=3"),
    "second product": (smoothed, (264, 32), -1, "rows_per_block=128,tile=128,unroll=2,spread=2"),
}


def case(name):
    """A path's fusion, its three arguments and its schedule."""
    (fusion, shape, axis, schedule), random = PATHS[name], np.random.default_rng(0)
    x, weight = (random.standard_normal(size).astype(ml_dtypes.bfloat16) for size in (shape, shape[-1]))
    return fusion, np.asfortranarray(x) if fusion is transposed else x, weight, axis, schedule


if __name__ == "__main__":
    for name in sys.argv[1:] or PATHS:
        fusion, x, weight, axis, schedule = case(name)
        kernel = fusion.compile(x, weight, axis, schedule=schedule)
        for got, want in zip(kernel(x, weight), kernel.reference(x, weight)):
            assert accuracy.relative_error(got, want) <= accuracy.tolerance(as_dtype(got.dtype)), name
        print(f"{name}: right on {rs.gpu_name() or 'the simulator'}")
