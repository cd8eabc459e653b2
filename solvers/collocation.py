"""Polynomials on [0, 1]: the points of Chebyshev, Gauss, Radau and Lobatto, and the matrices that act on them.

The barycentric formulas are those of Berrut and Trefethen, SIAM Review 46 (2004).
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev, legendre
from numpy.typing import ArrayLike

from solvers.parameters import Array


class Rule(NamedTuple):
    """A quadrature rule on [0, 1]."""

    points: Array
    weights: Array


def chebyshev_points(count: int) -> Array:
    """`count` Chebyshev–Lobatto points from 0 to 1, ends included; a single point stands at 1."""
    return np.sin(np.linspace(0, np.pi / 2, count)) ** 2 if count > 1 else np.ones(1)


def chebyshev_basis(points: ArrayLike, count: int) -> Array:
    """The first `count` Chebyshev polynomials of [0, 1] at `points`, along a new last axis."""
    scaled = 2 * np.asarray(points, float) - 1
    return chebyshev.chebvander(scaled, count - 1).reshape(*scaled.shape, count)


@cache
def to_series(count: int) -> Array:
    """The matrix that takes values on the Chebyshev points to Chebyshev coefficients."""
    return np.linalg.inv(chebyshev_basis(chebyshev_points(count), count))


def chebyshev_interpolation(targets: ArrayLike, count: int) -> Array:
    """The weights that take values on `count` Chebyshev points to values at `targets`, along a new last axis."""
    return chebyshev_basis(targets, count) @ to_series(count)


def interpolation(points: Array, targets: ArrayLike) -> Array:
    """The same from any distinct `points`."""
    count = len(points)
    return chebyshev_basis(targets, count) @ np.linalg.inv(chebyshev_basis(points, count))


def differentiation(points: Array) -> Array:
    """The matrix that differentiates the polynomial through values at `points`."""
    gaps = points[:, None] - points + np.eye(len(points))
    # The factor 4 keeps the products of many gaps near 1.
    products = (4 * gaps).prod(axis=1)
    matrix = np.outer(products, 1 / products) / gaps
    # A constant has no slope, which gives the diagonal with the least round-off.
    return matrix - np.diag(matrix.sum(axis=1))


@cache
def gauss(count: int, panels: int = 1) -> Rule:
    """The Gauss–Legendre rule with `count` points on each of `panels` equal parts."""
    points, weights = legendre.leggauss(count)
    shifted = (np.arange(panels)[:, None] + (points + 1) / 2) / panels
    return Rule(shifted.ravel(), np.tile(weights / (2 * panels), panels))


def radau_points(count: int) -> Array:
    """The points of the Gauss–Radau rule that includes 1."""
    roots = legendre.legroots([0] * (count - 1) + [-1, 1]).real
    return np.append((1 + roots[:-1]) / 2, 1.0)


@cache
def lobatto(count: int) -> Rule:
    """The Gauss–Lobatto rule, which includes both ends. Its inner points are eigenvalues (Golub and Welsch, 1969)."""
    degree = count - 1
    k = np.arange(1, degree - 1)
    jacobi = np.diag(np.sqrt(k * (k + 2) / ((2 * k + 1) * (2 * k + 3))), -1)
    points = np.concatenate([[-1.0], np.linalg.eigvalsh(jacobi), [1.0]])
    heights = legendre.legval(points, np.eye(count)[degree])
    return Rule((points + 1) / 2, 1 / (degree * count * heights**2))
