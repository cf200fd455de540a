"""A fusion's call on sharded tensors: each rank runs its stages, and gathers accumulators between them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from redsched.dialect.context import mlir_context
from redsched.dialect.function import Function
from redsched.dialect.reductions import reduction_of
from redsched.dialect.syntax import static_shape
from redsched.driver.compiler import entry_function
from redsched.driver.kernel import default_target
from redsched.driver.ranks import Stages
from redsched.driver.training import drop_statistics
from redsched.errors import ArgumentError, TraceError, at_user
from redsched.frontend.arguments import Argument, Static
from redsched.frontend.fusion import Fusion
from redsched.frontend.spec import Spec
from redsched.passes.ranks.cuts import Cuts
from redsched.runtime.shortcuts import pack
from redsched.torch import stand_ins
from redsched.torch.derived import DerivedKernels
from redsched.torch.fusions import wanted_gradients
from redsched.torch.ranks import MeshRanks, Ranks
from redsched.torch.separate_rows import is_at_least_one


class Trace:
    """A fusion's IR for whole tensors. It can give any gradient, and returns no statistics."""

    def __init__(self, fusion: Fusion, arguments: dict[str, Argument], values: Sequence[Any]) -> None:
        device = next(each.device for each in values if isinstance(each, Tensor))
        module, recording = fusion.trace_only(arguments, stand_ins.floating(values), default_target(device.index))
        self.watch, self.packing, self.results = recording.watch, recording.packing, recording.results
        self.derived = DerivedKernels()
        with mlir_context():
            drop_statistics(module, recording.results)
            self.text = str(module.operation.get_asm(enable_debug_info=True))
            function = Function(entry_function(module.operation), with_gradients=True)
            self.shapes = [static_shape(each) for each in function.arguments]
            self.serves_any_size, self.ignores_ints = _serves_any_size(function), not function.shapes.sizes


def _serves_any_size(function: Function) -> bool:
    """Whether nothing is asked of the open extents, and no position or reshape has to be worked out from them."""
    for op in function.ops:
        if op.name == "red.reduce" and reduction_of(op).gives_index and function.reduced_width(op).symbols:
            return False
    shapes = [function.shape(value) for op in function.ops if op.name == "red.reshape" for value in op.results]
    if any(extent.symbols and extent.lone_symbol is None for shape in shapes for extent in shape):
        return False
    return not function.shapes.derived and all(map(is_at_least_one, function.shapes.assumptions))


def trace(fusion: Fusion, arguments: dict[str, Argument], values: Sequence[Any], cuts: Sequence[Cuts]) -> Trace:
    """Traces a call. If it can, it leaves open the extents that are not cut and are not the width of the rows."""
    names = [name for name, each in arguments.items() if not isinstance(each, Static)]
    specs = {name: (each, own) for name, own in zip(names, cuts) if isinstance(each := arguments[name], Spec)}
    top_rank, opened = max(len(spec.shape) for spec, _ in specs.values()), dict(arguments)
    for name, (spec, own) in specs.items():
        fixed = {cut.dim for cut in own} | ({top_rank - 1} if len(spec.shape) == top_rank else set())
        shape = [size if dim in fixed or size in (0, 1) else None for dim, size in enumerate(spec.shape)]
        opened[name] = Spec(shape, spec.dtype)

    def traced(arguments: dict[str, Argument]) -> Trace:
        return stand_ins.remembered(fusion, "sharded", arguments, lambda: Trace(fusion, arguments, values))

    try:
        if (general := traced(opened)).serves_any_size:
            return general
    except TraceError:  # If an open extent is not the cause, it is raised again.
        pass
    return traced(arguments)


def call(fusion: Fusion, arguments: dict[str, Argument], values: Sequence[Any]) -> Any:
    """Makes a call on DTensors."""
    ranks = MeshRanks(values)
    cuts = tuple(map(ranks.cuts_of, values))
    traced = trace(fusion, arguments, values, cuts)
    return pack(Call(traced.text, traced.results, traced.derived, ranks, cuts).apply(values), traced.packing)


def call_on_pieces(
    fusion: Fusion, ranks: Ranks, piece: Tensor, cuts: Cuts, args: Sequence[Any], out: Any = None
) -> Any:
    """Makes a call of which one argument is a rank's `piece` of a tensor. All ranks have the same other arguments."""
    shape = list(piece.shape)
    for cut in cuts:
        shape[cut.dim] = sum(cut.sizes)
    described = tuple(stand_ins.Described(piece, shape) if each is piece else each for each in args)
    arguments, values = stand_ins.read(fusion, described, {})
    all_cuts = tuple(cuts if each is piece else () for each in values)
    traced = trace(fusion, arguments, values, all_cuts)
    call = Call(traced.text, traced.results, traced.derived, ranks, all_cuts)
    return pack(call.apply(values) if out is None else call.run(call.stages(call.text), values, out), traced.packing)


class Call(NamedTuple):
    """A function of whole tensors, and how its arguments are cut."""

    text: str
    results: int
    derived: DerivedKernels
    ranks: Ranks
    cuts: tuple[Cuts, ...]

    def stages(self, text: str) -> Stages:
        return self.derived.stages(text, self.ranks.mesh, self.cuts)

    def run(self, stages: Stages, pieces: Sequence[Any], out: Any = None) -> list[Tensor]:
        """Returns this rank's pieces of the results."""
        pieces = list(pieces)
        for text, ways in stages.earlier:
            pieces += self.ranks.exchange(self.derived.launch(text, pieces), ways)
        if out is None:
            return list(self.derived.launch(stages.last, pieces))
        return list(self.derived.kernel(stages.last)(*pieces, out=out))

    def pieces(self, values: Sequence[Any]) -> list[Any]:
        return [self.ranks.piece(*pair) for pair in zip(values, self.cuts)]

    def apply(self, values: Sequence[Any]) -> list[Tensor]:
        """Returns the results, which autograd follows."""
        if wanted := wanted_gradients(values):
            return list(_Recorded.apply(self, wanted, *values))
        with torch.no_grad():
            stages = self.stages(self.text)
            return list(map(self.ranks.whole, self.run(stages, self.pieces(values)), stages.results))


class _Recorded(torch.autograd.Function):
    """It saves every total that the backward pass reads, so that none is exchanged again."""

    @staticmethod
    def forward(ctx: Any, call: Call, wanted: tuple[int, ...], *values: Any) -> tuple[Tensor, ...]:
        ctx.call, ctx.forward = call, call.derived.as_forward(call.text, call.results, wanted, True)
        stages = call.stages(ctx.forward.text)
        pieces = call.run(stages, call.pieces(values))
        results = tuple(map(call.ranks.whole, pieces[: call.results], stages.results))
        ctx.placed, ctx.numbers = stages.results, [None if isinstance(each, Tensor) else each for each in values]
        ctx.save_for_backward(*(each for each in values if isinstance(each, Tensor)), *pieces[call.results :])
        ctx.mark_non_differentiable(*(each for each in results if not each.is_floating_point()))
        ctx.set_materialize_grads(False)
        return results

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> tuple[Tensor | None, ...]:
        call, forward, saved = ctx.call, ctx.forward, iter(ctx.saved_tensors)
        values = [next(saved) if number is None else number for number in ctx.numbers]
        given = tuple(number for number, each in enumerate(upstream) if each is not None and each.is_floating_point())
        if not given:
            return (None,) * len(ctx.needs_input_grad)
        of_given, ranks, derived = tuple(ctx.placed[number].cuts for number in given), call.ranks, call.derived
        if torch.is_grad_enabled():
            if not ranks.has_second_derivatives:
                raise ArgumentError(at_user("a call on plain pieces has no second derivative; pass DTensors"))
            cotangents = [ranks.placed_as(upstream[number], cuts) for number, cuts in zip(given, of_given)]
            text = derived.backward(forward, given, False)
            results = Call(text, len(forward.wanted), derived, ranks, call.cuts + of_given).apply(values + cotangents)
        else:
            cuts = call.cuts + tuple(each.cuts for each in ctx.placed[call.results :]) + of_given
            like_arguments = tuple(call.cuts[number] for number in forward.wanted)
            stages = derived.stages(derived.backward(forward, given), ranks.mesh, cuts, like_arguments, True)
            cotangents = [ranks.piece(upstream[number], cuts) for number, cuts in zip(given, of_given)]
            pieces = call.run(stages, [*call.pieces(values), *saved, *cotangents])
            results = list(map(ranks.whole, pieces, stages.results))
        found = {number: ranks.like(each, values[number]) for number, each in zip(forward.wanted, results)}
        return None, None, *map(found.get, range(len(values)))
