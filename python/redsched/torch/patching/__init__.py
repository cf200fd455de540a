"""`patch` and `unpatch`: redsched's kernels in a model, wherever a part of it is found to compute the same.

A module keeps its class and its parameters, and only gets other methods. So what is saved does not change. Each call
checks that the module's code and settings are still those that were recognised, and otherwise runs what is there.
"""

from __future__ import annotations

from torch import nn

import redsched as rs
from redsched.errors import at_user, warn_user
from redsched.torch.patching import gates, heads, methods, norms, rotations


def patch(model: nn.Module, fuse_head: bool = True) -> list[str]:
    """Swaps a model's norms, rotary embeddings, gated activations and loss in place, by what they compute.

    With `fuse_head`, a training step that is given labels never holds all the logits, and returns None for them.
    Returns the names of what it swapped. A warning names the parts of those kinds that it leaves alone.
    """
    if not isinstance(model, nn.Module):
        raise rs.ArgumentError(at_user(f"patch takes a torch.nn.Module, not a {type(model).__name__}"))
    unpatch(model)
    swapped, left, has_head = list[str](), list[str](), False
    for name, module in model.named_modules():
        prefix, cls = f"{name}." if name else "", type(module)
        if path := heads.path_of_head(module):
            has_head = True
            if heads.uses_loss_function(module):
                (swapped if heads.swap_loss(module) else left).append(f"{prefix}loss_function")
            if fuse_head:
                (swapped if heads.swap_head(module, path) else left).append(prefix + ".".join(path))
        elif norms.swap(module) or gates.swap(module) or rotations.swap(module):
            swapped.append(name)
        elif _seems_of_a_kind(module, cls):
            left.append(name)
    left = list(dict.fromkeys(left if has_head else [*left, "the loss"]))
    if left:
        shown = ", ".join(left if len(left) <= 6 else [*left[:4], f"{len(left) - 5} more", left[-1]])
        warn_user(
            f"redsched does not recognise, and leaves alone, these parts of {type(model).__name__}: {shown}",
            UserWarning,
        )
    return list(dict.fromkeys(swapped))


def _seems_of_a_kind(module: nn.Module, cls: type[nn.Module]) -> bool:
    """Whether a user would expect a module to be swapped. Names decide only what is reported."""
    is_norm = "Norm" in cls.__name__ and not any(module.children())
    has_gate = hasattr(cls, gates.OF_EXPERTS) or not {"gate_proj", "gate_up_proj"}.isdisjoint(module._modules)
    return is_norm or has_gate or bool(rotations.candidates(cls.forward))


def unpatch(model: nn.Module) -> None:
    """Gives a model its own code back. Whatever has wrapped it since, such as Accelerate's hooks, stays."""
    for module in model.modules():
        for name in [name for name in vars(module) if name.startswith("_redsched_")]:
            del vars(module)[name]
        methods.detach(module, "forward", "_call_impl", "_loss_function", gates.OF_EXPERTS)
