"""red-split-ranks"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from mlir import ir
from redsched.passes.base import module_pass
from redsched.passes.ranks import cuts
from redsched.passes.ranks.cuts import Cuts, Mesh
from redsched.passes.ranks.local import Exchange, LocalWriter

from redsched.dialect.function import Function, unsettled
from redsched.dialect.syntax import attribute, children, create, producer, remove_dead, to_attribute


@module_pass("red-split-ranks", needs=["red-simplify"])
def split_ranks(module: ir.Operation) -> None:
    """Replaces a function of sharded tensors by the functions that one rank runs, with a collective between each two.

    The function has a `ranks.mesh` of sizes, and this rank's `ranks.place` in it. An argument's `ranks.cuts` say how
    its dimensions are cut among the ranks, as in `[{dim = 1, mesh = array<i64: 0>, sizes = array<i64: 5, 3>}]`. Pieces
    may be uneven or empty. A result is cut as its maths implies, and also by any `ranks.cuts` of its own.

    A reduction, a `red.group` or a gather along a dimension that is cut becomes a local part, an exchange of its
    accumulators, and their merge. Those that do not depend on each other share an exchange. Each function but the last
    returns accumulators, which the caller gathers along the dimensions `ranks.over` of the mesh. Each takes this rank's
    pieces of the arguments, and then all that has been gathered, with a first axis for the `ranks.senders`.

    With `ranks.may_be_partial`, a result that is a sum across ranks is left as each rank's term, and names those
    dimensions of the mesh in `ranks.partial`. Whatever else would need another rank's elements is refused.
    A function without `ranks.mesh` is left as it is.
    """
    for op in unsettled(module):
        if cuts.MESH in op.attributes:
            with op.location:
                _split(Function(op), Mesh.of(op))
            op.erase()


def _split(function: Function, mesh: Mesh) -> None:
    op = function.op
    of_arguments = attribute(op, "arg_attrs") or [{} for _ in function.arguments]
    of_results = attribute(op, "res_attrs") or [{} for _ in function.results]
    given = [mesh.read_cuts(op, value, attrs) for value, attrs in zip(function.arguments, of_arguments)]
    wanted = [mesh.read_cuts(op, value, attrs) for value, attrs in zip(function.results, of_results)]

    # All stages are first written as one function, outside the module.
    whole = create("func.func", attrs={"sym_name": function.name}, regions=1)
    try:
        block = whole.regions[0].blocks.append()
        with ir.InsertionPoint(block):
            writer = LocalWriter(function, mesh, given, block)
            results = [_result(writer, function, *pair) for pair in zip(function.results, wanted)]
            exchanges = _needed(writer.exchanges, [value for value, _ in results])
            stage_of = _stages(whole, writer.exchanges)
            exchanges.sort(key=lambda each: stage_of[each.sent])
            create("func.return", [*(each.sent for each in exchanges), *(value for value, _ in results)])
        for name in (op.attributes[n].name for n in range(len(op.attributes))):
            if name.startswith("red."):
                whole.attributes[name] = op.attributes[name]
        arguments = [_local_attributes(*each, mesh) for each in zip(of_arguments, given)]
        _write_stages(
            function,
            whole,
            arguments,
            exchanges,
            [stage_of[each.sent] for each in exchanges],
            [attrs for _, attrs in results],
        )
    finally:
        whole.erase()


def _result(writer: LocalWriter, function: Function, value: ir.Value, wanted: Cuts) -> tuple[ir.Value, dict[str, Any]]:
    own, partial = cuts.joined(function.terminator, writer.cuts[value], wanted), writer.partial_sums.get(value)
    if partial and cuts.MAY_BE_PARTIAL in function.op.attributes and own == writer.cuts[value]:
        return partial.value, {cuts.CUTS: cuts.to_attribute(own), cuts.PARTIAL: partial.over}
    return writer.piece(value, own), {cuts.CUTS: cuts.to_attribute(own)}


def _needed(exchanges: list[Exchange], results: list[ir.Value]) -> list[Exchange]:
    """Returns the exchanges that the results depend on."""
    sent, seen, rest = {each.received: each.sent for each in exchanges}, set[ir.Value](), list(results)
    while rest:
        if (value := rest.pop()) not in seen:
            seen.add(value)
            op = producer(value)
            rest += op.operands if op is not None else [sent[value]] if value in sent else []
    return [each for each in exchanges if each.received in seen]


def _stages(whole: ir.Operation, exchanges: list[Exchange]) -> dict[ir.Value, int]:
    """Returns, for each value that is sent, how many exchanges must come one after another before it."""
    sent, stages = {each.received: each.sent for each in exchanges}, defaultdict[ir.Value, int](int)
    for op in children(whole):
        stage = max((stages[sent[each]] + 1 if each in sent else stages[each] for each in op.operands), default=0)
        stages.update(dict.fromkeys(op.results, stage))
    return stages


def _local_attributes(attrs: dict[str, Any], own: Cuts, mesh: Mesh) -> dict[str, Any]:
    """Returns the attributes of an argument's piece, which is dense."""
    local = {name: each for name, each in attrs.items() if name != cuts.CUTS and not (own and name == "red.strides")}
    if own and "red.extents" in local:
        old = local["red.extents"].value
        sizes = {cut.dim: ir.AffineConstantExpr.get(len(mesh.piece(cut))) for cut in own}
        extents = [sizes.get(dim, each) for dim, each in enumerate(old.results)]
        local["red.extents"] = ir.AffineMapAttr.get(ir.AffineMap.get(0, old.n_symbols, extents))
    return local


def _write_stages(
    function: Function,
    whole: ir.Operation,
    arguments: list[dict[str, Any]],
    exchanges: list[Exchange],
    stages: list[int],
    results: list[dict[str, Any]],
) -> None:
    """Makes a copy of the whole for each stage, which returns only that stage's values."""
    stages = stages + [max(stages, default=0) + 1] * len(results)
    of_results = [{cuts.OVER: each.over, cuts.SENDERS: each.senders} for each in exchanges] + results
    for number, stage in enumerate(dict.fromkeys(stages)):
        with ir.InsertionPoint(function.op):
            copy = whole.clone().operation
        block, old, first = copy.regions[0].blocks[0], children(copy)[-1], stages.index(stage)
        returned = list(old.operands)[first : first + stages.count(stage)]
        with ir.InsertionPoint(old):
            create("func.return", returned)
        old.erase()
        remove_dead(copy)
        # What has been gathered so far follows the arguments, in order.
        received = list(block.arguments)
        for each in exchanges[:first]:
            new = block.add_argument(each.received.type, each.received.location)
            received[each.received.arg_number].replace_all_uses_with(new)
        for place in reversed(range(len(arguments), len(received))):
            block.erase_argument(place)
        types = [each.type for each in block.arguments], [each.type for each in returned]
        attrs = {
            "sym_name": f"{function.name}_{number}",
            "function_type": ir.TypeAttr.get(ir.FunctionType.get(*types)),
            "arg_attrs": arguments + [{"red.name": f"gathered{each}"} for each in range(first)],
            "res_attrs": of_results[first : first + len(returned)],
        }
        for name, value in attrs.items():
            copy.attributes[name] = to_attribute(value)
