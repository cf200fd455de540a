"""Running cases, and printing them as a Markdown table."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

import redsched as rs
from redsched.bench import measure, peers, summary
from redsched.bench.summary import OURS, TUNED
from redsched.bench.workloads import Case
from redsched.dtypes import as_dtype
from redsched.testing import accuracy

_PEER_SLACK = 4  # peers may round intermediate values to the stored type


@dataclass(frozen=True)
class Outcome:
    bandwidth: float | None = None  # GB/s
    error: float | None = None  # against float64
    problem: str | None = None  # "wrong" or "fails"

    def __str__(self) -> str:
        return self.problem or (f"{self.bandwidth:.0f}" if self.bandwidth else "")


def run(cases: Sequence[Case], peer_names: Sequence[str] | None, schedule: rs.Schedule, tune: float) -> dict[str, Any]:
    """Prints each row as it is measured, and returns them all. `tune` is the seconds to autotune each case for."""
    available = peers.installed()
    for name in set(peer_names or ()) - set(available):
        raise rs.ArgumentError(f"the peer '{name}' is not installed; those here are {', '.join(available)}")
    rivals = {name: peer for name, peer in available.items() if peer_names is None or name in peer_names}
    copy = measure.copy_bandwidth() / 1e9
    header = ["Workload", "Shape", "Type", OURS, "of copy", "error"]
    if tune:
        header.append(TUNED)
    device = measure.start_table([*header, *rivals], f": copy {copy:.0f} GB/s. Figures are GB/s.")
    rows = []
    for case in (progress := tqdm(cases, unit="case", leave=False, disable=None)):
        progress.set_description(str(case))
        torch.manual_seed(0)
        # A fusion of its own, or after many widths it would move to kernels that serve a range of them.
        inputs, fusion, others = case.make_inputs(), case.workload.fusion.copy(), {}
        ours = _attempt(case, inputs, fusion.compile(*inputs, schedule=schedule) if schedule.given() else fusion, 1)
        row = {"case": str(case), "workload": case.workload.name, "width": case.width, "dtype": case.dtype}
        if tune:
            row["winner"] = repr(fusion.autotune(*inputs, budget=tune, schedule=schedule, quiet=True))
            others[TUNED] = _attempt(case, inputs, fusion, 1)
        for name, peer in rivals.items():
            others[name] = _attempt_peer(case, inputs, name, partial(peer, case.workload))
        ratio = f"{ours.bandwidth / copy:.3f}" if ours.bandwidth else ""
        cells = [case.workload.name, f"{case.rows} x {case.width}", case.dtype, ours, ratio, f"{ours.error:.1e}"]
        measure.print_row([*cells, *others.values()])
        rows.append(row | {"bytes": case.bytes} | {name: asdict(it) for name, it in ({OURS: ours} | others).items()})
        del inputs
    print("", *summary.lines(rows, list(rivals)), sep="\n")
    return {"device": device, "copy": copy, "rows": rows}


def _attempt(case: Case, inputs: list[Tensor], function: Callable[..., Any], slack: int) -> Outcome:
    scratch = [each.clone() for each in inputs]  # some peers work in place
    error = measure.relative_error(case, inputs, function(*scratch))
    if error > slack * accuracy.tolerance(as_dtype(case.dtype)):
        return Outcome(error=error, problem="wrong")
    return Outcome(case.bytes / measure.device_seconds(lambda: function(*scratch)) / 1e9, error)


def _attempt_peer(case: Case, inputs: list[Tensor], name: str, load: Callable[[], peers.Function | None]) -> Outcome:
    try:
        function = load()
        return _attempt(case, inputs, function, _PEER_SLACK) if function else Outcome()
    except Exception as error:  # whatever a peer raises is its result
        print(f"{name} fails on {case}: {type(error).__name__}: {str(error).strip()[:200]}", file=sys.stderr)
        return Outcome(problem="fails")
