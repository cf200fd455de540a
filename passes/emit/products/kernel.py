"""The body of a kernel with products. Its first warpgroup loads, and the others work."""

from __future__ import annotations

from redsched.passes.emit import nvvm
from redsched.passes.emit.control import either
from redsched.passes.emit.frame import Frame
from redsched.passes.emit.products.loading import Loader
from redsched.passes.emit.products.pieces import Pieces
from redsched.passes.emit.products.rings import Ring
from redsched.passes.emit.products.turns import prepare_turns
from redsched.passes.emit.products.working import Worker

from redsched.kernels.tiling import WARPGROUP


def emit_products(frame: Frame) -> None:
    pieces = Pieces(frame)
    rings = {name: Ring(frame, pieces.tiling, name) for name in frame.memory.rings if name != "turns"}
    if pieces.tiling.turns:
        prepare_turns(frame, frame.memory.rings["turns"])
    few, many = pieces.tiling.registers
    nvvm.block_barrier()

    def run(role: type[Loader | Worker], registers: int) -> None:
        if few != many:
            nvvm.set_registers(registers, registers == many)
        role(pieces, rings).emit()

    is_loader = nvvm.from_first_lane(nvvm.read("tid.x") // WARPGROUP).eq(0)
    either(is_loader, lambda: run(Loader, few), lambda: run(Worker, many))
