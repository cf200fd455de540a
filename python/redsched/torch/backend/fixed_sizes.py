"""The kernels of a region whose sizes never change, and the quick way to launch them.

A fusion must recognise each call and check its arrays against each other. A compiled graph has already fixed the
shapes, and the results are always new, so only strides and alignment are left to look at.
"""

from __future__ import annotations

import itertools
import math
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
from redsched.runtime import devices
from redsched.runtime.arrays import HOST, PYTORCH
from redsched.runtime.layout import ALIGN, Layout
from redsched.runtime.shortcuts import WORKSPACE_ALIGN
from redsched.schedule.options import Schedule
from redsched.schedule.selection import Choice

Launch = Callable[[list[int], int], list[Tensor]]  # from the inputs' addresses and a stream, to the results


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

    def run(self, tensors: list[Tensor], device: torch.device) -> list[Tensor]:
        """Returns the results."""
        quick, ordinal = self._primitives, device.index
        if quick is None or ordinal is None or quick.current_device() != ordinal:
            return self._run_as_kernel(tensors, device)
        addresses, stream = list(map(Tensor.data_ptr, tensors)), quick.stream(ordinal)
        gpu = devices.for_stream(ordinal, stream)
        key = gpu, *map(Tensor.stride, tensors), *[each % ALIGN for each in addresses], *[t.dtype for t in tensors]
        if (launch := self._launches.get(key)) is None:
            launch = self._launches[key] = self._prepare(tensors, gpu)
        return launch(addresses, stream)

    def _kernel_for(self, tensors: list[Tensor], ordinal: int | None) -> Kernel:
        specs = [spec_of(each.shape, each.stride(), each.dtype, each.data_ptr()) for each in tensors]
        return self.kernel(specs, default_target(HOST if ordinal is None else ordinal))

    def _run_as_kernel(self, tensors: list[Tensor], device: torch.device) -> list[Tensor]:
        out = [torch.empty_strided(shape, steps, dtype=dtype, device=device) for shape, steps, dtype in self._results]
        self._kernel_for(tensors, tensors[0].device.index)(*(each.detach() for each in tensors), out=out)
        return out

    def _prepare(self, tensors: list[Tensor], gpu: devices.Device) -> Launch:
        assert self._primitives is not None
        empty, results = self._primitives.empty, self._results
        layouts = [PYTORCH.view(each).layout for each in tensors]
        layouts += [Layout(as_dtype(dtype), shape, strides, 0) for shape, strides, dtype in results]
        call = self._kernel_for(tensors, gpu.ordinal).variants.bind(layouts, False, gpu).call
        sizes = [round_up(max(1, each.span[1]), WORKSPACE_ALIGN) for each in call.layouts[len(layouts) :] if each]
        *offsets, total = itertools.accumulate(sizes, initial=0)

        def launch(addresses: list[int], stream: int) -> list[Tensor]:
            made = [empty(*result) for result in results]
            addresses += map(Tensor.data_ptr, made)
            if total:
                workspace = empty((total,), (1,), torch.uint8)
                addresses += map(workspace.data_ptr().__add__, offsets)
            call.launch(addresses, stream)
            return made

        return launch
