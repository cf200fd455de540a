"""`rs.load`: a saved kernel, which runs on a GPU without the compiler."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from redsched.driver.runner import Runner
from redsched.errors import DeviceError, at_user
from redsched.plan import Plan
from redsched.runtime import devices, kernel_file
from redsched.runtime.binding import Compilations
from redsched.runtime.functions import can_run
from redsched.runtime.kernel_file import SavedKernel
from redsched.runtime.placement import uses_gpu


def load(path: str | os.PathLike[str]) -> LoadedKernel:
    """Returns the kernel that `kernel.save` wrote. Load only files that you trust: their code runs on the GPU."""
    kernel = LoadedKernel(kernel_file.read(path, partial(_Stored, str(path))))
    if not uses_gpu():
        return kernel
    gpus = [devices.device(ordinal) for ordinal in range(devices.count())]
    if not any(can_run(gpu, kernel.plan.chip) for gpu in gpus):
        cause = f"it was compiled for {kernel.plan.chip}, and {gpus[0].name} is sm_{gpus[0].capability}"
        raise DeviceError(at_user(f"cannot load {path}: {cause}; compile it for this card, and save it again"))
    return kernel


@dataclass(eq=False)
class _Stored:
    """One compilation from a file."""

    place: str
    ptx: str
    plan: Plan
    lowered: str
    sms: int

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "simulated"}

    @cached_property
    def simulated(self) -> Any:
        from redsched.dialect.context import mlir_context
        from redsched.simulator.decode import decode
        from redsched.text.parser import parse

        with mlir_context():
            module = parse(self.lowered, self.place)
            return decode(module.operation)


class LoadedKernel(Runner):
    """A kernel from a file. It has all of a `Kernel` but `source`, `ir` and `reference`, and never compiles."""

    def __init__(self, saved: SavedKernel) -> None:
        compilations, self._saved = Compilations(saved.programs), saved
        slots = enumerate(compilations.first.plan.arguments)
        integers = {
            key for place, slot in slots if slot.shape is None and "int" in slot.dtype for key in (place, slot.name)
        }
        super().__init__(compilations, saved.target, None, saved.packing, integers)
        self._defaults = saved.defaults

    def __reduce__(self) -> tuple[Any, ...]:
        return LoadedKernel, (self._saved,)
