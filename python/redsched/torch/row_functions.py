"""Running a function of rows of logits, and its gradient, in chunks: directly, or as operators that hold its IR."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from redsched.dialect.context import mlir_context
from redsched.dialect.function import Function
from redsched.dialect.syntax import dtype_of, is_tensor
from redsched.driver.compiler import entry_function
from redsched.driver.training import Forward
from redsched.schedule.classes import row_class
from redsched.text.parser import parse
from redsched.torch import inductor, library
from redsched.torch.chunks import ChunkedLoss, Layer, Upstream, may_underflow
from redsched.torch.derived import DerivedKernels

# The last arguments of each operator. `by_row` numbers those of the `tensors` that have an entry for each row of x.
_SCHEMA = (
    "str ir, Tensor x, Tensor weight, Tensor? bias, Tensor[] tensors, float[] floats, SymInt[] ints, int[] by_row, "
    "bool sums, ScalarType logits, int? chunk_rows"
)


class RowFunction:
    """The IR of a function that takes logits first, treats each row alone, and gives one value a row in each result.

    Every chunk of both passes runs this very IR, so a captured value that changes in between changes no gradient.
    """

    def __init__(self, text: str) -> None:
        self.text, self._derived = text, DerivedKernels()
        with mlir_context():
            module = parse(text)
            function = Function(entry_function(module.operation), with_gradients=True)
            self.result_types = [getattr(torch, dtype_of(each).name) for each in function.results]
            self._kinds = [
                Tensor if is_tensor(v) else float if dtype_of(v).is_float else int for v in function.arguments[1:]
            ]
            # If it counts the rows along several axes, all but the last get one entry.
            self._lift = (None,) * (len(function.shape(function.arguments[0])) - 2)

    def evaluate(
        self,
        upstream: Upstream,
        wanted: Sequence[bool],
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        tensors: Sequence[Tensor],
        floats: Sequence[float],
        ints: Sequence[int],
        by_row: Sequence[int],
        sums: bool,
        logits_type: torch.dtype,
        chunk_rows: int | None,
    ) -> list[Tensor]:
        """Returns the results unless there is an `upstream`; then the `wanted` gradients, in the tensors' order.

        With `sums` the first result is summed, and the gradients that come with it are for an upstream gradient of 1.
        """
        results = [] if upstream else [x.new_empty(len(x), dtype=each) for each in self.result_types]
        if any(wanted) and not upstream:
            upstream = {0: x.new_ones((), dtype=self.result_types[0])}
        cotangents = [each.expand(len(x)).contiguous() for each in upstream.values()]
        of_logits = any(wanted[:3])
        totals = {
            number: torch.zeros_like(each, dtype=library.wide_type(each.dtype), memory_format=torch.contiguous_format)
            for number, each in enumerate(tensors)
            if wanted[3 + number]
        }
        text = self._with_gradients(tuple(upstream), of_logits, list(totals), bool(results)) if upstream else self.text

        def run_chunk(logits: Tensor, rows: slice) -> None:
            part = *self._lift, rows
            arrays = (each[part] if number in by_row else each for number, each in enumerate(tensors))
            by_kind: dict[type, Any] = {Tensor: arrays, float: iter(floats), int: iter(ints)}
            logits, arguments = logits[(*self._lift, ...)], [next(by_kind[kind]) for kind in self._kinds]
            out = [each[part] for each in results] + ([logits] if of_logits else [])
            kernel = self._derived.kernel(text, row_class(rows.stop - rows.start))
            made = kernel(logits, *arguments, *(each[part] for each in cotangents), out=out + [None] * len(totals))
            for (number, total), gradient in zip(totals.items(), made[len(out) :]):
                (total[part] if number in by_row else total).add_(gradient)

        of_layer = Layer(x, weight, bias, logits_type, chunk_rows).run(run_chunk, wanted)
        if results and sums:
            results[0] = results[0].sum()
        of_tensors = [total.to(tensors[number].dtype) for number, total in totals.items()]
        return [*results, *(each for each in of_layer if each is not None), *of_tensors]

    def _with_gradients(self, given: tuple[int, ...], of_logits: bool, tensors: list[int], with_results: bool) -> str:
        places = [number for number, kind in enumerate(self._kinds, 1) if kind is Tensor]
        wanted = ([0] if of_logits else []) + [places[number] for number in tensors]
        return self._derived.backward(
            Forward(self.text, len(self.result_types), tuple(wanted)), given, False, with_results
        )

    def apply(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        tensors: Sequence[Tensor],
        *settings: Any,
        as_operator: bool = False,
    ) -> list[Tensor]:
        """Returns the results, which autograd follows. The arguments are the last ones of `evaluate`."""
        *_, sums, logits_type, _ = settings

        def evaluate(upstream: Upstream, wanted: Sequence[bool], *all_tensors: Any) -> list[Tensor]:
            arguments: Any = *all_tensors[:3], list(all_tensors[3:]), *settings
            if not as_operator:
                return self.evaluate(upstream, wanted, *arguments)
            return _evaluate(list(upstream.values()), list(upstream), list(wanted), self.packed, *arguments)

        is_early = sums and torch.is_grad_enabled() and not may_underflow(logits_type, x, weight, bias, *tensors)
        flowing = [each.is_floating_point and not (sums and number) for number, each in enumerate(self.result_types)]
        return list(ChunkedLoss.apply(evaluate, flowing, is_early and flowing[0], x, weight, bias, *tensors))

    @functools.cached_property
    def packed(self) -> str:
        return library.pack_text(self.text)


@functools.lru_cache(maxsize=64)  # A graph does not say when it is dropped, so those that were used last are kept.
def _unpacked(packed: str) -> RowFunction:
    return RowFunction(library.unpack_text(packed))


def _allocate(upstream: list[Tensor], given: list[int], wanted: list[bool], ir: str, *arguments: Any) -> list[Tensor]:
    x, weight, bias, tensors, *_, sums, _, _ = arguments
    results = [] if given else [x.new_empty(x.shape[:1], dtype=each) for each in _unpacked(ir).result_types]
    if results and sums:
        results[0] = results[0].sum()
    likes = itertools.compress((x, weight, bias, *tensors), wanted)
    return inductor.never_alone([*results, *(each.new_empty(each.shape) for each in likes)])


@library.operator(f"linear_rows(Tensor[] upstream, int[] given, bool[] wanted, {_SCHEMA}) -> Tensor[]", fake=_allocate)
def _evaluate(upstream: list[Tensor], given: list[int], wanted: list[bool], ir: str, *arguments: Any) -> list[Tensor]:
    with torch.no_grad():
        return inductor.never_alone(_unpacked(ir).evaluate(dict(zip(given, upstream)), wanted, *arguments))


@library.composite(f"linear_apply({_SCHEMA}) -> Tensor[]")
def apply_in_graph(ir: str, *arguments: Any) -> list[Tensor]:
    """`RowFunction.apply`, for the function with that packed IR."""
    return _unpacked(ir).apply(*arguments, as_operator=True)
