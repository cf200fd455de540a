"""How Inductor's generated code calls a region.

It does so directly, since PyTorch's dispatcher would double the host's work. Like Inductor's own kernels, a region may
write a result over an input that nothing needs afterwards, which keeps the peak of memory down. It also updates the
graph's inputs itself, such as the running statistics of a batch norm, which saves a launch for each.
"""

from __future__ import annotations

import hashlib
from typing import Any

import torch
from torch import fx
from torch._inductor import config, ir, lowering
from torch._inductor.graph import SubgraphLowering
from torch._inductor.virtualized import V

from redsched.torch.backend import call_sites, program
from redsched.torch.backend.nodes import placement, source_past_views, users_past_views, value_of

_WAY_INTO_PYTHON = "RAIIPyObject custom_op_wrapper;"  # as the C++ wrapper declares it


class _RegionCall(ir.FallbackKernel):
    """A call of the operator. With `site`, the keywords of a `CallSite`, it goes through one of those."""

    site: dict[str, Any] | None = None

    def codegen(self, wrapper: Any) -> None:
        if self.site is None:
            wrapper.add_import_once(f"from {program.__name__} import run as run_redsched_region")
            self.set_python_kernel_name("run_redsched_region")
        else:
            operands = [_operand(each)[1] for each in self.inputs]
            keywords = ", ".join(f"{key}={value}" for key, value in self.site.items())
            site = f"CallSite({self.constant_args[0]!r}, {operands}, {keywords})"
            name = f"redsched_region_{hashlib.sha256(site.encode()).hexdigest()[:16]}"  # equal sites share an object
            wrapper.add_import_once(f"from {call_sites.__name__} import CallSite")
            wrapper.add_import_once(f"{name} = {site}")
            self.set_python_kernel_name(f"{name}.run")
        super().codegen(wrapper)

    def codegen_args(self) -> list[str]:
        return super().codegen_args() if self.site is None else [_operand(each)[0] for each in self.inputs]


class _DispatchedCall(ir.FallbackKernel):
    """A call of the operator from Inductor's C++ or FX wrapper.

    The first loads its way into Python only once, at the first call that needs it, even if that is in one branch of
    `torch.cond`. So that is done here ahead of all the graph's code.
    """

    def codegen(self, wrapper: Any) -> None:
        lines = wrapper.lines
        if V.graph.cpp_wrapper and not V.graph.aot_mode and lines[:1] != [_WAY_INTO_PYTHON]:
            earlier = [line for line in lines if line != _WAY_INTO_PYTHON]
            lines[:], wrapper.custom_op_wrapper_loaded = [], False
            wrapper.load_custom_op_wrapper()
            lines += earlier
        super().codegen(wrapper)


def _operand(tensor: Any) -> tuple[str, tuple[Any, ...]]:
    """Returns the code for the buffer that holds a tensor, and the fields of its `Operand`."""
    is_view = isinstance(tensor, ir.ReinterpretView) and tensor.get_dtype() == tensor.data.get_dtype()
    buffer, offset = tensor, 0
    if is_view and tensor.data.get_layout().offset == 0:
        buffer, offset = tensor.data, int(tensor.get_layout().offset)
    return buffer.codegen_reference(), (
        tuple(map(int, tensor.get_size())),
        tuple(map(int, tensor.get_stride())),
        offset,
    )


def _has_fixed_layout(tensor: Any) -> bool:
    sizes = [*tensor.get_size(), *tensor.get_stride(), tensor.get_layout().offset]
    return not any(getattr(size, "free_symbols", None) for size in sizes)


def _other_readers(node: fx.Node, call: fx.Node) -> list[fx.Node]:
    """Returns what reads the node's memory, apart from one operand of the call."""
    source = source_past_views(node)
    is_once = sum(source_past_views(each) is source for each in call.args[1]) == 1
    return [user for user in users_past_views(source) if user is not call or not is_once]


def _spare_inputs(call: fx.Node, tensors: list[Any]) -> dict[str, tuple[int, ...]]:
    """Returns the operands that nothing reads later: products, which are "dead", and tensors "saved" for this pass."""
    if config.triton.cudagraphs or config.memory_planning:
        return {"dead": (), "saved": ()}
    dead, saved = list[int](), list[int]()
    for number, (node, tensor) in enumerate(zip(call.args[1], tensors)):
        source = source_past_views(node)
        buffer = V.graph.graph_inputs_original.get(tensor.get_name()) or V.graph.try_get_buffer(tensor.get_name())
        # Inductor lowers some operations to nothing, so a buffer may have readers under another node's name.
        is_dead = isinstance(buffer, ir.ExternKernelOut) and source in buffer.origins
        # In a subgraph, Inductor takes the inputs for donated that have the numbers of the outer graph's.
        is_saved = isinstance(buffer, ir.DonatedBuffer) and not isinstance(V.graph, SubgraphLowering)
        is_spare = (is_dead or (is_saved and source.op == "placeholder")) and not _other_readers(node, call)
        if is_spare and placement(source) == placement(call) and _is_whole(tensor, buffer):
            (dead if is_dead else saved).append(number)
            V.graph.never_reuse_buffers.add(tensor.get_name())  # Inductor does not know that it may live on
    return {"dead": tuple(dead), "saved": tuple(saved)}


def _is_whole(tensor: Any, buffer: Any) -> bool:
    """Whether a tensor fills its buffer. A result that took a part would keep all of it alive."""
    layout = buffer.get_layout()
    is_own = not isinstance(layout, ir.NonOwningLayout | ir.CommBufferLayout)
    return bool(is_own and tensor.get_layout().offset == 0 and tensor.get_numel() == layout.storage_size())


def _updated_inputs(call: fx.Node, tensors: list[Any]) -> dict[int, int]:
    """Maps each result that is only copied into an input of the graph, which only this call reads, to that operand."""
    updates = {}
    for number, (node, tensor) in enumerate(zip(call.args[1], tensors)):
        if node.op != "placeholder" or len(node.users) != 2 or not isinstance(tensor, ir.InputBuffer):
            continue
        if len(readers := _other_readers(node, call)) != 1:
            continue
        copy = readers[0]
        if placement(copy) != placement(call):
            continue
        if copy.target is not torch.ops.aten.copy_.default or copy.args[0] is not node:
            continue
        new, old = copy.args[1], value_of(node)
        if (
            new in call.users
            and len(new.users) == 1
            and (value_of(new).shape, value_of(new).dtype) == (old.shape, old.dtype)
        ):
            updates[new.args[1]] = number
    return updates


def _results(outputs: list[Any]) -> list[Any]:
    for each in outputs:
        each.skip_size_stride_alignment_checks = True  # they are allocated from the same description
    return [ir.TensorBox.create(each) for each in outputs]


def _lower(text: str, tensors: list[Any], sizes: list[Any], device: torch.device, numbers: list[Any]) -> list[Any]:
    if V.graph.cpp_wrapper or V.graph.fx_wrapper:
        shaped = lowering.empty([0, *sizes], dtype=torch.uint8, device=device)
        outputs = _DispatchedCall.create(program.dispatched, program.quoteless(text), tensors, shaped, numbers)
        return _results(outputs)[:-1]
    outputs = _RegionCall.create(program.fused, text, tensors, sizes, device, numbers)
    results, kernel, call = _results(outputs), outputs[0].inputs[0], V.graph.current_node
    if program.load(text).fixed and all(map(_has_fixed_layout, kernel.inputs)):
        kernel.site = {"dead": (), "saved": (), "updates": {}}
        if call.graph is V.graph.graph:  # a subgraph that is lowered in line does not show who else reads its inputs
            kernel.site = _spare_inputs(call, kernel.inputs) | {"updates": _updated_inputs(call, kernel.inputs)}
        for result, operand in kernel.site["updates"].items():
            layout = ir.NoneLayout(device=kernel.get_device())
            kernel.mutation_outputs.append(ir.MutationOutput(layout, kernel.inputs[operand], kernel))
            results[result] = V.graph.env[call.args[1][operand]]  # Inductor drops a copy of a tensor to itself
    return results


lowering.register_lowering(program.fused, type_promotion_kind=None)(_lower)
