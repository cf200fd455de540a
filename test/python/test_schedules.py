"""A schedule changes how a result is computed, never what it is."""

import dataclasses

import helpers
import numpy as np
import pytest
from helpers import assert_close, bf16, f64, normal

import redsched as rs
from redsched import Schedule

SMALL_GPU = dataclasses.replace(rs.Target.named("sm_90a"), sms=1, threads_per_sm=512)


@rs.fusion
def three_sweeps(x, w):
    """Two exchanges, one of them with several reductions, and a store that needs both."""
    p = rs.ops.softmax(x)
    spread = rs.sum(p * x, axis=-1, keepdims=True)
    return ((p - spread) * w).astype(x.dtype), rs.argmax(x, axis=-1), rs.min(x, axis=-1)


def check(run, shape, dtype, schedule, target="sm_90a"):
    x, w = normal(shape, dtype), normal(shape[-1], dtype, 1)
    y, best, least = run(three_sweeps, x, w, schedule=schedule, target=target)
    p = helpers.softmax(x)
    assert_close(y, (p - (p * f64(x)).sum(-1, keepdims=True)) * f64(w), slack=2)
    assert_close(best, f64(x).argmax(-1))
    assert_close(least, f64(x).min(-1))


@pytest.mark.parametrize("dtype", [bf16, np.float32, np.float64])
@pytest.mark.parametrize("size", range(1, 17))
@pytest.mark.sweep("size")
def test_every_cluster_size(run, size, dtype):
    check(run, (3, 600 * size + size % 3), dtype, Schedule(cluster=size, threads=64, tma=size % 2 == 0))


@pytest.mark.parametrize("tma", [False, True])
def test_a_cluster_wider_than_the_row(run, tma):
    check(run, (3, 37), np.float32, Schedule(cluster=16, tma=tma))


@pytest.mark.parametrize("cluster", [(1, 1, 1), (2, 2), (1, 3), (3, 1, 2), (2, 2, 2)])
def test_clusters_of_two_and_three_dimensions(run, cluster):
    check(run, (7, 2000), bf16, Schedule(cluster=cluster, threads=32))


@pytest.mark.parametrize("threads", [1, 2, 5, 8, 32, 48, 96, 1024, (64, 4), (8, 16), (5, 7)])
def test_thread_shapes(run, threads):
    check(run, (9, 523), np.float32, Schedule(threads=threads))


@pytest.mark.parametrize("memory", ["registers", "shared", "ring", "streamed"])
@pytest.mark.parametrize("vector", [1, 2, 4, 8, 16])
@pytest.mark.sweep("vector")
def test_vectors_in_each_memory(run, vector, memory):
    check(run, (5, 1003), bf16, Schedule(vector=vector, memory=memory, threads=32, rows_per_block=2, cluster=2))


@pytest.mark.slow(one_in=4)
@pytest.mark.parametrize("cluster", [0, 3])
@pytest.mark.parametrize("stages", [2, 3])
def test_resident_blocks_walk_the_rows_through_a_ring(run, stages, cluster):
    check(run, (37, 1501), bf16, Schedule(stages=stages, cluster=cluster, threads=64), SMALL_GPU)


@pytest.mark.parametrize("unroll", [1, 3, 8])
def test_unrolling_need_not_divide_the_row(run, unroll):
    check(run, (3, 7001), np.float32, Schedule(unroll=unroll, threads=64, cluster=2))


@pytest.mark.parametrize("shape", [(40, 100), (3, 4096), (2, 50257), (2, 200000)])
def test_sm_80_has_no_clusters_or_bulk_copies(run, shape):
    check(run, shape, bf16, None, "sm_80")
    kernel = rs.ops.softmax.compile(rs.Spec(shape, rs.bfloat16), target="sm_80")
    assert kernel.launches[0].cluster is None
    assert ".target sm_80" in kernel.ptx
    assert "cluster" not in kernel.ptx


@pytest.mark.parametrize("limit", [1, 2, 8])
def test_the_cluster_respects_the_targets_limit(run, limit):
    x = np.zeros((1, 151936), bf16)
    x[0, -1] = 1
    target, argmax = (
        dataclasses.replace(rs.Target.named("sm_90a"), max_cluster=limit),
        rs.fusion(lambda x: x.argmax(-1)),
    )
    assert run(argmax, x, target=target).tolist() == [151935]
    assert (argmax.compile(x, target=target, schedule="cooperative=false").launches[0].cluster or (1,))[0] == limit


def test_a_row_too_long_for_the_chip_is_swept_twice(run):
    target = dataclasses.replace(rs.Target.named("sm_90a"), max_cluster=2)
    x = normal((2, 300007))
    options = {"target": target, "schedule": Schedule(cooperative=False)}
    assert ", 2 times" in rs.ops.softmax.compile(x, **options).explain()
    assert_close(run(rs.ops.softmax, x, **options), helpers.softmax(x))


@rs.fusion
def row_sum(x):
    return rs.sum(x, axis=-1)


@pytest.mark.parametrize(
    ("schedule", "cluster", "preferred"),
    [
        (Schedule(cluster=0), None, None),
        (Schedule(cluster=1), (1, 1, 1), None),
        (Schedule(cluster=(1, 1)), (1, 1, 1), None),
        (Schedule(cluster=(2, 1, 3)), (2, 1, 3), None),
        (Schedule(cluster=1, preferred_cluster=(2, 2)), (1, 1, 1), (2, 2, 1)),
        (Schedule(preferred_cluster=2), None, (2, 1, 1)),
    ],
)
def test_only_a_declared_cluster_makes_a_cluster_launch(run, schedule, cluster, preferred):
    x = normal((5, 4096))
    kernel = row_sum.compile(x, schedule=schedule, target="sm_90a")
    (launch,) = kernel.launches
    assert (launch.cluster, launch.preferred_cluster) == (cluster, preferred)
    assert ('to = "clusterCtaIdx.x"' in kernel.ir("red-bind-launch")) == (cluster is not None)
    assert_close(run(row_sum, x, schedule=schedule), f64(x).sum(-1), slack=4)


def test_batch_invariant_rows_have_the_same_bits_anywhere(run):
    x = normal((300, 1001))
    schedule = Schedule(batch_invariant=True)
    everything = run(rs.ops.logsumexp, x, schedule=schedule)
    for start, stop in [(0, 1), (1, 2), (3, 40)]:
        assert run(rs.ops.logsumexp, x[start:stop], schedule=schedule).tobytes() == everything[start:stop].tobytes()


@pytest.mark.parametrize(
    ("schedule", "target", "message"),
    [
        (Schedule(cluster=17), "sm_90a", "a cluster of 17 blocks is above the limit of 16"),
        (Schedule(cluster=(4, 4, 2)), "sm_90a", "a cluster of 32 blocks"),
        (Schedule(cluster=1), "sm_80", "sm_80 has no clusters"),
        (Schedule(tma=True), "sm_80", "sm_80 has no bulk copies"),
        (Schedule(cluster=0, memory="shared"), "sm_90a", "bytes of shared memory a block"),
        (Schedule(cluster=2, preferred_cluster=4), "sm_90a", "cannot run in a preferred cluster size"),
        (Schedule(threads=2048), "sm_90a", "the limit is 1024"),
        (Schedule(vector=3), "sm_90a", "a vector is a power of two"),
        (Schedule(tma=False, stages=2), "sm_90a", "go together"),
        (Schedule(cluster=0, threads=32, memory="registers"), "sm_90a", "do not fit in registers"),
        (Schedule(cooperative=False, spread=4), "sm_90a", "its reductions cross the grid"),
    ],
)
def test_an_impossible_schedule_names_its_place_and_cause(schedule, target, message):
    with pytest.raises(rs.CompileError, match=rf"test_schedules\.py:\d+: error: .*{message}"):
        rs.ops.softmax.compile(rs.Spec((8, 131072), rs.float32), schedule=schedule, target=target)


@pytest.mark.parametrize(
    "choice", [{"cluster": -1}, {"threads": (1, 2, 3)}, {"vector": 2.0}, {"tma": 1}, {"stages": 0}]
)
def test_a_malformed_schedule_is_refused_at_once(choice):
    with pytest.raises(rs.ArgumentError, match=f"the schedule's {next(iter(choice))} must be"):
        Schedule(**choice)


def test_an_exchange_in_a_cluster_is_acquired_at_that_scope():
    spec, schedule = rs.Spec((4, 8192), rs.float32), Schedule(cluster=2, memory="shared")
    ptx = rs.ops.softmax.compile(spec, target="sm_90a", schedule=schedule).ptx
    assert (
        ptx.count("try_wait.parity.acquire.cluster") == 1 and ptx.count("try_wait.parity") == 2
    )  # and the bulk copy's
