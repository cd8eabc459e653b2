"""Pictures of a sweep: parameters cut into bins, and what was found in each."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from bench.report.style import COLOUR_MAP, new_figure
from solvers import Array

MOST_BINS = 32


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
        count = len(levels) if len(levels) <= MOST_BINS else int(np.clip(np.sqrt(len(column)) / 2, 4, 20))
        runs = np.array_split(levels, count)
        codes = np.searchsorted([run[0] for run in runs[1:]], column, "right").astype(np.int8)
        spans = [f"{run[0]:.6g}" if len(run) == 1 else f"{run[0]:.4g} to {run[-1]:.4g}" for run in runs]
        return cls(name, codes, np.array([run[len(run) // 2] for run in runs]), spans)

    def __len__(self) -> int:
        return len(self.middles)

    def mark(self, axis: Any, most: int) -> None:
        """Label an axis on which the bins lie at 0, 1, 2 and so on."""
        ticks = np.arange(0, len(self), -(-len(self) // most))
        axis.set_ticks(ticks, [f"{value:.4g}" if value % 1 == 0 else f"{value:.3g}" for value in self.middles[ticks]])
        axis.set_label_text(self.name)


def _spans_decades(values: Array) -> bool:
    finite = values[np.isfinite(values)]
    return bool(len(finite) and finite.max() > 30 * finite.min() > 0)


def _panels(count: int) -> tuple[Figure, list[Any]]:
    figure, axes = new_figure(2, 2, height=2.8) if count == 4 else new_figure(1, count)
    return figure, list(axes.flat)


def heat_maps(across: Bins, up: Bins, grids: dict[str, Array]) -> Figure:
    """One panel for each of `grids`, whose shape is (up, across). The first is a share."""
    figure, panels = _panels(len(grids))
    colours = mpl.colormaps[COLOUR_MAP].with_extremes(bad="0.85")
    for panel, (name, grid) in zip(panels, grids.items(), strict=True):
        norm = Normalize(0, 1) if panel is panels[0] else LogNorm() if _spans_decades(grid) else Normalize()
        image = panel.imshow(grid, colours, norm, aspect="auto", origin="lower", interpolation="nearest")
        figure.colorbar(image, ax=panel).ax.tick_params(which="both", labelsize=8)
        panel.set_title(name)
        panel.grid(False)
        across.mark(panel.xaxis, 4 if len(panels) == 3 else 6)
        up.mark(panel.yaxis, 10)
    return figure


def profiles(bins: Bins, curves: pd.DataFrame) -> Figure:
    """One panel for each column of `curves`, against the one parameter that varies. The first is a share."""
    figure, panels = _panels(len(curves.columns))
    for panel, (name, curve) in zip(panels, curves.items(), strict=True):
        panel.plot(bins.middles, curve, marker="o", markersize=3)
        scales = ("log" if _spans_decades(np.asarray(values)) else "linear" for values in (bins.middles, curve))
        panel.set(xlabel=bins.name, ylabel=name, **dict(zip(("xscale", "yscale"), scales, strict=True)))
    panels[0].set(yscale="linear", ylim=(-0.05, 1.05))
    return figure
