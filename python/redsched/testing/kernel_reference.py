"""The reference evaluator for a function whose kernels are outlined. Each node becomes an array of rows and columns."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from mlir import ir

from redsched.dialect.diagnostics import Diagnostic
from redsched.dialect.methods import SATURATING
from redsched.dialect.ops import philox, selection
from redsched.dialect.ops.elementwise import COMPARISONS, FAILED_CHECK, evaluated_as, meaning_of, with_bits_of
from redsched.dialect.ops.record import Array
from redsched.dialect.reductions import BISECT, REDUCTIONS, SEARCH, Prefix, Reduction
from redsched.dialect.reductions.groups import totals_of
from redsched.dialect.shapes.extents import ONE, product
from redsched.dialect.syntax import table_value
from redsched.errors import ArgumentError
from redsched.kernels.body import Body, Store
from redsched.kernels.digits import Index, Linear, weigh
from redsched.kernels.graph import FIRST_PRODUCT, SECOND_PRODUCT, Axis, Node, reachable
from redsched.kernels.host import Host
from redsched.kernels.unroll import unrolled


def evaluate_kernels(function: Host, arguments: dict[ir.Value, Array], symbols: Sequence[int]) -> list[Array]:
    """Returns the results of a function. There is one resident block, which makes all partials."""
    arrays = arguments | {each.value: table_value(each.value.owner.operation) for each in function.tables}
    for buffer in function.stored:
        arrays[buffer.value] = np.zeros([each.evaluate(symbols) for each in buffer.shape], evaluated_as(buffer.dtype))
    for body in function.kernels.values():
        _Evaluation(unrolled(function, body), arrays, symbols).run()
    return [arrays[result] for result in function.results]


class _Evaluation:
    def __init__(self, body: Body, arrays: dict[ir.Value, Array], symbols: Sequence[int]) -> None:
        self._body, self._arrays, self._symbols = body, arrays, symbols
        self._shape = rows, columns = [product(axes).evaluate(symbols) for axes in (body.row_axes, body.column_axes)]
        self._walked = frozenset[Axis]()
        self._values: dict[Node, Any] = {
            body.graph.row: np.arange(rows)[:, None],
            body.graph.column: np.arange(columns),
        }

    def run(self) -> None:
        for store in self._body.stores if self._shape[0] else ():
            target = self._arrays[store.access.buffer.value]
            if store.value.op == SECOND_PRODUCT:
                for step in self._along(store.value.operands[2]):
                    terms = step._whole(store.value.operands[0]) * step._whole(store.value.operands[1])
                    *indices, totals = np.broadcast_arrays(*step._indices(store.indices), terms.sum(1, keepdims=True))
                    target[tuple(indices)] = totals
                continue
            value = self._whole(store.value)
            if store.scatter:
                self._scatter(store, target)
            elif store.fold:
                by_group = value.reshape(-1, target.size).T
                target[...] = store.fold.meaning(by_group)[0].reshape(target.shape)
            elif value.size or not store.by_column:
                *indices, value = np.broadcast_arrays(*self._indices(store.indices), self._value(store.value))
                target[tuple(indices)] = value if indices else value.reshape(())

    def _along(self, depth: Node) -> Iterator[_Evaluation]:
        """Yields the evaluation at each place of a depth."""
        for place in range(depth.detail.extent.evaluate(self._symbols)):
            step = copy.copy(self)
            step._walked, step._values = self._walked | depth.axes, self._values | {depth: np.int64(place)}
            yield step

    def _scatter(self, store: Store, target: Array) -> None:
        shape = self._shape[0], self._shape[1] if store.by_column else 1
        parts = *self._indices(store.indices), *map(self._value, store.value.operands)
        *indices, is_inside, value = (np.broadcast_to(each, shape) for each in parts)
        places, kind = tuple(each[is_inside] for each in indices), REDUCTIONS.get(str(store.scatter))
        if kind and kind.ufunc:
            kind.ufunc.at(target, places, value[is_inside])
        else:
            target[places] = value[is_inside]

    def _walk(self, node: Node) -> Array:
        """Returns a fold over a range, whose steps are taken by all points at once."""
        (counter, *terms), (kind, result) = node.operands, node.detail
        start, stop, extent = map(self._value, counter.operands)
        start, stop = np.maximum(start, 0), np.minimum(stop, extent)

        def terms_at(position: Array) -> list[Array]:
            inside = copy.copy(self)
            inside._walked = self._walked | {counter.detail}
            inside._values = {each: v for each, v in self._values.items() if counter.detail not in each.inner}
            inside._values[counter] = np.clip(position, 0, extent - 1)
            return list(map(inside._value, terms))

        if kind is BISECT:
            while (is_open := start < stop).any():
                (holds,) = terms_at(middle := (start + stop) // 2)
                start, stop = np.where(is_open & ~holds, middle + 1, start), np.where(is_open & holds, middle, stop)
            return start
        state = totals_of(kind, node.dtype, [np.zeros(0, evaluated_as(node.dtype))] * len(terms))
        for step in range(int(np.max(stop - start))):
            pairs = (np.stack(list(map(self._spread, pair)), -1) for pair in zip(state, terms_at(start + step)))
            state = [np.where(start + step < stop, new, old) for new, old in zip(kind.meaning(*pairs), state)]
        return np.asarray(state[result]).astype(evaluated_as(node.dtype))

    def _spread(self, value: Array) -> Array:
        return np.broadcast_to(value, self._shape)

    def _value(self, node: Node) -> Any:
        for each in reachable([node], stop=self._values.__contains__):
            if each not in self._values and each.inner | each.depths <= self._walked:
                operands = (
                    [] if each.op in ("range", FIRST_PRODUCT) else [self._values[operand] for operand in each.operands]
                )
                self._values[each] = self._compute(each, operands)
        return self._values[node]

    def _whole(self, node: Node) -> Array:
        return self._spread(self._value(node))

    def _linear(self, terms: Linear) -> Array:
        total = np.zeros((1, 1), np.int64)
        for digit, weight in terms:
            step, extent, factor = (each.evaluate(self._symbols) for each in (digit.step, digit.extent, weight))
            value = self._value(digit.source)
            total = total + (value if digit.is_offset else value // step % extent) * factor
        return total

    def _indices(self, indices: Sequence[Index]) -> tuple[Array, ...]:
        return tuple(self._linear(weigh([index], [ONE])) for index in indices)

    def _check_indices(self, load: Node) -> None:
        """A kernel trusts the extent of a computed index, so one that exceeds it has no right result."""
        for digit in (digit for index in load.detail.indices for digit in index if digit.source.operands):
            value, total = self._value(digit.source), digit.total.evaluate(self._symbols)
            if not digit.is_offset and np.any((value < 0) | (value >= total)):
                place = Diagnostic.at(load.location, "").place
                raise ArgumentError(f"{place}: an index of this load is outside the extent {total} of its red.as_index")

    def _compute(self, node: Node, operands: list[Any]) -> Any:
        kind, detail = evaluated_as(node.dtype), node.detail
        match node.op:
            case "constant":
                return np.array(detail).astype(kind)
            case "register":
                return np.zeros((), kind)
            case "extent":
                return np.int64(detail.evaluate(self._symbols))
            case "scalar":
                return self._arrays[detail.value]
            case "linear":
                return self._linear(detail)
            case "load":
                self._check_indices(node)
                return np.asarray(self._arrays[detail.buffer.value][self._indices(detail.indices)]).astype(kind)
            case "random":
                return philox.uniform(*np.broadcast_arrays(*operands[:2], self._linear(detail.offset))).astype(kind)
            case "reduce":
                return self._fold(detail, node.operands, self._shape[1])
            case "group":
                return self._fold(detail[0], node.operands, detail[1])[detail[2]]
            case "terms":
                fold, count, result = detail
                terms = np.stack(list(map(self._whole, node.operands)), -1)
                rows = np.split(terms, len(operands) // count, -1)
                if fold.has_parameter:
                    rows[1] = rows[1][..., 0]
                return fold.meaning(*rows)[result]
            case "range":
                return self._walk(node)
            case "first product":
                a, b, depth = node.operands
                return sum((step._value(a) * step._value(b) for step in self._along(depth)), np.zeros(self._shape))
            case "total":
                return operands[0][detail]
            case "scan":
                return self._values[node.operands[0].operands[0]][detail]
            case "assertion" if not np.all(operands[0]):
                raise ArgumentError(f"{Diagnostic.at(node.location, '').place}: {FAILED_CHECK}")
            case "assertion" | "red.check" | "red.only" | "placed":
                return operands[-1]
            case "red.when":
                return np.where(*operands)
            case "red.bitcast":
                return with_bits_of(np.asarray(operands[0]), node.operands[0].dtype, node.dtype)
            case "arith.truncf":
                return node.dtype.round(operands[0], detail == SATURATING).astype(kind)
        return meaning_of(node.op, kind, detail if node.op in COMPARISONS else None)(*map(np.asarray, operands))

    def _fold(self, kind: Reduction, operands: Sequence[Node], width: int) -> list[Array]:
        """Returns the totals of each so many columns, or for a prefix the running totals."""
        values = list(map(self._whole, operands))
        if isinstance(kind, Prefix):
            assert kind.of.running is not None
            step = -1 if kind.is_reversed else 1
            return [each[:, ::step] for each in kind.of.running(*(each[:, ::step] for each in values))]
        if kind is SEARCH or kind.has_parameter:
            values[1] = values[1][:, 0]
        if width == self._shape[1]:
            return [each[:, None] for each in (selection.search if kind is SEARCH else kind.meaning)(*values)]
        return [each.repeat(width, 1) for each in kind.meaning(values[0].reshape(self._shape[0], -1, width))]
