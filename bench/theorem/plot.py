"""Each check's points, beside the paper's order and the expected slope."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, FuncFormatter, NullLocator

from bench.report.style import COLOURS, REFERENCE, new_figure, save_figure
from bench.theorem.check import GROWTH
from solvers import Array

LABELS = {
    "omega": "ω (rad/s)",
    GROWTH: "√(ω/2)",
    "sup_vartheta": "sup |ϑ|",
    "sup_Theta": "sup |Θ − Θ*|",
    "sup_y": "sup |y − y*|",
    "sup_theta": "sup |θ − θ*|",
    "sup_U": "sup |U|",
    "norm_u": "sup ‖u‖",
    "norm_u_x": "sup ‖∂u/∂x‖",
    "decay_rate": "decay rate (1/s)",
}
_POINTS: dict[str, Any] = {"marker": "o", "markersize": 4, "linestyle": "none", "zorder": 3}
_EXPECTED: dict[str, Any] = {"color": COLOURS[0], "linewidth": 0.9}


def plot_checks(rows: pd.DataFrame, points: pd.DataFrame) -> Figure:
    """One panel for each of one plant's checks that has a sweep."""
    swept = rows[rows["against"].fillna("") != ""]
    columns = min(len(swept), 3)
    figure, axes = new_figure(math.ceil(len(swept) / columns), columns, height=2.1)
    for panel, (_, row) in zip(axes.flat, swept.iterrows(), strict=False):
        _draw(panel, row, points[points["check"] == row["check"]])
    for panel in axes.flat[len(swept) :]:
        panel.remove()
    styles = {"measured": _POINTS | {"color": COLOURS[0]}, "expected slope": _EXPECTED, "the paper's order": REFERENCE}
    handles = [Line2D([], [], label=label, **style) for label, style in styles.items()]
    figure.legend(handles=handles, loc="outside upper center", ncols=3, frameon=False)
    return figure


def _draw(panel: Axes, row: pd.Series, points: pd.DataFrame) -> None:
    against = row["against"]
    passed = row["status"] == "ok"
    panel.set(xlabel=LABELS.get(against, against), ylabel=LABELS[row["quantity"]])
    found = f"slope {round(row['slope'], 3) + 0.0:.3f}, {row['verdict']}" if np.isfinite(row["slope"]) else "no slope"
    title = f"{row['check']} {row['where']}, {row['law']} law\n{found}{'' if passed else ' (failed)'}"
    panel.set_title(title, color="black" if passed else COLOURS[1])
    x, y = points.loc[np.isfinite(points["y"]) & (points["y"] > 0), ["x", "y"]].to_numpy().T
    if not len(x):
        return
    panel.plot(x, y, color=COLOURS[0 if passed else 1], **_POINTS)
    # A bound is for large ω and small a, so its line starts from the other end.
    start = -1 if against in ("a", "K") else 0
    run = x - x[start] if against == GROWTH else np.log(x / x[start])
    for slope, style in ((row["expected"], _EXPECTED), (row["claimed"], REFERENCE)):
        if np.isfinite(slope):
            panel.plot(x, y[start] * np.exp(slope * run), **style)
    panel.set(xscale="linear" if against == GROWTH else "log", yscale="log")
    tick_count = 5 if x.min() > 0.01 else 3  # Small numbers make long labels.
    _tick(panel.xaxis, x[:: math.ceil(len(x) / tick_count)])
    _frame_ordinate(panel)


def _frame_ordinate(panel: Axes) -> None:
    """Show a factor of 2 at least, so that a flat line looks flat, and put ticks between the powers of ten."""
    low, high = panel.get_ylim()
    margin = max(1, np.sqrt(2 * low / high))
    panel.set_ylim(low / margin, high * margin)
    if high < 30 * low:
        decades = 10.0 ** (np.floor(np.log10(low / margin)) + np.arange(3))
        digits = (1, 2, 5) if high > 6 * low else (1, 1.5, 2, 3, 4, 5, 7)
        _tick(panel.yaxis, np.outer(decades, digits).ravel())
    panel.yaxis.set_minor_locator(NullLocator())


def _tick(axis: Axis, places: Array) -> None:
    axis.set(major_locator=FixedLocator(places.tolist()), minor_locator=NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.4g}" if value >= 1e3 else f"{value:.3g}"))


def save_plots(rows: pd.DataFrame, points: pd.DataFrame, folder: Path) -> None:
    """Write bounds-PLANT.png for each plant that has a sweep."""
    for plant, checks in rows.groupby("plant", observed=True):
        if (checks["against"] != "").any():
            figure = plot_checks(checks, points[points["plant"] == plant])
            stem = f"bounds-{Path(str(plant)).stem}"
            save_figure(figure, folder / f"{stem}.png", folder / f"{stem}.pdf")
