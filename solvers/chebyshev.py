"""Polynomials on the Chebyshev–Lobatto points of [0, 1], and Gauss quadrature there."""

from __future__ import annotations

from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from solvers.parameters import Array


def nodes(count: int) -> Array:
    """`count` points from 0 to 1, ends included; a single point stands at 1."""
    return np.sin(np.linspace(0, np.pi / 2, count)) ** 2 if count > 1 else np.ones(1)


def basis(points: ArrayLike, count: int) -> Array:
    """The first `count` Chebyshev polynomials of [0, 1] at `points`, along a new last axis."""
    scaled = 2 * np.asarray(points, float) - 1
    return np.polynomial.chebyshev.chebvander(scaled, count - 1).reshape(*scaled.shape, count)


@cache
def to_series(count: int) -> Array:
    """The matrix that takes values on the nodes to Chebyshev coefficients."""
    return np.linalg.inv(basis(nodes(count), count))


def interpolation(points: ArrayLike, count: int) -> Array:
    """The weights that take values on the nodes to values at `points`, along a new last axis."""
    return basis(points, count) @ to_series(count)


@cache
def derivative(count: int) -> Array:
    """The matrix that differentiates values on the nodes."""
    x = nodes(count)
    weights = (-1.0) ** np.arange(count)
    weights[[0, -1]] /= 2
    matrix = np.outer(1 / weights, weights) / (x[:, None] - x + np.eye(count))
    return matrix - np.diag(matrix.sum(axis=1))


@cache
def gauss(count: int, panels: int = 1) -> tuple[Array, Array]:
    """Points and weights of the Gauss–Legendre rule with `count` points on each of `panels` equal parts."""
    points, weights = np.polynomial.legendre.leggauss(count)
    shifted = (np.arange(panels)[:, None] + (points + 1) / 2) / panels
    return shifted.ravel(), np.tile(weights / (2 * panels), panels)
