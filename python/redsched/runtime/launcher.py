"""Loading PTX, and launching its kernels with `cuLaunchKernelEx`."""

from __future__ import annotations

import ctypes
import math
import struct
import threading
from collections.abc import Sequence
from typing import Any

from redsched.errors import DeviceError, at_user
from redsched.plan import PORTABLE_CLUSTER, Launch, Triple
from redsched.runtime import driver
from redsched.runtime.devices import Device, allow, load_module
from redsched.runtime.driver import call


class DoesNotFit(DeviceError):
    """A launch that this GPU cannot make, where another compilation of its function might do."""


class GridTooLarge(DoesNotFit):
    """A cooperative grid whose blocks cannot all be resident. It would hang, so it is never launched."""

    def __init__(self, launch: Launch, resident: int) -> None:
        self.launch, self.resident = launch, resident
        cause = f"its grid barrier needs {math.prod(launch.grid)} blocks at once, and only {resident} fit"
        super().__init__(at_user(f"cannot launch {launch.kernel}: {cause}; use fewer blocks, or cooperative=False"))


class Launcher:
    """One launch, checked against a device and ready to be repeated with other parameters."""

    def __init__(self, device: Device, ptx: str, chip: str, launch: Launch, parameters: int) -> None:
        _check_limits(device, chip, launch)
        self._device, self._lock = device, threading.Lock()
        self._packer = struct.Struct(f"<{parameters}q")
        self._values = (ctypes.c_int64 * parameters)()
        first = ctypes.addressof(self._values)
        self._pointers = (ctypes.c_void_p * parameters)(*range(first, first + 8 * parameters, 8))
        self._config = launch_config(launch)
        with device.activated():
            self.module = load_module(device, ptx)
            self.function = self.module.function(launch.kernel)
            sizes = [math.prod(size) for size in (launch.cluster, launch.preferred_cluster) if size and launch.cluster]
            allow(self.function, launch.shared_bytes, max(sizes, default=1) > PORTABLE_CLUSTER)
            if launch.cluster and call("cuOccupancyMaxActiveClusters", self.function, self._config) < 1:
                raise _refusal(launch, f"no cluster of {launch.cluster} such blocks fits on {device.name}")
            self.resident = self.resident_blocks(launch) if launch.cooperative else None  # the largest grid
            if self.resident is not None and self.resident < math.prod(launch.grid):
                raise GridTooLarge(launch, self.resident)

    def resident_blocks(self, launch: Launch) -> int:
        """How many of its blocks the device can hold at once. Needs the device's context."""
        if launch.cluster:
            return int(call("cuOccupancyMaxActiveClusters", self.function, self._config)) * math.prod(launch.cluster)
        sizes = math.prod(launch.block), launch.shared_bytes
        return int(call("cuOccupancyMaxActiveBlocksPerMultiprocessor", self.function, *sizes)) * self._device.sms

    def __call__(self, parameters: Sequence[int], stream: int) -> None:
        """Each parameter is an address, an extent, or a scalar's bits."""
        if not self._device.is_current:
            with self._device.activated():
                return self(parameters, stream)
        with self._lock:
            self._packer.pack_into(self._values, 0, *parameters)
            self._config.hStream = stream
            call("cuLaunchKernelEx", self._config, self.function, ctypes.addressof(self._pointers), 0)
        return None


def _refusal(launch: Launch, cause: str) -> DoesNotFit:
    return DoesNotFit(at_user(f"cannot launch {launch.kernel}: {cause}; compile with target=None to fit this device"))


def can_run(device: Device, chip: str) -> bool:
    """Whether a GPU takes PTX for that chip. An "a" ties PTX to one chip, and any other serves later ones too."""
    needed = int(chip[3:].removesuffix("a"))
    return device.capability == needed if chip.endswith("a") else device.capability >= needed


def _check_limits(device: Device, chip: str, launch: Launch) -> None:
    if not can_run(device, chip):
        raise _refusal(launch, f"it was compiled for {chip}, and {device.name} is sm_{device.capability}")
    if launch.shared_bytes > device.shared_per_block:
        cause = (
            f"it needs {launch.shared_bytes} bytes of shared memory, and {device.name} has {device.shared_per_block}"
        )
        raise _refusal(launch, cause)
    if launch.cluster:
        if (size := math.prod(launch.cluster)) > device.max_cluster:
            raise _refusal(launch, f"a cluster of {size} is above the limit of {device.max_cluster} on {device.name}")
        if any(blocks % step for blocks, step in zip(launch.grid, launch.cluster)):
            raise _refusal(launch, f"the grid {launch.grid} is not a multiple of the cluster {launch.cluster}")


def launch_config(launch: Launch) -> Any:
    config = driver.api().CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = launch.grid
    config.blockDimX, config.blockDimY, config.blockDimZ = launch.block
    config.sharedMemBytes = launch.shared_bytes
    attributes = []
    if launch.cluster:  # (1, 1, 1) included: that too is a cluster launch
        attributes.append(_dimensions("CLUSTER_DIMENSION", "clusterDim", launch.cluster))
        if launch.preferred_cluster:
            attributes.append(
                _dimensions("PREFERRED_CLUSTER_DIMENSION", "preferredClusterDim", launch.preferred_cluster)
            )
    if launch.cooperative:
        attributes.append(cooperative := driver.api().CUlaunchAttribute())
        cooperative.id = driver.api().CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
        cooperative.value.cooperative = 1
    if attributes:
        config.attrs = attributes
    config.numAttrs = len(attributes)
    return config


def _dimensions(name: str, field: str, size: Triple) -> Any:
    attribute = driver.api().CUlaunchAttribute()
    attribute.id = getattr(driver.api().CUlaunchAttributeID, f"CU_LAUNCH_ATTRIBUTE_{name}")
    value = getattr(attribute.value, field)
    value.x, value.y, value.z = size
    return attribute
