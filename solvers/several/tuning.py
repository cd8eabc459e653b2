"""The frequencies and amplitudes of several inputs, where the user leaves them out.

The multiples of ω are ℓ + 1 + the marks of a Golomb ruler of length ℓ, whose marks all lie at different distances. So
they lie within an octave: their differences fall below them, their sums above, and no two sums are equal. A quadratic
map then puts each entry of its gradient and of its Hessian on a frequency of its own.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from solvers.algebra import applied
from solvers.linear.pace import Pace, pace, pace_of
from solvers.linear.realisation import natural_time
from solvers.linear.survey import InnerLoop
from solvers.parameters import Array, Parameter, Values, check_domains, distinct, size, take
from solvers.plant.description import Plant
from solvers.settings import is_open, with_choices
from solvers.several.response import survey_coupled
from solvers.several.settings import by_input, for_each_input, indexed, per_input
from solvers.several.side_by_side import channel_values
from solvers.tuning import SEARCH_PER_AMPLITUDE, USUAL_OPTIMUM, USUAL_START, search_scale

_RULERS = {
    2: (0, 1),
    3: (0, 1, 3),
    4: (0, 1, 4, 6),
    5: (0, 1, 4, 9, 11),
    6: (0, 1, 4, 10, 12, 17),
    7: (0, 1, 4, 10, 18, 23, 25),
    8: (0, 1, 4, 9, 15, 22, 32, 34),
}
"""The shortest Golomb ruler with so many marks."""


def usual_multiples(count: int) -> Array:
    """The multiples of ω for so many inputs, from the lowest."""
    ruler = np.array(_RULERS[count], float)
    return np.asarray(ruler[-1] + 1 + ruler)


def paces(plant: Plant, values: Values, inner: Sequence[InnerLoop | None] | None = None) -> Pace:
    """The highest frequency that suits each input, and its lag, both of shape (members, inputs)."""
    if plant.channels:
        each = []
        for i, channel in enumerate(plant.channels):
            own = {"r": np.zeros(size(values)), **channel_values(plant, values, i)}
            each.append(pace(channel, own, own["r"][:, None], inner[i] if inner else None))
        return Pace(*(np.stack(columns, axis=1) for columns in zip(*each, strict=True)))

    verdicts, coupling = survey_coupled(plant, values)
    first, kinds = distinct(coupling.values, coupling.values)
    # A member that no loop can run on gets the plant's natural time, and is refused later.
    lag = natural_time(plant.system, take(coupling.values, first)).copy()
    omega = 1 / lag
    if len(usable := np.flatnonzero(~verdicts.refused[first])):
        with np.errstate(all="ignore"):
            omega[usable], lag[usable] = pace_of(coupling[first[usable]], lag[usable])
    return Pace(*(np.repeat(column[kinds, None], plant.input_count, axis=1) for column in (omega, lag)))


def frequencies(values: Values, highest: Array) -> dict[str, Array]:
    """The multiples and ω under which no input is faster than its `highest`. The quickest input gets the top one."""
    count = highest.shape[1]
    usual = usual_multiples(count)
    given = per_input(values, "f", count)
    order = np.argsort(highest, axis=1, kind="stable")
    ranks = np.argsort(order, axis=1)
    is_chosen = np.isnan(given)
    multiples = np.where(is_chosen, usual[ranks], given)
    # Where the user has set some, the others take the lowest of the usual multiples that are still free.
    for member in np.flatnonzero(is_chosen.any(axis=1) & ~is_chosen.all(axis=1)):
        left_open = order[member, is_chosen[member, order[member]]]
        multiples[member, left_open] = np.setdiff1d(usual, given[member])[: len(left_open)]
    return {"omega": (highest / multiples).min(axis=1), **by_input("f", multiples)}


def quadratic_scales(start: Array, optimum: Array, hessian: Array) -> Array:
    """The scale of each input's search on a quadratic map: its way to go, or the map's width along it if greater.

    That width is how far the input alone must move from the optimum to lose as much as the start does. Without it,
    an input that starts near its own optimum would get a dither that the others drown.
    """
    error = start - optimum
    curvature = np.abs(np.diagonal(hessian, axis1=1, axis2=2))
    loss = np.abs(np.vecdot(error, applied(hessian, error)))
    # A search that starts at the optimum takes the size of that for its scale.
    at_rest = (np.abs(error) <= 1e-9 * np.abs(start)).all(axis=1)
    losses_at_zero = curvature * search_scale(start, start) ** 2
    loss = np.where(at_rest, least_of_those_with_a_level(losses_at_zero, start), loss)
    return np.asarray(np.maximum(np.abs(error), np.sqrt(loss[:, None] / curvature)))


def least_of_those_with_a_level(losses: Array, start: Array) -> Array:
    """The least loss among the inputs that do not start at 0, which says nothing of their unit; else among all."""
    counts = (start != 0) | ~start.any(axis=1, keepdims=True)
    return np.asarray(losses.min(axis=1, where=counts, initial=np.inf))


def with_dithers_chosen(plant: Plant, parameters: Sequence[Parameter], values: Values) -> dict[str, Array]:
    """`solvers.tuning.with_dither_chosen` for several inputs."""
    count = plant.input_count
    choices: dict[str, Array] = {}
    if any(is_open(values[key]) for key in for_each_input(["a"], count)):
        choices |= by_input("a", _stated_scales(plant, per_input(values, "r", count)) / SEARCH_PER_AMPLITUDE)
    keys = ("omega", *for_each_input(["f"], count))
    if any(is_open(values[key]) for key in keys):
        highest = np.ones((size(values), count))
        valid = check_domains(plant.dither_parameters, values).ok
        if valid.any():
            highest[valid] = paces(plant, take(values, valid)).omega
        choices |= frequencies(values, highest)
    return with_choices(parameters, values, choices)


def _stated_scales(plant: Plant, r: Array) -> Array:
    """The scales of the search that the plant's own settings describe, or else of the way from 0 to r."""

    def stated(name: str, default: float) -> Array:
        shared = plant.settings.get(name, default)
        return np.array([[plant.settings.get(indexed(name, i), shared) for i in range(plant.input_count)]])

    start = stated("Theta_0", np.nan)
    optimum = stated("Theta_star", np.nan)
    unless_stated = np.where(np.isnan(start) & (r != 0), r, USUAL_OPTIMUM)
    optimum = np.where(np.isnan(optimum), unless_stated, optimum)
    return search_scale(np.nan_to_num(start, nan=USUAL_START), optimum)
