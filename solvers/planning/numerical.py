"""Classical motion planning, with no network: the ground truth of every plant without a closed form."""

from __future__ import annotations

import numpy as np

from solvers.parameters import Array, Values, size, take
from solvers.planning.extrapolation import Extrapolated, steady_field
from solvers.planning.ladder import Scheme, converge
from solvers.planning.method import Method, Options, Plan, tolerance
from solvers.planning.problem import periodic_problem, sideways
from solvers.planning.windows.basis import stack_harmonics
from solvers.planning.windows.scheme import Windowed
from solvers.plant.description import Plant

TOLERANCE = 1e-11
AIM = 3e-12
"""Refinement goes on to this estimate while it helps, because the result serves as ground truth."""


def _solve(plant: Plant, values: Values, options: Options) -> Plan:
    problem = periodic_problem(plant)
    scheme: Scheme = Extrapolated(problem.sideways, values) if problem.sideways else Windowed(problem, values)
    plan, _ = converge(problem, values, scheme, AIM)
    plan.figures = {}
    return plan


NUMERICAL = Method("numerical", _solve, (tolerance(TOLERANCE),))


def periodic_field(plant: Plant, values: Values, stations: Array) -> Array:
    """The sideways `Field` at `stations`, refined as for ground truth."""
    values = {**values, "tolerance": np.full(size(values), TOLERANCE)}
    scheme = Extrapolated(sideways(plant), values)
    _, levels = converge(periodic_problem(plant), values, scheme, AIM)
    return stack_harmonics(
        [scheme.field(level, np.array([i]), take(values, [i]))(stations)[0] for i, level in enumerate(levels.tolist())]
    )


def steady_state(plant: Plant, values: Values, stations: Array) -> Array:
    """u and u_x at rest with the output at r, of shape (members, stations, 2); not finite past a blow-up."""
    return steady_field(sideways(plant), values, stations)[..., 0].real
