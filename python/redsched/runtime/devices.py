"""The GPUs of this process: their contexts and their limits."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache, cached_property, lru_cache
from typing import Any

from redsched.runtime import driver
from redsched.runtime.driver import call
from redsched.runtime.graphs import beside_captures

# The occupancy query needs a kernel to ask about.
_EMPTY_KERNEL = ".version 7.8\n.target sm_90\n.address_size 64\n.visible .entry empty() { ret; }\n"
_GREEN_CONTEXTS_FROM = 12040
_RECENT_MODULES = 64  # so many stay loaded even if nothing uses them

LAST_DEFAULT_STREAM = 2  # the handles 0, 1 and 2 name the default streams of whichever context is current


class Device:
    """A GPU as one context sees it. A green context has only some of the SMs, and kernels of its own."""

    def __init__(self, ordinal: int, context: Any = None) -> None:
        self.ordinal, self._context = ordinal, context
        self._handle = call("cuDeviceGet", ordinal)
        self.name: str = call("cuDeviceGetName", 128, self._handle).partition(b"\0")[0].decode()
        self.capability = 10 * self._limit("COMPUTE_CAPABILITY_MAJOR") + self._limit("COMPUTE_CAPABILITY_MINOR")
        self.sms = self._limit("MULTIPROCESSOR_COUNT")
        self.driver_version: int = call("cuDriverGetVersion")
        if context is not None and self.driver_version >= _GREEN_CONTEXTS_FROM:
            kind = driver.api().CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM
            self.sms = int(call("cuCtxGetDevResource", context, kind).sm.smCount)
        self.shared_per_block = self._limit("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        self.threads_per_sm = self._limit("MAX_THREADS_PER_MULTIPROCESSOR")
        self.l2_bytes = self._limit("L2_CACHE_SIZE")
        self.modules = weakref.WeakValueDictionary[str, Module]()  # by their PTX
        self.unused_modules: list[Any] = []  # the handles of those that are still to be unloaded

    def unload_unused(self) -> None:
        """Unloads the modules that nothing refers to. The driver first waits for their launches."""
        with self.activated(), beside_captures(), suppress(IndexError):
            while True:
                call("cuModuleUnload", self.unused_modules.pop())

    def _limit(self, name: str) -> int:
        attribute = getattr(driver.api().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call("cuDeviceGetAttribute", attribute, self._handle))

    @cached_property
    def peak_bandwidth(self) -> float:
        """Bytes a second. The clock is in kHz, and data moves on both of its edges."""
        return 2e3 * self._limit("MEMORY_CLOCK_RATE") * self._limit("GLOBAL_MEMORY_BUS_WIDTH") / 8

    @cached_property
    def context(self) -> Any:
        """The context that was given, or else the primary one, which PyTorch, CuPy and Numba use too."""
        return call("cuDevicePrimaryCtxRetain", self._handle) if self._context is None else self._context

    @cached_property
    def event(self) -> Any:
        """An event for ordering streams. One is enough: a wait is for what it held when the wait was queued."""
        return call("cuEventCreate", int(driver.api().CUevent_flags.CU_EVENT_DISABLE_TIMING))

    @property
    def is_current(self) -> bool:
        return int(call("cuCtxGetCurrent")) == int(self.context)

    def activated(self) -> AbstractContextManager[None]:
        """Makes its context the thread's current one for a while."""
        return _pushed(self.context)

    @cached_property
    def max_cluster(self) -> int:
        """The largest cluster that can be resident when each block takes a whole SM."""
        if self.capability < 90:
            return 1
        with self.activated():
            function = load_module(self, _EMPTY_KERNEL).function("empty")
            allow(function, self.shared_per_block, large_cluster=True)
            config = driver.api().CUlaunchConfig()
            config.gridDimX = config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1
            config.blockDimX, config.sharedMemBytes = 128, self.shared_per_block
            return max(1, min(self.sms, int(call("cuOccupancyMaxPotentialClusterSize", function, config))))


@contextmanager
def _pushed(context: Any) -> Iterator[None]:
    call("cuCtxPushCurrent", context)
    try:
        yield
    finally:
        call("cuCtxPopCurrent")


class Module:
    """Loaded PTX. Whatever may still launch from it, a CUDA graph too, must keep this object alive."""

    def __init__(self, device: Device, ptx: str) -> None:
        self._handle = call("cuModuleLoadData", ptx.encode() + b"\0")
        # It may be dropped at any time and on any thread, so a later launch unloads it.
        weakref.finalize(self, device.unused_modules.append, self._handle).atexit = False

    def function(self, name: str) -> Any:
        return call("cuModuleGetFunction", self._handle, name.encode())


@lru_cache(maxsize=_RECENT_MODULES)
def load_module(device: Device, ptx: str) -> Module:
    """Loads PTX into the device's context, which must be current."""
    return device.modules.get(ptx) or device.modules.setdefault(ptx, Module(device, ptx))


class Memory:
    """Bytes on a GPU, which last as long as this object."""

    def __init__(self, gpu: Device, size: int) -> None:
        with gpu.activated(), beside_captures():
            self.address = int(call("cuMemAlloc", max(1, size)))
        weakref.finalize(self, _free, gpu, self.address).atexit = False


def _free(gpu: Device, address: int) -> None:
    with gpu.activated(), beside_captures():
        call("cuMemFree", address)


def allow(function: Any, shared_bytes: int, large_cluster: bool) -> None:
    """Opts a kernel in to more than 48 KiB of shared memory, and to clusters of more than 8 blocks."""
    attributes = driver.api().CUfunction_attribute
    call("cuFuncSetAttribute", function, attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes)
    if large_cluster:
        call("cuFuncSetAttribute", function, attributes.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)


@cache
def device(ordinal: int) -> Device:
    """Returns a GPU, in its primary context."""
    return Device(ordinal)


def for_stream(ordinal: int, stream: int) -> Device:
    """Returns a GPU in the context where work on `stream` runs."""
    context = call("cuStreamGetCtx", stream) if stream > LAST_DEFAULT_STREAM else call("cuCtxGetCurrent")
    primary = device(ordinal)
    if int(context) in (0, int(primary.context)):
        return primary
    other = _in_context(int(context), int(call("cuCtxGetId", context)))
    return other if other.ordinal == ordinal else primary


def wait_for(ordinal: int, stream: int) -> None:
    """Returns once the work that is queued on a GPU's stream has ended."""
    with for_stream(ordinal, stream).activated():
        call("cuStreamSynchronize", stream)


def current() -> Device:
    """Returns the GPU and the context that host arrays go to."""
    return for_stream(current_ordinal(), 0)


@lru_cache(maxsize=256)
def _in_context(handle: int, identity: int) -> Device:
    """The handle of a destroyed context may be used again, so its unique identity is part of the key."""
    context = driver.api().CUcontext(handle)
    with _pushed(context):
        ordinal = int(call("cuCtxGetDevice"))
    return device(ordinal) if handle == int(device(ordinal).context) else Device(ordinal, context)


def current_ordinal() -> int:
    """The device of the thread's context, or else the first."""
    return int(call("cuCtxGetDevice")) if int(call("cuCtxGetCurrent")) else 0


@cache
def count() -> int:
    """Returns the number of GPUs that this process sees."""
    return int(call("cuDeviceGetCount"))


def ordinal_of(address: int) -> int:
    if not address:
        return current_ordinal()
    attribute = driver.api().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return int(call("cuPointerGetAttribute", attribute, address))
