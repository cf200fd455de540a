"""redsched-bench: measures bandwidth on a GPU, beside every peer that is installed."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import sys
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from redsched.tools.common import Parser, add_schedule_flag, run_tool

from redsched.errors import ArgumentError, DeviceError
from redsched.files import write_file
from redsched.runtime import driver

_MODES = {
    "sweep": "take the cases from a sweep over widths",
    "training": "time cross-entropy through autograd, with its memory",
    "host": "time first calls and later ones on the host",
    "graphs": "time plain PyTorch code with the backend and Inductor",
    "beyond": "time windows, groups and reduced products likewise",
    "direct": "time direct fusions of groups, top-k and products",
    "models": "train whole models with the backend and Inductor",
    "gradients": "time derived gradients, chunked losses and patch()",
    "selection": "time top-k, top-p, sampling, routing and scans",
}


def _parser() -> Parser:
    parser = Parser(prog="redsched-bench", description=__doc__.partition(": ")[2])
    parser.add_argument("filters", nargs="*", metavar="TEXT", help="run the cases whose name holds any of these")
    parser.add_argument("--case", action="append", default=[], help="another case, as 'softmax 512x1000 float32'")
    modes = parser.add_mutually_exclusive_group()
    for mode, text in _MODES.items():
        modes.add_argument(f"--{mode}", dest="mode", action="store_const", const=mode, help=text)
    modes.add_argument(
        "--random", dest="seeds", metavar="FIRST:END", help="time the reductions of these seeds, without END, likewise"
    )
    parser.add_argument(
        "--jobs", type=int, default=8, help="processes that compile for --graphs, --beyond and --random (default: 8)"
    )
    parser.add_argument("--peers", help="names with commas between, or 'none' (default: all that are installed)")
    add_schedule_flag(parser)
    parser.add_argument("--tune", type=float, default=0, metavar="SECONDS", help="also autotune each case so long")
    parser.add_argument("--json", metavar="FILE", help="also write the figures there")
    parser.add_argument("--plot", metavar="FILE", help="draw bandwidth against width there (.png, .svg or .pdf)")
    parser.add_argument("--load", metavar="FILE", help="measure nothing, and plot the figures that --json wrote")
    parser.add_argument("--list", action="store_true", help="print the cases and stop")
    return parser


def _check(options: argparse.Namespace) -> None:
    """Before anything is measured, so that no figures are lost at the end."""
    if (options.load and not options.plot) or (options.plot and options.mode not in (None, "sweep")):
        raise ArgumentError("--plot draws bandwidths, which are measured now or come from --load")
    if options.case and options.mode not in (None, "sweep", "training", "host"):
        raise ArgumentError(f"--{options.mode} runs its own cases, and takes no --case; see --{options.mode} --list")
    if options.mode == "models" and not options.list and not all(map(find_spec, ("timm", "transformers"))):
        raise ArgumentError("--models needs timm and transformers; install redsched with its [bench] extra")
    if options.plot and Path(options.plot).suffix not in (".png", ".svg", ".pdf"):
        raise ArgumentError(f"cannot draw {options.plot}; name a .png, .svg or .pdf file")
    if options.plot and find_spec("matplotlib") is None:
        raise ArgumentError("--plot needs matplotlib; install redsched with its [bench] extra")
    for path in filter(None, (options.json, options.plot)):
        if Path(path).is_dir() or not os.access(path if Path(path).exists() else Path(path).parent, os.W_OK):
            raise ArgumentError(f"{path} cannot be written; name a file in a folder that exists")
    if not options.load and find_spec("torch") is None:
        raise DeviceError("the benchmark needs PyTorch, for its profiler; install redsched with its [bench] extra")


def _seeds(text: str) -> range:
    first, colon, end = text.partition(":")
    if not (first.isdecimal() and (not colon or (end.isdecimal() and int(first) < int(end)))):
        raise ArgumentError(f"--random takes one seed, or a first and an end such as 1000:1200, not '{text}'")
    return range(int(first), int(end) if colon else int(first) + 1)


def _save(figures: Any, options: argparse.Namespace) -> None:
    if options.json:
        write_file(options.json, f"{json.dumps(figures, indent=1)}\n".encode())


def _plot(figures: Any, options: argparse.Namespace) -> None:
    from redsched.bench import plot

    plot.draw(figures, options.plot)


def _run(options: argparse.Namespace) -> int:
    options.mode = options.mode if options.seeds is None else "random"
    _check(options)
    if options.load:
        try:
            _plot(json.loads(Path(options.load).read_bytes()), options)
        except (ValueError, KeyError, TypeError, ZeroDivisionError):
            raise ArgumentError(f"{options.load} does not hold bandwidths; write it with --json") from None
        return 0
    from redsched.bench import (
        beyond_cases,
        direct,
        gradients,
        graph_cases,
        graphs,
        host,
        models,
        random_cases,
        random_graphs,
        selection,
        table,
        ways,
        workloads,
    )

    peers = None if options.peers is None else [name for name in options.peers.split(",") if name != "none"]
    bandwidths = partial(table.run, peer_names=peers, schedule=options.schedule, tune=options.tune)
    modes: dict[str | None, tuple[Any, Any]] = {  # the cases of each, and what measures some of those
        None: (workloads.TABLE, bandwidths),
        "sweep": (workloads.SWEEP, bandwidths),
        "training": (workloads.TRAINING, partial(ways.run, ways_of=gradients.training_steps)),
        "host": (workloads.TABLE, host.run),
        "graphs": (graph_cases.CASES, partial(graphs.run, jobs=options.jobs)),
        "beyond": (beyond_cases.CASES, partial(graphs.run, jobs=options.jobs)),
        "random": (
            map(random_cases.draw, _seeds("0" if options.seeds is None else options.seeds)),
            partial(random_graphs.run, jobs=options.jobs, save=partial(_save, options=options)),
        ),
        "direct": (direct.CASES, partial(ways.run, ways_of=lambda name: direct.CASES[name]())),
        "models": (models.MODELS, models.run),
        "gradients": (gradients.CASES, partial(ways.run, ways_of=lambda name: gradients.CASES[name]())),
        "selection": (selection.CASES, partial(ways.run, ways_of=lambda case: case.ways())),
    }
    known, measure = modes[options.mode]
    patterns = options.filters or ([] if options.case else [""])
    cases = [case for case in known if any(pattern in str(case) for pattern in patterns)]
    cases += map(workloads.parse_case, options.case)
    if not cases:
        raise ArgumentError(f"no case matches {' or '.join(patterns)}; see --list")
    if options.list:
        print("\n".join(map(str, cases)))
        return 0
    with host.forget_compilations() if options.mode == "host" else contextlib.nullcontext():
        if not driver.is_available():
            raise DeviceError("there is no GPU to measure; redsched-run checks a kernel on the simulator")
        if not table.torch.cuda.is_available():
            raise DeviceError("this PyTorch was built without CUDA")
        figures = measure(cases)
    _save(figures, options)
    if options.plot:
        _plot(figures, options)
    return int(any(row.get(table.OURS, {}).get("problem") for row in figures["rows"]))


def main(argv: Sequence[str] | None = None) -> int:
    return run_tool("redsched-bench", lambda: _run(_parser().parse_args(argv)))


if __name__ == "__main__":
    sys.exit(main())
