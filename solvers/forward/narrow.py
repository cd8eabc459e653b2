"""Narrow features of the plant's own equations, which a solve must not step over in time or in space."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from solvers.parameters import Array
from solvers.plant.notation import t
from solvers.system.features import Feature, features, sharpenable
from solvers.system.normal_form import System, xi

_WIDE = 0.02
"""Any steps meet a feature that takes up this share of the range."""

_WIDTHS_AWAY = 2.0 ** np.arange(46)


class Narrow(NamedTuple):
    """What one member's narrow features ask of a scheme.

    Attributes:
        stops: the times at which steps must end.
        places: likewise, points in ξ that crowd around the features.
        cells, points: the fewest equal cells, and Gauss points, that meet every feature in x.
    """

    stops: Array
    places: Array
    cells: float
    points: float


NOTHING_NARROW = Narrow(np.empty(0), np.empty(0), 0.0, 0.0)


@lru_cache(maxsize=256)
def narrow_features(system: System, p: tuple[float, ...], horizon: float) -> Narrow:
    """Those of the member with the parameters `p`."""
    if not (sharpenable(system, t) or sharpenable(system, xi)):
        return NOTHING_NARROW
    member = dict(zip(system.keys, np.array(p)[:, None], strict=True))
    in_time = features(system, member, t, horizon, 0.5)
    pulses = [pulse for pulse in in_time if pulse.width < _WIDE * horizon]

    # A feature in x may move or flash, so it is looked for at several times.
    times = [0.0]
    if any(part.has(t) for part in sharpenable(system, xi)):
        times = [*np.linspace(0, horizon, 5), *(pulse.place for pulse in pulses[:8])]
    spots = [spot for time in times for spot in features(system, member, xi, 1.0, time) if spot.width]
    cells = max((1 / width for _, width in spots), default=0.0)
    # Gauss points crowd towards the ends.
    points = max((2 * math.sqrt(place * (1 - place) + width) / width for place, width in spots), default=0.0)
    places = _around([spot for spot in spots if spot.width < _WIDE], 1.0)
    return Narrow(_around(pulses, horizon), places, cells, points)


def _around(found: list[Feature], end: float) -> Array:
    """The places of the features, and points on both sides at distances that double from their widths."""
    points = [np.empty(0)]
    for place, width in found:
        away = width * _WIDTHS_AWAY[width * _WIDTHS_AWAY < 8 * _WIDE * end]
        points.append(np.concatenate([[place], place - away, place + away]))
    return np.unique(np.clip(np.concatenate(points), 0, end))
