"""The loop's settings where the user leaves them out.

With the plant's lag τ, T = τ + π/ω, the scale L of the search and the map's curvature H:

    a = L/20,   horizon = 60 T + 8 L/(aω)

The law states the rules for its own, such as K = 1/(T|H|) and c = ω. The second term of the horizon is four times the
journey at the default rate limit.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from es.laws import Law
from es.laws.algebra import evaluate
from es.laws.structure import structure_of
from es.model import inner_loop_asked
from es.objective import Objective
from es.settings import is_chosen, model_values
from solvers.linear.pace import pace
from solvers.parameters import Array, Parameter, Values, take
from solvers.plant.description import Plant
from solvers.settings import is_open, with_choices
from solvers.tuning import SEARCH_PER_AMPLITUDE


def chosen_keys(law: Law) -> tuple[str, ...]:
    """The settings that are chosen where they are open."""
    return ("omega", "a", *(setting.name for setting in law.equations().settings if is_chosen(setting)), "horizon")


def tuned(
    plant: Plant, parameters: Sequence[Parameter], values: Values, law: Law, objective: Objective, valid: Array
) -> dict[str, Array]:
    """The batch with what is open of `chosen_keys`, and all that follows from those, filled in for `valid` members."""
    if plant.input_count > 1:
        from es.several import tuning as several

        return several.tuned(plant, parameters, values, law, objective, valid)
    if "maximise" in values and is_open(values["maximise"]) and valid.any():
        # Decided once, so that every part of the batch seeks the same kind of optimum.
        maximise = np.full(len(valid), np.nan)
        maximise[valid] = objective.sense(take(values, valid)) > 0
        values = with_choices((), values, {"maximise": maximise})
    choices = {key: np.full(len(valid), np.nan) for key in chosen_keys(law) if is_open(values[key])}
    if choices and valid.any():
        found = _choose(plant, take(values, valid), law, objective)
        for key, column in choices.items():
            column[valid] = found[key]
    return with_choices(parameters, values, choices)


def _choose(plant: Plant, values: Values, law: Law, objective: Objective) -> Values:
    start = values["Theta_0"]
    if is_open(values["a"]):
        values = with_choices((), values, {"a": objective.amplitude(values)})
    expected = objective.optimum(values, start)
    optimum = np.where(np.isnan(expected["Theta_star"]), start, expected["Theta_star"])
    way = np.stack([start, optimum], axis=1)
    plant_pace = pace(plant, model_values(plant, values), way, inner_loop_asked(values))
    values = with_choices((), values, {"omega": plant_pace.omega})

    omega = values["omega"]
    given_tau = values.get("tau", np.nan)
    tau = np.where(np.isnan(given_tau), plant_pace.lag, given_tau)
    lag = tau + np.pi / omega
    structure = structure_of(law)
    with np.errstate(all="ignore"):
        curvature = np.abs(expected["H"])
        search = SEARCH_PER_AMPLITUDE * values["a"]
        # Where the map has no curvature to go by, y is taken to change by about 1 over the search.
        curvature = np.where((curvature > 0) & (curvature < np.inf), curvature, 1 / search**2)
        for setting in structure.equations.settings:  # A default may read the settings before it.
            known = structure.constants(
                values, tau=tau, largest_tau=tau, curvature=curvature, condition=np.ones(len(tau))
            )
            values = with_choices((), values, {setting.name: evaluate(setting.default, known)})
        # A gain of the user's own may be slower than the one that would be chosen.
        settling = np.fmin(np.maximum(1 / structure.closing_rate(values, curvature), lag), 10 * lag)
        journey = np.abs(optimum - start) / (values["a"] * omega)
        return with_choices((), values, {"horizon": 60 * settling + 8 * journey})
