"""What only a GPU can show: other libraries' arrays, streams, the launch itself, and very large arrays."""

import dataclasses
import threading

import helpers
import numpy as np
import pytest
from helpers import assert_close, bf16, normal

import redsched as rs
from redsched.driver.kernel import default_target
from redsched.runtime import devices

pytestmark = pytest.mark.gpu


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_numpy_arrays_go_to_the_gpu_and_back(recwarn):
    x = normal((5, 3000), bf16)
    y = rs.ops.softmax(x[::-1, ::2])
    assert isinstance(y, np.ndarray)
    assert_close(y, helpers.softmax(x[::-1, ::2]))
    assert not recwarn.list


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_pytorch_tensors(torch, dtype):
    x = torch.randn(33, 70001, device="cuda", dtype=getattr(torch, dtype))
    y = rs.ops.softmax(x)
    assert (y.device, y.dtype) == (x.device, x.dtype)
    torch.testing.assert_close(y, x.double().softmax(-1).to(x.dtype))


@pytest.mark.parametrize("dtype", [np.float32, bf16])
def test_cupy_arrays(dtype):
    cupy = pytest.importorskip("cupy")
    x = normal((9, 5000), dtype)
    with cupy.cuda.Stream(non_blocking=True):
        y = rs.ops.softmax(cupy.asarray(x)[:, 1:])
        assert isinstance(y, cupy.ndarray)
        assert_close(y.get(), helpers.softmax(x[:, 1:]))


def test_arrays_in_different_places_are_refused(torch):
    with pytest.raises(rs.ArgumentError, match="PyTorch on GPU 0 and NumPy on the host"):
        rs.ops.rms_norm(torch.ones(2, 8, device="cuda"), np.ones(8, np.float32))


def test_a_graph_captures_the_launch_from_the_current_stream(torch):
    x = torch.randn(32, 131072, device="cuda", dtype=torch.bfloat16)
    rs.ops.softmax(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = rs.ops.softmax(x)
    x.mul_(2)
    graph.replay()
    torch.testing.assert_close(y, x.double().softmax(-1).bfloat16())


def test_a_thread_without_a_context_can_launch(torch):
    x, results = torch.randn(4, 100, device="cuda"), []
    out = torch.empty_like(x)
    thread = threading.Thread(target=lambda: results.append(rs.ops.softmax(x, out=out)))
    thread.start()
    thread.join()
    torch.testing.assert_close(results[0], x.softmax(-1))


@pytest.mark.parametrize(("rows", "width"), [(40000, 100), (4000, 5000), (512, 50257), (16, 128256), (8, 3000000)])
def test_the_gradient_may_overwrite_the_logits(torch, rows, width):
    logits, target = torch.randn(rows, width, device="cuda").bfloat16(), torch.randint(width, (rows,), device="cuda")
    expected = rs.ops.cross_entropy_with_grad(logits, target)
    for _ in range(200):  # the target's logit is loaded by one block and overwritten by another
        loss, gradient = rs.ops.cross_entropy_with_grad(x := logits.clone(), target, out=(None, x))
        assert gradient is x
        assert torch.equal(loss, expected[0]) and torch.equal(gradient, expected[1])


def test_the_largest_cluster_comes_from_the_device():
    gpu = devices.device(0)
    assert default_target(0).max_cluster == gpu.max_cluster
    assert gpu.max_cluster == 16 if "H100" in gpu.name else (gpu.max_cluster > 1) == (gpu.capability >= 90)


def test_a_cluster_above_the_devices_limit_compiles_but_is_never_launched():
    x, generous = normal((4, 20000)), dataclasses.replace(default_target(0), max_cluster=32)
    kernel = rs.ops.softmax.compile(x, target=generous, schedule=rs.Schedule(cluster=17))
    with pytest.raises(rs.DeviceError, match=r"test_gpu\.py:\d+: .*a cluster of 17 is above the limit"):
        kernel(x)
    assert_close(rs.ops.softmax(x), helpers.softmax(x))


def test_a_cooperative_grid_that_would_not_fit_is_compiled_again_or_refused():
    x, huge = normal(2**24) + 1, dataclasses.replace(default_target(0), sms=500)
    total = rs.fusion(lambda x: x.sum())
    assert_close(total.compile(x, target=huge)(x), x.astype(np.float64).sum())
    with pytest.raises(rs.DeviceError, match="its grid barrier needs 4000 blocks at once"):
        total.compile(x, schedule=rs.Schedule(spread=4000, threads=512))(x)


def test_two_streams_can_cross_grid_barriers_at_once(torch):
    x = torch.randn(2, 2**22, device="cuda")
    expected, results = [rs.ops.softmax(row) for row in x], []
    torch.cuda.synchronize()
    for stream, row in [*zip((torch.cuda.Stream(), torch.cuda.Stream()), x)] * 20:
        with torch.cuda.stream(stream):
            results.append(rs.ops.softmax(row))
    torch.cuda.synchronize()
    assert all(map(torch.equal, results, expected * 20))


def test_a_kernel_for_another_chip_is_refused():
    x = normal((4, 100))
    other = "sm_90a" if devices.device(0).capability != 90 else "sm_100a"
    with pytest.raises(rs.DeviceError, match=f"compiled for {other}"):
        rs.ops.softmax.compile(x, target=other)(x)


@pytest.mark.parametrize("shape", [(4194305, 512), (131072, 16384)])
def test_offsets_past_two_to_the_31(torch, shape):
    x = torch.ones(shape, device="cuda", dtype=torch.float16)
    y, _ = rs.ops.rms_norm(x, x[0].clone(), out=(torch.zeros_like(x), None))
    assert y.min() == y.max() == 1


@pytest.mark.slow
def test_offsets_past_two_to_the_32(torch):
    x = torch.randn(669, 128, 50259, device="cuda")
    y = rs.ops.softmax(x)
    torch.testing.assert_close(y[-1], x[-1].softmax(-1))
    torch.testing.assert_close(y.sum(-1), torch.ones(669, 128, device="cuda"))


def test_repeated_clustered_launches_give_the_same_bits(torch):
    x = torch.zeros(4097, 262144, device="cuda", dtype=torch.bfloat16)
    for _ in range(10):
        y = rs.ops.softmax(x)
        assert y.min() == y.max() == 2.0**-18
    x = torch.randn(4097, 50257, device="cuda")
    first = rs.ops.softmax(x)
    assert all(torch.equal(rs.ops.softmax(x), first) for _ in range(20))


@pytest.mark.parametrize("cluster", [2, 15])
def test_clusters_in_a_grid_that_float32_cannot_count(torch, cluster):
    x = torch.randint(0, 100, (2**24 // cluster + 4099, 2 * cluster), device="cuda").float()
    kernel = rs.fusion(lambda x: x.sum(-1)).compile(x, schedule=rs.Schedule(cluster=cluster, rows_per_block=1))
    assert kernel.launches_for(x)[0].grid[0] > 2**24
    assert torch.equal(kernel(x), x.sum(-1))


def test_a_slice_of_a_packed_tensor_past_two_to_the_31(torch):
    x = torch.randn(1, 139811, 15360, device="cuda", dtype=torch.bfloat16)[..., :5120]
    assert torch.equal(rs.ops.rms_norm(x, None)[0], rs.ops.rms_norm(x.contiguous(), None)[0])


@pytest.mark.parametrize("schedule", [None, "memory=shared,stages=2", "memory=shared,stages=3,cluster=2"])
def test_blocks_that_walk_many_rows_never_mix_their_statistics(torch, schedule):
    signs = torch.tensor([-1.0, 1.0], device="cuda").repeat(1024)
    x = 100 * (torch.arange(200000, device="cuda") % 7)[:, None] + signs
    kernel = rs.ops.layer_norm.compile(x, None, None, schedule=schedule)
    first = kernel(x)[0]
    assert (first - 0.999995 * signs).abs().max() < 2e-6
    assert all(torch.equal(kernel(x)[0], first) for _ in range(100))


@pytest.mark.parametrize(
    "schedule", ["threads=256,vector=32,unroll=1", "threads=256,unroll=2", "threads=1024,unroll=1"]
)
def test_a_bulk_copy_never_overtakes_the_loads_from_its_stage(torch, schedule):
    """Scattered stores hold those loads up, and rows that are in L2 arrive soon."""
    x = torch.randint(-8, 8, (132, 32768), device="cuda").float()
    centre = rs.fusion(lambda x: x - x.sum(-1, keepdims=True))
    kernel, out = centre.compile(x, schedule=f"memory=ring,stages=2,cluster=0,{schedule}"), x.T.contiguous().T
    assert all(torch.equal(kernel(x, out=out.zero_()), x - x.sum(-1, keepdim=True)) for _ in range(50))


def test_running_out_of_memory_is_plain_and_passes(torch):
    x = torch.ones(1, 4096, device="cuda")
    with pytest.raises(rs.DeviceError, match=r"test_gpu\.py:\d+: there is no memory left") as caught:
        rs.ops.softmax(x.expand(2**26, 4096))
    assert isinstance(caught.value, torch.OutOfMemoryError)
    assert (rs.ops.softmax(x) == 1 / 4096).all()


def test_threads_repeat_one_call_on_their_own_streams(torch):
    def work(index):
        with torch.cuda.stream(torch.cuda.Stream()):
            x = torch.full((64, 256), float(index), device="cuda")
            results[index] = all(bool((total(x) == 256 * index).all()) for _ in range(300))

    total, results = rs.fusion(lambda x: x.sum(-1)), [False] * 6
    threads = [threading.Thread(target=work, args=(index,)) for index in range(6)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert all(results)


def test_a_cupy_graph_keeps_its_workspace():
    cupy = pytest.importorskip("cupy")
    largest, stream = rs.fusion(lambda x: x.sum(0).max()), cupy.cuda.Stream(non_blocking=True)
    with stream:
        x, result = cupy.ones((4000, 512), "f4"), cupy.zeros((), "f4")
        for _ in range(2):  # the first by the long way, and the second by the quick one
            stream.begin_capture()
            largest(x, out=result)
            graph = stream.end_capture()
            others = [cupy.zeros(512, "f4") for _ in range(20)]
            graph.launch(stream)
            assert result == 4000 and not any(other.any() for other in others)
