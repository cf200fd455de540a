"""How the dimensions of a tensor are cut among the ranks of a mesh."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from mlir import ir

from redsched.dialect.diagnostics import refuse
from redsched.dialect.syntax import attribute, static_shape

# The attributes that the pass reads, and those that it writes.
MESH, PLACE, MAY_BE_PARTIAL, CUTS = "ranks.mesh", "ranks.place", "ranks.may_be_partial", "ranks.cuts"
OVER, SENDERS, PARTIAL = "ranks.over", "ranks.senders", "ranks.partial"


class Cut(NamedTuple):
    """One dimension of a tensor, in consecutive pieces."""

    dim: int
    mesh: tuple[int, ...]  # the dimensions of the mesh along which ranks have different pieces
    sizes: tuple[int, ...]  # of those ranks' pieces, in row-major order


Cuts = tuple[Cut, ...]  # of one tensor, in the order of its dimensions. Without any, each rank has all of it.


def mesh_dims(cuts: Iterable[Cut]) -> tuple[int, ...]:
    return tuple(sorted(dim for cut in cuts for dim in cut.mesh))


def joined(op: ir.Operation, *parts: Iterable[Cut]) -> Cuts:
    """Returns the cuts of a value whose elements meet those of values with each of these."""
    cuts = tuple(sorted({cut for part in parts for cut in part}))
    if len({cut.dim for cut in cuts}) < len(cuts) or len(set(mesh_dims(cuts))) < len(mesh_dims(cuts)):
        shown = " and ".join(f"dimension {cut.dim} as {list(cut.sizes)} along {list(cut.mesh)}" for cut in cuts)
        raise refuse(
            op, f"this would need elements of other ranks: it cuts {shown} of the mesh; redistribute an argument"
        )
    return cuts


def to_attribute(cuts: Cuts) -> list[dict[str, Any]]:
    return [cut._asdict() for cut in cuts]


def from_attribute(written: list[dict[str, Any]]) -> Cuts:
    return tuple(sorted(Cut(**each) for each in written))


class Mesh(NamedTuple):
    """The ranks, and the place among them of the one that is compiled for."""

    shape: tuple[int, ...]
    place: tuple[int, ...]

    @classmethod
    def of(cls, function: ir.Operation) -> Mesh:
        shape, place = attribute(function, MESH), attribute(function, PLACE)
        are_arrays = isinstance(shape, tuple) and isinstance(place, tuple) and len(shape) == len(place)
        if not are_arrays or not all(0 <= at < size for at, size in zip(place, shape)):
            raise refuse(function, f"'{MESH}' is an array<i64: ...> of sizes, and '{PLACE}' one of a place within them")
        return cls(shape, place)

    def read_cuts(self, function: ir.Operation, value: ir.Value, attrs: dict[str, Any]) -> Cuts:
        """Returns the cuts among the attributes of an argument or a result."""
        shape = static_shape(value)
        try:
            cuts = from_attribute(attrs.get(CUTS, []))
            fit = all(self._fits(cut, shape) for cut in cuts)
        except TypeError:
            fit = False
        if not fit:
            form = "[{dim = 1, mesh = array<i64: 0>, sizes = array<i64: 5, 3>}]"
            needs = f"a size for each of those ranks, which add up to a constant dimension of {value.type}"
            raise refuse(function, f"'{CUTS}' is written as {form}, with {needs}")
        return joined(function, cuts)

    def _fits(self, cut: Cut, shape: Sequence[int | None]) -> bool:
        if not (0 <= cut.dim < len(shape) and cut.mesh and all(0 <= dim < len(self.shape) for dim in cut.mesh)):
            return False
        has_each_rank = len(cut.sizes) == math.prod(self.shape[dim] for dim in cut.mesh)
        return has_each_rank and min(cut.sizes) >= 0 and sum(cut.sizes) == shape[cut.dim]

    def piece(self, cut: Cut) -> range:
        """Returns the indices that this rank has."""
        number = 0
        for dim in cut.mesh:
            number = number * self.shape[dim] + self.place[dim]
        return range(sum(cut.sizes[:number]), sum(cut.sizes[: number + 1]))
