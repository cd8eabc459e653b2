"""A search for unstable poles that are too fast to show in a model's reduction.

A model whose energy zᵀEz can only fall has none, which covers most models of heat and of transport. In any other,
Arnoldi's method on (σE − A)⁻¹E finds the poles that stand out near σ, and an unstable one stands out from those of
a damped plant. σ climbs to the fastest rate in the matrices. That is a search, not a proof.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from solvers.models.model import LinearModel
from solvers.models.projection import arnoldi, irregular
from solvers.models.transfer import MOST_DENSE, eliminated, factorised
from solvers.parameters import Array

if TYPE_CHECKING:
    from scipy.sparse import csc_array

_STEPS = 24
"""Of Arnoldi's method, and of inverse iteration."""
_RATIO = 100.0
"""Of one shift to the one before."""
_MOST_SHIFTS = 6
_MOST_SUSPECTS = 2
"""At each shift, so many Ritz values that may be unstable are followed up."""
_CONVERGED = 1e-8
_MARGIN = 1e-8
"""A pole this close to the imaginary axis, relative to its size or to the natural rate, counts as on it."""
_ASYMMETRY = 1e-13
"""What the round-off of assembly leaves of E − Eᵀ, relative to the diagonal."""


def is_dissipative(model: LinearModel, time: float) -> bool:
    """Whether zᵀEz is an energy that no free motion raises: E = Eᵀ > 0 and A + Aᵀ ≤ 0. No pole is then unstable."""
    # A row such as a Dirichlet condition holds its own state at zero, so that state takes no part.
    is_algebraic = _row_sizes(model.E) == 0
    is_held = is_algebraic & ((model.A != 0).sum(axis=1) == 1) & (model.A.diagonal() != 0)
    free = np.flatnonzero(~is_held)
    mass = model.E[:, free][free]
    dynamics = model.A[:, free][free]
    weights = mass.diagonal()
    if not (len(free) and (weights > 0).all()):
        return False
    skew = (mass - mass.T).tocoo()
    if (np.abs(skew.data) > _ASYMMETRY * np.sqrt(weights[skew.row] * weights[skew.col])).any():
        return False
    loss = _MARGIN / time * mass - (dynamics + dynamics.T) / 2
    return _is_positive_definite(loss.tocsc()) and _is_positive_definite(mass.tocsc())


def _row_sizes(matrix: csc_array) -> Array:
    return np.bincount(matrix.indices, np.abs(matrix.data), matrix.shape[0])


def _is_positive_definite(matrix: csc_array) -> bool:
    """A symmetric matrix is, if elimination down its diagonal meets only positive pivots."""
    if not (matrix.diagonal() > 0).all():
        return False
    factors = eliminated(matrix, least_pivot=0.0)
    if factors is None or not np.array_equal(factors.perm_r, factors.perm_c):
        return False
    return bool((factors.U.diagonal() > 0).all())


def fast_unstable_pole(model: LinearModel, given: LinearModel, time: float) -> complex:
    """An unstable pole beyond the reach of the model's `Pencil`; NaN if none is found.

    The `model` is the `given` one scaled, which suits the search but hides its energy.
    """
    # The small model shows the poles up to this rate.
    seen = (1e5 if model.states <= MOST_DENSE else 10.0) / time
    mass = _row_sizes(model.E)
    dynamics = _row_sizes(model.A)
    fastest = (dynamics[mass > 0] / mass[mass > 0]).max(initial=0.0)
    shifts = 7.39 * seen * _RATIO ** np.arange(_MOST_SHIFTS)
    shifts = shifts[shifts <= _RATIO * fastest]
    if not len(shifts) or is_dissipative(given, time):
        return complex(np.nan)
    for shift in shifts:
        solve = factorised(model, shift)
        if solve is None:
            break
        lags, residuals = arnoldi(model, solve, solve(model.E @ irregular(model.states)), _STEPS)
        # Much shorter lags are the algebraic rows, seen through round-off.
        standing_out = (np.abs(lags) * shift > 1e-3) & (residuals < 1e-2 * np.abs(lags)) & (lags.imag >= 0)
        lags = lags[standing_out]
        residuals = residuals[standing_out]
        guesses = shift - 1 / lags
        uncertainties = residuals / np.abs(lags) ** 2
        suspects = guesses[(guesses.real + uncertainties > 0) & (np.abs(guesses) > seen)]
        for guess in suspects[np.argsort(-suspects.real)][:_MOST_SUSPECTS]:
            pole = _nearest_pole(model, guess)
            if pole.real > _MARGIN * abs(pole):
                return pole
    return complex(np.nan)


def _nearest_pole(model: LinearModel, guess: complex) -> complex:
    """The pole on which inverse iteration settles; NaN if it does not."""
    shift = guess * (1 + 1e-6) + 0j
    if not (solve := factorised(model, shift)):
        return shift
    vector = irregular(model.states) + 0j
    for _ in range(_STEPS):
        image = solve(model.E @ vector)
        lag = np.vdot(vector, image)
        if np.linalg.norm(image - lag * vector) < _CONVERGED * abs(lag):
            pole = shift - 1 / lag
            return complex(pole.real, abs(pole.imag))
        vector = image / np.linalg.norm(image)
    return complex(np.nan)
