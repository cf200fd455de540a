"""Random fusions x shapes x types x strides x schedules, each a function of its seed.

python test/python/generator.py FIRST COUNT [--gpu] [--jobs N] runs a range of seeds, and reports on it.
"""

import argparse
import collections
import dataclasses
import functools
import math
import multiprocessing
import random
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor

import ml_dtypes
import numpy as np
from exact_results import draw_exact_result
from helpers import bf16

import redsched as rs

GUARD, POISON = 64, 0xA5  # bytes on both sides of each array, and what they and the results start as
MOST_BLOCKS = 300
GPU_REPEATS = 8  # a race may need a warm L2 cache, and luck
FLOATS = [bf16, bf16, np.float32, np.float32, np.float16, np.float64]

# Each keeps values near 1 and is well conditioned, so that one tolerance serves.
UNARY = [
    *(rs.tanh, rs.sigmoid, rs.erf, rs.sin, rs.abs),
    lambda a: -a,
    lambda a: rs.exp(-rs.abs(a)),
    lambda a: rs.log1p(a * a),
    lambda a: rs.rsqrt(1 + a * a),
    lambda a: rs.clip(a, -1, 0.5),
]
BINARY = [
    *(rs.maximum, rs.minimum),
    lambda a, b: (a + b) / 2,
    lambda a, b: a - b / 2,
    lambda a, b: rs.tanh(a) * b,
    lambda a, b: a / (1 + rs.abs(b)),
]
ALONG = [
    lambda a, axis: a - a.mean(axis, keepdims=True),
    lambda a, axis: a / (1 + rs.abs(a).max(axis, keepdims=True)),
    lambda a, axis: a * rs.rsqrt(a.var(axis, keepdims=True) + 0.1),
    lambda a, axis: a * rs.rsqrt((a * a).mean(axis, keepdims=True) + 0.1),
    lambda a, axis: (e := rs.exp(a - a.max(axis, keepdims=True))) / e.sum(axis, keepdims=True) * 3,
]
# These take a value of at least one dimension, a vector as long as its rows, and an index for each row.
STRUCTURES = [
    lambda a, weight, labels: rs.concatenate([-a[..., a.shape[-1] // 2 :], a[..., : a.shape[-1] // 2]], -1),
    lambda a, weight, labels: rs.stack([a, a * weight]).sum(0) / 2,
    lambda a, weight, labels: (a.T / 2).T,
    lambda a, weight, labels: rs.where(rs.random_uniform(a.shape, 5) > 0.25, a, 0),
    lambda a, weight, labels: rs.where(rs.arange(a.shape[-1]) <= labels[..., None], a, 0),
    lambda a, weight, labels: a * rs.tanh((weight[:, None] * weight[:3]).sum(-1)),
    lambda a, weight, labels: a + (rs.arange(a.shape[-1]) % 5).astype(rs.int8).astype(a.dtype) / 4,
]
TOTALS = [rs.sum, rs.sum, rs.max, rs.min, rs.mean, rs.var]
# These see a single lost or repeated element. They take an input as it is, so no rounding can decide them.
EXACT = [
    lambda x, axis: (x > 0).sum(axis),
    lambda x, axis: rs.where(x > 0, -1.0, 1.0).prod(axis),
    lambda x, axis: (x < 3).all(axis),
    lambda x, axis: x.argmax(axis if isinstance(axis, int) else None),
    lambda x, axis: x.argmin(axis if isinstance(axis, int) else None),
]
# Scans and selections. A selection takes an input as it is, and an axis that is a number.
SCANS = [
    lambda a, axis, reverse: rs.cumsum(a, axis, reverse) / rs.sqrt(rs.cumsum(a * 0 + 1, axis, reverse)),
    lambda a, axis, reverse: rs.cummax(a, axis, reverse),
    lambda a, axis, reverse: rs.logcumsumexp(a, axis, reverse) / 4,
    lambda a, axis, reverse: rs.scan(decayed, (rs.sigmoid(a) * 0.9, rs.tanh(a)), (1.0, 0.0), axis, reverse)[1],
    lambda a, axis, reverse: a - rs.reduce(bounds, (a, a), (np.inf, -np.inf), axis, keepdims=True)[int(reverse)],
]
SELECTIONS = [
    lambda x, axis, k: rs.topk(x, k, axis, k % 3 > 0)[1],
    lambda x, axis, k: rs.topk(x, k, axis)[0],
    lambda x, axis, k: x >= rs.cutoff(x, k, axis=axis, keepdims=True),
    lambda x, axis, k: rs.cutoff(x, k * 9.5, rs.where(x > 0, 0.5, 2.0), axis),
    lambda x, axis, k: rs.cumsum(x > 0, axis, k % 2 > 0),
]


def decayed(a, b):
    return a[0] * b[0], a[1] * b[0] + b[1]


def bounds(a, b):
    return rs.minimum(a[0], b[0]), rs.maximum(a[1], b[1])


def draw_shape(pick, most):
    width = max(1, round(2 ** pick.uniform(0, math.log2(most) - 1)))
    width = pick.choice([width, width, -(-width // 8) * 8, -(-width // 128) * 128])
    rows = max(1, round(2 ** pick.uniform(0, math.log2(max(1, min(most // 256, most // width))))))
    shapes = [(rows, width)] * 5 + [(width, rows), (width,), (pick.randint(1, 3), -(-rows // 2), width)]
    return pick.choice([*shapes, (pick.randint(2, 5), -(-width // 4), pick.choice([3, 8, 16]))])


def has_exact_result(seed):
    return seed % 5 < 2


def draw_body(seed, shape):
    """It draws as it is traced, so it starts from the seed each time."""

    def body(x, y, weight, row, labels, scale):
        pick, rank = random.Random(seed), len(shape)
        wide = rs.float64 if x.dtype is rs.float64 else rs.float32
        others = [pick.randrange(rank), tuple(range(rank - 1)) or None, None, tuple({0, rank - 1})]
        main = -1 if pick.random() < 0.7 else pick.choice(others)

        def axis():
            return main if pick.random() < 0.85 else pick.choice([-1, *others])

        def one_axis():
            return chosen if isinstance(chosen := axis(), int) else -1

        def selection(axis):
            return pick.choice(SELECTIONS)(x, axis, min(max(1, shape[axis]), pick.choice([1, 2, 5, 12, 40])))

        is_ordered = seed % 3 == 2  # a third of the seeds scan and select
        small = [weight.astype(wide), row.astype(wide)[..., None], scale]
        values = [x.astype(wide), *[y.astype(wide)] * pick.randint(0, 1)]
        for _ in range(pick.randint(1, 6)):
            a, kind = pick.choice(values[-2:]), pick.random()
            if is_ordered and pick.random() < 0.3:
                a = pick.choice(SCANS)(a, one_axis(), pick.random() < 0.3)
            elif kind < 0.1:
                a = pick.choice(STRUCTURES)(a, small[0], labels)
            elif kind < 0.28:
                a = pick.choice(UNARY)(a)
            elif kind < 0.55:
                a = pick.choice(BINARY)(a, pick.choice(values + small))
            elif kind < 0.87:
                a = pick.choice(ALONG)(a, axis())
            elif kind < 0.91:
                a = rs.where(rs.arange(shape[-1]) == labels[..., None], a - 1, a)
            elif kind < 0.95:
                a = a - rs.take_along_axis(a, labels[..., None], -1)
            elif shape[-1] % 32 == 0:
                a = pick.choice(ALONG)(a.reshape(*a.shape[:-1], -1, pick.choice([8, 32])), -1).reshape(a.shape)
            values.append(a)
        last, start = values[-1], pick.randrange(shape[-1])
        results = [
            lambda: last.astype(pick.choice([x.dtype, x.dtype, wide])),
            lambda: pick.choice(TOTALS)(last, axis()),
            lambda: pick.choice(EXACT)(x, axis()),
            lambda: pick.choice(values).sum(tuple(range(rank - 1))).astype(weight.dtype),
            lambda: pick.choice(values).sum(max(0, rank - 2)),
            lambda: (x[..., start:].astype(wide) * last[..., : shape[-1] - start]).max(-1),
        ]
        makers = pick.choices(results, [6, 3, 3, 2, 1, 0.5], k=pick.randint(1, 3))
        selected = [selection(one_axis())] if is_ordered and pick.random() < 0.6 else []
        made = (*selected, *(make() for make in makers[len(selected) :]))
        if not has_exact_result(seed):
            return made
        return *made[: pick.randint(0, 2)], draw_exact_result(pick, last, x, labels, scale, shape[-1])

    return body


def draw_schedule(pick):
    choices = {
        "cluster": lambda: pick.choice([0, 1, pick.randint(2, 16), pick.randint(2, 5), (pick.randint(1, 3), 2)]),
        "threads": lambda: pick.choice([1, 4, 8, 24, 32, 64, 96, 128, 256, (8, 16), (64, 4), (5, 3)]),
        "vector": lambda: pick.choice([1, 2, 4, 8, 16]),
        "rows_per_block": lambda: pick.choice([1, 2, 3, 4, 8]),
        "memory": lambda: pick.choice(
            ["registers", "shared", "shared", "cached", "cached", "ring", "ring", "streamed"]
        ),
        "tma": lambda: pick.random() < 0.7,
        "stages": lambda: pick.randint(1, 4),
        "unroll": lambda: pick.choice([1, 2, 3, 8]),
        "spread": lambda: pick.randint(2, 7),
        "cooperative": lambda: True,
        "batch_invariant": lambda: True,
        "run": lambda: pick.choice([1, 2, 4, 8]),
        "terms": lambda: pick.choice([1, 2, 64]),
    }
    names = pick.choices(list(choices), [5, 3, 2, 2, 4, 1, 1, 1, 2, 1, 1, 1, 0.5], k=pick.choice([0, 1, 2, 2, 3, 4]))
    return {name: choices[name]() for name in names}


class Guarded:
    """An array in the middle of poisoned memory: dense, or else padded, misaligned, transposed or reversed."""

    def __init__(self, pick, shape, dtype, plain):
        size, order, padding, self.start = np.dtype(dtype).itemsize, list(range(len(shape))), 0, GUARD
        if not plain:
            order = pick.sample(order, len(order)) if pick.random() < 0.3 else order
            padding, self.start = pick.choice([0, 0, 1, 8]), GUARD + size * pick.choice([0, 0, 1, 3])
        self.shape, self.dtype, self.strides, step = shape, dtype, [0] * len(shape), size
        for dim in reversed(order):
            self.strides[dim], step = step, step * (max(1, shape[dim]) + padding)
        self.memory = np.full(self.start + step + GUARD, POISON, np.uint8)
        if shape and shape[0] and not plain and pick.random() < 0.1:
            self.start, self.strides[0] = self.start + (shape[0] - 1) * self.strides[0], -self.strides[0]

    def view(self, memory=None):
        if memory is None:
            return np.ndarray(self.shape, self.dtype, self.memory, self.start, self.strides)
        return sys.modules["cupy"].ndarray(self.shape, self.dtype, memory.data + self.start, tuple(self.strides))

    def take(self):
        """Its elements. All bytes around and between them must be untouched."""
        values = self.view().copy()
        self.view().view(f"u{values.itemsize}")[...] = int.from_bytes(bytes([POISON]) * values.itemsize)
        assert (self.memory == POISON).all(), "a byte outside a result was written"
        assert values.dtype != bool or values.view(np.uint8).max(initial=0) <= 1, "a result was not written"
        return values


def draw_inputs(pick, shape, often_plain):
    numbers, dtype, plain = (
        np.random.default_rng(pick.getrandbits(32)),
        pick.choice(FLOATS),
        pick.random() < (0.6 if often_plain else 0.2),
    )
    other = dtype if dtype is np.float64 else pick.choice([dtype, dtype, np.float32])
    kinds = [(shape, dtype), (shape, dtype), (shape[-1:], other), (shape[:-1], other), (shape[:-1], np.int64)]
    inputs = [Guarded(pick, *kind, plain or pick.random() < 0.4) for kind in kinds]
    for each in inputs[:4]:
        each.view()[...] = numbers.standard_normal(each.shape).astype(each.dtype)
    inputs[4].view()[...] = numbers.integers(0, shape[-1], shape[:-1])
    if pick.random() < 0.15:
        special = pick.choice([-np.inf, -np.inf, np.inf, np.nan])
        inputs[0].view()[numbers.random(shape) < pick.choice([0.9, 2 / max(1, math.prod(shape))])] = special
    return inputs, plain


def kinds_of(kernel, launches):
    """The kinds of schedule that a kernel has."""
    text, words = (
        str(kernel.plan.steps),
        {
            "TMA slab": "by TMA",
            "TMA ring": "ring of TMA",
            "cached": "left in shared memory",
            "transposed": "transposed in registers",
            "inner fold": "an inner fold is a loop",
            "inner-outer": "kept in registers by resident",
            "across rows": "lie across rows",
            "shifted": "vectors are shifted",
            "prefetch": "prefetched into L2",
            "span": "stored as one span",
            "batch-invariant": "is batch-invariant",
            "scan": "prefix ",
            "search": "search",
        },
    )
    kinds = {kind for kind, word in words.items() if word in text}
    for launch in launches:
        level = "warp" if launch.block[0] <= 32 else "block"
        kinds.add("grid" if launch.cooperative else "cluster" if launch.cluster and launch.cluster[0] > 1 else level)
    return kinds | ({"several kernels"} if len(launches) > 1 else set())


def check(got, want, terms):
    if want.dtype.kind != "f":
        np.testing.assert_array_equal(got, want)
        return
    info = ml_dtypes.finfo(got.dtype)
    with np.errstate(all="ignore"):
        want = np.where(abs(want) > float(info.max), want.astype(got.dtype).astype(np.float64), want)
    arithmetic = (1e-12 if got.dtype == np.float64 else 1e-5) * math.sqrt(terms)
    size = max(1.0, np.abs(want[np.isfinite(want)]).max(initial=0))
    # In x - mean(x), all terms of one binade are rounded the same way, so their errors add up and do not cancel.
    bias = terms * (2.0**-54 if got.dtype == np.float64 else 2.0**-25)
    np.testing.assert_allclose(got.astype(np.float64), want, rtol=float(info.eps), atol=arithmetic * size + bias)


def reference(kernel, arguments):
    """The results, or None if they take the extreme of no elements. A kernel need not, if nothing uses that extreme."""
    try:
        return kernel.reference(*arguments)
    except ValueError as error:
        if arguments[0].size or isinstance(error, rs.Error):
            raise
        return None


def run_case(seed, gpu=False):
    """Checks one case against the reference evaluator, and gives its kinds of schedule."""
    pick = random.Random(seed)
    shape = draw_shape(pick, 2**21 if gpu else pick.choice([2**12, 2**14, 2**16]))
    # A quarter of the seeds attack the guards: run-time extents meet any layout, and are often 0, 1 or 2.
    if is_open := seed % 4 == 3:
        shape = tuple(pick.choice([size, size, 0, 1, 1, 2]) for size in shape)
        shape = (*shape[:-1], shape[-1] or 1)
    (inputs, plain), choices = draw_inputs(pick, shape, not is_open), draw_schedule(pick)
    sms = 132 if gpu else pick.choice([2, 4, 8])
    fusion, host = rs.fusion(draw_body(seed, shape)), [*(each.view() for each in inputs), 0.75]
    target = dataclasses.replace(rs.Target.named("sm_90a" if pick.random() < 0.95 else "sm_80"), sms=sms)
    given = host
    if is_open or (plain and pick.random() < 0.3):  # some extents are known only at run time
        sizes = tuple(None if pick.random() < 0.6 and (is_open or size > 1) else size for size in shape)
        pieces = sizes, sizes, sizes[-1:], sizes[:-1], sizes[:-1]
        given = [*(rs.Spec(piece, each.dtype) for piece, each in zip(pieces, inputs)), 0.75]
    while True:
        try:
            kernel = fusion.compile(*given, target=target, schedule=rs.Schedule(**choices))
            launches = kernel.launches_for(*host)
            if not gpu and choices and launches and max(math.prod(each.grid) for each in launches) > MOST_BLOCKS:
                raise rs.CompileError("this would take long to simulate")
            if (expected := reference(kernel, host)) is None:
                return {"refused as empty"}
            slots = zip(expected, kernel.plan.results)
            outs = [Guarded(pick, want.shape, getattr(rs, slot.dtype).numpy, plain) for want, slot in slots]
            runs = [launch(kernel, inputs, outs, gpu, order) for order in range(1 + (gpu or seed % 8 == 0))]
            break
        except (rs.TraceError, rs.ArgumentError) as error:  # an extent that the specs left open is needed, or is 0
            if "over an empty axis has no value" in str(error) or "elements from an axis of 0" in str(error):
                return {"refused as empty"}
            is_too_short = 0 in shape or shape[-1] == 1 or (shape[-1] == 2 and "compiled for 0 <=" in str(error))
            if given is host or (isinstance(error, rs.ArgumentError) and not is_too_short):
                raise
            given = host
        except (rs.CompileError, rs.DeviceError) as error:  # a choice that cannot be honoured; the default always can
            if given is not host and "in every call" in str(error):  # an open extent turned out too small for a slice
                given = host
                continue
            if not choices or (isinstance(error, rs.DeviceError) and "cannot launch" not in str(error)):
                raise
            del choices[pick.choice(list(choices))]
    for got, again, want in zip(runs[0], runs[-1], expected):
        check(got, want, math.prod(shape) / max(1, want.size))
        assert got.tobytes() == again.tobytes(), "two runs gave other bits"
    features = {"open extents": given is not host, "exact result": has_exact_result(seed)}
    return kinds_of(kernel, launches) | {name for name, is_there in features.items() if is_there}


def launch(kernel, inputs, outs, gpu, order):
    if gpu:
        import cupy

        memories = [cupy.asarray(each.memory) for each in inputs + outs]
        views = [each.view(memory) for each, memory in zip(inputs + outs, memories)]
        call = functools.partial(kernel, *views[: len(inputs)], 0.75, out=tuple(views[len(inputs) :]))
        call()
        results = memories[len(inputs) :]
        first, changed = cupy.concatenate(results), cupy.zeros((), bool)
        for _ in range(GPU_REPEATS):
            call()
            changed |= (cupy.concatenate(results) != first).any()
        assert not changed, "a repeated launch gave other bits"
        for each, memory in zip(outs, results):
            each.memory[:] = memory.get()
    else:
        kernel.simulate(*(each.view() for each in inputs), 0.75, out=tuple(each.view() for each in outs), seed=order)
    return [each.take() for each in outs]


def attempt(job):
    try:
        return job[0], run_case(*job)
    except Exception:
        return job[0], traceback.format_exc(-2)


def run_command_line(run_case, note=lambda results: ""):
    """Runs `FIRST COUNT [--gpu]` in this process, and exits. `note` describes what the cases that passed returned."""
    (first, count), results = map(int, sys.argv[1:3]), []
    for seed in range(first, first + count):
        try:
            results.append(run_case(seed, "--gpu" in sys.argv))
        except Exception:
            print(f"seed {seed} failed:\n{traceback.format_exc(-2)}", flush=True)
    print(f"{len(results)} of {count} generated cases passed{note(results)}")
    sys.exit(len(results) < count)


def summary(outcomes):
    counts = collections.Counter(kind for kinds in outcomes for kind in kinds)
    return f"{len(outcomes)} generated cases passed: " + ", ".join(f"{n} {kind}" for kind, n in counts.most_common())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("first", "count"):
        parser.add_argument(name, type=int)
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--jobs", type=int)
    options, passed = parser.parse_args(), []
    jobs = [(seed, options.gpu) for seed in range(options.first, options.first + options.count)]
    # Unlike a multiprocessing pool, this one fails if a worker aborts, and does not wait for ever.
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for seed, outcome in pool.map(attempt, jobs):
            if isinstance(outcome, str):
                print(f"seed {seed} failed:\n{outcome}", flush=True)
            else:
                passed.append(outcome)
    print(summary(passed), "on", rs.gpu_name() if options.gpu else "the simulator")
    sys.exit(len(passed) < len(jobs))
