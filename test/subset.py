"""Which cases a run without `--all` leaves out. The choice follows from a seed, so every case has its turn."""

import collections
import contextlib
import math
import random
import subprocess
import zlib
from pathlib import Path

ROOT = Path(__file__).parents[1]
SWEEP_ONE_IN, SLOW_ONE_IN = 7, 25


def seed_of_tree(root=ROOT):
    """A number that follows from the commit, or from the source files where there is no commit."""
    if (root / ".git").exists():
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            return zlib.crc32(subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=root))
    files = sorted(path for folder in ("python", "passes", "test") for path in (root / folder).rglob("*.py"))
    return zlib.crc32(b"".join(path.read_bytes() for path in files))


def left_out(items, seed):
    """The cases that wait for another seed.

    `sweep("width")` says that the widths of a test are interchangeable. Each combination of its other parameters then
    runs with some of them. A case marked `slow` runs with some of the seeds. Both marks take `one_in`.
    """
    sweeps, waiting = collections.defaultdict(list), []
    for item in items:
        if marks := list(item.iter_markers("slow")):  # a test and one of its parameters may each have one
            one_in = max(mark.kwargs.get("one_in", SLOW_ONE_IN) for mark in marks)
            waiting += [item] if random.Random(f"{seed} {item.nodeid}").randrange(one_in) else []
        elif sweep := item.get_closest_marker("sweep"):
            sweeps[_behaviour(item, sweep.args), sweep.kwargs.get("one_in", SWEEP_ONE_IN)].append(item)
    for (_, one_in), cases in sweeps.items():
        random.Random(f"{seed} {cases[0].nodeid}").shuffle(cases)
        waiting += cases[math.ceil(len(cases) / one_in) :]
    return waiting


def _behaviour(item, swept):
    """What the cases of one sweep share: their test, and the very values of the parameters that are not swept."""
    parameters = item.callspec.params
    if not swept or set(swept) - set(parameters):
        raise ValueError(f"{item.nodeid}: sweep must name some of the parameters {list(parameters)}, not {swept}")
    return item.nodeid.partition("[")[0], *(id(value) for name, value in parameters.items() if name not in swept)
