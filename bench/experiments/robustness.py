"""What the loop makes of sensor noise, a wrong model and a wrong dither."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import es
import solvers
from bench.experiment import Exhibit, Experiment, Plot, Scale, Table
from bench.report.series import pack, unpack
from bench.report.style import COLOURS, MARKERS, REFERENCE, new_figure
from bench.theorem.box import BOX, PLANTS, box
from solvers import Array, Dither

_NO_OFFSET = es.Law("use default; lead = Z - out", name="no offset estimate")
_CASES: dict[str, dict[str, float]] = {
    "exact": {},
    "noise 0.01": {"noise": 0.01},
    "gain −20 %, offset +0.3": {"gain_error": -0.2, "input_offset": 0.3},
    "gain +20 %, offset −0.3": {"gain_error": 0.2, "input_offset": -0.3},
    "D −5 %": {"D_error": -0.05},
    "D +5 %": {"D_error": 0.05},
}
_FAULTS = ("amplitude", "phase", "mean", "second harmonic")
_PANELS = {
    "noise": ("standard deviation of the noise on y", "RMS of the last period's mean error"),
    "gain_error": ("relative error of the model's DC gain", "mean of Θ − Θ*"),
    "D_error": ("relative error of the model's D", "decay rate (1/s)"),
}


def measure(scale: Scale) -> pd.DataFrame:
    plants = scale.pick(PLANTS[:1], PLANTS, PLANTS)
    given = box(scale.pick(8, 64, 1024))
    given["seed"] = np.arange(len(given["a"]))
    lines = [_over_box(plant, case, given) for plant, case in product(plants, _CASES)]
    for plant in plants:
        lines += _along_errors(plant, scale.pick(4, 32, 256), scale.pick(5, 41, 161))
    lines += [_dither_error(fault, omega) for fault, omega in product(_FAULTS, (10, 100))]
    return pd.DataFrame(lines)


def _over_box(plant: str, case: str, given: dict[str, Array]) -> dict[str, Any]:
    loops = es.seek(plant, given | _CASES[case])
    ok = loops.verdicts.ok
    found = pd.DataFrame(loops.figures)[ok]
    figures = {"settling": found["settling_time"].median(), "bias": (found["mean_Theta"] - 2).abs().median()}
    return {"kind": "box", "plant": plant, "case": case, "loops": len(ok), "converged": ok.sum(), **figures}


def _along_errors(plant: str, seeds: int, count: int) -> Iterator[dict[str, Any]]:
    def curve(kind: str, x: Array, y: Array, case: str = "default") -> dict[str, Any]:
        return {"kind": kind, "plant": plant, "case": case, "x": pack(x), "y": pack(y)}

    noise = np.geomspace(1e-4, 1, 9)
    loops = es.seek(plant, {"noise": noise.repeat(seeds), "seed": np.tile(np.arange(seeds), len(noise))})
    yield curve("noise", noise, np.sqrt(((loops.figures["mean_Theta"] - 2) ** 2).reshape(-1, seeds).mean(axis=1)))
    gain = np.linspace(-0.3, 0.3, 13)
    for law in (es.LAWS["default"], _NO_OFFSET):
        orbit = es.orbits(plant, {"gain_error": gain}, law=law).figures
        yield curve("gain_error", gain, np.where(orbit["floquet"] < 1, orbit["mean_Theta"] - 2, np.nan), law.name)
    length = np.linspace(-0.1, 0.1, count)
    yield curve("D_error", length, es.orbits(plant, {"D_error": length}).figures["decay_rate"])


def _dither_error(fault: str, omega: float) -> dict[str, Any]:
    """The orbit on diffusion when the dither is off by δ times its amplitude, in one way."""
    delta = np.geomspace(1e-8, 1e-2, 7)
    true = solvers.plan("diffusion", {"omega": omega}).dither.harmonics[0, 0, 1]
    phases = np.exp(2j * np.pi * np.arange(16) / 16) if fault == "second harmonic" else np.ones(1)
    error = np.outer(delta, phases).ravel()
    harmonics = np.zeros((len(error), 1, 3), complex)
    harmonics[:, 0, 1] = true * {"amplitude": 1 + error, "phase": np.exp(1j * error)}.get(fault, 1)
    harmonics[:, 0, 0] = abs(true) * error * (fault == "mean")
    harmonics[:, 0, 2] = abs(true) * error * (fault == "second harmonic")
    given = {"omega": np.full(len(error), omega)}
    curves = {}
    for name, law in (("y", es.LAWS["default"]), ("y_no_offset", _NO_OFFSET)):
        orbit = es.orbits("diffusion", given, dither=Dither(given["omega"], harmonics), law=law).figures
        worst = np.where(orbit["floquet"] < 1, orbit["sup_vartheta"], np.nan).reshape(len(delta), -1).max(axis=1)
        curves[name] = pack(worst)
    return {"kind": "dither", "case": fault, "omega": omega, "x": pack(delta), **curves}


def present(rows: pd.DataFrame) -> Iterator[Exhibit]:
    yield Plot(
        "robustness",
        "The default law at the paper's parameters. Noise takes 64 independent values a period, with one seed per "
        "loop. The other panels show periodic orbits; a wrong D also turns the dither's phase, by ω ΔD behind a pure "
        "delay, and the loop is unstable below zero.",
        _draw_errors(rows),
    )
    cases = rows[rows["kind"] == "box"]
    table = {"converged (%)": 100 * cases["converged"] / cases["loops"], "settling (s)": cases["settling"]}
    yield Table(
        "robustness",
        f"The default law with noise or a wrong model, over {cases['loops'].iloc[0]:.0f} Sobol points of {BOX}. "
        "Settling time and the last period's mean error are medians over the loops that converged.",
        cases[["plant", "case"]].assign(**table, **{"mean error": cases["bias"]}),
    )
    faults = rows[rows["kind"] == "dither"]
    yield Plot(
        "dither_error",
        "How an error of δ times the dither's amplitude carries into the loop on diffusion, from the periodic orbit; "
        "the second harmonic is at its worst phase. A missing point has no stable orbit. The offset estimate "
        "rejects an error of the mean, which is otherwise the costly one, since the dither's "
        "amplitude grows as exp(√(ω/2)).",
        _draw_faults(faults),
    )
    at = {name: faults[name].map(lambda text: unpack(text)[-2]) for name in ("y", "y_no_offset")}
    yield Table(
        "dither_error",
        "sup |Θ − a sin ωt − Θ*| on diffusion when the dither is off by 0.001 of its amplitude.",
        pd.DataFrame({"error of": faults["case"], "ω": faults["omega"], "default law": at["y"]}).assign(
            **{"without the offset estimate": at["y_no_offset"]}
        ),
    )


def _draw_errors(rows: pd.DataFrame) -> Figure:
    figure, axes = new_figure(1, 3, height=2.8)
    for panel, (kind, (across, up)) in zip(axes[0], _PANELS.items(), strict=True):
        for row in rows[rows["kind"] == kind].itertuples():
            i = PLANTS.index(row.plant)
            x = unpack(row.x)
            y = unpack(row.y)
            style = {"color": COLOURS[i], "marker": MARKERS[i], "markersize": 3, "linewidth": 0.9}
            if row.case == "default":
                panel.plot(x, y, label=row.plant if kind == "noise" else None, markevery=-(-len(x) // 13), **style)
            elif i == 0:
                panel.plot(x, y, label="without the offset estimate", **REFERENCE)
        panel.set(xlabel=across, ylabel=up)
    axes[0, 0].set(xscale="log", yscale="log")
    axes[0, 2].axhline(0, color="black", linewidth=0.6)
    figure.legend(loc="outside upper center", ncols=6, frameon=False)
    return figure


def _draw_faults(rows: pd.DataFrame) -> Figure:
    figure, axes = new_figure(1, 2, height=2.8, sharey=True)
    for panel, (omega, own) in zip(axes[0], rows.groupby("omega"), strict=True):
        curves = [(row.case, row.x, row.y) for row in own.itertuples()]
        curves += [("mean, no offset estimate", r.x, r.y_no_offset) for r in own.itertuples() if r.case == "mean"]
        for i, (label, x, y) in enumerate(curves):
            style = {"color": COLOURS[i], "marker": MARKERS[i], "markersize": 7 - i, "linewidth": 0.9}
            panel.loglog(unpack(x), np.maximum(unpack(y), 1e-15), label=label, fillstyle="none", **style)
        panel.set(xlabel="δ", title=f"ω = {omega:g}")
    axes[0, 0].set_ylabel("sup |ϑ|")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False)
    return figure


EXPERIMENT = Experiment("Noise, a wrong model and a wrong dither", 43, measure, present)
