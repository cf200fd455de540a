"""Inner axes and packed stores: kinds of kernel compose, and the way that a fold is laid out changes no bit."""

import numpy as np
import pytest
from helpers import assert_close, bf16, f64, normal, softmax

import redsched as rs


def launches(kernel):
    return len(kernel.plan.steps)


def compiled(function, *arguments, schedule=None):
    return rs.fusion(function).compile(*arguments, target="sm_90a", schedule=schedule)


def scores(x, w):
    return (x.astype(rs.float32)[:, None] * w).sum(-1)


def first_of_two(a, b):
    return rs.maximum(a[0], b[0]), rs.where(a[0] >= b[0], a[1], b[1])


# What is done with the few scores of a row, in redsched and in NumPy.
ROUTERS = {
    "softmax": (rs.ops.softmax, softmax),
    "argmax": (lambda s: s.argmax(-1), lambda s: s.argmax(-1)),
    "variance": (lambda s: s / s.var(-1, keepdims=True), lambda s: s / s.var(-1, keepdims=True)),
    "top two": (lambda s: rs.topk(s, 2)[1], lambda s: np.argsort(-s)[:, :2]),
    "a count": (lambda s: (s > 0).sum(-1), lambda s: (s > 0).sum(-1)),
    "the user's own": (
        lambda s: rs.reduce(first_of_two, (s, s * 2), (-np.inf, 0.0), -1)[1],
        lambda s: 2 * s.max(-1),
    ),
}


@pytest.mark.parametrize("name", ROUTERS)
@pytest.mark.parametrize(("experts", "width"), [(8, 4096), (3, 77), (16, 16)])
@pytest.mark.sweep("experts", "width", "name", one_in=3)
def test_a_few_products_of_each_row_are_reduced_in_the_same_launch(launch, name, experts, width):
    ours, numpys = ROUTERS[name]
    x, w = normal((5, width), bf16), normal((experts, width), bf16, 1, width**-0.5)
    kernel = compiled(lambda x, w: ours(scores(x, w)), x, w)
    assert launches(kernel) == 1
    assert_close(launch(kernel, x, w), numpys(f64(x) @ f64(w).T), slack=16)


def test_a_router_takes_a_norm_before_it_and_weights_either_way_round(launch):
    def route(x, w):
        logits = (rs.ops.rms_norm(x, None)[0][:, :, None] * w).sum(1)
        return logits, rs.ops.softmax(logits)

    x, w = normal((6, 512)), normal((512, 8), seed=1, scale=0.05)
    kernel = compiled(route, x, w)
    logits = f64(x) / np.sqrt((f64(x) ** 2).mean(-1, keepdims=True) + 1e-6) @ f64(w)
    assert launches(kernel) == 1
    for got, want in zip(launch(kernel, x, w), (logits, softmax(logits))):
        assert_close(got, want, slack=16)


def test_inner_totals_that_are_also_summed_across_rows(launch):
    x, w = normal((40, 300)), normal((4, 300), seed=1, scale=0.05)
    kernel = compiled(lambda x, w: (lambda p: (p, p.mean(0)))(rs.ops.softmax(scores(x, w))), x, w)
    p = softmax(f64(x) @ f64(w).T)
    for got, want in zip(launch(kernel, x, w), (p, p.mean(0))):
        assert_close(got, want, slack=16)


FOLDS = {
    "sum": (np.float32, lambda xp, a, b: (a * b).sum(-1)),
    "max": (np.float32, lambda xp, a, b: abs(a - b).max(-1)),
    "least integer": (np.int32, lambda xp, a, b: (a - b).min(-1)),
    "greatest integer": (np.int32, lambda xp, a, b: (a - b - 1000).max(-1)),
    "all": (np.float32, lambda xp, a, b: (a < b + 90).all(-1)),
    "a bound on the term": (np.float32, lambda xp, a, b: xp.where(xp.arange(a.shape[-1]) < 19, a * b, 0).sum(-1)),
}


@pytest.mark.parametrize("name", FOLDS)
@pytest.mark.parametrize(("terms", "along"), [(24, "columns"), (64, "rows"), (37, None)])
@pytest.mark.sweep("terms", "along", "name", one_in=6)
def test_a_loop_gives_the_bits_of_the_unrolled_fold(launch, name, terms, along):
    dtype, fold = FOLDS[name]
    x, y = normal((12, terms), dtype, 0, 30), normal((40, terms), dtype, 1, 30)
    results = []
    for most in (None, 1, 128):
        kernel = compiled(lambda x, y: fold(rs, x[:, None], y), x, y, schedule=rs.Schedule(terms=most, along=along))
        assert ("an inner fold is a loop" in kernel.explain()) == (most != 128)
        results.append(launch(kernel, x, y))
    wide = [f64(each) if dtype is np.float32 else each for each in (x, y)]
    assert_close(results[0], fold(np, wide[0][:, None], wide[1]), slack=16)
    assert all(np.array_equal(results[0], other) for other in results[1:])


def test_a_softmax_of_long_products_is_small_code(launch):
    x, y = normal((9, 64), bf16), normal((200, 64), bf16, 1, 0.1)
    kernel, short = (
        compiled(lambda x, y: rs.ops.softmax(scores(x, y)), *pair) for pair in [(x, y), (x[:, :32], y[:, :32])]
    )
    assert launches(kernel) == 1
    assert len(kernel.ptx) < 1.5 * len(short.ptx)
    assert_close(launch(kernel, x, y), softmax(f64(x) @ f64(y).T), slack=16)


def test_a_result_may_not_replace_what_a_loop_still_reads(run):
    def mixed(x, y):
        products = scores(x, y)
        return products - products.max(-1, keepdims=True)

    x, y = normal((6, 64)), normal((64, 64), seed=1)
    products = f64(x) @ f64(y).T
    run(rs.fusion(mixed), x, y, out=x)
    assert_close(x, products - products.max(-1, keepdims=True), slack=16)


def codes(xp, x, block):
    """Four bits for each element, after a norm. The inputs keep clear of the steps."""
    y = x * (xp.abs(x).max(-1, keepdims=True) / 7)
    y = y.reshape(x.shape[0], -1, block or x.shape[1])
    return (xp.rint(y / (xp.abs(y).max(-1, keepdims=True) / 7)) + 8).astype("uint8").reshape(x.shape[0], -1)


PACKINGS = {
    "neighbours": lambda q, width: q[:, ::2] | (q[:, 1::2] << 4),
    "halves": lambda q, width: q[:, : width // 2] | (q[:, width // 2 :] << 4),
    "by a reshape": lambda q, width: q.reshape(-1, width // 2, 2)[..., 0] | (q.reshape(-1, width // 2, 2)[..., 1] << 4),
    "four": lambda q, width: (q[:, ::4] & 3) | ((q[:, 3::4] & 3) << 6),
}


@pytest.mark.parametrize("name", PACKINGS)
@pytest.mark.parametrize(
    ("width", "block", "schedule"),
    [(4096, None, None), (192, 32, None), (48, None, "vector=1"), (48, None, "along=rows,vector=2")],
)
@pytest.mark.sweep("width", "block", "schedule", one_in=4)
def test_a_norm_packs_its_codes_in_the_same_launch(launch, name, width, block, schedule):
    x = np.random.default_rng(0).integers(-7, 8, (6, width)).astype(np.float32)
    x[:, ::16] = 7
    kernel = compiled(lambda x: PACKINGS[name](codes(rs, x, block), width), x, schedule=schedule)
    if not (block and name == "halves"):  # there an element needs the scales of two blocks
        assert launches(kernel) == 1
    np.testing.assert_array_equal(launch(kernel, x), PACKINGS[name](codes(np, x, block), width))


NEARBY = {
    "every second": lambda x: x[:, 1::2],
    "every third": lambda x: x[:, ::3] - x[:, 2::3],
    "repeated": lambda x: (x[:, :, None] * x[0, :2]).reshape(x.shape[0], -1),
    "swapped pairs": lambda x: x.reshape(4, -1, 2).transpose(0, 2, 1)[:, 1] * x[:, 48:],
}


@pytest.mark.parametrize("name", NEARBY)
@pytest.mark.parametrize("dtype", [np.float32, np.int8])
@pytest.mark.parametrize("vector", [2, 8])
def test_lanes_at_fixed_distances_come_from_whole_granules(launch, name, dtype, vector):
    x = normal((4, 96), dtype, scale=3)
    kernel = compiled(NEARBY[name], x, schedule=rs.Schedule(vector=vector, along="columns"))
    assert_close(launch(kernel, x), NEARBY[name](x))


def test_an_unrelated_scan_leaves_the_partials_with_the_rows(launch):
    def backward(g, x, w, steps):
        _, mean, rstd = rs.ops.layer_norm(x, None, None)
        return *rs.ops.layer_norm_backward(g, x, w, mean, rstd), steps.cumsum(0)

    g, x, w, steps = normal((64, 512)), normal((64, 512), seed=1), normal(512, seed=2), normal(8)
    kernel = compiled(backward, g, x, w, steps)
    assert kernel.explain().count("\n  x is ") == 1
    assert "times" not in kernel.explain()
    *_, bias, running = launch(kernel, g, x, w, steps)
    assert_close(bias, f64(g).sum(0), slack=16)
    assert_close(running, f64(steps).cumsum(), slack=4)


def test_a_scan_of_the_same_size_keeps_out_of_the_kernel_with_partials(launch):
    x, y = normal((64, 512)), normal((64, 512), seed=1)
    kernel = compiled(lambda x, y: (x.sum(0), x.sum(1), y.cumsum(1)), x, y)
    for got, want in zip(launch(kernel, x, y), (f64(x).sum(0), f64(x).sum(1), f64(y).cumsum(1))):
        assert_close(got, want, slack=16)


def test_partials_are_weighed_beside_a_scan_of_the_users_own(launch):
    def both(x, y):
        return x.sum(0), x.sum(1), rs.scan(first_of_two, (y, y * 2), (-np.inf, 0.0), 0)[1]

    x, y = normal((64, 512)), normal(9, seed=1)
    expected = f64(x).sum(0), f64(x).sum(1), 2 * np.maximum.accumulate(f64(y))
    for got, want in zip(launch(compiled(both, x, y), x, y), expected):
        assert_close(got, want, slack=16)
