"""Fusions that reduce along rows and down columns, and read their inputs once."""

import dataclasses

import helpers
import numpy as np
import pytest
from helpers import assert_close, bf16, f64, normal

import redsched as rs
from redsched import Schedule
from redsched.runtime import binding

SMALL_GPU = dataclasses.replace(rs.Target.named("sm_90a"), sms=2)
WIDTHS = [3, 8, 32, 96, 576, 768, 1024, 1280, 1600, 1984, 1987, 65536]
TYPES = [np.float16, bf16, np.float32, np.float64]
endings = pytest.mark.parametrize("cooperative", [False, True])


def inputs(shape, dtype):
    dy, x, weight = normal(shape, dtype, 1), normal(shape, dtype), normal(shape[-1], dtype, 2)
    statistic = np.float64 if dtype == np.float64 else np.float32
    return dy, x, weight, *(each.astype(statistic) for each in helpers.layer_norm(x, 1, 0)[1:])


def expected(dy, x, weight, mean, rstd, centred=True):
    rows = tuple(range(x.ndim - 1))
    h, g = (f64(x) - centred * f64(mean)[..., None]) * f64(rstd)[..., None], f64(dy) * f64(weight)
    dx = (g - centred * g.mean(-1, keepdims=True) - h * (g * h).mean(-1, keepdims=True)) * f64(rstd)[..., None]
    return dx, (f64(dy) * h).sum(rows), f64(dy).sum(rows)


def check(run, shape, dtype, **options):
    dy, x, weight, _, rstd = arrays = inputs(shape, dtype)
    results = (
        *run(rs.ops.layer_norm_backward, *arrays, **options),
        *run(rs.ops.rms_norm_backward, dy, x, weight, rstd, **options),
    )
    for got, want in zip(results, (*expected(*arrays), *expected(*arrays, centred=False))):
        assert got.dtype == dtype
        assert_close(got, want, slack=4)
    return results


@pytest.mark.slow(one_in=10)
@endings
@pytest.mark.parametrize("width", WIDTHS)
def test_norm_backward(run, width, cooperative):
    rows, dtype = 5 if width > 2000 else 45, TYPES[(WIDTHS.index(width) + cooperative) % 4]
    check(run, (rows, width), dtype, target=SMALL_GPU, schedule=Schedule(cooperative=cooperative))


@pytest.mark.parametrize(
    ("width", "feature"),
    [(65, "stored as one span"), (333, "prefetched into L2"), (1025, "prefetched into L2"), (4097, "by TMA")],
)
@pytest.mark.sweep("width", "feature", one_in=4)
def test_odd_widths_in_16_bits(run, width, feature):
    assert feature in rs.ops.layer_norm_backward.compile(*inputs((70, width), bf16), target=SMALL_GPU).explain()
    check(run, (70, width), bf16, target=SMALL_GPU)


@pytest.mark.slow(one_in=4)
@pytest.mark.parametrize(("width", "vectors", "threads"), [(768, 3, 32), (5120, 5, 128)])
def test_a_faster_memory_gives_each_thread_more_vectors(run, width, vectors, threads):
    target = dataclasses.replace(rs.Target.named("sm_90a"), gigabytes_per_second=4800)
    matrix, weight, statistic = rs.Spec((None, width), bf16), rs.Spec((width,), bf16), rs.Spec((None,), np.float32)
    kernel = rs.ops.layer_norm_backward.compile(matrix, matrix, weight, statistic, statistic, target=target)
    assert f"unroll({vectors}) x threadIdx.x({threads})" in kernel.explain()
    check(run, (160_000 // width - 1, width), bf16, target=SMALL_GPU, schedule=f"cluster=0,threads={threads}")


@pytest.mark.slow(one_in=4)
@pytest.mark.parametrize(("width", "may_stray"), [(384, False), (388, True)])
def test_copies_of_half_vectors_guard_their_edges_only_if_rows_end_within_16_bytes(run, width, may_stray):
    options = {"target": SMALL_GPU, "schedule": "vector=4,threads=32,rows_per_block=4,stages=2"}
    kernel = rs.ops.layer_norm_backward.compile(*inputs((131, width), bf16), **options)
    assert ("ld.global.b16" in kernel.ptx) == may_stray
    check(run, (131, width), bf16, **options)


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("width", WIDTHS)
def test_every_size_is_right_and_repeats_its_bits(width, dtype):
    torch = pytest.importorskip("torch")
    from redsched.bench import measure, workloads
    from redsched.testing import accuracy

    for name in ("rms_norm_bwd", "layer_norm_bwd"):
        for rows in (1, 216, 4099):
            case = workloads.parse_case(f"{name} {rows}x{width} {dtype}")
            arrays = case.make_inputs()
            first = case.workload.fusion(*arrays)
            assert measure.relative_error(case, arrays, first) <= accuracy.tolerance(getattr(rs, dtype))
            assert all(all(map(torch.equal, first, case.workload.fusion(*arrays))) for _ in range(3))


@pytest.mark.parametrize(
    "schedule",
    [
        "threads=64x4",
        "threads=8x16,cooperative=true",
        "threads=5x7",
        "cluster=3,stages=2",
        "tma=false,cluster=1",
        "threads=16,rows_per_block=3",
    ],
)
@pytest.mark.sweep("schedule", one_in=3)
def test_other_schedules(run, schedule):
    check(run, (3, 7, 1000), bf16, target=SMALL_GPU, schedule=schedule)


@endings
@pytest.mark.parametrize("width", [257, 4096, 4097])
@pytest.mark.sweep("width", one_in=3)
def test_without_clusters(run, width, cooperative):
    check(
        run,
        (9, width),
        bf16,
        target=dataclasses.replace(rs.Target.named("sm_80"), sms=2),
        schedule=Schedule(cooperative=cooperative),
    )


@pytest.mark.slow(one_in=4)
@endings
def test_each_ending_reads_the_inputs_once(cooperative):
    kernel = rs.ops.layer_norm_backward.compile(
        *inputs((64, 8192), bf16), target="sm_90a", schedule=Schedule(cooperative=cooperative)
    )
    assert [launch.cooperative for launch in kernel.launches] == ([True] if cooperative else [False, False])
    assert kernel.explain().count(" x is ") == 1 and " times" not in kernel.explain()
    for after in ("red-segment", "red-select-schedule", "red-split-domains", "red-bind-launch", "red-lower-to-gpu"):
        assert rs.compile(kernel.ir(after)).ptx == kernel.ptx


def test_a_users_variants_get_the_same_schedule(run):
    def gelu_backward(dy, x, bias):
        z = x.astype(rs.float32) + bias
        dx = dy * (0.5 + 0.5 * rs.erf(z * 0.5**0.5) + z * rs.exp(-0.5 * z * z) * (2 * np.pi) ** -0.5)
        return dx.astype(x.dtype), dx.sum(0), rs.abs(dx).max(0), (dx > 3).any(0)

    def residual_one_plus_weight(dy, x, weight):
        dx, dweight = rs.ops.rms_norm_backward(dy, x, 1 + weight, rs.ops.rms_norm(x, None)[1])
        return dx + dy, dweight

    arrays = inputs((300, 600), np.float32)[:3]
    for body in (gelu_backward, residual_one_plus_weight):
        kernel = rs.fusion(body).compile(*arrays, target=SMALL_GPU)
        assert "kept in registers by resident blocks" in kernel.explain() and len(kernel.launches) == 2
        for got, want in zip(run(rs.fusion(body), *arrays, target=SMALL_GPU), kernel.reference(*arrays)):
            assert_close(got, want, slack=4)


@endings
def test_rows_and_widths_are_run_time_values(cooperative):
    matrix, vector = rs.Spec((None, None), rs.float32), rs.Spec((None,), rs.float32)
    kernel = rs.ops.rms_norm_backward.compile(
        matrix, matrix, vector, vector, target=SMALL_GPU, schedule=Schedule(cooperative=cooperative)
    )
    for shape in [(4099, 32), (0, 32), (1, 40), (17, 1001)]:
        ones = np.ones(shape, np.float32)
        dx, dweight = kernel.simulate(ones, ones, np.ones(shape[1], np.float32), np.ones(shape[0], np.float32))
        assert (dweight == shape[0]).all() and np.abs(dx).max(initial=0) < 1e-6


def test_fewer_resident_blocks_than_the_elision_assumed_bring_the_split_back(monkeypatch):
    arrays = inputs((20, 256), np.float32)
    kernel = rs.ops.layer_norm_backward.compile(*arrays, target="sm_90a", schedule=Schedule(cooperative=True))
    assert kernel.plan.steps[0].min_grid > 2
    monkeypatch.setattr(binding, "resident_clusters", lambda program, step, device: 2)
    assert kernel.launches_for(*arrays)[0].grid == (2, 1, 1)
    for got, want in zip(kernel.simulate(*arrays), expected(*arrays)):
        assert_close(got, want, slack=4)
