"""redsched-run: compiles an MLIR file, runs it, and checks it against the reference evaluator."""

from __future__ import annotations

import argparse
import io
import re
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from redsched.tools.common import Parser, add_compile_flags, read_source, run_tool

from redsched.driver.kernel import Kernel, compile
from redsched.dtypes import as_dtype
from redsched.errors import ArgumentError
from redsched.files import write_file
from redsched.runtime.placement import gpu_name, uses_gpu
from redsched.testing import accuracy, inputs
from redsched.text.parser import parse

# The elements of the largest random input: enough to fill a GPU, or few enough to simulate in a moment.
_GPU_ELEMENTS, _SIMULATED_ELEMENTS = 2**25, 2**18


def _shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\d{1,12}([x,]\d{1,12})*", text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a shape; write one as 16x4096")
    return tuple(map(int, re.split("[x,]", text)))


def _parser() -> Parser:
    parser = Parser(prog="redsched-run", description=__doc__.partition(": ")[2])
    parser.add_argument("file", help="MLIR text or bytecode, or - for standard input")
    add_compile_flags(parser, "the GPU present, else sm_90a")
    parser.add_argument("--entry", metavar="NAME", help="the function to run, if there are several")
    parser.add_argument("--seed", type=int, default=0, help="of random inputs, and of the simulator's order of blocks")
    parser.add_argument(
        "--shape",
        type=_shape,
        action="append",
        default=[],
        help="of the first random input, as 16x4096, or only its run-time extents; repeat for later ones",
    )
    parser.add_argument("--input", action="append", default=[], metavar="NPY", help="once for each argument")
    parser.add_argument("--output", action="append", default=[], metavar="NPY", help="once, or once for each result")
    parser.add_argument("--simulate", action="store_true", help="use the simulator even if there is a GPU")
    parser.add_argument("--no-check", action="store_true", help="skip the reference evaluator, as lowered IR must")
    return parser


def _arguments(kernel: Kernel, options: argparse.Namespace, on_gpu: bool) -> list[Any]:
    slots = kernel.plan.arguments
    if not options.input:
        return inputs.draw(
            kernel.plan, options.shape, _GPU_ELEMENTS if on_gpu else _SIMULATED_ELEMENTS, options.seed % 2**63
        )
    if options.shape:
        raise ArgumentError("--shape is for random inputs; files bring their own shapes")
    if len(options.input) != len(slots):
        names = ", ".join(slot.name for slot in slots)
        raise ArgumentError(f"--input is needed once for each of ({names}), but is given {len(options.input)} times")
    return [inputs.load(path, slot) for path, slot in zip(options.input, slots)]


def _output_paths(given: list[str], count: int) -> list[str]:
    """One name for several results is numbered: out.npy gives out.0.npy, out.1.npy and so on."""
    if len(given) == 1 and count > 1:
        return [f"{given[0].removesuffix('.npy')}.{index}.npy" for index in range(count)]
    if len(given) not in (0, count) or len(set(given)) < len(given):
        raise ArgumentError(f"--output takes one name, or a different one for each of the {count} results")
    return given


def _save(path: str, array: Any) -> None:
    """NumPy has no name for bf16 and fp8, so they are saved as void types."""
    dtype, file = as_dtype(array.dtype), io.BytesIO()
    np.save(file, array.view(f"V{dtype.itemsize}") if dtype.is_narrow and dtype.name != "float16" else array)
    write_file(path, file.getbuffer())


def _run(options: argparse.Namespace) -> int:
    kernel = compile(parse(*read_source(options.file)), options.target, options.schedule, entry=options.entry)
    on_gpu = uses_gpu() and not options.simulate
    paths = _output_paths(options.output, len(kernel.plan.results))
    arguments = _arguments(kernel, options, on_gpu)
    print(kernel.explain())
    for launch in kernel.launches_for(*arguments):
        cluster = f"cluster {launch.cluster}" if launch.cluster else "no cluster"
        print(f"launch: grid {launch.grid}, block {launch.block}, {cluster}, {launch.shared_bytes} shared bytes")
    print(f"running on the GPU: {gpu_name()}" if on_gpu else "running on the simulator")
    results, seconds = kernel.measure(*arguments) if on_gpu else (kernel.simulate(*arguments, seed=options.seed), 0.0)
    results = _as_tuple(results)
    for path, result in zip(paths, results):
        _save(path, result)
    if seconds:
        moved = sum(getattr(array, "nbytes", 0) for array in (*arguments, *results))
        print(f"time: {seconds * 1e6:.1f} us, {moved / seconds / 1e9:.0f} GB/s of arguments and results")
    if options.no_check:
        return 0
    passed = True
    for slot, result, expected in zip(kernel.plan.results, results, _as_tuple(kernel.reference(*arguments))):
        error, allowed = accuracy.relative_error(result, expected), accuracy.tolerance(as_dtype(slot.dtype))
        verdict = "matches" if error <= allowed else "DOES NOT MATCH"
        print(f"{slot.name} {verdict} the float64 reference: relative error {error:.2g}, allowed {allowed:.2g}")
        passed &= error <= allowed
    return int(not passed)


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def main(argv: Sequence[str] | None = None) -> int:
    return run_tool("redsched-run", lambda: _run(_parser().parse_args(argv)))


if __name__ == "__main__":
    sys.exit(main())
