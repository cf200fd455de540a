"""Phases: the kernels of a function, each a set of stores over one domain of rows and columns."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from mlir import ir

from redsched.analysis.access import Access
from redsched.analysis.digits import Index, cut, join, whole
from redsched.analysis.fuse import Fuser, NeedsCut, Probe, is_group, reduced_width
from redsched.analysis.graph import Node, reachable
from redsched.analysis.masks import Mask, masked_loads
from redsched.dialect.diagnostics import refuse
from redsched.dialect.function import Buffer, Function
from redsched.dialect.reductions import SEARCH, Prefix, Reduction, reduction_of
from redsched.dialect.shapes.extents import ONE, ZERO, Extent, product
from redsched.dialect.syntax import attribute, producer
from redsched.dtypes import DType, int32, int64

_SHORTEST_PLAIN_ROW = 32
MANY_BUFFERS = 32  # for one kernel to load, or to store
MOST_BESIDE_A_ROW = 16  # values of a whole row that its first thread may store, such as its best few elements


@dataclass(frozen=True)
class Frame:
    """A domain, as the kept and the reduced dimensions of some tensor."""

    tensor: ir.Value
    column_dims: tuple[int, ...]
    row_dims: tuple[int, ...]
    rows: Extent
    width: Extent
    location: ir.Location

    @classmethod
    def of(cls, function: Function, tensor: ir.Value, column_dims: tuple[int, ...], location: ir.Location) -> Frame:
        shape = function.shape(tensor)
        row_dims = tuple(dim for dim in range(len(shape)) if dim not in column_dims)
        rows, width = (product(shape[dim] for dim in dims) for dims in (row_dims, column_dims))
        return cls(tensor, column_dims, row_dims, rows, width, location)


@dataclass(frozen=True)
class Root:
    """A buffer to store. If reductions feed it, they decide its domain."""

    buffer: Buffer
    value: ir.Value
    frame: Frame | None
    # Its row-major position, in pieces: each piece's extent, and its rank among the rows' pieces (None for columns).
    pieces: tuple[tuple[Extent, int | None], ...]
    # If its reductions are over blocks of the rows that a wider reduction needs whole, the frame of that one.
    host: Frame | None = None
    fold: Reduction | None = None  # if the buffer takes partials of `value` down the columns, their kind
    row_groups: Extent = ONE  # how many groups of rows have partials of their own
    layout: Frame | None = None  # if no reduction feeds it, the rows and columns that `red.columns` gives it
    per_row: int = 1  # how many values of the whole row it holds, if it does not have the row's columns

    @property
    def domain(self) -> Frame | None:
        return self.host or self.frame


@dataclass(frozen=True)
class Store:
    access: Access
    value: Node
    every: int  # the columns that share one of its elements; 0 if a whole row does
    fold: Reduction | None = None  # how a block's rows are combined, if it is stored once after all of them

    @property
    def by_column(self) -> bool:
        return self.every > 0


@dataclass(frozen=True)
class Sweep:
    """One pass along the row."""

    reductions: tuple[Node, ...]
    stores: tuple[Store, ...]

    def __str__(self) -> str:
        return ", ".join([node.detail.name for node in self.reductions] + ["store"] * bool(self.stores))

    @property
    def merged(self) -> list[Node]:
        """The reductions whose accumulators the threads of a row merge."""
        return [node for node in self.reductions if node.detail.accumulators]

    @property
    def searches(self) -> list[Node]:
        return [node for node in self.reductions if node.detail is SEARCH]

    @property
    def prefixes(self) -> list[Node]:
        """The scans for which this sweep finds each block's total."""
        return [node for node in self.reductions if isinstance(node.detail, Prefix)]

    @cached_property
    def nodes(self) -> list[Node]:
        """What is computed for each column, and the values of the whole row that go into it."""
        roots = [each for node in self.reductions for each in node.operands] + [store.value for store in self.stores]
        return reachable(roots, stop=lambda node: not node.by_column)

    @cached_property
    def loads(self) -> list[Access]:
        return [node.detail for node in self.nodes if node.op == "load" and node.by_column]


class Phase:
    def __init__(self, function: Function, roots: Sequence[Root], frame: Frame | None = None) -> None:
        self.function = function
        self.frame = frame or _frame_of(function, roots)
        self.rows, self.columns = self.frame.rows, self.frame.width
        self.widths = function.widths(self.columns)
        self.width = self.widths.most
        fuser = Fuser(function, self.columns)
        self.graph = fuser.graph
        self.row_groups = max((root.row_groups for root in roots), key=lambda extent: extent.magnitude)
        if any(root.fold and root.row_groups != self.row_groups for root in roots):
            raise refuse(self.frame.location, "the partials of one kernel must all have the same groups of rows")
        self.buffers = [root.buffer for root in roots]
        self.stores = [self._store(fuser, root, place) for root in roots for place in range(root.per_row)]
        self.nodes = reachable(store.value for store in self.stores)
        self.totals = fuser.totals
        self.reductions = [node for node in self.nodes if node.op == "reduce"]
        self.groups = [node for node in self.nodes if node.op == "group"]
        self.scans = [node for node in self.nodes if node.op == "scan"]
        self.searches = [node for node in self.reductions if node.detail is SEARCH]
        self.loads: list[Access] = [node.detail for node in self.nodes if node.op == "load"]

        self.loads_from: dict[Buffer, list[Node]] = {}
        for node in (node for node in self.nodes if node.op == "load"):
            self.loads_from.setdefault(node.detail.buffer, []).append(node)
        self.stores_to: dict[Buffer, list[Store]] = {}
        for store in self.stores:
            self.stores_to.setdefault(store.access.buffer, []).append(store)

        self.partials = [store for store in self.stores if store.fold]
        self.accesses = self.loads + [store.access for store in self.stores]

        # All elements are stored in one sweep, after its loads, so that a result may overwrite an input.
        wide = tuple(store for store in self.stores if store.by_column)
        self.store_level = max((store.value.level for store in wide), default=-1)
        self.sweeps = [
            Sweep(tuple(n for n in self.reductions if n.level == level + 1), wide if level == self.store_level else ())
            for level in range(max([self.store_level + 1, *(node.level for node in self.reductions)]))
        ]

    def _store(self, fuser: Fuser, root: Root, place: int) -> Store:
        shape, location = root.buffer.shape, self.frame.location
        if not _fits(root, self.frame):
            raise refuse(root.value, f"{root.buffer.name} does not lie over {self.rows} rows of {self.columns} columns")
        row, column = whole(self.graph.row, self.rows), whole(self.graph.column, self.columns)
        if self.row_groups != ONE:  # groups take turns, so a block that strides over the rows stays in one of them
            within, group = fuser.delinearize(row, (self.rows.over(self.row_groups) or ONE, self.row_groups), location)
            row = group + within
        if root.fold:
            indices = fuser.delinearize(row + column, self.function.shape(root.value), location)
            part = fuser.delinearize(whole(self.graph.cluster, shape[0] * self.row_groups) + column, shape, location)
            return Store(fuser.access(root.buffer, part), fuser.element(root.value, indices), 1, root.fold)
        pieces, every = root.pieces, 0
        if root.layout:
            ranks = {dim: rank for rank, dim in enumerate(root.layout.row_dims)}
            pieces = tuple((extent, ranks.get(dim)) for dim, extent in enumerate(shape))
        elif root.frame is None:
            pieces = ((self.rows, 0),) if product(shape) == self.rows else ((self.rows, 0), (self.columns, None))
        elif root.frame.width != self.columns:  # its own rows are blocks of ours
            every = root.frame.width.factor
            block, column = cut(column, (self.columns.over(root.frame.width) or ONE, root.frame.width)) or ()
            row += block
        row_extents = tuple(extent for _, extent in sorted((rank, e) for e, rank in pieces if rank is not None))
        column_extents = tuple(extent for extent, rank in pieces if rank is None)
        by_element = product(column_extents) != ONE
        rows = fuser.delinearize(row, row_extents, location)
        if root.per_row > 1:
            by_element, column = (
                False,
                whole(self.graph.add("constant", int64, (), place, location), Extent(root.per_row)),
            )
        elif not by_element:
            column = ()
        columns = iter(fuser.delinearize(column, column_extents, location))
        indices = fuser.delinearize(
            join(next(columns) if rank is None else rows[rank] for _, rank in pieces), shape, location
        )
        return Store(fuser.access(root.buffer, indices), fuser.element(root.value, indices), 1 if by_element else every)

    @property
    def stored(self) -> tuple[int, ...]:
        """The `stores` attribute of its `red.phase`."""
        return tuple(buffer.number - len(self.function.inputs) for buffer in self.buffers)

    @property
    def scans_backwards(self) -> bool:
        """Whether its scans, which all have one direction, run from the end of the row."""
        return any(node.detail.is_reversed for sweep in self.sweeps for node in sweep.prefixes)

    @property
    def resident(self) -> Extent | None:
        """The number of clusters that walk each group of rows, if the phase keeps column partials."""
        return self.partials[0].access.buffer.shape[0] if self.partials else None

    @property
    def sums_partials(self) -> bool:
        return any(producer(value, "red.partial") for buffer in self.needs for value in buffer.value.owner.operands)

    @cached_property
    def predicate(self) -> Node | None:
        """A value of the whole launch without which every store would only copy an argument, element for element."""
        predicates = {store.value.operands[0] if _may_keep(store) else None for store in self.stores}
        predicate = predicates.pop()
        return None if predicates or predicate is None or predicate.level or predicate.by_row else predicate

    @cached_property
    def fallbacks(self) -> set[Access]:
        """The loads that are needed only where the predicate is false."""
        if self.predicate is None:
            return set()
        needed = reachable(node for store in self.stores for node in store.value.operands[:2])
        return {store.value.operands[2].detail for store in self.stores if store.value.operands[2] not in needed}

    @cached_property
    def masks(self) -> dict[Access, Mask]:
        """The loads that are needed only where a bound on the index holds."""
        return masked_loads(self.nodes, [store.value for store in self.stores])

    @cached_property
    def row_loads(self) -> list[Access]:
        """The loads that take a row of their own for each row of the domain."""
        own = [access for access in self.loads if access.column_part and (access.by_row or self.rows == ONE)]
        own = [access for access in own if access not in self.fallbacks]
        # Beside those, a row that several share, such as one for each sample, is found in the cache like a weight.
        return [access for access in own if not self._is_shared_by_rows(access)] or own

    def _is_shared_by_rows(self, access: Access) -> bool:
        digits = [digit for digit, _ in access.offset if digit.source.by_row]
        is_plain = all(digit.source is self.graph.row for digit in digits)
        return is_plain and product(digit.extent for digit in digits) != self.rows

    @property
    def has_narrow_rows(self) -> bool:
        """Whether its rows are all of 16-bit or smaller floats."""
        return bool(self.row_loads) and all(access.buffer.dtype.is_narrow for access in self.row_loads)

    @property
    def matrices(self) -> list[Access]:
        """Those of them whose rows are contiguous."""
        return [access for access in self.row_loads if access.is_contiguous]

    @property
    def index_type(self) -> DType:
        """A type that holds the byte offset of any column, with room for loops that overshoot the row."""
        return int32 if self.width < 2**26 else int64

    def accumulator_types(self, sweep: Sweep) -> list[DType]:
        """Returns the types of the accumulators of all reductions of a sweep."""
        return [
            each for node in sweep.reductions for each in node.detail.accumulator_types(node.dtype, self.index_type)
        ]

    def sweeps_reading(self, access: Access) -> list[int]:
        return self._sweeps_by_load.get(access, [])

    @cached_property
    def _sweeps_by_load(self) -> dict[Access, list[int]]:
        levels: dict[Access, list[int]] = {}
        for level, sweep in enumerate(self.sweeps):
            for access in sweep.loads:
                levels.setdefault(access, []).append(level)
        return levels

    @property
    def needs(self) -> set[Buffer]:
        """The cuts that it loads."""
        return {access.buffer for access in self.loads if access.buffer in self.function.cuts}


def find_root(function: Function, buffer: Buffer) -> Root:
    value = function.source_of(buffer)
    if partial := producer(value, "red.partial"):
        source, axes = partial.operands[0], attribute(partial, "axes")
        shape = function.shape(source)
        frame = Frame.of(function, source, tuple(range(axes[-1] + 1, len(shape))), partial.location)
        return Root(buffer, source, frame, (), None, reduction_of(partial), product(shape[: axes[0]]))
    probe = Probe(function)
    total = product(buffer.shape)
    probe.element(value, probe.delinearize(whole(probe.graph.row, total), buffer.shape, value.location))
    if not probe.found:
        dims = function.column_dims(buffer)
        return Root(
            buffer, value, None, (), layout=None if dims is None else Frame.of(function, value, dims, value.location)
        )

    def beside(reduced: ir.Value, indices: tuple[Index, ...]) -> Root | NeedsCut:
        return _root_beside(function, buffer, probe, reduced, join(indices))

    # The reduction with the most totals in use gives the rows.
    root = beside(*max(probe.found, key=lambda found: _size(join(found[1])).magnitude))
    if isinstance(root, NeedsCut):
        others = (beside(*found) for found in probe.found if found[0] != root.value)
        root.later = [each for each in others if isinstance(each, NeedsCut)]
        raise root
    assert root.frame is not None
    return _with_host(function, root) if is_group(root.frame.width) and root.per_row == 1 else root


def _root_beside(function: Function, buffer: Buffer, probe: Probe, reduced: ir.Value, digits: Index) -> Root | NeedsCut:
    """Returns the root whose rows are those of a reduction. What these leave of its position must be the columns."""
    op, total = producer(reduced), product(buffer.shape)
    assert op is not None
    width = reduced_width(function, op)
    if any(digit.source is not probe.graph.row for digit in digits):
        return NeedsCut(reduced, "its totals are used out of order")
    pieces: list[tuple[Extent, int | None]] = []
    reached = ONE
    for digit in [*sorted(digits, key=lambda digit: digit.step.magnitude), None]:
        gap = (digit.step if digit else total).over(reached)
        if gap is None:
            return NeedsCut(reduced, "its totals are used out of order")
        pieces.append((gap, None))
        if digit:
            pieces.append((digit.extent, digits.index(digit)))
            reached = digit.step * digit.extent
    uses = product(extent for extent, rank in pieces if rank is None)
    is_short = uses not in (ONE, width) and op.name == "red.reduce" and _is_joined_from_totals(probe, uses)
    if uses not in (ONE, width) and not is_short:
        return NeedsCut(reduced, f"each total comes from {width} elements, but goes into {uses}")
    frame = Frame.of(function, op.operands[0], attribute(op, "axes"), op.location)
    per_row = uses.factor if is_short else 1
    return Root(buffer, function.source_of(buffer), frame, tuple(reversed(pieces)), per_row=per_row)


def _is_joined_from_totals(probe: Probe, count: Extent) -> bool:
    """Whether a row's few elements are chosen among as many totals, as the best few elements are."""
    is_few = count.static is not None and count.factor <= MOST_BESIDE_A_ROW
    return is_few and count.factor <= len({each for each, _ in probe.found})


def _with_host(function: Function, root: Root) -> Root:
    """The root within the rows of a wider reduction that it needs, if that spares a cut."""
    try:
        Phase(function, [root])
    except NeedsCut as needed:
        op = needed.value.owner.operation
        host = Frame.of(function, op.operands[0], attribute(op, "axes"), op.location)
        if _fits(root, host):
            with contextlib.suppress(NeedsCut):
                hosted = replace(root, host=host)
                Phase(function, [hosted])
                return hosted
    return root


def partition(function: Function) -> list[Phase]:
    """Groups the stores into phases, in an order in which they can run. Raises NeedsCut."""
    depths: dict[Buffer, int] = {}
    roots = []
    for buffer in nonempty(function.cuts + function.outputs):  # a cut comes before whatever loads it
        roots.append(find_root(function, buffer))
        depths[buffer] = max((depths[needed] + 1 for needed in Phase(function, roots[-1:]).needs), default=0)

    def is_late_enough(root: Root, depth: int) -> bool:
        """Nothing waits for a result, so it may be stored later than it could be. A cut may not."""
        return depth == depths[root.buffer] or (depth > depths[root.buffer] and root.buffer in function.outputs)

    def seniority(root: Root) -> tuple[bool, bool, int, tuple[int, int]]:
        """The roots with the least freedom found the groups."""
        size = root.domain.width if root.domain else product(root.buffer.shape)
        return root.frame is not None, root.buffer in function.cuts, depths[root.buffer], size.magnitude

    groups: list[tuple[int, Frame, list[Root]]] = []
    # The groups that have so many rows, or so many elements.
    by_size: dict[Extent, list[tuple[int, Frame, list[Root]]]] = defaultdict(list)
    for root in sorted(roots, key=seniority, reverse=True):
        own = root.layout or root.frame
        for depth, frame, members in by_size[own.rows * own.width if own else product(root.buffer.shape)]:
            has_room = len(members) < MANY_BUFFERS or root.fold
            is_alike = has_room and _fits(root, frame) and _runs_alike(function, root.frame, frame)
            if is_late_enough(root, depth) and is_alike and _can_fuse(function, root, members, frame):
                members.append(root)
                break
        else:
            frame = _frame_of(function, [root])
            groups.append((depths[root.buffer], frame, [root]))
            for size in {frame.rows, frame.rows * frame.width}:
                by_size[size].append(groups[-1])
    groups.sort(key=lambda group: group[0])
    return [Phase(function, sorted(members, key=lambda root: root.buffer.number)) for _, _, members in groups]


def nonempty(buffers: Sequence[Buffer]) -> list[Buffer]:
    return [buffer for buffer in buffers if product(buffer.shape) != ZERO]


def _may_keep(store: Store) -> bool:
    if store.value.op != "red.when" or store.fold or (old := store.value.operands[2]).op != "load":
        return False
    return bool(old.detail.offset == store.access.offset)


def _size(digits: Index) -> Extent:
    return product(digit.extent for digit in digits)


def _frame_of(function: Function, roots: Sequence[Root]) -> Frame:
    if frames := [root.domain for root in roots if root.domain]:
        return max(frames, key=lambda frame: frame.width.magnitude)
    if layout := next((root.layout for root in roots if root.layout), None):
        return layout
    # Without a reduction, any cut into rows would do: the last dimensions of the largest store keep loads wide.
    largest = max(roots, key=lambda root: product(root.buffer.shape).magnitude)
    shape = largest.buffer.shape
    first = max(0, len(shape) - 1)
    while first > 0 and shape[first - 1].static and product(shape[first:]).magnitude < (0, _SHORTEST_PLAIN_ROW):
        first -= 1
    return Frame.of(function, largest.value, tuple(range(first, len(shape))), largest.value.location)


def _fits(root: Root, frame: Frame) -> bool:
    own = root.frame
    if root.layout:
        return (root.layout.rows, root.layout.width) == (frame.rows, frame.width)
    if own is None:
        return product(root.buffer.shape) in (frame.rows, frame.rows * frame.width)
    if (root.host or root.fold) and (root.host or own).width != frame.width:
        return False
    if own.width == frame.width:
        return own.rows == frame.rows
    blocks = frame.width.over(own.width) if root.per_row == 1 else None
    return blocks is not None and is_group(own.width) and own.rows == frame.rows * blocks


def _runs_alike(function: Function, own: Frame | None, frame: Frame) -> bool:
    """Extents may fit by chance, as a square's rows fit its columns. One kernel would then read across the grain."""
    if own is None:
        return True
    shapes = [function.shape(each.tensor) for each in (own, frame)]
    if shapes[0] == shapes[1] and own.width == frame.width:
        return own.column_dims == frame.column_dims
    kept = [[dim for dim in each.row_dims if shape[dim] != ONE] for each, shape in zip((own, frame), shapes)]
    is_last = [max(dims, default=-1) < min(each.column_dims, default=2**31) for dims, each in zip(kept, (own, frame))]
    return is_last[0] == is_last[1]


def _can_fuse(function: Function, root: Root, members: list[Root], frame: Frame) -> bool:
    try:
        alone = Phase(function, [root], frame)
        if alone.groups or alone.scans:  # their sizes, and their directions, must suit the others' too
            Phase(function, [root, *members], frame)
    except NeedsCut:
        return False
    return True
