"""Random fusions with groups, gathers and indexed stores, in random layouts, each a function of its seed.

python test/python/group_generator.py FIRST COUNT [--gpu] runs a range of seeds.
"""

import math
import random

import numpy as np
from generator import BINARY, FLOATS, UNARY, Guarded, bounds, check, launch, run_command_line

import redsched as rs

TOTALS = [rs.sum, rs.sum, rs.max, rs.min, rs.mean, rs.var]


def draw_ids(pick, kind, length, count):
    """Of even sizes, of very uneven ones, or nearly all in one group. Some belong to none."""
    shares = np.random.default_rng(pick.getrandbits(32)).random(length) ** pick.choice([1, 3, 40])
    shares = shares if pick.random() < 0.5 else 0.999 - 0.999 * shares
    ids = (shares * count).astype(np.int64) if pick.random() < 0.6 else (shares * (count + 1)).astype(np.int64) - 1
    return ids if kind == "unsorted" and pick.random() < 0.8 else np.sort(ids)


def draw_body(seed, kind, axis):
    def body(x, table, ids, offsets, scale):
        pick, wide = random.Random(seed), rs.float64 if x.dtype is rs.float64 else rs.float32
        by = rs.segments(offsets) if kind == "segments" else rs.groups(ids, table.shape[axis], kind == "sorted")
        a, places = pick.choice(UNARY)(x.astype(wide) * scale), (*[slice(None)] * axis, ids)

        def finite(values):
            return rs.where(rs.isfinite(values), values, 0)

        steps = [
            lambda: pick.choice(BINARY)(a, table.astype(wide)[places]),
            lambda: a - finite(pick.choice(TOTALS)(a, axis, keepdims=True, by=by)),
            lambda: rs.ops.softmax(a, axis, by=by),
            lambda: finite(rs.cummax(a, axis, pick.random() < 0.5, by=by)) if kind != "unsorted" else a,
        ]
        for _ in range(pick.randint(0, 2)):
            a = pick.choice(steps)()
        results = [
            lambda: pick.choice(TOTALS)(a, axis, by=by),
            lambda: rs.tanh(a.sum(axis, by=by) + table).sum(pick.randrange(x.ndim)),
            lambda: pick.choice([rs.argmax, rs.argmin])(x, axis, by=by),
            lambda: (x > 0).sum(axis, by=by),
            lambda: rs.reduce(bounds, (a, a), (np.inf, -np.inf), axis, by=by)[1],
            lambda: getattr(table.at[places], pick.choice(["set", "add", "max"]))(a, mode=pick.choice([None, "drop"])),
            lambda: a,
        ]
        return tuple(make() for make in pick.choices(results, [3, 1, 1, 1, 1, 3, 1], k=pick.randint(1, 2)))

    return body


def run_case(seed, gpu=False):
    """Checks one case against the reference evaluator."""
    pick, most = random.Random(seed), 2**17 if gpu else 2**12
    before, after = pick.choice([(), (), (), (2,), (5,)]), pick.choice([(), (), (1,), (3,), (8,), (2, 4), (64,)])
    length, count = (round(2 ** pick.uniform(0, math.log2(most / math.prod(before + after)))) for _ in range(2))
    length += -length % pick.choice([1, 4])  # so that it can be read as vectors
    count, kind = min(count, 2**12), pick.choice(["segments", "sorted", "unsorted"])
    ids, dtype, index = draw_ids(pick, kind, length, count), pick.choice(FLOATS), pick.choice([np.int32, np.int64])
    numbers, is_plain = np.random.default_rng(seed), pick.random() < 0.5
    arrays = [numbers.standard_normal((*before, size, *after)).astype(dtype) for size in (length, count)]
    arrays += [ids.astype(index), np.searchsorted(np.sort(ids), np.arange(count + 1)).astype(index)]
    inputs = [Guarded(pick, each.shape, each.dtype, is_plain) for each in arrays]
    for each, values in zip(inputs, arrays):
        each.view()[...] = values
    given = host = [*(each.view() for each in inputs), 0.75]
    least = 4 if kind != "unsorted" and not after else 2  # a kernel for any length reads such groups in whole vectors
    if pick.random() < 0.3 and length >= least and count > 1:  # the numbers of elements and groups are run-time sizes
        shapes = [(*before, None, *after)] * 2 + [(None,)] * 2
        given = [*(rs.Spec(shape, each.dtype) for shape, each in zip(shapes, arrays)), 0.75]
    kernel = rs.fusion(draw_body(seed, kind, len(before))).compile(*given, target="sm_90a")
    expected = kernel.reference(*host)
    slots = zip(expected, kernel.plan.results)
    outs = [Guarded(pick, want.shape, getattr(rs, slot.dtype).numpy, is_plain) for want, slot in slots]
    for got, want in zip(launch(kernel, inputs, outs, gpu, seed), expected):
        check(got, want, max(length, count))


if __name__ == "__main__":
    run_command_line(run_case)
