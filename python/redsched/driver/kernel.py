"""The kernel object: a compiled fusion, to run, to inspect and to save."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

from mlir import ir

from redsched.dialect.context import mlir_context
from redsched.dialect.lowered.tensor_ptx import TENSOR_MAP_DRIVER
from redsched.dialect.pretty import to_pretty
from redsched.driver.compiler import Program, configure, entry_function, keep_only
from redsched.driver.runner import Runner
from redsched.driver.variants import Variants
from redsched.errors import ArgumentError, DeviceError, at_user
from redsched.passes.differentiate import differentiate
from redsched.runtime import devices
from redsched.runtime.arrays import NUMPY, ArrayView
from redsched.runtime.devices import Device
from redsched.runtime.guards import solve_extents
from redsched.runtime.placement import device_for
from redsched.runtime.recognition import Dynamic
from redsched.runtime.shortcuts import Arrange, Packing, pack
from redsched.schedule.options import Schedule, as_schedule
from redsched.target import DEFAULT_CHIP, Target, as_target
from redsched.testing import reference
from redsched.text.parser import parse

LEAST_CAPABILITY = 80


def default_target(ordinal: int | None = None) -> Target:
    """Returns the description of a GPU. Without an ordinal it is that of the current one, or else of an H100."""
    return target_of(device_for([]) if ordinal is None else devices.for_stream(ordinal, 0))


def target_of(gpu: Device | None) -> Target:
    """Returns the description of a GPU, or of an H100 for the simulator."""
    if gpu is None:
        return Target.named(DEFAULT_CHIP)
    if gpu.capability < LEAST_CAPABILITY:
        needed = f"redsched needs sm_{LEAST_CAPABILITY} (an A100) or later"
        raise DeviceError(at_user(f"{gpu.name} is sm_{gpu.capability}, and {needed}; use PyTorch's own operations"))
    limits = gpu.sms, gpu.shared_per_block, gpu.max_cluster, gpu.threads_per_sm
    target = Target.of_device(gpu.capability, *limits, round(gpu.peak_bandwidth / 1e9))
    # The "a" of a chip only gives products their tensor copies and `wgmma`.
    return target if gpu.driver_version >= TENSOR_MAP_DRIVER else replace(target, chip=target.chip.removesuffix("a"))


def compile(
    source: str | bytes | ir.Module,
    target: Target | str | None = None,
    schedule: Schedule | str | None = None,
    *,
    entry: str | None = None,
) -> Kernel:
    """Compiles MLIR from any stage of the pipeline. `entry` picks one of several functions.

    Without `target`, the module's own `red.target` is used, or else the GPU present, or else "sm_90a".
    """
    with mlir_context():
        module = parse(source.operation.get_asm(enable_debug_info=True) if hasattr(source, "operation") else source)
        keep_only(module.operation, entry_function(module.operation, entry))
        settled = "red.target" in module.operation.attributes or "gpu.container_module" in module.operation.attributes
        chosen = as_target(target) if target is not None else None if settled else default_target()
        configure(module.operation, chosen, as_schedule(schedule))
        return Kernel(Program(module.operation))


class Kernel(Runner):
    """A compiled fusion. Call it with the fusion's arguments to run it."""

    variants: Variants
    derived: Any = None  # the kernels that autograd has made from this one, which are freed with it

    def __init__(
        self,
        program: Program,
        binder: Arrange | None = None,
        packing: Packing = None,
        dynamic: Dynamic = (),
        on_compile: Callable[[], None] = lambda: None,
    ) -> None:
        self._program, self._own_binder, count = program, binder, len(program.plan.results)
        packing = packing or ((None,) * count if count > 1 else None)
        super().__init__(Variants(program, on_compile), asdict(program.target), binder, packing, dynamic)

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernel, (self._program, self._own_binder, self._packing, self._calls.dynamic)

    @property
    def source(self) -> str:
        """The MLIR text that it was compiled from, with the locations of its ops."""
        return self._program.source

    def ir(self, after: str | None = None, *, pretty: bool = False) -> str:
        """Returns the MLIR text after the named pass, by default the input. `pretty` gives the custom form."""
        with mlir_context():
            text = str(self._program.module(after))
            return to_pretty(text) if pretty else text

    def reference(self, *args: Any, **kwargs: Any) -> Any:
        """Returns the results for NumPy arrays, computed by NumPy in float64."""
        values = self._binder(args, kwargs)
        arguments = self._views(values)
        if any(isinstance(argument, ArrayView) and argument.kind is not NUMPY for argument in arguments):
            raise ArgumentError(at_user("the reference evaluator takes NumPy arrays"))
        solve_extents(self.plan, list(self._measured(arguments)), self._program.place)
        with mlir_context():
            module = self._program.module(differentiate.name)  # the maths as written, in our own dialect
            return pack(reference.evaluate(entry_function(module.operation), values), self._packing)
