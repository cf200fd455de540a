"""Bandwidth against width: a panel for each workload and type, a line for each library, and the copy line."""

from __future__ import annotations

import io
import math
from collections import defaultdict
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from redsched.bench.summary import OURS
from redsched.files import write_file

_STYLES = {
    OURS: ("#d62728", "o"),
    "QuACK": ("#1f77b4", "s"),
    "torch.compile": ("#2ca02c", "^"),
    "Liger": ("#9467bd", "D"),
    "eager": ("#7f7f7f", "v"),
}


def draw(figures: dict[str, Any], path: str) -> None:
    """`figures` is what the benchmark writes as JSON."""
    panels = defaultdict(list)
    for row in sorted(figures["rows"], key=lambda row: row["width"]):
        panels[row["workload"], row["dtype"]].append(row)
    keys = sorted(panels, key=lambda key: (key[1], key[0]))
    columns = min(4, len(keys))
    lines = math.ceil(len(keys) / columns)
    figure = Figure(figsize=(max(6, 3.4 * columns), 3 * lines + 0.7), layout="constrained")
    legend: dict[str, Any] = {}
    for number, key in enumerate(keys):
        axes = figure.add_subplot(lines, columns, number + 1, title=f"{key[0]}, {key[1]}", xlabel="width")
        axes.axhline(figures["copy"], color="black", linestyle="--", linewidth=1, label="copy")
        for name, (colour, marker) in _STYLES.items():
            points = [
                (row["width"], row[name]["bandwidth"]) for row in panels[key] if row.get(name, {}).get("bandwidth")
            ]
            if points:
                style = {"linewidth": 1.8, "zorder": 3} if name == OURS else {"linewidth": 1}
                axes.plot(*zip(*points), color=colour, marker=marker, markersize=3, label=name, **style)
        axes.set_xscale("log", base=2)
        axes.set(ylim=(0, 1.15 * figures["copy"]), ylabel=None if number % columns else "GB/s")
        axes.grid(alpha=0.25)
        legend |= {label: handle for handle, label in zip(*axes.get_legend_handles_labels())}
    figure.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=len(legend), frameon=False)
    figure.suptitle(figures["device"])
    figure.savefig(picture := io.BytesIO(), format=Path(path).suffix[1:], dpi=110)
    write_file(path, picture.getvalue())
