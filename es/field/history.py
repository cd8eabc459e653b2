"""The past of the signals that a law delays, on a grid of equal steps. A sampled law keeps its means here too."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from solvers.parameters import Array
from solvers.runtime.codegen import inner
from solvers.runtime.vectors import WIDTH

SAMPLES = 128
"""In a period, the samples of a trajectory, and the fewest of a delayed signal."""

MOST_PIECES = 512
"""Into which a period is cut for a short delay."""

DELAY_PER_PIECE = 1.5
"""A delay spans at least so many pieces, so that a step reads only samples that earlier steps have stored."""

_STENCIL = 6
"""The samples through which a delayed signal is interpolated."""


class History(NamedTuple):
    """One member's buffers.

    Attributes:
        values: a ring for each signal, of shape (signals, a power of two).
        lags: how far back each is read, in steps of the grid.
        ticks: the steps in a period. Under sampling they are the controller's, and else a multiple of `SAMPLES`.
    """

    values: Array
    lags: Array
    ticks: int

    @classmethod
    def of(cls, lags: Array, ticks: int) -> History:
        """Rings that hold the longest lag and one more period."""
        needed = lags.max() + ticks if len(lags) else 0
        length = 1 << int(needed + WIDTH).bit_length()
        return cls(np.zeros((len(lags), length)), lags, ticks)


def pieces_for(shortest: float) -> int:
    """The power of two of pieces into which a period is cut, when the `shortest` delay is so many periods."""
    if shortest == np.inf:
        return 1
    halvings = int(np.ceil(np.log2(DELAY_PER_PIECE / shortest)))
    return 1 << max(halvings, 0)


@inner
def store(history: History, signal: int, tick: int, value: float) -> None:
    history.values[signal, tick & (history.values.shape[1] - 1)] = value


@inner
def read(history: History, signal: int, tick: float) -> float:
    """The signal, its lag before a `tick`, by Lagrange's interpolation. At a whole tick that is just the sample."""
    place = tick - history.lags[signal]
    first = int(np.floor(place)) - _STENCIL // 2 + 1
    mask = history.values.shape[1] - 1
    if place % 1 == 0:
        return float(history.values[signal, int(place) & mask])
    total = 0.0
    for node in range(_STENCIL):
        weight = 1.0
        for other in range(_STENCIL):
            if other != node:
                weight *= (place - first - other) / (node - other)
        total += weight * history.values[signal, (first + node) & mask]
    return total
