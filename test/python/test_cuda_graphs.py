"""A CUDA graph keeps the workspace and the code of the calls that it has captured, and no longer than it lives."""

import contextlib
import gc
import itertools
import time
import weakref

import numpy as np
import pytest

import redsched as rs
from redsched.runtime import devices, driver, numba_arrays

pytest_plugins = ["mock_driver"]


def with_workspace(x):
    return rs.materialize(x * 2).max(-1).sum()


def test_a_workspace_lasts_as_long_as_its_graph(mock):
    made, ndarray, fusion = [], mock.cupy.ndarray, rs.fusion(with_workspace)
    x, mock.stream = ndarray((400, 64), "f4"), 7
    mock.cupy.empty = mock.cupy.ndarray = lambda *args: made.append(weakref.ref(array := ndarray(*args))) or array

    def alive():
        gc.collect()
        return sum(each() is not None for each in made)

    with mock.capture() as first:  # the long way
        fusion(x)
    kept = alive()
    fusion(x)
    with mock.capture() as second:  # and the quick one
        fusion(x), fusion(x)
    assert kept > 0 and alive() == kept + 2
    first.destroy()
    assert alive() == 2
    second.destroy()
    assert alive() == 0


def test_each_capture_frees_the_memory_of_graphs_that_are_gone(mock):
    mock.contexts.append(100)
    for _ in range(20):
        with mock.capture() as graph:
            numba_arrays.keep_for_graph(7, numba_arrays.NUMBA.shortcuts(0).scratch(1024, 7))
        assert len(mock.allocations) == 1
        graph.destroy()
    gc.collect()
    assert not mock.allocations


@pytest.mark.slow(one_in=4)
@pytest.mark.parametrize("calls_before", [0, 1])
def test_code_is_unloaded_once_no_kernel_and_no_graph_needs_it(mock, calls_before):
    fusion, x, mock.stream = rs.fusion(lambda x: x + 1), mock.cupy.ndarray(8, "f4"), 7
    for _ in range(calls_before):
        fusion(x)
    with mock.capture() as graph:
        fusion(x)
    other = rs.fusion(lambda x: -x)

    def unloaded():
        mock.events.clear()
        devices.load_module.cache_clear()  # as if many others had been loaded since
        gc.collect(), gc.collect()
        other.forget_calls()
        other(x)
        return len(mock.events)

    unloaded()  # the kernel that finds the largest cluster
    del fusion
    assert unloaded() == 0
    graph.destroy()
    with mock.capture():
        assert unloaded() == 0
    assert unloaded() == 1


@contextlib.contextmanager
def capturing(stream):
    """Gives a list, which gets a function that replays the graph and one that destroys it."""
    driver.call("cuStreamBeginCapture", stream, driver.api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)
    yield (functions := [])
    graph = driver.call("cuStreamEndCapture", stream)
    executable = driver.call("cuGraphInstantiate", graph, 0)
    driver.call("cuGraphDestroy", graph)

    def replay():
        driver.call("cuGraphLaunch", executable, stream)
        driver.call("cuStreamSynchronize", stream)

    functions += [replay, lambda: driver.call("cuGraphExecDestroy", executable)]


def with_cupy(fusion, given):
    cupy = pytest.importorskip("cupy")
    x, total, stream = cupy.asarray(given), cupy.zeros((), "f4"), cupy.cuda.Stream()
    while True:
        with stream:
            stream.begin_capture()
            fusion(x, out=total)
            graph = stream.end_capture()
            total.fill(0)
            graph.launch(stream)
            stream.synchronize()
        del graph
        yield float(total)


def with_numba(fusion, given):
    from numba import cuda

    stream = cuda.stream()
    x, total = rs.to_device(given, stream), rs.to_device(np.float32(0), stream)
    while True:
        with capturing(numba_arrays.handle_of(stream)) as functions:
            fusion(x, out=total)
        for function in functions:
            function()
        yield float(total.copy_to_host())


def with_pytorch(fusion, given):
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(given).cuda()
    while True:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            total = fusion(x)
        graph.replay()
        value = total.item()
        del graph, total
        torch.cuda.empty_cache()
        yield value


@pytest.mark.gpu
@pytest.mark.parametrize("library", [with_cupy, with_numba, with_pytorch])
def test_memory_is_flat_over_200_captured_and_dropped_graphs(library, report):
    """Each has a workspace of 32 MiB. The driver counts the whole GPU's memory, so this leaves room for neighbours."""
    totals, free = library(rs.fusion(with_workspace), np.ones((2048, 4096), np.float32)), []
    for count in (20, 200):
        assert list(itertools.islice(totals, count)) == [4096] * count
        time.sleep(0.2)  # the driver runs destructors on a thread of its own
        gc.collect()
        with devices.current().activated():
            free.append(driver.call("cuMemGetInfo"))
    report(f"{library.__name__}: 200 graphs took {(free[0] - free[1]) / 2**20:.0f} MiB")
    assert free[0] - free[1] < 20 * 2**25


@pytest.mark.gpu
def test_a_graph_outlives_its_fusion():
    cupy = pytest.importorskip("cupy")
    x, total = cupy.ones((64, 64), "f4"), cupy.zeros((), "f4")
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        rs.fusion(lambda x: with_workspace(x) + 17)(x, out=total)
        graph = stream.end_capture()
        assert rs.fusion(lambda x: x.sum() + 18)(x) == 4096 + 18  # nothing keeps this one
        devices.load_module.cache_clear()
        gc.collect()
        assert devices.current().unused_modules
        assert rs.fusion(lambda x: x.min())(x) == 1 and not devices.current().unused_modules
        graph.launch(stream)
        assert total == 128 + 17
