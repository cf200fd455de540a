"""A fusion's call on tensors that stand for others: in compiled and exported graphs, transforms and DTensors."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from redsched.driver.kernel import default_target
from redsched.errors import ArgumentError, at_user
from redsched.frontend.arguments import Argument
from redsched.frontend.fusion import Fusion
from redsched.frontend.kernels import Traced
from redsched.runtime import guards
from redsched.runtime.shortcuts import Packing, pack
from redsched.torch import dynamo, fusion_operators, library, ranks, sharded, stand_ins
from redsched.torch.derived import DerivedKernels
from redsched.torch.dynamo import outside_graph
from redsched.torch.fusions import wanted_gradients
from redsched.torch.transforms import Transformed

__all__ = ["call", "call_method", "outside_graph"]


def call(fusion: Fusion, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
    """Calls a fusion. While Dynamo traces, arguments that no graph can hold make a graph break."""
    if not torch.compiler.is_dynamo_compiling():
        return outside_graph(_call_directly, fusion, args, kwargs, out)
    plan = dynamo.while_tracing(_plan, dynamo.Same(fusion), args, tuple(kwargs.items()), out)
    return outside_graph(Fusion.__call__, fusion, *args, out=out, **kwargs) if plan is None else _in_graph(*plan)


def call_method(method: Fusion, instance: Any, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
    """As `call`, for a method that its instance has not yet used."""
    same = dynamo.Same(method), dynamo.Same(instance)
    plan = dynamo.while_tracing(_plan_of_method, *same, args, tuple(kwargs.items()), out)
    return outside_graph(_call_bound, method, instance, *args, out=out, **kwargs) if plan is None else _in_graph(*plan)


def _call_bound(method: Fusion, instance: Any, /, *args: Any, **kwargs: Any) -> Any:
    return method.__get__(instance)(*args, **kwargs)


def _call_directly(fusion: Fusion, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> Any:
    if stand_ins.is_tracing():
        return _in_graph(*_plan(fusion, args, tuple(kwargs.items()), out))
    arguments, values = stand_ins.read(fusion, args, kwargs)
    _refuse_out(out)
    if any(map(ranks.is_dtensor, values)):
        return sharded.call(fusion, arguments, values)
    traced = fusion.trace_call(arguments, stand_ins.floating(values))
    derived = traced.kernel.derived = traced.kernel.derived or DerivedKernels()
    text = derived.without_statistics(traced.kernel.source, traced.results)
    return pack(Transformed.apply(text, derived, *values), traced.packing)


def _refuse_out(out: Any) -> None:
    if out is not None:
        raise ArgumentError(
            at_user("out= cannot be used with DTensors or under torch.func; leave it out, and take the result")
        )


class _Plan(NamedTuple):
    """What a call puts in a graph."""

    ir: str  # packed
    values: Sequence[Any]  # the run-time arguments
    rows: Sequence[int]
    results: int
    packing: Packing
    out: Sequence[Tensor | None] | None


def _plan_of_method(method: Fusion, instance: Any, *call: Any) -> _Plan:
    """The method's own attribute stays unset, since the graph is guarded on that."""
    name = f"_compiled_{method.parameters.name}"
    return _plan(getattr(instance, "__dict__", {}).get(name) or method.bound_to(instance, name), *call)


def _plan(fusion: Fusion, args: tuple[Any, ...], keywords: tuple[tuple[str, Any], ...], out: Any) -> _Plan:
    """Traces a fusion for the fake tensors of a graph."""
    arguments, values = stand_ins.read(fusion, args, dict(keywords))
    name, tensors = fusion.parameters.name, fusion_operators.by_kind(values)[0]
    devices = list(dict.fromkeys(each.device for each in tensors))
    if len(devices) != 1:
        raise ArgumentError(at_user(f"in compiled code, {name} needs tensors on one device, not {devices}"))
    if any(map(ranks.is_dtensor, values)):
        _refuse_out(out)
        return _plan_for_dtensors(fusion, arguments, values)
    shapes = [getattr(value, "shape", ()) for value in values]
    varying = {
        (n, dim) for n, shape in enumerate(shapes) for dim, size in enumerate(shape) if not isinstance(size, int)
    }
    # An exported graph or an outer transform may later ask for any gradient.
    is_open = out is None and (torch.compiler.is_exporting() or library.is_transformed())
    wanted, target = (
        stand_ins.floating(values) if is_open else wanted_gradients(values),
        default_target(devices[0].index),
    )
    trace = functools.partial(fusion.trace_in_graph, arguments, wanted, target, varying)
    traced = stand_ins.remembered(fusion, (wanted, target, frozenset(varying)), arguments, trace)

    # Testing a symbolic size makes the answer a guard of the graph.
    plan = traced.kernel.plan
    is_served = guards.all_hold(guards.extent_guards(plan), fusion_operators.extents_of(plan, values))
    assert is_served, "it was traced for these very sizes"
    if not traced.watch.is_constant:
        dynamo.guard_on(traced.watch.holds, f"what {name} reads from outside is unchanged")
    among_tensors = [number for number, value in enumerate(values) if isinstance(value, Tensor)].index
    rows = [each for number, dim in traced.row_dimensions if traced.batch for each in (among_tensors(number), dim)]
    for number, slot in enumerate(plan.arguments):
        if slot.is_seed and isinstance(values[number], int) and 2**63 <= values[number] < 2**64:
            values[number] -= 2**64  # the same bits, in the range of an operator's ints
    outs = None if out is None else _checked_out(out, traced, values)
    return _Plan(library.pack_text(traced.kernel.source), values, rows, traced.results, traced.packing, outs)


def _plan_for_dtensors(fusion: Fusion, arguments: dict[str, Argument], values: list[Any]) -> _Plan:
    traced = sharded.trace(fusion, arguments, values, list(map(ranks.MeshRanks(values).cuts_of, values)))
    for value, shape in zip(values, traced.shapes):
        for size, fixed in zip(getattr(value, "shape", ()), shape):
            if fixed is not None:
                int(size)  # which guards the graph on it
    if not traced.watch.is_constant:
        dynamo.guard_on(traced.watch.holds, f"what {fusion.parameters.name} reads from outside is unchanged")
    return _Plan(library.pack_text(traced.text), values, (), traced.results, traced.packing, None)


def _checked_out(out: Any, traced: Traced, values: list[Any]) -> list[Tensor | None]:
    """Returns a tensor, or None, for each result."""
    if library.is_transformed():
        _refuse_out(out)
    items = out if isinstance(out, tuple | list) else [out]
    outs = [each for item in items for each in (item if isinstance(item, tuple | list) else [item])]
    if len(outs) != traced.results or not all(each is None or isinstance(each, Tensor) for each in outs):
        raise ArgumentError(at_user(f"out= takes a tensor, or None, for each of the {traced.results} results"))
    if wanted_gradients([*values, *outs]):
        cause = "a tensor requires a gradient, and autograd cannot record a call with out="
        raise ArgumentError(at_user(f"{cause}; call the fusion without out=, or else use torch.no_grad()"))
    for each, (shape, dtype) in zip(outs, fusion_operators.result_types(traced.kernel.plan, values)):
        if each is not None and (list(each.shape), each.dtype) != (shape, dtype):
            raise ArgumentError(
                at_user(f"out= needs {dtype}{shape} for this result, not {each.dtype}{list(each.shape)}")
            )
    return outs


def _in_graph(ir: str, values: Any, rows: Any, results: int, packing: Packing, out: Any) -> Any:
    """Calls the operator. Dynamo traces this."""
    kinds = fusion_operators.by_kind(values)
    if out is not None:
        return pack(fusion_operators.apply_into(ir, *kinds, list(rows), out), packing)
    if any(ranks.is_dtensor(each) for each in values):
        return pack(_sharded(ir, results, *values), packing)
    if library.is_transformed():
        return pack(_transformed(ir, results, *values), packing)
    return pack(fusion_operators.apply(ir, *kinds, list(rows), results), packing)


@torch.compiler.allow_in_graph
def _transformed(ir: str, results: int, *values: Any) -> tuple[Tensor, ...]:
    """PyTorch's transforms do not reach an autograd function within an operator."""
    derived = fusion_operators.in_graph(())
    return tuple(Transformed.apply(derived.without_statistics(library.unpack_text(ir), results), derived, *values))


@torch.compiler.allow_in_graph
def _sharded(ir: str, results: int, *values: Any) -> list[Tensor]:
    """This is no operator, since a cache would then give one rank the graph of another."""
    mesh, text = ranks.MeshRanks(values), library.unpack_text(ir)
    return sharded.Call(text, results, fusion_operators.in_graph(()), mesh, tuple(map(mesh.cuts_of, values))).apply(
        values
    )
