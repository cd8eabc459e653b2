"""Compact differences of order 2 or 4 for a field of any order in x, on equal cells.

A field of order m is held as k numbers to a cell and m more, where 2k is the order of the scheme. In each cell, the
same stencils on m + k of those numbers give the field and its derivatives at the k Gauss points, and the equation
holds there. The m spare numbers are fixed by the conditions, at whichever end they stand, so nothing is upwinded.

For k = 1 these are the box scheme (m = 1) and three-point central differences (m = 2). In general the numbers are the
coefficients of B-splines, and the scheme has its full order at the cells' edges (de Boor and Swartz, SIAM J. Numer.
Anal. 10, 1973). Values anywhere else are interpolated from there.
"""

from __future__ import annotations

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Polynomial, polynomial

from solvers import collocation
from solvers.forward.curve import Curve
from solvers.forward.fd import grid, lu
from solvers.forward.fd.grid import Sparse
from solvers.parameters import Array
from solvers.runtime.clock import compiling


class Stencils(NamedTuple):
    """For each of some places, which of a field's numbers give a value there, and with what weights."""

    columns: Array
    weights: Array


@cache
@compiling()
def _splines(order: int, per_cell: int, in_x: int) -> Array:
    """The stencil on a cell of unit width, as polynomials in the place: powers down, and a column for each weight."""
    degree = order + per_cell - 1
    knots = np.arange(-degree - 1, degree + 1) // per_cell + 1
    place = Polynomial([0, 1])
    # The recurrence of Cox and de Boor, for those B-splines that reach the cell between knots `degree` and the next.
    splines = {degree: Polynomial([1.0])}
    for reached in range(1, degree + 1):
        lower = splines
        splines = {i: Polynomial([0.0]) for i in range(degree - reached, degree + 1)}
        for i, spline in lower.items():
            rising = (place - knots[i]) / (knots[i + reached] - knots[i])
            splines[i] += rising * spline
            splines[i - 1] += (1 - rising) * spline
    powers = [spline.deriv(in_x).coef for spline in splines.values()]
    return np.stack([np.pad(own, (0, degree + 1 - len(own))) for own in powers], axis=1)


class Mesh(NamedTuple):
    """Equal cells on [0, 1], each with `per_cell` Gauss points."""

    cells: int
    per_cell: int

    @property
    def points(self) -> Array:
        return collocation.gauss(self.per_cell, self.cells).points

    @property
    def size(self) -> int:
        """The number of points."""
        return self.cells * self.per_cell

    def _stencils(self, order: int, in_x: int, cells: Array, fractions: Array) -> Stencils:
        """A derivative at some places, each given by its cell and by its fraction of that cell."""
        on_unit_cell = polynomial.polyval(fractions, _splines(order, self.per_cell, in_x)).T
        weights = on_unit_cell * float(self.cells) ** in_x
        return Stencils(cells[:, None] * self.per_cell + np.arange(order + self.per_cell), weights)

    def on_points(self, order: int, in_x: int) -> Stencils:
        """A derivative in ξ of a field of this order, at every point."""
        cells, numbers = np.divmod(np.arange(self.size), self.per_cell)
        return self._stencils(order, in_x, cells, collocation.gauss(self.per_cell).points[numbers])

    def on_nodes(self, order: int, in_x: int, per_cell: int) -> Stencils:
        """The same on equally spaced nodes from 0 to 1, of which each cell has `per_cell`, counting one edge."""
        nodes = np.arange(self.cells * per_cell + 1)
        cells = np.minimum(nodes // per_cell, self.cells - 1)
        return self._stencils(order, in_x, cells, nodes / per_cell - cells)

    def at(self, order: int, in_x: int, places: Array) -> Stencils:
        """The same at any places, from the nearest edges. A field of order 0 has values only on the points."""
        known = self.on_nodes(order, in_x, 1) if order else self.on_points(order, in_x)
        nearest, factors = grid.interpolation(np.linspace(0, 1, self.cells + 1) if order else self.points, places)
        shape = (len(places), factors.shape[1] * (order + self.per_cell))
        weights = factors[..., None] * known.weights[nearest]
        return Stencils(known.columns[nearest].reshape(shape), weights.reshape(shape))


def represent(state: Curve, mesh: Mesh, order: int, is_viscous: bool) -> Array:
    """The numbers of a field of this order that stand for a state.

    Usually they match it on the points. In two cases that would cost an order, since the scheme is less accurate
    there than on the edges. A field of first order is matched on the nodes of the trapezoidal or of Simpson's rule.
    One that `is_viscous`, so that its equation differentiates it in x and t at once, matches its highest derivative.
    """
    if order == 1:
        rule = [1 / 2, 1 / 2] if mesh.per_cell == 1 else [1 / 6, 4 / 6, 1 / 6]
        nodes = mesh.per_cell * np.arange(mesh.cells)[:, None] + np.arange(len(rule))
        widths = np.bincount(nodes.ravel(), np.tile(rule, mesh.cells)) / mesh.cells
        data = grid.project(state, np.arange(mesh.size + 1) / mesh.size, widths)
        return lu.solve(_to_data(mesh, order, 0), data)
    in_x = order if is_viscous and state.smooth else 0
    at_ends = [state.derivative(lower).at([0.0, 1.0]) for lower in range((order + 1) // 2)]
    left = [both[0] for both in at_ends[: order // 2]]
    right = [both[1] for both in at_ends]
    inside = _on_points(state.derivative(in_x), mesh)
    return lu.solve(_to_data(mesh, order, in_x), np.concatenate([left, inside, right]))


def _on_points(state: Curve, mesh: Mesh) -> Array:
    """As `grid.project`. But what a Gauss rule sees of a rough state is the straight line through each cell's pair."""
    points = mesh.points
    if state.smooth or mesh.per_cell == 1:
        return grid.project(state, points, 1 / mesh.size)
    values = state.at(points)
    places, lengths = state.quadrature(np.union1d(points, np.linspace(0, 1, mesh.cells + 1)), 12)
    first = 2 * np.minimum(places * mesh.cells, mesh.cells - 1).astype(int)
    slopes = (values[first + 1] - values[first]) / (points[1] - points[0])
    missed = state.at(places) - values[first] - slopes * (places - points[first])
    return values + grid.moments(points, places, lengths * missed) * mesh.size


@lru_cache(maxsize=64)
def _to_data(mesh: Mesh, order: int, in_x: int) -> lu.Factors:
    """The factors of the matrix from a field's numbers to the data that `represent` gives."""
    if order == 1:
        return lu.real_factors(*Sparse.of([mesh.on_nodes(order, 0, mesh.per_cell)]))
    left = [mesh.at(order, lower, np.zeros(1)) for lower in range(order // 2)]
    right = [mesh.at(order, lower, np.ones(1)) for lower in range((order + 1) // 2)]
    return lu.real_factors(*Sparse.of([*left, mesh.on_points(order, in_x), *right]))
