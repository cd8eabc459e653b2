"""Theorem 1 line by line, and the printed law (3.20) at the paper's own parameters."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import es
from bench.cases import case_names, load_case
from bench.experiment import Claim, Exhibit, Experiment, Headline, Plot, Scale, Table
from bench.report.series import pack, unpack
from bench.report.style import COLOURS, MARKERS, REFERENCE, new_figure
from bench.theorem import bounds
from bench.theorem.check import FIELDS, GROWTH, fit
from bench.theorem.plot import plot_checks

_KEPT = ["plant", "check", "where", "law", "quantity", "against", "status", "reason", *FIELDS, "seconds"]
_PLANTS = ("diffusion", "rad", "transport", "uniform-delay", "exponential-delay", "wave")
_SLOWEST = "channel"
"""A second plant on a rectangle, which takes a third of the time of all. It is checked only at paper scale."""
_WRONG: dict[str, dict[str, Any]] = {
    "amplitude +5 %": {"amplitude_error": 0.05},
    "phase +0.1 rad": {"phase_error": 0.1},
}
_AVERAGED = 5 - np.sqrt(21)
"""The averaged loop's decay rate at the paper's parameters: the slow root of s² + cs − cKH."""


def _checks(name: str) -> pd.DataFrame:
    found = bounds(load_case(name))
    points = found.points.groupby(["plant", "check"], as_index=False).agg(lambda column: pack(column, 6))
    return found.rows[_KEPT].astype({"plant": str, "check": str}).merge(points).assign(kind="check", plant=name)


def measure(scale: Scale) -> pd.DataFrame:
    linear = tuple(name for name in case_names() if load_case(name).system.linear)
    quick = tuple(name for name in linear if name != _SLOWEST)
    parts = [_checks(name) for name in scale.pick(("diffusion",), quick, linear)]
    for fault, settings in _WRONG.items():
        parts.append(bounds("diffusion", **settings).rows[_KEPT].assign(kind="wrong dither", fault=fault))
    omega = np.geomspace(10, 800, scale.pick(12, 64, 400))
    lines = [_printed_law(plant, omega) for plant in scale.pick(_PLANTS[:1], _PLANTS, _PLANTS)]
    return pd.concat([*parts, pd.DataFrame(lines), pd.DataFrame([_printed_orders()])], ignore_index=True)


def _printed_law(plant: str, omega: np.ndarray) -> dict[str, Any]:
    """The orbit of (3.20) at the paper's parameters and along ω, and a run from the optimum itself."""
    orbit = es.orbits(plant, {"omega": omega}, law="paper").figures
    run = es.seek(plant, {"Theta_0": [0, 2]}, law="paper").verdicts.status
    default = es.orbits(plant).figures["floquet"][0]
    facts = {"floquet": orbit["floquet"][0], "default_floquet": default, "from_zero": run[0], "from_optimum": run[1]}
    return {"kind": "printed", "plant": plant, "x": pack(omega), "y": pack(orbit["decay_rate"]), **facts}


def _printed_orders() -> dict[str, Any]:
    """(4.2) to (4.4) under (3.20) itself on diffusion, where it is stable, and the lowest ω at which it is."""
    a = np.array([0.1, 0.2, 0.4, 0.8])
    omega = np.array([50.0, 100, 200, 400])
    along_a = es.orbits("diffusion", {"a": a, "omega": 400}, law="paper").figures
    along_omega = es.orbits("diffusion", {"omega": omega}, law="paper").figures
    low = 10.0
    high = 50.0
    for _ in range(12):
        middle = (low + high) / 2
        stable = es.orbits("diffusion", {"omega": middle}, law="paper").figures["floquet"][0] < 1
        low, high = (low, middle) if stable else (middle, high)
    return {
        "kind": "orders",
        "Theta_order": fit("a", a, along_a["sup_Theta"]).value,
        "y_order": fit("a", a, along_a["sup_y"]).value,
        "theta_growth": fit(GROWTH, np.sqrt(omega / 2), along_omega["sup_theta"]).value,
        "largest_floquet": max(along_a["floquet"].max(), along_omega["floquet"].max()),
        "stable_from": high,
    }


def present(rows: pd.DataFrame) -> Iterator[Exhibit]:
    checks, printed, wrong = (rows[rows["kind"] == kind] for kind in ("check", "printed", "wrong dither"))
    for plant, own in checks.groupby("plant", sort=False):
        if plant in ("diffusion", "transport"):
            series = [pd.DataFrame({"check": r.check, "x": unpack(r.x), "y": unpack(r.y)}) for r in own.itertuples()]
            caption = f"`espinn bounds {plant}`. Each point is a stable periodic orbit; docs/bounds.md has the sweeps."
            yield Plot(f"bounds_{plant}", caption, plot_checks(own, pd.concat(series)))
    slopes = checks.assign(cell=[_cell(row) for row in checks.itertuples()])
    table = slopes.pivot(index="check", columns="plant", values="cell").reindex(slopes["check"].unique())
    yield Table(
        "bounds",
        "Every check of `espinn bounds`: the slope with its 95 % interval, or the value, and how it stands to the "
        "paper's bound. The theorem is stated for diffusion; the other plants show how far it carries.",
        table.rename_axis(columns=None),
    )
    caught = wrong[wrong["status"] != "ok"].groupby("fault")["check"].agg(", ".join)
    yield Table(
        "bounds_wrong_dither",
        "The checks on diffusion that a wrong dither fails. The slopes of Θ, y and θ are not among them.",
        caught.rename("checks that fail").rename_axis("dither").to_frame(),
    )
    yield Plot(
        "printed_law",
        "The decay rate −ln|μ|/Π of the printed law's periodic orbit, from its largest Floquet multiplier μ, at the "
        "paper's other parameters. Below zero the orbit is unstable. Behind a pure delay, stability depends on the "
        "phase of 2ωD, so it comes and goes.",
        _draw(printed),
    )
    names = {"floquet": "multiplier", "from_zero": "run from 0", "from_optimum": "run from Θ*"}
    names["default_floquet"] = "multiplier, default law"
    yield Table(
        "printed_law",
        "The printed law (3.20) at the paper's parameters with the exact dither: its largest Floquet multiplier per "
        "period, which must be below 1, and how runs end.",
        printed.set_index("plant")[list(names)].rename(columns=names),
    )
    yield from _claims(
        checks[checks["plant"] == "diffusion"].set_index("check"), printed, rows[rows["kind"] == "orders"]
    )
    seconds = checks.loc[checks["plant"] == "diffusion", "seconds"].sum()
    passed = (checks["status"] == "ok").sum()
    yield Headline(
        "Checking Theorem 1 on diffusion",
        f"{seconds:.2g} s",
        "under 30 s",
        bool(seconds < 30 and passed == len(checks)),
        f"Warm work of all its checks, without start-up or the plot. On {checks['plant'].nunique()} linear plants, "
        f"{passed} of {len(checks)} checks find the slope that theory gives. That is not always the paper's: "
        "see the scorecard.",
    )


def _cell(row: Any) -> str:
    found = f"{round(row.slope, 3) + 0.0:.3f} ± {row.slope_high - row.slope:.3f}"
    found = found if np.isfinite(row.slope) else f"{row.value:.2g}"
    return f"{found}, {row.verdict}" + ("" if row.status == "ok" else " (failed)")


def _claims(checks: pd.DataFrame, printed: pd.DataFrame, orders: pd.DataFrame) -> Iterator[Claim]:
    order = orders.iloc[0]
    slope = checks["slope"]
    words: dict[str, Any] = {"tight": "holds", "holds with room": "holds with room"}
    unstable = printed["floquet"] > 1
    yield Claim(
        "(3.20)",
        "the law converges at H = −2, y* = 5, ω = 10, a = 0.2, c = 10, K = 0.2",
        f"unstable on {unstable.sum()} of {len(printed)} plants; the largest multiplier on diffusion is "
        f"{printed['floquet'].iloc[0]:.1f}, and a run from the optimum ends as {printed['from_optimum'].iloc[0]}",
        "does not hold" if unstable.any() else "holds",
    )
    yield Claim(
        "Theorem 1",
        "for ω large enough, the loop has an exponentially stable periodic solution",
        f"on diffusion the orbit is locally stable from ω = {order['stable_from']:.1f}, which the paper's ω = 10 is "
        f"below; its decay rate is {unpack(printed['y'].iloc[0])[-1]:.3f}/s at ω = 800, against "
        f"{_AVERAGED:.3f}/s for the averaged loop",
        "holds" if order["largest_floquet"] < 1 else "does not hold",
    )
    for name, term in (("U", "|u(D, t)|"), ("vartheta", "|ϑ|"), ("u", "‖u‖"), ("u_x", "‖∂u/∂x‖")):
        row = checks.loc[f"{name}-vs-omega"]
        measured = f"slope {row['slope']:.2f} ± {row['slope_high'] - row['slope']:.2f} against ω, under (3.20)"
        yield Claim("(4.1)", f"{term} is O(1/ω)", measured, words.get(row["verdict"], "does not hold"))
    for where, claimed, name, printed_slope, against in (
        ("(4.2)", "|θ − Θ*| is O(a exp(D√(ω/2)) + 1/ω)", "theta-vs-omega", "theta_growth", "√(ω/2), with D = 1"),
        ("(4.3)", "|Θ − Θ*| is O(a + 1/ω)", "Theta-vs-a", "Theta_order", "ln a"),
        ("(4.4)", "|y − y*| is O(a² + 1/ω²)", "y-vs-a", "y_order", "ln a"),
    ):
        row = checks.loc[name]
        agree = row["verdict"] == "tight" and abs(order[printed_slope] - row["claimed"]) <= row["within"]
        measured = f"its logarithm has slope {order[printed_slope]:.3f} under (3.20), and {slope[name]:.3f} under the "
        yield Claim(where, claimed, f"{measured}default law, against {against}", "holds" if agree else "does not hold")


def _draw(printed: pd.DataFrame) -> Figure:
    figure, axes = new_figure(1, 2, height=2.8, sharey=True)
    for i, row in enumerate(printed.itertuples()):
        style = {"color": COLOURS[i], "marker": MARKERS[i], "markersize": 3, "linestyle": ""}
        axes[0, int(row.plant in ("transport", "wave"))].semilogx(
            unpack(row.x), unpack(row.y), label=row.plant, **style
        )
    for panel, title in zip(axes[0], ("plants that damp the dither", "pure delays"), strict=True):
        panel.axhline(_AVERAGED, label="averaged loop" if panel is axes[0, 1] else None, **REFERENCE)
        panel.axhline(0, color="black", linewidth=0.6)
        panel.set_yscale("symlog", linthresh=0.1, linscale=0.6)
        panel.set(xlabel="ω (rad/s)", xscale="log", xlim=(9, 900), ylim=(-30, 1), title=title)
    axes[0, 0].set_ylabel("decay rate (1/s)")
    figure.legend(loc="outside upper center", ncols=7, frameon=False)
    return figure


EXPERIMENT = Experiment("Theorem 1 and the printed law", 40, measure, present)
