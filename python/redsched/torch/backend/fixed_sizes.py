"""The kernels of a region whose sizes never change, which have those sizes and the strides compiled in."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from mlir import ir
from torch import Tensor

from redsched.dialect.context import mlir_context
from redsched.dialect.syntax import to_attribute
from redsched.driver.compiler import Program, entry_function, forecast, layout_attrs, outlined
from redsched.driver.kernel import Kernel, default_target
from redsched.dtypes import as_dtype
from redsched.frontend import modes
from redsched.frontend.arguments import FusionParameters
from redsched.frontend.spec import Spec
from redsched.frontend.tracing import TraceRequest, trace_function
from redsched.plan import Plan
from redsched.runtime.layout import ALIGN, Layout
from redsched.runtime.table import Table
from redsched.schedule.options import Schedule
from redsched.schedule.selection import Choice
from redsched.target import Target
from redsched.tuning.shortlist import Choices, Shortlist, impose, shortlist

_MOST_LAYOUTS = 64  # of its inputs, for which a region keeps kernels


ResultLayout = tuple[tuple[int, ...], tuple[int, ...], torch.dtype]  # a shape, its strides and a type
Tuned = tuple[str, list[Choices]]  # the `setting` in which the kernels were timed, and the schedule of each


def strides_in_order(shape: Sequence[int], order: Sequence[int], padding: int = 0) -> tuple[int, ...]:
    """Returns the strides of an array whose dimensions lie in memory in that order.

    Its only gaps are the `padding` elements after each innermost line.
    """
    extents = [size + padding if dim == order[-1] else size for dim, size in enumerate(shape)]
    return tuple(math.prod(extents[dim] for dim in order[order.index(own) + 1 :]) for own in range(len(shape)))


def setting(specs: Sequence[Spec], target: Target) -> str:
    """Returns a digest of the inputs' layouts and the card. A timed schedule may not even be legal for others."""
    return hashlib.sha256(repr((list(specs), target)).encode()).hexdigest()[:16]


def spec_of(shape: Sequence[int], strides: Sequence[int], dtype: Any, address: int = 0) -> Spec:
    """Returns the description of just such an array, with its strides compiled in."""
    is_dense = Layout(as_dtype(dtype), tuple(shape), tuple(strides), 0).is_dense
    exact = [stride if size > 1 else 0 for size, stride in zip(shape, strides)]
    return Spec(shape, dtype, None if is_dense else exact, math.gcd(ALIGN, address))


class FixedSizes:
    """`body` traces the region that has this `text`."""

    def __init__(self, text: str, body: Callable[..., Any], results: list[ResultLayout], tuned: Tuned | None) -> None:
        self._text = text
        self._parameters, self.results, self._tuned = FusionParameters(body, (), (), ()), results, tuned
        self._forecasts, self._kernels = (
            Table[Hashable, list[Choice]](_MOST_LAYOUTS),
            Table[Hashable, Kernel](_MOST_LAYOUTS),
        )

    def _module(self, arguments: Sequence[Any], target: Target) -> ir.Module:
        request = TraceRequest(self._parameters.read(tuple(arguments), {}), target, Schedule(), reads_outside=False)
        module = trace_function(self._parameters, request)[0]
        with mlir_context():
            layouts = [layout_attrs(spec_of(*result).requirement) for result in self.results]
            entry_function(module.operation).attributes["res_attrs"] = to_attribute(layouts)
        return module

    def forecast(self, arguments: Sequence[Any], target: Target) -> list[Choice]:
        """Returns the schedule and the estimate of each kernel, for arguments whose arrays are given as specs."""
        return self._forecasts.obtain((*arguments, target), lambda: forecast(self._module(arguments, target)))

    def kernel(self, specs: Sequence[Spec], target: Target) -> Kernel:
        """Returns the compilation for such inputs."""
        return self._kernels.obtain((*specs, target), lambda: self._compile(specs, target))

    def _compile(self, specs: Sequence[Spec], target: Target) -> Kernel:
        def make_module() -> ir.Module:
            module = self._module(specs, target)
            if self._tuned and self._tuned[0] == setting(specs, target):
                impose(module := outlined(module), self._tuned[1])
            return module

        description = repr(
            (self._text, self.results, list(specs), target, modes.is_batch_invariant(), torch.__version__)
        )
        return Kernel(Program.described(description, make_module))

    def shortlist(self, specs: Sequence[Spec], target: Target, count: int) -> Shortlist:
        """Returns the kernels' schedules for such inputs, and at most `count` changes that are worth timing."""
        return shortlist(outlined(self._module(specs, target)), count)

    def kernel_for(self, tensors: list[Tensor]) -> Kernel:
        specs = [spec_of(each.shape, each.stride(), each.dtype, each.data_ptr()) for each in tensors]
        return self.kernel(specs, default_target(tensors[0].device.index))

    def can_overwrite(self, plan: Plan, result: int, tensors: list[Tensor], number: int) -> bool:
        """Whether the kernels may write that result over the input with that number."""
        tensor = tensors[number]
        is_alike = (tensor.shape, tensor.stride(), tensor.dtype) == self.results[result]
        return is_alike and number in plan.results[result].in_place and not tensor.data_ptr() % ALIGN

    def homes(self, plan: Plan, tensors: list[Tensor], spare: tuple[int, ...]) -> list[int | None]:
        """Returns, for each result, the spare input that it can overwrite, if there is one."""
        homes: list[int | None] = []
        for result in range(len(self.results)):
            free = (n for n in spare if n not in homes and self.can_overwrite(plan, result, tensors, n))
            homes.append(next(free, None))
        return homes

    def run(self, tensors: list[Tensor], device: torch.device, spare: tuple[int, ...] = ()) -> list[Tensor]:
        """Returns the results. They may take the memory of the inputs whose numbers are in `spare`."""
        kernel, tensors = self.kernel_for(tensors), [each.detach() for each in tensors]
        out = [
            torch.empty_strided(shape, strides, dtype=dtype, device=device) if home is None else tensors[home]
            for home, (shape, strides, dtype) in zip(self.homes(kernel.plan, tensors, spare), self.results)
        ]
        kernel(*tensors, out=out)
        return out
