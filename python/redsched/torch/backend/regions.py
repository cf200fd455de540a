"""Choosing the nodes of an ATen graph that become one fusion."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable

from torch import fx

from redsched.torch.backend.nodes import (
    closure,
    elements,
    grouped,
    is_grouping,
    is_made,
    is_product,
    is_random,
    is_reduction,
    is_tensor,
    is_window,
    name_of,
    stored_bytes,
    users_past_views,
    value_of,
    works_in_memory,
)
from redsched.torch.backend.obstacles import obstacle
from redsched.torch.backend.paths import Convex, Stretches
from redsched.torch.backend.rules import COMPARISONS, GENERATORS, OF_LISTS, VIEWS
from redsched.torch.backend.window_rules import CONVOLUTIONS
from redsched.torch.backend.windows import too_costly_to_repeat

MAX_NODES = 200  # which bounds the time to compile a region
LARGE_SHARE = 8  # work counts as large from one part in so many of the seed's
_EXACT = (*VIEWS, *GENERATORS, *COMPARISONS, "where", "relu", "abs", "neg", "clone")
_PADDINGS = ("constant_pad_nd", "slice_scatter")


def is_seed(node: fx.Node) -> bool:
    """Whether a region may grow around it."""
    return is_reduction(node) or is_random(node)


def work_of(node: fx.Node) -> int:
    """The number of elements that it computes or reduces."""
    return sum(map(elements, worked_on(node)))


def worked_on(node: fx.Node) -> list[fx.Node]:
    """The tensors that a reduction reduces. For any other node, the node itself."""
    if not is_reduction(node):
        return [node]
    if is_grouping(node):
        return [max(node, grouped(node)[0], key=elements)]
    if is_window(node) or is_product(node):
        return [max(node, *node.all_input_nodes, key=elements)]
    return list(node.args[0]) if name_of(node) in OF_LISTS else [node.args[0]]


def grow(seed: fx.Node, stretches: Stretches, is_refused: Callable[[fx.Node], bool]) -> list[fx.Node]:
    """A seed with all that can run beside it, in the graph's order. No path leaves the region and returns."""
    size, device, stretch = work_of(seed), value_of(seed).device, stretches.of(seed)
    region = Convex(seed)
    members = region.members
    used = set[fx.Node]()  # the large tensors that members read or compute
    too_costly = too_costly_to_repeat(seed) if is_window(seed) else set()

    @functools.cache
    def fits(node: fx.Node) -> bool:
        if is_refused(node) or obstacle(node) or stretches.of(node) != stretch or name_of(node) in OF_LISTS:
            return False
        if is_grouping(node) and not is_grouping(seed):  # its region could not be timed
            return False
        if (is_window(node) and node is not seed) or node in too_costly:  # each window would compute it again
            return False
        if name_of(node) in _PADDINGS and all(is_window(user) and user is not seed for user in node.users):
            return False  # it costs the window's own region nothing, and its rows may be odd
        if name_of(seed) in CONVOLUTIONS and is_reduction(node) and node is not seed:  # cuDNN's may be the faster one
            return False
        return work_of(node) <= size and value_of(node).device == device

    @functools.cache
    def is_large(node: fx.Node) -> bool:
        return work_of(node) * LARGE_SHARE >= size

    def shares_data(reduction: fx.Node) -> bool:
        """Whether a reduction reads large data that the region reads too. If not, it would gain nothing there."""
        seen, pending = set[fx.Node](), [grouped(reduction)[0]] if is_grouping(reduction) else worked_on(reduction)
        while pending:
            if (node := pending.pop()) not in seen and is_large(node):
                if node in used:
                    return True
                seen.add(node)
                if fits(node):
                    pending += node.all_input_nodes
        return False

    def note_data_of(member: fx.Node) -> None:
        used.update(each for each in (member, *member.all_input_nodes) if elements(each) * LARGE_SHARE >= size)

    def add(nodes: Iterable[fx.Node]) -> bool:
        count = len(members)
        for node in nodes:
            if len(members) >= MAX_NODES:
                break
            if (
                fits(node)
                and (not (is_reduction(node) and is_large(node)) or shares_data(node))
                and region.admits(node)
            ):
                region.add(node)
                note_data_of(node)
        return len(members) > count

    note_data_of(seed)
    while len(members) < MAX_NODES:
        sources = [each for node in members for each in node.all_input_nodes if each not in members]
        sources = [source for source in sources if not is_made(source)]
        # Other readers of a full-size input are tried too: a gradient's row sums and column sums meet only there.
        shared = [*members, *(source for source in sources if elements(source) == size)]
        near = dict.fromkeys(sources + [user for each in shared for user in each.users if user not in members])
        if not (add(filter(is_large, near)) or add(node for node in near if not is_large(node))):
            break
    # What is made from nothing comes last. Its other users keep a copy, so no path leads through it.
    while more := {each for each in inputs_of(set(members)) if is_made(each) and fits(each)}:
        members |= dict.fromkeys(more)
    return sorted(_trim(set(members), size))


def ancestors(nodes: Iterable[fx.Node], members: set[fx.Node]) -> set[fx.Node]:
    """The nodes, and the members that they are computed from."""
    return closure(nodes, members.__contains__, lambda node: node.all_input_nodes)


def inputs_of(nodes: set[fx.Node]) -> set[fx.Node]:
    """The tensors that the nodes read, other than each other."""
    return {source for node in nodes for source in node.all_input_nodes if is_tensor(source)} - nodes


def _trim(grown: set[fx.Node], size: int) -> set[fx.Node]:
    """Drops what has nothing to do with a seed, and views of inputs, which kernels read through their strides."""
    members = ancestors(closure(filter(is_seed, grown), grown.__contains__, lambda node: node.users), grown)
    read = inputs_of(members)
    for node in grown - members:  # a result that must be stored anyway, and needs no large input of its own
        if elements(node) == size and any(map(works_in_memory, users_past_views(node))):
            needed = ancestors([node], grown)
            large = {each for each in inputs_of(needed) if elements(each) == size}
            if large and large <= read:
                members |= needed
    members |= {user for node in members if isinstance(node.meta["val"], tuple | list) for user in node.users}
    while views := {node for node in members if name_of(node) in (*VIEWS, "getitem") and node.args[0] not in members}:
        members -= views
    return members


def outputs(members: list[fx.Node]) -> list[fx.Node]:
    """The members that the fusion must store. Others that the graph still uses are cheaper to leave in it too."""
    inside, left, stored = set(members), set[fx.Node](), []
    for node in reversed(members):
        if users := [user for user in node.users if user not in inside or user in left]:
            if name_of(node) in VIEWS or _is_cheaper_again(node, inside, users):
                left.add(node)
            else:
                stored.append(node)
    return stored[::-1]


def _is_cheaper_again(node: fx.Node, members: set[fx.Node], users: list[fx.Node]) -> bool:
    """Whether users outside the region had better compute a member themselves, from the region's inputs."""
    steps = ancestors([node], members)
    if any(map(is_seed, steps)):
        return False
    if is_made(node) or all(name_of(each) in (*VIEWS, *GENERATORS) or _widens(each) for each in steps):
        return True
    if not all(name_of(each) in _EXACT or _widens(each) for each in steps):
        return False  # Inductor might round it otherwise, and compare that with a total of ours
    readers = [each for user in users for each in (users_past_views(user) if name_of(user) in VIEWS else [user])]
    is_fusible = not any(map(works_in_memory, readers))
    return is_fusible and sum(map(stored_bytes, inputs_of(steps))) < 2 * stored_bytes(node)  # a store and a load


def _widens(node: fx.Node) -> bool:
    return name_of(node) == "convert_element_type" and value_of(node).itemsize > value_of(node.args[0]).itemsize
