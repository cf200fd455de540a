"""The CUDA driver, with every return code checked."""

from __future__ import annotations

from functools import cache
from typing import Any

from redsched.errors import DeviceError, at_user


@cache
def api() -> Any:
    """`cuda.bindings.driver`, initialised."""
    try:
        from cuda.bindings import driver

        (status,) = driver.cuInit(0)
    except Exception as error:  # the bindings raise several kinds when libcuda is missing
        raise DeviceError(f"the CUDA driver cannot be loaded ({str(error).splitlines()[0]})") from None
    if status:
        raise DeviceError(f"the CUDA driver found no usable GPU ({status.name})")
    return driver


@cache
def is_available() -> bool:
    try:
        return bool(call("cuDeviceGetCount") > 0)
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
    return DeviceError(at_user(f"{name} failed with {status.name}{cause}"))
