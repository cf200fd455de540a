"""Running a function of IR from JAX, as one custom call of XLA. Under `vmap` it is still one call, for all at once."""

from __future__ import annotations

import atexit
import contextlib
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from redsched.dialect.context import mlir_context
from redsched.dialect.syntax import children, dtype_of, static_shape
from redsched.driver.batching import batched
from redsched.driver.compiler import entry_function
from redsched.dtypes import DType
from redsched.jax import handler
from redsched.text.parser import parse

TARGET_NAME = "redsched"
MOST_FUNCTIONS = 256  # for which something that was made of their IR is kept

for _platform, _handler in handler.HANDLERS.items():
    jax.ffi.register_ffi_target(TARGET_NAME, jax.ffi.pycapsule(_handler), platform=_platform)

_batched = lru_cache(maxsize=MOST_FUNCTIONS)(batched)


@atexit.register
def _finish_on_cpu() -> None:
    """XLA's threads cannot call Python once it is ending, and XLA would then wait for them for ever.

    A device runs its computations in order, so this waits for a last one, which is too large to be run at once.
    """
    with contextlib.suppress(RuntimeError):  # there is no such backend, or an earlier computation has failed
        for device in jax.local_devices(backend="cpu"):
            jax.jit(lambda x: x @ x)(jax.device_put(np.ones((64, 64), np.float32), device)).block_until_ready()


def is_number(value: Any) -> bool:
    """Whether an argument of the IR is a scalar. Those are constants to JAX."""
    return isinstance(value, int | float)


def arrays_of(values: Sequence[Any]) -> list[Any]:
    return [each for each in values if not is_number(each)]


def places_of(values: Sequence[Any]) -> list[Any]:
    """Returns the numbers, with None in the place of each array."""
    return [each if is_number(each) else None for each in values]


def filled_in(places: Sequence[Any], arrays: Sequence[Any]) -> list[Any]:
    """Returns the values that `places_of` and `arrays_of` were given."""
    following = iter(arrays)
    return [next(following) if each is None else each for each in places]


def launch(text: str, values: Sequence[Any]) -> tuple[Any, ...]:
    """Returns the results of some IR for its arguments, which are JAX's arrays and Python's numbers."""
    places, shapes = places_of(values), _result_shapes(text)
    numbers = [each for each in places if each is not None]

    @jax.custom_batching.custom_vmap
    def call(*arrays: Any) -> tuple[Any, ...]:
        results = [_buffer(shape, dtype, arrays) for shape, dtype in shapes]
        return tuple(jax.ffi.ffi_call(TARGET_NAME, results)(*arrays, **handler.attributes(text, numbers)))

    @call.def_vmap
    def call_for_each(count: int, are_stacked: Sequence[bool], *arrays: Any) -> tuple[Any, Any]:
        marks = tuple(each is True for each in filled_in(places, are_stacked))
        if count and (together := _batched(text, marks, count)):
            return launch(together.text, filled_in(places, arrays)), together.results

        def one(index: Any) -> tuple[Any, ...]:
            return call(*(each[index] if is_stacked else each for each, is_stacked in zip(arrays, are_stacked)))

        if not count:
            empty = (_buffer(shape, dtype, ()) for shape, dtype in shapes)
            return tuple(jnp.zeros((0, *each.shape), each.dtype) for each in empty), (True,) * len(shapes)
        return jax.lax.map(one, jnp.arange(count)), (True,) * len(shapes)

    return call(*arrays_of(values))


@lru_cache(maxsize=MOST_FUNCTIONS)
def _result_shapes(text: str) -> list[tuple[tuple[Any, ...], DType]]:
    with mlir_context():
        module = parse(text)
        return [
            (static_shape(each), dtype_of(each)) for each in children(entry_function(module.operation))[-1].operands
        ]


def _buffer(shape: tuple[int, ...], dtype: DType, beside: Sequence[Any]) -> Any:
    """Describes a result to JAX. A 64-bit one that JAX may not hold is a statistic, which only another kernel reads."""
    kind = dtype.numpy
    if jax.dtypes.canonicalize_dtype(kind) != kind:
        shape, kind = (*shape, 2), jnp.dtype(jnp.uint32)
    if axes := _varying_axes(beside):
        return _varying(jnp.zeros(shape, kind), axes)
    return jax.ShapeDtypeStruct(shape, kind)


def varying_alike(arrays: Sequence[Any]) -> list[Any]:
    """Inside `jax.shard_map`, marks all arrays as differing between the devices between which any of them does."""
    axes = _varying_axes(arrays)
    return [_varying(each, axes) for each in arrays]


def _varying_axes(arrays: Sequence[Any]) -> frozenset[Any]:
    kinds = map(jax.typeof, arrays)
    return frozenset().union(*(each.mat.varying if hasattr(each, "mat") else each.vma for each in kinds))


def _varying(array: Any, axes: frozenset[Any]) -> Any:
    if not (missing := tuple(axes - _varying_axes([array]))):
        return array
    return jax.lax.pcast(array, missing, to="varying") if hasattr(jax.lax, "pcast") else jax.lax.pvary(array, missing)
