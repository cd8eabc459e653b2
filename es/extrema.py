"""The extrema of a user's map, found numerically. They serve to score a loop, and the controller never sees them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from solvers import collocation
from solvers.parameters import Array

_GRID = 1e-3 * np.sinh(np.linspace(-21.5, 21.5, 8600))
"""Points 0.5 % apart, for 1e-3 < |Θ| < 1e6."""


@dataclass
class Extrema:
    """The turning points of a function on `_GRID`, each polished when it is first asked for.

    Attributes:
        senses: +1 at a maximum and −1 at a minimum.
        bounded: whether the function's largest value, and its smallest, lie at one of them.
    """

    function: Callable[[Array], Array]
    places: Array
    brackets: Array
    senses: Array
    bounded: tuple[bool, bool]
    _polished: dict[int, tuple[float, float, float]] = field(default_factory=dict)

    @classmethod
    def of(cls, function: Callable[[Array], Array]) -> Extrema:
        heights = function(_GRID)
        with np.errstate(all="ignore"):
            rises = np.diff(heights)
            moving = np.flatnonzero(~(np.abs(rises) <= 1e-14 * np.abs(heights[1:])))
            turning = np.sign(rises[moving[:-1]]) * np.sign(rises[moving[1:]]) < 0
        before, after = moving[:-1][turning], moving[1:][turning] + 1
        tops, finite = heights[before + 1], heights[np.isfinite(heights)]
        bounded = (False, False)
        if len(tops):
            slack = 1e-12 * np.abs(tops).max()
            bounded = (tops.max() + slack >= finite.max(), tops.min() - slack <= finite.min())
        brackets = np.stack([_GRID[before], _GRID[after]], axis=1)
        return cls(function, brackets.mean(axis=1), brackets, np.sign(rises[before]), bounded)

    def natural_sense(self, start: Array) -> Array:
        """Seek a maximum if the function has a largest value, else a minimum if it has a smallest.

        With neither, as for a cubic, seek the kind of turning point that is nearest to the start.
        """
        if any(self.bounded):
            return np.array(1.0 if self.bounded[0] else -1.0)
        return self.senses[_closest(self.places, start)]

    def nearest(self, near: Array, sense: Array) -> Array:
        """The place, value and curvature of the nearest extremum of each member's sense; NaN if there is none."""
        found = np.full((3, len(near)), np.nan)
        for kind in np.unique(self.senses):
            candidates, members = np.flatnonzero(self.senses == kind), sense == kind
            chosen, which = np.unique(candidates[_closest(self.places[candidates], near[members])], return_inverse=True)
            found[:, members] = np.reshape([self._polish(i) for i in chosen.tolist()], (-1, 3))[which].T
        return found

    def _polish(self, index: int) -> tuple[float, float, float]:
        """Zoom in as far as values can tell; on a smooth map, finish at the root of an interpolant's slope."""
        if index not in self._polished:
            low, high = self.brackets[index]
            reach = max(high - low, 1e-2)
            for _ in range(16):
                points = np.linspace(low, high, 17)
                best = np.nan_to_num(self.senses[index] * self.function(points), nan=-np.inf)
                tied = np.flatnonzero(best == best.max())
                low, high = points[max(tied[0] - 1, 0)], points[min(tied[-1] + 1, 16)]
            place, curvature = (low + high) / 2, np.nan
            for width in reach * 0.1 ** np.arange(3):
                heights = self.function(place + width * (2 * collocation.chebyshev_points(11) - 1))
                series = collocation.to_series(11) @ heights
                if np.abs(series[-2:]).max() <= 1e-14 * np.abs(heights).max() + 1e-12 * abs(series[2]):
                    curve = np.polynomial.Chebyshev(series, (place - width, place + width))
                    slope, curvature = curve.deriv()(place), curve.deriv(2)(place)
                    if abs(slope) < 1e-3 * width * abs(curvature):
                        place -= slope / curvature
                    break
            self._polished[index] = (place, float(self.function(np.array(place))), curvature)
        return self._polished[index]


def _closest(places: Array, near: Array) -> Array:
    return np.searchsorted((places[1:] + places[:-1]) / 2, near)
