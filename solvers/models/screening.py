"""A search for unstable poles that are too fast to show in a model's reduction.

Arnoldi's method on (σE − A)⁻¹E finds the poles that stand out near σ, and an unstable one stands out from those of
a damped plant. σ climbs to the fastest rate in the matrices. This is a search, not a proof.
"""

from __future__ import annotations

import numpy as np

from solvers.models.model import LinearModel
from solvers.models.projection import arnoldi, irregular
from solvers.models.transfer import MOST_DENSE, factorised

_STEPS = 24
"""Of Arnoldi's method, and of inverse iteration."""
_RATIO = 100.0
"""Of one shift to the one before."""
_MOST_SHIFTS = 6
_MOST_SUSPECTS = 2
"""At each shift, so many Ritz values that may be unstable are followed up."""
_CONVERGED = 1e-8


def fast_unstable_pole(model: LinearModel, time: float) -> complex:
    """An unstable pole beyond the reach of the model's `Pencil`; NaN if none is found."""
    # The small model shows the poles up to this rate.
    seen = (1e5 if model.states <= MOST_DENSE else 10.0) / time
    mass, dynamics = (abs(matrix).sum(axis=1) for matrix in (model.E, model.A))
    fastest = (dynamics[mass > 0] / mass[mass > 0]).max(initial=0.0)
    for shift in 7.39 * seen * _RATIO ** np.arange(_MOST_SHIFTS):
        solve = factorised(model, shift) if shift <= _RATIO * fastest else None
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
            if pole.real > 1e-8 * abs(pole):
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
