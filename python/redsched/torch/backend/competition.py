"""The least time that Inductor could take over a region: the kernels that it is known to make, each at full speed.

It fuses reductions along rows with the elementwise work on both sides of them. Any other reduction gets a kernel of
its own, and what uses its totals reads the inputs again. It leaves selections to ATen.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable

from torch import fx

from redsched.target import WARP, Target
from redsched.torch.backend import nodes, regions
from redsched.torch.backend.encoding import EncodedRegion
from redsched.torch.backend.nodes import elements, is_reduction, name_of, stored_bytes, value_of
from redsched.torch.backend.rules import GENERATORS, OF_LISTS, SELECTIONS, VIEWS
from redsched.torch.backend.sizes import hint

_FREE = (*VIEWS, *GENERATORS, "clone", "getitem")  # any other operation takes an instruction or more for each element
_LONGEST_UNSPLIT_ROW = 8192  # Inductor splits longer rows among blocks, if they are too few for the GPU


def inductor_microseconds(region: EncodedRegion, bandwidth: float) -> float:
    """Returns that least time, on a card that moves `bandwidth` bytes in a microsecond."""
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
    return sum(_kernel_microseconds(roots, members - (ends - roots), target, bandwidth) for roots in kernels.values())


def boundary_microseconds(region: EncodedRegion, bandwidth: float) -> float:
    """Returns the cost of tensors that go through memory only because the region ends at them."""
    members, total = set(region.members), 0.0
    for node in {nodes.source_past_views(each) for each in region.inputs}:
        if nodes.works_in_memory(node) or is_reduction(node):
            continue
        if not any(nodes.works_in_memory(each) for each in nodes.users_past_views(node) if each not in members):
            total += region.target.machine.launch + 2 * stored_bytes(node) / bandwidth
    for node in region.outputs:
        readers = [each for each in nodes.users_past_views(node) if each not in members]
        if not any(map(nodes.works_in_memory, readers)):
            total += stored_bytes(node) / bandwidth
    return total


def moved_bytes(region: EncodedRegion) -> int:
    """Returns the bytes of the region's inputs and results, which any code for it must move."""
    return sum(map(stored_bytes, region.inputs + region.outputs))


def _ends_kernel(node: fx.Node, target: Target) -> bool:
    """Whether it is ATen's, or a reduction that is not over the last axes, or whose rows are too few for the GPU."""
    if not is_reduction(node) or name_of(node) in SELECTIONS | OF_LISTS:
        return is_reduction(node)
    x, dims = value_of(node.args[0]), nodes.arguments(node).get("dim")
    dims = range(x.dim()) if dims is None or dims == [] else [dims] if isinstance(dims, int) else dims
    reduced = {dim % max(1, x.dim()) for dim in dims}
    kept = [dim for dim, size in enumerate(x.shape) if hint(size) > 1 and dim not in reduced]
    rows = math.prod(hint(x.shape[dim]) for dim in kept)
    is_few = rows < 2 * target.sms and regions.work_of(node) > _LONGEST_UNSPLIT_ROW * rows
    return is_few or max(kept, default=-1) > min(reduced, default=0)


def _kernel_microseconds(roots: set[fx.Node], available: set[fx.Node], target: Target, bandwidth: float) -> float:
    machine, steps = target.machine, regions.ancestors(roots, available)
    # ATen selects by radix: it reads a row once for each byte of an element, and once more to collect the chosen.
    passes = max(value_of(node).itemsize + 1 if name_of(node) in SELECTIONS else 1 for node in roots)
    moved = passes * sum(map(stored_bytes, regions.inputs_of(steps))) + sum(map(stored_bytes, roots))
    instructions = sum(regions.work_of(node) for node in steps if name_of(node) not in _FREE)
    launches = 2 if any(_ends_kernel(node, target) for node in roots) else 1  # a split reduction has two stages
    return launches * machine.launch + max(moved / bandwidth, instructions / (WARP * machine.issue_rate * target.sms))
