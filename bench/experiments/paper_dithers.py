"""The paper's figures 5–9 by our network, beside the closed forms and the Stefan series."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import bench
from bench.experiment import Claim, Counterpart, Exhibit, Experiment, Plot, Scale, Table
from bench.paper_cases import CASES
from bench.repeats import over_seeds
from bench.report.style import COLOURS, MARKERS, REFERENCE, new_figure
from bench.tasks.dither import signal
from solvers import load_plant, plan
from solvers.planning import stefan

_FIGURES = {case.dither_figure: name for name, case in CASES.items() if case.dither_figure}
_SERIES = {
    "stefan-prescribed": lambda values, terms: stefan.boundary_series(values["plant.k_t"], values, terms),
    "stefan-free": stefan.front_series,
}


def measure(scale: Scale) -> pd.DataFrame:
    parts = []
    seeds = range(scale.pick(2, 8, 32))
    for name in (*_FIGURES.values(), "stefan-free"):
        plant = load_plant(name)
        given: dict[str, Any] = CASES[name].parameters if name in CASES else {}
        values = plant.values(given)
        exact = plan(plant, given).dither
        times = np.linspace(0, 8, 481) if exact.schedule else np.linspace(0, 4 * np.pi / values["omega"][0], 121)
        true = signal(plant, values, exact, times)[0]
        for method in scale.pick(("marching",), ("marching",), ("marching", "gauss-newton")):
            result = bench.dither(plant, method=method, seed=seeds, at=times.tolist(), keep=False, **given)
            learned = np.array(result.rows["S"].tolist())
            scores = result.rows[["plant", "method", "seed", "status", "abs_error", "error", "raw_error", "device"]]
            parts.append(scores.assign(kind="seed", mse=((learned - true) ** 2).mean(axis=1)))
            curve = {"t": times, "S": learned[0], "true": true}
            parts.append(pd.DataFrame({"kind": "curve", "plant": name, "method": method, **curve}))
        if name in _SERIES:
            terms = np.arange(1, 19)
            errors = [_SERIES[name](values, n).distance(exact, values["a"])[1][0] for n in terms.tolist()]
            parts.append(pd.DataFrame({"kind": "series", "plant": name, "terms": terms, "abs_error": errors}))
    return pd.concat(parts, ignore_index=True)


def present(rows: pd.DataFrame) -> Iterator[Exhibit]:
    curves, seeds, series = (rows[rows["kind"] == kind] for kind in ("curve", "seed", "series"))
    yield Plot(
        "paper_dithers",
        "The paper's figures 5–9 at ω = 10 and a = 0.2, by our network: the dither of seed 0, the closed form, and "
        "their difference. The uniform kernel stands for the paper's distributed delay; the wave has D = 10.",
        _draw_curves(curves),
    )
    yield Plot(
        "stefan_series",
        "The Stefan dithers by truncated series and by network (median over seeds), at each plant's defaults.",
        _draw_series(series, seeds),
    )
    summary = over_seeds(seeds, ["plant", "method"], "mse", "MSE")
    for column, label in (("raw_error", "raw"), ("error", "projected")):
        if column in seeds:
            summary[f"median {label} error"] = over_seeds(seeds, ["plant", "method"], column, "error")["median error"]
    caption = "The same dithers over seeds: the mean squared error of S, and its largest error relative to its peak."
    yield Table("paper_dithers", caption, summary)

    worst = seeds[seeds["method"] == "marching"].groupby("plant")["abs_error"].max()
    fixed = [name for name in _FIGURES.values() if name not in _SERIES]
    yield Counterpart("Fig. 5–8", f"`marching`: at most {worst[fixed].max():.0e}")
    yield Counterpart("Fig. 9", f"`marching`: at most {worst[_FIGURES[9]]:.0e}")
    errors = series[series["plant"] == _FIGURES[9]].set_index("terms")["abs_error"]
    yield Claim(
        "Fig. 9, series",
        "The truncated series gets no closer than 1e-2.",
        f"{errors[5]:.0e} with 5 terms, {errors[8]:.0e} with 8 and {errors[12]:.0e} with 12.",
        "does not hold" if errors.min() < 1e-3 else "holds",
    )


def _draw_curves(curves: pd.DataFrame) -> Figure:
    figure, axes = new_figure(len(_FIGURES), 2, height=1.55)
    for (left, right), (number, name) in zip(axes, _FIGURES.items(), strict=True):
        for method, curve in curves[curves["plant"] == name].groupby("method", sort=False):
            left.plot(curve["t"], curve["S"], linewidth=2, alpha=0.7, label=method)
            right.semilogy(curve["t"], (curve["S"] - curve["true"]).abs().clip(lower=1e-17), linewidth=0.9)
        left.plot(curve["t"], curve["true"], label="closed form", **REFERENCE)
        left.set(title=f"Figure {number}: {name}", ylabel="S")
        right.set(ylabel="|error|")
    for panel in axes[-1]:
        panel.set(xlabel="t (s)")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    return figure


def _draw_series(series: pd.DataFrame, seeds: pd.DataFrame) -> Figure:
    figure, axes = new_figure(1, 2, sharey=True)
    for panel, (name, errors) in zip(axes[0], series.groupby("plant", sort=False), strict=True):
        panel.semilogy(errors["terms"], errors["abs_error"], marker=MARKERS[0], markersize=4, label="series")
        medians = seeds[seeds["plant"] == name].groupby("method", sort=False)["abs_error"].median()
        for colour, (method, error) in zip(COLOURS[1:], medians.items(), strict=False):
            panel.axhline(error, color=colour, label=method)
        panel.axhline(1e-4, label="the paper's PINN, as claimed", **REFERENCE)
        panel.set(title=name, xlabel="terms of the series", xticks=range(2, 19, 2))
    axes[0, 0].set(ylabel="largest error of S")
    figure.legend(*axes[0, 1].get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False)
    return figure


EXPERIMENT = Experiment("Our network on the paper's figures 5–9", 12, measure, present)
