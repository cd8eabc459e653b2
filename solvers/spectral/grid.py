"""Polynomials on [0, 1], collocated at the points of a quadrature rule.

On Gauss points the values at the two ends converge at twice the rate of the field, and the output is such a
value: it needs about half the points of a Chebyshev grid. The rule also integrates the equation exactly, so
what the equation conserves, the grid conserves.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import ArrayLike

from solvers import collocation
from solvers.parameters import Array


def radau_points(count: int) -> Array:
    """The points of the Radau rule that includes 1."""
    roots = legendre.legroots([0] * (count - 1) + [-1, 1]).real
    return np.append((1 + roots[:-1]) / 2, 1.0)


def differentiation(points: Array) -> Array:
    """The matrix that differentiates the polynomial through values at `points`."""
    gaps = points[:, None] - points + np.eye(len(points))
    products = (4 * gaps).prod(axis=1)
    matrix = np.outer(products, 1 / products) / gaps
    return matrix - np.diag(matrix.sum(axis=1))


class Grid(NamedTuple):
    """Points from 0 to 1, the matrices of the first two derivatives, and the weights of the integral."""

    points: Array
    first: Array
    second: Array
    weights: Array


@cache
def grid(order: int, count: int) -> Grid:
    """`count` collocation points, and one more at each end that has a boundary condition.

    An equation of first order is collocated at its outflow end too, on Radau points, which damp what they cannot
    resolve.
    """
    if order == 1:
        points = np.append(1 - radau_points(count)[::-1], 1.0)
    else:
        points = np.concatenate([[0.0], collocation.gauss(count)[0], [1.0]])
    first = differentiation(points)
    nodes, weights = collocation.gauss(count + 1)
    return Grid(points, first, first @ first, weights @ interpolation(points, nodes))


def interpolation(points: Array, targets: ArrayLike) -> Array:
    """The weights that take values at `points` to values at `targets`, along a new last axis."""
    return collocation.chebyshev_basis(targets, len(points)) @ np.linalg.inv(
        collocation.chebyshev_basis(points, len(points))
    )
