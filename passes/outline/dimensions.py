"""How the dimensions of a tensor run through the buffers that it is computed from."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from mlir import ir
from redsched.passes.outline.fuse import Probe

from redsched.dialect.function import Function
from redsched.dialect.shapes.extents import ONE, ZERO, Extent
from redsched.dtypes import int64
from redsched.kernels.access import Access
from redsched.kernels.digits import Digit, join, whole
from redsched.kernels.graph import Node, reachable


class Scores(NamedTuple):
    """The scores of a product that a tensor uses, with the dimensions that count along each part of their index."""

    batch: frozenset[int]
    sides: tuple[frozenset[int], frozenset[int]]

    @property
    def dims(self) -> frozenset[int]:
        return self.batch.union(*self.sides)


class Dimensions:
    """What one element of `value` reads. Dimensions of extent 1 are left out of all sets."""

    def __init__(self, function: Function, value: ir.Value) -> None:
        probe, shape = Probe(function), function.shape(value)
        counters = [probe.add("register", int64, detail=f"dimension {dim}") for dim in range(len(shape))]
        self._dims = {counter: dim for dim, counter in enumerate(counters)}
        self.nodes = reachable([] if ZERO in shape else [probe.element(value, tuple(map(whole, counters, shape)))])
        self.all = frozenset(dim for dim, extent in enumerate(shape) if extent != ONE)
        # Each total of a reduction, with the dimensions that each of its own indices comes from.
        self.totals = [(total, [self.used_by(index) for index in indices]) for total, indices in probe.found]

        self.products = [
            Scores(self.used_by(join(batch)), (self.used_by(first), self.used_by(second)))
            for _, (*batch, first, second) in probe.products
        ]
        has_folds = any(node.op in ("range", "inner fold") for node in self.nodes)
        self.is_elementwise = not (self.totals or self.products or probe.unexpanded or has_folds)

        # For each inner reduction, the dimensions along which its result changes.
        self.inner_folds = [self._under([node]) for node in self.nodes if node.op == "inner fold"]

        accesses = [node.detail for node in self.nodes if node.op == "load"]
        loads = self.loads = {access: self.used_by(digit for digit, _ in access.offset) for access in accesses}
        # The loads that take an element of their own for each element of `value`.
        self.matrices = [access for access, dims in loads.items() if dims == self.all]
        # For every other load, and each total of a reduction, the dimensions along which it changes.
        self.side_operands = [dims for dims in loads.values() if dims != self.all]
        self.side_operands += [frozenset().union(*sources) for _, sources in self.totals]
        self.side_operands += [each.dims for each in self.products]

    def used_by(self, digits: Iterable[Digit]) -> frozenset[int]:
        """Returns the dimensions that some digits come from."""
        return self._under(digit.source for digit in digits)

    def _under(self, nodes: Iterable[Node]) -> frozenset[int]:
        return frozenset(self._dims[node] for node in reachable(nodes) if node in self._dims)

    def has_windows(self, axes: set[int]) -> bool:
        """Whether it reads only places that follow from its own, and a step along `axes` can be one along another."""

        def overlaps(access: Access) -> bool:
            steps = [(self.used_by([digit]), weight) for digit, weight in access.offset]
            within = {weight for dims, weight in steps if dims & axes}
            return any(dims - axes and weight in within for dims, weight in steps)

        sources = reachable(digit.source for access in self.loads for digit, _ in access.offset)
        is_plain = not (self.totals or self.products) and not any(node.op in ("load", "scalar") for node in sources)
        return is_plain and any(overlaps(access) for access in self.matrices if _has_no_reshape(access))

    def with_stride(self, stride: Extent, accesses: Sequence[Access] = ()) -> int | None:
        """Returns any dimension along which these loads, or else all matrices, step by `stride` elements."""
        found = [
            {self._dims.get(digit.source) for digit, weight in access.offset if (digit.step, weight) == (ONE, stride)}
            for access in accesses or self.matrices
        ]
        return next(iter(set.intersection(*found) - {None}), None) if found else None


def _has_no_reshape(access: Access) -> bool:
    """Whether no index is cut from a position that several dimensions were joined into."""
    return all(digit.source.op != "linear" for digit, _ in access.offset)
