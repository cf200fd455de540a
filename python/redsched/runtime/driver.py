"""The CUDA driver, with every return code checked."""

from __future__ import annotations

from functools import cache
from typing import Any

from redsched.errors import DeviceError, at_user

LEAST_VERSION = 12030  # which reads PTX 8.3
_ADVICE = {
    "CUDA_ERROR_NOT_INITIALIZED": "; CUDA does not work in a process that was forked after using it, so start "
    "processes by 'spawn'",
    "CUDA_ERROR_OUT_OF_MEMORY": "; free some of the GPU's memory, or use smaller arrays",
    "CUDA_ERROR_UNSUPPORTED_PTX_VERSION": "; the NVIDIA driver is too old for this target, so update it",
}


class NoGPU(DeviceError):
    """There is no NVIDIA driver, or it sees no GPU. Only then do host arrays go to the simulator instead."""


@cache
def api() -> Any:
    """Returns `cuda.bindings.driver`, initialised."""
    try:
        from cuda.bindings import driver

        (status,) = driver.cuInit(0)
    except Exception as error:  # the bindings raise several kinds when libcuda is missing
        raise NoGPU(
            f"the CUDA driver cannot be loaded ({str(error).splitlines()[0]}); install NVIDIA's driver"
        ) from None
    if status and status.name in ("CUDA_ERROR_NO_DEVICE", "CUDA_ERROR_STUB_LIBRARY"):
        raise NoGPU(f"the CUDA driver found no usable GPU ({status.name})")
    if status:
        advice = _ADVICE.get(status.name, "; check the driver with nvidia-smi, or set REDSCHED_SIMULATE=1")
        raise DeviceError(at_user(f"the CUDA driver cannot start: cuInit failed with {status.name}{advice}"))
    if (version := driver.cuDriverGetVersion()[1]) < LEAST_VERSION:
        needed, found = (f"{each // 1000}.{each % 1000 // 10}" for each in (LEAST_VERSION, version))
        raise DeviceError(f"the NVIDIA driver supports CUDA {found}, and redsched needs {needed} or later; update it")
    return driver


@cache
def is_available() -> bool:
    """Whether there is a GPU. One whose driver is broken counts, so that using it gives the reason."""
    try:
        return bool(call("cuDeviceGetCount") > 0)
    except DeviceError as error:
        return not isinstance(error, NoGPU)


def call(name: str, *arguments: Any) -> Any:
    """Calls the driver, and gives its one result, if it has one."""
    status, *results = getattr(api(), name)(*arguments)
    if status:
        raise failure(name, status)
    return results[0] if results else None


def failure(name: str, status: Any) -> DeviceError:
    known, text = api().cuGetErrorString(status)
    cause = "" if known else f": {text.decode()}"
    return DeviceError(at_user(f"{name} failed with {status.name}{cause}{_ADVICE.get(status.name, '')}"))
