"""Random chains of scans, gathers, windows, products, groups and scatters, compared with NumPy.

python test/python/chain_generator.py FIRST COUNT [--gpu]

Each step takes the result of the one before it as its values or as its indices, so every kind of operation meets every
other. All numbers are small integers, and so all results are exact.
"""

import math
import random

import numpy as np
from generator import MOST_BLOCKS, draw_schedule, run_command_line
from helpers import bf16, changed
from numpy.lib.stride_tricks import sliding_window_view

import redsched as rs

SHAPES = [(5, 12), (7, 21), (9, 64), (33, 8), (4, 260), (40, 40), (6, 600), (130, 6)]
TYPES = [np.float32, np.float32, np.float64, np.int32, bf16]
LARGEST, GROUPS = 100, 6


def below(bound, values):
    return (values % bound).astype(np.int32)


class Along:
    """Operations along one axis of matrices of one shape. They take traced values and NumPy's arrays alike."""

    def __init__(self, shape, axis):
        self.shape, self.axis, self.length = shape, axis, shape[axis]

    def line(self, a):
        return a[0] if self.axis else a[:, 0]

    def lines(self, a):
        """A subscript that picks whole lines, by the first line of `a`."""
        return *[slice(None)] * self.axis, below(self.length, self.line(a))

    def elements(self, a):
        """A subscript with an index for each element."""
        rows, columns = np.indices(self.shape, sparse=True)
        return (rows, below(self.length, a)) if self.axis else (below(self.length, a), columns)

    def total(self, name, a):
        return getattr(a, name)(self.axis, keepdims=True)

    def take(self, a, places):
        return np.take_along_axis(a, places, self.axis)

    def windows(self, a, size, mode="constant"):
        padding = [(size - 1, 0) if dim == self.axis else (0, 0) for dim in range(2)]
        return sliding_window_view(np.pad(a, padding, mode), size, self.axis)

    def in_blocks(self, function, a):
        size = 3 if self.shape[1] % 4 else 4
        return function(a.reshape(self.shape[0], -1, size)).reshape(self.shape)

    def best(self, a):
        if isinstance(a, np.ndarray):
            return np.argsort(-a, self.axis, kind="stable").take(range(3), self.axis)
        return rs.topk(a, 3, self.axis)[1]

    def by_ids(self, name, a, source, is_sorted):
        """Gives each element the total of its group, or the running total. The ids are made from `source`."""
        line = self.line(source)
        ids = np.minimum(np.cumsum(line % 3 == 0), GROUPS - 1) if is_sorted else below(GROUPS, line)
        if isinstance(a, np.ndarray):
            return self._for_each(name, a, [np.flatnonzero(ids == each) for each in np.unique(ids)])
        spreads = {} if name == "cumsum" else {"keepdims": True}
        return getattr(rs, name)(a, self.axis, by=rs.groups(ids, GROUPS, sorted=is_sorted), **spreads)

    def by_offsets(self, a, source):
        offsets = np.minimum(below(self.length // 2, self.line(source)[:4]).cumsum(), self.length)
        if isinstance(a, np.ndarray):
            return self._for_each("sum", a, list(map(np.arange, offsets[:-1], offsets[1:])))
        return a.sum(self.axis, by=rs.segments(offsets), keepdims=True)

    def _for_each(self, name, a, groups):
        a = np.moveaxis(a, self.axis, 0)
        result = np.zeros_like(a)
        for places in groups:
            total = getattr(a[places], name)(0)
            result[places] = places[total] if name == "argmax" else total
        return np.moveaxis(result, 0, self.axis)


def updated(a, subscript, method, values):
    if isinstance(a, np.ndarray):
        return changed(a, subscript, method, np.ascontiguousarray(values))  # the last in memory wins
    return getattr(a.at[subscript], method)(values)


# Each gives a matrix of the same shape. One of `a` and `b` is the result of the step before.
STEPS = {
    "choice": lambda a, b, on: np.where(a > b, a, -b),
    "sum": lambda a, b, on: b - on.total("sum", a),
    "sum of all": lambda a, b, on: b - a.sum(),
    "maximum": lambda a, b, on: np.broadcast_to(on.total("max", a), on.shape),
    "position": lambda a, b, on: b + on.total("argmax", a),
    "value at a position": lambda a, b, on: a + on.take(b, on.total("argmax", a)),
    "running sum": lambda a, b, on: a.cumsum(on.axis),
    "running sum backwards": lambda a, b, on: np.flip(np.flip(a, on.axis).cumsum(on.axis), on.axis),
    "running maximum": lambda a, b, on: np.maximum.accumulate(a, on.axis),
    "gather": lambda a, b, on: on.take(a, below(on.length, b)),
    "gather of lines": lambda a, b, on: a[on.lines(b)],
    "table": lambda a, b, on: on.line(a)[below(on.length, b)],
    "roll": lambda a, b, on: b + np.roll(a, 3, on.axis),
    "flip": lambda a, b, on: a - np.flip(a, on.axis),
    "difference": lambda a, b, on: np.diff(a, axis=on.axis, prepend=0),
    "transpose": lambda a, b, on: a.T.reshape(on.shape),
    "mask": lambda a, b, on: np.where(np.arange(on.shape[1]) <= below(on.shape[1], b[:, :1]), a, 0),
    "short window": lambda a, b, on: on.windows(a, 3, "edge").max(-1),
    "position in a window": lambda a, b, on: on.windows(a, 4).argmax(-1),
    "long window": lambda a, b, on: on.windows(a, 40).sum(-1),
    "maximum of blocks": lambda a, b, on: on.in_blocks(lambda t: t - t.max(-1, keepdims=True), a),
    "position in blocks": lambda a, b, on: on.in_blocks(lambda t: t + t.argmin(-1, keepdims=True), a),
    "running sum of blocks": lambda a, b, on: on.in_blocks(lambda t: t.cumsum(-1), a),
    "best score": lambda a, b, on: b + (a @ b.T).max(1, keepdims=True),
    "nearest row": lambda a, b, on: b[(a @ b.T).argmax(1)],
    "second product": lambda a, b, on: ((a @ b.T) % 3) @ b,
    "top-k": lambda a, b, on: a + on.total("sum", on.take(b, on.best(a))),
    "sum by ids": lambda a, b, on: on.by_ids("sum", a, b, False),
    "maximum by sorted ids": lambda a, b, on: a - on.by_ids("max", a, b, True),
    "position by sorted ids": lambda a, b, on: on.by_ids("argmax", a, b, True),
    "running sum by sorted ids": lambda a, b, on: on.by_ids("cumsum", a, b, True),
    "sum by offsets": lambda a, b, on: on.by_offsets(a, b),
    "store of lines": lambda a, b, on: updated(a, on.lines(b), "set", a + 1),
    "indexed sum of lines": lambda a, b, on: updated(a, on.lines(b), "add", a),
    "indexed maximum of lines": lambda a, b, on: updated(a, on.lines(a), "max", b),
    "store of elements": lambda a, b, on: updated(a, on.elements(b), "set", a + 1),
    "indexed sum of elements": lambda a, b, on: updated(a, on.elements(b), "add", b),
    "count": lambda a, b, on: np.bincount(below(9, a).ravel(), minlength=9)[below(9, b)],
    "search": lambda a, b, on: np.searchsorted(below(3, on.line(a)).cumsum(), b),
}
ENDINGS = [
    lambda last, first: (last,),
    lambda last, first: (last.sum(1),),
    lambda last, first: (last.max(0),),
    lambda last, first: (last, first.sum(0)),
]


def run_chain(links, values, dtype):
    """Returns the arguments and the result of each step. Where `wraps`, a result is made small again."""
    values = list(values)
    for name, along, places, wraps in links:
        result = STEPS[name](*(values[place] for place in places), along)
        values.append((result % 19 if wraps else result).astype(dtype))
    return values


def draw_links(pick, arrays):
    links = []
    for last in range(1, pick.choice([3, 3, 4])):
        places = pick.sample([last, pick.randint(0, last)], 2)
        link = pick.choice(list(STEPS)), Along(arrays[0].shape, pick.choice([0, 1, 1])), places
        links.append((*link, bool(np.abs(run_chain([*links, (*link, False)], arrays, float)[-1]).max() > LARGEST)))
    return links


def run_on(fusion, arrays, choices, gpu):
    """Returns the results and their kernel. That has the default schedule if `choices` are refused, or slow."""
    try:
        kernel = fusion.compile(*arrays, target="sm_90a", schedule=rs.Schedule(**choices))
        if choices and max(math.prod(each.grid) for each in kernel.launches_for(*arrays)) > MOST_BLOCKS:
            raise rs.CompileError("this would take long to simulate")
        return (kernel if gpu else kernel.simulate)(*arrays), kernel
    except (rs.CompileError, rs.DeviceError) as error:
        if not choices or (isinstance(error, rs.DeviceError) and "cannot launch" not in str(error)):
            raise
        return run_on(fusion, arrays, {}, gpu)


def run_case(seed, gpu=False):
    pick, numbers = random.Random(seed), np.random.default_rng(seed)
    shape, dtype, ending = pick.choice(SHAPES), pick.choice(TYPES), pick.choice(ENDINGS)
    exact = list(numbers.integers(-9, 10, (2, *shape)).astype(float))
    links, choices = draw_links(pick, exact), draw_schedule(pick) if pick.random() < 0.4 else {}
    if dtype is bf16 and any(wraps and name.startswith("indexed sum") for name, _, _, wraps in links):
        dtype = np.float32  # such a sum is stored, and so rounded, before it is made small
    arrays = [each.astype(dtype, order=pick.choice("CCCCF")) for each in exact]
    steps = f"{shape} {np.dtype(dtype)} {choices}: " + ", ".join(f"{n}{p} along {on.axis}" for n, on, p, _ in links)

    def chain(x, y, dtype=dtype):
        values = run_chain(links, (x, y), dtype)
        return ending(values[-1].astype(np.float32), values[2].astype(np.float32))

    try:
        for got, want in zip(run_on(rs.fusion(chain), arrays, choices, gpu)[0], chain(*exact, float), strict=True):
            np.testing.assert_array_equal(got, want)
        if dtype is np.float64:  # the gradient is compared with the reference evaluator, as ties have no differences
            weighted = rs.fusion(lambda x, y: (run_chain(links, (x, y), dtype)[-1] * x * y).sum(1))
            arrays = [numbers.integers(-3, 4, shape[0]).astype(dtype), *arrays]
            gradients, kernel = run_on(rs.vjp(weighted), arrays, {}, gpu)
            np.testing.assert_allclose(gradients, kernel.reference(*arrays), atol=1e-7)
    except Exception as error:
        error.add_note(steps)
        raise


if __name__ == "__main__":
    run_command_line(run_case)
