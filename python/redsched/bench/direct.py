"""Fusions that are called directly, beside a peer if there is one: groups, small steps, top-k and products."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import redsched as rs
from redsched.bench import beyond_formulas
from redsched.bench.beyond_fusions import FUSIONS, segment_sum
from redsched.bench.ways import Way, error, trained

_CHECKED_ROWS = 64  # where all rows are too many for float64


def _normal(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda")


def _segments(length: int, count: int, crowded: float = 0) -> tuple[Tensor, Tensor]:
    """Sorted ids and their offsets. `crowded` is the share of the elements that one segment has."""
    ids = torch.randint(count, (length,), device="cuda")
    ids[: int(crowded * length)] = count // 3
    return ids.sort().values, torch.nn.functional.pad(ids.bincount(minlength=count).cumsum(0), (1, 0))


def _totals(x: Tensor, ids: Tensor, count: int) -> Tensor:
    return x.new_zeros(count, *x.shape[1:]).index_add(0, ids, x)


def _segment_sums(shape: tuple[int, ...], count: int, crowded: float = 0) -> Iterator[Way]:
    x, (ids, offsets) = _normal(*shape), _segments(shape[0], count, crowded)
    call = partial(rs.fusion(segment_sum), x, offsets)
    got = call()
    yield Way("a fusion", call, x.nbytes + offsets.nbytes + got.nbytes, error([got], [_totals(x.double(), ids, count)]))


def _segment_softmaxes(shape: tuple[int, ...], count: int) -> Iterator[Way]:
    x, upstream, (ids, offsets) = _normal(*shape), _normal(*shape), _segments(shape[0], count)
    fusion = rs.fusion(lambda x, offsets: rs.ops.softmax(x, 0, by=rs.segments(offsets)))
    want = x.double().exp() / _totals(x.double().exp(), ids, count)[ids]
    yield Way("forward", partial(fusion, x, offsets), 2 * x.nbytes, error([fusion(x, offsets)], [want]))
    step = trained(lambda x: fusion(x, offsets), x, upstream=upstream)
    gradient = want * (upstream - _totals(want * upstream, ids, count)[ids])
    yield Way("with its gradient", step, 5 * x.nbytes, error(step(), [gradient]))


@rs.fusion
def _append(packed: Any, weight: Any, cos: Any, sin: Any, slots: Any, keys: Any, values: Any) -> Any:
    def rotated(x: Any) -> Any:
        a, b = rs.split(rs.ops.rms_norm(x, weight)[0], 2, -1)
        c, s = cos[:, None], sin[:, None]
        return rs.concatenate([a * c - b * s, b * c + a * s], -1).astype(x.dtype)

    q, k, v = rs.split(packed.reshape(-1, 48, 128), [32, 40], 1)
    places = slots // 16, slots % 16
    return rotated(q), keys.at[places].set(rotated(k), mode="drop"), values.at[places].set(v, mode="drop")


def _cache_writes(tokens: int, pages: int) -> Iterator[Way]:
    packed, weight = _normal(tokens, 48, 128, dtype=torch.bfloat16), _normal(128, dtype=torch.bfloat16)
    cos, sin, slots = _normal(tokens, 64), _normal(tokens, 64), torch.randperm(16 * pages, device="cuda")[:tokens]
    keys, values = (packed.new_zeros(pages, 16, 8, 128) for _ in range(2))
    call = partial(_append, packed.flatten(1), weight, cos, sin, slots, keys, values, out=(None, keys, values))
    got = torch.cat([call()[0], keys.flatten(0, 1)[slots], values.flatten(0, 1)[slots]], 1)
    a, b = torch.rms_norm(packed[:, :40].double(), (128,), weight.double(), 1e-6).chunk(2, -1)
    rotated = torch.cat([a * cos[:, None] - b * sin[:, None], b * cos[:, None] + a * sin[:, None]], -1)
    yield Way("a fusion", call, error=error([got], [torch.cat([rotated, packed[:, 40:]], 1)]))


def _chained_norms(count: int) -> Iterator[Way]:
    """Their launches overlap, so it is the wall clock that tells their time."""
    x, fusion = _normal(8, 4096, dtype=torch.bfloat16), rs.fusion(lambda x, weight: rs.ops.rms_norm(x, weight)[0])
    for dtype in (torch.bfloat16, torch.float32):
        weight, graph = (1 + _normal(4096) / count).to(dtype), torch.cuda.CUDAGraph()
        got, want = fusion(x, weight), torch.rms_norm(x.double(), (4096,), weight.double(), 1e-6)
        with torch.cuda.graph(graph):
            last = x
            for _ in range(count):
                last = fusion(last, weight)
        yield Way(f"a CUDA graph, with a weight of {dtype}", graph.replay, error=error([got], [want]), calls=50)


def _gather_gradients(rows: int, width: int) -> Iterator[Way]:
    fusion = rs.fusion(lambda x, chosen: rs.take_along_axis(rs.ops.log_softmax(x), chosen, -1))
    x = _normal(rows, width, dtype=torch.bfloat16).requires_grad_()
    for count in (1, 64):
        chosen = torch.randint(width, (rows, count), device="cuda")
        picked, few = fusion(x, chosen), x[:_CHECKED_ROWS].double()
        step = partial(torch.autograd.grad, picked, x, torch.ones_like(picked), retain_graph=True)
        want = torch.autograd.grad(few.log_softmax(-1).gather(-1, chosen[:_CHECKED_ROWS]).sum(), few)
        yield Way(f"{count} of each row", step, 2 * x.nbytes, error(step(), want))


def _top(shape: tuple[int, int], k: int, dtype: torch.dtype, ordered: bool = True) -> Iterator[Way]:
    x = _normal(*shape, dtype=dtype)
    call = partial(rs.fusion(lambda x: rs.topk(x, k, sorted=ordered)), x)
    got = x.gather(-1, call()[1]).sort(descending=True).values
    yield Way("a fusion", call, x.nbytes, error([got], [x.topk(k).values]))
    yield Way("torch.topk", partial(x.topk, k, sorted=ordered), x.nbytes)


def _few_vectors(rows: int, depth: int) -> Iterator[Way]:
    fusion = rs.fusion(lambda x, gain, weight: rs.ops.rms_norm(x, gain)[0].astype(x.dtype) @ weight.T)
    gain, weight = _normal(depth, dtype=torch.bfloat16), _normal(rows, depth, dtype=torch.bfloat16)
    for count in (1, 2, 4, 8, 16):
        x = _normal(count, depth, dtype=torch.bfloat16)
        call = partial(fusion, x, gain, weight)
        want = torch.rms_norm(x.double(), (depth,), gain.double(), 1e-6) @ weight.double().T
        yield Way(f"{count}, a fusion", call, weight.nbytes, error([call()], [want]))
        yield Way(f"{count}, cuBLAS's product alone", partial(torch.mm, x, weight.T), weight.nbytes)


def _cubed_inverse(square: Any) -> Any:
    inverse = torch.rsqrt(square) if isinstance(square, Tensor) else rs.rsqrt(square)
    return inverse * inverse * inverse


def _plain_forces(places: Any, sources: Any, masses: Any) -> Any:
    steps = sources[None] - places[:, None]
    return (steps * (masses * _cubed_inverse((steps * steps).sum(-1) + 0.01))[..., None]).sum(1)


def _forces_by_component(places: Any, sources: Any, masses: Any) -> Any:
    x, y, z = (sources[None, :, axis] - places[:, None, axis] for axis in range(3))
    pull = masses * _cubed_inverse(x * x + y * y + z * z + 0.01)
    return tuple((step * pull).sum(1) for step in (x, y, z))


def _forces(bodies: int) -> Iterator[Way]:
    places, masses = _normal(bodies, 3), _normal(bodies).abs()
    want = _plain_forces(places[:_CHECKED_ROWS].double(), places.double(), masses.double())
    plain, split = (partial(rs.fusion(each), places, places, masses) for each in (_plain_forces, _forces_by_component))
    yield Way("written plainly", plain, error=error([plain()], [want]))
    yield Way("by component", split, error=error([torch.stack(split(), 1)], [want]))


def _many_points(count: int) -> Iterator[Way]:
    """A Sinkhorn step with its gradients. The error is that of the first sources' gradient."""
    sources, targets = (torch.nn.functional.normalize(_normal(count, 64)).bfloat16() for _ in range(2))
    potential, plain = _normal(count), beyond_formulas.sinkhorn_step
    few = trained(lambda x: plain(x, targets.double(), potential.double()).sum(), sources[:_CHECKED_ROWS].double())()
    for name, function in {
        "a fusion": FUSIONS["sinkhorn_step"],
        "the backend": torch.compile(plain, backend="redsched"),
    }.items():
        step = trained(function, sources, targets, potential, upstream=torch.ones_like(potential))
        yield Way(name, step, error=error(step()[:1], few), calls=1)


CASES: dict[str, Callable[[], Iterator[Way]]] = {
    "segment sum 2^21x128 into 2^15": partial(_segment_sums, (2**21, 128), 2**15),
    "segment sum 2^21x128 into 2^15, a quarter in one": partial(_segment_sums, (2**21, 128), 2**15, 0.25),
    "segment sum 2^26 into 2^20": partial(_segment_sums, (2**26,), 2**20),
    "segment softmax 2^23x8 in 2^18": partial(_segment_softmaxes, (2**23, 8), 2**18),
    "norms, RoPE and cache writes of 8 tokens": partial(_cache_writes, 8, 4096),
    "200 RMS norms of 8x4096 in a chain": partial(_chained_norms, 200),
    "gradient of gathered log-probabilities 2048x151936": partial(_gather_gradients, 2048, 151936),
    "top 10 of 8192x65536 bfloat16": partial(_top, (8192, 65536), 10, torch.bfloat16),
    "top 512 of 4096x65536 bfloat16": partial(_top, (4096, 65536), 512, torch.bfloat16),
    "top 1024 of 64x131072 float32": partial(_top, (64, 131072), 1024, torch.float32),
    "top 2048 of 64x131072 float32, unsorted": partial(_top, (64, 131072), 2048, torch.float32, False),
    "top 50 of 8x151936 float32": partial(_top, (8, 151936), 50, torch.float32),
    "norm and 14336x4096 times few vectors": partial(_few_vectors, 14336, 4096),
    "forces between 32768 bodies": partial(_forces, 32768),
    "Sinkhorn step and gradients of 2^20 points": partial(_many_points, 2**20),
}
