"""Recording the calls of any fusion with autograd."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from redsched import frameworks
from redsched.driver.training import Forward
from redsched.frontend import lists, modes
from redsched.frontend.arguments import FusionParameters, Static, family_key
from redsched.frontend.fusion import Fusion
from redsched.frontend.kernels import Traced
from redsched.runtime.shortcuts import pack
from redsched.runtime.table import Table
from redsched.torch.derived import DerivedKernels
from redsched.torch.transforms import Transformed

_MOST_SHAPES = 4096  # that are kept for one fusion
_is_transformed = torch._C._are_functorch_transforms_active


def wanted_gradients(values: Sequence[Any]) -> tuple[int, ...]:
    """Returns the numbers of the values that autograd follows."""
    numbers = (number for number, value in enumerate(values) if isinstance(value, Tensor) and value.requires_grad)
    return tuple(numbers) if torch.is_grad_enabled() else ()


class Recorded(torch.autograd.Function):
    """One call of a forward function. It saves the arguments and the statistics."""

    @staticmethod
    def forward(ctx: Any, forward: Forward, derived: DerivedKernels, *values: Any) -> tuple[Tensor, ...]:
        outputs = derived.launch(forward.text, values)
        results = tuple(outputs[: forward.results])
        ctx.forward, ctx.derived = forward, derived
        ctx.numbers = [None if isinstance(value, Tensor) else value for value in values]
        ctx.save_for_backward(*(value for value in values if isinstance(value, Tensor)), *outputs[forward.results :])
        ctx.mark_non_differentiable(*(result for result in results if not result.is_floating_point()))
        ctx.set_materialize_grads(False)
        return results

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        forward, derived, saved = ctx.forward, ctx.derived, iter(ctx.saved_tensors)
        values = [next(saved) if number is None else number for number in ctx.numbers]
        given = tuple(number for number, each in enumerate(upstream) if each is not None and each.is_floating_point())
        cotangents = [upstream[number] for number in given]
        if not given:
            gradients: Sequence[Tensor] = ()
        elif _is_transformed():  # as by a vmap of torch.autograd.grad
            gradients = Transformed.apply(derived.backward(forward, given, False), derived, *values, *cotangents)
        elif wanted := wanted_gradients(values + cotangents):
            # With create_graph=True the statistics are computed again, so that gradients flow through them too.
            second = derived.as_forward(derived.backward(forward, given, False), len(forward.wanted), wanted)
            gradients = Recorded.apply(second, derived, *values, *cotangents)
        else:
            gradients = derived.launch(derived.backward(forward, given), [*values, *saved, *cotangents])
        found = dict(zip(forward.wanted, gradients))
        return None, None, *map(found.get, range(len(values)))


class _Known(NamedTuple):
    """What serves the calls with some shapes."""

    traced: weakref.ref[Traced]  # the fusion decides how long a trace is kept
    wanted: tuple[int, ...]
    names: list[str]  # of the run-time arguments


class RecordedCalls:
    """Makes those calls of one fusion that autograd must record. `defaults` are those that hold arrays."""

    def __init__(self, parameters: FusionParameters, defaults: Sequence[Any]) -> None:
        self._parameters, self._defaults = parameters, defaults
        self._known = Table[Hashable, _Known](_MOST_SHAPES)

    def call(self, fusion: Fusion, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Returns the results, or None if the call needs no gradient."""
        if not (torch.is_grad_enabled() and _needs_gradient((*args, *kwargs.values(), *self._defaults))):
            return None
        flat = self._parameters.flatten(args, kwargs)
        if self._defaults and not wanted_gradients(list(flat.values())):  # the call has replaced those defaults
            return None
        key = modes.is_batch_invariant(), *((name, self._key(name, value)) for name, value in flat.items())
        known = None if _is_transformed() else self._known.get(key)
        if known is None or (traced := known.traced()) is None or not traced.watch.holds():
            if frameworks.has_stand_ins(flat.values()):
                return frameworks.compiled_calls().call(fusion, *args, **kwargs)
            arguments = fusion.read_call(args, kwargs)
            names = [name for name, each in arguments.items() if not isinstance(each, Static)]
            wanted = wanted_gradients([flat[name] for name in names])
            traced = fusion.trace_call(arguments, wanted)
            traced.kernel.derived = traced.kernel.derived or DerivedKernels()
            known = _Known(weakref.ref(traced), wanted, names)
            if all(slot.size is None for slot in traced.kernel.plan.arguments):  # or else an int's value matters
                self._known.add(key, known)
        forward = Forward(traced.kernel.source, traced.results, known.wanted)
        return pack(Recorded.apply(forward, traced.kernel.derived, *map(flat.get, known.names)), traced.packing)

    def _key(self, name: str, value: Any) -> Any:
        if isinstance(value, Tensor):
            return type(value), value.dtype, value.shape, value.device, value.requires_grad
        return family_key(self._parameters.classify(name, value))


def _needs_gradient(values: Sequence[Any]) -> bool:
    for value in values:
        if value.requires_grad if isinstance(value, Tensor) else lists.is_list(value) and _needs_gradient(value):
            return True
    return False
