"""Inductor's own code for one region, compiled apart from the graph so that it can be timed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch._inductor import config
from torch._inductor.debug import DebugContext
from torch._inductor.fx_passes.post_grad import post_grad_passes, view_to_reshape
from torch._inductor.graph import GraphLowering
from torch._inductor.virtualized import V
from torch.fx.experimental.proxy_tensor import make_fx

from redsched.torch.backend.program import RegionProgram

# The passes of the graph, redsched's among them, have run already. The rest is for whole graphs.
_SETTINGS = {
    "post_grad_custom_pre_pass": None,
    "post_grad_custom_post_pass": None,
    "cpp_wrapper": False,
    "fx_wrapper": False,
    "graph_partition": False,
    "triton.cudagraphs": False,
}


def compile_with_inductor(
    program: RegionProgram, tensors: list[Tensor], sizes: list[int], numbers: list[Any]
) -> Callable[[], list[Tensor]]:
    """Returns a call that computes the region's results from these tensors, with the strides that the region gives.

    Indices are clamped, since one that is computed from made-up data may be out of range, and the assertion for that
    would end the process's use of the GPU.
    """
    device = tensors[0].device

    def steps(*inputs: Tensor) -> list[Tensor]:
        return program.run_steps(list(inputs), sizes, numbers, device, clamps_indices=True)

    module = make_fx(steps, tracing_mode="fake")(*tensors)
    examples = [node.meta["val"] for node in module.graph.find_nodes(op="placeholder")]
    mode, output = examples[0].fake_mode, module.graph.output_node()
    output.meta["user_visible_output_idxs"] = list(range(len(program.outputs)))
    output.meta["original_output_strides"] = [strides for _, strides, _ in program.result_layouts(sizes)]
    with config.patch(_SETTINGS), V.set_fake_mode(mode), DebugContext():
        view_to_reshape(module)
        post_grad_passes(module, is_inference=True)
        graph = GraphLowering(module, examples, shape_env=mode.shape_env, is_inference=True)
        with V.set_graph_handler(graph), V.set_extern_kernel_nodes([]):
            graph.run(*examples)
            code = graph.compile_to_module()
    return lambda: list(code.call(list(tensors)))
