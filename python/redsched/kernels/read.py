"""Reading a kernel's `func.func` as a graph. What could not be lowered, or would not be safe, is refused at its op."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from mlir import ir

from redsched.dialect.diagnostics import refuse
from redsched.dialect.function import Buffer, Signature, check_elementwise
from redsched.dialect.methods import DIVISOR
from redsched.dialect.ops.elementwise import ELEMENTWISE
from redsched.dialect.ops.products import PRODUCT, check_factors
from redsched.dialect.reductions import BISECT, CUSTOM, REDUCTIONS, SEARCH, Reduction, reduction_of
from redsched.dialect.reductions.groups import SET, is_atomic
from redsched.dialect.shapes.extents import ONE, Extent, product
from redsched.dialect.shapes.formulas import to_extents
from redsched.dialect.shapes.numbering import MAX_ELEMENTS, Shape
from redsched.dialect.syntax import attribute, attributes, children, dtype_of, is_tensor, splat_value
from redsched.dtypes import bool_, int32
from redsched.kernels.body import MOST_INNER_POINTS, Body, BodyBuilder, Store, axis_digits, is_group
from redsched.kernels.digits import Index, extent_of, join, merged, start_of, whole
from redsched.kernels.graph import COLUMN, SECOND_PRODUCT, InnerAxis, Node, iterations, reachable
from redsched.kernels.products import check_products, depth_of


class BodyReader:
    """Reads the function `op`, whose arguments are these `buffers` of the `function` that calls it."""

    def __init__(self, function: Signature, op: ir.Operation, buffers: Sequence[Buffer]) -> None:
        if len(op.regions[0].blocks) != 1:
            raise refuse(op, "a kernel is a single block; choose between values with arith.select")
        self._function, self._op, self._ops = function, op, children(op)[:-1]
        self._buffers = dict(zip(op.regions[0].blocks[0].arguments, buffers))
        self._nodes: dict[ir.Value, Node] = {}
        self._indices: dict[ir.Value, Index] = {}
        self._stores: dict[ir.Operation, Store] = {}
        self._directions: set[bool] = set()

    def read(self) -> Body:
        axes: dict[str, dict[ir.Value, Extent]] = {"rows": {}, "columns": {}, "inner": {}, "depth": {}}
        for op in (op for op in self._ops if op.name == "red.index"):
            axes[attribute(op, "role")][op.result] = self._extent(op, "extent")
        rows, columns, *_ = (tuple(each.values()) for each in axes.values())
        if product(rows + columns).factor > MAX_ELEMENTS:
            raise refuse(self._op, "the axes of this kernel have more than 2^48 points")
        builder = self._builder = BodyBuilder(self._function, rows, columns, self._op.location)
        for own, position in zip(axes.values(), (builder.row, builder.column)):
            self._indices.update(zip(own, builder.delinearize(position, tuple(own.values()))))
        for number, (value, extent) in enumerate(axes["inner"].items()):
            if not 1 < (extent.static or 0) <= MOST_INNER_POINTS:
                raise refuse(value, f"an inner axis has a fixed extent from 2 to {MOST_INNER_POINTS}, not {extent}")
            self._indices[value] = builder.inner(InnerAxis(extent.factor, number))
        for value, extent in axes["depth"].items():
            if extent == ONE:
                raise refuse(value, "a depth has at least 2 elements")
            self._indices[value] = builder.depth(extent)
        for op in self._ops:
            builder.location = op.location
            if op.name == "red.store":
                self._stores[op] = self._store(op)
            elif op.name == "red.fold" and attribute(op, "kind") == PRODUCT:
                self._nodes[op.results[0]] = self._product(op)
            elif op.name in ("red.fold", "red.prefix"):
                self._fold(op)
            elif op.name != "red.index":
                self._scalar_op(op)
        self._check_coverage()
        body = builder.finish(list(self._stores.values()))
        check_products(body)
        return body

    def _product(self, op: ir.Operation) -> Node:
        if len(op.operands) != 3 or attributes(op).keys() & {"combine", "identity"}:
            raise refuse(op, f"a '{PRODUCT}' takes two values, and no combiner")
        builder, (a, b), over = (
            self._builder,
            map(self._node, op.operands[:2]),
            join([self._digits(op, op.operands[2])]),
        )
        check_factors(op, a.dtype, b.dtype)
        if over and over == builder.depth(extent_of(over)) and "keeps" not in op.attributes:
            return builder.first_product(a, b, over, "tf32" in op.attributes)
        kept = self._extent(op, "keeps", least=2) if "keeps" in op.attributes else None
        if over != builder.column or not kept or kept.symbols or "tf32" in op.attributes:
            raise refuse(op, f"a '{PRODUCT}' is over a depth, or is over the columns and 'keeps' a constant depth")
        return builder.second_product(a, b, builder.depth(kept))

    def _scalar_op(self, op: ir.Operation) -> None:
        if len(op.results) != 1 or len(op.regions) or is_tensor(op.result):
            raise refuse(op, f"'{op.name}' cannot stand in a kernel, which has arith, math and red ops on scalars")
        if (index := self._index_of(op)) is not None:
            self._indices[op.result] = index
        else:
            node = self._nodes[op.result] = self._node_of(op)
            if node.dtype is not dtype_of(op.result):
                raise refuse(op, f"this '{op.name}' gives {node.dtype.mlir}, not {op.result.type}")
            if iterations(node.inner) > MOST_INNER_POINTS:
                raise refuse(op, f"the inner axes that this varies along have more than {MOST_INNER_POINTS} points")

    def _index_of(self, op: ir.Operation) -> Index | None:
        """Returns the result of an op that makes an index, and None for any other op."""
        builder, operands = self._builder, op.operands
        match op.name:
            case "red.digit":
                position, step, extent = (
                    self._digits(op, operands[0]),
                    *(self._extent(op, n) for n in ("step", "extent")),
                )
                if (rest := extent_of(position).over(step * extent)) is None:
                    raise refuse(
                        op, f"{step} x {extent} does not divide the extent of its index, {extent_of(position)}"
                    )
                return builder.delinearize(position, (rest, extent, step))[1]
            case "red.join":
                return join(self._digits(op, each) for each in operands)
            case "red.offset":
                return builder.shift(self._index(op, operands[0]), self._extent(op, "start", least=-MAX_ELEMENTS))
            case "red.as_index":
                number, extent = self._node(operands[0]), self._extent(op, "extent")
                if number.op == "constant" and not 0 <= number.detail < (extent.static or MAX_ELEMENTS):
                    raise refuse(op, f"{number.detail} is not an index below {extent}")
                return whole(number, extent)
            case "red.between":
                start, stop, extent = *map(self._node, operands), self._extent(op, "extent")
                if not 1 < (expected := attribute(op, "expected")) <= MOST_INNER_POINTS:
                    raise refuse(op, f"'expected' is from 2 to {MOST_INNER_POINTS}, not {expected}")
                return builder.between(start, stop, extent, InnerAxis(expected, -1 - len(self._indices)))
            case "arith.constant" if isinstance(op.result.type, ir.IndexType):
                return builder.shift((), Extent(splat_value(op))) if splat_value(op) else ()
        return None

    def _node_of(self, op: ir.Operation) -> Node:
        builder, operands = self._builder, list(op.operands)
        match op.name:
            case "arith.constant":
                return builder.constant(splat_value(op), dtype_of(op.result))
            case "red.extent":
                return builder.extent(self._extent(op, "extent", least=-MAX_ELEMENTS))
            case "red.read":
                return builder.add("register", int32, detail=attribute(op, "register"))
            case "red.load":
                buffer = self._buffers[operands[0]]
                if buffer.value not in self._function.readable:
                    raise refuse(op, f"{buffer.name} is a result, which a kernel cannot load; store a cut as well")
                return builder.load(buffer, self._element(op, operands[1:], buffer.shape))
            case "red.draw":
                shape = to_extents(op, attribute(op, "shape"), self._function.symbols)
                seed, offset = map(self._node, operands[:2])
                return builder.draw(seed, offset, shape, self._element(op, operands[2:], shape))
        if op.name == "red.only" and dtype_of(operands[0]) is bool_:
            return builder.add(op.name, dtype_of(operands[1]), *map(self._node, operands))
        if op.name not in ELEMENTWISE and op.name != "red.when":
            raise refuse(op, f"'{op.name}' cannot stand in a kernel, which has arith, math and red ops on scalars")
        check_elementwise(op)
        return builder.apply(op, list(map(self._node, operands)), attribute(op, DIVISOR))

    def _node(self, value: ir.Value) -> Node:
        if value in self._nodes:
            return self._nodes[value]
        if value in self._indices:
            return self._builder.number(self._indices[value])
        if is_tensor(value):
            raise refuse(
                self._builder.location, f"{self._buffers[value].name} is a tensor; take an element by red.load"
            )
        return self._builder.add("scalar", dtype_of(value), detail=self._buffers[value])

    def _extent(self, op: ir.Operation, name: str, least: int = 1) -> Extent:
        extent = Extent.parse(str(attribute(op, name)))
        if not least <= extent.factor <= MAX_ELEMENTS or max(extent.symbols, default=-1) >= self._function.symbols:
            raise refuse(op, f"'{name}' cannot be {extent}: it is out of range, or the function has no such symbol")
        return extent

    def _index(self, op: ir.Operation, value: ir.Value) -> Index:
        if value not in self._indices:
            raise refuse(op, "a computed index needs its extent; make it an i64, and give that to red.as_index")
        return self._indices[value]

    def _digits(self, op: ir.Operation, value: ir.Value) -> Index:
        if any(digit.is_offset for digit in self._index(op, value)):
            raise refuse(op, f"'{op.name}' takes indices that count from 0, and this one has an offset")
        return self._indices[value]

    def _element(self, op: ir.Operation, values: Sequence[ir.Value], shape: Shape) -> tuple[Index, ...]:
        """Returns the indices of an access. Those with run-time offsets are vouched for by the function's guards."""
        if len(values) != len(shape):
            raise refuse(op, f"this has {len(values)} indices for {len(shape)} dimensions")
        indices = tuple(self._index(op, value) for value in values)
        for dim, (index, size) in enumerate(zip(indices, shape)):
            starts, extent = [start_of(digit) for digit in index if digit.is_offset], extent_of(index)
            start = sum(each.factor for each in starts)
            if any(each.symbols for each in (*starts, extent, size)):
                fits = bool(starts) or size.over(extent) is not None
            else:
                fits = 0 <= start <= size.factor - extent.factor
            if not fits:
                raise refuse(op, f"index {dim} takes {extent} values from {start} on, and its dimension has {size}")
        return indices

    def _fold(self, op: ir.Operation) -> None:
        *values, over = op.operands
        builder, operands, over = self._builder, list(map(self._node, values)), join([self._digits(op, over)])
        kind, is_scan = self._kind(op, operands), op.name == "red.prefix"
        is_range = len(over) == 1 and over[0].source.op == "between" and over[0].extent == over[0].total
        if is_range or kind is BISECT:
            self._fold_range(op, kind, operands, over if is_range and not is_scan else ())
            return
        is_plain = len(operands) == 1 and not (is_scan or kind.definition)
        is_block = [(digit.source.op, digit.step) for digit in over] == [("column", ONE)] and is_group(extent_of(over))
        is_inner = len(over) == 1 and over[0].source.op == "inner" and over == builder.inner(over[0].source.detail)
        is_inner = is_inner and not is_scan and kind is not SEARCH
        if over != builder.column and not (is_block and is_plain) and not is_inner:
            block = ", their last digit if that is a power of two up to 256, or an inner axis" if is_plain else ""
            raise refuse(op, f"this '{op.name}' can only be over all the columns{block}")
        folded = over[0].source.detail if is_inner else COLUMN
        if (kind is SEARCH or kind.has_parameter) and folded in operands[1].axes:
            raise refuse(op, f"the second value of a '{kind}' must be the same all along what it is folded over")
        if is_scan:
            self._directions.add("reverse" in op.attributes)
            if len(self._directions) > 1:
                raise refuse(op, "the scans of one kernel all have the same direction")
        for number, result in enumerate(op.results):
            if next(iter(result.uses), None) is None:
                continue
            if is_scan:
                self._nodes[result] = builder.scan(kind, operands, "reverse" in op.attributes, number)
            else:
                self._nodes[result] = builder.fold(kind, operands, over, number)

    def _fold_range(self, op: ir.Operation, kind: Reduction, operands: list[Node], over: Index) -> None:
        dtype = operands[0].dtype
        is_wide = dtype is dtype.compute and dtype is not bool_
        if not over or not (kind is BISECT or (is_wide and (kind.is_fold or kind.definition))):
            raise refuse(op, "a red.between is folded by a bisection, or by one operation on 32 or 64 bits")
        varying = reachable(operands, stop=lambda each: over[0].source.detail not in each.inner)
        if any(each.op in ("reduce", "group") and over[0].source.detail in each.inner for each in varying):
            raise refuse(op, "threads walk a red.between apart, so no fold over columns can change along it")
        for number, result in enumerate(op.results):
            self._nodes[result] = self._builder.fold(kind, operands, over, number)

    def _kind(self, op: ir.Operation, operands: list[Node]) -> Reduction:
        """Returns the kind of a fold or a prefix, whose operands and results must suit it."""
        if attributes(op).keys() & {"tf32", "keeps"}:
            raise refuse(op, f"'tf32' and 'keeps' go only with the kind '{PRODUCT}'")
        is_custom = attribute(op, "kind") == CUSTOM
        if ("combine" in op.attributes, "identity" in op.attributes) != (is_custom, is_custom):
            raise refuse(op, f"'combine' and 'identity' go together, and only with the kind '{CUSTOM}'")
        kind = {SEARCH.name: SEARCH, BISECT.name: BISECT}.get(attribute(op, "kind")) or reduction_of(op)
        is_tuple = kind.definition or kind.restarted
        count = 3 if kind is SEARCH else len(kind.accumulators) if is_tuple else 1 + kind.has_parameter
        if len(operands) != count or len(op.results) not in kind.results:
            raise refuse(op, f"a '{kind}' takes {count} value(s), and has {max(kind.results)} result(s)")
        dtype, is_wide = operands[0].dtype, kind is SEARCH or op.name == "red.prefix" or bool(kind.definition)
        is_narrow = dtype is not dtype.compute and (is_wide or not dtype.is_float)
        if (
            dtype.kind not in kind.takes
            or is_narrow
            or dtype.is_unsigned
            or (is_wide and dtype is bool_)
            or (kind is SEARCH and dtype is not int32)
            or (is_custom and dtype.mlir != kind.element)
        ):
            raise refuse(op, f"a '{kind}' cannot take {dtype.mlir}; convert the value first")
        if dtype_of(op.results[0]) is not kind.result_type(dtype):
            raise refuse(op, f"a '{kind}' of {dtype.mlir} gives {kind.result_type(dtype).mlir}")
        return kind

    def _store(self, op: ir.Operation) -> Store:
        builder, buffer, value = self._builder, self._buffers[op.operands[0]], self._node(op.operands[1])
        fold = REDUCTIONS.get(attribute(op, "fold"))
        if buffer not in self._function.stored or value.dtype is not buffer.dtype:
            raise refuse(op, "a store writes a result or a cut, with a value of its type")
        if bool(fold) != buffer.is_partial:
            raise refuse(op, f"a store to {buffer.name} has a 'fold' if and only if it holds partials")
        indices = self._element(op, list(op.operands)[2:], buffer.shape[bool(fold) :])
        if kind := attribute(op, "scatter"):
            store = builder.scatter(kind, buffer, indices, value)
            if fold or store.value.inner or not (kind == SET or is_atomic(kind, value.dtype)):
                raise refuse(
                    op, "a scatter has no 'fold' and no inner axis, and combines only i32, i64 or a sum of f32"
                )
            return store
        store = builder.store(buffer, indices, value, fold)
        digits = [digit for digit in axis_digits(indices) if digit.source.op != "constant"]
        inner = {digit.source.detail: digit for digit in digits if digit.source.op == "inner"}
        inner = {axis: digit for axis, digit in inner.items() if digit.extent == Extent(axis.extent)}
        if value.inner - inner.keys():
            raise refuse(op, "the value changes along an inner axis; index the store by it, or fold over it first")
        if fold:
            self._check_partials(op, store)
            return store
        kept = list(whole(value.operands[2], depth_of(value))) if value.op == SECOND_PRODUCT else []
        if any(digit not in digits for digit in kept):
            raise refuse(op, "a second product is stored at an index that has all of the depth which it keeps")
        for digit in [*inner.values(), *kept]:
            digits.remove(digit)
        row, column = (merged(digits, each) for each in (builder.graph.row, builder.graph.column))
        is_leading = not column or (len(column) == 1 and column[0].is_leading and _is_block_size(column[0].step))
        if row != builder.row or not is_leading or any(digit.source.op not in ("row", "column") for digit in digits):
            raise refuse(
                op, "several points would store to one element; index it by all rows, and by all columns or none"
            )
        if value.by_column and not 0 < store.every <= _run_of_equal(value, store.every):
            raise refuse(op, "the value changes along columns that share one element; fold it over them first")
        return store

    def _check_partials(self, op: ir.Operation, store: Store) -> None:
        builder, (_, *shape), dtype = self._builder, store.access.buffer.shape, store.value.dtype
        groups = product(shape).over(builder.width)
        within = groups and builder.rows.over(groups)
        group = builder.delinearize(builder.row, (within, groups))[1] if within and groups else None
        if group is None or join(store.indices) != join(builder.delinearize(group + builder.column, tuple(shape))):
            raise refuse(op, "partials are indexed by the last axes of the rows, or by none, and then by all columns")
        if any(other.fold and other.access.offset != store.access.offset for other in self._stores.values()):
            raise refuse(op, "the partials of one kernel must all have the same shape")
        if store.fold and (dtype is not dtype.compute or dtype.is_unsigned or dtype.kind not in store.fold.takes):
            raise refuse(op, f"partials of a '{store.fold}' cannot be kept in {dtype.mlir}")

    def _check_coverage(self) -> None:
        """The stores to a buffer must together write each of its elements once."""
        if not self._stores:
            raise refuse(self._op, "this kernel stores nothing")
        counts: dict[Buffer, Counter[Extent]] = {}
        places = set()
        plain = {op: store for op, store in self._stores.items() if not store.scatter}
        buffers = Counter(store.access.buffer for store in self._stores.values())
        for op, store in self._stores.items():
            if store.scatter and buffers[store.access.buffer] > 1:
                raise refuse(op, f"a kernel that scatters into {store.access.buffer.name} cannot store it again")
        for op, store in plain.items():
            if (place := store.access) in places:
                raise refuse(op, f"these elements of {place.buffer.name} are stored twice")
            places.add(place)
            digits = [digit for digit in axis_digits(store.indices) if digit.source.op != "constant"]
            counts.setdefault(place.buffer, Counter())[extent_of(digits)] += 1
        for op, store in plain.items():
            buffer = store.access.buffer
            written = [size * Extent(count) for size, count in counts[buffer].items()]
            if written != [wanted := product(buffer.shape[bool(store.fold) :])]:
                raise refuse(
                    op, f"the kernel stores {' + '.join(map(str, written))} elements of {buffer.name}, not {wanted}"
                )


def _is_block_size(size: Extent) -> bool:
    return size == ONE or is_group(size)


def _run_of_equal(value: Node, most: int) -> int:
    """Returns how many neighbouring columns are known to have the same value, up to `most`."""
    if most <= 1:
        return most
    runs: dict[Node, int] = {}
    for node in reachable([value], stop=lambda each: not each.by_column or each.op == "group"):
        terms: Any = node.detail if node.op == "linear" else getattr(node.detail, "offset", ())
        steps = {
            digit.source: digit.step for digit, _ in sorted(terms, key=lambda t: t[0].step.magnitude, reverse=True)
        }
        if not node.by_column:
            runs[node] = most
        elif node.op in ("column", "scan", "group"):
            runs[node] = node.detail[1] if node.op == "group" else 1
        else:
            own = [
                steps[each].factor & -steps[each].factor if each.op == "column" and each in steps else runs[each]
                for each in node.operands
            ]
            runs[node] = min(own)
    return runs[value]
