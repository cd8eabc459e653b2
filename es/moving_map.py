"""A map y = Q(Θ, t). Before a run it is taken as it is at t = 0; afterwards its optimum is followed through time."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from es.objective import GUARDED, OwnObjective, value_or_nan
from solvers.parameters import Array, Values
from solvers.runtime.codegen import kernel
from solvers.runtime.own_functions import own_address
from solvers.runtime.vectors import returned_by

_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double, ctypes.c_double)
_GOLDEN = (3 - 5**0.5) / 2


class MovingObjective(OwnObjective):
    """A Python function of Θ and t."""

    timed = True

    def __init__(self, function: Callable[..., float], name: str, text: str | None = None) -> None:
        super().__init__(lambda at: function(at, 0.0), name, text)
        self.stated = function

    @cached_property
    def _compiled(self) -> int | None:
        return own_address(self.stated, GUARDED.format(arguments="at, time"), "float64(float64, float64)")

    @cached_property
    def _in_python(self) -> Any:
        return _SIGNATURE(lambda at, time: value_or_nan(lambda place: self.stated(place, time), at))

    def _heights(self, places: Array) -> Array:
        flat = np.array(places, float).ravel()
        _at_the_start(self.address, flat)
        return flat.reshape(places.shape)

    def followed(self, values: Values, start: Array, times: Array) -> tuple[Array, Array]:
        places, heights = np.empty((2, *times.shape))
        columns = (np.array(column, float) for column in (start, values["a"] / 64, self.sense(values), times))
        _follow(self.address, *columns, places, heights)
        return places, heights


@kernel
def _at_the_start(function: int, places: Array) -> None:
    for i in range(len(places)):
        if not np.isnan(places[i]):
            places[i] = returned_by(function, places[i], 0.0)


@kernel
def _follow(
    function: int,
    start: Array,
    step: Array,
    sense: Array,
    times: Array,
    places: Array,
    heights: Array,
) -> None:
    """At each time, climb from the optimum of the time before: in growing steps, then by golden sections.

    `function` is the address of the map. `times` has the shape (members, times), and so have `places` and
    `heights`, which are filled.
    """
    for member in range(len(start)):
        best = start[member]
        sign = sense[member]
        for i, time in enumerate(times[member]):
            top = sign * returned_by(function, best, time)
            stride = step[member] if sign * returned_by(function, best + step[member], time) > top else -step[member]
            behind = best - stride
            # Bracket the optimum between `behind` and `ahead`.
            for _ in range(64):
                height = sign * returned_by(function, best + stride, time)
                if not height > top:
                    break
                behind = best
                best += stride
                top = height
                stride *= 1.6
            ahead = best + stride
            for _ in range(100):
                if not abs(ahead - behind) > 1e-5 * step[member]:
                    break
                if abs(ahead - best) < abs(behind - best):  # The trial goes into the wider part.
                    ahead, behind = behind, ahead
                trial = best + _GOLDEN * (ahead - best)
                height = sign * returned_by(function, trial, time)
                if height > top:
                    behind = best
                    best = trial
                    top = height
                else:
                    ahead = trial
            places[member, i] = best
            heights[member, i] = sign * top
