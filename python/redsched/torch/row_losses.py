"""`linear_loss` and `linear_apply`: a linear layer and a fusion, in chunks of rows wherever that changes nothing."""

from __future__ import annotations

import math
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

import redsched as rs
from redsched.dialect.context import mlir_context
from redsched.dialect.function import Function
from redsched.driver.compiler import entry_function
from redsched.driver.kernel import default_target
from redsched.driver.training import drop_statistics
from redsched.errors import at_user, warn_user
from redsched.frontend import lists
from redsched.frontend.arguments import Argument, Static
from redsched.runtime.shortcuts import Packing, pack
from redsched.torch import dynamo, library, stand_ins
from redsched.torch.chunks import Layer, check_layer, product_type
from redsched.torch.fusion_operators import by_kind
from redsched.torch.row_functions import RowFunction, apply_in_graph
from redsched.torch.separate_rows import pairs_rows, why_rows_mix


def linear_loss(
    fusion: Callable[..., Any],
    x: Tensor,
    weight: Tensor,
    *row_args: Any,
    linear_bias: Tensor | None = None,
    chunk_rows: int | None = None,
    **kwargs: Any,
) -> Any:
    """The sum of `fusion(F.linear(x, weight, linear_bias), *row_args, **kwargs)`, some rows at a time.

    The fusion gets a matrix of logits, and those rows of each tensor in `row_args`, and gives one loss a row. It gets
    the keywords whole. Any tensor among them may require a gradient too. If a row's loss depends on other rows, all are
    taken at once. Further results are metrics: they follow the sum, with one value a row and without gradients.
    """
    call = _call if torch.compiler.is_dynamo_compiling() else _call_outside_graph
    return call(fusion, True, x, weight, linear_bias, chunk_rows, row_args, kwargs)


def linear_apply(
    fusion: Callable[..., Any],
    x: Tensor,
    weight: Tensor,
    *row_args: Any,
    linear_bias: Tensor | None = None,
    chunk_rows: int | None = None,
    **kwargs: Any,
) -> Any:
    """What `fusion(F.linear(x, weight, linear_bias), *row_args, **kwargs)` gives, some rows at a time.

    Each result has one value a row, and a gradient, for which the logits are made again. The arguments are as for
    `linear_loss`.
    """
    call = _call if torch.compiler.is_dynamo_compiling() else _call_outside_graph
    return call(fusion, False, x, weight, linear_bias, chunk_rows, row_args, kwargs)


def _call(
    function: Callable[..., Any],
    sums: bool,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    chunk_rows: int | None,
    row_args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    check_layer(x, weight, bias, chunk_rows)
    leading, logits_type = x.shape[:-1], product_type(x, weight)
    for number, each in enumerate(row_args):
        if isinstance(each, Tensor) and each.shape[: len(leading)] != leading:
            shapes = f"must begin with the rows of x, {list(leading)}, and is {list(each.shape)}"
            raise rs.ArgumentError(at_user(f"row_args[{number}] {shapes}; pass it by keyword if all rows share it"))
    described = sums, x, weight, logits_type, chunk_rows, row_args, tuple(kwargs.items())
    if torch.compiler.is_dynamo_compiling():
        plan = dynamo.while_tracing(_plan, dynamo.Same(function), True, *described)
        if plan is None:
            return _call_outside_graph(function, sums, x, weight, bias, chunk_rows, row_args, kwargs)
    else:
        plan = _plan(function, stand_ins.is_tracing(), *described)
    row_function, packing, values, by_row = plan
    if row_function is None:
        return _on_all_logits(function, sums, x, weight, bias, row_args, kwargs)

    tensors, floats, ints = by_kind(values)
    tensors = [_flat(each, leading) if number in by_row else each for number, each in enumerate(tensors)]
    arguments = _flat(x, leading), weight, bias, tensors, floats, ints, list(by_row), sums, logits_type, chunk_rows
    made = apply_in_graph(row_function, *arguments) if isinstance(row_function, str) else row_function.apply(*arguments)
    return pack([each.view(leading) if each.dim() else each for each in made], packing)


_call_outside_graph = torch.compiler.disable(_call)


def _flat(value: Any, leading: torch.Size) -> Any:
    """Merges the leading axes of each tensor that begins with them, in lists too."""
    if type(value) in (list, tuple):
        return type(value)([_flat(item, leading) for item in value])
    if not isinstance(value, Tensor) or value.shape[: len(leading)] != leading:
        return value
    return value.reshape(math.prod(leading), *value.shape[len(leading) :])


def _on_all_logits(
    function: Callable[..., Any],
    sums: bool,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    row_args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    fusion, leading = _as_fusion(function), x.shape[:-1]
    if sums:
        x, row_args = _flat(x, leading), _flat(row_args, leading)
    results = fusion(functional.linear(x, weight, bias), *row_args, **kwargs)
    items = results if isinstance(results, tuple) else (results,)
    packing = tuple(len(item) if isinstance(item, list) else None for item in items) if items is results else None
    arrays = [each for item in items for each in (item if isinstance(item, list) else [item])]
    if any(each.shape != x.shape[:-1] for each in arrays) or (sums and isinstance(items[0], list)):
        needed = "linear_loss needs one loss a row, and one value a row in any other result"
        needed = needed if sums else "linear_apply needs one value a row in each result"
        given = "a list first" if isinstance(items[0], list) else ", ".join(str(list(each.shape)) for each in arrays)
        raise rs.TraceError(at_user(f"{needed}, but {fusion!r} gives {given}"))
    if not sums:
        return results
    return pack([arrays[0].sum(), *(each.detach().view(leading) for each in arrays[1:])], packing)


def _as_fusion(function: Callable[..., Any]) -> rs.Fusion:
    """A plain function keeps its own fusion, so that it is traced once and nothing else keeps it alive."""
    if isinstance(function, rs.Fusion):
        return function
    kept = vars(function) if isinstance(function, types.FunctionType) else {}
    if "_fusion" not in kept or kept["_fusion"].parameters.function is not function:  # functools.wraps copies it
        kept["_fusion"] = rs.fusion(function)
    return kept["_fusion"]


class _Plan(NamedTuple):
    """How to make a call in chunks. Without a function, it is made on all the logits."""

    function: RowFunction | str | None = None  # for a graph, its packed IR
    packing: Packing = None
    values: Sequence[Any] = ()  # the function's run-time arguments after the logits
    by_row: Sequence[int] = ()  # the numbers of the tensors that begin with the rows


def _plan(
    function: Callable[..., Any],
    for_graph: bool,
    sums: bool,
    x: Tensor,
    weight: Tensor,
    logits_type: torch.dtype,
    chunk_rows: int | None,
    row_args: tuple[Any, ...],
    keywords: tuple[tuple[str, Any], ...],
) -> _Plan:
    fusion, leading = _as_fusion(function), x.shape[:-1]
    if any(isinstance(size, int) and size == 0 for size in leading):
        return _Plan()

    def trace(axes: int) -> tuple[_Trace, list[Any]]:
        """Traces the fusion with so many axes of rows. Also returns its run-time arguments after the logits."""
        logits = rs.Spec((*[None] * axes, int(weight.shape[0])), logits_type)
        args = [_described(each, leading, axes) for each in row_args]
        arguments, values = stand_ins.read(fusion, (logits, *args), {k: _described(v) for k, v in keywords})
        traced = stand_ins.remembered(
            fusion, ("rows", x.device), arguments, lambda: _Trace(fusion, arguments, x.device)
        )
        return traced, values[1:]

    chosen, values = trace(1)
    if not sums and len(leading) > 1:
        # The fusion is meant for x's own axes, unless it makes sense only for a matrix, as `tokens[:, None]` does.
        own, _ = trace(len(leading))
        if chosen.obstacle or own.is_meaningful:
            chosen = own
    if chosen.watch and not chosen.watch.is_constant:
        dynamo.guard_on(chosen.watch.holds, f"what {fusion.parameters.name} reads from outside is unchanged")
    tensors = [each for each in values if isinstance(each, Tensor)]
    obstacle = chosen.obstacle
    if library.is_transformed() or not all(map(library.is_plain, [x, weight, *tensors])):
        obstacle = "chunks take only plain tensors, outside torch.func transforms"
    if chosen.function is None or obstacle or (sums and chosen.packing and chosen.packing[0] is not None):
        rows = torch.empty(stand_ins.hint(math.prod(leading)), stand_ins.hint(x.shape[-1]), device="meta")
        if obstacle and len(Layer(rows, weight, None, logits_type, chunk_rows).chunks(weight.requires_grad)) > 1:
            name = "linear_loss" if sums else "linear_apply"
            cause = f"{name} holds all the logits at once, since {fusion!r} cannot take chunks: {obstacle}"
            warn_user(at_user(f"{cause}. To save memory, compute that outside and pass it in"), UserWarning)
        return _Plan()
    return _Plan(chosen.function.packed if for_graph else chosen.function, chosen.packing, values, chosen.by_row)


def _described(value: Any, leading: torch.Size | None = None, axes: int = 0) -> Any:
    """Describes each tensor, in lists too. One that begins with `leading` has so many open axes in their place."""
    if lists.is_list(value):
        return type(value)(_described(item, leading, axes) for item in value)
    if not isinstance(value, Tensor):
        return value
    if leading is None or value.shape[: len(leading)] != leading:
        return stand_ins.Described(value, map(int, value.shape))
    return stand_ins.Described(value, [*[None] * axes, *map(int, value.shape[len(leading) :])])


class _Trace:
    """One trace of a fusion, for any number of rows. It has a `function` unless there is an `obstacle` to chunks."""

    def __init__(self, fusion: rs.Fusion, arguments: dict[str, Argument], device: torch.device) -> None:
        self.function, self.watch, self.packing = None, None, None
        self.obstacle: str | None = None
        self.is_meaningful = False  # whether it gives one value a row, and does not set each row against each other
        run_time = [each for each in arguments.values() if not isinstance(each, Static)]
        specs = [each for each in run_time if isinstance(each, rs.Spec)]
        self.by_row = [number for number, each in enumerate(specs[1:]) if None in each.shape]
        try:
            module, recording = fusion.trace_only(arguments, (0,), default_target(device.index))
        except rs.TraceError as error:  # If the open extent is not the cause, the call on all rows reports it again.
            self.obstacle = f"it needs the number of rows ({error})"
            return
        self.watch, self.packing = recording.watch, recording.packing
        with mlir_context():
            drop_statistics(module, recording.results)
            function = Function(entry_function(module.operation), with_gradients=True)
            rows = function.shape(function.arguments[0])[:-1]
            by_row = [number for number, each in enumerate(run_time) if None in getattr(each, "shape", ())]
            self.obstacle = why_rows_mix(function, by_row, len(rows))
            has_rows = all(function.shape(result) == rows for result in function.results)
            if not has_rows:
                self.obstacle = self.obstacle or "it does not give one value for each row of the logits"
            self.is_meaningful = has_rows and not pairs_rows(function, rows)
            self.ignores_ints = not function.shapes.sizes
            text = module.operation.get_asm(enable_debug_info=True)
        self.function = None if self.obstacle else RowFunction(text)
