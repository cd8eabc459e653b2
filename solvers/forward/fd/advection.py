"""Delay lines by the Lax–Wendroff scheme, and its like of order 4: each node takes the value from one step upstream.

The schemes are explicit, and stable while a step is no longer than a cell. See Lax and Wendroff, Comm. Pure Appl.
Math. 13 (1960).
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from solvers.forward.character import finest_wave
from solvers.forward.fd import grid
from solvers.forward.fd.grid import Sparse
from solvers.forward.fitting import density
from solvers.forward.problem import Problem
from solvers.forward.scheme import Level, Scheme
from solvers.parameters import Array
from solvers.runtime.codegen import inner, kernel

_MOST_WORK = 2e9
_END_WEIGHTS = {2: [1 / 2], 4: [17 / 48, 59 / 48, 43 / 48, 49 / 48]}
"""By order, the weights next to an end of a quadrature rule on equally spaced nodes."""


@inner
def _fill_stencils(stencils: Array, courant: float) -> None:
    """Row `place` gets the Lagrange weights of nodes 0 … order for the point `courant` cells upstream of that place."""
    order = len(stencils)
    for place in range(order):
        for j in range(order + 1):
            weight = 1.0
            for k in range(order + 1):
                if k != j:
                    weight *= (place + courant - k) / (j - k)
            stencils[place, j] = weight


@inner(fastmath={"contract"})
def _step(u: Array, stencils: Array, new: Array) -> None:
    """Fill `new`, but for its last node, where the input enters."""
    order = len(stencils)
    half = order // 2
    cells = len(u) - 1
    # The central stencil, written out so that the loop runs in vector lanes.
    w0 = stencils[half, 0]
    w1 = stencils[half, 1]
    w2 = stencils[half, 2]
    inside = new[half : cells + 1 - half]
    if order == 2:
        for i in range(len(inside)):
            inside[i] = w0 * u[i] + w1 * u[i + 1] + w2 * u[i + 2]
    else:
        w3 = stencils[half, 3]
        w4 = stencils[half, 4]
        for i in range(len(inside)):
            inside[i] = w0 * u[i] + w1 * u[i + 1] + w2 * u[i + 2] + w3 * u[i + 3] + w4 * u[i + 4]
    # Near the ends the stencil is shifted to stay on the grid.
    for place in range(order):
        if place != half:
            first = 0 if place < half else cells - order
            total = 0.0
            for j in range(order + 1):
                total += stencils[place, j] * u[first + j]
            new[first + place] = total


@kernel(fastmath={"contract"})
def _advect(u: Array, order: int, courant: Array, counts: Array, inflow: Array, readout: Sparse) -> Array:
    """The `readout` of u at each output time, of shape (times, rows of the readout).

    Args:
        courant, counts: for each output time, the cells that a step crosses and the number of steps that lead there.
        inflow: the input after each step.
    """
    starts, columns, weights = readout
    out = np.zeros((len(counts), len(starts) - 1))
    new = np.empty(len(u))
    stencils = np.empty((order, order + 1))
    taken = 0
    for index in range(len(counts)):
        _fill_stencils(stencils, courant[index])
        for _ in range(counts[index]):
            _step(u, stencils, new)
            new[-1] = inflow[taken]
            u, new = new, u
            taken += 1
        for row in range(len(starts) - 1):
            total = 0.0
            for e in range(starts[row], starts[row + 1]):
                total += weights[e] * u[columns[e]]
            out[index, row] = total
    return out


def _readout(problem: Problem, nodes: Array) -> Sparse:
    """Θ in row 0, then the field at the probes."""
    output: tuple[ArrayLike, ArrayLike] = (0, 1.0)
    if problem.system.line and problem.system.line.density is not None:
        weight = density(problem)
        ages, widths = weight.quadrature(problem.length * nodes, 8)
        output = (np.arange(len(nodes)), grid.moments(nodes, 1 - ages / problem.length, widths * weight.at(ages)))
    return Sparse.of([output, *(grid.interpolation(nodes, probe.places) for probe in problem.probes)])


def _run(order: int, problem: Problem, level: Level) -> Array:
    cells = level.resolution
    times = problem.times
    gaps = np.diff(times, prepend=0.0)
    counts = np.ceil(gaps / level.step * (1 - 1e-12)).astype(np.int64)
    steps = gaps / np.maximum(counts, 1)
    # Each run of steps ends on an output time.
    to_go = np.repeat(counts.cumsum(), counts) - np.arange(1, counts.sum() + 1)
    inflow = problem.signal.at(np.repeat(times, counts) - to_go * np.repeat(steps, counts))
    nodes = np.arange(cells + 1) / cells
    end = _END_WEIGHTS[order]
    widths = np.concatenate([end, np.ones(cells + 1 - 2 * len(end)), end[::-1]]) / cells
    start = grid.project(problem.start.values[0], nodes, widths)
    courant = steps * cells / problem.length
    return _advect(start, order, courant, counts, inflow, _readout(problem, nodes))  # type: ignore[no-any-return]


def _levels(problem: Problem) -> Iterator[Level]:
    """From a grid that carries the waves, because coarser ones would lose them alike; half a cell to a step."""
    cells = max(16.0, 1.5 * finest_wave(problem))
    return grid.levels(problem, cells, step=problem.length / cells / 2, power=1.0, most=_MOST_WORK)


def _largest_step(problem: Problem, cells: int) -> float:
    """The condition of Courant, Friedrichs and Lewy, at a speed of 1."""
    return problem.length / cells


def scheme(order: int) -> Scheme:
    """The scheme of order 2 or 4."""
    name = f"explicit differences of order {order}"
    run = partial(_run, order)
    return Scheme(name, order, _levels, run, _largest_step, grid.RESOLUTIONS)
