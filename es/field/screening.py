"""Which loops can run at all, and what their controllers know of the plant."""

from __future__ import annotations

import numpy as np

from es.model import Model, model_of
from es.settings import period_count
from solvers.parameters import Array, Values, distinct, take
from solvers.planning.validity import obstacles
from solvers.plant.description import Plant
from solvers.status import Verdicts

_MOST_PERIODS = 1e6


def screened(plant: Plant, values: Values, target: Array, certain: bool) -> tuple[Verdicts, Array, Model | None]:
    """Check each member's way to `target`. Returns the verdicts, the members that have a model, and that model.

    Unless the target is `certain`, the loop may go elsewhere, so an obstacle there does not stop it.
    """
    start = values["Theta_0"]
    verdicts = _obstacles(plant, values, start, "Theta_0")
    beyond = _obstacles(plant, values, target, "Theta_star")
    if certain:
        verdicts.absorb(beyond)
    modelled = np.flatnonzero(verdicts.ok)
    if not len(modelled):
        return verdicts, modelled, None
    surveyed, model = model_of(plant, take(values, modelled), np.where(beyond.ok, target, start)[modelled])
    verdicts.absorb(surveyed, modelled)
    periods = period_count(values)
    verdicts.refuse(
        periods > _MOST_PERIODS,
        lambda i: f"{periods[i]:.3g} dither periods are past the limit of {_MOST_PERIODS:g}; lower horizon or omega",
    )
    return verdicts, modelled, model


def _obstacles(plant: Plant, values: Values, point: Array, name: str) -> Verdicts:
    batch = {**values, "r": point}
    first, kinds = distinct(batch, (parameter.key for parameter in plant.dither_parameters))
    verdicts = obstacles(plant, take(batch, first))[kinds]
    for i in np.flatnonzero(~verdicts.ok):
        verdicts.reason[i] = at_point(name, point[i]) + verdicts.reason[i]
    return verdicts


def at_point(name: str, value: float) -> str:
    """Opens a reason that speaks of the operating point r, which is no setting of a loop."""
    return f"with the operating point r at {name}={value:g}, "
