"""Every law for one input, and an outside one, each at its best: across plants, with a right and a wrong model."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import es
from bench.cases import sobol
from bench.experiment import Exhibit, Experiment, Plot, Scale, Table
from bench.processes import across_processes
from bench.report.series import pack, unpack
from bench.report.style import COLOURS, new_figure
from bench.theorem.box import PLANTS
from es.laws.structure import structure_of
from solvers import Array, Plant, Values, load_plant
from solvers.linear.survey import survey
from solvers.parameters import take

PEER = "cernml-extremum-seeking"
_LAWS = tuple(name for name, law in es.LAWS.items() if not law.indexed)
_EXACT, _WRONG = _MODELS = ("exact model", "wrong model")
_A = 0.2
_CURVATURE = 2.0
_HORIZON = 300.0
_MOST_PERIODS = 150

_LAGS = np.array([0.5, 1, 2, np.pi, 5, 2 * np.pi, 8, 4 * np.pi, 8 * np.pi, 16 * np.pi])
"""The candidates for ωτ. Behind a delay, the multiples of π are those that a law without a planned dither needs."""
_RATES = 2.0 ** np.arange(-4, 3)
"""The candidates for the rate at which the averaged loop closes in, times τ + π/ω."""
_LEAST_PASSED = 0.1

_METHOD = (
    f"The loops start from rest, 0.5 to 4 from the optimum on either side, with a = {_A}, |H| from 1 to 4 and y* "
    f"within ±20, and run for {_HORIZON:g} s or {_MOST_PERIODS} periods. Under the wrong model the true length or "
    "delay is off by up to ±30 % and the DC gain by ±20 %, and the input has an offset within ±0.3. For each plant "
    "and model, each law's ω and gain are chosen on other such loops, by one search, for the least mean settling time; "
    f"a failure counts as {_HORIZON:g} s. No ω is tried at which the plant passes under a tenth of its DC gain."
)

Contender = Callable[[Plant, Values, Array], Array]
"""Settling times, or NaN, of loops with these settings whose gain makes them close in at this rate where |H| = 1."""


class Candidates(NamedTuple):
    """Pairs of a frequency and the rate at which the averaged loop closes in."""

    omega: Array
    rate: Array

    def at(self, places: Array) -> Candidates:
        return Candidates(self.omega[places], self.rate[places])

    def with_gains(self, *factors: float) -> Candidates:
        return Candidates(self.omega.repeat(len(factors)), np.outer(self.rate, factors).ravel())


def problems(plant: Plant, model: str, count: int, seed: int) -> Values:
    """Maps, starts and errors of the model. The controller always believes in the plant's default length."""
    unit = sobol(count, 6, seed)
    side = 2 * unit[0] - 1
    length, gain, offset = (2 * unit[3:] - 1) * (model == _WRONG)
    return {
        "a": np.full(count, _A),
        "Theta_star": np.full(count, 2.0),
        "Theta_0": 2 + np.copysign(0.5 + 3.5 * np.abs(side), side),
        "H": -_CURVATURE * 2 ** (2 * unit[1] - 1),
        "y_star": 40 * unit[2] - 20,
        "D": plant.values({})["plant.D"] * (1 + 0.3 * length),
        "D_error": 1 / (1 + 0.3 * length) - 1,
        "gain_error": 0.2 * gain,
        "input_offset": 0.3 * offset,
    }


def _candidates(plant: Plant) -> Candidates:
    response = survey(plant, plant.values({"D": plant.values({})["plant.D"].repeat(len(_LAGS))}))[1]
    omega = _LAGS / response.lag
    omega = omega[response.roll_off()(omega) >= _LEAST_PASSED]
    rate = _RATES / (response.lag[0] + np.pi / omega[:, None])
    return Candidates(omega.repeat(len(_RATES)), rate.ravel())


def _ours(law: str, plant: Plant, given: Values, rate: Array) -> Array:
    """The gain K is a rate over |H|, and Newton's k is the rate itself. The law's other settings follow its rules."""
    structure = structure_of(es.LAWS[law])
    chosen = {setting.name: np.nan for setting in structure.equations.settings if setting.automatic}
    gain = {"K": rate} if structure.gain == "K" else {"k": rate * _CURVATURE}
    # Telling a slow loop from a chaotic one needs no more than this, and finer steps on the latter are wasted.
    loops = es.seek(plant, {**given, **chosen, **gain, "primed": 0, "loop_tolerance": 1e-3}, law=law)
    return np.where(loops.verdicts.ok, loops.figures["settling_time"], np.nan)


def _settling(contender: Contender, plant: Plant, candidates: Candidates, given: Values) -> Array:
    """Each candidate on each problem, in the shape (candidates, problems)."""
    count = len(given["a"])
    omega, rate = (column.repeat(count) for column in candidates)
    run = {"omega": omega, "horizon": np.minimum(_HORIZON, _MOST_PERIODS * 2 * np.pi / omega)}
    crossed = take(given, np.tile(np.arange(count), len(candidates.omega)))
    return contender(plant, {**crossed, **run}, rate / _CURVATURE).reshape(-1, count)


def _at_its_best(contender: Contender, plant: Plant, model: str, scale: Scale) -> dict[str, Any]:
    """Narrow the candidates down on ever more problems, and score the winner on fresh ones.

    A few problems show which gain suits a frequency. Only many show which frequencies bear the errors of the model.
    """

    def cost(tried: Candidates, count: int, seed: int) -> Array:
        times = _settling(contender, plant, tried, problems(plant, model, count, seed))
        return np.asarray(np.nan_to_num(times, nan=_HORIZON).mean(axis=1))

    grid = _candidates(plant)
    if scale is Scale.SMOKE:
        grid = grid.at(np.arange(2 * len(_RATES), 4 * len(_RATES)))
    best_gains = cost(grid, scale.pick(1, 2, 16), seed=1).reshape(-1, len(_RATES)).argmin(axis=1)
    wide = grid.at(best_gains + len(_RATES) * np.arange(len(best_gains))).with_gains(0.25, 0.5, 1)
    best_two = np.argsort(cost(wide, scale.pick(1, 8, 64), seed=2), kind="stable")[:2]
    close = wide.at(best_two).with_gains(0.5**0.5, 1, 2**0.5)
    winner = close.at(cost(close, scale.pick(1, 32, 256), seed=3).argmin(axis=0, keepdims=True))
    (times,) = _settling(contender, plant, winner, problems(plant, model, scale.pick(4, 64, 512), 0))
    found = {"loops": len(times), "settling": pack(np.sort(times[~np.isnan(times)]), 3)}
    return found | {"omega": winner.omega[0], "rate": winner.rate[0]}


def _contender(law: str) -> Contender:
    if law != PEER:
        return partial(_ours, law)
    from bench.peers.cernml_loop import settling_times

    return settling_times


def _rows_of(scale: Scale, law: str) -> list[dict[str, Any]]:
    plants = scale.pick(("transport",), ("diffusion", "transport"), PLANTS)
    return [
        {"plant": plant, "model": model, "law": law, **_at_its_best(_contender(law), load_plant(plant), model, scale)}
        for plant, model in product(plants, _MODELS)
    ]


def measure(scale: Scale) -> pd.DataFrame:
    has_peer = find_spec("cernml") and find_spec("cernml.extremum_seeking")
    laws = [*scale.pick(_LAWS[:1], _LAWS, _LAWS), *([PEER] if has_peer else [])]
    work = partial(_rows_of, scale)
    # The peer takes the longest, so it starts first. A smoke run would not repay starting processes.
    by_law = map(work, laws) if scale is Scale.SMOKE else reversed(across_processes(work, laws[::-1]))
    rows = pd.DataFrame([row for own in by_law for row in own])
    return rows.sort_values(["plant", "model"], kind="stable", ignore_index=True)


def present(rows: pd.DataFrame) -> Iterator[Exhibit]:
    times = rows["settling"].map(unpack)
    rows = rows.assign(
        converged=100 * times.map(len) / rows["loops"],
        median=times.map(lambda each: np.median(each) if len(each) else np.nan),
    )
    method = f"Each is scored on {rows['loops'].iloc[0]} loops. {_METHOD}"
    if PEER in set(rows["law"]):
        method += f" `{PEER}` is given the amplitude and the sign that suit the model, and is spared our trials."
    yield Plot(
        "laws",
        "Each law's settling times at its best: the median and the range of the loops that converge, and their share "
        f"where it is not all. {method}",
        _draw(rows),
    )
    rows.loc[rows["converged"] == 0, "omega"] = np.nan
    names = {"converged": "converged (%)", "median": "settling (s)", "omega": "ω"}
    exact, wrong = (rows[rows["model"] == model].set_index(["plant", "law"])[list(names)] for model in _MODELS)
    table = exact.rename(columns=names).join(wrong.rename(columns=names).add_suffix(", wrong model")).reset_index()
    signals = {law: " and ".join(structure_of(es.LAWS[law]).reads).replace("Theta", "Θ") for law in _LAWS}
    table.insert(2, "reads", table["law"].map(signals).fillna("y"))
    yield Table(
        "laws", f"Each law at its best. The settling time is the median of those that converge. {method}", table
    )


def _draw(rows: pd.DataFrame) -> Figure:
    plants = list(rows["plant"].unique())
    laws = list(rows["law"].unique())
    figure, axes = new_figure(1, len(plants), height=1 + 0.27 * len(laws), sharex=True, sharey=True)
    for row in rows.itertuples():
        panel = axes[0, plants.index(row.plant)]
        kind = _MODELS.index(row.model)
        level = laws.index(row.law) + 0.4 * kind - 0.2
        colour = COLOURS[kind]
        if len(times := unpack(row.settling)):
            panel.plot(times[[0, -1]], [level, level], color=colour, linewidth=1)
        panel.plot(row.median, level, "os"[kind], color=colour, markersize=4, label=row.model)
        if row.converged < 100:
            place = {"transform": panel.get_yaxis_transform(), "ha": "right", "va": "center"}
            panel.text(1, level, f"{row.converged:.0f} %", color=colour, fontsize=7, **place)
    for panel, plant in zip(axes[0], plants, strict=True):
        panel.set(xscale="log", xlim=(0.7, 3 * _HORIZON), xlabel="settling time (s)", title=plant)
    axes[0, 0].set(yticks=range(len(laws)), yticklabels=laws, ylim=(len(laws) - 0.4, -0.6))
    handles = dict(zip(*reversed(axes[0, 0].get_legend_handles_labels()), strict=True))
    figure.legend(handles.values(), handles, loc="outside upper center", ncols=2, frameon=False)
    return figure


EXPERIMENT = Experiment("The laws compared", 41, measure, present, edition=2)
