"""`linear_cross_entropy`: a linear layer and its loss, without all the logits at once."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import redsched as rs
from redsched.driver.ranks import Placed
from redsched.errors import at_user
from redsched.passes.ranks.cuts import Cut
from redsched.torch import inductor, library, loss_operators, losses, ranks, sharded
from redsched.torch.chunks import ChunkedLoss, Layer, Upstream, check_layer, may_underflow, product_type


def linear_cross_entropy(
    x: Tensor,
    weight: Tensor,
    target: Tensor,
    bias: Tensor | None = None,
    *,
    chunk_rows: int | None = None,
    class_weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    softcap: float | None = None,
    dtype: torch.dtype | None = None,
    divisor: float | Tensor | None = None,
    inplace: bool = True,
    grad_in_forward: bool | None = None,
    skip_ignored: bool = False,
) -> Tensor:
    """`cross_entropy(F.linear(x, weight, bias), target, ...)` with the classes last, `chunk_rows` rows at a time.

    `class_weight` is the `weight` of `cross_entropy`, and the other keywords are its own. The logits are always
    overwritten, whatever `inplace` says.

    A weight that is a DTensor sharded by class gives a replicated DTensor, and no rank makes another's logits.

    skip_ignored: leaves the rows whose target is `ignore_index` out of the matrix products. Counting them waits once
        for the device, so it is not done while a CUDA graph is captured.
    """
    check_layer(x, weight, bias, chunk_rows)
    if target.shape != x.shape[:-1] and not target.is_floating_point():
        shapes = f"x is {list(x.shape)}, so it must be {list(x.shape[:-1])}, not {list(target.shape)}"
        raise rs.ArgumentError(at_user(f"target holds a class for each row: {shapes}"))
    rows, labels = x.reshape(-1, x.shape[-1]), target.reshape(-1, *target.shape[x.dim() - 1 :])
    divisor = losses.checked_divisor(divisor, reduction, x)
    is_usual = loss_operators.are_usual(reduction, label_smoothing) and losses.is_constant(divisor)
    mesh_dim = None if library.is_plain(weight) else _mesh_dim_of_classes(x, weight, bias)
    if mesh_dim is not None:
        labels, class_weight = (ranks.as_plain(each) for each in (labels, class_weight))
    is_usual = is_usual and losses.fits_classes(labels, class_weight, weight.shape[0], x.device)
    if is_usual and (mesh_dim is not None or library.takes(x, weight, bias, class_weight)):
        logits = product_type(x, weight)
        dtype = dtype or library.result_type("nll_loss", labels.new_empty(0, dtype=logits))
        is_early = reduction != "none" and (
            not may_underflow(logits, x, weight, bias) if grad_in_forward is None else grad_in_forward
        )
        settings = logits, chunk_rows, reduction, dtype, ignore_index, label_smoothing, z_loss, softcap or 0.0
        kept = (labels != ignore_index).sum().cpu() if skip_ignored and not _is_capturing(x) else None
        arguments = rows, weight, bias, labels, class_weight, divisor, kept, is_early, *settings
        loss = _apply_cross_entropy(*arguments) if mesh_dim is None else _apply_on_ranks(mesh_dim, *arguments)
    else:
        extras: dict[str, Any] = {"z_loss": z_loss, "softcap": softcap, "dtype": dtype, "divisor": divisor}
        options = class_weight, None, ignore_index, None, reduction, label_smoothing
        loss = losses.cross_entropy(functional.linear(rows, weight, bias), labels, *options, **extras)
    return loss.view(x.shape[:-1]) if reduction == "none" else loss


def _is_capturing(x: Tensor) -> bool:
    return bool(x.is_cuda and not torch.compiler.is_compiling() and torch.cuda.is_current_stream_capturing())


_TENSORS = "Tensor x, Tensor weight, Tensor? bias, Tensor target, Tensor? class_weight, Tensor? divisor"
_SETTINGS = f"ScalarType logits, int? chunk_rows, str reduction, ScalarType dtype, {loss_operators.OPTIONS_SCHEMA}"


@library.composite(f"apply_linear_cross_entropy({_TENSORS}, Tensor? kept, bool is_early, {_SETTINGS}) -> Tensor")
def _apply_cross_entropy(*arguments: Any) -> Tensor:
    return _apply(_cross_entropy, *arguments)


def _apply(run: Callable[..., list[Tensor]], *arguments: Any) -> Tensor:
    """Records the calls of `run`, which is like `_cross_entropy`, with autograd."""
    tensors, (is_early, *settings) = arguments[:7], arguments[7:]

    def evaluate(upstream: Upstream, wanted: Sequence[bool], *tensors: Tensor | None) -> list[Tensor]:
        made = run(*tensors[:6], upstream.get(0), list(wanted[:3]), *settings, tensors[6])
        return made[1:] if upstream else made

    return ChunkedLoss.apply(evaluate, [True], is_early and torch.is_grad_enabled(), *tensors)[0]


def _mesh_dim_of_classes(x: Any, weight: Any, bias: Any) -> int | None:
    """Returns the dimension of the mesh along which a layer is sharded by class, if nothing else is sharded."""
    if not (ranks.takes(weight, bias, x if ranks.is_dtensor(x) else None) and x.numel()):
        return None
    cut = [dim for dim, each in enumerate(weight.placements) if not each.is_replicate()]
    is_x_whole = all(each.is_replicate() for each in x.placements) if ranks.is_dtensor(x) else library.takes(x)
    fits = len(cut) == 1 and weight.placements[cut[0]].is_shard(0) and is_x_whole
    return cut[0] if fits and (bias is None or bias.placements == weight.placements) else None


@torch._disable_dynamo
def _apply_on_ranks(mesh_dim: int, x: Any, weight: Any, bias: Any, *rest: Any) -> Tensor:
    """Each rank makes its classes' logits. The gradient of x is the sum of the ranks'."""
    mesh, dtensor, of_mesh = weight.device_mesh, type(weight), ranks.MeshRanks([weight])
    group, cuts = ranks.Ranks(mesh.get_group(mesh_dim)), (Cut(1, (0,), of_mesh.cuts_of(weight)[0].sizes),)
    x = x if ranks.is_dtensor(x) else dtensor.from_local(x, mesh)
    x = x.to_local(grad_placements=of_mesh.placements(Placed((), (mesh_dim,))))

    def call(fusion: rs.Fusion, *args: Any, out: Any) -> None:
        logits = next(each for each in args if isinstance(each, Tensor) and each.dim() == 2)
        sharded.call_on_pieces(fusion, group, logits, cuts, args, out)

    run = functools.partial(_in_chunks, call, len(weight))
    return dtensor.from_local(_apply(run, x, weight.to_local(), None if bias is None else bias.to_local(), *rest), mesh)


def _fake_cross_entropy(x: Tensor, weight: Tensor, bias: Tensor | None, target: Tensor, *rest: Any) -> list[Tensor]:
    _, _, _, wanted, _, _, reduction, dtype, *_ = rest
    loss = x.new_empty(target.shape if reduction == "none" else (), dtype=dtype)
    likes = [each for each in itertools.compress((x, weight, bias), wanted) if each is not None]
    return inductor.never_alone([loss, *(each.new_empty(each.shape) for each in likes)])


@library.operator(
    f"linear_cross_entropy({_TENSORS}, Tensor? upstream, bool[] wanted, {_SETTINGS}, Tensor? kept=None) -> Tensor[]",
    fake=_fake_cross_entropy,
)
def _cross_entropy(x: Tensor, weight: Tensor, *rest: Any) -> list[Tensor]:
    return _in_chunks(rs.Fusion.__call__, len(weight), x, weight, *rest)


def _in_chunks(
    call: Callable[..., Any], classes: int, x: Tensor, weight: Tensor, bias: Tensor | None, target: Tensor, *rest: Any
) -> list[Tensor]:
    """Returns the loss, and the wanted gradients of x, weight and bias. With `upstream`, the loss is not computed.

    `call` calls a fusion on the logits of this weight, which may have only some of the classes.
    `kept` is on the host, and counts the rows that are not ignored. With it, only those are multiplied.
    """
    class_weight, divisor, upstream, wanted, logits_type, chunk_rows, reduction, dtype = rest[:8]
    options, kept = rest[8:12], [*rest, None][12]  # PyTorch leaves out a last argument that is None
    wide, rows, places = library.wide_type(logits_type), len(x), None
    count = loss_operators.checked_count(target, class_weight, classes, options[0], wide, divisor)
    count = count if reduction == "mean" or divisor is not None else None
    if kept is not None and int(kept) < rows:
        # If all rows are ignored the first stays, so that no product is empty.
        places = torch.nonzero_static(target != options[0], size=max(1, int(kept)), fill_value=0)[:, 0]
        x, target = x[places] if kept else torch.zeros_like(x[:1]), target[places]
        upstream = upstream[places] if upstream is not None and upstream.dim() else upstream
    of_rows = x.new_empty(target.shape, dtype=dtype if reduction == "none" else wide)

    def for_all_rows(values: Tensor) -> Tensor:
        return values if places is None else values.new_zeros(rows, *values.shape[1:]).index_copy_(0, places, values)

    def loss(logits: Tensor, rows: slice) -> None:
        known = logits, target[rows], class_weight, count
        if upstream is None:
            out = (of_rows[rows], logits) if any(wanted) else (of_rows[rows],)
            call(loss_operators.row_losses, *known, of_rows.dtype, any(wanted), *options, out=out)
        else:
            of_losses = upstream[rows] if upstream.dim() else upstream
            call(loss_operators.logits_gradient, None, of_losses, *known, *options, out=logits)

    gradients = Layer(x, weight, bias, logits_type, chunk_rows).run(loss, wanted)
    gradients[0] = None if gradients[0] is None else for_all_rows(gradients[0])
    total = for_all_rows(of_rows) if reduction == "none" else loss_operators.total(of_rows, count, dtype)
    return inductor.never_alone([total, *(each for each in gradients if each is not None)])
