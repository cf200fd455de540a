"""The runtime against a mock CUDA driver: two GPUs, limits, and failures that a test machine does not have."""

import contextlib
import ctypes
import types

import numpy as np
import pytest
from cuda.bindings import driver as real
from helpers import bf16

import redsched as rs
from redsched.kernel import default_target
from redsched.runtime import arrays, devices, driver, recognition

SUCCESS = real.CUresult.CUDA_SUCCESS
LIMITS = {"MAJOR": 9, "MINOR": 0, "COUNT": 132, "OPTIN": 232448, "MULTIPROCESSOR": 2048, "SIZE": 2**20}


class MockDriver:
    """It runs nothing, and records each launch as (context, the context of its function, stream, parameters)."""

    version, max_cluster = 13000, 16

    def __init__(self):
        self.contexts, self.launches, self.failures, self.device, self.stream = [0], [], {}, 0, 0
        self.stream_contexts, self.is_capturing, self.events, self.limits = {}, False, [], dict(LIMITS)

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
        elif name in ("cuEventRecord", "cuStreamWaitEvent", "cuModuleUnload"):
            self.events.append((name, *args))
        fixed = {"cuDriverGetVersion": self.version, "cuOccupancyMaxPotentialClusterSize": self.max_cluster}
        fixed |= {"cuDeviceGetName": b"mock", "cuGetErrorString": b"as the driver says", "cuCtxGetDevice": 0}
        return self.contexts[-1] if name in ("cuCtxGetCurrent", "cuModuleLoadData") else fixed.get(name, 2)


@pytest.fixture
def mock(monkeypatch):
    """With a stand-in for CuPy, whose arrays are NumPy's with a device."""
    mock, caches = MockDriver(), (driver.api, driver.is_available, devices.device, devices.load_module)
    caches += (devices._in_context,)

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
