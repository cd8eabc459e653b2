"""A map y = Q(Θ, t). Before a run it is taken as it is at t = 0; afterwards its optimum is followed through time."""

from __future__ import annotations

import ctypes
import inspect
import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numba
import numpy as np

from es.objective import OwnObjective, jitted
from solvers.parameters import Array, Values
from solvers.runtime.clock import compiling
from solvers.runtime.codegen import kernel

_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double, ctypes.c_double)
_GOLDEN = (3 - 5**0.5) / 2


class MovingObjective(OwnObjective):
    """A Python function of Θ and t."""

    timed = True

    def __init__(self, function: Callable[..., float], name: str, text: str | None = None) -> None:
        super().__init__(lambda at: function(at, 0.0), name, text)
        self.stated = function

    @cached_property
    @compiling()
    def _callback(self) -> Any:
        function = self.stated

        def guarded(at: float, time: float) -> float:
            try:
                return float(function(at, time))
            except Exception:
                return np.nan

        try:
            with warnings.catch_warnings(action="ignore"):
                function = jitted(function) if inspect.isfunction(function) else function
                self._timed = numba.cfunc("float64(float64, float64)")(guarded)
        except Exception:
            function = np.errstate(all="ignore")(self.stated)
            return _SIGNATURE(guarded)
        return self._timed.ctypes

    def _heights(self, places: Array) -> Array:
        flat = np.array(places, float).ravel()
        _at_the_start(_SIGNATURE(self.address), flat)
        return flat.reshape(places.shape)

    def followed(self, values: Values, start: Array, times: Array) -> tuple[Array, Array]:
        places, heights = np.empty((2, *times.shape))
        columns = (np.array(column, float) for column in (start, values["a"] / 64, self.sense(values), times))
        _follow(_SIGNATURE(self.address), *columns, places, heights)
        return places, heights


@kernel
def _at_the_start(function: Callable[[float, float], float], places: Array) -> None:
    for i in range(len(places)):
        if not np.isnan(places[i]):
            places[i] = function(places[i], 0.0)


@kernel
def _follow(
    function: Callable[[float, float], float],
    start: Array,
    step: Array,
    sense: Array,
    times: Array,
    places: Array,
    heights: Array,
) -> None:
    """At each time, climb from the optimum of the time before: in growing steps, then by golden sections.

    `times` has the shape (members, times), and so have `places` and `heights`, which are filled.
    """
    for member in range(len(start)):
        best = start[member]
        sign = sense[member]
        for i, time in enumerate(times[member]):
            top = sign * function(best, time)
            stride = step[member] if sign * function(best + step[member], time) > top else -step[member]
            behind = best - stride
            # Bracket the optimum between `behind` and `ahead`.
            for _ in range(64):
                height = sign * function(best + stride, time)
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
                height = sign * function(trial, time)
                if height > top:
                    behind = best
                    best = trial
                    top = height
                else:
                    ahead = trial
            places[member, i] = best
            heights[member, i] = sign * top
