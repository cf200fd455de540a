"""Roots: the results and cuts of a function, each with the rows and columns over which a kernel can store it."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from mlir import ir
from redsched.passes.outline.dimensions import Dimensions
from redsched.passes.outline.fuse import Fuser, Misfit, NeedsCut, Probe, split_inner
from redsched.passes.outline.products import misfits_beside_products

from redsched.dialect.diagnostics import refuse
from redsched.dialect.function import Buffer, Function, is_batch_invariant
from redsched.dialect.reductions import Reduction, reduction_of
from redsched.dialect.reductions.groups import scattered_dims
from redsched.dialect.reductions.ops import MOST_INNER_TOTALS
from redsched.dialect.shapes.extents import ONE, Extent, product, without
from redsched.dialect.shapes.inference import Shape
from redsched.dialect.syntax import attribute, producer
from redsched.dtypes import int64
from redsched.kernels.body import Body, Store, is_group
from redsched.kernels.digits import Index, extent_of, join, whole
from redsched.kernels.graph import Node, reachable
from redsched.kernels.products import batch_digits, products_among

_SHORT_SIDE, _LONG_SIDE = 32, 1024  # of a product's scores
_SHORTEST_PLAIN_ROW = 32
_PACKINGS = (2, 4, 8)  # columns that may share one element of a result
_ALIGNED = 16  # what divides the width of a row that is packed


@dataclass(frozen=True)
class Axes:
    """The rows and columns of a kernel, as the kept and the reduced dimensions of some tensor."""

    tensor: ir.Value
    column_dims: tuple[int, ...]
    row_dims: tuple[int, ...]
    rows: Extent
    width: Extent
    location: ir.Location

    @classmethod
    def of(cls, function: Function, tensor: ir.Value, column_dims: tuple[int, ...], location: ir.Location) -> Axes:
        shape = function.shape(tensor)
        row_dims = tuple(dim for dim in range(len(shape)) if dim not in column_dims)
        rows, width = (product(shape[dim] for dim in dims) for dims in (row_dims, column_dims))
        return cls(tensor, column_dims, row_dims, rows, width, location)

    @classmethod
    def of_reduction(cls, function: Function, op: ir.Operation) -> Axes:
        """A dimension that it marks as inner is neither a row nor a column."""
        axes = cls.of(function, op.operands[0], attribute(op, "axes"), op.location)
        dims = tuple(dim for dim in axes.row_dims if dim not in attribute(op, "inner", ()))
        return replace(axes, row_dims=dims, rows=product(function.shape(axes.tensor)[dim] for dim in dims))


@dataclass(frozen=True)
class Root:
    """A buffer to store. If reductions feed it, they decide its domain."""

    buffer: Buffer
    value: ir.Value
    axes: Axes | None
    # Its row-major position, in pieces: each piece's extent, and its rank among the rows' pieces (None for columns).
    pieces: tuple[tuple[Extent, int | None], ...]
    # If its reductions are over blocks of the rows that a wider reduction needs whole, that one's axes.
    host: Axes | None = None
    fold: Reduction | None = None  # if the buffer takes partials of `value` down the columns, their kind
    row_groups: Extent = ONE  # how many groups of rows have partials of their own
    layout: Axes | None = None  # if no reduction feeds it, the rows and columns that `red.columns` gives it
    per_row: int = 1  # how many values of the whole row it holds, along an inner axis in place of the columns
    scatter: ir.Operation | None = None  # if the buffer is the result of one. `value` is then what that puts there
    updates: Shape | None = None  # and this the shape of those values
    is_ragged: bool = False  # whether its elements walk ranges
    swept: ir.Operation | None = None  # if the buffer takes the totals of a swept product, that op

    @property
    def shape(self) -> Shape:
        """The shape of what it stores."""
        return self.buffer.shape if self.updates is None else self.updates

    @property
    def domain(self) -> Axes | None:
        return self.host or self.axes


class Segment(NamedTuple):
    """Some roots, fused into one kernel."""

    body: Body
    axes: Axes
    totals: set[ir.Value]  # the results of the reductions and scans that it computes


def fuse_roots(function: Function, roots: Sequence[Root], axes: Axes | None = None) -> Segment:
    """Raises NeedsCut if a reduction does not fit the kernel."""
    segment, values = _fuse(function, roots, axes or axes_of(function, roots))
    if misfits := misfits_beside_products(segment.body, values):
        raise NeedsCut(*misfits[0], *itertools.starmap(Misfit, misfits[1:]))
    batch, others = batch_digits(products_among(segment.body.nodes), segment.axes.rows)
    if batch and others and batch[-1].step.magnitude < others[0].step.magnitude:
        return _fuse(function, roots, segment.axes, (*batch, *others))[0]  # rows that share factors become neighbours
    return segment


def _fuse(
    function: Function, roots: Sequence[Root], axes: Axes, order: Index = ()
) -> tuple[Segment, dict[Node, ir.Value]]:
    """Also returns the `values` of the fuser. The kernel counts the digits of its rows in that `order`, if given."""
    groups = max((root.row_groups for root in roots), key=lambda extent: extent.magnitude)
    if any(root.fold and root.row_groups != groups for root in roots):
        raise refuse(axes.location, "the partials of one kernel must all have the same groups of rows")
    rows, columns = (
        tuple(function.shape(axes.tensor)[dim] for dim in dims) for dims in (axes.row_dims, axes.column_dims)
    )
    if groups != ONE:  # groups take turns, so a block that strides over the rows stays in one of them
        rows = axes.rows.over(groups) or ONE, groups
    rows = tuple(digit.extent for digit in order) or rows
    fuser = Fuser(function, rows, columns, axes.location)
    parts = sorted(
        zip(order, fuser.delinearize(fuser.row, rows)), key=lambda pair: pair[0].step.magnitude, reverse=True
    )
    position = join(index for _, index in parts) or fuser.row
    within, group = fuser.delinearize(position, (axes.rows.over(groups) or ONE, groups))
    stores = []
    for root in roots:
        turns = ONE if fits(root, axes) else turns_for(root, axes)
        if turns is None:
            raise refuse(root.value, f"{root.buffer.name} does not lie over {axes.rows} rows of {axes.width} columns")
        fuser.location = axes.location
        row, turn = fuser.delinearize(group + within, (axes.rows.over(turns) or ONE, turns))
        if root.fold:
            position = group + within + fuser.column
            value = fuser.element(root.value, fuser.delinearize(position, function.shape(root.value)))
            indices = fuser.delinearize(group + fuser.column, root.buffer.shape[1:])
        elif root.swept:
            value, indices = fuser.swept_product(root.swept, row)
        else:
            indices = _stored_indices(fuser, root, row)
            value = fuser.element(root.value, indices)
        for needed in conditions(function, root):
            value = fuser.add("red.only", value.dtype, fuser.element(needed, ()), value)
        if root.scatter:
            stores.append(_scattered(fuser, root, root.scatter, indices, value, turn))
        else:
            stores.append(fuser.store(root.buffer, indices, value, root.fold))
    return Segment(fuser.finish(stores), axes, fuser.totals), fuser.values


def conditions(function: Function, root: Root) -> list[ir.Value]:
    """Returns the `needed` operand of a root's scatter or cut, if it has one."""
    if root.scatter:
        return list(root.scatter.operands)[3:]
    return list(root.buffer.value.owner.operands)[1:] if root.buffer in function.cuts and not root.fold else []


def _scattered(
    fuser: Fuser, root: Root, op: ir.Operation, indices: tuple[Index, ...], value: Node, turn: Index
) -> Store:
    """Of the rows of the kernel that have the same row of the root, only the one whose `turn` is 0 stores."""
    axis, kind, dims = attribute(op, "axis"), attribute(op, "kind"), scattered_dims(op)
    extents = tuple(root.buffer.shape[dim] for dim in dims)
    extent, index = product(extents), fuser.element(op.operands[1], indices)
    index = index if index.dtype is int64 else fuser.add("arith.extsi", int64, index)
    if turn:
        is_first = fuser.compare("eq", fuser.number(turn), fuser.constant(0))
        index = fuser.add("arith.select", int64, is_first, index, fuser.constant(-1))
    has_columns = any(digit.source.by_column for each in indices for digit in each)
    if has_columns and not (index.by_column or value.by_column):  # it must still be done for each column
        is_column = fuser.compare("sge", fuser.graph.column, fuser.constant(0))
        value = fuser.add("arith.select", value.dtype, is_column, value, fuser.constant(0, value.dtype))
    if not index.operands or index.op == "linear":  # a count, which would be taken to be in range
        index = fuser.add("arith.minsi", int64, index, fuser.extent(extent))
    own, others = iter(fuser.delinearize(whole(index, extent), extents)), iter(without(indices, [axis]))
    places = tuple(next(own if dim in dims else others) for dim in range(len(root.buffer.shape)))
    return fuser.scatter(kind, root.buffer, places, value)


def _stored_indices(fuser: Fuser, root: Root, row: Index) -> tuple[Index, ...]:
    """Returns the element of a root that each point of the kernel stores."""
    shape, pieces, column = root.shape, root.pieces, fuser.column
    if root.layout:
        ranks = {dim: rank for rank, dim in enumerate(root.layout.row_dims)}
        pieces = tuple((extent, ranks.get(dim)) for dim, extent in enumerate(shape))
    elif root.axes is None:
        count = extent_of(row)
        pieces = ((count, 0),) if product(shape) == count else ((count, 0), (fuser.width, None))
    elif root.axes.width != fuser.width:  # its own rows are blocks of ours
        block, column = fuser.delinearize(column, (fuser.width.over(root.axes.width) or ONE, root.axes.width))
        row += block
    row_extents = tuple(extent for _, extent in sorted((rank, e) for e, rank in pieces if rank is not None))
    column_extents = tuple(extent for extent, rank in pieces if rank is None)
    rows = fuser.delinearize(row, row_extents)
    if root.per_row > 1:
        column = fuser.new_inner(Extent(root.per_row), ())
    else:  # a row's own value takes no digit of the column, and a packed one its leading digits
        own = product(column_extents)
        column = fuser.delinearize(column, (own, extent_of(column).over(own) or ONE))[0]
    columns = iter(fuser.delinearize(column, column_extents))
    return fuser.delinearize(join(next(columns) if rank is None else rows[rank] for _, rank in pieces), shape)


def find_root(function: Function, buffer: Buffer) -> Root:
    value = function.source_of(buffer)
    if partial := producer(value, "red.partial"):
        source, dims = partial.operands[0], attribute(partial, "axes")
        shape = function.shape(source)
        axes = Axes.of(function, source, tuple(range(dims[-1] + 1, len(shape))), partial.location)
        return Root(buffer, source, axes, (), None, reduction_of(partial), product(shape[: dims[0]]))
    if (swept := producer(value, "red.product")) and "swept" in swept.attributes:
        axes = Axes.of(function, swept.operands[0], (value.type.rank - 1,), swept.location)
        return Root(buffer, value, axes, (), swept=swept)
    root = Root(buffer, value, None, ())
    if scatter := producer(value, "red.scatter"):
        root = replace(root, value=scatter.operands[2], scatter=scatter, updates=function.shape(scatter.operands[2]))
    probe = Probe(function, product(root.shape))
    indices = probe.delinearize(probe.row, root.shape)
    nodes = [probe.element(each, indices) for each in (list(scatter.operands)[1:3] if scatter else [value])]
    if probe.products and probe.found:
        needs = [Misfit(total, "it is used beside the scores of a product") for total, _ in probe.found]
        raise NeedsCut(*needs[0], *needs[1:])
    if not probe.found:
        given = None if scatter else function.column_dims(buffer)
        if probe.products:
            given = _side_of_scores(function, root.value)
        layout = None if given is None else Axes.of(function, root.value, given, value.location)
        return replace(root, layout=layout, is_ragged=any(node.op == "range" for node in reachable(nodes)))

    def beside(reduced: ir.Value, indices: tuple[Index, ...]) -> Root | Misfit:
        return _root_beside(function, root, probe, reduced, join(split_inner(reduced.owner.operation, indices)[0]))

    # The reduction with the most totals in use gives the rows.
    found = beside(*max(probe.found, key=lambda found: extent_of(join(found[1])).magnitude))
    if isinstance(found, Misfit):
        others = (beside(*each) for each in probe.found if each[0] != found.value)
        raise NeedsCut(*found, *(each for each in others if isinstance(each, Misfit)))
    assert found.axes is not None
    return _with_host(function, found) if is_group(found.axes.width) and found.per_row == 1 and not scatter else found


def _side_of_scores(function: Function, value: ir.Value) -> tuple[int, ...] | None:
    """Returns the dimensions of a value that count along one side of a product, and along nothing else of it.

    That is the later side, unless the other is very short. A tile has at least 64 rows, but may have few columns.
    """
    shape, most_rows = function.shape(value), attribute(function.op, "red.batch", _LONG_SIDE)
    for each in Dimensions(function, value).products:
        first, last = sorted(each.sides, key=lambda dims: max(dims, default=-1))
        few, many = (product(shape[dim] for dim in dims) for dims in (first, last))
        is_short = (few.static or few.factor * most_rows) <= _SHORT_SIDE and (many.static or 0) >= _LONG_SIDE
        if first and is_short and not is_batch_invariant(function.op):
            first, last = last, first
        if last and last.isdisjoint(first | each.batch):
            return tuple(sorted(last))
    return None


def _root_beside(function: Function, root: Root, probe: Probe, reduced: ir.Value, digits: Index) -> Root | Misfit:
    """Returns the root with the rows of a reduction. What these leave of its position must be the columns."""
    op, total = producer(reduced), product(root.shape)
    assert op is not None
    width = function.reduced_width(op)
    if any(digit.source is not probe.graph.row for digit in digits):
        return Misfit(reduced, "its totals are used out of order")
    pieces: list[tuple[Extent, int | None]] = []
    reached = ONE
    for digit in [*sorted(digits, key=lambda digit: digit.step.magnitude), None]:
        gap = (digit.step if digit else total).over(reached)
        if gap is None:
            return Misfit(reduced, "its totals are used out of order")
        pieces.append((gap, None))
        if digit:
            pieces.append((digit.extent, digits.index(digit)))
            reached = digit.step * digit.extent
    uses = product(extent for extent, rank in pieces if rank is None)
    may_differ = op.name == "red.reduce" and not root.scatter
    is_short = uses != ONE and may_differ and _are_values_of_a_row(probe, op, uses)
    is_packed = any(uses * Extent(count) == width for count in _PACKINGS) and pieces[0][0] == uses
    is_packed = is_packed and may_differ and function.divisor(width) % _ALIGNED == 0
    if uses not in (ONE, width) and not is_short and not is_packed:
        return Misfit(reduced, f"each total comes from {width} elements, but goes into {uses}")
    axes, per_row = Axes.of_reduction(function, op), uses.factor if is_short else 1
    return replace(root, axes=axes, pieces=tuple(reversed(pieces)), per_row=per_row)


def _are_values_of_a_row(probe: Probe, op: ir.Operation, count: Extent) -> bool:
    """Whether a row's few elements come from a reduction's inner totals, or are chosen among as many others."""
    if count.static is None or count.factor > MOST_INNER_TOTALS:
        return False
    is_chosen = count != probe.function.reduced_width(op) and count.factor <= len({each for each, _ in probe.found})
    return is_chosen or "inner" in op.attributes


def _with_host(function: Function, root: Root) -> Root:
    """The root within the rows of a wider reduction that it needs, if that spares a cut."""
    try:
        fuse_roots(function, [root])
    except NeedsCut as needed:
        op = needed.value.owner.operation
        if op.name != "red.product" and fits(root, host := Axes.of_reduction(function, op)):
            with contextlib.suppress(NeedsCut):
                hosted = replace(root, host=host)
                fuse_roots(function, [hosted])
                return hosted
    return root


def axes_of(function: Function, roots: Sequence[Root]) -> Axes:
    if found := [root.domain for root in roots if root.domain]:
        return max(found, key=lambda axes: (axes.width.magnitude, axes.rows.magnitude))
    if layout := next((root.layout for root in roots if root.layout), None):
        return layout
    # Without a reduction, any cut into rows would do: the last dimensions of the largest store keep loads wide.
    largest = max(roots, key=lambda root: product(root.shape).magnitude)
    shape = largest.shape
    first = max(0, len(shape) - 1)
    if largest.is_ragged:  # each row has ranges of its own, and a lone axis has no columns
        return Axes.of(function, largest.value, (first,) if first else (), largest.value.location)
    while first > 0 and shape[first - 1].static and product(shape[first:]).magnitude < (0, _SHORTEST_PLAIN_ROW):
        first -= 1
    return Axes.of(function, largest.value, tuple(range(first, len(shape))), largest.value.location)


def fits(root: Root, axes: Axes) -> bool:
    own = root.axes
    if root.layout:
        return (root.layout.rows, root.layout.width) == (axes.rows, axes.width)
    if own is None:
        return product(root.shape) in (axes.rows, axes.rows * axes.width)
    if (root.host or root.fold or root.scatter or root.swept) and (root.host or own).width != axes.width:
        return False
    if own.width == axes.width:
        return own.rows == axes.rows
    blocks = axes.width.over(own.width) if root.per_row == 1 else None
    return blocks is not None and is_group(own.width) and own.rows == axes.rows * blocks


def turns_for(root: Root, axes: Axes) -> Extent | None:
    """Returns how many rows of a kernel there are for each of a scatter's own, if it has fewer and they are as wide."""
    turns = (axes.rows * axes.width).over(product(root.shape)) if root.scatter and not root.host else None
    rows = axes.rows.over(turns) if turns and turns.static else None
    is_as_wide = root.axes is None or root.axes.width == axes.width
    return turns if rows and is_as_wide and fits(root, replace(axes, rows=rows)) else None
