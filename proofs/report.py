"""A section as text and as a figure."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from margin_jax.report.style import GREY, PALETTE, drawing
from proofs.checks import Check, Plot, Section


def text(section: Section) -> str:
    """The checks, the controls and the tables of a section."""
    header = ["method", "at", "predicted", "observed", "tolerance", ""]
    rows = [
        [check.claim, *_cells(check), "ok" if check.passed else "FAILED"]
        for check in section.checks
    ]
    parts = [_aligned([["check", *header], *rows])]
    if section.controls:
        rows = [
            [c.fault, *_cells(c.worst), "rejected" if c.rejected else "ACCEPTED"]
            for c in section.controls
        ]
        parts.append(_aligned([["negative control", *header], *rows]))
    parts += [f"{t.title}\n{_aligned([t.header, *t.rows])}" for t in section.tables]
    return "\n\n".join(parts)


def _cells(check: Check) -> list[Any]:
    """A check's last point if all pass, and otherwise its worst."""
    i = -1 if check.passed else check.miss.argmax()
    at = "" if np.isnan(check.at[i]) else check.at[i]
    predicted = ("≤ " if check.bound else "") + _shown(check.predicted[i])
    return [check.method, at, predicted, check.observed[i], f"{check.tolerance[i]:.2g}"]


def _shown(cell: Any) -> str:
    if isinstance(cell, str | int):
        return str(cell)
    # What is left of a 0 after rounding would differ between machines.
    return f"{cell:.4g}" if not abs(cell) < 1e-14 else "0"


def _aligned(rows: list[list[Any]]) -> str:
    cells = [[_shown(cell) for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, rest, widths)]).rstrip()
        for name, *rest in cells
    )


def draw(section: Section, path: Path) -> None:
    """Save the section's panels side by side."""
    count = len(section.plots)
    with drawing(path, max(5.0, 3.6 * count), 3.5) as figure:
        for i, plot in enumerate(section.plots):
            _panel(figure.add_subplot(1, count, i + 1), plot)


def _panel(ax: Axes, plot: Plot) -> None:
    # One or two lines are predictions, in grey. More are kinds of agent, in colour.
    for i, (label, (x, y)) in enumerate(plot.lines.items()):
        colour, dashes = (PALETTE[i], "-") if len(plot.lines) > 2 else (GREY, ("-", "--")[i])
        ax.plot(x, y, dashes, color=colour, label=label)
    for i, (label, (x, y)) in enumerate(plot.points.items()):
        ax.plot(x, y, "oxs"[i], color=PALETTE[i], markersize=4, label=label)
    ax.set(title=plot.title, xlabel=plot.x, ylabel=plot.y)
    if plot.log_x:
        ax.set_xscale("log")
        ax.minorticks_off()
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.xaxis.set_major_formatter("{x:g}")
    ax.legend(fontsize=8, ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.2))
