"""Shows that a change to the compiler leaves its output alone, on generated fusions, gradients and backend regions.

    python test/digests.py before.jsonl                                  on the old code
    python test/digests.py after.jsonl --against before.jsonl            on the new code
    python test/digests.py after.jsonl --against before.jsonl --replay   the same, from the recorded IR: no tracing

Each line of a file is one case: the input IR of its compilations, and digests of their PTX, plans and explanations.
Nothing runs, and no GPU is needed. The digests are for one comparison, and are not kept in the repository.
"""

import argparse
import collections
import contextlib
import dataclasses
import hashlib
import json
import multiprocessing
import os
import random
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import redsched as rs
from redsched.dialect.context import mlir_context
from redsched.driver import cache
from redsched.driver.compiler import Program
from redsched.runtime.executors import host_bytes
from redsched.simulator.launch import SimulatedExecutor
from redsched.text.parser import parse

sys.path += [str(Path(__file__).with_name(folder)) for folder in ("python", "torch_layer")]

COMPARED = ("ptx", "plan", "explanation", "error")


def digests_of(program):
    plan, ptx = program.plan, program.ptx
    steps = tuple(dataclasses.replace(step, summary="") for step in plan.steps)
    texts = {
        "ptx": ptx[max(0, ptx.find("//\n// Generated")) :],  # the comment before this only repeats the plan
        "plan": json.dumps(dataclasses.replace(plan, steps=steps).to_json()),
        "explanation": "\n".join(step.summary for step in plan.steps),
    }
    return {name: hashlib.sha256(text.encode()).hexdigest()[:16] for name, text in texts.items()}


def fill_results(executor, values):
    """Stands in for a launch. Bytes of 1 are true, so no check of indices ends a program early."""
    for slot, layout in enumerate(executor.call.layouts):
        if slot >= len(executor.call.plan.arguments):
            low, high = layout.span
            host_bytes(values[slot] + low, high - low)[:] = 1


@contextlib.contextmanager
def recording():
    """Yields a list that gets an entry for each compilation. Meanwhile nothing is cached and no kernel runs."""
    entries, compile_program = [], Program.__init__

    def compile_and_record(program, module):
        with mlir_context():
            entry, started = {"source": module.get_asm()}, time.process_time()
        entries.append(entry)
        try:
            compile_program(program, module)
        except rs.Error as error:
            entry["error"] = type(error).__name__
            raise
        entry |= digests_of(program) | {"seconds": round(time.process_time() - started, 3)}

    with (
        mock.patch.dict(os.environ, REDSCHED_SIMULATE="1"),
        mock.patch.object(Program, "__init__", compile_and_record),
        mock.patch.object(Program, "simulated", {}),
        mock.patch.object(SimulatedExecutor, "_launch", fill_results),
        mock.patch.multiple(cache, load=lambda name: None, store=lambda name, entry: None),
        warnings.catch_warnings(action="ignore"),
    ):
        yield entries


def compile_fusion(seed):
    """Odd seeds take arrays of any layout. Even ones take only shapes, which may be far larger, or left open."""
    import generator

    pick = random.Random(seed)
    fusion_shape = generator.draw_shape(pick, pick.choice([2**12, 2**16, 2**20] if seed % 2 else [2**22, 2**28]))
    inputs, _ = generator.draw_inputs(pick, fusion_shape if seed % 2 else (1,) * len(fusion_shape), True)
    sizes = tuple(None if pick.random() < 0.15 else size for size in fusion_shape)
    pieces = sizes, sizes, sizes[-1:], sizes[:-1], sizes[:-1]
    arguments = [each.view() if seed % 2 else rs.Spec(piece, each.dtype) for piece, each in zip(pieces, inputs)]
    schedule = rs.Schedule(**generator.draw_schedule(pick)) if pick.random() < 0.3 else None
    target = "sm_90a" if pick.random() < 0.95 else "sm_80"
    rs.fusion(generator.draw_body(seed, fusion_shape)).compile(*arguments, 0.75, target=target, schedule=schedule)


def compile_gradient(seed):
    import gradient_generator
    import torch

    pick, program = random.Random(seed), gradient_generator.Program(seed, "cpu")
    program.shape = pick.choice([1, 2, 8]), pick.choice([3, 48, 256]), pick.choice([8, 33, 128, 1000])
    dtype, arguments = pick.choice([torch.float32, torch.bfloat16]), program.arguments()
    for name in gradient_generator.NAMES:
        arguments[name] = arguments[name].detach().to(dtype).requires_grad_(name in program.wrt)
    fusion = rs.fusion(program.function(gradient_generator.OURS))
    if program.way.startswith("autograd"):
        gradient_generator.by_autograd(fusion, program, arguments)
    else:
        with torch.no_grad():
            rs.value_and_grad(fusion, program.wrt)(**arguments)


def compile_regions(seed):
    import program_check
    import random_programs
    import torch

    from redsched.torch.backend import program as regions

    torch.compiler.reset()
    regions.load.cache_clear()  # or a region that an earlier seed had would not be compiled
    program = random_programs.Program(seed, True, False)
    with contextlib.suppress(RuntimeError, IndexError, ValueError, ZeroDivisionError):  # as eager PyTorch would
        program_check.Compiled(program, "cpu", inductor=False, is_ours=True)(program.arguments(0, "cpu"))


def compile_text(text):
    with mlir_context():
        Program(parse(text).operation)


KINDS = {"fusions": (compile_fusion, 2000), "gradients": (compile_gradient, 600), "regions": (compile_regions, 400)}


def record(job):
    """Returns the line of one case. `sources` is the IR to replay, or None to make the case from its seed."""
    kind, seed, sources = job
    work = [(KINDS[kind][0], seed)] if sources is None else [(compile_text, text) for text in sources]
    with recording() as entries:
        for function, argument in work:
            with contextlib.suppress(rs.Error):  # such as a schedule that cannot be honoured
                function(argument)
    return {"kind": kind, "seed": seed, "compilations": entries}


def differences(old, new):
    """Names what differs between two lines of one case."""
    if len(old["compilations"]) != len(new["compilations"]):
        return ["number of compilations"]
    pairs = list(zip(old["compilations"], new["compilations"]))
    return [name for name in COMPARED if any(before.get(name) != after.get(name) for before, after in pairs)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", type=Path)
    parser.add_argument("--against", type=Path, help="an earlier output; the status is 1 if anything differs")
    parser.add_argument("--replay", action="store_true", help="compile the IR that --against has recorded")
    parser.add_argument("--jobs", type=int)
    for kind, (_, count) in KINDS.items():
        parser.add_argument(f"--{kind}", type=int, default=count, metavar="N", help=f"how many; {count} by default")
    options = parser.parse_args()
    if options.replay and not options.against:
        parser.error("--replay needs --against")
    lines = map(json.loads, options.against.read_text().splitlines()) if options.against else ()
    before = {(line["kind"], line["seed"]): line for line in lines}
    cases = [(kind, seed) for kind in reversed(KINDS) for seed in range(getattr(options, kind))]
    if missing := [case for case in cases if options.against and case not in before]:
        parser.error(f"{options.against} has no case {missing[0]}; ask for fewer")
    sources = {case: [each["source"] for each in before[case]["compilations"]] for case in cases if options.replay}

    os.environ["OMP_NUM_THREADS"] = "1"
    changed, compilations, seconds = collections.Counter(), 0, collections.Counter()
    pool = ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn"))
    with pool, options.output.open("w") as output:
        for case, line in zip(cases, pool.map(record, [(*case, sources.get(case)) for case in cases])):
            print(json.dumps(line), file=output, flush=True)
            compilations += len(line["compilations"])
            for when, each in (("before", before.get(case, line)), ("now", line)):
                seconds[when] += sum(entry.get("seconds", 0) for entry in each["compilations"])
            if found := differences(before.get(case, line), line):
                print(f"{case[0]} {case[1]}: {', '.join(found)}", flush=True)
                changed.update(found)
    print(f"{len(cases)} cases, {compilations} compilations, {seconds['now']:.0f} s of compiling")
    if options.against:
        print(f"It was {seconds['before']:.0f} s. Cases that differ: {dict(changed) or 'none'}")
    return int(bool(changed))


if __name__ == "__main__":
    sys.exit(main())
