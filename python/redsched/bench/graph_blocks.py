"""Whole blocks of four kinds of model, in which reductions lie between matrix products and convolutions."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from redsched.bench.graph_formulas import modulated_norm


class TransformerBlock(nn.Module):
    """Attention and an MLP, each after a layer norm that is scaled and shifted, and each scaled before it is added.

    Those six vectors come from a condition, as in a diffusion transformer, or else are parameters.
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.to_qkv, self.from_heads = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        self.from_condition = nn.Linear(width, 6 * width)
        self.vectors = nn.ParameterList(torch.randn(width) / 4 for _ in range(6))

    def attend(self, x: Tensor) -> Tensor:
        query, key, value = self.to_qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        return self.from_heads(functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))

    def forward(self, x: Tensor, condition: Tensor | None = None) -> Tensor:
        if condition is None:
            vectors = list(self.vectors)
        else:
            vectors = self.from_condition(functional.silu(condition))[:, None].chunk(6, -1)
        for layer, (scale, shift, gate) in ((self.attend, vectors[:3]), (self.mlp, vectors[3:])):
            x = x + gate * layer(modulated_norm(x, scale, shift))
        return x


class ResidualBlock(nn.Module):
    def __init__(self, layers: list[nn.Module]) -> None:
        super().__init__()
        self.branch = nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        return (x + self.branch(x)).relu()


def resnet_block(channels: int, narrow: int) -> nn.Module:
    """A bottleneck: three convolutions, each with a batch norm."""
    layers: list[nn.Module] = []
    for before, after, size in ((channels, narrow, 1), (narrow, narrow, 3), (narrow, channels, 1)):
        layers += [nn.Conv2d(before, after, size, padding=size // 2, bias=False), nn.BatchNorm2d(after), nn.ReLU()]
    return ResidualBlock(layers[:-1])


def unet_block(channels: int) -> nn.Module:
    """Two convolutions, each after a group norm."""
    layers: list[nn.Module] = []
    for _ in range(2):
        layers += [nn.GroupNorm(32, channels), nn.SiLU(), nn.Conv2d(channels, channels, 3, padding=1)]
    return ResidualBlock(layers)


def for_training(block: nn.Module, device: str) -> nn.Module:
    """Moves a block to the device, in bfloat16 and channels-last. Batch norms stay in float32."""
    for layer in block.to(device, torch.bfloat16, memory_format=torch.channels_last).modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.float()
    return block
