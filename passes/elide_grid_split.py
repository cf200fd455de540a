"""red-elide-grid-split"""

from __future__ import annotations

from mlir import ir
from redsched.passes.base import module_pass

from redsched.dialect.syntax import producer
from redsched.loops.domain import Domain, replace_loops, scheduled_domains


@module_pass("red-elide-grid-split", needs=["red-outline-kernels"])
def elide_grid_split(module: ir.Operation) -> None:
    """Drops a grid split, and so its loop, when the inner factors already cover the extent.

    The axis that was split takes over the block binding. The extent is the static one, or else the axis's `bound`,
    which then becomes a guard of the launch. A phase whose launch is already bound is left alone.

    In a final column sum that joins a kernel, the split goes if vector x threads x blocks cover the columns. The launch
    is then guarded by `min_grid`, and if fewer blocks turn out to be resident, the function is compiled with the split.
    """
    for domain in scheduled_domains(module):
        is_needed = (
            domain.tiles or domain.phase.partials or (domain.joins and "red.unbounded" in domain.function.op.attributes)
        )
        if not is_needed and (domain.joined or domain).launch is None:  # a joining phase shares a launch
            _elide(domain)


def _elide(domain: Domain) -> None:
    waves = domain.rows[0]
    split = producer(waves.op.operands[0], "red.split")
    if split is None or "grid" not in split.attributes or waves.to != "serial":
        return
    blocks = domain.rows[1]
    if blocks.op.operands[0] != split.results[1] or blocks.to != "blockIdx.x":
        return
    if domain.known_rows is None or domain.known_rows > waves.stride:
        return
    blocks.op.operands[0] = split.operands[0]
    replace_loops(domain.op, [loop for loop in domain.op.operands if loop != waves.op.result])
    waves.op.erase()
    split.erase()
