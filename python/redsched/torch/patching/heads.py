"""The head and the loss of a model from transformers."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from redsched.errors import warn_user
from redsched.torch import dynamo, library, ranks
from redsched.torch.losses import cross_entropy
from redsched.torch.patching import logits, methods, stock
from redsched.torch.patching.logits import Pending

_LOSSES = "transformers.loss.loss_utils"
# The attributes of a patched model. Without them, a replacement that something still calls does nothing.
_HAS_LOSS, _HEAD = "_redsched_loss", "_redsched_head"
_NEEDS_LOGITS = "_redsched_needs_logits"  # it has used them beside its loss, so fusing would only add work


def causal_loss(
    logits: Any,
    labels: Tensor,
    vocab_size: int,
    num_items_in_batch: Any = None,
    ignore_index: int = -100,
    shift_labels: Tensor | None = None,
    **unused: Any,
) -> Tensor:
    """Stands in for transformers' loss of a language model, and makes no float32 copy of the logits."""
    if shift_labels is None:  # each token predicts the next
        shift_labels = functional.pad(labels[..., 1:], (0, 1), value=ignore_index)
    rows, target = logits.reshape(-1, vocab_size), shift_labels.reshape(-1).to(logits.device)
    options: dict[str, Any] = {"ignore_index": ignore_index, "dtype": torch.float32}
    if num_items_in_batch is not None:
        options |= {"reduction": "sum", "divisor": num_items_in_batch}
    loss = rows.cross_entropy(target, **options) if isinstance(rows, Pending) else None
    if loss is None:
        loss = cross_entropy(rows.made("the loss") if isinstance(rows, Pending) else rows, target, **options)
    # Under DataParallel, the number of items has axes of length 1, and transformers' loss gets them too.
    has_axes = isinstance(num_items_in_batch, Tensor) and num_items_in_batch.dim()
    return loss.view(num_items_in_batch.shape) if has_axes else loss


def _is_pytorchs_loss_stock() -> bool:
    is_function_stock = stock.is_stock(functional.cross_entropy, "torch.nn.functional", "cross_entropy")
    forward = nn.CrossEntropyLoss.forward
    return is_function_stock and stock.is_stock(forward, "torch.nn.modules.loss", "CrossEntropyLoss.forward")


def _chosen_loss(model: Any) -> Any:
    """Returns the loss that the model would use unpatched, or `causal_loss` if that is transformers' usual one."""
    losses, name = sys.modules["transformers.modeling_utils"].LOSS_MAPPING, getattr(model, "loss_type", None)
    loss = losses[name if name in losses else "ForCausalLM"]
    is_usual = (
        stock.is_stock(loss, _LOSSES, "ForCausalLMLoss")
        and stock.is_stock(sys.modules[_LOSSES].fixed_cross_entropy, _LOSSES, "fixed_cross_entropy")
        and _is_pytorchs_loss_stock()
    )
    return causal_loss if is_usual and getattr(model, _HAS_LOSS, False) else loss


def _loss(self: Any, *args: Any, **kwargs: Any) -> Any:
    return _chosen_loss(self)(*args, **kwargs)


def _loss_for(cls: type) -> Callable[..., Any]:
    return _loss


def _has_our_loss(model: Any) -> bool:
    loss = getattr(model, "_loss_function", None)
    return type(loss) is methods.Method and model.loss_function is loss and _chosen_loss(model) is causal_loss


def _way_to_head(model: Any, path: tuple[str, ...]) -> list[Any]:
    """Returns the model, the modules between it and its head, and the head."""
    way = [model]
    for name in path:
        way.append(getattr(way[-1], name, None))
    return way


def _obstacle(way: list[Any], is_running: bool) -> str | None:
    """Returns why the logits must be made. They may be pending only where no code but transformers' sees them."""
    model, head = way[0], way[-1]
    is_linear = isinstance(head, nn.Linear) and type(head).forward is nn.Linear.forward
    if not (is_linear and stock.is_stock(nn.Linear.forward, "torch.nn.modules.linear", "Linear.forward")):
        return f"the head is a {type(head).__name__}, and does not run PyTorch's own linear layer"
    hooks = stock.hooks_of(head)
    is_tensor_parallel = logits.is_tensor_parallel(head)
    has_hooks = not is_tensor_parallel and stock.has_hooks(hooks, but_those_of="torch.distributed.fsdp")
    if has_hooks or not methods.is_free(head, "forward"):
        return "the head has a hook or a wrapper"
    if hooks and torch.compiler.is_dynamo_compiling():
        return "in compiled code, the head can be neither tensor-parallel nor a unit of FSDP by itself"
    if is_running and is_tensor_parallel and not _is_sharded_by_class(head.weight):
        return "the head is not sharded by vocabulary"
    if is_running and not hooks and not library.is_plain(head.weight):  # FSDP gathers it only for a step
        return f"the head's weight is a {type(head.weight).__name__}"
    if stock.has_hooks(model._forward_hooks, but_those_of="torch.distributed"):
        return "the model has a forward hook"
    if any(stock.hooks_of(each) or not methods.is_free(each, "forward") for each in way[1:-1]):
        return "a module around the head has a hook or a wrapper"
    if not all(stock.is_from_transformers(each) for each in way[:-1]):
        return "its forward is not transformers' own"
    if not _is_pytorchs_loss_stock() or any(hasattr(each, _HAS_LOSS) and not _has_our_loss(each) for each in way[:-1]):
        return "its loss is not the usual one"
    return None


def _is_sharded_by_class(weight: Any) -> bool:
    return ranks.is_dtensor(weight) and [each.is_shard(0) for each in weight.placements if not each.is_replicate()] == [
        True
    ]


def _report(name: str, cause: str) -> None:
    warn_user(
        f"redsched cannot fuse the head of {name} with its loss, so all the logits are made: {cause}", UserWarning
    )


def _report_from_anywhere(model: Any, cause: str) -> None:
    if torch.compiler.is_dynamo_compiling():
        dynamo.while_tracing(_report, type(model).__name__, cause)
    else:
        _report(type(model).__name__, cause)


def _forward(self: Any, *args: Any, **kwargs: Any) -> Any:
    forward, known = type(self).forward, getattr(self, _HEAD, None)
    if known is None or not (self.training and torch.is_grad_enabled()) or getattr(self, _NEEDS_LOGITS, False):
        return forward(self, *args, **kwargs)
    given, way = dict(zip(known[1], args)) | kwargs, _way_to_head(self, known[0])
    kept = given.get("logits_to_keep", 0)
    # If the head already has a task, a model around this one has given it that.
    if given.get("labels") is None or not isinstance(kept, int) or kept or logits.current.head is way[-1]:
        return forward(self, *args, **kwargs)
    if obstacle := _obstacle(way, is_running=True):
        _report_from_anywhere(self, obstacle)
        return forward(self, *args, **kwargs)
    task = logits.Postponing()
    output = _settled(logits.with_task(way[-1], task, forward, self, *args, **kwargs))
    for history in task.histories:
        if history.cause:
            _report_from_anywhere(self, f"the model needs them, for {history.cause}")
            setattr(self, _NEEDS_LOGITS, history.has_loss)
    return output


def _settled(output: Any) -> Any:
    """Returns a model's output with None for the logits that went into a loss, and tensors for any others."""
    if isinstance(output, Pending):
        return None if output.history.has_loss and not output.history.values else output.made("its output")
    if type(output) in (tuple, list):
        return type(output)([_settled(each) for each in output])
    if isinstance(output, dict):
        for name, each in list(output.items()):
            if isinstance(each, Pending) or type(each) in (tuple, list):
                output[name] = _settled(each)  # Only an item that is set so keeps its place as None.
    return output


def _forward_for(cls: Any) -> Callable[..., Any]:
    return methods.with_signature_of(cls.forward, _forward)


def _head_forward(self: Any, input: Tensor) -> Any:
    task = logits.current.task if logits.current.head is self else None
    return type(self).forward(self, input) if task is None else task(self, input)


def _head_forward_for(cls: Any) -> Callable[..., Any]:
    return methods.with_signature_of(cls.forward, _head_forward)


def _head_call(self: Any, *args: Any, **kwargs: Any) -> Any:
    """The head's hooks wait until it is really called."""
    is_postponed = logits.current.head is self and isinstance(logits.current.task, logits.Postponing)
    return _head_forward(self, *args, **kwargs) if is_postponed else type(self)._call_impl(self, *args, **kwargs)


def _head_call_for(cls: Any) -> Callable[..., Any]:
    return _head_call


def path_of_head(module: nn.Module) -> tuple[str, ...] | None:
    """Returns the names that lead to the head of a model from transformers that takes labels, or else None."""
    base = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", None)
    if base is None or not isinstance(module, base):
        return None
    library_class: Any = next(each for each in type(module).__mro__ if each.__module__.startswith("transformers."))
    if not any("labels" in inspect.signature(each.forward).parameters for each in (type(module), library_class)):
        return None
    head = module.get_output_embeddings()
    return next((tuple(name.split(".")) for name, each in module.named_modules() if each is head and name), None)


def uses_loss_function(model: nn.Module) -> bool:
    """Whether a model gets its loss from `loss_function`. Older ones call PyTorch's themselves."""
    forwards = [inspect.unwrap(vars(each)["forward"]) for each in type(model).__mro__ if "forward" in vars(each)]
    return any("loss_function" in each.__code__.co_names for each in forwards if hasattr(each, "__code__"))


def swap_loss(model: nn.Module) -> bool:
    """Gives a language model our loss, unless it has another than the usual one. Returns whether it did."""
    vars(model)[_HAS_LOSS] = True
    if hasattr(model, "_loss_function") or _chosen_loss(model) is not causal_loss:
        vars(model)[_HAS_LOSS] = False
        return False
    methods.attach(model, "_loss_function", _loss_for)
    return True


def swap_head(model: nn.Module, path: tuple[str, ...]) -> bool:
    """Lets a model fuse its head with its loss. Returns whether it can."""
    way = _way_to_head(model, path)
    head = way[-1]
    if _obstacle(way, is_running=False) or not methods.is_free(model, "forward"):
        return False
    parameters = inspect.signature(type(model).forward).parameters
    names = [name for name, each in parameters.items() if each.kind is each.POSITIONAL_OR_KEYWORD]
    vars(model)[_HEAD] = path, tuple(names[1:])
    methods.attach(model, "forward", _forward_for)
    methods.attach(head, "forward", _head_forward_for)
    methods.attach(head, "_call_impl", _head_call_for)
    return True
