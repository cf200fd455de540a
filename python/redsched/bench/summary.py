"""The lines under the benchmark's table."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from statistics import geometric_mean
from typing import Any

OURS, TUNED = "redsched", "tuned"
LARGE_BYTES = 60e6
CLIFF = 0.9  # of the lower neighbour
_SWEPT = 10  # widths, from which they are close enough to be neighbours

Row = dict[str, Any]


def lines(rows: Sequence[Row], peers: Sequence[str]) -> Iterator[str]:
    rows = [row for row in rows if _speed(row, OURS)]
    best = {row["case"]: max((_speed(row, name) for name in peers), default=0) for row in rows}
    if ratios := {row["case"]: _speed(row, OURS) / best[row["case"]] for row in rows if best[row["case"]]}:
        worst = min(ratios, key=ratios.__getitem__)
        yield f"Against the best peer of each row, the least is {ratios[worst]:.3f} ({worst})."
    if large := [ratios[row["case"]] for row in rows if row["case"] in ratios and row["bytes"] > LARGE_BYTES]:
        yield f"The geometric mean over the {len(large)} rows above 60 MB is {geometric_mean(large):.3f}."
    errors = [(row[OURS]["error"], row["eager"]["error"]) for row in rows if _speed(row, "eager")]
    if errors:
        most = max((ours / eager for ours, eager in errors if ours > 1e-6 and eager), default=0)
        yield f"Where the error is above 1e-6, it is at most {most:.2f} times eager PyTorch's."
    if tuned := [_speed(row, OURS) / _speed(row, TUNED) for row in rows if _speed(row, TUNED)]:
        yield f"The default has {geometric_mean(tuned):.3f} of the tuned speed in the geometric mean."
    yield from _cliffs(rows)


def _speed(row: Row, name: str) -> float:
    return row.get(name, {}).get("bandwidth") or 0


def _cliffs(rows: Sequence[Row]) -> Iterator[str]:
    for key in dict.fromkeys((row["workload"], row["dtype"]) for row in rows):
        line = sorted((row["width"], _speed(row, OURS)) for row in rows if (row["workload"], row["dtype"]) == key)
        if len(line) >= _SWEPT:
            dips = [(width, own / min(a, b)) for (_, a), (width, own), (_, b) in zip(line, line[1:], line[2:])]
            cliffs = ", ".join(f"{width} ({ratio:.2f})" for width, ratio in dips if ratio < CLIFF)
            yield f"{' in '.join(key)}, widths more than 10% below both neighbours: {cliffs or 'none'}."
