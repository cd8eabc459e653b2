"""Two of NumPy's operations without their set-up, which on a small field takes longer than the arithmetic."""

from __future__ import annotations

import math

import numpy as np

from solvers.parameters import Array


def norm(values: Array) -> float:
    """The Euclidean norm of all entries."""
    return math.sqrt(np.vdot(values, values).real)


def combined(weights: Array, fields: Array) -> Array:
    """Weighted sums over the first axis of `fields`: `numpy.tensordot(weights, fields, 1)`."""
    sums = weights @ fields.reshape(len(fields), -1)
    return np.asarray(sums.reshape(*weights.shape[:-1], *fields.shape[1:]))
