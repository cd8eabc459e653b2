"""The figure of the main job: the dither, its error, and the closed loop."""

from __future__ import annotations

import numpy as np
from matplotlib.figure import Figure

from bench.report.field_figure import draw_motion
from bench.report.style import COLOURS, REFERENCE, new_figure
from bench.tasks.dither import signal
from es import Trajectory
from solvers import EXACT, Array, Dither, Plant, Values, plan
from solvers.plane.system import PlaneSystem
from solvers.planning.batch import planning_values


def draw_run(title: str, plant: Plant, member: Values, learned: Dither, trajectory: Trajectory, index: int) -> Figure:
    """One member's figure. `member` holds its parameters and figures, and `index` is its place in `trajectory`."""
    on_rectangle = isinstance(plant.system, PlaneSystem)
    heights = [1, 1, 1, 1.5] if on_rectangle else [1, 1, 1]
    figure, axes = new_figure(len(heights), 2, height=2.1 * float(np.mean(heights)), height_ratios=heights)
    figure.suptitle(title, parse_math=False, fontsize=11)
    value = {name: column[0] for name, column in member.items()}
    _draw_dither(axes[0], plant, member, learned)
    if isinstance(plant.system, PlaneSystem):
        reached = next(member[name] for name in ("Theta_star", "Theta_0") if np.isfinite(value[name]))
        draw_motion(axes[3], plant.system, {**member, "r": reached})

    t = trajectory.t[index]
    theta = trajectory.theta[index]
    output = trajectory.Theta[index]
    y = trajectory.y[index]
    optimum = value["Theta_star"]
    (input_axes, output_axes), (map_axes, error_axes) = axes[1:3]
    ripple = np.abs(output - value["a"] * np.sin(value["omega"] * t) - optimum)
    # The signals are drawn until well after they have settled, and the error over the whole run.
    early = ~(t > np.maximum(3 * value["settling_time"], 40 * np.pi / value["omega"]))
    for panel, series, label in (
        (input_axes, theta, "input θ" if learned.imaginary is None else "input Re θ"),
        (output_axes, output, "plant output Θ"),
        (map_axes, y, "map output y"),
    ):
        panel.plot(t[early], series[early], linewidth=0.8)
        panel.set(xlabel="t (s)", ylabel=label)
    error_axes.semilogy(t, np.maximum(ripple, 1e-16), linewidth=0.8, color=COLOURS[1])
    error_axes.yaxis.set_major_formatter(_power_of_ten)
    error_axes.set(xlabel="t (s)", ylabel="|Θ − a sin ωt − Θ*|")
    for panel, level, label in ((output_axes, optimum, "Θ*"), (map_axes, value["y_star"], "y*")):
        panel.axhline(level, label=f"{label} = {level:.6g}", **REFERENCE)
        panel.legend(loc="center right")
    return figure


def _power_of_ten(value: float, _position: int) -> str:
    """A tick's label in plain letters. Matplotlib's own needs its typesetter, which costs a third of the figure."""
    exponent = round(np.log10(value)) if 0 < value < np.inf else 0
    if not np.isclose(value, 10.0**exponent, atol=0):
        return f"{value:.6g}"
    return "10" + str(exponent).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))


def _parts(series: Array) -> dict[str, Array]:
    """A signal as real curves, by the prefix of their labels."""
    return {"Re ": series.real, "Im ": series.imag} if np.iscomplexobj(series) else {"": series}


def _draw_dither(panels: Array, plant: Plant, member: Values, learned: Dither) -> None:
    times = np.linspace(0, 4 * np.pi / member["omega"][0], 401)
    where = ""
    if learned.schedule == "r" and learned.span is not None:
        member = {**member, "r": np.clip(member["Theta_star"], *learned.span[0])}
        where = f" at r = {member['r'][0]:.4g}"
    true = plan(plant, planning_values(plant, {"r": np.zeros(1), **member}, EXACT)).dither
    ours = signal(plant, member, learned, times)[0]
    truth = signal(plant, member, true, times)[0]
    for (prefix, part), colour in zip(_parts(ours).items(), (COLOURS[4], COLOURS[2]), strict=False):
        panels[0].plot(times, part, linewidth=2.4, color=colour, label=f"{prefix}learned")
    panels[0].plot(times, np.transpose(list(_parts(truth).values())), **REFERENCE)[0].set_label("true")
    panels[0].set(xlabel="t (s)", ylabel=f"dither S{where}")
    panels[0].legend(loc="lower right", bbox_to_anchor=(1, 0.97), ncols=3, frameon=False)
    for part, colour in zip(_parts(ours - truth).values(), (COLOURS[1], COLOURS[2]), strict=False):
        panels[1].plot(times, part, linewidth=0.9, color=colour)
    panels[1].set(xlabel="t (s)", ylabel="learned − true" + ", interpolated in r" * bool(where))
