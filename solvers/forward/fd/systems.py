"""Each plant, differenced in space: mass·y′ = M₀y + F(M₁y, …, M₄y, x, t) + forcing·θ + constant.

F acts node by node, and is absent for a linear, time-invariant plant. Rows of zero mass are the boundary conditions.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
import sympy as sp

from solvers.forward.fd import grid
from solvers.forward.fd.grid import Entries
from solvers.forward.scheme import Problem, coefficients, ends, time_invariant
from solvers.parameters import Array
from solvers.plant.description import Plant
from solvers.plant.notation import t, u, u_x, u_xx, x
from solvers.plant.parts import BoundaryDamper, FreeBoundary
from solvers.runtime.clock import compiling

MAPPED = sp.symbols("q1:5", cls=sp.Dummy, real=True)
"""M₁y to M₄y at a node."""


@dataclass
class System:
    """The arrays of the form above, with one entry per unknown, and how to read a solution.

    Attributes:
        acts: the rows in which F acts; `x` is their fraction of the length.
        outputs: the unknowns that Θ needs. `read` takes their history to Θ.
        field: takes the history of all unknowns to u on the nodes.
    """

    maps: list[Entries]
    start: Array
    mass: Array
    x: Array
    acts: Array
    forcing: Array
    constant: Array
    outputs: list[int]
    read: Callable[[Array], Array]
    field: Callable[[Array], Array]


def build(problem: Problem, cells: int, order: int) -> System:
    """The problem's system on a grid."""
    part = problem.plant.part
    if isinstance(part, BoundaryDamper):
        return _string(problem, cells, order)
    return _front(problem, cells, order) if isinstance(part, FreeBoundary) else _fixed(problem, cells, order)


@cache
@compiling()
def pointwise(plant: Plant) -> sp.Expr:
    """F, in `MAPPED`, x as a fraction of the length, t and the parameters."""
    q1, q2, q3, q4 = MAPPED
    if time_invariant(plant):
        return sp.S.Zero
    if isinstance(plant.part, FreeBoundary):
        return (q1 / q3 + q2 * q4) / q3
    length = sp.sympify(plant.system.length)
    stretching = x * length.diff(t) * q2 / length
    rate = plant.rate.xreplace({u: q1, u_x: q2 / length, u_xx: (q3 / length + q4) / length, x: x * length})
    return rate + stretching


@lru_cache(maxsize=32)
def _derivatives(cells: int, order: int, flowing: bool, fixes_left: bool, fixes_right: bool) -> list[Entries]:
    """The maps of `_fixed`: u, u_ξ (upwind, for a `flowing` plant), u_ξξ without the end fluxes, and those fluxes."""
    nodes, weights = np.arange(cells + 1), grid.weights(cells, order)
    rows = np.concatenate([[0 if fixes_left else 1], nodes[2:], [-1 if fixes_right else cells + 1]])
    first = grid.upwind(cells, order) if flowing else grid.gradient(cells, order)
    operators = [Entries.of(nodes, nodes, 1.0), first, grid.stiffness(cells, order).scaled(-1 / weights)]
    fluxes = Entries.of([0, cells], [0, 1], [-1 / weights[0], 1 / weights[-1]])
    return [
        *(operator.placed(rows, nodes + 1) for operator in operators),
        fluxes.placed(rows, np.array([0, cells + 2])),
    ]


def _fixed(problem: Problem, cells: int, order: int) -> System:
    """A plant on a given domain. The unknowns are u_x(0), u on the nodes, and u_x(D).

    An end's condition stands in the row of its flux. But where it fixes u, it stands in the node's row, and the
    flux is whatever keeps that node still (on the left), or is not needed (on the right).
    """
    plant, last = problem.plant, cells + 2
    left, left_slope, left_constant, right, right_slope, right_constant, *output = problem.evaluate(ends(plant))
    flowing = plant.order == 1
    fixes_left, fixes_right = bool(left_slope == 0 and not flowing), bool(right_slope == 0)
    maps = _derivatives(cells, order, flowing, fixes_left, fixes_right)
    mass, x, acts, forcing, constant, start = np.zeros((6, last + 1))
    at_left, at_right, live = int(fixes_left), last - fixes_right, maps[0].rows
    mass[live], acts[live], x[live] = live > 0, 1, (maps[0].columns - 1) / cells
    forcing[at_right], constant[at_left], constant[at_right] = -1, left_constant, right_constant
    conditions = Entries(
        np.array([at_left, at_left, at_right, at_right, last]),
        np.array([0, 1, last, last - 1, last]),
        np.array([left_slope + flowing, left, right_slope, right, fixes_right]),
    )
    if time_invariant(plant):
        length = problem.length
        c, b, a = problem.evaluate(coefficients(plant), length * x)
        terms = map(Entries.scaled, maps, (c, b / length, a / length**2, a / length))
        conditions, maps = Entries.join(conditions, *terms), []
    start[1:-1] = grid.project(problem.initial, cells, order)

    def read(y: Array) -> Array:
        return output[0] * y[:, 1] + output[1] * y[:, 0] + output[2]

    return System([conditions, *maps], start, mass, x, acts, forcing, constant, [0, 1], read, lambda y: y[:, 1:-1])


def _front(problem: Problem, cells: int, order: int) -> System:
    """The Stefan problem for w = su against ξ = x/s: w_t = w_ξξ/s² + (ξw)_ξ s′/s, whose energy s + ∫w integrates θ.

    The unknowns are w on all nodes but the front, s′ and s. The front's own equation gives s′: it advances by
    exactly the heat that reaches it.
    """
    nodes, speed, front = np.arange(cells + 1), cells, cells + 1
    columns, weights = np.append(nodes[:-1], -1), grid.weights(cells, order)
    mass, x, acts, forcing, constant = np.zeros((5, cells + 2))
    mass[:cells] = mass[front] = acts[:front] = 1
    forcing[0] = 1 / weights[0]
    first = grid.gradient(cells, order)
    maps = [
        Entries.of([speed, front], speed, [-1 / weights[-1], 1.0]),
        grid.stiffness(cells, order).scaled(-1 / weights).placed(nodes, columns),
        first._replace(weights=first.weights * first.columns / cells).placed(nodes, columns),
        Entries.of(nodes, front, 1.0),
        Entries.of(nodes, speed, 1.0),
    ]
    heat = problem.length * grid.project(problem.initial, cells, order)
    heat[-2] += heat[-1] * weights[-1] / weights[-2]  # The front's node is cold, but its heat must not be lost.
    start = np.append(heat[:-1], [0.0, problem.length])

    def read(y: Array) -> Array:
        return np.where(np.minimum.accumulate(y[:, 0]) > 0, y[:, 0], np.nan)

    def field(y: Array) -> Array:
        return np.pad(y[:, :cells] / y[:, front:], ((0, 0), (0, 1)))

    return System(maps, start, mass, x, acts, forcing, constant, [front], read, field)


def _string(problem: Problem, cells: int, order: int) -> System:
    """u_t = v and Hv_t = −Au on each node but the driven one, where u + c₀ ∫v dx = g. The unknowns alternate u, v."""
    inner, end, gain = np.arange(cells), 2 * cells, problem.value("c0")
    weights = problem.length * grid.weights(cells, order)
    mass, x, acts, forcing, constant, start = np.zeros((6, end + 1))
    mass[0:end:2], mass[1:end:2], mass[end], forcing[end] = 1, weights[:-1], gain * weights[-1], 1
    tension = grid.stiffness(cells, order).scaled(-1 / problem.length)
    matrix = Entries.join(
        Entries.of(2 * inner, 2 * inner + 1, 1.0),
        tension.placed(np.append(2 * inner + 1, -1), 2 * np.arange(cells + 1)),
        Entries.of(end, np.append(2 * inner + 1, end), np.append(-gain * weights[:-1], -1)),
    )
    start[::2] = grid.project(problem.initial, cells, order)
    start[1::2] = grid.project(problem.velocity, cells, order)[:-1]
    return System([matrix], start, mass, x, acts, forcing, constant, [0], lambda y: y[:, 0], lambda y: y[:, ::2])
