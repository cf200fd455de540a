"""The cases of `redsched-bench --beyond`: reductions over windows, over groups and of products."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from redsched.bench import beyond_formulas as formulas
from redsched.bench.graph_cases import GraphCase, Input, bf16, fp32, indices, nhwc


def _crowded(*shape: int, groups: int, then: Callable[[Tensor], Tensor] = lambda ids: ids) -> Input:
    """Ids in no order. Low ones are the most frequent, as the degrees of a graph's nodes fall off."""

    def draw(x: Tensor) -> Tensor:
        return then((groups * torch.rand_like(x).square()).to(torch.int64).clamp_max(groups - 1))

    return replace(fp32(*shape), finish=draw)


def _sorted(length: int, groups: int) -> Input:
    return _crowded(length, groups=groups, then=lambda ids: torch.sort(ids)[0])


def _offsets(length: int, groups: int) -> Input:
    def starts(ids: Tensor) -> Tensor:
        return torch.searchsorted(torch.sort(ids)[0], torch.arange(groups + 1, device=ids.device))

    return _crowded(length, groups=groups, then=starts)


def _directions(*shape: int) -> Input:
    return replace(fp32(*shape), finish=lambda x: functional.normalize(x, dim=-1).bfloat16())


def _cases(kind: str, forward: dict[str, list[Input]], trained: dict[str, list[Input]]) -> list[GraphCase]:
    cases = []
    for name, inputs in (forward | trained).items():
        case = GraphCase(name, getattr(formulas, name.removesuffix("_scalars")), tuple(inputs), kind)
        cases += [case, replace(case, trains=True)] if name in trained else [case]
    return cases


_VOCABULARY = 151936
_EIGHT_EACH = replace(fp32(8 * formulas.TOKENS), finish=lambda x: x.argsort() // 8)

CASES = [
    *_cases(
        "window",
        {"max_pool_stride_1": [bf16(64, 256, 80, 80)], "rolling_variance": [fp32(4096, 16384)]},
        {
            "max_pool_stem": [nhwc(128, 64, 112, 112)],
            "average_pool_mixer": [nhwc(128, 128, 56, 56)],
            "norm_then_pool_3d": [bf16(4, 32, 96, 96, 96)],
            "causal_conv_silu": [bf16(8, 4096, 4096), bf16(4096, 4)],
        },
    ),
    *_cases(
        "group",
        {
            "segment_sum": [fp32(2**20, 128), _offsets(2**20, 2**15)],
            "segment_sum_scalars": [fp32(2**26), _offsets(2**26, 2**20)],
            "centroid_update": [fp32(2**20, 128), _crowded(2**20, groups=formulas.CLUSTERS)],
            "histogram": [fp32(2**27)],
        },
        {
            "edge_softmax": [fp32(2**23, 8), _sorted(2**23, formulas.NODES)],
            "neighbour_mean": [fp32(2**17, 128), indices(2**21, below=2**17), _sorted(2**21, 2**17)],
            "graph_norm": [fp32(2**19, 256), _sorted(2**19, formulas.GRAPHS)],
            "expert_combine": [bf16(65536, 4096), bf16(65536), _EIGHT_EACH],
            "position_bias": [bf16(16, 12, 512, 512), fp32(32, 12), _crowded(512, 512, groups=32)],
        },
    ),
    *_cases(
        "product",
        {
            "nearest_centroid": [bf16(2**18, 128), bf16(4096, 128)],
            "nearest_neighbours": [bf16(4096, 128), bf16(2**18, 128)],
            "late_interaction": [_directions(64, 32, 128), _directions(2048, 256, 128)],
            "kernel_product": [_directions(32768, 32), _directions(32768, 32), bf16(32768, 16)],
            "token_logprobs": [
                bf16(8192, 1024),
                replace(bf16(_VOCABULARY, 1024), finish=lambda weight: weight / 32),
                indices(8192, below=_VOCABULARY),
            ],
        },
        {
            "sinkhorn_step": [_directions(32768, 64), _directions(32768, 64), fp32(32768)],
            "info_nce": [_directions(32768, 256), _directions(32768, 256)],
            "sigmoid_loss": [_directions(16384, 768), _directions(16384, 768)],
        },
    ),
]
