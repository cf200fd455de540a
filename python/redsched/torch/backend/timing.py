"""Timing a call on a GPU while a graph is compiled, on tensors that are made for the purpose."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple
from unittest import mock

import torch
from torch import Tensor
from torch._inductor import config
from torch._inductor.runtime.benchmarking import benchmarker
from torch.utils._python_dispatch import _disable_current_modes

import redsched as rs
from redsched.dtypes import as_dtype
from redsched.frontend import modes
from redsched.runtime.layout import ALIGN
from redsched.testing import accuracy

_REPEATS = 7
_HEAD_START = 2_000_000  # cycles for which the GPU waits before each call, so that it never waits for the host
_COPY_BYTES = 2**28
_FLIPPED = 1e-3  # the share of a mask or of 8-bit codes that a total's last bit may flip
# A trial holds its inputs, two sets of results and Inductor's intermediates, beside the buffers of the clock itself.
_COPIES_OF_THE_DATA, _SPARE_BYTES = 4, 2**30


class Calibration(NamedTuple):
    """What the clock shows for the simplest work."""

    empty_call: float  # the microseconds of a kernel that does nothing
    bandwidth: float  # the bytes that a copy reads and writes in a microsecond


def is_allowed(device: torch.device) -> bool:
    """Whether the choice of kernels may depend on timing, and the device may be waited for."""
    is_deterministic = torch.are_deterministic_algorithms_enabled() or config.deterministic
    if device.type != "cuda" or is_deterministic or modes.is_batch_invariant():
        return False
    with torch.cuda.device(device):
        return not torch.cuda.is_current_stream_capturing()


def has_room(device: torch.device, size: int) -> bool:
    """Whether there is memory to time a region whose inputs and results have so many bytes."""
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return bool(_COPIES_OF_THE_DATA * size + _SPARE_BYTES <= torch.cuda.mem_get_info(device)[0] + unused)


def device_name(device: torch.device) -> str:
    return str(torch.cuda.get_device_name(device))


@contextlib.contextmanager
def outside_the_graph() -> Iterator[None]:
    """Makes tensors real again, and hides the graph that is being compiled from all that runs meanwhile."""
    with _disable_current_modes(), torch._guards.tracing(None), torch.no_grad(), torch._C._DisableAutocast():
        yield


def microseconds(call: Callable[[], object], device: torch.device) -> float:
    """Returns the time of a call with a cold L2 cache. It is the least of several, as others may use the GPU too."""
    with torch.cuda.device(device):
        scrub = torch.zeros(torch.cuda.get_device_properties(device).L2_cache_size, dtype=torch.int32, device=device)
        events = [(torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)) for _ in range(_REPEATS)]
        call()
        for start, stop in events:
            torch.cuda._sleep(_HEAD_START)
            scrub.max()  # by reads: after writes, the call would pay for evicting dirty lines
            start.record()
            call()
            stop.record()
        events[-1][1].synchronize()
        return 1e3 * float(min(start.elapsed_time(stop) for start, stop in events))


@contextlib.contextmanager
def steady_autotuning() -> Iterator[None]:
    """Makes Inductor choose the launch settings of its kernels by `microseconds`.

    On a slow or busy host, its own clock counts the host's time too. That hides the kernel's, and a poor choice wins.
    """

    def milliseconds(call: Callable[[], object], **_: object) -> float:
        return microseconds(call, torch.device("cuda")) / 1e3

    with mock.patch.object(benchmarker, "benchmark_gpu", milliseconds):
        yield


@functools.cache
def calibrate(device: torch.device) -> Calibration:
    source, target = torch.ones(2, _COPY_BYTES // 4, dtype=torch.int32, device=device)
    empty_call = microseconds(functools.partial(target[:1].fill_, 1), device)
    copy = microseconds(functools.partial(target.copy_, source), device)
    return Calibration(empty_call, 2 * _COPY_BYTES / (copy - empty_call))


def make_inputs(specs: Sequence[rs.Spec], index_bound: int, device: torch.device) -> list[Tensor]:
    """Returns tensors with just those strides and alignments. They are random, but from a generator of their own.

    Integers lie below `index_bound`. Floats are positive, so that their roots and logarithms are numbers.
    """
    generator, tensors = torch.Generator(device).manual_seed(0), []
    for spec in specs:
        layout, dtype = spec.layout, getattr(torch, spec.dtype.name)
        offset = spec.align % ALIGN // dtype.itemsize
        length = offset + 1 + sum((size - 1) * stride for size, stride in zip(layout.shape, layout.strides))
        memory = torch.empty(length, dtype=dtype, device=device)
        if dtype.is_floating_point and dtype.itemsize > 1:
            memory.exponential_(generator=generator)
        elif dtype.is_floating_point:
            memory.view(torch.uint8).random_(64, generator=generator)  # these codes are small numbers in any fp8
        else:
            bound = 2 if dtype is torch.bool else min(index_bound, torch.iinfo(dtype).max)
            memory.random_(bound, generator=generator)
        tensors.append(memory.as_strided(layout.shape, layout.strides, offset))
    return tensors


def agree(result: Tensor, expected: Tensor) -> bool:
    """Whether two results are the same but for the order of sums."""
    if result.is_floating_point() and result.itemsize == 1:
        result, expected = result.view(torch.uint8), expected.view(torch.uint8)
    if not result.is_floating_point():
        return bool((result != expected).sum() <= _FLIPPED * result.numel())
    if not torch.equal(result.isfinite(), expected.isfinite()):
        return False
    wide = torch.promote_types(result.dtype, torch.float32)
    error, size = (
        torch.linalg.vector_norm(each.nan_to_num(0, 0, 0), dtype=wide) for each in (result - expected, expected)
    )
    return bool(error <= 2 * accuracy.tolerance(as_dtype(result.dtype)) * size)
