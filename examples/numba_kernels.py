"""Hands data from a `@cuda.jit` kernel to a fusion and on to another kernel, on one stream and without a copy.

It needs a GPU, and for `@cuda.jit` NVIDIA's compiler: pip install "numba-cuda[cu13]". It does not need PyTorch.
"""

import math
import sys

import numpy as np
from numba import cuda

import redsched as rs

# numba-cuda 0.30 cannot compile any kernel without this name, which NumPy 2.5 has removed.
vars(np).setdefault("row_stack", np.vstack)

POINTS, CENTRES, WIDTH = 4096, 1000, 0.05


@cuda.jit
def score(points, centres, scores):
    centre, point = cuda.grid(2)
    if point < scores.shape[0] and centre < scores.shape[1]:
        scores[point, centre] = -math.hypot(
            points[point, 0] - centres[centre, 0], points[point, 1] - centres[centre, 1]
        )


@rs.fusion
def assign(scores, width):
    """Each point's share in every centre, and its nearest centre."""
    return rs.ops.softmax(scores / width), scores.argmax(-1)


@cuda.jit
def count(nearest, members):
    point = cuda.grid(1)
    if point < nearest.size:
        cuda.atomic.add(members, nearest[point], 1)


def main():
    if not rs.gpu_name():
        sys.exit("this example needs a GPU")
    random, stream = np.random.default_rng(0), cuda.stream()
    points, centres = (rs.to_device(random.random((size, 2), np.float32), stream) for size in (POINTS, CENTRES))
    scores = cuda.device_array((POINTS, CENTRES), np.float32, stream=stream)
    members = rs.to_device(np.zeros(CENTRES, np.int32), stream)

    score[(math.ceil(CENTRES / 32), POINTS // 8), (32, 8), stream](points, centres, scores)
    shares, nearest = assign(scores, WIDTH)  # on the stream of `scores`, as its results are
    count[POINTS // 32, 32, stream](nearest, members)

    scores, shares, members = (each.copy_to_host() for each in (scores, shares, members))
    stream.synchronize()
    terms = np.exp(scores.astype(np.float64) / WIDTH)
    np.testing.assert_allclose(shares, terms / terms.sum(-1, keepdims=True), rtol=1e-4)
    np.testing.assert_array_equal(members, np.bincount(scores.argmax(-1), minlength=CENTRES))
    print(f"on {rs.gpu_name()}: the shares and the members of {CENTRES} centres match NumPy")


if __name__ == "__main__":
    main()
