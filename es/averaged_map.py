"""A map as the dither averages it, and the optimum to which that draws a loop.

With s = sin ωt, the harmonics of Q(Θ + a s) are its Chebyshev coefficients cₖ in s. The loop's estimates are

    G = c₁/a,    Ĥ = 4c₂/a²,

so it comes to rest where c₁ = 0. G is the slope of c₀ − c₂/2, the mean of Q over Θ ± a with the weight √(1 − s²).
Corners, knots and noise that are narrower than a are gone from that mean.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from solvers import collocation
from solvers.parameters import Array

Map = Callable[[Array], Array]

_POINTS = 33
"""The distinct values of s at 64 equal steps of a period."""

_STRIDES = 1.3 ** np.arange(48) / 16
"""In amplitudes, the steps of a climb. The first are short, so as not to step over a shallow peak that holds a loop."""

_MOST_SECANTS = 60
_ROOT_TOLERANCE = 1e-9
_ROUND_OFF = 16 * np.finfo(float).eps

_TAIL = 8
_SMOOTH_TAIL = 1e-4
"""The map is smooth over the dither's swing if its last coefficients are this small beside c₂."""

_SMALL_SHIFT = 0.25
"""In amplitudes, how far averaging may move the optimum of a smooth map for the dither to count as small."""


class Optimum(NamedTuple):
    """For each member an optimum, or NaN.

    Attributes:
        place, value, curvature: Θ*, Q(Θ*) and H. Where `exact`, the map's own; elsewhere, as the dither averages it.
        mean: the averaged map there, by which two optima are compared.
    """

    place: Array
    value: Array
    curvature: Array
    mean: Array
    exact: Array


def harmonics(function: Map, centre: Array, a: Array) -> Array:
    """cₖ about each centre, of shape (members, harmonics)."""
    heights = function(centre[:, None] + a[:, None] * (2 * collocation.chebyshev_points(_POINTS) - 1))
    # Without its level, a flat map has no harmonics at all.
    level = heights[:, _POINTS // 2]
    series = np.einsum("mp,kp->mk", heights - level[:, None], collocation.to_series(_POINTS))
    series[:, 0] += level
    return np.asarray(series)


def climb(function: Map, near: Array, a: Array, sense: Array) -> Array:
    """Where G leads from `near`: uphill for sense +1, downhill for −1. NaN if it never turns, or the map ends."""

    def rise(place: Array, members: Array) -> Array:
        return np.asarray(sense[members] * harmonics(function, place, a[members])[:, 1])

    behind = near.copy()
    rise_behind = rise(near, np.arange(len(near)))
    ahead = behind.copy()
    rise_ahead = rise_behind.copy()
    direction = np.where(rise_behind > 0, 1.0, -1.0)
    going = np.flatnonzero(np.isfinite(rise_behind))
    for stride in _STRIDES:
        behind[going] = ahead[going]
        rise_behind[going] = rise_ahead[going]
        ahead[going] += direction[going] * stride * a[going]
        rise_ahead[going] = rise(ahead[going], going)
        going = going[direction[going] * rise_ahead[going] > 0]
        if not len(going):
            break

    # Bisection down to a, then regula falsi in its Illinois form: an end that stays has its value halved.
    turned = direction * rise_ahead <= 0
    going = np.flatnonzero(turned & (rise_ahead != 0))
    for _ in range(_MOST_SECANTS):
        gap = behind[going] - ahead[going]
        secant = rise_ahead[going] / (rise_ahead[going] - rise_behind[going])
        step = gap * np.where(np.abs(gap) > a[going], 0.5, secant)
        ahead[going] += step
        moving = np.abs(step) > _ROOT_TOLERANCE * a[going] + _ROUND_OFF * np.abs(ahead[going])
        going = going[moving]
        step = step[moving]
        if not len(going):
            break
        found = rise(ahead[going], going)
        crossed = np.sign(found) != np.sign(rise_ahead[going])
        behind[going] = np.where(crossed, ahead[going] - step, behind[going])
        rise_behind[going] = np.where(crossed, rise_ahead[going], rise_behind[going] / 2)
        rise_ahead[going] = found
    return np.where(turned, ahead, np.nan)


def describe(function: Map, rest: Array, a: Array) -> Optimum:
    """The optimum at which a loop comes to `rest`. Its curvature is 0 where the dither feels only round-off."""
    series = harmonics(function, rest, a)
    felt = np.abs(series[:, 1:]).max(axis=1) > _ROUND_OFF * np.abs(series[:, 0])
    averaged = 4 * series[:, 2] / a**2 * felt
    tail = np.abs(series[:, -_TAIL:]).max(axis=1)

    # A smooth map is its series. Terms no larger than the tail are noise, which differentiating would amplify.
    kept = np.where(np.abs(series) > 4 * tail[:, None], series, 0.0).T
    slope = chebyshev.chebder(kept)
    bend = chebyshev.chebder(slope)
    shift = np.zeros(len(rest))
    for _ in range(4):  # Newton's method for the series' own turning point, in amplitudes from `rest`.
        shift -= chebyshev.chebval(shift, slope, tensor=False) / chebyshev.chebval(shift, bend, tensor=False)
    curvature = chebyshev.chebval(shift, bend, tensor=False) / a**2

    smooth = felt & (tail < _SMOOTH_TAIL * np.abs(series[:, 2]))
    exact = smooth & (np.abs(shift) <= _SMALL_SHIFT) & (curvature / averaged > 1 / 4)
    place = np.where(exact, rest + a * shift, rest)
    mean = series[:, 0] - series[:, 2] / 2
    return Optimum(place, function(place), np.where(exact, curvature, averaged), mean, exact)
