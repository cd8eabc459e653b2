"""The optima of a user's map for a batch of loops: the one that each is drawn to, a better one, and the way there."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from es.averaged_map import Optimum, climb, describe
from es.extrema import Extrema
from solvers.parameters import Array, chunks, distinct
from solvers.tuning import SEARCH_PER_AMPLITUDE, search_scale

_CHUNK = 4096
_RIVALS = 6
"""So many of the best turning points are tried as a better optimum."""

_DOUBLINGS = 6
"""How often a chosen amplitude may be doubled to average out a map's noise."""


class Best(NamedTuple):
    """Where the best optimum of the map lies, and the map's value there."""

    place: Array
    value: Array


def reached(extrema: Extrema, near: Array, a: Array, sense: Array) -> Optimum:
    """The optimum to which a loop is drawn from `near`; where nothing draws it, the nearest one."""
    found = _climbed(extrema, near, a, sense)
    lost = np.flatnonzero(~(np.abs(found.curvature) > 0))
    if len(lost):
        nearest = extrema.nearest(near[lost], sense[lost])
        again = _climbed(extrema, nearest, a[lost], sense[lost])
        # A plateau stays where the survey saw it, as does a peak from which the dither leaves the map's domain.
        surveyed = describe(extrema.function, nearest, a[lost])
        for column, climbed, standing in zip(found, again, surveyed, strict=True):
            column[lost] = np.where(np.abs(again.curvature) > 0, climbed, standing)
    return found


def _climbed(extrema: Extrema, near: Array, a: Array, sense: Array) -> Optimum:
    """Loops of one amplitude that are close together share a climb, from the nearest multiple of a/32."""
    rounded = np.round(32 * near / a) * a / 32
    first, kinds = distinct({"near": rounded, "a": a, "sense": sense}, ("near", "a", "sense"))
    pieces = []
    for members in (first[chunk] for chunk in chunks(len(first), _CHUNK)):
        rest = climb(extrema.function, rounded[members], a[members], sense[members])
        pieces.append(describe(extrema.function, rest, a[members]))
    return Optimum(*(np.concatenate(columns)[kinds] for columns in zip(*pieces, strict=True)))


def best_of_all(extrema: Extrema, own: Optimum, a: Array, sense: Array, ends: Array) -> Best:
    """The best optimum of the averaged map, which is each member's `own` unless another is clearly better.

    The `ends` of a table count too, as the map may rise to one of them.
    """
    best = Best(own.place.copy(), own.value.copy())
    # Equal peaks, as of a periodic map, differ by round-off.
    to_beat = sense * own.mean + 1e-3 * np.abs(own.curvature) * a**2 + 1e-12 * np.abs(own.mean)
    for kind in np.unique(sense):
        rivals = np.concatenate([extrema.best(kind, _RIVALS), ends])
        for rival, height in zip(rivals, kind * extrema.function(rivals), strict=True):
            members = np.flatnonzero((sense == kind) & (height > to_beat) & (np.abs(rival - own.place) > a))
            if not len(members):
                continue
            there = np.full(len(members), rival)
            if rival in ends:
                found = describe(extrema.function, there, a[members])
            else:
                found = reached(extrema, there, a[members], sense[members])
            wins = (kind * found.mean > to_beat[members]) & (np.abs(found.place - own.place[members]) > a[members])
            best.place[members[wins]] = found.place[wins]
            best.value[members[wins]] = found.value[wins]
            to_beat[members[wins]] = kind * found.mean[wins]
    return best


def amplitude(extrema: Extrema, start: Array, sense: Array) -> Array:
    """The dither's amplitude for a search from `start`: a twentieth of the way to the nearest optimum.

    If that is rough and not the best, it is taken for noise. The way then leads to the best optimum, and the amplitude
    doubles until the dither averages out the ripples on that way.
    """
    a = _way(extrema, start, extrema.nearest(start, sense), sense) / SEARCH_PER_AMPLITUDE
    top = start.copy()
    for kind in np.intersect1d(sense, extrema.senses):
        top[sense == kind] = extrema.best(kind, 1)[0]
    wider = _way(extrema, start, top, sense) / SEARCH_PER_AMPLITUDE

    caught = np.arange(len(start))
    for doubling in range(_DOUBLINGS + 1):
        own = reached(extrema, start[caught], a[caught], sense[caught])
        best = best_of_all(extrema, own, a[caught], sense[caught], np.empty(0))
        caught = caught[~own.exact & (np.abs(best.place - own.place) > 0)]
        if not len(caught):
            break
        a[caught] = wider[caught] * 2**doubling
    return a


def _way(extrema: Extrema, start: Array, end: Array, sense: Array) -> Array:
    """The scale of a search. One that starts at its end takes the width of the peak, if that is the smaller."""
    end = np.where(np.isnan(end), start, end)
    at_rest = np.fmin(search_scale(start, start), extrema.width(end))
    distance = np.abs(end - start)
    top = extrema.function(end)
    gains = sense * (top - extrema.function(start)) > 1e-13 * np.abs(top)
    return np.where(gains | (distance > 1e-3 * at_rest), distance, at_rest)
