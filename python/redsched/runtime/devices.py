"""The GPUs of this process: their contexts and their limits."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any

from redsched.runtime import driver
from redsched.runtime.driver import call

# The occupancy query needs a kernel to ask about.
_EMPTY_KERNEL = b".version 7.8\n.target sm_90\n.address_size 64\n.visible .entry empty() { ret; }\n\0"


class Device:
    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self._handle = call("cuDeviceGet", ordinal)
        self.name: str = call("cuDeviceGetName", 128, self._handle).partition(b"\0")[0].decode()
        self.capability = 10 * self._limit("COMPUTE_CAPABILITY_MAJOR") + self._limit("COMPUTE_CAPABILITY_MINOR")
        self.sms = self._limit("MULTIPROCESSOR_COUNT")
        self.shared_per_block = self._limit("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        self.threads_per_sm = self._limit("MAX_THREADS_PER_MULTIPROCESSOR")
        self.l2_bytes = self._limit("L2_CACHE_SIZE")

    def _limit(self, name: str) -> int:
        attribute = getattr(driver.api().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call("cuDeviceGetAttribute", attribute, self._handle))

    @property
    def peak_bandwidth(self) -> float:
        """Bytes a second. The clock is in kHz, and data moves on both of its edges."""
        return 2e3 * self._limit("MEMORY_CLOCK_RATE") * self._limit("GLOBAL_MEMORY_BUS_WIDTH") / 8

    @cached_property
    def _context(self) -> Any:
        return call("cuDevicePrimaryCtxRetain", self._handle)

    @property
    def is_current(self) -> bool:
        return int(call("cuCtxGetCurrent")) == int(self._context)

    @contextmanager
    def activated(self) -> Iterator[None]:
        """The one place that ensures a CUDA context: the primary one, which PyTorch, CuPy and Numba use too."""
        call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            call("cuCtxPopCurrent")

    @cached_property
    def max_cluster(self) -> int:
        """The largest cluster that can be resident when each block takes a whole SM."""
        if self.capability < 90:
            return 1
        with self.activated():
            module = call("cuModuleLoadData", _EMPTY_KERNEL)
            try:
                function = call("cuModuleGetFunction", module, b"empty")
                allow(function, self.shared_per_block, large_cluster=True)
                config = driver.api().CUlaunchConfig()
                config.gridDimX = config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1
                config.blockDimX, config.sharedMemBytes = 128, self.shared_per_block
                return max(1, int(call("cuOccupancyMaxPotentialClusterSize", function, config)))
            finally:
                call("cuModuleUnload", module)


def allow(function: Any, shared_bytes: int, large_cluster: bool) -> None:
    """Opts a kernel in to more than 48 KiB of shared memory, and to clusters of more than 8 blocks."""
    attributes = driver.api().CUfunction_attribute
    call("cuFuncSetAttribute", function, attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes)
    if large_cluster:
        call("cuFuncSetAttribute", function, attributes.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)


@cache
def device(ordinal: int) -> Device:
    return Device(ordinal)


def current_ordinal() -> int:
    """The device of the thread's context, or else the first."""
    return int(call("cuCtxGetDevice")) if int(call("cuCtxGetCurrent")) else 0


def ordinal_of(address: int) -> int:
    if not address:
        return current_ordinal()
    attribute = driver.api().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return int(call("cuPointerGetAttribute", attribute, address))
