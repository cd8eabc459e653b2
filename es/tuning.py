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
from solvers.linear.pace import pace
from solvers.parameters import Array, Parameter, Values, take
from solvers.plant.description import Plant
from solvers.settings import is_open, with_choices
from solvers.tuning import SEARCH_PER_AMPLITUDE

CHOSEN = ("omega", "a", "K", "c", "horizon")


def tuned(
    plant: Plant, parameters: Sequence[Parameter], values: Values, objective: Objective, valid: Array
) -> dict[str, Array]:
    """The batch with what is open of `CHOSEN`, and all that follows from those, filled in for the `valid` members."""
    if "maximise" in values and is_open(values["maximise"]) and valid.any():
        # Decided once, so that every part of the batch seeks the same kind of optimum.
        maximise = np.full(len(valid), np.nan)
        maximise[valid] = objective.sense(take(values, valid)) > 0
        values = with_choices((), values, {"maximise": maximise})
    choices = {key: np.full(len(valid), np.nan) for key in CHOSEN if is_open(values[key])}
    if choices and valid.any():
        found = _choose(plant, take(values, valid), objective)
        for key, column in choices.items():
            column[valid] = found[key]
    return with_choices(parameters, values, choices)


def _choose(plant: Plant, values: Values, objective: Objective) -> Values:
    start = values["Theta_0"]
    if is_open(values["a"]):
        values = with_choices((), values, {"a": objective.amplitude(values)})
    expected = objective.optimum(values, start)
    optimum = np.where(np.isnan(expected["Theta_star"]), start, expected["Theta_star"])
    way = np.stack([start, optimum], axis=1)
    found = pace(plant, model_values(plant, values), way, inner_loop_asked(values))
    values = with_choices((), values, {"omega": found.omega})

    omega = values["omega"]
    lag = np.where(np.isnan(values.get("tau", np.nan)), found.lag, values.get("tau", np.nan)) + np.pi / omega
    with np.errstate(all="ignore"):
        curvature = np.abs(expected["H"])
        search = SEARCH_PER_AMPLITUDE * values["a"]
        curvature = np.where((curvature > 0) & (curvature < np.inf), curvature, 1 / search**2)
        values = with_choices((), values, {"K": 1 / (lag * curvature), "c": omega})
        # A gain of the user's own may be slower than the one that would be chosen.
        settling = np.clip(1 / (values["K"] * curvature), lag, 10 * lag)
        journey = np.abs(optimum - start) / (values["a"] * omega)
        return with_choices((), values, {"horizon": 60 * settling + 8 * journey})
