"""The operators that run any fusion. Each holds the function's IR, so a graph with one can be cached or exported."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from redsched.driver.kernel import Kernel
from redsched.driver.training import Forward
from redsched.plan import Plan, evaluate
from redsched.runtime import guards
from redsched.schedule.classes import row_class
from redsched.torch import inductor, library
from redsched.torch.derived import DerivedKernels, compile_text
from redsched.torch.fusions import Recorded, wanted_gradients

# `rows` holds pairs of a tensor's number and a dimension. Their sizes choose the size class, if there are any.
_CALL = "str ir, Tensor[] tensors, float[] floats, SymInt[] ints, int[] rows"
_MOST = 512  # A graph does not say when it is dropped, so what was used last is kept.


class InGraph(DerivedKernels):
    """Calls the operator, in place of a launch."""

    def __init__(self, rows: tuple[int, ...]) -> None:
        super().__init__()
        self._rows = list(rows)

    def launch(self, text: str, values: Sequence[Any]) -> Any:
        packed = _packed(text)
        return _run(packed, *by_kind(values), self._rows)[: len(_kernel_of(packed).plan.results)]


in_graph = functools.lru_cache(maxsize=_MOST)(InGraph)
_packed = functools.lru_cache(maxsize=_MOST)(library.pack_text)
_unpacked = functools.lru_cache(maxsize=_MOST)(library.unpack_text)


@functools.lru_cache(maxsize=_MOST)
def _kernel_of(packed: str, batch: int | None = None) -> Kernel:
    return compile_text(_unpacked(packed), batch)


def by_kind(values: Sequence[Any]) -> tuple[list[Tensor], list[float], list[int]]:
    """Returns the tensors, the floats and the ints among a function's arguments. An exported list holds one kind."""
    ints = [each for each in values if not isinstance(each, Tensor | float)]
    return (
        [each for each in values if isinstance(each, Tensor)],
        [each for each in values if isinstance(each, float)],
        ints,
    )


def _in_order(plan: Plan, *kinds: Sequence[Any]) -> list[Any]:
    """The inverse of `by_kind`."""
    tensors, floats, ints = map(iter, kinds)
    return [
        next(tensors if slot.shape is not None else ints if "int" in slot.dtype else floats) for slot in plan.arguments
    ]


def extents_of(plan: Plan, values: Sequence[Any]) -> dict[str, Any]:
    """Returns the plan's extents in terms of the graph's sizes."""
    measured = {f"value{number}": value for number, value in enumerate(values) if not isinstance(value, Tensor)}
    for number, value in enumerate(values):
        measured |= {f"shape{number}_{dim}": size for dim, size in enumerate(getattr(value, "shape", ()))}
    return guards.apply_definitions(guards.define_extents(plan), measured)


def result_types(plan: Plan, values: Sequence[Any]) -> list[tuple[list[Any], torch.dtype]]:
    """Returns the shape and the type of each result."""
    extents = extents_of(plan, values)
    return [
        ([evaluate(each, extents) for each in slot.shape or ()], getattr(torch, slot.dtype)) for slot in plan.results
    ]


def _allocate(text: str, tensors: list[Tensor], floats: list[float], ints: list[int], rows: list[int]) -> list[Tensor]:
    plan = _kernel_of(text).plan
    types = result_types(plan, _in_order(plan, tensors, floats, ints))
    return inductor.never_alone([tensors[0].new_empty(shape, dtype=dtype) for shape, dtype in types])


def _launch(
    text: str, tensors: list[Tensor], floats: list[float], ints: list[int], rows: list[int], out: Any = None
) -> list[Tensor]:
    count = math.prod(tensors[number].shape[dim] for number, dim in zip(rows[::2], rows[1::2])) if rows else 0
    kernel = _kernel_of(text, row_class(count) if count else None)
    with torch.no_grad():
        return list(kernel(*_in_order(kernel.plan, tensors, floats, ints), out=out))


@library.operator(f"fusion({_CALL}) -> Tensor[]", fake=_allocate)
def _run(*call: Any) -> list[Tensor]:
    return inductor.never_alone(_launch(*call))


@library.operator(f"fusion_into({_CALL}, Tensor(a!)[] out) -> ()", fake=lambda *call: None)
def _run_into(*call: Any) -> None:
    _launch(*call)


@library.operator(f"empty_result({_CALL}, int number) -> Tensor", fake=lambda *call: _allocate(*call[:-1])[call[-1]])
def _empty_result(
    ir: str, tensors: list[Tensor], floats: list[float], ints: list[int], rows: list[int], number: int
) -> Tensor:
    plan = _kernel_of(ir).plan
    shape, dtype = result_types(plan, _in_order(plan, tensors, floats, ints))[number]
    return tensors[0].new_empty(shape, dtype=dtype)


def apply_into(
    ir: str, tensors: list[Tensor], floats: list[float], ints: list[int], rows: list[int], out: Sequence[Any]
) -> list[Tensor]:
    """Writes each result into its tensor in `out`, or into a new one where that has None. Returns them all."""
    results = [
        _empty_result(ir, tensors, floats, ints, rows, n) if each is None else each for n, each in enumerate(out)
    ]
    _run_into(ir, tensors, floats, ints, rows, results)
    return results


@library.composite(f"apply_fusion({_CALL}, int results) -> Tensor[]")
def apply(
    ir: str, tensors: list[Tensor], floats: list[float], ints: list[int], rows: list[int], results: int
) -> list[Tensor]:
    """The first so many results of a forward function, which autograd follows."""
    values, derived, text = _in_order(_kernel_of(ir).plan, tensors, floats, ints), in_graph(tuple(rows)), _unpacked(ir)
    if wanted := wanted_gradients(values):
        return list(Recorded.apply(Forward(text, results, wanted), derived, *values))
    has_statistics = len(_kernel_of(ir).plan.results) > results
    return list(derived.launch(derived.without_statistics(text, results) if has_statistics else text, values))
