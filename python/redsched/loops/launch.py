"""The launch that a domain implies."""

from __future__ import annotations

from typing import Any

from redsched.dialect.ops.loops import BINDINGS, BLOCK_INDICES
from redsched.dialect.shapes.extents import ONE
from redsched.dialect.shapes.formulas import formula, to_map
from redsched.dialect.syntax import FLAG, attribute
from redsched.loops.domain import Domain
from redsched.loops.storage import shared_bytes
from redsched.plan import Formula
from redsched.target import MAX_GRID


def derive_launch(domain: Domain) -> dict[str, Any]:
    """The attributes of the phase's `red.launch`. Those that are None are left out."""
    cluster = domain.cluster
    preferred = attribute(domain.op, "preferred_cluster")
    # The driver may use either cluster size, so the grid is a multiple of both. Surplus blocks find no row.
    unit = preferred if preferred and domain.declares_cluster else cluster
    grid: list[Formula] = list(unit)
    limit = [size // step * step for size, step in zip(MAX_GRID, unit)]
    capped, groups = False, domain.phase.row_groups
    for dim, name in enumerate(BLOCK_INDICES):
        for loop in domain.bound_to(name, role="rows"):
            grid[dim] = ("*", ("ceildiv", formula(domain.phase.rows), loop.stride), cluster[dim])
            if unit[dim] != cluster[dim]:
                grid[dim] = ("*", ("ceildiv", grid[dim], unit[dim]), unit[dim])
            if loop.extent is not None:
                limit[dim], capped = loop.extent * cluster[dim], True
        for loop in domain.bound_to(name, role="columns"):
            grid[dim] = (loop.extent or 1) * cluster[dim]
    resident = min_grid = None
    if (count := domain.phase.resident) and (blocks := domain.bound_to("blockIdx.x")):
        # A kernel that also sums the partials wants all its blocks for that, however few the rows.
        useful: Formula = (
            "*",
            ("ceildiv", formula(domain.phase.rows.over(groups) or ONE), blocks[0].stride * domain.period),
            domain.period,
        )
        resident = to_map([count, (blocks[0].extent or 1) if domain.ending else useful], domain.phase.function.symbols)
        grid[0] = ("*", formula(count * groups), cluster[0])
    if domain.ending and not domain.ending.row_loop:
        min_grid = domain.ending.row_blocks
    bound = {loop.to for loop in domain.loops}
    return {
        "grid": to_map(grid, domain.phase.function.symbols),
        "max_grid": tuple(limit) if capped else None,
        "block": domain.block,
        "cluster": cluster if domain.declares_cluster else None,
        "preferred_cluster": preferred,
        "cooperative": FLAG if domain.is_cooperative or domain.ending else None,
        "overlaps": FLAG if domain.overlaps else None,
        "resident": resident,
        "min_grid": min_grid,
        "shared_bytes": shared_bytes(domain),
        "binds": [name for name in BINDINGS if name in bound and "Idx" in name],
    } | (domain.tiles.launch() if domain.tiles else {})
