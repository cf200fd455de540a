"""The products of a kernel: what their factors are, and how those lie in memory.

A *first* product gives a score for each row and column, from a factor of the row and one of the column. A *second*
product sums along the columns. One of its factors is computed like any other value, and the other is the column's.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from redsched.dialect.diagnostics import refuse
from redsched.dialect.function import Buffer, Signature
from redsched.dialect.reductions import MAX_SUM_EXP, SEARCH
from redsched.dialect.shapes.extents import ONE, Extent, product
from redsched.dtypes import DType, float32
from redsched.kernels.access import WIDEST_ACCESS
from redsched.kernels.body import Body
from redsched.kernels.digits import Digit, Index, Linear, whole
from redsched.kernels.graph import COLUMN, FIRST_PRODUCT, ROW, SECOND_PRODUCT, Node, reachable

MOST_FIRST_PRODUCTS = 3  # of one kernel
MOST_KEPT_WORDS = 256  # of a row, in all second products of one kernel. Four threads share them.
MOST_COORDINATES = 5  # of a tensor copy
LARGEST_COORDINATE = 2**31 - 1
_NO_FACTORS = ("reduce", "group", "scan", "range", "inner fold", FIRST_PRODUCT, SECOND_PRODUCT)
Term = tuple[Digit, Extent]


def row_digits(nodes: Iterable[Node], rows: Extent) -> set[Digit]:
    """Returns the digits of the row that some nodes depend on."""
    nodes, found = list(nodes), set[Digit]()
    for node in reachable(nodes, stop=lambda each: not each.by_row):
        terms: Linear = node.detail if node.op == "linear" else getattr(node.detail, "offset", ())
        found.update(digit for digit, _ in terms if digit.source.op == ROW)
        nodes += node.operands[:2] if node.op == "random" else () if terms else node.operands
    return found.union(*(whole(node, rows) for node in nodes if node.op == ROW))


def digits_of_index(index: Index, rows: Extent) -> set[Digit]:
    """Returns the digits of the row that an index depends on."""
    computed = row_digits((digit.source for digit in index if digit.source.op != ROW), rows)
    return computed | {digit for digit in index if digit.source.op == ROW}


def split_rows(digits: set[Digit], rows: Extent) -> tuple[Index, Index]:
    """Returns the digits of the row that overlap any of these, and then the others. Both begin with the outermost."""
    if not digits:
        return (), ()
    source = next(iter(digits)).source
    bounds = {ONE, rows}.union(*((digit.step, digit.step * digit.extent) for digit in digits))
    used, others = list[Digit](), list[Digit]()
    for low, high in itertools.pairwise(sorted(bounds, key=lambda each: each.magnitude)):
        if (extent := high.over(low)) is None:
            return whole(source, rows), ()
        is_used = any(low.over(digit.step) and (digit.step * digit.extent).over(high) for digit in digits)
        (used if is_used else others).insert(0, Digit(source, rows, low, extent))
    return tuple(used), tuple(others)


def products_among(nodes: Iterable[Node]) -> list[Node]:
    return [node for node in nodes if node.op in (FIRST_PRODUCT, SECOND_PRODUCT)]


def batch_digits(products: Sequence[Node], rows: Extent) -> tuple[Index, Index]:
    """Returns the digits of the row that choose among the columns' factors, and then the others, if there are any."""
    return split_rows(row_digits((node.operands[1] for node in products), rows), rows)


def depth_of(node: Node) -> Extent:
    """Returns the depth of a first product, or the extent that a second one keeps."""
    return node.operands[2].detail.extent  # type: ignore[no-any-return]


def kept_words(products: Iterable[Node]) -> int:
    """Returns the 32-bit words of the totals that the second ones among some products have for one row."""
    return sum(depth_of(node).factor * node.dtype.itemsize // 4 for node in products if node.op == SECOND_PRODUCT)


def check_products(body: Body) -> None:
    """Refuses a body in which products or depths stand where no kernel could have them."""
    products = products_among(body.nodes)
    for node in products:
        own, of_column, counter = node.operands
        factors = [own, of_column] if node.op == FIRST_PRODUCT else [of_column]
        if any(each.op in _NO_FACTORS or each.inner or each.depths - counter.depths for each in reachable(factors)):
            raise refuse(
                node.location, "a factor is made of loads and elementwise work, along no other inner axis or depth"
            )
        if own.by_column if node.op == FIRST_PRODUCT else own.depths or own.inner:
            changes = "the columns" if node.op == FIRST_PRODUCT else "a depth or an inner axis"
            raise refuse(node.location, f"the first value of this product must not change along {changes}")
    for node in body.nodes:
        if node not in products and any(each.op == SECOND_PRODUCT for each in node.operands):
            raise refuse(node.location, "a second product can only be stored")
        if node.depths and node.op in _NO_FACTORS and node not in products:
            raise refuse(node.location, "only a product can fold what changes along a depth")
        if products and (node.op in ("scan", "group") or node.detail is SEARCH or node.level > (not node.by_column)):
            raise refuse(
                node.location, "a kernel with a product has one sweep, and no scan, search or fold over blocks"
            )
    for store in body.stores:
        if store.value.depths and (store.value.op != SECOND_PRODUCT or store.scatter):
            raise refuse(store.value.location, "this value changes along a depth; fold it by a product first")
        if products and (store.fold or (store.value.level and (store.by_column or store.value.depths))):
            raise refuse(store.value.location, "a kernel with a product has one sweep, and keeps no partials")
    if (
        sum(node.op == FIRST_PRODUCT for node in products) > MOST_FIRST_PRODUCTS
        or kept_words(products) > MOST_KEPT_WORDS
    ):
        limits = f"{MOST_FIRST_PRODUCTS} first products, and second ones that keep {MOST_KEPT_WORDS} words of a row"
        raise refuse(body.location, f"a kernel has at most {limits}")


def are_aligned(function: Signature, buffer: Buffer, weights: Iterable[Extent]) -> bool:
    """Whether a buffer's address is a multiple of 16 bytes, and so is each of these steps in it."""
    steps = [weight for weight in weights if not function.stride_symbols.intersection(weight.symbols)]
    sizes = (function.divisor(weight) * buffer.dtype.itemsize for weight in steps)
    return buffer.align >= WIDEST_ACCESS and all(size % WIDEST_ACCESS == 0 for size in sizes)


class TensorMap(NamedTuple):
    """A buffer as the engine for tensor copies sees it."""

    buffer: Buffer
    start: Linear
    dimensions: tuple[Term, ...]  # the contiguous one, the other one of a tile, and then those that choose the matrix


@dataclass(frozen=True)
class Factor:
    """A matrix that goes through shared memory. Its axes are a depth, and the kernel's rows or its columns."""

    node: Node
    counter: Node  # of the depth
    side: str  # ROW or COLUMN
    is_turned: bool = False  # whether the side is its contiguous axis, and not the depth
    has_vectors: bool = False  # whether each 16 bytes along the contiguous axis are one aligned load
    tensor_map: TensorMap | None = None

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    @property
    def depth(self) -> Extent:
        return self.counter.detail.extent  # type: ignore[no-any-return]


class Products:
    """The products of one kernel. Each `batch_rows` consecutive rows have the same factors of the columns."""

    def __init__(self, function: Signature, nodes: Sequence[Node], rows: Extent, columns: Extent) -> None:
        self._function, self.rows, self.columns = function, rows, columns
        self.all = products_among(nodes)
        self.first = [node for node in self.all if node.op == FIRST_PRODUCT]
        self.second = [node for node in self.all if node.op == SECOND_PRODUCT]
        batches, _ = batch_digits(self.all, rows)
        self.batch_rows = batches[-1].step if batches else rows
        self.of_rows = {node: self._factor(node.operands[0], node.operands[2], ROW) for node in self.first}
        self.of_columns = {node: self._factor(node.operands[1], node.operands[2], COLUMN) for node in self.all}
        self.sums_exponentials = any(node.detail is MAX_SUM_EXP and node.dtype is float32 for node in nodes)
        shared = set[Node]()
        for node in nodes:
            if self._is_of_columns(node, shared):
                shared.add(node)
        used = (each for node in nodes if node not in shared for each in node.operands)
        # The values that all rows of a tile share, one for each column.
        self.vectors = list(dict.fromkeys(filter(shared.__contains__, used)))

    def _is_of_columns(self, node: Node, earlier: set[Node]) -> bool:
        """Whether it loads one element for each column of a tile, or computes a wide number from such ones alone."""
        if not node.by_column or node.depths or node.inner:
            return False
        if node.op == "load":
            return all(
                digit.source.op in (COLUMN, "constant", "extent")
                or (digit.source.op == ROW and not self._changes_in_tile(digit, ROW))
                for digit, _ in node.detail.offset
            )
        is_wide_maths = node.op.startswith(("arith.", "math.")) and node.dtype.itemsize >= 4
        return is_wide_maths and all(each in earlier or each.op in ("constant", "scalar") for each in node.operands)

    def _factor(self, node: Node, counter: Node, side: str) -> Factor:
        function, terms = self._function, node.detail.offset if node.op == "load" else ()
        extent, lanes = self.batch_rows if side == ROW else self.columns, WIDEST_ACCESS // node.dtype.itemsize
        of_depth = _only_term([term for term in terms if counter.detail in term[0].source.axes], counter)
        of_side = _only_term([term for term in terms if self._changes_in_tile(term[0], side)], None)
        if of_depth and of_depth[0].extent != counter.detail.extent:
            of_depth = None
        if of_side and not (of_side[0].source.op == side and of_side[0].extent.over(extent)):
            of_side = None
        # Tensor cores can transpose only 16-bit elements.
        is_turned = bool(of_side and of_side[1] == ONE and node.dtype.itemsize == 2)
        inner, outer = (of_side, of_depth) if is_turned else (of_depth, of_side)
        others = [term for term in terms if term != inner]
        if not inner or inner[1] != ONE or not are_aligned(function, node.detail.buffer, (w for _, w in others)):
            return Factor(node, counter, side, is_turned)
        has_vectors = function.divisor(extent if is_turned else counter.detail.extent) % lanes == 0
        start = tuple(term for term in others if term[0].source.op in ("constant", "extent"))
        dimensions = inner, *([outer] if outer else []), *(term for term in others if term not in (outer, *start))
        can_be_copied = (
            outer
            and (has_vectors or not is_turned or inner[0].extent == extent)  # a copy begins at a multiple of 16 bytes
            and len(dimensions) <= MOST_COORDINATES
            and all(
                w.factor > 0 and function.widths(digit.extent).most <= LARGEST_COORDINATE for digit, w in dimensions
            )
        )
        tensor_map = TensorMap(node.detail.buffer, start, dimensions) if can_be_copied else None
        return Factor(node, counter, side, is_turned, has_vectors, tensor_map)

    def _changes_in_tile(self, digit: Digit, side: str) -> bool:
        if side == COLUMN:
            return digit.source.by_column
        return any(each.step.over(self.batch_rows) is None for each in digits_of_index((digit,), self.rows))

    @property
    def batches(self) -> Extent:
        return self.rows.over(self.batch_rows) or ONE


def _only_term(terms: Sequence[Term], source: Node | None) -> Term | None:
    """Returns the one term of a list, if its digit is the last of its source, which must be `source` if given."""
    if len(terms) != 1 or terms[0][0].step != ONE or source not in (None, terms[0][0].source):
        return None
    return terms[0]


def has_own_rows(batch: Iterable[Index], rows: Extent) -> bool:
    """Whether some rows share each value of these indices, so that a tile of rows can share what they load."""
    used, _ = split_rows(set[Digit]().union(*(digits_of_index(index, rows) for index in batch)), rows)
    return rows == ONE or product(digit.extent for digit in used) != rows
