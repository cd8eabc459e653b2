"""Operators on the `cells` + 1 equally spaced nodes of [0, 1].

The central ones sum by parts (Mattsson and Nordström, J. Comput. Phys. 199, 2004): with the weights H,
Hu_xx = −Au + [u_x] and Hu_x = Qu, where A is symmetric and Q + Qᵀ is zero but in the corners. So the discrete
energy changes only through the ends, as the true one does.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from solvers.forward.curve import Curve
from solvers.forward.scheme import Level, Problem
from solvers.parameters import Array

RESOLUTIONS = (8, 30_000)

_WEIGHTS = {2: [1 / 2], 4: [17 / 48, 59 / 48, 43 / 48, 49 / 48]}
_STIFFNESS = {
    2: ([[1, -1]], [-1, 2, -1]),
    4: (
        np.array([[54, -59, 4, 1, 0, 0], [-59, 118, -59, 0, 0, 0], [4, -59, 110, -59, 4, 0], [1, 0, -59, 118, -64, 4]])
        / 48,
        np.array([1, -16, 30, -16, 1]) / 12,
    ),
}
_GRADIENT = {
    2: ([[-1 / 2, 1 / 2]], [-1 / 2, 0, 1 / 2]),
    4: (
        np.array([[-48, 59, -8, -3, 0, 0], [-59, 0, 59, 0, 0, 0], [8, -59, 0, 59, -8, 0], [3, 0, -59, 0, 64, -8]]) / 96,
        np.array([1, -8, 0, 8, -1]) / 12,
    ),
}
"""By order: the rows next to x = 0, and the stencil of the interior."""


class Entries(NamedTuple):
    """A sparse matrix. Entries in the same place add up."""

    rows: Array
    columns: Array
    weights: Array

    @classmethod
    def of(cls, rows: ArrayLike, columns: ArrayLike, weights: ArrayLike) -> Entries:
        """Entries from arrays that broadcast."""
        return cls(*(part.ravel() for part in np.broadcast_arrays(rows, columns, weights)))

    @classmethod
    def join(cls, *parts: Entries) -> Entries:
        """The sum of matrices."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def scaled(self, factors: ArrayLike) -> Entries:
        """Each row times its factor, or all times one."""
        return self._replace(weights=self.weights * (np.take(factors, self.rows) if np.ndim(factors) else factors))

    def placed(self, rows: Array, columns: Array) -> Entries:
        """With row i moved to `rows[i]`, and likewise the columns. Those moved to −1 are dropped."""
        i, j = rows[self.rows], columns[self.columns]
        kept = (i >= 0) & (j >= 0)
        return Entries(i[kept], j[kept], self.weights[kept])


def weights(cells: int, order: int) -> Array:
    """H: the quadrature weights of the nodes."""
    end = _WEIGHTS[order]
    return np.concatenate([end, np.ones(cells + 1 - 2 * len(end)), end[::-1]]) / cells


def _banded(cells: int, closure: ArrayLike, stencil: ArrayLike, mirror: int) -> Entries:
    corner, reach = np.asarray(closure, float), np.size(stencil) // 2
    i, j = corner.nonzero()
    inner = np.arange(len(corner), cells + 1 - len(corner))[:, None]
    middle = Entries.of(inner, inner + np.arange(-reach, reach + 1), stencil)
    return Entries.join(Entries(i, j, corner[i, j]), middle, Entries(cells - i, cells - j, mirror * corner[i, j]))


def stiffness(cells: int, order: int) -> Entries:
    """A, for which uᵀAu ≈ ∫u_x²."""
    return _banded(cells, *_STIFFNESS[order], 1).scaled(cells)


def gradient(cells: int, order: int) -> Entries:
    """H⁻¹Q: the first derivative."""
    return _banded(cells, *_GRADIENT[order], -1).scaled(1 / weights(cells, order))


@cache
def _lagrange(count: int) -> Array:
    """The power series, about the middle of `count` nodes, of each one's cardinal polynomial."""
    return np.linalg.inv(np.vander(np.arange(count) - (count - 1) / 2, increasing=True))


def upwind(cells: int, order: int) -> Entries:
    """The first derivative from `order` + 1 nodes, most of them to the right, where the flow comes from."""
    rows, count = np.arange(cells + 1), order + 1
    first = np.clip(rows - order // 2 + 1, 0, cells - order)
    powers = np.vander(rows - first - order / 2, order, increasing=True) * np.arange(1, count)
    return Entries.of(rows[:, None], first[:, None] + np.arange(count), cells * powers @ _lagrange(count)[1:])


def interpolation(points: Array, cells: int, count: int = 6) -> tuple[Array, Array]:
    """The `count` nodes nearest to each point, and the weights of the polynomial through them."""
    first = np.clip(np.floor(points * cells).astype(int) - count // 2 + 1, 0, cells + 1 - count)
    powers = np.vander(points * cells - first - (count - 1) / 2, count, increasing=True)
    return first[:, None] + np.arange(count), powers @ _lagrange(count)


def interpolate(values: Array, points: Array) -> Array:
    """From the nodes to `points`, along the last axis."""
    nodes, factors = interpolation(points, values.shape[-1] - 1)
    return sum(values[..., nodes[:, k]] * factors[:, k] for k in range(nodes.shape[1]))  # type: ignore[return-value]


def moments(cells: int, points: Array, masses: Array) -> Array:
    """Masses at `points`, shared out to the nodes so that their sum against a smooth function is kept."""
    nodes, factors = interpolation(points, cells)
    return np.bincount(nodes.ravel(), (masses[:, None] * factors).ravel(), cells + 1)


def project(state: Curve, cells: int, order: int) -> Array:
    """A state on the nodes. What they miss of a rough one is added by its moments, so that the order survives."""
    nodes = np.arange(cells + 1) / cells
    values = state.at(nodes)
    if state.smooth:
        return values
    points, widths = state.quadrature(nodes, 12)
    missed = state.at(points) - interpolate(values, points)
    return values + moments(cells, points, widths * missed) / weights(cells, order)


def levels(problem: Problem, cells: float, step: float, power: float, most: float) -> Iterator[Level]:
    """Grids from `cells` up, each with half as many cells again and its step ∝ cells^−power, within `most` work.

    Work is cells times steps. There are none unless three fit, which an estimate needs.
    """
    pieces, horizon = len(problem.signal.table), problem.times[-1]
    counts = np.ceil(cells * 1.5 ** np.arange(20))
    steps = step * (cells / counts) ** power
    work = counts * (horizon / steps + pieces * np.arange(1, 21))
    fitting = np.count_nonzero((work <= most) & (counts <= RESOLUTIONS[1]))
    return (Level(i, int(counts[i]), float(steps[i])) for i in range(fitting * (fitting >= 3)))


def wavenumber(problem: Problem) -> float:
    """Radians per domain length that a wave of unit speed must carry."""
    return max(problem.signal.pace * problem.length, problem.initial.pace, problem.velocity.pace)
