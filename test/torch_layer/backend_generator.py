"""Runs random PyTorch programs through the backend, forward and backward and with changing sizes, against eager.

python test/torch_layer/backend_generator.py FIRST COUNT [--gpu] [--jobs N] [--inductor] [--seconds S] [--show]

By default the parts of a graph that redsched leaves run eagerly, which is several times quicker than --inductor.
A call that fails is made again without redsched. If it fails there too, the fault is counted as PyTorch's.
"""

import argparse
import collections
import contextlib
import functools
import logging
import math
import multiprocessing
import os
import re
import sys
import time
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor

import torch
from quick_backend import TAKE_ALL, without_inductor
from random_programs import CALLS, Program

from redsched.torch.backend import compile_graph
from redsched.torch.backend.rewrite import log

# How far a result may lie from float64's, as a share of its size, on top of some multiple of eager's own distance.
TOLERANCES = {torch.float32: 2e-4, torch.bfloat16: 4e-2}
EAGER_ERRORS = 8


class OutOfTime(Exception):
    pass


def results(function, arguments):
    """The function's result, and its gradient for each argument that has one."""
    result = function(*arguments)
    leaves = [each for each in arguments if isinstance(each, torch.Tensor) and each.requires_grad]
    upstream = torch.arange(result.numel(), device=result.device).remainder(7).sub(2.5).view(result.shape)
    return [result.detach(), *torch.autograd.grad(result, leaves, upstream.to(result.dtype), materialize_grads=True)]


def widened(value):
    is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
    return value.detach().double().requires_grad_() if is_float else value


def compare(got, eager, exact):
    for number, (mine, theirs, right) in enumerate(zip(got, eager, exact, strict=True)):
        name = f"gradient {number - 1}" if number else "the result"
        assert (mine.shape, mine.dtype) == (theirs.shape, theirs.dtype), f"{name} is {mine.dtype}{list(mine.shape)}"
        defined = theirs.isfinite() & right.isfinite()
        assert mine[defined].isfinite().all(), f"{name} is not finite where eager's is"
        if not number:
            assert mine[theirs.isnan() & right.isnan()].isnan().all(), f"{name} is not NaN where eager's is"
        if defined.any():
            error, eager_error = ((each[defined] - right[defined]).abs().max() for each in (mine, theirs))
            allowed = TOLERANCES[theirs.dtype] * (1 + right[defined].abs().max()) + EAGER_ERRORS * eager_error
            assert error <= allowed, f"{name} is off by {error:.3g}, and eager's by {eager_error:.3g}"


def failure(compiled, program, arguments, wanted):
    """The traceback of a call that raises an error or differs from eager PyTorch, or None."""
    if program.seed % 4:  # in the other programs, even the sizes that never change are symbolic
        torch._dynamo.mark_static(arguments[0], program.fixed_dims)
    try:
        compare(results(compiled, arguments), *wanted)
    except Exception:
        return traceback.format_exc(limit=-4)
    return None


def run_calls(program, device, inductor, counts, deadline):
    """Makes each call of the program. Returns a report of the first that fails through redsched's fault, or None."""
    torch.compiler.reset()
    take_all = functools.partial(compile_graph, options=TAKE_ALL)
    backends = (take_all, "inductor") if inductor else (without_inductor([]), without_inductor([], rewrites=False))
    ours, theirs = (torch.compile(program.function(), backend=backend, dynamic=True) for backend in backends)
    eager = program.function()
    for call in range(CALLS):
        if time.time() > deadline:
            raise OutOfTime
        try:
            if device != "cpu":  # what raises an error on the CPU may be an assertion on a GPU, which ends its context
                eager(*program.arguments(call, "cpu"))
            arguments = program.arguments(call, device)
            wanted = results(eager, arguments), results(eager, [widened(each) for each in arguments])
        except (RuntimeError, IndexError, ValueError, ZeroDivisionError):
            if device != "cpu":
                torch.cuda.synchronize()  # raises if the context is lost, when no later call would test anything
            counts["calls that eager PyTorch refuses"] += 1
            continue
        if not (trace := failure(ours, program, arguments, wanted)):
            counts["calls that match"] += 1
        elif other := failure(theirs, program, arguments, wanted):
            cause = (re.findall(r"^[\w.]+Error\b.*", other, re.MULTILINE) or ["an exception"])[-1]
            counts[f"calls that fail without redsched too: seed {program.seed}, {cause[:80]}"] += 1
        else:
            heading = f"seed {program.seed} fails in {program.dtype}, on the last of {program.shapes[: call + 1]}"
            return "\n".join([heading, program.source, trace])
    return None


class RegionCounter(logging.Handler):
    def __init__(self, counts):
        super().__init__()
        self.counts = counts

    def emit(self, record):
        if record.msg.startswith("taken"):
            self.counts["regions taken"] += 1
        elif " x " not in record.args[0]:  # the other lines list operations that are not reductions
            self.counts["regions left"] += 1
            self.counts[f"regions left because {str(record.args[1]).rpartition(': ')[2][:80]}"] += 1


@contextlib.contextmanager
def watching(counts):
    """Counts regions, makes redsched's warnings errors, and keeps Dynamo from giving up and running eagerly."""
    counter, level = RegionCounter(counts), log.level
    log.addHandler(counter)
    log.setLevel(logging.INFO)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            torch._dynamo.config.patch(recompile_limit=4 * CALLS, fail_on_recompile_limit_hit=True),
            torch.fx.experimental._config.patch(use_duck_shape=False),
        ):
            warnings.filterwarnings("error", ".*(redsched|fusion)")
            yield
    finally:
        log.removeHandler(counter)
        log.setLevel(level)


def check(seed, device="cpu", inductor=False, deadline=math.inf):
    """Runs one program. Returns counts of what happened, with its verdict among them, and a report if it failed."""
    counts, started = collections.Counter(), time.process_time()
    try:
        with watching(counts):
            report = run_calls(Program(seed, large=device == "cuda"), device, inductor, counts, deadline)
    except OutOfTime:
        return collections.Counter({"programs that were out of time": 1}), None
    verdict = "FAIL" if report else "pass" if counts["calls that match"] else "had no call to compare"
    counts[f"programs that {verdict}"] += 1
    counts["CPU seconds"] += time.process_time() - started
    return counts, report


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--gpu", action="store_true", help="run on the GPU, with larger sizes, not on the simulator")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--inductor", action="store_true", help="compile the rest of each graph with Inductor")
    parser.add_argument("--seconds", type=float, default=math.inf, help="make no further calls after this long")
    parser.add_argument("--show", action="store_true", help="print the programs, and run nothing")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.count)
    if options.show:
        for program in (Program(seed, options.gpu) for seed in seeds):
            print(f"# seed {program.seed}, {program.dtype}, {program.shapes}\n{program.source}\n")
        return 0
    os.environ |= {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    os.environ["REDSCHED_SIMULATE"] = "0" if options.gpu else "1"
    device, totals = "cuda" if options.gpu else "cpu", collections.Counter()
    work = functools.partial(check, device=device, inductor=options.inductor, deadline=time.time() + options.seconds)
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for counts, report in pool.map(work, seeds):
            totals.update(counts)
            if report:
                print(report, flush=True)
    for name, count in sorted(totals.items()):
        print(f"{count:8.0f}  {name}")
    return 1 if totals["programs that FAIL"] else 0


if __name__ == "__main__":
    sys.exit(main())
