"""Ground truth for dithers: the closed form where the plant has one, else numerical motion planning."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from solvers.algebra import solve_each
from solvers.models.system import FieldlessSystem
from solvers.parameters import Array, Values, size
from solvers.planning import stefan, windows
from solvers.planning.dither import Dither
from solvers.planning.method import Method, Options, Plan
from solvers.planning.numerical import NUMERICAL
from solvers.planning.problem import periodic_problem
from solvers.plant.description import Plant
from solvers.settings import by_bare_name
from solvers.status import InputError, Verdicts

if TYPE_CHECKING:
    from jaxtyping import Inexact


def closed_form(plant: Plant) -> Callable[[Values], Dither]:
    """The plant's function `exact`, or that of any Stefan plant. Asking where there is none is bad input."""
    if plant.exact is None and plant.system.front:
        return partial(stefan.front_flux, plant.system)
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
"""The method that evaluates a plant's closed form. It is ground truth where there is one."""


def truth(plant: Plant) -> Method:
    """The method that gives this plant's ground truth."""
    has_closed_form = all(own.exact or own.system.front for own in plant.channels or [plant])
    return EXACT if has_closed_form else NUMERICAL


def inverse_response(plant: Plant, values: Values, omega: Array) -> Array:
    """1/P(iω) of a time-invariant plant, for each member at its own frequency `omega`; not finite if it overflows.

    P is the response to what the dither's S stands for, so a boundary damper is no part of it. For a complex
    input this is the real part's share of the input that gives a unit of Θ: the first entry of the inverse matrix.
    """
    return _inverse_matrix(plant, values, omega)[:, 0, 0]


def transfer_matrix(plant: Plant, values: Values, omega: Array) -> Inexact[Array, "members outputs inputs"]:
    """P(iω) likewise. It is zero where its inverse overflows."""
    inverse = _inverse_matrix(plant, values, omega)
    with np.errstate(all="ignore"):
        matrix = 1 / inverse if inverse.shape[1] == 1 else solve_each(inverse, np.eye(inverse.shape[1]))
    return np.where(np.isfinite(inverse).all(axis=(1, 2), keepdims=True), matrix, 0)


def _inverse_matrix(plant: Plant, values: Values, omega: Array) -> Array:
    if isinstance(plant.system, FieldlessSystem):
        return plant.system.inverse(values, omega).matrix
    problem = periodic_problem(plant)
    if len(plant.system.inputs) > 1 or not (plant.exact or problem.sideways):
        return windows.inverse_matrix(problem, values, omega)[0]
    method = truth(plant)
    unit = plant.values({**{key: values[key] for key in plant.keys}, "omega": omega, "a": 1, "r": 0}, method.parameters)
    with np.errstate(all="ignore"):
        dither = method.solve(plant, unit, Options()).dither
        return 1j * dither.harmonics[:, :1, 1:2]  # The first harmonic of sin ωt is −i.
