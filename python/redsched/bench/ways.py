"""Ways to do the same work, each measured alike: its times, its share of a copy's speed, its memory and its error."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from redsched.bench import measure

_COLUMNS = {
    "device_us": ("device, us", ".1f"),
    "wall_us": ("wall, us", ".0f"),
    "of_copy": ("of copy", ".3f"),
    "peak_mib": ("peak MiB", ".2f"),
    "error": ("error", ".1e"),
}


class Way(NamedTuple):
    name: str
    step: Callable[[], Any]
    moved: int | None = None  # the bytes of the matrices that it must read and write
    error: float | None = None  # the largest relative L2 error of a result
    calls: int = 3  # how many are made back to back, for the wall clock


def trained(function: Callable[..., Tensor], *leaves: Tensor, upstream: Tensor | None = None) -> Callable[[], Any]:
    """Returns a step that calls the function and gives the gradients of its arguments."""
    leaves = tuple(each.detach().requires_grad_() for each in leaves)
    return lambda: torch.autograd.grad(function(*leaves), leaves, upstream)


def error(results: Sequence[Tensor], right: Sequence[Tensor]) -> float:
    """The largest relative L2 error, over as many leading rows as the right results have.

    The error of indices is the share that differ.
    """
    errors = []
    for got, want in zip(results, right, strict=True):
        got = got[: len(want)] if want.dim() else got
        if want.dtype == torch.int64:
            errors.append(float((got != want).double().mean()))
        else:
            wide = want.dtype if want.dtype == torch.float64 else torch.float32
            errors.append(float((got.to(wide) - want.to(wide)).norm() / (want.to(wide).norm() or 1)))
    return math.inf if any(map(math.isnan, errors)) else max(errors)


def run(cases: Sequence[Any], ways_of: Callable[[Any], Iterable[Way]]) -> dict[str, Any]:
    """Prints each row as it is measured, and returns them all."""
    copy, rows = measure.copy_bandwidth(), []
    device = measure.start_table(
        ["Case", "Way", *(name for name, _ in _COLUMNS.values())], f": copy {copy / 1e9:.0f} GB/s."
    )
    for case in cases:
        torch.manual_seed(0)
        for way in ways_of(case):
            seconds = measure.device_seconds(way.step)
            figures = {
                "device_us": seconds * 1e6,
                "wall_us": statistics.median(measure.wall_seconds(way.step, way.calls) for _ in range(3)) * 1e6,
                "of_copy": way.moved and way.moved / seconds / copy,
                "peak_mib": measure.peak_bytes(way.step) / 2**20,
                "error": way.error,
            }
            measure.print_row([case, way.name, *(measure.cell(figures[key], it[1]) for key, it in _COLUMNS.items())])
            rows.append({"case": str(case), "way": way.name} | figures)
        torch.cuda.empty_cache()
    return {"device": device, "rows": rows}
