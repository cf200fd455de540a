"""`patch` and `unpatch`: redsched's norms and loss in a model from transformers.

A module keeps its class and its parameters, and only gets another `forward`. So what is saved does not change.
"""

from __future__ import annotations

import functools
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

import redsched as rs
from redsched.errors import at_user, warn_user
from redsched.ops.checks import wide
from redsched.torch import library
from redsched.torch.linear_losses import linear_cross_entropy
from redsched.torch.losses import cross_entropy
from redsched.torch.norms import layer_norm

_LLAMA_LIKE, _GEMMA_LIKE = ("Llama", "Mistral", "Qwen2", "Qwen3", "Phi3"), ("Gemma2", "Gemma3")
_LANGUAGE_MODELS = {"GPT2LMHeadModel", *(f"{family}ForCausalLM" for family in _LLAMA_LIKE + _GEMMA_LIKE)}


@rs.fusion
def _rounded_then_scaled(x: Any, weight: Any, eps: float) -> Any:
    return weight * rs.ops.rms_norm(x, None, eps)[0]


@rs.fusion
def _scaled_then_rounded(x: Any, weight: Any, eps: float) -> Any:
    return rs.ops.rms_norm(x, 1 + wide(weight), eps)[0]


def _forward(function: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a replacement. Under this name, a pickled model comes back with its class's own method."""
    function.__name__, function.replaces_forward = "forward", True  # type: ignore[attr-defined]
    return function


@_forward
def _llama_norm(self: Any, hidden_states: Tensor) -> Any:
    if not library.takes(hidden_states, self.weight):
        return type(self).forward(self, hidden_states)
    return _rounded_then_scaled(hidden_states, self.weight, float(self.variance_epsilon))


@_forward
def _gemma_norm(self: Any, x: Tensor) -> Any:
    if not library.takes(x, self.weight):
        return type(self).forward(self, x)
    return _scaled_then_rounded(x, self.weight, float(self.eps))


@_forward
def _layer_norm(self: Any, input: Tensor) -> Any:
    return layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


_NORMS = {f"{family}RMSNorm": _llama_norm for family in _LLAMA_LIKE}
_NORMS |= {f"{family}RMSNorm": _gemma_norm for family in _GEMMA_LIKE}


def _loss_arguments(
    labels: Tensor,
    device: torch.device,
    num_items_in_batch: Any = None,
    ignore_index: int = -100,
    shift_labels: Tensor | None = None,
    **unused: Any,
) -> dict[str, Any]:
    """Returns the arguments of `cross_entropy` for the keywords of transformers' loss. Each token predicts the next."""
    if shift_labels is None:
        shift_labels = functional.pad(labels[..., 1:], (0, 1), value=ignore_index)
    reduction = {} if num_items_in_batch is None else {"reduction": "sum", "divisor": num_items_in_batch}
    return {
        "target": shift_labels.reshape(-1).to(device),
        "ignore_index": ignore_index,
        "dtype": torch.float32,
    } | reduction


def causal_loss(logits: Tensor, labels: Tensor, vocab_size: int, *args: Any, **kwargs: Any) -> Tensor:
    """Stands in for transformers' loss of a language model, and makes no float32 copy of the logits."""
    return cross_entropy(logits.reshape(-1, vocab_size), **_loss_arguments(labels, logits.device, *args, **kwargs))


@functools.cache
def _forward_with_fused_head(cls: Any) -> Callable[..., Any]:
    signature = inspect.signature(cls.forward)
    names = [name for name, each in signature.parameters.items() if each.kind is each.POSITIONAL_OR_KEYWORD][1:]
    outputs_module = sys.modules["transformers.modeling_outputs"]
    output_class = getattr(
        outputs_module, f"CausalLMOutputWith{'CrossAttentions' if 'GPT2' in cls.__name__ else 'Past'}"
    )

    @_forward
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        given, head = dict(zip(names, args)) | kwargs, self.lm_head
        labels, kept = given.pop("labels", None), given.pop("logits_to_keep", 0)
        trains = labels is not None and self.training and torch.is_grad_enabled()
        if not (trains and isinstance(kept, int) and not kept and self.loss_function is causal_loss and _is_bare(head)):
            return cls.forward(self, *args, **kwargs)
        as_dict = given.pop("return_dict", None)
        outputs = dict(self.base_model(**given, return_dict=True))
        hidden = outputs.pop("last_hidden_state").flatten(0, -2)
        softcap = self.config.final_logit_softcapping if cls.__name__.startswith(_GEMMA_LIKE) else None
        arguments = _loss_arguments(labels, hidden.device, **given)
        loss = linear_cross_entropy(hidden, head.weight, bias=head.bias, softcap=softcap, **arguments)
        result = output_class(loss=loss, **outputs)
        return result if (self.config.return_dict if as_dict is None else as_dict) else result.to_tuple()

    forward.__signature__ = signature  # type: ignore[attr-defined]  # the Trainer and `generate` read it
    return forward


def _is_bare(head: nn.Module) -> bool:
    """Whether calling the layer is only `F.linear` of its parameters: there is no adapter, quantisation or hook."""
    hooks = head._forward_hooks, head._forward_pre_hooks, head._backward_hooks, head._backward_pre_hooks
    return type(head) is nn.Linear and "forward" not in vars(head) and not any(hooks) and library.is_plain(head.weight)


def _name_in_transformers(module: nn.Module) -> str | None:
    """Returns the name of the module's class, unless that is someone else's, who may have changed its maths."""
    return type(module).__name__ if type(module).__module__.startswith("transformers.models.") else None


def _is_swapped(module: nn.Module) -> bool:
    return getattr(vars(module).get("forward"), "replaces_forward", False)


def _swap(module: nn.Module, forward: Callable[..., Any]) -> bool:
    """Gives a module another forward, unless something else has already done so. Returns whether it has ours."""
    if "forward" not in vars(module) or vars(module)["forward"] == types.MethodType(type(module).forward, module):
        module.forward = types.MethodType(forward, module)
    return _is_swapped(module)


def patch(model: nn.Module, fuse_head: bool = True) -> list[str]:
    """Swaps the norms and the loss of a Llama, Mistral, Qwen2, Qwen3, Gemma 2, Gemma 3, Phi-3 or GPT-2, in place.

    With `fuse_head`, a training step that is given labels never holds all the logits, and returns None for them.
    Returns the names of what it swapped. A warning names the norms and the loss that it does not recognise.
    """
    if not isinstance(model, nn.Module):
        raise rs.ArgumentError(at_user(f"patch takes a torch.nn.Module, not a {type(model).__name__}"))
    unpatch(model)
    bodies = [module for module in model.modules() if _name_in_transformers(module) == "GPT2Model"]
    layer_norms = {module for body in bodies for module in body.modules() if type(module) is nn.LayerNorm}
    swapped, left, has_loss = list[str](), list[str](), False
    for name, module in model.named_modules():
        kind, prefix = _name_in_transformers(module), f"{name}." if name else ""
        if forward := _layer_norm if module in layer_norms else _NORMS.get(kind or ""):
            (swapped if _swap(module, forward) else left).append(name)
        elif "Norm" in type(module).__name__ and not any(module.children()):
            left.append(name)
        elif kind in _LANGUAGE_MODELS and "_loss_function" not in vars(module):
            module.loss_function, has_loss = causal_loss, True
            swapped.append(f"{prefix}loss_function")
            if fuse_head:
                is_fused = _is_bare(module.lm_head) and _swap(module, _forward_with_fused_head(module.__class__))
                (swapped if is_fused else left).append(f"{prefix}lm_head")
    if left := left + ["the loss"] * (not has_loss):
        shown = ", ".join(left if len(left) <= 6 else [*left[:4], f"{len(left) - 5} more", left[-1]])
        warn_user(
            f"redsched does not recognise, and leaves alone, these parts of {type(model).__name__}: {shown}",
            UserWarning,
        )
    return swapped


def unpatch(model: nn.Module) -> None:
    """Gives a model its own norms and loss back."""
    for module in model.modules():
        if _is_swapped(module):
            del module.forward
        if vars(module).get("_loss_function") is causal_loss:
            del module._loss_function
