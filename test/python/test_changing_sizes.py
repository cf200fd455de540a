"""Sizes that change from call to call: sums and products of extents, dynamic ints, size classes and warming up."""

import dataclasses

import helpers
import numpy as np
import pytest
from helpers import assert_close, f64, normal

import redsched as rs
from redsched.driver import compiler

pytestmark = pytest.mark.filterwarnings("ignore:redsched found no GPU")

# Each is called with `np` or with `rs`, on x of [b, t, 6] and y of [b * t, 6].
PROGRAMS = {
    "shift": lambda m, x, y: (x[:, 1:] * x[:, :-1]).sum(-1),
    "shift and flatten": lambda m, x, y: x[:, :-1].reshape(-1, 6).sum(-1),
    "shift the batch": lambda m, x, y: x[1:] - x[:-1].max(-1, keepdims=True),
    "last and first": lambda m, x, y: x[:, -1] * x[0, :1],
    "last three": lambda m, x, y: x[:, -3:].sum((1, 2)),
    "first two": lambda m, x, y: x[:2, :2].sum(-1),
    "steps": lambda m, x, y: (x[:, ::2].sum(1), x[:, 1::3] * 2, x[:, ::-1] * x, x[:, -2::-2] + 1),
    "halves": lambda m, x, y: x[:, : x.shape[1] // 2] * x[:, x.shape[1] - x.shape[1] // 2 :],
    "flatten": lambda m, x, y: x.reshape(-1, 6) * y.sum(-1, keepdims=True),
    "unflatten": lambda m, x, y: y.reshape(*x.shape[:2], 6).sum(1) + x.sum(1),
    "pairs": lambda m, x, y: y.reshape(-1, 2).sum(-1)[1:],
    "positions": lambda m, x, y: x[:, 1:] * m.arange(1, x.shape[1])[:, None] / (x.shape[0] * x.shape[1] - 1 + 2),
    "mean of a shift": lambda m, x, y: x[:, 1:].sum(-1).sum() / (x.shape[1] + 1),
    "branch": lambda m, x, y: x.sum(1) if x.shape[1] > 3 else x.sum(1) * 2,
    "one row broadcasts": lambda m, x, y: x[:, -2:][:, :1] + x,
}
SIZES = [(3, 5), (2, 7), (4, 4), (2, 2), (1, 6), (3, 1), (0, 3), (2, 0), (3, 3)]


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.sweep("name", one_in=3)
def test_every_size_gives_numpys_result_or_numpys_refusal(name):
    fusion = rs.fusion(lambda x, y: PROGRAMS[name](rs, x, y))
    for batch, length in SIZES:
        x, y = normal((batch, length, 6)), normal((batch * length, 6), seed=1)
        try:
            expected = PROGRAMS[name](np, f64(x), f64(y))
        except (IndexError, ValueError):
            with pytest.raises(rs.TraceError):
                fusion(x, y)
            continue
        results = fusion(x, y)
        for got, want in zip(*(each if isinstance(each, tuple) else (each,) for each in (results, expected))):
            assert_close(got, want, slack=4)


@pytest.mark.parametrize("name", sorted(PROGRAMS.keys() - {"branch"}))
@pytest.mark.sweep("name", one_in=4)
def test_one_kernel_serves_every_length(run, name):
    """Through its text too, so the IR holds all that the trace knew."""
    specs = rs.Spec((None, None, 6), rs.float32), rs.Spec((None, 6), rs.float32)
    kernel = rs.fusion(lambda x, y: PROGRAMS[name](rs, x, y)).compile(*specs, target="sm_90a")
    resumed = rs.compile(kernel.ir("red-lower-to-gpu"))
    for batch, length in [(3, 5), (2, 8)]:
        x, y = normal((batch, length, 6)), normal((batch * length, 6), seed=1)
        expected = PROGRAMS[name](np, f64(x), f64(y))
        for results in (kernel(x, y), resumed.simulate(x, y), kernel.reference(x, y)):
            for got, want in zip(*(each if isinstance(each, tuple) else (each,) for each in (results, expected))):
                assert_close(got.astype(np.float32), want, slack=4)


def test_a_kernel_refuses_sizes_that_its_trace_ruled_out():
    last_three = rs.fusion(lambda x: x[:, -3:].sum(-1)).compile(rs.Spec((2, None), rs.float32), target="sm_90a")
    with pytest.raises(rs.ArgumentError, match=r"sizes\.py:\d+: .*compiled for 0 <= \(s0 \+ -3\).*but s0 = 2"):
        last_three.simulate(normal((2, 2)))
    spec = rs.Spec((None,), rs.float32)
    if_equal = rs.fusion(lambda x, y: x * 2 if x.shape == y.shape else x).compile(spec, spec, target="sm_90a")
    with pytest.raises(rs.ArgumentError, match=r"compiled for y of float32\[s0\], s0 = 3, but got float32\[4\]"):
        if_equal.simulate(normal(3), normal(4))


@pytest.mark.parametrize("reduce", [lambda loss: loss, rs.mean, lambda loss: loss.sum(1)], ids=["rows", "mean", "sum"])
def test_a_shifted_loss_over_48_lengths_takes_few_kernels(reduce, monkeypatch):
    loss = rs.fusion(lambda logits, tokens: reduce(rs.ops.cross_entropy(logits[:, :-1], tokens[:, 1:])))
    logits, tokens = normal((2, 9, 40)), helpers.labels((2, 9), 40)
    rows = helpers.cross_entropy(logits[:, :-1], tokens[:, 1:])[0]
    assert_close(loss(logits, tokens), reduce(rows) if reduce is not rs.mean else rows.mean())
    monkeypatch.setattr("redsched.simulator.launch.SimulatedExecutor._launch", lambda self, values: None)
    for length in range(5, 5 + 48 * 13, 13):
        loss(np.zeros((2, length, 40), np.float32), np.zeros((2, length), np.int64))
    assert loss.compilations <= 6


def test_chains_of_slices_grow_linearly(run):
    def differences(x, count):
        for _ in range(count):
            x = (x[:, 1:] - x[:, :-1]) / 2
        return x

    fusion, x = rs.fusion(differences), normal((3, 70))
    short, long = (len(fusion.compile(x, count, target="sm_90a", schedule="vector=4").ptx) for count in (16, 48))
    assert long < 4 * short
    short, long = (len(fusion.compile(x, count, target="sm_90a").ptx) for count in (16, 48))
    assert long < 9 * short  # the default schedules of the two may differ
    assert_close(run(fusion, x, 20), differences(f64(x), 20), slack=8)


def test_a_hadamard_transform_of_slices(run):
    def hadamard(m, x):
        rows, width = x.shape
        for bit in range(width.bit_length() - 1):
            pairs = x.reshape(rows, -1, 2, 1 << bit)
            low, high = pairs[:, :, :1], pairs[:, :, 1:]
            x = m.where(m.arange(2)[:, None] == 0, low + high, low - high).reshape(rows, width)
        return x

    x = normal((2, 1024))
    assert_close(run(rs.fusion(lambda x: hadamard(rs, x)), x), hadamard(np, f64(x)), slack=4)


def test_a_dynamic_int_is_a_value_that_compiles_nothing():
    @rs.fusion(dynamic=("length", "seed"))
    def masked(x, length, seed=0):
        return rs.where((rs.arange(x.shape[-1]) < length) & (length != 5), x, 0).sum(-1), (seed * 3 + 1) % 7 ^ seed >> 1

    x = normal((3, 9))
    for length, seed in [(4, 0), (0, 1), (5, -8), (-2, 2**40), (9, np.int64(3))]:
        total, mixed = masked(x, length, seed=seed)
        assert_close(total, f64(x)[:, : max(length, 0) * (length != 5)].sum(-1))
        assert mixed == (seed * 3 + 1) % 7 ^ seed >> 1
    assert masked.compilations == 1
    with pytest.raises(rs.ArgumentError, match="seed is 18446744073709551616, which does not fit in int64"):
        masked(x, 1, 2**64)


def test_a_dynamic_int_is_also_a_size():
    program = lambda m, x, n: (x[:, :n].sum(-1), x[:, n:] * 2, m.arange(n) + x[0, n - 1])  # noqa: E731
    fusion, x = rs.fusion(lambda x, n: program(rs, x, n), dynamic="n"), normal((3, 12))
    for n in (4, 7, 2, 11, -3, -5, 0, 12):
        for got, want in zip(fusion(x, n), program(np, f64(x), n)):
            assert_close(got, want, slack=4)
        assert n not in (7, 2, 11) or fusion.compilations == 1


def test_a_dynamic_int_is_never_compiled_in_silently():
    with pytest.raises(rs.TraceError, match=r"sizes\.py:\d+: this int is named in dynamic="):
        rs.fusion(lambda x, n: x * [1, 2][n], dynamic="n")(normal(3), 1)
    with pytest.raises(rs.ArgumentError, match="dynamic, so it cannot be static"):
        rs.fusion(lambda x, n: x, dynamic="n", static="n")
    branch = rs.fusion(lambda x, n: x * 2 if n > 3 else x, dynamic="n")
    assert [float(branch(np.ones((), "f4"), n)) for n in (5, 2, 4, 3, -1)] == [2, 1, 2, 1, 1]


WARMED = {
    "rows": (lambda x, w: rs.ops.rms_norm(x, w)[0], [(None, 64), (64,)], [(n, 64) for n in (0, 1, 2, 5, 33, 129, 300)]),
    "sum of rows": (lambda x, w: (x * w).sum(0), [(None, 200), (200,)], [(n, 200) for n in (1, 8, 9, 16, 65, 300)]),
    "shifted": (lambda x, w: (x[:, 1:] * w).sum(-1).mean(), [(2, None, 8), (8,)], [(2, n, 8) for n in (2, 3, 77, 300)]),
    "two extents": (lambda x, w: x * w, [(None, None, 8), (8,)], [(1, 1, 8), (1, 7, 8), (3, 1, 8), (15, 20, 8)]),
    "example arrays": (lambda x, w: x * w, [(1, 8), (8,)], [(1, 8), (3, 8), (200, 8)]),
}


@pytest.mark.slow(one_in=4)
@pytest.mark.parametrize("name", WARMED)
def test_nothing_compiles_after_warming_up(name, monkeypatch):
    function, specs, shapes = WARMED[name]
    fusion, w = rs.fusion(function), normal(specs[1])
    fusion(normal(shapes[-1]), w)  # an earlier call's kernel must not get in the way
    fusion.warm_up(*(rs.Spec(shape, rs.float32) for shape in specs), rows=300)
    made = fusion.compilations
    monkeypatch.setattr(compiler.Program, "__init__", lambda *args: pytest.fail("it compiled"))
    for x in map(normal, shapes):
        want = helpers.rms_norm(x, w)[0] if name == "rows" else function(f64(x), f64(w))
        assert_close(fusion(x, w), want, slack=8)
    assert fusion.compilations == made


def test_warming_up_says_what_it_needs():
    spec = rs.Spec((None, 8), rs.float32)
    with pytest.raises(rs.ArgumentError, match="reduces over an extent that is None, so warm_up needs rows="):
        rs.fusion(lambda x: x.sum(0)).warm_up(spec)
    with pytest.raises(rs.ArgumentError, match="rows must be a positive integer"):
        rs.fusion(lambda x: -x).warm_up(spec, rows=0)
    (unbounded := rs.fusion(lambda x: -x)).warm_up(spec)
    assert unbounded.compilations == 6  # the five row classes, and no rows at all


def test_a_range_that_the_ir_declares_is_a_guard():
    text = rs.fusion(lambda x: x.sum(0)).compile(rs.Spec((3, None), rs.float32), target="sm_90a").ir()
    declared = text.replace(
        "-> tensor<?xf32> {", "-> tensor<?xf32> attributes {red.widths = {s0 = array<i64: 4, 64, 4>}} {"
    )
    kernel = rs.compile(declared, target=dataclasses.replace(rs.Target.named("sm_90a"), sms=2))
    assert "vector(4)" in kernel.plan.steps[0].summary
    for x in (normal((3, 8)), normal((3, 7))):
        assert_close(kernel.simulate(x), f64(x).sum(0))


def test_the_width_of_a_middle_axis_is_compiled_in_until_it_varies():
    over_channels = rs.fusion(lambda x: x - x.mean(1, keepdims=True))
    counts = []
    for shape in [(3, 24, 16), (4, 24, 16), (3, 20, 16), (3, 21, 16), (3, 22, 16)]:
        x = normal(shape)
        assert_close(over_channels(x), x - x.astype(np.float64).mean(1, keepdims=True))
        counts.append(over_channels.compilations)
    assert counts[0] == counts[1] < counts[2] == counts[4]
