"""Each way to a launch hands the mock driver what the plan says, and a table may drop any entry at any time."""

import gc
import json
import threading

import numpy as np
import pytest

import redsched as rs
from redsched.runtime import binding, devices
from redsched.runtime.table import Table

pytest_plugins = ["mock_driver"]

FUNCTIONS = {
    "one kernel": (lambda x, by: rs.ops.softmax(x * by), 64),
    "workspaces": (lambda x, by: rs.materialize(rs.materialize(x * by).max(-1) + 1).sum(), 64),
    "partials": (lambda x, by: (x * x.sum(-1, keepdims=True), (x * by).sum(0)), 256),
    "a grid barrier": (lambda x, by: (x * by).sum(), 2**14),
}


def queued(mock, call, *arrays):
    """What a call queues. The addresses of these arrays and of its results are named, and so is each workspace's."""
    mock.work.clear()
    results = call()
    arrays += results if isinstance(results, tuple) else (results,)
    names = {
        (each.data_ptr() if hasattr(each, "data_ptr") else each.data.ptr): f"array {n}" for n, each in enumerate(arrays)
    }
    for word in (word for *_, words in mock.work for word in words if 2**20 < word < 2**48):
        names.setdefault(word, f"workspace {len(names)}")
    return [(name, sizes, [names.get(word, word) for word in words]) for name, sizes, words in mock.work]


def test_a_first_call_launches_what_the_plan_says(mock):
    body, x, mock.stream = FUNCTIONS["workspaces"][0], mock.cupy.ndarray((300, 64), "f4"), 7
    kernel = rs.fusion(body).compile(rs.Spec((None, 64), rs.float32), 2.5)
    work, launches = queued(mock, lambda: kernel(x), x), kernel.launches_for(x)
    assert [(name, sizes[0], sizes[-1]) for name, sizes, _ in work] == [(it.kernel, it.grid[0], 7) for it in launches]
    slots = ["array 0", np.float64(2.5).view(np.int64), "array 1", "workspace 2", "workspace 3"]
    assert [words for *_, words in work] == [[*(slots[n] for n in step.buffers), 300] for step in kernel.plan.steps]


@pytest.mark.slow(one_in=4)
@pytest.mark.parametrize("library", ["cupy", "torch"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_later_calls_launch_what_a_first_call_would(mock, request, monkeypatch, name, library):
    (body, width), mock.blocks_per_sm = FUNCTIONS[name], 2
    make = (
        request.getfixturevalue("torch_on_mock").empty if library == "torch" else lambda n: mock.cupy.ndarray(n, "f4")
    )
    fusion, calls = rs.fusion(body), [(make((rows, width)), by) for rows, by in [(300, 2.0), (310, 3.0), (310, 4.0)]]
    calls += [calls[2], calls[0]]
    expected = []
    for mock.stream, (x, by) in enumerate(calls, 5):
        fusion.forget_calls()
        expected.append(queued(mock, lambda x=x, by=by: fusion(x, by), x))
    assert expected[0][-1][2] != expected[1][-1][2]  # though they share the function that starts their kernels
    assert ("memset" in str(expected)) == (name == "a grid barrier")
    fusion(*calls[1])  # its rows may have a kernel of their own
    monkeypatch.setattr(rs.Kernel, "run", None)
    for mock.stream, (x, by) in enumerate(calls, 5):
        assert queued(mock, lambda x=x, by=by: fusion(x, by), x) == expected[mock.stream - 5]


def test_the_workspaces_of_a_later_call_do_not_overlap(mock):
    fusion, x = rs.fusion(FUNCTIONS["workspaces"][0]), mock.cupy.ndarray((301, 64), "f4")
    fusion(mock.cupy.ndarray((200, 64), "f4"), 2.0)
    made, ndarray = [], mock.cupy.ndarray
    mock.cupy.ndarray = lambda *args: made.append(ndarray(*args)) or made[-1]
    mock.work.clear()
    fusion(x, 2.0)
    start, size = made[-1].data.ptr, made[-1].host.nbytes
    offsets = sorted({word - start for *_, words in mock.work for word in words if 0 <= word - start < size})
    assert [*offsets, size] == [0, 301 * 256, 301 * 256 + 1280]


def test_a_new_result_is_checked_against_the_strides_that_its_kernel_assumes(mock, monkeypatch):
    text = rs.fusion(lambda x: -x.T).compile(rs.Spec((None, 8), rs.float32), target="sm_90a").ir()
    kernel = rs.compile(text.replace("-> tensor<8x?xf32>", "-> (tensor<8x?xf32> {red.strides = strided<[?, 1]>})", 1))
    kernel(mock.cupy.ndarray((40, 8), "f4"))
    monkeypatch.setattr(rs.Kernel, "run", lambda *args: "the long way")
    assert kernel(mock.cupy.ndarray((44, 8), "f4")).shape == (8, 44)
    assert kernel(mock.cupy.ndarray((45, 8), "f4")) == "the long way"  # whose rows are not aligned to 16 bytes


def test_a_thread_without_a_context_launches_inside_the_devices(mock):
    negate, x, launch = rs.fusion(lambda x: -x), mock.cupy.ndarray(8, "f4"), mock.cuLaunchKernelEx
    mock.cuLaunchKernelEx = lambda *args: launch(*args) if mock.contexts[-1] else (mock.CUresult(201),)
    for _ in range(3):
        negate(x)
    assert [each[0] for each in mock.launches] == [100] * 3 and mock.contexts == [0]


def test_measuring_poisons_the_results_and_times_each_launch(mock):
    kernel = rs.fusion(lambda x, by: x * by).compile(rs.Spec((8,), rs.float32), 2.0)
    mock.cuMemsetD8 = lambda *args: mock.work.append(args) or (0,)
    for x in (np.ones(8, np.float32), mock.cupy.ndarray(8, "f4")):
        mock.work.clear()
        result, seconds = kernel.measure(x)
        poison, *launches = mock.work
        assert (type(result), result.shape, seconds) == (np.ndarray, (8,), 2 / 1000)
        assert poison == (launches[0][2][2], 0xFF, 32) and len(launches) == 9 and not mock.allocations


@pytest.fixture
def site(torch_on_mock):
    """A region that gives exp(x) and x.sum(), in which x is the end of a buffer that is dead afterwards."""
    from redsched.torch.backend import call_sites, program

    shape = [[300], [2**14]]
    steps = [["exp", shape, "float32", [{"value": 0}], {}, "aten.exp.default", False]]
    steps += [["sum", [], "float32", [{"value": 0}], {}, "aten.sum.default", False]]
    region = {
        "name": "r",
        "inputs": [shape],
        "steps": steps,
        "outputs": [[1, [0, 1]], [2, []]],
        "atoms": 0,
        "numbers": 0,
        "padding": {},
    }
    yield lambda **spare: call_sites.CallSite(
        json.dumps(region), [((300, 2**14), (2**14, 1), 4)], **{"dead": (), "saved": (), "updates": {}} | spare
    )
    program.load.cache_clear()


@pytest.mark.parametrize("spare", [{}, {"dead": (0,)}], ids=["kept", "dead"])
def test_a_call_site_launches_what_its_kernel_would(mock, torch_on_mock, site, spare, monkeypatch):
    mock.blocks_per_sm, call_site, memory = 2, site(**spare), torch_on_mock.empty(300 * 2**14 + 8)
    for start in (0, 1, 4):
        buffer = memory[start:]
        for mock.stream in (7, 7, 0):
            call_site.run = call_site._run_slowly
            slow = queued(mock, lambda buffer=buffer: tuple(call_site.run(buffer)), buffer[4:])
            with monkeypatch.context() as patch:
                patch.setattr(call_site._program, "run", None)
                work = queued(mock, lambda buffer=buffer: tuple(call_site.run(buffer)), buffer[4:])
            assert work == slow and work[0][0] == "memset"
    call_site.run(memory[2:])  # another alignment
    assert len(call_site._quick) == 3


def test_a_table_drops_the_entry_that_was_used_longest_ago():
    table = Table(2)
    assert [table.obtain(key, lambda key=key: key.upper()) for key in "abac"] == list("ABAC")
    assert table == {"a": "A", "c": "C"}


def test_threads_may_fill_a_table_at_once():
    table, failures = Table(8), []

    def fill():
        failures.extend(key for key in range(20000) if table.obtain(key % 50, lambda key=key: key % 50) != key % 50)

    threads = [threading.Thread(target=fill) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not failures and len(table) == 8


@pytest.mark.slow(one_in=4)
def test_a_dropped_compilation_stays_loaded_for_its_graph_and_comes_back_when_needed(mock, monkeypatch):
    monkeypatch.setattr(binding, "MOST_COMPILATIONS", 2)
    monkeypatch.setattr(binding, "_MOST_CALLS", 1)
    kernel, mock.stream = rs.fusion(lambda x: x.sum(-1)).compile(rs.Spec((None, None), rs.float32)), 7

    def call(width):
        kernel._calls.clear()
        devices.load_module.cache_clear()  # as if many others had been loaded since
        gc.collect(), gc.collect()
        kernel(mock.cupy.ndarray((200, width), "f4"))
        return mock.launches[-1][1].module

    with mock.capture() as graph:
        captured = call(16)
    second = call(32)
    assert call(64) is call(64) and call(128) is call(128)
    assert len(kernel.variants.table) == 2 and captured.is_loaded and not second.is_loaded
    graph.destroy()
    again = call(32)
    assert not captured.is_loaded and again.ptx == second.ptx
