"""Ground truth for dithers: the closed form where the plant has one, else numerical motion planning."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from solvers.parameters import Array, Values, size
from solvers.planning.dither import Dither
from solvers.planning.method import Method, Options, Plan
from solvers.planning.numerical import NUMERICAL
from solvers.plant.description import Plant
from solvers.settings import by_bare_name
from solvers.status import InputError, Verdicts


def closed_form(plant: Plant) -> Callable[[Values], Dither]:
    """The plant's function `exact`. Asking for it where there is none is bad input."""
    if plant.exact is None:
        raise InputError(f"{plant.name} has no closed form, so method 'exact' cannot serve; use 'numerical'")
    return plant.exact


def _exact(plant: Plant, values: Values, options: Options) -> Plan:
    exact = closed_form(plant)
    try:
        with np.errstate(all="ignore"):
            dither = exact(by_bare_name(values))
    except Exception as error:
        raise InputError(f"{plant.name}: its function exact fails with {type(error).__name__}: {error}") from None
    if not isinstance(dither, Dither) or len(dither) != size(values):
        raise InputError(f"{plant.name}: its function exact must return a Dither with one member for each of its input")
    return Plan(dither, np.zeros(size(values)), Verdicts.passing(size(values)))


EXACT = Method("exact", _exact)


def truth(plant: Plant) -> Method:
    """The method that gives this plant's ground truth."""
    return EXACT if plant.exact else NUMERICAL


def inverse_response(plant: Plant, values: Values, omega: Array) -> Array:
    """1/P(iω) of a linear, time-invariant plant, for each member at its own frequency `omega`."""
    method = truth(plant)
    unit = plant.values(
        {**{name: values[name] for name in plant.keys}, "omega": omega, "a": 1, "r": 0}, method.parameters
    )
    return 1j * method.solve(plant, unit, Options()).dither.harmonics[:, 0, 1]
