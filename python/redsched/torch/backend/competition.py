"""The least time that Inductor could take over a region: the kernels that it is known to make, each at full speed.

It fuses reductions along rows with the elementwise work on both sides of them. Any other reduction gets a kernel of
its own, and what uses its totals reads the inputs again. It leaves selections to ATen.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable

from torch import fx

from redsched.dialect.reductions.groups import SPARSE, prefers_atomics
from redsched.target import WARP, Target
from redsched.torch.backend import nodes, regions
from redsched.torch.backend.encoding import EncodedRegion
from redsched.torch.backend.indexed_rules import BAGS, GATHERS, PUTS, SEGMENTED
from redsched.torch.backend.nodes import elements, grouped, is_grouping, is_reduction, name_of, stored_bytes, value_of
from redsched.torch.backend.rules import GENERATORS, OF_LISTS, SELECTIONS, VIEWS
from redsched.torch.backend.sizes import hint
from redsched.torch.backend.window_rules import CONVOLUTIONS

_FREE = (*VIEWS, *GENERATORS, "clone", "getitem")  # any other operation takes an instruction or more for each element
# In microseconds, from Inductor's kernels on an H200: an atomic operation on a float of 32 bits, and what it takes more
# if all go to one address.
_ATOMIC, _CROWDING = 2.2e-6, 0.05
_SORT, _SLACK = 1e-4, 1.2  # for one index and pass; and over Inductor's least time, for the rest
_TERMS_AT_ONCE = {2: 16}  # of a product on tensor cores, in the time of one instruction, by the bytes of an element
_CONVOLVING = 150  # instructions for an element of a depthwise conv1d, whose kernel in ATen works on one at a time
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
    return _read_bytes(set(region.members)) + sum(map(stored_bytes, region.outputs))


def graph_bytes(graph: fx.Graph) -> int:
    """Returns the bytes of the tensors that go through memory however a graph's other work is fused."""
    ends = [node for node in graph.nodes if not nodes.is_view(node) and nodes.works_in_memory(node)]
    sources = (nodes.source_past_views(source) for node in ends for source in node.all_input_nodes)
    return sum(elements(node) * value_of(node).itemsize for node in filter(nodes.is_tensor, {*ends, *sources}))


def score_bytes(region: EncodedRegion) -> int:
    """Returns the bytes of the products that only Inductor's code would store."""
    return sum(map(stored_bytes, filter(nodes.is_product, region.members)))


def _read_bytes(steps: set[fx.Node]) -> int:
    """A table that is only gathered from counts no more than what is taken of it."""
    total = 0.0
    for node in regions.inputs_of(steps):
        readers = [user for user in node.users if user in steps]
        is_table = all(name_of(user) in (*GATHERS, *BAGS) and user.args[0] is node for user in readers)
        taken = sum(map(regions.work_of, readers)) * value_of(node).itemsize if is_table else math.inf
        total += min(stored_bytes(node), taken)
    return int(total)


def grouping_microseconds(region: EncodedRegion, launches: int) -> tuple[float, float]:
    """Returns rough times for a region with groupings: its own if the indices are in no order, and Inductor's.

    Made-up indices would say little of real ones, so such a region is never timed.
    """
    machine, groupings = region.target.machine, list(filter(is_grouping, region.members))
    theirs = inductor_microseconds(region, machine.bandwidth)
    ours, are_sparse, sorted_already = theirs, True, set[fx.Node]()
    for node in groupings:
        (values, indices), name, options = grouped(node), name_of(node), nodes.arguments(node)
        count = max((stored_bytes(each) // value_of(each).itemsize for each in indices), default=1)
        are_sparse &= elements(node) >= SPARSE * elements(values) and nodes.is_made(node.args[0])
        is_plain_store = name == "scatter" or (name in PUTS and not options.get("accumulate", True))
        if (
            name in ("histc", *BAGS)
            or is_plain_store
            or (not nodes.is_made(node.args[0]) and _is_updated(node.args[0]))
        ):
            return math.inf, theirs  # Inductor's or ATen's kernel does no more than it must
        crowding = _CROWDING / elements(node)
        theirs += elements(values) * (_ATOMIC * (4 if value_of(node).itemsize < 4 else 1) + crowding)
        is_sorted = (
            value_of(node).is_floating_point() and name not in SEGMENTED and elements(node) < SPARSE * elements(values)
        )
        sources = set(map(nodes.source_past_views, indices)) - sorted_already
        if is_sorted and sources and not prefers_atomics(max(1, elements(values) // count), elements(node)):
            sorted_already |= sources
            ours += count * _SORT * math.ceil((elements(node) * count // elements(values)).bit_length() / 8)
    ours = moved_bytes(region) / machine.bandwidth if are_sparse else ours
    return _SLACK * ours + launches * machine.launch, theirs


def _is_updated(node: fx.Node) -> bool:
    """Whether it is an input that the graph changes, which Inductor then does in place."""
    return any(nodes.operator_name(user) == "copy_" and user.args[0] is node for user in node.users)


def _ends_kernel(node: fx.Node, target: Target) -> bool:
    """Whether it is ATen's, or a reduction that is not over the last axes, or whose rows are too few for the GPU."""
    if nodes.is_product(node):
        return True
    if not is_reduction(node) or name_of(node) in SELECTIONS | OF_LISTS or is_grouping(node) or nodes.is_window(node):
        return is_reduction(node)
    x, dims = value_of(node.args[0]), nodes.arguments(node).get("dim")
    dims = range(x.dim()) if dims is None or dims == [] else [dims] if isinstance(dims, int) else dims
    longer = {dim for dim, size in enumerate(x.shape) if hint(size) > 1}
    reduced = longer & {dim % max(1, x.dim()) for dim in dims}
    kept = longer - reduced
    rows = math.prod(hint(x.shape[dim]) for dim in kept)
    is_few = rows < 2 * target.sms and regions.work_of(node) > _LONGEST_UNSPLIT_ROW * rows
    return is_few or max(kept, default=-1) > min(reduced, default=x.dim())


def _convolves_a_line(node: fx.Node) -> bool:
    return name_of(node) in CONVOLUTIONS and value_of(node.args[0]).dim() == 3


def _kernel_microseconds(roots: set[fx.Node], available: set[fx.Node], target: Target, bandwidth: float) -> float:
    machine, steps = target.machine, regions.ancestors(roots, available)
    # ATen selects by radix: it reads a row once for each byte of an element, and once more to collect the chosen.
    passes = max(value_of(node).itemsize + 1 if name_of(node) in SELECTIONS else 1 for node in roots)
    moved = passes * _read_bytes(steps) + sum(map(stored_bytes, roots))
    instructions = sum(regions.work_of(node) for node in steps if name_of(node) not in _FREE)
    instructions += sum(_CONVOLVING * regions.work_of(node) for node in roots if _convolves_a_line(node))
    launches = 2 if any(_ends_kernel(node, target) for node in roots) else 1  # a split reduction has two stages
    for node in filter(nodes.is_product, roots):
        terms = elements(node) * nodes.depth_of(node)
        instructions += terms // _TERMS_AT_ONCE.get(value_of(node).itemsize, 1)
    return launches * machine.launch + max(moved / bandwidth, instructions / (WARP * machine.issue_rate * target.sms))
