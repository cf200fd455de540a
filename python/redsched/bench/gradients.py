"""Gradients that nobody wrote by hand, the loss that comes in chunks, and a patched model, each beside its peers."""

from __future__ import annotations

import importlib
import importlib.util
import statistics
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

import redsched as rs
import redsched.torch as rt
from redsched.bench import measure

_CHECKED_ROWS = 256


class Way(NamedTuple):
    name: str
    step: Callable[[], Any]
    moved: int | None = None  # the bytes of the matrices that it must read and write
    error: float | None = None  # the largest relative L2 error of a gradient


@rs.fusion
def gated_norm(x: Any, z: Any, weight: Any, eps: float = 1e-6) -> Any:
    h = x.astype(rs.float32) * (z * rs.sigmoid(z))
    return (h * rs.rsqrt((h * h).mean(-1, keepdims=True) + eps) * weight).astype(x.dtype)


@rs.fusion
def focal_loss(logits: Any, target: Any, gamma: float = 2.0) -> Any:
    logp = rs.take_along_axis(rs.ops.log_softmax(logits.astype(rs.float32)), target[:, None])[:, 0]
    return -((1 - rs.exp(logp)) ** gamma) * logp


def _normal(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


def _trained(function: Callable[..., Tensor], *leaves: Tensor, upstream: Tensor | None = None) -> Callable[[], Any]:
    """Returns a step that calls the function and gives the gradients of its arguments."""
    leaves = tuple(each.detach().requires_grad_() for each in leaves)
    return lambda: torch.autograd.grad(function(*leaves), leaves, upstream)


def _error(gradients: Sequence[Tensor], right: Sequence[Tensor]) -> float:
    """Compares as many leading rows as each of the right ones has."""
    return max(
        float((got[: len(want)].to(want.dtype) - want).norm() / want.norm()) for got, want in zip(gradients, right)
    )


def _gated_norm() -> Iterator[Way]:
    def plain(x: Tensor, z: Tensor, weight: Tensor) -> Tensor:
        return functional.rms_norm(x * functional.silu(z), weight.shape, weight, 1e-6)

    x, z, dy, weight = *(_normal(16384, 5120) for _ in range(3)), _normal(5120)
    right = _trained(plain, x.double(), z.double(), weight.double(), upstream=dy.double())()
    for name, function in {"a fusion": gated_norm, "torch.compile": torch.compile(plain, dynamic=False)}.items():
        step = _trained(function, x, z, weight, upstream=dy)
        yield Way(name, step, 8 * x.nbytes, _error(step(), right))


def _logits(rows: int, classes: int) -> tuple[Tensor, Tensor]:
    return _normal(rows, classes), torch.randint(classes, (rows,), device="cuda")


def _focal_loss() -> Iterator[Way]:
    def plain(logits: Tensor) -> Tensor:
        logp = logits.log_softmax(-1).gather(-1, target[:_CHECKED_ROWS, None])
        return (-((1 - logp.exp()) ** 2) * logp).sum()

    x, target = _logits(4096, 151665)
    step = partial(rs.value_and_grad(focal_loss), x, target)
    yield Way("value_and_grad", step, 2 * x.nbytes, _error(step()[1:], _trained(plain, x[:_CHECKED_ROWS].double())()))


def _cross_entropy() -> Iterator[Way]:
    x, target = _logits(4096, 128256)
    yield Way("written", partial(rs.ops.cross_entropy_with_grad, x, target), 2 * x.nbytes)
    yield Way("value_and_grad", partial(rs.value_and_grad(rs.ops.cross_entropy), x, target), 2 * x.nbytes)


def _divisor() -> Iterator[Way]:
    (x, target), count = _logits(4096, 128256), torch.tensor(5000, device="cuda")
    yield Way("a mean", _trained(lambda x: rt.cross_entropy(x, target), x), 2 * x.nbytes)
    yield Way(
        "divisor=", _trained(lambda x: rt.cross_entropy(x, target, reduction="sum", divisor=count), x), 2 * x.nbytes
    )
    yield Way(
        "a later division", _trained(lambda x: rt.cross_entropy(x, target, reduction="sum") / count, x), 2 * x.nbytes
    )


def _norm(forward: rs.Fusion, backward: rs.Fusion, parameters: int) -> Iterator[Way]:
    """The backward pass alone. Autograd's has saved statistics, like the written one; the vjp computes them again."""
    x, dy, affine = _normal(16384, 4096), _normal(16384, 4096), [_normal(4096) for _ in range(parameters)]
    _, *statistics_of_rows = forward(x, *affine)
    leaves = [each.detach().requires_grad_() for each in (x, *affine)]
    y = forward(*leaves)[0]
    yield Way("written", partial(backward, dy, x, affine[0], *statistics_of_rows), 3 * x.nbytes)
    yield Way("autograd", partial(torch.autograd.grad, y, leaves, dy, retain_graph=True), 3 * x.nbytes)
    yield Way("vjp", partial(rs.vjp(forward), (dy, *[None] * parameters), x, *affine), 3 * x.nbytes)


def _liger() -> Any:
    return importlib.import_module("liger_kernel.transformers") if importlib.util.find_spec("liger_kernel") else None


def _linear_cross_entropy() -> Iterator[Way]:
    """Its errors are against float32."""

    def plain(x: Tensor, weight: Tensor) -> Tensor:
        return functional.cross_entropy(functional.linear(x, weight).float(), target)

    x, weight, target = _normal(8192, 4096), _normal(151936, 4096) * 0.02, torch.randint(151936, (8192,), device="cuda")
    right = _trained(plain, x.float(), weight.float())()
    losses = {
        "linear_cross_entropy": partial(rt.linear_cross_entropy, target=target),
        "the same, in four chunks": partial(rt.linear_cross_entropy, target=target, chunk_rows=2048),
        "torch.compile": torch.compile(plain, dynamic=False),
    }
    if liger := _liger():
        losses["Liger"] = lambda x, weight: liger.LigerFusedLinearCrossEntropyLoss()(weight, x, target)
    for name, loss in losses.items():
        step = _trained(loss, x, weight)
        yield Way(name, step, None, _error(step(), right))


def _qwen3() -> Iterator[Way]:
    """Forward and backward of eight layers of the 0.6B model in bfloat16, on 4 x 2048 tokens."""
    import transformers

    sizes = {"hidden_size": 1024, "intermediate_size": 3072, "num_attention_heads": 16, "num_key_value_heads": 8}
    config = transformers.Qwen3Config(num_hidden_layers=8, tie_word_embeddings=True, use_cache=False, **sizes)
    tokens = torch.randint(config.vocab_size, (4, 2048), device="cuda")
    with torch.device("cuda"):
        model = transformers.Qwen3ForCausalLM(config).bfloat16()

    def step(forward: Any) -> Any:
        return torch.autograd.grad(forward(input_ids=tokens, labels=tokens).loss, list(model.parameters()))

    yield Way("eager", partial(step, model))
    yield Way("torch.compile", partial(step, torch.compile(model)))
    rt.patch(model)
    yield Way("patch", partial(step, model))
    rt.unpatch(model)
    if liger := _liger():  # last, since it changes transformers' own classes
        liger.apply_liger_kernel_to_qwen3(model=model)
        yield Way("Liger's patch", partial(step, model))


CASES: dict[str, Callable[[], Iterator[Way]]] = {
    "gated RMS norm 16384x5120, with backward": _gated_norm,
    "focal loss 4096x151665": _focal_loss,
    "cross-entropy 4096x128256": _cross_entropy,
    "scaled cross-entropy 4096x128256": _divisor,
    "RMS norm's backward 16384x4096": partial(_norm, rs.ops.rms_norm, rs.ops.rms_norm_backward, 1),
    "layer norm's backward 16384x4096": partial(_norm, rs.ops.layer_norm, rs.ops.layer_norm_backward, 2),
    "linear cross-entropy 8192x4096x151936": _linear_cross_entropy,
    "Qwen3": _qwen3,
}


def run(names: Sequence[str]) -> dict[str, Any]:
    """Prints each row as it is measured, and returns them all."""
    device, copy, rows = torch.cuda.get_device_name(), measure.copy_bandwidth(), []
    print(f"{device}, PyTorch {torch.__version__}: copy {copy / 1e9:.0f} GB/s.\n")
    print("| Case | Way | device, us | wall, us | of copy | peak MiB | error |\n" + "|---" * 7 + "|")
    for name in names:
        torch.manual_seed(0)
        for way in CASES[name]():
            seconds = measure.device_seconds(way.step)
            figures = {
                "device_us": seconds * 1e6,
                "wall_us": statistics.median(measure.wall_seconds(way.step, 3) for _ in range(3)) * 1e6,
                "of_copy": way.moved and way.moved / seconds / copy,
                "peak_mib": measure.peak_bytes(way.step) / 2**20,
                "error": way.error,
            }
            forms = zip(figures.values(), (".0f", ".0f", ".3f", ".0f", ".1e"))
            cells = ["" if figure is None else format(figure, form) for figure, form in forms]
            print(f"| {name} | {way.name} | {' | '.join(cells)} |", flush=True)
            rows.append({"case": name, "way": way.name} | figures)
        torch.cuda.empty_cache()
    return {"device": device, "rows": rows}
