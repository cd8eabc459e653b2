"""Linear, time-invariant plants: one Legendre spectral element in space, and exponential steps in time.

Neumann and Robin conditions are imposed weakly, and a rough initial state is projected. Unlike plain collocation,
this converges spectrally for t > 0 even from a state that has jumps or does not fit the boundary conditions.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.polynomial import legendre

from solvers import collocation
from solvers.forward import curve
from solvers.forward.mol import ladder
from solvers.forward.scheme import BLOW_UP, Level, Problem, Scheme, coefficients, ends
from solvers.parameters import Array
from solvers.runtime.clock import compiling
from solvers.runtime.codegen import kernel, specialise

_HIGHEST = 320
_MOST_WORK = 3e10
"""Multiplications in one level."""


@cache
@compiling()
def _element(degree: int) -> tuple[Array, Array, Array, Array]:
    """The Gauss–Lobatto nodes and weights of [0, 1], [I, D, D²] on them, and the matrix to Chebyshev coefficients."""
    k = np.arange(1, degree - 1)
    jacobi = np.diag(np.sqrt(k * (k + 2) / ((2 * k + 1) * (2 * k + 3))), -1)
    points = np.concatenate([[-1.0], np.linalg.eigvalsh(jacobi), [1.0]])
    heights = legendre.legval(points, np.eye(degree + 1)[degree])
    nodes, identity = (points + 1) / 2, np.eye(degree + 1)
    first = np.outer(heights, 1 / heights) / (nodes[:, None] - nodes + identity)
    first -= np.diag(first.sum(axis=1))
    to_series = np.linalg.inv(collocation.chebyshev_basis(nodes, degree + 1))
    return nodes, 1 / (degree * (degree + 1) * heights**2), np.stack([identity, first, first @ first]), to_series


def _cardinals(points: Array, degree: int) -> Array:
    return collocation.chebyshev_basis(points, degree + 1) @ _element(degree)[3]


@cache
@compiling()
def _sampling(count: int) -> tuple[Array, Array]:
    """Where a step samples θ, with the weights; and the interpolation from there to the samples of each half step."""
    nodes, weights, *_ = _element(count - 1)
    return np.stack([nodes, weights]), _cardinals(np.stack([nodes / 2, (1 + nodes) / 2]), count - 1)


@kernel
def _assemble(powers: Array, factors: Array, edge: float, length: float, ends: Array, cardinals: Array) -> Any:
    """[A B] on all nodes, and the rows that read Θ and the field from (z, θ). A node that an end fixes is left idle.

    `factors` multiply u, u_x and u_xx; `edge` is the weight of an end node; `ends` is as in `scheme.ends`.
    """
    n = powers.shape[1]
    system, readout = np.zeros((n, n + 1)), np.zeros((1 + len(cardinals), n + 1))
    left, left_slope, _, right, right_slope, _, value, slope, _ = ends
    for i in range(n):
        for j in range(n):
            second = factors[2, i] * powers[2, i, j] / length
            system[i, j] = factors[0, i] * powers[0, i, j] + (factors[1, i] * powers[1, i, j] + second) / length
    for i in range(len(cardinals)):
        for j in range(n):
            readout[1 + i, j] = cardinals[i, j]
    low, high = factors[2, 0] / (length * edge), factors[2, -1] / (length * edge)
    for j in range(n):
        system[0, j] += low * powers[1, 0, j] / length
        system[-1, j] -= high * powers[1, -1, j] / length
    readout[0, 0] = value
    if left_slope != 0:
        system[0, 0] += low * left / left_slope
        readout[0, 0] -= slope * left / left_slope
    elif left != 0:
        for j in range(n):
            readout[0, j] += slope * system[0, j] / low  # The flux that keeps the end node still.
            system[0, j] = 0.0
        system[:, 0] = readout[:, 0] = 0.0
    if right_slope != 0:
        system[-1, n - 1] -= high * right / right_slope
        system[-1, n] = high / right_slope
    else:
        system[-1] = 0.0
        for matrix in (system, readout):
            for i in range(len(matrix)):
                matrix[i, n], matrix[i, n - 1] = matrix[i, n - 1] / right, 0.0
    return system, readout


@cache
@compiling()
def _march() -> Any:
    return specialise(ladder, "", uses=(curve,)).march


def _levels(problem: Problem) -> Iterator[Level]:
    """Each level raises the degree in space by half, and that of the input over a step by one or two."""
    horizon, intervals = float(problem.times[-1]), len(problem.times) - 1
    steps = intervals * max(1.0, np.ceil(2 * problem.signal.pace * horizon / intervals))
    degree, number = min(max(round(2 - math.log10(problem.tolerance)), 6), 14), 0
    while degree <= _HIGHEST and (steps + 20 * len(problem.signal.table)) * (degree + 8) ** 2 <= _MOST_WORK:
        yield Level(number, degree, float(horizon / steps))
        degree, number = degree * 3 // 2, number + 1


def _run(problem: Problem, level: Level) -> tuple[Array, Array]:
    degree, plant = level.resolution, problem.plant
    nodes, weights, powers, _ = _element(degree)
    factors = np.empty((3, degree + 1))
    factors[0], factors[1], factors[2] = problem.evaluate(coefficients(plant), problem.length * nodes)
    cardinals = _cardinals(problem.stations, degree) if len(problem.stations) else np.empty((0, degree + 1))
    conditions = np.array(problem.evaluate(ends(plant)))
    system, readout = _assemble(powers, factors, weights[0], problem.length, conditions, cardinals)
    start, sampling = problem.initial.projected(nodes), _sampling(4 + 3 * level.number // 2)
    out = _march()(system, start, readout, level.step, *sampling, *problem.signal, problem.times, BLOW_UP)
    return out[:, 0], out[:, 1:]


EXPONENTIAL_LINES = Scheme("the spectral element", math.inf, _levels, _run, resolutions=(3, _HIGHEST))
