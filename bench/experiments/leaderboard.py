"""The leaderboard: PINN methods by plants, with the same training time for each network.

`pytest --benchmark -k leaderboard --method FILE.py` enters a user's method beside ours.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import bench
from bench.experiment import Exhibit, Experiment, Plot, Scale, Table
from bench.experiments import first_order
from bench.peers.training.runs import NATURAL_GRADIENT, dithers_of, run_peer
from bench.repeats import over_seeds
from bench.report.curves import draw_curves
from bench.report.series import pack, unpack
from bench.report.style import new_figure
from pinn.ensemble import device_kind
from solvers import Array, Dither, Method, Plant, load_plant, plan
from solvers.planning.sources import find_method


class Entry(NamedTuple):
    """A method, and the settings in which it departs from its defaults."""

    method: Method | Path | str
    settings: Mapping[str, Any] = {}


_FIRST_ORDER = Entry(first_order.METHOD, first_order.SETTINGS)
_SOFT = {"hard_boundary": 0}
"""The boundary data as a loss term, so that there are terms to balance."""
_STANDARD = (
    Entry("marching"),
    Entry("gauss-newton", {"tolerance": 1e-12}),
    _FIRST_ORDER,
    Entry("mlp+adam"),
    Entry("mlp+lbfgs"),
    Entry("mlp+muon"),
    Entry("pirate+soap"),
    Entry("modified-mlp+adam+rba+adaptive"),
    Entry("fourier+adam+grad-norm+causal", _SOFT),
)
"""Together they hold every network and optimiser."""
_ONE_PART_CHANGED = (
    *(Entry(name) for name in ("fourier+adam", "modified-mlp+adam", "pirate+adam", "mlp+soap")),
    *(Entry(name) for name in ("mlp+adam+rba", "mlp+adam+causal", "mlp+adam+adaptive", "mlp+adam+grid")),
    *(Entry(name, _SOFT) for name in ("mlp+adam+grad-norm", "mlp+adam+ntk")),
)

_PLANTS = ("diffusion", "burgers", "wave", "rad", "transport", "stefan-free")
_FAILURE = 1e-2
"""A seed fails if its dither is further off than this, whatever the method's own tolerance."""
_TRUTH = "ground truth"
_TRIAL = 0.1
"""The share of the budget for which a trial must last, for its speed to be believed."""
_LEEWAY = 0.15
"""A run whose time is further than this share from the budget is repeated, with its steps corrected."""


def measure(scale: Scale, methods: Sequence[Method | Path | str] = ()) -> pd.DataFrame:
    """A row for each plant, method and seed. `methods` are the user's."""
    plants = [load_plant(name) for name in _PLANTS[: scale.pick(1, 2, 6)]]
    ours = scale.pick(_STANDARD[:3], _STANDARD, _STANDARD + _ONE_PART_CHANGED)
    seeds = tuple(range(scale.pick(2, 6, 16)))
    budget = scale.pick(0.05, 0.75, 30.0)
    # The user's come first, so that a fault in one shows at once.
    entries = [*map(Entry, methods), *(entry for entry in ours if entry.method not in methods)]
    parts = [_trained(plant, entry, seeds, budget) for entry in entries for plant in plants]
    for plant in plants:
        if scale != Scale.SMOKE and plant.name in NATURAL_GRADIENT:
            parts.append(_peer(plant, seeds, budget))
        ripple = _ripple(plant, plan(plant).dither)
        parts.append(pd.DataFrame({"plant": plant.name, "method": _TRUTH, "seed": 0, "ripple": ripple}))
    return pd.concat(parts, ignore_index=True).assign(budget=budget)


def _trained(plant: Plant, entry: Entry, seeds: tuple[int, ...], budget: float) -> pd.DataFrame:
    """A row for each seed of a method."""
    method = find_method(entry.method, plant)
    known = {parameter.name for parameter in method.parameters}
    settings: dict[str, Any] = {**entry.settings, **({"seed": seeds} if "seed" in known else {})}
    run = partial(bench.dither, plant, method=method, keep=True, **settings)
    if "steps" in known:
        # A CPU trains its members apart, and a GPU as one batch.
        sample = {"seed": seeds[:2]} if "seed" in known and device_kind(None) == "cpu" else {}
        result = _filling(run, budget, sample)
    else:
        run()  # To compile.
        result = run()
    rows = result.rows.reindex(columns=["plant", "method", "seed", "error", "raw_error", "seconds", "device"])
    rows = rows.fillna({"seed": 0}).assign(steps=result.rows.get("steps_taken", np.nan))
    history = result.history if result.history is not None else rows.assign(member=rows.index)
    assert result.dither is not None
    rows = _with_curves(rows, [history[history["member"] == member] for member in rows.index])
    stated = ", ".join(f"{name} = {value:g}" for name, value in entry.settings.items())
    return rows.assign(settings=stated, ripple=_ripple(plant, result.dither))


def _filling(run: Callable[..., bench.Result], budget: float, sample: Mapping[str, Any]) -> bench.Result:
    """The run with as many steps as fit in the budget. So a learning rate that decays does so in that time.

    Trials on a `sample` of the seeds find its speed.
    """
    steps = 2
    while True:
        trial = run(steps=steps, **sample)
        if trial.history is None:  # It was refused, or keeps no times of its own.
            return run()
        seconds, taken = _spent(trial.history)
        if taken < steps or seconds >= _TRIAL * budget:
            break
        steps = int(steps * np.clip(1.5 * _TRIAL * budget / seconds, 2, 30))
    for _ in range(2):
        steps = max(int(taken * budget / seconds), 1)
        result = run(steps=steps)
        seconds, taken = _spent(result.history)
        too_short = seconds < (1 - _LEEWAY) * budget and taken == steps
        if not (too_short or seconds > (1 + _LEEWAY) * budget):
            break
    return result


def _spent(history: pd.DataFrame) -> tuple[float, float]:
    """The seconds and steps of the median member's training."""
    ends = history.groupby("member").last()
    return ends["seconds"].median(), ends["step"].median()


def _peer(plant: Plant, seeds: tuple[int, ...], budget: float) -> pd.DataFrame:
    looks = run_peer(replace(NATURAL_GRADIENT[plant.name], seeds=seeds, stride=10, goal=0, limit=budget))
    looks = looks.rename(columns={"tool": "method"})
    if "S" not in looks:
        return looks[["plant", "method", "status", "reason"]]
    last = looks.drop_duplicates("seed", keep="last").reset_index(drop=True)
    dither, _ = dithers_of(plant.name, np.concatenate(last["S"].tolist()))
    rows = last[["plant", "method", "seed", "error", "raw_error", "steps", "device", "peer_version"]]
    rows = _with_curves(rows, [looks[looks["seed"] == seed] for seed in rows["seed"]])
    return rows.assign(ripple=_ripple(plant, dither))


def _with_curves(rows: pd.DataFrame, histories: list[pd.DataFrame]) -> pd.DataFrame:
    curves = {
        f"curve_{name}": [pack(each[name], 3) for each in histories] for name in ("seconds", "raw_error", "error")
    }
    return rows.assign(seconds=[each["seconds"].max() for each in histories], **curves)


def _ripple(plant: Plant, dither: Dither) -> Array:
    """sup|Θ − a sin ωt − Θ*| / a in the last period of the default loop on each dither."""
    ripple = np.full(len(dither), np.nan)
    usable = np.flatnonzero(dither.finite())
    if not len(usable):
        return ripple
    dither = dither[usable]
    defaults = plant.values({})
    start: dict[str, Any] = {}
    if not plant.system.linear:
        # The dither is for one operating point, the optimum. The loop starts there, and only the mean follows it.
        reach = 10 * defaults["a"][0] * np.array([-1.0, 1.0])
        table = dither.harmonics.repeat(2, axis=1)
        table[..., 0] += 0 if plant.system.front else reach
        dither = Dither(dither.omega, table, schedule="r", span=np.tile(defaults["r"] + reach, (len(usable), 1)))
        start = {"Theta_0": defaults["r"][0], "Theta_star": defaults["r"][0]}
    loops = bench.seek(plant, dither=dither, dither_member=range(len(usable)), **start).rows
    ripple[usable] = loops["sup_vartheta"] / loops["a"]
    return ripple


def _standings(rows: pd.DataFrame) -> pd.DataFrame:
    """A line for each plant and method, best first by the median raw error."""
    by = ["plant", "method"]
    rows = rows.assign(status=np.where(rows["error"] <= _FAILURE, "ok", "failed"))
    lines = over_seeds(rows, by, "raw_error", "raw error").set_index(by)
    projected = over_seeds(rows, by, "error", "projected").set_index(by)
    lines = lines[["median raw error", "lower quartile", "upper quartile"]].assign(
        **{
            "median projected": projected["median projected"],
            "its lower quartile": projected["lower quartile"],
            "its upper quartile": projected["upper quartile"],
            "failed (%)": 100 * lines["failed"] / lines["seeds"],
            "ripple": over_seeds(rows, by, "ripple", "ripple").set_index(by)["median ripple"],
        }
    )
    lines[["steps", "seconds"]] = rows.groupby(by)[["steps", "seconds"]].median()
    return lines.sort_values("median raw error")


def _error_against_time(rows: pd.DataFrame, order: list[str]) -> Plot:
    rows = rows[rows["steps"].notna()]
    order = [method for method in order if method in set(rows["method"])]
    plants = list(rows["plant"].unique())
    figure, axes = new_figure(2, len(plants), height=3.0, sharex="col", sharey=True)
    for column, plant in zip(axes.T, plants, strict=True):
        for method, seeds in rows[rows["plant"] == plant].groupby("method"):
            for panel, name in zip(column, ("curve_raw_error", "curve_error"), strict=True):
                curves = list(zip(map(unpack, seeds["curve_seconds"]), map(unpack, seeds[name]), strict=True))
                draw_curves(panel, curves, method, order.index(method))
        column[0].set(title=plant)
        column[1].set(xlabel="training time (s)")
    axes[0, 0].set(ylabel="raw error", ylim=(None, 10))
    axes[1, 0].set(ylabel="projected error")
    lines = {line.get_label(): line for panel in axes[0] for line in panel.lines}
    figure.legend(
        [lines[name] for name in order], order, loc="outside lower center", ncols=min(len(plants) + 1, 3), frameon=False
    )
    caption = (
        "Error against training time, for the methods that take steps: the median over the seeds, and a band between "
        "the quartiles."
    )
    return Plot("leaderboard_curves", caption, figure)


def present(rows: pd.DataFrame) -> Iterator[Exhibit]:
    skipped = rows[rows["status"] == "skipped"] if "status" in rows else rows[:0].assign(reason="")
    floor = rows[rows["method"] == _TRUTH].set_index("plant")["ripple"]
    rows = rows.drop(skipped.index).query("method != @_TRUTH")
    lines = _standings(rows)
    summary = lines["median raw error"].unstack("plant")[floor.index]
    # An error of 1 is that of S = 0, so all beyond it tie.
    summary = summary.loc[summary.clip(upper=1).rank().mean(axis=1).sort_values().index]
    summary["settings"] = rows.groupby("method")["settings"].first().fillna("")
    absent = "".join(f" {line.method} is skipped: {line.reason}." for line in skipped.head(1).itertuples())
    yield Table(
        "leaderboard",
        f"The median raw error of {rows['seed'].nunique()} seeds after {rows['budget'].iloc[0]:g} s of training each, "
        "by mean rank. A short trial sets each method's steps to fill that time; compiling and scoring are apart. "
        "Methods have their defaults but for the settings shown, and none is tuned to this time. One that has "
        f"converged may stop sooner. jinns has its set-ups of bench/peers/training/runs.py.{absent}",
        summary.rename_axis(None, axis=1),
    )
    for plant, ripple in floor.items():
        start = " It starts at the optimum, for which the dither is trained." * (not load_plant(plant).system.linear)
        yield Table(
            f"leaderboard_{plant}",
            f"The leaderboard on {plant}. A seed fails if its projected error is above {_FAILURE:g}. The ripple is the "
            f"median of sup|Θ − a sin ωt − Θ*|/a in the last period of the closed loop on each dither, and "
            f"{ripple:.0e} on the true one.{start}",
            lines.loc[plant],
            {"plant": plant},
        )
    yield _error_against_time(rows, list(summary.index))


EXPERIMENT = Experiment("The leaderboard: PINN methods at equal time", 21, measure, present, takes_methods=True)
