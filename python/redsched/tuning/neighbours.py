"""The schedules that lie one step from another. The compiler's own checks refuse those that are not legal."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from redsched.dialect.context import mlir_context
from redsched.dialect.function import entries
from redsched.dialect.syntax import attribute
from redsched.driver.kernel import Kernel
from redsched.schedule.options import Schedule, triple
from redsched.text.parser import parse


def completed(kernel: Kernel) -> Schedule:
    """Returns the full schedule of a kernel's first phase, or its first with a product."""
    with mlir_context():
        module = parse(kernel.ir("red-select-schedule"))
        (function,) = entries(module.operation)
        phases = attribute(function, "red.schedule")
        first = next((each for each in phases if "tile" in each), phases[0]) if phases else {}
        return Schedule.from_attribute(first, function)


def neighbours(asked: Schedule, chosen: Schedule, fixed: Schedule) -> Iterator[Schedule]:
    """Yields `asked` with one choice changed from its value in `chosen`, its full form. Likely gains come first."""
    threads, cluster = math.prod(triple(chosen.threads or 1)), triple(chosen.cluster or 1)[0]
    rows, stages, spread = chosen.rows_per_block or 1, chosen.stages or 1, chosen.spread or 1
    vector, unroll = chosen.vector or 1, chosen.unroll or 1
    steps: dict[str, list[Any]] = {
        "threads": _around(threads, 32),
        "cluster": [size if size > 1 else 0 for size in _around(cluster, 1)] if spread == 1 else [],
        "spread": _around(spread, 0) if spread > 1 else [],
        "rows_per_block": _around(rows, 0),
        "memory": [each for each in ("registers", "shared", "cached", "ring", "streamed") if each != chosen.memory],
        "stages": [each for each in (stages + 1, stages - 1) if each] if chosen.tma else [],
        "vector": _around(vector, 0),
        "unroll": _around(unroll, 0) if chosen.memory != "registers" else [],
        "cooperative": [not chosen.cooperative],
    }
    if chosen.tile:
        sizes = {"rows_per_block": (rows, 64), "tile": (chosen.tile, 0), "unroll": (unroll, 0), "spread": (spread, 0)}
        steps = {name: _around(*each) for name, each in sizes.items()}
    for name, values in steps.items():
        if name not in fixed.given() and not (name == "memory" and fixed.tma is not None):
            yield from (replace(asked, **{name: value}) for value in values)


def _around(size: int, step: int) -> list[Any]:
    sizes = [2 * size, size // 2, *([size + step, size - step] if 0 < step <= size else [])]
    return [each for each in dict.fromkeys(sizes) if each > 0 and each != size]
