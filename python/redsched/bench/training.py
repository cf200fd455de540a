"""Cross-entropy as a training step uses it: the mean loss, then its backward pass, through autograd."""

from __future__ import annotations

import importlib.util
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

import redsched.torch
from redsched.bench import measure
from redsched.bench.workloads import Case, Tensor
from redsched.errors import ArgumentError, DeviceError

Loss = Callable[[Tensor, Tensor], Tensor]


def _losses() -> dict[str, Loss]:
    torch.compiler.reset()

    def plain(x: Tensor, target: Tensor) -> Tensor:
        return functional.cross_entropy(x, target)

    losses: dict[str, Loss] = {
        "redsched.torch": redsched.torch.cross_entropy,
        "redsched.torch, in place": lambda x, target: redsched.torch.cross_entropy(x, target, inplace=True),
        "redsched backend": torch.compile(plain, backend="redsched", dynamic=False),
        "eager": plain,
        "torch.compile": torch.compile(plain, dynamic=False),
    }
    if importlib.util.find_spec("liger_kernel"):
        losses["Liger"] = importlib.import_module("liger_kernel.transformers").LigerCrossEntropyLoss()
    return losses


def _measure(loss: Loss, logits: Tensor, target: Tensor) -> dict[str, float]:
    x = logits.clone().requires_grad_()  # some overwrite it

    def step() -> Tensor:
        return torch.autograd.grad(loss(x, target), x)[0]

    rows = slice(0, 64)
    want = logits[rows].double().softmax(-1) - functional.one_hot(target[rows], x.shape[-1])
    if not (step()[rows] * len(x) - want).norm() < 0.02 * want.norm():
        raise DeviceError("a gradient does not match float64")
    device, walls = measure.device_seconds(step), []
    torch.cuda.reset_peak_memory_stats()
    for _ in range(measure.REPEATS):
        start = time.perf_counter()
        step()
        torch.cuda.synchronize()
        walls.append(time.perf_counter() - start)
    extra = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    return {"device_ms": device * 1e3, "wall_ms": statistics.median(walls) * 1e3, "extra_mib": extra / 2**20}


def run(cases: list[Case]) -> dict[str, Any]:
    """Prints each row as it is measured, and returns them all."""
    device = torch.cuda.get_device_name()
    print(f"{device}, PyTorch {torch.__version__}\n")
    print("| Shape | Type | Loss | device, ms | wall, ms | memory beyond the logits, MiB |\n" + "|---" * 6 + "|")
    rows = []
    for case in cases:
        if case.workload.name != "cross_entropy_grad":
            raise ArgumentError(f"--training takes cases of cross_entropy_grad, not {case}")
        inputs = case.make_inputs()
        for name, loss in _losses().items():
            figures = _measure(loss, *inputs)
            cells = " | ".join(f"{figure:.2f}" for figure in figures.values())
            print(f"| {case.rows} x {case.width} | {case.dtype} | {name} | {cells} |", flush=True)
            rows.append({"case": str(case), "loss": name} | figures)
    return {"device": device, "rows": rows}
