"""A fusion's call inside `torch.compile`, as one operator in each of the forward and the backward graph.

The operator holds the function's IR as text, so a graph that has it may be cached.
"""

from __future__ import annotations

import base64
import functools
import math
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.comptime import comptime
from torch._dynamo.source import GlobalStateSource

from redsched.driver.kernel import Kernel, default_target
from redsched.driver.training import Forward
from redsched.dtypes import DType, as_dtype
from redsched.errors import ArgumentError, at_user
from redsched.frontend.arguments import Argument, Static
from redsched.frontend.fusion import Fusion
from redsched.frontend.spec import Spec
from redsched.plan import Plan, evaluate
from redsched.runtime import guards
from redsched.runtime.shortcuts import pack
from redsched.schedule.classes import row_class
from redsched.torch import inductor, library
from redsched.torch.backend.sizes import hint
from redsched.torch.fusions import DerivedKernels, Recorded, compile_text, wanted_gradients

_OURS = "redsched."  # before the name of a DType, which a graph cannot hold as it is


def call(fusion: Fusion, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
    """Calls a fusion while Dynamo traces. With `out=`, or arguments that no graph can hold, it is a graph break."""
    if not _is_traceable(fusion, out, [*args, *kwargs.values()]):
        return outside_graph(Fusion.__call__, fusion, *args, out=out, **kwargs)
    return _call_in_graph(fusion.key, _encoded(args), {name: _encoded(value) for name, value in kwargs.items()})


def call_method(method: Fusion, instance: Any, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
    """As `call`, for a method that its instance has not yet used. Taking the `id` guards the graph on the instance."""
    if not (hasattr(instance, "__dict__") and _is_traceable(method, out, [*args, *kwargs.values()])):
        return outside_graph(_call_bound, method, instance, *args, out=out, **kwargs)
    comptime(_bind)
    key = f"{method.key} of {id(instance)}"
    return _call_in_graph(key, _encoded(args), {name: _encoded(value) for name, value in kwargs.items()})


@torch.compiler.disable
def outside_graph(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Makes a call that breaks the graph."""
    return function(*args, **kwargs)


def _call_bound(method: Fusion, instance: Any, /, *args: Any, **kwargs: Any) -> Any:
    return method.__get__(instance)(*args, **kwargs)


def _bind(context: Any) -> None:
    """Runs while Dynamo traces `call_method`. The method's own attribute stays unset: the graph is guarded on that."""
    method, instance = (
        context.get_local(name)._i_will_not_complain_if_bc_breaks_VariableTracker().value
        for name in ("method", "instance")
    )
    Fusion.by_key[f"{method.key} of {id(instance)}"] = method.bound_to(instance, f"_compiled_{method.__name__}")


def _is_traceable(fusion: Fusion, out: Any, values: list[Any]) -> bool:
    return out is None and not fusion.has_array_defaults and _fits_in_graph(values)


def _fits_in_graph(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(_fits_in_graph(item) for item in value)
    return value is None or isinstance(value, (Tensor, int, float, str, torch.dtype, DType))


def _encoded(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)([_encoded(item) for item in value])
    return _OURS + value.name if isinstance(value, DType) else value


def _decoded(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_decoded, value))
    if isinstance(value, Tensor):
        return _Described(value)
    if isinstance(value, str) and value.startswith(_OURS):
        return as_dtype(value.removeprefix(_OURS))
    return float(value) if isinstance(value, torch.SymFloat) else value


class _Described(Spec):
    """A traced tensor, as the array that it is in the call that is being compiled."""

    def __init__(self, tensor: Tensor) -> None:
        super().__init__([hint(size) for size in tensor.shape], tensor.dtype)
        object.__setattr__(self, "tensor", tensor)

    tensor: Tensor


@torch.compiler.allow_in_graph
def _call_in_graph(key: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Runs on fake tensors, when Dynamo and then AOTAutograd trace the graph."""
    fusion = Fusion.by_key[key]
    parameters, arguments, values = fusion.parameters, dict[str, Argument](), list[Any]()
    for name, value in parameters.flatten(_decoded(args), {k: _decoded(v) for k, v in kwargs.items()}).items():
        if isinstance(value, torch.SymInt):  # unless it is a run-time scalar, the graph is guarded on its value
            is_static = isinstance(parameters.classify(name, hint(value)), Static)
            arguments[name] = Static(int(value)) if is_static else hint(value)
        elif isinstance(value, _Described):
            arguments[name], value = Spec(value.shape, value.dtype), value.tensor
        else:
            arguments[name] = parameters.classify(name, value)
        if not isinstance(arguments[name], Static):
            values.append(value)
    devices = list(dict.fromkeys(value.device for value in values if isinstance(value, Tensor)))
    if len(devices) != 1:
        raise ArgumentError(at_user(f"in compiled code, {parameters.name} needs tensors on one device, not {devices}"))

    shapes = [getattr(value, "shape", ()) for value in values]
    varying = {
        (n, dim) for n, shape in enumerate(shapes) for dim, size in enumerate(shape) if not isinstance(size, int)
    }
    wanted, target = wanted_gradients(values), default_target(devices[0].index)
    traced = fusion.trace_in_graph(arguments, wanted, target, varying)
    # Testing a symbolic size makes the answer a guard of the graph.
    is_served = guards.all_hold(guards.extent_guards(traced.kernel.plan), _extents(traced.kernel.plan, values))
    assert is_served, "it was traced for these very sizes"
    if not traced.watch.is_constant:
        _guard_on(traced.watch.holds, f"what {parameters.name} reads from outside is unchanged")

    among_tensors = [number for number, value in enumerate(values) if isinstance(value, Tensor)].index
    rows = [each for number, dim in traced.row_dimensions if traced.batch for each in (among_tensors(number), dim)]
    derived, forward = _InGraph(rows), Forward(traced.kernel.source, traced.results, wanted)
    results = Recorded.apply(forward, derived, *values) if wanted else derived.launch(forward.text, values)
    return pack(results, traced.packing)


def _extents(plan: Plan, values: Sequence[Any]) -> dict[str, Any]:
    """Returns the plan's extents in terms of the graph's sizes."""
    measured = {f"value{number}": value for number, value in enumerate(values) if not isinstance(value, Tensor)}
    for number, value in enumerate(values):
        measured |= {f"shape{number}_{dim}": size for dim, size in enumerate(getattr(value, "shape", ()))}
    return guards.apply_definitions(guards.define_extents(plan), measured)


def _guard_on(holds: Callable[[], bool], description: str) -> None:
    def add(builder: Any, guard: Any) -> None:
        builder.guard_manager.root.add_lambda_guard(lambda _: holds(), [description], None)

    if context := torch._guards.TracingContext.try_get():
        context.guards_context.dynamo_guards.add(GlobalStateSource().make_guard(add), collect_debug_stack=False)


class _InGraph(DerivedKernels):
    """Puts the operator in the graph, in place of a launch."""

    def __init__(self, rows: list[int]) -> None:
        super().__init__()
        self._rows = rows

    def launch(self, text: str, values: Sequence[Any]) -> Any:
        tensors, numbers = ([each for each in values if isinstance(each, Tensor) == kind] for kind in (True, False))
        packed = base64.b64encode(zlib.compress(text.encode())).decode()
        return _run(packed, tensors, numbers, self._rows)[: len(_kernel_of(packed).plan.results)]


@functools.lru_cache(maxsize=512)  # A graph does not say when it is dropped, so those that were used last are kept.
def _kernel_of(packed: str, batch: int | None = None) -> Kernel:
    """The IR is packed because Inductor puts it in comments and in strings of C++, and escapes nothing."""
    return compile_text(zlib.decompress(base64.b64decode(packed)).decode(), batch)


def _in_order(plan: Plan, tensors: list[Tensor], numbers: list[Any]) -> list[Any]:
    arrays, scalars = iter(tensors), iter(numbers)
    return [next(scalars if slot.shape is None else arrays) for slot in plan.arguments]


def _allocate(text: str, tensors: list[Tensor], numbers: list[Any], rows: list[int]) -> list[Tensor]:
    plan = _kernel_of(text).plan
    extents = _extents(plan, _in_order(plan, tensors, numbers))
    shapes = [[evaluate(extent, extents) for extent in slot.shape or ()] for slot in plan.results]
    dtypes = [getattr(torch, slot.dtype) for slot in plan.results]
    return inductor.never_alone([tensors[0].new_empty(shape, dtype=dtype) for shape, dtype in zip(shapes, dtypes)])


@library.operator("fusion(str ir, Tensor[] tensors, Scalar[] numbers, int[] rows) -> Tensor[]", fake=_allocate)
def _run(text: str, tensors: list[Tensor], numbers: list[Any], rows: list[int]) -> list[Tensor]:
    """`rows` holds pairs of a tensor's number and a dimension. Their sizes choose the size class, if there are any."""
    count = math.prod(tensors[number].shape[dim] for number, dim in zip(rows[::2], rows[1::2])) if rows else 0
    kernel = _kernel_of(text, row_class(count) if count else None)
    with torch.no_grad():
        return inductor.never_alone(list(kernel(*_in_order(kernel.plan, tensors, numbers))))
