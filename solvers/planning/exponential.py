"""The sideways problem with constant coefficients: each harmonic follows a matrix exponential in x.

It needs no compiled code, so a method can grade its dither by it without loading Numba.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from solvers.parameters import Array, Values, size
from solvers.planning.method import Plan
from solvers.planning.problem import Sideways
from solvers.planning.solved import solved
from solvers.status import Verdicts

_ROUND_OFF = 100 * np.finfo(float).eps
_TAYLOR_TERMS = 8
_TAYLOR_REACH = 1 / 32
"""Up to this norm, so many terms of the series are exact to round-off."""


@np.errstate(all="ignore")
def by_exponential(problem: Sideways, values: Values) -> Plan:
    """The dither of a linear plant whose equation does not hold x. The estimate of its error is round-off."""
    dither, condition = solved(problem).read(values, partial(_field, problem, values))
    return Plan(dither, _ROUND_OFF * condition, Verdicts.passing(size(values)))


def _field(problem: Sideways, values: Values, stations: Array) -> Array:
    """Solve z′ = A z in ξ = x/length. z holds u and its derivatives in ξ below the highest, and then the source."""
    form = solved(problem)
    order = problem.order
    table = problem.table(values)
    length = problem.plant.system.evaluate(problem.length, values).astype(float)[:, None]
    rates = np.outer(values["omega"], [0, 1j])
    source, *partials = form.sampled(*[0.0] * len(form.fields), 0.0, 0.0, np.array([1, 0]), *table.T[..., None])

    matrix = np.zeros((*rates.shape, order + 1, order + 1), complex) + np.eye(order + 1, k=1)
    for (in_x, in_t), coefficient in zip(form.terms, partials, strict=True):
        matrix[..., order - 1, in_x] += coefficient * rates**in_t * length ** (order - in_x)
    start = np.empty((*rates.shape, order + 1), complex)
    start[..., :order] = form.start(table)[..., :2].swapaxes(1, 2) * length[..., None] ** np.arange(order)
    start[..., order] = source * length**order

    growth = _exponential_less_one(stations[:, None, None, None] * matrix[:, None])
    z = start[:, None] + (growth @ start[:, None, ..., None])[..., 0]
    return np.stack([z[..., 0], z[..., 1] / length[..., None]], axis=2)


def _exponential_less_one(matrices: Array) -> Array:
    """exp(A) − I by scaling and squaring. Without the I, a matrix that is scaled too far keeps its digits."""
    norms = np.abs(matrices).sum(axis=-1)
    largest = norms.max(where=np.isfinite(norms), initial=_TAYLOR_REACH)
    squarings = int(np.ceil(np.log2(largest) - np.log2(_TAYLOR_REACH)))
    short = matrices * 0.5**squarings
    growth = short / _TAYLOR_TERMS
    for power in range(_TAYLOR_TERMS - 1, 0, -1):
        growth = (short + short @ growth) / power
    for _ in range(squarings):
        growth = 2 * growth + growth @ growth
    return growth
