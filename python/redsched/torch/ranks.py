"""The ranks that share a call's tensors: how a tensor lies on them, and gathering from them."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, distributed

from redsched.dialect.shapes.extents import round_up
from redsched.driver.ranks import Placed, Sent
from redsched.errors import ArgumentError, at_user
from redsched.passes.ranks.cuts import Cut, Cuts, Mesh
from redsched.torch import library

_ALIGN = 16  # in bytes, of each accumulator in a message


def _dtensors() -> Any:
    """Returns the module of DTensors if it is loaded. Importing it takes long."""
    return sys.modules.get("torch.distributed.tensor")


def is_dtensor(x: Any) -> bool:
    return type(x).__name__ == "DTensor"


def as_plain(x: Any) -> Any:
    """Returns all of a DTensor, and the result of a collective, as a plain tensor. Anything else stays as it is."""
    x = x.full_tensor() if is_dtensor(x) else x
    return x.wait() if type(x).__name__ == "AsyncCollectiveTensor" else x


def is_cut_plainly(x: Any) -> bool:
    """Whether each placement of a DTensor is Replicate or Shard."""
    return all(type(each).__name__ in ("Replicate", "Shard") for each in x.placements)


def takes(x: Any, *others: Any) -> bool:
    """As `library.takes`, for a call on DTensors of one mesh (or None)."""
    tensors = [each for each in (x, *others) if each is not None]
    if not all(is_dtensor(each) and each.device_mesh == x.device_mesh and is_cut_plainly(each) for each in tensors):
        return False
    are_floats = all(each.dtype in library.FLOATS for each in tensors)
    return are_floats and library.runs_on(x.device) and not library.is_transformed() and x.numel() > 0


def are_cut_alike(x: Any, other: Any, *weights: Any) -> bool:
    """Whether `other` (or None) is placed as x is, and the weights (or None) are whole. So no rank needs another's."""
    are_whole = all(each is None or all(place.is_replicate() for place in each.placements) for each in weights)
    return are_whole and (other is None or other.placements == x.placements)


class Ranks:
    """The ranks of one process group, each of which holds its pieces as plain tensors."""

    has_second_derivatives = False

    def __init__(self, group: Any) -> None:
        self.mesh = Mesh((distributed.get_world_size(group),), (distributed.get_rank(group),))
        self._groups = [group]

    def piece(self, value: Tensor, cuts: Cuts) -> Tensor:
        """Returns this rank's piece of an argument or of a result's gradient."""
        return value

    def whole(self, piece: Tensor, placed: Placed) -> Tensor:
        """Returns what the caller gets for a piece of a result."""
        return piece

    def like(self, gradient: Any, argument: Tensor) -> Tensor:
        """Returns a gradient as the same kind of tensor as its argument."""
        return gradient.full_tensor() if is_dtensor(gradient) and not is_dtensor(argument) else gradient

    def exchange(self, values: Sequence[Tensor], ways: Sequence[Sent]) -> list[Tensor]:
        """Returns each value of all its senders, along a first axis. Those that go the same way share a message."""
        received = list(values)
        for over in dict.fromkeys(way.over for way in ways):
            numbers = [number for number, way in enumerate(ways) if way.over == over]
            parts = [_as_bytes(values[number]) for number in numbers]
            messages = torch.cat(parts)
            for dim in reversed(over):
                messages = self._gather(messages, dim)
            count = math.prod(self.mesh.shape[dim] for dim in over)
            columns = messages.view(count, sum(map(len, parts))).split([len(each) for each in parts], 1)
            for number, column in zip(numbers, columns):
                like, senders = values[number], ways[number].senders
                of_all = column.view(like.dtype)[:, : like.numel()].unflatten(1, like.shape or (1,))
                of_all = of_all if like.dim() else of_all[:, 0]
                rows = [of_all[each : each + 1] for each in senders]
                received[number] = of_all if len(senders) == count else torch.cat([of_all[:0], *rows])
        return received

    def _gather(self, message: Tensor, dim: int) -> Tensor:
        group = self._groups[dim]
        if type(message) is not Tensor:  # a graph is being traced
            collectives = torch.ops._c10d_functional
            return collectives.wait_tensor(collectives.all_gather_into_tensor(message, group.size(), group.group_name))
        messages = message.new_empty(self.mesh.shape[dim], len(message))
        distributed.all_gather(list(messages.unbind()), message, group)
        return messages.flatten()


def _as_bytes(value: Tensor) -> Tensor:
    """Returns the bytes of a value, and more up to the next aligned place. They are never none."""
    flat = value.reshape(-1).view(torch.uint8)
    padding = round_up(len(flat), _ALIGN) - len(flat) if len(flat) else _ALIGN
    return torch.cat([flat, flat.new_zeros(padding)]) if padding else flat


class MeshRanks(Ranks):
    """The ranks of a device mesh, which hold DTensors. A plain tensor is the same on all of them."""

    has_second_derivatives = True

    def __init__(self, values: Sequence[Any]) -> None:
        meshes = list(dict.fromkeys(each.device_mesh for each in values if is_dtensor(each)))
        if len(meshes) > 1:
            raise ArgumentError(at_user(f"a fusion's DTensors must be on one mesh, not on {meshes[0]} and {meshes[1]}"))
        self._mesh, place = meshes[0], meshes[0].get_coordinate()
        if place is None:
            raise ArgumentError(
                at_user(f"this rank is not in {self._mesh}, so it cannot call a fusion on its DTensors")
            )
        self.mesh = Mesh(tuple(self._mesh.shape), tuple(place))
        self._groups = getattr(self._mesh, "real_obj", self._mesh).get_all_groups()  # a tracer wraps the mesh

    def cuts_of(self, value: Any) -> Cuts:
        if not is_dtensor(value):
            return ()
        if not is_cut_plainly(value):
            cause = f"a fusion takes DTensors that are placed by Shard and Replicate, not as {value.placements}"
            raise ArgumentError(at_user(f"{cause}; redistribute it first"))
        return self._cuts(value.placements, value.shape)

    def _cuts(self, placements: Sequence[Any], shape: Sequence[int]) -> Cuts:
        """Each Shard cuts the pieces so far as `torch.chunk` does."""
        cuts: dict[int, Cut] = {}
        for mesh_dim, (placement, count) in enumerate(zip(placements, self.mesh.shape)):
            if placement.is_shard():
                dim = placement.dim % len(shape)
                old = cuts.get(dim) or Cut(dim, (), (int(shape[dim]),))
                steps = [(size, math.ceil(size / count)) for size in old.sizes]
                sizes = (max(0, min(step, size - rank * step)) for size, step in steps for rank in range(count))
                cuts[dim] = Cut(dim, (*old.mesh, mesh_dim), tuple(sizes))
        return tuple(sorted(cuts.values()))

    def placements(self, placed: Placed) -> tuple[Any, ...]:
        kinds = {mesh_dim: _dtensors().Shard(cut.dim) for cut in placed.cuts for mesh_dim in cut.mesh}
        kinds |= dict.fromkeys(placed.partial, _dtensors().Partial())
        return tuple(kinds.get(mesh_dim, _dtensors().Replicate()) for mesh_dim in range(len(self.mesh.shape)))

    def placed_as(self, value: Any, cuts: Cuts) -> Any:
        """Returns a DTensor with these cuts. Autograd may give a result's gradient any placements."""
        placements = self.placements(Placed(cuts))
        return value if value.placements == placements else value.redistribute(placements=placements)

    def piece(self, value: Any, cuts: Cuts) -> Any:
        if not is_dtensor(value):
            return value
        return as_plain(self.placed_as(value, cuts)._local_tensor)

    def whole(self, piece: Tensor, placed: Placed) -> Tensor:
        shape, placements = list(piece.shape), self.placements(placed)
        for cut in placed.cuts:
            shape[cut.dim] = sum(cut.sizes)
        if self._cuts(placements, shape) != placed.cuts:
            pieces = " and ".join(str(list(cut.sizes)) for cut in placed.cuts)
            cause = f"a result of {shape} would be in pieces of {pieces}, which no DTensor can describe"
            raise ArgumentError(at_user(f"{cause}; return it without the reshape, or shard its input evenly"))
        strides = torch._prims_common.make_contiguous_strides_for(shape)
        return _dtensors().DTensor.from_local(piece, self._mesh, placements, shape=torch.Size(shape), stride=strides)
