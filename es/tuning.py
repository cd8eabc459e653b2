"""The loop's settings where the user leaves them out.

With the plant's lag τ, T = τ + π/ω, the scale L of the search and the map's curvature H:

    a = L/20,   K = 1/(T|H|),   c = ω,   horizon = 60 T + 8 L/(aω)

The second term of the horizon is four times the journey at the rate limit.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from es.model import inner_loop_asked
from es.objective import Objective
from es.settings import model_values
from solvers.parameters import Array, Parameter, Values, take
from solvers.plant.description import Plant
from solvers.settings import is_open, with_choices
from solvers.tuning import SEARCH_PER_AMPLITUDE, pace, search_scale

CHOSEN = ("omega", "a", "K", "c", "horizon")


def tuned(
    plant: Plant, parameters: Sequence[Parameter], values: Values, objective: Objective, valid: Array
) -> dict[str, Array]:
    """The batch with what is open of `CHOSEN`, and all that follows from those, filled in for the `valid` members."""
    choices = {key: np.full(len(valid), np.nan) for key in CHOSEN if is_open(values[key])}
    if choices and valid.any():
        found = _choose(plant, take(values, valid), objective)
        for key, column in choices.items():
            column[valid] = found[key]
    return with_choices(parameters, values, choices)


def _choose(plant: Plant, values: Values, objective: Objective) -> Values:
    start = values["Theta_0"]
    optimum = objective.optimum(values, start)["Theta_star"]
    optimum = np.where(np.isnan(optimum), start, optimum)
    search = search_scale(start, optimum)
    way = np.stack([start, optimum], axis=1)
    found = pace(plant, model_values(plant, values), way, inner_loop_asked(values))
    values = with_choices((), values, {"omega": found.omega, "a": search / SEARCH_PER_AMPLITUDE})

    omega = values["omega"]
    lag = np.where(np.isnan(values.get("tau", np.nan)), found.lag, values.get("tau", np.nan)) + np.pi / omega
    with np.errstate(all="ignore"):
        curvature = objective.curvature(values)
        curvature = np.where((curvature > 0) & (curvature < np.inf), curvature, 1 / search**2)
        values = with_choices((), values, {"K": 1 / (lag * curvature), "c": omega})
        # A gain of the user's own may be slower than the one that would be chosen.
        settling = np.clip(1 / (values["K"] * curvature), lag, 10 * lag)
        return with_choices((), values, {"horizon": 60 * settling + 8 * search / (values["a"] * omega)})
