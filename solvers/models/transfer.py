"""The transfer matrix P(s) = C (sE − A)⁻¹ B + D of a model, to round-off.

Each solve is refined with residuals in extended precision, and the last correction estimates its error (Higham,
Accuracy and Stability of Numerical Algorithms, 2002, chapter 12).
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from solvers.algebra import invert_each, solve_each
from solvers.models.model import LinearModel
from solvers.parameters import Array, chunks

if TYPE_CHECKING:
    from scipy.sparse import csc_array
    from scipy.sparse.linalg import SuperLU

Solver = Callable[[Array], Array]
"""From b to the z of (sE − A) z = b, both of shape (states, columns)."""

MOST_DENSE = 100
"""A model of up to this many states is treated as dense, and is not reduced."""

_LOST = 1e-2
"""A gain whose relative error is above this is zero to round-off."""

_REFINEMENTS = 3
_EPS = np.finfo(float).eps


class Transfer(NamedTuple):
    """At each s. All is NaN at a pole.

    Attributes:
        matrix: P(s) without the delay, of shape (points, outputs, inputs).
        unforced: of shape (points, outputs). At s = 0 it is the steady output without input.
        error: an estimate of the absolute error of each entry of `matrix`.
    """

    matrix: Array
    unforced: Array
    error: Array


class Inverse(NamedTuple):
    """P⁻¹, of shape (points, inputs, outputs), and its relative error. It is infinite where P is singular."""

    matrix: Array
    error: Array

    @property
    def lost(self) -> Array:
        """Whether P is singular to round-off."""
        return np.asarray(~np.isfinite(self.matrix).all(axis=(1, 2)))


def factorised(model: LinearModel, s: complex) -> Solver | None:
    """The solver of (sE − A) z = b; None if that matrix is singular."""
    matrix = (s * model.E - model.A).tocsc()
    largest = np.zeros(model.states)
    np.maximum.at(largest, matrix.indices, np.abs(matrix.data))
    if not (largest > 0).all():
        return None
    # With rows of one size, the diagonal is usually a good pivot.
    matrix.data /= largest[matrix.indices]
    factors = eliminated(matrix, least_pivot=0.1)
    return None if factors is None else lambda right: factors.solve(right / largest[:, None])


def eliminated(matrix: csc_array, least_pivot: float) -> SuperLU | None:
    """The LU factors; None if it is singular. A diagonal entry is the pivot if it has this share of the largest."""
    from scipy.sparse.linalg import splu

    try:
        # The ordering is for symmetric patterns. SuperLU's own, wider blocks would pad a mesh's factors with zeros.
        return splu(matrix, "MMD_AT_PLUS_A", least_pivot, relax=1, panel_size=4, options={"SymmetricMode": True})
    except RuntimeError:
        return None


def transfer(model: LinearModel, s: Array, solver: Solver | None = None) -> Transfer:
    """The model's response at the points `s`. A `solver` may be given for a single point."""
    if model.states <= MOST_DENSE:
        pieces = [_dense(model, s[own]) for own in chunks(len(s), 2**20 // model.states**2)]
    else:
        pieces = [_sparse(model, point if point.imag else point.real, solver) for point in s]
    return joined(pieces)


def joined(pieces: Iterable[Transfer]) -> Transfer:
    """The responses at several sets of points, as one."""
    return Transfer(*map(np.concatenate, zip(*pieces, strict=True)))


def inverse_model(model: LinearModel) -> LinearModel:
    """The model from the outputs to the inputs that cause them. It is regular at the poles of the first."""
    from scipy import sparse

    selector = np.eye(model.inputs, model.states + model.inputs, model.states)
    return LinearModel(
        sparse.block_array([[model.A, sparse.csc_array(model.B)], [model.C, model.D]]),
        -selector.T,
        selector,
        E=sparse.block_diag([model.E, sparse.csc_array(model.D.shape)]),
        source=np.append(model.source, model.offset),
    )


def inverted(found: Transfer) -> Inverse:
    """The inverse of each matrix. At a pole, one input needs to be nothing."""
    with np.errstate(all="ignore"):
        matrix = invert_each(found.matrix)
        # The trace of |P⁻¹||δP| is the same in all units.
        error = np.einsum("mij,mji->m", np.abs(matrix), found.error)
    at_pole = np.isnan(found.matrix).all(axis=(1, 2)) & (found.matrix.shape[1] == 1)
    matrix[~(error < _LOST)] = np.inf
    matrix[at_pole] = 0
    return Inverse(matrix, np.where(at_pole, 0.0, error))


def _dense(model: LinearModel, s: Array) -> Transfer:
    matrices = s[:, None, None] * model.E.toarray() - model.A.toarray()
    with np.errstate(all="ignore"):
        largest = np.abs(matrices).max(axis=2, keepdims=True)
        solve = partial(solve_each, matrices / largest)
        return _refined(model, s, lambda right: solve(right / largest))


def _sparse(model: LinearModel, s: complex, solver: Solver | None) -> Transfer:
    solve = solver or factorised(model, s) or (lambda right: right * np.nan)
    with np.errstate(all="ignore"):
        return _refined(model, np.array([s]), lambda right: solve(right[0])[None])


def _refined(model: LinearModel, s: Array, solve: Solver) -> Transfer:
    """`solve` takes and returns arrays of shape (points, states, columns)."""
    precise = np.clongdouble if np.iscomplexobj(s) else np.longdouble
    columns = np.column_stack([model.B, model.source]) if model.source.any() else model.B
    right = np.broadcast_to(columns.astype(s.dtype), (len(s), *columns.shape))

    def residual(z: Array) -> Array:
        flat = np.moveaxis(z, 1, 0).reshape(model.states, -1)
        # The matrices are real, so they take the real and the imaginary parts as columns of their own.
        parts = np.ascontiguousarray(flat).view(np.longdouble)
        by_point = (model.states, len(s), -1)
        by_mass = np.moveaxis((model.E @ parts).view(precise).reshape(by_point), 0, 1)
        by_dynamics = np.moveaxis((model.A @ parts).view(precise).reshape(by_point), 0, 1)
        return np.asarray(right - s[:, None, None] * by_mass + by_dynamics, s.dtype)

    z = solve(right).astype(precise)
    for _ in range(_REFINEMENTS):
        correction = solve(residual(z))
        z += correction
        change = np.abs(model.C @ correction)
        # The entries of C are themselves rounded, so an output that cancels has fewer digits.
        round_off = _EPS * (np.abs(model.C) @ np.abs(z.astype(s.dtype)))
        if not (change > 100 * round_off).any():
            break
    read = (model.C @ z).astype(complex)
    unforced = model.offset + read[..., model.inputs :].sum(axis=2)
    error = (change + round_off)[..., : model.inputs] + _EPS * np.abs(model.D)
    return Transfer(read[..., : model.inputs] + model.D, unforced, error)
