"""Loading a kernel's function, and checking that a GPU can launch it."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from redsched.errors import DeviceError, at_user
from redsched.plan import PORTABLE_CLUSTER, Launch, Step, Triple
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


class LoadedFunction:
    """The function of one step, loaded on a GPU. Raises `DoesNotFit` unless that GPU can make this launch of it."""

    def __init__(self, device: Device, ptx: str, chip: str, step: Step, launch: Launch) -> None:
        _check_limits(device, chip, launch)
        self.step, self.launch = step, launch
        with device.activated():
            self.module = load_module(device, ptx)
            self.handle = self.module.function(launch.kernel)
            sizes = [math.prod(size) for size in (launch.cluster, launch.preferred_cluster) if size and launch.cluster]
            allow(self.handle, launch.shared_bytes, max(sizes, default=1) > PORTABLE_CLUSTER)
            # How many of its clusters, or without those its blocks, the GPU holds at once.
            if launch.cluster:
                self.resident = int(
                    call("cuOccupancyMaxActiveClusters", self.handle, launch_config(replace(launch, overlaps=False)))
                )
            else:
                block = math.prod(launch.block), launch.shared_bytes
                self.resident = device.sms * call("cuOccupancyMaxActiveBlocksPerMultiprocessor", self.handle, *block)
        self.resident_blocks = self.resident * math.prod(launch.cluster or (1,))
        if launch.cluster and not self.resident:
            raise _refusal(launch, f"no cluster of {launch.cluster} such blocks fits on {device.name}")
        if launch.cooperative and self.resident_blocks < math.prod(launch.grid):
            raise GridTooLarge(launch, self.resident_blocks)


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
    if launch.overlaps:
        attributes.append(early := driver.api().CUlaunchAttribute())
        early.id = driver.api().CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        early.value.programmaticStreamSerializationAllowed = 1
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
