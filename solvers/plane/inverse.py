"""Approximate inverses of the Jacobian J(s) at some shifts s, with which iterations correct their residuals."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy

import numpy as np
from numpy.typing import ArrayLike

from solvers.algebra import applied, solve_each
from solvers.parameters import Array
from solvers.plane.anderson import anderson
from solvers.plane.arrays import combined
from solvers.plane.grid import Galerkin
from solvers.plane.linearisation import Linearisation

Solver = Callable[[Array], Array]
"""From rows of shape (shifts, *grid.shape) to the fields that give them."""

_FEW_MODES = 5
_MORE_MODES = 8
_MANY_MODES = 24
"""Of each axis, the modes among which a preconditioner is exact: the quick one of a linear plant, that of a nonlinear
plant, whose iterations are longer, and the thorough one."""

_MOST_ELIMINATED = 150
"""Unknowns."""

_STALLED = 1e-12
"""An iteration that misses its tolerance and ends above this has stopped short of round-off."""


class Preconditioner:
    """J(s)⁻¹ at each of the `shifts`, roughly. A `thorough` one is nearer to it, and takes far longer to make.

    The quick one serves most plants. Strong advection, high contrast or a stiff wall need the other.
    """

    def __init__(self, jacobian: Linearisation, shifts: ArrayLike, thorough: bool = False) -> None:
        self.jacobian = jacobian
        self.shifts = np.asarray(shifts, complex)
        self._make(thorough)

    def _make(self, thorough: bool) -> None:
        jacobian = self.jacobian
        grid = self.jacobian.grid
        self.thorough = thorough
        if not isinstance(grid, Galerkin):
            self._solver = _by_elimination(jacobian, self.shifts)
        elif thorough and grid.plant.order == 2:
            self._solver = _through_nodes(jacobian, grid, self.shifts)
        else:
            quick = _FEW_MODES if grid.plant.linear else _MORE_MODES
            self._solver = _by_modes(jacobian, self.shifts, _MANY_MODES if thorough else quick)

    def __call__(self, rows: Array) -> Array:
        return self._solver(rows)

    def solve(self, rows: Array, tolerance: float, beside: float = 0.0, guess: Array | None = None) -> Array:
        """J(s)⁻¹·rows at each shift, by iteration. If that stalls, the preconditioner becomes thorough.

        The `tolerance` is relative to the result, or to the size of a larger field that it is to stand `beside`.
        """
        rows = np.broadcast_to(rows, (len(self.shifts), *self.jacobian.grid.shape))
        start = self(rows) if guess is None else guess
        sizes = np.maximum(np.linalg.norm(start, axis=(1, 2), keepdims=True), beside)
        sizes[sizes == 0] = 1.0
        wanted = rows / sizes

        def correction(fields: Array) -> Array:
            return self(self.jacobian.apply(fields, self.shifts) - wanted)

        found = anderson(correction, start / sizes, tolerance, floor=1.0 if beside else 0.0)
        if max(tolerance, _STALLED) < found.error < np.inf and not self.thorough:
            self._make(thorough=True)
            return self.solve(rows, tolerance, beside)
        return np.asarray(found.value * sizes)

    def responses(self, tolerance: float, guesses: Array | None = None) -> tuple[Array, Array]:
        """The fields for a unit of each input, of shape (shifts, inputs, *grid.shape), and the transfer matrices."""
        jacobian = self.jacobian
        starts = [None] * len(jacobian.drive) if guesses is None else guesses.swapaxes(0, 1)
        each = [self.solve(-drive, tolerance, guess=start) for drive, start in zip(jacobian.drive, starts, strict=True)]
        fields = np.stack(each, axis=1)
        return fields, jacobian.sensed(fields).mT + jacobian.direct


def solved(
    jacobian: Linearisation,
    shifts: Array,
    rows: Array,
    tolerance: float,
    beside: float = 0.0,
    guess: Array | None = None,
) -> Array:
    """`Preconditioner.solve` for a single use on a Galerkin grid. On the coarsest, elimination is quicker."""
    if rows[0].size > _MOST_ELIMINATED:
        return Preconditioner(jacobian, shifts).solve(rows, tolerance, beside, guess)
    blocks, weights = _balanced_blocks(jacobian.block(max(jacobian.grid.shape)).matrices, shifts)
    right = weights * rows.reshape(len(rows), -1)
    return solve_each(blocks, right[..., None]).reshape(rows.shape)


def _balanced_blocks(matrices: Array, shifts: Array) -> tuple[Array, Array]:
    """A block of J at each shift, with its rows scaled, and their weights.

    The rows of the equation and of its conditions have different units, which must not decide the pivots.
    """
    powers = shifts[:, None] ** np.arange(len(matrices))
    weights = 1 / (np.abs(powers) @ np.abs(matrices).max(axis=2))
    blocks = shifts[:, None, None] * matrices[-1]
    for power in range(len(matrices) - 2, 0, -1):
        blocks += matrices[power]
        blocks *= shifts[:, None, None]
    blocks += matrices[0]
    blocks *= weights[:, :, None]
    return blocks, weights


def _by_modes(jacobian: Linearisation, shifts: Array, modes: int) -> Solver:
    """Exact among the smoothest `modes` of each axis, and diagonal in the others, where diffusion prevails."""
    powers = shifts[:, None] ** np.arange(len(jacobian.diagonals))
    reciprocals = 1 / combined(powers, jacobian.diagonals)
    places, matrices = jacobian.block(modes)
    blocks, weights = _balanced_blocks(matrices, shifts)
    inverses = solve_each(blocks, np.eye(len(places))) * weights[:, None]

    def solve(rows: Array) -> Array:
        fields = np.multiply(rows, reciprocals, order="C")
        smooth_rows = rows.reshape(len(rows), -1)[:, places]
        fields.reshape(len(rows), -1)[:, places] = applied(inverses, smooth_rows)
        return np.asarray(fields)

    return solve


def _by_elimination(jacobian: Linearisation, shifts: Array) -> Solver:
    """Exact, on a grid of nodal functions."""
    from scipy.sparse import diags_array
    from scipy.sparse.linalg import splu

    from solvers.plane.sparse import matrices

    powers = matrices(jacobian)
    factors = []
    for shift in shifts:
        matrix = sum((shift**power * powers[power] for power in range(1, len(powers))), powers[0])
        weights = 1 / abs(matrix).max(axis=1).toarray().ravel()
        balanced = (diags_array(weights) @ matrix).tocsc()
        try:
            lu = splu(balanced, "MMD_AT_PLUS_A", 0.01, options={"SymmetricMode": True})
        except RuntimeError:  # The matrix is singular.
            return lambda rows: rows * np.nan
        factors.append((lu, weights))

    def solve(rows: Array) -> Array:
        solved = [lu.solve(weights * own.ravel()) for (lu, weights), own in zip(factors, rows, strict=True)]
        return np.reshape(solved, rows.shape)

    return solve


def _through_nodes(jacobian: Linearisation, grid: Galerkin, shifts: Array) -> Solver:
    """Exact, by elimination on the nodal functions that span the same space."""
    on_nodes = copy(jacobian)
    on_nodes.grid = grid.nodal()
    eliminate = _by_elimination(on_nodes, shifts)
    trial_x, trial_y = (axis.from_nodes for axis in grid.axes)
    test_x, test_y = (axis.from_nodes.T.copy() for axis in grid.axes)
    for test, axis in zip((test_x, test_y), grid.axes, strict=True):
        test[axis.free :] = np.eye(axis.size)[axis.free :]  # An essential condition keeps its own row.
    return lambda rows: trial_x @ eliminate(test_x @ rows @ test_y.T) @ trial_y.T
