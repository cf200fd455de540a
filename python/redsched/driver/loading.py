"""`rs.load`: a saved kernel, which runs on a GPU without the compiler. Only the simulator and `explain` import MLIR."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from redsched.errors import ArgumentError, DeviceError, at_user
from redsched.plan import Plan, evaluate, symbols_in
from redsched.runtime import devices, guards, kernel_file
from redsched.runtime.arrays import View
from redsched.runtime.binding import Binding, Compilations, Compiled, all_symbols, layouts_fit, make_call
from redsched.runtime.devices import Device
from redsched.runtime.executors import Call, Executor
from redsched.runtime.guards import Guard, Measured, all_hold
from redsched.runtime.kernel_file import Contents
from redsched.runtime.launcher import DoesNotFit, can_run
from redsched.runtime.placement import uses_gpu
from redsched.runtime.runner import Runner

if TYPE_CHECKING:
    from redsched.target import Target


def load(path: str | os.PathLike[str]) -> LoadedKernel:
    """Returns the kernel that `kernel.save` wrote. It takes the arrays and the run-time numbers by position.

    The file holds code that will run on the GPU, so load only files that you trust.
    """
    kernel = LoadedKernel(kernel_file.read(path, partial(_Stored, str(path))))
    gpus = [devices.device(ordinal) for ordinal in range(devices.count())] if uses_gpu() else []
    if gpus and not any(can_run(gpu, kernel.plan.chip) for gpu in gpus):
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

    @property
    def target(self) -> _Stored:
        """Of the GPU that it was compiled for, only `sms` is known."""
        return self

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


class _StoredCompilations(Compilations):
    """Chooses as the saved kernel did. For sizes that it had not met, any compilation serves whose guards hold."""

    def __init__(self, contents: Contents) -> None:
        super().__init__(next(iter(contents.programs)))
        self.size_classes = {program: list(classes) for program, classes in contents.programs.items()}

    def _choose(
        self, call: list[Measured], extents: dict[str, int], any_divisor: bool, device: Device | None
    ) -> Binding:
        causes: dict[Compiled, str] = {}
        # Other sizes get no class but their own, so that which compilation they take never depends on earlier calls.
        used = {name for classes in self.size_classes.values() for each in classes for name in _symbols_of(each)}
        alone = tuple(Guard(name, "==", evaluate(name, extents)) for name in sorted(used))
        met = {
            program: next((each for each in classes if all_hold(each, extents)), None)
            for program, classes in self.size_classes.items()
        }
        refused: DoesNotFit | None = None
        # A GPU takes the compilation for the largest card that it can launch.
        for program in sorted(met, key=lambda it: (_generality(it), met[it] is None, -it.target.sms if device else 0)):
            plan = program.plan
            if any_divisor and any(slot.divides for slot in plan.arguments):
                causes[program] = "so small or so large a divisor"
            elif not layouts_fit(plan, call, extents):
                causes[program] = "arrays with these strides or this alignment"
            else:
                try:
                    values, resident = all_symbols(program, call, extents, device)
                    checks = *guards.width_guards(plan), *guards.grid_guards(plan)
                    if not (failed := [each for each in checks if not each.holds(values)]):
                        bound, size_class = make_call(program, call, values, device, resident), met[program]
                        return Binding(program, bound, alone if size_class is None else size_class)
                except DoesNotFit as error:
                    refused = refused or error
                    continue
                sizes = ", ".join(f"{name} = {values[name]}" for name in _symbols_of(failed[:1]))
                causes[program] = f"{sizes}, as it needs {failed[0]}"
        if refused:
            raise refused
        name, advice = self.first.plan.name, "call the kernel once like this before saving it"
        raise ArgumentError(at_user(f"{name} ({self.first.place}) was not compiled for {causes[self.first]}; {advice}"))


def _symbols_of(checks: Any) -> list[str]:
    return list(dict.fromkeys(name for each in checks for name in symbols_in(each.left) + symbols_in(each.right)))


def _generality(program: Compiled) -> tuple[int, ...]:
    """A sort key, under which the compilation that assumes the most of its arguments comes first."""
    slots = program.plan.arguments + program.plan.results
    strides = sum(1 + isinstance(stride, str) for slot in slots for stride in slot.strides or ())
    return strides, -sum(slot.align for slot in slots), -sum(slot.divides for slot in slots)


class LoadedKernel(Runner):
    """A kernel from a file. It has all of a `Kernel` but `source`, `ir` and `reference`, and never compiles."""

    def __init__(self, contents: Contents) -> None:
        compilations, self._contents = _StoredCompilations(contents), contents
        slots = enumerate(compilations.first.plan.arguments)
        integers = {
            key for place, slot in slots if slot.shape is None and "int" in slot.dtype for key in (place, slot.name)
        }
        super().__init__(compilations, None, contents.packing, integers)
        self._defaults = contents.defaults

    def __reduce__(self) -> tuple[Any, ...]:
        return LoadedKernel, (self._contents,)

    @property
    def target(self) -> Target:
        """The description of the GPU that it was compiled for."""
        from redsched.target import Target

        return Target(**self._contents.target)

    def explain(self) -> str:
        """The schedule and why it was chosen, the bytes that it moves, its resources, and the floor on its time."""
        from redsched.driver import explanation

        return explanation.explain(self.plan, self.ptx, self.target)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes it to a file again."""
        kernel_file.write(path, self._contents)

    def _simulator(self, bound: Call, views: list[View], kernels: Any, seed: int) -> Executor:
        from redsched.simulator.launch import SimulatedExecutor

        return SimulatedExecutor(bound, views, kernels, seed)
