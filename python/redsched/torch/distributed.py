"""Cross-entropy of logits that are sharded by vocabulary. It is an ordinary fusion of a sharded tensor."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, distributed

import redsched as rs
from redsched.errors import at_user
from redsched.ops.checks import is_on
from redsched.ops.losses import OPTIONS, CrossEntropy, Statistics
from redsched.passes.ranks.cuts import Cut
from redsched.torch import library, loss_operators, ranks, sharded
from redsched.torch.loss_operators import Options


@rs.fusion(static="dtype", optional=OPTIONS)
def _loss(
    x: Any,
    target: Any,
    weight: Any,
    reduction: str,
    dtype: torch.dtype,
    ignore_index: int,
    label_smoothing: float,
    z_loss: float,
    softcap: float,
) -> Any:
    """No total along the classes waits for the maximum, so all share one exchange."""
    formulas = CrossEntropy.of(x, target, weight, ignore_index, label_smoothing, z_loss, softcap)
    z = formulas.logits(x)
    peak, smoothed = rs.stop_gradient(z.max(-1, keepdims=True)), None
    if is_on(label_smoothing):
        mass = x.shape[-1] if weight is None else formulas.weight.sum()
        smoothed = (formulas.weight * z).sum(-1, keepdims=True) - peak * mass
    total, picked = rs.exp(z - peak).sum(-1, keepdims=True), rs.take_along_axis(z, formulas.label) - peak
    losses = formulas.loss(Statistics(peak, total, picked, smoothed))
    if reduction == "mean":
        count = loss_operators.census(target, weight, x.shape[-1], ignore_index, z.dtype, None)[0]
        return (losses.sum() / count).astype(dtype)
    return (losses.sum() if reduction == "sum" else losses).astype(dtype)


def is_sharded_by_class(x: Any) -> bool:
    """Whether x is a DTensor matrix whose columns are sharded."""
    return ranks.is_dtensor(x) and x.dim() == 2 and _has_sharded_last_axis(x)


def _has_sharded_last_axis(x: Any) -> bool:
    return ranks.is_cut_plainly(x) and any(each.is_shard(x.dim() - 1) or each.is_shard(-1) for each in x.placements)


@torch._disable_dynamo  # which, unlike torch.compiler.disable, does not import the compiler
def vocab_parallel_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    *,
    group: Any = None,
    shard_sizes: tuple[int, ...] | list[int] | None = None,
    z_loss: float = 0.0,
    softcap: float | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """`cross_entropy` over the last axis, of which each rank of `group` has one piece, in the order of the ranks.

    Every rank passes the same target and whole class weights, and gets the same loss. `shard_sizes` lists each rank's
    classes; without it they are exchanged first, which waits for the device. A DTensor brings its own mesh and
    sizes, may be sharded by rows too, and gives a DTensor.
    """
    _check(input, target, reduction, label_smoothing)
    is_dtensor = ranks.is_dtensor(input)
    if is_dtensor and not _has_sharded_last_axis(input):
        raise _refusal(f"a DTensor must be sharded along its last axis, not placed as {input.placements}")
    widths = input.shape[-1:] if is_dtensor else _widths(input, group, shard_sizes)
    if weight is not None and weight.shape != (sum(widths),):
        raise _refusal(f"weight must hold all {sum(widths)} classes on every rank, not {list(weight.shape)}")
    if weight is not None and weight.requires_grad and torch.is_grad_enabled():
        raise _refusal("the class weights get no gradient, as in PyTorch; pass weight.detach()")
    target, weight = ranks.as_plain(target), ranks.as_plain(weight)
    loss_operators.checked_count(target, None, sum(widths), ignore_index, torch.float32)
    options = Options(ignore_index, float(label_smoothing), float(z_loss), float(softcap or 0))
    rest = target, weight, reduction, dtype or library.result_type("nll_loss", input), *options
    if is_dtensor:
        return _loss(input, *rest)
    cuts = (Cut(input.dim() - 1, (0,), widths),)
    return sharded.call_on_pieces(_loss, ranks.Ranks(group), input, cuts, (input, *rest))


def _refusal(cause: str) -> rs.ArgumentError:
    return rs.ArgumentError(at_user(f"vocab_parallel_cross_entropy: {cause}"))


def _check(x: Tensor, target: Tensor, reduction: str, label_smoothing: float) -> None:
    if not distributed.is_initialized():
        raise _refusal("there is no process group; call torch.distributed.init_process_group first")
    if not library.runs_on(x.device):
        raise _refusal(f"the logits are on {x.device}; put them on a GPU of sm_80 or later, or set REDSCHED_SIMULATE=1")
    if not x.dim() or x.dtype not in library.FLOATS or target.shape != x.shape[:-1] or target.is_floating_point():
        given = f"{target.dtype}{list(target.shape)} for {x.dtype}{list(x.shape)}"
        raise _refusal(f"target must hold one class index for each row of floating logits, and is {given}")
    if not loss_operators.are_usual(reduction, label_smoothing):
        raise _refusal("reduction is 'none', 'sum' or 'mean', and label_smoothing lies between 0 and 1")


def _widths(x: Tensor, group: Any, given: tuple[int, ...] | list[int] | None) -> tuple[int, ...]:
    ranks, rank = distributed.get_world_size(group), distributed.get_rank(group)
    if given is None:
        gathered = x.new_empty(ranks, 1, dtype=torch.int64)
        distributed.all_gather(list(gathered.unbind()), gathered.new_full((1,), x.shape[-1]), group)
        given = gathered[:, 0].tolist()
    if len(given) != ranks or given[rank] != x.shape[-1] or not sum(given):
        raise _refusal(f"shard_sizes is {list(given)}, but rank {rank} of {ranks} has {x.shape[-1]} classes")
    return tuple(given)
