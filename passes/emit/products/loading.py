"""The warpgroup that fills the rings: by tensor copies where a factor allows them, and otherwise by its own loads."""

from __future__ import annotations

from functools import partial

from redsched.passes.emit import nvvm
from redsched.passes.emit.control import either, loop, when
from redsched.passes.emit.floats import element_of
from redsched.passes.emit.products.fragments import ElementScope, granule_address, place_in_vector
from redsched.passes.emit.products.pieces import Piece, Pieces
from redsched.passes.emit.products.rings import Cursor, Ring
from redsched.passes.emit.scopes import RowScope

from redsched.dialect.lowered import tensor_ptx
from redsched.dialect.lowered.values import Val, constant, vector_of
from redsched.dialect.shapes.extents import ONE
from redsched.kernels.access import WIDEST_ACCESS
from redsched.kernels.graph import ROW, Node
from redsched.kernels.tiling import LINE_BYTES, TENSOR_MAP_BYTES, VECTOR_LOADERS, WARPGROUP, WGMMA, Load, Tile
from redsched.target import WARP

_IN_FLIGHT = {True: 8, False: 1}  # the granules that a thread loads before it stores any, by whether each is one load


class Loader:
    def __init__(self, pieces: Pieces, rings: dict[str, Ring]) -> None:
        self._pieces, self._frame, self._tiling = pieces, pieces.frame, pieces.tiling
        self._ring, self._row_ring, self._vector_ring = rings["columns"], rings.get("rows"), rings.get("vectors")
        self._thread = nvvm.read("tid.x")
        self._maps: dict[Tile, Val] = {}

    def emit(self) -> None:
        if self._tiling.copied:
            frame, tiles, count = self._frame, self._pieces.tiles, len(self._tiling.copied)
            assert frame.scratch is not None
            end = frame.scratch.offset(tiles.totals_end + TENSOR_MAP_BYTES - 1).cast("llvm.ptrtoint", "i64")
            first = (end & -TENSOR_MAP_BYTES) + nvvm.read("ctaid.x").resize("i64") * (count * TENSOR_MAP_BYTES)
            for number, tile in enumerate(self._tiling.copied):
                self._maps[tile] = nvvm.generic_address(first + number * TENSOR_MAP_BYTES)
                with when(self._thread.lt(WARP)):
                    self._describe(tile, frame.shared.offset(frame.memory.tensor_maps + number * TENSOR_MAP_BYTES))
        either(self._thread.lt(self._tiling.loaders), self._load_factors, self._load_vectors)

    def _load_factors(self) -> None:
        self._pieces.for_each([*Cursor.first(), *Cursor.first()], self._load_piece)

    def _load_vectors(self) -> None:
        if ring := self._vector_ring:
            with when(~self._thread.lt(WARPGROUP - VECTOR_LOADERS)):
                self._pieces.for_each(
                    Cursor.first(),
                    lambda piece, cursor: loop(
                        piece.start, piece.stop, 1, cursor, partial(self._fill_vectors, ring, piece)
                    ),
                )

    def _fill_vectors(self, ring: Ring, piece: Piece, number: Val, carried: list[Val]) -> Cursor:
        """Loads the vectors' elements for one tile of columns. Those beyond the row's end repeat its last one."""
        tiling, cursor, row = self._tiling, Cursor(*carried), self._pieces.row(piece, piece.first_row)
        stage = ring.wait_until_free(cursor)
        for first in range(0, tiling.columns, VECTOR_LOADERS):
            place = self._thread % VECTOR_LOADERS + first
            scope = ElementScope(self._frame, row, (number * tiling.columns + place).min(self._pieces.width - 1), {})
            with when(place.lt(tiling.columns) if first + VECTOR_LOADERS > tiling.columns else True):
                for node, start in tiling.vectors.items():
                    value = scope.vector_at(node.detail, 0) if node.op == "load" else scope.value(node)
                    stage.offset(place_in_vector(place) * node.dtype.itemsize + start).store(value)
        nvvm.arrive(ring.full_barrier(cursor))
        return ring.after(cursor)

    def _describe(self, tile: Tile, draft: Val) -> None:
        """Makes a tile's tensor map in shared memory, and publishes it. A launch needs only addresses and sizes."""
        frame, tensor = self._frame, tile.factor.tensor_map
        assert tensor is not None
        size, address = tensor.buffer.dtype.itemsize, draft.cast("llvm.ptrtoint", "i32")
        start = RowScope(frame, constant(0, "i64")).linear(tensor.start) * size
        draft.offset(self._thread * 4).store(constant(0, "i32"))
        nvvm.warp_barrier()
        with when(self._thread.eq(0)):
            put = partial(nvvm.set_tensor_field, address)
            put("global_address", frame.buffers[tensor.buffer].offset(start).cast("llvm.ptrtoint", "i64"))
            put("rank", len(tensor.dimensions) - 1)
            put("elemtype", tensor_ptx.UNSIGNED_TYPES[size])
            put("swizzle_mode", tensor_ptx.SWIZZLE_128)
            for dim, (digit, weight) in enumerate(tensor.dimensions):
                put("global_dim", dim, frame.wide(digit.extent).resize("i32"))
                put("box_dim", dim, {0: LINE_BYTES // size, 1: tile.lines}.get(dim, 1))
                put("element_stride", dim, 1)
                if dim:
                    put("global_stride", dim - 1, frame.wide(weight) * size)
        nvvm.warp_barrier()
        nvvm.publish_tensor_map(self._maps[tile], address)

    def _load_piece(self, piece: Piece, carried: list[Val]) -> list[Val]:
        tiling, zero, of_rows = self._tiling, constant(0, "i32"), Cursor(*carried[2:])
        if self._row_ring:
            of_rows = self._fill(self._row_ring, of_rows, tiling.row_load, piece, zero, zero)

        def load_step(node: Node, column: Val, step: Val, cursor: list[Val]) -> Cursor:
            depth = step * tiling.depth_of_tile(node)
            return self._fill(self._ring, Cursor(*cursor), tiling.load(node), piece, column, depth)

        def load_columns(number: Val, cursor: list[Val]) -> list[Val]:
            products = tiling.products
            for node in products.all[:1] if tiling.is_shallow else products.first + products.second:
                cursor = loop(
                    zero, self._pieces.steps(node), 1, cursor, partial(load_step, node, number * tiling.columns)
                )
            return cursor

        return [*loop(piece.start, piece.stop, 1, carried[:2], load_columns), *of_rows]

    def _fill(self, ring: Ring, cursor: Cursor, load: Load, piece: Piece, column: Val, depth: Val) -> Cursor:
        """Fills one stage with the tiles that begin at a column and a depth."""
        tiling, stage, barrier = self._tiling, ring.wait_until_free(cursor), ring.full_barrier(cursor)
        for tile in (each for each in load.tiles if not tiling.is_copied(each)):
            self._load_by_threads(tile, stage.offset(load.tiles[tile]), piece, column, depth)
        if tiling.loaders > 1 and (tiling.copied or WGMMA in tiling.units):
            nvvm.fence_for_copies()
        copied = list(filter(tiling.is_copied, load.tiles))
        if copied:
            with when(self._thread.eq(0) if tiling.loaders > 1 else True):
                nvvm.arrive_and_expect(barrier, constant(sum(tile.size for tile in copied), "i32"))
                for tile in copied:
                    self._copy(tile, stage.offset(load.tiles[tile]), barrier, self._element(tile, piece, column, depth))
        if tiling.loaders > 1:
            with when(self._thread.ne(0) if copied else True):
                nvvm.arrive(barrier)
        return ring.after(cursor)

    def _element(self, tile: Tile, piece: Piece, column: Val, depth: Val, along: Val | int = 0) -> ElementScope:
        """Returns the scope of a tile's element that lies so far `along` its side. All must be within the factor."""
        is_of_rows = tile.factor.side == ROW
        row = self._pieces.row(piece, piece.first_row + (along if is_of_rows else 0))
        return ElementScope(self._frame, row, column if is_of_rows else column + along, {tile.factor.counter: depth})

    def _copy(self, tile: Tile, target: Val, barrier: Val, first: ElementScope) -> None:
        assert tile.factor.tensor_map is not None
        inner, *others = (first.linear(((digit, ONE),)).resize("i32") for digit, _ in tile.factor.tensor_map.dimensions)
        for panel in range(tile.panels):
            place = inner + panel * (LINE_BYTES // tile.factor.dtype.itemsize)
            nvvm.tensor_copy(target.offset(panel * tile.panel_bytes), self._maps[tile], barrier, [place, *others])

    def _load_by_threads(self, tile: Tile, target: Val, piece: Piece, column: Val, depth: Val) -> None:
        """Neighbouring threads take neighbouring granules of 16 bytes."""
        factor, pieces = tile.factor, self._pieces
        lanes, per_line = WIDEST_ACCESS // factor.dtype.itemsize, tile.line_bytes // WIDEST_ACCESS
        count, element = tile.lines * per_line, element_of(factor.dtype)
        sides_left = pieces.batch_rows - piece.first_row if factor.side == ROW else pieces.width - column
        depth_left = (self._frame.wide(factor.depth) - depth.resize("i64")).min(tile.depth).resize("i32")

        def read(line: Val, place: Val) -> Val:
            along, down = (place, line) if factor.is_turned else (line, place)
            is_inside = along.lt(sides_left) & down.lt(depth_left)
            scope = self._element(tile, piece, column, depth + is_inside.select(down, 0), is_inside.select(along, 0))
            value = scope.vector_at(factor.node.detail, lanes) if factor.has_vectors else scope.value(factor.node)
            return is_inside.select(value, 0)

        def move(first: Val, carried: list[Val]) -> list[Val]:
            numbers = [first + self._thread + each * WARPGROUP for each in range(at_once)]
            places = [(number // per_line, number % per_line) for number in numbers]
            values = [
                read(line, granule * lanes)
                if factor.has_vectors
                else vector_of([read(line, granule * lanes + lane) for lane in range(lanes)])
                for line, granule in places
            ]
            for number, place, value in zip(numbers, places, values):
                with when(number.lt(count) if count % (at_once * WARPGROUP) else True):
                    granule_address(target, tile, *place).store(value.bits_as(element))
            return []

        at_once = min(_IN_FLIGHT[factor.has_vectors], -(-count // WARPGROUP))
        loop(constant(0, "i32"), constant(count, "i32"), at_once * WARPGROUP, [], move)
