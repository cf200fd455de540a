"""A call of a fusion on JAX's traced arrays. Their shapes are fixed, so it is traced for just those."""

from __future__ import annotations

import numbers
import re
from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from redsched.dialect.context import mlir_context
from redsched.driver.training import Forward
from redsched.dtypes import as_dtype
from redsched.errors import ArgumentError, at_user
from redsched.frontend import modes
from redsched.frontend.arguments import Argument, FusionParameters, Static, family_key
from redsched.frontend.axes import as_array
from redsched.frontend.fusion import Fusion
from redsched.frontend.promotion import astype, stretch
from redsched.frontend.size import Size
from redsched.frontend.spec import Spec
from redsched.frontend.tensor import Tensor
from redsched.frontend.tracing import Recording, TraceRequest, trace_function
from redsched.jax.gradients import differentiable
from redsched.jax.launches import arrays_of, filled_in, places_of, varying_alike
from redsched.runtime.kinds import kind_of
from redsched.runtime.shortcuts import pack
from redsched.runtime.table import Table
from redsched.schedule.options import Schedule
from redsched.target import DEFAULT_CHIP, Target

_MOST_TRACES = 256  # of one fusion
_OPEN_EXTENT = re.compile(r"tensor<(\d+x)*\?")


class _Traced(NamedTuple):
    text: str
    recording: Recording


def call(fusion: Fusion, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> Any:
    """Returns the results of a call in which some array is traced by JAX."""
    if out is not None:
        raise ArgumentError(at_user("JAX's arrays cannot be written, so leave out out=, and take the result"))
    flat = fusion.parameters.flatten(args, kwargs)
    arguments = {name: _argument(fusion.parameters, name, value) for name, value in flat.items()}
    traced = _trace(fusion, arguments, ())
    if _OPEN_EXTENT.search(traced.text):  # an int in `dynamic=` is a size, and XLA must know every size
        arguments = {name: Static(each) if isinstance(each, int) else each for name, each in arguments.items()}
        traced = _trace(fusion, arguments, ())

    def forward_for(wanted: tuple[int, ...]) -> Forward:
        text, recording = _trace(fusion, arguments, wanted)
        return Forward(text, recording.results, wanted)

    run_time = {name: each for name, each in arguments.items() if not isinstance(each, Static)}
    values = [jnp.asarray(flat[name]) if isinstance(each, Spec) else each for name, each in run_time.items()]
    values = filled_in(places_of(values), varying_alike(arrays_of(values)))
    return pack(differentiable(traced.text, values, forward_for), traced.recording.packing)


def _argument(parameters: FusionParameters, name: str, value: Any) -> Argument:
    if not isinstance(value, jax.Array | np.ndarray) or isinstance(value, np.ma.MaskedArray):
        if isinstance(argument := parameters.classify(name, value), Spec) or kind_of(value):
            raise ArgumentError(at_user(f"beside JAX's arrays, '{name}' must be an array of JAX or of NumPy"))
        return argument
    if parameters.is_static(name):
        raise ArgumentError(at_user(f"'{name}' is static, but is an array here; name it in static_argnames of jax.jit"))
    if jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        raise ArgumentError(at_user(f"'{name}' is a random key; for a seed, pass jax.random.bits(key)"))
    if not all(isinstance(size, int) for size in value.shape):
        raise ArgumentError(at_user(f"'{name}' has the symbolic shape {value.shape}; export for fixed shapes"))
    return Spec(value.shape, jax.dtypes.canonicalize_dtype(value.dtype))


def _trace(fusion: Fusion, arguments: dict[str, Argument], wanted: tuple[int, ...]) -> _Traced:
    """The IR gets its real target when XLA first runs it."""
    schedule = Schedule(batch_invariant=True) if modes.is_batch_invariant() else Schedule()
    keys = ((name, each if isinstance(each, Spec | int) else family_key(each)) for name, each in arguments.items())
    key = wanted, schedule.batch_invariant, jax.dtypes.canonicalize_dtype(np.int64), *keys
    if fusion.transformed is None:
        fusion.transformed = Table[Hashable, _Traced](_MOST_TRACES)
    known = fusion.transformed
    if (traced := known.get(key)) is None or not traced.recording.watch.holds():
        request = TraceRequest(arguments, Target.named(DEFAULT_CHIP), schedule, wanted=wanted)
        module, recording = trace_function(_WithJaxTypes(fusion.parameters), request)
        with mlir_context():
            traced = known.add(key, _Traced(module.operation.get_asm(enable_debug_info=True), recording))
    return traced


class _WithJaxTypes(FusionParameters):
    """The same function, whose results have 32 bits unless `jax_enable_x64` is set."""

    def __init__(self, parameters: FusionParameters) -> None:
        vars(self).update(vars(parameters))

    def call(self, flat: dict[str, Any]) -> Any:
        return _narrowed(super().call(flat))


def _narrowed(value: Any) -> Any:
    if isinstance(value, tuple | list):
        items = [_narrowed(each) for each in value]
        return items if isinstance(value, list) else tuple(items)
    if not isinstance(value, Tensor | Size | numbers.Real):
        return value
    wide = as_array(value)
    dtype = as_dtype(jax.dtypes.canonicalize_dtype(wide.dtype.numpy))
    if dtype is wide.dtype:
        return value
    narrow = astype(wide, dtype)
    if dtype.is_float:
        return narrow
    operands = [stretch(each.record, wide.extents) for each in (astype(narrow, wide.dtype) == wide, narrow)]
    return Tensor(wide.trace.record("red.check", operands, wide.extents, dtype), dtype)  # it must fit
