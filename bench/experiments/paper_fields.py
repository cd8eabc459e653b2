"""The paper's figures 3 and 4: numerical and learned fields under a sinusoidal input, and their difference."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

import solvers
from bench.experiment import Claim, Exhibit, Experiment, Plot, Scale, Table
from bench.recipe import OF_ORDER_1E_3, describe_recipe, paper_recipe, verdict_on
from bench.repeats import over_seeds
from bench.report.style import COLOUR_MAP, new_figure
from solvers import Array

_PLANTS: dict[str, dict[str, float]] = {
    "diffusion": {},
    "rad": {},
    "wave": {"c0": 0.0},
    "transport": {"D": 1.0},
    "stefan-prescribed": {"k_b": 0.3},
}
_FIGURES = {3: list(_PLANTS)[:4], 4: list(_PLANTS)[4:]}
_INPUT = {"a": 1.0, "omega": 5.0, "horizon": 2.0}
_TIMES = np.linspace(0, _INPUT["horizon"], 97)
_STORED = np.s_[::2, ::4]
_ACROSS = r"^u\d+$"
"""The columns that hold a field across the domain."""
_SETTING = (
    "The paper gives only a sine at the boundary; the rest is our choice. The input is θ = sin 5t at the actuated end, "
    "the field starts from rest, the length is 1 and t ≤ 2. RAD has ε = b = 1 and λ = 0.2, the Stefan boundary is at "
    "exp(−0.3 t), the wave has no damper, and diffusion stands for the paper's “distributed PDE”."
)


def measure(scale: Scale) -> pd.DataFrame:
    settings: dict[str, ArrayLike] = {**paper_recipe(scale), "seed": [0]}
    from pinn.deep.forward import fit_response

    sine = f"{_INPUT['a']}*sin({_INPUT['omega']}*t)"
    parts = []
    for plant, given in list(_PLANTS.items())[: scale.pick(1, None, None)]:
        true = solvers.solve(plant, given, input=sine, times=_TIMES, keep_field=True)
        assert true.field is not None and true.x is not None and true.field_estimate is not None
        field = true.field[0]
        x = true.x[0]
        learned = fit_response(plant, {**given, **_INPUT, **settings})
        errors = np.array([network(x, _TIMES[:, None]) - field for network in learned.networks])
        scores = {"error": np.abs(errors).max(axis=(1, 2)), "mean_error": np.abs(errors).mean(axis=(1, 2))}
        labels = {"kind": "seed", "plant": plant, "device": learned.device}
        parts.append(pd.DataFrame({**labels, **settings, **scores, "reference_error": true.field_estimate[0]}))
        where = {"plant": plant, "t": _TIMES[_STORED[0]], "length": x[_STORED[0], -1]}
        parts += [_slices(field, kind="numerical", **where), _slices(errors[0], kind="difference", **where)]
    return pd.concat(parts, ignore_index=True)


def _slices(field: Array, **labels: Any) -> pd.DataFrame:
    """A row per time, with the columns u0, u1, … across the domain, to four digits."""
    rounded = np.char.mod("%.4g", field[_STORED]).astype(float)
    return pd.DataFrame(rounded).add_prefix("u").assign(**labels)


def present(rows: pd.DataFrame) -> Iterator[Exhibit]:
    seeds = rows[rows["kind"] == "seed"]
    recipe = describe_recipe(seeds.iloc[0])
    for number, plants in _FIGURES.items():
        caption = f"The paper's figure {number}, by its recipe ({recipe}; seed 0). {_SETTING}"
        if measured := [plant for plant in plants if (seeds["plant"] == plant).any()]:
            yield Plot(f"paper_figure_{number}", caption, _draw(rows, measured))
    summary = over_seeds(seeds, ["plant"], "error", "largest error")
    by_line = seeds.groupby("plant", sort=False)
    summary["median mean error"] = by_line["mean_error"].median().to_numpy()
    summary["reference's own error"] = by_line["reference_error"].max().to_numpy()
    yield Table(
        "paper_fields",
        "Absolute errors of the same fields on 97 × 101 points, against the method of lines. A start from rest sends "
        "a kink along the wave and the transport line, which a smooth network cannot follow.",
        summary,
    )
    lines = summary.set_index("plant")
    largest = lines["median largest error"]
    mean = lines["median mean error"]
    yield Claim(
        "Fig. 3–4",
        "The network solves the five forward problems with errors of order 1e-3.",
        "Mean and largest error: "
        + ", ".join(f"{plant} {mean[plant]:.1e} and {largest[plant]:.1e}" for plant in mean.index),
        verdict_on(rows, [*(mean < OF_ORDER_1E_3), *(largest < OF_ORDER_1E_3)]),
    )


def _draw(rows: pd.DataFrame, plants: list[str]) -> Figure:
    figure, axes = new_figure(len(plants), 3, height=1.9, sharex=True, sharey=True)
    for panels, plant in zip(axes, plants, strict=True):
        of_plant = rows[rows["plant"] == plant]
        slices = of_plant[of_plant["kind"] == "numerical"]
        true = slices.filter(regex=_ACROSS).to_numpy()
        difference = of_plant[of_plant["kind"] == "difference"].filter(regex=_ACROSS).to_numpy()
        x = np.outer(slices["length"], np.linspace(0, 1, true.shape[1]))
        t = np.broadcast_to(slices["t"].to_numpy()[:, None], x.shape)
        shared = {"cmap": COLOUR_MAP, "vmin": true.min(), "vmax": true.max()}
        pictures = [
            (f"{plant}: numerical", true, shared),
            ("PINN", true + difference, shared),
            ("absolute error", np.abs(difference), {"cmap": "magma", "vmin": 0}),
        ]
        for panel, (title, picture, style) in zip(panels, pictures, strict=True):
            panel.grid(visible=False)
            bar = figure.colorbar(panel.pcolormesh(t, x, picture, shading="gouraud", **style), ax=panel)
            bar.ax.tick_params(labelsize=7)
            panel.set(title=title)
        panels[0].set(ylabel="x")
    for panel in axes[-1]:
        panel.set(xlabel="t (s)")
    return figure


EXPERIMENT = Experiment("Forward problems, the paper's figures 3 and 4", 13, measure, present, edition=2)
