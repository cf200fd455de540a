"""How Inductor's generated code calls a region: directly, since PyTorch's dispatcher would double the host's work."""

from __future__ import annotations

from typing import Any

from torch._inductor import ir, lowering
from torch._inductor.virtualized import V

from redsched.torch.backend import program

# The generated code can only name what it reaches from `torch`.
program.fused.overloadpacket.run = program.run


def _lower(*args: Any) -> list[Any]:
    outputs = ir.FallbackKernel.create(program.fused, *args)
    if not (V.graph.cpp_wrapper or V.graph.fx_wrapper):
        outputs[0].inputs[0].set_python_kernel_name("torch.ops.redsched.fused.run")
    return [ir.TensorBox.create(each) for each in outputs]


lowering.register_lowering(program.fused, type_promotion_kind=None)(_lower)
