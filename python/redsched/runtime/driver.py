"""The CUDA driver, with every return code checked."""

from __future__ import annotations

from functools import cache
from typing import Any

from redsched.errors import DeviceError, at_user

LEAST_VERSION = 12030  # which reads PTX 8.3
_ADVICE = {
    "CUDA_ERROR_OUT_OF_MEMORY": "; free some of the GPU's memory, or use smaller arrays",
    "CUDA_ERROR_UNSUPPORTED_PTX_VERSION": "; the NVIDIA driver is too old for this target, so update it",
}


class OldDriver(DeviceError):
    """There is a GPU, so falling back to the simulator would only hide the cause."""


@cache
def api() -> Any:
    """`cuda.bindings.driver`, initialised."""
    try:
        from cuda.bindings import driver

        (status,) = driver.cuInit(0)
    except Exception as error:  # the bindings raise several kinds when libcuda is missing
        raise DeviceError(
            f"the CUDA driver cannot be loaded ({str(error).splitlines()[0]}); install NVIDIA's driver"
        ) from None
    if status:
        raise DeviceError(f"the CUDA driver found no usable GPU ({status.name})")
    if (version := driver.cuDriverGetVersion()[1]) < LEAST_VERSION:
        needed, found = (f"{each // 1000}.{each % 1000 // 10}" for each in (LEAST_VERSION, version))
        raise OldDriver(f"the NVIDIA driver supports CUDA {found}, and redsched needs {needed} or later; update it")
    return driver


@cache
def is_available() -> bool:
    try:
        return bool(call("cuDeviceGetCount") > 0)
    except OldDriver:
        return True
    except DeviceError:
        return False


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
