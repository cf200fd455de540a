"""The backend without Inductor's code generation, which takes seconds for each graph."""

from functorch.compile import make_boxed_func
from torch._inductor import config
from torch._inductor.compile_fx import compile_fx
from torch._inductor.fx_passes.post_grad import view_to_reshape

from redsched.torch.backend import inductor_settings, program

TAKE_ALL = {"redsched.take": "all"}


def without_inductor(graphs, options=None, rewrites=True):
    """A backend that decomposes, partitions and rewrites as the real one does, and runs what is left eagerly.

    It appends each forward and backward graph to `graphs`. With `rewrites=False`, redsched takes no part.
    """

    def finish(module, inputs, **how):
        view_to_reshape(module)
        if rewrites:
            config.post_grad_custom_pre_pass(module.graph)
        module.graph.lint()
        module.recompile()
        graphs.append(module.graph)
        return make_boxed_func(module)

    options = TAKE_ALL | (options or {}) if rewrites else options
    settings = (inductor_settings(options=options) if rewrites else options or {}) | {"fx_graph_cache": False}
    return lambda module, inputs: compile_fx(module, inputs, inner_compile=finish, config_patches=settings)


def programs(graph):
    """The text of each region in a graph."""
    return [node.args[0] for node in graph.nodes if node.target is program.fused]
