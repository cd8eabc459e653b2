"""The plant at t = 0, when its output is `Theta_0`: at rest, or primed on its periodic motion."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from es.settings import period_count
from solvers.linear.response import alike
from solvers.parameters import Array, Values, distinct, size, take
from solvers.plane.system import PlaneSystem
from solvers.planning.motion import periodic_motion
from solvers.planning.steady import Rest, steady_state
from solvers.planning.windows.basis import Expansion
from solvers.plant.description import Plant
from solvers.system.discretisation import Discretisation, discretise
from solvers.system.normal_form import System
from solvers.system.scales import uniform_state

Start = Callable[[Discretisation], Array]
"""One member's y at t = 0, on any grid."""


def starts(plant: Plant, values: Values, primed: Array, points: Array) -> list[Start]:
    """The start of each member, whose rest is resolved on so many `points`. Members that share one compute it once."""
    system = plant.system
    batch = {**values, "r": values["Theta_0"]}
    start_of: dict[int, Start] = {}
    resting = np.flatnonzero(~primed)
    if len(resting):
        rests, kinds = _rests(system, take(batch, resting), points[resting])
        each = [cache(partial(_at_rest, grid, rest.y)) for grid, rest in rests]
        start_of |= {member: each[kind] for member, kind in zip(resting.tolist(), kinds, strict=True)}
    moving = np.flatnonzero(primed)
    if len(moving):
        asked = take({parameter.key: batch[parameter.key] for parameter in plant.dither_parameters}, moving)
        first, kinds = distinct(asked, asked)
        asked = take(asked, first)
        motions = zip(periodic_motion(plant, asked).members, asked["omega"], asked["r"], strict=True)
        each = [cache(partial(_in_motion, *motion)) for motion in motions]
        start_of |= {member: each[kind] for member, kind in zip(moving.tolist(), kinds, strict=True)}
    return [start_of[member] for member in range(size(values))]


def at_rest(grid: Discretisation, values: Values, points: Array) -> Array:
    """The same for members that all start at rest, on one grid: y of shape (members, unknowns)."""
    rests, kinds = _rests(grid.system, {**values, "r": values["Theta_0"]}, points)
    return np.array([_at_rest(source, rest.y, grid) for source, rest in rests])[kinds]


def final_input(system: System, values: Values, points: Array, output: Array) -> Array:
    """The constant θ, or its real part, that would hold the output at `output` at the end of the run."""
    if system.front:
        return np.zeros(size(values))
    if isinstance(system, PlaneSystem):
        from es.plane.member import steady_inputs

        return steady_inputs(system, values, output)
    rests, kinds = _rests(system, {**values, "r": output}, points)
    if not system.moving:
        return np.array([rest.inputs[0] for _, rest in rests])[kinds]
    # The data at x = 0 fix the steady field, so the input is read where the boundary has got to.
    assert system.scalar is not None
    end = period_count(values) * 2 * np.pi / values["omega"]
    first_length = system.evaluate(system.length, values, t=0.0)
    fractions = system.evaluate(system.length, values, t=end) / first_length
    value, slope = np.empty((2, size(values)))
    for kind, (grid, rest) in enumerate(rests):
        field = rest.y[grid.blocks[0]]
        own = kinds == kind
        value[own] = (grid.basis(0, fractions[own]) * field).sum(axis=1)
        slope[own] = (grid.basis(0, fractions[own], 1) * field).sum(axis=1)
    return system.evaluate(system.scalar.right.expression, values, u=value, u_x=slope / first_length)


def _rests(system: System, values: Values, points: Array) -> tuple[list[tuple[Discretisation, Rest]], Array]:
    """The distinct states of rest with the output at r, each with its grid, and each member's index among them."""
    first, kinds = distinct({**values, "points": points}, (*system.keys, "r", "points"))
    rest_of: dict[int, tuple[Discretisation, Rest]] = {}
    for group in alike(system, points[first]):
        batch = take(values, first[group])
        grid = discretise(system.at_start, max(int(points[first[group[0]]]), 2), integrated=True)
        if system.front:  # All the liquid is at the melting point.
            y = grid.uniform(uniform_state(system, batch))
            y[:, grid.outputs] = batch["r"][:, None]
            rest = Rest(y, np.zeros((len(group), 1)))
        else:
            rest = steady_state(grid, batch)
        rest_of |= {kind: (grid, Rest(rest.y[i], rest.inputs[i])) for i, kind in enumerate(group.tolist())}
    return [rest_of[kind] for kind in range(len(first))], kinds


def _at_rest(source: Discretisation, y: Array, grid: Discretisation) -> Array:
    return np.asarray(_transfer(source, grid) @ y)


@cache
def _transfer(source: Discretisation, target: Discretisation) -> Array:
    """The matrix that takes a y at rest from one grid to another."""
    matrix = np.zeros((target.size, source.size))
    for unknown, (rows, columns) in enumerate(zip(target.blocks, source.blocks, strict=True)):
        is_field = unknown < len(target.system.fields)
        matrix[rows, columns] = _on_data(target, unknown, partial(source.basis, unknown)) if is_field else 1.0
    matrix[target.outputs, source.outputs] = np.eye(len(target.system.outputs))
    return matrix


def _in_motion(motion: Expansion, omega: float, r: float, grid: Discretisation) -> Array:
    """y at t = 0 on the periodic motion, where each unknown is the sum of the real parts of its harmonics."""
    fields = len(grid.system.fields)
    y = np.zeros(grid.size)
    y[grid.outputs.start] = r
    for unknown, block in enumerate(grid.blocks):
        if unknown < fields:
            harmonics = _on_data(grid, unknown, partial(motion.field, unknown))
        else:
            harmonics = motion.lumped[unknown - fields, None]
        y[block] = harmonics.real.sum(axis=1)
        if unknown in grid.rates:
            y[grid.rates[unknown]] = (harmonics @ (1j * omega * np.arange(harmonics.shape[1]))).real
    return y


def _on_data(grid: Discretisation, field: int, sample: Callable[[Array, int], Array]) -> Array:
    """A row of `sample(places, order of the derivative)` for each of a field's unknowns."""
    places, orders = np.array(grid.data(field)).T
    # The data come in the order of their derivatives.
    return np.concatenate([sample(places[orders == order], int(order)) for order in np.unique(orders)])
