"""The figure of the main job on a plant with several inputs."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.report.style import COLOURS, REFERENCE, new_figure
from es import Trajectory
from solvers import EXACT, Array, Dither, Plant, Values, plan
from solvers.planning.batch import planning_values
from solvers.several.settings import for_each_input, indexed, pairs, per_input

_COMPARABLE = 30.0
"""Signals whose sizes differ by more than this factor are each drawn in a unit of their own."""

_SUBSCRIPTS = "₁₂₃₄₅₆₇₈"


def draw_run(title: str, plant: Plant, member: Values, learned: Dither, trajectory: Trajectory, index: int) -> Figure:
    """One member's figure. `member` holds its parameters and figures, and `index` is its place in `trajectory`."""
    figure, axes = new_figure(4, 2, height=2.0)
    figure.suptitle(title, parse_math=False, fontsize=11)
    count = plant.input_count
    omega = member["omega"][0]
    a = per_input(member, "a", count)[0]
    f = per_input(member, "f", count)[0]
    first_optimum = per_input(member, "Theta_star", count)[0]
    drift = per_input(member, "drift", count)[0]
    _draw_dither(axes[0], plant, member, learned)

    t = trajectory.t[index]
    theta = trajectory.theta[index]
    output = trajectory.Theta[index]
    y = trajectory.y[index]
    optimum = first_optimum + np.outer(t, drift)
    # The signals are drawn until well after they have settled, and the error over the whole run.
    early = np.isfinite(t) & ~(t > np.maximum(3 * member["settling_time"][0], 20 * np.pi / omega))
    (input_axes, output_axes), (map_axes, hessian_axes), (error_axes, path_axes) = axes[1:]
    _draw_each(input_axes, t[early], theta[early], "inputs θ")
    units = _draw_each(output_axes, t[early], output[early], "outputs Θ")
    output_axes.plot(t[early], optimum[early] / units, **REFERENCE)
    map_axes.plot(t[early], y[early], linewidth=0.8, color=COLOURS[6])
    map_axes.axhline(member["y_star"][0], label=f"y* = {member['y_star'][0]:.6g}", **REFERENCE)
    map_axes.set(xlabel="t (s)", ylabel="map output y")
    map_axes.legend(loc="center right")
    _draw_hessian(hessian_axes, t[early], trajectory.H_hat[index, early], member)

    error = np.abs(output - a * np.sin(np.outer(t, f * omega)) - optimum) / a
    error_axes.semilogy(t, np.maximum(error, 1e-16), linewidth=0.7)
    error_axes.set(xlabel="t (s)", ylabel="|Θ − a sin fωt − Θ*| / a")
    path_axes.plot(*output[early, :2].T, linewidth=0.5, color=COLOURS[7])
    path_axes.plot(*optimum[early][-1, :2], "*", color=COLOURS[6], label="Θ*")
    path_axes.plot(*output[0, :2], "o", color=COLOURS[6], markersize=4, label="start")
    path_axes.set(xlabel="Θ₁", ylabel="Θ₂")
    path_axes.legend()
    labels = [f"input {i + 1}" for i in range(count)]
    figure.legend(output_axes.lines[:count], labels, loc="outside lower center", ncols=count, frameon=False)
    return figure


def _units(signals: Array) -> Array:
    """What each column is divided by: 1, unless their sizes are too far apart for one axis."""
    sizes = np.abs(np.nan_to_num(signals, posinf=0, neginf=0)).max(axis=0)
    return np.where((sizes.max() > _COMPARABLE * sizes.min()) & (sizes > 0), sizes, 1.0)


def _draw_each(panel: Axes, t: Array, signals: Array, label: str, width: float = 0.8) -> Array:
    units = _units(signals)
    panel.plot(t, signals / units, linewidth=width)
    panel.set(xlabel="t (s)", ylabel=label + " / peak" * bool((units != 1).any()))
    return units


def _draw_dither(panels: Array, plant: Plant, member: Values, learned: Dither) -> None:
    times = np.linspace(0, 2 * np.pi / member["omega"][0], 32 * learned.harmonics.shape[2] + 201)
    at_zero = dict.fromkeys(for_each_input(["r"], plant.input_count), np.zeros(1))
    ours = learned(times)[0]
    true = plan(plant, planning_values(plant, {**member, **at_zero}, EXACT)).dither(times)[0]
    units = _draw_each(panels[0], times, ours, "dithers S", width=2.2)
    panels[0].plot(times, true / units, **REFERENCE)[0].set_label("true")
    panels[0].legend(loc="lower right", bbox_to_anchor=(1, 0.97), frameon=False)
    panels[1].plot(times, (ours - true) / np.abs(true).max(axis=0), linewidth=0.9)
    panels[1].set(xlabel="t (s)", ylabel="(learned − true) / peak")


def _draw_hessian(panel: Axes, t: Array, estimate: Array, member: Values) -> None:
    count = estimate.shape[1]
    roots = np.sqrt([abs(member[indexed("H", i, i)][0]) for i in range(count)])
    is_scaled = roots.max() ** 2 > _COMPARABLE * roots.min() ** 2
    for i, j in pairs(count):
        unit = roots[i] * roots[j] if is_scaled else 1.0
        colour = COLOURS[i] if i == j else "0.6"
        panel.plot(t, estimate[:, i, j] / unit, linewidth=0.9, color=colour, label=f"Ĥ{_SUBSCRIPTS[i]}{_SUBSCRIPTS[j]}")
        if count <= 3:
            panel.axhline(member[indexed("H", i, j)][0] / unit, **REFERENCE)
    panel.set(xlabel="t (s)", ylabel="estimate Ĥᵢⱼ" + " / √|HᵢᵢHⱼⱼ|" * bool(is_scaled))
    if count == 2:
        panel.legend(loc="lower right", bbox_to_anchor=(1, 0.97), ncols=3, frameon=False)
