"""Random fusions with matrix products and their gradients, compared with the reference evaluator.

python test/python/product_generator.py FIRST COUNT [--gpu]

The inputs are small multiples of 1/4. Scores are then exact in any order, and so are positions and ties.
"""

import math
import random

import numpy as np
from generator import Guarded, bounds, launch, run_command_line
from helpers import bf16

import redsched as rs
from redsched.testing.accuracy import relative_error

TYPES = [bf16, bf16, bf16, np.float16, np.float32, np.float64]


def draw_body(seed, shape, is_turned, is_differentiated):
    """Returns a function of x, y, v, a bias for each column, a column's number for each row, and a scalar."""

    def body(x, y, v, bias, picks, scale):
        pick, (_, columns, depth) = random.Random(seed), shape
        x, y, v = (each.mT if turned else each for each, turned in zip((x, y, v), is_turned))
        precision = pick.choice([None, "tf32"])
        s = rs.matmul(pick.choice([x, x, x, x * 2, abs(x)]), y.mT, precision=precision).astype(bias.dtype)
        for _ in range(pick.randint(0, 2)):
            s = pick.choice(
                [
                    lambda s: s + bias,
                    lambda s: (y.astype(s.dtype) ** 2).sum(-1)[..., None, :] - 2 * s,
                    lambda s: rs.where(rs.arange(s.shape[-1]) <= rs.arange(s.shape[-2])[:, None] + 3, s, -8),
                    lambda s: s - s.max(pick.choice([-1, -2]), keepdims=True),
                    lambda s: s - (abs(x) @ y.mT) / 2,
                    lambda s: s * scale,
                ]
            )(s)
        axis, soft = pick.choice([-1, -1, -2]), s * (2 / math.sqrt(depth))
        logs = rs.ops.log_softmax(soft, axis)
        smooth = [
            lambda: rs.ops.logsumexp(soft, axis),
            lambda: (rs.exp(logs) * logs).sum(axis),
            lambda: rs.take_along_axis(logs, rs.broadcast_to(picks[:, None], (*s.shape[:-1], 1)), -1),
            lambda: rs.ops.softmax(soft).astype(v.dtype) @ v,
            lambda: rs.tanh(soft).astype(v.dtype).mT @ x,
            lambda: (soft * soft).sum(),
            lambda: s.max(axis),
            lambda: soft.var(axis),
            lambda: soft,
            lambda: s[..., rs.arange(s.shape[-2]), picks],
        ]
        others = [
            lambda: s.argmin(axis),
            lambda: s.argmax(),
            lambda: rs.topk(s, min(pick.choice([1, 3, 10, 20]), shape[axis + 2]), axis, pick.random() < 0.5)[
                pick.randint(0, 1)
            ],
            lambda: (s > 0).sum(axis),
            lambda: rs.reduce(bounds, (s, s), (np.inf, -np.inf), pick.choice([axis, (-2, -1)]))[1],
            lambda: rs.cumsum(s, axis),
            lambda: rs.zeros(columns, rs.int32).at[s.argmax(-1)].add(1),
            lambda: s[..., 1:, : columns // 2 + 1].min(-1),
        ]
        return tuple(
            make() for make in pick.choices(smooth if is_differentiated else smooth + others, k=pick.randint(1, 2))
        )

    def loss(x, y, v, bias, picks, scale):
        return sum((each.astype(bias.dtype) * 0.5).sum() for each in body(x, y, v, bias, picks, scale))

    return rs.value_and_grad(loss) if is_differentiated else rs.fusion(body)


def draw_schedule(pick):
    choices = {
        "rows_per_block": [64, 128, 192, 256],
        "tile": [16, 32, 64, 128, 256],
        "unroll": [1, 2],
        "memory": ["shared", "ring"],
        "spread": [1, 2, 5],
        "stages": [2, 3],
        "depth": [64, 128],
        "tma": [False],
        "cluster": [1],
        "batch_invariant": [True],
    }
    return rs.Schedule(**{name: pick.choice(choices[name]) for name in pick.sample(list(choices), pick.randint(0, 2))})


def run_case(seed, gpu=False):
    """Checks one case against the reference evaluator. Returns whether it has a kernel with tiles."""
    pick, dtype = random.Random(seed), random.Random(-seed).choice(TYPES)
    rows, columns = (pick.choice([8, 8, 1]) * pick.choice([4, 5, 9, 17, 33, *([300] if gpu else [])]) for _ in range(2))
    depth, kept = pick.choice([9, 16, 24, 50, 64, 128, 136, 320]), pick.choice([2, 3, 16, 40, 64, 264])
    batch = pick.choice([(), (), (), (2,)])
    shapes = [(*pick.choice([batch, ()]), *each) for each in ((rows, depth), (columns, depth), (columns, kept))]
    is_turned = [pick.random() < 0.3 for _ in shapes]
    shapes = [(*each[:-2], *each[:-3:-1]) if turned else each for each, turned in zip(shapes, is_turned)]
    numbers, is_plain = np.random.default_rng(seed), pick.random() < 0.7
    arrays = [(numbers.integers(-3, 4, shape) / 4).astype(dtype) for shape in shapes]
    arrays += [
        (numbers.integers(-8, 8, columns) / 4).astype(np.result_type(dtype, np.float32)),
        numbers.integers(columns, size=rows),
    ]
    inputs = [Guarded(pick, each.shape, each.dtype, is_plain) for each in arrays]
    for each, values in zip(inputs, arrays):
        each.view()[...] = values
    given = host = [each.view() for each in inputs] + [0.75]
    if pick.random() < 0.4:  # the rows are a run-time size
        places = {0: len(shapes[0]) - 2 + is_turned[0], 4: 0}
        given = [
            rs.Spec([None if places.get(n) == d else size for d, size in enumerate(each.shape)], each.dtype)
            for n, each in enumerate(arrays)
        ] + [0.75]
    fusion = draw_body(seed, (rows, columns, depth), is_turned, pick.random() < 0.3)
    target = pick.choice(["sm_90a", "sm_90a", "sm_90a", "sm_80"])
    try:
        kernel = fusion.compile(*given, target=target, schedule=draw_schedule(pick))
    except rs.CompileError as error:
        if "cannot honour" not in str(error) and "no clusters" not in str(error):
            raise
        kernel = fusion.compile(*given, target=target)
    expected = kernel.reference(*host)
    slots = zip(expected, kernel.plan.results)
    outs = [Guarded(pick, want.shape, getattr(rs, slot.dtype).numpy, is_plain) for want, slot in slots]
    allowed = {8: 1e-11, 4: 1e-3 if "tf32" in kernel.ir() else 2e-5, 2: 1e-2}[np.dtype(dtype).itemsize]
    for number, (got, want) in enumerate(zip(launch(kernel, inputs, outs, gpu, seed), expected)):
        is_noise = (
            want.dtype.kind == "f" and max(np.abs(each.astype(float)).max() for each in (got, want)) < allowed * 4
        )
        error = relative_error(got, want)
        assert is_noise or error <= (allowed if want.dtype.kind == "f" else 0), f"result {number} is off by {error:.2g}"
    return "fragment" in kernel.ir("red-split-domains")


if __name__ == "__main__":
    run_command_line(run_case, lambda tiled: f", {sum(tiled)} of them with tiles")
