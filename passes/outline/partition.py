"""Grouping the roots of a function into kernels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from itertools import permutations

from redsched.passes.outline.fuse import NeedsCut
from redsched.passes.outline.products import gain_from_sharing
from redsched.passes.outline.roots import (
    Axes,
    Root,
    Segment,
    axes_of,
    conditions,
    find_root,
    fits,
    fuse_roots,
    turns_for,
)

from redsched.dialect.diagnostics import refuse
from redsched.dialect.function import Buffer, Function
from redsched.dialect.reductions import SEARCH
from redsched.dialect.reductions.groups import FEW, is_one_store
from redsched.dialect.shapes.extents import ONE, Extent, product
from redsched.dialect.syntax import producer
from redsched.kernels.host import nonempty
from redsched.kernels.products import products_among

MANY_BUFFERS = 32  # for one kernel to load, or to store
_SHORT = 2**20  # elements, for which a kernel takes little longer than for one
Group = tuple[int, Axes, list[Root]]  # the roots of one kernel, after how many kernels it must wait for


def partition(function: Function) -> list[Segment]:
    """Groups the stores into kernels, in an order in which they can run. Raises NeedsCut."""
    depths, loads, bases = dict[Buffer, int](), dict[Buffer, set[Buffer]](), scatter_bases(function)
    roots, ordered = [], set[Buffer]()  # those with a scan or a search, which share no kernel with partials
    tiled = set[Buffer]()  # those with a product
    for buffer in nonempty(function.cuts + function.outputs):  # a cut comes before whatever loads it
        roots.append(find_root(function, buffer))
        body = fuse_roots(function, roots[-1:]).body
        if any(node.op == "scan" or node.detail is SEARCH for node in body.nodes):
            ordered.add(buffer)
        if products_among(body.nodes):
            tiled.add(buffer)
        loads[buffer] = body.loaded
        needs = [*loads[buffer], *(base for base, result in bases.items() if result is buffer)]
        depths[buffer] = max((depths[needed] + 1 for needed in needs if needed in depths), default=0)

    # A scatter into an argument comes after all that reads it, so that it can be done in place.
    copies = {base: function.readable.get(function.source_of(base)) for base in bases}
    changed = {result: copies.get(base) for base, result in bases.items() if result in function.outputs}
    for result, argument in changed.items():
        readers = [each for each in loads if argument in loads[each] and each not in (result, *changed)]
        depths[result] = max([depths[result], *(depths[each] + 1 for each in readers)])

    def may_share(root: Root, other: Root) -> bool:
        """The copy of an argument has a kernel of its own, which is not launched if it would change nothing.

        A result stays out of a kernel of atomic operations that mostly ends at once.
        """
        if other.scatter and conditions(function, other) and not root.scatter and root.buffer in function.outputs:
            return False
        return not copies.get(root.buffer) and changed.get(root.buffer) not in loads[other.buffer]

    def is_late_enough(root: Root, depth: int) -> bool:
        """Nothing waits for a result, so it may be stored later than it could be. A cut may not."""
        return depth == depths[root.buffer] or (depth > depths[root.buffer] and root.buffer in function.outputs)

    def seniority(root: Root) -> tuple[bool, bool, int, tuple[int, int]]:
        """The roots with the least freedom found the groups."""
        size = root.domain.width if root.domain else product(root.shape)
        return root.axes is not None, root.buffer in function.cuts, depths[root.buffer], size.magnitude

    groups: list[Group] = []
    # The groups that have so many rows, or so many elements.
    by_size: dict[Extent, list[Group]] = defaultdict(list)
    for root in sorted(roots, key=seniority, reverse=True):
        own = root.layout or root.axes
        for depth, axes, members in by_size[own.rows * own.width if own else product(root.shape)]:
            together = [root, *members]
            clashes = any(each.fold for each in together) and any(each.buffer in ordered for each in together)
            clashes = clashes or not all(may_share(root, each) and may_share(each, root) for each in members)
            has_room = (len(members) < MANY_BUFFERS or root.fold) and not clashes
            if not (has_room and fits(root, axes) and is_late_enough(root, depth)):
                continue
            if any(each.buffer in tiled for each in together):
                gains = _shares_scores(function, root, members, axes)
            else:
                gains = _runs_alike(function, root.axes, axes) and _can_fuse(function, root, members, axes)
            if gains:
                members.append(root)
                break
        else:
            axes = axes_of(function, [root])
            groups.append((depths[root.buffer], axes, [root]))
            for size in {axes.rows, axes.rows * axes.width}:
                by_size[size].append(groups[-1])

    def may_join(small: Group, large: Group) -> bool:
        """Whether two groups may run at once, at the later one's time."""
        members, depth = [*small[2], *large[2]], max(small[0], large[0])
        early = [root for own, _, each in (small, large) if own < depth for root in each]
        if any(root.buffer not in function.outputs for root in early) or len(members) > MANY_BUFFERS:
            return False
        if any(root.fold or root.buffer in ordered | tiled or root.buffer in bases for root in members):
            return False
        return all(may_share(a, b) and a.buffer not in loads[b.buffer] for a, b in permutations(members, 2))

    groups = _with_scatters_joined(function, groups, may_join)
    groups.sort(key=lambda group: group[0])
    return [fuse_roots(function, sorted(members, key=lambda root: root.buffer.number)) for _, _, members in groups]


def _with_scatters_joined(
    function: Function, groups: list[Group], may_join: Callable[[Group, Group], bool]
) -> list[Group]:
    """A short kernel is mostly its launch. So scatters with fewer rows are worth computing several times in another."""
    for small in [each for each in groups if all(root.scatter for root in each[2])]:
        for large in (each for each in groups if each is not small and _is_short(each[1], small[2])):
            axes, members = large[1], [*large[2], *small[2]]
            has_turns = all(turns_for(root, axes) and _runs_alike(function, root.axes, axes) for root in small[2])
            is_left = any(each is small for each in groups)
            if is_left and has_turns and may_join(small, large) and _keeps_axes(function, members, axes):
                joined = max(small[0], large[0]), axes, members
                groups = [joined if each is large else each for each in groups if each is not small]
                break
    return groups


def _is_short(axes: Axes, scatters: list[Root]) -> bool:
    """Whether a kernel is, if it has some multiple of the rows of these scatters."""
    size, are_few = axes.rows * axes.width, all(root.scatter and "few" in root.scatter.attributes for root in scatters)
    return size.factor * (FEW if size.symbols else 1) <= _SHORT and (are_few or not size.symbols)


def _keeps_axes(function: Function, roots: list[Root], axes: Axes) -> bool:
    """Whether these roots make one kernel, and it has those axes."""
    own = axes_of(function, sorted(roots, key=lambda root: root.buffer.number))
    return (own.rows, own.width) == (axes.rows, axes.width) and _can_fuse(function, roots[-1], roots[:-1], axes)


def scatter_bases(function: Function) -> dict[Buffer, Buffer]:
    """Returns, for each cut that a scatter starts from, the buffer of that scatter's result."""
    scatters = {buffer: producer(function.source_of(buffer), "red.scatter") for buffer in function.stored}
    bases = {}
    for buffer, op in ((buffer, op) for buffer, op in scatters.items() if op):
        base = function.readable.get(op.operands[0])
        is_own = base in function.cuts and len(list(op.operands[0].uses)) == 1
        if not is_one_store(op) or len(list(op.result.uses)) > 1 or not (is_own or "overwrites" in op.attributes):
            raise refuse(op, "this scatter is not yet one store; run red-expand-groups and red-place-scatters first")
        if base and is_own:
            bases[base] = buffer
    return bases


def _runs_alike(function: Function, own: Axes | None, axes: Axes) -> bool:
    """Extents may fit by chance, as a square's rows fit its columns. One kernel would then read across the grain."""
    if own is None:
        return True
    shapes = [function.shape(each.tensor) for each in (own, axes)]
    if shapes[0] == shapes[1] and own.width == axes.width:
        return own.column_dims == axes.column_dims
    return _has_last_columns(function, own) == _has_last_columns(function, axes)


def _has_last_columns(function: Function, axes: Axes) -> bool:
    shape = function.shape(axes.tensor)
    rows, columns = ([dim for dim in dims if shape[dim] != ONE] for dims in (axes.row_dims, axes.column_dims))
    return max(rows, default=-1) < min(columns, default=len(shape))


def _shares_scores(function: Function, root: Root, members: list[Root], axes: Axes) -> bool:
    try:
        *apart, joined = (fuse_roots(function, each, axes).body for each in ([root], members, [root, *members]))
    except NeedsCut:
        return False
    return gain_from_sharing(apart, joined)


def _can_fuse(function: Function, root: Root, members: list[Root], axes: Axes) -> bool:
    try:
        alone = fuse_roots(function, [root], axes)
        # The sizes of its groups, and the direction of its scans, must suit the others' too.
        if any(node.op in ("group", "scan") for node in alone.body.nodes):
            fuse_roots(function, [root, *members], axes)
    except NeedsCut:
        return False
    return True
