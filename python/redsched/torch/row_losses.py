"""`linear_loss`: a linear layer and a loss of the user's, some rows at a time wherever that gives the same result."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import redsched as rs
from redsched.dialect.context import mlir_context
from redsched.dialect.function import Function
from redsched.dialect.syntax import dtype_of
from redsched.driver.compiler import entry_function
from redsched.driver.kernel import default_target
from redsched.driver.training import Forward
from redsched.errors import at_user, warn_user
from redsched.frontend import lists, modes
from redsched.frontend.arguments import Argument, Static, family_key
from redsched.frontend.tracing import Recording
from redsched.schedule.classes import row_class
from redsched.torch import library
from redsched.torch.chunks import ChunkedLoss, Evaluate, Layer, check_layer, may_underflow, product_type
from redsched.torch.fusions import DerivedKernels, wanted_gradients
from redsched.torch.separate_rows import why_rows_mix

_MOST_TRACES = 16  # that a fusion keeps


@torch.compiler.disable
def linear_loss(
    fusion: Callable[..., Any], x: Tensor, weight: Tensor, *row_args: Any, chunk_rows: int | None = None, **kwargs: Any
) -> Tensor:
    """The sum of `fusion(F.linear(x, weight), *row_args, **kwargs)`, which gives one loss a row, some rows at a time.

    The fusion gets a matrix of logits, and those rows of each tensor in `row_args`. It gets the keywords whole. Any
    tensor among them may require a gradient too. If a row's loss depends on other rows, all are taken at once.
    """
    check_layer(x, weight, None, chunk_rows)
    fusion, leading = _as_fusion(fusion), x.shape[:-1]
    for number, each in enumerate(row_args):
        if isinstance(each, Tensor) and each.shape[: len(leading)] != leading:
            shapes = f"must begin with the rows of x, {list(leading)}, and is {list(each.shape)}"
            raise rs.ArgumentError(at_user(f"row_args[{number}] {shapes}; pass it by keyword if all rows share it"))
    layer = Layer(x.reshape(leading.numel(), x.shape[-1]), weight, None, product_type(x, weight), chunk_rows)
    with_rows: list[Tensor] = []
    args = [_with_one_axis_of_rows(each, leading, with_rows) for each in row_args]

    # This stands for the logits, which never exist all at once.
    logits = torch.empty(0, len(weight), dtype=layer.dtype, device=x.device)
    logits.requires_grad = x.requires_grad or weight.requires_grad
    flat = fusion.parameters.flatten((logits, *args), kwargs)
    identities = set(map(id, [logits, *with_rows]))
    by_row = {name for name, value in flat.items() if id(value) in identities}
    try:
        loss = _RowLoss.of(fusion, flat, by_row, x.device)
        obstacle = loss.obstacle
    except rs.TraceError as error:  # If the open extent is not the cause, the call on all rows reports it again.
        obstacle = f"it needs the number of rows ({error})"
    if obstacle is None and len(layer.x):
        values = [flat[name] for name in loss.names[1:]]
        tensors = [each for each in values if isinstance(each, Tensor)]
        numbers = [None if isinstance(each, Tensor) else each for each in values]
        is_early = torch.is_grad_enabled() and not may_underflow(layer.dtype, x, weight, *tensors)
        evaluator = functools.partial(loss.evaluator, layer.dtype, chunk_rows, numbers)
        return ChunkedLoss.apply(evaluator, is_early, layer.x, weight, *tensors)

    losses = fusion(functional.linear(layer.x, weight), *args, **kwargs)
    if not isinstance(losses, Tensor) or losses.shape != layer.x.shape[:1]:
        given = list(losses.shape) if isinstance(losses, Tensor) else "a tuple"
        raise rs.TraceError(at_user(f"linear_loss needs one loss a row, and {fusion!r} gives {given}"))
    if len(layer.chunks(weight.requires_grad)) > 1:
        cause = f"linear_loss holds all the logits at once, since {fusion!r} cannot take chunks: {obstacle}"
        warn_user(at_user(f"{cause}. To save memory, compute that outside and pass it in"), UserWarning)
    return losses.sum()


def _as_fusion(function: Callable[..., Any]) -> rs.Fusion:
    """A plain function keeps its own fusion, so that it is traced once and nothing else keeps it alive."""
    if isinstance(function, rs.Fusion):
        return function
    kept = vars(function) if isinstance(function, types.FunctionType) else {}
    if "_fusion" not in kept or kept["_fusion"].parameters.function is not function:  # functools.wraps copies it
        kept["_fusion"] = rs.fusion(function)
    return kept["_fusion"]


def _with_one_axis_of_rows(value: Any, leading: torch.Size, found: list[Tensor]) -> Any:
    """Merges the leading axes of each tensor that begins with them, in lists too. Each is a new object in `found`."""
    if lists.is_list(value):
        return type(value)(_with_one_axis_of_rows(item, leading, found) for item in value)
    if not isinstance(value, Tensor) or value.shape[: len(leading)] != leading:
        return value
    found.append(value.reshape(leading.numel(), *value.shape[len(leading) :]))
    return found[-1]


class _RowLoss:
    """One trace of a loss, for any number of rows. Every chunk of both passes runs this very IR, unless `obstacle`.

    So a captured value that changes before the backward pass does not change the gradient.
    """

    def __init__(
        self, key: Hashable, trace: tuple[Any, Recording], names: list[str], by_row: set[str], wanted: tuple[int, ...]
    ) -> None:
        module, recording = trace
        self.key, self.names, self._watch, self._derived = key, names, recording.watch, DerivedKernels()
        self._by_row = [number for number, name in enumerate(names) if name in by_row]
        with mlir_context():
            function = Function(entry_function(module.operation), with_gradients=True)
            self.obstacle, result = why_rows_mix(function, self._by_row), function.results[0]
            if recording.packing is not None or function.shape(result) != function.shape(function.arguments[0])[:1]:
                self.obstacle = self.obstacle or "its result is not one loss for each row of the logits"
            self._forward = Forward(module.operation.get_asm(enable_debug_info=True), 1, wanted)
            self._has_sizes = bool(function.shapes.sizes)
            self._result_type = getattr(torch, dtype_of(result).name)

    @classmethod
    def of(cls, fusion: rs.Fusion, flat: dict[str, Any], by_row: set[str], device: torch.device) -> _RowLoss:
        """Returns the trace for a call's flattened arguments, of which the logits are the first."""
        arguments: dict[str, Argument] = {
            name: rs.Spec((None, *value.shape[1:]) if name in by_row else tuple(value.shape), value.dtype)
            if isinstance(value, Tensor)
            else fusion.parameters.classify(name, value)
            for name, value in flat.items()
        }
        names = [name for name, each in arguments.items() if not isinstance(each, Static)]
        wanted = wanted_gradients([flat[name] for name in names])
        key = device, modes.is_batch_invariant(), wanted, *((name, _key(each)) for name, each in arguments.items())
        for known in fusion.derived:
            if known.key == key and known._watch.holds():
                return known
        loss = cls(key, fusion.trace_only(arguments, wanted, default_target(device.index)), names, by_row, wanted)
        if not loss._has_sizes:  # or else an int's value matters
            fusion.derived[:] = [loss, *fusion.derived[: _MOST_TRACES - 1]]
        return loss

    def evaluator(
        self, dtype: torch.dtype, chunk_rows: int | None, numbers: list[Any], x: Tensor, weight: Tensor, *rest: Tensor
    ) -> Evaluate:
        """`numbers` are the run-time arguments after the logits, with None for each of the tensors in `rest`."""
        tensors = iter(rest)
        values = [None, *(next(tensors) if number is None else number for number in numbers)]
        return functools.partial(self._evaluate, Layer(x, weight, None, dtype, chunk_rows), values)

    def _evaluate(
        self, layer: Layer, values: list[Any], upstream: Tensor | None, wanted: Sequence[bool]
    ) -> tuple[Tensor, list[Tensor | None]]:
        derived, forward = self._derived, self._forward
        wanted = [each and self._result_type.is_floating_point for each in wanted]
        numbers, text = forward.wanted if any(wanted) else (), forward.text
        totals = {n: torch.zeros_like(values[n], dtype=library.wide_type(values[n].dtype)) for n in numbers if n}
        of_rows = layer.x.new_empty(len(layer.x), dtype=self._result_type)
        by_row = {*self._by_row, len(values)}  # the last is the gradient of the losses
        if numbers:
            text = derived.backward(forward, (0,), uses_statistics=False, with_results=True)
            values = [*values, torch.empty_like(of_rows).fill_(1 if upstream is None else upstream)]

        def loss(logits: Tensor, rows: slice) -> None:
            parts = [logits, *(each[rows] if n in by_row else each for n, each in enumerate(values) if n)]
            kernel = derived.kernel(text, row_class(len(logits)))
            out = [of_rows[rows], logits] if 0 in numbers else [of_rows[rows]]
            results = kernel(*parts, out=out + [None] * (len(kernel.plan.results) - len(out)))
            for (number, total), gradient in zip(totals.items(), results[len(out) :]):
                (total[rows] if number in by_row else total).add_(gradient)

        of_x, of_weight, _ = layer.run(loss, [*wanted[:2], False])
        tensors = [(n, each) for n, each in enumerate(values[: len(self.names)]) if isinstance(each, Tensor)]
        return of_rows.sum(), [of_x, of_weight, *(totals[n].to(t.dtype) if n in totals else None for n, t in tensors)]


def _key(argument: Argument) -> Hashable:
    if isinstance(argument, rs.Spec):
        return argument.shape, argument.dtype
    return family_key(argument)
