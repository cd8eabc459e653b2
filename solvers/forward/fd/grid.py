"""Uniform grids: interpolation between their points, rough states on them, and the levels of refinement."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from solvers.forward.curve import Curve
from solvers.forward.problem import Problem
from solvers.forward.scheme import Level
from solvers.parameters import Array
from solvers.runtime.codegen import kernel

RESOLUTIONS = (8, 30_000)

_NEIGHBOURS = 6


class Sparse(NamedTuple):
    """A matrix by rows: row i has the entries from `starts[i]` to `starts[i + 1]`. Those in one place add up."""

    starts: Array
    columns: Array
    weights: Array

    @classmethod
    def of(cls, blocks: Iterable[tuple[ArrayLike, ArrayLike]]) -> Sparse:
        """One block of rows under another. Each is (columns, weights), which broadcast to (rows, entries)."""
        counts = [np.zeros(1, int)]
        columns = []
        weights = []
        for block in blocks:
            own_columns, own_weights = np.broadcast_arrays(*np.atleast_2d(*block))
            kept = own_weights != 0
            counts.append(kept.sum(axis=1))
            columns.append(own_columns[kept])
            weights.append(own_weights[kept])
        starts = np.concatenate(counts).cumsum(dtype=np.uint32)
        return cls(starts, np.concatenate(columns).astype(np.uint32), np.concatenate(weights).astype(float))


@kernel
def interpolation(points: Array, targets: Array) -> tuple[Array, Array]:
    """For each target, the numbers of the six nearest of the increasing `points`, and their Lagrange weights."""
    nearest = np.empty((len(targets), _NEIGHBOURS), np.intp)
    weights = np.empty((len(targets), _NEIGHBOURS))
    for i, target in enumerate(targets):
        low = 0
        high = len(points)
        while high - low > 1:
            middle = (low + high) // 2
            if points[middle] <= target:
                low = middle
            else:
                high = middle
        first = min(max(high - _NEIGHBOURS // 2, 0), len(points) - _NEIGHBOURS)
        for j in range(first, first + _NEIGHBOURS):
            weight = 1.0
            for k in range(first, first + _NEIGHBOURS):
                if k != j:
                    weight *= (target - points[k]) / (points[j] - points[k])
            nearest[i, j - first] = j
            weights[i, j - first] = weight
    return nearest, weights


def moments(points: Array, places: Array, masses: Array) -> Array:
    """Masses at `places`, shared out to the points so that their sum against a smooth function is kept."""
    nearest, weights = interpolation(points, places)
    return np.bincount(nearest.ravel(), (masses[:, None] * weights).ravel(), len(points))


def project(state: Curve, points: Array, widths: Array | float) -> Array:
    """A state on the points of a quadrature rule with the weights `widths`.

    What the points miss of a rough state is added by its moments, so that the order of the scheme survives.
    """
    values = state.at(points)
    if state.smooth:
        return values
    places, lengths = state.quadrature(points, 12)
    nearest, weights = interpolation(points, places)
    missed = state.at(places) - (values[nearest] * weights).sum(axis=1)
    return values + moments(points, places, lengths * missed) / widths


def levels(problem: Problem, cells: float, step: float, power: float, most: float) -> Iterator[Level]:
    """Grids from `cells` up, each with half as many cells again and its step ∝ cells^−power, within `most` work.

    Work is cells times steps. There are none unless three fit, which an estimate needs.
    """
    counts = np.ceil(cells * 1.5 ** np.arange(20))
    steps = step * (cells / counts) ** power
    steps_for_breaks = len(problem.signal.table) * np.arange(1, len(counts) + 1)
    work = counts * (problem.times[-1] / steps + steps_for_breaks)
    fitting = np.count_nonzero((work <= most) & (counts <= RESOLUTIONS[1]))
    return (Level(i, int(counts[i]), float(steps[i])) for i in range(fitting if fitting >= 3 else 0))
