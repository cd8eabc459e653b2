"""Time against error of the forward solvers on every plant, beside SciPy, Diffrax and py-pde at their best."""

from __future__ import annotations

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from bench.experiment import Exhibit, Experiment, Headline, Plot, Table
from bench.forward_race import (
    BANDED,
    EXPONENTIAL,
    FD4,
    FORMULA,
    MOL,
    OURS,
    PEERS,
    RECTANGLE,
    SOLVERS,
    STIFF,
    TARGET,
    measure,
)
from bench.report.style import COLOURS, MARKERS, new_figure

_CASE = (
    "The dither drives the plant from its periodic solution for 100 radians (10 s at ω = 10), with 1,001 output times."
)
_FAIRNESS = (
    "All are warm, on one thread, and are handed the dither and the initial state. Ours is a whole `solvers.solve` "
    "call that is told only the tolerance, and pays for choosing its resolution and estimating its error. A peer "
    "gets its matrices built in advance, and the coarsest grid and loosest tolerance that meet the error. A linear "
    "system or model is handed to it in modes, with any delay as a shift of phase. Both sides get a large model "
    "already reduced."
)
_FORMULAS = (
    "On a delay line or a string `mol` solves no PDE: it evaluates the exact delay formula, or its integral. "
    "That is no solver's speed-up, so no gain is counted there."
)


def present(rows: pd.DataFrame) -> Iterator[Exhibit]:
    precision = rows[rows["study"] == "precision"]
    schemes = precision.groupby("plant")["scheme"].first()
    times = _milliseconds(precision)
    gains = times[list(PEERS)].min(axis=1) / times[MOL]
    # Where `mol` is not ok, its gain is 0.
    gains = gains.where(times[MOL].notna(), 0.0).unstack("target")
    usual = times.xs(TARGET, level="target")
    growth = _growth_ratios(rows[rows["study"] != "precision"])

    method = f"{_CASE} Error {TARGET:g}. {_FAIRNESS} {_FORMULAS}"
    yield _mol_headline("Linear plants", gains[schemes == EXPONENTIAL], usual, 3, method)
    yield _mol_headline("Nonlinear plants and moving boundaries", gains[schemes == STIFF], usual, 3, method)
    yield _mol_headline(
        "Rectangles",
        gains[schemes == RECTANGLE],
        usual,
        3,
        "The same case, with neither side reduced. The peer steps a Galerkin model on Legendre polynomials, and a "
        "linear plant in modes. On a linear plant `mol` takes the answer to the sines from the frequency response, "
        "and steps only the transient. This case has none, so the gain there is not one of time stepping.",
    )
    yield _fd_headline(usual)
    yield Headline(
        "Cost of a forward solve at ten times the horizon, and ten times the batch",
        f"at most {growth['horizon'].max():.1f}× and {growth['batch'].max():.1f}×",
        "linear: at most 13×, which allows for noise",
        bool(growth.max(axis=None) <= 13),
        f"The largest ratio over `mol` and `fd` on {', '.join(growth.index.unique('plant'))}; output times grow with "
        "the horizon.",
    )
    speed = usual.dropna(axis=1, how="all").rename_axis(columns=None)
    speed.insert(0, "scheme of mol", schemes)
    speed["gain of mol"] = gains[TARGET].where(schemes != FORMULA)
    yield Table(
        "forward_speed",
        f"Milliseconds to an error of {TARGET:g}. {_CASE} {_FAIRNESS} {_FORMULAS} A blank is a solver that cannot "
        "reach the error or express the plant or, below paper scale, a peer that is left out where it is several "
        "times slower than `odeint`. `solve_ivp` is the better of LSODA and, for waves and delays, DOP853; "
        "Diffrax uses Tsit5.",
        speed.reset_index(),
    )
    caption = f"Time against the largest error of Θ. {_CASE} {_FAIRNESS} {_FORMULAS} Such plants are marked (formula)."
    yield Plot("work_precision", caption, _draw(precision))
    shown = ["plant", "solver", "target", "status", "error", "error_estimate", "resolution", "seconds"]
    points = precision.sort_values(["plant", "solver"], kind="stable")
    is_formula = (points["solver"] == MOL) & (points["scheme"] == FORMULA)
    points = points.assign(solver=points["solver"].mask(is_formula, f"{MOL}, {FORMULA}"))
    yield Table(
        "work_precision",
        "The points of the figure. `target` is our tolerance and the error that a peer was tuned to; the resolution "
        "is a number of collocation points, a polynomial degree or a number of cells.",
        points[shown].rename(columns=lambda column: column.replace("_", " ")),
    )
    yield Table(
        "forward_growth",
        "Time at ten times the size over time at the usual size.",
        growth.rename_axis(columns=None).reset_index(),
    )


def _milliseconds(precision: pd.DataFrame) -> pd.DataFrame:
    """A row for each plant and target, and a column for each solver. It is blank where the error was not met."""
    met = (precision["status"] == "ok") & (precision["error"] <= precision["target"])
    timed_rows = precision.assign(ms=1e3 * precision["seconds"].where(met))
    return timed_rows.pivot(index=["plant", "target"], columns="solver", values="ms").reindex(columns=SOLVERS)


def _growth_ratios(rows: pd.DataFrame) -> pd.DataFrame:
    costs = rows.pivot(index=["plant", "solver"], columns=["study", "size"], values="seconds")
    return costs.xs(10, axis=1, level="size") / costs.xs(1, axis=1, level="size")


def _mol_headline(kind: str, gains: pd.DataFrame, times: pd.DataFrame, least: float, method: str) -> Headline:
    """`gains` has a row for each plant of this kind and a column for each error; `times` are those at `TARGET`."""
    usual = gains[TARGET]
    peer = times.loc[usual.idxmin(), list(PEERS)].idxmin()
    measured = _spread(usual, f", against {peer}")
    others = gains.drop(columns=TARGET).stack().dropna()
    if len(reached := others[others > 0]):
        plant, target = reached.idxmin()
        measured += f". At other errors at worst {_factor(reached.min())} ({plant}, {target:g})"
    for plant, target in others.index[others == 0]:
        measured += f"; `mol` does not vouch for {target:g} on {plant}"
    what = f"{kind}: speed of `mol` over the fastest peer's"
    return Headline(what, measured, f"at least {least}× at {TARGET:g}", bool(usual.min() >= least), method)


def _fd_headline(times: pd.DataFrame) -> Headline:
    compared = times.dropna(subset=BANDED)
    gains = (compared[BANDED] / compared[FD4]).fillna(0.0)
    return Headline(
        "Diffusing plants: speed of `fd` over banded LSODA's",
        _spread(gains),
        "at least 10×",
        bool(gains.min() >= 10),
        "The same case. Ours has differences of order 4 and the peer the usual ones of order 2, so the gain is "
        "largely that of the order. `odeint` on a Chebyshev grid beats `fd` on most plants; see the table.",
    )


def _spread(gains: pd.Series, about_the_worst: str = "") -> str:
    """The worst, the median and the best of the plants' gains."""
    return (
        f"at worst {_factor(gains.min())} ({gains.idxmin()}{about_the_worst}); "
        f"of {len(gains)} plants the median is {_factor(gains.median())} and the best {_factor(gains.max())}"
    )


def _factor(gain: float) -> str:
    return f"{gain:.1f}×" if gain >= 1 else f"{gain:.2f}×"


def _draw(rows: pd.DataFrame) -> Figure:
    rows = rows.dropna(subset="seconds")
    plants = sorted(set(rows["plant"]))
    by_formula = set(rows.loc[rows["scheme"] == FORMULA, "plant"])
    columns = min(len(plants), 4)
    figure, axes = new_figure(-(-len(plants) // columns), columns, height=2.3, sharey=True)
    handles = {}
    for panel, plant in zip(axes.flat, plants, strict=False):
        for solver, colour, marker in zip(SOLVERS, COLOURS, MARKERS, strict=True):
            if len(points := rows[(rows["plant"] == plant) & (rows["solver"] == solver)]):
                look = {"color": colour, "marker": marker, "markersize": 4, "linestyle": "-" if solver in OURS else ":"}
                (handles[solver],) = panel.loglog(points["error"].clip(lower=1e-16), 1e3 * points["seconds"], **look)
        panel.set(title=f"{plant} (formula)" if plant in by_formula else plant, xlabel="error of Θ")
        panel.xaxis.set_major_locator(LogLocator(numticks=5))
    for panel in axes[:, 0]:
        panel.set_ylabel("time (ms)")
    for panel in axes.flat[len(plants) :]:
        panel.remove()
    order = [solver for solver in SOLVERS if solver in handles]
    figure.legend([handles[solver] for solver in order], order, loc="outside upper center", ncols=4, frameon=False)
    return figure


EXPERIMENT = Experiment("Forward solvers", 60, measure, present, edition=2)
