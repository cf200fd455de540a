"""Logits that are not made unless they must be.

A model's own `forward` runs, and its head gives a `Pending` in place of the logits. That follows what is done to it. If
it is only scaled, capped, cast and cut into rows on its way to a cross-entropy, `linear_cross_entropy` gives the loss.
Anything else makes the logits after all, by the very operations that the model asked for.
"""

from __future__ import annotations

import math
import operator
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from redsched.torch import ranks
from redsched.torch.linear_losses import linear_cross_entropy
from redsched.torch.patching import stock

Task = Callable[[Any, Tensor], Any]  # what a head does with its input, in place of its `forward`

# With so many terms in a product, counting the ignored rows is a small part of the head's time.
_WORTH_WAITING = 2**36
_CROSS_ENTROPY = functional.cross_entropy
_LOSS_PARAMETERS = "target", "weight", "size_average", "ignore_index", "reduce", "reduction", "label_smoothing"


class _Current(threading.local):
    head: Any = None
    task: Task | None = None


current = _Current()


def with_task(head: Any, task: Task, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Makes a call, during which a patched head does this task."""
    earlier = current.head, current.task
    current.head, current.task = head, task
    try:
        return function(*args, **kwargs)
    finally:
        current.head, current.task = earlier


class Postponing:
    """The task that gives pending logits. It keeps the history of each call of the head."""

    def __init__(self) -> None:
        self.histories: list[History] = []

    def __call__(self, head: Any, hidden: Tensor) -> Any:
        if not torch.is_grad_enabled():
            return with_task(head, _multiply, head, hidden)
        history, state = History(head, hidden), _State(hidden)
        if is_tensor_parallel(head):
            given, history.gives_dtensor = _try_hooks(head, hidden)
            if given is None:
                return with_task(head, _multiply, head, hidden)
            state = _State(given)
        self.histories.append(history)
        return Pending(history, 0, state)


def is_tensor_parallel(head: Any) -> bool:
    hooks = stock.hooks_of(head)
    return bool(hooks) and not stock.has_hooks(hooks, but_those_of="torch.distributed.tensor")


def _try_hooks(head: Any, hidden: Tensor) -> tuple[Tensor | None, bool]:
    """Runs the hooks of tensor parallelism around made-up logits, which every rank has, so that none are sent.

    Returns the input that they give the layer, or None if a rank would get only its own logits; and whether it gets
    a DTensor.
    """
    mesh, inputs = head.weight.device_mesh, []
    shape = *[mesh.size()] * (hidden.dim() - 1), head.weight.shape[0]

    def task(head: Any, given: Tensor) -> Tensor:
        inputs.append(given)
        return type(head.weight).from_local(torch.empty(shape, device=head.weight.device), mesh)

    result = with_task(head, task, head, hidden)
    return inputs[0] if result.shape == shape else None, ranks.is_dtensor(result)


def _multiply(head: Any, hidden: Tensor) -> Tensor:
    return type(head).forward(head, hidden)


def _autocast_type(x: Tensor) -> torch.dtype | None:
    return torch.get_autocast_dtype(x.device.type) if torch.is_autocast_enabled(x.device.type) else None


class History:
    """One call of a head, and all that has been done to its pending logits."""

    def __init__(self, head: Any, hidden: Tensor) -> None:
        self.head, self._hidden, self.autocast = head, hidden, _autocast_type(hidden)
        self.steps: list[tuple[int, Callable[[Tensor], Tensor]]] = []  # each is applied to an earlier value
        self.values: list[Tensor] = []  # the logits and the result of each step, once they are made
        self.cause: str | None = None  # why they were
        self.has_loss = False
        self.gives_dtensor = False  # whether the logits of a tensor-parallel head would be one

    def make(self, cause: str) -> list[Tensor]:
        """Makes all the values at once, so that from now on a change in place is seen by the right ones."""
        if not self.values:
            self.cause = cause
            with (
                torch.enable_grad(),
                torch.autocast(self._hidden.device.type, self.autocast, self.autocast is not None),
            ):
                self.values.append(with_task(self.head, _multiply, self.head, self._hidden))
                for earlier, step in self.steps:
                    self.values.append(step(self.values[earlier]))
        return self.values


class _State(NamedTuple):
    """The value `scale * head(hidden)`, or with a `cap`, `cap * tanh(scale * head(hidden))`."""

    hidden: Tensor
    scale: float = 1.0
    cap: float | None = None
    is_float32: bool = False  # whether it was cast to that

    def of(self, hidden: Tensor) -> _State:
        return _State(hidden, self.scale, self.cap, self.is_float32)


def _made(name: str) -> Callable[..., Any]:
    """Returns a method that needs the logits."""

    def method(self: Pending, *args: Any) -> Any:
        return getattr(self.made(name), name)(*_all_made(args, name))

    return method


def _all_made(value: Any, cause: str) -> Any:
    if type(value) in (list, tuple):
        return type(value)([_all_made(each, cause) for each in value])
    return value.made(cause) if isinstance(value, Pending) else value


class Pending:
    """Stands for a tensor of logits in transformers' code."""

    __iter__ = None  # a model's output would take it for a sequence of names and values

    def __init__(self, history: History, number: int, state: _State) -> None:
        self.history, self._number, self._state = history, number, state

    def made(self, cause: str) -> Tensor:
        """Returns the tensor."""
        return self.history.make(cause)[self._number]

    def _then(self, state: _State | None, step: Callable[[Tensor], Tensor], name: str) -> Any:
        """Returns the result of a step. It is pending too if it has a `state`."""
        if state is None or self.history.values or not torch.is_grad_enabled():
            return step(self.made(name))
        self.history.steps.append((self._number, step))
        return Pending(self.history, len(self.history.steps), state)

    @property
    def shape(self) -> torch.Size:
        if self.history.values:
            return self.made("").shape
        return torch.Size([*self._state.hidden.shape[:-1], self.history.head.weight.shape[0]])

    @property
    def dtype(self) -> torch.dtype:
        if self.history.values:
            return self.made("").dtype
        return torch.float32 if self._state.is_float32 else self.history.autocast or self._state.hidden.dtype

    @property
    def device(self) -> torch.device:
        return self._state.hidden.device

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def _scaled(self, operation: Callable[[Any, Any], Any], number: Any) -> Any:
        state, scaled = self._state, None
        if type(number) in (int, float) and 0 < number < math.inf:
            hidden, scale, cap, is_float32 = state
            scale, cap = (operation(scale, number), None) if cap is None else (scale, operation(cap, number))
            scaled = _State(hidden, scale, cap, is_float32)
        return self._then(scaled, lambda z: operation(z, _all_made(number, "scaling")), "scaling by a tensor")

    def __mul__(self, number: Any) -> Any:
        return self._scaled(operator.mul, number)

    def __rmul__(self, number: Any) -> Any:
        return self._scaled(operator.mul, number)

    def __truediv__(self, number: Any) -> Any:
        return self._scaled(operator.truediv, number)

    def tanh(self) -> Any:
        hidden, scale, cap, is_float32 = self._state
        return self._then(_State(hidden, scale, 1.0, is_float32) if cap is None else None, torch.tanh, "a second tanh")

    def float(self) -> Any:
        return self.to(torch.float32)

    def to(self, *args: Any, **kwargs: Any) -> Any:
        (hidden, scale, cap, _), goals = self._state, [*args, *kwargs.values()]
        goal = goals[0] if len(goals) == 1 and isinstance(goals[0], torch.dtype | torch.device) else None
        state = self._state if goal in (self.dtype, self.device) else None
        if goal == torch.float32 and self.dtype != torch.float64:
            state = _State(hidden, scale, cap, True)
        return self._then(state, lambda z: z.to(*args, **kwargs), "to")

    def contiguous(self) -> Any:
        return self._then(self._state, lambda z: z.contiguous(), "contiguous")

    def reshape(self, *shape: Any) -> Any:
        hidden, state = self._state.hidden, None
        sizes = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple | list) else shape
        if len(sizes) > 1 and sizes[-1] == self.shape[-1]:
            state = self._state.of(hidden.reshape(*sizes[:-1], hidden.shape[-1]))
        return self._then(state, lambda z: z.reshape(*shape), "a reshape of the classes")

    def view(self, *shape: Any) -> Any:
        return self.reshape(*shape)

    def __getitem__(self, index: Any) -> Any:
        hidden, parts = self._state.hidden, index if type(index) is tuple else (index,)
        are_slices = all(each is Ellipsis or type(each) is slice for each in parts)
        misses_classes = len(parts) < hidden.dim() and not any(each is Ellipsis for each in parts)
        keeps_classes = are_slices and (misses_classes or parts[-1] == slice(None))
        return self._then(self._state.of(hidden[index]) if keeps_classes else None, lambda z: z[index], "indexing")

    def cross_entropy(self, target: Tensor, **options: Any) -> Tensor | None:
        """Returns `linear_cross_entropy` with these options, or None if the logits are made or it does not apply."""
        (hidden, scale, cap, is_float32), history = self._state, self.history
        if history.values or history.autocast != _autocast_type(hidden) or not torch.is_grad_enabled():
            return None
        if hidden.dim() != 2 or target.shape != hidden.shape[:1] or target.is_floating_point():
            return None
        gain, losses = scale * (cap or 1.0), []  # c * tanh(a * z) is the softcap c of a * c * z
        options = ({"dtype": torch.float32} if is_float32 else {}) | options

        def task(head: Any, hidden: Tensor) -> Tensor:
            weight, bias = head.weight, head.bias
            if abs(gain - 1) > 1e-12:
                hidden, bias = hidden * gain, None if bias is None else bias * gain
            skips = not torch.compiler.is_compiling() and (
                hidden.is_cpu or len(hidden) * weight.numel() >= _WORTH_WAITING
            )
            losses.append(
                linear_cross_entropy(hidden, weight, target, bias, softcap=cap, skip_ignored=skips, **options)
            )
            return losses[0]

        if is_tensor_parallel(history.head):  # whose hooks have run
            loss, history.has_loss = task(history.head, hidden), True
            return loss if history.gives_dtensor else ranks.as_plain(loss)
        # The head is called, so that FSDP's hooks gather its weight for both passes. They may also round the loss.
        loss, history.has_loss = with_task(history.head, task, history.head, hidden), True
        return loss if loss.dtype == losses[0].dtype else losses[0].detach() + (loss - loss.detach())

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, first = kwargs or {}, args[0] if args and isinstance(args[0], Pending) else None
        if first is not None and function in (torch.tanh, functional.tanh) and not kwargs:
            return first.tanh()
        if first is not None and function is _CROSS_ENTROPY:
            given = dict(zip(_LOSS_PARAMETERS, args[1:])) | kwargs
            if given.pop("size_average", None) is None and given.pop("reduce", None) is None:
                loss = first.cross_entropy(class_weight=given.pop("weight", None), **given)
                if loss is not None:
                    return loss
        cause = function.__name__
        return function(*_all_made(args, cause), **{name: _all_made(each, cause) for name, each in kwargs.items()})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "history":
            raise AttributeError(name)
        return getattr(self.made(name), name)


for _name in "add radd sub rsub rtruediv pow matmul neg lt le gt ge eq ne setitem".split():  # noqa: SIM905
    setattr(Pending, f"__{_name}__", _made(f"__{_name}__"))
