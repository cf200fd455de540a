"""The cases of `redsched-bench --graphs`: plain PyTorch code, with the sizes that it has in real models."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from redsched.bench import graph_blocks as blocks
from redsched.bench import graph_formulas as formulas


@dataclass(frozen=True)
class Input:
    """A random tensor. Floats are normal with deviation `scale`, and integers lie below it. `finish` may change it."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    scale: int = 1
    memory_format: torch.memory_format = torch.contiguous_format
    finish: Callable[[Tensor], Tensor] = lambda values: values

    def make(self, device: str) -> Tensor:
        if not self.dtype.is_floating_point:
            return torch.randint(self.scale, self.shape, device=device)
        values = torch.randn(self.shape, dtype=self.dtype, device=device).mul_(self.scale)
        return self.finish(values.contiguous(memory_format=self.memory_format))


def bf16(*shape: int) -> Input:
    return Input(shape, torch.bfloat16)


def fp32(*shape: int, scale: int = 1) -> Input:
    return Input(shape, torch.float32, scale)


def nhwc(*shape: int) -> Input:
    return Input(shape, torch.bfloat16, memory_format=torch.channels_last)


def indices(*shape: int, below: int) -> Input:
    return Input(shape, torch.int64, below)


@dataclass(frozen=True)
class GraphCase:
    name: str
    function: Callable[..., Any]  # for a block, this takes nothing and makes the module
    inputs: tuple[Input, ...]
    kind: str  # such as "small" or "block"; the summary has a mean for each
    trains: bool = False  # whether the backward pass is run too

    def __str__(self) -> str:
        return f"{self.name} with backward" if self.trains else self.name

    @property
    def is_random(self) -> bool:
        """Whether the function draws random numbers, so that two implementations cannot be compared."""
        return self.function in (formulas.dropout_add_norm, formulas.gumbel_argmax)

    def build(self, device: str) -> tuple[Callable[..., Any], list[Tensor]]:
        """The function or module, and its inputs. They are the same each time."""
        torch.manual_seed(0)
        function = blocks.for_training(self.function(), device) if self.kind == "block" else self.function
        return function, [each.make(device) for each in self.inputs]


def _forward(name: str, *inputs: Input, function: Any = None, kind: str = "small") -> list[GraphCase]:
    return [GraphCase(name, function or getattr(formulas, name), inputs, kind)]


def _trained(name: str, *inputs: Input, function: Any = None) -> list[GraphCase]:
    (case,) = _forward(name, *inputs, function=function)
    return [case, replace(case, trains=True)]


def _awkward(name: str, *inputs: Input, function: Any = None, trains: bool = False) -> GraphCase:
    return GraphCase(name, function or getattr(formulas, name), inputs, "awkward", trains)


def _block(name: str, make: Callable[[], Any], *inputs: Input) -> list[GraphCase]:
    return [GraphCase(name, make, inputs, "block", trains=True)]


_QWEN, _LLAMA = 151936, 128256  # the sizes of two vocabularies
_LOGITS, _LOSS = fp32(256, _QWEN), formulas.widened_cross_entropy
_IMAGES = Input((64, 64, 126, 126), torch.float32, memory_format=torch.channels_last)
_MASK = replace(bf16(8192, 32768), finish=lambda x: x > 0)

CASES = [
    *_trained("group_norm_silu", bf16(32, 320, 64, 64), bf16(320), bf16(320)),
    *_trained("group_norm_silu_nhwc", nhwc(32, 320, 64, 64), bf16(320), bf16(320), function=formulas.group_norm_silu),
    *_trained("batch_norm_relu", bf16(256, 64, 56, 56), fp32(64), fp32(64)),
    *_trained("batch_norm_relu_nhwc", nhwc(256, 256, 28, 28), fp32(256), fp32(256), function=formulas.batch_norm_relu),
    *_trained("channels_first_norm", bf16(128, 96, 56, 56), bf16(96), bf16(96)),
    *_trained("ada_layer_norm", bf16(32, 1024, 1152), bf16(32, 1152), bf16(32, 1152)),
    *_trained("dropout_add_norm", bf16(64, 512, 1024), bf16(64, 512, 1024), bf16(1024), bf16(1024)),
    *_trained("llama_rms_norm", bf16(8, 2048, 4096), bf16(4096)),
    *_trained("qk_norm_rope", bf16(8192, 32, 128), bf16(128), bf16(8192, 128), bf16(8192, 128)),
    *_forward("add_norm_fp8", bf16(8192, 7168), bf16(8192, 7168), bf16(7168)),
    *_forward("silu_mul_fp8_blocks", bf16(8192, 28672)),
    *_trained("causal_softmax", bf16(8, 16, 1024, 1024)),
    *_forward("moe_route", fp32(65536, 256), kind="selection"),
    *_forward("top_k_mask", _LOGITS, kind="selection"),
    *_forward("top_p", fp32(256, _QWEN, scale=4), kind="selection"),
    *_forward("gumbel_argmax", _LOGITS),
    *_forward("cumsum_rows", fp32(8192, 8192), function=lambda x: x.cumsum(-1), kind="selection"),
    *_forward("softmax_cumsum", _LOGITS, function=lambda x: x.softmax(-1).cumsum(-1), kind="selection"),
    *_trained("cosine", *[bf16(65536, 1024)] * 2, function=lambda a, b: functional.cosine_similarity(a, b, -1)),
    *_trained("jsd", bf16(2048, _LLAMA), bf16(2048, _LLAMA)),
    *_trained("grpo", bf16(4, 512, _QWEN), indices(4, 512, below=_QWEN), fp32(4, 512), fp32(4, 1)),
    *_trained("hf_cross_entropy", bf16(4096, _LLAMA), indices(4096, below=_LLAMA), function=_LOSS),
    *_trained("pixel_cross_entropy", bf16(16, 21, 512, 512), indices(16, 512, 512, below=21), function=_LOSS),
    *_trained("masked_mean_pool", bf16(256, 512, 1024), indices(256, below=512)),
    *_trained("bias_gelu", bf16(8192, 16384), bf16(16384), function=lambda x, bias: functional.gelu(x + bias)),
    *_trained("mse", bf16(64, 16, 256, 256), bf16(64, 16, 256, 256)),
    *_forward("row_and_column_amax", bf16(16384, 7168), function=lambda x: (x.abs().amax(0), x.abs().amax(1))),
    *_forward("tall_var_mean", fp32(10_000_000, 7), function=lambda x: torch.var_mean(x, 0)),
    *_trained("unit_vectors", fp32(20_000_000, 3), function=lambda x: functional.normalize(x, dim=-1)),
    *_forward("nearest_centre", fp32(2_000_000, 8), fp32(64, 8)),
    *_forward("softmax_axis_0", bf16(8192, 16384), function=lambda x: x.softmax(0)),
    *_forward("int8_rows", bf16(8192, 7168)),
    *_forward("merge_splits", bf16(4096, 8, 32, 128), fp32(4096, 8, 32)),
    *_forward("prefix_logsumexp", fp32(2048, 32768), indices(2048, below=2048)),
    *_forward("kernel_density", fp32(16384, 3), fp32(16384, 3)),
    _awkward("transposing_batch_norm", _IMAGES, fp32(64), fp32(64)),
    _awkward("transposing_group_norm", _IMAGES, fp32(64), fp32(64)),
    _awkward("cumsum_short_middle", fp32(64, 49, 3072), function=lambda x: functional.gelu(x).cumsum(1)),
    _awkward("cumsum_long_middle", fp32(256, 2048, 80), function=lambda x: x.cumsum(1)),
    _awkward("masked_cumsum", fp32(8192, 32768), _MASK, function=lambda x, mask: (x * mask).cumsum(-1)),
    _awkward("norm_of_huge_groups", fp32(8, 64, 512, 512), function=lambda x: functional.group_norm(x, 8)),
    _awkward("tall_batch_norm", fp32(100000, 300), fp32(300), fp32(300), function=formulas.batch_norm_relu),
    _awkward("weight_norm_down", fp32(14336, 4096), fp32(4096)),
    _awkward("softmax_with_sinks", bf16(8, 32, 1024, 1024), bf16(32)),
    _awkward("first_norm_of_vit", fp32(128, 196, 768), fp32(2, 768), fp32(198, 768), *[fp32(768)] * 2, trains=True),
    _awkward("maximum_of_gelu", bf16(16384, 3072), function=lambda x: functional.gelu(x).amax(-1)),
    _awkward("softmax_of_dots", fp32(8192, 64), fp32(8192, 256, 64)),
    *_block("block_dit", lambda: blocks.TransformerBlock(1152, 16), bf16(32, 256, 1152), bf16(32, 1152)),
    *_block("block_vit", lambda: blocks.TransformerBlock(768, 12), bf16(64, 197, 768)),
    *_block("block_resnet", lambda: blocks.resnet_block(256, 64), nhwc(64, 256, 56, 56)),
    *_block("block_unet", lambda: blocks.unet_block(320), nhwc(16, 320, 64, 64)),
]
