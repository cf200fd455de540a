"""Whether a domain can be lowered and launched on a target. Each rule raises a located error."""

from __future__ import annotations

import math
import warnings
from typing import Any

from mlir import ir

from redsched.dialect.diagnostics import Diagnostic, refuse
from redsched.dialect.function import Buffer
from redsched.dialect.ops.loops import BINDINGS, BLOCK_INDICES, CLUSTER_INDICES, THREAD_INDICES
from redsched.dialect.reductions import BISECT
from redsched.dialect.shapes.extents import ONE
from redsched.dialect.shapes.formulas import from_map
from redsched.dialect.syntax import attribute, to_attribute
from redsched.loops.domain import IN_THREAD, Domain, Placement
from redsched.loops.launch import derive_launch
from redsched.loops.storage import shared_bytes, shared_layout
from redsched.plan import Formula, show
from redsched.target import MAX_GRID, MAX_THREADS, WARP, Target

MAX_UNROLL = 256
MAX_ITERATIONS = 2**20
MAX_BLOCKS_PER_SM = 32
# Loops may run past the end of a row. Beyond four times its width, they may do so only up to these limits.
MAX_IDLE_COLUMNS, MAX_IDLE_STEPS = 2**27, 2**14

_warned: dict[Any, Any] = {}  # the warnings module's record of what it has shown


def check(domain: Domain, target: Target) -> None:
    """Raises a located error if the domain cannot be lowered as written, or launched on the target."""
    launch = domain.launch
    if domain.tiles:
        domain.tiles.check()
        _check_cluster(domain, target)
    else:
        _check_sweeps(domain, target)
    _check_reservations(domain)
    if domain.overlaps and (not target.is_hopper_or_later or domain.is_cooperative or domain.ending or domain.joins):
        raise refuse(domain.op, "'overlaps' needs sm_90 or later, and a kernel without a grid barrier; remove it")
    needed = max(shared_bytes(domain), attribute(launch, "shared_bytes") if launch else 0)
    if needed > target.shared_per_block:
        raise refuse(
            launch or domain.op,
            f"this needs {needed} bytes of shared memory a block, and {target.chip} has {target.shared_per_block}; "
            "use a larger cluster, fewer stages or rows a block, or tma=False",
        )
    if launch:
        _check_launch(domain, launch)


def _check_sweeps(domain: Domain, target: Target) -> None:
    _check_clustered_axis(domain)
    _check_loops(domain)
    _check_vector(domain)
    _check_cluster(domain, target)
    _check_placements(domain, target)
    _check_partials(domain)
    _check_resident_blocks(domain)
    _check_scans(domain)
    _check_searches(domain)
    _check_residency(domain, target)


def _check_clustered_axis(domain: Domain) -> None:
    clustered = [loop for loop in domain.bound_to(*CLUSTER_INDICES) if loop.role == "columns" or loop.to[-1] == "x"]
    if len(clustered) > 1:
        raise refuse(clustered[1].op, f"{len(clustered)} axes are clustered; a reduction has one clustered axis")
    for loop in clustered:
        if loop.role == "rows":
            raise refuse(loop.op, "the clustered axis is not reduced; rows may go on clusterCtaIdx.y or .z")
    for loop in domain.columns:
        if loop.to in (*BLOCK_INDICES, *CLUSTER_INDICES[1:]) and loop.to != "blockIdx.y":
            raise refuse(loop.op, f"a reduced axis is bound to {loop.to}; use clusterCtaIdx.x, or blockIdx.y")
    for loop in domain.sharing[1:]:
        raise refuse(loop.op, "a row is shared by a cluster or by the grid, but not by both")
    if domain.is_cooperative and (domain.row_blocks is None or _deals_rows_widely(domain)):
        raise refuse(domain.op, "a reduction over the grid needs a known number of single blocks, along x and y only")


def _check_loops(domain: Domain) -> None:
    for name in (*THREAD_INDICES, *CLUSTER_INDICES, *BLOCK_INDICES):
        for loop in domain.bound_to(name)[1:]:
            raise refuse(loop.op, f"{name} is bound twice")
    for loop in domain.bound_to("unroll", role="rows") + domain.bound_to("serial", role="rows")[1:]:
        raise refuse(loop.op, "rows have at most one serial loop, and are not unrolled")
    for loop in domain.loops:
        if loop.extent is None and loop.to not in ("serial", "blockIdx.x"):
            raise refuse(loop.op, f"{loop.to} cannot take a run-time extent; split it, or use blockIdx.x or serial")
        if loop.to in BLOCK_INDICES:
            dim = BLOCK_INDICES.index(loop.to)
            if (loop.extent or 1) * domain.cluster[dim] > MAX_GRID[dim]:
                raise refuse(loop.op, f"the grid has at most {MAX_GRID[dim]} blocks along {loop.to[-1]}")

    nesting = ("serial", "unroll", "vector")
    depths = [(nesting.index(loop.to), loop.role == "columns") for loop in domain.bound_to(*nesting)]
    if depths != sorted(depths):
        raise refuse(domain.op, "loops must nest as serial rows, serial columns, unroll, vector")
    for name, limit in (("unroll", MAX_UNROLL), ("serial", MAX_ITERATIONS)):
        if (size := domain.size(name, role="columns")) > limit:
            place = domain.bound_to(name, role="columns")[0].op
            raise refuse(place, f"{size} {name} steps are above the limit of {limit}; use more threads or blocks")
    reach, width = domain.size(*BINDINGS, role="columns"), domain.alignment.padded_width
    steps = domain.size("serial", "unroll", role="columns")
    if reach > 4 * width and (reach > MAX_IDLE_COLUMNS or steps > MAX_IDLE_STEPS):
        raise refuse(domain.op, f"the loops cover {reach} columns of a row that has {width}; use smaller factors")

    roles = [loop.role for name in THREAD_INDICES for loop in domain.bound_to(name) if loop.extent != 1]
    if sorted(roles) not in (roles, roles[::-1]):
        raise refuse(domain.op, "the threads of a row must be evenly spaced: do not bind rows between two column axes")
    if math.prod(domain.block) > MAX_THREADS or domain.block[2] > 64:
        raise refuse(domain.op, f"a block of {domain.block} is too large: at most {MAX_THREADS} threads, 64 along z")


def _check_scans(domain: Domain) -> None:
    nesting = ("blockIdx.y", "clusterCtaIdx.x", "serial", "unroll", *reversed(THREAD_INDICES), "vector")
    is_run = domain.alignment.along == "rows" and domain.consecutive_columns > 1
    loops = [loop for loop in domain.columns[: -1 if is_run else None] if loop.extent != 1]
    in_thread = [loop for loop in domain.loops if loop in loops and loop.to in IN_THREAD]
    for node in domain.phase.scans[:1]:
        depths = [nesting.index(loop.to) for loop in loops]
        if depths != sorted(depths) or in_thread != [loop for loop in loops if loop in in_thread]:
            order = "blocks, a serial loop, unrolling, threads and the vector or a run"
            raise refuse(node.location, f"a scan needs its row split into {order}, in that order")
        if domain.phase.scans_backwards and domain.held_in("ring"):
            raise refuse(node.location, "a reverse scan cannot go through a ring; use tma=False, or a larger cluster")


def _check_searches(domain: Domain) -> None:
    is_alone = domain.rows_per_block == 1 and domain.alignment.along == "columns" and not domain.joins
    for node in domain.phase.searches[:1] if domain.threads % WARP or domain.spread > 1 or not is_alone else ():
        raise refuse(node.location, "a search needs one row a block, whole warps along it, and no grid barrier")


def _check_residency(domain: Domain, target: Target) -> None:
    """All blocks that meet at a grid barrier must be on the GPU at once. The launch checks the exact occupancy."""
    blocks, most = (domain.row_blocks or 1) * domain.spread * domain.blocks, MAX_BLOCKS_PER_SM * target.sms
    if (domain.is_cooperative or domain.ending) and blocks > most:
        raise refuse(
            domain.sharing[0].op if domain.is_cooperative else domain.op,
            f"a grid barrier needs all {blocks} blocks resident, and {target.sms} SMs hold at most {most}; "
            "split the rows by a smaller grid with a serial loop outside it, or share a row in a cluster",
        )


def _check_reservations(domain: Domain) -> None:
    layout, places = shared_layout(domain), {attribute(op, "for"): op for op in domain.reservations}
    end, last = shared_layout(domain.joined).bytes if domain.joined else 0, "what the phase before it uses"
    for name, each in sorted(layout.allocations.items(), key=lambda item: item[1]) if layout.is_written else ():
        if each.offset % each.align:
            raise refuse(places[name], f"the offset of '{name}' must be a multiple of {each.align}, not {each.offset}")
        if each.offset < end:
            raise refuse(places[name], f"'{name}' begins at {each.offset}, inside {last}, which ends at {end}")
        end, last = each.offset + each.size, f"'{name}'"


def _deals_rows_widely(domain: Domain) -> bool:
    return domain.size("blockIdx.z", *CLUSTER_INDICES) > 1 or "preferred_cluster" in domain.op.attributes


def _check_vector(domain: Domain) -> None:
    phase, vector = domain.phase, domain.vector
    if domain.alignment.along == "rows" and phase.function.divisor(phase.rows) % vector:
        raise refuse(domain.op, f"a vector of {vector} rows does not divide {phase.rows} rows; use a smaller one")
    for node in (node for node in phase.ranges if node.detail[0] is BISECT):
        if domain.alignment.is_uniform(node.operands[0]) and not domain.alignment.is_uniform(node):
            raise refuse(node.location, "the start of a bisection must change along each axis that its value does")
    innermost = [loop for loop in domain.columns if loop.to != "vector" and loop.extent != 1][-1:]
    for node in phase.groups:
        size = node.detail[1]
        lanes = size // vector
        in_line = domain.layout.stride == 1 and all(loop.to == "threadIdx.x" for loop in innermost)
        if (
            domain.alignment.along == "rows"
            or not 1 <= lanes <= WARP
            or (lanes > 1 and not in_line)
            or domain.block[0] % lanes
        ):
            raise refuse(
                node.location,
                f"blocks of {size} columns must each lie within one warp, but there are {domain.block[0]} threads "
                f"along x with vectors of {vector}; use a multiple of {max(1, lanes)} threads, or another vector",
            )


def _check_cluster(domain: Domain, target: Target) -> None:
    size = math.prod(domain.cluster)
    place = next((loop.op for loop in domain.bound_to(*CLUSTER_INDICES)), domain.op)
    if not domain.declares_cluster:
        if size > 1:
            raise refuse(place, f"{size} blocks are bound as a cluster, but the phase does not declare 'cluster'")
        return
    if not target.is_hopper_or_later:
        raise refuse(domain.op, f"{target.chip} has no clusters; use cluster=0, or a target from sm_90 on")
    if size > target.max_cluster:
        raise refuse(place, f"a cluster of {size} blocks is above the limit of {target.max_cluster} on {target.chip}")
    for node in domain.phase.reductions if domain.blocks > 1 else ():
        if node.dtype.is_narrow:
            message = f"a cluster reduction cannot accumulate in {node.dtype.mlir}; extend its input to f32 or f64"
            raise refuse(node.location, message)
    if preferred := attribute(domain.op, "preferred_cluster"):
        if domain.blocks > 1:
            raise refuse(domain.op, f"a reduction over {domain.blocks} blocks cannot run in a preferred cluster size")
        if any(wanted % size for wanted, size in zip(preferred, domain.cluster)):
            raise refuse(domain.op, f"the preferred cluster {preferred} is not a multiple of {domain.cluster}")
        if math.prod(preferred) > target.max_cluster:
            raise refuse(domain.op, f"the preferred cluster {preferred} is above the limit of {target.max_cluster}")
        for name, size, wanted in zip(BLOCK_INDICES, domain.cluster, preferred):
            rounded_up = domain.rows[0].to == name and domain.rows[0].extent is None  # it grows with the rows
            if not rounded_up and (blocks := domain.size(name) * size) % wanted:
                raise refuse(domain.op, f"grid {name[-1]} is {blocks}, not a multiple of the preferred {wanted}")


def _check_placement_applies(domain: Domain, buffer: Buffer, placement: Placement) -> None:
    loads = [access for access in domain.phase.loads if access.buffer is buffer and access.column_part]
    if not loads:
        raise refuse(placement.op, f"this phase loads no row of {buffer.name}, so there is nothing to place")
    if any(domain.memory_of(access) == placement.memory for access in loads):
        return
    if not any(access.is_gathered for access in loads):
        raise refuse(placement.op, f"bulk copies need {buffer.name} contiguous along the row, and vectors along it")
    # Saved IR may hold such a placement, and must still compile.
    place = Diagnostic.at(placement.op.location, "")
    message = f"{buffer.name} is read through computed indices, so it is streamed and not kept in '{placement.memory}'"
    warnings.warn_explicit(message, RuntimeWarning, place.file, place.line, registry=_warned)


def _check_placements(domain: Domain, target: Target) -> None:
    for buffer, placement in domain.placements.items():
        _check_placement_applies(domain, buffer, placement)
    for access in domain.held_in("registers"):
        if domain.size("serial", role="columns") > 1:
            raise refuse(domain.placements[access.buffer].op, "a row in registers needs its serial loop unrolled")
    serial = domain.bound_to("serial", role="columns")
    for access in domain.held_in("cached")[:1]:
        if len(serial) > 1 or any(each.start != n * domain.chunk for n, each in enumerate(domain.iterations)):
            message = "a cached row needs one serial loop, whose iterations lie within the block's share of the row"
            raise refuse(domain.placements[access.buffer].op, message)
    stages = shared_layout(domain).stages
    for access in domain.held_in("ring")[:1]:  # the test is the same for each
        inside = [loop for loop in domain.columns if loop.extent != 1 and loop not in serial + domain.sharing]
        if (
            domain.held_in("shared")
            or len(serial) > 1
            or any(loop.stride >= serial[0].stride for loop in inside if serial)
        ):
            message = "a ring needs one serial loop, outside the threads and the unrolling, and no row held in 'shared'"
            raise refuse(domain.placements[access.buffer].op, message)
    for access in domain.held_in("shared") + domain.held_in("ring"):
        placement = domain.placements[access.buffer]
        if not target.is_hopper_or_later:
            raise refuse(placement.op, f"{target.chip} has no bulk copies; keep the row in registers or stream it")
        if any(loop.stride > domain.slab and loop.extent != 1 for loop in domain.columns):
            raise refuse(placement.op, "a bulk copy needs a contiguous slab; make the clustered axis the outermost")
        if placement.stages != stages:
            raise refuse(placement.op, f"all rows in shared memory need the same number of stages, here {stages}")


def _check_partials(domain: Domain) -> None:
    phase = domain.phase
    if phase.partials:
        walks = [loop.to for loop in domain.rows if loop.to not in THREAD_INDICES] == ["serial", "blockIdx.x"]
        if not walks or domain.rows[0].to != "serial" or "preferred_cluster" in domain.op.attributes:
            raise refuse(domain.op, "column partials need resident blocks along x alone, which walk the rows in a loop")
        if domain.size("serial", role="columns") > 1 or domain.spread > 1 or domain.layout.stride > 1:
            raise refuse(domain.op, "column partials stay in registers: unroll the row, and share it only in a cluster")
        groups = phase.function.widths(phase.resident or phase.rows)
        clusters = domain.size("blockIdx.x")
        if groups.least > 1 or clusters > groups.most or clusters % groups.divisor:
            wanted = f"{phase.resident} = array<i64: 1, {clusters}, 1>"
            raise refuse(domain.op, f"the sum of the partials must serve this grid: set {wanted} in 'red.widths'")
        if phase.row_groups != ONE and (domain.ending or domain.rows_per_block > 1):
            raise refuse(domain.op, "partials for each group of rows take one row a block, and a second kernel")
        if domain.period > 1 and (domain.ending or domain.rows_per_block > 1):
            message = "takes one row a block and a second kernel; set the divisor of its extent in 'red.widths' to 1"
            raise refuse(domain.op, f"a multiple of {domain.period} resident clusters {message}")
    if domain.ending and math.prod(domain.ending.block) != math.prod(domain.block):
        raise refuse(
            domain.ending.op, f"this phase must have the {math.prod(domain.block)} threads of the one it joins"
        )
    if domain.joins:
        others = domain.bound_to(*CLUSTER_INDICES, *BLOCK_INDICES[1:]) or domain.declares_cluster
        bounded = domain.row_loop or domain.row_blocks
        if others or not bounded or not domain.bound_to("blockIdx.x") or shared_layout(domain).slabs or phase.partials:
            raise refuse(domain.op, "a phase that joins a kernel uses blockIdx.x alone, and no cluster or bulk copy")
        if launch := domain.launch:
            raise refuse(launch, "a phase that joins a kernel has no launch of its own")


def _check_resident_blocks(domain: Domain) -> None:
    """The launch decides how many of these blocks there are, so only a loop that steps by all of them lies outside."""
    if domain.phase.partials or domain.joins:
        order = [loop.to for loop in domain.rows if loop.extent != 1 or loop.to not in THREAD_INDICES]
        if order[: order.index("blockIdx.x")] != (["serial"] if domain.row_loop else []):
            message = "resident blocks must lie inside any serial loop over rows, and outside the threads"
            raise refuse(domain.bound_to("blockIdx.x")[0].op, message + "; split and bind the rows in that order")


def _check_launch(domain: Domain, launch: ir.Operation) -> None:
    cluster = attribute(launch, "cluster", (1, 1, 1))
    grids = [from_map(attribute(launch, "grid")), attribute(launch, "max_grid", cluster)]
    for grid in grids:
        for size, step, dim in zip(grid, cluster, "xyz"):
            if _known_divisor(size) % step:
                raise refuse(launch, f"grid {dim} is {show(size)}, which is not a multiple of the cluster's {step}")
    derived = derive_launch(domain)
    for name, value in derived.items():
        actual = launch.attributes[name] if name in launch.attributes else None  # noqa: SIM401 (it has no get)
        if name == "shared_bytes" and attribute(launch, name) >= value:
            continue
        if str(actual) != str(None if value is None else to_attribute(value)):
            wanted = "none" if value is None else to_attribute(value)
            message = f"the launch's '{name}' does not follow from the loops, which give {wanted}"
            raise refuse(launch, message + "; remove the launch and run red-bind-launch again")


def _known_divisor(formula: Formula) -> int:
    if isinstance(formula, int | str):
        return formula if isinstance(formula, int) else 1
    operator, left, right = formula
    a, b = _known_divisor(left), _known_divisor(right)
    return a * b if operator == "*" else math.gcd(a, b) if operator == "+" else 1
