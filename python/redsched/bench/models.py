"""Whole models, built from their configurations and trained with Inductor and with the redsched backend.

Each model and backend has a process of its own, with empty caches. They compile at once, and are timed in turns.
"""

from __future__ import annotations

import functools
import itertools
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from redsched.bench import measure
from redsched.bench.summary import OURS

WAYS = ("inductor", OURS)
DEVICE = "cuda"
_IMAGES, _TOKENS = 64, (8, 512)  # in a batch
_COMPARED_STEPS, _STEPS_IN_A_ROUND = 8, 5
_NOTE = ". Cells give Inductor / redsched."
_COLUMNS = {
    "device_ms": ("device, ms", ".2f"),
    "wall_ms": ("wall, ms", ".2f"),
    "peak_mib": ("peak MiB", ".0f"),
    "compile_seconds": ("first step, s", ".0f"),
    "loss": (f"loss after {_COMPARED_STEPS} steps", ".4f"),
}

# A model, and a function that gives the loss of one batch from the compiled model.
Training = tuple[nn.Module, Callable[[Any], Tensor]]
Workers = dict[tuple[str, str], ProcessPoolExecutor]  # by model and way


def _classifier(name: str, is_channels_last: bool = True, **settings: Any) -> Training:
    import timm

    layout = torch.channels_last if is_channels_last else torch.contiguous_format
    images = torch.randn(_IMAGES, 3, 224, 224, device=DEVICE).contiguous(memory_format=layout)
    labels = torch.randint(1000, (_IMAGES,), device=DEVICE)
    model = timm.create_model(name, **settings).to(DEVICE, memory_format=layout)
    return model, lambda compiled: functional.cross_entropy(compiled(images), labels)


def _language_model(task: str, kind: str, **settings: int) -> Training:
    import transformers

    config = transformers.AutoConfig.for_model(kind, use_cache=False, **settings)
    tokens = torch.randint(config.vocab_size, _TOKENS, device=DEVICE)
    model = getattr(transformers, f"AutoModelFor{task}").from_config(config).to(DEVICE)
    return model, lambda compiled: compiled(input_ids=tokens, labels=tokens).loss


_LLAMA = {"hidden_size": 1024, "intermediate_size": 2816, "num_attention_heads": 16, "num_key_value_heads": 4}
# Half are convolutional. Deep ones are cut to a few layers, so that all fit on one card at once.
MODELS: dict[str, Callable[[], Training]] = {
    "resnet": partial(_classifier, "resnet14t"),
    "tinynet": partial(_classifier, "tinynet_c"),
    "mobilenet": partial(_classifier, "mobilenetv3_small_100"),
    "regnet": partial(_classifier, "regnetx_002"),
    "convnext": partial(_classifier, "convnextv2_atto", depths=(1, 1, 2, 1)),
    "resnet_group_norm": partial(_classifier, "resnet14t", norm_layer="groupnorm1"),
    "vit_base": partial(_classifier, "vit_base_patch16_224", False, depth=4),
    "swin": partial(_classifier, "swin_tiny_patch4_window7_224", False, depths=(2, 2), num_heads=(3, 6)),
    "gpt2": partial(_language_model, "CausalLM", "gpt2", n_layer=4),
    "llama": partial(_language_model, "CausalLM", "llama", num_hidden_layers=4, **_LLAMA),
    "bert": partial(_language_model, "MaskedLM", "bert", num_hidden_layers=4),
    "t5": partial(_language_model, "Seq2SeqLM", "t5", num_layers=2, decoder_start_token_id=0),
}


@functools.cache
def _training(name: str) -> Training:
    torch.manual_seed(0)
    return MODELS[name]()


@functools.cache
def training_step(name: str, way: str) -> Callable[[], Tensor]:
    """Returns a function that takes one step of SGD under bfloat16 autocast, and gives the loss."""
    model, loss_of = _training(name)
    compiled = torch.compile(model.train(), backend=way)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, fused=True)

    def step() -> Tensor:
        with torch.autocast(DEVICE, torch.bfloat16):
            loss = loss_of(compiled)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


def _use_caches_in(folder: str, threads: int) -> None:
    for variable in ("REDSCHED_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH"):
        os.environ[variable] = os.path.join(folder, variable)
    from torch._inductor import config

    config.compile_threads = threads


def _first_steps(name: str, way: str) -> dict[str, float]:
    seconds, step = _first_step(name, way), training_step(name, way)
    losses = [step() for _ in range(_COMPARED_STEPS - 1)]
    torch.cuda.empty_cache()
    return {"compile_seconds": seconds, "loss": losses[-1].item()}


def _on_device(name: str, way: str) -> dict[str, float]:
    step = training_step(name, way)
    torch.cuda.reset_peak_memory_stats()
    step()
    return {"peak_mib": torch.cuda.max_memory_allocated() / 2**20, "device_ms": measure.device_seconds(step) * 1e3}


def _wall_milliseconds(name: str, way: str) -> float:
    return measure.wall_seconds(training_step(name, way), _STEPS_IN_A_ROUND) * 1e3


def _first_step(name: str, way: str) -> float:
    """Returns its seconds, with the import of the backend and without the building of the model."""
    _training(name)
    start = time.perf_counter()
    training_step(name, way)().item()
    return time.perf_counter() - start


@contextmanager
def _started_workers(names: Sequence[str], caches: str) -> Iterator[Workers]:
    """Gives a process for each model and way, with its caches under that folder."""
    threads, workers = max(1, (os.cpu_count() or 1) // (len(names) * len(WAYS))), {}
    for key in itertools.product(names, WAYS):
        setup = os.path.join(caches, *key), threads
        workers[key] = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _use_caches_in, setup)
    try:
        yield workers
    finally:
        with ThreadPoolExecutor(len(workers)) as closers:  # each process takes seconds to end
            list(closers.map(ProcessPoolExecutor.shutdown, workers.values()))


def _in_all(workers: Workers, work: Callable[[str, str], Any]) -> dict[tuple[str, str], Any]:
    started = {key: worker.submit(work, *key) for key, worker in workers.items()}
    return {key: future.result() for key, future in started.items()}


def _compare(name: str, workers: Workers, figures: dict[tuple[str, str], dict[str, float]]) -> dict[str, Any]:
    """Prints a model's row, and returns it."""
    rounds = [
        [workers[name, way].submit(_wall_milliseconds, name, way).result() for way in WAYS]
        for _ in range(measure.REPEATS)
    ]
    row: dict[str, Any] = {"case": name}
    for way, times in zip(WAYS, zip(*rounds)):
        row[way] = figures[name, way] | workers[name, way].submit(_on_device, name, way).result()
        row[way]["wall_ms"] = statistics.median(times)
    cells = [" / ".join(format(row[way][key], form) for way in WAYS) for key, (_, form) in _COLUMNS.items()]
    measure.print_row([name, *cells])
    return row


def _compare_warm_starts(workers: Workers, rows: list[dict[str, Any]]) -> None:
    """Prints the times of the first steps in new processes that find the caches filled, and adds them to the rows."""
    warm = _in_all(workers, _first_step)
    print()
    measure.start_table(["Model", "first step with warm caches, s"], _NOTE)
    for row in rows:
        for way in WAYS:
            row[way]["warm_seconds"] = warm[row["case"], way]
        measure.print_row([row["case"], " / ".join(format(row[way]["warm_seconds"], ".1f") for way in WAYS)])


def run(names: Sequence[str]) -> dict[str, Any]:
    """Prints each figure as soon as it is measured, and returns them all."""
    device = measure.start_table(["Model", *(name for name, _ in _COLUMNS.values())], _NOTE)
    with tempfile.TemporaryDirectory(prefix="redsched-bench-") as caches:
        with _started_workers(names, caches) as workers:
            figures = _in_all(workers, _first_steps)
            rows = [_compare(name, workers, figures) for name in names]
        with _started_workers(names, caches) as workers:
            _compare_warm_starts(workers, rows)
    return {"device": device, "rows": rows}
