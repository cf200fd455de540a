"""In batch-invariant mode a row's bits depend only on its values, width and type."""

import numpy as np
import pytest
from helpers import bf16, labels, normal

import redsched as rs

INVARIANT = rs.Schedule(batch_invariant=True)


def per_row(name, x, dy, weight, target):
    if name == "rms_norm":
        return rs.ops.rms_norm(x, weight)
    if name == "cross_entropy":
        return rs.ops.cross_entropy_with_grad(x, target, weight, label_smoothing=0.1)
    _, mean, rstd = rs.ops.layer_norm(x, None, None)
    return mean, rstd, *rs.ops.layer_norm_backward(dy, x.astype(rs.float32), weight, mean, rstd)


@pytest.mark.parametrize("name", ["rms_norm", "cross_entropy", "layer_norm_backward"])
@pytest.mark.parametrize(
    ("width", "batches"),
    [(128, [1, 2, 128, 131]), (50257, [1, 3]), pytest.param(4096, [1, 255, 256, 4096], marks=pytest.mark.slow)],
)
@pytest.mark.sweep("name", one_in=3)
def test_the_same_row_in_any_batch_and_place(run, name, width, batches):
    fusion, most, seen = rs.fusion(per_row), max(batches), set()
    x, dy, weight = normal((most, width), bf16), normal((most, width), bf16, 1), normal(width, bf16, 2)
    target = labels(most, width)
    for rows in batches:  # the last row of each, so it moves, and at an odd width so does its alignment
        results = run(fusion, name, x[-rows:], dy[-rows:], weight, target[-rows:], schedule=INVARIANT)
        seen.add(tuple(each[-1].tobytes() for each in results[:3]))
    assert len(seen) == 1


@pytest.mark.filterwarnings("ignore:redsched found no GPU")
def test_the_mode_reaches_direct_calls_whatever_came_before():
    total, x = rs.fusion(lambda x: x.sum(-1)), normal((3, 20001))
    expected = total.compile(x, schedule=INVARIANT)(x)
    assert total(x).tobytes() != expected.tobytes()  # or this test would show nothing
    earlier = rs.set_batch_invariant(True)
    try:
        for width in range(2, 12):
            total(x[:, :width])
        assert total(x).tobytes() == expected.tobytes() == np.concatenate([total(row[None]) for row in x]).tobytes()
    finally:
        rs.set_batch_invariant(earlier)
