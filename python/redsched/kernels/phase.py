"""A phase: a kernel's body, sorted into sweeps, with what the schedule and the lowering ask about it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from redsched.dialect.function import Buffer, Signature
from redsched.dialect.reductions import SEARCH, Prefix
from redsched.dialect.shapes.extents import ONE, Extent, product
from redsched.dtypes import DType, int32, int64
from redsched.kernels.access import Access
from redsched.kernels.body import Body, Store
from redsched.kernels.digits import Linear
from redsched.kernels.graph import Node, reachable
from redsched.kernels.masks import Mask, masked_loads
from redsched.kernels.products import Products, products_among
from redsched.kernels.unroll import unrolled

MOST_COUNTERS = 2048  # that a block keeps in shared memory, which leaves them room beside any slabs


@dataclass(frozen=True)
class Sweep:
    """One pass along the row."""

    reductions: tuple[Node, ...]
    stores: tuple[Store, ...]

    def __str__(self) -> str:
        names = [node.detail.name for node in self.reductions]
        return ", ".join([*names, "store"] if self.stores else names)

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

    @property
    def only_finds_prefixes(self) -> bool:
        """Whether it is needless where one block has the whole row."""
        return bool(self.prefixes) and len(self.prefixes) == len(self.reductions) and not self.stores

    @cached_property
    def without_prefixes(self) -> Sweep:
        """What is left of it there."""
        return Sweep(tuple(node for node in self.reductions if node not in self.prefixes), self.stores)

    @cached_property
    def nodes(self) -> list[Node]:
        """What is computed for each column, and the values of the whole row that go into it."""
        roots = [each for node in self.reductions for each in node.operands] + [store.value for store in self.stores]
        return reachable(roots, stop=lambda node: not (node.by_column or node.inner))

    @cached_property
    def after_scans(self) -> set[Node]:
        """Its scans and what is computed from them, which is known only once the threads have scanned a tile."""
        found: set[Node] = set()
        for node in self.nodes:
            if node.op == "scan" or not found.isdisjoint(node.operands):
                found.add(node)
        return found

    @cached_property
    def loads(self) -> list[Access]:
        return [node.detail for node in self.nodes if node.op == "load" and node.by_column]

    @cached_property
    def looped_row_loads(self) -> list[Access]:
        """The loads in the loops of its inner folds that are the same for all columns."""
        return [node.detail for node in self.nodes if node.op == "load" and node.inner and not node.by_column]


class Phase:
    def __init__(self, function: Signature, body: Body, terms: int | None = None) -> None:
        """`terms` is the most that an inner fold takes in one iteration of a loop. By default it has no loop."""
        body = unrolled(function, body, terms)
        self.function, self.location, self.graph = function, body.location, body.graph
        self.rows, self.columns = product(body.row_axes), product(body.column_axes)
        self.widths = function.widths(self.columns)
        self.width = self.widths.most
        self.buffers, self.stores, self.nodes = body.stored, body.stores, body.nodes
        self.reductions = [node for node in self.nodes if node.op == "reduce"]
        self.groups = [node for node in self.nodes if node.op == "group"]
        self.scans = [node for node in self.nodes if node.op == "scan"]
        self.ranges = [node for node in self.nodes if node.op == "range"]
        self.searches = [node for node in self.reductions if node.detail is SEARCH]
        self.loads: list[Access] = [node.detail for node in self.nodes if node.op == "load"]

        has_products = bool(products_among(self.nodes))
        self.products = Products(function, self.nodes, self.rows, self.columns) if has_products else None

        self.loads_from: dict[Buffer, list[Node]] = {}
        for node in (node for node in self.nodes if node.op == "load"):
            self.loads_from.setdefault(node.detail.buffer, []).append(node)
        self.stores_to: dict[Buffer, list[Store]] = {}
        for store in self.stores:
            self.stores_to.setdefault(store.access.buffer, []).append(store)

        self.partials = [store for store in self.stores if store.fold]
        # The number of groups of rows that have partials of their own.
        self.row_groups = ONE
        for store in self.partials[:1]:
            self.row_groups = product(store.access.buffer.shape[1:]).over(self.columns) or ONE
        self.accesses = self.loads + [store.access for store in self.stores]

        # All elements are stored in one sweep, after its loads, so that a result may overwrite an input.
        wide = tuple(store for store in self.stores if store.by_column)
        self.store_level = max((store.value.level for store in wide), default=-1)
        self.sweeps = [
            Sweep(tuple(n for n in self.reductions if n.level == level + 1), wide if level == self.store_level else ())
            for level in range(max([self.store_level + 1, *(node.level for node in self.reductions)]))
        ]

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
        return any(buffer.is_partial for buffer in self.loads_from)

    @cached_property
    def predicate(self) -> Node | None:
        """A value of the whole launch without which each store would not matter, or only copy an argument."""
        predicates = {
            store.given.operands[0] if store.given.op == "red.only" or _may_keep(store) else None
            for store in self.stores
        }
        predicate = predicates.pop()
        is_fixed = predicate and not (predicate.level or predicate.by_row or predicate.by_column)
        return predicate if is_fixed and not predicates else None

    @cached_property
    def fallbacks(self) -> set[Access]:
        """The loads that are needed only where the predicate is false."""
        if self.predicate is None:
            return set()
        needed = reachable(node for store in self.stores for node in store.value.operands[:2])
        return {store.value.operands[2].detail for store in self.keeping if store.value.operands[2] not in needed}

    @property
    def keeping(self) -> list[Store]:
        """The stores that copy an argument where the predicate is false."""
        return list(filter(_may_keep, self.stores))

    @cached_property
    def copied(self) -> tuple[Buffer, Buffer] | None:
        """An argument and a result, if all that the kernel does is to copy one to the other."""
        (store, *others), function = self.stores, self.function
        if others or store.value.op != "load" or store.value.detail.indices != store.indices:
            return None
        source, target = store.value.detail.buffer, store.access.buffer
        is_whole = source in function.inputs and target in function.outputs and source.shape == target.shape
        return (source, target) if is_whole else None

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

    @cached_property
    def small_tables(self) -> list[tuple[Buffer, int]]:
        """The tables that it adds to by index and that a block could count in by itself, each with its elements."""
        tables = []
        for store in self.stores:
            buffer, count = store.access.buffer, product(store.access.buffer.shape).static
            fits_a_word = buffer.dtype is int32 or (not buffer.dtype.is_float and _is_count(store.given))
            if store.scatter == "sum" and fits_a_word and buffer.dense and count and count <= MOST_COUNTERS:
                tables.append((buffer, count))
        return tables

    def accumulator_types(self, sweep: Sweep) -> list[DType]:
        """Returns the types of the accumulators of all reductions of a sweep."""
        return [
            each for node in sweep.reductions for each in node.detail.accumulator_types(node.dtype, self.index_type)
        ]

    def loads_from_base(self, access: Access) -> list[Access]:
        """Returns the loads whose addresses differ from that of an access only by constants."""
        return self._loads_by_base.get((access.buffer, access.moving_part), [])

    @cached_property
    def _loads_by_base(self) -> dict[tuple[Buffer, Linear], list[Access]]:
        found: dict[tuple[Buffer, Linear], list[Access]] = {}
        for access in self.loads:
            found.setdefault((access.buffer, access.moving_part), []).append(access)
        return found

    def sweeps_reading(self, access: Access, is_shared: bool = True) -> list[int]:
        """Returns the numbers of the sweeps that load it. `is_shared` says whether several blocks share a row."""
        levels = self._sweeps_by_load.get(access, [])
        return (
            levels if is_shared else [level for level in levels if access in self.sweeps[level].without_prefixes.loads]
        )

    def reread_loads(self, is_shared: bool = True) -> list[Access]:
        """Returns the `row_loads` that several sweeps make."""
        return self._reread_loads[is_shared]

    @cached_property
    def _reread_loads(self) -> dict[bool, list[Access]]:
        return {
            is_shared: [access for access in self.row_loads if len(self.sweeps_reading(access, is_shared)) > 1]
            for is_shared in (False, True)
        }

    @cached_property
    def _sweeps_by_load(self) -> dict[Access, list[int]]:
        levels: dict[Access, list[int]] = {}
        for level, sweep in enumerate(self.sweeps):
            for access in sweep.loads:
                levels.setdefault(access, []).append(level)
        return levels


def _is_count(node: Node) -> bool:
    """Whether a value is 0 or 1."""
    while node.op in ("arith.extsi", "arith.extui"):
        node = node.operands[0]
    return node.dtype.kind == "b" or (node.op == "constant" and node.detail in (0, 1))


def _may_keep(store: Store) -> bool:
    if store.value.op != "red.when" or store.fold or (old := store.value.operands[2]).op != "load":
        return False
    return bool(old.detail.offset == store.access.offset)
