"""Runs random PyTorch programs through the backend, forward and backward and with changing sizes, against eager.

python test/torch_layer/backend_generator.py FIRST COUNT [--gpu] [--inductor] [--jobs N] ...

By default the parts of a graph that redsched leaves run eagerly, which is several times quicker than --inductor.
The options that concern only Inductor's code, and the default choice of regions, are then left out.
"""

import argparse
import collections
import functools
import itertools
import json
import math
import os
import sys
import time
import traceback

import compile_options
import program_check
import torch
import workers
from program_check import FAIL, INDUCTOR_FAILS, PASS
from random_programs import CALLS, Program


def has_streams(options):
    """Inductor's code follows a user's streams from PyTorch 2.13 on."""
    return options.gpu and options.inductor and torch.__version__ >= "2.13.0.dev0"


def program_of(options, seed):
    return Program(seed, options.gpu or options.large, has_streams(options))


def run_program(options, seed, announce):
    """What became of one seed, as plain data."""
    announce("eager PyTorch")
    program, started = program_of(options, seed), time.monotonic()
    try:
        device = "cuda" if options.gpu else "cpu"
        verdict = program_check.check(program, device, options.inductor, options.sizes, announce)
    except Exception:
        verdict = program_check.Verdict(FAIL, report=f"{program}\n{traceback.format_exc()}")
    if options.gpu:
        torch.cuda.synchronize()  # raises if the context is lost, and a new process then takes over
        torch.cuda.empty_cache()
    return record_of(options, program) | verdict._asdict() | {"seconds": round(time.monotonic() - started, 1)}


def record_of(options, program):
    unused = {name for name in program.options if compile_options.OPTIONS[name].needs_inductor and not options.inductor}
    return {"seed": program.seed, "ingredients": sorted(program.ingredients - unused), "regions": 0, "calls": 0}


def record_of_lost(options, seed, lost):
    if lost.why.startswith("was cut off"):
        return {"seed": seed, "ingredients": [], "regions": 0, "calls": 0, "outcome": lost.why, "report": ""}
    try:
        program = program_of(options, seed)
    except Exception as error:
        return {"seed": seed, "ingredients": [], "regions": 0, "calls": 0, "outcome": FAIL, "report": repr(error)}
    outcome = FAIL if lost.why == "crashed" else f"{lost.why} in {lost.stage}"
    report = f"{program}\nIt {lost.why} in {lost.stage}. {lost.details}"
    return record_of(options, program) | {"outcome": outcome, "report": report}


def summary(records, count):
    """The number of programs by outcome, and by ingredient."""
    rows = [f"{n:6}  {name}" for name, n in collections.Counter(each["outcome"] for each in records).most_common()]
    rows += [f"{count - len(records):6}  not begun"] * (len(records) < count)
    groups = collections.defaultdict(list, {"all programs": records})
    for record in records:
        for name in record["ingredients"]:
            groups[name].append(record)
    rows.append(f"\n{'':30}  programs   pass   pass with a region   FAIL   Inductor fails too   other")
    for name in ["all programs", *sorted(groups.keys() - {"all programs"}, key=str.lower)]:
        outcomes = collections.Counter(each["outcome"] for each in groups[name])
        taken = sum(each["outcome"] == PASS and each["regions"] > 0 for each in groups[name])
        total, (passed, failed, apart) = outcomes.total(), (outcomes[each] for each in (PASS, FAIL, INDUCTOR_FAILS))
        other = total - passed - failed - apart
        rows.append(f"{name:30}{total:10}{passed:7}{taken:21}{failed:7}{apart:21}{other:8}")
    calls, regions = (sum(each[key] for each in records) for key in ("calls", "regions"))
    rows.append(f"\n{calls} calls match, and {regions} regions were taken")
    rows.append(f"seeds that FAIL: {sorted(each['seed'] for each in records if each['outcome'] == FAIL)}")
    return "\n".join(rows)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--gpu", action="store_true", help="run on the GPU, with larger sizes, not on the simulator")
    parser.add_argument("--large", action="store_true", help="the programs and sizes of --gpu, but for streams")
    parser.add_argument("--inductor", action="store_true", help="compile the rest of each graph with Inductor")
    parser.add_argument("--having", action="append", default=[], help="count only the seeds with this ingredient")
    parser.add_argument("--sizes", type=int, default=CALLS, help="calls of each program whose sizes change")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=math.inf, help="the time limit of the run")
    parser.add_argument("--seconds-each", type=float, default=600, help="the time limit of one program")
    parser.add_argument("--output", default=os.devnull, help="a file that gets a line of JSON as each program ends")
    parser.add_argument("--show", action="store_true", help="print the programs, and run nothing")
    return parser.parse_args()


def choose_seeds(options):
    """Those that take long come first, so that the run does not end by waiting for them."""
    seeds = range(options.first, options.first + options.count * (2000 if options.having else 1))
    if options.having:
        seeds = (seed for seed in seeds if set(options.having) <= program_of(options, seed).ingredients)
    seeds = itertools.islice(seeds, options.count)
    return sorted(seeds, key=lambda seed: compile_options.SLOW not in compile_options.draw_options(seed))


def main():
    options, records = parse_arguments(), []
    seeds = choose_seeds(options)
    if options.show:
        print(*(program_of(options, seed) for seed in sorted(seeds)), sep="\n\n")
        return 0
    os.environ |= {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    os.environ["REDSCHED_SIMULATE"] = "0" if options.gpu else "1"
    torch.set_num_threads(1)
    work = functools.partial(run_program, options)
    with open(options.output, "w") as output:
        for seed, record in workers.run_jobs(work, seeds, options.jobs, options.seconds_each, options.seconds):
            records.append(record_of_lost(options, seed, record) if isinstance(record, workers.Lost) else record)
            print(json.dumps(records[-1]), file=output, flush=True)
            if records[-1]["report"]:
                print(f"\n{records[-1]['outcome']}:\n{records[-1]['report']}", flush=True)
    place = torch.cuda.get_device_name() if options.gpu else "the simulator"
    streams = "" if has_streams(options) else ", without streams, which need a GPU, Inductor and PyTorch 2.13"
    print(f"\nOn {place}, with PyTorch {torch.__version__}{streams}:\n{summary(records, len(seeds))}")
    outcomes = {each["outcome"] for each in records}
    return int(FAIL in outcomes or PASS not in outcomes)


if __name__ == "__main__":
    sys.exit(main())
