"""Sampling, routing and scans as fusions: on random logits, on awkward ones, and at other widths and types."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

import redsched as rs
from redsched.bench.ways import Way, error

# Each makes its rows from random ones.
_ROWS: dict[str, Callable[[Tensor], Tensor]] = {
    "random": lambda x: x,
    "constant": torch.zeros_like,
    "sorted": lambda x: x.sort().values,
    "masked": lambda x: x.masked_fill(x < x.topk(5).values[:, -1:], -torch.inf),
    "tied": torch.round,
}


@rs.fusion
def cumsum(x: Any) -> Any:
    return x.cumsum(-1)


@rs.fusion
def softmax_cumsum(x: Any) -> Any:
    return rs.ops.softmax(x).cumsum(-1)


@rs.fusion
def top_k_mask(x: Any) -> Any:
    return rs.ops.softmax(rs.where(x < rs.cutoff(x, 50, keepdims=True), -torch.inf, x))


def _probabilities(x: Tensor, k: int = 0, p: float = 1.0) -> Tensor:
    if k:
        return x.masked_fill(x < x.topk(k).values[:, -1:], -torch.inf).softmax(-1)
    falling = x.sort(descending=True).values
    crossing = (falling.softmax(-1).cumsum(-1) < p).sum(-1, keepdim=True).clamp(max=x.shape[-1] - 1)
    return x.masked_fill(x < falling.gather(-1, crossing), -torch.inf).softmax(-1)


@dataclass(frozen=True)
class _Selection:
    fusion: rs.Fusion
    options: dict[str, Any]
    plain: Callable[..., Tensor]  # its first result in float64, or for a draw the probabilities
    shape: tuple[int, int] = (256, 151936)
    dtype: torch.dtype = torch.float32
    rows: str = "random"

    def __str__(self) -> str:
        options = ", ".join(f"{name}={value}" for name, value in self.options.items() if name != "seed")
        kind = f"{self.shape[0]}x{self.shape[1]} {str(self.dtype).removeprefix('torch.')}"
        return f"{vars(self.fusion)['__name__']}({options}) {kind} {self.rows}"

    def ways(self) -> Iterator[Way]:
        """The error of draws is how many have no probability."""
        x = _ROWS[self.rows](torch.randn(self.shape, device="cuda") * 4).to(self.dtype)
        call = partial(self.fusion, x, **self.options)
        got, *_ = results = tree_leaves(call())
        want = self.plain(x.double())
        wrong = error([got], [want]) if got.is_floating_point() else float((want.gather(-1, got[:, None]) == 0).sum())
        yield Way("a fusion", call, sum(each.nbytes for each in (x, *results)), wrong)


_FILTERS = [
    _Selection(rs.ops.top_k_top_p, {"p": 0.9}, partial(_probabilities, p=0.9)),
    _Selection(rs.ops.top_k_top_p, {"k": 50}, partial(_probabilities, k=50)),
    _Selection(rs.ops.sample, {"seed": 1}, _probabilities),
    _Selection(rs.ops.sample, {"seed": 1, "p": 0.9}, partial(_probabilities, p=0.9)),
]
_ROUTE = _Selection(rs.ops.route, {"k": 8}, lambda x: x.topk(8).values.softmax(-1), (65536, 256))
CASES = [
    *_FILTERS,
    replace(_FILTERS[-1], shape=(8, 151936)),
    _ROUTE,
    replace(_ROUTE, shape=(32, 256)),
    _Selection(cumsum, {}, lambda x: x.cumsum(-1), (8192, 8192)),
    _Selection(softmax_cumsum, {}, lambda x: x.softmax(-1).cumsum(-1)),
    _Selection(top_k_mask, {}, partial(_probabilities, k=50)),
    *(replace(case, rows=rows) for case in (*_FILTERS, _ROUTE) for rows in list(_ROWS)[1:]),
    *(replace(case, dtype=torch.bfloat16) for case in _FILTERS),
    *(replace(case, shape=(256, width)) for case in _FILTERS for width in (32000, 50257, 262144)),
]
