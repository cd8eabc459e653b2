"""From the paper's plain recipe towards its claimed 1e-3: what each ingredient gains on the planning problem."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

import pinn
from bench.experiment import Exhibit, Experiment, Plot, Scale, Table
from bench.recipe import describe_size, recipe_size, train_grid, true_diffusion_field
from bench.repeats import over_seeds
from bench.report.style import COLOURS, MARKERS, REFERENCE, new_figure

_CLAIMED = 1e-3
_BARE = "PDE and boundary losses"
_RECIPE = "+ initial loss u(x, 0) = u(x, T)"
_SECOND_ORDER = "gauss-newton"
_LADDER: dict[str, dict[str, float]] = {
    _BARE: {"initial_weight": 0},
    _RECIPE: {"initial_weight": 1},
    "+ periodic inputs": {"periodic": 1},
    "+ hard boundary data": {"hard_boundary": 1},
    "+ scaling": {"scaled": 1},
    "+ rate from 1e-2 down to 1e-5": {"learning_rate": 1e-2, "rate_decay": 1e-3},
}
"""Each line keeps the settings of those before it."""

_LEAKS = {"plain, given the true initial state": "initial", "plain, given 200 true values": "data"}


def measure(scale: Scale) -> pd.DataFrame:
    from pinn.methods.adam import informed

    plain: dict[str, ArrayLike] = {**recipe_size(scale), "seed": range(scale.pick(2, 4, 4))}
    runs = {}
    settings = plain
    for label, change in list(_LADDER.items())[: scale.pick(2, None, None)]:
        settings = settings | change
        runs[label] = informed(), settings
    runs[_SECOND_ORDER] = pinn.load_method(_SECOND_ORDER), {"seed": range(scale.pick(2, 8, 64))}
    for label, term in list(_LEAKS.items())[: scale.pick(1, None, None)]:
        runs[label] = informed(**{term: true_diffusion_field}), plain
    return pd.concat(
        [train_grid("diffusion", *run).rows.assign(recipe=label) for label, run in runs.items()], ignore_index=True
    )


def present(rows: pd.DataFrame) -> Iterator[Exhibit]:
    size = describe_size(rows.iloc[0])
    summary = over_seeds(rows, ["recipe"], "raw_error", "error").set_index("recipe")
    error = summary["median error"]
    before = error.shift().where(~error.index.str.startswith("plain"), error[_BARE])
    summary.insert(2, "share of gap (%)", (100 * np.log(before / error) / np.log(error[_BARE] / _CLAIMED)).round() + 0)
    summary.insert(3, "projected", rows.groupby("recipe")["abs_error"].median())
    method = (
        f"Largest error of S on diffusion, whose peak is 0.93. Adam: {size}; each “+” keeps the ingredients above it. "
        "gauss-newton runs at its own defaults. The “given” recipes leak the closed form into a loss."
    )
    if rows["scale"].iloc[0] != Scale.PAPER:
        method += " Short training leaves the plainer recipes near S = 0, so the shares differ at the paper's size."
    yield Plot("recipe_ingredients", method, _draw(rows))
    yield Table(
        "recipe_ingredients",
        f"{method} A line's share is its gain over the line above (for “plain”, over the first line), in decades, as a "
        "part of the way from the first line to 1e-3. “Projected” is the median error once S is cut to its mean and "
        "first harmonic, which is the dither that espinn returns; a seed fails if that misses the method's tolerance.",
        summary.reset_index(),
    )


def _draw(rows: pd.DataFrame) -> Figure:
    figure, axes = new_figure(1, 1, height=3.2)
    panel = axes[0, 0]
    labels = list(rows["recipe"].unique())
    figure.set_figwidth(7.5)
    line = rows["recipe"].map(labels.index)
    for i, (column, words) in enumerate((("raw_error", "the network's own S"), ("abs_error", "projected"))):
        style = {"color": COLOURS[i], "markersize": 4, "alpha": 0.7, "label": words}
        panel.semilogx(rows[column], line + 0.3 * (i - 0.5), MARKERS[i], **style)
    panel.axvline(_CLAIMED, label="claimed", **REFERENCE)
    panel.set_yticks(range(len(labels)), labels)
    panel.invert_yaxis()
    panel.set(xlabel="largest error of S, one mark per seed")
    panel.legend(loc="upper left")
    return figure


EXPERIMENT = Experiment("What the paper's recipe needs", 14, measure, present)
