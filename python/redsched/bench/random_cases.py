"""The cases of `redsched-bench --random`: ordinary reductions that nobody has tuned for, each drawn from a seed."""

from __future__ import annotations

import math
import random
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from redsched.bench.graph_formulas import widened

Axes = tuple[int, ...]
LEAST_BYTES, MOST_BYTES = 16e6, 400e6  # of the input


@dataclass(frozen=True)
class _Family:
    """A kind of data. Whatever is listed twice is drawn twice as often."""

    extents: tuple[tuple[int, ...], ...]  # the choices for each axis
    axes: tuple[Axes, ...]
    layouts: tuple[str, ...]
    norms: tuple[str, ...]


# A seed names the same case in every release, so the order of these tables and of the draws stays as it is.
_ROW_LAYOUTS = "dense", "dense", "dense", "transposed", "sliced"
_IMAGES = _Family(  # they are square, so the last extent counts twice
    (
        (8, 16, 32, 64, 128, 256),
        (3, 16, 24, 32, 40, 64, 96, 128, 192, 256, 320, 512, 960),
        (7, 14, 19, 28, 32, 56, 64, 112, 126, 224, 256),
    ),
    ((1,), (2, 3), (0, 2, 3), (1, 2, 3)),
    ("dense", "channels_last"),
    ("batch_norm", "instance_norm", "group_norm"),
)
_TOKENS = _Family(
    (
        (2, 4, 8, 16, 32, 64, 256),
        (49, 77, 128, 197, 512, 1000, 1500, 2048, 4096),
        (48, 64, 80, 128, 300, 384, 768, 1024, 1536, 3072, 5120),
    ),
    ((-1,), (-1,), (-2,), (0, 1)),
    _ROW_LAYOUTS,
    ("layer_norm",),
)
_MATRICES = _Family(
    (
        (100, 1000, 4096, 20000, 65536, 300_000, 2_000_000),
        (5, 10, 21, 100, 256, 777, 1000, 4096, 10000, 32768, 100_000),
    ),
    ((-1,), (-1,), (-2,), (0,)),
    _ROW_LAYOUTS,
    ("layer_norm",),
)


def _standardise(x: Tensor, axes: Axes) -> Tensor:
    centred = x - torch.mean(x, axes, keepdim=True)
    return centred * (torch.var(x, axes, keepdim=True) + 1e-5).rsqrt()


_ELEMENTWISE: dict[str, Callable[[Tensor], Tensor]] = {
    "plain": lambda x: x,
    "gelu": functional.gelu,
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "silu": functional.silu,
    "square": lambda x: x * x,
    "tanh": torch.tanh,
}
_BEFORE = "plain", "gelu", "sigmoid", "masked", "square", "plain"
_AFTER = "plain", "relu", "silu", "tanh", "plain"
_OVER_AXES: dict[str, Callable[[Tensor, Axes], Tensor]] = {
    "sum": torch.sum,
    "mean": torch.mean,
    "var": torch.var,
    "logsumexp": torch.logsumexp,
    "centre": lambda x, axes: x - x.mean(axes, keepdim=True),
    "unit": lambda x, axes: x * ((x**2).mean(axes, keepdim=True) + 1e-6).rsqrt(),
    "standardise": _standardise,
}
_ALONG_AN_AXIS: dict[str, Callable[[Tensor, int], Tensor]] = {
    "softmax": torch.softmax,
    "log_softmax": torch.log_softmax,
    "cumsum": torch.cumsum,
    "amax": torch.amax,
}
_NORMS: dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    "batch_norm": lambda x, w, b: functional.batch_norm(x, None, None, widened(w), widened(b), training=True),
    "group_norm": lambda x, w, b: functional.group_norm(x, math.gcd(8, x.shape[1]), w, b),
    "instance_norm": lambda x, w, b: functional.instance_norm(x, None, None, w, b),
    "layer_norm": lambda x, w, b: functional.layer_norm(x, x.shape[-1:], w, b),
}


@dataclass(frozen=True)
class RandomCase:
    """Elementwise work, a reduction or a norm, and more elementwise work."""

    seed: int
    before: str
    operation: str
    axes: Axes  # none for a norm
    after: str
    shape: tuple[int, ...]
    layout: str
    dtype: torch.dtype
    trains: bool

    def __str__(self) -> str:
        steps = f"{self.before}>{self.operation}{list(self.axes) or ''}>{self.after}".replace(" ", "")
        data = f"{'x'.join(map(str, self.shape))} {self.layout} {str(self.dtype).removeprefix('torch.')}"
        return f"{self.seed}: {steps} {data}" + (", trained" if self.trains else "")

    def _compute(self, x: Tensor, *others: Tensor) -> Tensor:
        x = x * others[-1] if self.before == "masked" else _ELEMENTWISE[self.before](x)
        if self.operation in _NORMS:
            y = _NORMS[self.operation](x, others[0], others[1])
        elif self.operation in _ALONG_AN_AXIS:
            y = _ALONG_AN_AXIS[self.operation](x, self.axes[0])
        else:
            y = _OVER_AXES[self.operation](x, self.axes)
        return _ELEMENTWISE[self.after](y)

    def build(self, device: str) -> tuple[Callable[..., Tensor], list[Tensor]]:
        """The function and its inputs: x, then a norm's weight and bias, then a mask. They are the same each time."""
        torch.manual_seed(self.seed)
        width = self.shape[-1]
        x = torch.randn(*self.shape[:-1], 2 * width if self.layout == "sliced" else width, device=device)
        x = x.to(self.dtype)[..., :width]
        if self.layout == "channels_last":
            x = x.contiguous(memory_format=torch.channels_last)
        elif self.layout == "transposed":
            x = x.transpose(-1, -2).contiguous().transpose(-1, -2)
        inputs = [x]
        if self.operation in _NORMS:
            features = self.shape[1] if self.operation in _IMAGES.norms else width
            inputs += [torch.randn(features, dtype=self.dtype, device=device) for _ in ("weight", "bias")]
        if self.before == "masked":
            inputs.append(x > -1)
        return self._compute, inputs


def draw(seed: int) -> RandomCase:
    """Returns the case of a seed."""
    choose = random.Random(seed).choice
    dtype = choose([torch.bfloat16, torch.float32])
    family = choose([_IMAGES, _IMAGES, _TOKENS, _TOKENS, _MATRICES])
    while True:
        shape = [choose(extents) for extents in family.extents]
        if family is _IMAGES:
            shape.append(shape[-1])
        if LEAST_BYTES < math.prod(shape) * dtype.itemsize < MOST_BYTES:
            break
    layout, operation = choose(family.layouts), choose([*_OVER_AXES, *_ALONG_AN_AXIS, *family.norms * 3])
    before, after, trains, axes = choose(_BEFORE), choose(_AFTER), choose([False, True]), choose(family.axes)
    if operation in _NORMS:
        axes = ()
    elif operation in _ALONG_AN_AXIS:
        axes = axes[-1:]
    return RandomCase(seed, before, operation, axes, after, tuple(shape), layout, dtype, trains)
