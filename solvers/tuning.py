"""The dither's frequency and amplitude where the user leaves them out, from the plant and the scale of the search."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from solvers.parameters import Array, Parameter, Values, check_domains, size, take
from solvers.plant.description import Plant
from solvers.settings import is_open, with_choices

USUAL_START = 0.0
USUAL_OPTIMUM = 2.0
"""Where the paper's search starts and ends."""

SEARCH_PER_AMPLITUDE = 20
"""The dither's amplitude is the scale of the search over this."""


def search_scale(start: Array, optimum: Array) -> Array:
    """How far the search must go. One that starts at the optimum takes the size of that for its scale."""
    distance = np.abs(optimum - start)
    level = np.where(start != 0, np.abs(start), USUAL_OPTIMUM)
    return np.asarray(np.where(distance > 1e-9 * level, distance, level))


def with_dither_chosen(plant: Plant, parameters: Sequence[Parameter], values: Values) -> dict[str, Array]:
    """A batch of dithers without a loop, with ω, a and what follows from them chosen where they are open.

    The search is the one that the plant's `settings` describe, so a loop at its defaults can use such a dither.
    """
    if plant.input_count > 1:
        from solvers.several.tuning import with_dithers_chosen

        return with_dithers_chosen(plant, parameters, values)
    choices = {}
    if is_open(values["a"]):
        start = plant.setting("loop.Theta_0")
        optimum = plant.setting("map.Theta_star")
        target = np.asarray(USUAL_OPTIMUM if optimum is None else optimum)
        if start is None and optimum is None:
            target = np.where(values["r"] != 0, values["r"], target)
        choices["a"] = search_scale(np.asarray(start or USUAL_START), target) / SEARCH_PER_AMPLITUDE
    if is_open(values["omega"]):
        from solvers.linear.pace import pace  # Nothing else in planning needs the plant's response.

        choices["omega"] = np.ones(size(values))
        valid = check_domains(plant.dither_parameters, values).ok & np.isnan(values["omega"])
        if valid.any():
            choices["omega"][valid] = pace(plant, take(values, valid), values["r"][valid, None]).omega
    return with_choices(parameters, values, choices)
