"""Accuracy and time of the dither, for every plant and method."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import bench
from bench.cases import case_names, dither_defaults, load_case
from bench.experiment import Exhibit, Experiment, Headline, Plot, Scale, Table
from bench.report.style import COLOURS, MARKERS, new_figure
from solvers import Array, Plant
from solvers.plane.system import PlaneSystem
from solvers.planning.ladder import NOT_FOUND
from solvers.planning.truth import truth

_SHOWN = ["plant", "method", "status", "error", "raw_error", "error_estimate", "seconds", "compile_seconds", "device"]
_NOT_SCATTERED = {"cavity": ("plant.xs", "plant.ys")}
"""The sensor's place, as shares of the sides. Twice its height is outside the cavity."""
_DEEP_PLANTS = ("diffusion", "rad", "burgers")
_OUTCOMES = ("ok", "invalid", "none found", "inaccurate")


def _scattered(plant: Plant, count: int) -> dict[str, Array]:
    """Parameters that nothing was tuned to: each default times a factor from 1/2 to 2."""
    random = np.random.default_rng(2505)
    defaults = dither_defaults(plant)
    factors = {name: np.exp(random.uniform(np.log(0.5), np.log(2), count)) for name in defaults}
    factors |= dict.fromkeys(_NOT_SCATTERED.get(plant.name, ()), np.ones(count))
    return {name: defaults[name] * factor for name, factor in factors.items()}


def _member_count(plant: Plant, scale: Scale) -> int:
    """Fewer where a member is dear: on a rectangle, and on a nonlinear plant, which may be driven too hard."""
    if not plant.system.fields:
        return scale.pick(2, 4 if plant.system.linear else 2, 64)
    return scale.pick(4, 24, 512) if plant.system.linear else scale.pick(2, 16, 512)


def _classical_rows(plant: Plant, scale: Scale) -> Iterator[pd.DataFrame]:
    """The default method and ground truth, at the defaults and at scattered parameters."""
    count = _member_count(plant, scale)
    truth_estimate = np.zeros(count)
    for method in ("numerical",) + ("marching",) * plant.has_network + ("exact",) * (plant.exact is not None):
        dither = partial(bench.dither, plant, method=method, keep=False)
        calls = [dither().rows for _ in range(3 if plant.system.fields else 2)]
        yield calls[0].assign(sample="defaults", seconds=min(rows["seconds"][0] for rows in calls))
        if method != "exact":
            seeds = {"seed": np.arange(count)} if method == "marching" else {}
            rows = dither(cases=_scattered(plant, count) | seeds).rows
            if method == truth(plant).name:
                truth_estimate = rows["error_estimate"].to_numpy()
            not_found = rows["reason"].str.startswith(NOT_FOUND)
            yield rows.assign(sample="scattered", truth_estimate=truth_estimate, not_found=not_found.astype(int))


def _deep_rows(plant: Plant, scale: Scale) -> Iterator[pd.DataFrame]:
    """Deep networks at the defaults: at paper scale on every interval, and before that on three plants."""
    if plant.system.fields and (scale == Scale.PAPER or plant.name in _DEEP_PLANTS):
        for method in scale.pick((), ("gauss-newton",), ("gauss-newton", "adam")):
            seeds = range(scale.pick(1, 1, 8))
            yield bench.dither(plant, method=method, seed=seeds, keep=False).rows.assign(sample="defaults")


def _kind(plant: Plant) -> dict[str, float | str]:
    """A plant's kind in words, and the error that it is held to. The rows keep both, so a report loads no plant."""
    linearity = "linear" if plant.system.linear else "nonlinear"
    if isinstance(plant.system, PlaneSystem):
        return {"kind": f"{linearity} plants on a rectangle", "target": plant.settings["method.tolerance"]}
    if not plant.system.linear:
        return {"kind": "nonlinear plants on an interval", "target": 1e-11}
    return {"kind": f"linear plants {'with' if plant.exact else 'without'} a closed form", "target": 1e-11}


def measure(scale: Scale) -> pd.DataFrame:
    parts = []
    for name in scale.pick(("diffusion", "burgers", "delay-diffusion"), case_names(), case_names()):
        plant = load_case(name)
        found = pd.concat([*_classical_rows(plant, scale), *_deep_rows(plant, scale)])
        parts.append(found.assign(plant=name, **_kind(plant)))
    high = bench.dither("diffusion", omega=[100, 200, 400], seed=range(scale.pick(2, 16, 128)), keep=False)
    parts.append(high.rows.assign(sample="high frequency", **_kind(load_case("diffusion"))))
    rows = pd.concat(parts, ignore_index=True)
    return rows[["sample", "kind", "target", *_SHOWN, "truth_estimate", "not_found", "omega", "a", "r", "seed"]]


def present(rows: pd.DataFrame) -> Iterator[Exhibit]:
    defaults = (
        rows[rows["sample"] == "defaults"]
        .groupby(["plant", "method"], as_index=False)
        .agg(dict.fromkeys(("error", "raw_error", "error_estimate", "seconds"), "median") | {"compile_seconds": "max"})
    )
    yield Plot("dither_accuracy", "Error and warm time of one dither at each plant's defaults.", _draw(defaults))
    yield Table(
        "dither_accuracy",
        "One dither at each plant's defaults. The error is the largest error of S over max(peak of S, a), against "
        "the closed form or else `numerical`, which is then given its own estimate. The raw error is that of a deep "
        "network's S before its projection onto the harmonics. Seconds are warm and include "
        "the method's error estimate; compile seconds include loading code that was already compiled.",
        defaults.rename(columns=lambda name: name.replace("_", " ")),
    )
    scattered = _with_outcomes(rows[rows["sample"] != "defaults"])
    yield _scattered_table(scattered)
    yield from _headlines(scattered[scattered["method"] == "marching"])


def _with_outcomes(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows with a mask for each of `_OUTCOMES`, and with errors only for the members that are ok."""
    is_ok = rows["status"] == "ok"
    is_invalid = rows["status"] == "invalid"
    not_found = rows["not_found"] == 1
    masks = (is_ok, is_invalid, not_found, ~(is_ok | is_invalid | not_found))
    return rows.assign(**dict(zip(_OUTCOMES, masks, strict=True)), error=rows["error"].where(is_ok))


def _scattered_table(rows: pd.DataFrame) -> Table:
    columns = {
        "members": ("error", "size"),
        **{outcome: (outcome, "sum") for outcome in _OUTCOMES},
        "median error": ("error", "median"),
        "worst error": ("error", "max"),
        "seconds each": ("seconds", "median"),
    }
    return Table(
        "dither_scattered",
        "Batches at parameters that nothing was tuned to, each member with its own seed. Scattered: every default "
        "times a random factor from 1/2 to 2, except the place of the cavity's sensor. High frequency: ω = 100, 200 "
        "and 400. Invalid: the plant is not well posed or has no steady state there, its wave would break, or its "
        "liquid would be supercooled. None found: the harmonics do not converge, because no dither exists or because "
        "it is too steep. The errors are those of the members that are ok. The seconds are a batch's over its members, "
        "the failed ones and their search for a lower amplitude included.",
        rows.groupby(["plant", "method", "sample"], as_index=False).agg(**columns),
    )


def _headlines(marching: pd.DataFrame) -> Iterator[Headline]:
    for (target, kind), members in marching.groupby(["target", "kind"]):
        worst = members["error"].max()
        ok, invalid, not_found, inaccurate = members[list(_OUTCOMES)].sum()
        fast = (members["sample"] == "high frequency").sum()
        also = f"; {fast} of the members instead have ω from 100 to 400 on diffusion" if fast else ""
        yield Headline(
            f"Error of the default dither, {kind}",
            f"worst {worst:.1e}, with {ok} of {len(members)} ok",
            f"at most {target:.0e}",
            bool(worst <= target),
            f"Seeds, and parameters from half to twice their defaults{also}. The error is that of the members that "
            f"are ok. Of the others, {not_found} have no dither found, {invalid} are invalid and {inaccurate} are "
            "otherwise inaccurate.",
        )
    ok = marching[marching["ok"]]
    missed = int((ok["error"] > ok["error_estimate"] + ok["truth_estimate"].fillna(0)).sum())
    yield Headline(
        "Default dithers whose error is above their own estimate",
        f"{missed} of {len(ok)}",
        "none",
        missed == 0,
        "The members that are ok. Where ground truth is numerical, its own estimate is allowed for.",
    )


def _draw(defaults: pd.DataFrame) -> Figure:
    figure, axes = new_figure(1, 2, height=1 + 0.2 * defaults["plant"].nunique(), sharey=True)
    plants = sorted(set(defaults["plant"]), key=list(defaults["plant"]).index, reverse=True)
    for i, (method, rows) in enumerate(defaults.groupby("method")):
        places = [plants.index(name) for name in rows["plant"]]
        style = {"marker": MARKERS[i], "color": COLOURS[i], "linestyle": "", "markersize": 5}
        axes[0, 0].semilogx(rows["error"].where(rows["method"] != "exact"), places, **style)
        axes[0, 1].semilogx(rows["seconds"], places, label=method, **style)
    axes[0, 0].set(xlabel="relative error of S", yticks=range(len(plants)), yticklabels=plants)
    axes[0, 1].set(xlabel="warm time (s)")
    figure.legend(loc="outside upper center", ncols=5, frameon=False)
    return figure


EXPERIMENT = Experiment("Dithers: accuracy and time", 10, measure, present, edition=2)
