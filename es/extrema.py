"""A survey of a user's map for its turning points. They serve to score a loop, and the controller never sees them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from es.averaged_map import Map
from solvers.parameters import Array

_SPACING = 0.005
"""The gap between neighbouring points of a survey, as a share of their distance from its centre."""

_FARTHEST = 1e8
"""How far a survey reaches, in units of the larger of the start and the amplitude."""

_MOST_LANDMARKS = 64

_APPROACH = np.outer([-1, 1], 2.0 ** -np.arange(0.5, 20)).ravel()
"""The distances from a landmark at which the survey also looks, in gaps."""

_EVERY_SCALE = (1e-30, 1e30)
"""What is surveyed for a search that has no scale: one from 0 whose amplitude is open."""


class Extent(NamedTuple):
    """Where a survey looks: from `finest` to `farthest` on both sides of `centre`, and of 0."""

    centre: float
    finest: float
    farthest: float

    @classmethod
    def of(cls, start: Array, a: Array) -> Extent:
        """The extent for a batch of searches. `a` is NaN where it is open."""
        centre = float(np.quantile(start, 0.5, method="lower"))
        scale = np.fmax(np.abs(start), a).max()
        if scale == 0:
            return cls(0.0, *_EVERY_SCALE)
        finest = np.where(np.isnan(a), 1e-9 * scale, a / 10).min()
        return cls(centre, float(finest), float(_FARTHEST * scale))

    def points(self) -> Array:
        """Increasing points that crowd towards the two centres."""
        steps = np.arange(np.arcsinh(self.farthest / self.finest) / _SPACING + 0.5)
        outwards = self.finest * np.sinh(_SPACING * (steps + 0.5))
        offsets = np.concatenate([-outwards[::-1], outwards])
        low, high = sorted((0.0, self.centre))
        middle = self.centre / 2
        return np.concatenate([low + offsets[low + offsets < middle], high + offsets[high + offsets >= middle]])

    def with_landmarks(self, points: Array, landmarks: Array) -> Array:
        """The points, and more that crowd towards the nearest landmarks, where a peak may be narrower than a gap."""
        nearest = landmarks[np.argsort(np.abs(landmarks - self.centre))[:_MOST_LANDMARKS]]
        gaps = np.interp(nearest, points[1:], np.diff(points))
        distances = gaps[:, None] * _APPROACH
        beside = (nearest[:, None] + distances)[np.abs(distances) > self.finest]
        return np.union1d(points, beside)


@dataclass(frozen=True)
class Extrema:
    """The turning points of a function that show at `points`.

    Attributes:
        heights: the function at the points.
        brackets, tops: for each turning point, the points on either side, and the best height between them.
        senses: +1 at a maximum and −1 at a minimum.
    """

    function: Map
    points: Array
    heights: Array
    brackets: Array
    tops: Array
    senses: Array

    @classmethod
    def of(cls, function: Map, points: Array) -> Extrema:
        heights = function(points)
        rises = np.diff(heights)
        # A plateau between a rise and a fall is one turning point, so gaps without a change are skipped.
        moving = np.flatnonzero(~(np.abs(rises) <= 1e-14 * np.abs(heights[1:])))
        turning = np.sign(rises[moving[:-1]]) * np.sign(rises[moving[1:]]) < 0
        before = moving[:-1][turning]
        after = moving[1:][turning] + 1
        brackets = np.stack([points[before], points[after]], axis=1)
        return cls(function, points, heights, brackets, heights[before + 1], np.sign(rises[before]))

    def natural_sense(self, start: Array) -> Array:
        """Seek a maximum if the function has a largest value, else a minimum if it has a smallest.

        With neither, as for a cubic, seek the kind of turning point that is nearest to the start. The largest value
        of a noisy valley is a mere ripple, and does not count.
        """
        peak = self._prominence(1)
        valley = self._prominence(-1)
        if peak == valley == 0:
            return self.senses[_closest(self.brackets.mean(axis=1), start)]
        is_noisy = len(self.tops) > 8
        ripple = valley / 5 if is_noisy else 0.0
        return np.array(1.0 if peak > ripple else -1.0)

    def _prominence(self, sense: int) -> float:
        """How far the function falls on both sides of its best value; 0 if that is at no turning point."""
        finite = np.isfinite(self.heights)
        heights = sense * self.heights[finite]
        tops = sense * self.tops
        best = np.argmax(tops)
        if tops[best] < heights.max() - 1e-12 * abs(tops[best]):
            return 0.0
        left = self.points[finite] <= self.brackets[best, 0]
        return float(tops[best] - max(heights[left].min(initial=tops[best]), heights[~left].min(initial=tops[best])))

    def nearest(self, near: Array, sense: Array) -> Array:
        """The place of the nearest turning point of each member's sense; NaN if there is none."""
        found = np.full(len(near), np.nan)
        for kind in np.unique(self.senses):
            candidates = np.flatnonzero(self.senses == kind)
            members = sense == kind
            closest = _closest(self.brackets[candidates].mean(axis=1), near[members])
            chosen, which = np.unique(candidates[closest], return_inverse=True)
            found[members] = self._zoom(chosen)[which]
        return found

    def best(self, sense: float, count: int) -> Array:
        """The places of the `count` highest maxima, or lowest minima, with the best first."""
        candidates = np.flatnonzero(self.senses == sense)
        return self._zoom(candidates[np.argsort(-sense * self.tops[candidates], kind="stable")[:count]])

    def width(self, place: Array) -> Array:
        """The distance from each place to where the function is steepest."""
        slopes = np.abs(np.diff(self.heights) / np.diff(self.points))
        steepest = np.argmax(np.where(np.isfinite(slopes), slopes, 0.0))
        return np.asarray(np.abs(self.points[steepest : steepest + 2, None] - place).max(axis=0))

    def _zoom(self, turning: Array) -> Array:
        """The places of some turning points, as closely as values can tell."""
        if not len(turning):
            return np.empty(0)
        low, high = self.brackets[turning].T
        each = np.arange(len(turning))
        for _ in range(12):  # Each round keeps the best of 17 points and its neighbours: an eighth of the bracket.
            points = np.linspace(low, high, 17, axis=1)
            heights = np.nan_to_num(self.senses[turning, None] * self.function(points), nan=-np.inf)
            first = heights.argmax(axis=1)
            last = 16 - heights[:, ::-1].argmax(axis=1)
            low = points[each, np.maximum(first - 1, 0)]
            high = points[each, np.minimum(last + 1, 16)]
        return np.asarray((low + high) / 2)


def _closest(places: Array, near: Array) -> Array:
    """For each of `near`, the index of the closest of the increasing `places`."""
    return np.searchsorted((places[1:] + places[:-1]) / 2, near)
