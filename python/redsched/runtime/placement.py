"""Where a call runs: on which GPU and in which context, or on the simulator."""

from __future__ import annotations

import os
from collections.abc import Sequence

from redsched.errors import ArgumentError, at_user
from redsched.runtime import devices, driver
from redsched.runtime.arrays import HOST, ArrayView
from redsched.runtime.devices import Device
from redsched.runtime.dlpack import DLPack


def uses_gpu() -> bool:
    """Whether host arrays go to a GPU, and not to the simulator."""
    return os.environ.get("REDSCHED_SIMULATE") != "1" and driver.is_available()


def gpu_name() -> str | None:
    """Returns the name of the GPU that host arrays go to, or None if they go to the simulator."""
    return devices.current().name if uses_gpu() else None


def device_for(views: Sequence[ArrayView]) -> Device | None:
    """Returns the GPU and the context in which a call on these arrays runs, or None for the simulator."""
    if not views or views[0].device == HOST:
        return devices.current() if uses_gpu() else None
    return devices.for_stream(views[0].device, views[0].kind.stream(list(views)))


def check_together(views: Sequence[ArrayView]) -> None:
    first = views[0]
    for view in views:
        are_lent = isinstance(view.kind, DLPack) and isinstance(first.kind, DLPack)  # those are all used alike
        if not (view.kind is first.kind or are_lent) or view.device != first.device:
            a, b = (f"{v.kind.name} on {'the host' if v.device == HOST else f'GPU {v.device}'}" for v in (first, view))
            raise ArgumentError(at_user(f"the arrays of a call must be of one kind and in one place, not {a} and {b}"))
