"""Timing random cases with Inductor and with the redsched backend, beside the limit that memory sets."""

from __future__ import annotations

import contextlib
import itertools
import multiprocessing
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from typing import Any

import torch
from torch._dynamo.utils import counters

from redsched.bench import graphs, measure
from redsched.bench.random_cases import RandomCase
from redsched.bench.summary import OURS, Row
from redsched.bench.ways import error
from redsched.torch.backend.rewrite import TAKEN

_COMPILERS = graphs.WAYS[1:]
_HEADINGS = ["Case", "Inductor, us", "redsched, us", "limit, us", "speed over Inductor's", "regions", "errors"]
_CASES_FOR_A_JOB = 2  # in each batch
_ERROR_SLACK, _NEGLIGIBLE_ERROR = 2, 1e-6
_LOSS = 0.95


def _limit_bytes(case: RandomCase) -> int:
    """Each input, result and gradient moves once. In training the inputs are read again."""
    function, inputs = case.build("meta")
    results = graphs.make_step(function, inputs, case.trains)()
    moved = [*inputs, *results]
    if case.trains:
        moved += [*inputs, results[0]]  # the last stands for the upstream gradient
    return sum(each.nbytes for each in moved)


def _measure(case: RandomCase, copy: float) -> Row:
    torch.compiler.reset()
    row: Row = {"case": str(case), "seed": case.seed, "limit_us": _limit_bytes(case) / copy * 1e6}
    reference = graphs.reference_for(case)
    for way in graphs.WAYS:
        counters["inductor"].clear()
        try:
            step = graphs.step_for(case, way)
            row[way] = {"error": error(graphs.first_results(step), reference)}
        except Exception as failure:  # one compiler's failure is a finding, and the other cases still run
            row[way] = {"problem": f"{type(failure).__name__}: {failure}"[:300]}
            continue
        if way in _COMPILERS:
            row[way] |= {"regions": counters["inductor"][TAKEN], "device_us": measure.device_seconds(step) * 1e6}
    allowed = _ERROR_SLACK * max(_NEGLIGIBLE_ERROR, *(row[way].get("error", 0) for way in graphs.WAYS[:2]))
    if row[OURS].get("error", 0) > allowed:
        row[OURS]["problem"] = f"its error is {row[OURS]['error']:.1e}, and at most {allowed:.1e} is expected"
    return row


def _speedup(row: Row) -> float | None:
    return graphs.speedup(row, "device_us")


def _print(row: Row) -> None:
    times = [*(row[way].get("device_us") for way in _COMPILERS), row["limit_us"]]
    errors = " / ".join(measure.cell(row[way].get("error"), ".1e") for way in graphs.WAYS)
    figures = measure.cell(_speedup(row), ".2f"), measure.cell(row[OURS].get("regions"), "d"), errors
    measure.print_row([row["case"], *(measure.cell(each, ".1f") for each in times), *figures])


def summary(rows: Sequence[Row]) -> list[str]:
    """Lines that give the speed over Inductor's and the shares of the limit, and then each failure."""
    lines, timed = [], [row for row in rows if _speedup(row)]
    if ratios := [_speedup(row) or 0 for row in timed]:
        losses, mean = sum(ratio < _LOSS for ratio in ratios), statistics.geometric_mean(ratios)
        lines.append(f"{len(ratios)} cases: {mean:.3f} of Inductor's speed, {min(ratios):.2f} at least")
        lines.append(f"{losses} below {_LOSS}, and {sum(not row[OURS]['regions'] for row in timed)} with no region")
        for way in _COMPILERS:
            share = statistics.geometric_mean(row["limit_us"] / row[way]["device_us"] for row in timed)
            lines.append(f"{way} has {share:.2f} of the limit")
    return lines + graphs.failures(rows)


def run(cases: Sequence[RandomCase], jobs: int, save: Callable[[dict[str, Any]], None]) -> dict[str, Any]:
    """Compiles a batch of cases in `jobs` processes, and times them one at a time while those are idle, and so on.

    Each row is printed, and all so far are saved, as soon as it is measured. At the end they come again, worst first.
    """
    copy, size = measure.copy_bandwidth(), max(1, jobs) * _CASES_FOR_A_JOB
    note = f": copy {copy / 1e9:.0f} GB/s. Errors are eager's / Inductor's / redsched's."
    figures: dict[str, Any] = {"device": measure.start_table(_HEADINGS, note), "copy": copy / 1e9, "rows": []}
    with ProcessPoolExecutor(max(1, jobs), multiprocessing.get_context("spawn")) as pool:
        for batch in (cases[start : start + size] for start in range(0, len(cases), size)):
            if jobs > 1:
                with contextlib.suppress(BrokenExecutor):  # what no worker has compiled is compiled here
                    list(pool.map(graphs.fill_caches, *zip(*itertools.product(batch, reversed(_COMPILERS)))))
            for case in batch:
                _print(row := _measure(case, copy))
                figures["rows"] = sorted([*figures["rows"], row], key=lambda each: _speedup(each) or 0)
                save(figures)
                torch.cuda.empty_cache()
    print()
    measure.start_table(_HEADINGS, ": the same, worst first.")
    for row in figures["rows"]:
        _print(row)
    print("", *summary(figures["rows"]), sep="\n")
    return figures
