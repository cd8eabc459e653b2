"""The functions of one coordinate, on [0, 1], whose products make up the field.

The interval is cut into windows, each with a few functions of its own: polynomials, or a network's features. These
are joined, and turned into the modes of a string (order 2) or a beam (order 4) under the essential conditions. In
such modes the Jacobian of an elliptic equation is close to its diagonal, which `Preconditioner` relies on (Lynch,
Rice and Thomas, Numerische Mathematik 6, 1964).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.polynomial import legendre

from solvers import collocation
from solvers.collocation import Rule
from solvers.parameters import Array
from solvers.plane.weak_form import Test

INSIDE = 1e-14
"""Quadrature points keep this far from the ends of their window, so that each lies on one side of a jump."""


@dataclass(frozen=True, eq=False)
class Axis:
    """Functions on [0, 1], each with a mean square of 1.

    The first `free` meet the essential conditions with zero data, and are ordered from smooth to rough. Each of the
    others answers to one of those conditions.

    Attributes:
        cuts: the ends of the windows, from 0 to 1.
        series: the Legendre coefficients of each function in each window, of shape (windows, terms, functions).
        rule: the quadrature over the whole interval.
    """

    cuts: Array
    series: Array
    free: int
    rule: Rule

    @property
    def size(self) -> int:
        return int(self.series.shape[2])

    def table(self, points: Array, derivative: int = 0) -> Array:
        """That derivative of the functions at `points`, of shape (points, functions)."""
        return tabulate(self.cuts, self.series, points, derivative)

    @cached_property
    def from_nodes(self) -> Array:
        """As columns, the combinations that are 1 at one Lobatto point and 0 at the others. Held ends come last.

        Under an equation of second order they span the same space, and its matrices are sparse in them.
        """
        within = collocation.lobatto((self.size - 1) // len(self.series) + 1).points[:-1]
        values = self.table(np.append(self.cuts[:-1, None] + np.outer(np.diff(self.cuts), within), 1.0))
        held = np.abs(values[:, : self.free]).max(axis=1) < 1e-8
        return np.linalg.inv(np.vstack([values[~held], values[held]]))

    @cached_property
    def fit(self) -> Array:
        """The matrix that takes values at the points of `rule` to the nearest combination of the functions."""
        root = np.sqrt(self.rule.weights)
        return np.asarray(np.linalg.pinv(root[:, None] * self.table(self.rule.points)) * root)


def tabulate(cuts: Array, series: Array, points: Array, derivative: int = 0) -> Array:
    """`Axis.table`. A point on a cut belongs to the window before it."""
    windows = np.clip(np.searchsorted(cuts, points) - 1, 0, len(series) - 1)
    table = np.empty((len(points), series.shape[2]))
    for window in np.unique(windows):
        start, end = cuts[window : window + 2]
        own = windows == window
        fractions = (points[own] - start) / (end - start)
        table[own] = _legendre(fractions, series.shape[1], derivative, end - start) @ series[window]
    return table


@cache
def _differentiation(terms: int, derivative: int) -> Array:
    matrix = np.zeros((terms, terms))
    found = legendre.legder(np.eye(terms), derivative, scl=2)
    matrix[: len(found)] = found
    return matrix


def _legendre(fractions: Array, terms: int, derivative: int, width: float) -> Array:
    """A derivative of the Legendre polynomials of a window, at fractions of its width."""
    values = legendre.legvander(2 * fractions - 1, terms - 1)
    return np.asarray(values @ _differentiation(terms, derivative) / width**derivative)


def _null_space(rows: Array) -> Array:
    """An orthonormal basis of what these independent rows take to zero."""
    return np.asarray(np.linalg.qr(rows.T, mode="complete").Q[:, len(rows) :])


def make_axis(cuts: Array, local: Array, order: int, essential: Sequence[Test], open_rule: bool) -> Axis:
    """Join the windows' functions for an equation of this `order`.

    Args:
        local: the Legendre coefficients of the functions that each window has, of shape (terms, functions).
        open_rule: whether to integrate by Gauss's rule. Otherwise it is Lobatto's, with as many points as
            functions, under which the singular corners of a rectangle disturb the rest of it far less.
    """
    terms, count = local.shape
    widths = np.diff(cuts)
    # Spare points serve a singular coefficient or a network's features. Polynomials at fourth order gain nothing.
    spare = 1 if order == 4 and terms == count else count // 4 + 2
    points, weights = collocation.gauss(count + spare) if open_rule else collocation.lobatto(count)
    in_windows = cuts[:-1, None] + np.outer(widths, points)
    inner = np.clip(in_windows, cuts[:-1, None] + INSIDE, cuts[1:, None] - INSIDE)
    rule = Rule(inner.ravel(), np.outer(widths, weights).ravel())

    # Start from functions that are orthonormal in energy, so that every later step is a rotation.
    series = np.zeros((len(widths), terms, len(widths) * count))
    for window, width in enumerate(widths):
        tables = [_legendre(points, terms, derivative, width) @ local for derivative in (0, order // 2)]
        energy = np.vstack([np.sqrt(width * weights)[:, None] * table for table in tables])
        series[window, :, window * count : (window + 1) * count] = local @ np.linalg.inv(np.linalg.qr(energy).R)

    def at_end(window: int, end: int, derivative: int) -> Array:
        return np.asarray(_legendre(np.array([end]), terms, derivative, widths[window])[0] @ series[window])

    # Keep the combinations that are continuous from window to window, with three derivatives at fourth order.
    continuous = range(1 if order == 2 else 4)
    joints = [at_end(window, 1, n) - at_end(window + 1, 0, n) for window in range(len(widths) - 1) for n in continuous]
    series = series @ _null_space(np.reshape(joints, (-1, series.shape[2])))

    # Among those that meet the essential conditions, the SVD finds the modes: orthogonal in energy and in mean square.
    held = [at_end(-1 if test.end else 0, test.end or 0, test.derivative) for test in essential]
    conditions = np.reshape(held, (-1, series.shape[2]))
    values = np.sqrt(rule.weights)[:, None] * Axis(cuts, series, 0, rule).table(rule.points)
    free = _null_space(conditions)
    _, sizes, rotation = np.linalg.svd(values @ free, full_matrices=False)
    free = free @ rotation.T / sizes
    # A lift that is orthogonal to the free functions keeps the rate of a wall's value out of their rows.
    lifts = np.linalg.pinv(conditions)
    lifts -= free @ ((values @ free).T @ (values @ lifts))
    lifts /= np.linalg.norm(values @ lifts, axis=0)
    return Axis(cuts, series @ np.hstack([free, lifts]), free.shape[1], rule)
