"""The kernels of a region whose sizes never change, and the quick way to launch them.

A fusion must recognise each call and check its arrays against each other. A compiled graph has already fixed the
shapes, and knows which inputs a result may overwrite, so only strides and alignment are left to look at.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from mlir import ir
from torch import Tensor

from redsched.dialect.context import mlir_context
from redsched.dialect.extents import round_up
from redsched.dialect.syntax import to_attribute
from redsched.dialect.target import Target
from redsched.driver.compiler import Program, entry_function, forecast, layout_attrs
from redsched.driver.kernel import Kernel, default_target
from redsched.dtypes import as_dtype
from redsched.frontend.arguments import Parameters
from redsched.frontend.spec import Spec
from redsched.frontend.tracing import Request, trace_function
from redsched.plan import Plan
from redsched.runtime import devices
from redsched.runtime.arrays import HOST, PYTORCH
from redsched.runtime.layout import ALIGN, Layout
from redsched.runtime.shortcuts import WORKSPACE_ALIGN
from redsched.schedule.options import Schedule
from redsched.schedule.selection import Choice

# From the inputs, their addresses and a stream, to the results.
Launch = Callable[[list[Tensor], list[int], int], list[Tensor]]
_dtype_of = operator.attrgetter("dtype")


def strides_in_order(shape: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    """Returns the strides of an array without gaps, whose dimensions lie in memory in that order."""
    return tuple(math.prod(shape[dim] for dim in order[order.index(own) + 1 :]) for own in range(len(shape)))


def spec_of(shape: Sequence[int], strides: Sequence[int], dtype: Any, address: int = 0) -> Spec:
    """Returns the description of just such an array, with its strides compiled in."""
    is_dense = Layout(as_dtype(dtype), tuple(shape), tuple(strides), 0).is_dense
    exact = [stride if size > 1 else 0 for size, stride in zip(shape, strides)]
    return Spec(shape, dtype, None if is_dense else exact, math.gcd(ALIGN, address))


class FixedSizes:
    """`body` traces the region. Each of its results has a shape, an order of dimensions in memory, and a type."""

    def __init__(self, body: Callable[..., Any], results: Sequence[tuple[tuple[int, ...], list[int], str]]) -> None:
        self._parameters = Parameters(body, (), (), ())
        self._results = [
            (shape, strides_in_order(shape, order), getattr(torch, name)) for shape, order, name in results
        ]
        self._forecasts: dict[Hashable, list[Choice]] = {}
        self._kernels: dict[Hashable, Kernel] = {}
        self._launches: dict[Hashable, Launch] = {}
        self._primitives = PYTORCH.shortcuts(0)

    def _module(self, arguments: Sequence[Any], target: Target) -> ir.Module:
        request = Request(self._parameters.read(tuple(arguments), {}), target, Schedule())
        module = trace_function(self._parameters, request).module
        with mlir_context():
            layouts = [layout_attrs(spec_of(*result).requirement) for result in self._results]
            entry_function(module.operation).attributes["res_attrs"] = to_attribute(layouts)
        return module

    def forecast(self, arguments: Sequence[Any], target: Target) -> list[Choice]:
        """Returns the schedule and the estimate of each kernel, for arguments whose arrays are given as specs."""
        if (key := (*arguments, target)) not in self._forecasts:
            self._forecasts[key] = forecast(self._module(arguments, target))
        return self._forecasts[key]

    def kernel(self, specs: Sequence[Spec], target: Target) -> Kernel:
        """Returns the compilation for such inputs."""
        if (key := (*specs, target)) not in self._kernels:
            self._kernels[key] = Kernel(Program(self._module(specs, target).operation))
        return self._kernels[key]

    def run(self, tensors: list[Tensor], device: torch.device, spare: tuple[int, ...] = ()) -> list[Tensor]:
        """Returns the results. They may take the memory of the inputs whose numbers are in `spare`."""
        quick, ordinal = self._primitives, device.index
        if quick is None or ordinal is None or quick.current_device() != ordinal:
            return self._run_as_kernel(tensors, device, spare)
        addresses, stream = list(map(Tensor.data_ptr, tensors)), quick.stream(ordinal)
        gpu = devices.for_stream(ordinal, stream)
        misaligned = functools.reduce(operator.or_, addresses) % ALIGN and tuple(each % ALIGN for each in addresses)
        key = gpu, spare, misaligned, *map(Tensor.stride, tensors), *map(_dtype_of, tensors)
        if (launch := self._launches.get(key)) is None:
            launch = self._launches[key] = self._prepare(tensors, gpu, spare)
        return launch(tensors, addresses, stream)

    def _kernel_for(self, tensors: list[Tensor]) -> Kernel:
        specs = [spec_of(each.shape, each.stride(), each.dtype, each.data_ptr()) for each in tensors]
        ordinal = tensors[0].device.index
        return self.kernel(specs, default_target(HOST if ordinal is None else ordinal))

    def _homes(self, plan: Plan, tensors: list[Tensor], spare: tuple[int, ...]) -> list[int | None]:
        """Returns, for each result, the spare input that it can overwrite, if there is one."""
        homes: list[int | None] = []
        for slot, result in zip(plan.results, self._results):
            free = [n for n in spare if n in slot.in_place and n not in homes and not tensors[n].data_ptr() % ALIGN]
            homes.append(
                next((n for n in free if (tensors[n].shape, tensors[n].stride(), tensors[n].dtype) == result), None)
            )
        return homes

    def _run_as_kernel(self, tensors: list[Tensor], device: torch.device, spare: tuple[int, ...]) -> list[Tensor]:
        kernel, tensors = self._kernel_for(tensors), [each.detach() for each in tensors]
        out = [
            torch.empty_strided(shape, strides, dtype=dtype, device=device) if home is None else tensors[home]
            for home, (shape, strides, dtype) in zip(self._homes(kernel.plan, tensors, spare), self._results)
        ]
        kernel(*tensors, out=out)
        return out

    def _prepare(self, tensors: list[Tensor], gpu: devices.Device, spare: tuple[int, ...]) -> Launch:
        assert self._primitives is not None
        layouts = [PYTORCH.view(each).layout for each in tensors]
        layouts += [Layout(as_dtype(dtype), shape, strides, 0) for shape, strides, dtype in self._results]
        call = self._kernel_for(tensors).variants.bind(layouts, False, gpu).call
        empty, results = self._primitives.empty, list(zip(self._homes(call.plan, tensors, spare), self._results))
        sizes = [round_up(max(1, each.span[1]), WORKSPACE_ALIGN) for each in call.layouts[len(layouts) :] if each]
        *offsets, total = itertools.accumulate(sizes, initial=0)

        def launch(tensors: list[Tensor], addresses: list[int], stream: int) -> list[Tensor]:
            made = [empty(*result) if home is None else tensors[home].detach() for home, result in results]
            addresses += map(Tensor.data_ptr, made)
            if total:
                workspace = empty((total,), (1,), torch.uint8)
                addresses += map(workspace.data_ptr().__add__, offsets)
            call.launch(addresses, stream)
            return made

        return launch
