"""Which loops can run at all, and what their controllers know of the plant."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from es.field.controller import speed_of
from es.field.history import DELAY_PER_PIECE, MOST_PIECES
from es.field.setup import law_constants
from es.laws import Law
from es.laws.algebra import evaluate
from es.laws.structure import structure_of
from es.model import Model, model_of
from es.screening import screen_delays, screen_limits
from es.settings import period_count
from solvers.parameters import Array, Values, distinct, take
from solvers.planning.validity import obstacles
from solvers.plant.description import Plant
from solvers.status import Verdicts

_MOST_PERIODS = 1e6
_LONGEST_DELAY = 1e4
"""In periods."""


class Screened(NamedTuple):
    """The verdict on each member, the indices of those that have a model, and their model if there are any."""

    verdicts: Verdicts
    modelled: Array
    model: Model | None


def screened(plant: Plant, values: Values, law: Law, target: Array, certain: bool) -> Screened:
    """Check each member's way from `Theta_0` to `target`.

    Unless the target is `certain`, the loop may go elsewhere, so an obstacle there does not stop it.
    """
    start = values["Theta_0"]
    verdicts = _obstacles(plant, values, start, "Theta_0")
    beyond = _obstacles(plant, values, target, "Theta_star")
    if certain:
        verdicts.absorb(beyond)
    modelled = np.flatnonzero(verdicts.ok)
    if not len(modelled):
        return Screened(verdicts, modelled, None)
    own = take(values, modelled)
    reachable = np.where(beyond.ok, target, start)
    surveyed, model = model_of(plant, own, reachable[modelled])
    _screen_law(plant, own, law, model, surveyed)
    verdicts.absorb(surveyed, modelled)
    periods = period_count(values)
    verdicts.refuse(
        periods > _MOST_PERIODS,
        lambda i: f"{periods[i]:.3g} dither periods are past the limit of {_MOST_PERIODS:g}; lower horizon or omega",
    )
    return Screened(verdicts, modelled, model)


def _screen_law(plant: Plant, values: Values, law: Law, model: Model, verdicts: Verdicts) -> None:
    structure = structure_of(law)
    screen_limits(values, model.true.feedback, verdicts)
    verdicts.refuse(
        np.full(len(model.tau), bool(plant.system.front) and speed_of(structure) is None),
        "a free front takes the rate of the law's command, so theta can read only states and t; filter the rest",
    )
    with np.errstate(all="ignore"):
        lags = [
            evaluate(delay.lag, law_constants(structure, values, model))
            for delay in structure.equations.delays.values()
        ]
    screen_delays(lags, verdicts)
    period = 2 * np.pi / values["omega"]
    # A step must be shorter than every delay, unless a sampled controller rounds the delays to its samples.
    is_continuous = values.get("samples_per_period", 0) == 0
    shortest = np.where(is_continuous, DELAY_PER_PIECE * period / MOST_PIECES, 0.0)
    # A sensor that is not late gets a delay that passes.
    sensor_lags = [np.where(values[name] > 0, values[name], period) for name in ("sensor_delay", "y_delay")]
    for lag in (*lags, *sensor_lags):
        verdicts.refuse(
            (lag < shortest) | (lag > _LONGEST_DELAY * period),
            lambda i: (
                f"on this plant, a delay in the law or of a sensor must be from {shortest[i]:.2g} to "
                f"{_LONGEST_DELAY * period[i]:.2g} s; change it, or omega"
            ),
        )


def _obstacles(plant: Plant, values: Values, point: Array, name: str) -> Verdicts:
    """Why no dither can exist at the operating `point`, which the reasons call by this `name`."""
    batch = {**values, "r": point}
    first, kinds = distinct(batch, (parameter.key for parameter in plant.dither_parameters))
    verdicts = obstacles(plant, take(batch, first))[kinds]
    for i in np.flatnonzero(~verdicts.ok):
        verdicts.reason[i] = at_point(name, point[i]) + verdicts.reason[i]
    return verdicts


def at_point(name: str, value: float) -> str:
    """Opens a reason that speaks of the operating point r, which is no setting of a loop."""
    return f"with the operating point r at {name}={value:g}, "
