"""Maps over (ω, K) and (a, K) of stability and settling time, for choosing gains."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

import es
from bench.experiment import Exhibit, Experiment, Plot, Scale, Table
from bench.report.series import pack, unpack
from bench.report.style import COLOUR_MAP, COLOURS, new_figure

_RANGES = {"omega": (3, 100), "a": (0.03, 1), "K": (0.02, 3)}
_LABELS = {"omega": "ω (rad/s)", "a": "a"}
_LAWS = ("default", "washout", "paper")
_HORIZON = 160
_NOMINAL = {"omega": 10, "a": 0.2, "K": 0.2}
_STABLE = "0.8"
_UNSTABLE = "white"
_MARK: dict[str, Any] = {
    "marker": "*",
    "markersize": 9,
    "color": COLOURS[1],
    "linestyle": "",
    "markeredgecolor": "white",
    "markeredgewidth": 0.5,
}


def measure(scale: Scale) -> pd.DataFrame:
    count = scale.pick(4, 14, 64)
    K = np.geomspace(*_RANGES["K"], count)
    lines = []
    for plant, law, across in product(scale.pick(["diffusion"], *[["diffusion", "transport"]] * 2), _LAWS, _LABELS):
        x = np.geomspace(*_RANGES[across], count)
        given: dict[str, Any] = {across: np.tile(x, count), "K": K.repeat(count), "horizon": _HORIZON}
        loops = es.seek(plant, given, law=law)
        orbit = es.orbits(plant, given, law=law).figures
        settling = np.where(loops.verdicts.ok, loops.figures["settling_time"], np.nan)
        grids = {"x": pack(x), "K": pack(K), "settling": pack(settling, 3), "decay": pack(orbit["decay_rate"], 2)}
        lines.append({"plant": plant, "law": law, "across": across, **grids})
    return pd.DataFrame(lines)


def present(rows: pd.DataFrame) -> Iterator[Exhibit]:
    for plant, own in rows.groupby("plant", sort=False):
        yield Plot(
            f"gain_map_{plant}",
            f"Settling time on {plant} from Θ = 0, where a run of {_HORIZON} s converges. Elsewhere the colour says "
            "whether the periodic orbit is stable, by its Floquet multipliers: if it is, the start is outside its "
            "basin or the loop is too slow. All else is at the paper's values.",
            _draw(own),
        )
    lines = []
    for row in rows.itertuples():
        settling, decay, x, K = map(unpack, (row.settling, row.decay, row.x, row.K))
        converged = np.isfinite(settling)
        best = int(np.where(converged, settling, np.inf).argmin())
        place = f"{row.across} = {x[best % len(x)]:.3g}, K = {K[best // len(x)]:.3g}" if converged.any() else None
        counts = ((decay > 0).sum(), np.isnan(decay).sum(), converged.sum(), (converged & (decay < 0)).sum())
        lines.append((row.plant, row.law, f"({row.across}, K)", len(decay), *counts, settling[best], place))
    counted = ("points", "stable orbit", "no orbit found", "converged", "converged though unstable")
    yield Table(
        "gain_maps",
        "The maps in numbers. A loop has converged if it is drawn to the optimum and stays near it.",
        pd.DataFrame(lines, columns=["plant", "law", "map", *counted, "best settling (s)", "at"]),
    )


def _draw(rows: pd.DataFrame) -> Figure:
    figure, axes = new_figure(2, len(_LAWS), height=2.6, sharey=True)
    norm = LogNorm(1, 0.75 * _HORIZON)
    for row in rows.itertuples():
        panel = axes[list(_LABELS).index(row.across), _LAWS.index(row.law)]
        x = unpack(row.x)
        K = unpack(row.K)
        settling, decay = (unpack(grid).reshape(len(K), len(x)) for grid in (row.settling, row.decay))
        edges = [np.geomspace(v[0] / (step := np.sqrt(v[1] / v[0])), v[-1] * step, len(v) + 1) for v in (x, K)]
        panel.pcolormesh(*edges, np.where(decay > 0, float(_STABLE), 1), cmap="gray", vmin=0, vmax=1, rasterized=True)
        mesh = panel.pcolormesh(*edges, settling, cmap=f"{COLOUR_MAP}_r", norm=norm, rasterized=True)
        panel.plot(_NOMINAL[row.across], _NOMINAL["K"], **_MARK)
        panel.set(xscale="log", yscale="log", xlabel=_LABELS[row.across], title=f"{row.law} law")
        panel.grid(False)
    for panel in axes[:, 0]:
        panel.set_ylabel("K")
    figure.colorbar(mesh, ax=axes, label="settling time (s)", aspect=35).ax.tick_params(labelsize=8)
    handles = [
        Patch(facecolor=_STABLE, edgecolor="0.4", label="stable orbit, but the run does not converge"),
        Patch(facecolor=_UNSTABLE, edgecolor="0.4", label="no stable orbit found"),
        Line2D([], [], label="the paper's parameters", **_MARK),
    ]
    figure.legend(handles=handles, loc="outside upper center", ncols=3, frameon=False)
    return figure


EXPERIMENT = Experiment("Choosing gains: stability and settling time", 42, measure, present)
