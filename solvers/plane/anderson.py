"""Anderson's acceleration of an iteration. On a linear problem it is GMRES (Walker and Ni, SINUM 49, 2011)."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from solvers.parameters import Array

_MEMORY = 40
_PATIENCE = 25
"""The iteration gives up after this many steps that do not halve the correction."""


class Root(NamedTuple):
    """The best iterate, the size of its last correction relative to its own, and the size that was aimed at."""

    value: Array
    error: float
    aim: float


def anderson(
    correction: Callable[[Array], Array], start: Array, tolerance: float, floor: float = 0.0, reduction: float = 0.0
) -> Root:
    """Find where `correction` vanishes, given that z − correction(z) is nearer to it than z.

    Sizes are Euclidean, and are taken relative to the larger of z and `floor`. z may be complex. The iteration stops
    at the `tolerance`, or sooner once the correction has shrunk to the share `reduction` of the first.
    """
    value = np.array(start)
    best = Root(value, np.inf, tolerance)
    mixer = _Mixer(value.view(float).size)
    goal = np.inf  # Half the error at the last step that made progress.
    waited = 0
    is_first = True
    while waited < _PATIENCE:
        change = np.ascontiguousarray(correction(value))
        improved = value - change
        size = float(np.linalg.norm(change))
        error = float(size / np.maximum(np.linalg.norm(improved), floor)) if size else 0.0
        if is_first and error < np.inf:
            tolerance = max(tolerance, reduction * error)
        is_first = False
        if error < best.error:
            best = Root(improved, error, tolerance)
        if not tolerance < error < np.inf:
            break
        if error < goal:
            goal = error / 2
            waited = 0
        else:
            waited += 1
        mixed = mixer.mixed(improved.view(float).ravel(), change.view(float).ravel())
        value = mixed.view(improved.dtype).reshape(improved.shape)
    return best


class _Mixer:
    """The differences between the last `_MEMORY` iterates, and between their corrections, as real vectors."""

    def __init__(self, size: int) -> None:
        self._iterate_steps = np.empty((_MEMORY, size))
        self._correction_steps = np.empty((_MEMORY, size))
        self._gram = np.empty((_MEMORY, _MEMORY))
        self._stored = 0
        self._previous: tuple[Array, Array] | None = None

    def mixed(self, iterate: Array, correction: Array) -> Array:
        """The combination of this iterate and the earlier ones whose correction is least, if all is linear."""
        last_iterate, last_correction = self._previous or (iterate, correction)
        self._previous = (iterate, correction)
        length = np.linalg.norm(correction - last_correction)
        if not length:
            return iterate
        slot = self._stored % _MEMORY
        self._stored += 1
        kept = min(self._stored, _MEMORY)
        self._iterate_steps[slot] = (iterate - last_iterate) / length
        self._correction_steps[slot] = (correction - last_correction) / length

        # Least squares by the normal equations, whose matrix gains only one row and column in a step.
        steps = self._correction_steps[:kept]
        self._gram[slot, :kept] = self._gram[:kept, slot] = steps @ steps[slot]
        weights = np.linalg.solve(self._gram[:kept, :kept] + 1e-13 * np.eye(kept), steps @ correction)
        return np.asarray(iterate - weights @ self._iterate_steps[:kept])
