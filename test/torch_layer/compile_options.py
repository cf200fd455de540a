"""The options that a random program is compiled with."""

import random
from typing import NamedTuple

import torch
from torch._inductor import config, custom_graph_pass


class Option(NamedTuple):
    share: float  # of the programs that have it
    inductor: dict | None = None
    autograd: dict | None = None  # changes to torch._functorch.config
    needs_inductor: bool = True  # whether it means nothing unless Inductor generates code


DEFAULT_CHOICE, NO_GRADIENTS, USER_PASSES = "default choice of regions", "no gradients", "user passes"
NO_DONATION, CUDA_GRAPHS, BUDGET_0 = "donated_buffer off", "CUDA graphs", "activation_memory_budget 0"
SLOW = "cpp_wrapper"
OPTIONS = {
    DEFAULT_CHOICE: Option(0.3),
    NO_GRADIENTS: Option(0.15, needs_inductor=False),
    SLOW: Option(0.015, {"cpp_wrapper": True}),
    "fx_wrapper": Option(0.025, {"fx_wrapper": True}),
    CUDA_GRAPHS: Option(0.1, {"triton.cudagraphs": True}),
    "emulate_precision_casts": Option(0.1, {"emulate_precision_casts": True}, needs_inductor=False),
    "fallback_random": Option(0.05, {"fallback_random": True}, needs_inductor=False),
    "align_random_eager": Option(0.05, {"align_random_eager": True}),
    "memory_planning": Option(0.03, {"memory_planning": True}),
    "pattern_matcher off": Option(0.03, {"pattern_matcher": False}),
    "batch fusion": Option(
        0.04, {"post_grad_fusion_options": {f"batch_aten_{op}": {} for op in ("add", "mul", "sub")}}
    ),
    BUDGET_0: Option(0.04, autograd={"activation_memory_budget": 0.0}, needs_inductor=False),
    "activation_memory_budget 0.5": Option(0.06, autograd={"activation_memory_budget": 0.5}, needs_inductor=False),
    NO_DONATION: Option(0.07, autograd={"donated_buffer": False}),
    USER_PASSES: Option(0.08),
}
# An ingredient, and the option that it often gets, because the two go wrong together.
COMPANIONS = {"dropout": BUDGET_0, "saved products": NO_DONATION, "masked rows": DEFAULT_CHOICE}


def draw_options(seed):
    """The names of a program's options. Those that this version of PyTorch lacks are left out."""
    draw, known = random.Random(f"options {seed}"), config.get_config_copy().keys()
    drawn = [name for name, option in OPTIONS.items() if draw.random() < option.share]
    names = [name for name in drawn if (OPTIONS[name].inductor or {}).keys() <= known]
    return [name for name in names if name != "fx_wrapper" or SLOW not in names]


def inductor_options(names, passes_run):
    """What `torch.compile` gets as `options`. The user's passes add their names to the set `passes_run`."""
    options = {key: value for name in names for key, value in (OPTIONS[name].inductor or {}).items()}
    return options | ({hook: _user_pass(hook, passes_run) for hook in HOOKS} if USER_PASSES in names else {})


def autograd_settings(names):
    """A context in which to compile and run the program."""
    settings = {key: value for name in names for key, value in (OPTIONS[name].autograd or {}).items()}
    return torch._functorch.config.patch(settings)


HOOKS = ("joint_custom_pre_pass", "joint_custom_post_pass", "post_grad_custom_pre_pass", "post_grad_custom_post_pass")


def _user_pass(hook, passes_run):
    aware = getattr(custom_graph_pass, "CustomInferenceAwareGraphPass", None)

    class Pass(aware if aware and hook == "post_grad_custom_pre_pass" else custom_graph_pass.CustomGraphPass):
        def __call__(self, graph, is_inference=None):
            assert (is_inference is not None) == bool(aware and isinstance(self, aware))
            graph.lint()
            passes_run.add(hook)

        def uuid(self):
            return None  # a graph from Inductor's cache would not run it

    return Pass()
