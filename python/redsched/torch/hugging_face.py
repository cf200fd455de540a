"""`patch` and `unpatch`: redsched's norms and loss in a model from transformers.

A module keeps its class and its parameters, and only gets another `forward`. So what is saved does not change. Each
call checks that what it stands in for is still the library's own code, and otherwise runs what is there.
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
from redsched.torch import library, methods
from redsched.torch.linear_losses import linear_cross_entropy
from redsched.torch.losses import cross_entropy
from redsched.torch.norms import layer_norm
from redsched.torch.stock import has_hooks, is_bare_linear, is_stock

_LLAMA_LIKE, _GEMMA_LIKE = ("Llama", "Mistral", "Qwen2", "Qwen3", "Phi3"), ("Gemma2", "Gemma3")
_LANGUAGE_MODELS = {"GPT2LMHeadModel", *(f"{family}ForCausalLM" for family in _LLAMA_LIKE + _GEMMA_LIKE)}
_LOSSES = "transformers.loss.loss_utils"
_IS_PATCHED = "_is_patched_by_redsched"  # without this attribute, a replacement that something still calls does nothing


@rs.fusion
def _rounded_then_scaled(x: Any, weight: Any, eps: float) -> Any:
    return weight * rs.ops.rms_norm(x, None, eps)[0]


@rs.fusion
def _scaled_then_rounded(x: Any, weight: Any, eps: float) -> Any:
    return rs.ops.rms_norm(x, 1 + wide(weight), eps)[0]


def _llama_norm(self: Any, hidden_states: Tensor) -> Any:
    if not library.takes(hidden_states, self.weight):
        return type(self).forward(self, hidden_states)
    return _rounded_then_scaled(hidden_states, self.weight, float(self.variance_epsilon))


def _gemma_norm(self: Any, x: Tensor) -> Any:
    if not library.takes(x, self.weight):
        return type(self).forward(self, x)
    return _scaled_then_rounded(x, self.weight, float(self.eps))


def _layer_norm(self: Any, input: Tensor) -> Any:
    return layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


_NORMS: dict[str, Callable[..., Any]] = {f"{family}RMSNorm": _llama_norm for family in _LLAMA_LIKE}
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


def _shaped_as_quotient(loss: Tensor, arguments: dict[str, Any]) -> Tensor:
    """Under DataParallel, the number of items has axes of length 1, and transformers' loss gets them too."""
    divisor = arguments.get("divisor")
    return loss.view(divisor.shape) if isinstance(divisor, Tensor) and divisor.dim() else loss


def causal_loss(logits: Tensor, labels: Tensor, vocab_size: int, *args: Any, **kwargs: Any) -> Tensor:
    """Stands in for transformers' loss of a language model, and makes no float32 copy of the logits."""
    arguments = _loss_arguments(labels, logits.device, *args, **kwargs)
    return _shaped_as_quotient(cross_entropy(logits.reshape(-1, vocab_size), **arguments), arguments)


def _chosen_loss(model: Any) -> Any:
    """Returns the loss that the model would use unpatched, or `causal_loss` if that is transformers' usual one."""
    losses, name = sys.modules["transformers.modeling_utils"].LOSS_MAPPING, getattr(model, "loss_type", None)
    loss = losses[name if name in losses else "ForCausalLM"]
    is_usual = (
        is_stock(loss, _LOSSES, "ForCausalLMLoss")
        and is_stock(sys.modules[_LOSSES].fixed_cross_entropy, _LOSSES, "fixed_cross_entropy")
        and is_stock(functional.cross_entropy, "torch.nn.functional", "cross_entropy")
    )
    return causal_loss if is_usual and getattr(model, _IS_PATCHED, False) else loss


def _loss(self: Any, *args: Any, **kwargs: Any) -> Any:
    return _chosen_loss(self)(*args, **kwargs)


def _loss_for(cls: type) -> Callable[..., Any]:
    return _loss


def _body(model: Any) -> Any:
    return model.transformer if model.config.model_type == "gpt2" else model.model


def _may_fuse_head(model: Any) -> bool:
    """Whether the head and the loss are the usual ones, and no hook would miss the logits if they were never made."""
    loss = getattr(model, "_loss_function", None)
    is_ours = type(loss) is methods.Method and model.loss_function is loss and _chosen_loss(model) is causal_loss
    is_seen = has_hooks(model._forward_hooks) or has_hooks(_body(model)._forward_pre_hooks)
    return is_ours and not is_seen and is_bare_linear(model.lm_head)


def _with_fused_head(cls: Any) -> Callable[..., Any]:
    parameters = inspect.signature(cls.forward).parameters
    names = [name for name, each in parameters.items() if each.kind is each.POSITIONAL_OR_KEYWORD][1:]
    outputs_module = sys.modules["transformers.modeling_outputs"]
    output_class = getattr(
        outputs_module, f"CausalLMOutputWith{'CrossAttentions' if 'GPT2' in cls.__name__ else 'Past'}"
    )

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        given, head = dict(zip(names, args)) | kwargs, self.lm_head
        labels, kept = given.pop("labels", None), given.pop("logits_to_keep", 0)
        trains = labels is not None and self.training and torch.is_grad_enabled()
        if not (trains and isinstance(kept, int) and not kept and _may_fuse_head(self)):
            return cls.forward(self, *args, **kwargs)
        as_dict = given.pop("return_dict", None)
        outputs = dict(_body(self)(**given, return_dict=True))
        hidden = outputs.pop("last_hidden_state").flatten(0, -2).to(head.weight.device)
        softcap = self.config.final_logit_softcapping if cls.__name__.startswith(_GEMMA_LIKE) else None
        arguments = _loss_arguments(labels, hidden.device, **given)
        loss = linear_cross_entropy(hidden, head.weight, bias=head.bias, softcap=softcap, **arguments)
        result = output_class(loss=_shaped_as_quotient(loss, arguments))
        for name, value in {"logits": None, **outputs}.items():  # Only an item that is set so keeps its place as None.
            result[name] = value
        return result if (self.config.return_dict if as_dict is None else as_dict) else result.to_tuple()

    return forward


def _forward_for(cls: Any) -> Callable[..., Any]:
    """Returns the `forward` for a patched module of that class, or of a class that has been derived from it since."""
    owner = next(each for each in cls.__mro__ if each is nn.LayerNorm or _name_in_transformers(each))
    return _forward_in_place_of(owner, owner.forward)


@functools.lru_cache(maxsize=256)
def _forward_in_place_of(owner: Any, original: Callable[..., Any]) -> Callable[..., Any]:
    ours = _layer_norm if owner is nn.LayerNorm else _NORMS.get(owner.__name__) or _with_fused_head(owner)
    place = owner.__module__, f"{owner.__name__}.forward"

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        theirs = type(self).forward
        applies = getattr(self, _IS_PATCHED, False) and is_stock(theirs, *place)
        return (ours if applies else theirs)(self, *args, **kwargs)

    forward.__signature__ = inspect.signature(original)  # type: ignore[attr-defined]  # the Trainer reads it
    return forward


def _name_in_transformers(cls: type) -> str | None:
    """Returns the name of a class, unless it is someone else's, who may have changed its maths."""
    return cls.__name__ if cls.__module__.startswith("transformers.models.") else None


def _swap(module: nn.Module) -> bool:
    """Gives a module our forward, unless something else has replaced its own. Returns whether it did."""
    cls, own = type(module), vars(module).get("forward")
    if not is_stock(cls.forward, cls.__module__, f"{cls.__name__}.forward"):
        return False
    # When Accelerate takes a wrapper off, it leaves a bound method of what was there.
    if own is not None and own not in [types.MethodType(each, module) for each in (cls.forward, _forward_for(cls))]:
        return False
    vars(module)[_IS_PATCHED] = True
    methods.attach(module, "forward", _forward_for)
    return True


def _swap_loss(model: nn.Module) -> bool:
    """Gives a language model our loss, unless it has another than the usual one. Returns whether it did."""
    if hasattr(model, "_loss_function"):
        return False
    vars(model)[_IS_PATCHED] = True
    if _chosen_loss(model) is not causal_loss:
        del vars(model)[_IS_PATCHED]
        return False
    methods.attach(model, "_loss_function", _loss_for)
    return True


def patch(model: nn.Module, fuse_head: bool = True) -> list[str]:
    """Swaps the norms and the loss of a Llama, Mistral, Qwen2, Qwen3, Gemma 2, Gemma 3, Phi-3 or GPT-2, in place.

    With `fuse_head`, a training step that is given labels never holds all the logits, and returns None for them.
    Returns the names of what it swapped. A warning names the norms and the loss that it does not recognise.
    """
    if not isinstance(model, nn.Module):
        raise rs.ArgumentError(at_user(f"patch takes a torch.nn.Module, not a {type(model).__name__}"))
    unpatch(model)
    bodies = [module for module in model.modules() if _name_in_transformers(type(module)) == "GPT2Model"]
    layer_norms = {module for body in bodies for module in body.modules() if type(module) is nn.LayerNorm}
    swapped, left, has_loss = list[str](), list[str](), False
    for name, module in model.named_modules():
        kind, prefix = _name_in_transformers(type(module)), f"{name}." if name else ""
        if module in layer_norms or kind in _NORMS:
            (swapped if _swap(module) else left).append(name)
        elif "Norm" in type(module).__name__ and not any(module.children()):
            left.append(name)
        elif kind in _LANGUAGE_MODELS and _swap_loss(module):
            has_loss = True
            swapped.append(f"{prefix}loss_function")
            if fuse_head:
                (swapped if _may_fuse_head(module) and _swap(module) else left).append(f"{prefix}lm_head")
    if not has_loss:
        left.append("the loss")
    if left:
        shown = ", ".join(left if len(left) <= 6 else [*left[:4], f"{len(left) - 5} more", left[-1]])
        warn_user(
            f"redsched does not recognise, and leaves alone, these parts of {type(model).__name__}: {shown}",
            UserWarning,
        )
    return swapped


def unpatch(model: nn.Module) -> None:
    """Gives a model its own norms and loss back. Whatever has wrapped them since, such as Accelerate's hooks, stays."""
    for module in model.modules():
        vars(module).pop(_IS_PATCHED, None)
        methods.detach(module, "forward", "_loss_function")
