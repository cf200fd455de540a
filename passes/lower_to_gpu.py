"""red-lower-to-gpu"""

from __future__ import annotations

import re
from typing import Any

from mlir import ir
from redsched.passes.base import module_pass
from redsched.passes.emit.divisions import Divisions
from redsched.passes.emit.kernel import emit_kernel, parameters

from redsched.dialect.diagnostics import refuse
from redsched.dialect.function import FUNCTION_ATTRIBUTES, Buffer
from redsched.dialect.lowered.tensor_ptx import TENSOR_MAP_FEATURE
from redsched.dialect.shapes.extents import Extent
from redsched.dialect.shapes.formulas import to_map
from redsched.dialect.syntax import FLAG, attribute, attributes, children, create, is_tensor, to_attribute
from redsched.kernels.host import Host, hosts
from redsched.loops import report
from redsched.loops.domain import Domain, read_domains
from redsched.loops.in_place import overwritable_arguments
from redsched.loops.storage import GridScratch
from redsched.schedule.estimate import Counter, estimate
from redsched.schedule.estimate.geometry import typical_rows
from redsched.schedule.estimate.tilings import estimate_tiling
from redsched.schedule.options import Schedule
from redsched.target import Target


@module_pass("red-lower-to-gpu", needs=["red-plan-memory", "red-validate-clusters"])
def lower_to_gpu(module: ir.Operation) -> None:
    """Builds a `gpu.func` for each phase, with loops, masks, loads and stores that follow its domain ops.

    The function itself keeps only its allocations and launches, from which the plan is read.
    """
    for function in hosts(module):
        target, domains = Target.load(module), read_domains(function)
        phases, domains = domains, [domain for domain in domains if not domain.joins]
        launches = [_launch_attrs(domain, target) for domain in domains]
        feature = TENSOR_MAP_FEATURE if _copied_buffers(domains) else target.ptx_feature
        kernels, divisions = _kernel_module(module, function, target.chip, feature), Divisions(function, phases)
        for index, (domain, attrs) in enumerate(zip(domains, launches)):
            name = attribute(kernels, "sym_name") + (f"_{index}" if len(domains) > 1 else "")
            with ir.InsertionPoint(kernels.regions[0].blocks[0]), domain.op.location:
                emit_kernel(name, domain, target, divisions)
            attrs["kernel"] = ir.SymbolRefAttr.get([attribute(kernels, "sym_name"), name])
        _rewrite_host(function, phases, launches, divisions)
        for name in function.kernels:
            function.functions[name].erase()


def _copied_buffers(domains: list[Domain]) -> set[Buffer]:
    """Returns the buffers that tensor copies read."""
    tiles = (tile for domain in domains if domain.tiles for tile in domain.tiles.tiling.copied)
    return {tile.factor.node.detail.buffer for tile in tiles}


def _launch_attrs(domain: Domain, target: Target) -> dict[str, Any]:
    launch = domain.launch
    if launch is None:
        raise refuse(domain.op, "this phase has no launch; run red-bind-launch first")
    symbols = domain.phase.function.symbols
    return attributes(launch) | {
        "buffers": tuple(buffer.number for buffer in parameters(domain)),
        "rows": to_map([domain.phase.rows], symbols),
        "copies": tuple(buffer.number for buffer in copied) if (copied := domain.phase.copied) else None,
        "max_rows": domain.max_rows,
        "width": to_map([domain.phase.columns], symbols) if domain.phase.columns.symbols else None,
        "widths": tuple(domain.phase.widths) if domain.phase.columns.symbols else None,
        "traffic": to_map(report.traffic(domain), symbols),
        "summary": f"{report.summary(domain)}\n{_estimate(domain, target)}",
    }


def _estimate(domain: Domain, target: Target) -> str:
    """Estimates the loops as they stand, since a user may have edited them."""
    if tiles := domain.tiles:
        is_invariant = "batch_invariant" in domain.op.attributes
        return f"estimate: {estimate_tiling(domain.phase, tiles.tiling, tiles.spread, is_invariant)}"
    phase, placements = domain.phase, [each for each in domain.placements.values() if each.memory != "streamed"]
    placement = next((each for each in placements if each.memory != "registers"), next(iter(placements), None))
    schedule = Schedule(
        along=domain.alignment.along,
        cluster=domain.blocks,
        spread=domain.spread,
        threads=domain.threads,
        rows_per_block=domain.rows_per_block,
        vector=domain.vector,
        unroll=max(1, len(domain.iterations[0].offsets)),
        run=domain.consecutive_columns if domain.alignment.along == "rows" else None,
        memory=placement.memory if placement else "streamed",
        stages=placement.stages if placement and placement.memory != "registers" else None,
    )
    size = "" if phase.rows.static else f" for {typical_rows(phase)} rows"
    return f"estimate{size}: {estimate(Counter(phase).demand(schedule), target)}"


def _kernel_module(module: ir.Operation, function: Host, chip: str, feature: str) -> ir.Operation:
    # PTX names are plain ASCII, and the prefix keeps them clear of its keywords and of libdevice.
    name = "red_" + re.sub(r"\W", "_", function.name, flags=re.ASCII)[:100]
    taken = {attribute(child, "sym_name") for child in children(module)}
    while name in taken:
        name += "_"
    nvvm = ir.Attribute.parse(f'#nvvm.target<O = 3, chip = "{chip}", features = "{feature}">')
    module.attributes["gpu.container_module"] = to_attribute(FLAG)
    with ir.InsertionPoint(module.regions[0].blocks[0]), function.op.location:
        kernels = create("gpu.module", attrs={"sym_name": name, "targets": [nvvm]}, regions=1)
    kernels.regions[0].blocks.append()
    return kernels


def _layout(buffer: Buffer, symbols: int) -> dict[str, Any]:
    if not is_tensor(buffer.value):
        return {}
    strides = None if buffer.dense else to_map(buffer.strides, symbols)
    return {"shape": to_map(buffer.shape, symbols), "strides": strides, "align": buffer.align}


def _describe_argument(buffer: Buffer, function: Host, divisions: Divisions) -> dict[str, Any]:
    size = function.sizes.get(buffer.value)
    divides = buffer.number in divisions.guarded
    scalar = {"size": size and to_map([size], function.symbols), "divides": FLAG if divides else None}
    scalar["seed"] = FLAG if not is_tensor(buffer.value) and not size and _is_only_a_seed(function, buffer) else None
    return {"name": buffer.name} | _layout(buffer, function.symbols) | scalar


def _is_only_a_seed(function: Host, scalar: Buffer) -> bool:
    """Whether a scalar argument goes into random numbers, and nowhere else."""
    uses = [(store.value, "store") for body in function.kernels.values() for store in body.stores]
    uses += [(each, node.op) for body in function.kernels.values() for node in body.nodes for each in node.operands]
    return {user for used, user in uses if used.op == "scalar" and used.detail is scalar} == {"random"}


def _guards(function: Host) -> dict[str, Any]:
    """Returns what the kernels assume of the extents, beyond the shapes of the buffers and the launches' own guards."""
    lists: dict[str, list[Any]] = {
        "derived": [each for pair in function.derived for each in pair],
        "assume": list(function.assumptions),
        "ranges": [
            each
            for name, widths in function.given_widths.items()
            if max((extent := Extent.parse(name)).symbols) < function.symbols - len(function.stride_symbols)
            for each in (extent, *widths)
        ],
    }
    return {name: to_map(formulas, function.symbols) for name, formulas in lists.items() if formulas}


def _allocate_scratch(scratch: GridScratch, symbols: int) -> ir.Value:
    attrs = {"shape": to_map([scratch.bytes // 4], symbols), "zeroed": scratch.slots // 4 or None}
    return create("red.alloc", [], [f"tensor<{scratch.bytes // 4}xi32>"], attrs).result


def _rewrite_host(function: Host, domains: list[Domain], launches: list[dict[str, Any]], divisions: Divisions) -> None:
    op, symbols = function.op, function.symbols
    old, overwritable = children(op), overwritable_arguments(function, domains)
    with ir.InsertionPoint(function.terminator):
        allocated = []
        for buffer in function.stored:
            in_place = tuple(other.number for other in overwritable.get(buffer, ()))
            with buffer.value.location:
                attrs = _layout(buffer, symbols) | {"in_place": in_place or None}
                allocated.append(create("red.alloc", [], [buffer.value.type], attrs).result)
        for domain, attrs in zip([each for each in domains if not each.joins], launches):
            with domain.op.location:
                if domain.has_scratch:
                    attrs["buffers"] += (len(function.inputs) + len(allocated),)
                    allocated.append(_allocate_scratch(GridScratch(domain), symbols))
                create("red.launch", [], [], attrs)
        with function.terminator.location:
            create("func.return", allocated[: len(function.outputs)])
    described = [_describe_argument(buffer, function, divisions) for buffer in function.inputs]
    for buffer in (each for each in _copied_buffers(domains).intersection(function.inputs) if not each.dense):
        described[buffer.number]["forward"] = FLAG
    op.attributes["arg_attrs"] = to_attribute([{f"red.{key}": v for key, v in attrs.items()} for attrs in described])
    op.attributes["red.symbols"] = to_attribute(symbols)
    if guards := _guards(function):
        op.attributes["red.guards"] = to_attribute(guards)
    for name in ("res_attrs", *FUNCTION_ATTRIBUTES):
        if name in op.attributes:
            del op.attributes[name]
    for child in reversed(old):
        child.erase()
