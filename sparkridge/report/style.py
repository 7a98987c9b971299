"""The look that all figures share, and how they are saved."""

import warnings
from typing import Any

from matplotlib.figure import Figure

from sparkridge.errors import require
from sparkridge.locations import PathLike, shown
from sparkridge.outputs import atomic, suffix_of

# Okabe and Ito's palette, which stays distinct for colour-blind readers.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY, GREY = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#CC79A7",
    "#56B4E9",
    "#555555",
)


def panels(count: int, width: float = 5.2) -> tuple[Figure, list[Any]]:
    across = count if count < 4 else -(-count // 2)
    rows = -(-count // across)
    figure = Figure(figsize=(width * across, 4 * rows), layout="constrained")
    axes = [figure.add_subplot(rows, across, i + 1) for i in range(count)]
    for axis in axes:
        axis.spines[["top", "right"]].set_visible(False)
        axis.grid(alpha=0.25)
    return figure, axes


def figure_format(path: PathLike) -> str:
    suffix = suffix_of(path)[1:]
    require(
        suffix in ("png", "svg", "pdf"), f"cannot write {shown(path)}: a figure's name must end in .png, .svg or .pdf"
    )
    return suffix


def save_figure(figure: Figure, path: PathLike) -> None:
    with atomic(path) as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # A column's name may be in any script.
        figure.savefig(scratch, format=figure_format(path), dpi=150)
