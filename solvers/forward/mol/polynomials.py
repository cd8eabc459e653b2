"""Between a problem's curves and probes, and the unknowns y of a `Discretisation`."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from solvers.forward.curve import Curve, sample
from solvers.forward.problem import REST, Problem
from solvers.parameters import Array
from solvers.system.discretisation import Discretisation


class _Data(NamedTuple):
    """Where a field's unknowns are values, and where slopes. The values come first."""

    values: Array
    slopes: Array


@cache
def _data(grid: Discretisation, unknown: int) -> _Data:
    data = grid.data(unknown) if unknown < len(grid.system.fields) else [(0.0, 0)]
    return _Data(*(np.array([place for place, in_x in data if in_x == order], float) for order in (0, 1)))


def _fill(grid: Discretisation, unknown: int, curve: Curve, out: Array) -> None:
    values, slopes = _data(grid, unknown)
    out[: len(values)] = sample(*curve, values)
    if len(slopes):
        out[len(values) :] = curve.derivative().at(slopes)
    if not curve.smooth:
        out[: len(grid.points)] = curve.projected(grid.points)


def start_vector(problem: Problem, grid: Discretisation) -> Array:
    """y at t = 0. A rough field is projected, so that for t > 0 a diffusion converges spectrally from any start."""
    y = np.zeros(grid.size)
    for blocks, curves in ((enumerate(grid.blocks), problem.start.values), (grid.rates.items(), problem.start.rates)):
        for unknown, block in blocks:
            if curves[unknown] is not REST:
                _fill(grid, unknown, curves[unknown], y[block])
    return y


def readout(problem: Problem, grid: Discretisation) -> Array:
    """The matrix from y to Θ and the probes."""
    matrix = np.zeros((problem.width, grid.size))
    matrix[0, grid.outputs.start] = 1
    row = 1
    for unknown, places in problem.probes:
        is_field = unknown < len(grid.system.fields)
        matrix[row : row + len(places), grid.blocks[unknown]] = grid.basis(unknown, places) if is_field else 1
        row += len(places)
    return matrix
