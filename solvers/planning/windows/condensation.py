"""The exact solution of a linear problem on windows, one harmonic at a time.

In each window the field equations give V from the window's C and the lumped unknowns z. What is left are the joins
C_next = ΦC + Γz + g and the scalar rows: a banded system with a border, solved by sparse LU with pivoting. No step
spans more than one window's growth, so a dither of 1e15 times the output keeps all its digits. This is condensation
of parameters (Ascher, Mattheij and Russell, Numerical Solution of Boundary Value Problems for ODEs, 1988).
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from solvers.parameters import Array
from solvers.planning.windows.grid import Grid

if TYPE_CHECKING:
    from jaxtyping import Inexact, Int


class _Entries(NamedTuple):
    """Some entries of the sparse matrices. The three broadcast together, with the members and harmonics first."""

    rows: Array | int
    columns: Array
    values: Array


class Condensed:
    """The factors of the Jacobian that has these `coefficients`, which do not depend on t.

    Inside, the harmonics come second: (members, harmonics, windows, rows, columns).
    """

    def __init__(self, grid: Grid, coefficients: Mapping[int, Array]) -> None:
        self.grid = grid
        self.coefficients = coefficients
        fields = len(grid.orders)
        self._inherited = sum(grid.orders)
        self._lumped = grid.system.unknown_count - fields
        self._size = grid.windows * self._inherited + self._lumped
        in_fields = {n: value for n, value in coefficients.items() if grid.system.partials[n].row < fields}
        self._in_scalars = {n: value for n, value in coefficients.items() if n not in in_fields}

        blocks, row_weights = self._blocks(in_fields)
        is_free = np.append(~grid.inherited, np.zeros(self._lumped, bool))
        inverse = grid.basis.invert(blocks[..., is_free])
        self._fit = inverse * row_weights[..., None, :]
        # A window's weights for a unit of each of its C, and of each lumped unknown.
        self._response = np.zeros((*blocks.shape[:3], grid.width, self._inherited + self._lumped), complex)
        self._response[..., grid.inherited, : self._inherited] = np.eye(self._inherited)
        self._response[..., ~grid.inherited, :] = -inverse @ blocks[..., ~is_free]
        self._scalar_weights, self._solve_joins = self._factor_joins()

    def _blocks(self, coefficients: Mapping[int, Array]) -> tuple[Array, Array]:
        """Each window's field equations by its weights and the lumped unknowns, and the scale given to each row."""
        grid = self.grid
        fields = len(grid.orders)
        points = len(grid.basis.rule.points)
        distinct_windows = max(coefficient.shape[1] for coefficient in coefficients.values())
        batch = (grid.count, grid.harmonics, distinct_windows)
        blocks = np.zeros((*batch, fields, points, grid.width + self._lumped), complex)
        for number, coefficient in coefficients.items():
            row, term, _ = grid.system.partials[number]
            scaled = np.moveaxis(coefficient * grid.factor(term), 3, 1)
            if term in grid.readers:
                matrix = grid.readers[term].matrix[:, None, None]
                blocks[..., row, :, grid.columns[term.unknown]] += scaled[..., None] * matrix
            else:
                blocks[..., row, :, grid.width + term.unknown - fields] += scaled
        largest = np.abs(blocks[..., : grid.width].view(float)).max(axis=(-2, -1))
        row_weights = np.sqrt(grid.basis.rule.weights) / largest[..., None]
        blocks *= row_weights[..., None]
        return blocks.reshape(*batch, fields * points, -1), row_weights.reshape(*batch, -1)

    def _factor_joins(self) -> tuple[Array, Callable[[Array], Array]]:
        """The scale given to each scalar row, and the solver of the system for every window's C and for z.

        Its rows are the scalar rows, such as the boundary conditions, and then the joins between windows.
        """
        grid = self.grid
        inherited = self._inherited
        fields = len(grid.orders)
        members = np.arange(grid.count)
        scalars = inherited + self._lumped
        border = grid.windows * inherited + np.arange(self._lumped)
        # The unknowns that each window's weights depend on.
        reach = np.hstack(
            [np.arange(grid.windows * inherited).reshape(-1, inherited), np.tile(border, (grid.windows, 1))]
        )

        readings: list[_Entries] = []
        largest = np.zeros((grid.count, grid.harmonics, scalars))
        for number, coefficient in self._in_scalars.items():
            row, term, _ = grid.system.partials[number]
            scaled = (coefficient * grid.factor(term))[:, 0, 0, :, None]
            if term in grid.readers:
                matrix, window = grid.readers[term]
                assert window is not None
                response = self._response[members, :, window % self._response.shape[2], grid.columns[term.unknown]]
                by_cause = (matrix[:, None] @ response)[:, :, 0]
                readings.append(_Entries(row - fields, reach[window][:, None], scaled * by_cause))
            else:
                readings.append(_Entries(row - fields, border[term.unknown - fields], scaled))
            size = np.abs(scaled[..., 0]) * float(grid.windows) ** term.in_x
            largest[..., row - fields] = np.maximum(largest[..., row - fields], size)
        weights = 1 / largest

        joins = scalars + np.arange((grid.windows - 1) * inherited).reshape(-1, inherited, 1)
        transfer = grid.ends[:, None, None] @ self._response[:, :, : grid.windows - 1]
        entries = [reading._replace(values=reading.values * weights[..., reading.rows, None]) for reading in readings]
        # A join says that C_next − ΦC − Γz is given.
        entries.append(_Entries(joins, reach[:-1, None], -transfer))
        entries.append(_Entries(joins, reach[1:, :inherited, None], np.ones((grid.count, grid.harmonics, 1, 1, 1))))
        blocks = grid.count * grid.harmonics
        flat = [[part.reshape(blocks, -1) for part in np.broadcast_arrays(*entry)] for entry in entries]
        rows, columns, values = (np.hstack(parts) for parts in zip(*flat, strict=True))
        return weights, _sparse_solver(rows, columns, values, self._size)

    def solve(self, rows: Mapping[int, Array], gaps: Array | None = None) -> Array:
        """The unknowns that the Jacobian takes to these `rows` and `Grid.gaps`. What is left out is zero."""
        grid = self.grid
        inherited = self._inherited
        fields = len(grid.orders)
        points = len(grid.basis.rule.points)
        batch = (grid.count, grid.harmonics, grid.windows)
        in_fields = np.zeros((*batch, fields, points), complex)
        for row in rows.keys() & range(fields):
            in_fields[..., row, :] = np.moveaxis(rows[row], 3, 1)
        unknowns = grid.zeros()
        weights, lumped = grid.parts(unknowns)
        fitted = self._fit @ in_fields.reshape(*batch, -1, 1)
        weights[:, :, ~grid.inherited] = np.moveaxis(fitted[..., 0], 1, 3)

        # So far C and z are zero. They must make up what the scalar rows and the joins still lack.
        lacking = np.zeros((grid.count, grid.harmonics, self._size), complex)
        for row, reached in grid.apply(self._in_scalars, unknowns).items():
            missing = (rows.get(row, 0) - reached)[:, 0, 0]
            lacking[..., row - fields] = missing * self._scalar_weights[..., row - fields]
        in_joins = (0 if gaps is None else gaps) - grid.gaps(unknowns)
        lacking[..., inherited + self._lumped :] = np.moveaxis(in_joins, 3, 1).reshape(*batch[:2], -1)
        found = self._solve_joins(lacking.reshape(-1, self._size)).reshape(lacking.shape)

        causes = np.empty((*batch, inherited + self._lumped), complex)
        causes[..., :inherited] = found[..., : -self._lumped].reshape(*batch, inherited)
        causes[..., inherited:] = found[..., None, -self._lumped :]
        weights += np.moveaxis((self._response @ causes[..., None])[..., 0], 1, 3)
        lumped += np.moveaxis(found[..., -self._lumped :], 1, 2)
        return unknowns


def _sparse_solver(
    rows: Int[Array, "systems entries"],
    columns: Int[Array, "systems entries"],
    values: Inexact[Array, "systems entries"],
    size: int,
) -> Callable[[Array], Array]:
    """The solver of many systems of one `size`.

    They are factored as one block-diagonal matrix. A singular or non-finite one gives NaN and spares the others.
    """
    from scipy.sparse import csc_array
    from scipy.sparse.linalg import splu

    count = len(values)
    if np.isfinite(values).all():
        offsets = size * np.arange(count)[:, None]
        places = (rows + offsets).ravel(), (columns + offsets).ravel()
        try:
            factors = splu(csc_array((values.ravel(), places), shape=(count * size,) * 2), "NATURAL", relax=1)
        except RuntimeError:
            pass
        else:
            return lambda right: factors.solve(right.ravel()).reshape(right.shape)
    # Some system is at fault. Halving the batch finds it.
    if count == 1 or not np.isfinite(values).all(axis=1).any():
        return lambda right: np.full_like(right, np.nan)
    halves = slice(count // 2), slice(count // 2, None)
    solvers = [_sparse_solver(rows[half], columns[half], values[half], size) for half in halves]
    return lambda right: np.vstack([solver(right[half]) for solver, half in zip(solvers, halves, strict=True)])
