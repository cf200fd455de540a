"""The functions that one rank runs for a fusion of sharded tensors, as `red-split-ranks` makes them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from redsched.dialect.context import mlir_context
from redsched.dialect.function import entries
from redsched.dialect.syntax import FLAG, attribute, to_attribute
from redsched.driver.compiler import entry_function, keep_only
from redsched.passes.differentiate import differentiate
from redsched.passes.ranks import cuts
from redsched.passes.ranks.cuts import Cuts, Mesh
from redsched.passes.split_ranks import split_ranks
from redsched.pipeline.manager import PassManager
from redsched.text.parser import parse


class Sent(NamedTuple):
    """How an accumulator is gathered."""

    over: tuple[int, ...]  # along these dimensions of the mesh
    senders: tuple[int, ...]  # of which ranks, in row-major order


class Placed(NamedTuple):
    """How a result lies on the ranks."""

    cuts: Cuts
    partial: tuple[int, ...] = ()  # the dimensions of the mesh along which it is still to be summed


class Stages(NamedTuple):
    """Each function takes the arguments, and then what the earlier ones have sent."""

    earlier: list[tuple[str, list[Sent]]]  # the IR of each, with its results
    last: str
    results: list[Placed]


def stages_of(
    text: str, mesh: Mesh, arguments: Sequence[Cuts], results: Sequence[Cuts] = (), may_be_partial: bool = False
) -> Stages:
    """Splits a function whose arguments are cut so. If `results` are given, they are cut at least so."""
    with mlir_context():
        module = parse(text)
        function = entry_function(module.operation)
        pairs = zip(attribute(function, "arg_attrs"), arguments)
        attrs = {
            cuts.MESH: mesh.shape,
            cuts.PLACE: mesh.place,
            cuts.MAY_BE_PARTIAL: FLAG if may_be_partial else None,
            "arg_attrs": [own | {cuts.CUTS: cuts.to_attribute(each)} for own, each in pairs],
            "res_attrs": [{cuts.CUTS: cuts.to_attribute(each)} for each in results] or None,
        }
        for name, value in attrs.items():
            if value is not None:
                function.attributes[name] = to_attribute(value)
        PassManager().add(differentiate).add(split_ranks).run(module)
        split, stages = module.operation.get_asm(enable_debug_info=True), []
        for number in range(len(entries(module.operation))):
            alone = parse(split)
            function = entries(alone.operation)[number]
            keep_only(alone.operation, function)
            stages.append((alone.operation.get_asm(enable_debug_info=True), attribute(function, "res_attrs")))
    earlier = [(each, [Sent(own[cuts.OVER], own[cuts.SENDERS]) for own in sent]) for each, sent in stages[:-1]]
    placed = [Placed(cuts.from_attribute(own[cuts.CUTS]), own.get(cuts.PARTIAL, ())) for own in stages[-1][1]]
    return Stages(earlier, stages[-1][0], placed)
