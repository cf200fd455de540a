"""redsched-bench: measures bandwidth on a GPU, beside every peer that is installed."""

from __future__ import annotations

import argparse
import importlib.util
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from redsched.tools.common import Parser, add_schedule_flag, run_tool

from redsched.errors import ArgumentError, DeviceError
from redsched.runtime import driver


def _parser() -> Parser:
    parser = Parser(prog="redsched-bench", description=__doc__.partition(": ")[2])
    parser.add_argument("filters", nargs="*", metavar="TEXT", help="run the cases whose name holds any of these")
    parser.add_argument("--case", action="append", default=[], help="another case, as 'softmax 512x1000 float32'")
    parser.add_argument("--peers", help="names with commas between, or 'none' (default: all that are installed)")
    add_schedule_flag(parser)
    parser.add_argument("--json", metavar="FILE", help="also write the figures there")
    parser.add_argument("--list", action="store_true", help="print the cases and stop")
    return parser


def _run(options: argparse.Namespace) -> int:
    if not (options.list or driver.is_available()):
        raise DeviceError("there is no GPU to measure; redsched-run checks a kernel on the simulator")
    if importlib.util.find_spec("torch") is None:
        raise DeviceError("the benchmark needs PyTorch, for its profiler and as the first peer; pip install torch")
    from redsched.bench import table, workloads

    patterns = options.filters or ([] if options.case else [""])
    cases = [case for case in workloads.TABLE if any(pattern in str(case) for pattern in patterns)]
    cases += map(workloads.parse_case, options.case)
    if not cases:
        raise ArgumentError(f"no case matches {' or '.join(patterns)}; see --list")
    if options.list:
        print("\n".join(map(str, cases)))
        return 0
    if not table.torch.cuda.is_available():
        raise DeviceError("this PyTorch was built without CUDA")
    peers = None if options.peers is None else [name for name in options.peers.split(",") if name != "none"]
    figures = table.run(cases, peers, options.schedule)
    if options.json:
        Path(options.json).write_text(json.dumps(figures, indent=1) + "\n")
    return int(any(row[table.OURS]["problem"] for row in figures["rows"]))


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    return run_tool("redsched-bench", lambda: _run(options))


if __name__ == "__main__":
    sys.exit(main())
