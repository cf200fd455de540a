"""Gradients that nobody wrote by hand, the loss that comes in chunks, and a patched model, each beside its peers."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.nn import functional

import redsched as rs
import redsched.torch as rt
from redsched.bench.ways import Way, error, trained
from redsched.bench.workloads import Case
from redsched.errors import ArgumentError, DeviceError

_CHECKED_ROWS = 256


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


def _gated_norm() -> Iterator[Way]:
    def plain(x: Tensor, z: Tensor, weight: Tensor) -> Tensor:
        return functional.rms_norm(x * functional.silu(z), weight.shape, weight, 1e-6)

    x, z, dy, weight = *(_normal(16384, 5120) for _ in range(3)), _normal(5120)
    right = trained(plain, x.double(), z.double(), weight.double(), upstream=dy.double())()
    for name, function in {"a fusion": gated_norm, "torch.compile": torch.compile(plain, dynamic=False)}.items():
        step = trained(function, x, z, weight, upstream=dy)
        yield Way(name, step, 8 * x.nbytes, error(step(), right))


def _logits(rows: int, classes: int) -> tuple[Tensor, Tensor]:
    return _normal(rows, classes), torch.randint(classes, (rows,), device="cuda")


def _focal_loss() -> Iterator[Way]:
    def plain(logits: Tensor) -> Tensor:
        logp = logits.log_softmax(-1).gather(-1, target[:_CHECKED_ROWS, None])
        return (-((1 - logp.exp()) ** 2) * logp).sum()

    x, target = _logits(4096, 151665)
    step = partial(rs.value_and_grad(focal_loss), x, target)
    yield Way("value_and_grad", step, 2 * x.nbytes, error(step()[1:], trained(plain, x[:_CHECKED_ROWS].double())()))


def _cross_entropy() -> Iterator[Way]:
    x, target = _logits(4096, 128256)
    yield Way("written", partial(rs.ops.cross_entropy_with_grad, x, target), 2 * x.nbytes)
    yield Way("value_and_grad", partial(rs.value_and_grad(rs.ops.cross_entropy), x, target), 2 * x.nbytes)


def _divisor() -> Iterator[Way]:
    (x, target), count = _logits(4096, 128256), torch.tensor(5000, device="cuda")
    losses: dict[str, Callable[[Tensor], Tensor]] = {
        "a mean": lambda x: rt.cross_entropy(x, target),
        "divisor=": lambda x: rt.cross_entropy(x, target, reduction="sum", divisor=count),
        "a later division": lambda x: rt.cross_entropy(x, target, reduction="sum") / count,
    }
    return (Way(name, trained(loss, x), 2 * x.nbytes) for name, loss in losses.items())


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


def training_steps(case: Case) -> Iterator[Way]:
    """Cross-entropy as a training step uses it: the mean loss, then its backward pass, through autograd."""
    if case.workload.name != "cross_entropy_grad":
        raise ArgumentError(f"--training takes cases of cross_entropy_grad, not {case}")
    torch.compiler.reset()
    x, target = case.make_inputs()

    def plain(x: Tensor) -> Tensor:
        return functional.cross_entropy(x, target)

    losses = {
        "redsched.torch": partial(rt.cross_entropy, target=target),
        "redsched.torch, in place": partial(rt.cross_entropy, target=target, inplace=True),
        "redsched backend": torch.compile(plain, backend="redsched", dynamic=False),
        "eager": plain,
        "torch.compile": torch.compile(plain, dynamic=False),
    }
    if liger := _liger():
        losses["Liger"] = lambda x: liger.LigerCrossEntropyLoss()(x, target)
    right = (x[:_CHECKED_ROWS].double().softmax(-1) - functional.one_hot(target[:_CHECKED_ROWS], case.width)) / len(x)
    for name, loss in losses.items():
        step = trained(loss, x.clone())  # some overwrite it
        if not (wrong := error(step(), [right])) < 0.02:
            raise DeviceError(f"the gradient of {name} does not match float64")
        yield Way(name, step, 2 * x.nbytes, wrong, calls=1)


def _linear_cross_entropy() -> Iterator[Way]:
    """Its errors are against float32."""

    def plain(x: Tensor, weight: Tensor) -> Tensor:
        return functional.cross_entropy(functional.linear(x, weight).float(), target)

    x, weight, target = _normal(8192, 4096), _normal(151936, 4096) * 0.02, torch.randint(151936, (8192,), device="cuda")
    right = trained(plain, x.float(), weight.float())()
    losses = {
        "linear_cross_entropy": partial(rt.linear_cross_entropy, target=target),
        "the same, in four chunks": partial(rt.linear_cross_entropy, target=target, chunk_rows=2048),
        "torch.compile": torch.compile(plain, dynamic=False),
    }
    if liger := _liger():
        losses["Liger"] = lambda x, weight: liger.LigerFusedLinearCrossEntropyLoss()(weight, x, target)
    for name, loss in losses.items():
        step = trained(loss, x, weight)
        yield Way(name, step, None, error(step(), right))


def _qwen3(family: str, vocabulary: int) -> Iterator[Way]:
    """Forward and backward of eight layers of the 0.6B model's size in bfloat16, on 4 x 2048 tokens."""
    import transformers

    sizes = {"hidden_size": 1024, "intermediate_size": 3072, "num_attention_heads": 16, "num_key_value_heads": 8}
    sizes |= {"head_dim": 128, "num_hidden_layers": 8, "vocab_size": vocabulary}
    if family == "qwen3_moe":
        sizes |= {"num_experts": 16, "num_experts_per_tok": 4, "moe_intermediate_size": 768}
    config = transformers.AutoConfig.for_model(family, tie_word_embeddings=True, use_cache=False, **sizes)
    tokens = torch.randint(vocabulary, (4, 2048), device="cuda")
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config).bfloat16().train()

    def step(forward: Any) -> Any:
        return torch.autograd.grad(forward(input_ids=tokens, labels=tokens).loss, list(model.parameters()))

    yield Way("eager", partial(step, model))
    yield Way("torch.compile", partial(step, torch.compile(model)))
    rt.patch(model)
    yield Way("patch", partial(step, model))
    rt.unpatch(model)
    if liger := _liger():  # last, since it changes the model for good
        with mock.patch.dict(vars(sys.modules[type(model).__module__])):  # and its family's module
            getattr(liger, f"apply_liger_kernel_to_{family}")(model=model)
            yield Way("Liger's patch", partial(step, model))


CASES: dict[str, Callable[[], Iterator[Way]]] = {
    "gated RMS norm 16384x5120, with backward": _gated_norm,
    "focal loss 4096x151665": _focal_loss,
    "cross-entropy 4096x128256": _cross_entropy,
    "scaled cross-entropy 4096x128256": _divisor,
    "RMS norm's backward 16384x4096": partial(_norm, rs.ops.rms_norm, rs.ops.rms_norm_backward, 1),
    "layer norm's backward 16384x4096": partial(_norm, rs.ops.layer_norm, rs.ops.layer_norm_backward, 2),
    "linear cross-entropy 8192x4096x151936": _linear_cross_entropy,
    **{
        f"{name}, vocabulary {vocabulary}": partial(_qwen3, family, vocabulary)
        for name, family in (("Qwen3", "qwen3"), ("Qwen3-MoE", "qwen3_moe"))
        for vocabulary in (151936, 8192)
    },
}
