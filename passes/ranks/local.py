"""Writing the maths of one rank: each op on its piece, and an exchange wherever it needs other ranks' totals."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from mlir import ir
from redsched.passes.ranks.cuts import Cut, Cuts, Mesh, joined, mesh_dims
from redsched.passes.ranks.merges import Piece, merge_of

from redsched.dialect.builder import Builder
from redsched.dialect.diagnostics import refuse
from redsched.dialect.function import Function
from redsched.dialect.ops.elementwise import ELEMENTWISE
from redsched.dialect.reductions import SUM, reduction_of
from redsched.dialect.shapes.extents import Extent, product, replaced
from redsched.dialect.syntax import attribute, create, dtype_of, is_tensor, producer, splat_value, static_shape
from redsched.dtypes import int64

_build = Builder()
_EACH_ELEMENT = ELEMENTWISE | {"red.bitcast", "red.check", "red.cut", "red.when"}
_WHOLE = {"arith.constant", "red.iota", "red.table"}  # A rank takes a slice of these, which costs nothing.
_ALONG_AXES = {"red.scan", "red.topk", "red.cutoff", "red.search", "red.slice", "red.concat", "red.scatter"}
_MOST_PASSED = 16  # the ops through which a gather is moved

# The operands in which an op is linear, in groups that must be partial sums together.
_LINEAR: dict[str, tuple[tuple[int, ...], ...]] = {"arith.mulf": ((0,), (1,))}
_LINEAR |= dict.fromkeys(("arith.negf", "arith.truncf", "arith.extf", "arith.divf"), ((0,),))
_LINEAR |= dict.fromkeys(("red.reshape", "red.broadcast", "red.slice"), ((0,),))
_LINEAR |= dict.fromkeys(("arith.addf", "arith.subf", "red.concat"), ((0, 1),))


class Exchange(NamedTuple):
    """An accumulator that the ranks send to each other."""

    sent: ir.Value
    received: ir.Value  # an argument, which has a first axis for the `senders`
    over: tuple[int, ...]  # the dimensions of the mesh
    senders: tuple[int, ...]  # the ranks along those, in row-major order, whose pieces are not empty


class PartialSum(NamedTuple):
    """A value whose sum over some dimensions of the mesh is the true one."""

    value: ir.Value
    over: tuple[int, ...]


class LocalWriter:
    """Writes into a block what one rank computes of a function. Much of it may be dead."""

    def __init__(self, function: Function, mesh: Mesh, cuts: Sequence[Cuts], block: ir.Block) -> None:
        self._function, self._mesh, self._block = function, mesh, block
        self.exchanges: list[Exchange] = []
        self.cuts = dict(zip(function.arguments, cuts))  # of each of the function's values
        self.partial_sums: dict[ir.Value, PartialSum] = {}
        self._after_exchange = set[ir.Value]()  # the values that depend on one
        self._pieces = {
            (value, own): block.add_argument(self._type(value, own), value.location) for value, own in self.cuts.items()
        }
        for op in function.ops:
            before = len(self.exchanges)
            with op.location:
                self._write(op)
            if len(self.exchanges) > before or any(each in self._after_exchange for each in op.operands):
                self._after_exchange.update(op.results)

    def piece(self, value: ir.Value, cuts: Cuts) -> ir.Value:
        """Returns this rank's piece of a value. `cuts` are the value's own, and perhaps more."""
        if (value, cuts) not in self._pieces:
            op = producer(value)
            if op is not None and op.name == "red.broadcast":  # stays one, so that later passes see what is repeated
                dims, source = attribute(op, "dims"), static_shape(op.operands[0])
                inner = [cut._replace(dim=dims.index(cut.dim)) for cut in cuts if cut.dim in dims]
                operand = self.piece(op.operands[0], tuple(sorted(c for c in inner if source[c.dim] == sum(c.sizes))))
                piece = self._copy(op, [operand, *self._own_pieces(op)[1:]], cuts)[0]
            else:
                piece = self._pieces[value, self.cuts[value]]
                for cut in sorted(set(cuts) - set(self.cuts[value])):
                    own = self._mesh.piece(cut)
                    piece = _build.slice(piece, cut.dim, Extent(own.start), Extent(len(own)))
            self._pieces[value, cuts] = piece
        return self._pieces[value, cuts]

    def _own_pieces(self, op: ir.Operation) -> list[ir.Value]:
        return [self._pieces[each, self.cuts[each]] for each in op.operands]

    def _type(self, value: ir.Value, cuts: Cuts) -> ir.Type:
        if not cuts:
            return value.type
        shape = list(value.type.shape)
        for cut in cuts:
            shape[cut.dim] = len(self._mesh.piece(cut))
        return ir.RankedTensorType.get(shape, value.type.element_type)

    def _copy(self, op: ir.Operation, operands: Sequence[ir.Value], cuts: Cuts) -> list[ir.Value]:
        return list(create(op.name, operands, [self._type(each, cuts) for each in op.results], _attributes(op)).results)

    def _define(self, op: ir.Operation, pieces: Sequence[ir.Value], cuts: Cuts) -> None:
        for value, piece in zip(op.results, pieces):
            self.cuts[value], self._pieces[value, cuts] = cuts, piece

    def _write(self, op: ir.Operation) -> None:
        for operand in op.operands:
            for cut in self.cuts[operand]:
                if sum(cut.sizes) == 1 and self._needs_only_element(op, cut):
                    self._share(operand, cut)
        if op.name == "tensor.dim":
            size = static_shape(op.operands[0])[splat_value(producer(op.operands[1]))]
            pieces = (
                self._copy(op, self._own_pieces(op), ()) if size is None else [_build.index_op("arith.constant", size)]
            )
            self._define(op, pieces, ())
        elif op.name in _WHOLE or not any(self.cuts[each] for each in op.operands):
            self._write_alone(op, self._own_pieces(op), ())
        elif op.name == "red.reduce":
            self._reduce(op)
        elif op.name == "red.product":
            self._product(op)
        elif op.name == "red.gather":
            self._gather(op)
        elif op.name == "red.group":
            self._group(op)
        elif op.name == "red.broadcast":
            self._write_alone(op, self._own_pieces(op), self._moved(op, self._broadcast))
        elif op.name == "red.reshape":
            self._write_alone(op, self._with_extents(op), self._moved(op, self._reshaped))
        else:
            cuts, axes = self._cuts_of_input(op), _axes(op)
            if across := [cut for cut in cuts if cut.dim in axes]:
                raise _across_ranks(op, across[0], "works along")
            self._write_alone(op, self._operands(op, cuts), _of_rank(op.results[0], op, cuts))

    def _needs_only_element(self, op: ir.Operation, cut: Cut) -> bool:
        """Whether an op drops, repeats or works along a dimension of extent 1, which only one rank has."""
        if op.name == "red.reshape":
            return self._reshaped(op, cut) is None
        if op.name == "red.broadcast":
            return self._broadcast(op, cut) is None
        return op.name in _ALONG_AXES and cut.dim in _axes(op)

    def _share(self, value: ir.Value, cut: Cut) -> None:
        """Gives all ranks the one element along a cut. That is what is left of a reduction over it."""
        piece = self.piece(value, self.cuts[value])
        piece = piece if self._mesh.piece(cut) else _stand_in(piece, (cut.dim,))
        self.cuts[value] = tuple(each for each in self.cuts[value] if each != cut)
        self._pieces[value, self.cuts[value]] = _build.without_units(self._exchange([piece], [cut])[0], (0,))
        self.partial_sums.pop(value, None)

    def _write_alone(self, op: ir.Operation, operands: list[ir.Value], cuts: Cuts) -> None:
        """Writes an op that needs no other rank. If it is linear in partial sums, it gives one too."""
        self._define(op, self._copy(op, operands, cuts), cuts)
        is_sum = op.name == "red.reduce" and reduction_of(op) is SUM
        for group in ((0,),) if is_sum else _LINEAR.get(op.name, ()):
            sums = {n: each for n in group if (each := self.partial_sums.get(op.operands[n]))}
            overs = {each.over for each in sums.values()}
            is_sliced = any(operands[n] != self._own_pieces(op)[n] for n in group)
            if len(sums) < len(group) or len(overs) > 1 or is_sliced:
                continue
            if not set(over := overs.pop()) & set(mesh_dims(cuts)):
                terms = [sums[n].value if n in sums else each for n, each in enumerate(operands)]
                self.partial_sums[op.results[0]] = PartialSum(self._copy(op, terms, cuts)[0], over)
                return

    def _cuts_of_input(self, op: ir.Operation) -> Cuts:
        """Returns the cuts of all an op's operands, in the dimensions of the one of the highest rank."""
        axes, rank = _axes(op), max(len(static_shape(each)) for each in op.operands)
        kept = [dim for dim in range(rank) if dim not in axes]
        parts = (
            [cut if len(static_shape(each)) == rank else cut._replace(dim=kept[cut.dim]) for cut in self.cuts[each]]
            for each in op.operands
        )
        return joined(op, *parts)

    def _operands(self, op: ir.Operation, cuts: Cuts) -> list[ir.Value]:
        return [self.piece(each, _of_rank(each, op, cuts)) for each in op.operands]

    def _moved(self, op: ir.Operation, move: Callable[[ir.Operation, Cut], Cut | None]) -> Cuts:
        """Returns the cuts of a result that has its operand's elements in other dimensions."""
        cuts = []
        for cut in self.cuts[op.operands[0]]:
            if (moved := move(op, cut)) is None:
                raise _across_ranks(op, cut, "reshapes")
            cuts.append(moved)
        return joined(op, cuts)

    def _broadcast(self, op: ir.Operation, cut: Cut) -> Cut | None:
        dim = attribute(op, "dims")[cut.dim]
        return cut._replace(dim=dim) if static_shape(op.result)[dim] == sum(cut.sizes) else None

    def _reshaped(self, op: ir.Operation, cut: Cut) -> Cut | None:
        """A cut stays if some dimension of the result has as many places before it, and each piece is whole in that."""
        before, after = self._function.shape(op.operands[0]), self._function.shape(op.result)
        fitting = []
        for dim, extent in enumerate(after):
            old, new = sum(cut.sizes), extent.static
            is_aligned = product(after[:dim]) == product(before[: cut.dim]) and new is not None
            if is_aligned and new and old and (old > 1 or new == 1) and not any(size * new % old for size in cut.sizes):
                fitting.append(cut._replace(dim=dim, sizes=tuple(size * new // old for size in cut.sizes)))
        return max(fitting, key=lambda each: (sum(each.sizes) == sum(cut.sizes), sum(each.sizes)), default=None)

    def _with_extents(self, op: ir.Operation) -> list[ir.Value]:
        """Returns a reshape's operands. If its piece is empty, the count of elements cannot give an open extent."""
        (piece, *extents), before = self._own_pieces(op), self._function.shape(op.operands[0])
        unknown = [extent for extent in self._function.shape(op.result) if extent.symbols]
        if not extents and all(extent in before for extent in unknown):
            dims = (_build.index_op("arith.constant", before.index(extent)) for extent in unknown)
            extents = [_build.index_op("tensor.dim", piece, dim) for dim in dims]
        return [piece, *extents]

    def _exchange(self, values: Sequence[ir.Value], across: Sequence[Cut]) -> list[ir.Value]:
        """Returns each value of all ranks whose pieces are not empty, along a new first axis."""
        sizes = [math.prod(each) for each in itertools.product(*(cut.sizes for cut in across))]
        senders, received = tuple(number for number, size in enumerate(sizes) if size), []
        for value in values:
            kind = ir.RankedTensorType.get([len(senders), *value.type.shape], value.type.element_type)
            received.append(self._block.add_argument(kind, ir.Location.current))
            over = tuple(dim for cut in across for dim in cut.mesh)
            self.exchanges.append(Exchange(value, received[-1], over, senders))
        return received

    def _reduce(self, op: ir.Operation) -> None:
        cuts, axes, kind = self._cuts_of_input(op), _axes(op), reduction_of(op)
        operands, kept = self._operands(op, cuts), _of_rank(op.results[0], op, cuts)
        if not (across := [cut for cut in cuts if cut.dim in axes]):
            self._write_alone(op, operands, kept)
            return
        shape, own = static_shape(op.operands[0]), {cut.dim: self._mesh.piece(cut) for cut in across}
        extents = [(size := shape[dim], own.get(dim, None if size is None else range(size))) for dim in axes]
        piece = Piece(kind, operands, axes, extents)
        if (merge := merge_of(piece)) is None:
            raise _across_ranks(op, across[0], "works along")
        if not all(own.values()):  # It has no maximum, say. What it sends is not read.
            piece = piece._replace(
                operands=[
                    _stand_in(each, axes) if len(static_shape(each)) == len(shape) else each for each in operands
                ],
                extents=[(1, range(1))] * len(axes),
            )
        sent = merge.accumulate(piece)
        self._define(op, merge.finish(piece, *self._exchange(sent, across)), kept)
        if kind is SUM and dtype_of(op.result).is_float:
            self.partial_sums[op.result] = PartialSum(sent[0], mesh_dims(across))

    def _group(self, op: ir.Operation) -> None:
        """Where the members of the groups are cut, each rank has a part of every total."""
        cuts, kind = self._cuts_of_input(op), reduction_of(op)
        kept = tuple(cut for cut in cuts if cut.dim not in _axes(op))
        if not (across := [cut for cut in cuts if cut not in kept]):
            self._write_alone(op, self._operands(op, cuts), kept)
            return
        sent = self._copy(op, self._operands(op, cuts), kept)
        self._define(op, Piece(kind, [], (0,), ()).reduce(kind, *self._exchange(sent, across)), kept)
        if kind is SUM and dtype_of(op.result).is_float:
            self.partial_sums[op.result] = PartialSum(sent[0], mesh_dims(across))

    def _product(self, op: ir.Operation) -> None:
        """Where the depth is cut, each rank has a part of every score."""
        a, b = op.operands
        rows, columns, depth = a.type.rank - 2, a.type.rank - 1, a.type.rank

        def moved(cuts: Sequence[Cut], places: dict[int, int | None]) -> Cuts:
            found = ((cut, places.get(cut.dim, cut.dim)) for cut in cuts)
            return tuple(sorted(cut._replace(dim=dim) for cut, dim in found if dim is not None))

        cuts = joined(op, moved(self.cuts[a], {columns: depth}), moved(self.cuts[b], {rows: columns, columns: depth}))
        first = self.piece(a, moved(cuts, {columns: None, depth: columns}))
        second = self.piece(b, moved(cuts, {rows: None, columns: rows, depth: columns}))
        kept = moved(cuts, {depth: None})
        if not (across := [cut for cut in cuts if cut.dim == depth]):
            self._write_alone(op, [first, second], kept)
            return
        sent = self._copy(op, [first, second], kept)
        self._define(op, [_build.reduce(SUM, self._exchange(sent, across)[0], (0,))], kept)
        self.partial_sums[op.result] = PartialSum(sent[0], mesh_dims(across))

    def _gather(self, op: ir.Operation) -> None:
        (source, index), axis = op.operands, attribute(op, "axis")
        beside = [cut for cut in self.cuts[source] if cut.dim != axis]
        cuts, across = joined(op, beside, self.cuts[index]), [cut for cut in self.cuts[source] if cut.dim == axis]
        others, places = tuple(cut for cut in cuts if cut.dim != axis), self.piece(index, cuts)
        if not across:
            self._write_alone(op, [self.piece(source, others), places], cuts)
            return
        if set(across[0].mesh) & set(mesh_dims(cuts)):
            raise _across_ranks(op, across[0], "uses indices that differ between those ranks to pick along")
        size, places = sum(across[0].sizes), _build.convert(places, int64)
        if "ids" not in op.attributes:
            places = _build.select(_build.compare("slt", places, 0), _build.apply("arith.addi", places, size), places)
        picked = self._pick(source, axis, others, places, [])
        missing = math.nan if dtype_of(source).is_float else 0
        self._define(op, [_build.select(_is_within(places, range(size)), picked, missing)], cuts)

    def _pick(self, value: ir.Value, axis: int, others: Cuts, places: ir.Value, passed: list[ir.Operation]) -> ir.Value:
        """Returns the elements of a value at places along an axis that may be cut.

        Picking from `x - max(x)` would have to wait for the maximum. So it picks from x, and subtracts afterwards.
        `passed` collects the ops that it has been moved through.
        """
        op, across = producer(value), [cut for cut in self.cuts[value] if cut.dim == axis]
        shape, dtype = _build.shape(places), dtype_of(value)
        if not across:
            return _build.op("red.gather", [self.piece(value, others), places], shape, dtype, axis=axis)
        if op is not None and op.name in ELEMENTWISE and value in self._after_exchange and len(passed) < _MOST_PASSED:
            passed.append(op)
            parts = [self._pick(each, axis, others, places, passed) for each in op.operands]
            return _build.op(op.name, parts, shape, dtype, **_attributes(op))
        own, piece = self._mesh.piece(across[0]), self.piece(value, tuple(sorted([*others, *across])))
        piece = piece if own else _stand_in(piece, (axis,))
        found = _build.op("red.gather", [piece, _build.apply("arith.subi", places, own.start)], shape, dtype, axis=axis)
        wide = dtype.compute if dtype.is_float else int64
        sent = _build.select(_is_within(places, own), _build.convert(found, wide), -0.0)
        total = _build.reduce(SUM, self._exchange([sent], across)[0], (0,))
        return _build.compare("ne", total, 0) if dtype.kind == "b" else _build.convert(total, dtype)


def _attributes(op: ir.Operation) -> dict[str, ir.Attribute]:
    return {op.attributes[number].name: op.attributes[number].attr for number in range(len(op.attributes))}


def _axes(op: ir.Operation) -> tuple[int, ...]:
    """Returns the dimensions along which an element of the op's result may depend on others, or on its place."""
    rank = max(len(static_shape(each)) for each in op.operands)
    if "across" not in op.attributes and op.name in (*_ALONG_AXES, "red.reduce", "red.group"):
        return attribute(op, "axes") if "axes" in op.attributes else (attribute(op, "axis"),)
    if op.name == "red.random":
        return tuple(range(attribute(op, "rows"), rank))
    if op.name not in _EACH_ELEMENT:
        raise refuse(op, f"'{op.name}' cannot take a sharded tensor; redistribute that to Replicate()")
    return ()


def _of_rank(value: ir.Value, op: ir.Operation, cuts: Cuts) -> Cuts:
    """Returns an op's cuts in the dimensions of an operand or a result, which may lack its axes or be one number."""
    rank = len(static_shape(value)) if is_tensor(value) else 0
    if rank == max(len(static_shape(each)) for each in op.operands):
        return cuts
    axes = _axes(op)
    kept = (cut._replace(dim=cut.dim - sum(axis < cut.dim for axis in axes)) for cut in cuts if cut.dim not in axes)
    return tuple(kept) if rank else ()


def _is_within(places: ir.Value, own: range) -> ir.Value:
    return _build.apply("arith.andi", _build.compare("sge", places, own.start), _build.compare("slt", places, own.stop))


def _stand_in(empty: ir.Value, axes: Sequence[int]) -> ir.Value:
    """Returns zeros in place of an empty piece, with one element along these axes."""
    dtype, shape = dtype_of(empty), _build.shape(empty)
    zeros = _build.reduce(SUM, _build.convert(empty, dtype.compute if dtype.is_float else int64), axes)
    for axis in axes:
        shape = replaced(shape, axis, Extent(1))
    zeros = _build.spread(zeros, shape, [dim for dim in range(len(shape)) if dim not in axes])
    return _build.compare("ne", zeros, 0) if dtype.kind == "b" else _build.convert(zeros, dtype)


def _across_ranks(op: ir.Operation, cut: Cut, verb: str) -> Exception:
    cause = f"'{op.name}' {verb} dimension {cut.dim}, which is cut along {list(cut.mesh)} of the mesh"
    return refuse(op, f"{cause}, and so would need other ranks' elements; redistribute its input to Replicate()")
