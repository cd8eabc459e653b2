"""Anderson's acceleration of an iteration. On a linear problem it is GMRES (Walker and Ni, SINUM 49, 2011)."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from solvers.parameters import Array
from solvers.plane.arrays import norm

_MEMORY = 40
_REGULARISATION = 1e-13
_PATIENCE = 25
"""The iteration gives up after this many steps that do not halve the correction."""

_ROUND_OFF = 3e-14
_PATIENCE_AT_ROUND_OFF = 2


class Root(NamedTuple):
    """The best iterate, the size of its last correction relative to its own, and the size that was aimed at."""

    value: Array
    error: float
    aim: float


def anderson(
    correction: Callable[[Array], Array],
    start: Array,
    tolerance: float,
    floor: float = 0.0,
    reduction: float = 0.0,
    mixer: Mixer | None = None,
) -> Root:
    """Find where `correction` vanishes, given that z − correction(z) is nearer to it than z.

    Sizes are Euclidean, and are taken relative to the larger of z and `floor`. z may be complex. The iteration stops
    at the `tolerance`, or sooner once the correction has shrunk to the share `reduction` of the first.
    The `mixer` of an earlier problem with the same Jacobian lends what it has learned.
    """
    value = start
    best = Root(value, np.inf, tolerance)
    mixer = mixer or Mixer()
    mixer.begin()
    goal = np.inf  # Half the error at the last step that made progress.
    waited = 0
    is_first = True
    while waited < (_PATIENCE if best.error > _ROUND_OFF else _PATIENCE_AT_ROUND_OFF):
        change = np.ascontiguousarray(correction(value))
        improved = value - change
        size = norm(change)
        error = float(size / np.maximum(norm(improved), floor)) if size else 0.0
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


class Mixer:
    """The differences between the last `_MEMORY` iterates, and between their corrections, as real vectors."""

    def __init__(self) -> None:
        self._iterate_steps = self._correction_steps = np.empty((_MEMORY, 0))
        self._gram = np.empty((_MEMORY, _MEMORY))
        self._stored = 0
        self._previous: tuple[Array, Array] | None = None

    def begin(self) -> None:
        """Take up another problem. No difference may span the two."""
        self._previous = None

    def mixed(self, iterate: Array, correction: Array) -> Array:
        """The combination of this iterate and the earlier ones whose correction is least, if all is linear."""
        if self._previous:
            self._store(iterate - self._previous[0], correction - self._previous[1])
        self._previous = (iterate, correction)
        kept = min(self._stored, _MEMORY)
        if not kept:
            return iterate
        weights = np.linalg.solve(self._gram[:kept, :kept], self._correction_steps[:kept] @ correction)
        return np.asarray(iterate - weights @ self._iterate_steps[:kept])

    def _store(self, iterate_step: Array, correction_step: Array) -> None:
        length = norm(correction_step)
        if not length:
            return
        if not self._stored:
            self._iterate_steps, self._correction_steps = np.empty((2, _MEMORY, len(iterate_step)))
        slot = self._stored % _MEMORY
        self._stored += 1
        kept = min(self._stored, _MEMORY)
        np.multiply(iterate_step, 1 / length, out=self._iterate_steps[slot])
        np.multiply(correction_step, 1 / length, out=self._correction_steps[slot])

        # Least squares by the normal equations, whose matrix gains only one row and column in a step.
        steps = self._correction_steps[:kept]
        self._gram[slot, :kept] = self._gram[:kept, slot] = steps @ steps[slot]
        self._gram[slot, slot] += _REGULARISATION
