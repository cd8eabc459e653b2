"""Ground truth for dithers: the closed form where the plant has one, else numerical motion planning."""

from __future__ import annotations

import numpy as np

from solvers.parameters import Array, Values, size
from solvers.planning.method import Method, Options, Plan
from solvers.planning.numerical import NUMERICAL
from solvers.plant.description import Plant
from solvers.status import InputError, Verdicts


def _exact(plant: Plant, values: Values, options: Options) -> Plan:
    if plant.exact is None:
        raise InputError(f"{plant.name} has no closed form, so method 'exact' cannot serve; use 'numerical'")
    with np.errstate(all="ignore"):
        return Plan(plant.exact(values), np.zeros(size(values)), Verdicts.passing(size(values)))


EXACT = Method("exact", _exact)


def truth(plant: Plant) -> Method:
    """The method that gives this plant's ground truth."""
    return EXACT if plant.exact else NUMERICAL


def inverse_response(plant: Plant, values: Values, omega: Array) -> Array:
    """1/P(iω) of a linear, time-invariant plant, for each member at its own frequency `omega`."""
    method = truth(plant)
    unit = plant.values(
        {**{name: values[name] for name in plant.names}, "omega": omega, "a": 1, "r": 0}, method.parameters
    )
    return 1j * method.solve(plant, unit, Options()).dither.harmonics[:, 0, 1]
