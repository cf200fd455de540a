"""Phases: the kernels of a function, each a set of stores over one domain of rows and columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from mlir import ir

from redsched.dialect.diagnostics import refuse
from redsched.dialect.extents import ONE, ZERO, Extent, product
from redsched.dialect.function import Buffer, Function
from redsched.dialect.syntax import attribute, producer
from redsched.schedule.digits import Index, cut, join, whole
from redsched.schedule.fuse import Fuser, NeedsCut, Probe, reduced_width
from redsched.schedule.graph import Access, Node, reachable


@dataclass(frozen=True)
class Frame:
    """A domain, as the kept and the reduced dimensions of some tensor."""

    tensor: ir.Value
    column_dims: tuple[int, ...]
    row_dims: tuple[int, ...]
    rows: Extent
    width: int
    location: ir.Location

    @classmethod
    def of(cls, function: Function, tensor: ir.Value, column_dims: tuple[int, ...], location: ir.Location) -> Frame:
        shape = function.shape(tensor)
        row_dims = tuple(dim for dim in range(len(shape)) if dim not in column_dims)
        rows, width = (product(shape[dim] for dim in dims) for dims in (row_dims, column_dims))
        return cls(tensor, column_dims, row_dims, rows, width.factor, location)


@dataclass(frozen=True)
class Root:
    """A buffer to store. If reductions feed it, they decide its domain."""

    buffer: Buffer
    value: ir.Value
    frame: Frame | None
    # Its row-major position, in pieces: each piece's extent, and its rank among the rows' pieces (None for columns).
    pieces: tuple[tuple[Extent, int | None], ...]


@dataclass(frozen=True)
class Store:
    access: Access
    value: Node
    by_column: bool  # False if it has one element a row


@dataclass(frozen=True)
class Sweep:
    """One pass along the row."""

    reductions: tuple[Node, ...]
    stores: tuple[Store, ...]

    @cached_property
    def nodes(self) -> list[Node]:
        """What is computed for each column, and the values of the whole row that go into it."""
        roots = [node.operands[0] for node in self.reductions] + [store.value for store in self.stores]
        return reachable(roots, stop=lambda node: not node.by_column)

    @property
    def loads(self) -> list[Access]:
        return [node.detail for node in self.nodes if node.op == "load" and node.by_column]


class Phase:
    def __init__(self, function: Function, roots: Sequence[Root]) -> None:
        self.function = function
        self.frame = _frame_of(function, roots)
        self.rows, self.width = self.frame.rows, self.frame.width
        fuser = Fuser(function, self.width)
        self.graph = fuser.graph
        self.stores = [self._store(fuser, root) for root in roots]
        self.nodes = reachable(store.value for store in self.stores)
        self.reductions = [node for node in self.nodes if node.op == "reduce"]
        self.loads: list[Access] = [node.detail for node in self.nodes if node.op == "load"]

        # All elements are stored in one sweep, after its loads, so that a result may overwrite an input.
        wide = tuple(store for store in self.stores if store.by_column)
        self.store_level = max((store.value.level for store in wide), default=-1)
        self.sweeps = [
            Sweep(tuple(n for n in self.reductions if n.level == level + 1), wide if level == self.store_level else ())
            for level in range(max([self.store_level + 1, *(node.level for node in self.reductions)]))
        ]

    def _store(self, fuser: Fuser, root: Root) -> Store:
        shape = root.buffer.shape
        if not _fits(root, self.frame):
            raise refuse(root.value, f"{root.buffer.name} does not lie over {self.rows} rows of {self.width} columns")
        pieces = root.pieces
        if root.frame is None:
            pieces = ((self.rows, 0),) if product(shape) == self.rows else ((self.rows, 0), (Extent(self.width), None))
        row_extents = [extent for _, extent in sorted((rank, e) for e, rank in pieces if rank is not None)]
        column_extents = [extent for extent, rank in pieces if rank is None]
        rows = cut(whole(self.graph.row, self.rows), row_extents) or ()
        columns = iter(cut(whole(self.graph.column, product(column_extents)), column_extents) or ())
        position = join(next(columns) if rank is None else rows[rank] for _, rank in pieces)
        indices = fuser.spread(position, shape, self.frame.location)
        value = fuser.element(root.value, indices)
        return Store(fuser.access(root.buffer, indices), value, by_column=product(column_extents) != ONE)

    @property
    def stored(self) -> tuple[int, ...]:
        """The `stores` attribute of its `red.phase`."""
        return tuple(store.access.buffer.number - len(self.function.inputs) for store in self.stores)

    @property
    def matrices(self) -> list[Access]:
        """The loads that take a contiguous row of their own for each row of the domain."""
        return [access for access in self.loads if access.is_contiguous and (access.by_row or self.rows == ONE)]

    def sweeps_reading(self, access: Access) -> list[int]:
        return [level for level, sweep in enumerate(self.sweeps) if access in sweep.loads]

    @property
    def needs(self) -> set[Buffer]:
        """The cuts that it loads."""
        return {access.buffer for access in self.loads if access.buffer in self.function.cuts}


def find_root(function: Function, buffer: Buffer) -> Root:
    value = buffer.value
    if buffer in function.cuts:
        value = value.owner.operands[0]
    probe = Probe(function)
    total = product(buffer.shape)
    probe.element(value, probe.spread(whole(probe.graph.row, total), buffer.shape, value.location))
    if not probe.found:
        return Root(buffer, value, None, ())

    # The reduction with the most totals in use gives the rows. What it leaves of the position must be the columns.
    reduced, indices = max(probe.found, key=lambda found: _size(join(found[1])).magnitude)
    op, digits = producer(reduced), join(indices)
    assert op is not None
    width = reduced_width(function, op)
    if any(digit.source is not probe.graph.row for digit in digits):
        raise NeedsCut(reduced, "its totals are used out of order")
    pieces: list[tuple[Extent, int | None]] = []
    reached = ONE
    for digit in [*sorted(digits, key=lambda digit: digit.step.magnitude), None]:
        gap = (digit.step if digit else total).over(reached)
        if gap is None:
            raise NeedsCut(reduced, "its totals are used out of order")
        pieces.append((gap, None))
        if digit:
            pieces.append((digit.extent, digits.index(digit)))
            reached = digit.step * digit.extent
    uses = product(extent for extent, rank in pieces if rank is None)
    if uses not in (ONE, Extent(width)):
        raise NeedsCut(reduced, f"each total comes from {width} elements, but goes into {uses}")
    frame = Frame.of(function, op.operands[0], attribute(op, "axes"), op.location)
    return Root(buffer, value, frame, tuple(reversed(pieces)))


def partition(function: Function) -> list[Phase]:
    """Groups the stores into phases, in an order in which they can run. Raises NeedsCut."""
    depths: dict[Buffer, int] = {}
    roots = []
    for buffer in nonempty(function.cuts + function.outputs):  # a cut comes before whatever loads it
        roots.append(find_root(function, buffer))
        depths[buffer] = max((depths[needed] + 1 for needed in Phase(function, roots[-1:]).needs), default=0)

    groups: list[tuple[int, Frame, list[Root]]] = []
    for root in sorted(roots, key=lambda root: (root.frame is None, -len(root.buffer.shape))):
        for depth, frame, members in groups:
            if depth == depths[root.buffer] and _fits(root, frame):
                members.append(root)
                break
        else:
            groups.append((depths[root.buffer], _frame_of(function, [root]), [root]))
    groups.sort(key=lambda group: group[0])
    return [Phase(function, sorted(members, key=lambda root: root.buffer.number)) for _, _, members in groups]


def nonempty(buffers: Sequence[Buffer]) -> list[Buffer]:
    return [buffer for buffer in buffers if product(buffer.shape) != ZERO]


def _size(digits: Index) -> Extent:
    return product(digit.extent for digit in digits)


def _frame_of(function: Function, roots: Sequence[Root]) -> Frame:
    for root in roots:
        if root.frame:
            return root.frame
    # Without a reduction, any cut into rows would do: the last dimension of the largest store keeps loads wide.
    largest = max(roots, key=lambda root: product(root.buffer.shape).magnitude)
    shape = largest.buffer.shape
    columns = (len(shape) - 1,) if shape and shape[-1].static is not None else ()
    return Frame.of(function, largest.value, columns, largest.value.location)


def _fits(root: Root, frame: Frame) -> bool:
    if root.frame:
        return (root.frame.rows, root.frame.width) == (frame.rows, frame.width)
    return product(root.buffer.shape) in (frame.rows, frame.rows * Extent(frame.width))
