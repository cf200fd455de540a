"""Giving JAX the gradients of a function of IR, to any order. They are derived from the IR, as they are for PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from redsched.dialect.context import mlir_context
from redsched.driver.training import Forward, add_statistics
from redsched.jax.launches import MOST_FUNCTIONS, arrays_of, filled_in, launch, places_of
from redsched.text.parser import parse

# Gives a function's forward IR, from the numbers of the arguments that need a gradient.
ForwardFor = Callable[[tuple[int, ...]], Forward]

_backward = lru_cache(maxsize=MOST_FUNCTIONS)(Forward.backward)


@lru_cache(maxsize=MOST_FUNCTIONS)
def _gradients_as_forward(forward: Forward, given: tuple[int, ...], wanted: tuple[int, ...]) -> Forward:
    """Returns a backward function as one that can be differentiated in its turn. It reads no statistics."""
    with mlir_context():
        module = parse(_backward(forward, given, False))
        add_statistics(module, wanted)
        return Forward(module.operation.get_asm(enable_debug_info=True), len(forward.wanted), wanted)


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Kept:
    """Takes the forward IR to the backward pass, beside the arrays that JAX keeps."""

    forward: Forward | None


def _is_float(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.floating))


def differentiable(
    text: str, values: Sequence[Any], forward_for: ForwardFor, statistics: range | None = None
) -> tuple[Any, ...]:
    """Launches `text`, and tells JAX how to find the gradients of its results.

    With `statistics`, `text` is a quicker way to the results of the function that `forward_for` gives. It takes
    statistics at those positions among `values`, and may give others after its results. These have no gradients.
    """
    places = places_of(values)
    own = [number for number in range(len(values)) if number not in (statistics or ())]
    of_arrays = [number for number, place in enumerate(places) if place is None]

    @jax.custom_vjp
    def call(*arrays: Any) -> tuple[Any, ...]:
        return launch(text, filled_in(places, arrays))

    def call_forward(*primals: Any) -> tuple[tuple[Any, ...], Any]:
        arrays = [each.value for each in primals]
        moving = [number for number, each in zip(of_arrays, primals) if each.perturbed and _is_float(each.value)]
        wanted = tuple(own.index(number) for number in moving if number in own)
        forward = forward_for(wanted) if wanted else None
        if forward is None or statistics is not None:
            return call(*arrays), (_Kept(forward), arrays, ())
        outputs = differentiable(forward.text, filled_in(places, arrays), forward_for, range(0))
        return outputs[: forward.results], (_Kept(forward), arrays, jax.lax.stop_gradient(outputs[forward.results :]))

    def call_backward(residuals: Any, upstream: Sequence[Any]) -> tuple[Any, ...]:
        kept, arrays, saved = residuals
        forward, everything = kept.forward, filled_in(places, arrays)
        seeds = enumerate(upstream[: forward.results if forward else 0])
        given = tuple(number for number, each in seeds if not isinstance(each, SymbolicZero) and _is_float(each))
        if not given:
            return (None,) * len(arrays)
        inputs = [*(everything[number] for number in own), *saved, *(upstream[number] for number in given)]
        positions = range(len(own), len(own) + len(saved)) if saved else None
        second = partial(_gradients_as_forward, forward, given)
        gradients = differentiable(_backward(forward, given, bool(saved)), inputs, second, positions)
        found = {own[number]: gradient for number, gradient in zip(forward.wanted, gradients)}
        return tuple(map(found.get, of_arrays))

    call.defvjp(call_forward, call_backward, symbolic_zeros=True)
    return call(*arrays_of(values))
