"""The transients of several laws in one figure."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.integrate import cumulative_trapezoid

from bench.report.style import REFERENCE, line_style, new_figure
from solvers import Array
from solvers.several.settings import indexed

if TYPE_CHECKING:
    from jaxtyping import Float

    from bench.api import Result
    from es import Objective, Trajectory


class Transient(NamedTuple):
    """The mean of Θ over each period, and Θ* in the middle of it."""

    times: Float[Array, " periods"]
    means: Float[Array, "periods inputs"]
    optimum: Float[Array, "periods inputs"]


def draw_transients(results: Sequence[Result], objective: Objective) -> Figure:
    """The first row of each result, which has kept its trajectory unless that row was refused."""
    figure, ((course, distance),) = new_figure(1, 2, height=3.0)
    firsts = pd.DataFrame([result.rows.iloc[0] for result in results])
    figure.suptitle(firsts["plant"].iloc[0], parse_math=False, fontsize=11)
    drawn = []
    for number, result in enumerate(results):
        row = result.rows.iloc[0]
        style = line_style(number)
        name = row["law"] if len(row["law"]) <= 28 else f"…{row['law'][-27:]}"
        label = name.replace("$", r"\$") + (f" ({row['status']})" if row["status"] != "ok" else "")
        has_run = (
            result.trajectory is not None and 0 in result.members and np.isfinite(result.trajectory.t[0, 1:]).any()
        )
        if not has_run:
            distance.plot([], [], label=label, **style)
            continue
        transient = _transient(row, result.trajectory, objective)
        drawn.append(transient)
        course.plot(transient.times, transient.means, **style)
        error = np.abs(transient.means - transient.optimum).max(axis=1)
        distance.semilogy(transient.times, np.where(error > 0, error, np.nan), label=label, **style)
    if drawn:
        _frame(course, distance, drawn, firsts)
    course.set(xlabel="t (s)", ylabel="mean of Θ over a period")
    distance.set(xlabel="t (s)", ylabel="its distance from Θ*")
    figure.legend(loc="outside right center", frameon=False)
    return figure


def _transient(row: pd.Series, trajectory: Trajectory, objective: Objective) -> Transient:
    sampled = ~np.isnan(trajectory.t[0])
    t = trajectory.t[0, sampled]
    Theta = trajectory.Theta[0, sampled].reshape(len(t), -1)
    period = 2 * np.pi / _setting(row, "dither", "omega")
    ends = period * np.arange(np.floor(t[-1] / period + 1e-6) + 1)
    with np.errstate(all="ignore"):
        integrals = cumulative_trapezoid(Theta, t, axis=0, initial=0)
        means = np.diff([np.interp(ends, t, integral) for integral in integrals.T]).T / period
    times = ends[1:] - period / 2

    def of_each_input(scope: str, name: str) -> Array:
        names = [indexed(name, i) for i in range(Theta.shape[1])] if Theta.shape[1] > 1 else [name]
        return np.array([_setting(row, scope, each) for each in names])

    optimum = of_each_input("map", "Theta_star")
    if objective.timed:
        values = {"a": of_each_input("dither", "a"), "maximise": of_each_input("map", "maximise")}
        optimum = objective.followed({**values, "Theta_0": optimum}, optimum, times[None])[0].T
    optimum = optimum + np.outer(times, np.nan_to_num(of_each_input("loop", "drift")))
    return Transient(times, np.where(np.abs(means) < 1e100, means, np.nan), optimum)


def _setting(row: pd.Series, scope: str, name: str) -> float:
    """Its column has the scope where the plant has a parameter of that name."""
    return float(row.get(f"{scope}.{name}", row.get(name, np.nan)))


def _frame(course: Axes, distance: Axes, drawn: Sequence[Transient], firsts: pd.DataFrame) -> None:
    """Draw Θ*, and set the limits by the way from the start to there, so that a runaway does not flatten the rest."""
    longest = max(drawn, key=lambda transient: len(transient.times))
    course.plot(longest.times, longest.optimum, **REFERENCE, zorder=1)
    way = np.concatenate([part.ravel() for each in drawn for part in (each.means[:1], each.optimum)])
    way = way[np.isfinite(way)]
    if len(way) and (length := np.ptp(way)) > 0:
        low, high = course.get_ylim()
        course.set_ylim(max(low, np.median(way) - 1.5 * length), min(high, np.median(way) + 1.5 * length))
        distance.set_ylim(1e-9 * length, 10 * length)
    settled = firsts["settling_time"].max()
    if len(longest.times) and 0 < 3 * settled < longest.times[-1] and not np.ptp(longest.optimum, axis=0).any():
        course.set_xlim(0, 3 * settled)
