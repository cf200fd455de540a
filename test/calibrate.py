"""Times many schedules of many kernels on a GPU, and fits the estimate's figures to those timings.

    python test/calibrate.py time timings.jsonl.xz --seeds 0:300          regions of `redsched-bench --random`
    python test/calibrate.py time timings.jsonl.xz --again old.jsonl.xz   the functions of an earlier file
    python test/calibrate.py fit timings.jsonl.xz                         needs SciPy and no GPU; prints the figures

Each line of a file is one function: its IR before and after outlining, and for each timing the kernel's number, its
schedule, its microseconds, and its registers and spilled bytes.
Every schedule's results are checked against those of the default.
"""

import argparse
import collections
import dataclasses
import itertools
import json
import lzma
import multiprocessing
import os
import random
import re
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np

import redsched as rs
from redsched.dialect.context import mlir_context
from redsched.driver import resources
from redsched.driver.compiler import Program, entry_function, forecast
from redsched.driver.kernel import Kernel, default_target
from redsched.kernels.host import Host
from redsched.kernels.phase import Phase
from redsched.machine import Machine
from redsched.schedule import estimate
from redsched.schedule.candidates import candidates
from redsched.schedule.estimate.demand import Crowd
from redsched.schedule.heuristics import complete
from redsched.schedule.heuristics.inner_outer import ending_schedule
from redsched.text.parser import parse
from redsched.tuning.shortlist import impose, ranked

TIMINGS = Path(__file__).with_name("timings.jsonl.xz")
REPEATS = 3
SHORTEST = 7.0  # microseconds; a shorter kernel is mostly its launch
HOPELESS = 2.5  # a schedule that is estimated to take so many times the best is not drawn
FIXED = ("name", "gigabytes_per_second", "share_of_peak", "launch")  # these are measured directly


def kernels_of(text):
    """The phase and the default choice of each kernel, and the target. For use within `mlir_context()`."""
    chosen = forecast(module := parse(text))
    host = Host(entry_function(module.operation))
    host.module = module  # which must outlive its phases
    choices = zip(host.kernels.values(), chosen)
    return [(Phase(host, body, each.schedule.terms), each) for body, each in choices], rs.Target.load(module.operation)


def other_schedules(phase, default, target, pick):
    """Yields the heuristics' schedule, and then by turns one that the estimate favours and one at random."""
    counter = estimate.Counter(phase)
    times = {each: estimate.estimate(counter.demand(each), target) for each in candidates(phase, target, default)}
    best = min((each.microseconds for each in times.values()), default=0)
    hopeful = [each for each, expected in times.items() if expected.microseconds < HOPELESS * best]
    pick.shuffle(hopeful)
    seen = {default}
    for each in [rs.Schedule(), *itertools.chain(*zip(ranked(phase, target, default), hopeful))]:
        try:
            schedule = dataclasses.replace(complete(phase, target, each)[0], terms=default.terms)
        except rs.CompileError:
            continue
        if schedule not in seen:
            seen.add(schedule)
            yield schedule


def variants(text, count, pick, shortest=SHORTEST):
    """Returns lists with a schedule for each kernel. The first is the default, and in the others all kernels vary."""
    with mlir_context():
        kernels, target = kernels_of(text)
        columns = []
        for phase, choice in kernels:
            varies = choice.estimate.microseconds >= shortest and not (phase.sums_partials or phase.searches)
            others = other_schedules(phase, choice.schedule, target, pick) if varies else ()
            columns.append([choice.schedule, *itertools.islice(others, count - 1)])
        lists = [[each[n % len(each)] for each in columns] for n in range(max(map(len, columns), default=0))]
        for schedules, (number, (phase, _)) in itertools.product(lists, enumerate(kernels)):
            if phase.sums_partials:
                schedules[number] = ending_schedule(schedules[number - 1])
        return lists


def compiled(text, schedules):
    impose(module := parse(text), [each.given() for each in schedules])
    return Kernel(Program(module.operation))


def tensors_for(buffers):
    from redsched.torch.backend.timing import make_inputs

    specs = [rs.Spec(each.shape, each.dtype, each.strides, each.align) for each in buffers]
    return make_inputs(specs, 2, "cuda")


def device_times(calls):
    """The median microseconds of each of redsched's kernels in each call, with a cold L2 cache."""
    import torch

    scrub = torch.ones(2**24, dtype=torch.int64, device="cuda")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for call, _ in itertools.product([calls[0], *calls], range(REPEATS)):
            scrub.max()
            call()
        torch.cuda.synchronize()
    events = sorted(profile.events(), key=lambda event: event.time_range.start)
    times = [event.device_time for event in events if event.name.startswith("red_")]
    count = round(len(times) / REPEATS / (len(calls) + 1))  # the first records may be lost
    return np.median(np.reshape(times[-len(calls) * REPEATS * count :], (len(calls), REPEATS, count)), 1).tolist()


def time_function(text, count, gpu_lock, deadline):
    """Returns a function's line, or None if it is too short or has run-time extents."""
    from redsched.torch.backend.timing import agree

    if time.time() > deadline or "?" in text:
        return None
    with mlir_context():
        default_target().store((module := parse(text)).operation)
        source = module.operation.get_asm()
        text = rs.PassManager.default(through="red-outline-kernels").run(module).operation.get_asm()
    built, problems = [], []
    for schedules in variants(text, count, random.Random(text)):
        try:
            kernel = compiled(text, schedules)
            with mock.patch.object(resources, "_ptxas", return_value=""):  # the driver must assemble it anyway
                usage = resources.measure(kernel.ptx, kernel.target.chip, [step.kernel for step in kernel.plan.steps])
            built.append((schedules, kernel, list(usage.values())))
        except rs.Error as error:
            problems.append(f"{schedules}: {error}"[:400])
    if len(built) < 2 or any(each.shape is None for each in built[0][1].plan.arguments):
        return None
    with gpu_lock:
        plan, working = built[0][1].plan, []
        inputs, expected, results = map(tensors_for, (plan.arguments, plan.results, plan.results))
        built[0][1](*inputs, out=expected)
        for schedules, kernel, usage in built:
            for each in results:
                each.fill_(1)
            try:
                kernel(*inputs, out=results)
            except rs.DeviceError as error:
                problems.append(f"{schedules}: {error}"[:400])
                continue
            if not all(map(agree, results, expected)):
                problems.append(f"{schedules}: other results")
            working.append((schedules, kernel, usage))
        times = device_times([lambda kernel=kernel: kernel(*inputs, out=results) for _, kernel, _ in working])
    timings = {
        (number, schedule): [number, schedule.given(), round(microseconds, 2), each.registers, each.spilled_bytes]
        for (schedules, _, usage), own in zip(working, times)
        for number, (schedule, microseconds, each) in enumerate(zip(schedules, own, usage))
        if schedule.threads
    }
    return {
        "card": rs.gpu_name(),
        "ir": source,
        "outlined": text,
        "timings": list(timings.values()),
        "problems": problems,
    }


def regions_of(seed):
    """The IR of the regions that the backend makes of a random case."""
    import torch

    from redsched.bench import graphs, random_cases

    texts, compile_program, case = [], Program.__init__, random_cases.draw(seed)

    def record(program, module):
        with mlir_context():
            texts.append(module.get_asm())
        compile_program(program, module)

    torch.compiler.reset()
    function, inputs = case.build("cuda")
    function = torch.compile(function, backend="redsched", dynamic=False, options={"redsched.take": "all"})
    with mock.patch.object(Program, "__init__", record), mock.patch("redsched.driver.cache.load", return_value=None):
        graphs.make_step(function, inputs, case.trains)()
    return texts


def read(path):
    return [json.loads(line) for line in lzma.decompress(path.read_bytes()).splitlines()]


def make_timings(options):
    context, deadline = multiprocessing.get_context("spawn"), time.time() + options.seconds
    with context.Manager() as manager, ProcessPoolExecutor(options.jobs, context) as pool:
        if options.again:
            texts = [line["ir"] for line in read(options.again)]
        else:
            texts = itertools.chain(*pool.map(regions_of, range(*map(int, options.seeds.split(":")))))
        lock = manager.Lock()
        jobs = [pool.submit(time_function, text, options.schedules, lock, deadline) for text in dict.fromkeys(texts)]
        with lzma.open(options.file, "wt") as output:
            for job in jobs:
                if job.exception():
                    print("a function failed:", repr(job.exception())[:300], flush=True)
                elif line := job.result():
                    for problem in line.pop("problems"):
                        print(re.search(r"@\w+", line["ir"])[0], problem, flush=True)
                    print(json.dumps(line), file=output)


Sample = collections.namedtuple("Sample", "kernel demand target microseconds registers spilled")


def samples_of(line):
    with mlir_context():
        kernels, target = kernels_of(line["outlined"])
        counters = [estimate.Counter(phase) for phase, _ in kernels]
        return [
            Sample((hash(line["ir"]), number), counters[number].demand(rs.Schedule(**schedule)), target, *figures)
            for number, schedule, *figures in line["timings"]
            if figures[0] >= SHORTEST
        ]


def estimates(samples, machine=None):
    """The estimated microseconds, with other figures if `machine` gives them."""
    cards = {
        target: dataclasses.replace(machine, gigabytes_per_second=target.machine.gigabytes_per_second)
        for target in {each.target for each in samples if machine}
    }
    return np.array(
        [estimate.estimate(each.demand, each.target, cards.get(each.target)).microseconds for each in samples]
    )


def quality(samples, expected):
    """The median error, and how much slower than a kernel's best schedule the best by the estimate is on average."""
    by_kernel = collections.defaultdict(list)
    for sample, own in zip(samples, expected):
        by_kernel[sample.kernel].append((own, sample.microseconds))
    regret = statistics.geometric_mean(min(pairs)[1] / min(time for _, time in pairs) for pairs in by_kernel.values())
    return float(np.median(abs(np.log(expected / [each.microseconds for each in samples])))), regret


def fit_registers(samples):
    """Returns the registers in any case, those for each word of column partials, and those for each other word."""
    from scipy.optimize import least_squares

    kept = [each for each in samples if not each.spilled]
    crowds = np.zeros((len(kept), max(len(each.demand.crowds) for each in kept), len(Crowd._fields)))
    for own, each in zip(crowds, kept):
        own[: len(each.demand.crowds)] = np.reshape(each.demand.crowds, (-1, len(Crowd._fields)))
    words, measured = np.array([(each.demand.partial_words, each.registers) for each in kept]).T
    limits = np.array([estimate.estimate(each.demand, each.target).register_limit for each in kept])

    def errors(x):
        return np.log(np.minimum(limits, x[0] + x[1] * words + (crowds @ x[2:]).max(1)) / measured)

    best = least_squares(
        errors, [18, *[1.0] * (1 + len(Crowd._fields))], bounds=(0, np.inf), loss="soft_l1", f_scale=0.1
    )
    print(f"registers: median error {np.median(abs(best.fun)):.1%}")
    return [round(float(each), 2) for each in best.x]


def fit_machine(samples, start):
    """Least squares on the logarithms. Schedules that are fast, or are thought to be, count most: they decide."""
    from scipy.optimize import least_squares

    names = [field.name for field in dataclasses.fields(Machine) if field.name not in FIXED]
    measured = np.array([each.microseconds for each in samples])
    _, kernel = np.unique([str(each.kernel) for each in samples], return_inverse=True)
    first = np.log([getattr(start, name) for name in names])

    def nearness(times):
        """1 for each kernel's least time, and less for longer ones."""
        np.minimum.at(least := np.full(kernel.max() + 1, np.inf), kernel, times)
        return (least[kernel] / times) ** 3

    def machine(x):
        return dataclasses.replace(start, **{name: float(f"{value:.3g}") for name, value in zip(names, np.exp(x))})

    def errors(x):
        exact = dataclasses.replace(start, **dict(zip(names, np.exp(x))))
        expected = np.minimum(estimates(samples, exact), 1e6)
        error, fast = np.log(expected / measured), nearness(measured)
        common = np.bincount(kernel, error * fast) / np.bincount(kernel, fast)
        deciding = np.sqrt(fast + nearness(expected)) * (error - common[kernel])
        return np.concatenate([deciding, 2 * common, 0.2 * (x - first)])

    return machine(least_squares(errors, first, loss="soft_l1", f_scale=0.3, diff_step=1e-3, max_nfev=20).x)


def fit(options):
    """A fifth of the functions are kept out of the fit, and judge it."""
    by_function = list(map(samples_of, read(options.file)))
    fitted = [each for number, own in enumerate(by_function) if number % 5 for each in own]
    others = [each for own in by_function[::5] for each in own]
    base, per_partial, *per_word = fit_registers(fitted)
    print(f"REGISTERS = Registers({base}, {per_partial}, {Crowd(*per_word)})")
    with mock.patch.object(estimate, "REGISTERS", estimate.Registers(base, per_partial, Crowd(*per_word))):
        machine = fit_machine(fitted, fitted[0].target.machine)
        for name, samples in (("fitted", fitted), ("other", others)):
            error, regret = quality(samples, estimates(samples, machine))
            print(f"{len(samples)} {name} timings: median error {error:.1%}; the choice loses {regret - 1:.1%}")
    print(machine)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("verb", choices=["time", "fit"])
    parser.add_argument("file", type=Path, nargs="?", default=TIMINGS)
    parser.add_argument("--seeds", default="0:300")
    parser.add_argument("--again", type=Path)
    parser.add_argument("--schedules", type=int, default=24, help="for each kernel")
    parser.add_argument("--seconds", type=float, default=3600, help="after which no function is begun")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    (make_timings if options.verb == "time" else fit)(options)
