"""What each law is for, measured; and what a law of one's own costs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import es
from bench.cases import sobol
from bench.experiment import Exhibit, Experiment, Headline, Scale, Table, timed
from bench.theorem.box import BOX, HELD_OUT_BOX, HELD_OUT_PLANTS, PLANTS, box, held_out_box

_OWN = {
    "a Smith predictor with a smooth rate limit": """
        use default
        param speed = 0.5 > 0
        lead = Z - delay(Z, T)
        v = speed*a*omega*u/sqrt((speed*a*omega)^2 + u^2)
        """,
    "an integrator behind a washout": """
        param K = 0.2 > 0
        w = y - eta; eta' = omega/4*w from y
        Z' = sense*K*mean(2/a*sin(omega*t)*w) from Theta_0
        theta = Z/g0 + plan(a, omega)
        """,
}
_WRONG_DELAYS = (
    "modelled delays from 1 to 6 s with the true one within ±30 %, ω from 5 to 20, a from 0.1 to 0.4, K from 0.05 to "
    "0.2, |H| from 1 to 4 and starts within 4 of the optimum, for 300 s"
)

Row = dict[str, Any]


def _on_the_design_box(plant: str, count: int) -> Row:
    converged = es.seek(plant, box(count)).verdicts.ok.sum()
    return {"part": "design", "plant": plant, "law": "default", "loops": count, "converged": converged}


def _on_the_held_out_box(plant: str, count: int) -> Row:
    """Every loop that is not `ok` counts against the law, also one that is refused or not resolved."""
    statuses = es.seek(plant, held_out_box(es.seek(plant).values, count)).verdicts.status
    failures = Counter(statuses[statuses != "ok"])
    return {
        "part": "held out",
        "plant": plant,
        "law": "default",
        "loops": count,
        "converged": count - failures.total(),
        "failures": ", ".join(f"{number} {status}" for status, number in failures.most_common()),
    }


def _at_any_curvature(plant: str) -> Row:
    loops = es.seek(plant, {"H": np.outer([-1, 1], np.geomspace(1e-4, 1e4, 17)).ravel()}, law="newton")
    times = np.where(loops.verdicts.ok, loops.figures["settling_time"], np.inf)
    return {"part": "curvature", "plant": plant, "law": "newton", "least": times.min(), "most": times.max()}


def _with_wrong_delays(law: str, count: int) -> Row:
    unit = sobol(count, 7, seed=31)
    model = 1 + 5 * unit[0]
    factor = 0.7 + 0.6 * unit[1]
    given = {"D": model * factor, "D_error": 1 / factor - 1, "omega": 5 * 4 ** unit[2], "a": 0.1 * 4 ** unit[3]}
    given |= {"K": 0.05 * 4 ** unit[4], "H": -(4 ** unit[5]), "Theta_0": 8 * unit[6] - 2, "horizon": 300}
    converged = es.seek("transport", given, law=law).verdicts.ok.sum()
    return {"part": "delays", "plant": "transport", "law": law, "loops": count, "converged": converged}


def _fading(plant: str, lam: float) -> Row:
    """The rates between λt = 6 and 12, in multiples of λ."""
    period = 2 * np.pi / 10
    ends = np.round(np.array([6, 12]) / lam / period) * period
    figures = es.seek(plant, {"lam": lam, "omega": 10, "horizon": ends}, law="unbiased").figures
    rates = {name: -np.diff(np.log(figures[name]))[0] / np.diff(ends)[0] / lam for name in ("sup_Theta", "sup_y")}
    return {"part": "fading", "plant": plant, "law": "unbiased", "lam": lam, **rates}


def _speed(plant: str, law: es.Law, count: int) -> Row:
    """The gains are low enough for a law that does not compensate the plant's lag."""
    unit = sobol(count, 3, seed=0)
    given = {"omega": 7 + 5 * unit[0], "K": 0.04 + 0.02 * unit[1], "Theta_0": 1 + 2 * unit[2] * (unit[2] - 1)}
    loops, timing = timed(partial(es.seek, plant, given, law=law))
    found = {"loops": count, "converged": loops.verdicts.ok.sum(), **vars(timing)}
    return {"part": "speed", "plant": plant, "law": law.name, **found}


def measure(scale: Scale) -> pd.DataFrame:
    plants = scale.pick(("transport",), ("diffusion", "transport"), ("diffusion", "transport"))
    rows = [_on_the_design_box(plant, scale.pick(16, 128, 1024)) for plant in scale.pick(plants, PLANTS, PLANTS)]
    held_out = scale.pick(("delay-diffusion",), HELD_OUT_PLANTS, HELD_OUT_PLANTS)
    rows += [_on_the_held_out_box(plant, scale.pick(4, 64, 1024)) for plant in held_out]
    rows += map(_at_any_curvature, plants)
    rows += [_with_wrong_delays(law, scale.pick(16, 1024, 2**14)) for law in ("default", "phase")]
    rows += [_fading(plant, lam) for plant in plants for lam in (0.02, 0.05, 0.08)]
    own = [es.Law(text, name) for name, text in _OWN.items()]
    laws = (es.LAWS["default"], *scale.pick(own[:1], own, own))
    rows += [_speed(plant, law, scale.pick(64, 4096, 2**15)) for plant in plants for law in laws]
    return pd.DataFrame(rows)


def present(rows: pd.DataFrame) -> Iterator[Exhibit]:
    design, held_out, curvature, delays, fading, speed = (
        rows[rows["part"] == part] for part in ("design", "held out", "curvature", "delays", "fading", "speed")
    )
    yield from _present_boxes(design, held_out)
    spread = (curvature["most"] / curvature["least"]).max() - 1
    yield Headline(
        "Change of `newton`'s settling time for |H| from 1e-4 to 1e4",
        f"{spread:.0%}",
        "within 20 %",
        bool(spread <= 0.2),
        "Maxima and minima at the paper's parameters, which settle in "
        + " and ".join(f"{row.most:.3g} s on {row.plant}" for row in curvature.itertuples())
        + ".",
    )
    share = delays.set_index("law").eval("converged / loops")
    yield Headline(
        "Loops that converge under `phase` with the delay wrong by up to ±30 %",
        f"{share['phase']:.1%}, against {share['default']:.0%} under the default law",
        "at least 99 %",
        bool(share["phase"] >= 0.99),
        f"Transport: {delays['loops'].iloc[0]:,.0f} Sobol points of {_WRONG_DELAYS}.",
    )
    rates = fading[["sup_Theta", "sup_y"]]
    yield Headline(
        "Rates at which `unbiased` brings Θ and y to the optimum",
        " and ".join(f"{rates[name].min():.2f}λ to {rates[name].max():.2f}λ" for name in rates),
        "λ and 2λ",
        bool(np.allclose(rates, [1, 2], rtol=0.03)),
        f"From λt = 6 to 12, for λ from {fading['lam'].min():g} to {fading['lam'].max():g}, on "
        f"{' and '.join(fading['plant'].unique())} at the paper's parameters.",
    )
    yield from _present_speed(speed)


def _present_boxes(design: pd.DataFrame, held_out: pd.DataFrame) -> Iterator[Exhibit]:
    def count(rows: pd.DataFrame) -> str:
        return f"{rows['converged'].sum():.0f} of {rows['loops'].sum():.0f}"

    def method(rows: pd.DataFrame, ranges: str) -> str:
        return f"On each of {', '.join(rows['plant'])}: {rows['loops'].iloc[0]:.0f} Sobol points of {ranges}."

    def all_converge(rows: pd.DataFrame) -> bool:
        return bool(rows["converged"].sum() == rows["loops"].sum())

    yield Headline(
        "Loops that converge under the default law, on the box on which it was chosen",
        count(design),
        "all",
        all_converge(design),
        method(design, BOX),
    )
    worst = held_out.nsmallest(1, "converged")
    outcome = count(held_out)
    if not all_converge(held_out):
        outcome += f"; at worst {count(worst)}, on {worst['plant'].iloc[0]}"
    held_out_method = f"{method(held_out, HELD_OUT_BOX)} The box was fixed before any of its loops was run."
    yield Headline(
        "Loops that converge under the default law, on a held-out box",
        outcome,
        "all",
        all_converge(held_out),
        held_out_method,
    )
    table = held_out[["plant", "loops", "converged", "failures"]].astype({"loops": int, "converged": int})
    yield Table("held_out", f"The default law on plants that it was not chosen on. {held_out_method}", table)


def _present_speed(rows: pd.DataFrame) -> Iterator[Exhibit]:
    method = (
        f"A warm `es.seek` of {rows['loops'].iloc[0]:,.0f} loops for 120 s at the default tolerance, with ω from 7 to "
        "12 and K from 0.04 to 0.06, dithers, error estimates and verdicts included."
    )
    default = rows[rows["law"] == "default"].set_index("plant")["seconds"]
    cost = rows["seconds"] / rows["plant"].map(default)
    table = {
        "converged (%)": 100 * rows["converged"] / rows["loops"],
        "loops per second": rows["loops"] / rows["seconds"],
        "time over the default law's": cost,
    }
    yield Table(
        "own_laws", f"Two laws of one's own beside the default. {method}", rows[["plant", "law"]].assign(**table)
    )
    worst = cost[rows["law"] != "default"].max()
    yield Headline(
        "Time of a user's law over the default's",
        f"{worst:.2g}×",
        "at most 2×",
        bool(worst <= 2),
        f"The worst. {method}",
    )


EXPERIMENT = Experiment("What the laws promise", 42, measure, present, edition=2)
