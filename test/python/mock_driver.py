"""A mock CUDA driver with two GPUs, and the fixture `mock` that puts it in place of the real one."""

import contextlib
import ctypes
import gc
import itertools
import math
import re
import types

import numpy as np
import pytest
from cuda.bindings import driver as real

from redsched.runtime import arrays, devices, driver, graphs

SUCCESS = real.CUresult.CUDA_SUCCESS
LIMITS = {"MAJOR": 9, "MINOR": 0, "COUNT": 132, "OPTIN": 232448, "MULTIPROCESSOR": 2048, "SIZE": 2**20}
LIMITS |= {"RATE": 2619000, "WIDTH": 5120}  # of an H100's memory


class Handle(int):
    """A module or a function. It equals the context that it was loaded into, and has a `ptx` or a `name`."""


class MockDriver:
    """It runs nothing, and records each launch as (context, the context of its function, stream, parameters).

    Those are only the first two parameters. `work` has all that is queued: each memset, and each launch in full.
    """

    version, max_cluster = 13000, 16

    def __init__(self):
        self.contexts, self.launches, self.failures, self.device, self.stream = [0], [], {}, 0, 0
        self.stream_contexts, self.events, self.limits, self.grids = {}, [], dict(LIMITS), []
        self.graph, self._numbers = None, itertools.count(1)  # the graph that is being captured
        self.allocations, self.mode = set(), real.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL
        self.blocks_per_sm = None  # if it is set, occupancies follow the limits
        self.work, self.loaded = [], []

    @contextlib.contextmanager
    def capture(self):
        """Gives a graph. Its `destroy()` runs the destructors of its user objects, as the driver would."""
        owned = []

        def destroy():
            for pointer, destructor in owned:
                ctypes.CFUNCTYPE(None, ctypes.c_void_p)(int(destructor))(pointer)

        self.graph = types.SimpleNamespace(number=next(self._numbers), owned=owned, destroy=destroy)
        yield self.graph
        self.graph = None

    def cuStreamGetCaptureInfo(self, stream):
        status = real.CUstreamCaptureStatus(int(self.graph is not None))
        return SUCCESS, status, real.cuuint64_t(self.graph.number if self.graph else 0), self.graph, [], [], 0

    def cuThreadExchangeStreamCaptureMode(self, mode):
        before, self.mode = self.mode, mode
        return SUCCESS, before

    def _per_sm(self, threads, shared_bytes):
        return min(self.blocks_per_sm, 2048 // threads, (self.limits["OPTIN"] + 1024) // (shared_bytes + 1024))

    def _launch(self, config, function, address):
        assert function.module.is_loaded
        count = re.search(rf"\.entry {function.name}\((.*?)\)", function.module.ptx, re.DOTALL)[1].count(".param ")
        parameters = [each[0] for each in (ctypes.POINTER(ctypes.c_int64) * count).from_address(address)]
        self.launches.append((self.contexts[-1], function, int(config.hStream), parameters[:2]))
        self.grids.append((config.gridDimX, config.gridDimY, config.blockDimX, config.sharedMemBytes))
        self.work.append((function.name, (*self.grids[-1], config.gridDimZ, int(config.hStream)), parameters))

    def __getattr__(self, name):
        if not name.startswith("cu"):
            return getattr(real, name)

        def call(*args):
            if name in self.failures:
                return (self.failures[name], None)
            return SUCCESS, self.answer(name, *args)

        return (lambda *args: call(*args)[:1]) if name == "cuInit" else call

    def answer(self, name, *args):
        if self.graph and name in ("cuMemAlloc", "cuMemFree", "cuModuleUnload"):
            assert self.mode.name.endswith("RELAXED"), f"{name} would end the capture"
        if name == "cuCtxPushCurrent":
            self.contexts.append(int(args[0]))
        elif name == "cuCtxPopCurrent":
            self.contexts.pop()
        elif name == "cuLaunchKernelEx":
            self._launch(*args[:3])
        elif name == "cuMemsetD32Async":
            self.work.append(("memset", (args[2], args[3]), [args[0]]))
        elif name == "cuModuleLoadData":
            self.loaded.append(module := Handle(self.contexts[-1]))
            module.ptx, module.is_loaded = args[0].decode(), True
            return module
        elif name == "cuModuleGetFunction":
            function = Handle(args[0])
            function.module, function.name = args[0], args[1].decode()
            return function
        elif name == "cuDeviceGetAttribute":
            return self.limits[args[0].name.rpartition("_")[2]]
        elif name in ("cuDeviceGet", "cuDevicePrimaryCtxRetain"):
            return args[0] + 100 * name.endswith("Retain")
        elif name == "cuStreamGetCtx":
            return self.stream_contexts.get(args[0], 100 + self.device)
        elif name == "cuCtxGetDevResource":
            return types.SimpleNamespace(sm=types.SimpleNamespace(smCount=16))
        elif name == "cuStreamIsCapturing":
            return self.graph is not None
        elif name == "cuUserObjectCreate":
            assert args[2:] == (1, 1)  # one reference, and no wait for the destructor
            return args[:2]
        elif name == "cuGraphRetainUserObject":
            assert args[2:] == (1, 1)  # that reference moves to the graph
            args[0].owned.append(args[1])
        elif name == "cuMemAlloc":
            self.allocations.add(address := 2**40 + 2**32 * next(self._numbers))
            return address
        elif name == "cuMemFree":
            self.allocations.remove(args[0])
        elif name == "cuOccupancyMaxActiveBlocksPerMultiprocessor" and self.blocks_per_sm:
            return self._per_sm(*args[1:])
        elif name == "cuOccupancyMaxActiveClusters" and self.blocks_per_sm:
            config, cluster = args[1], args[1].attrs[0].value.clusterDim
            per_sm = self._per_sm(config.blockDimX * config.blockDimY * config.blockDimZ, config.sharedMemBytes)
            return per_sm * self.limits["COUNT"] // math.prod((cluster.x, cluster.y, cluster.z))
        elif name in (
            "cuEventRecord",
            "cuStreamWaitEvent",
            "cuModuleUnload",
            "cuStreamSynchronize",
            "cuMemcpyDtoDAsync",
        ):
            self.events.append((name, *args))
            if name == "cuModuleUnload":
                args[0].is_loaded = False
        fixed = {"cuDriverGetVersion": self.version, "cuOccupancyMaxPotentialClusterSize": self.max_cluster}
        fixed |= {
            "cuOccupancyMaxActiveClusters": 99,
            "cuDeviceGetName": b"mock",
            "cuGetErrorString": b"as the driver says",
            "cuCtxGetDevice": 0,
            "cuPointerGetAttribute": self.device,
        }
        return self.contexts[-1] if name == "cuCtxGetCurrent" else fixed.get(name, 2)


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
    monkeypatch.setattr(graphs, "_captures", {})
    monkeypatch.delenv("REDSCHED_SIMULATE", raising=False)
    for cache in caches:
        cache.cache_clear()
    yield mock
    gc.collect()  # what frees the mock's memory must not meet the real driver
    for cache in caches:
        cache.cache_clear()


@pytest.fixture
def torch_on_mock(mock, monkeypatch):
    """Gives PyTorch, whose CPU tensors redsched then takes for those of the mock's first GPU."""
    torch = pytest.importorskip("torch")
    guards = torch._C._dynamo.guards
    monkeypatch.setattr(torch.Tensor, "get_device", lambda tensor: 0)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: types.SimpleNamespace(cuda_stream=mock.stream))
    monkeypatch.setattr(guards, "_empty_strided_cuda", guards._empty_strided_cpu)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda device: mock.stream, raising=False)
    monkeypatch.setattr(torch._C, "_cuda_getDevice", lambda: mock.device, raising=False)
    return torch
