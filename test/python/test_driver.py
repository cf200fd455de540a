"""The runtime against a mock CUDA driver: two GPUs, limits, and failures that a test machine does not have."""

import contextlib
import ctypes
import types
import weakref

import numpy as np
import pytest
from cuda.bindings import driver as real
from helpers import bf16

import redsched as rs
from redsched.driver.kernel import default_target
from redsched.runtime import arrays, devices, dlpack, driver, recognition

SUCCESS = real.CUresult.CUDA_SUCCESS
LIMITS = {"MAJOR": 9, "MINOR": 0, "COUNT": 132, "OPTIN": 232448, "MULTIPROCESSOR": 2048, "SIZE": 2**20}


class MockDriver:
    """It runs nothing, and records each launch as (context, the context of its function, stream, parameters)."""

    version, max_cluster = 13000, 16

    def __init__(self):
        self.contexts, self.launches, self.failures, self.device, self.stream = [0], [], {}, 0, 0
        self.stream_contexts, self.is_capturing, self.events, self.limits = {}, False, [], dict(LIMITS)
        self.grids = []

    def __getattr__(self, name):
        if not name.startswith("cu"):
            return getattr(real, name)

        def call(*args):
            if name in self.failures:
                return (self.failures[name], None)
            return SUCCESS, self.answer(name, *args)

        return (lambda *args: call(*args)[:1]) if name == "cuInit" else call

    def answer(self, name, *args):
        if name == "cuCtxPushCurrent":
            self.contexts.append(int(args[0]))
        elif name == "cuCtxPopCurrent":
            self.contexts.pop()
        elif name == "cuLaunchKernelEx":
            pointers = (ctypes.POINTER(ctypes.c_int64) * 2).from_address(args[2])
            self.launches.append((self.contexts[-1], args[1], int(args[0].hStream), [each[0] for each in pointers]))
            self.grids.append((args[0].gridDimX, args[0].gridDimY, args[0].blockDimX, args[0].sharedMemBytes))
        elif name == "cuDeviceGetAttribute":
            return self.limits[args[0].name.rpartition("_")[2]]
        elif name in ("cuDeviceGet", "cuModuleGetFunction", "cuDevicePrimaryCtxRetain"):
            return args[0] + 100 * name.endswith("Retain")
        elif name == "cuStreamGetCtx":
            return self.stream_contexts.get(args[0], 100 + self.device)
        elif name == "cuCtxGetDevResource":
            return types.SimpleNamespace(sm=types.SimpleNamespace(smCount=16))
        elif name == "cuStreamIsCapturing":
            return self.is_capturing
        elif name in ("cuEventRecord", "cuStreamWaitEvent", "cuModuleUnload", "cuStreamSynchronize"):
            self.events.append((name, *args))
        fixed = {"cuDriverGetVersion": self.version, "cuOccupancyMaxPotentialClusterSize": self.max_cluster}
        fixed |= {
            "cuOccupancyMaxActiveClusters": 99,
            "cuDeviceGetName": b"mock",
            "cuGetErrorString": b"as the driver says",
            "cuCtxGetDevice": 0,
        }
        return self.contexts[-1] if name in ("cuCtxGetCurrent", "cuModuleLoadData") else fixed.get(name, 2)


@pytest.fixture
def mock(monkeypatch):
    """With a stand-in for CuPy, whose arrays are NumPy's with a device."""
    mock, caches = MockDriver(), (driver.api, driver.is_available, devices.device, devices.load_module)
    caches += (devices._in_context, devices.count)

    def ndarray(shape, dtype, device=None):
        host, device = np.zeros(shape, dtype), mock.device if device is None else device
        array = array_type(host=host, shape=host.shape, strides=host.strides, dtype=host.dtype)
        array.device = device_type()
        array.device.id, array.data = device, types.SimpleNamespace(ptr=host.ctypes.data, device_id=device)
        return array

    array_type = type("ndarray", (types.SimpleNamespace,), {"__module__": "cupy"})
    device_type = type("Device", (contextlib.nullcontext,), {})
    cuda = types.SimpleNamespace(runtime=types.SimpleNamespace(getDevice=lambda: mock.device))
    cuda.get_current_stream = lambda device: types.SimpleNamespace(ptr=mock.stream)
    mock.cupy = types.SimpleNamespace(ndarray=ndarray, empty=ndarray, cuda=cuda)
    monkeypatch.setitem(arrays.sys.modules, "cupy", mock.cupy)
    monkeypatch.setattr("cuda.bindings.driver", mock)
    monkeypatch.delenv("REDSCHED_SIMULATE", raising=False)
    for cache in caches:
        cache.cache_clear()
    yield mock
    for cache in caches:
        cache.cache_clear()


def test_each_array_runs_in_its_own_devices_context(mock):
    norm = rs.fusion(lambda x: rs.ops.layer_norm(x, None, None)[0])
    for device in (1, 0, 1):
        norm(mock.cupy.ndarray((1, 4), "f4", device))
    assert [launch[:2] for launch in mock.launches] == [(101, 101), (100, 100), (101, 101)]
    with pytest.raises(rs.ArgumentError, match=r"test_driver\.py:\d+: .*CuPy on GPU 0 and CuPy on GPU 1"):
        rs.ops.rms_norm(mock.cupy.ndarray((1, 4), "f4", 0), mock.cupy.ndarray(4, "f4", 1))


@pytest.mark.parametrize("limit", [1, 2, 8])
def test_the_cluster_follows_the_devices_limit(mock, limit):
    mock.max_cluster, x = limit, np.zeros((1, 151936), bf16)
    x[0, -1] = 1
    kernel = rs.fusion(lambda x: x.argmax(-1)).compile(x)
    assert default_target().max_cluster == limit and (kernel.launches[0].cluster or (1,))[0] <= limit
    assert kernel.simulate(x).tolist() == [151935]


def test_a_repeated_call_takes_its_own_arrays_scalars_stream_and_captures(mock, monkeypatch):
    factor, taken = [2], []
    scale = rs.fusion(lambda x, by: x * by * factor[0])
    first, second = (mock.cupy.ndarray((4, 64), "f4") for _ in range(2))
    scale(first, 1.5)
    monkeypatch.setattr(rs.Kernel, "run", lambda *args: taken.append("the long way"))
    mock.stream = 7
    result = scale(second, by=2.5), scale(second, 2.5)
    assert taken == ["the long way"] and result[1].shape == (4, 64)
    assert mock.launches[-1][2:] == (7, [second.data.ptr, np.float64(2.5).view(np.int64)])
    factor[0] = 3
    scale(second, 2.5)
    assert len(taken) == 2


def test_no_array_of_a_call_is_kept_alive(mock):
    softmax = rs.fusion(lambda x: rs.ops.softmax(x))
    for _ in range(3):  # the long way, and each of the shortcuts
        x, y = (mock.cupy.ndarray((4, 64), "f4") for _ in range(2))
        watched = [weakref.ref(each) for each in (x, y, softmax(x, out=y), softmax(x))]
        del x, y
        assert [each() for each in watched] == [None] * 4


def test_a_repeated_call_still_notices_a_result_over_an_input(mock, monkeypatch):
    centre, taken = rs.fusion(lambda x: x - x[0]), []
    x, y = (mock.cupy.ndarray((4, 64), "f4") for _ in range(2))
    centre(x, out=y)
    monkeypatch.setattr(rs.Kernel, "run", lambda *args: taken.append("the long way"))
    assert centre(y, out=x) is x and not taken
    centre(x, out=x)
    assert taken


def test_keys_tell_apart_what_python_calls_equal():
    keys = [recognition.describe((value,), {}, None)[0] for value in (1, True, 1.0, 0.0, -0.0, "0.0", (1,), (True,))]
    assert len(set(keys)) == len(keys)


def test_an_old_driver_is_named(mock):
    mock.version = 11080
    with pytest.raises(rs.DeviceError, match=r"supports CUDA 11\.8, and redsched needs 12\.3 or later; update it"):
        rs.ops.softmax(np.ones((2, 5), np.float32))
    assert rs.ops.softmax.compile(rs.Spec((2, 5), rs.float32), target="sm_90a").ptx


def test_no_driver_is_named(mock):
    mock.failures["cuInit"] = real.CUresult.CUDA_ERROR_NO_DEVICE
    with pytest.raises(rs.DeviceError, match="no usable GPU"):
        rs.fusion(lambda x: -x)(mock.cupy.ndarray(4, "f4"))


def test_running_out_of_memory_leaves_the_process_usable(mock):
    negate = rs.fusion(lambda x: -x)
    mock.failures["cuMemAlloc"] = real.CUresult.CUDA_ERROR_OUT_OF_MEMORY
    with pytest.raises(rs.DeviceError, match=r"test_driver\.py:\d+: .*OUT_OF_MEMORY.*free some"):
        negate(np.ones(4, np.float32))
    del mock.failures["cuMemAlloc"]
    negate(np.ones(4, np.float32))
    assert mock.contexts == [0] and len(mock.launches) == 1


def launched(mock, call):
    """Every launch of a call, as its grid, its threads and its shared memory."""
    mock.grids.clear()
    call()
    return list(mock.grids)


CHANGING = {
    "rows": lambda x, w: rs.ops.rms_norm(x, w),
    "partials": lambda x, w: (x * x.sum(-1, keepdims=True), (x * w).sum(0)),
    "shifted": lambda x, w: (x[1:] * w).sum(-1).mean(),
    "down the columns": lambda x, w: x.max(0) * w,
}


@pytest.mark.parametrize("name", CHANGING)
def test_a_new_row_count_launches_by_the_quick_path_what_the_long_way_would(mock, name, monkeypatch):
    fusion, w, long_ways, run = rs.fusion(CHANGING[name]), mock.cupy.ndarray(256, "f4"), [], rs.Kernel.run
    monkeypatch.setattr(rs.Kernel, "run", lambda *args: long_ways.append(1) or run(*args))
    arrays = [mock.cupy.ndarray((rows, 256), "f4") for rows in [*range(2, 70, 3), *range(120, 140), 600, 5000, 5001]]
    quick = [launched(mock, lambda x=x: fusion(x, w)) for x in arrays]
    assert len(long_ways) <= fusion.compilations < len(arrays) // 2
    assert quick == [launched(mock, lambda x=x: (fusion.forget_calls(), fusion(x, w))) for x in arrays]


def test_dynamic_ints_and_divisors_on_the_quick_path(mock, monkeypatch):
    fusion, x = rs.fusion(lambda x, n, by: x[:n] / by, dynamic="n"), mock.cupy.ndarray((900, 4096), "f4")
    fusion(x, 5, 2.0)
    monkeypatch.setattr(rs.Kernel, "run", lambda *args: "the long way")
    assert [fusion(x, n, 3.0).shape for n in (7, 800, 7)] == [(7, 4096), (800, 4096), (7, 4096)]
    for rest in [(901, 2.0), (0, 2.0), (-1, 2.0), (7, 1e-40), (7, 1e38)]:
        assert fusion(x, *rest) == "the long way", rest


def test_a_kernel_is_loaded_in_the_context_of_its_stream(mock):
    negate, x = rs.fusion(lambda x: -x), mock.cupy.ndarray((4, 64), "f4")
    mock.stream_contexts[7] = 555
    for mock.stream in (0, 0, 7, 7, 0, 8):
        negate(x)
    assert [launch[1] for launch in mock.launches] == [100, 100, 555, 555, 100, 100]
    assert devices.for_stream(0, 7).sms == 16 and not mock.events  # and no module was unloaded


def test_a_captured_workspace_never_goes_back_to_the_pool(mock, monkeypatch):
    monkeypatch.setattr(arrays, "_kept_for_graphs", kept := [])
    both, x = rs.fusion(lambda x: x.sum(0).max()), mock.cupy.ndarray((400, 64), "f4")
    mock.stream = 7
    for mock.is_capturing in (True, False, True):
        both(x)
    assert len(kept) == 2


def numba_array(stream, shape=(8,)):
    host, kind = np.zeros(shape, "f4"), type("DeviceNDArray", (types.SimpleNamespace,), {"__module__": "numba"})
    pointer, layout = (
        ctypes.c_void_p(host.ctypes.data),
        {name: getattr(host, name) for name in ("shape", "strides", "ndim")},
    )
    return kind(host=host, dtype=host.dtype, device_ctypes_pointer=pointer, stream=stream, **layout)


def test_two_streams_of_numba_arrays_wait_for_each_other_on_the_quick_path_too(mock, monkeypatch):
    mock.device, negate = 2, rs.fusion(lambda x: -x)  # what the mock says of any pointer
    monkeypatch.setattr(devices, "current_ordinal", lambda: 2)
    for own, other in ((7, 9), (5, 0), (6, 6)):
        mock.events.clear()
        x, y = numba_array(own), numba_array(other)
        assert negate(x, out=y) is y
        order = [(name, args[name == "cuEventRecord"]) for name, *args in mock.events]
        waits = [
            ("cuEventRecord", other),
            ("cuStreamWaitEvent", own),
            ("cuEventRecord", own),
            ("cuStreamWaitEvent", other),
        ]
        assert order == waits * (own != other)
        assert mock.launches[-1][2:] == (own, [x.host.ctypes.data, y.host.ctypes.data])
        monkeypatch.setattr(rs.Kernel, "run", None)


def test_a_dlpack_array_on_a_gpu_is_ordered_by_the_protocol(mock):
    class Lender:
        def __dlpack_device__(self):
            return 2, 0

        def __dlpack__(self, stream):
            mock.events.append(("lent for", stream))
            return dlpack.Result(None, 4096, (8,), rs.float32, (2, 0)).__dlpack__()

        @staticmethod
        def from_dlpack(result):
            mock.events.append(("taken from", result.__dlpack_device__()))
            return "its own kind"

    assert rs.fusion(lambda x: -x)(Lender()) == "its own kind"
    assert mock.events == [("lent for", 1), ("cuStreamSynchronize", 1), ("taken from", (2, 0))]
    assert mock.launches[0][2:] == (1, [4096, 2])


def test_a_saved_kernel_for_another_card_is_refused(mock, tmp_path):
    rs.fusion(lambda x: -x).compile(rs.Spec((8,), rs.float32), target="sm_90a").save(tmp_path / "kernel")
    mock.limits |= {"MAJOR": 10}
    with pytest.raises(rs.DeviceError, match=r"test_driver\.py:\d+: cannot load .*for sm_90a, and mock is sm_100"):
        rs.load(tmp_path / "kernel")


def test_a_card_that_is_too_old_is_named(mock):
    mock.limits |= {"MAJOR": 7, "MINOR": 5}
    with pytest.raises(rs.DeviceError, match=r"test_driver\.py:\d+: mock is sm_75, and redsched needs sm_80"):
        rs.fusion(lambda x: -x)(mock.cupy.ndarray(4, "f4"))


def test_a_driver_that_cannot_start_is_not_taken_for_none(mock):
    mock.failures["cuInit"] = real.CUresult.CUDA_ERROR_NOT_INITIALIZED
    with pytest.raises(rs.DeviceError, match=r"cuInit failed with CUDA_ERROR_NOT_INITIALIZED.*forked.*'spawn'"):
        rs.fusion(lambda x: -x)(np.ones(4, np.float32))
