"""Plain PyTorch code, run eagerly, with Inductor and with the redsched backend: times, errors, memory and regions."""

from __future__ import annotations

import contextlib
import itertools
import multiprocessing
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch
from torch import Tensor, nn
from torch._dynamo.utils import counters
from torch._inductor import config
from torch.utils._pytree import tree_leaves

from redsched.bench import beyond_cases, beyond_fusions, graph_fusions, measure
from redsched.bench.graph_cases import CASES, GraphCase
from redsched.bench.random_cases import RandomCase
from redsched.bench.summary import OURS
from redsched.bench.ways import error
from redsched.torch.backend import timing
from redsched.torch.backend.rewrite import DECLINED, TAKEN

WAYS = ("eager", "inductor", OURS)
FUSION = "fusion"  # a fourth way, for the cases that have one
DEVICE = "cuda"
# Inductor would otherwise keep the launch settings that it chose while other processes were using the GPU.
_OPTIONS = {"autotune_local_cache": False}
_CALLS_IN_A_ROUND = 10
_COLUMNS = {
    "device_us": ("device, us", ".0f"),
    "wall_us": ("wall, us", ".0f"),
    "error": ("error", ".1e"),
    "peak_mib": ("peak MiB", ".0f"),
}

Step = Callable[[], list[Tensor]]


def make_step(function: Any, inputs: Sequence[Tensor], trains: bool) -> Step:
    """A call that returns the function's results and, in training, the gradients of its inputs and parameters."""
    inputs = [each.detach().requires_grad_(trains and each.is_floating_point()) for each in inputs]
    leaves = [each for each in inputs if each.requires_grad]
    if isinstance(function, nn.Module):
        leaves += function.parameters()
    upstream: list[Tensor] = []

    def step() -> list[Tensor]:
        result = function(*inputs)
        if not trains:
            return tree_leaves(result)
        if not upstream:  # drawn in bfloat16, so that the float64 reference gets the same values
            torch.manual_seed(1)
            values = torch.randn(result.shape, dtype=torch.bfloat16, device=result.device) if result.dim() else 1
            upstream.append(torch.empty_like(result).copy_(values))
        gradients = torch.autograd.grad(result, leaves, upstream, allow_unused=True)
        return [result.detach(), *(each for each in gradients if each is not None)]

    return step


def step_for(case: GraphCase | RandomCase, way: str) -> Step:
    """The case's step, run eagerly or with that backend."""
    function, inputs = case.build(DEVICE)
    if way != "eager":
        function = torch.compile(function, backend=way, dynamic=False, options=_OPTIONS)
    return make_step(function, inputs, case.trains)


def first_results(step: Step) -> list[Tensor]:
    """Takes the first step, in which Inductor's kernels get their fastest launch settings however slow the host is."""
    with timing.steady_autotuning():
        return step()


def reference_for(case: GraphCase | RandomCase) -> list[Tensor]:
    """The results of the case's step in float64."""
    function, inputs = case.build(DEVICE)
    function = function.double() if isinstance(function, nn.Module) else function
    # Dense copies, since ATen's gradient of a channels-last average pooling is wrong on a GPU.
    wide = [each.double().contiguous() if each.is_floating_point() else each for each in inputs]
    return make_step(function, wide, case.trains)()


def fusion_for(case: GraphCase) -> Any:
    """The same work as a fusion, or None."""
    if case.kind in ("group", "product"):
        return beyond_fusions.FUSIONS.get(case.function.__name__)
    return graph_fusions.FUSIONS.get(str(case))


def _wall_seconds(steps: dict[str, Step]) -> dict[str, float]:
    """The median over rounds. The ways take turns, so that a host whose speed drifts treats them alike."""
    rounds: dict[str, list[float]] = {way: [] for way in steps}
    for _, (way, step) in itertools.product(range(measure.REPEATS), steps.items()):
        rounds[way].append(measure.wall_seconds(step, _CALLS_IN_A_ROUND))
    return {way: statistics.median(times) for way, times in rounds.items()}


def _measure(case: GraphCase) -> dict[str, Any]:
    """Returns the case's row: its figures for each way."""
    torch.compiler.reset()
    row: dict[str, Any] = {"case": str(case), "kind": case.kind}
    reference, steps = None if case.is_random else reference_for(case), {}
    for way in WAYS:
        counters["inductor"].clear()  # the backend's log would tell of the regions too, but turns Inductor's caches off
        try:
            step = step_for(case, way)
            results = first_results(step)
        except Exception as failure:  # one compiler's failure is a finding, and the other cases still run
            row[way] = {"problem": f"{type(failure).__name__}: {failure}"[:300]}
            continue
        steps[way], row[way] = step, {"error": None if reference is None else error(results, reference)}
        del results
        row[way] |= {"device_us": measure.device_seconds(step) * 1e6, "peak_mib": measure.peak_bytes(step) / 2**20}
        if way == OURS:
            row[way] |= {"regions": counters["inductor"][TAKEN], "declined": counters["inductor"][DECLINED]}
    for way, seconds in _wall_seconds(steps).items():
        row[way]["wall_us"] = seconds * 1e6
    if fusion := fusion_for(case):
        step = make_step(fusion, case.build(DEVICE)[1], case.trains)
        row[FUSION] = {"error": reference and error(step(), reference)}
        row[FUSION]["device_us"] = measure.device_seconds(step) * 1e6
    return row


def fill_caches(case: GraphCase | RandomCase, way: str) -> None:
    """Runs one case once, in a worker process. A failure is reported later, when the case is measured."""
    torch.compiler.reset()
    with contextlib.suppress(Exception), config.patch(compile_threads=1):
        step_for(case, way)()
    torch.cuda.empty_cache()


def _fill_caches_for_name(name: str, way: str) -> None:
    """A case that holds a lambda cannot be sent to a worker."""
    fill_caches(next(case for case in (*CASES, *beyond_cases.CASES) if str(case) == name), way)


def speedup(row: dict[str, Any], clock: str) -> float | None:
    theirs, ours = row["inductor"].get(clock), row[OURS].get(clock)
    return theirs / ours if theirs and ours else None


def _cells(row: dict[str, Any]) -> list[str]:
    cells = [" / ".join(measure.cell(row[way].get(key), form) for way in WAYS) for key, (_, form) in _COLUMNS.items()]
    return [
        row["case"],
        *cells,
        measure.cell(speedup(row, "device_us"), ".2f"),
        *(measure.cell(row[OURS].get(key), "d") for key in ("regions", "declined")),
        *(measure.cell(row.get(FUSION, {}).get(key), _COLUMNS[key][1]) for key in ("device_us", "error")),
    ]


def summary(rows: Sequence[dict[str, Any]]) -> list[str]:
    """Lines that give the speed over Inductor's for each kind of case, and then each failure."""
    lines = []
    for kind in dict.fromkeys(row["kind"] for row in rows):
        for clock, name in (("device_us", "device"), ("wall_us", "wall clock")):
            ratios = {row["case"]: ratio for row in rows if row["kind"] == kind and (ratio := speedup(row, clock))}
            if ratios:
                mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
                least = f"{ratios[worst]:.2f} at least ({worst})"
                lines.append(f"{len(ratios)} {kind} cases, {name}: {mean:.3f} of Inductor's speed, and {least}")
    return lines + failures(rows)


def failures(rows: Sequence[dict[str, Any]]) -> list[str]:
    problems = [(row["case"], way, row[way]["problem"]) for row in rows for way in WAYS if "problem" in row[way]]
    return [f"{case} fails with {way}: {problem}" for case, way, problem in problems]


def run(cases: Sequence[GraphCase], jobs: int) -> dict[str, Any]:
    """Compiles the cases in `jobs` processes, and then measures one at a time. Prints each row, and returns all."""
    if jobs > 1:
        work = [(str(case), way) for case in reversed(cases) for way in WAYS[1:]]  # the blocks take longest
        with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
            list(pool.map(_fill_caches_for_name, *zip(*work)))
    headings = ["Case", *(heading for heading, _ in _COLUMNS.values()), "speed over Inductor's", "taken", "declined"]
    device = measure.start_table(
        [*headings, "as a fusion, us", "its error"], ". Cells give eager / Inductor / redsched."
    )
    rows = []
    for case in cases:
        rows.append(_measure(case))
        measure.print_row(_cells(rows[-1]))
        torch.cuda.empty_cache()
    print("", *summary(rows), sep="\n")
    return {"device": device, "rows": rows}
