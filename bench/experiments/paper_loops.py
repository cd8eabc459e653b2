"""The paper's figures 12 to 16 on our network's dithers, under the default law and the printed one."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import bench
from bench.experiment import Counterpart, Exhibit, Experiment, Plot, Scale, Table
from bench.paper_cases import CASES, ESCAPED, escape_time, loop_figures, loop_settings
from bench.report.series import pack, unpack
from bench.report.style import COLOURS, REFERENCE, new_figure

_SIGNALS = {"theta": "input θ", "Theta": "plant output Θ", "y": "map output y", "H_hat": "Hessian estimate"}
_LEVELS = {"Theta": 2, "y": 5, "H_hat": -2}
_FIELDS = ["plant", "law", "status", "reason", "dither_error", "settling_time", "mean_Theta", "sup_vartheta", "H_hat"]
_SAMPLES = 14


def measure(scale: Scale) -> pd.DataFrame:
    parts = []
    for plant in scale.pick(["diffusion"], list(CASES), list(CASES)):
        case = CASES[plant]
        for law in ("default", "paper"):
            found = bench.run(plant, **loop_settings(plant, law))
            curves = _curves(found, case.seconds_drawn) if law == "default" else _blow_up(found)
            parts.append(found.rows[_FIELDS].assign(**curves))
    return pd.concat(parts, ignore_index=True)


def _curves(found: bench.Result, shown: float) -> dict[str, str | float]:
    """The signals at `_SAMPLES` times a period while they are drawn, and each period's largest |ϑ| to the end."""
    row = found.rows.iloc[0]
    trajectory = found.trajectory
    t = trajectory.t[0]
    period = 2 * np.pi / row["omega"]
    times = np.arange(0, shown, period / _SAMPLES)
    curves = {f"{name}_curve": pack(np.interp(times, t, getattr(trajectory, name)[0])) for name in _SIGNALS}
    error = pd.Series(np.abs(trajectory.Theta[0] - row["a"] * np.sin(row["omega"] * t) - row["Theta_star"]))
    return {"step": times[1], "error_curve": pack(error.groupby(np.ceil(t / period - 1e-9)).max(), 2), **curves}


def _blow_up(found: bench.Result) -> dict[str, str | float]:
    """The controller's estimate, at up to 400 times, until it has escaped."""
    t = found.trajectory.t[0]
    escape = escape_time(found.trajectory)
    last = int(np.searchsorted(t, escape))
    drawn = slice(0, last + 1, last // 400 + 1)
    return {"t_curve": pack(t[drawn]), "Z_curve": pack(found.trajectory.Z[0, drawn]), "escape": escape}


def present(rows: pd.DataFrame) -> Iterator[Exhibit]:
    runs = {plant: own.set_index("law") for plant, own in rows.groupby("plant", sort=False)}
    for plant, laws in runs.items():
        number = CASES[plant].loop_figure
        yield Plot(
            f"paper_figure_{number}_{plant}",
            f"The paper's figure {number} on {CASES[plant].words}, with a learned (`marching`) dither and the paper's "
            "H = −2, Θ* = 2, y* = 5, ω = 10, a = 0.2, c = 10 and K = 0.2. Five panels show the default law, and the "
            "last the printed law (3.20) on the same dither.",
            _draw(laws.loc["default"], laws.loc["paper"]),
        )
    for number, plants in loop_figures().items():
        outcomes = (_outcome(plant, runs[plant]) for plant in plants if plant in runs)
        yield Counterpart(f"Fig. {number}", ". ".join(outcomes))
    table = rows[[name for name in _FIELDS if name != "reason"]]
    yield Table("paper_loops", "The runs of figures 12 to 16. The last three columns are of the last period.", table)


def _outcome(plant: str, laws: pd.DataFrame) -> str:
    def ending(row: pd.Series) -> str:
        if row["status"] == "ok":
            return f"settles in {row['settling_time']:.1f} s"
        return f"passes 1,000 at {row['escape']:.2f} s" if np.isfinite(row["escape"]) else f"ends as {row['status']}"

    return (
        f"{plant}: the default law {ending(laws.loc['default'])}; on the same dither (3.20) {ending(laws.loc['paper'])}"
    )


def _draw(default: pd.Series, printed: pd.Series) -> Figure:
    figure, axes = new_figure(2, 3, height=2.1)
    for panel, (name, label) in zip(axes.flat, _SIGNALS.items(), strict=False):
        curve = unpack(default[f"{name}_curve"])
        panel.plot(default["step"] * np.arange(len(curve)), curve, linewidth=0.7 if len(curve) < 1000 else 0.4)
        panel.set(xlabel="t (s)", ylabel=label)
        if name in _LEVELS:
            panel.axhline(_LEVELS[name], **REFERENCE)
    error = unpack(default["error_curve"])
    axes[1, 1].semilogy(_SAMPLES * default["step"] * np.arange(len(error)), error, linewidth=1.1)
    axes[1, 1].set(xlabel="t (s)", ylabel="sup |ϑ| over each period")
    axes[1, 2].plot(unpack(printed["t_curve"]), unpack(printed["Z_curve"]), color=COLOURS[1], linewidth=1.1)
    axes[1, 2].axhline(_LEVELS["Theta"], **REFERENCE)
    axes[1, 2].set(xlabel="t (s)", ylabel="estimate of Θ* under (3.20)", yscale="symlog", ylim=(-ESCAPED, ESCAPED))
    return figure


EXPERIMENT = Experiment("Our network and law on the paper's figures 12–16", 39, measure, present)
