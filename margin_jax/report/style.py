"""The look shared by all figures, and labels that stay plain text."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay distinct to colour-blind readers, then darker ones.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#8c564b")
GREY = "#6b7280"
_FIXED = {"raw": GREY, "margin": PALETTE[0], "panel-filter": PALETTE[1]}

_STYLE: dict[Any, Any] = {
    "axes.prop_cycle": mpl.rcsetup.cycler(color=PALETTE),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.frameon": False,
    "svg.fonttype": "none",  # the browser draws the text, so every script has its glyphs
    "svg.hashsalt": "margin",
}


def colour(method: str, position: int = 0) -> str:
    """A method's colour: fixed for the main ones, and otherwise by its position in a list."""
    return _FIXED.get(method, PALETTE[2 + position % (len(PALETTE) - 2)])


def label(name: object, width: int = 32) -> str:
    """A user's name as a plot label: on one line, of bounded length, and never mathematics."""
    text = "".join(char if char.isprintable() else " " for char in str(name))
    if len(text) > width:
        text = f"{text[: width // 2]}…{text[-(width // 2 - 1) :]}"
    # A legend leaves out labels that start with an underscore.
    return (" " if text.startswith("_") else "") + text.replace("$", r"\$")


def axes(ax: Axes | None, width: float = 6, height: float = 4) -> Axes:
    """``ax``, or the axes of a new pyplot figure, which a notebook shows."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    # A notebook's backend sets options on the first figure, which `styled` would undo on exit.
    figure = plt.figure(figsize=(width, height), layout="constrained")
    with styled():
        return figure.subplots()


@contextmanager
def styled() -> Iterator[None]:
    """Draw in the project's style, leaving the user's own settings as they were."""
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


@contextmanager
def drawing(target: Path | str | IO[bytes], width: float, height: float) -> Iterator[Figure]:
    """Yield a figure of this size in inches, then save it: by a path's suffix, or else as SVG."""
    with styled():
        figure = Figure(figsize=(width, height), layout="constrained")
        yield figure
        if isinstance(target, Path | str):
            Path(target).parent.mkdir(parents=True, exist_ok=True)
            figure.savefig(target, dpi=110)
        else:
            figure.savefig(target, format="svg", metadata={"Date": None})
