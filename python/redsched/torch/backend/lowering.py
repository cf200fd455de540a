"""How Inductor's generated code calls a region.

It does so directly, since PyTorch's dispatcher would double the host's work. Like Inductor's own kernels, a region may
write a result over an input that nothing needs afterwards, which keeps the peak of memory down.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx
from torch._inductor import config, ir, lowering
from torch._inductor.virtualized import V

from redsched.torch.backend import program
from redsched.torch.backend.nodes import source_past_views, users_past_views


@functools.cache
def _direct(dead: tuple[int, ...], saved: tuple[int, ...]) -> Callable[..., list[Tensor]]:
    """Returns the operator as a function. It may overwrite the `dead` inputs, and `saved` ones without a view."""

    def call(text: str, tensors: list[Tensor], sizes: list[int], device: torch.device, numbers: list[Any]) -> Any:
        spare = dead + tuple(number for number in saved if _is_alone(tensors[number])) if saved else dead
        return program.load(text).run(tensors, sizes, numbers, device, spare)

    return call


def _is_alone(tensor: Tensor) -> bool:
    """Whether no other tensor has its memory. The two references are its own and the storage object's."""
    storage = tensor.untyped_storage()
    return bool(torch._C._storage_Use_Count(storage._cdata) == 2)


def _is_read_only_here(node: fx.Node, call: fx.Node) -> bool:
    """Whether nothing reads the node's memory but one operand of the call."""
    source = source_past_views(node)
    is_once = sum(source_past_views(each) is source for each in call.args[1]) == 1
    return is_once and all(user is call for user in users_past_views(source))


def _spare_inputs(call: fx.Node, tensors: list[Any]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Returns the numbers of the matrix products, and of the tensors saved for this backward pass, that end here."""
    dead, saved = list[int](), list[int]()
    for number, (node, tensor) in enumerate(zip(call.args[1], tensors)):
        if config.triton.cudagraphs or config.memory_planning or not _is_read_only_here(node, call):
            continue
        buffer = V.graph.graph_inputs_original.get(tensor.get_name()) or V.graph.try_get_buffer(tensor.get_name())
        if isinstance(buffer, ir.DonatedBuffer | ir.ExternKernelOut):
            (saved if isinstance(buffer, ir.DonatedBuffer) else dead).append(number)
            V.graph.never_reuse_buffers.add(tensor.get_name())  # Inductor does not know that it may live on
    return tuple(dead), tuple(saved)


def _lower(*args: Any) -> list[Any]:
    outputs = ir.FallbackKernel.create(program.fused, *args)
    if not (V.graph.cpp_wrapper or V.graph.fx_wrapper):
        kernel = outputs[0].inputs[0]
        kernel.set_python_kernel_name(
            f"torch.ops.redsched.fused.direct{_spare_inputs(V.graph.current_node, kernel.inputs)}"
        )
    return [ir.TensorBox.create(each) for each in outputs]


program.fused.overloadpacket.direct = _direct  # the generated code can only name what it reaches from `torch`
lowering.register_lowering(program.fused, type_promotion_kind=None)(_lower)
