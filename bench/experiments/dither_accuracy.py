"""Accuracy and time of the dither, for every plant and method."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import bench
from bench.experiment import Exhibit, Experiment, Headline, Plot, Scale, Table
from bench.report.style import COLOURS, MARKERS, new_figure
from solvers import Array, Plant, load_plant, plant_names
from solvers.planning.sources import method_names

_SHOWN = ["plant", "method", "status", "error", "error_estimate", "seconds", "compile_seconds", "device"]
_DEEP = ("gauss-newton", "adam")


def _scattered(plant: Plant, count: int) -> dict[str, Array]:
    """Parameters that nothing was tuned to: each default times a factor from 1/2 to 2, or to 5/4 if nonlinear."""
    random, defaults = np.random.default_rng(2505), plant.values({})
    widest = np.log(2 if plant.system.linear else 1.25)
    factors = {name: np.exp(random.uniform(np.log(0.5), widest, count)) for name in defaults}
    return {name: defaults[name] * factor for name, factor in factors.items()}


def measure(scale: Scale) -> pd.DataFrame:
    parts = []
    for name in scale.pick(("diffusion", "burgers"), plant_names(), plant_names()):
        plant = load_plant(name)
        for method in method_names():
            if method == "exact" and plant.exact is None:
                continue
            if method in _DEEP:
                if scale == Scale.PAPER or (scale == Scale.STANDARD and method == "gauss-newton"):
                    rows = bench.dither(plant, method=method, seed=range(scale.pick(1, 1, 8)), keep=False).rows
                    parts.append(rows.assign(sample="defaults"))
                continue
            alone = partial(bench.dither, plant, method=method, keep=False)
            calls = [alone().rows for _ in range(4)]
            parts.append(calls[0].assign(sample="defaults", seconds=min(rows["seconds"][0] for rows in calls)))
            if method != "exact":
                cases = _scattered(plant, scale.pick(4, 48, 512))
                seeds = {"seed": np.arange(len(cases["a"]))} if method == "marching" else {}
                parts.append(alone(cases=cases | seeds).rows.assign(sample="scattered"))
    high = bench.dither("diffusion", omega=[100, 200, 400], seed=range(scale.pick(2, 16, 128)), keep=False)
    rows = pd.concat([*parts, high.rows.assign(sample="high frequency")], ignore_index=True)
    return rows[["sample", *_SHOWN, "omega", "a", "r", "seed"]]


def present(rows: pd.DataFrame) -> Iterator[Exhibit]:
    rows = rows.assign(failed=rows["status"] != "ok")
    defaults = (
        rows[rows["sample"] == "defaults"]
        .groupby(["plant", "method"], as_index=False)
        .agg({"error": "median", "error_estimate": "median", "seconds": "median", "compile_seconds": "max"})
    )
    yield Plot("dither_accuracy", "Error and warm time of one dither at each plant's defaults.", _draw(defaults))
    yield Table(
        "dither_accuracy",
        "One dither at each plant's defaults. The error is the largest error of S over max(peak of S, a), against "
        "the closed form or else `numerical`, which is then given its own estimate. Seconds are warm and include "
        "the method's error estimate; compile seconds include loading code that was already compiled.",
        defaults.rename(columns=lambda name: name.replace("_", " ")),
    )
    scattered = rows[rows["sample"] != "defaults"]
    table = scattered.groupby(["plant", "method", "sample"], as_index=False).agg(
        members=("error", "size"),
        failed=("failed", "sum"),
        **{"median error": ("error", "median"), "worst error": ("error", "max"), "seconds each": ("seconds", "median")},
    )
    yield Table(
        "dither_scattered",
        "Batches at parameters that nothing was tuned to, each member with its own seed. Scattered: every default "
        "times a random factor from 1/2 to 2 (to 5/4 on nonlinear plants). High frequency: ω = 100, 200 and 400. "
        "The errors include the failed members.",
        table,
    )
    marching = scattered[scattered["method"] == "marching"]
    closed_form = marching["plant"].map(lambda name: load_plant(name).exact is not None)
    for members, kind, target in ((closed_form, "with", 1e-11), (~closed_form, "without", 1e-10)):
        worst, failed = marching.loc[members, "error"].max(), marching.loc[members, "failed"].sum()
        yield Headline(
            f"Error of the default dither, plants {kind} a closed form",
            f"worst {worst:.1e}",
            f"at most {target:.0e}",
            bool(worst <= target),
            f"{members.sum()} seeds and scattered parameter sets, of which {failed} are not ok.",
        )


def _draw(defaults: pd.DataFrame) -> Figure:
    figure, axes = new_figure(1, 2, height=3.2, sharey=True)
    plants = sorted(set(defaults["plant"]), key=plant_names().index, reverse=True)
    for i, (method, rows) in enumerate(defaults.groupby("method")):
        places = [plants.index(name) for name in rows["plant"]]
        style = {"marker": MARKERS[i], "color": COLOURS[i], "linestyle": "", "markersize": 5}
        axes[0, 0].semilogx(rows["error"].where(rows["method"] != "exact"), places, **style)
        axes[0, 1].semilogx(rows["seconds"], places, label=method, **style)
    axes[0, 0].set(xlabel="relative error of S", yticks=range(len(plants)), yticklabels=plants)
    axes[0, 1].set(xlabel="warm time (s)")
    figure.legend(loc="outside upper center", ncols=5, frameon=False)
    return figure


EXPERIMENT = Experiment("Dithers: accuracy and time", 10, measure, present)
