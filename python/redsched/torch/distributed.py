"""Cross-entropy of logits that are sharded by vocabulary. Ranks exchange four numbers for each row."""

from __future__ import annotations

import math
import sys
from typing import Any

import torch
from torch import Tensor, distributed

import redsched as rs
from redsched.errors import at_user
from redsched.ops.checks import is_on
from redsched.ops.losses import OPTIONS, CrossEntropy, Statistics
from redsched.torch import library, loss_operators
from redsched.torch.loss_operators import Options


@rs.fusion(optional=OPTIONS)
def _shard_statistics(
    x: Any, target: Any, weight: Any, first: int, classes: int, label_smoothing: float, z_loss: float, softcap: float
) -> tuple[Any, ...]:
    """max(z); sum(exp(z - max)); z[target], or 0 if that is another shard's; sum(weight * (z - max))."""
    formulas = CrossEntropy(classes, x.dtype, target, weight, None, label_smoothing, z_loss, softcap)
    z, column = formulas.logits(x), formulas.label - first
    peak = z.max(-1, keepdims=True)
    total = rs.exp(z - peak).sum(-1, keepdims=True)
    picked = rs.where((column >= 0) & (column < x.shape[-1]), rs.take_along_axis(z, column), 0.0)
    smoothed = rs.broadcast_to(0.0, peak.shape)
    if is_on(label_smoothing):
        smoothed = (formulas.weights(x, first) * (z - peak)).sum(-1, keepdims=True)
    # A shard that is all -inf brings nothing to the sum, though alone it would be undefined.
    total, smoothed = (rs.where(peak == -math.inf, 0.0, each) for each in (total, smoothed))
    return tuple(each[..., 0].astype(z.dtype) for each in (peak, total, picked, smoothed))


@rs.fusion(static="widths", optional=OPTIONS)
def _merge(
    shards: Any,
    target: Any,
    weight: Any,
    widths: tuple[int, ...],
    ignore_index: int,
    label_smoothing: float,
    z_loss: float,
    softcap: float,
) -> tuple[Any, ...]:
    """Each row's loss, maximum and sum of exponentials, from [rank, statistic, row]. Ranks are merged in order."""
    formulas = CrossEntropy(sum(widths), shards.dtype, target, weight, ignore_index, label_smoothing, z_loss, softcap)
    ranks = [rank for rank, width in enumerate(widths) if width]
    peaks, totals, picks, sums = ([shards[rank, at][:, None] for rank in ranks] for at in range(4))
    peak, smoothed = peaks[0], 0.0
    for other in peaks[1:]:
        peak = rs.maximum(peak, other)
    for rank, own_peak, own_sum in zip(ranks, peaks, sums):
        first, width = sum(widths[:rank]), widths[rank]
        mass = width if weight is None else formulas.weight[first : first + width].sum()
        smoothed = smoothed + own_sum + mass * (own_peak - peak)
    total: Any = sum(own_total * rs.exp(own_peak - peak) for own_peak, own_total in zip(peaks, totals))
    return formulas.loss(Statistics(peak, total, sum(picks) - peak, smoothed)), peak[:, 0], total[:, 0]


@rs.fusion(optional=OPTIONS)
def _shard_gradient(
    upstream: Any,
    x: Any,
    target: Any,
    weight: Any,
    count: Any,
    peak: Any,
    total: Any,
    first: int,
    classes: int,
    ignore_index: int,
    label_smoothing: float,
    z_loss: float,
    softcap: float,
) -> Any:
    formulas = CrossEntropy(classes, x.dtype, target, weight, ignore_index, label_smoothing, z_loss, softcap)
    return formulas.gradient(x, peak[:, None], total[:, None], loss_operators.row_scale(upstream, count), first)


class _Sharded(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, target: Tensor, weight: Tensor | None, *settings: Any) -> Tensor:
        group, widths, reduction, dtype, options = settings
        wide, first, classes = library.wide_type(x.dtype), sum(widths[: distributed.get_rank(group)]), sum(widths)
        count = loss_operators.checked_count(target, weight, classes, options.ignore_index, wide)
        count = count if reduction == "mean" else None
        own, shards = x.new_zeros(4, len(x), dtype=wide), x.new_empty(len(widths), 4, len(x), dtype=wide)
        if x.numel():
            _shard_statistics(x, target, weight, first, classes, *options[1:], out=own.unbind())
        distributed.all_gather(list(shards.unbind()), own, group)
        losses, peak, total = _merge(shards, target, weight, widths, *options)
        ctx.settings = first, classes, *options
        ctx.save_for_backward(x, target, weight, count, peak, total)
        return losses.to(dtype) if reduction == "none" else loss_operators.total(losses, count, dtype)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise _refusal("it has no second derivative, so create_graph=True needs the gathered logits")
        x, *rest = ctx.saved_tensors
        return _shard_gradient(upstream, x, *rest, *ctx.settings) if x.numel() else torch.empty_like(x), *[None] * 7


def _is_dtensor(x: Any) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(x, module.DTensor)


def is_sharded_by_class(x: Any) -> bool:
    """Whether x is a DTensor matrix whose columns are sharded, and nothing else."""
    if library.is_plain(x) or not _is_dtensor(x):
        return False
    return x.dim() == 2 and _vocabulary_mesh_dim(x) is not None


def _vocabulary_mesh_dim(x: Any) -> int | None:
    split = [(dim, each) for dim, each in enumerate(x.placements) if not each.is_replicate()]
    return split[0][0] if len(split) == 1 and (split[0][1].is_shard(x.dim() - 1) or split[0][1].is_shard(-1)) else None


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
    classes; without it they are exchanged first, which waits for the device. A DTensor brings its own group and
    sizes, and gives a replicated DTensor.
    """
    extras: dict[str, Any] = {"z_loss": z_loss, "softcap": softcap, "dtype": dtype}
    if _is_dtensor(input):
        mesh, dim = input.device_mesh, _vocabulary_mesh_dim(input)
        if dim is None:
            raise _refusal(f"a DTensor must be sharded along its last axis alone, not as {input.placements}")
        classes, step = input.shape[-1], -(-input.shape[-1] // mesh.size(dim))
        sizes = [max(0, min(step, classes - rank * step)) for rank in range(mesh.size(dim))]
        target, weight = (each.full_tensor() if _is_dtensor(each) else each for each in (target, weight))  # type: ignore[union-attr]
        extras |= {"group": mesh.get_group(dim), "shard_sizes": sizes}
        loss = vocab_parallel_cross_entropy(
            input.to_local(), target, weight, ignore_index, reduction, label_smoothing, **extras
        )
        return type(input).from_local(loss, mesh, run_check=False)
    _check(input, target, reduction, label_smoothing)
    widths = _widths(input, group, shard_sizes)
    if weight is not None and weight.shape != (sum(widths),):
        raise _refusal(f"weight must hold all {sum(widths)} classes on every rank, not {list(weight.shape)}")
    if weight is not None and weight.requires_grad and torch.is_grad_enabled():
        raise _refusal("the class weights get no gradient, as in PyTorch; pass weight.detach()")
    options = Options(ignore_index, float(label_smoothing), float(z_loss), float(softcap or 0))
    x, dtype = input.reshape(target.numel(), input.shape[-1]), dtype or library.result_type("nll_loss", input)
    loss = _Sharded.apply(x, target.flatten(), weight, group, widths, reduction, dtype, options)
    return loss.view(target.shape) if reduction == "none" else loss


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
