"""How long Inductor would take over a region, estimated from the way it is known to fuse.

It fuses reductions along rows with the elementwise work on both sides of them. Any other reduction gets a kernel of
its own, and what uses its totals reads the inputs again. It leaves selections to ATen.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable

from torch import fx

from redsched.dialect.ops.elementwise import PUBLIC_OPS
from redsched.target import WARP, Target
from redsched.torch.backend import nodes, regions
from redsched.torch.backend.encoding import EncodedRegion
from redsched.torch.backend.nodes import elements, is_reduction, name_of, stored_bytes, value_of
from redsched.torch.backend.rules import GENERATORS, SCANS, SELECTIONS, VIEWS
from redsched.torch.backend.sizes import hint

# The shares of the best bandwidth that Triton's kernels reach on an H100, in the cases of `redsched-bench --graphs`.
_ALONG_ROWS, _DOWN_COLUMNS, _REGROUPED = 0.95, 0.85, 0.5
_SCANNED, _IN_ATEN = 0.88, 0.09
_ONE_PASS = 1.3
_LONGEST_CACHED_ROW = 64 * 1024  # bytes; a longer row has left the L2 cache before the next sweep reads it
# The instructions for one element, where it is not one.
_INSTRUCTIONS = {
    **dict.fromkeys((*VIEWS, *GENERATORS, "clone", "getitem"), 0),
    **{op.aten: op.cost.in_inductor for op in PUBLIC_OPS if op.aten},
    **dict.fromkeys(("reciprocal", "amax", "amin", "max", "min", "cat", "select_scatter"), 3),
    **dict.fromkeys(("sigmoid", "argmax", "argmin", "max.dim", "min.dim", "var", "var_mean"), 9),
}


def inductor_microseconds(region: EncodedRegion) -> float:
    """Returns Inductor's time for the region's members."""
    members, target = set(region.members), region.target
    size = max(map(regions.work_of, members))
    stored = {node for node in region.outputs if elements(node) == size and name_of(node) != "getitem"}
    levels: dict[fx.Node, int] = {}  # how many kernels must end before a node can be computed
    kernels: dict[Hashable, set[fx.Node]] = defaultdict(set)
    for node in region.members:
        sources = [each for each in node.all_input_nodes if each in members]
        levels[node] = max((levels[each] + _ends_kernel(each, target) for each in sources), default=0)
        if _ends_kernel(node, target):
            kernels[levels[node], regions.work_of(node), elements(node)].add(node)
        elif is_reduction(node) or node in stored:
            kernels[levels[node], regions.work_of(node)].add(node)
    ends = set().union(*kernels.values())
    return sum(_kernel_microseconds(roots, members - (ends - roots), target) for roots in kernels.values())


def boundary_microseconds(region: EncodedRegion) -> float:
    """Returns the cost of tensors that go through memory only because the region ends at them."""
    members, total = set(region.members), 0.0
    for node in {nodes.source_past_views(each) for each in region.inputs}:
        if nodes.works_in_memory(node) or is_reduction(node):
            continue
        if not any(nodes.works_in_memory(each) for each in nodes.users_past_views(node) if each not in members):
            total += region.target.machine.time_to_move(2 * stored_bytes(node))
    for node in region.outputs:
        readers = [each for each in nodes.users_past_views(node) if each not in members]
        if not any(map(nodes.works_in_memory, readers)):
            total += stored_bytes(node) / region.target.machine.bandwidth
    return total


def is_one_pass(region: EncodedRegion, microseconds: float) -> bool:
    """Whether that time is about what it takes to move the region's inputs and results once."""
    moved = sum(map(stored_bytes, region.inputs + region.outputs))
    return microseconds <= _ONE_PASS * region.target.machine.time_to_move(moved)


def _ends_kernel(node: fx.Node, target: Target) -> bool:
    """Whether it is ATen's, or a reduction that is not over the last axes, or whose rows are too few for the GPU."""
    if not is_reduction(node) or name_of(node) in SELECTIONS:
        return is_reduction(node)
    x, dims = value_of(node.args[0]), nodes.arguments(node).get("dim")
    dims = range(x.dim()) if dims is None or dims == [] else [dims] if isinstance(dims, int) else dims
    reduced = {dim % max(1, x.dim()) for dim in dims}
    kept = [dim for dim, size in enumerate(x.shape) if hint(size) > 1 and dim not in reduced]
    rows = math.prod(hint(x.shape[dim]) for dim in kept)
    is_few = rows < 2 * target.sms and regions.work_of(node) > 8192 * rows
    return is_few or max(kept, default=-1) > min(reduced, default=0)


def _changes_last_axis(node: fx.Node) -> bool:
    """Whether it is a reshape after which Triton finds the places in a row by divisions."""
    return nodes.regroups(node) and hint(value_of(node).shape[-1]) != hint(value_of(node.args[0]).shape[-1])


def _kernel_microseconds(roots: set[fx.Node], available: set[fx.Node], target: Target) -> float:
    machine, steps = target.machine, regions.ancestors(roots, available)
    sweeps: dict[fx.Node, int] = {}
    for node in sorted(steps):  # nodes sort in their graph's order
        sweeps[node] = max(
            (sweeps[each] + is_reduction(each) for each in node.all_input_nodes if each in steps), default=0
        )
    read, rows = sum(map(stored_bytes, regions.inputs_of(steps))), min(map(elements, roots))
    is_cached = read <= _LONGEST_CACHED_ROW * rows or read <= machine.l2_bytes
    passes = len({sweeps[node] for node in roots})
    is_apart = any(_ends_kernel(node, target) for node in roots)
    moved = read * (1 if is_cached else passes) + sum(map(stored_bytes, roots))
    share = _DOWN_COLUMNS if is_apart and rows > 1 else _ALONG_ROWS
    if any(_changes_last_axis(node) and elements(node) == max(map(regions.work_of, roots)) for node in steps):
        share = _REGROUPED
    if any(name_of(node) in SCANS for node in roots):
        share = min(share, _SCANNED)
    if any(name_of(node) in SELECTIONS for node in roots):
        share = _IN_ATEN
    memory = moved / machine.bandwidth / share
    instructions = sum(_INSTRUCTIONS.get(str(name_of(node)), 1) * regions.work_of(node) for node in steps)
    issue = instructions / (WARP * machine.issue_rate * target.sms)
    busy = math.pow(memory**machine.overlap + issue**machine.overlap, 1 / machine.overlap)
    return machine.launch * (2 if is_apart else 1) + busy
