"""Pictures of a sweep: parameters cut into bins, and what was found in each."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from bench.repeats import Quartiles
from bench.report.style import COLOUR_MAP, COLOURS, new_figure
from solvers import Array

MOST_BINS = 32
_MOST_ANNOTATED = 6
"""In a map with at most this many bins each way, a failed place also gives its median as a number."""


@dataclass(frozen=True)
class Bins:
    """One bin for each value of a parameter or, if it has too many, for each of some equally long runs of them.

    Attributes:
        codes: each row's bin.
        middles, spans: each bin's middle value, and its values in words.
    """

    name: str
    codes: Array
    middles: Array
    spans: list[str]

    @classmethod
    def of(cls, name: str, column: Array) -> Bins:
        levels = np.unique(column)
        count = len(levels)
        if count > MOST_BINS:  # Then a square map has about four cells in each place.
            count = int(np.clip(np.sqrt(len(column)) / 2, 4, 20))
        runs = np.array_split(levels, count)
        codes = np.searchsorted([run[0] for run in runs[1:]], column, "right").astype(np.int8)
        spans = [f"{run[0]:.6g}" if len(run) == 1 else f"{run[0]:.4g} to {run[-1]:.4g}" for run in runs]
        return cls(name, codes, np.array([run[len(run) // 2] for run in runs]), spans)

    def __len__(self) -> int:
        return len(self.middles)

    def mark(self, axis: Axis, most: int) -> None:
        """Label an axis on which the bins lie at 0, 1, 2 and so on."""
        ticks = np.arange(0, len(self), math.ceil(len(self) / most))
        axis.set_ticks(ticks, [f"{value:.4g}" if value % 1 == 0 else f"{value:.3g}" for value in self.middles[ticks]])
        axis.set_label_text(self.name)


class Binned(NamedTuple):
    """What was found in each bin, with one dimension for each parameter. An empty bin holds NaN."""

    share_ok: Array
    figures: dict[str, Quartiles]

    @property
    def failed(self) -> Array:
        """Where the median cell failed. Its figure may be 1e96, which no scale should have to hold."""
        return self.share_ok <= 0.5


def _spans_decades(values: Array) -> bool:
    finite = values[np.isfinite(values)]
    return bool(len(finite) and finite.max() > 30 * finite.min() > 0)


def _panels(count: int) -> tuple[Figure, list[Axes]]:
    figure, axes = new_figure(2, 2, height=2.8) if count == 4 else new_figure(1, count)
    return figure, list(axes.flat)


def heat_maps(across: Bins, up: Bins, binned: Binned) -> Figure:
    """The share of cells that are ok, and the median of each figure. The arrays have the shape (up, across)."""
    figure, panels = _panels(1 + len(binned.figures))
    colours = mpl.colormaps[COLOUR_MAP].with_extremes(bad="0.85")

    def paint(panel: Axes, title: str, grid: Array, norm: Normalize) -> None:
        image = panel.imshow(grid, colours, norm, aspect="auto", origin="lower", interpolation="nearest")
        if np.isfinite(grid).any():
            figure.colorbar(image, ax=panel).ax.tick_params(which="both", labelsize=8)
        panel.set_title(title)
        panel.grid(False)
        across.mark(panel.xaxis, 4 if len(panels) == 3 else 6)
        up.mark(panel.yaxis, 10)

    paint(panels[0], "share ok", binned.share_ok, Normalize(0, 1))
    for panel, (name, found) in zip(panels[1:], binned.figures.items(), strict=True):
        median = found.finite().median
        grid = np.where(binned.failed, np.nan, median)
        paint(panel, f"median {name}", grid, LogNorm() if _spans_decades(grid) else Normalize())
        _cross_out(panel, binned.failed, median)
    return figure


def _cross_out(panel: Axes, failed: Array, median: Array) -> None:
    rows, columns = np.nonzero(failed)
    size = min(6, 70 / max(failed.shape))
    panel.plot(columns, rows, "x", color="0.25", markersize=size, markeredgewidth=0.8, scalex=False, scaley=False)
    if max(failed.shape) <= _MOST_ANNOTATED:
        for row, column in np.argwhere(failed & np.isfinite(median)):
            text = f"{median[row, column]:.2g}"
            panel.annotate(text, (column, row), (0, -10), textcoords="offset points", ha="center", fontsize=6)


def profiles(bins: Bins, binned: Binned) -> Figure:
    """The share of cells that are ok, and the quartiles of each figure, against the one parameter that varies."""
    figure, panels = _panels(1 + len(binned.figures))
    panels[0].plot(bins.middles, binned.share_ok, marker="o", markersize=3)
    panels[0].set(ylabel="share ok", ylim=(-0.05, 1.05))
    for panel, (name, found) in zip(panels[1:], binned.figures.items(), strict=True):
        lower, median, upper = (np.where(binned.failed, np.nan, part) for part in found.finite())
        panel.plot(bins.middles, median, marker="o", markersize=3)
        # Where a quarter of the cells failed, the upper quartile is theirs.
        panel.fill_between(bins.middles, lower, np.where(binned.share_ok > 0.75, upper, median), alpha=0.25)
        panel.set(ylabel=f"median {name}", yscale="log" if _spans_decades(median) else "linear")
        failed = bins.middles[binned.failed]
        at_top = panel.get_xaxis_transform()
        panel.plot(failed, np.full(len(failed), 0.97), "x", color=COLOURS[1], transform=at_top, scaley=False)
    for panel in panels:
        panel.set(xlabel=bins.name, xscale="log" if _spans_decades(bins.middles) else "linear")
    return figure
