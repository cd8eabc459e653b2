"""A plant as ordinary differential equations, in the form that suits general-purpose integrators best."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np

from solvers import Array, Plant, collocation
from solvers.forward.fitting import density
from solvers.forward.problem import Problem
from solvers.plant.notation import t, u, u_x, u_xx, x
from solvers.runtime.symbolic import sp
from solvers.system.special import EndForm, ScalarForm

FRONT = sp.symbols("front.position front.slope", real=True)
"""A free front's position, and u_ξ there."""


@dataclass(frozen=True)
class Lines:
    """Chebyshev collocation with the boundary conditions eliminated. With z = (y, θ), Θ = `readout`·z.

    A linear, time-invariant plant is y′ = `matrix`·z. For any other, `matrix`·z stacks u, u_ξ and u_ξξ at the
    fractions `points` of the length, and `pointwise` gives their rates. A front's position is the last of y; its
    flux θ comes times that position, and a last row gives u_ξ there.

    Attributes:
        harmonics: of θ, each a Chebyshev series over the horizon.
    """

    problem: Problem
    matrix: Array
    start: Array
    readout: Array
    points: Array
    harmonics: Array

    def output(self, y: Array) -> Array:
        """Θ from y at the problem's times."""
        return y @ self.readout[:-1] + self.readout[-1] * self.problem.signal.at(self.problem.times)


def is_scalar(plant: Plant) -> bool:
    """Whether `collocate` takes the plant: one equation, of first order in t unless it is a damped string."""
    scalar = plant.system.scalar
    return scalar is not None and (scalar.time_order == 1 or plant.system.damper is not None)


def scalar_form(plant: Plant) -> ScalarForm:
    """This module takes the plants of one scalar equation, and `systems` the others."""
    assert plant.system.scalar is not None
    return plant.system.scalar


@cache
def pointwise(plant: Plant) -> tuple[tuple[sp.Symbol, ...], sp.Expr]:
    """The arguments and the rate at a point of the domain scaled to [0, 1], where u_x stands for u_ξ and x for ξ."""
    free = plant.system.front is not None
    length = FRONT[0] if free else plant.system.length
    speed = -FRONT[1] / length if free else length.diff(t)
    rate = scalar_form(plant).rate.xreplace({u_x: u_x / length, u_xx: u_xx / length**2, x: x * length})
    return (u, u_x, u_xx, x, t, *FRONT, *plant.system.symbols), rate + x * speed / length * u_x


def collocate(problem: Problem, degree: int) -> Lines:
    """A built-in plant under its dither, on `degree` + 1 Chebyshev points."""
    system = problem.system
    scalar = scalar_form(problem.plant)
    length = problem.length
    nodes = collocation.chebyshev_points(degree + 1)
    first = collocation.differentiation(nodes)
    identity = np.eye(degree + 1)
    (harmonics,) = problem.signal.table
    initial = problem.start.values[0]
    start = initial.at(nodes)
    left, left_slope, _ = problem.evaluate(scalar.left or EndForm(sp.S.Zero, sp.S.Zero, sp.S.Zero))
    right, right_slope, _ = problem.evaluate(scalar.right)
    at_ends = np.stack([left * identity[0] + left_slope * first[0], right * identity[-1] + right_slope * first[-1]])
    conditions = at_ends[-scalar.order :]  # An equation of first order has only the right one.
    fixed = [0, degree][-scalar.order :]
    inner = np.setdiff1d(np.arange(degree + 1), fixed)

    # `lift` takes z to u on all nodes, by solving the conditions for the values at the ends.
    known = np.pad(-conditions[:, inner], ((0, 0), (0, 1)))
    known[0 if system.front else -1, -1] = 1
    lift = np.zeros((degree + 1, len(inner) + 1))
    lift[inner, :-1] = np.eye(len(inner))
    lift[fixed] = np.linalg.solve(conditions[:, fixed], known)
    maps = np.stack([identity, first, first @ first])[:, inner] @ lift
    matrix = maps.reshape(-1, len(inner) + 1)
    readout = lift[0]
    start = start[inner]
    if system.damper is not None:
        # y holds u inside, u at the driven end and u_t inside. The end obeys u_t + c₀ u_x = g′, so θ stands for g′.
        count = len(inner)
        matrix = np.zeros((2 * count + 1, 2 * count + 2))
        matrix[:count, count + 1 : -1] = np.eye(count)
        matrix[count + 1 :, : count + 1] = maps[2] / length**2
        (gain,) = problem.evaluate((system.damper,))
        matrix[count, : count + 1] = -gain * first[-1] @ lift / length
        matrix[count, -1] = 1
        readout = np.pad(readout, (0, count + 1))
        start = np.concatenate([start, [initial.at(1.0)], problem.start.rates[0].at(nodes[inner])])
        harmonics = harmonics * 1j * problem.signal.omega * np.arange(len(harmonics))[:, None]
    elif system.front:
        matrix = np.insert(np.vstack([matrix, first[-1] @ lift]), -1, 0, axis=1)
        readout = np.eye(len(inner) + 2)[-2]
        start = np.append(start, length)
    elif system.time_invariant:
        factors = problem.evaluate(tuple(scalar.rate.diff(f) for f in (u, u_x, u_xx)), length * nodes[inner, None])
        matrix = sum(factor * maps[k] / length**k for k, factor in enumerate(factors))
        if system.line and system.line.density is not None:
            points, weights = collocation.gauss(degree + 16)
            weights = length * weights * density(problem).at(length * points)
            readout = weights @ collocation.chebyshev_interpolation(1 - points, degree + 1) @ lift
    return Lines(problem, np.ascontiguousarray(matrix), start, readout, nodes[inner], harmonics)


def is_heat_like(plant: Plant) -> bool:
    """Whether the plant diffuses on a fixed domain, insulated on the left and with u = θ on the right."""
    if (scalar := plant.system.scalar) is None:
        return False
    plain = scalar.time_order == 1 and plant.length_key is not None
    return plain and scalar.left is not None and (scalar.left.expression, scalar.right.expression) == (u_x, u)
